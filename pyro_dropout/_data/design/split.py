"""Inputs that are never in one place: read a part at a time, or shared among workers."""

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
    """A matrix that every worker can see, and of which each squares and multiplies its own rows."""

    def __init__(self, whole: Design, workers: Workers) -> None:
        self.whole, self.workers = whole, workers
        self.shape, self.device = whole.shape, whole.device
        self.own = whole.rows(workers.shard(len(whole)))

    def to(self, device: torch.device) -> Design:
        return self if device == self.device else SharedDesign(self.whole.to(device), self.workers)

    def leading(self, count: int) -> Design:
        return SharedDesign(self.whole.leading(count), self.workers)

    def columns(self, index: Tensor) -> Tensor:
        return self.whole.columns(index)

    def _take(self, index: Tensor | slice) -> Design:
        is_own = isinstance(index, slice) and index == self.workers.shard(len(self))
        return self.own if is_own else self.whole.rows(index)

    def first_bad_cell(self) -> tuple[int, int] | None:
        return self.whole.first_bad_cell()
