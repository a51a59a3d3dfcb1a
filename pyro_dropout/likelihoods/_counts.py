"""Likelihoods for counts, with the log link."""

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor, nn
from torch.nn.functional import softplus

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._core.protocols import Curvature
from pyro_dropout.likelihoods._base import Likelihood

#: Keeps predictions finite far from the data, and draws within 64-bit integers.
MAX_LOG_RATE = 40.0

#: Beyond this a negative binomial is a Poisson, and its log-probability loses its digits.
MAX_CONCENTRATION = 1e6


def _rate(f: Tensor) -> Tensor:
    return f.clamp(max=MAX_LOG_RATE).exp()


class _Counts(Likelihood):
    outcome, link, ratio = "count", "log", "rate"
    effect = "the logarithm of the expected {target}"
    support = "counts, which are whole numbers from 0"
    mean_count: Tensor

    def build(self) -> None:
        self.register_buffer("mean_count", torch.ones(self.n_outputs))

    def allows(self, y: Tensor) -> Tensor:
        return y.isfinite() & (y >= 0) & (y == y.round())

    def peak(self, y: Tensor, *noise: Tensor) -> tuple[Tensor, Tensor]:
        count = y.clamp(min=0) + 0.5
        variance = 1 / count + (1 / noise[0] if noise else 0)
        return count.log(), variance.sqrt().clamp(max=0.7)  # exp(f) bends on that scale at most.

    def predictive_mean(self, f: Moments, *noise: Tensor) -> Tensor:
        return _rate(f.mean + f.variance() / 2)

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        assign(self.mean_count, (weight * y).sum(0).clamp(min=1e-6))
        exposure = 0.0 if offset is None else (weight.log() + offset).logsumexp(0)
        return self.mean_count.log() - exposure


class Poisson(_Counts):
    """y ~ Poisson(exp(f)). Its expectations are exact. See `Likelihood`."""

    key, title = "poisson", "Poisson regression"
    exact = True

    def distribution(self, f: Tensor, *noise: Tensor) -> dist.Poisson:
        return dist.Poisson(_rate(f), validate_args=False)

    def log_prob(self, y: Tensor, f: Tensor, *noise: Tensor) -> Tensor:
        return self.closed_form(y, Moments(f))

    def closed_form(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        # Measured from the peak, since for large counts the usual three terms cancel to noise.
        count = y.clamp(min=1)
        peak = count.log()
        mean, log_rate = (
            log.clamp(max=MAX_LOG_RATE) - peak
            for log in (f.mean, f.mean if f.var is None else f.mean + f.var / 2)
        )
        whole = y.double()
        at_peak = whole * count.double().log() - count - (whole + 1).lgamma()
        return at_peak.to(mean) + (y * mean - count * log_rate.expm1())

    def conditional_cdf(self, y: np.ndarray, f: np.ndarray, *noise: np.ndarray) -> np.ndarray:
        return special.gammaincc(y + 1, np.exp(np.minimum(f, MAX_LOG_RATE)))

    def information(self) -> Tensor:
        return self.mean_count


class NegativeBinomial(_Counts):
    """Counts with mean mu = exp(f) and variance mu + mu^2 / r, with r learned. See `Likelihood`."""

    key, title = "negative_binomial", "negative binomial regression"

    def fault(self, y: np.ndarray) -> str | None:
        advice = "which says nothing of its dispersion. Use likelihood='poisson'."
        return None if y.any() else f"is zero in every row, {advice}"

    def build(self) -> None:
        super().build()
        self.log_dispersion = nn.Parameter(torch.zeros(self.n_outputs))

    def noise(self) -> tuple[Tensor, ...]:
        return (1 / (self.param("log_dispersion").exp() + 1 / MAX_CONCENTRATION),)

    def distribution(self, f: Tensor, *noise: Tensor) -> dist.NegativeBinomial:
        logits = f.clamp(max=MAX_LOG_RATE) - noise[0].log()
        return dist.NegativeBinomial(noise[0], logits=logits, validate_args=False)

    def log_prob(self, y: Tensor, f: Tensor, *noise: Tensor) -> Tensor:
        # Written out so that the gamma functions are computed once and not for every point.
        r = noise[0]
        logits = f - r.log()
        whole, size = y.double(), r.double()  # In single precision these cancel to noise.
        constant = ((whole + size).lgamma() - size.lgamma() - (whole + 1).lgamma()).to(logits)
        return constant - y * softplus(-logits, threshold=40) - r * softplus(logits, threshold=40)

    def conditional_cdf(self, y: np.ndarray, f: np.ndarray, *noise: np.ndarray) -> np.ndarray:
        success = special.expit(np.log(noise[0]) - np.minimum(f, MAX_LOG_RATE))
        return special.betainc(noise[0], y + 1, success)

    def information(self) -> Tensor:
        return 1 / (1 / self.mean_count + 1 / self.noise()[0])

    def curvature(self, n_rows: float) -> Curvature:
        overdispersed = self.information() / self.noise()[0]
        return {self.log_dispersion: 0.5 * n_rows * overdispersed**2 + 1}
