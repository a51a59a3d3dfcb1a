"""Successes out of a number of trials."""

from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor, nn

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._core.protocols import Curvature
from pyro_dropout.likelihoods._base import PREDICTION_POINTS, Likelihood

_MAX_LOGIT, _CDF_POINTS = 30.0, 12

#: It must be far above the number of trials. Beyond this the log-probability loses its digits.
MAX_CONCENTRATION = 1e10


class Binomial(Likelihood):
    """y successes out of ``trials``, a keyword of the model, with a mean chance of sigmoid(f).

    Each row's own chance is a Beta about that, whose concentration is learned, so y may vary more
    than a binomial does. Without ``trials`` there is one, and E[y] is the chance. See `Likelihood`.
    """

    key, title = "binomial", "binomial regression"
    outcome, link, ratio, effect = "count", "logit", "odds", "the log-odds of {target}"
    support, takes = "counts of successes, which are whole numbers from 0", ("trials",)
    at_start: Tensor

    def build(self) -> None:
        self.log_dispersion = nn.Parameter(torch.full((self.n_outputs,), -3.0))
        self.register_buffer("at_start", torch.tensor([[0.0], [1.0]]).repeat(1, self.n_outputs))

    def noise(self) -> tuple[Tensor, ...]:
        return (1 / (self.param("log_dispersion").exp() + 1 / MAX_CONCENTRATION),)

    def allows(self, y: Tensor) -> Tensor:
        return y.isfinite() & (y >= 0) & (y == y.round())

    def check_given(self, y: Tensor | None, **given: Any) -> None:
        trials = given.get("trials")
        for row, _ in [] if trials is None else (~self.allows(trials)).nonzero().tolist():
            raise ValueError(f"trials must be whole numbers from 0, and is not in row {row}.")
        most = 1 if trials is None else trials
        for row, _ in [] if y is None else (y.reshape(len(y), -1) > most).nonzero().tolist():
            hint = " Pass their numbers as trials=." * (trials is None)
            raise ValueError(f"y has more successes than trials in row {row}.{hint}")

    def distribution(self, f: Tensor, *noise: Tensor) -> dist.BetaBinomial:
        return dist.BetaBinomial(*_shapes(f, noise[0]), _trials(noise), validate_args=False)

    def log_prob(self, y: Tensor, f: Tensor, *noise: Tensor) -> Tensor:
        # In single precision these cancel to noise.
        y, r, n = y.double(), noise[0].double(), _trials(noise).double()
        a, b = _shapes(f.double(), r)
        ways = (n + 1).lgamma() - (y + 1).lgamma() - (n - y + 1).lgamma()
        terms = (y + a).lgamma() - a.lgamma() + (n - y + b).lgamma() - b.lgamma()
        return (terms + (ways + r.lgamma() - (n + r).lgamma())).to(f)

    def predictive_mean(self, f: Moments, *noise: Tensor) -> Tensor:
        points, weights = self.points(f, PREDICTION_POINTS)
        return _trials(noise) * torch.tensordot(weights, points.sigmoid(), 1)

    def conditional_cdf(self, y: np.ndarray, f: np.ndarray, *noise: np.ndarray) -> np.ndarray:
        """It is the chance that the row's own Beta is below that of the next success's place.

        The integral runs over the logit of the narrower of the two, which is nearly Normal.
        """
        n, mean = noise[1] if noise[1:] else 1.0, special.expit(f.clip(-_MAX_LOGIT, _MAX_LOGIT))
        shapes = noise[0] * mean, noise[0] * (1 - mean), y + 1, np.maximum(n - y, 1e-9)
        own, place = np.split(np.stack(np.broadcast_arrays(*shapes)), 2)
        is_own = (1 / own).sum(0) < (1 / place).sum(0)
        (a, b), wide = np.where(is_own, own, place), np.where(is_own, place, own)
        points, weights = (
            part.reshape(-1, *[1] * a.ndim) for part in special.roots_hermitenorm(_CDF_POINTS)
        )
        logits = np.log(a / b) + points * (1 / a + 1 / b) ** 0.5
        logs = a * special.log_expit(logits) + b * special.log_expit(-logits)
        weights = special.softmax(logs + points**2 / 2 + np.log(weights), axis=0)
        below = (weights * special.betainc(*wide, special.expit(logits))).sum(0)
        return np.where(y >= n, 1.0, np.where(is_own, 1 - below, below))

    def peak(self, y: Tensor, *noise: Tensor) -> tuple[Tensor, Tensor]:
        n = _trials(noise)
        place = ((y.clamp(min=0).minimum(n) + 0.5) / (n + 1)).logit()
        return place, self.row_information(place, *noise).rsqrt().clamp(max=1)

    def row_information(self, f: Tensor, *noise: Tensor) -> Tensor:
        n = _trials(noise)
        return f.sigmoid() * (-f).sigmoid() * n * (noise[0] + 1) / (noise[0] + n)

    def information(self) -> Tensor:
        return self.row_information(self.at_start[0], *self.noise(), self.at_start[1])

    def initialize(
        self, y: Tensor, weight: Tensor, offset: Tensor | None = None, trials: Tensor | None = None
    ) -> Tensor:
        n = torch.ones_like(weight) if trials is None else trials
        typical, half = (weight * n).sum(0).clamp(min=1), 0.5 / len(y)
        f = (((weight * y).sum(0) + half) / (typical + 2 * half)).logit()
        assign(self.at_start, torch.stack([f, typical.expand_as(f)]))
        excess = (weight * (y - n * f.sigmoid()) ** 2).sum(0) / (f.sigmoid() * (-f).sigmoid())
        share = (excess - typical) / (weight * n * (n - 1)).sum(0).clamp(min=1)
        assign(self.log_dispersion, share.clamp(min=0.1 / typical).clamp(max=0.5).logit())
        return f if offset is None else f - (weight * offset).sum(0)

    def curvature(self, n_rows: float) -> Curvature:
        overdispersed = self.at_start[1] / (self.at_start[1] + self.noise()[0])
        return {self.log_dispersion: 0.5 * n_rows * overdispersed**2 + 1}


def _trials(noise: tuple[Tensor, ...]) -> Tensor:
    return noise[1] if noise[1:] else torch.ones_like(noise[0])


def _shapes(f: Tensor, concentration: Tensor) -> tuple[Tensor, Tensor]:
    f = f.clamp(-_MAX_LOGIT, _MAX_LOGIT)
    return concentration * f.sigmoid(), concentration * (-f).sigmoid()
