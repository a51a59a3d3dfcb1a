"""Moments through an activation, against numerical integration and Monte Carlo."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from pyro_dropout import activate
from pyro_dropout._core.moments import Moments


def moments(mean, var):
    return Moments(*(torch.tensor([[value]], dtype=torch.float64) for value in (mean, var)))


@given(st.floats(-8, 8), st.floats(0.05, 5))
def test_relu_matches_integration(mean, std):
    found = activate(moments(mean, std**2), "relu")
    ends, pdf = (max(0, mean - 12 * std), max(0, mean + 12 * std)), stats.norm(mean, std).pdf
    first, second = (integrate.quad(lambda a, k=k: a**k * pdf(a), *ends)[0] for k in (1, 2))
    assert found.mean.item() == pytest.approx(first, abs=1e-6)
    assert found.var.item() == pytest.approx(second - first**2, abs=1e-6)


@pytest.mark.parametrize("name", ["relu", "sigmoid", "tanh"])
def test_moments_match_monte_carlo(name):
    mean, std = torch.randn(5, 4), torch.rand(5, 4)
    draws = getattr(torch, name)(mean + std * torch.randn(50_000, 5, 4))
    found = activate(Moments(mean, std**2), name)
    for value, terms in ((found.mean, draws), (found.var, (draws - draws.mean(0)) ** 2)):
        # Four standard errors, and the error of twelve quadrature points.
        assert ((value - terms.mean(0)).abs() < 4 * terms.std(0) / len(terms) ** 0.5 + 2e-3).all()


def test_the_hand_written_relu_gradient_matches_finite_differences():
    def both(mean, var):
        out = activate(Moments(mean, var))
        return out.mean, out.var

    mean, var = torch.randn(4, 3).double(), torch.rand(4, 3).double() + 0.2
    assert torch.autograd.gradcheck(both, (mean.requires_grad_(), var.requires_grad_()))


def test_relu_far_from_its_kink_keeps_its_digits_in_single_precision():
    mean = torch.tensor([[1e4, -1e4, 0.0]], requires_grad=True)
    var = torch.tensor([[1e-3, 1e-3, 0.0]], requires_grad=True)
    found = activate(Moments(mean, var))
    torch.testing.assert_close(found.var, torch.tensor([[1e-3, 0, 0]]), atol=1e-6, rtol=1e-3)
    gradients = torch.autograd.grad((found.mean + found.var).sum(), (mean, var))
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_any_function_serves_and_a_certain_input_just_passes_through():
    assert activate(moments(1.0, 4.0), torch.square).mean.item() == pytest.approx(5)
    found = activate(Moments(torch.tensor([[-1.0, 2.0]])))
    assert found.mean.tolist() == [[0, 2]] and found.var is None


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="mean and variance"):
        activate(torch.zeros(2, 2))
    with pytest.raises(ValueError, match="activation must be one of"):
        activate(moments(0, 1), "gelu")
