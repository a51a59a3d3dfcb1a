"""Placing dated rows on an even grid of periods."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import listing
from pyro_dropout._data.date_text import date_shape
from pyro_dropout._data.dates import (
    DAY,
    Calendar,
    as_periods_of,
    date_range,
    is_dated,
    label_texts,
    on_the_clock,
)

#: More dates than these show their own spacing.
FEW_DATES = 50

#: A grid may have so many periods for each row: before any are closed, after, and if none are.
_SPARSEST, _MOST_OPEN, _MOST_PLAIN = 50, 1.8, 2

#: The chance that values which are missing at random pass for a closed period.
_FALSELY_CLOSED = 0.05


def arrange(
    index: pd.Index, notices: Notices, fitted: Calendar | None = None, known: Any = True
) -> tuple[np.ndarray, pd.Index, Calendar]:
    """Return each row's place in time, the labels of all places, and their calendar.

    The spacing of the `fitted` calendar is tried first, since a few rows do not show their own.
    Periods of the week in which no row is `known` have no place, and their rows get -1.
    """
    rows = np.arange(len(index))
    if not is_dated(index):
        notices.caution(_about_unread(index))
        even = index.dtype.kind in "iu" and len(index) > 1 and (np.diff(index) == 1).all()
        return rows, index, Calendar(int(index[-1]) if even else len(index) - 1)
    if index.hasnans:
        raise ValueError(f"Row {index.isna().argmax()} has no date.")
    if index.has_duplicates:
        raise ValueError(
            f"The date {label_texts(index[index.duplicated()])[0]} is on several rows. Give each "
            "date one row and each series a column, or pass separate runs as a list. "
            f"{about_repeats(index)}".strip()
        )
    if not index.is_monotonic_increasing:
        notices.note("The rows were sorted by date.")
    known = np.broadcast_to(known, len(index))
    for labels, grid, calendar in chain(_fitted_grid(index, fitted), _grids(index)):
        if fitted is None and (open_ := _open_periods(calendar, grid, grid.isin(labels[known]))):
            closing = replace(calendar, open=open_)
            if len(fewer := closing.only_open(grid)) <= _MOST_OPEN * len(index):
                grid, calendar = fewer, closing
        places = grid.get_indexer(labels)
        is_placed = (places >= 0) | (~known & bool(calendar.open))
        if is_placed.all() and len(grid) <= _MOST_PLAIN * len(index):
            if calendar.open:
                notices.note(
                    f"Only {len(calendar.open):,} of a week's {calendar.week:,} periods ever have "
                    "values. The others are taken as closed, and forecasts skip them."
                )
            if fitted is not None and _spaced_otherwise(calendar, fitted):
                notices.caution("These dates are not spaced like the fit's: each row is one step.")
            if len(gaps := label_texts(grid.delete(places[places >= 0]))):
                notices.caution(f"No row for {listing(gaps, show=str)}: taken as missing values.")
            return places, grid.rename(index.name), calendar
    notices.caution(
        "The dates are not evenly spaced: each row is taken as one step, and forecasts are "
        "numbered. Resample the series to give them dates."
    )
    return index.argsort().argsort(), index.sort_values(), Calendar(len(index) - 1)


def continued(past: pd.Index, steps: int) -> pd.Index | None:
    """Return the labels that follow an index as it stands, or None unless it is regular."""
    if isinstance(past, pd.PeriodIndex):
        return pd.period_range(past[-1] + 1, periods=steps)
    if isinstance(past, pd.DatetimeIndex) and (freq := past.freq or past.inferred_freq):
        return Calendar(past[-1], freq=freq).after(steps)
    if past.dtype.kind in "iuf" and len(gaps := np.unique(np.diff(past))) == 1:
        return Calendar(past[-1], gaps[0]).after(steps)
    return None


def evenly_spaced(dates: pd.DatetimeIndex) -> bool:
    """Whether three dates or more lie one interval apart, or as many months."""
    dates = dates.sort_values()
    steps = 12 * dates.year + dates.month if dates.day.nunique() == 1 else dates
    return len(dates) > 2 and dates.is_unique and (steps[1:] - steps[:-1]).nunique() == 1


def about_repeats(dates: pd.Index) -> str:
    """Name the likely cause, if times of day repeat only in the small hours."""
    if not isinstance(dates, pd.DatetimeIndex) or dates.tz or len(set(dates.time)) == 1:
        return ""
    advice = "If the clocks went back then, give the times with their UTC offsets, or in UTC."
    return advice * bool((dates[dates.duplicated()].hour < 4).all())


def _open_periods(calendar: Calendar, grid: pd.Index, known: np.ndarray) -> list[int] | None:
    """Return the periods of the week that occur, if others are empty too often for chance.

    One empty weekend is enough. Then times of day are judged, weekdays, and each period by itself.
    """
    step = calendar.spacing
    if known.all() or not isinstance(step, pd.Timedelta) or DAY % step or step < DAY / 1440:
        return None
    ticks, week = calendar.ticks(grid), np.arange(calendar.week)
    per_day, is_open = len(week) // 7, np.ones(len(week), bool)
    rows = pd.DataFrame({"place": ticks % len(week), "day": ticks // per_day, "known": known})
    if (weekend := rows["known"][rows["place"] >= 5 * per_day]).size and not weekend.any():
        is_open[5 * per_day :] = False
    for kind in (week % per_day, week // per_day, week):
        rows = rows[is_open[rows["place"]]]
        groups = rows.groupby(kind[rows["place"]])
        others = rows["known"][groups["known"].transform("any")]
        missing, days = ((~others).sum() + 1) / (len(others) + 2), groups["day"].nunique()
        is_odd = (days > 1) & (len(days) * missing**days < _FALSELY_CLOSED)
        is_open &= ~np.isin(kind, days.index[is_odd & ~groups["known"].any()])
    return None if is_open.all() else week[is_open].tolist()


def _about_unread(index: pd.Index) -> str | None:
    """Speak up where an index may tell the time, since rows out of order reverse every edge."""
    if isinstance(index, pd.MultiIndex):
        return (
            "The index has several levels, which are ignored: the rows are taken as one run, "
            "oldest first. Give them an index of dates, and pass separate runs as a list."
        )
    if index.dtype.kind == "O" and date_shape(label_texts(index[:200])):
        return (
            f"The index holds text such as {index[0]!r}, which is not read as dates: the first row "
            "is taken as the oldest. Convert it with pandas.to_datetime."
        )
    return None


def _spaced_otherwise(calendar: Calendar, fitted: Calendar) -> bool:
    if calendar.open != fitted.open:
        return True
    if not is_dated(fitted.after(1)) or (calendar.freq is None) != (fitted.freq is None):
        return False
    if calendar.freq == fitted.freq:
        return not np.isclose(calendar.step, fitted.step, atol=0)
    # A month is a month, by whichever of its days it is dated.
    own, other = (on_the_clock(dates.after(13)) for dates in (calendar, fitted))
    return not 0.95 < (own[-1] - own[0]) / (other[-1] - other[0]) < 1.05


def _fitted_grid(
    index: pd.Index, fitted: Calendar | None
) -> Iterator[tuple[pd.Index, pd.Index, Calendar]]:
    """Yield the grid of the fit's spacing that ends at the last date, if it is of their kind."""
    if fitted is None or not is_dated(kind := fitted.after(1)):
        return
    if len(index) > FEW_DATES and not fitted.open:
        return
    index = as_periods_of(kind, index)
    if isinstance(kind, pd.DatetimeIndex) and isinstance(index, pd.DatetimeIndex):
        last = index.max()
    elif isinstance(kind, pd.PeriodIndex) and index.dtype == kind.dtype:
        last = index.max().ordinal
    elif fitted.freq is None and index.dtype.kind in "iuf":
        last = index.to_numpy().max().item()
    else:
        return
    if index.is_unique:
        calendar = replace(fitted, last=last, name=index.name)
        grid = calendar.until(2 * len(index))
        yield index, grid[grid >= index.min()], calendar


def _grids(index: pd.Index) -> Iterator[tuple[pd.Index, pd.Index, Calendar]]:
    """Yield even grids that the dates may lie on."""
    if isinstance(index, pd.DatetimeIndex):
        for dates in (index, *_without_summer_time(index)):
            for freq in _frequencies(dates):
                grid = date_range(freq, dates.min(), dates.max())
                yield dates, grid, Calendar(index.max(), freq=freq, name=index.name)
        # Monthly data that is dated on some other day of the month.
        index = index.tz_localize(None).to_period("M")
    is_period = isinstance(index, pd.PeriodIndex)
    ticks = index.asi8 if is_period else index.to_numpy(float)
    if (ticks % 1 == 0).all() and (step := _step(ticks.astype(np.int64))):
        first, last = int(ticks.min()), int(ticks.max())
        unit = index.freqstr if is_period else None
        grid = Calendar(first - step, step, unit).after((last - first) // step + 1)
        yield index, grid, Calendar(last, step, unit, index.name)
    elif not is_period and np.allclose(steps := np.diff(np.sort(ticks)), steps.mean()):
        yield index, index.sort_values(), Calendar(ticks.max(), steps.mean(), name=index.name)


def _without_summer_time(dates: pd.DatetimeIndex) -> Iterator[pd.DatetimeIndex]:
    """Yield local days that were converted to UTC, and so differ by an hour, at the last's hour."""
    if dates.tz is not None:
        days = dates.max() + (dates - dates.max()).round("D")
        if days.is_unique and set(abs(days - dates).seconds) == {0, 3600}:
            yield days


def _frequencies(dates: pd.DatetimeIndex) -> Iterator[str]:
    clock = dates.tz_localize(None)
    if months := _step(np.asarray(clock.year * 12 + clock.month)):
        yield from (f"{months}{kind}" for kind in ("MS", "ME"))
    days = clock.to_numpy().astype("datetime64[D]").astype(np.int64)
    weekdays = set(clock.day_of_week)
    are_all = len(weekdays) == 5 or np.ptp(days) < 21  # In a few weeks, one may lack by chance.
    if _step(days) == 1 and max(weekdays) < 5 and np.ptp(days) > 4 and are_all:
        yield "B"
    if _step(days):
        yield f"{_step(days)}D"
    if len(dates) > 1 and (step := _step(dates.asi8)):
        yield to_offset(pd.Timedelta(step, dates.unit)).freqstr


def _step(ticks: np.ndarray) -> int:
    """Return the spacing of whole numbers, or 0 if some repeat or nearly all places are empty."""
    gaps = np.diff(np.sort(ticks))
    if not len(gaps):
        return 1
    step = int(np.gcd.reduce(gaps))
    return step if gaps.min() > 0 and gaps.sum() // step < _SPARSEST * len(ticks) else 0
