"""What a user should be told about their series."""

from collections.abc import Sequence

import numpy as np

from pyro_dropout._core.notices import Notices
from pyro_dropout._data.dates import names_time
from pyro_dropout._series.reading import Run, where
from pyro_dropout._series.system import Units
from pyro_dropout._series.training import Standard
from pyro_dropout._series.transforms import first_order
from pyro_dropout.likelihoods._shocks import MIN_DF

#: From this share of explosive draws on, forecasts come with a warning.
UNSTABLE = 0.01

FEWEST_ROWS, FEW_ROWS = 3, 10

#: A value is extreme at so many usual errors, if it also holds this share of the squared errors.
EXTREME, EXTREME_SHARE = 20.0, 0.3

_TRANSFORMS = {
    "log": "logs",
    "diff": "differences",
    "log_diff": "differences of logs",
    "diff2": "second differences",
    "log_diff2": "second differences of logs",
}


def what_was_done(
    runs: Sequence[Run], standard: Sequence[Standard], units: Units, notices: Notices
) -> None:
    names = units.names
    for kind, words in _TRANSFORMS.items():
        if any(chosen := [given == kind for given in units.transforms.kinds]):
            notices.note(f"Modelled in {words}, and forecast in levels: {names.listed(chosen)}.")
    missing = np.isnan(np.concatenate([run.levels for run in runs]))
    if (cells := missing[~missing.all(1)]).any():
        notices.note(
            f"Missing values ({cells.sum():,}) in {names.listed(cells.any(0))}: not fitted, and "
            "replaced by their forecasts where they serve as inputs."
        )
    if not units.series.varies.all():
        notices.note(f"Constant, and held so: {names.listed(~units.series.varies)}.")
    if not units.exog.varies.all():
        notices.note(f"Constant in exog, and so unused: {units.inputs.listed(~units.exog.varies)}.")
    values = np.nan_to_num(np.concatenate([run.values for run in standard]))
    unit = values / np.maximum(np.linalg.norm(values, axis=0), 1e-300)
    for pair in np.argwhere(np.triu(np.abs(unit.T @ unit), 1) > 1 - 1e-8)[:5]:
        notices.note(
            f"One is a multiple of the other, so their edges cannot be told apart: "
            f"{names.listed(pair)}."
        )


def odd_columns(
    runs: Sequence[Run], standard: Sequence[Standard], units: Units, notices: Notices
) -> None:
    """Name columns that look like parts of a date, and single values that swamp a series."""
    names = units.names
    whole = (np.nan_to_num(np.concatenate([run.levels for run in runs])) % 1 == 0).all(0)
    if (timed := whole & [names_time(label) for label in names.labels]).any():
        notices.caution(
            f"Modelled as series: {names.listed(timed)}. If they tell the time, make one index of "
            "dates from them."
        )
    # The t discounts such a value as a shock, but not as an input to the periods that follow.
    errors = np.abs(first_order([run.values for run in standard])[1])
    rows = [(run, row) for run in runs for row in range(units.transforms.depth + 1, len(run.index))]
    for column in np.flatnonzero(units.series.varies & ~mostly_still(standard, units)):
        seen = errors[~np.isnan(errors[:, column]), column]
        if len(seen) < FEW_ROWS or seen.max() ** 2 < EXTREME_SHARE * (seen**2).sum():
            continue
        if seen.max() > EXTREME * np.quantile(seen, 0.9) / 1.645:
            run, row = rows[np.nanargmax(errors[:, column])]
            notices.caution(
                f"{names.labels[column]!r} has an extreme value {where(run.index, row)}, which can "
                "hide its edges or make false ones. If it is an error or a one-off, set it to NaN."
            )


def shared_masks(mask: str, n_series: int) -> str | None:
    if mask == "edge" or n_series == 1:
        return None
    shared = "all sources of a target" if mask == "target" else "all targets of a source"
    return (
        f"With mask={mask!r} {shared} share one probability, which says that some of those edges "
        "matter, not which. Use mask='edge' to tell them apart."
    )


def short_history(recent: Standard, units: Units, lags: int) -> str | None:
    """Warn of gaps that feed a forecast and have no rows before them to be simulated from."""
    gaps = np.isnan(recent.values[:lags][max(len(recent.values) - lags, 0) :]).any(0)
    if not (gaps := gaps & units.series.varies).any():
        return None
    return (
        f"history is too short to simulate its gaps in {units.names.listed(gaps)}, so they are "
        "set to the mean. Pass earlier rows too."
    )


def few_rows(standard: Sequence[Standard], units: Units, lags: int, occam: bool) -> str | None:
    """Refuse series with too few rows to measure their noise, and note those with few."""
    count = sum((~np.isnan(run.values[lags:])).sum(0) for run in standard)
    count = np.where(units.series.varies, count, np.inf)
    if (scarce := count < FEWEST_ROWS).any():
        raise ValueError(
            f"Too few rows: after {lags} lags, fewer than {FEWEST_ROWS} values are left to fit in "
            f"{units.names.listed(scarce)}. Use fewer lags, or leave those series out."
        )
    enough = FEW_ROWS if occam else lags * len(units.names) + len(units.inputs) + FEW_ROWS
    if listed := units.names.listed(count < enough):
        return f"So few rows are left of {listed} that the bands may be too narrow."
    return None


def mostly_still(standard: Sequence[Standard], units: Units) -> np.ndarray:
    """Return the series that move so seldom that a t would take their every move for an outlier.

    Its scale collapses when all but one row in (df + series) can be fitted exactly.
    """
    changes = np.concatenate([np.diff(run.values, axis=0) for run in standard])
    moves, seen = (np.abs(changes) > 1e-9).sum(0), (~np.isnan(changes)).sum(0)
    return units.series.varies & (moves < seen * 3 / (MIN_DF + units.series.varies.sum() + 1))


def instability(share: float, standard: Sequence[Standard], units: Units) -> str | None:
    if share < UNSTABLE:
        return None
    wanders = first_order([run.values for run in standard])[0] > 0.9
    which = units.names.listed(wanders) if wanders.any() else "any series with a trend"
    return (
        f"{share:.0%} of the posterior draws are unstable, so long forecasts and responses can "
        f"explode. Try differencing {which}, with the transform 'diff' or 'log_diff'."
    )
