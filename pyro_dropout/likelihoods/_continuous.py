"""Likelihoods for real numbers."""

import math

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor, nn

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._core.protocols import Curvature
from pyro_dropout._data.scaling import weighted_median, weighted_quantile
from pyro_dropout.likelihoods._base import Likelihood

#: The least noise, in standardised units. A perfect fit would otherwise have an infinite bound.
MIN_SCALE = 1e-4


class _LocationScale(Likelihood):
    """y = f + sigma * noise, with one learned sigma for each output."""

    link, effect, additive = "identity", "{target}", True
    support = "finite numbers"

    def allows(self, y: Tensor) -> Tensor:
        return y.isfinite()

    def build(self) -> None:
        self.log_scale = nn.Parameter(torch.zeros(self.n_outputs))

    def scale(self) -> Tensor:
        """Return sigma."""
        return MIN_SCALE + self.param("log_scale").exp()

    def predictive_mean(self, f: Moments, *noise: Tensor) -> Tensor:
        return f.mean

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        mean, spread = mean_and_spread(y, weight, offset)
        assign(self.log_scale, spread.log())
        return mean

    def information(self) -> Tensor:
        return self.scale() ** -2


class Normal(_LocationScale):
    """y ~ Normal(f, sigma), with sigma learned. Its expectations are exact. See `Likelihood`."""

    key, title = "normal", "linear regression"
    exact = True

    def varying(self) -> str | None:
        return "heteroscedastic" if type(self) is Normal else None

    def noise(self) -> tuple[Tensor, ...]:
        return (self.scale(),)

    def distribution(self, f: Tensor, *noise: Tensor) -> dist.Normal:
        return dist.Normal(f, noise[0], validate_args=False)

    def closed_form(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        return self.log_prob(y, f.mean, *noise) - 0.5 * f.variance() / noise[0] ** 2

    def predictive_log_density(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        return self.log_prob(y, f.mean, _widened(f, *noise))

    def predictive_cdf(self, y: np.ndarray, f: Moments, *noise: Tensor) -> np.ndarray:
        standard = (self.linked(f.mean.new_tensor(y)) - f.mean) / _widened(f, *noise)
        return torch.special.ndtr(standard).detach().cpu().numpy()


def _widened(f: Moments, *noise: Tensor) -> Tensor:
    return (noise[0] ** 2 + f.variance()).sqrt()


class StudentT(_LocationScale):
    """y ~ StudentT(nu, f, sigma), for outliers. nu is learned, from 2 to 100. See `Likelihood`."""

    key, title = "student_t", "outlier-resistant linear regression"

    def units(self, y: np.ndarray, weight: np.ndarray, centred: bool) -> tuple[float, float]:
        centre = weighted_median(y, weight) if centred else 0.0
        spread = 1.5 * weighted_median(abs(y - centre), weight)  # Outliers must not set the floor.
        return centre, spread or super().units(y, weight, centred)[1]

    def build(self) -> None:
        super().build()
        self.raw_df = nn.Parameter(torch.full((self.n_outputs,), math.log(2 / 96)))  # nu = 4

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        # From the mean and the standard deviation, gross outliers would hide every input's effect.
        super().initialize(y, weight, offset)
        y = y if offset is None else y - offset
        centre = _median(y, weight)
        spread = 1.5 * _median((y - centre).abs(), weight)
        assign(self.log_scale, torch.where(spread > 0, spread.log(), self.log_scale))
        return centre

    def noise(self) -> tuple[Tensor, ...]:
        return self.scale(), 2 + 98 * self.param("raw_df").sigmoid()

    def distribution(self, f: Tensor, *noise: Tensor) -> dist.StudentT:
        return dist.StudentT(noise[1], f, noise[0], validate_args=False)

    def log_prob(self, y: Tensor, f: Tensor, *noise: Tensor) -> Tensor:
        # Centred on 0, the normalising constant is computed once and not for every point.
        return self.distribution(f.new_zeros(()), *noise).log_prob(y - f)

    def conditional_cdf(self, y: np.ndarray, f: np.ndarray, *noise: np.ndarray) -> np.ndarray:
        return special.stdtr(noise[1], (y - f) / noise[0])

    def peak(self, y: Tensor, *noise: Tensor) -> tuple[Tensor, Tensor]:
        return y, noise[0]

    def curvature(self, n_rows: float) -> Curvature:
        return {self.log_scale: n_rows, self.raw_df: 0.05 * n_rows}


def _median(values: Tensor, weight: Tensor) -> Tensor:
    shares = weight[:, 0].cpu().numpy()
    return values.new_tensor([weighted_quantile(y, shares, 0.5) for y in values.T.cpu().numpy()])


def mean_and_spread(y: Tensor, weight: Tensor, offset: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return each column's mean and standard deviation, under row weights that sum to 1."""
    y = y if offset is None else y - offset
    mean = (weight * y).sum(0)
    return mean, (weight * (y - mean) ** 2).sum(0).sqrt().clamp(min=MIN_SCALE)
