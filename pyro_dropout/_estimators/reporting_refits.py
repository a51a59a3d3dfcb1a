"""The refits behind a report: held-out predictions, a naive guess, and each fold's selection."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from tqdm.auto import tqdm

from pyro_dropout._core.checks import check_count
from pyro_dropout._estimators.reporting_draws import Rows
from pyro_dropout._evaluation.comparison import Fold, clone_for_fold, make_folds
from pyro_dropout._evaluation.report import ClassForecasts, ValueForecasts
from pyro_dropout._evaluation.report.scores import LEVELS, QUOTED_LEVEL, Array

FEWEST_ROWS = 10
MOST_WIDTHS = 200
_TAILS = (1 + np.outer(LEVELS, [-1, 1])) / 2


class Refits(NamedTuple):
    """The fields of the same names in `TableResults`."""

    held_out: ClassForecasts | Sequence[ValueForecasts] | str
    folds: int = 0
    fold_keep_prob: Array | None = None
    fold_selected: Array | None = None


def refit(
    fitted: Any, data: Rows, cv: Any, groups: Any, selected: Callable[[Any], Array] | None
) -> Refits:
    """Fit a clone on each fold. `selected` gives a fitted clone's choice of inputs as booleans."""
    classifies = is_classifier(fitted)
    folds = _folds(data, cv, groups, classifies, fitted._seed())
    if not folds:
        return Refits("There are too few rows to hold some out.")
    if classifies and len(np.unique(data.outcomes[data.weight > 0])) < len(fitted.classes_):
        return Refits("These rows lack some of the classes that the model was fitted on.")
    predict = _predict_classes if classifies else _predict_values
    forecasts, keep_prob, chosen = [], [], []
    quiet = None if fitted.progress is None else not fitted.progress
    for train, test in tqdm(folds, "Refitting", disable=quiet, leave=False):
        seen = data.part(train)
        with warnings.catch_warnings():
            # The user has had the fit's warnings, and folds often lack a rare category.
            warnings.simplefilter("ignore", UserWarning)
            model = (
                clone_for_fold(fitted).set_params(progress=False).fit(seen.X, seen.y, **seen.extra)
            )
            forecasts.append(predict(model, data, train, test))
            if selected:
                keep_prob.append(model.keep_prob_)
                chosen.append(selected(model))

    tested = np.concatenate([test for _, test in folds])
    y = data.outcomes[tested]
    weight = None if data.sample_weight is None else data.sample_weight[tested]
    parts = [np.concatenate(part, axis=-2) for part in zip(*forecasts, strict=True)]
    held: ClassForecasts | list[ValueForecasts]
    if classifies:
        held = ClassForecasts(y[:, 0], parts[0], parts[1], weight)
    else:
        held = [
            ValueForecasts(y[:, k], *(part[..., k] for part in parts), weight=weight)  # type: ignore[misc]
            for k in range(y.shape[1])
        ]
    if not selected:
        return Refits(held, len(folds))
    return Refits(held, len(folds), np.array(keep_prob), np.array(chosen))


def _folds(data: Rows, cv: Any, groups: Any, classifies: bool, seed: int) -> list[Fold]:
    """As for `compare`, but a report makes do with few groups and rare classes."""
    counts, labels = data.weight > 0, data.outcomes[:, 0] if classifies else None
    if not hasattr(cv, "split") and not np.iterable(cv):
        check_count("cv", cv, minimum=2)
        cv = min(cv, len(counts) if groups is None else len(pd.unique(np.asarray(groups))))
        if cv < 2 or counts.sum() < FEWEST_ROWS:
            return []
    folds = []
    for train, test in make_folds(len(counts), cv, labels, groups, seed):
        train, test = train[counts[train]], test[counts[test]]
        if labels is not None:
            # No model can predict a class that it has never seen.
            absent = np.flatnonzero(counts & ~np.isin(labels, labels[train]))
            train, test = np.union1d(train, absent), np.setdiff1d(test, absent)
        if len(test) and len(train) > 1:
            folds.append((train, test))
    return folds


def _predict_classes(model: Any, data: Rows, train: Array, test: Array) -> tuple[Array, ...]:
    prob = model.predict_proba(data.part(test).X)
    shares = np.bincount(data.outcomes[train, 0], data.weight[train]) / data.weight[train].sum()
    return prob, np.broadcast_to(shares, prob.shape)


def _predict_values(model: Any, data: Rows, train: Array, test: Array) -> tuple[Array, ...]:
    """The model's fields of `ValueForecasts`, then the naive ones, with targets on a last axis."""
    part, y, target = data.part(test), data.outcomes[test], model._encoding.target
    offset = part.extra.get("offset")
    mean = model.predict(part.X, offset=offset).reshape(y.shape)

    # Whether an interval holds y is far cheaper to find than its ends, so widths are sampled.
    x, shift = model._new_rows(part.X, offset)
    up_to = below = model._mixture.cdf(x, (y - target.centre) / target.scale, shift)
    if target.is_count:
        below = np.where(y > 0, model._mixture.cdf(x, np.maximum(y - 1.0, 0), shift), 0)
    inside = (up_to >= _TAILS[:, 0, None, None]) & (below < _TAILS[:, 1, None, None])
    width, every = np.full(y.shape, np.nan), slice(None, None, -(-len(y) // MOST_WIDTHS))
    some = data.part(test[every])
    lower, upper = model.predict_interval(some.X, QUOTED_LEVEL, offset=some.extra.get("offset"))
    width[every] = (upper - lower).reshape(-1, y.shape[1])
    return mean, inside, width, *_guess_values(data, train, test, target.is_count)


def _guess_values(data: Rows, train: Array, test: Array, counts: bool) -> tuple[Array, ...]:
    """Ignore the inputs, but not the offset: for counts, one rate times each row's exposure."""
    offset = np.zeros((len(data.weight), 1)) if data.offset is None else data.offset[:, None]
    exposure, shift = (np.exp(offset), 0 * offset) if counts else (1 + 0 * offset, offset)
    weight, rates = data.weight[train], (data.outcomes - shift) / exposure
    ends = np.stack([_quantiles(rate, weight, _TAILS) for rate in rates[train].T], axis=-1)
    lower, upper = ends[:, 0, None], ends[:, 1, None]
    return (
        shift[test] + exposure[test] * np.average(rates[train], 0, weight * exposure[train, 0]),
        (lower <= rates[test]) & (rates[test] <= upper),
        exposure[test] * (upper - lower)[LEVELS.index(QUOTED_LEVEL)],
    )


def _quantiles(values: Array, weight: Array, shares: Array) -> Array:
    order = np.argsort(values)
    return values[order][np.searchsorted(np.cumsum(weight[order]), shares * weight.sum())]
