"""The length of a season, each row's place in time, and the terms that are made from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import listing
from pyro_dropout._data.dates import Calendar, is_dated, on_the_clock
from pyro_dropout._models.var.seasonal import harmonics
from pyro_dropout._series.reading import Run

DAY, MONTH = pd.Timedelta(days=1), pd.Timedelta(days=365.25 / 12)
WORKING_DAY = DAY * 7 / 5
A_MONDAY = pd.Timestamp("1970-01-05")

#: The longest season that is looked for unasked: a day, in steps of five minutes.
LONGEST = 288

#: A season is told from chance only once it has come round so many times.
FEWEST_CYCLES = 2


def spacing(calendar: Calendar) -> pd.Timedelta | int | None:
    """Return the time between rows, as a number of months where it is one; None without dates."""
    if calendar.freq is None:
        return None
    if isinstance(calendar.last, pd.Timestamp):
        dates = pd.date_range("2001", periods=21, freq=calendar.freq)
    else:
        first = pd.Period("2001", calendar.freq).ordinal
        dates = on_the_clock(Calendar(first, calendar.step, calendar.freq).after(21))
    step = (dates[-1] - dates[0]) / 20
    months = round(step / MONTH)
    uneven = (dates[1:] - dates[:-1]).nunique() > 1  # 91 days are not three months.
    return months if uneven and abs(step / MONTH - months) < 0.01 * months else step


def usual_period(calendar: Calendar) -> int | None:
    """Return the rows in a year of months or weeks, a week of days, or a day of shorter steps."""
    step = spacing(calendar)
    if step is None:
        return None
    if isinstance(step, int):
        period = 12 / step
    else:
        period = DAY / step if step < DAY else (7 if step < 7 * DAY else 364) * DAY / step
    return int(period) if period % 1 == 0 and 1 < period <= LONGEST else None


def check_seasonal(seasonal: Any) -> None:
    is_period = isinstance(seasonal, Integral) and not isinstance(seasonal, bool)
    if not (int(seasonal) > 0 if is_period else seasonal is None or str(seasonal) == "auto"):
        raise ValueError(
            f"seasonal must be None, 'auto' or the number of rows in a season; got {seasonal!r}."
        )


def choose_period(seasonal: Any, runs: Sequence[Run], notices: Notices) -> int | None:
    """Return the season's length, 1 for a trend alone, or None for neither."""
    if seasonal is None:
        return None
    period = usual_period(runs[-1].calendar) if seasonal == "auto" else int(seasonal)
    if period is None:
        notices.note(
            "No season was looked for, as there are no dates whose spacing suggests one. If "
            "there is a season, give its length as seasonal."
        )
    elif (count := sum(len(run.levels) for run in runs)) < FEWEST_CYCLES * period:
        notices.caution(
            f"Fitted without a season: {count} rows are too few for one of {period} periods, "
            f"which needs {FEWEST_CYCLES * period}."
        )
        return 1
    else:
        notices.caution(_about_empty_places(runs, period))
    return period or 1


def _about_empty_places(runs: Sequence[Run], period: int) -> str | None:
    seen = np.concatenate([clock(run)[~np.isnan(run.levels).all(1)] for run in runs])
    if not len(empty := np.setdiff1d(range(period), seen % period)):
        return None
    places = listing(np.array(place_names(runs[-1], period))[empty].tolist(), show=str)
    return f"There is never a value at {places} in the season, so forecasts there mean nothing."


def clock(run: Run, ahead: int = 0) -> np.ndarray:
    """Count the steps from a fixed origin to each row of a run, and to `ahead` more.

    Hours follow the local clock, as people's days do.
    """
    calendar, count = run.calendar, len(run.levels)
    if (step := spacing(calendar)) is None:
        return np.floor(calendar.last / calendar.step + 1e-3) + np.arange(1 - count, ahead + 1)
    dates = on_the_clock(calendar.until(count).append(calendar.after(ahead)))
    if isinstance(step, int):
        return np.asarray((12 * dates.year + dates.month - 1) // step)
    if step == WORKING_DAY:
        return np.busday_count(A_MONDAY.date(), dates.to_numpy().astype("datetime64[D]"))
    return np.asarray((dates - A_MONDAY) // step)


def place_names(run: Run, period: int) -> list[str]:
    """Name the places of a season by month, quarter, weekday or hour, or else number them."""
    step = spacing(run.calendar)
    if period != usual_period(run.calendar) or (not isinstance(step, int) and step > WORKING_DAY):
        return [str(place + 1) for place in range(period)]
    dates = on_the_clock(run.calendar.after(period))
    if isinstance(step, int):
        names = "Q" + dates.quarter.astype(str) if step == 3 else dates.month_name().str[:3]
    else:
        names = dates.strftime("%H:%M") if step < DAY else dates.day_name().str[:3]
    return list(np.roll(names, clock(run, 1)[-1] % period))


def check_clock(run: Run, fitted: Run, what: str) -> str | None:
    """Refuse a run that has no place among the fit's periods, and warn if it is only assumed."""
    kinds = [(spacing(c), c.freq or c.step) for c in (run.calendar, fitted.calendar)]
    dated = [is_dated(c.after(1)) for c in (run.calendar, fitted.calendar)]
    (step, own), (other_step, other) = kinds
    if step != other_step or dated[0] != dated[1] or not (step or np.isclose(own, other)):
        raise ValueError(
            f"The trend and the season need to know when {what} took place. Label its rows as "
            "those of the fit were: with dates of the same spacing, or with none."
        )
    if dated[0] or clock(run)[0]:
        return None
    return (
        f"{what} has no dates, so for the trend and the season it is taken to start where the "
        "fitted rows did. If it starts later, pass a DataFrame whose index counts on from theirs."
    )


@dataclass(frozen=True)
class Terms:
    """A trend, and the sines and cosines of a season. Each has a mean square of about 1."""

    period: int
    centre: float
    spread: float

    @classmethod
    def fit(cls, runs: Sequence[Run], period: int | None) -> "Terms | None":
        if period is None:
            return None
        times = np.concatenate([clock(run) for run in runs])
        return cls(period, float(times.mean()), max(float(times.std()), 1.0))

    def at(self, times: np.ndarray) -> np.ndarray:
        """Return the columns ``(time, period)``, in the order of `harmonics`."""
        cycles = harmonics(self.period)[1:]
        angle = 2 * np.pi / self.period * np.outer(times % self.period, cycles)
        waves = np.where(np.arange(len(cycles)) % 2, np.sin(angle), np.cos(angle))
        waves *= np.where(2 * cycles == self.period, 1.0, 2**0.5)
        return np.column_stack([(times - self.centre) / self.spread, waves])
