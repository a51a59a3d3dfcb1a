"""What looks wrong with a fit, and cannot be put right by it."""

import re

import numpy as np
from scipy.stats import rankdata

from pyro_dropout._encoding.encoding import CLUSTER, NEVER
from pyro_dropout._encoding.task import Task
from pyro_dropout._gaussian.expansion import array
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.structure.signs import FEWEST_ROWS

#: An input gives y away if neighbours along it differ by less than this share of what any two rows
#: do: for classes, and for numbers.
_LEAK = {True: 0.02, False: 0.0005}

_MOST_LEAKS, _MOST_ROWS = 5, 20_000

_TIME = {"time", "futime", "lenfol", "duration", "survival", "surv", "tenure", "followup", "tte"}
_TIME |= {"days", "weeks", "week", "months", "years", "lifetime", "os", "pfs", "dfs"}
_EVENT = {"event", "status", "fstat", "censor", "censored", "cens", "observed", "dead", "death"}
_EVENT |= {"died", "deceased", "failure", "failed", "relapse", "recurrence", "churn", "churned"}


def misfits(fit: TableFit, task: Task) -> list[str]:
    return [text for text in (_censoring(fit), _order(fit), _leak(fit, task)) if text]


def _leak(fit: TableFit, task: Task) -> str | None:
    encoding, target, weight = fit.encoding, fit.encoding.target, array(task.weight)
    inputs = np.argsort(-fit.keep_prob, kind="stable")[:_MOST_LEAKS]
    inputs = inputs[np.isin(encoding.input_mask[inputs], [NEVER, CLUSTER], invert=True)]
    if weight.sum() < FEWEST_ROWS or not len(inputs):
        return None
    rows = np.flatnonzero(weight)[:: -(-np.count_nonzero(weight) // _MOST_ROWS)]
    y, is_class = array(task.y).reshape(len(weight), -1)[rows], target.classes is not None
    if is_class:
        y = 1.0 * (y == np.unique(y))
    else:
        y = rankdata(abs(y) if target.likelihood.outcome == "time" else y, axis=0)
    for j, values in zip(inputs.tolist(), task.cells.values(rows, inputs).T, strict=True):
        left, whole = _unexplained(values, y, weight[rows], is_class)
        left, whole = (left.sum(), whole.sum()) if is_class else (left, whole)
        if np.any(left < _LEAK[is_class] * whole):
            return (
                f"{encoding.columns.texts[j]!r} all but gives the target away. If it is derived "
                "from the target, or known only after it, leave it out: it hides the other "
                "inputs, and predictions will be worse than they seem."
            )
    return None


def _unexplained(
    values: np.ndarray, y: np.ndarray, weight: np.ndarray, is_class: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return y's variance among rows with equal values, or else with the next ones; and overall."""
    y, codes = y - np.average(y, 0, weight), np.unique(values, return_inverse=True)[1]
    whole, count = np.average(y**2, 0, weight), codes.max() + 1
    if 2 * count < weight.sum():
        means = np.transpose([np.bincount(codes, own) for own in weight * y.T])
        means = means / np.bincount(codes, weight)[:, None]
        return weight @ (y - means[codes]) ** 2 / (weight.sum() - count), whole
    steps = np.diff(y[np.argsort(values, kind="stable")], axis=0) ** 2
    steps[np.flatnonzero(steps.any(1))[: is_class * (y.shape[1] - 1)]] = 0  # Classes must change.
    return steps.mean(0) / 2, whole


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
