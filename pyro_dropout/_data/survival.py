"""Censored times, and the statistics of them that need no model.

They are held as one number: the time of the event, or minus the time of censoring.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._core.notices import held_back, warn
from pyro_dropout._data import cells
from pyro_dropout._data.frames import plain_table

#: Stands for a time of 0, which has no sign.
INSTANT = 1e-30


def signed_times(y: Any) -> pd.Series:
    """Read a table or a structured array of times and events. The result has the times' name."""
    table = _parted(y)[0]
    names = [str(name).strip().lower().replace("stop", "time") for name in table]
    is_flag = [table.iloc[:, j].dropna().isin([0, 1]).all() for j in (0, 1)]
    is_swapped = is_flag[0] and not is_flag[1]
    if {"time", "event"} & set(names):
        is_swapped = names[0] == "event" or names[1] == "time"
    elif table.dtypes.iloc[0] == "bool":
        is_swapped = True
    time, event = (table.iloc[:, j] for j in ((1, 0) if is_swapped else (0, 1)))
    times = _days(time)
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


def start_times(y: Any) -> np.ndarray:
    """Return after which time each row is at risk: 0, unless y has a third column."""
    table, column = _parted(y)
    if column is None:
        return np.zeros(len(table))
    with held_back():
        start, stop = _days(column), abs(signed_times(y).to_numpy())
    for row in np.flatnonzero(~((start >= 0) & (start < stop)))[:1]:
        raise ValueError(
            f"In y, {column.name!r} is {column.iloc[[row]].tolist()[0]!r} in row {row}. A start "
            f"must be 0 or more, and before the row's time, {round(stop[row], 20):g}."
        )
    return start


def _parted(y: Any) -> tuple[pd.DataFrame, pd.Series | None]:
    """Return the times and the events, and any starts: a column of that name, or else the third."""
    table: Any = y if isinstance(y, np.ndarray) and y.dtype.names else plain_table(y)
    is_table = np.ndim(table) == 2 or getattr(getattr(table, "dtype", None), "names", None)
    if not is_table or (table := pd.DataFrame(table)).shape[1] not in (2, 3):
        raise ValueError(
            "y must have two columns, time and event, and may have a third, start; "
            f"got {'None' if y is None else f'shape {np.shape(table)}'}."
        )
    if table.shape[1] == 2:
        return table, None
    is_start = [str(name).strip().lower() in ("start", "tstart", "entry") for name in table]
    place = is_start.index(True) if any(is_start) else 2
    return table.iloc[:, np.arange(3) != place], table.iloc[:, place]


def _days(column: pd.Series) -> np.ndarray:
    is_duration = pd.api.types.is_timedelta64_dtype(column)
    if cells.is_time(column) and not is_duration:
        raise ValueError(f"The time {column.name!r} holds dates. Subtract each row's origin.")
    return cells.as_days(column) if is_duration else cells.to_numbers(column)[0]


def doubt_about_flag(name: Any) -> str | None:
    """Published tables use a name such as "censor" for the event and for its opposite."""
    if not re.search("cens|cnsr", str(name), re.IGNORECASE):
        return None
    return (
        f"{name!r} is read as 1 where the event was seen. If its 1 means censored, every effect is "
        "reversed: pass its opposite. Call it 'event' to end this warning."
    )


def are_lives(codes: np.ndarray, y: np.ndarray) -> bool:
    """With one time of an event at most, rows under a label are one life, and no cluster."""
    return (
        not pd.DataFrame({"label": codes, "y": y})[y > 0]
        .drop_duplicates()["label"]
        .duplicated()
        .any()
    )


def doubt_about_copies(name: str, codes: np.ndarray, y: np.ndarray) -> str | None:
    """A table of visits often repeats the patient's last time and status in every row."""
    if pd.Series(codes[y > 0]).duplicated().mean() < 0.1:
        return None
    return (
        f"Rows with the same {name!r} repeat one event. Each counts as a life, so effects may be "
        "biased and too sure. Keep one row for each, or give each row its own start and time."
    )


def _with_entries(y: np.ndarray, weight: np.ndarray, start: Any) -> tuple[np.ndarray, ...]:
    """A row that starts late is not at risk until then: it cancels one that is censored there."""
    late = np.flatnonzero(start := np.zeros(len(y)) + start)
    rows = np.append(np.arange(len(y)), late)
    return np.append(y, -start[late]), np.append(weight, -weight[late]), rows


def kaplan_meier(
    y: np.ndarray, times: np.ndarray, weight: np.ndarray, start: Any = 0
) -> np.ndarray:
    """Return the share that outlasts each time; NaN where no row was followed so long.

    >>> kaplan_meier(np.array([1.0, -2, 3, 4]), np.array([0, 1, 3.5]), np.ones(4))
    array([1.   , 0.75 , 0.375])
    """
    y, weight, _ = _with_entries(y, weight, start)
    distinct, which = np.unique(abs(y), return_inverse=True)
    at_risk = np.bincount(which, weight)[::-1].cumsum()[::-1].clip(min=1e-300)
    alive = np.append(1, np.cumprod(1 - np.bincount(which, weight * (y > 0)) / at_risk))
    shares = alive[np.searchsorted(distinct, np.maximum(times, INSTANT), side="right")]
    return np.where((times > distinct[-1]) & (shares > 0), np.nan, shares)


def concordance(
    y: np.ndarray, risk: np.ndarray, weight: np.ndarray, start: Any = 0, stratum: Any = 0
) -> float:
    """Return Harrell's share of comparable pairs in which the higher risk had the earlier event.

    Rows are comparable within a stratum, while both are at risk.
    """
    stratum = np.zeros(len(y)) + stratum
    y, weight, rows = _with_entries(y, weight, start)
    each = (stratum[rows] == number for number in np.unique(stratum))
    lead, pairs = np.sum([_lead(y[at], risk[rows][at], weight[at]) for at in each], axis=0)
    return float(0.5 + lead / pairs / 2) if pairs else float("nan")


def _lead(y: np.ndarray, risk: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """Return the weight of the concordant pairs less that of the discordant, and of all."""
    # At a tied time the censored row outlasted the other, and two events cannot be compared.
    _, later = np.unique(np.column_stack([-abs(y), y > 0]), axis=0, return_inverse=True)
    rank, events = np.unique(risk, return_inverse=True)[1], weight * (y > 0)
    totals = np.bincount(later, weight)
    # By the first bit in which ranks differ.
    lead = 0.0
    for bit in range(int(rank.max()).bit_length()):
        keys = (rank >> bit) * len(totals) + later
        order = np.argsort(keys)
        sums, other = np.append(0, weight[order].cumsum()), ((rank >> bit) ^ 1) * len(totals)
        first, last = sums[np.searchsorted(keys[order], [other, other + later])]
        lead += events * (2 * ((rank >> bit) & 1) - 1) @ (last - first)
    return lead, events @ (totals.cumsum() - totals)[later]
