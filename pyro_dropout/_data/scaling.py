"""Centres and scales, so that results do not depend on units, and the statistics behind them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch

from pyro_dropout._core.progress import advance
from pyro_dropout._data.workers import Workers, cut

#: So many cells stay in the processor's nearest cache between two operations.
_BLOCK_CELLS = 2**16

#: Sums take copies in double precision, of this many cells at a time.
_SUMMED_CELLS = 2**21


@dataclass(frozen=True)
class Scaling:
    """The map ``(values - centre) / scale``, by column. A scale of 0 marks a constant."""

    centre: np.ndarray
    scale: np.ndarray

    @property
    def varies(self) -> np.ndarray:
        return self.scale > 0

    @property
    def inverse(self) -> np.ndarray:
        return 1 / np.where(self.varies, self.scale, np.inf)

    def subset(self, columns: np.ndarray) -> "Scaling":
        return Scaling(self.centre[columns], self.scale[columns])

    def apply(self, values: np.ndarray, dtype: Any = np.float64, order: Any = "K") -> np.ndarray:
        """Standardise rows. A constant becomes 0."""
        centre, factor = self.centre, self.inverse
        is_single = values.dtype == dtype == np.float32
        if is_single and (abs(centre.astype(dtype) - centre) * factor < 1e-6).all():
            centre, factor = centre.astype(dtype), factor.astype(dtype)  # Twice as fast.
        scaled = np.empty_like(values, dtype, order)
        for rows in _blocks(values, _BLOCK_CELLS) if scaled.flags.c_contiguous else [slice(None)]:
            shifted = scaled[rows] if centre.dtype == dtype else None
            np.multiply(np.subtract(values[rows], centre, out=shifted), factor, out=scaled[rows])
        return scaled

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.centre


def varies(low: np.ndarray, high: np.ndarray, size: np.ndarray | None = None) -> np.ndarray:
    """Whether a range exceeds the rounding in numbers of this size, by default its own."""
    return high - low > 8 * np.finfo(float).eps * (np.maximum(high, -low) if size is None else size)


def weighted_quantile(values: np.ndarray, weight: np.ndarray, share: Any) -> Any:
    """Return the least value at or below which lies this share of the weight."""
    return np.quantile(values, share, weights=weight, method="inverted_cdf")[()]


def weighted_median(values: np.ndarray, weight: np.ndarray) -> float:
    low, high = (sign * weighted_quantile(sign * values, weight, 0.5) for sign in (1.0, -1.0))
    return (float(low) + float(high)) / 2


def _blocks(values: np.ndarray, cells: int) -> list[slice]:
    return cut(slice(0, len(values)), max(cells // max(values.shape[1], 1), 1))


class ColumnStatistics:
    """Weighted sums, gathered a block of rows at a time.

    They are merged by the update of Chan, Golub & LeVeque, which loses no digits.

    Attributes
    ----------
    mean, low, high : arrays
    nonzero, size : arrays
        The mean of x != 0, and that of |x|.
    """

    def __init__(self, n_columns: int) -> None:
        self.weight = 0.0
        self.mean, self.nonzero, self.size = self._means = np.zeros((3, n_columns))
        self.low, self.high = np.full(n_columns, np.inf), np.full(n_columns, -np.inf)
        self._root = np.zeros(n_columns)  # The root of the sum of squares, which cannot overflow.

    @property
    def deviation(self) -> np.ndarray:
        return self._root / self.weight**0.5

    def add(self, block: Any, weight: np.ndarray) -> None:
        """Take in some rows, dense or CSR. Those of weight 0 have no say."""
        advance("reading the table")
        if not weight.all():
            block, weight = block[weight > 0], weight[weight > 0]
        if scipy.sparse.issparse(block):
            return self._add(block, weight)
        for rows in _blocks(block, _SUMMED_CELLS):
            self._add(block[rows], weight[rows])

    def _add(self, block: Any, weight: np.ndarray) -> None:
        low, high = (dense(end).ravel().astype(float) for end in (block.min(0), block.max(0)))
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        # In units of the largest value, no square overflows or underflows.
        unit, total = np.maximum(np.maximum(high, -low), np.finfo(float).tiny), weight.sum()
        sums = _sparse_sums if scipy.sparse.issparse(block) else _dense_sums
        mean, variance, nonzero, size = sums(block, weight, unit)
        root = unit * np.sqrt(total * variance)
        shifts = np.stack([unit * mean, nonzero, unit * size]) - self._means
        share = total / (self.weight + total)
        self._root = np.hypot(np.hypot(self._root, root), (self.weight * share) ** 0.5 * shifts[0])
        self._means += share * shifts
        self.weight += total

    def merge(self, workers: Workers) -> None:
        """Take in the other workers' rows."""
        if workers.size == 1:
            return

        def total(values: np.ndarray) -> np.ndarray:
            return workers.sum(torch.tensor(values)).numpy()

        self.low, self.high = workers.max(torch.tensor(np.stack([-self.low, self.high]))).numpy()
        self.low = -self.low
        unit = np.maximum(np.maximum(self.high, -self.low), np.finfo(float).tiny)
        weight = float(total(np.array(self.weight)))
        means = total(self.weight / weight * self._means)
        root = np.hypot(self._root, self.weight**0.5 * (self.mean - means[0]))
        self._root = unit * np.sqrt(total((root / unit) ** 2))
        self._means[:], self.weight = means, weight


def dense(values: Any) -> np.ndarray:
    return values.toarray() if scipy.sparse.issparse(values) else values


def _dense_sums(x: np.ndarray, weight: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, ...]:
    values, total = x / unit, weight.sum()
    rough = weight.astype(np.float32)  # These two only choose a scale.
    nonzero = rough @ (x != 0).astype(np.float32) / total
    size = rough @ np.abs(values, dtype=np.float32) / total
    values -= (mean := weight @ values / total)
    return mean, weight @ np.square(values, out=values) / total, nonzero, size


def _sparse_sums(x: Any, weight: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, ...]:
    def total(values: np.ndarray) -> np.ndarray:
        return (
            weight @ scipy.sparse.csr_array((values, x.indices, x.indptr), x.shape) / weight.sum()
        )

    data = x.data / unit[x.indices]
    mean, size, nonzero = total(data), total(abs(data)), total(np.ones_like(data))
    data -= mean[x.indices]
    has_zeros = np.bincount(x.indices, minlength=x.shape[1]) < x.shape[0]
    variance = total(np.square(data, out=data)) + has_zeros * abs(1 - nonzero) * mean**2
    return mean, variance, nonzero, size
