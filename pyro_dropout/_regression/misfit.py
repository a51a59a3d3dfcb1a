"""Quick checks of a fit. Each says what looks wrong, and names the option for it."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from scipy import stats

from pyro_dropout._core.words import listing
from pyro_dropout._data.extremes import MOST_CODED, described, usual_range
from pyro_dropout._data.workers import cut
from pyro_dropout._encoding.encoding import ALWAYS
from pyro_dropout._encoding.task import Task
from pyro_dropout._gaussian.expansion import Point, array
from pyro_dropout._regression.curves import screen
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.member import Member
from pyro_dropout._variational.outcome import Observed

#: The chance of a false alarm from each check, and the least share of the residuals' variance that
#: is worth one.
_LEVEL, _LEAST_SHARE = 0.002, 0.005

#: The checks take so many rows, in runs as a stream gives them, and the likeliest inputs up to so
#: many cells.
_FEWEST_ROWS, _MOST_ROWS, _RUN, _MOST_CELLS, _MOST_CROSSED = 50, 20_000, 2000, 500_000, 40

_FEWEST_CLUSTERS = 8

_TIME = {"time", "futime", "lenfol", "duration", "survival", "surv", "tenure", "followup", "tte"}
_TIME |= {"days", "weeks", "week", "months", "years", "lifetime", "os", "pfs", "dfs"}
_EVENT = {"event", "status", "fstat", "censor", "censored", "cens", "observed", "dead", "death"}
_EVENT |= {"died", "deceased", "failure", "failed", "relapse", "recurrence", "churn", "churned"}


@dataclass
class Residuals:
    """A member on some of the rows. `slope` is that of each row's log-likelihood, ``(n, k)``."""

    fit: TableFit
    inputs: np.ndarray
    values: np.ndarray
    weight: np.ndarray
    y: np.ndarray
    mean: np.ndarray
    slope: np.ndarray

    @classmethod
    def of(cls, fit: TableFit, member: Member, task: Task) -> Self:
        weight, step = task.weight.cpu().numpy(), -(-len(task.y) // _MOST_ROWS)
        runs = [run for run in cut(slice(0, len(weight)), _RUN) if weight[run].any()][::step]
        rows, inputs = np.r_[*runs], np.argsort(-fit.keep_prob, kind="stable")
        inputs = inputs[fit.encoding.input_mask[inputs] >= ALWAYS][: _MOST_CELLS // len(rows)]
        parts = []
        for run in runs:
            part = task.rows(run)
            offset = fit.added(part.x, part.offset, task.clusters and task.clusters.z[run])
            fn = member.observation(part.x, offset)
            point, y = Point(array(fn.f.mean), array(fn.f.variance())), part.y.double().cpu()
            noise, y = tuple(own.cpu() for own in fn.noise), y.reshape(len(y), -1)
            slope = Observed(fn.likelihood, noise, y, weight[run]).derivatives(point)[0]
            parts.append([y.numpy(), point.mean, slope * weight[run, None]])
        counted = weight[rows] > 0
        found = (np.concatenate(own)[counted] for own in zip(*parts, strict=True))
        rows = rows[counted]
        return cls(fit, inputs, task.cells.values(rows, inputs), weight[rows], *found)

    def names(self, places: Any) -> list[str]:
        return [repr(self.fit.encoding.columns.texts[j]) for j in self.inputs[places]]

    @property
    def is_normal(self) -> bool:
        likelihood = self.fit.encoding.target.likelihood
        return likelihood.additive and likelihood.exact and self.fit.noise is None


@torch.no_grad()
def misfits(fit: TableFit, task: Task, lines: Member | None) -> list[str]:
    """`lines` is the fit without curves, if it has some: a rough one can hide clusters."""
    texts = [_censoring(fit), _order(fit)]
    if not fit.refusal and task.weight.count_nonzero() >= _FEWEST_ROWS:
        found = Residuals.of(fit, fit.mixture.members[0], task)
        plain = Residuals.of(replace(fit, shift=None), lines, task) if lines else found
        texts += [_correlated_targets(found), _clusters(plain) or _bends(found)]
        texts += [_extreme_target(found) or _skew(found) or _uneven_noise(found)]
    return [text for text in texts if text]


def _censoring(fit: TableFit) -> str | None:
    def words(name: str) -> set[str]:
        return set(re.split(r"[^a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))

    columns, target = fit.encoding.columns, fit.encoding.target
    if target.likelihood.outcome in ("time", "class") or _TIME.isdisjoint(words(target.names[0])):
        return None
    for j, name in enumerate(columns.texts if columns.labels else ()):
        is_flag = columns.ranges[0, j] in (0, 1) and np.ptp(columns.ranges[:, j]) == 1
        if is_flag and not _EVENT.isdisjoint(words(name)):
            return (
                f"{target.names[0]!r} looks like a time, and {name!r} like whether its event was "
                "seen. Such times are censored, and the flag is no input. Use DropoutSurvival, or "
                "the command's --event."
            )
    return None


def _order(fit: TableFit) -> str | None:
    """Under an order, the classes' weights are multiples of one vector, and the multiples rise."""
    target = fit.encoding.target
    if target.classes is None or len(target.classes) < 3 or target.likelihood.ordered:
        return None
    looks_so = target.is_ordered
    if not (looks_so or fit.refusal) and target.classes.dtype.kind in "iuf":
        weights = fit.weights()[0]
        _, sizes, rows = np.linalg.svd(weights - weights.mean(1, keepdims=True), False)
        steps, n_kept = np.diff(rows[0]), np.count_nonzero(fit.keep_prob > 0.9)
        is_monotone = max(steps.sum(), -steps.sum()) > 0.9 * abs(steps).sum()
        is_telling = n_kept >= max(7 - len(target.classes), 1)
        looks_so = bool(is_monotone and is_telling and sizes[0] ** 2 > 0.85 * sizes @ sizes)
    advice = "which wastes evidence. Pass likelihood='ordinal'."
    return (
        f"The classes seem to have an order, and were fitted without, {advice}"
        if looks_so
        else None
    )


def _correlated_targets(found: Residuals) -> str | None:
    """Targets that share their noise count as several witnesses where there is one."""
    errors = found.slope / np.linalg.norm(found.slope, axis=0).clip(min=1e-300)
    by_chance = (1 + (errors.shape[1] / len(errors)) ** 0.5) ** 2
    if found.y.shape[1] < 2 or np.linalg.norm(errors, 2) ** 2 <= 1.3 * by_chance:
        return None
    return (
        "The targets' errors are correlated, and the model takes them to be independent. Keep "
        "probabilities will be too sure, and select will exceed its fdr. For findings, fit "
        "each target alone, or their principal components."
    )


def _clusters(found: Residuals) -> str | None:
    distinct = 1 + np.count_nonzero(np.diff(np.sort(found.values, axis=0), axis=0), axis=0)
    # A number that is mostly zero counts something, such as a word, and names no clusters.
    is_label = np.isin(found.inputs, list(found.fit.encoding.columns.categories))
    most = 0.7 * len(found.values) * (is_label | ((found.values == 0).mean(0) < 0.5))
    places = np.flatnonzero((distinct >= _FEWEST_CLUSTERS) & (distinct <= most))
    tests = [_clustering(found.values[:, j], found.slope, found.weight) for j in places]
    log_p, share = np.reshape(tests, (-1, 2)).T
    if not len(places := places[_is_clear(log_p, share, max(len(places), 1))]):
        return None
    # Whatever is constant within the clusters shows them too. Their name is a label or a number.
    is_whole = (found.values[:, places] % 1 == 0).all(0)
    (name,) = found.names(places[np.lexsort((-distinct[places], ~is_whole))[:1]])
    return (
        f"Rows with the same {name} have alike residuals, so they are not independent, and noise "
        f"will be selected. Pass random_effects=[{name}] (the command's --random), or the column "
        "that names those clusters."
    )


def _clustering(values: np.ndarray, slope: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """Return a log p-value, and the share of the residuals' variance that is between clusters.

    Neighbouring values are set against each other, so that a smooth effect cancels.
    """
    codes = np.unique(values, return_inverse=True)[1]
    slope, weight, codes = (
        part[codes < (codes.max() + 1) // 2 * 2] for part in (slope, weight, codes)
    )
    sizes, pairs = np.bincount(codes, weight), codes // 2
    effective = 1 / (1 / sizes).reshape(-1, 2).sum(1)
    terms = slope * ((-1.0) ** codes / sizes[codes] * effective[pairs] ** 0.5)[:, None]
    sums, squares, fourths = (
        np.stack([np.bincount(pairs, own) for own in (terms**power).T]) for power in (1, 2, 4)
    )
    excess, variance = (sums**2 - squares).sum(), 2 * (squares**2 - fourths).sum()
    if variance <= 0:
        return 0.0, 0.0
    dof = min(variance**2 / (4 * ((squares**2 - fourths) ** 2).sum()), squares.size)
    log_p = stats.chi2.logsf(dof + excess * (2 * dof / variance) ** 0.5, dof)
    between = excess / effective.sum()
    totals = np.stack([np.bincount(codes, own) for own in slope.T])
    overall = (totals**2 / sizes).sum() - (slope**2 / sizes[codes, None]).sum()
    is_rough = between > 0.4 * overall / sizes.sum()
    return log_p, is_rough * between * weight.sum() / (slope**2 / weight[:, None]).sum()


def _bends(found: Residuals) -> str | None:
    columns = found.fit.encoding.columns
    numbers = np.flatnonzero(~np.isin(found.inputs, list(columns.categories)))
    if columns.shapes is not None or not len(numbers):
        return None
    values = screen.tamed(found.values[:, numbers], found.weight)
    log_p, share = screen.bends(values, found.weight, found.slope)
    order = np.argsort(-share, kind="stable")
    bent = order[_is_clear(log_p, share, len(numbers))[order]]
    log_p, share = screen.products(values[:, :_MOST_CROSSED], found.weight, found.slope)
    share = np.where(_is_clear(log_p, share, log_p.size / 2), share, 0)
    pair = np.unravel_index(share.argmax(), share.shape)
    said = []
    if len(bent):
        said.append(f"bend with {listing(found.names(numbers[bent]), 5, str)}")
    if share.any():
        said.append(
            "follow the product of {} and {}".format(*sorted(found.names(numbers[[*pair]])))
        )
    if not said:
        return None
    return (
        f"The residuals {', and '.join(said)}. Lines miss that, and may miss an input or blame "
        f"another. Pass effects={'interactions' if share.any() else 'curves'!r}."
    )


def _extreme_target(found: Residuals) -> str | None:
    """Name values of y that lie beyond a gap, if the inputs do not explain them."""
    target, errors = found.fit.encoding.target, found.slope / found.weight[:, None]
    if target.likelihood.outcome in ("time", "class"):
        return None
    for name, y, own in zip(target.names, target.units.undo(found.y).T, errors.T, strict=True):
        if (usual := usual_range(y, found.weight, MOST_CODED)) is None:
            continue
        rows = usual.excludes(y)
        # A frequent code drags the fit, so that its residuals are larger only by the rows' odds.
        is_left = abs(own[rows]).mean() > 0.9 * (1 / MOST_CODED - 1) * abs(own[~rows]).mean()
        if is_left and (usual.is_frequent or usual_range(own, found.weight)):
            return (
                f"{name!r} has {described(y[rows])}, which can hide every effect. If that is a "
                "code for a missing cell, leave those rows out. If it is real, pass "
                "likelihood='student_t'."
            )
    return None


def _skew(found: Residuals) -> str | None:
    target, errors = found.fit.encoding.target, found.slope / found.weight[:, None]
    if not (found.is_normal and target.likelihood.link == "identity"):
        return None
    least = max(1, 4 * (6 / len(errors)) ** 0.5)
    for name, y, own in zip(target.names, target.units.undo(found.y).T, errors.T, strict=True):
        if (
            y.min() > -1e-9 * y.max()
            and y.std() > 1e-9 * y.max()
            and min(stats.skew(y), stats.skew(own)) > least
        ):
            options = ["likelihood='lognormal'"] * bool(y.min() > 1e-9 * y.max())
            options += ["for counts likelihood='negative_binomial'"] * np.allclose(y, y.round())
            return (
                f"{name!r} is never negative, and is very skewed. Under Normal noise its few large "
                "values get rare columns selected, and intervals miss. "
                f"Pass {', or '.join(options or ['noise=' + repr('input')])}."
            )
    return None


def _uneven_noise(found: Residuals) -> str | None:
    if not found.is_normal:
        return None
    errors = abs(found.slope) / found.weight[:, None]
    for mean, own in zip(found.mean.T, errors.T, strict=True):
        low, _, high = np.array_split(own[np.argsort(mean, kind="stable")], 3)
        ratio = (high.mean() + 1e-300) / (low.mean() + 1e-300)
        if (
            np.ptp(mean)
            and max(ratio, 1 / ratio) > 1.5
            and stats.ranksums(low, high).pvalue < _LEVEL
        ):
            return (
                f"The noise {'grows' if ratio > 1 else 'shrinks'} with the mean: in the highest "
                f"third of the rows it is {ratio:.2g} times that in the lowest. Intervals will be "
                "too narrow at one end. Pass noise='input'."
            )
    return None


def _is_clear(log_p: np.ndarray, share: np.ndarray, count: float) -> np.ndarray:
    return (log_p < np.log(_LEVEL / count)) & (share > _LEAST_SHARE)
