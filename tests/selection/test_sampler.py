"""The sampler, against enumeration."""

import itertools

import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose
from scipy.special import betaln, logsumexp, softmax
from scipy.stats import beta
from statsmodels.api import OLS, add_constant

from pyro_dropout import GLM, MLP, DropoutRegressor, Posterior, fit, sample_masks
from pyro_dropout._gaussian import chains, prior
from pyro_dropout.guides import FixedGuide, FORGuide
from tests.selection import exact


def design(rho, rows=100, columns=6, seed=0):
    rng = np.random.default_rng(seed)
    shared, own = rng.normal(size=(rows, 1)), rng.normal(size=(rows, columns))
    X = rho**0.5 * shared + (1 - rho) ** 0.5 * own
    return X, X[:, :3] @ [0.6, -0.3, 0.2], rng


def fitted(X, y, kind="normal", rows=None, **options):
    """Return a posterior, and its noise, slab variance and prior log-odds."""
    rows, model = rows or {}, GLM(X.shape[1], kind, **options).double()
    posterior, layer = fit(model, FORGuide(model), X, y, **rows), model.linear
    noise = torch.as_tensor(model.likelihood.noise_scale()).item()
    squares = (rows.get("sample_weight", 1) * (X**2).mean(1)).sum()
    slab = layer.slab.variance(2 * noise / squares**0.5).item()
    return posterior, noise, slab, layer.prior.probability().logit().detach().numpy()


@pytest.mark.parametrize("rho", [0, 0.7, 0.99])
@pytest.mark.parametrize("kind", ["normal", "bernoulli", "poisson"])
def test_keep_probabilities_are_the_enumerated_ones(kind, rho):
    X, f, rng = design(rho, 150)
    y = {
        "normal": f + rng.normal(size=150),
        "bernoulli": 1.0 * (2 * f > rng.logistic(size=150)),
        "poisson": 1.0 * rng.poisson(np.exp(f)),
    }[kind]
    posterior, *point = fitted(X, y, kind)
    table = posterior.check(X, y)
    limit = 0.03 if kind == "normal" else 0.06
    assert_allclose(table["sampler"], exact.keep_prob(X, y, kind, *point), atol=limit)
    assert_allclose(table["gap"], posterior.keep_prob()["z"].numpy() - table["sampler"])
    assert table["se"].max() < 0.01


def test_groups_weights_offsets_priors_and_sparse_rows():
    X, f, rng = design(0.6, columns=7)
    groups, keep = np.array([0, 1, 0, -1, 2, 3, 3]), [0.5, 0.2, 0.7, 0.4]
    weight, offset = rng.integers(0, 3, 100), rng.normal(size=100)
    y, rows = f + offset + rng.normal(size=100), {"sample_weight": 1.0 * weight, "offset": offset}
    posterior, noise, slab, log_odds = fitted(X, y, rows=rows, groups=groups, prior_keep=keep)
    # A column times c has a weight whose prior is c times as wide.
    wide = X.repeat(weight, 0) * np.where(groups < 0, 20 / slab**0.5, 1)
    masks, target = exact.all_masks(4), (y - offset).repeat(weight)
    evidence = [
        exact.normal_evidence(wide[:, np.append(z, True)[groups]], target, noise, slab)
        for z in masks
    ]
    for x in (X, scipy.sparse.csr_array(X)):
        found = sample_masks(posterior, x, y, **rows).keep_prob()["z"]
        assert_allclose(found, softmax(evidence + masks @ log_odds) @ masks, atol=0.03)


def test_the_estimator_integrates_over_noise_slab_and_sparsity():
    X, f, rng = design(0.7, 60)
    X, y = (X - X.mean(0)) / X.std(0), f + rng.normal(size=60)
    y -= y.mean()
    masks, grid = exact.all_masks(6), 16 * np.exp(np.arange(0, 11.2, 0.3)) / 60
    log_prob, means = np.zeros((64, len(grid))), np.zeros((64, len(grid), 6))
    for (i, z), (j, slab) in itertools.product(enumerate(masks), enumerate(grid)):
        precision, score = X[:, z].T @ X[:, z] + np.eye(z.sum()) / slab, X[:, z].T @ y
        means[i, j, z] = np.linalg.solve(precision, score)
        log_prob[i, j] = -59 / 2 * np.log(y @ y - score @ means[i, j, z])
        log_prob[i, j] -= (np.linalg.slogdet(slab * precision)[1] + np.log(slab)) / 2
        log_prob[i, j] += betaln(1 + z.sum(), 2 + 6 - z.sum())
    prob = np.exp(log_prob - logsumexp(log_prob))  # Widths of their own, being rare, are left out.
    model = DropoutRegressor().fit(X, y)
    keep_prob = prob.sum(1) @ masks
    assert_allclose(model.keep_prob_, keep_prob, atol=0.03)
    effect = np.einsum("ij,ijc->c", prob, means) / keep_prob
    assert_allclose(model.summary()["effect"], effect, atol=0.02)
    assert model.prob(any_of=[1, 2]) == pytest.approx(prob[masks[:, 1:3].any(1)].sum(), abs=0.05)
    assert model.prob(all_of=[0, 2]) == pytest.approx(
        prob[masks[:, 0] & masks[:, 2]].sum(), abs=0.05
    )
    for members, share in model.top_models(3).to_numpy():
        is_it = (masks == np.isin(np.arange(6), members)).all(1)
        assert share == pytest.approx(prob[is_it].sum(), abs=0.05)


@pytest.mark.parametrize("loose", [[1, 1, 1, 1, 1], [1, 0, 1, 0, 0], [0, 0, 0, 0, 0]])
def test_drawing_weights_leaves_the_posterior_as_it_is(loose):
    """Two outputs, an unmasked column, and an unknown noise, sparsity, slab and own widths."""
    X, f, rng = design(0.3, 40)
    Y, loose = np.c_[f, -f] + rng.normal(size=(40, 2)) * [1, 2], np.array(loose, bool)
    # Each mask is dropped, in the slab, or has the width 3 with a chance of 0.3.
    kinds, grid = np.array(list(itertools.product(range(3), repeat=5))), np.array([0.02, 0.1, 0.5])
    masks, log_prob, moments = kinds > 0, np.zeros((243, 3)), np.zeros((2, 243, 3, 6, 2))
    for (i, kind), (j, slab) in itertools.product(enumerate(kinds), enumerate(grid)):
        z = kind > 0
        kept, variance = np.append(True, z), np.append(4.0, np.where(kind == 1, slab, 3)[z])
        cov = np.linalg.inv(X[:, kept].T @ X[:, kept] + np.diag(1 / variance))
        mean = cov @ X[:, kept].T @ Y
        error = (Y * (Y - X[:, kept] @ mean)).sum(0)
        moments[:, i, j, kept] = mean, mean**2 + np.outer(cov.diagonal(), error / 38)
        log_prob[i, j] = -20 * np.log(error).sum() + np.linalg.slogdet(cov / variance)[1]
        log_prob[i, j] += betaln(1 + z.sum(), 2 + 5 - z.sum()) + np.log([1, 0.7, 0.3])[kind].sum()
    prob = np.exp(log_prob - logsumexp(log_prob))
    keep_prob, (first, second) = prob.sum(1) @ masks, np.einsum("ij,mijck->mck", prob, moments)

    r = prior.fixed(np.stack([X.T @ X] * 2), Y.T @ X, np.arange(1, 7), np.zeros(5))
    r = prior.with_sparsity(prior.with_noise(r, (Y**2).sum(0), 40), np.zeros(0))
    widths = np.array([[*grid, 3], np.log([*grid, 3]), [1 / 3] * 3 + [0.3]])
    r = r._replace(slab=np.zeros(5, int), widths=widths, n_shared=3)
    r, variance = r._replace(loose=loose, movable=~loose), np.append(4.0, np.full(5, 0.1))
    found = chains.run_chains(r, variance, [loose] * 4, tolerance=0.002, budget=1e10, rng=rng)
    assert_allclose(found.keep_prob, keep_prob, atol=0.01)
    assert_allclose(found.mean, first, atol=0.01)
    by_column = np.append(1, keep_prob)[:, None]
    assert_allclose(found.effect**2 + found.effect_scale**2, second / by_column, rtol=0.03)
    assert_allclose(found.weights.mean((0, 1)), first, atol=0.06)
    assert ((found.weights[..., 1:, 0] != 0) == found.masks).all()


@pytest.mark.parametrize("own", [1.6, 100])
def test_many_clear_effects_have_the_errors_of_least_squares(own, rng):
    """Beside them stands their noisy total, or a column that is all but independent."""
    X = rng.normal(size=(2000, 80))
    X = np.c_[X, X.sum(1) + own * rng.normal(size=2000)]
    y = X / X.std(0) @ rng.choice([-3, 3], 81) + rng.normal(size=2000)
    found, expected = DropoutRegressor().fit(X, y).summary(), OLS(y, add_constant(X)).fit()
    assert_allclose((found["effect"] - expected.params[1:]) / expected.bse[1:], 0, atol=0.15)
    assert_allclose((found["upper"] - found["lower"]) / 3.92, expected.bse[1:], rtol=0.03)


def test_the_prior_on_sparsity_is_that_of_its_mixture():
    r = prior.fixed(np.eye(400)[None], np.ones((1, 400)), np.arange(401), np.zeros(400))
    rate, kept = np.linspace(0, 1, 20_001)[1:] - 2.5e-5, np.arange(401)[:, None]
    density = 0.95 * beta.pdf(rate, 1, 100) + 0.05 * beta.pdf(rate, 1, 2)
    log_prob = logsumexp(kept * np.log(rate) + (400 - kept) * np.log1p(-rate), 1, b=density)
    assert_allclose(prior.with_sparsity(r, np.zeros(0)).count_odds, np.diff(log_prob), atol=1e-3)


def test_a_poor_guide_shows_in_the_check_and_the_chains_go_to_arviz():
    X, f, rng = design(0)
    y, model = 2 * f + rng.normal(size=100), GLM(6, "normal")
    posterior = fit(model, FixedGuide(model, 0.5), X, y)
    assert posterior.check(X, y)["gap"][0] == pytest.approx(-0.5, abs=0.01)
    data = sample_masks(posterior, X, y, chains=3).to_arviz(dims={"z": ["input"]})["posterior"]
    assert data["z"].dims == ("chain", "draw", "input") and len(data["z"]) == 3
    assert ((data["coef"].values != 0) == data["z"].values).all()


def test_chains_that_cannot_meet_are_warned_of():
    """Either pair of near-copies explains y by its difference, and no single column helps."""
    a, b, y = np.random.default_rng(0).normal(size=(3, 400))
    X = np.c_[a, a + 0.01 * y, b, b + 0.01 * y]
    regression = prior.fixed((X.T @ X)[None], (X.T @ y)[None], np.arange(5), np.full(4, -60))
    starts, rng = list(np.array([[1, 1, 0, 0], [0, 0, 1, 1]], bool)), np.random.default_rng(0)
    found = chains.run_chains(
        regression, np.full(4, 1e4), starts, tolerance=0.01, budget=1e6, rng=rng
    )
    assert found.keep_prob_se.min() > 0.3
    with pytest.warns(UserWarning, match="chains disagree"):
        chains.flag_disagreement(found)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GLM(6, occam=False), "occam=True"),
        (GLM(6, n_rows=500), "all the model's 500 rows"),
        (MLP(6, (4,)), "only for a GLM"),
    ],
)
def test_what_cannot_be_sampled_is_refused(model, message):
    X, f, _ = design(0)
    with pytest.raises(ValueError, match=message):
        sample_masks(Posterior(model, FORGuide(model)), X, f > 0)
