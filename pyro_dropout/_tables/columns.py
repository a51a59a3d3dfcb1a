"""Which terms each of the user's columns becomes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from pandas.api import types
from sklearn.utils import check_array

from pyro_dropout._core.notices import warn
from pyro_dropout._data import cells
from pyro_dropout._tables.rows import weighted_median


def as_table(X: Any) -> Any:
    """Return a DataFrame, a two-dimensional array of floats, or a CSR array."""
    if hasattr(X, "to_pandas") and hasattr(X, "columns"):
        X = X.to_pandas()
    if not isinstance(X, pd.DataFrame):
        if hasattr(X, "detach"):
            X = X.detach().cpu()
        floats = [np.float64, np.float32]
        X = check_array(X, accept_sparse="csr", dtype=floats, ensure_all_finite=False)
        return scipy.sparse.csr_array(X) if scipy.sparse.issparse(X) else X
    if 0 in X.shape:
        raise ValueError(f"X must have at least one row and one column; got shape {X.shape}.")
    if X.columns.has_duplicates:
        raise ValueError(f"X has two columns named {X.columns[X.columns.duplicated()][0]!r}.")
    return X


@dataclass
class Columns:
    """The inputs of a fit. Terms come in the inputs' order, and then the flags for missing cells.

    Attributes
    ----------
    size : int
    labels : list or None
        A frame's column labels.
    categories : dict of int to list
        The levels of each category, by position. The first is the baseline, and has no term.
    ignored : list of int
        Identifiers. Their one term is zero.
    times : list of int
        Dates and durations.
    flagged : list of int
        The inputs that had missing cells.
    fill : array, shape (size,)
        What stands in for a missing number.
    notes : dict of int to str
        What was done to an input.
    """

    size: int
    labels: list[Any] | None
    categories: dict[int, list[Any]] = field(default_factory=dict)
    ignored: list[int] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    flagged: list[int] = field(default_factory=list)
    fill: np.ndarray = field(default_factory=lambda: np.zeros(0))
    notes: dict[int, str] = field(default_factory=dict)

    @property
    def names(self) -> Sequence[Any]:
        """A frame's column labels, or else the positions."""
        return range(self.size) if self.labels is None else self.labels

    @property
    def levels(self) -> dict[Any, list[Any]]:
        """The levels of each category, by name."""
        return {self.names[position]: levels for position, levels in self.categories.items()}

    @cached_property
    def term_input(self) -> np.ndarray:
        """The position of each term's input."""
        inputs = np.repeat(np.arange(self.size), self._widths())
        return np.concatenate([inputs, np.array(self.flagged, dtype=int)])

    def term_names(self) -> list[str]:
        names = [f"x{name}" if self.labels is None else str(name) for name in self.names]
        terms = []
        for position, name in enumerate(names):
            levels = self.categories.get(position, [])[1:]
            terms += [f"{name} = {level}" for level in levels] or [name]
        return terms + [f"{names[position]} is missing" for position in self.flagged]

    def _widths(self) -> np.ndarray:
        widths = np.ones(self.size, dtype=int)
        for position, levels in self.categories.items():
            widths[position] = max(len(levels) - 1, 1)
        return widths

    def note(self, position: int, text: str) -> None:
        self.notes[position] = f"{self.notes.get(position, '')} {text}".strip()

    @classmethod
    def learn(cls, X: Any, weight: np.ndarray) -> tuple[Self, Any]:
        """Study a table from `as_table`, and return its terms too. Rows of weight 0 have no say."""
        is_frame = isinstance(X, pd.DataFrame)
        self = cls(X.shape[1], list(X.columns) if is_frame else None)
        for position, dtype in enumerate(X.dtypes if is_frame else ()):
            if not cells.is_plain_number(dtype):
                self._learn_kind(position, X.iloc[:, position], weight)
        values = self._numbers(X, quiet=True)
        self.fill = np.asarray(values.T @ (weight / weight.sum()).astype(values.dtype), float)
        for position in self._gaps(values):
            column = _column(values, position)
            present = ~np.isnan(column) & (weight > 0)
            is_number = position not in self.categories and present.any()
            fill = weighted_median(column[present], weight[present]) if is_number else 0.0
            self.fill[position] = fill
            if count := int((np.isnan(column) & (weight > 0)).sum()):
                self.flagged.append(position)
                filled = f"filled with the median, {fill:.6g}, and " if is_number else ""
                self.note(position, f"Missing in {count:,} of the rows: {filled}flagged.")
        self.fill[list(self.categories)] = 0
        return self, self._expand(values)

    def _learn_kind(self, position: int, column: pd.Series, weight: np.ndarray) -> None:
        if cells.holds_numbers(column):
            if cells.is_time(column):
                self.times.append(position)
                self.note(position, "Counted in days.")
            elif types.infer_dtype(column, skipna=True) == "string":
                self.note(position, "Text, read as numbers.")
        elif cells.is_identifier(column, weight):
            self.ignored.append(position)
            self.note(position, "Left out: no value repeats, as in an identifier.")
        else:
            self.categories[position] = levels = cells.learn_levels(column, weight)
            if len(levels) > 1:
                self.note(position, f"A category; effects are against {levels[0]!r}.")

    def encode(self, X: Any, owner: str) -> Any:
        """Return the terms of new rows, dense or sparse. `owner` names the estimator in errors."""
        values = self._numbers(self._align(as_table(X), owner), quiet=False)
        if surprises := [self.names[j] for j in self._gaps(values) if j not in self.flagged]:
            warn(
                f"Missing cells in {_some(surprises)}, which had none in training, "
                "are taken to be the training mean, or a category's baseline."
            )
        return self._expand(values)

    def terms(self, X: Any) -> Any:
        """Return the terms of some rows of the table that was studied."""
        return self._expand(self._numbers(X, quiet=True))

    def _align(self, X: Any, owner: str) -> Any:
        if isinstance(X, pd.DataFrame) and self.labels is not None:
            needed = [name for j, name in enumerate(self.labels) if j not in self.ignored]
            if absent := [name for name in needed if name not in X.columns]:
                raise ValueError(f"X lacks columns that {owner} was fitted on: {_some(absent)}.")
            return X if list(X.columns) == self.labels else X.reindex(columns=self.labels)
        if X.shape[1] != self.size:
            raise ValueError(
                f"X has {X.shape[1]} features, but {owner} is expecting {self.size} features "
                "as input."
            )
        if self.categories:
            raise ValueError(f"{owner} was fitted on a DataFrame with categories, and needs one.")
        labels = X.columns if isinstance(X, pd.DataFrame) else range(self.size)
        if (self.labels or isinstance(X, pd.DataFrame)) and list(labels) != list(self.names):
            warn(
                f"Either X or the table that {owner} was fitted on has no column names, "
                "so columns are matched by position."
            )
        return X

    def _numbers(self, X: Any, quiet: bool) -> Any:
        """Return one number for each cell, where a category's is its level's position."""
        if not isinstance(X, pd.DataFrame):
            return X
        special = {*self.categories, *self.ignored, *self.times}
        plain = [cells.is_plain_number(d) and j not in special for j, d in enumerate(X.dtypes)]
        if all(plain):
            return X.to_numpy(float, na_value=np.nan)
        values = np.zeros(X.shape)
        values[:, plain] = X.loc[:, plain].to_numpy(float, na_value=np.nan)
        for position in np.flatnonzero(~np.array(plain)).tolist():
            if position in self.categories:
                values[:, position] = self._codes(position, X.iloc[:, position], quiet)
            elif position in self.times:
                values[:, position] = cells.as_days(X.iloc[:, position])
            elif position not in self.ignored:
                values[:, position] = cells.as_numbers(X.iloc[:, position])
        return values

    def _codes(self, position: int, column: pd.Series, quiet: bool) -> np.ndarray:
        known = {level: code for code, level in enumerate(self.categories[position])}
        codes, labels = cells.as_levels(column)
        # A file reader may take the levels "1" and "2" for numbers in one file and not another.
        known = {**{str(level): code for level, code in known.items()}, **known}
        found = [known.get(label, known.get(str(label))) for label in labels]
        unseen = [label for label, code in zip(labels, found, strict=True) if code is None]
        if unseen and not quiet:
            warn(
                f"Column {column.name!r} has levels that training did not: {_some(unseen)}. "
                f"They count as its baseline, {_some(self.categories[position][:1])}."
            )
        return np.array([*(code or 0 for code in found), np.nan])[codes]

    def _gaps(self, values: Any) -> list[int]:
        """Return the columns with missing cells, and refuse infinities."""
        is_sparse = scipy.sparse.issparse(values)
        data = values.data if is_sparse else values
        with np.errstate(all="ignore"):
            if np.isfinite(data.sum()):
                return []
        if np.isinf(data).any():
            rows, columns = (abs(values) == np.inf).nonzero()
            raise ValueError(f"Column {self.names[columns[0]]!r} has an infinity in row {rows[0]}.")
        gaps = values.indices[np.isnan(data)] if is_sparse else np.isnan(data).any(0).nonzero()[0]
        return np.unique(gaps).tolist()

    def _expand(self, values: Any) -> Any:
        is_sparse = scipy.sparse.issparse(values)
        flags = [np.isnan(_column(values, position)) for position in self.flagged]
        if self._gaps(values):
            if is_sparse:
                values = values.copy()
                gaps = np.isnan(values.data)
                values.data[gaps] = self.fill[values.indices[gaps]]
            else:
                values = np.where(np.isnan(values), self.fill, values)
        if self.categories:
            values, is_sparse = self._indicators(values), True
        if not flags:
            return values
        if is_sparse:
            return scipy.sparse.hstack([values, scipy.sparse.csr_array(flags).T], format="csr")
        return np.column_stack([values, *flags])

    def _indicators(self, values: np.ndarray) -> Any:
        """Spread each category over its terms. The baseline's code is 0, and so has no entry."""
        widths, entries = self._widths(), scipy.sparse.csr_array(values)
        is_level = np.isin(entries.indices, list(self.categories))
        terms = (np.cumsum(widths) - widths)[entries.indices]
        terms[is_level] += entries.data[is_level].astype(int) - 1
        data = np.where(is_level, 1.0, entries.data)
        return scipy.sparse.csr_array((data, terms, entries.indptr), (len(values), widths.sum()))

    def state(self) -> dict[str, Any]:
        return {
            "size": self.size,
            "labels": self.labels,
            "categories": list(self.categories.items()),
            "ignored": self.ignored,
            "times": self.times,
            "flagged": self.flagged,
            "fill": self.fill,
            "notes": list(self.notes.items()),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**{**state, **{key: dict(state[key]) for key in ("categories", "notes")}})


def _column(values: Any, position: int) -> np.ndarray:
    column = values[:, [position]]
    return (column.toarray() if scipy.sparse.issparse(column) else column)[:, 0]


def _some(items: Sequence[Any]) -> str:
    more = f" and {len(items) - 5:,} more" if len(items) > 5 else ""
    return ", ".join(map(repr, items[:5])) + more
