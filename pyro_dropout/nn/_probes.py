"""Finding out whether two networks, or one network on two inputs, give the same outputs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.runtime import isolated
from pyro_dropout.nn._nests import Inputs, map_tensors, tensors_in


def probes_like(net: Callable[..., Any], inputs: Inputs) -> list[Inputs]:
    """Return the inputs and two variants, since a single example leaves many units at rest."""
    with isolated(0):
        variants = [map_tensors(_varied, inputs) for _ in range(2)]
    probes = [inputs]
    for variant in variants:
        with suppress(Exception):  # The network may refuse it, as when lengths must be sorted.
            outputs_of(net, [variant])
            probes.append(variant)
    return probes


def _varied(value: Tensor) -> Tensor:
    """Add noise to real numbers. Others, such as tokens, are shuffled, so that they stay valid."""
    if value.is_floating_point():
        size = float(value.detach().nan_to_num(0, 0, 0).abs().max()) or 1.0
        return value + size * torch.rand_like(value) ** 3
    return value.flatten()[torch.randperm(value.numel(), device=value.device)].view(value.shape)


def call(net: Callable[..., Any], inputs: Inputs) -> list[Tensor]:
    """Return the output's tensors. The network gets copies, which it may change in place."""
    return list(tensors_in(net(*map_tensors(torch.clone, inputs))))


def outputs_of(net: Callable[..., Any], probes: Sequence[Inputs]) -> list[Tensor]:
    # cuDNN's convolutions may round to three digits, which would look like a change.
    with isolated(0), torch.no_grad(), torch.backends.cudnn.flags(enabled=False):
        return [output for inputs in probes for output in call(net, inputs)]


def agree(first: Sequence[Tensor], second: Sequence[Tensor], share: float = 1e-4) -> bool:
    """Whether outputs are the same, but for this share of their size."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(_close(a, b, share) for a, b in pairs)


def _close(a: Tensor, b: Tensor, share: float) -> bool:
    """The size is a typical one. The largest, such as a masked logit, could hide all."""
    if a.shape != b.shape:
        return False
    is_same = (a == b) | (a.isnan() & b.isnan())
    a, b = a[~is_same].double(), b[~is_same].double()
    return not len(a) or torch.allclose(
        a, b, share, share * float(a.abs().nan_to_num(0, 0).median())
    )
