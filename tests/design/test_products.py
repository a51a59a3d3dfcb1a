"""Every kind of design multiplies as the plain matrix does."""

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyro_dropout._data.design import DenseDesign, SparseDesign, StreamedDesign
from pyro_dropout._data.design.sources import ArraySource


def streamed(stored, centre):
    design = StreamedDesign(ArraySource(stored), lambda block: block - centre, len(centre))
    design.part_size = 3
    return design


KINDS = {
    "dense": lambda stored, centre: DenseDesign(torch.tensor(stored - centre)),
    "sparse": lambda stored, centre: SparseDesign(scipy.sparse.csr_array(stored), centre),
    "streamed": streamed,
}


def make(kind, n_rows, n_columns):
    generator = np.random.default_rng(n_rows)
    stored = generator.normal(size=(n_rows, n_columns)).clip(min=0)
    centre = generator.normal(size=n_columns)
    return KINDS[kind](stored, centre), torch.tensor(stored - centre)


@pytest.mark.parametrize("kind", KINDS)
@given(st.integers(1, 8), st.integers(1, 5), st.sampled_from([1, 2, 40]), st.booleans())
def test_products(kind, n_rows, n_columns, width, batched):
    design, x = make(kind, n_rows, n_columns)
    a, b = torch.randn(2, *[2] * batched, n_columns, width, dtype=torch.float64)
    rows = torch.rand(n_rows, width, dtype=torch.float64)
    assert_close(design.times(a), x @ a)
    assert_close(design.squares_times(a), x**2 @ a)
    assert_close(design.transpose_times(rows), x.T @ rows)
    assert_close(design.column_squares(rows[:, 0]), x.T**2 @ rows[:, :1])
    assert design.mean_square() == pytest.approx(float((x**2).mean()))
    columns = torch.arange(n_columns)
    members = [columns % 2 == group for group in (0, 1)]
    expected = sum((x[:, j] @ a[..., j, :]) * (x[:, j] @ b[..., j, :]) for j in members)
    assert_close(design.group_products(columns, columns % 2, a, b), expected)
    assert_close(design.rows(slice(0, 1)).columns(columns), x[:1])


@pytest.mark.parametrize("product", ["times", "squares_times"])
@pytest.mark.parametrize("width", [1, 3])
def test_the_sparse_gradient(product, width):
    design, _ = make("sparse", 6, 4)
    weights = torch.randn(4, width, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(getattr(design, product), weights)


@pytest.mark.parametrize(("n_columns", "size"), [(12, 2), (12, 6), (660, 6)])
def test_each_way_to_multiply_dense_groups(n_columns, size):
    design, x = make("dense", 4, n_columns + 1)
    columns, groups = torch.randperm(n_columns), torch.arange(n_columns) % (n_columns // size)
    a, b = torch.randn(2, 2, n_columns, 3, dtype=torch.float64)
    members = [groups == group for group in groups.unique()]
    expected = sum((x[:, columns[j]] @ a[:, j]) * (x[:, columns[j]] @ b[0, j]) for j in members)
    assert_close(design.group_products(columns, groups, a, b[0]), expected)
