"""Censored times, and the statistics of them that need no model.

They are held as one number: the time of the event, or minus the time of censoring.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._core.notices import warn
from pyro_dropout._data import cells
from pyro_dropout._data.frames import plain_table

#: Stands for a time of 0, which has no sign.
INSTANT = 1e-30


def signed_times(y: Any) -> pd.Series:
    """Read a table or a structured array of times and events. The result has the times' name."""
    is_structured = isinstance(y, np.ndarray) and y.dtype.names
    table: Any = plain_table(y)
    if not is_structured and (np.ndim(table) != 2 or np.shape(table)[1] != 2):
        raise ValueError(
            "y must have two columns, time and event, or be a structured array of those; "
            f"got {'None' if y is None else f'shape {np.shape(table)}'}."
        )
    table = pd.DataFrame(table)
    if table.shape[1] != 2:
        raise ValueError(f"y must have two fields, time and event; got {list(table)}.")
    names = [str(name).strip().lower() for name in table]
    is_flag = [table.iloc[:, j].dropna().isin([0, 1]).all() for j in (0, 1)]
    is_swapped = is_flag[0] and not is_flag[1]
    if {"time", "event"} & set(names):
        is_swapped = names[0] == "event" or names[1] == "time"
    elif table.dtypes.iloc[0] == "bool":
        is_swapped = True
    time, event = (table.iloc[:, j] for j in ((1, 0) if is_swapped else (0, 1)))
    is_duration = pd.api.types.is_timedelta64_dtype(time)
    if cells.is_time(time) and not is_duration:
        raise ValueError(f"The time {time.name!r} holds dates. Subtract each row's start.")
    times = cells.as_days(time) if is_duration else cells.to_numbers(time)[0]
    events = cells.to_numbers(event)[0]
    for column, valid, wanted in [
        (time, np.isfinite(times) & (times >= 0), "A time must be a number, and not negative."),
        (event, np.isin(events, [0, 1]), "An event is 1 or True if it was seen, else 0 or False."),
    ]:
        for row in np.flatnonzero(~valid)[:1]:
            cell = column.iloc[[row]].tolist()[0]
            raise ValueError(f"In y, {column.name!r} is {cell!r} in row {row}. {wanted}")
    warn(doubt_about_flag(event.name))
    name = time.name if isinstance(time.name, str) else "time"
    return pd.Series(times.clip(min=INSTANT) * (2 * events - 1), name=name)


def doubt_about_flag(name: Any) -> str | None:
    """Published tables use a name such as "censor" for the event and for its opposite."""
    if not re.search("cens|cnsr", str(name), re.IGNORECASE):
        return None
    return (
        f"{name!r} is read as 1 where the event was seen. If its 1 means censored, every effect is "
        "reversed: pass its opposite. Call it 'event' to end this warning."
    )


def kaplan_meier(y: np.ndarray, times: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the share that outlasts each time; NaN where no row was followed so long.

    >>> kaplan_meier(np.array([1.0, -2, 3, 4]), np.array([0, 1, 3.5]), np.ones(4))
    array([1.   , 0.75 , 0.375])
    """
    distinct, which = np.unique(abs(y), return_inverse=True)
    at_risk = np.bincount(which, weight)[::-1].cumsum()[::-1]
    alive = np.append(1, np.cumprod(1 - np.bincount(which, weight * (y > 0)) / at_risk))
    shares = alive[np.searchsorted(distinct, times, side="right")]
    return np.where((times > distinct[-1]) & (shares > 0), np.nan, shares)


def concordance(y: np.ndarray, risk: np.ndarray, weight: np.ndarray) -> float:
    """Return Harrell's share of comparable pairs in which the higher risk had the earlier event."""
    # At a tied time the censored row outlasted the other, and two events cannot be compared.
    _, later = np.unique(np.column_stack([-abs(y), y > 0]), axis=0, return_inverse=True)
    rank, events = np.unique(risk, return_inverse=True)[1], weight * (y > 0)
    totals = np.bincount(later, weight)
    if not (pairs := events @ (totals.cumsum() - totals)[later]):
        return float("nan")
    # Of the concordant pairs over the discordant, by the first bit in which ranks differ.
    lead = 0.0
    for bit in range(int(rank.max()).bit_length()):
        keys = (rank >> bit) * len(totals) + later
        order = np.argsort(keys)
        sums, other = np.append(0, weight[order].cumsum()), ((rank >> bit) ^ 1) * len(totals)
        first, last = sums[np.searchsorted(keys[order], [other, other + later])]
        lead += events * (2 * ((rank >> bit) & 1) - 1) @ (last - first)
    return float(0.5 + lead / pairs / 2)
