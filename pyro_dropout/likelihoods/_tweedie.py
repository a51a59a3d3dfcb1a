"""Amounts that may be exactly zero, such as spending and claims."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import Gamma, TorchDistribution, constraints
from scipy import special
from torch import Tensor, nn

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._core.protocols import Curvature
from pyro_dropout.likelihoods._base import Likelihood

#: Nearer to 1 the density has spikes, and nearer to 2 it is a gamma's.
_POWERS = 1.1, 1.995

#: Sums over the number of gammas take so many terms about the largest, which may be steps apart.
_TERMS = 24

_MAX_LOG, _LEAST_DISPERSION, _MOST_COUNT = 60.0, 1e-6, 1e10


class Tweedie(Likelihood):
    """y has the mean mu = exp(f) and the variance phi mu^p, with phi and p learned.

    It is the sum of a Poisson number of gammas, and so 0 where there are none. With no zeros, p
    goes to 2, which is the gamma. Expectations are exact. See `Likelihood`.
    """

    key, title = "tweedie", "Tweedie regression"
    link, ratio, effect = "log", "mean", "the logarithm of the expected {target}"
    support, upper, exact = "numbers from 0", math.inf, True
    mean_amount: Tensor

    def build(self) -> None:
        self.log_dispersion = nn.Parameter(torch.zeros(self.n_outputs))
        self.logit_power = nn.Parameter(torch.zeros(self.n_outputs))
        self.register_buffer("mean_amount", torch.ones(self.n_outputs))

    def noise(self) -> tuple[Tensor, ...]:
        """Return phi and p. The parameter is the squared coefficient of variation at the mean."""
        power = _POWERS[0] + (_POWERS[1] - _POWERS[0]) * self.param("logit_power").sigmoid()
        relative = self.param("log_dispersion").exp() + _LEAST_DISPERSION
        return relative * self.mean_amount ** (2 - power), power

    def allows(self, y: Tensor) -> Tensor:
        return y.isfinite() & (y >= 0)

    def fault(self, y: np.ndarray) -> str | None:
        return None if y.any() else "is zero in every row."

    def distribution(self, f: Tensor, *noise: Tensor) -> "_Compound":
        return _Compound(self, f.clamp(-_MAX_LOG, _MAX_LOG), *noise)

    def log_prob(self, y: Tensor, f: Tensor, *noise: Tensor) -> Tensor:
        return self.closed_form(y, Moments(f), *noise)

    def closed_form(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        # The terms are large and cancel, so they take double precision.
        amount, mean, var, phi, power = (v.double() for v in (y, f.mean, f.variance(), *noise))
        lower, higher = (
            (by * mean + by**2 * var / 2).clamp(max=_MAX_LOG).exp() / by
            for by in (1 - power, 2 - power)
        )
        return ((amount * lower - higher) / phi + _normaliser(amount, phi, power)).to(f.mean)

    def predictive_mean(self, f: Moments, *noise: Tensor) -> Tensor:
        return (f.mean + f.variance() / 2).clamp(max=_MAX_LOG).exp()

    def conditional_cdf(self, y: np.ndarray, f: np.ndarray, *noise: np.ndarray) -> np.ndarray:
        count, shape, scale = _parts(np.exp(f.clip(-_MAX_LOG, _MAX_LOG)), *noise)
        # Among more gammas than this, the chances would lose their digits.
        count, scale = count.clip(max=_MOST_COUNT), scale * (count / _MOST_COUNT).clip(min=1)
        step, total, mass = np.ceil(count**0.5 / 2.7), 0.0, 0.0
        first = (np.round(count) - _TERMS // 2 * step).clip(min=0)
        for term in range(min(_TERMS, int(count.max() + 5 * count.max() ** 0.5 + 4))):
            number = first + term * step
            chance = np.exp(special.xlogy(number, count) - count - special.gammaln(number + 1))
            below = special.gammainc((number * shape).clip(min=1e-300), y.clip(min=1e-300) / scale)
            total, mass = total + chance * below, mass + chance
        return (y >= 0) * total / mass

    def peak(self, y: Tensor, *noise: Tensor) -> tuple[Tensor, Tensor]:
        place = y.maximum(1e-3 * self.mean_amount.to(y))
        return place.log(), self._fisher(place.log(), *noise).rsqrt().clamp(max=0.7)

    def row_information(self, f: Tensor, *noise: Tensor) -> None:
        """The log-density is concave. By Fisher's curvature, a step to a huge y would overshoot."""

    def _fisher(self, f: Tensor, *noise: Tensor) -> Tensor:
        return ((2 - noise[1]) * f.clamp(-_MAX_LOG, _MAX_LOG)).exp() / noise[0]

    def information(self) -> Tensor:
        return self._fisher(self.mean_amount.log(), *self.noise())

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        assign(self.mean_amount, (weight * y).sum(0).clamp(min=1e-30))
        assign(self.logit_power, torch.where((y == 0).any(0), 0.0, 3.0))
        return super().initialize(y, weight, offset)

    def curvature(self, n_rows: float) -> Curvature:
        return {self.log_dispersion: n_rows / 2 + 1, self.logit_power: n_rows / 4 + 1}


def _parts(mean: Any, phi: Any, power: Any) -> tuple[Any, Any, Any]:
    """Return the expected number of gammas, and the shape and the scale of each."""
    count, shape = mean ** (2 - power) / phi / (2 - power), (2 - power) / (power - 1)
    return count, shape, mean / count / shape


def _normaliser(y: Tensor, phi: Tensor, power: Tensor) -> Tensor:
    """Return the part of the log-density without the mean (Dunn & Smyth 2005)."""
    amount = torch.where(y > 0, y, 1)
    count, shape, _ = _parts(amount, phi, power)
    step = ((count * (power - 1)).detach().sqrt() / 1.5).floor().clamp(min=1)
    first = (count.detach().round() - _TERMS // 2 * step).clamp(min=1)
    numbers = first[..., None] + step[..., None] * torch.arange(_TERMS, device=y.device)
    slope = (1 + shape) * count.log() + shape * shape.log()
    terms = (
        numbers * slope[..., None] - (numbers + 1).lgamma() - (numbers * shape[..., None]).lgamma()
    )
    return (y > 0) * (terms.logsumexp(-1) + step.log() - amount.log())


class _Compound(TorchDistribution):
    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.nonnegative

    def __init__(self, likelihood: Tweedie, f: Tensor, *noise: Tensor) -> None:
        self.likelihood, self.f, self.noise = likelihood, f, noise
        super().__init__(f.shape, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.f.exp()

    def log_prob(self, value: Tensor) -> Tensor:
        return self.likelihood.log_prob(value, self.f, *self.noise)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        count, shape, scale = _parts(self.f.exp(), *self.noise)
        number = torch.poisson(count.expand(self.shape(torch.Size(sample_shape))))
        return (number > 0) * Gamma(number.clamp(min=1) * shape, 1 / scale).sample()
