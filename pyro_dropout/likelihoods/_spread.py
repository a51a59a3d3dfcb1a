"""Residuals, whose size is to be predicted."""

import pyro.distributions as dist
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout.likelihoods._base import Likelihood
from pyro_dropout.likelihoods._continuous import MIN_SCALE
from pyro_dropout.likelihoods._heteroscedastic import LOG_SCALES, expected_normal


class Spread(Likelihood):
    """y ~ Normal(0, exp(f))."""

    exact = True

    def distribution(self, f: Tensor, *noise: Tensor) -> dist.Normal:
        return dist.Normal(0 * f, f.clamp(*LOG_SCALES).exp(), validate_args=False)

    def closed_form(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        return expected_normal(y**2, f)

    def allows(self, y: Tensor) -> Tensor:
        return y.isfinite()

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        return (weight * y**2).sum(0).sqrt().clamp(min=MIN_SCALE).log()

    def information(self) -> float:
        return 2.0
