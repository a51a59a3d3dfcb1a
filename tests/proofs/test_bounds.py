"""The bound F (Maeda, eq. 2) against the enumeration of all masks."""

import pyro
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro.infer import TraceGraph_ELBO
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge

from pyro_dropout import FastELBO, fit
from pyro_dropout._variational.elbo import without_hyperpriors
from pyro_dropout.guides import FixedGuide, FORGuide
from tests import cases, oracle

GROUPS = [None, [0, 1, 0, 2, 1], [-1, 0, 0, 1, -1]]
SEEDS = st.integers(0, 10_000)
ONE_COLUMN = [name for name in cases.LIKELIHOODS if name != "categorical"]


def random_problem(likelihood, family, occam, groups=None, n_rows=12, n_features=5):
    x, y = cases.simulate(likelihood, n_rows, n_features)
    model = cases.make_glm(likelihood, n_features, occam, groups=groups)
    guide = cases.make_guide(family, model, model.mask_sites()[0].shape)
    cases.scatter(model, guide)
    return model, guide, x, y


def fast_bound(model, guide, x, y):
    return -FastELBO().loss(without_hyperpriors(model), guide, x, y)


def slab_evidence(model, x, y, groups=None):
    return oracle.enumerate_slab(
        x,
        y,
        model.likelihood.scale(),
        cases.slab_scale(model, x),
        bias=model.linear.bias,
        prior_keep=model.linear.prior.probability(),
        groups=groups,
    )


@given(SEEDS, st.sampled_from(cases.FAMILIES), st.sampled_from(GROUPS))
@torch.no_grad()
def test_the_papers_bound_falls_short_of_the_evidence_by_the_kl_divergence(seed, family, groups):
    pyro.set_rng_seed(seed)
    model, guide, x, y = random_problem("normal", family, False, groups)
    exact = cases.enumerate_glm(model, "normal", x, y, groups)
    gap = float(exact.log_evidence) - fast_bound(model, guide, x, y)
    assert gap > 0
    assert gap == pytest.approx(
        float(exact.kl_to_posterior(q=cases.log_q(guide, exact).exp())), rel=1e-9
    )


@given(SEEDS, st.sampled_from(cases.FAMILIES), st.sampled_from(GROUPS))
@torch.no_grad()
def test_the_occam_bound_is_exact_for_the_normal_and_below_the_slab_evidence(seed, family, groups):
    pyro.set_rng_seed(seed)
    model, guide, x, y = random_problem("normal", family, True, groups)
    bound = fast_bound(model, guide, x, y)
    exact = cases.enumerate_glm(model, "normal", x, y, groups)
    assert bound == pytest.approx(float(cases.bound_of(guide, exact)), rel=1e-9)
    assert bound < slab_evidence(model, x, y, groups).log_evidence


@pytest.mark.parametrize("occam", [False, True])
@pytest.mark.parametrize("likelihood", ONE_COLUMN)
@torch.no_grad()
def test_sampled_masks_average_to_the_enumerated_bound(likelihood, occam):
    groups = GROUPS[1]
    model, guide, x, y = random_problem(likelihood, "FORGuide", occam, groups)
    elbo = TraceGraph_ELBO(500, max_plate_nesting=1, vectorize_particles=True)
    bounds = torch.tensor([-elbo.loss(without_hyperpriors(model), guide, x, y) for _ in range(30)])
    exact = cases.enumerate_glm(model, likelihood, x, y, groups)
    assert cases.standard_errors_off(bounds, exact.bound(guide.keep_prob()["z"])) < 4.5
    assert bounds.mean() < exact.log_evidence


@pytest.mark.parametrize("likelihood", ONE_COLUMN)
@torch.no_grad()
def test_the_fast_path_is_close_where_many_small_terms_add_up(likelihood):
    model, guide, x, y = random_problem(likelihood, "FORGuide", False, n_rows=30, n_features=12)
    model.linear.weight.copy_(0.2 * torch.randn(12, 1).sign())
    exact = cases.enumerate_glm(model, likelihood, x, y).bound(guide.keep_prob()["z"])
    assert fast_bound(model, guide, x, y) == pytest.approx(float(exact), rel=0.005)


def test_with_orthogonal_columns_the_fit_is_the_exact_posterior():
    """There the posterior factorises, so the bound can reach the evidence."""
    x = torch.linalg.qr(torch.randn(60, 6, dtype=torch.float64)).Q * 60**0.5
    y = x @ oracle.double([1.0, 0.4, 0.3, 0.2, 0, 0]) + torch.randn(60)
    model = cases.make_glm("normal", 6)
    posterior = fit(model, FORGuide(model), x, y, tol=1e-12)
    with torch.no_grad():
        exact = slab_evidence(model, x, y)
    assert posterior.elbo == pytest.approx(float(exact.log_evidence), abs=1e-4)
    torch.testing.assert_close(posterior.keep_prob()["z"], exact.keep_prob, atol=1e-3, rtol=0)
    assert ((exact.keep_prob > 0.05) & (exact.keep_prob < 0.95)).any()


@pytest.mark.parametrize(
    ("likelihood", "rival"),
    [
        ("bernoulli", LogisticRegression(C=1e12, tol=1e-10)),
        ("categorical", LogisticRegression(C=1e12, tol=1e-10)),
        ("normal", LinearRegression()),
        ("poisson", PoissonRegressor(alpha=0, tol=1e-10)),
    ],
)
def test_keeping_everything_is_maximum_likelihood(likelihood, rival):
    x, y = cases.simulate(likelihood)
    weight = torch.rand(len(x), dtype=torch.float64) + 0.5
    model = cases.make_glm(likelihood, 6, occam=False)
    posterior = fit(model, FixedGuide(model, 1.0), x, y, sample_weight=weight, tol=1e-13)
    rival.fit(x.numpy(), y.numpy(), sample_weight=weight.numpy())
    theta = model.linear.weight.detach().T
    if likelihood == "categorical":
        theta, expected = theta - theta.mean(0), rival.predict_proba(x.numpy())
    elif likelihood == "bernoulli":
        expected = rival.predict_proba(x.numpy())[:, 1]
    else:
        expected = rival.predict(x.numpy())
    assert theta.flatten().numpy() == pytest.approx(rival.coef_.ravel(), abs=1e-4)
    assert posterior.predict(x).numpy() == pytest.approx(expected, abs=1e-3)


def test_standard_dropout_on_a_linear_model_is_ridge_regression():
    """Keep q adds (1 - q) / q times each column's sum of squares to the normal equations."""
    x, y = cases.simulate("normal")
    x = x / x.square().mean(0).sqrt()
    model = cases.make_glm("normal", 6, occam=False)
    fit(model, FixedGuide(model, 0.8), x, y, tol=1e-13)
    ridge = Ridge(alpha=len(x) * 0.2 / 0.8).fit(x.numpy(), y.numpy())
    assert 0.8 * model.linear.weight.detach()[:, 0].numpy() == pytest.approx(ridge.coef_, abs=1e-5)
