"""The engine's Gaussian, its ridge path and its left-out rows, against direct computation."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from pyro_dropout import Stream
from pyro_dropout._data.design import as_design
from pyro_dropout._gaussian import left_out
from pyro_dropout._gaussian.expansion import Expansion, Point
from pyro_dropout._gaussian.prior import Blocks
from pyro_dropout._gaussian.ridge import ridge_path
from pyro_dropout._gaussian.sampler import sample
from pyro_dropout._gaussian.solve import Gaussian
from pyro_dropout._variational.outcome import Observed
from pyro_dropout.likelihoods import Bernoulli, Categorical, Normal


def expansion(X, y, likelihood=None, weight=None, **options):
    """At zero weights. The Normal's noise is 1."""
    likelihood = likelihood or Normal()
    outcome = Observed.of(
        likelihood, torch.tensor(y), np.ones(len(y)) if weight is None else weight
    )
    outcome = replace(outcome, noise=tuple(1 + 0 * part for part in outcome.noise))
    zeros, rows = (np.zeros((size, likelihood.n_outputs)) for size in (X.shape[1] + 1, len(y)))
    return Expansion(as_design(X), outcome, zeros, zeros[1:], rows, **options).at(Point(rows, rows))


@dataclass(frozen=True)
class Drift:
    """An AR(1) level, whose precision is tridiagonal."""

    z: object
    memory: float = 0.8

    def precision(self, k):
        size = self.z.shape[1]
        steps = scipy.sparse.diags_array([1.0, -self.memory], offsets=[0, -1], shape=(size, size))
        return steps.T @ steps


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, Stream])
@pytest.mark.parametrize("drifts", [False, True])
def test_the_gaussian_is_generalised_least_squares(form, drifts, rng):
    X, variance = stats.zscore(rng.normal(size=(40, 5)) + rng.normal(size=(40, 1))), rng.random(5)
    y, drift = 3 + X[:, 0] + rng.normal(size=40).cumsum(), Drift(scipy.sparse.eye_array(40).tocsr())
    noise = np.eye(40) + drifts * np.linalg.inv(drift.precision(0).toarray())
    found = Gaussian(expansion(form(X), y, latent=drift if drifts else None).quadratic(), variance)

    terms = np.c_[X, np.ones(40)]
    cov = np.linalg.inv(terms.T @ np.linalg.solve(noise, terms) + np.diag([*1 / variance, 0]))
    assert_allclose(found.weights[:, 0], cov @ terms.T @ np.linalg.solve(noise, y), atol=1e-5)
    assert_allclose(found.spread(0).T @ found.spread(0), cov, atol=1e-5)
    whole, part = (
        stats.multivariate_normal(cov=X[:, :c] * variance[:c] @ X[:, :c].T + noise + 1e6).logpdf(y)
        for c in (5, 3)
    )
    assert np.subtract(*found.log_factor(slice(3, 5))) == pytest.approx(whole - part, abs=1e-4)


def test_equations_with_their_own_row_weights_and_masks_share_one_table(rng):
    X, noise = rng.normal(size=(200, 6)), rng.normal(size=(2, 200))
    blocks = Blocks(np.arange(6), np.zeros(6), np.zeros(6), np.ones(6), np.zeros(6, int), True)
    for source, own in enumerate(noise):
        weight, y = 1.0 * (np.arange(200) % 5 != source), X[:, source] + own
        y[weight == 0] = 50 * X[weight == 0, 5]
        found = sample(expansion(X, y, weight=weight), blocks, rng).sampled
        assert np.flatnonzero(found.keep_prob > 0.9).tolist() == [source]


def mode_of(X, y, likelihood, weights, penalty, weight=None):
    """Return the left-out predictors of a fit on orthogonal columns."""
    found = expansion(X, y, likelihood, weight)
    prior = np.append(np.full(X.shape[1], penalty), 0)[:, None]
    sizes = found.outcome.weight @ np.c_[X, np.ones(len(X))] ** 2
    mode = left_out.Mode(found.x, found.outcome, found.predictor(weights), prior)
    return mode.left_out(sizes[:, None] * mode.curvature.mean(0), True)[1]


def components(X, weight):
    X = X - np.average(X, 0, weight)
    _, sizes, turn = np.linalg.svd(X * weight[:, None] ** 0.5, False)
    return X @ turn[sizes > 1e-9].T


@given(st.integers(0, 10**6), st.sampled_from([3, 30]), st.floats(0.1, 30))
def test_rows_left_out_of_a_normal_ridge_are_those_of_refits(seed, width, penalty):
    rng = np.random.default_rng(seed)
    weight, y = rng.integers(1, 4, 12) * 1.0, rng.normal(size=12)
    X = components(rng.normal(size=(12, width)), weight)
    terms, prior = np.c_[X, np.ones(12)], np.diag([penalty] * X.shape[1] + [0])

    def fit(counts):
        cov = np.linalg.inv(terms.T * counts @ terms + prior)
        return cov @ (counts * y @ terms), cov

    found = mode_of(X, y, Normal(), fit(weight)[0][:, None], penalty, weight)
    for row, own in enumerate(terms):
        mean, cov = fit(weight * (np.arange(12) != row))
        expected = own @ mean, own @ cov @ own
        assert_allclose([found.mean[row, 0], found.var[row, 0]], expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("most_exact", [0, 1e9])
@pytest.mark.parametrize("k", [2, 3])
def test_rows_left_out_of_a_classifier_are_near_those_of_refits(k, most_exact, rng, monkeypatch):
    monkeypatch.setattr(left_out, "_MOST_EXACT", most_exact)
    y = np.arange(60) % k
    X = components(rng.normal(size=(60, 80)) + 0.3 * rng.normal(size=(k, 80))[y], np.ones(60))

    def fit(rows):
        return LogisticRegression(C=0.1, tol=1e-8).fit(X[rows], y[rows])

    whole = fit(slice(None))
    likelihood, weights = (
        Bernoulli() if k == 2 else Categorical(k),
        np.c_[whole.coef_, whole.intercept_].T,
    )
    refits = np.vstack([fit(np.arange(60) != i).decision_function(X[[i]]) for i in range(60)])
    found = mode_of(X, y, likelihood, weights, 10).mean, whole.decision_function(X).reshape(60, -1)
    errors = [
        abs(log_softmax(f, 1) - log_softmax(refits, 1) if k > 2 else f - refits).mean()
        for f in found
    ]
    assert errors[0] < 0.15 * errors[1]


@pytest.mark.parametrize("free", [[], [0, 1]])
@pytest.mark.parametrize("width", [20, 80])
def test_the_path_is_a_bayesian_ridge_that_predicts_its_left_out_rows(
    width, free, rng, monkeypatch
):
    X = rng.normal(size=(2040, 3)) @ rng.normal(size=(3, width)) + rng.normal(size=(2040, width))
    X -= X[:40].mean(0)
    y = X @ rng.normal(size=width) / width**0.5 + rng.normal(size=2040)
    start, new = expansion(X[:40], y[:40]), as_design(X[40:])
    ridge, _, density = ridge_path(start, width, np.array(free, int), 1e8)
    f = ridge.predictor(new)
    held_out = stats.norm(f.mean[:, 0], (f.var[:, 0] + ridge.noise[0] ** 2) ** 0.5).logpdf(y[40:])
    assert abs(density.mean() - held_out.mean()) < 3 * density.std() / 40**0.5
    draws = ridge.draw(np.arange(4000), rng)
    assert_allclose((X[40:45] @ draws[1] + draws[2][:, None]).var(0), f.var[:5], rtol=0.1)

    # Of one penalty alone, the result is known.
    monkeypatch.setattr("pyro_dropout._gaussian.ridge._MOST_STEPS", 1)
    ridge = ridge_path(start, width, np.array(free, int), 1e8)[0]
    rest = X[:40] - X[:40, free] @ np.linalg.pinv(X[:40, free]) @ X[:40]
    prior, terms = np.append(np.full(width, (rest**2).sum()), 0), np.c_[X, np.ones(2040)]
    prior[free], f = 1e-8, ridge.predictor(new)
    cov = np.linalg.inv(terms[:40].T @ terms[:40] + np.diag(prior))
    assert_allclose(ridge.mean[:, 0], cov @ terms[:40].T @ y[:40], atol=1e-7)
    assert_allclose(f.var[:, 0] / ridge.noise**2, (terms[40:] @ cov * terms[40:]).sum(1), rtol=1e-5)


def test_the_rule_recovers_a_mixtures_shares(rng):
    y = rng.normal(size=4000) + 3 * (rng.random(4000) < 0.3)
    first, second, absent = stats.norm.logpdf(y, [[0], [3], [-9]])
    assert left_out.share_of(second, first, np.ones(4000)) == pytest.approx(0.3, abs=0.03)
    assert left_out.share_of(absent, first, np.ones(4000)) == 0
