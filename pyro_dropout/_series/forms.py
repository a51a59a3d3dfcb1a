"""Whether to take logs and differences of each series.

Every form is scored by the density that it gives to the same rows of the user's levels, so the
scores of logs, differences and levels can be compared. One-step errors say little of which form
does best far ahead, so the scores only rule forms out, and those that remain count equally.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pyro_dropout._core.notices import Notices
from pyro_dropout._series.notices import FEWEST_ROWS
from pyro_dropout._series.reading import Columns, Run, lowest
from pyro_dropout._series.screen import Screen
from pyro_dropout._series.seasons import Terms, clock
from pyro_dropout._series.transforms import AUTO, FORMS, Transforms
from pyro_dropout._series.units import offered_terms

#: Each series shares so many places equally among its one, two or three forms.
PLACES = 6

#: A gain of so many nats is decisive. By chance, levels around a trend fit a random walk that much
#: better than its differences do about one time in twenty (Dickey & Fuller's test).
DECISIVE = 5.0

#: One outlier, or growth that slows, also makes levels win. So they must pass this value of
#: `Screen.returns` too, as a random walk with a trend does one time in twenty.
RETURNS = 22.0

#: Logs must gain so many nats. Where it makes no odds, effects are then in the user's units.
LOG_COST = 2.0

#: Forms are compared only on so many rows or more.
FEWEST_COMPARED = 10

#: Levels, differences, seasonal differences and, for noise around a level that wanders, smoothed
#: ones: without logs, and with them.
FAMILIES = (
    ("none", "diff", "seasonal_diff", "smoothed_diff"),
    ("log", "log_diff", "log_seasonal_diff", "log_smoothed_diff"),
)


def choose_forms(
    asked: Sequence[str],
    runs: Sequence[Run],
    names: Columns,
    terms: Terms | None,
    lags: int,
    notices: Notices,
) -> list[tuple[str, ...]]:
    """Return a form for each series, `PLACES` times. The first is levels or differences."""
    has_zero = lowest(runs) == 0
    is_auto = np.array([kind == AUTO for kind in asked])
    has_log = np.array([kind != AUTO and FORMS[kind].logged for kind in asked])
    for chosen, tell in ((is_auto, notices.note), (has_log, notices.caution)):
        if listed := names.listed(chosen & has_zero):
            tell(f"Fitted without logs, since a zero has none: {listed}.")
    # A seasonal difference uses up a season of every series, which a short one cannot spare.
    depths = sorted({terms.period if terms else 1, 1}, reverse=True)
    depths = [depth for depth in depths if _has_room(runs, lags, depth)]
    places, scarce = [], []
    columns = terms and terms.at(np.concatenate([clock(run) for run in runs]))
    for i, kind in enumerate(asked):
        kinds = [_unlogged(kind) if has_zero[i] else kind]
        if kind == AUTO:
            own = [replace(run, levels=run.levels[:, [i]]) for run in runs]
            kinds = _plausible(own, partial(_screen, own, terms, columns, lags), depths)
        scarce.append(not kinds)
        places.append(np.repeat(kinds or ["none"], PLACES // max(len(kinds), 1)).tolist())
    if listed := names.listed(scarce):
        notices.note(f"Modelled in levels, with too few values to weigh other forms: {listed}.")
    return list(zip(*places, strict=True))


def _has_room(runs: Sequence[Run], lags: int, depth: int) -> bool:
    """Whether every series can still be fitted and forecast, after differences so deep."""
    last = [len(run.levels) for run in runs if len(run.levels) > lags + 1][-1:]
    count = sum((~np.isnan(run.levels[lags + depth :])).sum(0) for run in runs)
    return bool(last and last[0] > lags + depth and np.min(count) >= FEWEST_ROWS)


def _plausible(
    runs: Sequence[Run], screen_of: Callable[[str], Screen], depths: Sequence[int]
) -> list[str]:
    """Return the forms of one series that are not ruled out, or none if its rows are too few."""
    levels = np.concatenate([run.levels[:, 0] for run in runs])
    seen = levels[~np.isnan(levels)]
    if len(np.unique(seen)) < 2:
        return ["none"]
    families = FAMILIES[: 1 + int(seen.min() > 0)]
    for depth in depths:
        width = 3 if depth > 1 else 2
        screens = [[screen_of(kind) for kind in kinds[:width]] for kinds in families]
        rows = np.all([screen.usable() for screen in screens[0]], axis=0)
        if rows.sum() >= FEWEST_COMPARED + depth - 1:
            break
    else:
        return []
    scores = np.array([[screen.evidence(rows) for screen in family] for family in screens])
    log_cost = np.log(levels[rows]).sum() + LOG_COST if len(families) > 1 else 0.0
    logged = int(scores[-1].max() - log_cost > scores[0].max())
    kinds, level, (of_levels, *of_changes) = families[logged], screens[logged][0], scores[logged]

    flat = level.without(0)
    has_mean, has_line = (screen.returns(rows) > RETURNS for screen in (flat, level))
    if has_mean and flat.evidence(rows) > max(of_changes) + DECISIVE:
        return [kinds[0]]
    # Lags of the differences can mimic a return to the mean, so a short series need not win.
    of_smoothed = screen_of(kinds[3]).evidence(rows)
    has_level = has_mean or (has_line and of_levels > max(of_changes[0] + DECISIVE, of_smoothed))
    has_season = width == 3 and level.season_gain(rows) > DECISIVE
    is_noisy = level.returns(rows, lasting=False) > RETURNS
    wanders = is_noisy and not has_level and of_smoothed > max(of_changes)
    chosen = has_level, True, has_season, wanders
    return [kind for kind, ok in zip(kinds, chosen, strict=True) if ok]


def _screen(runs: Sequence[Run], terms: Terms | None, columns: Any, lags: int, kind: str) -> Screen:
    """Set up the regressions of one form, with a row for every row of the terms' `columns`."""
    period = terms.period if terms else 1
    transforms = Transforms([kind], Columns([0], False), period)
    values = [np.full(len(run.levels), np.nan) for run in runs]
    for own, run in zip(values, runs, strict=True):
        own[transforms.depth :] = transforms.apply(run)[:, 0]
    groups = terms.layout[0] if terms else np.zeros(1, int)
    if terms is None:
        columns = np.zeros((sum(map(len, values)), 1))
    else:
        columns = columns * offered_terms(runs, transforms, terms)[groups, 0]
    exog = np.concatenate([run.exog for run in runs])
    return Screen.of(values, exog, columns, groups, lags, period)


def _unlogged(kind: str) -> str:
    return kind.removeprefix("log").removeprefix("_") or "none"
