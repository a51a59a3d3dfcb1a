"""The engine's shortcuts, against dense linear algebra."""

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from pyro_dropout._data.design import DenseDesign
from pyro_dropout._gaussian.factor import Pattern
from pyro_dropout._gaussian.solve import Gaussian, Quadratic


@given(st.integers(0, 5), st.sampled_from([0, 2, 150]), st.sampled_from([1, 3, 400]))
def test_a_band_with_any_border_is_factorised(width, border, count):
    rng, size = np.random.default_rng(0), 700 if border > 100 else 30
    apart = np.subtract.outer(range(size), range(size))
    lower = rng.normal(size=apart.shape) * (apart > 0)
    lower[: size - border] *= apart[: size - border] <= width
    matrix = lower + lower.T + np.diag(1 + abs(lower + lower.T).sum(0))
    sparse, values = scipy.sparse.coo_array(matrix), rng.normal(size=(size, count))
    factor = Pattern(sparse.coords, size).factorised(sparse.data)
    solved, (left, right) = np.linalg.solve(matrix, values), factor.halves(values)
    assert_allclose(factor.log_det, np.linalg.slogdet(matrix)[1])
    assert_allclose(factor.solve(values), solved, atol=1e-10)
    assert_allclose(left.T @ right, values.T @ solved, atol=1e-10)


def test_a_panel_is_factorised_again_with_other_values(rng):
    units, links = np.arange(120) // 6, 1.0 * (np.arange(1, 120) % 6 > 0)
    z = scipy.sparse.hstack([scipy.sparse.eye_array(120), np.eye(20)[units]])
    prior = scipy.sparse.diags_array(np.pad(-0.4 * links, (0, 20)), offsets=1)
    sparse = scipy.sparse.coo_array((z.T @ z + prior + prior.T).toarray() + np.eye(140))
    pattern, values = Pattern(sparse.coords, 140), rng.normal(size=(140, 3))
    for scale in (1.0, 3.0):
        factor, matrix = pattern.factorised(scale * sparse.data), scale * sparse.toarray()
        assert_allclose(factor.log_det, np.linalg.slogdet(matrix)[1])
        for own in (values, values[:, 0], values[:, :0]):
            assert_allclose(factor.solve(own), np.linalg.solve(matrix, own), atol=1e-10)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, float])
def test_products_of_columns_do_not_depend_on_their_storage(rng, order, dtype):
    x, weight = rng.normal(size=(50, 300)).astype(dtype, order), rng.random(50)
    index, design = rng.permutation(300)[:270], DenseDesign(torch.from_numpy(x.copy("K")))
    expected, own = x[:, index].T * weight @ x[:, index], map(torch.tensor, (index, weight))
    assert_allclose(design.gram(*(own := list(own))), expected, atol=1e-10)
    assert_allclose(design.gram(*own, torch.tensor([5, 1])), expected[[5, 1]], atol=1e-10)
    assert (design.values.numpy() == x).all()


def test_doubtful_weights_leave_as_in_a_fit_without_them(rng):
    x = rng.normal(size=(200, 6))
    x[:, 1] = x[:, 0] + 1e-3 * rng.normal(size=200)  # Each makes the other doubtful.
    y, none = x[:, 0] + x[:, 2] + rng.normal(size=200), (np.zeros(1), np.zeros((1, 6)), 0, 0)
    gaussian = Gaussian(Quadratic((x.T @ x)[None], (y @ x)[None], *none), np.ones(6))
    left = (gaussian.weights - gaussian.doubtful(5, 9))[:-1, 0]
    kept = abs(left) > 1e-6
    assert kept.tolist()[2:] == [True, False, False, True]
    assert kept[:2].sum() == 1
    expected = np.linalg.solve(x[:, kept].T @ x[:, kept] + np.eye(3), y @ x[:, kept])
    assert_allclose(left[kept], expected, rtol=1e-6)


def test_bayes_factors_after_drops_are_ratios_of_marginal_likelihoods(rng):
    x, y, variance = rng.normal(size=(20, 9)), rng.normal(size=20), rng.random(9)
    none = np.zeros(1), np.zeros((1, 9)), np.zeros(1), np.zeros(1)
    gaussian = Gaussian(Quadratic((x.T @ x)[None], (y @ x)[None], *none), variance.copy())

    def evidence():
        return multivariate_normal(cov=x * variance @ x.T + np.eye(20)).logpdf(y)

    for span in (slice(3, 5), slice(7, 9), slice(0, 3)):
        (gain, cost), before = gaussian.log_factor(span), evidence()
        gaussian.drop(span)
        variance[span] = 0
        assert_allclose(gain - cost, before - evidence())
