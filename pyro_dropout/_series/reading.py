"""Series as people hold them, turned into arrays with one row for each period."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import listing
from pyro_dropout._data.cells import to_numbers
from pyro_dropout._data.dates import (
    Calendar,
    in_one_kind,
    is_dated,
    label_texts,
    rows_at,
    with_dates,
)
from pyro_dropout._data.extremes import described, usual_range
from pyro_dropout._data.frames import plain_table
from pyro_dropout._data.spacing import arrange

#: So many times beyond the usual range, a spike is no sale or holiday.
_ABSURD = 25.0

_NINES = re.compile(r"-?99+(\.9+)?")


@dataclass(frozen=True)
class Run:
    """One unbroken stretch of time, oldest row first. NaN marks what is missing.

    One that is not `placed` among the fit's periods gets the average trend and season.
    """

    levels: np.ndarray  # (time, series)
    exog: np.ndarray  # (time, inputs)
    index: pd.Index
    calendar: Calendar
    placed: bool = True

    def rows(self, part: slice) -> "Run":
        """Return a copy of some consecutive rows."""
        after = len(self.levels) - part.indices(len(self.levels))[1]
        levels, exog = self.levels[part].copy(), self.exog[part].copy()
        return Run(levels, exog, self.index[part], self.calendar.back(after), self.placed)


@dataclass(frozen=True)
class Columns:
    """The labels of a table's columns, which are positions unless it was a pandas object."""

    labels: list[Any]
    named: bool

    @classmethod
    def of(cls, table: Any, what: str, *, beside: Any = None) -> "Columns":
        """Inputs `beside` some series may hold a trend called "time", unless that dates both."""
        if table is None:
            return cls([], False)
        table, values = plain_table(table), []
        if beside is not None and isinstance(table, pd.DataFrame | pd.Series):
            dates = str(_frame(beside, "series", ()).index.name).lower()
            values = [name for name in pd.DataFrame(table) if str(name).lower() != dates]
        frame = _frame(table, what, values)
        return cls(list(frame.columns), isinstance(table, pd.DataFrame | pd.Series))

    def __len__(self) -> int:
        return len(self.labels)

    def listed(self, which: Any = slice(None)) -> str:
        """Name some of the columns, for a message."""
        return listing([self.labels[i] for i in np.arange(len(self))[which]], 8, repr)

    def position(self, label: Any) -> int:
        if label not in self.labels:
            raise ValueError(f"No series is called {label!r}; the series are {self.listed()}.")
        return self.labels.index(label)

    def take(self, table: Any, what: str) -> pd.DataFrame:
        """Return these columns of a table as numbers, matched by name where both have names."""
        table = plain_table(table)
        frame = _frame(table, what, self.labels)
        unnamed_series = isinstance(table, pd.Series) and table.name is None
        if self.named and isinstance(table, pd.DataFrame | pd.Series) and not unnamed_series:
            if any(absent := [label not in frame.columns for label in self.labels]):
                raise ValueError(f"{what} lacks {self.listed(absent)}; it needs {self.listed()}.")
            frame = frame.iloc[:, [frame.columns.get_loc(label) for label in self.labels]]
        elif frame.shape[1] != len(self):
            raise ValueError(
                f"{what} needs {len(self)} columns ({self.listed()}); got {frame.shape[1]}."
            )
        columns = [_numbers(frame.iloc[:, i], label, what) for i, label in enumerate(self.labels)]
        return pd.DataFrame(np.column_stack(columns), frame.index)


def split_runs(series: Any, exog: Any) -> list[tuple[Any, Any]]:
    """Pair each run with its exogenous inputs. One table is one run."""
    if isinstance(series, list | tuple) and len(series):
        several = isinstance(first := plain_table(series[0]), pd.Series) or np.ndim(first) == 2
    else:
        several = getattr(series, "ndim", 0) == 3 and len(series) > 0
    if not several:
        return [(series, exog)]
    if exog is None:
        return [(run, None) for run in series]
    if isinstance(plain_table(exog), pd.DataFrame | pd.Series) or len(exog) != len(series):
        raise ValueError(f"With {len(series)} runs, exog must be a list of as many tables.")
    return list(zip(series, exog, strict=True))


def read_runs(
    pairs: Sequence[tuple[Any, Any]],
    names: Columns,
    inputs: Columns,
    notices: Notices,
    fitted: Calendar | None = None,
) -> list[Run]:
    """Read the runs of `split_runs`, which must all bring the exogenous inputs."""
    if len(inputs) and any(exog is None for _, exog in pairs):
        raise ValueError(f"exog is needed for every run, with the columns {inputs.listed()}.")
    runs = []
    for k, pair in enumerate(pairs):
        what = (f"run {k}", f"the exog of run {k}") if len(pairs) > 1 else ("series", "exog")
        runs.append(read_run(*pair, names, inputs, notices, what, fitted))
        fitted = runs[-1].calendar if runs[-1].calendar.open else fitted
    return without_codes(runs, names, inputs, notices)


def find_codes(levels: np.ndarray, exog: np.ndarray) -> np.ndarray:
    """Mark the cells that cannot be real, in the columns of the series and then of the inputs.

    Series do have real shocks. So an extreme cell must also repeat another one to the last digit,
    or be absurdly far out and gone by the next period. Inputs such as a campaign do both, and take
    the series with them. So theirs must be written in nines.
    """
    values, size = np.c_[levels, exog], levels.shape[1]
    extreme, absurd = np.zeros((2, *values.shape), bool)
    for j, column in enumerate(values.T):
        if usual := usual_range(column, np.ones(len(column))):
            extreme[:, j] = usual.excludes(column)
            absurd[:, j] = usual._replace(reach=_ABSURD * usual.reach).excludes(column)
    around = np.pad(extreme, ((1, 1), (0, 0)))
    codes = absurd & ~around[:-2] & ~around[2:]
    codes[extreme] |= pd.Index(values[extreme]).duplicated(keep=False)
    nines = np.zeros_like(codes)
    nines[codes] = [bool(_NINES.fullmatch(f"{value:.15g}")) for value in values[codes]]
    has_spike = (extreme & ~nines)[:, size:].any(1, keepdims=True)
    codes[:, size:] = False
    return nines | (codes & ~has_spike)


def without_codes(runs: list[Run], names: Columns, inputs: Columns, notices: Notices) -> list[Run]:
    """Make cells like 99999 missing. Exogenous inputs have no gaps, and get their median."""
    values = np.concatenate([np.c_[run.levels, run.exog] for run in runs])
    codes, labels = find_codes(*np.hsplit(values, [len(names)])), [*names.labels, *inputs.labels]
    for j in np.flatnonzero(codes.any(0)):
        is_series, rows = j < len(names), codes[:, j]
        notices.caution(
            f"{labels[j]!r} has {described(values[rows, j])}, which looks like a code or an error, "
            f"and is {'taken as missing' if is_series else 'replaced by its median'}."
        )
        values[rows, j] = np.nan if is_series else np.nanmedian(values[:, j])
    parts = np.split(values, np.cumsum([len(run.levels) for run in runs[:-1]], dtype=int))
    return [
        replace(run, levels=part[:, : len(names)], exog=part[:, len(names) :])
        for run, part in zip(runs, parts, strict=True)
    ]


def lowest(runs: Sequence[Run]) -> np.ndarray:
    return np.nanmin(np.concatenate([run.levels for run in runs]), 0, initial=np.inf)


def long_enough(runs: list[Run], lags: int, depth: int, notices: Notices) -> list[Run]:
    """Return the runs that have a row to predict, after `depth` differences."""
    usable = [run for run in runs if len(run.levels) > lags + depth]
    if not usable:
        differences = f" and {depth} more for the differences" * bool(depth)
        raise ValueError(
            f"Too few rows: got {max(len(run.levels) for run in runs)}, but a run needs more than "
            f"the {lags} lags{differences}. Use fewer lags."
        )
    if short := len(runs) - len(usable):
        notices.caution(f"Left out {short} of {len(runs)} runs, too short for {lags} lags.")
    return usable


def read_run(
    series: Any,
    exog: Any,
    names: Columns,
    inputs: Columns,
    notices: Notices,
    what: Sequence[str] = ("series", "exog"),
    fitted: Calendar | None = None,
) -> Run:
    """Read one run. Exogenous inputs that are not given come back as NaN."""
    frame = names.take(series, what[0])
    places, index, calendar = arrange(frame.index, notices, fitted, frame.notna().any(axis=1))
    levels, is_open = np.full((len(index), len(names)), np.nan), places >= 0
    levels[places[is_open]] = frame.to_numpy()[is_open]
    given = np.full((len(index), len(inputs)), np.nan)
    if exog is not None:
        given[places[is_open]] = read_exog(exog, inputs, frame.index, what[1], wanted=is_open)
    return Run(levels, given, index, calendar)


def about_future(exog: Any, inputs: Columns, index: pd.Index, n_fitted: int) -> str | None:
    """Warn where future inputs that are taken in order seem to be those of other periods."""
    if exog is None or not len(inputs):
        return None
    frame = inputs.take(exog, "exog_future")
    if _by_label(frame, index, is_future=True) is not None:
        return None
    if in_one_kind(frame.index, index) is not None:
        return (
            f"The labels of exog_future do not cover the forecast's, {index[0]} to {index[-1]}, "
            f"so its first {len(index):,} rows are used."
        )
    if len(frame) <= max(n_fitted, len(index)):
        return None
    return (
        f"exog_future has {len(frame):,} rows, which cannot be matched by date, so its first "
        f"{len(index):,} are used. If it starts with the past, pass only the rows that follow."
    )


def _by_label(frame: pd.DataFrame, index: pd.Index, is_future: bool) -> pd.DataFrame | None:
    """Where labels may be left over from a filter, they count only if each row is found once."""
    if is_dated(index) and (is_future or is_dated(frame.index)):
        return rows_at(frame, index)
    is_usable = frame.index.is_unique and (is_future or is_dated(index))
    rows = rows_at(frame, index) if is_usable else None
    return None if rows is None or rows.isna().all(axis=1).any() else rows


def read_exog(
    exog: Any, inputs: Columns, index: pd.Index, what: str, *, wanted: np.ndarray | None = None
) -> np.ndarray:
    """Return one row for each label of `index`: by label where both are of a kind, else in order.

    Inputs of the past come with the rows of it that are `wanted`, and must be as many as `index`.
    """
    exact = wanted is not None
    wanted = np.ones(len(index), bool) if wanted is None else wanted
    if not len(inputs):
        if exog is not None:
            raise ValueError(f"{what} was given, but the model was fitted without exog.")
        return np.empty((wanted.sum(), 0))
    needed = f"{what} needs {len(index)} rows of {inputs.listed()}"
    if is_dated(index):
        needed += ", for {} to {}".format(*label_texts(index.sort_values()[[0, -1]]))
    if exog is None:
        raise ValueError(f"The model was fitted with exog, so {needed}.")
    frame = inputs.take(exog, what)
    rows = _by_label(frame, index, not exact)
    if rows is None:
        if len(frame) < len(index) or (exact and len(frame) > len(index)):
            raise ValueError(f"{needed}; got {len(frame)} rows.")
        # Inputs for the future are wanted in the order of time, whatever tells it.
        rows = frame.sort_index() if is_dated(frame.index) and not exact else frame
    values = rows.to_numpy()[: len(index)]
    for row, column in np.argwhere(np.isnan(values) & wanted[:, None])[:1]:
        raise ValueError(
            f"{needed}, but has no value of {inputs.labels[column]!r} {where(index, row)}."
        )
    return values[wanted]


def where(index: pd.Index, row: int) -> str:
    """Name a row by its date, or else by its position."""
    if is_dated(index):
        return f"for {label_texts(index[[row]])[0]}"
    return f"in row {row}"


def _frame(table: Any, what: str, values: Collection[Any]) -> pd.DataFrame:
    table = plain_table(table)
    if not isinstance(table, pd.DataFrame | pd.Series):
        try:
            table = np.asarray(table)
        except ValueError:
            raise ValueError(f"The rows of {what} differ in length.") from None
        if table.ndim not in (1, 2):
            raise ValueError(f"{what} must be shaped (time, columns); got {table.shape}.")
    frame = pd.DataFrame(table)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"{what} has several columns called {repeated!r}.")
    frame = with_dates(frame, values)
    if not frame.size:
        raise ValueError(f"{what} holds no values: it is shaped {frame.shape}.")
    return frame


def _numbers(column: pd.Series, label: Any, what: str) -> np.ndarray:
    if column.dtype.kind in "mMc" or isinstance(column.dtype, pd.PeriodDtype):
        raise ValueError(f"The column {label!r} of {what} holds {column.dtype}, not real numbers.")
    values, strays = to_numbers(column)
    for row in np.flatnonzero(strays | np.isinf(values))[:1]:
        cell = column.iloc[row]
        advice = " If it holds dates, convert it with pandas.to_datetime." * isinstance(cell, str)
        raise ValueError(
            f"The column {label!r} of {what} has {str(cell)!r} {where(column.index, row)}, which "
            f"is not a finite number.{advice}"
        )
    return values
