"""Inputs held as a SciPy sparse matrix, centred without filling it in."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyro_dropout._data.design.base import Design, fold, sum_by, unfold


class SparseDesign(Design):
    """The matrix ``stored - centre``, where `centre` is one number per column.

    Its square is ``stored * (stored - 2 centre) + centre**2``, whose first term is as sparse as
    `stored`. Each matrix is kept beside its transpose, since torch's own backward pass through
    a CSR product is many times slower.
    """

    def __init__(
        self, stored: Any, centre: np.ndarray | None = None, device: str | torch.device = "cpu"
    ) -> None:
        dtype = np.float32 if stored.dtype == np.float32 else np.float64
        self.stored = scipy.sparse.csr_array(stored, dtype=dtype)
        if not self.stored.has_canonical_format:
            self.stored = self.stored.copy()
            self.stored.sum_duplicates()
        self.shape = self.stored.shape
        self.device = torch.device(device)
        self.centre = np.zeros(self.shape[1]) if centre is None else centre
        self._centre = torch.tensor(self.centre, device=self.device)
        self._slots: dict[bytes, tuple[Tensor, ...]] = {}

    @cached_property
    def _matrices(self) -> tuple[Tensor, Tensor]:
        return self._with_squares(self.stored, self.centre[self.stored.indices])

    @cached_property
    def _transposes(self) -> tuple[Tensor, Tensor]:
        flipped = self.stored.T.tocsr()
        return self._with_squares(flipped, np.repeat(self.centre, np.diff(flipped.indptr)))

    def _with_squares(self, matrix: Any, centres: np.ndarray) -> tuple[Tensor, Tensor]:
        centres *= -2
        centres += matrix.data
        centres *= matrix.data
        index = np.int32 if max(matrix.nnz, *matrix.shape) < 2**31 else np.int64
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
            starts, columns = (
                self._tensor(part, index) for part in (matrix.indptr, matrix.indices)
            )
            values, squares = (
                torch.sparse_csr_tensor(
                    starts,
                    columns,
                    self._tensor(data, matrix.dtype),
                    matrix.shape,
                    device=self.device,
                )
                for data in (matrix.data, centres)
            )
        return values, squares

    def _tensor(self, values: np.ndarray, dtype: Any) -> Tensor:
        return torch.from_numpy(np.require(values, dtype, ["C", "W"])).to(self.device)

    def _product(self, weights: Tensor, squared: bool) -> Tensor:
        rows = fold(weights)
        product = _Product.apply(rows, self, squared)
        return unfold(product + (rows @ self._shift(squared).to(rows.dtype))[:, None], weights)

    def _shift(self, squared: bool) -> Tensor:
        return self._centre**2 if squared else -self._centre

    def times(self, weights: Tensor) -> Tensor:
        return self._product(weights, squared=False)

    def squares_times(self, weights: Tensor) -> Tensor:
        return self._product(weights, squared=True)

    def transpose_times(self, rows: Tensor, *, squared: bool = False) -> Tensor:
        product = _multiply(self._transposes[squared], rows.T).T
        return product + torch.outer(self._shift(squared).to(rows.dtype), rows.sum(0))

    def group_products(self, columns: Tensor, groups: Tensor, a: Tensor, b: Tensor) -> Tensor:
        values, column, slot, slot_row, slot_group = self._group_slots(columns, groups)
        centre, size = self._centre[columns, None].to(a.dtype), int(groups.max()) + 1
        sum_a, sum_b = (
            sum_by(values[:, None].to(w.dtype) * w[..., column, :], slot, len(slot_row), -2)
            for w in (a, b)
        )
        # Where a row has no entry in a group, the group's sum is minus its centre.
        base_a, base_b = (sum_by(centre * w, groups, size, -2) for w in (a, b))
        at_a, at_b = base_a[..., slot_group, :], base_b[..., slot_group, :]
        change = (sum_a - at_a) * (sum_b - at_b) - at_a * at_b
        return sum_by(change, slot_row, len(self), -2) + (base_a * base_b).sum(-2, keepdim=True)

    def _group_slots(self, columns: Tensor, groups: Tensor) -> tuple[Tensor, ...]:
        """List the grouped columns' entries, each with its slot: its pair of row and group."""
        index, group = columns.cpu().numpy(), groups.cpu().numpy()
        key = index.tobytes() + group.tobytes()
        if key not in self._slots:
            entries, size = self.stored[:, index].tocoo(), group.max() + 1
            pairs, slot = np.unique(
                entries.row.astype(np.int64) * size + group[entries.col], return_inverse=True
            )
            parts = (entries.col, slot, pairs // size, pairs % size)
            self._slots[key] = (
                self._tensor(entries.data, entries.dtype),
                *(self._tensor(part, np.int64) for part in parts),
            )
        return self._slots[key]

    def columns(self, index: Tensor) -> Tensor:
        chosen = index.cpu().numpy()
        return self._tensor(self.stored[:, chosen].toarray() - self.centre[chosen], np.float64)

    def gram(self, index: Tensor, row_weight: Tensor, some: Tensor | None = None) -> Tensor:
        chosen, weight = index.cpu().numpy(), row_weight.double().cpu().numpy()
        stored, centre = self.stored[:, chosen].astype(float), self.centre[chosen]
        product = (stored.T @ (scipy.sparse.diags_array(weight) @ stored)).toarray()
        half = weight @ stored - weight.sum() / 2 * centre
        product -= np.column_stack([half, centre]) @ np.stack([centre, half])
        return self._tensor(product, np.float64)[slice(None) if some is None else some]

    def leading(self, count: int) -> Design:
        return SparseDesign(self.stored[:, :count], self.centre[:count], self.device)

    def to(self, device: torch.device) -> Design:
        return self if device == self.device else SparseDesign(self.stored, self.centre, device)

    def rows(self, index: Tensor | slice) -> Design:
        rows = index if isinstance(index, slice) else index.cpu().numpy()
        return SparseDesign(self.stored[rows], self.centre, self.device)

    def first_bad_cell(self) -> tuple[int, int] | None:
        bad = np.flatnonzero(~np.isfinite(self.stored.data))
        if not len(bad):
            return None
        row = np.searchsorted(self.stored.indptr, bad[0], side="right") - 1
        return int(row), int(self.stored.indices[bad[0]])


def _multiply(matrix: Tensor, rows: Tensor) -> Tensor:
    """Apply a CSR matrix to each of `rows`."""
    vectors = rows.to(matrix.dtype)
    if len(rows) == 1:
        return matrix.mv(vectors[0].contiguous())[None].to(rows.dtype)
    return (matrix @ vectors.T.contiguous()).T.to(rows.dtype)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, design: SparseDesign, squared: bool) -> Tensor:
        ctx.design, ctx.squared = design, squared
        return _multiply(design._matrices[squared], rows)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _multiply(ctx.design._transposes[ctx.squared], gradients[0]), None, None
