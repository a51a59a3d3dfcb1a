"""What becomes of each kind of layer, and of the user's own network."""

import copy
import io
import pickle
import warnings
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm
from torch.utils.checkpoint import checkpoint

from pyro_dropout.nn import MaskedModule
from pyro_dropout.plots import plot_keep_prob
from tests.nn.setting import Calling, convolutional, masked_with, scattered

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_the_users_network_and_random_stream_are_left_alone():
    net, x = convolutional(), torch.randn(8, 2, 4, 4)
    before, stream = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    masked = MaskedModule(net, n_rows=8)
    masked.pruned(x)
    assert torch.equal(stream, torch.get_rng_state())
    torch.testing.assert_close(masked.net.state_dict(), before)
    masked.fit([(x, torch.arange(8) % 3)], nn.CrossEntropyLoss(), epochs=3)
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert net.training and net(x).shape == (8, 3)


def test_a_state_dict_a_pickle_and_a_copy_restore_everything():
    masked, x = scattered(convolutional()), torch.randn(8, 2, 4, 4)
    masked(x)
    torch.save(masked.state_dict(), file := io.BytesIO())
    loaded = MaskedModule(convolutional(), n_rows=100)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for twin in (loaded, pickle.loads(pickle.dumps(masked)), copy.deepcopy(masked)):
        results = []
        for module in (masked, twin):
            torch.manual_seed(1)
            outputs = [module.eval()(x), module.sample(x, 2), module.pruned(x)(x)]
            results.append([*outputs, module.penalty(), module.keep_prob()])
        torch.testing.assert_close(*results, rtol=0, atol=0)


def test_sampling_leaves_the_modes_and_the_running_statistics():
    masked = MaskedModule(convolutional(), n_rows=8)
    masked.net[2].eval()
    masked.sample(torch.randn(8, 2, 4, 4), 2)
    assert [layer.training for layer in masked.net] == [True, True, False, True, True]
    assert not masked.net[1].running_mean.any()


def test_weights_without_masks_are_named():
    net = nn.ModuleDict(
        {
            "words": nn.Embedding(5, 4),
            "memory": nn.GRU(4, 4),
            "up": nn.ConvTranspose2d(2, 2, 2),
            "normed": weight_norm(nn.Linear(4, 4)),
            "norm": nn.LayerNorm(4),
            "head": nn.Linear(4, 2),
        }
    )
    with pytest.warns(UserWarning, match="'words.*'up.*'normed"):
        masked = MaskedModule(net, n_rows=10)
    assert list(masked.keep_prob()) == ["memory.weight_ih_l0", "memory.weight_hh_l0", "head"]
    assert "'norm." not in masked.notices[0] and "head" not in masked.notices[0]


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_no_fast_path_of_attention_passes_the_masks_by(mode):
    net, x = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), torch.randn(3, 5, 4)
    masked = masked_with(net, {"self_attn.out_proj": 0.0, "linear2": 0.0})
    expected = net.norm2(net.norm1(x + net.self_attn.out_proj.bias) + net.linear2.bias)
    with torch.no_grad():
        assert (net(x) - expected).abs().max() > 0.3
        torch.testing.assert_close(getattr(masked, mode)()(x), expected, rtol=0, atol=0.02)


def test_a_parent_that_reads_a_weight_gets_it_masked_and_is_named_once():
    net = Calling(lambda x, a: x @ a.weight.T, a=nn.Linear(2, 1))
    masked, x = masked_with(net, {"layers.a": [0.5, 0.0]}), torch.eye(2)
    with pytest.warns(UserWarning, match="'layers.a' without calling"):
        masked(x).sum().backward()
    assert all(logit.grad.any() for logit in masked.rates.parameters())
    expected = net(x) * torch.tensor([[0.5], [0.0]])
    torch.testing.assert_close(masked.eval()(x), expected)
    assert len(masked.notices) == 1


def test_reading_a_weights_type_is_no_reading_of_the_weight():
    def function(x, a):
        return a(x.to(a.weight.dtype).type_as(a.weight)) + a.weight.new_zeros(a.weight.size(0))

    masked = MaskedModule(Calling(function, a=nn.Linear(2, 1)), n_rows=9)
    assert masked(torch.eye(2)).shape == (2, 1) and masked.notices == []


def test_layers_that_share_a_weight_share_its_masks_and_pay_once():
    first, second = nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False)
    second.weight = first.weight
    keep, x = {"0": [0.9, 0.0, 0.5]}, torch.randn(4, 3)
    weight = first.weight * torch.tensor(keep["0"])
    for net in (nn.Sequential(first, second), nn.Sequential(first, first)):
        masked = masked_with(net, keep).eval()
        assert list(masked.keep_prob()) == ["0"]
        assert masked.penalty() == masked_with(nn.Sequential(first), keep).penalty()
        with nullcontext() if net[1] is first else pytest.warns(UserWarning, match="or shared"):
            small = masked.pruned(x)
        for module in (masked, small):
            torch.testing.assert_close(module(x), x @ weight.T @ weight.T)


def test_a_head_tied_to_an_embedding_is_named_and_stays_tied():
    net = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    net[1].weight, tokens = net[0].weight, torch.arange(5)
    masked = masked_with(net, {"1": [0.9, 0.0, 0.5]}).eval()
    with pytest.warns(UserWarning, match="'1' without calling"):
        expected = masked(tokens)
    with pytest.warns(UserWarning, match="grouped or shared"):
        small = masked.pruned(tokens)
    torch.testing.assert_close(small(tokens), expected)
    assert small[0].weight is small[1].weight


def test_a_layer_cannot_be_called_without_its_masks():
    x = torch.ones(1, 2, requires_grad=True)
    net = Calling(lambda x, a: checkpoint(a, x, use_reentrant=True), a=nn.Linear(2, 1))
    masked = MaskedModule(net, n_rows=9)
    with pytest.raises(RuntimeError, match="outside its MaskedModule"):
        masked.net(x)
    with pytest.raises(RuntimeError, match="checkpointing"):
        masked(x).sum().backward()


def tied_across_groups():
    net = nn.Sequential(nn.Conv1d(2, 4, 1), nn.Conv1d(4, 4, 1, groups=2))
    net[1].weight = net[0].weight
    return net


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (nn.ReLU, {}, "no Linear"),
        (lambda: nn.Linear(2, 2).requires_grad_(False), {}, "requires_grad_"),
        (lambda: nn.LazyLinear(3), {}, "lazy"),
        (lambda: nn.Linear(2, 2).half(), {}, "float32 or float64"),
        (lambda: nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2).double()), {}, "one dtype"),
        (lambda: MaskedModule(nn.Linear(2, 2), n_rows=9), {}, "already has masks"),
        (tied_across_groups, {}, "differ in groups"),
        (convolutional, {"n_rows": 0}, "n_rows"),
        (convolutional, {"guide": "ensemble"}, "guide must be one of"),
    ],
)
def test_what_cannot_be_wrapped_is_refused(build, options, message):
    with warnings.catch_warnings(action="ignore"):
        net = build()
    with pytest.raises(ValueError, match=message):
        MaskedModule(net, **{"n_rows": 9, **options})


def test_double_precision_and_autocast():
    masked, x = scattered(convolutional()), torch.randn(8, 2, 4, 4)
    expected = masked.eval()(x)
    with torch.autocast("cpu"):
        output = masked.train()(x)
    (output.sum() + masked.penalty()).backward()
    assert output.dtype == torch.bfloat16
    assert all(p.grad.isfinite().all() for p in masked.parameters())
    masked.net[1].reset_running_stats()
    torch.testing.assert_close(masked.double().eval()(x.double()).float(), expected)
    assert masked.penalty().dtype == masked.sample(x.double(), 1).dtype == torch.float64


def test_the_plot_has_a_row_for_each_layer():
    ax = plot_keep_prob(masked_with(convolutional(), {"4": [1.0] * 4 + [0.0] * 12}).keep_prob())
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["0", "4"]
    assert [text.get_text() for text in ax.texts] == ["2 of 2", "4 of 16"]
