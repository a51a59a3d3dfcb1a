"""The refits behind a report: held-out predictions, a naive guess, and each fold's selection."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyro_dropout._core.checks import check_count
from pyro_dropout._core.progress import advance
from pyro_dropout._data.design import as_tensor
from pyro_dropout._data.scaling import weighted_quantile
from pyro_dropout._evaluation.comparison import Fold, Part, make_folds
from pyro_dropout._evaluation.report.scores import (
    LEVELS,
    QUOTED_LEVEL,
    Array,
    ClassForecasts,
    SurvivalForecasts,
    ValueForecasts,
)
from pyro_dropout._evaluation.table_draws import UserData
from pyro_dropout._regression.findings import selected
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.survival import risk, survival_curves
from pyro_dropout.likelihoods._registry import fresh

FEWEST_ROWS = 10
MOST_WIDTHS = 200
_TAILS = (1 + np.outer(LEVELS, [-1, 1])) / 2


class Refits(NamedTuple):
    """The fields of the same names in `TableResults`."""

    held_out: ClassForecasts | SurvivalForecasts | Sequence[ValueForecasts] | str
    folds: int = 0
    fold_keep_prob: Array | None = None
    fold_selected: Array | None = None


class Refitter(NamedTuple):
    """How to fit the same estimator to some rows, and which rows: see `compare`."""

    fit: Callable[[Part], TableFit]
    cv: Any
    groups: Any
    seed: int


def refit(fit: TableFit, data: UserData, refitter: Refitter, fdr: float) -> Refits:
    classes, labels = fit.encoding.target.classes, data.outcomes[:, 0]
    is_time = fit.encoding.target.likelihood.outcome == "time"
    folds = _folds(data, refitter, labels > 0 if is_time else None if classes is None else labels)
    if not folds:
        return Refits("There are too few rows to hold some out.")
    if classes is not None and len(np.unique(labels[data.weight > 0])) < len(classes):
        return Refits("These rows lack some of the classes that the model was fitted on.")
    predict = _predict_values if classes is None else _predict_classes
    predict = _predict_times if is_time else predict
    forecasts, keep_prob, chosen = [], [], []
    for number, (train, test) in enumerate(folds, start=1):
        advance(title=f"Refit {number} of {len(folds)}")
        with warnings.catch_warnings():
            # The user has had the fit's warnings, and folds often lack a rare category.
            warnings.simplefilter("ignore", UserWarning)
            again = refitter.fit(data.part(train))
            forecasts.append(predict(again, data, train, test))
        if not fit.refusal:
            keep_prob.append(again.keep_prob)
            chosen.append(np.isin(np.arange(len(again.keep_prob)), selected(again, fdr)))

    tested = np.concatenate([test for _, test in folds])
    y, weight = data.outcomes[tested], data.weight[tested]
    parts = [np.concatenate(part, axis=-2) for part in zip(*forecasts, strict=True)]
    held: ClassForecasts | SurvivalForecasts | list[ValueForecasts]
    if is_time:
        risks, gain = parts[0].T
        held = SurvivalForecasts(
            y[:, 0], risks, gain, _times(data), parts[1], weight, **data.given_in(tested)
        )
    elif classes is not None:
        held = ClassForecasts(y[:, 0], parts[0], parts[1], weight)
    else:
        held = [
            ValueForecasts(y[:, k], *(part[..., k] for part in parts), weight=weight)  # type: ignore[misc]
            for k in range(y.shape[1])
        ]
    if fit.refusal:
        return Refits(held, len(folds))
    return Refits(held, len(folds), np.array(keep_prob), np.array(chosen))


def _folds(data: UserData, refitter: Refitter, labels: Array | None) -> list[Fold]:
    """As for `compare`, but a report makes do with few groups and rare classes."""
    counts, cv, groups = data.weight > 0, refitter.cv, refitter.groups
    if not hasattr(cv, "split") and not np.iterable(cv):
        check_count("cv", cv, minimum=2)
        cv = min(cv, len(counts) if groups is None else len(pd.unique(np.asarray(groups))))
        if cv < 2 or counts.sum() < FEWEST_ROWS:
            return []
    folds = []
    for train, test in make_folds(len(counts), cv, labels, groups, refitter.seed):
        train, test = train[counts[train]], test[counts[test]]
        if labels is not None:
            # No model can predict a class that it has never seen.
            absent = np.flatnonzero(counts & ~np.isin(labels, labels[train]))
            train, test = np.union1d(train, absent), np.setdiff1d(test, absent)
        if len(test) and len(train) > 1:
            folds.append((train, test))
    return folds


def _predict_classes(fit: TableFit, data: UserData, train: Array, test: Array) -> tuple[Array, ...]:
    prob = np.exp(fit.class_log_prob(data.part(test).X))
    shares = np.bincount(data.outcomes[train, 0], data.weight[train]) / data.weight[train].sum()
    return prob, np.broadcast_to(shares, prob.shape)


def _times(data: UserData) -> Array:
    return np.linspace(0, weighted_quantile(abs(data.outcomes[:, 0]), data.weight, 0.9), 41)


def _predict_times(fit: TableFit, data: UserData, train: Array, test: Array) -> tuple[Array, ...]:
    """Each row's risk and gain in log-density over the same hazard for all, and its curve."""
    part, y, weight = data.part(test), as_tensor(data.outcomes), as_tensor(data.weight[train, None])
    naive = fresh(fit.encoding.target.likelihood, 1).double()
    known, new = (naive.read_given(None, len(own), data.given_in(own)) for own in (train, test))
    naive.initialize(y[train], weight / weight.sum(), None, **known)
    log_hazard = naive.get_parameter("log_hazard").detach()
    plain = naive.log_prob(y[test], 0 * y[test], log_hazard, *new.values())
    gain = fit.log_density(part.X, part.y, None) - plain[:, 0].numpy()
    return np.column_stack([risk(fit, part.X), gain]), survival_curves(fit, part.X, _times(data))[0]


def _predict_values(fit: TableFit, data: UserData, train: Array, test: Array) -> tuple[Array, ...]:
    """The model's fields of `ValueForecasts`, then the naive ones, with targets on a last axis."""
    part, y, target = data.part(test), data.outcomes[test], fit.encoding.target
    offset = part.extra.get("offset")
    mean = fit.mean(part.X, offset, **(given := data.given_in(test)))

    # Whether an interval holds y is far cheaper to find than its ends, so widths are sampled.
    x, shift = fit.rows(part.X, offset, **given)
    up_to = below = fit.mixture.cdf(x, target.units.apply(y), shift)
    if target.is_count or target.likelihood.upper:
        less = np.maximum(y - 1.0, 0) if target.is_count else y * (1 - 1e-12)
        below = np.where(y > 0, fit.mixture.cdf(x, less, shift), 0)
    inside = (up_to >= _TAILS[:, 0, None, None]) & (below < _TAILS[:, 1, None, None])
    width, every = np.full(y.shape, np.nan), slice(None, None, -(-len(y) // MOST_WIDTHS))
    some = data.part(test[every])
    lower, upper = fit.interval(
        some.X, QUOTED_LEVEL, some.extra.get("offset"), **data.given_in(test[every])
    )
    width[every] = upper - lower
    return mean, inside, width, *_guess_values(data, train, test, target.likelihood.link == "log")


def _guess_values(data: UserData, train: Array, test: Array, is_logged: bool) -> tuple[Array, ...]:
    """Ignore the inputs, but not the offset: under the log link, a rate times the exposure."""
    offset = np.zeros((len(data.weight), 1)) if data.offset is None else data.offset[:, None]
    exposure, shift = (np.exp(offset), 0 * offset) if is_logged else (1 + 0 * offset, offset)
    if "trials" in data.given:
        exposure, shift = data.given["trials"][:, None].clip(min=1), 0 * offset
    weight, rates = data.weight[train], (data.outcomes - shift) / exposure
    ends = np.stack([weighted_quantile(rate, weight, _TAILS) for rate in rates[train].T], axis=-1)
    lower, upper = ends[:, 0, None], ends[:, 1, None]
    return (
        shift[test] + exposure[test] * np.average(rates[train], 0, weight * exposure[train, 0]),
        (lower <= rates[test]) & (rates[test] <= upper),
        exposure[test] * (upper - lower)[LEVELS.index(QUOTED_LEVEL)],
    )
