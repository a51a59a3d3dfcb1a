"""Positive, skewed measurements, such as prices."""

import numpy as np
import pyro.distributions as dist
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout.likelihoods._continuous import Normal

#: Keeps predictions finite far from the data, in single precision too.
_MAX_LOG = 80.0


class LogNormal(Normal):
    """log y ~ Normal(f, sigma), with sigma learned. Expectations are exact. See `Likelihood`."""

    key, title = "lognormal", "log-normal regression"
    link, ratio, effect = "log", "mean", "the logarithm of {target}"
    support = "numbers above 0"

    def allows(self, y: Tensor) -> Tensor:
        return y.isfinite() & (y > 0)

    def linked(self, y: Tensor) -> Tensor:
        return y.log()

    def distribution(self, f: Tensor, *noise: Tensor) -> dist.LogNormal:
        return dist.LogNormal(f.clamp(-_MAX_LOG, _MAX_LOG), noise[0], validate_args=False)

    def log_prob(self, y: Tensor, f: Tensor, *noise: Tensor) -> Tensor:
        return super().distribution(f, *noise).log_prob(y.log()) - y.log()

    def predictive_mean(self, f: Moments, *noise: Tensor) -> Tensor:
        return (f.mean + (f.variance() + noise[0] ** 2) / 2).clamp(max=_MAX_LOG).exp()

    def predictive_cdf(self, y: np.ndarray, f: Moments, *noise: Tensor) -> np.ndarray:
        return super().predictive_cdf(y.clip(min=1e-300), f, *noise)

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        return super().initialize(y.log(), weight, offset)
