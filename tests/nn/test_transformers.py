"""Tiny models of transformers, built from their configs."""

import copy
import pickle

import pytest
import torch
import transformers as hf
from torch.nn.functional import cross_entropy

from pyro_dropout.nn import MaskedModule
from tests.nn.setting import Calling
from tests.nn.test_budget import work

pytestmark = pytest.mark.filterwarnings("ignore:These weights get no masks")

SIZES = {"vocab_size": 20, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 8}
SIZES |= {"initializer_range": 0.2, "bos_token_id": None, "eos_token_id": None}

MODELS = {
    "bert": lambda: hf.BertForSequenceClassification(hf.BertConfig(intermediate_size=128, **SIZES)),
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**SIZES)),
    "gpt2 body": lambda: hf.GPT2Model(hf.GPT2Config(attn_implementation="eager", **SIZES)),
    "heads under one norm": lambda: hf.Qwen3ForCausalLM(
        hf.Qwen3Config(intermediate_size=96, num_key_value_heads=4, head_dim=4, **SIZES)
    ),
    "llama": lambda: hf.LlamaForCausalLM(
        hf.LlamaConfig(intermediate_size=96, num_key_value_heads=4, **SIZES)
    ),
}


def batch():
    ids = torch.randint(1, 20, (4, 6))
    return hf.BatchEncoding({"input_ids": ids, "attention_mask": torch.ones_like(ids)})


@pytest.mark.parametrize("kind", MODELS)
def test_heads_and_units_go_and_the_result_does_not_pretend_to_save(kind, tmp_path):
    net, x, new = MODELS[kind]().eval(), batch(), batch()
    masked = MaskedModule(net, n_rows=4, budget=0.25).calibrate([x])  # The attention is a third.
    small = masked.pruned(x)
    weights = [sum(p.numel() for p in m.parameters() if 1024 not in p.shape) for m in (small, net)]
    assert weights[0] < 0.6 * weights[1] and not any(".c_" in n for n in masked.notices)
    assert 0.21 < work(small, x["input_ids"]) / work(net, x["input_ids"]) <= 0.25
    torch.testing.assert_close(small(**new)[0], masked(**new)[0], rtol=0, atol=1e-4)
    torch.testing.assert_close(masked.sample(new, 2)[0][1], masked(**new)[0], rtol=0, atol=1e-4)
    with pytest.raises(RuntimeError, match="reloadable=True"):
        copy.deepcopy(small).save_pretrained(tmp_path)
    assert b"pyro" not in pickle.dumps(small)
    if small.can_generate():
        cached, afresh = (
            small.generate(**new, max_new_tokens=3, use_cache=each) for each in (True, False)
        )
        assert cached.shape == (4, 9) and torch.equal(cached, afresh)


def phi3():
    """One layer gives both its gates and their values."""
    return hf.Phi3ForCausalLM(hf.Phi3Config(intermediate_size=96, pad_token_id=0, **SIZES))


@pytest.mark.parametrize("kind", ["bert", "gpt2", "llama", "phi3"])
def test_a_reloadable_model_meets_the_budget_and_reloads(kind, tmp_path):
    net, x = MODELS.get(kind, phi3)().eval(), batch()
    masked = MaskedModule(net, n_rows=4, budget=0.6).calibrate([x], reloadable=True)
    masked.pruned(x, reloadable=True).save_pretrained(tmp_path)
    loaded = type(net).from_pretrained(tmp_path)
    assert 0.57 < work(loaded, x["input_ids"]) / work(net, x["input_ids"]) <= 0.6
    torch.testing.assert_close(loaded(**x).logits, masked(**x).logits, rtol=0, atol=1e-4)


def test_other_masks_reload_too_and_the_size_is_told(tmp_path):
    net, x = MODELS["bert"](), batch()
    masked = MaskedModule(net, n_rows=4, budget=0.3)
    loader = [{**x, "labels": torch.arange(4) % 2}]
    masked.fit(loader, lambda output, y: cross_entropy(output.logits, y), epochs=5)
    with pytest.warns(UserWarning, match=r"leave 0\.\d\d of the multiply-adds"):
        masked.pruned(x, reloadable=True).save_pretrained(tmp_path)
    loaded = type(net).from_pretrained(tmp_path)
    torch.testing.assert_close(loaded(**x).logits, masked(**x).logits, rtol=0, atol=1e-4)
    assert net.config.intermediate_size == 128


@pytest.mark.filterwarnings("ignore:The network reads the weights")
def test_an_encoder_and_a_decoder_reload_with_widths_of_their_own(tmp_path):
    sizes = {"encoder_ffn_dim": 128, "decoder_ffn_dim": 96, "encoder_layers": 1}
    net = hf.BartModel(hf.BartConfig(vocab_size=20, d_model=32, decoder_layers=1, **sizes)).eval()
    x = batch()
    masked = MaskedModule(net, n_rows=4, budget=0.7).calibrate([x], reloadable=True)
    masked.pruned(x, reloadable=True).save_pretrained(tmp_path)
    loaded = type(net).from_pretrained(tmp_path)
    assert 0.67 < work(loaded, x["input_ids"]) / work(net, x["input_ids"]) <= 0.7
    torch.testing.assert_close(loaded(**x)[0], masked(**x)[0], rtol=0, atol=1e-4)


def test_a_body_without_its_pooler_reloads_and_theta_alone_does_not_save(tmp_path):
    net = hf.BertModel(hf.BertConfig(intermediate_size=128, **SIZES), add_pooling_layer=False)
    masked = MaskedModule(net, n_rows=4, budget=0.6).calibrate([x := batch()], reloadable=True)
    with pytest.raises(RuntimeError, match="without their masks"):
        masked.net.save_pretrained(tmp_path)
    masked.pruned(x, reloadable=True).save_pretrained(tmp_path)
    loaded = type(net).from_pretrained(tmp_path, add_pooling_layer=False)
    torch.testing.assert_close(loaded(**x)[0], masked(**x)[0], rtol=0, atol=1e-4)


def test_a_body_whose_pooler_is_set_aside_loses_heads_and_units():
    def function(x, body, head):
        return head(body(x).last_hidden_state.mean(1))

    body = hf.BertModel(hf.BertConfig(intermediate_size=128, **SIZES))
    net, x = Calling(function, body=body, head=torch.nn.Linear(32, 3)).eval(), batch()["input_ids"]
    masked = MaskedModule(net, n_rows=4, budget=0.3).calibrate([x])
    small = masked.pruned(x)
    assert 0.27 < work(small, x) / work(net, x) <= 0.3
    torch.testing.assert_close(small(x), masked(x), rtol=0, atol=1e-4)
