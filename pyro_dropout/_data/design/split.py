"""Inputs that are never in one place: read a part at a time, or shared among workers."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from pyro_dropout._data.design.base import Design
from pyro_dropout._data.workers import Workers


class SplitDesign(Design):
    """Every product is one pass over this worker's parts, and then a sum over the workers.

    So all workers must ask for the same products in the same order. `fit` runs the model on each
    part in turn, and uses these products only to set up.
    """

    workers = Workers()
    #: The most rows to hold at once; None for all of this worker's.
    part_size: int | None = None

    def parts(self) -> Iterator[tuple[slice, Design]]:
        """Yield this worker's rows."""
        for span in self.workers.spans(len(self), self.part_size):
            yield span, self._take(span)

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

    def cross_products(self, index: Tensor, row_weight: Tensor) -> Tensor:
        return self.total(lambda span, part: part.cross_products(index, row_weight[span]))

    def stack(self, function: Callable[[Design], Tensor]) -> Tensor:
        """Join what `function` makes of each part, shaped ``(..., rows, k)``, into all rows."""
        whole = torch.empty(0)
        for span, part in self.parts():
            values = function(part)
            if values.requires_grad:  # Autograd would keep every part in memory.
                raise ValueError("Streamed or shared inputs can be trained on only by fit().")
            if not whole.numel():
                whole = values.new_zeros(*values.shape[:-2], len(self), values.shape[-1])
            whole[..., span, :] = values
        return self.workers.sum(whole)

    def total(self, function: Callable[[slice, Design], Tensor]) -> Tensor:
        """Add up what `function` makes of each part and its place."""
        terms = (function(span, part) for span, part in self.parts())
        return self.workers.sum(sum(terms, next(terms)).contiguous())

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

    def _take(self, index: Tensor | slice) -> Design:
        is_own = isinstance(index, slice) and index == self.workers.shard(len(self))
        return self.own if is_own else self.whole.rows(index)

    def first_bad_cell(self) -> tuple[int, int] | None:
        return self.whole.first_bad_cell()
