"""Both gradient estimators against the gradient of the enumerated bound."""

import numpy as np
import pytest
import scipy.sparse
import torch
from pyro import poutine
from pyro.distributions import Delta
from pyro.infer import Trace_ELBO, TraceGraph_ELBO
from pyro.poutine.messenger import Messenger
from scipy.special import expit

from pyro_dropout import FastELBO
from pyro_dropout._core.masks import bernoulli_probs
from pyro_dropout._variational.elbo import without_hyperpriors
from pyro_dropout.guides import FixedGuide
from pyro_dropout.likelihoods import Bernoulli
from tests import cases

#: In standard errors of 30 batches. A correct estimator passes with odds of 1e4 to 1 per entry.
LIMIT = 4.5


def problem(family, occam, likelihood="bernoulli", groups=None, **options):
    x, y = cases.simulate(likelihood, 8, 4)
    model = cases.make_glm(likelihood, 4, occam, groups=groups)
    guide = cases.make_guide(family, model, model.mask_sites()[0].shape, **options)
    cases.scatter(model, guide, spread=0.7)
    parameters = [*model.parameters(), *guide.parameters()]
    bound = cases.bound_of(guide, cases.enumerate_glm(model, likelihood, x, y, groups))
    truth = cases.exact_gradient(bound, parameters)
    return without_hyperpriors(model), guide, parameters, x, y, truth


def score_error(model, guide, parameters, x, y, truth):
    elbo = TraceGraph_ELBO(1000, max_plate_nesting=1, vectorize_particles=True)
    draws = [cases.gradient(elbo, model, guide, parameters, x, y) for _ in range(30)]
    return cases.standard_errors_off(torch.stack(draws), truth)


@pytest.mark.parametrize("baseline", [True, False])
@pytest.mark.parametrize("occam", [False, True])
@pytest.mark.parametrize("family", cases.FAMILIES)
def test_the_score_gradient_is_unbiased(family, occam, baseline):
    assert score_error(*problem(family, occam, baseline=baseline)) < LIMIT


@pytest.mark.parametrize("sparse", [False, True])
def test_it_is_unbiased_with_shared_masks_and_no_baseline(sparse):
    model, guide, parameters, x, y, truth = problem(
        "FORGuide", True, "normal", groups=[0, 1, 0, -1], baseline=False
    )
    x = scipy.sparse.csr_array(x.numpy()) if sparse else x
    assert score_error(model, guide, parameters, x, y, truth) < LIMIT


def test_it_is_unbiased_on_minibatches():
    x, y = cases.simulate("bernoulli", 8, 4)
    model = cases.make_glm("bernoulli", 4, occam=False)
    guide = cases.make_guide("FORGuide", model, (4,))
    cases.scatter(model, guide)
    parameters = [*model.parameters(), *guide.parameters()]
    bound = cases.enumerate_glm(model, "bernoulli", x, y).bound(cases.keep_of(guide))
    model.n_rows, elbo = 8, TraceGraph_ELBO(500, max_plate_nesting=1, vectorize_particles=True)
    draws = [
        sum(cases.gradient(elbo, model, guide, parameters, x[i::2], y[i::2]) for i in (0, 1)) / 2
        for _ in range(30)
    ]
    truth = cases.exact_gradient(bound, parameters)
    assert cases.standard_errors_off(torch.stack(draws), truth) < LIMIT


class StraightThrough(Messenger):
    """A popular and biased estimator: differentiate a draw as if it were its probability."""

    def _pyro_sample(self, msg):
        if (probs := bernoulli_probs(msg["fn"])) is None:
            return
        msg["value"] = msg["fn"].sample((1000, 1)) + probs - probs.detach()
        msg["fn"] = Delta(msg["value"], msg["fn"].log_prob(msg["value"]), event_dim=1)


@pytest.mark.parametrize("mistake", [StraightThrough, lambda: poutine.scale(scale=0.01)])
def test_a_wrong_estimator_fails_the_same_test(mistake):
    model, guide, *rest = problem("FORGuide", False)
    assert score_error(model, mistake()(guide), *rest) > 2 * LIMIT


def test_a_baseline_that_follows_the_draw_is_biased_without_its_factor():
    model, guide, *rest = problem("FORGuide", True)
    assert score_error(model, poutine.block(guide, hide=["z_control"]), *rest) > 2 * LIMIT


def test_it_stays_unbiased_under_a_scale_and_under_a_loss_that_reads_no_baseline():
    model, guide, parameters, x, y, truth = problem("FORGuide", True)
    scaled = (poutine.scale(part, scale=0.1) for part in (model, guide))
    assert score_error(*scaled, parameters, x, y, 0.1 * truth) < LIMIT
    elbo = Trace_ELBO(1000, max_plate_nesting=1, vectorize_particles=True)
    draws = [cases.gradient(elbo, model, guide, parameters, x, y) for _ in range(30)]
    assert cases.standard_errors_off(torch.stack(draws), truth) < LIMIT


def test_the_control_variate_leaves_the_loss_as_it_is():
    model, guide, _, x, y, _ = problem("FORGuide", True)
    losses = []
    for loss in (TraceGraph_ELBO().loss_and_grads, Trace_ELBO().loss):
        torch.manual_seed(0)
        losses.append(loss(model, guide, x, y))
    assert losses[0] == pytest.approx(losses[1], abs=1e-9)


def test_the_baseline_cuts_the_variance():
    x, y = cases.simulate("bernoulli", 100, 4)
    model, variances = cases.make_glm("bernoulli", 4), []
    cases.scatter(model, spread=0.2)
    for baseline in (True, False):
        guide = cases.make_guide("FORGuide", model, (4,), baseline=baseline)
        rates = list(guide.parameters())
        draws = [cases.gradient(TraceGraph_ELBO(), model, guide, rates, x, y) for _ in range(30)]
        variances.append(torch.stack(draws).var(0).sum())
    assert variances[0] < variances[1] / 100


@pytest.mark.parametrize("groups", [None, [0, 1, 0, -1]])
@pytest.mark.parametrize("occam", [False, True])
@pytest.mark.parametrize("family", cases.FAMILIES)
def test_the_fast_gradient_is_exact_for_the_normal(family, occam, groups):
    model, guide, parameters, x, y, truth = problem(family, occam, "normal", groups)
    torch.testing.assert_close(cases.gradient(FastELBO(), model, guide, parameters, x, y), truth)


def alpha_beta_gamma(x, y, w, p):
    """Wang & Manning's gradient (section 2.3), and what is left of it without beta and gamma."""
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    weights = weights / weights.sum()
    mu, var = x @ (p * w), x**2 @ (p * (1 - p) * w**2)
    s = expit(mu[:, None] + np.sqrt(var)[:, None] * points)
    alpha = (y - s @ weights)[:, None]
    beta = -(s * (1 - s) @ weights)[:, None]
    gamma = -0.5 * (s * (1 - s) * (1 - 2 * s) @ weights)[:, None]
    change = (1 - p) * x * w * beta - p * (1 - p) * (x * w) ** 2 * gamma
    return (p * x * (alpha + change)).sum(0), (p * x * alpha).sum(0)


def test_the_fast_gradient_is_wang_and_mannings():
    """They differ by the gamma term, which is of second order in one input's share."""
    errors = []
    for n_features in (25, 400):
        x, y = cases.simulate("bernoulli", 50, n_features)
        keep = 0.3 + 0.5 * torch.rand(n_features, dtype=torch.float64)
        model = cases.make_glm(Bernoulli(n_points=60), n_features, False, fit_intercept=False)
        cases.scatter(model, spread=3 / n_features**0.5)
        theta = model.linear.weight
        ours = cases.gradient(FastELBO(), model, FixedGuide(model, keep), [theta], x, y).numpy()
        full, first = alpha_beta_gamma(*(t.detach().numpy() for t in (x, y, theta[:, 0], keep)))
        errors.append(np.linalg.norm(ours - full) / np.linalg.norm(full))
        assert errors[-1] < 0.1 * np.linalg.norm(ours - first) / np.linalg.norm(full)
    assert errors[1] < errors[0] / 8


def test_the_fast_gradient_is_as_near_the_enumerated_one_as_wang_and_mannings():
    x, y = cases.simulate("bernoulli", 50, 12)
    keep = 0.3 + 0.5 * torch.rand(12, dtype=torch.float64)
    model = cases.make_glm("bernoulli", 12, False)
    theta = model.linear.weight
    theta.data = 0.5 * torch.randn_like(theta).sign()
    bound = cases.enumerate_glm(model, "bernoulli", x, y).bound(keep)
    truth = cases.exact_gradient(bound, [theta]).numpy()
    ours = cases.gradient(FastELBO(), model, FixedGuide(model, keep), [theta], x, y).numpy()
    theirs, _ = alpha_beta_gamma(*(t.detach().numpy() for t in (x, y, theta[:, 0], keep)))
    assert np.linalg.norm(ours - truth) < 2 * np.linalg.norm(theirs - truth)
    assert np.linalg.norm(ours - truth) < 0.02 * np.linalg.norm(truth)
