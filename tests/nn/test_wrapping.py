"""Wrapping changes nothing, whatever the network holds."""

import copy
import warnings
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parametrizations, prune, spectral_norm, weight_norm

from pyro_dropout.nn import MaskedModule
from tests.nn.setting import convolutional, masked_with

X, Y = torch.linspace(-2, 2, 32).reshape(8, 4).sin(), torch.arange(8) % 3


def two_layers(kind=nn.Sequential):
    return kind(nn.Linear(4, 4), nn.Linear(4, 3))


def test_before_any_step_the_mean_and_the_draws_are_the_network():
    net, x = convolutional().eval(), torch.randn(8, 2, 4, 4)
    masked = MaskedModule(net, n_rows=1000).eval()
    for output in (masked(x), *masked.sample(x, 5), masked.pruned(x)(x)):
        torch.testing.assert_close(output, net(x))
    (masked(x).sum() + masked.penalty()).backward()
    torch.testing.assert_close(masked(x), net(x))


def test_a_few_rows_do_not_collapse_a_large_network():
    net = nn.Sequential(nn.Linear(4, 200), *(nn.Linear(200, 200), nn.Tanh()), nn.Linear(200, 3))
    x = torch.randn(8, 4)
    masked = MaskedModule(net, n_rows=8).fit([(x, net(x).argmax(1))], cross_entropy, epochs=160)
    assert all(keep.mean() > 0.5 for keep in masked.keep_prob().values())
    assert torch.equal(masked(x).argmax(1), net(x).argmax(1))


@pytest.mark.parametrize(
    "link",
    [
        lambda net: lambda h: net[1](h),
        lambda net: lambda h, layer=net[1]: layer(h),
        lambda net: partial(lambda layers, h: layers[0](h), [net[1]]),
        lambda net: (lambda inner: lambda h: inner(h))(net[1].__call__),
        lambda net: eval("lambda h: net[1](h)", {"net": net}),
    ],
)
def test_a_layer_called_through_a_function_is_the_copys(link):
    class Net(nn.Sequential):
        def forward(self, x):
            return self[2](self.middle(self[0](x)))

    net = Net(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))
    net.middle = link(net)
    masked = masked_with(net, {"2": [1.0, 1.0, 0.0, 0.0]}, n_rows=8)
    small = masked.fit([(X, Y)], cross_entropy, epochs=3).pruned(X)
    assert net[1].num_batches_tracked == 0 and net[1].weight.grad is None
    assert masked.net[1].num_batches_tracked == 3 and small[1].num_features == 2
    torch.testing.assert_close(small(X), masked(X), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: prune.l1_unstructured(layer, "weight", 0.3),
        weight_norm,
        spectral_norm,
        parametrizations.weight_norm,
    ],
)
def test_derived_weights_and_kept_activations_wrap_and_prune(change):
    class Keeping(nn.Sequential):
        def forward(self, x):
            self.features = [self[0](x).relu()]
            return self[1](self.features[0])

    net = two_layers(Keeping)
    with warnings.catch_warnings(action="ignore"):
        change(net[0]), net(X)
    with pytest.warns(UserWarning, match="get no masks"):
        masked = masked_with(net, {"1": [1.0, 1.0, 0.0, 0.0]}, n_rows=8)
    small = masked.fit([(X, Y)], cross_entropy, epochs=3).pruned(X)
    assert sum(p.numel() for p in small.parameters()) < sum(p.numel() for p in net.parameters())
    torch.testing.assert_close(small(X), masked(X), rtol=0, atol=1e-4)


def test_odd_parameters_train_and_prune():
    class Odd(nn.Sequential):
        def forward(self, tokens):
            return (super().forward(tokens) * self.phase).real

    net = Odd(nn.Embedding(3, 4, sparse=True), nn.Linear(4, 3))
    net.steps = nn.Parameter(torch.tensor(0), requires_grad=False)
    net.phase = nn.Parameter(torch.tensor(1 + 1j))
    with pytest.warns(UserWarning, match="get no masks"):
        small = MaskedModule(net, n_rows=8).fit([(Y, Y)], cross_entropy, epochs=3).pruned(Y)
    assert small.phase != net.phase and not small[0].weight.equal(net[0].weight)


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="It came with torch 2.9.")
def test_a_precision_for_one_operation_does_not_stop_pruning():
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    try:
        small = masked_with(two_layers(), {"1": [1.0, 1.0, 0.0, 0.0]}).pruned(X)
    finally:
        torch.backends.cudnn.allow_tf32 = True
    assert small[0].out_features == 2


def test_the_mean_network_compiles():
    masked = masked_with(two_layers()).eval()
    torch.testing.assert_close(torch.compile(masked, backend="eager")(X), masked(X))
    assert masked.notices == []


@pytest.mark.skipif(torch.__version__ < "2.8", reason="Its export cannot follow Pyro's handlers.")
def test_the_mean_network_exports():
    masked = masked_with(two_layers()).eval()
    exported = torch.export.export(copy.deepcopy(masked), (X,)).module()
    torch.testing.assert_close(exported(X), masked(X))


def test_assigning_a_state_keeps_weights_tied():
    net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    net[1].weight = net[0].weight
    masked, loaded = masked_with(net, {"0": 0.5}).eval(), MaskedModule(net, n_rows=100).eval()
    loaded.load_state_dict(masked.state_dict(), assign=True)
    torch.testing.assert_close(loaded(X), masked(X))
