"""Masks: their sites and their laws, the one place where models and guides meet."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.indep_messenger import CondIndepStackFrame
from pyro.poutine.runtime import am_i_wrapped, get_plates
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pyro_dropout._core.provenance import Untracked


@dataclass(frozen=True)
class MaskSite:
    """What a guide needs to know about one mask of a model.

    Attributes
    ----------
    name : str
        The sample site.
    shape : tuple of int
        The shape of one draw, with the axes of its own plates.
    event_dim : int
        How many of those axes, from the right, lie in no plate.
    dtype, device
        Those of a draw.
    plates : tuple
        Pyro's frames of the plates around the site.
    start : float
        Where learned keep probabilities start, unless the guide is told otherwise.

    Examples
    --------
    >>> from pyro_dropout import GLM
    >>> [(site.name, site.shape) for site in GLM(3).mask_sites()]
    [('z', (3,))]
    """

    name: str
    shape: tuple[int, ...]
    event_dim: int
    dtype: torch.dtype
    device: torch.device
    plates: tuple[CondIndepStackFrame, ...] = ()
    start: float = 0.5


def bernoulli_probs(fn: Any) -> Tensor | None:
    """Return the probabilities of a possibly wrapped Bernoulli, and None for anything else."""
    base = fn
    while isinstance(base, (torch.distributions.Independent, dist.MaskedDistribution)):
        base = base.base_dist
    if not isinstance(base, torch.distributions.Bernoulli):
        return None
    return base.probs.expand(fn.batch_shape + fn.event_shape)


def sample_global(name: str, fn: Any, **infer: Any) -> Tensor:
    """Sample a latent that all rows share, shaped ``(*draws, *event)``.

    Pyro hands over K draws as ``(K, 1, *event)`` under vectorised particles but ``(K, *event)``
    under ``Predictive``. Both come back here without the 1, which stands for the rows.
    """
    value = pyro.sample(name, fn, infer=infer)  # type: ignore[arg-type]
    if value.shape[value.dim() - len(fn.event_shape) :] != fn.event_shape:
        raise ValueError(
            f"Model and guide shapes disagree at site {name!r}: the model's is "
            f"{tuple(fn.event_shape)}, but it was given {tuple(value.shape)}. "
            "Build the guide on this model."
        )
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


def is_drawn(site: Any) -> bool:
    """Whether a trace's node makes the loss random."""
    if site["type"] != "sample":
        return False
    fn = site["fn"]
    if site_is_subsample(site):
        return fn.subsample_size not in (None, fn.size)
    if site["is_observed"]:
        return getattr(getattr(fn, "likelihood", None), "expectation", None) == "sample"
    return not site["infer"].get("is_mean")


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
        plain = Untracked()
        probs, value = plain.take(self.probs), plain.take(value)
        tiny = torch.finfo(probs.dtype).tiny ** 0.5
        if probs.numel() > 10_000 and not any(probs.stride()) and value.shape == probs.shape:
            probs = probs[(0,) * probs.dim()]  # One number, expanded: take its logarithm once.
        kept, dropped = probs.clamp(min=tiny), (1 - probs).clamp(min=tiny)
        return plain.give(value * kept.log() + (1 - value) * dropped.log())


def mask_distribution(probs: Tensor, event_dim: int) -> Any:
    return dist.Independent(Mask(probs), event_dim, validate_args=False)


@dataclass(frozen=True)
class MaskLaw:
    """q(z) for one site. Its elements are independent, but for a subclass's `pairs`.

    Attributes
    ----------
    keep : Tensor in the mask's shape
        E[z].
    pairs : Tensor, shape (2, n_pairs), or None
        The positions i < j, in the flattened mask, of elements that depend on each other.
    both : Tensor, shape (n_pairs,), or None
        E[z_i z_j].
    """

    keep: Tensor
    pairs: Tensor | None = None
    both: Any = None

    def draw(self, uniform: Tensor) -> Tensor:
        """Turn uniform numbers, ``(..., *shape)``, into masks."""
        return (uniform < self.keep).to(self.keep.dtype)

    def log_probs(self, z: Tensor) -> Tensor:
        """Return terms, shaped like z, that add up to log q(z)."""
        return Mask(self.keep).log_prob(z)

    def entropy(self) -> Tensor:
        return -self.log_probs(self.keep).sum()

    def distribution(self, event_dim: int) -> Any:
        return mask_distribution(self.keep, event_dim) if self.pairs is None else JointMask(self)

    def flat(self, z: Tensor) -> Tensor:
        """Flatten the mask's own axes."""
        return z.reshape(*z.shape[: z.dim() - self.keep.dim()], -1)

    def products(self, z: Tensor) -> Tensor:
        """Return z_i z_j for each pair."""
        assert self.pairs is not None
        first, second = (self.flat(z).index_select(-1, index) for index in self.pairs)
        return first * second


class JointMask(dist.TorchDistribution):
    """A law with dependent elements, as a site holds it."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, law: MaskLaw, batch_shape: Any = ()) -> None:
        self.law = law
        super().__init__(torch.Size(batch_shape), law.keep.shape, validate_args=False)

    @property
    def support(self) -> Any:
        return dist.constraints.independent(dist.constraints.boolean, self.event_dim)

    @property
    def mean(self) -> Tensor:
        return self.law.keep.expand(self.shape())

    def expand(self, batch_shape: Any, _instance: Any = None) -> "JointMask":
        return JointMask(self.law, batch_shape)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        keep, shape = self.law.keep, self.shape(torch.Size(sample_shape))
        with torch.no_grad():
            return self.law.draw(torch.rand(shape, dtype=keep.dtype, device=keep.device))

    def log_prob(self, value: Tensor) -> Tensor:
        plain = Untracked()
        law = replace(self.law, keep=plain.take(self.law.keep))
        terms = law.flat(law.log_probs(plain.take(value))).sum(-1)
        return plain.give(terms.expand(torch.broadcast_shapes(terms.shape, self.batch_shape)))
