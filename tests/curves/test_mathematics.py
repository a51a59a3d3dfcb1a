"""Bases, Bayes factors and the integrated masks, against direct computation."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from pyro_dropout._encoding.shapes import learn_basis
from pyro_dropout._gaussian import prior
from pyro_dropout._gaussian.certain import Certain
from pyro_dropout._regression.curves import screen
from pyro_dropout._regression.curves.parts import log_factor


@given(st.integers(0, 99), st.sampled_from([1, 3, 1000]), st.booleans())
def test_a_basis_is_orthonormal_and_does_not_depend_on_units_or_sign(seed, fineness, beside):
    rng = np.random.default_rng(seed)
    values, weight = np.round(rng.lognormal(size=100) * fineness), rng.integers(1, 4, 100) * 1.0
    kernels = []
    for x in (values, 7 - 1000 * values):
        limits = np.array([x.min(), x.max()]) + np.ptp(x) * np.array([-0.25, 0.25])
        basis, roughness = learn_basis(x, weight, beside_line=limits if beside else None)
        terms, share = basis.at(x), weight / weight.sum()
        assert_allclose(terms.T * share @ terms, np.eye(len(roughness)), atol=1e-6)
        assert_allclose(share @ terms, 0, atol=1e-6)
        if beside:
            assert_allclose(share * stats.zscore(x) @ terms, 0, atol=1e-6)
        kernels.append(terms / roughness @ terms.T)
    assert_allclose(*kernels, atol=1e-5)


def evidence(columns, variance, y, noise=1.0):
    return stats.multivariate_normal(
        cov=columns * variance @ columns.T + noise * np.eye(len(y))
    ).logpdf(y)


def test_the_quick_bayes_factor_is_exact_for_orthogonal_columns():
    rng = np.random.default_rng(0)
    columns, y = 3 * np.linalg.qr(rng.normal(size=(30, 4)))[0], 2 * rng.normal(size=30)
    variance = rng.random(4)
    expected = evidence(columns, variance, y) - evidence(columns, 0 * variance, y)
    assert log_factor(variance, (y @ columns)[:, None], np.full((4, 1), 9.0)) == pytest.approx(
        expected
    )


def test_integrating_certain_masks_out_leaves_the_others_evidence():
    rng = np.random.default_rng(0)
    columns, variance = rng.normal(size=(30, 5)) + rng.normal(size=(30, 1)), rng.random(5)
    y, starts = columns[:, 0] + rng.normal(size=30), np.array([0, 1, 2, 5])
    whole = prior.fixed((columns.T @ columns)[None], (y @ columns)[None], starts, np.zeros(3))
    rest = Certain(whole, variance, 1).rest
    found = log_factor(variance[:1], rest.score[:, :1].T, rest.information[:, :1, 0].T)
    with_first, without = (
        evidence(columns[:, c], variance[c], y) for c in ([0, 2, 3, 4], [2, 3, 4])
    )
    assert found == pytest.approx(with_first - without)


def test_the_quick_tests_hold_their_level_under_skew_and_uneven_noise():
    rng = np.random.default_rng(0)
    values, weight = rng.lognormal(size=(400, 300)), np.ones(400)
    slope = rng.normal(size=(400, 1)) * values[:, :1] ** 0.3
    tamed = screen.tamed(values, weight)
    products = scipy.stats.chi2.logsf(screen.products(tamed, slope), 1)
    for log_p in screen.bends(tamed, weight, slope), products:
        assert 0.02 < np.mean(log_p < np.log(0.05)) < 0.08
