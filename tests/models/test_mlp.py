"""The MLP as a Pyro model: its moments, both gradient paths, every part, and its export."""

import itertools

import pyro
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from pyro.infer import SVI, Predictive, TraceGraph_ELBO
from pyro.optim import Adam
from torch import nn

from pyro_dropout import MLP, FastELBO, MaskedLinear, fit
from pyro_dropout._core.means import trace_with_means
from pyro_dropout._core.params import assign
from pyro_dropout._variational.posterior import Posterior
from pyro_dropout._variational.problem import Problem
from pyro_dropout._variational.rows import Rows
from pyro_dropout.guides import FixedGuide, FORGuide, GroupGuide, UORGuide
from pyro_dropout.likelihoods import Bernoulli

OUTCOMES = {
    "bernoulli": (1, lambda n: torch.rand(n).round()),
    "categorical": (3, lambda n: torch.arange(n) % 3),
    "normal": (2, lambda n: torch.randn(n, 2)),
    "student_t": (1, torch.randn),
    "heteroscedastic": (2, lambda n: torch.randn(n, 2)),
    "poisson": (1, lambda n: torch.arange(n) % 4),
    "negative_binomial": (1, lambda n: torch.arange(n) % 4),
}


def simulate(model, keep, x, count):
    """Draw masks and weights and run the network, with none of the library's mathematics."""
    h = x
    for layer in model.layers:
        weight = layer.weight + layer.log_scale.exp() * torch.randn(count, *layer.weight.shape)
        mask = torch.rand(count, layer.n_in, layer.n_out if layer.per_weight else 1) < keep
        out = h @ (mask * weight) + layer.bias
        h = getattr(torch, model.activation)(out)
    return out


def propagate(model, keep, x):
    return trace_with_means(model, FixedGuide(model, keep), (x,), {})[0].nodes["y"]["fn"].f


@pytest.mark.parametrize("activation", ["relu", "sigmoid", "tanh"])
@pytest.mark.parametrize("per_weight", [False, True])
@torch.no_grad()
def test_moments_through_a_layer_match_monte_carlo(activation, per_weight):
    model = MLP(40, 12, "normal", activation=activation, n_outputs=2, per_weight=per_weight)
    for layer in model.layers:
        assign(layer.log_scale, torch.tensor(0.4 * layer.n_in**-0.5).log())
    x = torch.randn(6, 40)
    found, draws = propagate(model, 0.7, x), simulate(model, 0.7, x, 10_000)
    assert ((found.mean - draws.mean(0)).abs() < 0.05 * draws.std(0)).all()
    # Units that share their inputs' masks are correlated, which the fast path leaves out.
    tolerance = 0.1 if per_weight else 0.35
    torch.testing.assert_close(found.var, draws.var(0), rtol=tolerance, atol=0)


@torch.no_grad()
def test_moments_through_three_layers_stay_close_to_monte_carlo():
    model, x = MLP(30, (20, 20, 20), "normal", per_weight=True), torch.randn(6, 30)
    found, draws = propagate(model, 0.8, x), simulate(model, 0.8, x, 4_000)
    assert ((found.mean - draws.mean(0)).abs() < 0.15 * draws.std(0)).all()
    torch.testing.assert_close(found.var, draws.var(0), rtol=0.35, atol=0)


@pytest.mark.parametrize("occam", [False, True])
def test_the_sampled_gradient_is_that_of_the_enumerated_bound(occam):
    x = torch.randn(8, 2)
    y = 2 * x[:, 0].abs()
    model = MLP(2, 2, "normal", occam)
    assign(model.layers[0].weight, torch.tensor([[1.0, -1.0], [0.5, 0.2]]))
    assign(model.layers[1].weight, 2.0)
    guide = FORGuide(model, init_keep_prob=0.7, baseline=False)
    params = [*guide.parameters(), model.layers[0].weight]
    exact = 0
    for bits in itertools.product([0.0, 1.0], repeat=4):
        masks = dict(zip(("z", "z_1"), torch.tensor(bits).chunk(2), strict=True))
        log_p, log_q = (
            poutine.trace(pyro.condition(part, masks)).get_trace(x, y).log_prob_sum()
            for part in (model, guide)
        )
        exact = exact + log_q.exp() * (log_q - log_p)
    expected = torch.cat([g.flatten() for g in torch.autograd.grad(exact, params)])

    elbo = TraceGraph_ELBO(1000, max_plate_nesting=1, vectorize_particles=True)
    estimates = []
    for _ in range(20):
        model.zero_grad()
        guide.zero_grad()
        elbo.loss_and_grads(model, guide, x, y)
        estimates.append(torch.cat([p.grad.flatten() for p in params]))
    estimates = torch.stack(estimates)
    error = estimates.std(0) / len(estimates) ** 0.5
    assert ((estimates.mean(0) - expected).abs() < 5 * error).all()
    assert (expected[:4].abs() > 10 * error[:4]).any(), "The test would miss a lost cost."


@pytest.mark.parametrize(
    ("likelihood", "activation"), list(zip(OUTCOMES, itertools.cycle(["relu", "sigmoid", "tanh"])))
)
def test_every_likelihood_trains_and_predicts(likelihood, activation):
    k, outcomes = OUTCOMES[likelihood]
    x, y = torch.randn(10, 3), outcomes(10)
    model = MLP(3, (4, 3), likelihood, n_outputs=k, activation=activation)
    guide = FORGuide(model)
    for elbo in (FastELBO(), TraceGraph_ELBO(10, vectorize_particles=True, max_plate_nesting=1)):
        before = [p.clone() for p in (*guide.parameters(), model.layers[0].weight)]
        assert torch.tensor(SVI(model, guide, Adam({"lr": 0.01}), elbo).step(x, y)).isfinite()
        after = (*guide.parameters(), model.layers[0].weight)
        assert all(
            (a != b).any() and a.isfinite().all() for a, b in zip(after, before, strict=True)
        )
    for parallel in (False, True):  # As many draws as rows, where a wrong broadcast hides.
        draws = Predictive(model, guide=guide, num_samples=10, parallel=parallel)(x)["y"]
        assert draws.shape == (10, *y.shape)


@pytest.mark.parametrize("likelihood", ["categorical", "heteroscedastic"])
def test_a_recorded_step_equals_the_plain_one(likelihood):
    k, outcomes = OUTCOMES[likelihood]
    model = MLP(3, (4, 3), likelihood, n_outputs=k, groups=[0, 0, -1], n_rows=30)
    call = model.prepare(torch.randn(30, 3), outcomes(30), sample_weight=torch.rand(30))
    problem = Problem(model, FORGuide(model), Rows(call, 30), "fast")
    for weight, batch in zip((0.1, 0.2, 0.3, 0.4), problem.rows.minibatches(8), strict=False):
        for p in problem.params:
            assign(p, p + 0.1 * torch.randn_like(p))
        loss, gradients = problem.evaluate(batch, weight)
        expected = problem._differentiate(batch[1], weight, {})
        found = [torch.tensor(loss), *gradients]
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
    assert problem._programs["weighted loss"].program is not None, "Unrecorded, networks are slow."


@pytest.mark.parametrize("method", ["fast", "score"])
@pytest.mark.parametrize(
    ("make_guide", "n_rates"),
    [
        (FixedGuide, 0),
        (UORGuide, 1),
        (lambda model: UORGuide(model, per_site=True), 2),
        (lambda model: GroupGuide(model, {"z": [0, 0, 1], "z_1": [0, 0, 1, 1]}), 4),
        (FORGuide, 7),
    ],
    ids=["fixed", "uor", "per layer", "group", "for"],
)
def test_every_family_raises_the_bound(make_guide, n_rates, method):
    x = torch.randn(100, 3)
    model = MLP(3, 4, "normal")
    guide = make_guide(model)
    posterior = fit(model, guide, x, x.sum(1), method=method, warmup=1, max_steps=15, tol=0)
    assert sum(posterior.losses[-4:]) < sum(posterior.losses[:4])
    learned = torch.cat(list(posterior.keep_prob().values()))
    assert len(learned[learned != 0.5].unique()) == n_rates


@given(
    st.lists(st.integers(1, 5), min_size=1, max_size=3),
    st.sampled_from(["relu", "sigmoid", "tanh"]),
    st.booleans(),
    st.sampled_from([None, [0, 0, -1]]),
)
def test_the_export_is_the_mean_mask_without_the_dropped_units(sizes, activation, each, groups):
    model = MLP(3, sizes, "normal", activation=activation, per_weight=each, groups=groups)
    keep = {site.name: 0.8 + 0.2 * torch.rand(site.shape) for site in model.mask_sites()}
    for layer in model.layers[1:]:
        assign(layer.bias, torch.randn(layer.n_out))
        keep[layer.name][1::2] = 0
    x, plain = torch.randn(7, 3), model.to_sequential(keep)
    expected = Posterior(model, FixedGuide(model, keep)).predict(x, method="mean_mask")
    torch.testing.assert_close(plain(x)[:, 0], expected)
    assert [part.out_features for part in plain[:-1:2]] == [(size + 1) // 2 for size in sizes]


def test_a_head_on_a_frozen_network_finds_its_feature_and_leaves_the_rest_alone():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Conv2d(1, 2, 2, stride=2), nn.Flatten())
            self.head, self.likelihood = MaskedLinear("z", 8, 1), Bernoulli()

        def forward(self, images, y=None):
            return self.likelihood(self.head(4 * self.body(images)), y)

    model, images = Net(), torch.randn(300, 1, 4, 4)
    kernel = model.body.requires_grad_(False)[0].weight.clone()
    feature = model.body(images)[:, 3]
    posterior = fit(model, FORGuide(model), images, feature > feature.median())
    assert (posterior.keep_prob()["z"] > 0.5).nonzero().flatten().tolist() == [3]
    assert torch.equal(model.body[0].weight, kernel)


@pytest.mark.parametrize(
    "options",
    [
        {"hidden_layer_sizes": ()},
        {"hidden_layer_sizes": "50"},
        {"hidden_layer_sizes": (5, 0)},
        {"hidden_layer_sizes": 2.5},
        {"activation": "swish"},
        {"unit_prior_keep": 0},
    ],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        MLP(3, **options)
