"""Whole branches and whole blocks go, and leave no work behind."""

import pickle

import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

from pyro_dropout.nn import MaskedModule
from tests.nn.setting import Calling, masked_with
from tests.nn.test_budget import work
from tests.nn.test_transformers import SIZES, batch

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:These weights get no masks", "ignore:The network reads"
)

DEEP = SIZES | {"num_hidden_layers": 4, "intermediate_size": 32, "pad_token_id": 0}


def convolutions(**options):
    """Three in a row, of which only the last is told to drop its inputs."""
    return nn.Sequential(
        nn.Conv2d(4, 6, 1),
        nn.ReLU(),
        nn.Conv2d(6, 6, **options),
        nn.BatchNorm2d(6),
        nn.ReLU(inplace=True),
        nn.Conv2d(6, 4, 1),
        nn.BatchNorm2d(4),
    )


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": (3, 1), "dilation": 2, "padding": "same"},
        {"kernel_size": 2, "padding": "valid", "groups": 6, "bias": False},
    ],
)
def test_a_branch_that_nothing_reads_leaves_only_its_constant(options):
    short = nn.Conv2d(4, 4, **options | {"groups": 1})
    net = Calling(
        lambda x, short, long: long(x).add_(short(x)), short=short, long=convolutions(**options)
    )
    masked, x = masked_with(net, {"layers.long.5": 0.0}), torch.randn(3, 4, 7, 10)
    masked(x)  # The running statistics now differ between channels.
    small = masked.pruned(torch.randn(1, 4, 8, 8))
    assert work(small, x) == work(short, x)
    torch.testing.assert_close(small(x), masked.eval()(x), rtol=0, atol=1e-4)
    assert b"pyro" not in pickle.dumps(small.layers)
    torch.testing.assert_close(
        pickle.loads(pickle.dumps(small.layers.long))(x), small.layers.long(x)
    )


def test_torchs_attention_goes_whole():
    net, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), torch.randn(4, 5, 16)
    net.self_attn.out_proj.weight.data *= 1e-4
    nn.init.normal_(net.self_attn.out_proj.bias)
    nn.init.ones_(net.linear1.bias)  # No unit is dead, and so of less worth still.
    masked = MaskedModule(net, n_rows=4, budget=0.5).calibrate([x])
    small = masked.pruned(x)
    assert [p.shape for p in small.self_attn.parameters()] == [(16,)]
    with torch.no_grad():
        torch.testing.assert_close(small(x[:, :3]), masked(x[:, :3]))
    torch.testing.assert_close(MaskedModule(small, n_rows=4).pruned(x)(x), small(x))


def test_the_only_path_keeps_a_unit():
    net, x = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3))), torch.randn(8, 4)
    with pytest.raises(ValueError, match=r"cannot be met.*0\.188"):
        MaskedModule(net, n_rows=8, budget=0.1).calibrate([x])


def generated(net, x, **options):
    options |= {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(net.generate(**x, **options).logits)


def test_a_language_model_without_its_first_attention_keeps_its_place_in_the_cache():
    net, x = hf.LlamaForCausalLM(hf.LlamaConfig(num_key_value_heads=1, **DEEP)).eval(), batch()
    net.model.layers[0].self_attn.o_proj.weight.data *= 1e-4
    masked = MaskedModule(net, n_rows=4, budget=0.9).calibrate([x])
    small = masked.pruned(x)
    assert not list(small.model.layers[0].self_attn.parameters())
    torch.testing.assert_close(small(**x).logits, masked(**x).logits, rtol=0, atol=1e-4)
    afresh = generated(small, x, use_cache=False)
    for cache in ("dynamic", "static"):
        cached = generated(small, x, cache_implementation=cache)
        torch.testing.assert_close(cached, afresh, rtol=0, atol=1e-4)


class Residual(nn.Module):
    """Its units cannot go one by one, under their norm."""

    def __init__(self, strength):
        super().__init__()
        self.branch = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 8))
        self.strength = strength

    def forward(self, x):
        return x + self.strength * self.branch(x)


@pytest.mark.parametrize("way", ["calibrate", "fit"])
def test_the_blocks_that_go_are_those_that_do_least(way):
    net, x = nn.Sequential(*map(Residual, [0.01, 1.0, 0.02, 2.0])), torch.randn(32, 8)
    masked = MaskedModule(net, n_rows=32, budget=0.5)
    if way == "calibrate":
        masked.calibrate([x])
    masked.fit([(x, net(x).detach())], mse_loss, epochs=10, lr=1e-4)
    small = masked.pruned(x)
    assert [block.strength for block in small] == [1.0, 2.0] and len(net) == 4
    assert not masked.keep_prob()["0.branch.0"].any()
    torch.testing.assert_close(small(x), masked(x))
    loaded = MaskedModule(net, n_rows=32, budget=0.5).eval()
    loaded.load_state_dict(masked.state_dict())
    torch.testing.assert_close(loaded(x), small(x))


def windows():
    """Its layers look back for 7 tokens or for all, which a batch of 6 cannot tell apart."""
    config = hf.Gemma2Config(num_key_value_heads=4, head_dim=4, sliding_window=7, **DEEP)
    return hf.Gemma2ForCausalLM(config)


def t5():
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 32, "num_layers": 3, "num_heads": 4}
    return hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=20, decoder_start_token_id=0, **sizes)
    )


def bart():
    sizes = {"layers": 2, "ffn_dim": 32, "attention_heads": 2}
    sizes = {f"{side}_{key}": n for key, n in sizes.items() for side in ("encoder", "decoder")}
    return hf.BartForConditionalGeneration(hf.BartConfig(vocab_size=20, d_model=16, **sizes))


@pytest.mark.parametrize(
    "build",
    [
        lambda: hf.BertForMaskedLM(hf.BertConfig(**DEEP)),
        lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_inner=32, **DEEP)),
        windows,
        t5,
        bart,
    ],
    ids=["bert", "gpt2", "windows", "t5", "bart"],
)
def test_a_model_reloads_with_fewer_layers_and_generates(build, tmp_path):
    """The attention alone is over the budget."""
    net, x, long = build().eval(), batch(), {"input_ids": torch.randint(3, 20, (2, 12))}
    more = {"decoder_input_ids": x["input_ids"]} if net.config.is_encoder_decoder else {}
    more_long = dict.fromkeys(more, long["input_ids"])
    masked = MaskedModule(net, n_rows=4, budget=0.45).calibrate([{**x, **more}], reloadable=True)
    masked.pruned({**x, **more}, reloadable=True).save_pretrained(tmp_path)
    loaded, faults = type(net).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(faults.values())
    ours, theirs = (each(**long, **more_long).logits for each in (loaded, masked))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)
    if net.can_generate():
        long["attention_mask"] = torch.ones_like(long["input_ids"])
        cached, afresh = (generated(loaded, long, use_cache=each) for each in (True, False))
        torch.testing.assert_close(cached, afresh, rtol=0, atol=1e-4)


def test_a_layer_whose_scale_follows_its_place_does_not_move_in_a_config(tmp_path):
    net = hf.GPT2LMHeadModel(hf.GPT2Config(scale_attn_by_inverse_layer_idx=True, **DEEP)).eval()
    for layer in (net.transformer.h[0].attn.c_proj, net.transformer.h[0].mlp.c_proj):
        layer.weight.data *= 1e-4
    masked = MaskedModule(net, n_rows=4, budget=0.6).calibrate([x := batch()], reloadable=True)
    masked.pruned(x, reloadable=True).save_pretrained(tmp_path)
    loaded = type(net).from_pretrained(tmp_path)
    torch.testing.assert_close(loaded(**x).logits, masked(**x).logits, rtol=0, atol=1e-4)


def test_a_decoder_is_fed_its_labels_and_not_the_encoders_tokens():
    net, x, fed = bart(), {**batch(), "labels": torch.randint(3, 20, (4, 6))}, []
    net.model.decoder.embed_tokens.register_forward_pre_hook(lambda _, args: fed.append(args[0]))
    MaskedModule(net, n_rows=4).fit([x], lambda f, y: cross_entropy(f.logits.mT, y), epochs=1)
    assert fed and all(tokens[:, 1:].equal(x["labels"][:, :-1]) for tokens in fed)
