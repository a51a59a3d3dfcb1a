"""A wrapped layer has the law of MaskedLinear, and the moments of real masks and weights."""

import pytest
import torch
from pyro import poutine
from torch import nn
from torch.distributions import Bernoulli, Normal, kl_divergence
from torch.func import functional_call, vmap

from pyro_dropout import FastELBO, MaskedLinear
from pyro_dropout._core.params import assign
from pyro_dropout.guides import FORGuide
from pyro_dropout.nn._law import PRIOR_KEEP
from tests.nn.setting import scattered

DRAWS = 1500

LAYERS = {
    "linear": (lambda: nn.Linear(4, 3), (2, 4)),
    "sequence": (lambda: nn.Linear(4, 3, bias=False), (1, 2, 4)),
    "conv1d": (lambda: nn.Conv1d(2, 2, 3, dilation=2, padding=2, padding_mode="reflect"), (2, 4)),
    "conv2d": (lambda: nn.Conv2d(2, 3, 3, stride=2, padding=1), (1, 2, 4, 4)),
    "grouped": (lambda: nn.Conv2d(4, 6, 2, groups=2), (1, 4, 2, 3)),
}


def by_weight(masked, layer):
    """Return m and s for each weight, by plain loops."""
    (keep,), law = masked.keep_prob().values(), masked.law
    m, s = torch.empty_like(layer.weight), torch.empty_like(layer.weight)
    source = torch.empty(layer.weight.shape, dtype=torch.long)
    n_out, width = layer.weight.shape[:2]
    for j in range(n_out):
        for k in range(width):
            source[j, k] = i = j // (n_out // getattr(layer, "groups", 1)) * width + k
            m[j, k], s[j, k] = keep[i], (law.log_scale_in[i] + law.log_scale_out[j]).exp().item()
    return m, s, source


def real_draws(masked, layer, x, count=100_000):
    (keep,), (_, s, source) = masked.keep_prob().values(), by_weight(masked, layer)
    z = keep.expand(count, -1).bernoulli()[:, source]
    weights = z * (layer.weight + s * torch.randn(count, *s.shape))
    return vmap(lambda weight: functional_call(layer, {"weight": weight}, x))(weights)


def standard_errors_off(draws, mean, var):
    """Return the largest gap in a mean or a variance."""
    squares = (draws - mean) ** 2
    gaps = [(draws.mean(0) - mean) / draws.std(0), (squares.mean(0) - var) / squares.std(0)]
    return float(torch.stack(gaps).abs().max()) * len(draws) ** 0.5


@pytest.mark.parametrize("kind", LAYERS)
@torch.no_grad()
def test_training_and_sampling_have_the_moments_of_real_draws(kind):
    layer, x = LAYERS[kind][0](), 1 + torch.rand(LAYERS[kind][1])
    layer.weight.abs_()  # The places in a kernel then add up, and their covariance counts.
    masked = scattered(layer)
    real = real_draws(masked, layer, x)
    mean, var = real.mean(0), real.var(0)
    in_training = torch.stack([masked(x) for _ in range(DRAWS)])
    assert standard_errors_off(in_training, mean, var) < 4.5
    assert standard_errors_off(masked.sample(x, DRAWS), mean, var) < 4.5
    assert ((masked.eval()(x) - mean).abs() < 4.5 * (var / len(real)).sqrt()).all()


@pytest.mark.parametrize("kind", ["sequence", "conv2d"])
@torch.no_grad()
def test_pooling_over_places_keeps_the_variance_of_real_draws(kind):
    layer, x = LAYERS[kind][0](), 1 + torch.rand(LAYERS[kind][1])
    masked = scattered(layer)
    real = real_draws(masked, layer, x).flatten(1).sum(1)
    in_training = torch.stack([masked(x).sum() for _ in range(DRAWS)])
    assert standard_errors_off(in_training, real.mean(), real.var()) < 4.5


@torch.no_grad()
def test_a_variance_without_the_covariance_within_a_kernel_is_caught():
    layer, x = nn.Conv2d(2, 3, 3, bias=False), 1 + torch.rand(1, 2, 3, 3)
    layer.weight.abs_()
    masked = scattered(layer)
    m, s, _ = by_weight(masked, layer)
    diagonal = nn.functional.conv2d(x * x, m * (1 - m) * layer.weight**2 + m * s**2)
    draws = torch.stack([masked(x) for _ in range(DRAWS)])
    assert standard_errors_off(draws, masked.eval()(x), diagonal) > 4.5


@pytest.mark.parametrize("kind", LAYERS)
def test_the_penalty_is_the_kl_divergence_and_so_is_its_gradient(kind):
    layer = LAYERS[kind][0]().double()
    masked = scattered(layer)
    (keep,), (m, s, _) = masked.keep_prob().values(), by_weight(masked, layer)
    slab = Normal(0.0, masked.law.slab.variance(0.0).sqrt().detach())
    expected = (m * kl_divergence(Normal(layer.weight, s), slab)).sum()
    expected += kl_divergence(Bernoulli(keep), Bernoulli(keep.new_tensor(PRIOR_KEEP))).sum()
    torch.testing.assert_close(100 * masked.penalty(), expected)
    (100 * masked.penalty() + expected).backward()
    torch.testing.assert_close(masked.net.weight.grad, layer.weight.grad)


@pytest.mark.filterwarnings("ignore:The model uses the mean")
def test_a_wrapped_linear_layer_equals_masked_linear():
    masked, x = scattered(nn.Linear(5, 3)), torch.randn(4, 5)
    law, twin = masked.law, MaskedLinear("z", 5, 3, prior_keep=PRIOR_KEEP)
    assign(twin.weight, masked.net.weight.T)
    assign(twin.bias, masked.net.bias)
    assign(twin.log_scale, law.log_scale_in[:, None] + law.log_scale_out)
    assign(twin.slab.raw_slab_scale, law.slab.raw_slab_scale[0])
    keep = masked.keep_prob()[""]

    def model():
        return twin(x, noise_scale=0.0)

    cost = FastELBO().loss(model, FORGuide(model, init_keep_prob=keep))
    assert cost == pytest.approx(100 * masked.penalty().item(), rel=1e-5)
    assert cost == pytest.approx(FastELBO().loss(masked, masked.guide(masked), x), rel=1e-5)
    with torch.no_grad():
        moments = poutine.condition(model, {"z": keep})()
        draws = torch.stack([masked(x) for _ in range(DRAWS)])
        assert standard_errors_off(draws, moments.mean, moments.var) < 4.5
        torch.testing.assert_close(masked.eval()(x), moments.mean)


def test_the_penalties_of_layers_add_up():
    net = nn.Sequential(nn.Conv1d(4, 6, 3, groups=2), nn.Conv1d(6, 2, 2), nn.Linear(3, 5))
    whole, parts = scattered(net), [scattered(layer) for layer in net]
    for key in ("log_scale_in", "log_scale_out"):
        assign(getattr(whole.law, key), torch.cat([getattr(part.law, key) for part in parts]))
    for logit, part in zip(whole.rates.parameters(), parts, strict=True):
        assign(logit, *part.rates.parameters())
    torch.testing.assert_close(whole.penalty(), sum(part.penalty() for part in parts))


def test_one_sample_is_one_network_for_all_rows_and_calls():
    layer = nn.Linear(3, 3)

    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return {"first": self.layer(x), "second": self.layer(x)}

    draws = scattered(Twice()).sample(torch.ones(2, 3), 20)
    assert draws["first"].shape == (20, 2, 3) and (draws["first"].std(0) > 0.01).all()
    torch.testing.assert_close(draws["first"][:, 0], draws["second"][:, 1])
