"""One series' weighted regression, and the engine's draws of it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import logit

from pyro_dropout._data.design import DenseDesign
from pyro_dropout._gaussian.expansion import Expansion, Point
from pyro_dropout._gaussian.prior import FLOOR, Blocks, Hints
from pyro_dropout._gaussian.sampler import sample
from pyro_dropout._series.sampled import CHAINS
from pyro_dropout._variational.outcome import Observed
from pyro_dropout.likelihoods import Normal

DRAWS = 1024

#: A trend or a season that the guide is so sure of is not sampled, but integrated out.
_CERTAIN = 1 - 1e-5

#: The share of chains that start with a drift.
_DRIFT_START = 0.9


class Drift(NamedTuple):
    """The model's value for a difference of zero, or NaN in levels; and a drift's probability."""

    standstill: float
    prior: float


class _InSlabs(Expansion):
    """Its weights count in their fitted prior scales, and no slab is narrower than those."""

    error_var = FLOOR**-2


@dataclass(frozen=True)
class Equation:
    """The fields are those of `Equations`, for one series. `is_own` marks its own lags."""

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    noise: float
    groups: np.ndarray
    is_own: np.ndarray
    used: np.ndarray
    theta: np.ndarray
    scale: np.ndarray
    bias: float | None
    keep: np.ndarray
    log_odds: np.ndarray
    n_lagged: int

    def draws(
        self, drift: Drift, rng: np.random.Generator, effort: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the keep probabilities, and the weights and intercept: their means, then draws.

        The intercept of a differenced series is its drift, which adds up for ever. So it has a
        mask, without which the differences return to a standstill.
        """
        if self.bias is None or np.isnan(drift.standstill):
            return self._sampled(rng, effort)
        keep, drawn = self._with_drift(self.bias, *drift)._sampled(rng, effort)
        drawn = drawn[:, :-1]
        drawn[:, -1] += drift.standstill * (1 - drawn[:, :-1] @ self.is_own)
        return keep[:-1], drawn

    def _with_drift(self, bias: float, standstill: float, prior: float) -> "Equation":
        """Other series stay centred, so that their drifts cannot stand in for this one's."""
        drift = bias - standstill * (1 - self._mean() @ self.is_own)
        added = {
            "groups": len(self.keep),
            "is_own": False,
            "used": True,
            "theta": drift,
            "scale": np.hypot(FLOOR * self.noise / self.weight.sum() ** 0.5, drift),
            "keep": _DRIFT_START,
            "log_odds": min(logit(prior), 35),
        }
        longer: Any = {name: np.append(getattr(self, name), last) for name, last in added.items()}
        x = np.column_stack([self.x - standstill * self.is_own, np.ones(len(self.x))])
        return replace(self, x=x, y=self.y - standstill, bias=None, **longer)

    def _mean(self) -> np.ndarray:
        return np.append(self.keep, 1)[self.groups] * self.theta * self.used

    def _sampled(self, rng: np.random.Generator, effort: float) -> tuple[np.ndarray, np.ndarray]:
        masks, blocks = self._blocks()
        found = sample(self._expansion(), blocks, rng, CHAINS, effort).sampled
        _, weights, bias = found.draw(found.evenly(DRAWS)[1], rng)
        keep, drawn = np.zeros_like(self.keep), np.zeros((1 + DRAWS, len(self.groups) + 1))
        keep[masks] = found.keep_prob
        drawn[:, np.append(self.used, True)] = np.r_[found.mean.T, np.c_[weights[..., 0], bias]]
        return keep, drawn * np.append(self.scale, 1)

    def _expansion(self) -> Expansion:
        x = self.x[:, self.used] * self.scale[self.used]
        weights = np.append((self._mean() / self.scale)[self.used], self.bias or 0.0)[:, None]
        noise, y = (torch.tensor([self.noise]),), torch.tensor(self.y[:, None])
        outcome, fitted = Observed(Normal(), noise, y, self.weight), x @ weights[:-1] + weights[-1]
        design, has_bias = DenseDesign(torch.from_numpy(x)), self.bias is not None
        expansion = _InSlabs(design, outcome, weights, 0 * weights[:-1], fitted, has_bias)
        return expansion.at(Point(fitted, 0 * fitted))

    def _blocks(self) -> tuple[np.ndarray, Blocks]:
        """Return the masks in use. The own lags have one slab, and the others' another."""
        groups = self.groups[self.used]
        masks = np.unique(groups[groups >= 0])
        keep, terms = self.keep[masks], np.flatnonzero(masks >= self.n_lagged)
        hints = Hints([terms[:0]] * len(terms), terms[keep[terms] > _CERTAIN])
        groups = np.where(groups < 0, -1, np.searchsorted(masks, groups))
        priors = self.log_odds[masks], np.ones(len(groups)), 1 - self.is_own[self.used]
        return masks, Blocks(groups, keep, *priors, hints=hints)
