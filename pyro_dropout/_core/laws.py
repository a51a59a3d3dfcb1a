"""What a guide believes about one mask, in the forms that the two gradient paths need."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_dropout._core.provenance import Untracked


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
