"""From the user's levels to the values that the model sees, and back."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyro_dropout._core.checks import check_choice
from pyro_dropout._series.reading import Columns, Run, where

#: The names that users may ask for.
KINDS = ("none", "log", "diff", "log_diff", "diff2", "log_diff2")
AUTO = "auto"

#: A smoothed difference is taken from the mean of so many rows.
WINDOW = 20


class Form(NamedTuple):
    """Whether the log is taken, how many differences follow, and whether they span a season."""

    logged: bool
    order: int
    seasonal: bool
    words: str
    smoothed: bool = False


FORMS = {
    "none": Form(False, 0, False, "levels"),
    "log": Form(True, 0, False, "logs"),
    "diff": Form(False, 1, False, "differences"),
    "log_diff": Form(True, 1, False, "differences of logs"),
    "diff2": Form(False, 2, False, "second differences"),
    "log_diff2": Form(True, 2, False, "second differences of logs"),
    "seasonal_diff": Form(False, 1, True, "seasonal differences"),
    "log_seasonal_diff": Form(True, 1, True, "seasonal differences of logs"),
    "smoothed_diff": Form(False, 1, False, "differences from a moving mean", True),
    "log_smoothed_diff": Form(True, 1, False, "differences of logs from a moving mean", True),
}


def asked_kinds(transform: Any, names: Columns) -> list[str]:
    """Read the argument `transform` as a name for each series. Those left out get "auto"."""
    if isinstance(transform, Mapping | pd.Series):
        kinds = [AUTO] * len(names)
        for label, kind in transform.items():
            kinds[names.position(label)] = kind
    elif isinstance(transform, list | tuple | np.ndarray):
        kinds = np.array(transform, dtype=object).tolist()
    else:
        kinds = [transform] * len(names)
    if len(kinds) != len(names):
        raise ValueError(f"transform has {len(kinds)} entries, for {len(names)} series.")
    kinds = ["none" if kind is None else kind for kind in kinds]
    for kind in kinds:
        check_choice("transform", kind, (*KINDS, AUTO))
    return kinds


class Transforms:
    """Logs and differences, series by series."""

    def __init__(self, kinds: Sequence[str], names: Columns, period: int = 1) -> None:
        self.kinds, self.names = list(kinds), names
        forms = zip(*(FORMS[kind][:3] for kind in kinds), strict=True)
        self.logged, self.order, self.seasonal = map(np.array, forms)
        self.smoothed = np.flatnonzero([FORMS[kind].smoothed for kind in kinds])
        #: The rows that a difference spans.
        self.span = np.where(self.seasonal, period, 1)
        #: The number of rows that the differences use up.
        self.depth = int((self.order * self.span).max())

    def logs(self, run: Run) -> np.ndarray:
        """Return the levels, logged where asked for."""
        for row, column in np.argwhere(self.logged & (run.levels <= 0))[:1]:
            raise ValueError(
                f"Cannot take the log of {self.names.labels[column]!r}: it is "
                f"{run.levels[row, column]:g} {where(run.index, row)}. Fit it with the transform "
                "'none' or 'diff'."
            )
        return np.log(run.levels, out=run.levels.copy(), where=self.logged)

    def apply(self, run: Run) -> np.ndarray:
        """Return the transformed series, without the first `depth` rows."""
        values = self.logs(run)
        earlier = (np.arange(len(values))[:, None] - self.span).clip(min=0)
        for done in range(self.order.max()):
            before = np.take_along_axis(values, earlier, 0)
            before[:, self.smoothed] = self._moving_mean(values, np.arange(len(values)))
            values = np.where(self.order > done, values - before, values)
        return values[self.depth :]

    def _moving_mean(self, levels: np.ndarray, rows: Any) -> np.ndarray:
        """Average what is known before these rows. A run's first row stands for earlier ones."""
        window = np.subtract.outer(rows, np.arange(1, WINDOW + 1)).clip(min=0)
        past = np.ma.masked_invalid(levels[..., window[..., None], self.smoothed])
        return past.mean(-2).filled(np.nan)

    def unlog(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(values, out=values, where=self.logged)

    def summed(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Undo the differences of paths ``(draws, time, series)``.

        The paths start at row `depth` of the `known` logs, and may go past their end. Each sum
        starts afresh from every value that is known.
        """
        depth = self.depth
        start = np.broadcast_to(known[:depth], (len(values), *known[:depth].shape))
        levels = np.concatenate([start, values], axis=1)
        once, twice = np.setdiff1d(np.flatnonzero(self.order == 1), self.smoothed), self.order == 2
        unknown = np.zeros(len(twice))  # The steps since each series' level was last known.
        for row in range(depth, levels.shape[1]) if depth else ():
            levels[:, row, once] += levels[:, row - self.span[once], once]
            if len(self.smoothed):
                levels[:, row, self.smoothed] += self._moving_mean(levels, row)
            levels[:, row, twice] += 2 * levels[:, row - 1, twice] - levels[:, row - 2, twice]
            if row < len(known):
                missing = np.isnan(known[row])
                # A miss that built up over a gap is mostly in the level before, not in the slope.
                # The share is that level's regression on this one, under independent shocks.
                share = twice * (1 - 3 / (2 * unknown + 3))
                levels[:, row - 1] += share * np.nan_to_num(known[row] - levels[:, row])
                levels[:, row] = np.where(missing, levels[:, row], known[row])
                unknown = (unknown + 1) * missing
        return levels[:, depth:]


def first_order(runs: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope of each centred series on its last value, and the errors of that fit."""
    last, now = (np.concatenate([run[rows] for run in runs]) for rows in np.s_[:-1, 1:])
    pairs = np.isfinite(last + now)
    slope = np.nansum(last * now, 0) / np.maximum(np.nansum(last**2 * pairs, 0), 1e-12)
    error = now - slope * last
    error[:, pairs.sum(0) < 4] = np.nan
    return slope, error
