"""Finding the dates of a table, and the dates that come next."""

import datetime
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from pyro_dropout._data import date_text
from pyro_dropout._data.frames import plain_labels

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
            return date_range(self.freq, self.last, periods=steps + 1).rename(self.name)[1:]
        return self._counted(np.arange(1, steps + 1))

    def until(self, count: int) -> pd.Index:
        """Return the labels of the last rows."""
        if isinstance(self.last, pd.Timestamp):
            return date_range(self.freq, end=self.last, periods=count).rename(self.name)
        return self._counted(np.arange(1 - count, 1))

    def back(self, steps: int) -> "Calendar":
        """Return the calendar that ends so many rows earlier."""
        if isinstance(self.last, pd.Timestamp):
            return replace(self, last=self.until(steps + 1)[0])
        return replace(self, last=self.last - self.step * steps)

    def _counted(self, steps: np.ndarray) -> pd.Index:
        numbers = self.last + self.step * steps
        if self.freq is None:
            return pd.Index(numbers, name=self.name)
        return pd.PeriodIndex.from_ordinals(numbers, freq=self.freq, name=self.name)


def date_range(freq: Any, start: Any = None, end: Any = None, periods: Any = None) -> pd.Index:
    """As pandas', but days and months go by the clock, even to an hour that it skips or repeats."""
    known = end if start is None else start
    if known.tz is None or re.fullmatch(r"\d*(h|min|[mun]?s)", to_offset(freq).freqstr):
        return pd.date_range(start, end, periods, freq, unit=known.unit)
    start, end = (moment and moment.tz_localize(None) for moment in (start, end))
    days = date_range(freq, start, end, periods)
    return days.tz_localize(known.tz, np.ones(len(days), bool), nonexistent="shift_forward")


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
    if frame.index.nlevels == 1:
        frame = frame.set_axis(_plain(frame.index))
    index = frame.index
    if isinstance(index, pd.TimedeltaIndex):
        return frame.set_axis(index.total_seconds().rename("time"))
    for level in range(index.nlevels):
        dates = as_dates(index.get_level_values(level))
        if dates is not None and (index.nlevels == 1 or dates.is_unique):
            return _with_times(frame.set_axis(dates))
    for name, cells in frame.items():
        column = _plain(pd.Index(cells, name=name))
        if column.dtype.kind in "iuf" and (name in values or not names_time(name)):
            continue
        dates = as_dates(column)
        if dates is None and is_dated(column) and _counts_evenly(column):
            dates = column
        if dates is not None:
            return _with_times(frame.drop(columns=[name]).set_axis(dates))
    return frame


def _plain(labels: pd.Index) -> pd.Index:
    """Return labels in a plain type, and digits as the numbers that they spell."""
    labels = plain_labels(labels)
    are_digits = all(isinstance(label, str) and label.isdecimal() for label in labels)
    return pd.to_numeric(labels) if are_digits and len(labels) else labels


def _with_times(frame: pd.DataFrame) -> pd.DataFrame:
    """Where days repeat, add the column that holds the time of day."""
    days = frame.index
    if isinstance(days, pd.DatetimeIndex) and days.has_duplicates:
        for name, cells in frame.select_dtypes(exclude="number").items():
            if not (times := date_text.times_of_day(list(map(str, cells)))).hasnans:
                return frame.drop(columns=[name]).set_axis((days + times).rename(days.name))
    return frame


def _counts_evenly(column: pd.Index) -> bool:
    """Tell a column of years from a measurement that happens to be called "time"."""
    steps = np.diff(np.sort(column.to_numpy(float, na_value=np.nan)))
    if not len(steps) or not steps.min() > 0:
        return False
    whole = (steps % 1 == 0).all() and steps.min() == np.median(steps)
    return bool(whole or (len(steps) > 1 and np.allclose(steps, steps.mean(), atol=0)))


def as_dates(labels: pd.Index) -> pd.Index | None:
    """Return the dates, if the labels are dates by type, or text or digits with one reading."""
    labels = _plain(labels)
    if isinstance(labels, pd.IntervalIndex):
        labels = labels.left.rename(labels.name)
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex):
        return labels
    if labels.isna().all():
        return None
    # Nothing else is written as 20240131, so that needs no name.
    if is_dated(labels) or (labels.dtype.kind in "iu" and 18000101 <= labels.min() < 22001231):
        dates = date_text.from_numbers(labels, str(labels.name))
        # Years count well as they are.
        is_finer = dates.dtype.kind in "MO" and dates.dtype != pd.PeriodDtype("Y")
        return dates.rename(labels.name) if is_finer and not dates.hasnans else None
    if labels.dtype.kind != "O":
        return None
    if all(isinstance(label, datetime.date) for label in labels.dropna()):
        return date_text.from_moments(list(map(pd.Timestamp, labels))).rename(labels.name)
    if not all(isinstance(label, str) for label in labels.dropna()):
        return None
    texts = [label.strip() for label in labels.fillna("")]
    if all(map(date_text.PATTERNS["quarter"].fullmatch, filter(None, texts))):
        return date_text.readings(texts, "quarter")[0].rename(labels.name)
    if not all(map(_ISO_DATE.fullmatch, filter(None, texts))):
        return None
    (dates,) = date_text.readings([text + "-01" * (len(text) == 7) for text in texts], "iso")
    for row in np.flatnonzero(dates.isna() & labels.notna())[:1]:
        raise ValueError(f"Row {row} has {texts[row]!r}, which is not a date.")
    return dates.rename(labels.name)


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
        return pd.DatetimeIndex(dates.asfreq("us", "start").asi8.astype("M8[us]"))
    return dates.tz_localize(None) if isinstance(dates, pd.DatetimeIndex) else dates


def rows_at(frame: pd.DataFrame, dates: pd.Index) -> pd.DataFrame | None:
    """Return the rows for these dates, empty where absent; None if it has no dates like them."""
    index, timed = frame.index, (pd.DatetimeIndex, pd.PeriodIndex)
    if not (is_dated(index) and is_dated(dates)):
        return None
    if isinstance(index, timed) != isinstance(dates, timed):
        return None
    index, dates = as_periods_of(dates, index), as_periods_of(index, dates)
    if isinstance(index, pd.DatetimeIndex) and len({*index.time, *dates.time}) == 1:
        index, dates = on_the_clock(index), on_the_clock(dates)  # Days, whatever their offsets.
    if index.dtype.kind == "f":
        index, dates = (pd.Index(np.round(labels, 9)) for labels in (index, dates))
    if index.has_duplicates:
        repeated = label_texts(index[index.duplicated()])[0]
        raise ValueError(f"The exogenous inputs have several rows for {repeated}.")
    return frame.set_axis(index).reindex(dates)
