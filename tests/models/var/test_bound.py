"""The VAR's bound and both of its gradient estimators, against a sum over all masks."""

import pytest
import torch
from pyro.infer import TraceGraph_ELBO
from torch.distributions import MultivariateNormal, Normal, kl_divergence

from pyro_dropout import VAR, FastELBO
from pyro_dropout._variational.elbo import without_hyperpriors
from pyro_dropout.guides import FORGuide, VARGuide
from tests.oracle import all_masks, mask_probs

LAGS, SIZE, PRIOR = 2, 2, 0.3
AS_EDGES = {
    "edge": lambda z: z,
    "target": lambda z: z[..., :, None],  # Z A
    "source": lambda z: z[..., None, :],  # A Z
}


def problem(mask, tie, occam):
    model = VAR(SIZE, LAGS, mask, occam, n_exog=1, prior_keep=PRIOR).double()
    guide = FORGuide(model) if tie is None else VARGuide(model, tie)
    with torch.no_grad():
        for parameter in (*model.parameters(), *guide.parameters()):
            parameter.add_(0.3 * torch.randn_like(parameter))
    series, exog = torch.randn(10, SIZE).double(), torch.randn(10, 1).double()
    return model, guide, series, exog


def keep_of(guide, tie, shape):
    rates = [rate.sigmoid() for rate in guide.parameters()]
    if tie in ("lag", "product"):
        rates[0] = rates[0].reshape(LAGS, *[1] * (len(shape) - 1))
    return (rates[0] * rates[1] if tie == "product" else rates[0]).expand(shape)


def enumerated_bound(model, guide, tie, series, exog):
    """F from the textbook recursion, one mask and one period at a time."""
    layer, shape = model.linear, model.linear.prior.shape
    masks = all_masks(torch.Size(shape).numel())
    z = AS_EDGES[model.mask](masks.reshape(-1, *shape))

    def matrices(weights):
        return weights[:-1].reshape(LAGS, SIZE, SIZE).mT

    root = model.likelihood.root()
    precision, total = root.T @ root, 0
    for t in range(LAGS, len(series)):
        past = torch.stack([series[t - 1], series[t - 2]])[:, None, :]
        mean = (z * matrices(layer.weight) * past).sum((1, 3))
        mean = mean + layer.bias + layer.weight[-1] * exog[t]
        total = total + MultivariateNormal(mean, precision_matrix=precision).log_prob(series[t])
        if model.occam:
            variance = (2 * layer.log_scale).exp()
            spread = (z * matrices(variance) * past**2).sum((1, 3)) + variance[-1] * exog[t] ** 2
            total = total - 0.5 * spread @ precision.diag()
    if model.occam:
        tau = layer.slab_variance(precision.diag() ** -0.5, len(series) - LAGS)[0].sqrt()
        cost = kl_divergence(Normal(layer.weight, layer.log_scale.exp()), Normal(0, tau))
        total = total - (z * matrices(cost)).sum((1, 2, 3)) - cost[-1].sum()
    q = mask_probs(masks, keep_of(guide, tie, shape).flatten())
    return q @ (total + mask_probs(masks, PRIOR).log() - q.log())


def gradient(loss, parameters):
    return torch.cat(
        [g.flatten() for g in torch.autograd.grad(loss, parameters, materialize_grads=True)]
    )


@pytest.mark.parametrize("occam", [True, False])
@pytest.mark.parametrize("tie", [None, "lag", "series", "product"])
@pytest.mark.parametrize("mask", AS_EDGES)
def test_the_fast_bound_and_its_gradient_are_exact(mask, tie, occam):
    model, guide, series, exog = problem(mask, tie, occam)
    parameters = [*model.parameters(), *guide.parameters()]
    exact = -enumerated_bound(model, guide, tie, series, exog)
    rows = model.lagged(series, exog)
    fast = FastELBO().differentiable_loss(without_hyperpriors(model), guide, *rows)
    torch.testing.assert_close(fast, exact)
    torch.testing.assert_close(gradient(fast, parameters), gradient(exact, parameters))


@pytest.mark.parametrize("baseline", [True, False])
@pytest.mark.parametrize(
    ("mask", "tie", "occam"),
    [("target", "product", False), ("source", "lag", True), ("edge", "series", True)],
)
def test_the_score_gradient_is_unbiased(mask, tie, occam, baseline):
    model, guide, series, exog = problem(mask, tie, occam)
    parameters = [model.linear.weight, *guide.parameters()]
    exact = gradient(-enumerated_bound(model, guide, tie, series, exog), parameters)
    elbo = TraceGraph_ELBO(num_particles=1000, vectorize_particles=True, max_plate_nesting=1)
    guide.baseline, draws = baseline, []
    for _ in range(30):
        for parameter in parameters:
            parameter.grad = None
        elbo.loss_and_grads(without_hyperpriors(model), guide, *model.lagged(series, exog))
        draws.append(torch.cat([parameter.grad.flatten() for parameter in parameters]))
    draws = torch.stack(draws)
    error = draws.std(0) / len(draws) ** 0.5
    assert ((draws.mean(0) - exact).abs() < 4.5 * error + 1e-9).all()
    assert error.norm() < 0.1 * exact.norm()  # So that the line above can fail.
