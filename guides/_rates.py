"""The learned keep probabilities of one guide."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyro_dropout._core.masks import MaskSite
from pyro_dropout._core.params import ParamModule, assign

#: Rates stepped as probabilities are clipped this far inside (0, 1), where the score is finite.
MARGIN = 1e-3


class Rates(ParamModule):
    """Named tensors of keep probabilities, stored as logits or as probabilities."""

    def __init__(self, logits: bool) -> None:
        super().__init__("guide")
        self.logits = logits
        self.starts: dict[str, Tensor] = {}

    def forward(self, key: str, site: MaskSite, shape: tuple[int, ...], start: Any) -> Tensor:
        key = _attribute(key)
        if key not in self.starts:
            probs = as_keep_prob("init_keep_prob", start, site, shape)
            if not ((probs > 0) & (probs < 1)).all():
                raise ValueError("init_keep_prob must lie strictly between 0 and 1.")
            self.starts[key] = probs.logit() if self.logits else probs
            self.register_parameter(key, nn.Parameter(self.starts[key].expand(shape).clone()))
        if self.logits:
            # In single precision a rate that has rounded to 1 would have no gradient to return by.
            logit = self.param(key)
            return logit.double().sigmoid().to(logit.dtype)
        getattr(self, key).data.clamp_(MARGIN, 1 - MARGIN)
        return self.param(key).clone()  # A recording is quicker on memory that never changes.

    def parameter(self, key: str) -> Tensor:
        return getattr(self, _attribute(key))

    def reset_parameters(self) -> None:
        for key, start in self.starts.items():
            assign(getattr(self, key), start)


def _attribute(key: str) -> str:
    return "rate_" + key.replace(".", "/")


def as_keep_prob(name: str, value: Any, site: MaskSite, shape: tuple[int, ...]) -> Tensor:
    """Read a number, an array of this shape, or a dict of those by site."""
    if isinstance(value, dict):
        if site.name not in value:
            raise ValueError(f"{name} has no entry for the mask {site.name!r}.")
        value = value[site.name]
    try:
        probs = value if isinstance(value, Tensor) else torch.tensor(np.array(value, dtype=float))
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number or an array of them; got {value!r}.") from None
    if probs.dim() and probs.shape != shape:
        raise ValueError(
            f"{name} for {site.name!r} must be a number or shaped {shape}; "
            f"got {tuple(probs.shape)}."
        )
    if not ((probs >= 0) & (probs <= 1)).all():
        raise ValueError(f"{name} must lie between 0 and 1.")
    return probs.detach().to(site.device, site.dtype, copy=True)
