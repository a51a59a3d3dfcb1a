"""Quick regressions of one series on its own past, a trend and a season.

They settle what must be known before the model can be fitted: in which forms to put a series, and
what to remove from it before it serves as an input. They make no forecast and no finding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import logit

from pyro_dropout._models.var.seasonal import TREND_PRIOR

SHORT_LAGS = 4

#: The mean age of the values in a smoothed past.
_MEMORY = 10


@dataclass(frozen=True)
class Screen:
    """The rows of all runs of one series. `past` is NaN where a lag reaches before its run."""

    values: np.ndarray  # (rows,)
    known: np.ndarray  # (rows, inputs): an intercept, and the exogenous inputs
    terms: np.ndarray  # (rows, terms): a trend and then the seasons' waves, zero if not offered
    groups: np.ndarray  # (terms,): 0 for the trend, and else the season
    past: np.ndarray  # (rows, lags)
    n_short: int  # So many of the lags are the latest. The others are a season old.

    @classmethod
    def of(
        cls,
        runs: Sequence[np.ndarray],
        exog: np.ndarray,
        terms: np.ndarray,
        groups: np.ndarray,
        lags: int,
        period: int = 1,
    ) -> "Screen":
        values = np.concatenate(runs)  # A difference can leave none.
        values = values - np.nansum(values) / max((~np.isnan(values)).sum(), 1)
        # A gap among the lags takes the last departure from the season.
        usual = np.column_stack([np.ones(len(values)), terms])
        usual = usual @ _least_squares(usual, values)
        run = np.repeat(np.arange(len(runs)), list(map(len, runs)))
        filled = pd.Series(values - usual).groupby(run).ffill().to_numpy() + usual
        short = range(1, min(lags, SHORT_LAGS) + 1)
        old = [lag for lag in (period, period + 1) if len(short) < lag <= lags]
        earlier = np.arange(len(run))[:, None] - [*short, *old]
        is_inside = earlier >= np.searchsorted(run, run)[:, None]
        past = np.where(is_inside, filled[earlier.clip(min=0)], np.nan)
        known = np.column_stack([np.ones(len(values)), np.nan_to_num(exog)])
        return cls(values, known, terms, groups, past, len(short))

    def without(self, group: int) -> "Screen":
        return replace(self, terms=self.terms * (self.groups != group))

    def usable(self) -> np.ndarray:
        """Return the rows that have a value and all its lags."""
        return ~np.isnan(self.values + self.past.sum(1))

    def evidence(self, rows: np.ndarray) -> float:
        """Return the best regression's log-likelihood of these rows, less Akaike's penalty."""
        count = rows.sum()
        best = -np.inf
        for old in {0, self.past.shape[1] - self.n_short}:
            for _, fit, size in self._regressions(rows, old):
                penalty = size * count / np.maximum(count - size - 1, 1e-9)
                best = max(best, (fit - penalty).max())
        return best

    def season_gain(self, rows: np.ndarray) -> float:
        """Return the evidence for a fixed first season.

        Lags of a whole season are left out, since they also help in seasonally adjusted series.
        """
        count = min(self.n_short, (self.groups == 1).sum())
        recent = replace(self, past=self.past[:, :count], n_short=count)
        return recent.evidence(rows) - recent.without(1).evidence(rows)

    def returns(self, rows: np.ndarray, *, lasting: bool = True) -> float:
        """Count how often a departure from the terms could have died away in these rows.

        This is Dickey & Fuller's statistic. Noise around a level that wanders or shifts also dies
        away, so for a `lasting` return it is augmented by the smoothed past, where that helps.
        """
        usual = np.column_stack([self.terms, self.known])
        usual = usual / np.linalg.norm(usual, axis=0).clip(min=1e-150)
        last = self.past[:, 0] - usual @ _least_squares(usual, self.past[:, 0])
        runs = pd.Series(last).groupby(np.isnan(last).cumsum())
        smoothed = runs.ewm(alpha=1 / _MEMORY).mean().to_numpy()
        unit, count = max(np.linalg.norm(last[rows]), 1e-150), rows.sum()
        best, values = np.inf, self.values[rows]
        for used in range(1 + lasting):
            design = np.column_stack([last / unit, used * smoothed / unit, usual])[rows]
            weights = _least_squares(design, values)
            score = ((values - design @ weights) ** 2).sum() * count ** (used / count)  # As BIC.
            if not used or (score < best and weights[1] > 0):
                best, (near, far) = score, weights[:2] / unit
        return count * (1 - near - far) / (1 + far * (_MEMORY - 1))

    def pattern(self) -> np.ndarray:
        """Return the terms' weights by least squares, on the subset of them that BIC prefers.

        The trend's prior counts here. Once it is out of persistent lags, no mask could drop it.
        """
        rows = ~np.isnan(self.values + self.past[:, : self.n_short].sum(1))
        count, best, chosen = rows.sum(), -np.inf, np.zeros(self.terms.shape[1], bool)
        for subset, fit, size in self._regressions(rows, 0) if count else ():
            score = (fit - 0.5 * size * np.log(count))[3 * size <= 2 * count].max(initial=-np.inf)
            score += subset[0] * logit(TREND_PRIOR)
            if score > best:
                best, chosen = score, subset
        design = np.column_stack([self.terms * chosen, self.known[:, 0]])
        return _least_squares(design, self.values)[:-1] * chosen

    def _regressions(
        self, rows: np.ndarray, old: int
    ) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each subset of the terms, return it, and for 0, 1, ... short lags beside `old` ones
        the log-likelihood and the number of parameters.
        """
        short, seasonal = np.split(self.past[:, : self.n_short + old], [self.n_short], axis=1)
        columns = np.column_stack([self.terms, self.known, seasonal, short, self.values])[rows]
        gram, count = columns.T @ columns, len(columns)
        norm = np.sqrt(gram.diagonal()).clip(min=1e-150)
        # The ridge bounds the evidence of an exact fit, and lets columns repeat each other.
        gram = gram / norm / norm[:, None] + 1e-10 * np.eye(len(gram))
        found = []
        for chosen in self._subsets():
            used = np.r_[chosen, np.ones(len(gram) - len(chosen), bool)]
            root = np.linalg.cholesky(gram[used][:, used])
            left = np.cumsum(root[-1, ::-1] ** 2)[self.n_short :: -1]
            fit = -count * (0.5 * np.log(left / count) + np.log(norm[-1]))
            found.append((chosen, fit, used.sum() - np.arange(self.n_short, -1, -1)))
        return found

    def _subsets(self) -> np.ndarray:
        """With and without the trend, each season's first 0, 1, 2, 4, ... harmonics.

        Beside a second season the first is whole or absent.
        """
        place = np.arange(len(self.groups)) - np.searchsorted(self.groups, self.groups)
        sizes = np.bincount(self.groups, self.terms.any(0)).astype(int).tolist()
        counts = np.array([*product(*({0, n, *2 ** np.arange(1, n.bit_length())} for n in sizes))])
        if len(sizes) > 2:
            counts = counts[(counts[:, 2] == 0) | np.isin(counts[:, 1], (0, sizes[1]))]
        return (place < counts[:, self.groups]) & self.terms.any(0)


def _least_squares(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    seen = ~np.isnan(values)
    design = design[seen]
    return np.linalg.lstsq(design.T @ design, values[seen] @ design, 1e-10)[0]
