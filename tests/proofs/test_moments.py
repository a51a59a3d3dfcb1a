"""The fast path's moments against Monte Carlo over masks and weights."""

import pytest
import scipy.sparse
import torch
from pyro import poutine

from pyro_dropout import MaskedLinear
from pyro_dropout._core.moments import Moments
from tests import cases

DRAWS = 40_000


def simulate(layer, x, keep, groups, input_var=None):
    """Return draws of x @ (z w) + b, shaped (DRAWS, n_rows, n_out)."""
    z = torch.bernoulli(keep.expand(DRAWS, *keep.shape)).reshape(DRAWS, len(keep), -1)
    if groups is not None:
        z = torch.stack([z[:, g] if g >= 0 else torch.ones_like(z[:, 0]) for g in groups], 1)
    w = layer.weight
    if layer.occam:
        w = w + layer.log_scale.exp() * torch.randn(DRAWS, *w.shape)
    if input_var is not None:
        x = x + input_var.sqrt() * torch.randn(DRAWS, *x.shape)
    return x @ (z * w) + layer.bias


def setting(occam, groups=None, per_weight=False):
    layer = MaskedLinear("z", 5, 3, occam, groups=groups, per_weight=per_weight)
    cases.scatter(layer, spread=1.0)
    keep = 0.1 + 0.8 * torch.rand(layer.mask_site().shape)
    return layer, torch.randn(4, 5) * (torch.rand(4, 5) < 0.8), keep


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("per_weight", [False, True])
@pytest.mark.parametrize("groups", [None, [1, 0, 1, -1, 1]])
@pytest.mark.parametrize("occam", [False, True])
@torch.no_grad()
def test_mean_variance_and_covariance(occam, groups, per_weight, sparse):
    layer, x, keep = setting(occam, groups, per_weight)
    given = scipy.sparse.csr_array(x.numpy()) if sparse else x
    f = poutine.condition(layer, {"z": keep})(given, covariance=True)
    errors = simulate(layer, x, keep, groups) - f.mean
    cov = f.var.diag_embed() if per_weight else f.cov
    assert cases.standard_errors_off(errors, 0.0) < 4.5
    assert cases.standard_errors_off(errors**2, f.var) < 4.5
    assert cases.standard_errors_off(errors[..., None] * errors[..., None, :], cov) < 4.5


@pytest.mark.parametrize("occam", [False, True])
@torch.no_grad()
def test_uncertain_inputs(occam):
    groups = [1, 0, 1, -1, 1]
    layer, x, keep = setting(occam, groups)
    input_var = torch.rand(4, 5)
    f = poutine.condition(layer, {"z": keep})(Moments(x, input_var))
    errors = simulate(layer, x, keep, groups, input_var) - f.mean
    assert cases.standard_errors_off(errors, 0.0) < 4.5
    assert cases.standard_errors_off(errors**2, f.var) < 4.5


@torch.no_grad()
def test_the_diagonal_formula_fails_for_a_shared_mask():
    layer, x, keep = setting(False, [0, 0, 0, 0, 0])
    diagonal = keep * (1 - keep) * (x**2 @ layer.weight**2)
    errors = simulate(layer, x, keep, [0] * 5) - (keep * x @ layer.weight + layer.bias)
    assert cases.standard_errors_off(errors**2, diagonal) > 20
