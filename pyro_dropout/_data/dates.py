"""Finding the dates of a table, and the dates that come next."""

import datetime
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._data.date_text import PATTERNS, readings

_TIME_NAME = re.compile(
    r"date|time|timestamp|period|year|quarter|month|week|day|step|(datum|jahr|année)", re.I
)
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ].+)?)?")


class TimeLabel(str):
    """The name of a column that is known to tell the time, whatever the name says."""


@dataclass(frozen=True)
class Calendar:
    """The last row's label, and how to count on from it. It holds only what a file can."""

    last: Any  # a Timestamp, a period's ordinal, or a number
    step: int | float = 1
    freq: str | None = None
    name: Any = None

    def after(self, steps: int) -> pd.Index:
        """Return the labels of the next rows."""
        if isinstance(self.last, pd.Timestamp):
            return pd.date_range(self.last, periods=steps + 1, freq=self.freq, name=self.name)[1:]
        return self._counted(np.arange(1, steps + 1))

    def until(self, count: int) -> pd.Index:
        """Return the labels of the last rows."""
        if isinstance(self.last, pd.Timestamp):
            return pd.date_range(end=self.last, periods=count, freq=self.freq, name=self.name)
        return self._counted(np.arange(1 - count, 1))

    def _counted(self, steps: np.ndarray) -> pd.Index:
        numbers = self.last + self.step * steps
        if self.freq is None:
            return pd.Index(numbers, name=self.name)
        return pd.PeriodIndex.from_ordinals(numbers, freq=self.freq, name=self.name)


def is_dated(index: pd.Index) -> bool:
    """Whether an index tells the time. Unnamed numbers may be left over from sorting or filters."""
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        return True
    return index.dtype.kind in "iuf" and names_time(index.name)


def names_time(label: Any, *, translated: bool = False) -> bool:
    """Whether a label is an English word for the time, or if `translated`, a German or French."""
    match = _TIME_NAME.fullmatch(str(label))
    return isinstance(label, TimeLabel) or bool(match and (translated or not match[1]))


def with_dates(frame: pd.DataFrame, values: Collection[Any] = ()) -> pd.DataFrame:
    """Make the dates the index, whether they are a column or the index, and text or not.

    Columns of numbers that are among `values` stay columns, whatever they are called.
    """
    index = frame.index
    if isinstance(index, pd.TimedeltaIndex):
        return frame.set_axis(index.total_seconds().rename("time"))
    for level in range(index.nlevels):
        dates = as_dates(index.get_level_values(level))
        if dates is not None and (index.nlevels == 1 or dates.is_unique):
            return frame.set_axis(dates)
    for name in frame.columns:
        column = pd.Index(frame[name], name=name)
        dates = as_dates(column)
        if dates is None and name not in values and is_dated(column) and _counts_evenly(column):
            dates = column
        if dates is not None:
            return frame.drop(columns=[name]).set_axis(dates)
    return frame


def _counts_evenly(column: pd.Index) -> bool:
    """Tell a column of years from a measurement that happens to be called "time"."""
    steps = np.diff(np.sort(column.to_numpy(float, na_value=np.nan)))
    if not len(steps) or not steps.min() > 0:
        return False
    whole = (steps % 1 == 0).all() and steps.min() == np.median(steps)
    return bool(whole or (len(steps) > 1 and np.allclose(steps, steps.mean(), atol=0)))


def as_dates(labels: pd.Index) -> pd.Index | None:
    """Return the dates, if the labels are dates by type, or text that has only one reading."""
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex):
        return labels
    if labels.dtype.kind == "M":  # Arrow's dates and timestamps.
        return pd.DatetimeIndex(list(labels), name=labels.name)
    if labels.dtype.kind != "O" or labels.isna().all():
        return None
    known = labels.dropna()
    if all(isinstance(label, datetime.date) for label in known):
        return pd.to_datetime(labels)
    if not all(isinstance(label, str) for label in known):
        return None
    labels = pd.Index(labels.astype(object)).str.strip()
    if all(map(PATTERNS["quarter"].fullmatch, labels.dropna())):
        return readings(labels.fillna(""), "quarter")[0].rename(labels.name)
    if all(map(_ISO_DATE.fullmatch, labels.dropna())):
        zones = {
            found[0] for label in labels.dropna() if (found := re.search(r"[+-]..:..$", label))
        }
        return pd.to_datetime(labels, format="ISO8601", utc=len(zones) > 1)
    return None


def label_texts(index: pd.Index) -> list[str]:
    return list(index.astype(str))


def as_periods_of(kind: pd.Index, dates: pd.Index) -> pd.Index:
    """Return timestamps as the periods that hold them, if `kind` is periods."""
    if isinstance(kind, pd.PeriodIndex) and isinstance(dates, pd.DatetimeIndex):
        return dates.tz_localize(None).to_period(kind.freq)
    return dates


def on_the_clock(dates: pd.Index) -> pd.Index:
    """Return periods as their first moments, and timestamps in local time with no zone."""
    if isinstance(dates, pd.PeriodIndex):
        return dates.to_timestamp()
    return dates.tz_localize(None) if isinstance(dates, pd.DatetimeIndex) else dates


def rows_at(frame: pd.DataFrame, dates: pd.Index) -> pd.DataFrame | None:
    """Return the rows for these dates, empty where absent; None if it has no dates like them."""
    index, timed = frame.index, (pd.DatetimeIndex, pd.PeriodIndex)
    if not (is_dated(index) and is_dated(dates)):
        return None
    if isinstance(index, timed) != isinstance(dates, timed):
        return None
    index, dates = as_periods_of(dates, index), as_periods_of(index, dates)
    if index.dtype.kind == "f":
        index, dates = (pd.Index(np.round(labels, 9)) for labels in (index, dates))
    if index.has_duplicates:
        repeated = label_texts(index[index.duplicated()])[0]
        raise ValueError(f"The exogenous inputs have several rows for {repeated}.")
    return frame.set_axis(index).reindex(dates)
