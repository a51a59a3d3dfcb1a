"""Inputs that are never in one place: read a part at a time, or shared among workers."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._data.design.base import Design
from pyro_dropout._data.design.dense import DenseDesign
from pyro_dropout._data.workers import Workers

#: A part and its square stay in the processor's cache for all four products.
PART_CELLS = 2**21

#: A matrix in memory keeps its squares up to so many parts.
MOST_SQUARED = 16


def part_size(n_columns: int) -> int:
    return min(max(PART_CELLS // n_columns, 64), 2**15)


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


class PartedDesign(SplitDesign):
    """A long matrix in memory. Each part is squared while it is in the processor's cache."""

    def __init__(self, values: Tensor) -> None:
        self.whole, self.part_size = DenseDesign(values), part_size(values.shape[1])
        self.shape, self.device = self.whole.shape, values.device

    def to(self, device: torch.device) -> Design:
        return self if device == self.device else self.whole.to(device)

    def leading(self, count: int) -> Design:
        return held(self.whole.values[:, :count])

    def columns(self, index: Tensor) -> Tensor:
        return self.whole.columns(index)

    def rows(self, index: Tensor | slice) -> Design:
        return (
            held(self.whole.values[index]) if isinstance(index, slice) else self.whole.rows(index)
        )

    def first_bad_cell(self) -> tuple[int, int] | None:
        return self.whole.first_bad_cell()


def held(values: Tensor) -> Design:
    """Wrap rows in memory. A long table does without its squares, which would double it."""
    is_long = len(values) > max(MOST_SQUARED * part_size(values.shape[1]), values.shape[1])
    return PartedDesign(values) if is_long else DenseDesign(values)


class SharedDesign(SplitDesign):
    """A matrix of which each worker holds, squares and multiplies its own rows.

    `take` makes any rows, without the other workers' help.
    """

    def __init__(
        self, take: Callable[[Tensor | slice], Design], n_rows: int, workers: Workers
    ) -> None:
        self.take, self.workers, self.shard = take, workers, workers.shard(n_rows)
        self.own = take(self.shard)
        self.part_size = self.own.part_size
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
        if not isinstance(index, slice):  # A minibatch needs gradients, so it is in one piece.
            batch = self.take(index)
            return batch.whole if isinstance(batch, PartedDesign) else batch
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
