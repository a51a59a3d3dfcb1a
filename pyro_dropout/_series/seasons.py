"""The lengths of the seasons, each row's place in time, and the terms that are made from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._core.notices import Notices
from pyro_dropout._data.dates import A_MONDAY, DAY, Calendar, is_dated, on_the_clock
from pyro_dropout._series.reading import Run

WEEK, WORKING_DAY, YEAR = 7 * DAY, DAY * 7 / 5, 365.2425 * DAY

#: The longest first season that is looked for unasked: a day, in steps of five minutes.
LONGEST = 288

#: A season is told from chance only once it has come round so many times.
FEWEST_CYCLES = 2

#: A second season's finest wave comes so many times: in a week of hours, and in a year of days.
FINEST_OF_WEEK, FINEST_OF_YEAR = 84, 16

#: The lags that are offered unasked. A season's worth is offered up to so many weights, and cells.
USUAL_LAGS, UNASKED_WEIGHTS, UNASKED_CELLS = 4, 50_000, 5_000_000


def usual_seasons(calendar: Calendar) -> list[float]:
    """Return the rows in each season that the dates call for, the shorter first.

    Months and weeks have the year, days the week and the year, and shorter steps the day and the
    week. Where the hours differ from day to day, the week stands for both.
    """
    step, lengths = calendar.spacing, []
    if isinstance(step, int):
        lengths = [] if 12 % step else [12 / step]
    elif step in (DAY, WORKING_DAY):
        days = len(calendar.open) if calendar.open else WEEK / step
        lengths = [days, days * (YEAR / WEEK)]
    elif step and step >= WEEK:
        lengths = [] if 52 * WEEK % step else [YEAR / step]
    elif step and not DAY % step and (calendar.open or DAY / step <= LONGEST):
        day, time = np.divmod(calendar.open or range(calendar.week), DAY // step)
        is_regular = len(set(day)) * len(set(time)) == len(day)
        lengths = [len(set(time)), len(day)] if is_regular else [len(day)]
    lengths = sorted({float(length) for length in lengths if length >= 2})
    return lengths if lengths and lengths[0] <= LONGEST else []


def check_seasonal(seasonal: Any) -> None:
    is_period = isinstance(seasonal, Integral) and not isinstance(seasonal, bool)
    if not (int(seasonal) > 0 if is_period else seasonal is None or str(seasonal) == "auto"):
        raise ValueError(
            f"seasonal must be None, 'auto' or the number of rows in a season; got {seasonal!r}."
        )


def asked_seasons(seasonal: Any, calendar: Calendar) -> list[float]:
    """Read the argument `seasonal`. A year of weeks may be given as 52, and does not slip."""
    usual = usual_seasons(calendar)
    if seasonal == "auto":
        return usual
    if seasonal in (None, 1):
        return []
    return usual[:1] if usual and round(usual[0]) == seasonal else [float(seasonal)]


def choose_lags(seasonal: Any, calendar: Calendar, runs: Sequence[np.ndarray]) -> int:
    """Offer a season's lags and one more, which let it drift, if the levels can bear so many."""
    known = ~np.isnan(np.concatenate(runs))
    most = int(min(np.median([len(run) for run in runs]), *known.sum(0))) // 3
    lags = max([USUAL_LAGS, *(round(n) + 1 for n in asked_seasons(seasonal, calendar)[:1])])
    is_small = lags * known.shape[1] ** 2 <= UNASKED_WEIGHTS and lags * known.size <= UNASKED_CELLS
    return lags if is_small and lags <= most else int(np.clip(most, 1, USUAL_LAGS))


def choose_terms(seasonal: Any, runs: Sequence[Run], notices: Notices) -> "Terms | None":
    """Return a trend with the seasons that the rows can show, or None for neither."""
    if seasonal == "auto" and not all(same_clock(run, runs[-1]) for run in runs):
        notices.caution("No trend or season was looked for, as the runs' dates are of other kinds.")
        return None
    if seasonal is None:
        return None
    lengths = asked_seasons(seasonal, runs[-1].calendar)
    count = sum(len(run.levels) for run in runs)
    if seasonal == "auto" and not lengths:
        notices.note(
            "No season was looked for, as there are no dates whose spacing suggests one. If "
            "there is a season, give its length as seasonal."
        )
    for length in lengths:
        if count < fewest_values(length):
            (notices.caution if length == lengths[0] else notices.note)(
                f"Fitted without a season of {periods(length)}: {count} rows are too few for one, "
                f"which needs {fewest_values(length)}."
            )
            break
    return Terms.fit(runs, [length for length in lengths if count >= fewest_values(length)])


def fewest_values(length: float) -> int:
    return FEWEST_CYCLES * round(length)


def periods(length: float) -> str:
    return f"{round(length, 2):g} periods"


def clock(run: Run, ahead: int = 0) -> np.ndarray:
    """Count the steps from a fixed origin to each row of a run, and to `ahead` more.

    Hours follow the local clock, as people's days do. Closed periods do not count.
    """
    calendar, count = run.calendar, len(run.levels)
    if (step := calendar.spacing) is None:
        return np.floor(calendar.last / calendar.step + 1e-3) + np.arange(1 - count, ahead + 1)
    dates = on_the_clock(calendar.until(count).append(calendar.after(ahead)))
    if isinstance(step, int):
        return np.asarray((12 * dates.year + dates.month - 1) // step)
    if step == WORKING_DAY:
        return np.busday_count(A_MONDAY.date(), dates.to_numpy().astype("datetime64[D]"))
    if not calendar.open:
        return calendar.ticks(dates)
    weeks, place = np.divmod(calendar.ticks(dates), calendar.week)
    return weeks * len(calendar.open) + np.searchsorted(calendar.open, place)


def places(run: Run, length: float) -> pd.Series:
    """Return the times of one whole season, by the names of its months, days or hours if any."""
    count, step = round(length), run.calendar.spacing
    if length not in usual_seasons(run.calendar):
        return pd.Series(np.arange(count), [str(place + 1) for place in range(count)])
    dates, times = on_the_clock(run.calendar.after(count)), clock(run, count)[-count:]
    if isinstance(step, int):
        names = "Q" + dates.quarter.astype(str) if step == 3 else dates.month_name().str[:3]
    elif length % 1:
        names = dates.month_name().str[:3] + dates.strftime(" %d")
    elif step >= DAY:
        names = dates.day_name().str[:3]
    else:
        names = dates.strftime("%H:%M")
        names = names if names.is_unique else dates.day_name().str[:3] + " " + names
    first = dates.day_of_year.argmin() if length % 1 else (times % count).argmin()
    return pd.Series(np.roll(times, -first), np.roll(names, -first))


def same_clock(run: Run, other: Run) -> bool:
    """Whether the rows of two runs have places among the same periods."""
    first, second = run.calendar, other.calendar
    if (first.spacing, first.open) != (second.spacing, second.open):
        return False
    is_alike = is_dated(first.after(1)) == is_dated(second.after(1))
    return is_alike and bool(first.spacing or np.isclose(first.step, second.step))


@dataclass(frozen=True)
class Terms:
    """A trend, and the sines and cosines of some seasons. Each has a mean square of about 1."""

    lengths: list[float]
    centre: float
    spread: float

    @classmethod
    def fit(cls, runs: Sequence[Run], lengths: list[float]) -> "Terms":
        times = np.concatenate([clock(run) for run in runs])
        return cls(lengths, float(times.mean()), max(float(times.std()), 1.0))

    @property
    def period(self) -> int:
        """The whole number of rows in the first season, or 1."""
        return round(self.lengths[0]) if self.lengths else 1

    @cached_property
    def layout(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mask, which is 0 for the trend and else its season, and its cycles in one.

        The first season can take any shape. The second leaves out the waves of the first.
        """
        cycles = [np.zeros(1, int), np.arange(2, self.period + 1) // 2]
        for length in self.lengths[1:]:
            finest = FINEST_OF_YEAR if length % 1 else FINEST_OF_WEEK
            waves = np.arange(2, min(round(length) + 1, 2 * finest + 2)) // 2
            cycles.append(waves[waves * self.period % length > 0])
        return np.arange(len(cycles)).repeat(list(map(len, cycles))), np.concatenate(cycles)

    def at(self, times: np.ndarray) -> np.ndarray:
        """Return the columns ``(time, terms)``. A wave's cosine comes before its sine."""
        groups, cycles = self.layout
        lengths = np.array([1.0, *self.lengths])[groups]
        angle = 2 * np.pi * cycles / lengths * (times[:, None] % lengths)
        is_sine = np.append(False, (np.diff(cycles) == 0) & (np.diff(groups) == 0))
        waves = np.cos(angle - np.pi / 2 * is_sine) * np.where(2 * cycles == lengths, 1, 2**0.5)
        return np.column_stack([(times - self.centre) / self.spread, waves[:, 1:]])
