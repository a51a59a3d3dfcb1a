"""What every input matrix offers."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor


class Design(ABC):
    """A matrix X of inputs, which keeps its elementwise square between evaluations.

    Products run in X's own precision and return in their argument's, so float32 inputs can
    serve float64 parameters: the passes over X are the cost, and the sums stay accurate.
    """

    shape: tuple[int, ...]
    device: torch.device

    #: Set on a part of a data set, so that every part sees the whole's value of `mean_square`.
    whole_mean_square: float | None = None

    _squares: tuple[Tensor, Tensor] | None = None

    def __len__(self) -> int:
        return self.shape[-2]

    @abstractmethod
    def times(self, weights: Tensor) -> Tensor:
        """X @ weights: ``(..., p, k)`` to ``(..., n, k)``."""

    @abstractmethod
    def squares_times(self, weights: Tensor) -> Tensor:
        """X**2 @ weights: ``(..., p, k)`` to ``(..., n, k)``."""

    @abstractmethod
    def transpose_times(self, rows: Tensor, *, squared: bool = False) -> Tensor:
        """X.T @ rows, or that of X**2: ``(n, k)`` to ``(p, k)``. It is not differentiable."""

    @abstractmethod
    def group_products(self, columns: Tensor, groups: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """Return the sum over groups g of (X_g @ a_g) * (X_g @ b_g), shaped ``(..., n, k)``.

        `columns` lists the columns that take part and `groups` numbers their groups from 0.
        `a` and `b` are ``(..., len(columns), k)``.
        """

    @abstractmethod
    def columns(self, index: Tensor) -> Tensor:
        """Return some columns, dense."""

    @abstractmethod
    def to(self, device: torch.device) -> "Design":
        """Return the same matrix on a device."""

    @abstractmethod
    def _take(self, index: Tensor | slice) -> "Design": ...

    @abstractmethod
    def first_bad_cell(self) -> tuple[int, int] | None:
        """Return the row and column of a NaN or an infinity, if there is one."""

    def rows(self, index: Tensor | slice) -> "Design":
        """Return some rows."""
        return self._take(index)

    @abstractmethod
    def leading(self, count: int) -> "Design":
        """Return the first so many columns."""

    def sample(self, rows: np.ndarray, index: Tensor) -> Tensor:
        """Return some columns in some rising rows, dense, in one pass."""
        step = max(2**21 // max(len(index), 1), 1)
        picks = np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1)
        runs = ((self.rows(slice(int(own[0]), int(own[-1]) + 1)), own - own[0]) for own in picks)
        return torch.cat([run.columns(index)[own] for run, own in runs])

    def cross_products(self, index: Tensor, row_weight: Tensor) -> Tensor:
        """Return X.T @ (weight * X[:, index]), in one pass and with few rows' columns at a time."""
        step = max(2**21 // max(len(index), 1), 1)
        if len(self) <= step:
            return self.transpose_times(self.columns(index) * row_weight[:, None])
        spans = [slice(start, start + step) for start in range(0, len(self), step)]
        terms = (self.rows(span).cross_products(index, row_weight[span]) for span in spans)
        return sum(terms, next(terms))

    def mean_square(self, row_weight: Tensor | None = None) -> float:
        """Return the mean of weight * x**2 over all cells."""
        if self.whole_mean_square is not None:
            return self.whole_mean_square
        if not hasattr(self, "_row_squares"):
            ones = torch.ones(self.shape[-1], 1, dtype=torch.float64, device=self.device)
            with torch.no_grad():
                self._row_squares = self.squares_times(ones)[..., 0] / max(self.shape[-1], 1)
        squares = self._row_squares if row_weight is None else self._row_squares * row_weight
        return float(squares.mean())

    def column_squares(self, row_weight: Tensor | None = None) -> Tensor:
        """Return each column's sum of weight * x**2, shaped ``(p, 1)``."""
        ones = torch.ones(len(self), dtype=torch.float64, device=self.device)
        weight = ones if row_weight is None else ones * row_weight
        # Every fit asks several times, and each answer would cost a pass.
        if self._squares is None or not torch.equal(self._squares[0], weight):
            self._squares = weight, self.transpose_times(weight[:, None], squared=True).clamp(min=0)
        return self._squares[1]


def fold(weights: Tensor) -> Tensor:
    """Lay ``(..., p, k)`` out as rows of length p, so that all draws share one pass over X."""
    return weights.mT.reshape(math.prod(weights.shape[:-2]) * weights.shape[-1], weights.shape[-2])


def unfold(rows: Tensor, weights: Tensor) -> Tensor:
    """Undo `fold` on the product."""
    shape = (*weights.shape[:-2], weights.shape[-1], rows.shape[-1])
    return rows.reshape(shape).mT.to(weights.dtype)


def sum_by(values: Tensor, index: Tensor, size: int, dim: int) -> Tensor:
    """Add up the slices of `values` along `dim` that share an index."""
    shape = list(values.shape)
    shape[dim] = size
    return values.new_zeros(shape).index_add(dim, index, values)
