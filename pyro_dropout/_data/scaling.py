"""Each column's mean, spread and range, gathered a block of rows at a time."""

import numpy as np
import torch

from pyro_dropout._data.workers import Workers


class ColumnStatistics:
    """Weighted sums, merged by the update of Chan, Golub & LeVeque, which loses no digits.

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

    def add(self, block: np.ndarray, weight: np.ndarray | None = None) -> None:
        """Take in some rows. Those of weight 0 have no say."""
        if weight is None:
            weight = np.ones(len(block))
        elif not weight.all():
            block, weight = block[weight > 0], weight[weight > 0]
        if not len(block):
            return
        low, high = block.min(0).astype(float), block.max(0).astype(float)
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        unit = np.maximum(np.maximum(high, -low), np.finfo(float).tiny)
        total, values = weight.sum(), block / unit
        rough = weight.astype(np.float32)  # These two only choose a scale.
        nonzero = rough @ (block != 0).astype(np.float32) / total
        size = rough @ np.abs(values, dtype=np.float32) / total
        mean = weight @ values / total
        values -= mean
        root = unit * np.sqrt(weight @ np.square(values, out=values))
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
