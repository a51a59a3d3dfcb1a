"""Tweedie, binomial and beta, against their own draws, SciPy and stock SVI."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pyro.infer import SVI, Predictive, TraceGraph_ELBO
from pyro.optim import Adam
from scipy import integrate, stats

from pyro_dropout import GLM, Moments
from pyro_dropout._gaussian.expansion import Point
from pyro_dropout._variational.outcome import Observed
from pyro_dropout.guides import FORGuide
from pyro_dropout.likelihoods import Beta, Binomial, Tweedie
from tests import cases


def tensors(*values):
    return [torch.tensor(own, dtype=torch.float64).reshape(-1, 1) for own in values]


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
@pytest.mark.parametrize("phi", [0.003, 0.3, 4.0])
def test_tweedies_density_and_cdf_are_the_whole_sum_over_gammas(power, phi):
    count, shape = 2 ** (2 - power) / phi / (2 - power), (2 - power) / (power - 1)
    numbers, y = (
        np.arange(1, 20_000)[:, None],
        2 * np.exp(min(phi, 1) ** 0.5 * np.r_[-2, -0.3, 0.1, 1]),
    )
    chances, each = (
        stats.poisson.pmf(numbers, count),
        stats.gamma(numbers * shape, scale=2 / count / shape),
    )
    f, noise = np.log([2.0]), np.array([[phi], [power]])
    density = Tweedie().log_prob(*tensors(np.r_[0, y], f), *torch.tensor(noise))[:, 0]
    assert_allclose(density, np.r_[-count, np.log((chances * each.pdf(y)).sum(0))], atol=1e-4)
    expected = np.exp(-count) + (chances * each.cdf(y)).sum(0)
    assert_allclose(Tweedie().conditional_cdf(y, f, *noise), expected, atol=3e-3)


@pytest.mark.parametrize("trials", [1, 7, 400])
@pytest.mark.parametrize("concentration", [0.8, 12.0, 1e5])
def test_the_binomial_is_scipys(trials, concentration):
    f, y = -0.6, np.unique(np.linspace(0, trials, 9).round())
    exact = stats.betabinom(trials, *concentration * stats.logistic.cdf([f, -f]))
    assert_allclose(
        Binomial().log_prob(*tensors(y, f, concentration, trials))[:, 0], exact.logpmf(y)
    )
    below = Binomial().conditional_cdf(y, *np.array([[f], [concentration], [trials]]))
    assert_allclose(below, exact.cdf(y), atol=3e-3)


def test_the_betas_chances_add_up():
    likelihood, noise = Beta(whole=100), tensors(9.0, -1.0, -2.0)
    y, f = tensors(np.linspace(0, 100, 2001), 0.3)
    density = likelihood.log_prob(y, f, *noise).exp()[:, 0].numpy()
    below = density[0] + integrate.cumulative_trapezoid(density[1:-1], dx=0.05, initial=0)
    assert below[-1] + density[-1] == pytest.approx(1, abs=1e-4)
    cdf = likelihood.conditional_cdf(y.numpy(), f.numpy(), *(own.numpy() for own in noise))
    assert_allclose(cdf[1:-1, 0], below, atol=1e-4)


@pytest.mark.parametrize("kind", [Tweedie, Binomial, Beta])
@torch.no_grad()
def test_predictions_agree_with_draws(kind):
    likelihood = kind().double()
    cases.scatter(likelihood, spread=0.3)
    mean, var, trials = tensors([-1, 0, 1.5], [0.01, 0.3, 1.5], [3, 20, 500])
    f, noise = Moments(mean, var), (*likelihood.noise(), *[trials] * (kind is Binomial))
    points = mean + var.sqrt() * torch.randn(20_000, 3, 1)
    draws = likelihood.distribution(points, *noise).sample()
    y = draws.quantile(0.4, 0, interpolation="lower")
    logs = likelihood.log_prob(y, points, *noise)
    for sampled, expected in [
        (draws, likelihood.predictive_mean(f, *noise)),
        (logs, likelihood.expected_log_prob(y, f, *noise)),
        (logs.exp(), likelihood.predictive_log_density(y, f, *noise).exp()),
        ((draws <= y).double(), torch.tensor(likelihood.predictive_cdf(y.numpy(), f, *noise))),
    ]:
        assert cases.standard_errors_off(sampled, expected) < 4.5


@pytest.mark.parametrize("name", ["tweedie", "binomial", "beta"])
def test_stock_svi_finds_the_input(name):
    x, model = torch.randn(300, 4), GLM(4, name)
    given = {"trials": torch.randint(1, 20, (300,))} if name == "binomial" else {}
    with torch.no_grad():
        noise = *model.likelihood.noise(), *(own[:, None] for own in given.values())
        y = model.likelihood.distribution(x[:, :1], *noise).sample()[:, 0]
    guide = FORGuide(model)
    svi = SVI(model, guide, Adam({"lr": 0.05}), TraceGraph_ELBO())
    for _ in range(120):
        svi.step(x, y, **given)
    assert (guide.keep_prob()["z"] > 0.5).tolist() == [True, False, False, False]
    draws = Predictive(model, guide=guide, num_samples=20)(x, **given)["y"]
    assert abs(draws.mean() / y.mean() - 1) < 0.15 and model.likelihood.allows(draws).all()


def test_newtons_step_to_a_huge_amount_does_not_overshoot(rng):
    y = rng.gamma(1, size=500)
    y[0] = 1000
    zeros = np.zeros((500, 1))
    outcome = Observed.of(Tweedie(), torch.tensor(y), np.ones(500))
    slope, curvature = outcome.derivatives(Point(zeros, zeros))
    assert 1 < (slope / curvature).max() < np.log(y[0])
