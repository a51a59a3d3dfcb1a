"""The rows of a study: their arms, outcomes, weights and subgroups."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from pandas.util import hash_pandas_object

from pyro_dropout._core.words import listing
from pyro_dropout._data.cells import is_plain_number, plain_label
from pyro_dropout._data.design import Stream
from pyro_dropout._encoding.columns import Columns, as_table
from pyro_dropout._encoding.roles import Roles
from pyro_dropout._encoding.rows import per_row, read_weights

#: A treatment has at most so many levels. A number with more is cut into quarters for subgroups.
_MOST_LEVELS, _MOST_SUBGROUPS = 10, 50

_CONTROLS = {"control", "placebo", "untreated", "none", "no"}

FEWEST_ROWS, _MOST_CELLS = 5, 50_000_000


@dataclass
class Trial:
    """Rows of weight 0 are left out, and those of a table of frequencies are repeated.

    Attributes
    ----------
    X : DataFrame
        The inputs but the treatment.
    places : Index
        The rows' labels in the user's table.
    arm : Series
        Categorical, with the reference first.
    y : Series
        For a yes/no outcome, 1 where it is the `event`.
    subgroup : Series or None
    """

    X: pd.DataFrame
    places: pd.Index
    arm: pd.Series
    y: pd.Series
    event: Any
    weight: np.ndarray
    offset: np.ndarray | None
    subgroup: pd.Series | None

    @classmethod
    def read(cls, X: Any, y: Any, treatment: Any, by: Any, weight: Any, offset: Any) -> Self:
        X = _frame(X)
        weight, name = read_weights(weight, len(X)), _one(X, "treatment", treatment)
        if (outcomes := pd.DataFrame(y)).shape != (len(X), 1):
            raise ValueError(f"y must be one outcome for {len(X):,} rows; it is {outcomes.shape}.")
        y = outcomes.iloc[:, 0].infer_objects().rename(outcomes.columns[0] or "y")
        counts = weight if _are_frequencies(X, y, weight) else np.sign(weight)
        rows = np.arange(len(X)).repeat(counts.astype(int))
        groups = None if by is None else _subgroups(X[_one(X, "by", by)].iloc[rows])
        if groups is not None and groups.name == name:
            raise ValueError(f"by names the treatment, {name!r}. It must name another column.")
        offset = None if offset is None else per_row("offset", offset, len(X))[rows]
        return cls(
            X.drop(columns=[name]).iloc[rows].reset_index(drop=True),
            X.index[rows],
            _arms(X[name].iloc[rows]),
            *_outcome(y.iloc[rows], may_be_yes=offset is None),
            (weight / counts.clip(min=1))[rows],
            offset,
            groups,
        )

    @property
    def codes(self) -> np.ndarray:
        return self.arm.cat.codes.to_numpy(int)

    def keywords(self, rows: Any) -> dict[str, np.ndarray]:
        """Return what a fit to some rows takes beside X and y."""
        given = {"sample_weight": self.weight, "offset": self.offset}
        return {name: own[rows] for name, own in given.items() if own is not None}


def _frame(X: Any) -> pd.DataFrame:
    is_large = scipy.sparse.issparse(X) and np.prod(X.shape) > _MOST_CELLS
    if isinstance(X, Stream) or is_large:
        raise ValueError("A treatment's effect needs a table that fits in memory as a dense one.")
    return pd.DataFrame(X.toarray() if scipy.sparse.issparse(X := as_table(X)) else X)


def _one(X: pd.DataFrame, role: str, given: Any) -> Any:
    found = Roles(Columns(X.shape[1], list(X.columns), np.zeros(0))).positions(role, given)
    if len(found) != 1:
        raise ValueError(f"{role} must name one column of X; got {given!r}.")
    return X.columns[found[0]]


def _are_frequencies(X: pd.DataFrame, y: pd.Series, weight: np.ndarray) -> bool:
    """In a table of those, the inputs repeat and so does y, but not the two together."""
    both = pd.DataFrame({"inputs": hash_pandas_object(X, False).to_numpy(), "y": y.to_numpy()})
    repeats = min(own.duplicated().mean() for _, own in both.items())
    return bool(not (weight % 1).any() and both.duplicated().mean() < 0.1 < repeats)


def in_order(column: pd.Series) -> pd.Series:
    """Return a treatment as a category: in its own order, or else sorted, with a control first."""
    arm = column.astype("category").cat.remove_unused_categories()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return arm
    levels = sorted(arm.cat.categories, key=lambda level: str(level).lower() not in _CONTROLS)
    return arm.cat.reorder_categories(levels)


def _arms(column: pd.Series) -> pd.Series:
    for label in column.index[column.isna()]:
        raise ValueError(f"The treatment {column.name!r} is missing in row {label!r}.")
    arm = in_order(column).reset_index(drop=True).cat.rename_categories(plain_label)
    if not 2 <= len(sizes := arm.value_counts()) <= _MOST_LEVELS:
        advice = " For a dose, cut it into levels, or pass it to always_keep." * (len(sizes) > 1)
        raise ValueError(
            f"A treatment has 2 to {_MOST_LEVELS} levels, and {column.name!r} has {len(sizes):,}: "
            f"{listing(sizes.index.tolist(), show=repr)}.{advice}"
        )
    if sizes.iloc[-1] < FEWEST_ROWS:
        raise ValueError(
            f"{column.name!r} is {sizes.index.tolist()[-1]!r} in {sizes.iloc[-1]} of the rows. "
            f"Each level needs {FEWEST_ROWS}."
        )
    return arm


def _outcome(y: pd.Series, may_be_yes: bool) -> tuple[pd.Series, Any]:
    """The event is the later of two sorted labels, as for the classifier."""
    for label in y.index[y.isna()]:
        raise ValueError(f"y is missing in row {label!r}.")
    y, is_number = y.reset_index(drop=True), is_plain_number(y.dtype)
    values = sorted(map(plain_label, y.unique()), key=lambda own: (isinstance(own, str), own))
    if may_be_yes and len(values) == 2 and (not is_number or values == [0, 1]):
        return y.map(plain_label).eq(values[1]).astype(float), values[1]
    if not is_number:
        raise ValueError(
            f"y must be a measurement, a count or yes/no; it holds {listing(values, show=repr)}."
        )
    return y.astype(float), None


def _subgroups(column: pd.Series) -> pd.Series:
    if is_plain_number(column.dtype) and column.nunique() > _MOST_LEVELS:
        column = pd.qcut(column, 4, duplicates="drop")
    if (count := column.nunique()) > _MOST_SUBGROUPS:
        raise ValueError(
            f"by={column.name!r} gives {count:,} subgroups; at most {_MOST_SUBGROUPS}."
        )
    return column.reset_index(drop=True)
