"""What every input matrix offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

from pyro_dropout._core.progress import advance
from pyro_dropout._core.threads import threads_for
from pyro_dropout._data.workers import Workers

#: Where columns are copied, it is so many cells at a time.
_RUN_CELLS = 2**21


class Design(ABC):
    """A matrix X of inputs, which keeps its elementwise square between evaluations.

    Products run in X's own precision and return in their argument's, so float32 inputs can
    serve float64 parameters: the passes over X are the cost, and the sums stay accurate.
    """

    shape: tuple[int, ...]
    device: torch.device
    workers = Workers()

    #: The most rows to hold at once; None for all of this worker's.
    part_size: int | None = None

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
    def rows(self, index: Tensor | slice) -> "Design":
        """Return some rows."""

    @abstractmethod
    def first_bad_cell(self) -> tuple[int, int] | None:
        """Return the row and column of a NaN or an infinity, if there is one."""

    @abstractmethod
    def leading(self, count: int) -> "Design":
        """Return the first so many columns."""

    def sample(self, rows: np.ndarray, index: Tensor) -> Tensor:
        """Return some columns in some rising rows, dense, in one pass."""
        step = max(_RUN_CELLS // max(len(index), 1), 1)
        picks = np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1)
        runs = ((self.rows(slice(int(own[0]), int(own[-1]) + 1)), own - own[0]) for own in picks)
        return torch.cat([run.columns(index)[own] for run, own in runs])

    def parts(self, width: int = 0) -> Iterator[tuple[slice, "Design"]]:
        """Yield this worker's rows, so few at a time that `width` columns of them can be copied."""
        size = min(self.part_size or len(self), -(-_RUN_CELLS // width) if width else len(self))
        for span in self.workers.spans(len(self), size):
            advance()
            yield span, self.rows(span)

    def stack(self, function: Callable[["Design"], Tensor], width: int = 0) -> Tensor:
        """Join what `function` makes of each part, shaped ``(..., rows, k)``, into all rows."""
        whole = torch.empty(0)
        for span, part in self.parts(width):
            values = function(part)
            if values.requires_grad:  # Autograd would keep every part in memory.
                raise ValueError("Streamed or shared inputs can be trained on only by fit().")
            if not whole.numel():
                whole = values.new_zeros(*values.shape[:-2], len(self), values.shape[-1])
            whole[..., span, :] = values
        return self.workers.sum(whole)

    def total(self, function: Callable[[slice, "Design"], Tensor], width: int = 0) -> Tensor:
        """Add up what `function` makes of each part and its place."""
        terms = (function(span, part) for span, part in self.parts(width))
        return self.workers.sum(sum(terms, next(terms)).contiguous())

    def cross_products(self, index: Tensor, row_weight: Tensor) -> Tensor:
        """Return X.T @ (weight * X[:, index])."""
        return self.total(
            lambda span, part: part.transpose_times(part.columns(index) * row_weight[span, None]),
            len(index),
        )

    def gram(self, index: Tensor, row_weight: Tensor, some: Tensor | None = None) -> Tensor:
        """Return X[:, index].T @ (weight * X[:, index]), or `some` rows, in double precision."""
        root = row_weight.double().sqrt()[:, None]
        total = root.new_zeros(len(index if some is None else some), len(index))
        with threads_for(len(self) * total.numel() * (some is None)):
            for span, part in self.parts(len(index)):
                values = part.columns(index).double().mul_(root[span])
                if some is None:
                    add_gram(total, values)
                else:
                    total.addmm_(values[:, some].T, values)
        return self.workers.sum(mirrored(total) if some is None else total)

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


def add_gram(total: Tensor, values: Tensor) -> Tensor:
    """Add ``values.T @ values`` to a square's lower triangle, in half the time of a product."""
    if not (values.is_cpu and values.numel()):
        return total.addmm_(values.T, values)
    array, is_by_row = values.numpy(), values.is_contiguous()
    syrk = scipy.linalg.get_blas_funcs("syrk", [array])
    syrk(1, array.T if is_by_row else array, 1, total.numpy().T, not is_by_row, overwrite_c=True)
    return total


def mirrored(lower: Tensor) -> Tensor:
    """Fill a square's upper triangle from the lower, in place."""
    for start in range(0, len(lower), 128):  # A whole transpose would leave the cache.
        block, rest = slice(start, start + 128), slice(start + 128, None)
        lower[block, block] = lower[block, block].tril() + lower[block, block].tril(-1).T
        lower[block, rest] = lower[rest, block].T
    return lower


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
