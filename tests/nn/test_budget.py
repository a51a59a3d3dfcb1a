"""A budget is met, by units that are really removed, and by those that matter least."""

import copy
import re
import warnings

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy, linear
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.flop_counter import FlopCounterMode

from pyro_dropout.nn import MaskedModule
from tests.nn.setting import Calling

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def work(net, x):
    """Torch's own count, which sees into a recurrent layer only without its fused kernel."""
    before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        net(x)
    torch.backends.mkldnn.enabled = before
    # Products of queries and keys, or of positions and their rates, belong to no layer.
    counts = counter.get_flop_counts()["Global"]
    return sum(count for op, count in counts.items() if not re.search("bmm|attention", str(op)))


def residual():
    def function(x, stem, inner, outer, head):
        h = stem(x)
        return head((h + outer(inner(h))).relu().flatten(1))

    def block(n_in, n_out):
        return nn.Sequential(nn.Conv1d(n_in, n_out, 3, padding=1), nn.BatchNorm1d(n_out), nn.Tanh())

    layers = {"stem": block(5, 40), "inner": block(40, 60), "outer": block(60, 40)}
    return Calling(function, **layers, head=nn.Linear(160, 3))


def outputs(kind, **options):
    rnn = kind(4, 64, batch_first=True, **options)
    head = nn.Linear(64 * (1 + rnn.bidirectional), 3)
    return Calling(lambda x, rnn, head: head(rnn(x)[0]), rnn=rnn, head=head)


def last_states():
    def function(x, rnn, head):
        states = rnn(pack_padded_sequence(x, [5] * len(x), batch_first=True))[1][0]
        return head(torch.cat([states[-2], states[-1]], 1))

    return Calling(function, rnn=nn.LSTM(4, 64, 2, bidirectional=True), head=nn.Linear(128, 3))


def wide(n_in):
    return nn.Linear(n_in, 100), nn.Tanh(), nn.Linear(100, 3)


def few_queries():
    def function(x, attention, rest):
        keys = x.repeat(1, 1, 16)
        return rest(attention(keys[:2], keys, keys, need_weights=False)[0])

    return Calling(function, attention=nn.MultiheadAttention(64, 32), rest=nn.Sequential(*wide(64)))


NETWORKS = {
    "residual": residual,
    "lstm": lambda: outputs(nn.LSTM, num_layers=2),
    "gru": lambda: outputs(nn.GRU, bidirectional=True),
    "last states": last_states,
    "parts without a tensor for each channel": lambda: nn.Sequential(
        nn.Conv1d(5, 64, 1), nn.InstanceNorm1d(64), nn.PReLU(), nn.Conv1d(64, 3, 1)
    ),
    "gated units": lambda: nn.Sequential(nn.Linear(4, 120), nn.GLU(), nn.Linear(60, 3)),
    "few queries": few_queries,
    "weights that are read": lambda: Calling(
        lambda x, a, b, rest: rest(b(linear(x, a.weight, a.bias).tanh())),
        a=nn.Linear(4, 20),
        b=nn.Linear(20, 4),
        rest=nn.Sequential(*wide(4)),
    ),
    "units in pairs": lambda: nn.Sequential(
        nn.Linear(4, 16), Calling(lambda x: x.unflatten(2, (-1, 2)).amax(3)), *wide(8)
    ),
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_the_size_is_reached_and_the_cut_changes_nothing(kind):
    net, (x, new) = NETWORKS[kind]().eval(), torch.randn(2, 8, 5, 4)
    masked = MaskedModule(net, n_rows=8, budget=0.4).calibrate([x])
    small = masked.pruned(x)
    assert 0.37 < work(small, x) / work(net, x) <= 0.4
    torch.testing.assert_close(small(new), masked(new))


@pytest.mark.parametrize("batch_first", [True, False])
def test_torchs_attention_loses_heads(batch_first):
    layer = nn.TransformerEncoderLayer(32, 8, 8, batch_first=batch_first)
    net = nn.TransformerEncoder(layer, 2, enable_nested_tensor=batch_first)
    x, padding = torch.randn(4, 4, 32), torch.arange(4).expand(4, 4) > 2
    masked = MaskedModule(net, n_rows=4, budget=0.5).calibrate([x])
    small = masked.pruned(x)
    assert sum(layer.self_attn.num_heads for layer in small.layers) <= 8
    with torch.no_grad():
        torch.testing.assert_close(*(each(x, None, padding) for each in (small, masked)))


def test_the_units_that_go_are_those_that_matter_least_whatever_their_weights():
    net = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 4))
    with torch.no_grad():
        net[0].bias[:4], net[2].weight[:, :4] = -100, 10  # Large, and never active.
    x, stream = torch.randn(64, 6), torch.get_rng_state()
    masked = MaskedModule(net, n_rows=64, budget=0.5).calibrate(x.split(16))
    assert torch.equal(stream, torch.get_rng_state())
    assert masked.keep_prob()["2"].round().tolist() == [0] * 4 + [1] * 4
    torch.testing.assert_close(masked.pruned(x)(x), net(x))


@pytest.mark.parametrize("calibrated", [False, True])
def test_a_fit_ends_at_the_budget(task, calibrated):
    net = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3))
    loader = list(zip(task[0].split(100), task[1].split(100), strict=True))
    masked = MaskedModule(net, n_rows=1000, budget=0.2)
    if calibrated:
        masked.calibrate(loader)
    with torch.autocast("cpu", enabled=calibrated):
        small = masked.fit(loader, cross_entropy, epochs=15, lr=0.01).pruned(task[0][:4])
    assert 0.17 < work(small, task[2]) / work(net, task[2]) <= 0.2
    assert (small(task[2]).argmax(1) == task[3]).float().mean() > 0.93
    loaded = MaskedModule(net, n_rows=1000, budget=0.2)
    loaded.load_state_dict(masked.state_dict())
    torch.testing.assert_close(loaded.pruned(task[2])(task[2]), small(task[2]))


def test_what_a_budget_cannot_do_is_refused():
    x, net = torch.randn(4, 3), nn.Sequential(nn.Linear(3, 4), nn.Softmax(1), nn.Linear(4, 2))
    with pytest.raises(ValueError, match=r"cannot be met.*1\.000"):
        MaskedModule(net, n_rows=4, budget=0.5).calibrate([x])
    with pytest.raises(ValueError, match="calibrate or fit first"):
        MaskedModule(net, n_rows=4, budget=0.5).pruned(x)
    with pytest.raises(TypeError, match="one batch"):
        MaskedModule(net, n_rows=4, budget=0.5).calibrate({"input": x})
    with pytest.raises(ValueError, match="budget="):
        MaskedModule(net, n_rows=4).calibrate([x])
    with pytest.raises(ValueError, match="between 0 and 1"):
        MaskedModule(net, n_rows=4, budget=50)
    with pytest.raises(ValueError, match=r"torch\.save"):
        MaskedModule(net, n_rows=4).pruned(x, reloadable=True)


def test_padded_places_are_as_in_the_masked_network():
    net = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 32, 64, batch_first=True), 2)
    x = {"src": torch.randn(2, 5, 32), "src_key_padding_mask": torch.arange(5).expand(2, 5) > 2}
    masked = MaskedModule(net, n_rows=2, budget=0.4).calibrate([x])
    with torch.no_grad():
        torch.testing.assert_close(masked.pruned(x)(**x), masked(**x))


def test_a_size_that_misses_the_budget_is_told():
    x, net = torch.randn(8, 4), nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2))
    masked = MaskedModule(net, n_rows=8, budget=0.6).calibrate([x])
    with pytest.warns(UserWarning, match="leave 0.33 .* not 0.6"):
        masked.pruned(x)
    loaded = MaskedModule(net, n_rows=8, budget=0.2)
    loaded.load_state_dict(masked.state_dict())
    with pytest.warns(UserWarning, match="leave 0.33 .* not 0.2"):
        loaded.pruned(x)


def test_an_lstm_with_a_projection_stays_whole():
    warnings.filterwarnings("ignore", "LSTM with projections")
    rnn, x = nn.LSTM(4, 4, proj_size=2), torch.randn(8, 5, 4)
    net = Calling(lambda x, rnn, rest: rest(rnn(x)[0]), rnn=rnn, rest=nn.Sequential(*wide(2)))
    masked = MaskedModule(net, n_rows=8, budget=0.5).calibrate([x])
    torch.testing.assert_close(masked.pruned(x)(x), masked(x))


@pytest.mark.parametrize("nest", [tuple, lambda pair: dict(zip("ab", pair, strict=True))])
def test_every_output_counts(nest):
    first = nn.Sequential(*wide(4))
    net = Calling(lambda x, a, b: nest((a(x), b(x))), a=first, b=copy.deepcopy(first))
    keep = MaskedModule(net, n_rows=8, budget=0.5).calibrate([torch.randn(8, 4)]).keep_prob()
    assert keep["layers.a.2"].sum() > 30 and keep["layers.b.2"].sum() > 30


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_a_budget_is_met_without_gradients(context):
    net, loader = nn.Sequential(*wide(4)), [(torch.randn(8, 4), torch.arange(8) % 2)]
    masked = MaskedModule(net, n_rows=8, budget=0.5)
    with context():
        masked.calibrate(loader).fit(loader, cross_entropy, epochs=1)
        assert masked.pruned(loader[0][0])[0].out_features == 50


def test_attention_that_lost_heads_compiles_and_exports():
    net, x = nn.TransformerEncoderLayer(32, 32, 8, batch_first=True), torch.randn(2, 3, 32)
    small = MaskedModule(net, n_rows=2, budget=0.5).calibrate([x]).pruned(x)
    assert small.self_attn.num_heads < 32
    for each in (torch.compile(small, backend="eager"), torch.export.export(small, (x,)).module()):
        torch.testing.assert_close(each(x), small(x))
