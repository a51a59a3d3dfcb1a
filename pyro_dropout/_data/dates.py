"""Finding the dates of a table, and the dates that come next."""

import datetime
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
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

DAY, MONTH = pd.Timedelta(days=1), pd.Timedelta(days=365.25 / 12)
A_MONDAY = pd.Timestamp("1970-01-05")


class TimeLabel(str):
    """The name of a column that is known to tell the time, whatever the name says."""


@dataclass(frozen=True)
class Calendar:
    """The last row's label, and how to count on from it. It holds only what a file can."""

    last: Any  # a Timestamp, a period's ordinal, or a number
    step: int | float = 1
    freq: str | None = None
    name: Any = None
    #: Where some periods of every week never occur: the `ticks` in the week of those that do.
    open: list[int] | None = None

    @cached_property
    def spacing(self) -> Any:
        """The time between periods, as a number of months where it is one; None without dates."""
        if self.freq is None:
            return None
        if isinstance(self.last, pd.Timestamp):
            dates = pd.date_range("2001", periods=21, freq=self.freq)
        else:
            first = pd.Period("2001", self.freq).ordinal
            dates = on_the_clock(Calendar(first, self.step, self.freq).after(21))
        step = (dates[-1] - dates[0]) / 20
        months = round(step / MONTH)
        uneven = (dates[1:] - dates[:-1]).nunique() > 1  # 91 days are not three months.
        return months if uneven and abs(step / MONTH - months) < 0.01 * months else step

    @property
    def week(self) -> int:
        """The number of periods in a week, open or not."""
        return 7 * DAY // self.spacing

    def ticks(self, dates: pd.Index) -> np.ndarray:
        """Count the periods since a Monday's start, by the local clock."""
        return np.asarray((on_the_clock(dates) - A_MONDAY) // self.spacing)

    def only_open(self, dates: pd.Index) -> pd.Index:
        return dates[np.isin(self.ticks(dates) % self.week, self.open)] if self.open else dates

    def after(self, steps: int) -> pd.Index:
        """Return the labels of the next rows."""
        count = self._spanning(steps)
        if isinstance(self.last, pd.Timestamp):
            labels = date_range(self.freq, self.last, periods=count + 1).rename(self.name)[1:]
        else:
            labels = self._counted(np.arange(1, count + 1))
        return self.only_open(labels)[:steps]

    def until(self, rows: int) -> pd.Index:
        """Return the labels of the last rows."""
        count = self._spanning(rows)
        if isinstance(self.last, pd.Timestamp):
            labels = date_range(self.freq, end=self.last, periods=count).rename(self.name)
        else:
            labels = self._counted(np.arange(1 - count, 1))
        return self.only_open(labels)[-rows:]

    def back(self, steps: int) -> "Calendar":
        """Return the calendar that ends so many rows earlier."""
        if self.freq is None:
            return replace(self, last=self.last - self.step * steps)
        last = self.until(steps + 1)[0]
        return replace(self, last=last.ordinal if isinstance(last, pd.Period) else last)

    def _spanning(self, rows: int) -> int:
        """Return a number of periods that holds so many open ones."""
        return (rows // len(self.open) + 2) * self.week if self.open else rows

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


def in_one_kind(labels: pd.Index, dates: pd.Index) -> tuple[pd.Index, pd.Index] | None:
    """Return both in a form that compares, if the labels are of the kind that the dates are.

    Numbers with no name for the time may be left over from another table. They count only if they
    are about as large as the dates, and are not just the rows' positions.

    >>> years = pd.Index([2021, 2022], name="year")
    >>> [in_one_kind(pd.Index(labels), years) is None for labels in ([2030], [0, 1], [60, 61])]
    [False, True, True]
    """
    timed = pd.DatetimeIndex | pd.PeriodIndex
    if isinstance(labels, timed) and isinstance(dates, timed):
        return as_periods_of(dates, labels), as_periods_of(labels, dates)
    if isinstance(dates, timed) and re.match("Y|12M", dates.freqstr or ""):
        dates = pd.Index(dates.year)
    elif isinstance(labels, timed) and is_dated(dates):
        labels = pd.Index(labels.year).rename(None)
    if not (len(labels) and labels.dtype.kind in "iuf" and dates.dtype.kind in "iuf"):
        return None
    are_positions = labels.equals(pd.RangeIndex(len(labels))) and labels[-1] != dates[-1]
    are_near = dates.min() / 2 <= labels.max() and labels.min() <= 2 * dates.max()
    if not ((is_dated(labels) and is_dated(dates)) or (are_near and not are_positions)):
        return None
    return pd.Index(np.round(labels, 9)), pd.Index(np.round(dates, 9))


def rows_at(frame: pd.DataFrame, dates: pd.Index) -> pd.DataFrame | None:
    """Return the rows for these dates, empty where absent; None if it has no labels like them."""
    if (pair := in_one_kind(frame.index, dates)) is None:
        return None
    index, dates = pair
    if isinstance(index, pd.DatetimeIndex) and len({*index.time, *dates.time}) == 1:
        index, dates = on_the_clock(index), on_the_clock(dates)  # Days, whatever their offsets.
    if index.has_duplicates:
        repeated = label_texts(index[index.duplicated()])[0]
        raise ValueError(f"The exogenous inputs have several rows for {repeated}.")
    return frame.set_axis(index).reindex(dates)
