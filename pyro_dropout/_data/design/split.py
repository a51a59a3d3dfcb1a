"""Inputs that are never in one place: read a part at a time, or shared among workers."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._data.design.base import Design
from pyro_dropout._data.workers import Workers


class SplitDesign(Design):
    """Every product is one pass over this worker's parts, and then a sum over the workers.

    So all workers must ask for the same products in the same order. `fit` runs the model on each
    part in turn, and uses these products only to set up.
    """

    def times(self, weights: Tensor) -> Tensor:
        return self.stack(lambda part: part.times(weights))

    def squares_times(self, weights: Tensor) -> Tensor:
        return self.stack(lambda part: part.squares_times(weights))

    def group_products(self, columns: Tensor, groups: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return self.stack(lambda part: part.group_products(columns, groups, a, b))

    def columns(self, index: Tensor) -> Tensor:
        return self.stack(lambda part: part.columns(index))

    def transpose_times(self, rows: Tensor, *, squared: bool = False) -> Tensor:
        return self.total(lambda span, part: part.transpose_times(rows[span], squared=squared))

    def mean_square(self, row_weight: Tensor | None = None) -> float:
        return float(self.column_squares(row_weight).mean()) / len(self)


class SharedDesign(SplitDesign):
    """A matrix of which each worker holds, squares and multiplies its own rows.

    `take` makes any rows, without the other workers' help.
    """

    def __init__(
        self, take: Callable[[Tensor | slice], Design], n_rows: int, workers: Workers
    ) -> None:
        self.take, self.workers, self.shard = take, workers, workers.shard(n_rows)
        self.own = take(self.shard)
        self.shape, self.device = (n_rows, self.own.shape[1]), self.own.device

    def to(self, device: torch.device) -> Design:
        return self if device == self.device else self._after(lambda part: part.to(device))

    def leading(self, count: int) -> Design:
        return self._after(lambda part: part.leading(count))

    def _after(self, change: Callable[[Design], Design]) -> Design:
        return SharedDesign(lambda index: change(self.rows(index)), len(self), self.workers)

    def sample(self, rows: np.ndarray, index: Tensor) -> Tensor:
        return self.take(torch.tensor(rows)).columns(index)

    def rows(self, index: Tensor | slice) -> Design:
        if not isinstance(index, slice):
            return self.take(index)
        if index == self.shard:
            return self.own
        (start, stop, step), first = index.indices(len(self)), self.shard.start
        if first <= start and stop <= self.shard.stop:
            return self.own.rows(slice(start - first, stop - first, step))
        return self.take(index)

    def first_bad_cell(self) -> tuple[int, int] | None:
        (n_rows, width), cell = self.shape, self.own.first_bad_cell()
        place = n_rows * width if cell is None else (self.shard.start + cell[0]) * width + cell[1]
        row, column = divmod(-int(self.workers.max(torch.tensor(-place))), width)
        return (row, column) if row < n_rows else None
