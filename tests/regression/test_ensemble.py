import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import LogisticRegressionCV

from pyro_dropout import DropoutClassifier
from pyro_dropout._data.design import DenseDesign
from pyro_dropout._encoding.encoder import Encoder
from pyro_dropout._regression.components import Components
from pyro_dropout._regression.left_out import left_out
from pyro_dropout._regression.linear import fit_dense, rotated
from pyro_dropout._regression.roots import real_root, whole_root
from pyro_dropout._regression.text import stack


@given(st.integers(0, 10**6), st.sampled_from([(8, 4), (5, 9)]), st.integers(0, 2))
def test_components_are_orthogonal_and_their_weights_map_back(seed, shape, n_unmasked):
    rng = np.random.default_rng(seed)
    x, new = (torch.tensor(rng.normal(size=shape)) for _ in range(2))
    weight, unmasked = (
        torch.tensor(rng.uniform(1, 2, shape[0])),
        torch.arange(shape[1]) < n_unmasked,
    )
    components, rotated = Components.learn(DenseDesign(x), weight, unmasked)
    products = (rotated.values.T * weight @ rotated.values)[n_unmasked:]
    assert_allclose(products.triu(n_unmasked + 1) + products.tril(n_unmasked - 1), 0, atol=1e-9)
    again = components.apply(DenseDesign(x)).values
    assert_allclose(again[:, :-1], rotated.values[:, :-1], atol=1e-8)
    assert_allclose(again[:, -1] ** 2, 0, atol=1e-8)  # No training row lies outside the span.
    weights = torch.tensor(rng.normal(size=(rotated.shape[1], 2)))
    through = components.apply(DenseDesign(new)).values[:, :-1] @ weights[:-1]
    assert_allclose(new @ components.to_columns(weights), through, atol=1e-9)


def test_the_dense_member_is_exact_bayesian_ridge_on_a_wide_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3)) @ rng.normal(size=(3, 80)) + rng.normal(size=(60, 80))
    y = X[:, :40].mean(1) + 0.5 * rng.normal(size=60)
    encoding, task = Encoder("normal", False).encode(X[:40], y[:40])
    member = fit_dense(*rotated(task))
    noise, slab = (
        member.model.likelihood.scale().item(),
        member.model.linear.slab.variance(0).item(),
    )
    x, new = task.x.values.numpy(), encoding.design(encoding.cells(X[40:], ""))
    cov = np.linalg.inv(x.T @ x / noise**2 + np.eye(80) / slab)
    f, rows = member.observation(new, None).f, new.values.numpy()
    assert_allclose(f.mean[:, 0], rows @ cov @ x.T @ task.y.numpy() / noise**2, atol=0.005)
    assert_allclose(f.var[:, 0], np.einsum("ij,jk,ik->i", rows, cov, rows), rtol=0.03)


@given(st.floats(-12, 25), st.floats(0.001, 0.999))
def test_roots_are_scipys_quantiles(log_size, prob):
    size = np.exp([log_size, 0])
    whole = whole_root(lambda y, cells: stats.poisson.cdf(y, size[cells]) - prob, size, 0)
    assert (stats.poisson.cdf(whole - 1, size) < prob).all()
    assert (stats.poisson.cdf(whole, size) >= prob).all()
    real = real_root(lambda y, cells: stats.t.cdf(y / size[cells], 3) - prob, np.zeros(2), 1e-12)
    assert_allclose(real / size, stats.t.ppf(prob, 3), atol=1e-5)


def test_stacking_recovers_a_mixtures_weights():
    rng = np.random.default_rng(0)
    y = rng.normal(size=4000) + 3 * (rng.random(4000) < 0.3)
    log_density = torch.tensor(stats.norm.logpdf(y, [[0], [3], [-9]]))
    assert stack(log_density, torch.ones(4000).double()).tolist() == pytest.approx(
        [0.7, 0.3, 0], abs=0.03
    )


def test_leave_one_out_logits_are_those_of_refits():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 60)) + rng.normal(size=(40, 60))
    _, task = Encoder("auto", True).encode(X, X[:, :5].sum(1) > 0)
    turned, components = rotated(task)
    member = fit_dense(turned, components)
    fitted, approximate = member.observation(task.x, None).f, left_out(member, turned).f
    refits = []
    for row in range(0, 40, 5):
        others = fit_dense(*rotated(task.rows(torch.arange(40)[torch.arange(40) != row])))
        refits.append(others.observation(task.x.rows(slice(row, row + 1)), None).f.mean.item())
    errors = [abs(f.mean[::5, 0].numpy() - refits).mean() for f in (approximate, fitted)]
    assert errors[0] < 0.3 * errors[1]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_rare_words_are_predicted_as_well_as_by_tuned_ridge():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    rates = 3 / np.arange(10, 2010) * np.exp(np.outer([-0.5, 0.5], rng.normal(size=2000)))
    X = scipy.sparse.csr_array(rng.poisson(rates[y]))
    model = DropoutClassifier().fit(X[:600], y[:600])
    ridge = LogisticRegressionCV(Cs=[0.1, 0.3, 1, 3], cv=3, scoring="neg_log_loss")
    theirs = ridge.fit(X[:600], y[:600]).predict_log_proba(X[600:])[np.arange(2400), y[600:]]
    assert -model.log_density(X[600:], y[600:]).mean() < -1.05 * theirs.mean()


@pytest.mark.parametrize("prob", [0.001, 0.5, 0.95])
def test_many_roots_of_unlike_functions_match_scipy(prob):
    rng = np.random.default_rng(0)
    mean, spread = np.exp(rng.uniform(-5, 20, 1000)), np.exp(rng.uniform(-3, 3, 1000))
    counts, real = stats.nbinom(spread, spread / (spread + mean)), stats.t(3, mean, spread)

    def count_excess(y, cells):
        return stats.nbinom.cdf(y, *(part[cells] for part in counts.args)) - prob

    def real_excess(y, cells):
        return stats.t.cdf(y, 3, mean[cells], spread[cells]) - prob

    np.testing.assert_array_equal(whole_root(count_excess, mean, 0), counts.ppf(prob))
    np.testing.assert_allclose(real_root(real_excess, mean, 1e-13), real.ppf(prob), 1e-9, 1e-7)
