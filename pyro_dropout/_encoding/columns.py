"""What each of the user's columns holds, and how its cells are read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from pandas.api import types
from sklearn.utils import check_array

from pyro_dropout._core.notices import Notices, warn
from pyro_dropout._core.words import listing
from pyro_dropout._data import cells
from pyro_dropout._data.extremes import Usual, described
from pyro_dropout._data.frames import plain_table
from pyro_dropout._data.scaling import ColumnStatistics, dense, weighted_median
from pyro_dropout._encoding.shapes import Change, Shape
from pyro_dropout._encoding.terms import Terms, blocks_of

#: In a model with curves, an input counts up to this share of its range beyond either end.
MARGIN = 0.25


def as_table(X: Any) -> Any:
    """Return a DataFrame, a two-dimensional array of floats, or a CSR array."""
    if not isinstance(X := plain_table(X), pd.DataFrame):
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
    """The inputs of a fit.

    Attributes
    ----------
    size : int
    labels : list or None
        A frame's column labels.
    categories : dict of int to list
        The levels of each category, by position. The first is the baseline, and has no term.
    ignored : list of int
        Identifiers, and the names of clusters. Their one term is zero.
    times : list of int
        Dates and durations.
    flagged : list of int
        The inputs that had missing cells.
    fill : array, shape (size,)
        What stands in for a missing number, or for a missing or unseen level: the commonest.
    notices : Notices
        What was done to each input.
    ranges : array, shape (2, size)
        Each input's least and greatest number.
    shapes : list of Shape, or None
        The curves and pairs, which may be none; None in a linear model.
    usual : dict of int to Usual
        For the inputs that had extreme cells. Such a cell counts as the median, or as missing.
    held : list of int
        The inputs that count only within their `ranges`.
    day_first, dates : lists of int
        The `times` that were text such as 31/01/2024, and those that are dates.
    changes : list of Change
    """

    size: int
    labels: list[Any] | None
    fill: np.ndarray
    categories: dict[int, list[Any]] = field(default_factory=dict)
    ignored: list[int] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    flagged: list[int] = field(default_factory=list)
    notices: Notices = field(default_factory=Notices)
    ranges: Any = None
    shapes: list[Shape] | None = None
    usual: dict[int, Usual] = field(default_factory=dict)
    held: list[int] = field(default_factory=list)
    day_first: list[int] = field(default_factory=list)
    dates: list[int] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)

    @property
    def names(self) -> Sequence[Any]:
        """A frame's column labels, or else the positions."""
        return range(self.size) if self.labels is None else self.labels

    @property
    def levels(self) -> dict[Any, list[Any]]:
        """The levels of each category, by name."""
        return {self.names[position]: levels for position, levels in self.categories.items()}

    @property
    def texts(self) -> list[str]:
        """The names as text: x0, x1, ... for an array."""
        return [f"x{name}" if self.labels is None else str(name) for name in self.names]

    @cached_property
    def terms(self) -> Terms:
        return Terms(blocks_of(self.size, self.categories, self.flagged), self.further)

    @property
    def further(self) -> list[Shape]:
        """The blocks that have masks of their own."""
        return [*(self.shapes or ()), *self.changes]

    def term_names(self) -> list[str]:
        """Name the plain terms."""
        return self.terms.names(self.texts)[: self.terms.n_plain]

    def shown(self, position: int, numbers: np.ndarray) -> Any:
        """Return an input's numbers as they are, or as its levels or its dates."""
        if position in self.dates:
            return (numbers * 86_400).round().astype("M8[s]")
        levels = self.categories.get(position)
        return pd.Categorical.from_codes(numbers.astype(int), levels) if levels else numbers

    def limits(self) -> np.ndarray:
        """Return the least and the greatest number that each input counts as."""
        limits = (
            self.with_margins()
            if self.shapes is not None
            else np.outer([-np.inf, np.inf], np.ones(self.size))
        )
        limits[:, self.held] = self.ranges[:, self.held]
        return limits

    def with_margins(self) -> np.ndarray:
        return self.ranges + np.array([[-MARGIN], [MARGIN]]) * np.ptp(self.ranges, axis=0)

    @classmethod
    def learn(
        cls,
        X: Any,
        weight: np.ndarray,
        gaps: np.ndarray | None = None,
        aside: Sequence[int] = (),
        usual: dict[int, Usual] | None = None,
    ) -> tuple[Self, Any]:
        """Study a table from `as_table`, and return its `numbers`. Rows of weight 0 have no say.

        Where X is a sample, `gaps` counts the missing cells in each column of the whole table.
        The columns `aside` are no inputs.
        """
        is_frame = isinstance(X, pd.DataFrame)
        self = cls(X.shape[1], list(X.columns) if is_frame else None, np.zeros(X.shape[1]))
        self.ignored, self.usual = sorted(aside), usual or {}
        for position, dtype in enumerate(X.dtypes if is_frame else ()):
            name = X.columns[position]
            is_named = cells.is_id_name(name) or cells.is_row_name(name)
            if position not in aside and (is_named or not cells.is_plain_number(dtype)):
                self._learn_kind(position, X.iloc[:, position], weight)
        values = self.numbers(X)
        for position in self._gaps(values):
            column, filled = dense(values[:, [position]])[:, 0], ""
            present = ~np.isnan(column) & (weight > 0)
            if position not in self.categories and present.any():
                self.fill[position] = weighted_median(column[present], weight[present])
                filled = f"filled with the median, {self.fill[position]:.6g}, and "
            if count := int((np.isnan(column) & (weight > 0)).sum()):
                self.flagged.append(position)
                count = count if gaps is None else max(gaps[position], count)
                self.notices.note(f"Missing in {count:,} of the rows: {filled}flagged.", position)
        return self, values

    def summarise(self, terms: ColumnStatistics) -> None:
        """Note the ranges, and let a number's mean stand in for gaps that only new rows have."""
        is_set = np.isin(np.arange(self.size), [*self.flagged, *self.categories])
        first_term = np.unique(self.terms.input, return_index=True)[1]
        self.fill = np.where(is_set, self.fill, terms.mean[first_term])
        self.ranges = np.stack([terms.low, terms.high])[:, first_term]
        for position, levels in self.categories.items():
            self.ranges[:, position] = 0, len(levels) - 1

    def _learn_kind(self, position: int, column: pd.Series, weight: np.ndarray) -> None:
        if (kind := cells.kind_of(column, weight)) in ("dates", "durations"):
            self.times.append(position)
            self.dates += [position] * (kind == "dates")
            self.day_first += [position] * (
                not cells.is_time(column) and cells.is_day_first(column)
            )
            self.notices.note("Counted in days.", position)
        elif kind == "identifier":
            self.ignored.append(position)
            self.notices.note("Left out: few values repeat, as in an identifier.", position)
        elif kind == "numbers":
            if types.infer_dtype(column, skipna=True) == "string":
                self.notices.note("Text, read as numbers.", position)
        else:
            self.categories[position] = levels = cells.learn_levels(column, weight)
            if len(levels) > 1:
                codes = self._codes(position, column, quiet=True)
                is_known = ~np.isnan(codes)
                self.fill[position] = np.bincount(
                    codes[is_known].astype(int), weight[is_known]
                ).argmax()
                self.notices.note(f"A category; effects are against {levels[0]!r}.", position)

    def read(self, X: Any, owner: str) -> Any:
        """Check new rows, and return their `numbers`. `owner` names the estimator in errors."""
        values = self.numbers(self.align(as_table(X), owner), quiet=False)
        if surprises := [self.names[j] for j in self._gaps(values) if j not in self.flagged]:
            warn(
                f"Missing cells in {listing(surprises, show=repr)}, which had none in training, "
                "are taken to be the training mean, or a category's commonest level."
            )
        return values

    def expand(self, X: Any, *, sparse: bool = False) -> Any:
        """Return the terms of some rows of the table that was studied, or of their `numbers`."""
        values = filled = self.numbers(X)
        is_sparse, has_gaps = scipy.sparse.issparse(values), bool(self._gaps(values))
        is_limited = self.shapes is not None or len(self.held)
        if has_gaps or is_limited:
            filled = values.astype(float if is_limited else values.dtype)
            data, places = (filled.data, filled.indices) if is_sparse else (filled, slice(None))
            np.copyto(data, self.fill[places], where=np.isnan(data), casting="same_kind")
            if is_limited:
                data.clip(*self.limits()[:, places], out=data)
        return self.terms.values(filled, values, sparse or is_sparse)

    def align(self, X: Any, owner: str) -> Any:
        """Return new rows with their columns in the order of the fit."""
        if isinstance(X, pd.DataFrame) and self.labels is not None:
            needed = [name for j, name in enumerate(self.labels) if j not in self.ignored]
            if absent := [name for name in needed if name not in X.columns]:
                listed = listing(absent, show=repr)
                raise ValueError(f"X lacks columns that {owner} was fitted on: {listed}.")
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

    def numbers(self, X: Any, quiet: bool = True) -> Any:
        """Return one number for each cell, where a category's is its level's position."""
        values = self._as_read(X, quiet)
        values = values.copy() if self.usual else values
        for j, usual in self.usual.items():
            column = dense(values[:, [j]])
            is_extreme = usual.excludes(column) & np.isfinite(column)
            if is_extreme.any() and not quiet:
                found = f"Column {self.names[j]!r} has {described(column[is_extreme])}."
                warn(f"{found} As in training, the median stands in.")
            column[is_extreme] = np.nan if usual.is_frequent else usual.median
            if scipy.sparse.issparse(values):
                parts = values[:, :j], scipy.sparse.csr_array(column), values[:, j + 1 :]
                values = scipy.sparse.hstack(parts, format="csr")
            else:
                values[:, [j]] = column
        return values

    def _as_read(self, X: Any, quiet: bool) -> Any:
        if not isinstance(X, pd.DataFrame):
            if self.ignored and scipy.sparse.issparse(X):
                return X @ scipy.sparse.diags_array(1.0 - np.isin(range(self.size), self.ignored))
            return np.where(np.isin(range(self.size), self.ignored), 0, X) if self.ignored else X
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
                values[:, position] = cells.as_days(X.iloc[:, position], position in self.day_first)
            elif position not in self.ignored:
                values[:, position] = cells.as_numbers(X.iloc[:, position])
        return values

    def _codes(self, position: int, column: pd.Series, quiet: bool) -> np.ndarray:
        codes, labels = cells.as_levels(column)
        found = cells.match_labels(labels, self.categories[position])
        unseen = [label for label, code in zip(labels, found, strict=True) if code < 0]
        usual = int(self.fill[position])
        if unseen and not quiet:
            warn(
                f"Column {column.name!r} has levels that training did not: "
                f"{listing(unseen, show=repr)}. They count as its commonest, "
                f"{listing(self.categories[position][usual : usual + 1], show=repr)}. If its "
                "levels are clusters, such as people, pass it to random_effects."
            )
        return np.append(np.where(found < 0, usual, found), np.nan)[codes]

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
