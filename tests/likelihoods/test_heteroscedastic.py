"""Input-dependent noise, against Monte Carlo over the predictor."""

import numpy as np
import pytest
import torch
from torch.distributions import Normal

from pyro_dropout._core.moments import Moments
from pyro_dropout.likelihoods import Heteroscedastic


@pytest.fixture(params=[1, 2])
def case(request):
    k = request.param
    f = Moments(0.5 * torch.randn(4, 2 * k).double(), 0.2 * torch.rand(4, 2 * k).double())
    draws = f.mean + f.var.sqrt() * torch.randn(100_000, 4, 2 * k)
    return k, f, torch.randn(4, k).double(), Normal(draws[..., :k], draws[..., k:].exp())


def assert_mean_of(found, terms):
    error = terms.std(0) / len(terms) ** 0.5
    assert ((torch.as_tensor(found) - terms.mean(0)).abs() < 4.5 * error).all()


@pytest.mark.parametrize("expectation", ["auto", "quadrature"])
def test_expected_log_prob(case, expectation):
    k, f, y, given_f = case
    likelihood = Heteroscedastic(k, expectation=expectation)
    assert_mean_of(likelihood.expected_log_prob(y, f), given_f.log_prob(y))


def test_predictions(case):
    k, f, y, given_f = case
    likelihood = Heteroscedastic(k)
    assert_mean_of(likelihood.predictive_log_density(y, f).exp(), given_f.log_prob(y).exp())
    assert_mean_of(likelihood.predictive_cdf(y.numpy(), f), given_f.cdf(y))
    assert_mean_of(likelihood.predictive_mean(f), given_f.mean)


def test_an_offset_moves_the_mean_and_not_the_noise():
    moved = Heteroscedastic(2).shift(Moments(torch.zeros(1, 4)), torch.tensor([[3.0]]))
    assert moved.mean.tolist() == [[3, 3, 0, 0]]


def test_a_wild_noise_output_stays_finite():
    f = Moments(torch.tensor([[0.0, 1e6], [0.0, -1e6]]), torch.full((2, 2), 1e6))
    likelihood, y = Heteroscedastic(), torch.ones(2, 1)
    assert likelihood.expected_log_prob(y, f).isfinite().all()
    assert likelihood.predictive_log_density(y, f).isfinite().all()
    assert np.isfinite(likelihood.predictive_cdf(y.numpy(), f)).all()
