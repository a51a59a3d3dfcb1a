"""Mask sites: the one place where models and guides meet."""

from dataclasses import dataclass
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.indep_messenger import CondIndepStackFrame
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import am_i_wrapped, effectful, get_plates
from torch import Tensor


@dataclass(frozen=True)
class MaskSite:
    """What a guide needs to know about one mask of a model."""

    name: str
    shape: tuple[int, ...]
    event_dim: int
    dtype: torch.dtype
    device: torch.device
    plates: tuple[CondIndepStackFrame, ...] = ()


class Mask(dist.Bernoulli):
    """A Bernoulli whose ``log_prob`` is linear in its argument, so that it accepts a mean.

    At a mean m it gives the expected log-probability under Bernoulli(m), which makes the KL
    term exact on the fast path. Probabilities of 0 and 1 give finite values and gradients.
    """

    def __init__(self, probs: Tensor, validate_args: bool = False) -> None:
        super().__init__(probs, validate_args=validate_args)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Mask":
        return Mask(self.probs.expand(batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        probs, tiny = self.probs, torch.finfo(self.probs.dtype).tiny ** 0.5
        if probs.numel() > 10_000 and not any(probs.stride()) and value.shape == probs.shape:
            probs = probs[(0,) * probs.dim()]  # One number, expanded: take its logarithm once.
        kept, dropped = probs.clamp(min=tiny), (1 - probs).clamp(min=tiny)
        return value * kept.log() + (1 - value) * dropped.log()


def bernoulli_probs(fn: Any) -> Tensor | None:
    """Return the probabilities of a possibly wrapped Bernoulli, and None for anything else."""
    base = fn
    while isinstance(base, (torch.distributions.Independent, dist.MaskedDistribution)):
        base = base.base_dist
    if not isinstance(base, torch.distributions.Bernoulli):
        return None
    return base.probs.expand(fn.batch_shape + fn.event_shape)


def mask_distribution(probs: Tensor, event_dim: int) -> Any:
    return dist.Independent(Mask(probs), event_dim, validate_args=False)


def sample_global(name: str, fn: Any, **infer: Any) -> Tensor:
    """Sample a latent that all rows share, shaped ``(*draws, *event)``.

    Pyro hands over K draws as ``(K, 1, *event)`` under vectorised particles but ``(K, *event)``
    under ``Predictive``. Both come back here without the 1, which stands for the rows.
    """
    value = pyro.sample(name, fn, infer=infer)  # type: ignore[arg-type]
    draws = list(value.shape[: value.dim() - len(fn.event_shape)])
    if not draws:
        return value
    sizes = {plate.dim: plate.size for plate in get_plates() if plate.dim is not None}
    if sizes.get(-1, 1) != 1:
        raise ValueError(
            f"{name!r} is shared by all rows, so its layer must be called outside the data plate."
        )
    if sizes:
        draws = [sizes.get(dim, 1) for dim in range(min(sizes), 0)]
        if value.numel() != torch.Size(draws).numel() * fn.event_shape.numel():
            return value
    return value.reshape(*(draws[:-1] if draws[-1] == 1 else draws), *fn.event_shape)


def sample_mask(name: str, prior_keep: Tensor) -> Tensor:
    """Sample a mask in a model that also copes with its mean, as the fast path needs."""
    return sample_global(name, mask_distribution(prior_keep, prior_keep.dim()), accepts_mean=True)


def penalise(name: str, cost: Tensor, *, hyperprior: bool = False) -> None:
    """Subtract `cost`, shaped like the draws, from the bound.

    A hyperprior steers the optimiser but is left out of the reported bound.
    """
    if not am_i_wrapped():  # Nobody adds a bound up, and Pyro would warn of a stray observation.
        return
    unit = dist.Unit(-cost.unsqueeze(-1) if cost.dim() else -cost, validate_args=False)
    infer = {"is_auxiliary": True, "hyperprior": hyperprior}
    pyro.sample(name, unit, obs=unit.sample(), infer=infer)  # type: ignore[arg-type]


def is_data(site: Any) -> bool:
    """Whether a trace's node is an observation, not a latent, a factor or a recorded value."""
    if site["type"] != "sample" or not site["is_observed"]:
        return False
    return not (site["infer"].get("is_auxiliary") or site["infer"].get("_deterministic"))


@effectful(type="carries_variance")
def carries_variance() -> bool:
    """Whether layers pass variance on: always, except in the mean-mask prediction (eq. 1)."""
    return True


class DropVariance(Messenger):
    """Make layers compute with their mean weights alone."""

    def _pyro_carries_variance(self, msg: Any) -> None:
        msg["value"], msg["done"] = False, True


class MeanMasks(Messenger):
    """Make a guide's Bernoulli sites yield their mean in place of a draw."""

    def _pyro_sample(self, msg: Any) -> None:
        probs = None if msg["is_observed"] else bernoulli_probs(msg["fn"])
        if probs is not None:
            msg["fn"] = mask_distribution(probs, len(msg["fn"].event_shape))
            msg["value"], msg["done"] = probs, True
            msg["infer"]["is_mean"] = True


class _RequireVariance(Messenger):
    """Refuse a mask whose model would take its mean for a draw."""

    def __init__(self, guide_trace: Any) -> None:
        super().__init__()
        self.guide_sites = guide_trace.nodes

    def _pyro_sample(self, msg: Any) -> None:
        name = msg["name"]
        is_mean = name in self.guide_sites and self.guide_sites[name]["infer"].get("is_mean")
        if is_mean and not msg["infer"].get("accepts_mean"):
            raise ValueError(
                f"The mask {name!r} was not built for the fast path, which would silently drop "
                "its variance. Build the model from MaskedLinear and a likelihood, or sample the "
                "mask: TraceGraph_ELBO, fit(method='score'), predict(method='sample')."
            )


def trace_with_means(model: Any, guide: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Run the guide, and then the model with each mask at its mean. Return both traces."""
    guide_trace = poutine.trace(MeanMasks()(guide)).get_trace(*args, **kwargs)
    if carries_variance():
        model = _RequireVariance(guide_trace)(model)  # Inside replay, which overwrites `infer`.
    model = poutine.replay(model, trace=guide_trace)
    return poutine.trace(model).get_trace(*args, **kwargs), guide_trace
