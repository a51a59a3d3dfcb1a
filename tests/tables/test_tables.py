import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from pyro_dropout._data.scaling import ColumnStatistics, weighted_median
from pyro_dropout._encoding.rows import merge_rows
from pyro_dropout._encoding.scaling import UsedTerms

TABLES = arrays(float, (12, 3), elements=st.sampled_from([0.0, -0.0, 1.0, 2.0, -3.5]))
WEIGHTS = arrays(float, 12, elements=st.integers(1, 4))


def learn(x, weight):
    statistics = ColumnStatistics(x.shape[1])
    statistics.add(x, weight)
    return UsedTerms.learn(statistics, True, np.full(x.shape[1], -1))


@given(TABLES, WEIGHTS, st.permutations(range(12)))
def test_canonical_rows_are_the_distinct_ones_in_one_order(x, weight, order):
    y = x[:, :1] > 0
    rows, totals, _ = merge_rows(x, y, weight, 1)
    assert len(rows) == len(np.unique(x + 0.0, axis=0))
    given = np.array([weight[(x == row).all(1)].sum() for row in x[rows]])
    assert_allclose(totals / totals.sum(), given / given.sum())
    shuffled = merge_rows(scipy.sparse.csr_array(x[order]), y[order], weight[order], 1)[0]
    assert_array_equal(x[order][shuffled], x[rows])


@given(TABLES, WEIGHTS, st.sampled_from([0, 1e6]))
def test_scaling_agrees_across_storage_and_with_numpy(x, weight, shift):
    x = x + np.array([shift, 0, 0])
    dense, sparse = (learn(form, weight) for form in (x, scipy.sparse.csr_array(x)))
    repeated = x.repeat(weight.astype(int), axis=0)
    assert_array_equal(dense.index, np.flatnonzero(np.ptp(x, axis=0)))
    assert_allclose(dense.deviation, repeated.std(0)[dense.index], rtol=1e-7)
    design = sparse.design(scipy.sparse.csr_array(x))
    if len(dense.index):
        assert_allclose(design.stored.toarray() - design.centre, dense.design(x).values, atol=1e-7)


def test_rare_words_share_one_scale():
    x = (np.arange(1000)[:, None] < [1, 10, 100]).astype(float)
    assert_allclose(learn(x, np.ones(1000)).scaling.scale, 0.5)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units_neither_overflow_nor_vanish(unit):
    x = unit * np.arange(1.0, 6)[:, None]
    assert learn(x, np.ones(5)).design(x).values.numpy().std() == pytest.approx(1)


@given(TABLES, WEIGHTS)
def test_the_weighted_median_is_the_repeated_values_median(x, weight):
    assert weighted_median(x[:, 0], weight) == np.median(x[:, 0].repeat(weight.astype(int)))
