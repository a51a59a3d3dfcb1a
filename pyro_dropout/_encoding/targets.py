"""The outcome: class labels, counts or measurements."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from scipy.stats import rankdata
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from pyro_dropout._core.checks import check_choice
from pyro_dropout._core.words import listing
from pyro_dropout._data.design import as_tensor
from pyro_dropout._data.extremes import usual_range
from pyro_dropout._data.frames import plain_table
from pyro_dropout._data.scaling import Scaling, varies
from pyro_dropout._data.survival import signed_times, start_times
from pyro_dropout.likelihoods import Bernoulli, Categorical, Likelihood
from pyro_dropout.likelihoods._registry import fresh, named, suits_tables

MOST_ORDERED = 100

_MOST_REACH = 30


@dataclass
class Target:
    """The map from the user's y to the model's: a class number, or a value in new `units`.

    `likelihood` states the facts of the outcome. Each fit takes a fresh copy of it.
    """

    likelihood: Likelihood
    names: list[str]  # One for each column of y.
    classes: np.ndarray | None
    units: Scaling
    is_ordered: bool = False  # Whether y said so itself. It is not saved.

    @property
    def is_count(self) -> bool:
        return self.likelihood.discrete and self.classes is None

    @property
    def axis(self) -> str:
        """What the predictors go by, where there are several."""
        return "target" if self.classes is None else "class"

    @property
    def outputs(self) -> Any:
        return self.names if self.classes is None else self.classes[-self.likelihood.n_outputs :]

    @classmethod
    def learn(
        cls, y: Any, weight: np.ndarray, likelihood: str | Likelihood, classifies: bool
    ) -> tuple[Self, np.ndarray]:
        """Return y as columns too, with classes as numbers. `standardise` then sets its units."""
        classes, kind = None, named().get(likelihood) if isinstance(likelihood, str) else likelihood
        if classifies:
            labels = class_labels(y, len(weight), warn=True)
            if getattr(kind, "ordered", False):
                classes = _in_order(y, np.unique(labels[weight > 0]))
            else:
                check_classification_targets(labels)
                classes = np.unique(labels[weight > 0])
            if len(classes) < 2:
                only = classes.tolist()[0]
                raise ValueError(
                    f"y holds only one class, {only!r}; a classifier needs two or more."
                )
            values = pd.Index(classes).get_indexer(labels)[:, None].astype(float)
        else:
            y = signed_times(y) if getattr(kind, "outcome", None) == "time" else y
            values = _values(y, len(weight))
        width = values.shape[1]
        sized = _sized(likelihood, width, classes)
        self = cls(sized, _names(y, width), classes, Scaling(np.zeros(width), np.ones(width)))
        if not classifies:
            self._check_support(y, values)
        for name, column in zip(self.names, values[weight > 0].T, strict=True):
            if fault := sized.fault(column):
                raise ValueError(f"The target {name!r} {fault}")
        self.is_ordered = bool(getattr(_categories(y), "ordered", False))
        return self, values

    def expect_quickly(self, n_rows: float, n_terms: int) -> None:
        """Take the softmax's closed form where points would be slow and the logits vary little."""
        size = self.likelihood.n_outputs
        if self.likelihood.joint and n_rows >= max(10_000 / size, 20 * n_terms):
            self.likelihood = fresh(self.likelihood, size, expectation="closed_form")

    def standardise(
        self,
        values: np.ndarray,
        offset: np.ndarray,
        weight: np.ndarray,
        centred: bool,
        **given: Any,
    ) -> None:
        """Set the units, and whatever the likelihood takes from y."""
        given = given if self.likelihood.outcome == "time" else {}
        if settings := self.likelihood.settings_for(values[:, 0], weight, **given):
            self.likelihood = fresh(self.likelihood, self.likelihood.n_outputs, **settings)
        sized, classes = self.likelihood, self.classes
        if classes is not None and not sized.allows(torch.arange(len(classes)).double()).all():
            name = type(sized).__name__
            raise ValueError(f"y has {len(classes)} classes, and {name} takes {sized.support}.")
        if self.likelihood.link != "identity" or self.likelihood.discrete:
            return
        for column, y in enumerate(values.T - offset):
            if usual := usual_range(y, weight):  # Gross outliers must not set the noise's floor.
                y = y.clip(
                    usual.median - _MOST_REACH * usual.reach,
                    usual.median + _MOST_REACH * usual.reach,
                )
            unit = abs(y).max() or 1.0
            centre, scale = self.likelihood.units(y / unit, weight, centred)
            is_constant = centred and not varies(y.min(), y.max())
            self.units.centre[column] = unit * centre
            self.units.scale[column] = unit * (1.0 if is_constant else scale or 1.0)

    def _check_support(self, y: Any, values: np.ndarray) -> None:
        hint = f"The {self.likelihood.key} likelihood takes {self.likelihood.support}."
        _refuse(y, values, ~self.likelihood.allows(torch.tensor(values)).numpy(), "is {:g}", hint)

    def read(self, y: Any, n_rows: int) -> np.ndarray:
        """Check new outcomes, and return them as columns: class numbers, or the user's units."""
        if self.classes is None:
            y = signed_times(y) if self.likelihood.outcome == "time" else plain_table(y)
            values = _values(y, n_rows)
            self._check_support(y, values)
            if isinstance(y, pd.DataFrame) and sorted(map(str, y.columns)) == sorted(self.names):
                values = values[:, [list(map(str, y.columns)).index(name) for name in self.names]]
            if values.shape[1] != len(self.names):
                raise ValueError(f"y must have {len(self.names)} columns; got {values.shape[1]}.")
            return values
        labels = class_labels(y, n_rows, warn=False)
        known = {label: number for number, label in enumerate(self.classes.tolist())}
        numbers = np.array([known.get(label, -1) for label in labels.tolist()], dtype=float)
        for row in np.flatnonzero(numbers < 0):
            raise ValueError(
                f"y is {labels.tolist()[row]!r} in row {row}, a class that training did not have."
            )
        return numbers[:, None]

    def given(self, y: Any, values: np.ndarray, trials: Any) -> dict[str, np.ndarray]:
        """Return what the likelihood takes from the user's y, or beside it. `values` are y's."""
        found = self.likelihood.read_given(as_tensor(values), len(values), {"trials": trials})
        if self.likelihood.outcome == "time":
            return {"start": start_times(y)}
        return {name: own.numpy()[:, 0] for name, own in found.items()}

    def as_numbers(self, values: np.ndarray) -> np.ndarray:
        """Return columns of y that a line could predict, for rough tests."""
        if self.likelihood.joint:
            return 1.0 * (values == np.arange(self.likelihood.n_outputs))
        if self.likelihood.outcome == "time":
            return np.hstack([values > 0, rankdata(abs(values), axis=0)])
        return np.arcsinh(values) if self.likelihood.link == "log" else values

    def to_model(self, values: np.ndarray) -> np.ndarray:
        return self.squeeze(self.units.apply(values))

    def squeeze(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0] if len(self.names) == 1 else values


def _sized(likelihood: str | Likelihood, width: int, classes: np.ndarray | None) -> Likelihood:
    """Check an estimator's `likelihood`, and make it for so many targets or for these classes."""
    classifies = classes is not None
    if isinstance(likelihood, Likelihood):
        kind = type(likelihood)
        if not suits_tables(kind, classifies):
            raise ValueError(
                f"{kind.__name__} does not suit this estimator, which needs a likelihood with one "
                f"predictor to an output, whose outcome is {'' if classifies else 'not '}'class'."
            )
    else:
        kinds = {key: kind for key, kind in named().items() if suits_tables(kind, classifies)}
        if classes is not None:
            kinds = {"auto": Bernoulli if len(classes) == 2 else Categorical, **kinds}
        check_choice("likelihood", likelihood, kinds)
        kind = kinds[likelihood]
        likelihood = kind.key
    return fresh(likelihood, len(classes) if classes is not None and kind.joint else width)


def _categories(y: Any) -> pd.CategoricalDtype | None:
    y = plain_table(y)
    dtype = y.dtypes.iloc[0] if isinstance(y, pd.DataFrame) else getattr(y, "dtype", None)
    return dtype if isinstance(dtype, pd.CategoricalDtype) else None


def _in_order(y: Any, classes: np.ndarray) -> np.ndarray:
    """Put classes in the order of an ordered Categorical, or of their numbers."""
    if len(classes) > MOST_ORDERED:
        raise ValueError(
            f"y has {len(classes):,} different values, and ordered classes are at most "
            f"{MOST_ORDERED}. Use DropoutRegressor."
        )
    if (dtype := _categories(y)) is not None and dtype.ordered:
        order = class_labels(dtype.categories.to_series(), len(dtype.categories), warn=False)
        return order[np.isin(order, classes)]
    if classes.dtype.kind not in "biuf":
        raise ValueError(
            f"Ordered classes need an order, and y is text: {listing(classes)}. Pass "
            "pandas.Categorical(y, categories=[lowest, ..., highest], ordered=True), or numbers."
        )
    return classes


def _names(y: Any, width: int) -> list[str]:
    if isinstance(y := plain_table(y), pd.DataFrame):
        return [str(name) for name in y.columns]
    if getattr(y, "name", None) is not None:
        return [str(y.name)]
    return ["y"] if width == 1 else [f"y{column}" for column in range(width)]


def _array(y: Any, n_rows: int) -> np.ndarray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if scipy.sparse.issparse(y):
        raise ValueError("y must be dense; got a sparse matrix.")
    array = np.asarray(plain_table(y))
    if array.ndim not in (1, 2) or len(array) != n_rows or not array.size:
        raise ValueError(f"y must have {n_rows} rows, as X does; got shape {array.shape}.")
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    _refuse(y, array, pd.isna(array), "is missing (NaN)", "Leave such rows out.")
    _refuse(
        y,
        array,
        np.isin(array, [np.inf, -np.inf]) if array.dtype.kind in "fO" else None,
        "is an infinity",
    )
    return array


def _refuse(y: Any, array: np.ndarray, bad: np.ndarray | None, fault: str, hint: str = "") -> None:
    if bad is not None and bad.any():
        bad = bad.reshape(len(array), -1)
        row, column = np.argwhere(bad)[0]
        fault = fault.format(array.reshape(bad.shape)[row, column])
        name = _names(y, bad.shape[1])[column]
        raise ValueError(f"The target {name!r} {fault} in row {row}. {hint}".strip())


def class_labels(y: Any, n_rows: int, warn: bool) -> np.ndarray:
    labels = column_or_1d(_array(y, n_rows), warn=warn)
    if isinstance(labels[0], pd.Interval | pd.Period):
        return labels.astype(str)
    if labels.dtype != object or all(isinstance(label, str) for label in labels):
        return labels
    if any(isinstance(label, str) for label in labels):
        raise ValueError("y mixes text with other labels. Make them all text, or all numbers.")
    return np.array(labels.tolist())  # Nullable booleans and integers arrive as objects.


def _values(y: Any, n_rows: int) -> np.ndarray:
    values = _array(y, n_rows).reshape(n_rows, -1)
    if values.dtype.kind not in "biuf":
        numbers = pd.DataFrame(values).apply(pd.to_numeric, errors="coerce")
        hint = "For class labels, use DropoutClassifier."
        _refuse(y, values, numbers.isna().to_numpy(), "is not a number, but '{}',", hint)
        values = numbers.to_numpy()
    return values.astype(float)
