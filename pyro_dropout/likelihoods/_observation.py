"""The Pyro distribution that a likelihood puts at the observed site."""

from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.provenance import Untracked


class Observation(TorchDistribution):
    """The distribution of y given a Gaussian predictor, as a likelihood's site holds it.

    Row weights multiply ``log_prob`` here because ``poutine.scale`` rejects zeros.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real

    def __init__(
        self,
        likelihood: Any,
        f: Moments,
        noise: tuple[Tensor, ...],
        row_weight: Tensor | None = None,
    ) -> None:
        self.likelihood, self.f, self.noise, self.row_weight = likelihood, f, noise, row_weight
        super().__init__(f.mean.shape[:-1], torch.Size(likelihood.event_shape), validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Observation":
        if tuple(batch_shape) == self.batch_shape:
            return self
        return self.at(Moments(self.f.mean.expand(*batch_shape, -1), self.f.var, self.f.cov))

    def at(self, f: Moments) -> "Observation":
        """Return the same distribution at another predictor."""
        return Observation(self.likelihood, f, self.noise, self.row_weight)

    def _columns(self, y: Tensor, like: Tensor) -> Tensor:
        return (y if self.event_shape else y.unsqueeze(-1)).to(like)

    def log_prob(self, value: Tensor) -> Tensor:
        plain = Untracked()
        f = plain.take(self.f)
        y = self._columns(plain.take(value), f.mean)
        terms = self.likelihood.expected_log_prob(y, f, *self.noise).sum(-1)
        return plain.give(terms if self.row_weight is None else terms * self.row_weight)

    def log_density(self, value: Tensor) -> Tensor:
        """Return the predictive log-density of each row."""
        y = self._columns(value, self.f.mean)
        return self.likelihood.predictive_log_density(y, self.f, *self.noise).sum(-1)

    @property
    def mean(self) -> Tensor:
        """E[y]; for classes, their probabilities."""
        return self.likelihood.predictive_mean(self.f, *self.noise).squeeze(-1)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        with torch.no_grad():
            f = self.f.mean.expand(*sample_shape, *self.f.mean.shape)
            if self.f.var is not None:
                noise = torch.randn_like(f).reshape(-1, *self.f.mean.shape)
                f = self.f.perturb(noise).reshape(f.shape)
            draws = self.likelihood.distribution(f, *self.noise).sample()
            return draws.reshape(self.shape(torch.Size(sample_shape)))
