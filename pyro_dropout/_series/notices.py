"""What a user should be told about their series."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from pyro_dropout._core.notices import Notices, warn
from pyro_dropout._core.words import listing
from pyro_dropout._data.dates import names_time
from pyro_dropout._gaussian.chains import DISAGREEMENT, Disagreement
from pyro_dropout._series.reading import Columns, Run, where
from pyro_dropout._series.seasons import clock, fewest_values, periods, places
from pyro_dropout._series.system import System
from pyro_dropout._series.transforms import FORMS, first_order
from pyro_dropout._series.units import Standard, Units
from pyro_dropout.likelihoods._shocks import MIN_DF

#: From this share of explosive draws on, forecasts come with a warning.
UNSTABLE = 0.01

FEWEST_ROWS, FEW_ROWS = 3, 10

#: Values are extreme at so many usual errors, if they also hold this share of the squared errors.
EXTREME, EXTREME_SHARE = 20.0, 0.3

#: Series that correlate by more than this are named.
NEAR_COPY = 0.995

#: The chance that series get a warning of a season or of wilder errors that they do not have.
FALSE_ALARM = 1e-4

#: The latest errors are a fifth of all, and at most so many.
LATEST = 60

UNDATED_HISTORY = (
    "history has no dates, so for the trend and the season it is taken to start where the fitted "
    "rows did. If it starts later, pass a DataFrame whose index counts on from theirs."
)

UNSAMPLED = (
    "The probabilities of this model's edges are its guide's, and too sure. More of the selected "
    "edges may be false than the false discovery rate says."
)


def forms(shares: Sequence[dict[str, float]], names: Columns, notices: Notices) -> None:
    """Say in which form each series is modelled, and with which others its forecasts are mixed."""
    chosen = [tuple(own) for own in shares]
    for kinds in sorted(set(chosen) - {("none",)}, key=lambda k: [*map(list(FORMS).index, k)]):
        first, *others = (FORMS[kind].words for kind in kinds)
        how = "forecast in levels"
        if others:
            how = f"forecast together with {'models' if others[1:] else 'a model'} in "
            how += " and in ".join(others)
        listed = names.listed([own == kinds for own in chosen])
        notices.note(f"Modelled in {first}, and {how}: {listed}.")


def seasons(units: Units, probability: np.ndarray, notices: Notices) -> None:
    """Say which series have each season, and which were too short to be offered it."""
    for length, prob in zip(units.seasons, probability, strict=True):
        if listed := units.names.listed(prob > 0.5):
            notices.note(f"Modelled with a season of {periods(length)}: {listed}.")
        if listed := units.names.listed(np.isnan(prob) & units.series.varies):
            (notices.caution if length == units.seasons[0] else notices.note)(
                f"Fitted without a season of {periods(length)}, which needs "
                f"{fewest_values(length)} values: {listed}."
            )


def empty_places(runs: Sequence[Run], units: Units, notices: Notices) -> None:
    """Name the places in the first season at which a series never has a value."""
    for length in units.seasons[:1]:
        levels = pd.DataFrame(np.concatenate([run.levels for run in runs]))
        counts = levels.groupby(np.concatenate([clock(run) for run in runs]) % length).count()
        times = places(runs[-1], length)
        empty = counts.reindex(times % length, fill_value=0).to_numpy() == 0
        empty &= levels.count().to_numpy() >= fewest_values(length)
        if empty.any() and not length % 1:
            names = listing(times.index[empty.any(1)].tolist(), show=str)
            notices.caution(
                f"There is never a value of {units.names.listed(empty.any(0))} at {names} in the "
                "season, so forecasts there mean nothing."
            )


def missed_season(errors: np.ndarray, times: np.ndarray, period: int, names: Columns) -> str | None:
    """Warn of series whose errors differ by their place in the season, by an F test of ranks."""
    ranks = pd.DataFrame(errors).rank()
    places = ranks.groupby(times % period)
    between, within = (places.count() > 0).sum() - 1, ranks.count() - (places.count() > 0).sum()
    left = ((ranks - places.transform("mean")) ** 2).sum()
    ratio = (ranks.var(ddof=0) * ranks.count() - left) / between / (left / within)
    if listed := names.listed(stats.f.sf(ratio, between, within) < FALSE_ALARM / len(names)):
        return (
            f"The errors repeat every {period} periods in {listed}. A season that is left out "
            f"spoils forecasts and can show as edges: set seasonal to {period}."
        )
    return None


def wilder_of_late(errors: np.ndarray, names: Columns) -> str | None:
    """Warn where the largest tenth of the errors crowd into the last rows, and double the usual."""
    sizes, count = pd.DataFrame(abs(errors)), min(len(errors) // 5, LATEST)
    is_large, latest = sizes > sizes.quantile(0.9), sizes.tail(count)
    large = is_large.tail(count).sum()
    chance = stats.hypergeom.sf(large - 1, sizes.count(), is_large.sum(), latest.count())
    is_wilder = (chance < FALSE_ALARM / len(names)) & (latest.median() > 2 * sizes.median())
    if not (listed := names.listed(is_wilder.to_numpy())):
        return None
    return (
        f"In the last {count} rows the errors of {listed} are over twice their usual size. The "
        "bands are for the usual size, and too narrow if this lasts: fit the recent rows alone."
    )


def what_was_done(
    runs: Sequence[Run], standard: Sequence[Standard], units: Units, notices: Notices
) -> None:
    names = units.names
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
    for pair in np.argwhere(np.triu(np.abs(unit.T @ unit), 1) > NEAR_COPY)[:5]:
        notices.note(
            "One is all but a multiple of the other, so they may share an edge's probability: "
            f"{names.listed(pair)}."
        )


def odd_columns(
    runs: Sequence[Run], units: Units, errors: np.ndarray, at: np.ndarray, notices: Notices
) -> None:
    """Name columns that look like parts of a date, and values that swamp a series.

    `errors` are the fit's, and `at` their places among the transformed rows of all runs.
    """
    names = units.names
    whole = (np.nan_to_num(np.concatenate([run.levels for run in runs])) % 1 == 0).all(0)
    if (timed := whole & [names_time(label) for label in names.labels]).any():
        notices.caution(
            f"Modelled as series: {names.listed(timed)}. If they tell the time, make one index of "
            "dates from them."
        )
    # The t discounts such a value as a shock, but not as an input to the periods that follow.
    errors = np.abs(errors)
    rows = [(run, row) for run in runs for row in range(units.transforms.depth, len(run.index))]
    for column in np.flatnonzero(units.series.varies & ~mostly_still(runs, units)):
        seen = errors[~np.isnan(errors[:, column]), column]
        if len(seen) < FEW_ROWS:
            continue
        far = seen[seen > EXTREME * np.quantile(seen, 0.9) / 1.645]
        if (far**2).sum() > EXTREME_SHARE * (seen**2).sum():
            run, row = rows[at[np.nanargmax(errors[:, column])]]
            notices.caution(
                f"{names.labels[column]!r} has an extreme value {where(run.index, row)}, "
                f"{run.levels[row, column]:.10g}. Such values can hide its edges or make false "
                "ones. If they are errors or one-offs, set them to NaN."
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


def mostly_still(runs: Sequence[Run], units: Units) -> np.ndarray:
    """Return the series that move so seldom that a t would take their every move for an outlier.

    Its scale collapses when all but one row in (df + series) can be fitted exactly.
    """
    values = [units.series.apply(units.transforms.apply(run)) for run in runs]
    changes = np.concatenate([np.diff(part, axis=0) for part in values])
    moves, seen = (np.abs(changes) > 1e-9).sum(0), (~np.isnan(changes)).sum(0)
    return units.series.varies & (moves < seen * 3 / (MIN_DF + units.series.varies.sum() + 1))


def instability(
    share: float, standard: Sequence[Standard], units: Units, free: np.ndarray
) -> str | None:
    """Differences are advised only for the `free` series, for which they were not yet weighed."""
    if share < UNSTABLE:
        return None
    wanders = (first_order([run.values for run in standard])[0] > 0.9) & free
    advice = (
        f" Try differencing {units.names.listed(wanders)}, with the transform 'diff' or 'log_diff'."
    )
    return (
        f"{share:.0%} of the posterior draws are unstable, so long forecasts and responses can "
        f"explode.{advice * bool(wanders.any())}"
    )


def fitting(held: Sequence[Warning], system: System, notices: Notices) -> None:
    """Keep what the fits warned of. Of chains that disagree, say where that shows in the edges."""
    for warning in held:
        if not isinstance(warning, Disagreement):
            notices.note(str(warning))
            warn(str(warning), type(warning))
    if system.sampled:
        gaps = system.sampled.edges(system.model.lags)[1]
        if listed := system.units.names.listed(gaps.max(1) > DISAGREEMENT):
            notices.caution(
                f"The sampler's chains disagree on the edges into {listed}: a probability differs "
                f"by {gaps.max():.2f} between them. Several sets of series explain those, and "
                "their shares are uncertain."
            )
