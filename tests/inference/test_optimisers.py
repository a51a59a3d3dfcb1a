"""The steppers against independent optimisers, and L-BFGS on hard problems."""

import numpy as np
import pytest
import scipy.optimize
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyro_dropout import GLM, FastELBO, fit
from pyro_dropout._core.params import flatten, load
from pyro_dropout._variational.adam import BETAS, STEP_SIZE, Adam, cosine
from pyro_dropout._variational.gradient_steps import Plateau
from pyro_dropout._variational.lbfgs import LBFGS, MEMORY
from pyro_dropout.datasets import make_maeda
from pyro_dropout.guides import FixedGuide, FORGuide
from tests.cases import LIKELIHOODS, make_glm, simulate


def test_the_default_adam_takes_torchs_steps():
    ours = [torch.randn(3, 2), torch.randn(())]
    theirs = [p.clone().requires_grad_() for p in ours]
    adam, reference = Adam(), torch.optim.Adam(theirs, STEP_SIZE, BETAS)
    for _ in range(20):
        for p in theirs:
            p.grad = torch.randn_like(p)
        adam(ours, [p.grad for p in theirs])
        reference.step()
    torch.testing.assert_close(ours, [p.detach() for p in theirs])


def test_the_optimiser_is_adam_under_cosine_annealing():
    ours = [torch.randn(3, 2).double(), torch.randn(()).double()]
    theirs = [p.clone().requires_grad_() for p in ours]
    groups = [{"params": theirs[:1]}, {"params": theirs[1:], "lr": 0.001}]
    adam = torch.optim.Adam(groups, 0.04, BETAS)
    annealing = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 30)
    optimiser = Adam(0.04, lambda step: cosine(step, 30), {ours[1]: 0.001})
    for _ in range(30):
        optimiser(ours, [p.cos() for p in ours])
        for p in theirs:
            p.grad = p.detach().cos()
        adam.step()
        annealing.step()
    torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=0)


@given(st.integers(1, MEMORY), st.integers(0, 99))
def test_the_direction_is_that_of_the_bfgs_updates(size, seed):
    torch.manual_seed(seed)
    root, diagonal, natural = torch.randn(8, 20), torch.rand(8) + 0.5, torch.randn(8)
    lbfgs = LBFGS([torch.zeros(8)], None, None)
    lbfgs.order = torch.randperm(size).tolist()
    lbfgs.moves.normal_()
    changes = lbfgs.moves @ root @ root.T
    lbfgs.changes[:] = changes / diagonal
    s, y = lbfgs.moves[lbfgs.order[-1]], changes[lbfgs.order[-1]]
    inverse = torch.diag(1 / diagonal) * (s @ y) / (y @ (y / diagonal))
    for s, y in zip(lbfgs.moves[lbfgs.order], changes[lbfgs.order], strict=True):
        left = torch.eye(8) - torch.outer(s, y) / (s @ y)
        inverse = left @ inverse @ left.T + torch.outer(s, s) / (s @ y)
    expected = -inverse @ (natural * diagonal)
    torch.testing.assert_close(lbfgs._direction(natural, diagonal), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_scipy_finds_nothing_more_to_gain(likelihood):
    x, y = simulate(likelihood, 100)
    model = make_glm(likelihood, 6)
    guide = FORGuide(model)
    posterior = fit(model, guide, x, y)
    params = [*model.parameters(), *guide.parameters()]

    def objective(point):
        load(torch.tensor(point), params)
        loss = FastELBO().differentiable_loss(model, guide, x, y)
        return loss.item(), flatten(torch.autograd.grad(loss, params)).numpy()

    best = scipy.optimize.minimize(
        objective, flatten(params).numpy(), jac=True, method="L-BFGS-B", options={"maxfun": 40}
    )
    assert posterior.converged
    assert np.all(np.diff(posterior.losses) <= 0)
    assert posterior.losses[-1] - best.fun < 0.02


def kept(x, y, likelihood, start=None):
    model = GLM(x.shape[1], likelihood).double()
    guide = FORGuide(model, init_keep_prob=start or 0.5)
    if start:
        model.initialize(*model.prepare(x, y)[0], keep_prob=start)
    posterior = fit(model, guide, x, y, warm_start=bool(start))
    assert posterior.converged
    return np.flatnonzero(posterior.keep_prob()["z"] > 0.9).tolist()


@pytest.mark.parametrize("expected", [2, 5, 30, 100])
def test_three_signals_are_found_in_very_wide_data_from_each_start(expected):
    generator = np.random.default_rng(0)
    x = generator.standard_normal((80, 5000))
    y = 3 * x[:, :3].sum(1) + generator.standard_normal(80)
    assert kept(x, y / y.std(), "normal", expected / 5000) == [0, 1, 2]


@pytest.mark.parametrize("rate", [1e4, 1e8])
@pytest.mark.parametrize("seed", range(4))
def test_an_input_that_is_kept_early_on_can_still_be_dropped(rate, seed):
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((200, 10))
    assert kept(x, generator.poisson(rate * np.exp(0.8 * x[:, 0])), "poisson") == [0]


def test_a_perfect_fit_converges():
    x = np.random.default_rng(0).standard_normal((200, 10))
    assert kept(x, x[:, 0], "normal") == [0]
    assert kept(x[:40], x[:40, 0] > 0, "bernoulli") == [0]


def test_columns_of_very_unequal_scale_reach_the_ridge_solution():
    x = torch.linalg.qr(torch.randn(100, 12, dtype=torch.float64)).Q * torch.logspace(3, -2, 12)
    y = x @ (0.05 * torch.randn(12).double()) + torch.randn(100)
    model = GLM(12, "normal", prior_keep=1.0, fit_intercept=False).double()
    fit(model, FixedGuide(model, 1.0), x, y, tol=1e-10)
    ridge = model.likelihood.scale() ** 2 / model.linear.slab.variance(0.0)
    expected = torch.linalg.solve(x.T @ x + ridge * torch.eye(12), x.T @ y)
    torch.testing.assert_close(model.linear.weight[:, 0], expected, rtol=1e-3, atol=1e-6)


def test_the_papers_task_takes_few_steps():
    x, y, _ = make_maeda()
    model = GLM(1000).double()
    assert len(fit(model, FORGuide(model), x, y).losses) < 40


@pytest.mark.parametrize(("slope", "stops"), [(0.0, True), (0.01, False)])
def test_a_plateau_is_told_from_a_slow_descent(slope, stops):
    losses = (np.random.default_rng(0).normal(size=1000) - slope * np.arange(1000)).tolist()
    rule = Plateau(100, 0, None, errors=1)
    assert any(rule(losses[:step], 1e-6) for step in range(1, 1001)) == stops
