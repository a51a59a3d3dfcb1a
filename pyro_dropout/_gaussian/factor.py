"""Factors of a sparse precision. The largest grouping comes first, and so little fills in."""

from functools import cached_property
from typing import Any

import numpy as np
import qdldl
import scipy.sparse
from scipy.linalg import lapack

from pyro_dropout._gaussian.solve import inverse_root

#: Clusters and a drift make a band at most so wide. The rest is a border, dense if within so many
#: columns or cells. That is some five times as fast as a sparse factor.
_WIDEST_BAND, _MOST_BORDER, _MOST_CELLS = 3, 100, 1_000_000

_FEW_UNITS = 10

#: LAPACK solves for one column after another. For more than so many, whole rows are quicker.
_WIDE = 300


class Pattern:
    """The `places` ``(2, m)`` of a symmetric matrix's entries. Those that repeat are added up."""

    def __init__(self, places: Any, size: int) -> None:
        self.places, self.size, (row, column) = places, size, np.asarray(places, dtype=int)
        self.lead = lead = int(row[row - column > _WIDEST_BAND].min(initial=size))
        self.in_band, self.in_border = (row < lead) & (row >= column), row >= lead
        self.width = 1 + int((row - column)[self.in_band].max(initial=0))
        self.band = (column * self.width + row - column)[self.in_band]
        self.border = ((row - lead) * size + column)[self.in_border]
        # In a panel, each unit's effects meet its own run of the band, and most cells stay empty.
        runs, rest = lead - len(np.unique(row[self.in_band & (row > column)])), size - lead
        is_small = rest <= _MOST_BORDER or rest * size <= _MOST_CELLS
        self.is_dense = is_small and not (self.width > 1 and _FEW_UNITS < runs <= rest)
        self._solver: Any = None

    def factorised(self, values: np.ndarray) -> "Bordered | Sparse":
        """The factor serves until the next call."""
        size, lead, rest = self.size, self.lead, self.size - self.lead
        if self.is_dense:
            band = np.bincount(self.band, values[self.in_band], lead * self.width)
            border = np.bincount(self.border, values[self.in_border], rest * size)
            try:
                return Bordered(band.reshape(lead, -1).T, border.reshape(rest, size).T)
            except np.linalg.LinAlgError:  # Far from their peak, cut points curve the wrong way.
                pass
        is_upper, slots, upper = self._upper
        upper.data = np.bincount(slots, values[is_upper])
        if self._solver:
            self._solver.update(upper, upper=True)
        else:
            self._solver = qdldl.Solver(upper, upper=True)
        return Sparse(self._solver)

    @cached_property
    def _upper(self) -> tuple[np.ndarray, np.ndarray, Any]:
        """Which entries are in the upper triangle, their slots there, and a matrix to hold it."""
        size, (row, column) = self.size, np.asarray(self.places, dtype=int)
        keys, slots = np.unique((column * size + row)[row <= column], return_inverse=True)
        entries = np.ones(len(keys)), (keys % size, keys // size)
        return row <= column, slots, scipy.sparse.csc_matrix(entries, (size, size))


class Bordered:
    """Cholesky's factor of a `band`, stored as LAPACK's lower one, and some last columns."""

    def __init__(self, band: np.ndarray, border: np.ndarray) -> None:
        factor, fault = lapack.dpbtrf(band, lower=1)
        if fault:
            raise np.linalg.LinAlgError
        self.scale, self.unit, self.lead = factor[:1].T, factor / factor[0], factor.shape[1]
        self.side = self._along(border[: self.lead]) / self.scale
        self.corner = inverse_root(border[self.lead :] - self.side.T @ self.side)
        self.log_det = 2 * (np.log(self.scale).sum() - np.log(self.corner.diagonal()).sum())

    def _along(self, values: np.ndarray, trans: str = "N") -> np.ndarray:
        if len(self.unit) == 1 or not values.size:
            return values
        if len(self.unit) == 2 and trans == "N" and values.shape[1] > _WIDE:
            values = values.copy()
            for before, row, factor in zip(values, values[1:], self.unit[1].tolist(), strict=False):
                row -= factor * before
            return values
        return lapack.dtbtrs(self.unit, values, "L", trans, "U")[0]

    def halves(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a and b, for which ``a.T @ b`` is ``values.T @ solve(values)``."""
        half = np.empty_like(values)
        first = np.divide(self._along(values[: self.lead]), self.scale, out=half[: self.lead])
        half[self.lead :] = self.corner @ (values[self.lead :] - self.side.T @ first)
        return half, half

    def solve(self, values: np.ndarray) -> np.ndarray:
        half = self.halves(values.reshape(len(values), -1))[0]
        last = self.corner.T @ half[self.lead :]
        first = self._along((half[: self.lead] - self.side @ last) / self.scale, "T")
        return np.vstack([first, last]).reshape(values.shape)


class Sparse:
    """The same for any pattern, by QDLDL."""

    def __init__(self, solver: Any) -> None:
        self.solver = solver

    @property
    def log_det(self) -> float:
        return np.log(abs(self.solver.factors()[1])).sum()

    def halves(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values, self.solve(values)

    def solve(self, values: np.ndarray) -> np.ndarray:
        columns = values.reshape(len(values), -1).T
        return np.reshape([self.solver.solve(own) for own in columns], values.T.shape).T
