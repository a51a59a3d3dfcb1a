"""The pruned module computes what the masked one does, with less."""

import subprocess
import sys

import pytest
import torch
from torch import nn

from tests.nn.setting import Calling, masked_with

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

HALF = [0.9, 0.0, 0.6, 0.0]


def shapes_after_pruning(net, keep_prob, shape):
    """Prune on one blank row, check on others, and return each weight's outputs and inputs."""
    masked, x = masked_with(net, keep_prob), torch.randn(20, *shape)
    masked(x)  # The running statistics now differ between channels.
    small = masked.pruned(torch.zeros(1, *shape))
    torch.testing.assert_close(small(x), masked.eval()(x), rtol=1e-4, atol=1e-4)
    return [tuple(p.shape[:2]) for p in small.parameters() if p.dim() > 1]


def test_channels_go_through_normalisation_and_flattening():
    net = nn.Sequential(
        nn.Conv2d(4, 4, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 3, 2), nn.Flatten()
    ).append(nn.Linear(12, 2))
    keep = {"0": HALF, "3": HALF, "5": HALF + [0.0] * 4 + [0.9] * 4}
    assert shapes_after_pruning(net, keep, (4, 4, 4)) == [(2, 2), (2, 2), (2, 6)]


def test_a_residual_channel_stays_while_any_layer_reads_it():
    layers = {name: nn.Conv1d(4, 4, 1) for name in "abcd"}
    net = Calling(lambda x, a, b, c, d: d((h := a(x)) + c(b(h).relu())), **layers)
    keep = {"layers.b": [0.9, 0.9, 0.0, 0.0], "layers.c": HALF, "layers.d": HALF}
    assert shapes_after_pruning(net, keep, (4, 3)) == [(3, 4), (2, 2), (3, 2), (4, 2)]


def test_an_idle_residual_branch_is_no_collapse():
    net = Calling(lambda x, a, b: x + b(a(x).tanh()), a=nn.Linear(4, 4), b=nn.Linear(4, 4))
    assert shapes_after_pruning(net, {"layers.a": 0.0, "layers.b": 0.0}, (4,)) == []


@pytest.mark.parametrize(
    "between",
    [
        nn.LayerNorm(4),
        nn.Softmax(-1),
        Calling(lambda x: x.view(-1, 4)),
        Calling(lambda x: x.flip(-1)),
    ],
    ids=["layer_norm", "softmax", "fixed_width", "reordered"],
)
def test_outputs_stay_where_a_cut_would_change_the_answer(between):
    net = nn.Sequential(nn.Linear(3, 4), between, nn.Linear(4, 2))
    assert shapes_after_pruning(net, {"2": HALF}, (3,)) == [(4, 3), (2, 2)]


def test_a_frozen_layer_loses_the_outputs_that_the_head_drops():
    net = nn.Sequential(nn.Linear(3, 4).requires_grad_(False), nn.ReLU(), nn.Linear(4, 2))
    with pytest.warns(UserWarning, match="Frozen weights get no masks: '0.weight'"):
        assert shapes_after_pruning(net, {"2": HALF}, (3,)) == [(2, 3), (2, 2)]


def test_features_that_are_also_returned_stay():
    net = Calling(lambda x, a, b: (h := a(x), b(h)), a=nn.Linear(3, 4), b=nn.Linear(4, 2))
    assert shapes_after_pruning(net, {"layers.b": HALF}, (3,)) == [(4, 3), (2, 2)]


def test_a_depthwise_convolution_loses_the_channels_that_nothing_reads():
    net = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 2, groups=4), nn.Conv2d(4, 5, 1))
    assert shapes_after_pruning(net, {"1": HALF, "2": HALF}, (3, 3, 3)) == [(2, 3), (2, 1), (5, 2)]


def test_a_grouped_convolution_keeps_its_inputs_and_says_so():
    net = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 2, groups=2), nn.Conv2d(4, 5, 1))
    with pytest.warns(UserWarning, match="inputs of '1' stay"):
        shapes = shapes_after_pruning(net, {"1": [0.0, 0.9, 0.9, 0.0], "2": HALF}, (3, 3, 3))
    assert shapes == [(4, 3), (2, 2), (5, 2)]


def test_a_transformer_loses_hidden_units():
    net = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    keep = {"self_attn.out_proj": HALF, "linear2": HALF * 2}
    with pytest.warns(UserWarning) as caught:
        shapes = shapes_after_pruning(net, keep, (5, 4))
    assert "'self_attn.out_proj' stay" in str(caught[-1].message)
    assert shapes == [(12, 4), (4, 4), (4, 4), (4, 4)]


def test_the_threshold_decides_what_goes():
    masked, x = masked_with(nn.Linear(3, 1), {"": [0.9, 0.3, 0.05]}).eval(), torch.ones(5, 3)
    nn.init.ones_(masked.net.weight)
    torch.testing.assert_close(masked.pruned(x, threshold=0)(x), masked(x))
    assert masked.pruned(x)[1].in_features == 2
    with pytest.warns(UserWarning, match="still in use"):
        assert masked.pruned(x, threshold=0.5)[1].in_features == 1
    with pytest.raises(ValueError, match="threshold"):
        masked.pruned(x, threshold=2)


def test_a_low_rate_for_a_whole_layer_prunes_nothing():
    masked, x = masked_with(nn.Linear(3, 1), {"": 0.1}, guide="uor").eval(), torch.randn(5, 3)
    torch.testing.assert_close(masked.pruned(x)(x), masked(x))


def test_the_result_loads_with_torch_alone(tmp_path):
    net, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)), torch.randn(5, 4)
    masked = masked_with(net, {"0": HALF, "2": HALF}).eval().requires_grad_(False)
    with torch.inference_mode():
        small = masked.pruned(x)
    assert small[2].in_features == 2
    torch.save((small, x, masked(x).detach()), tmp_path / "small.pt")
    script = """if True:
        import sys, torch
        sys.modules.update(pyro_dropout=None, pyro=None, torch_pruning=None)
        small, x, expected = torch.load("small.pt", weights_only=False)
        assert torch.allclose(small(x), expected, atol=1e-5)
    """
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


def test_a_network_that_changes_or_checks_its_inputs_is_pruned():
    class Strict(nn.Sequential):
        def forward(self, x, order):
            assert order.equal(order.sort().values)
            return super().forward(x.mul_(2))

    masked = masked_with(Strict(nn.Linear(3, 4), nn.Linear(4, 2)), {"1": HALF}).eval()
    x, order = torch.ones(5, 3), torch.arange(9)
    small = masked.pruned((x, order))
    assert small[0].out_features == 2 and (x == 1).all()
    torch.testing.assert_close(small(x.clone(), order), masked(x, order), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "last",
    [lambda x: x.masked_fill(torch.arange(4) > 0, -1e9), lambda x: x + 1e5 * torch.eye(4)[0]],
    ids=["masked_logits", "two_scales"],
)
def test_a_huge_output_hides_no_change_in_the_others(last):
    net = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Linear(4, 4), Calling(last))
    assert shapes_after_pruning(net, {"2": HALF}, (3,)) == [(4, 3), (4, 2)]


def test_a_head_that_the_example_does_not_take_still_works():
    layers = {"trunk": nn.Linear(3, 4), "one": nn.Linear(4, 2), "many": nn.Linear(4, 2)}
    net = Calling(lambda x, trunk, one, many: (one if len(x) == 1 else many)(trunk(x)), **layers)
    with pytest.warns(UserWarning, match="does not use 'layers.many'"):
        assert shapes_after_pruning(net, {"layers.one": HALF}, (3,)) == [(4, 3), (2, 2), (2, 4)]


def test_shared_weights_stay_shared():
    net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    net[2].weight = net[0].weight
    with pytest.warns(UserWarning, match="grouped or shared"):
        assert shapes_after_pruning(net, {"0": HALF}, (4,)) == [(4, 4)]


def test_channels_stay_last_in_memory():
    net = nn.Sequential(nn.Conv2d(4, 4, 2), nn.ReLU(), nn.Conv2d(4, 3, 2))
    masked = masked_with(net.to(memory_format=torch.channels_last), {"2": HALF})
    weight = masked.pruned(torch.randn(2, 4, 5, 5))[0].weight
    assert len(weight) == 2 and weight.is_contiguous(memory_format=torch.channels_last)
