"""K-fold comparison of estimators, or of Pyro models and guides, by predictive density."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from numpy.typing import NDArray
from sklearn import config_context, model_selection
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, indexable

from pyro_dropout._core.checks import check_count
from pyro_dropout._core.progress import advance, shown
from pyro_dropout._core.protocols import Prepares
from pyro_dropout._core.runtime import isolated
from pyro_dropout._data.design import as_tensor
from pyro_dropout._variational.loop import fit
from pyro_dropout.likelihoods import Likelihood

Rows = NDArray[np.intp]
Fold = tuple[Rows, Rows]


@shown("Comparing")
def compare(
    models: Mapping[Any, Any],
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    groups: Any = None,
    offset: Any = None,
    trials: Any = None,
    fit_options: Mapping[str, Any] | None = None,
    random_state: int = 0,
) -> pd.DataFrame:
    """Rank models by their log predictive density on held-out rows (elpd), on the same folds.

    Parameters
    ----------
    models : dict
        By name: estimators with ``log_density`` or ``predict_proba``, which are cloned, or
        functions of no arguments that return ``(model, guide)``, which go to `fit`.
    X : array, DataFrame, tensor or sparse matrix, shape (n_rows, n_features)
    y : array, shape (n_rows,) or (n_rows, n_targets)
    cv : int, scikit-learn splitter, or list of (train, test) positions
        A number gives shuffled folds, stratified for classes.
    groups : array, shape (n_rows,), optional
        Rows of one group, such as a patient, are held out together, and count as one
        observation in the standard errors.
    offset, trials : arrays, shape (n_rows,), optional
        Passed to each fit and each prediction, for counts.
    fit_options : dict, optional
        Keywords of `fit` for the functions, such as ``{"method": "score"}``.
    random_state : int
        Seeds the folds, and the fits of the functions.

    Returns
    -------
    DataFrame
        A row for each model, the best first: ``elpd`` summed over the rows, its standard error
        ``se``, ``elpd_per_row``, the gap to the best ``elpd_diff``, and that gap's standard error
        ``dse``, from the paired differences. A gap within about two ``dse`` may be chance.

    Examples
    --------
    >>> from pyro_dropout import GLM, compare
    >>> from pyro_dropout.guides import FixedGuide, FORGuide
    >>> def family(guide):
    ...     return lambda: (model := GLM(5, "normal"), guide(model))
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 5))
    >>> y = 2 * X[:, 0] + rng.normal(size=100)
    >>> compare({"fixed": family(FixedGuide), "for": family(FORGuide)}, X, y, cv=2).index[0]
    'for'
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("models must be a dict from names to estimators or functions.")
    X, y, groups, offset, trials = indexable(X, y, groups, offset, trials)
    kinds = {name: _predicts_classes(name, model, y) for name, model in models.items()}
    if len({kind for kind in kinds.values() if kind is not None}) > 1:
        raise ValueError("Classifiers and regressors cannot be compared: their densities differ.")
    labels = np.asarray(y).ravel() if any(kinds.values()) else None
    _check_no_gaps("y", y)
    folds = make_folds(len(y), cv, labels, groups, random_state)
    if labels is not None:
        _check_classes(labels, folds)

    options = {"seed": random_state, **(fit_options or {})}
    total, times = np.zeros((len(y), len(models))), np.zeros(len(y))
    for number, fold in enumerate(folds, start=1):
        train, test = (Part(rows, X, y, offset=offset, trials=trials) for rows in fold)
        np.add.at(times, fold[1], 1)
        for column, (name, model) in enumerate(models.items()):
            advance(title=f"Fold {number} of {len(folds)}, {name}")
            try:
                if _is_estimator(model):
                    density = _estimator_density(model, train, test)
                else:
                    density = _pyro_density(model, train, test, options)
            except Exception as error:
                error.add_note(f"While comparing {name!r}, on fold {number} of {len(folds)}.")
                raise
            np.add.at(total[:, column], fold[1], density)
    # A splitter may hold a row out never, or several times; it counts at most once.
    tested = np.flatnonzero(times)
    pointwise = pd.DataFrame(total[tested] / times[tested, None], columns=list(models))
    return _ranking(pointwise, tested if groups is None else np.asarray(groups)[tested])


class Part:
    """Some rows of X and y, and of the per-row keywords that were given."""

    def __init__(self, rows: Rows, X: Any, y: Any, **per_row: Any) -> None:
        self.X, self.y = _take(X, rows), _take(y, rows)
        self.extra = {key: _take(data, rows) for key, data in per_row.items() if data is not None}


def _take(data: Any, rows: Rows) -> Any:
    return data[rows] if isinstance(data, torch.Tensor) else _safe_indexing(data, rows)


def make_folds(n_rows: int, cv: Any, labels: Any, groups: Any, random_state: int) -> list[Fold]:
    """Return (train, test) positions, stratified by `labels` where they are given."""
    _check_no_gaps("groups", groups)
    codes = None if labels is None else pd.factorize(np.asarray(labels))[0]
    if not hasattr(cv, "split") and not np.iterable(cv):
        check_count("cv", cv, minimum=2)
        units = n_rows if groups is None else len(pd.unique(np.asarray(groups)))
        if units < cv:
            unit = "rows" if groups is None else "groups"
            raise ValueError(f"cv={cv} needs at least {cv} {unit}; got {units}.")
        stratified = "Stratified" if codes is not None and np.bincount(codes).max() >= cv else ""
        splitter = getattr(model_selection, f"{stratified}{'' if groups is None else 'Group'}KFold")
        cv = splitter(cv, shuffle=True, random_state=random_state)
    with warnings.catch_warnings():
        # A class with fewer rows than folds does no harm while each fit sees some of them.
        warnings.filterwarnings("ignore", "The least populated class|The groups parameter is ign")
        splits = model_selection.check_cv(cv).split(np.zeros(n_rows), codes, groups)
        rows = np.arange(n_rows)
        folds = [(rows[train], rows[test]) for train, test in splits if len(test)]
    if not folds:
        raise ValueError("cv holds no rows out.")
    return folds


def _check_no_gaps(name: str, values: Any) -> None:
    cells = np.asarray(() if values is None else values)
    if len(gaps := np.nonzero(pd.isna(pd.DataFrame(cells) if cells.dtype.names else cells))[0]):
        raise ValueError(f"{name} is missing in row {gaps[0]}.")


def _check_classes(labels: NDArray[Any], folds: list[Fold]) -> None:
    for train, test in folds:
        if len(unseen := np.setdiff1d(labels[test], labels[train])):
            label = unseen.tolist()[0]
            raise ValueError(
                f"The class {label!r} has too few rows ({(labels == label).sum()}), or too few "
                "groups, to be both fitted and held out. Drop it, or merge it with another class."
            )


def clone_for_fold(estimator: Any) -> Any:
    """Return an unfitted copy that keeps off the checkpoint and the workers of the whole fit."""
    copy = clone(estimator)
    last = _last_step(copy)[1]
    if hasattr(last, "log_density"):
        off = {"checkpoint": None, "distributed": False}
        last.set_params(**{name: off[name] for name in off.keys() & last.get_params()})
    return copy


def _last_step(estimator: Any, path: str = "") -> tuple[str, Any]:
    """Return the prefix of the final estimator's arguments, and that estimator."""
    if isinstance(estimator, Pipeline):
        return _last_step(estimator[-1], f"{path}{estimator.steps[-1][0]}__")
    return path, estimator


def _is_estimator(model: Any) -> bool:
    return hasattr(model, "get_params") and not isinstance(model, type)


def _predicts_classes(name: Any, model: Any, y: Any) -> bool | None:
    """Check one entry of `models`, and say whether it classifies; None where that is unknown."""
    if _is_estimator(model):
        last = _last_step(model)[1]
        if not hasattr(last, "log_density") and not hasattr(last, "predict_proba"):
            raise TypeError(f"{name!r} has neither log_density nor predict_proba.")
        return bool(is_classifier(model))
    built = None
    if callable(model) and not isinstance(model, torch.nn.Module):
        with isolated(0), pyro.get_param_store().scope():
            built = model()
    if not (isinstance(built, tuple) and len(built) == 2 and all(map(callable, built))):
        raise TypeError(f"{name!r} must be an estimator, or a function returning (model, guide).")
    if isinstance(likelihood := getattr(built[0], "likelihood", None), Likelihood):
        return likelihood.outcome == "class"
    values = np.asarray(y)
    return True if values.ndim == 1 and set(values.tolist()) == {0, 1} else None


def _estimator_density(estimator: Any, train: Part, test: Part) -> NDArray[np.float64]:
    X, fitted = test.X, clone_for_fold(estimator)
    path = _last_step(fitted)[0]
    # The offset is for the last step, whether or not that has asked for it by metadata routing.
    with config_context(enable_metadata_routing=False):
        fitted.fit(train.X, train.y, **{path + key: rows for key, rows in train.extra.items()})
    while isinstance(fitted, Pipeline):
        X, fitted = fitted[:-1].transform(X) if len(fitted) > 1 else X, fitted[-1]
    if hasattr(fitted, "log_density"):
        return np.asarray(fitted.log_density(X, test.y, **test.extra))
    columns = pd.Index(fitted.classes_).get_indexer(np.asarray(test.y).ravel())
    prob = fitted.predict_proba(X)[np.arange(len(columns)), columns]
    return np.log(prob.clip(np.finfo(float).eps))


def _pyro_density(
    build: Callable[[], Any], train: Part, test: Part, options: Mapping[str, Any]
) -> NDArray[np.float64]:
    # In the global store, a hand-written model would start each fold from a fit that saw its
    # held-out rows, and would overwrite the user's parameters.
    with isolated(options["seed"]), pyro.get_param_store().scope():
        model, guide = build()
        args, kwargs = _model_call(model, train)
        posterior = fit(model, guide, *args, **options, **kwargs)
        args, kwargs = _model_call(model, test)
        return posterior.log_density(*args, **kwargs).cpu().numpy()


def _model_call(model: Any, part: Part) -> tuple[list[Any], dict[str, Any]]:
    """The library's models convert their own arguments; a hand-written one expects tensors."""

    def convert(data: Any) -> Any:
        if isinstance(model, Prepares) or isinstance(data, torch.Tensor):
            return data
        return as_tensor(data).to(torch.get_default_dtype())

    return [convert(part.X), convert(part.y)], {k: convert(v) for k, v in part.extra.items()}


def _ranking(pointwise: pd.DataFrame, units: NDArray[Any]) -> pd.DataFrame:
    """Summarise log-densities (rows, models); rows of one unit are not independent."""

    def standard_error(terms: pd.DataFrame) -> pd.Series:
        sums = (terms - terms.mean()).groupby(units).sum()
        return (len(sums) * sums.var()) ** 0.5

    elpd = pointwise.sum(skipna=False).sort_values(ascending=False, kind="stable")
    gaps = pointwise.sub(pointwise[elpd.index[0]], axis=0)
    table = {
        "elpd": elpd,
        "se": standard_error(pointwise),
        "elpd_per_row": elpd / len(pointwise),
        "elpd_diff": elpd - elpd.iloc[0],
        "dse": standard_error(gaps),
    }
    return pd.DataFrame(table, index=elpd.index)
