"""Inputs held as a tensor."""

from functools import cached_property

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyro_dropout._data.design.base import Design, fold, sum_by, unfold

#: Small groups, such as a column and its flag for gaps, keep their columns' products in memory.
_PAIRS_PER_COLUMN = 2

#: Groups this wide on average, such as curves, are multiplied one at a time.
_LEAST_RUN = 8

#: One such product takes as long to start as a scatter of so many cells takes in all.
_CELLS_PER_RUN = 4000


class DenseDesign(Design):
    """A tensor shaped ``(..., n, p)``. It may be a hidden layer's output, with a gradient."""

    def __init__(self, values: Tensor) -> None:
        self.values = values
        self.shape = tuple(values.shape)
        self.device = values.device
        self._by_pair: dict[tuple[int, ...], tuple[Tensor, Tensor, Tensor]] = {}

    @cached_property
    def squares(self) -> Tensor:
        return self.values * self.values

    def times(self, weights: Tensor) -> Tensor:
        return _product(self.values, weights)

    def squares_times(self, weights: Tensor) -> Tensor:
        return _product(self.squares, weights)

    def transpose_times(self, rows: Tensor, *, squared: bool = False) -> Tensor:
        matrix = self.squares if squared else self.values
        return unfold(fold(rows).to(matrix.dtype) @ matrix, rows)

    def group_products(self, columns: Tensor, groups: Tensor, a: Tensor, b: Tensor) -> Tensor:
        sizes = torch.bincount(groups)
        size, n_columns = len(sizes), self.shape[-1]
        if int((sizes * (sizes + 1)).sum()) <= 2 * _PAIRS_PER_COLUMN * n_columns:
            i, j, pairs = self._pairs(columns, groups)
            return _product(pairs, a[..., i, :] * b[..., j, :] + a[..., j, :] * b[..., i, :])
        runs = _runs(columns, groups)
        if len(columns) > _LEAST_RUN * max(size, len(runs) / 2):
            return self._by_runs(runs, a, b)
        if n_columns * size <= 100 * len(columns):
            # A product with block-diagonal weights is mostly zeros, and still beats a scatter.
            places = columns * size + groups
            left, right = (
                self.times(
                    sum_by(w, places, n_columns * size, -2).unflatten(-2, (-1, size)).flatten(-2)
                )
                for w in (a, b)
            )
            return (left * right).unflatten(-1, (size, -1)).sum(-2)
        if self.shape[-2] * len(columns) > _CELLS_PER_RUN * len(runs):
            return self._by_runs(runs, a, b)
        x = self.values[..., columns, None].to(a.dtype)
        left, right = (sum_by(x * w.unsqueeze(-3), groups, size, -2) for w in (a, b))
        return (left * right).sum(-2)

    def _by_runs(self, runs: list[tuple[int, int, int]], a: Tensor, b: Tensor) -> Tensor:
        both, total = torch.cat(torch.broadcast_tensors(a, b), -1), a.new_zeros(())
        parts = both.split([size for _, size, _ in runs], -2)
        sums: dict[int, Tensor] = {}
        for (start, size, group), own in zip(runs, parts, strict=True):
            product = _product(self.values[..., start : start + size], own)
            sums[group] = sums[group] + product if group in sums else product
        for left, right in (product.chunk(2, -1) for product in sums.values()):
            total = total + left * right
        return total

    def _pairs(self, columns: Tensor, groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the pairs i <= j within groups, and their columns' products, halved for i = j."""
        key = (*columns.tolist(), *groups.tolist())
        if key not in self._by_pair:
            member = scipy.sparse.csr_array(
                (np.ones(len(groups)), (range(len(groups)), groups.tolist()))
            )
            together = scipy.sparse.triu(member @ member.T, format="coo")
            i, j = (columns.new_tensor(index) for index in (together.row, together.col))
            products = self.values[..., columns[i]] * self.values[..., columns[j]]
            self._by_pair = {key: (i, j, products * (1 - 0.5 * (i == j)))}
        return self._by_pair[key]

    def columns(self, index: Tensor) -> Tensor:
        if self.values.stride(-2) == 1:  # Stored by column.
            return self.values.mT.index_select(-2, index).mT
        return self.values.index_select(-1, index)

    def leading(self, count: int) -> Design:
        return DenseDesign(self.values[..., :count])

    def to(self, device: torch.device) -> Design:
        return self if device == self.device else type(self)(self.values.to(device))

    def rows(self, index: Tensor | slice) -> Design:
        part = DenseDesign(self.values[index])
        if isinstance(index, slice) and "squares" in vars(self):
            part.squares = self.squares[index]
        return part

    def first_bad_cell(self) -> tuple[int, int] | None:
        if self.values.sum().isfinite():  # One pass and no allocation, when all is well.
            return None
        bad = torch.nonzero(~self.values.isfinite())
        return (int(bad[0, -2]), int(bad[0, -1])) if len(bad) else None


def _runs(columns: Tensor, groups: Tensor) -> list[tuple[int, int, int]]:
    """Return each run of neighbours in one group: start, size and group."""
    index, group = np.array(columns.tolist()), np.array(groups.tolist())
    firsts = np.append(0, np.flatnonzero((np.diff(index) != 1) | (np.diff(group) != 0)) + 1)
    runs = np.column_stack([index[firsts], np.diff(firsts, append=len(index)), group[firsts]])
    return list(map(tuple, runs.tolist()))


def _product(matrix: Tensor, weights: Tensor) -> Tensor:
    if matrix.dim() > 2 or (weights.dim() == 2 and weights.shape[-1] >= 32):
        return (matrix @ weights.to(matrix.dtype)).to(weights.dtype)
    # With few columns of weights, BLAS is up to seven times faster when they are the left factor.
    return unfold(fold(weights).to(matrix.dtype) @ matrix.T, weights)
