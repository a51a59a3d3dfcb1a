"""From the user's levels to the values that the model sees, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._core.checks import check_choice
from pyro_dropout._data.scaling import Scaling, varies
from pyro_dropout._series.reading import Columns, Run, where

#: For each name: whether the log is taken, and how many differences follow.
KINDS = {
    "none": (False, 0),
    "log": (True, 0),
    "diff": (False, 1),
    "log_diff": (True, 1),
    "diff2": (False, 2),
    "log_diff2": (True, 2),
}


class Transforms:
    """Logs and differences, series by series."""

    def __init__(self, transform: Any, names: Columns) -> None:
        if isinstance(transform, Mapping | pd.Series):
            kinds = ["none"] * len(names)
            for label, kind in transform.items():
                kinds[names.position(label)] = kind
        elif isinstance(transform, list | tuple | np.ndarray):
            kinds = np.array(transform, dtype=object).tolist()
        else:
            kinds = [transform] * len(names)
        if len(kinds) != len(names):
            raise ValueError(f"transform has {len(kinds)} entries, for {len(names)} series.")
        self.kinds, self.names = ["none" if kind is None else kind for kind in kinds], names
        for kind in self.kinds:
            check_choice("transform", kind, KINDS)
        self.logged, self.order = map(np.array, zip(*map(KINDS.get, self.kinds), strict=True))
        #: The number of rows that the differences use up.
        self.depth = int(self.order.max())

    def logs(self, run: Run) -> np.ndarray:
        """Return the levels, logged where asked for."""
        for row, column in np.argwhere(self.logged & (run.levels <= 0))[:1]:
            raise ValueError(
                f"Cannot take the log of {self.names.labels[column]!r}: it is "
                f"{run.levels[row, column]:g} {where(run.index, row)}."
            )
        return np.log(run.levels, out=run.levels.copy(), where=self.logged)

    def apply(self, run: Run) -> np.ndarray:
        """Return the transformed series, without the first `depth` rows."""
        values = self.logs(run)
        for done in range(self.depth):
            values = np.where(self.order > done, np.diff(values, axis=0), values[1:])
        return values

    def undo(self, values: np.ndarray, run: Run) -> np.ndarray:
        """Turn paths ``(draws, time, series)`` into levels.

        The paths start at row `depth` of the run and may go past its end. Each sum starts afresh
        from every level that is known.
        """
        known, depth = self.logs(run), self.depth
        start = np.broadcast_to(known[:depth], (len(values), *known[:depth].shape))
        levels = np.concatenate([start, values], axis=1)
        once, twice = self.order == 1, self.order == 2
        unknown = np.zeros(len(twice))  # The steps since each series' level was last known.
        for row in range(depth, levels.shape[1]) if depth else ():
            levels[:, row, once] += levels[:, row - 1, once]
            levels[:, row, twice] += 2 * levels[:, row - 1, twice] - levels[:, row - 2, twice]
            if row < len(known):
                missing = np.isnan(known[row])
                # A miss that built up over a gap is mostly in the level before, not in the slope.
                # The share is that level's regression on this one, under independent shocks.
                share = twice * (1 - 3 / (2 * unknown + 3))
                levels[:, row - 1] += share * np.nan_to_num(known[row] - levels[:, row])
                levels[:, row] = np.where(missing, levels[:, row], known[row])
                unknown = (unknown + 1) * missing
        with np.errstate(over="ignore"):
            return np.exp(levels, out=levels, where=self.logged)[:, depth:]


def by_spread(values: np.ndarray, size: np.ndarray, centred: bool) -> Scaling:
    """Standardise what varies by more than the rounding in levels of this size."""
    # Logs and second differences add up the rounding of several levels.
    moves = varies(np.nanmin(values, 0), np.nanmax(values, 0), 16 * size)
    centre = np.where(moves, np.nanmean(values, 0) * centred, np.nanmedian(values, 0))
    return Scaling(centre, np.nanstd(values, 0) * moves)


def by_shock(scaling: Scaling, runs: Sequence[np.ndarray]) -> Scaling:
    """Scale by the error of each series' AR(1), so that one prior suits all their effects."""
    error = np.ma.masked_invalid(first_order([scaling.apply(run) for run in runs])[1])
    return Scaling(scaling.centre, scaling.scale * error.std(0).filled(1.0).clip(min=1e-3))


def first_order(runs: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope of each centred series on its last value, and the errors of that fit."""
    last, now = (np.concatenate([run[rows] for run in runs]) for rows in np.s_[:-1, 1:])
    pairs = np.isfinite(last + now)
    slope = np.nansum(last * now, 0) / np.maximum(np.nansum(last**2 * pairs, 0), 1e-12)
    error = now - slope * last
    error[:, pairs.sum(0) < 4] = np.nan
    return slope, error
