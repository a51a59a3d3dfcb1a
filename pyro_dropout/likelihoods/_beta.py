"""Shares, which may be exactly none or all."""

from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor, nn

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._core.protocols import Curvature
from pyro_dropout.likelihoods._base import PREDICTION_POINTS, Likelihood
from pyro_dropout.likelihoods._counts import MAX_CONCENTRATION

_MAX_LOGIT = 30.0

#: An end that training did not see keeps these odds.
_LEAST_ODDS = 1e-6


class Beta(Likelihood):
    """y / `whole` is a Beta with the mean sigmoid(f), or else exactly 0 or 1.

    Against a share between, the odds of 0 are a exp(-f), and those of 1 are b exp(f), so that one
    effect moves all three, as in the ordered beta of Kubinec (2023). a, b and the concentration
    are learned. For percentages, `whole` is 100. See `Likelihood`.
    """

    key, title = "beta", "beta regression"
    link, ratio, effect = "logit", "odds", "the log-odds of {target}"
    typical_logit: Tensor

    def __init__(self, n_outputs: int = 1, *, whole: float = 1.0, **options: Any) -> None:
        self.whole = self.upper = whole
        self.support = f"shares from 0 to {whole:g}"
        self.support += ", so divide percentages by 100" * (whole == 1)
        super().__init__(n_outputs, **options)

    def build(self) -> None:
        self.log_dispersion = nn.Parameter(torch.full((self.n_outputs,), -2.0))
        self.log_odds = nn.Parameter(torch.full((2, self.n_outputs), -4.0))
        self.register_buffer("typical_logit", torch.zeros(self.n_outputs))

    def noise(self) -> tuple[Tensor, ...]:
        concentration = 1 / (self.param("log_dispersion").exp() + 1 / MAX_CONCENTRATION)
        return concentration, *(self.param("log_odds").exp() + _LEAST_ODDS).log()

    def allows(self, y: Tensor) -> Tensor:
        return (y >= 0) & (y <= self.whole)

    def fault(self, y: np.ndarray) -> str | None:
        advice = f"is never between 0 and {self.whole:g}. Use DropoutClassifier."
        return None if ((y > 0) & (y < self.whole)).any() else advice

    def distribution(self, f: Tensor, *noise: Tensor) -> "_Share":
        return _Share(self.whole, f.clamp(-_MAX_LOGIT, _MAX_LOGIT), *noise)

    def predictive_mean(self, f: Moments, *noise: Tensor) -> Tensor:
        points, weights = self.points(f, PREDICTION_POINTS)
        return torch.tensordot(weights, self.distribution(points, *noise).mean, 1)

    def conditional_cdf(self, y: np.ndarray, f: np.ndarray, *noise: np.ndarray) -> np.ndarray:
        fn, share = self.distribution(*map(torch.tensor, (f, *noise))), y / self.whole
        none, between, _ = fn.log_chances.exp().numpy()
        below = special.betainc(fn.a.numpy(), fn.b.numpy(), share.clip(0, 1))
        return np.where(share >= 1, 1.0, (share >= 0) * (none + between * below))

    def peak(self, y: Tensor, *noise: Tensor) -> tuple[Tensor, Tensor]:
        place = (y / self.whole).logit(1e-4)
        return place, self.row_information(place, *noise).rsqrt().clamp(max=1)

    def row_information(self, f: Tensor, *noise: Tensor) -> Tensor:
        fn = self.distribution(f, *noise)
        none, between, whole = fn.log_chances.exp()
        inside = (fn.a * fn.b / noise[0]) ** 2 * (fn.a.polygamma(1) + fn.b.polygamma(1))
        return between * inside + none + whole - (whole - none) ** 2

    def information(self) -> Tensor:
        return self.row_information(self.typical_logit, *self.noise())

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        is_seen = torch.stack([(y == end).any(0) for end in (0, self.whole)])
        assign(self.log_odds, torch.where(is_seen, -2.0, -20.0))
        intercept = super().initialize(y, weight, offset)
        assign(self.typical_logit, intercept + (0 if offset is None else (weight * offset).sum(0)))
        return intercept

    def curvature(self, n_rows: float) -> Curvature:
        chances = self.distribution(self.typical_logit, *self.noise()).log_chances.exp()
        return {
            self.log_dispersion: n_rows * chances[1] / 2 + 1,
            self.log_odds: n_rows * chances[::2] + 1,
        }


class _Share(dist.TorchDistribution):
    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = dist.constraints.nonnegative

    def __init__(self, whole: float, f: Tensor, concentration: Tensor, *odds: Tensor) -> None:
        self.whole, self.a, self.b = (
            whole,
            concentration * f.sigmoid(),
            concentration * (-f).sigmoid(),
        )
        self.log_chances = torch.stack([odds[0] - f, 0 * self.a, odds[1] + f]).log_softmax(0)
        super().__init__(self.a.shape, validate_args=False)

    @property
    def mean(self) -> Tensor:
        _, between, whole = self.log_chances.exp()
        return self.whole * (whole + between * self.a / (self.a + self.b))

    def log_prob(self, value: Tensor) -> Tensor:
        share, a, b = value.double() / self.whole, self.a.double(), self.b.double()
        is_between, (none, between, whole) = (share > 0) & (share < 1), self.log_chances
        share = torch.where(is_between, share, 0.5)
        density = (a - 1) * share.log() + (b - 1) * (-share).log1p() - float(np.log(self.whole))
        density = density + (a + b).lgamma() - a.lgamma() - b.lgamma()
        ends = torch.where(value > 0, whole, none)
        return torch.where(is_between, between + density.to(between), ends)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        kind = dist.Categorical(logits=self.log_chances.movedim(0, -1)).sample(sample_shape)
        share = dist.Beta(self.a, self.b).sample(sample_shape)
        return self.whole * torch.where(kind == 1, share, (kind == 2).to(share))
