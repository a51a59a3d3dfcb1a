"""Which of a network's layers take masks, and which are left as they are."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import listing
from pyro_dropout.nn._nests import Inputs, tensors_in
from pyro_dropout.nn._probes import outputs_of

#: The operations by which layers apply their weights.
PRODUCTS = {"linear", "conv1d", "conv2d", "addmm", "multi_head_attention_forward"}
PRODUCTS |= {"lstm", "gru", "rnn_tanh", "rnn_relu"}

#: The share of each of attention's weights that is applied to the keys, not to the queries.
_OF_KEYS = {"in_proj_weight": 2 / 3, "k_proj_weight": 1, "v_proj_weight": 1}


class Layer(NamedTuple):
    """A weight to mask, by its name. Of several layers that share it, the first stands for all."""

    path: str
    n_in: int
    groups: int
    transposed: bool

    @property
    def owner(self) -> str:
        return self.path.rpartition(".")[0]

    @property
    def name(self) -> str:
        return self.owner if self.path == joined(self.owner, "weight") else self.path

    def weight(self, net: nn.Module) -> Tensor:
        return net.get_parameter(self.path)


def joined(owner: str, key: str) -> str:
    return f"{owner}.{key}" if owner else key


def is_maskable(part: Any) -> bool:
    """The ``Conv1D`` of transformers is a linear layer."""
    kinds = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.RNNBase, nn.MultiheadAttention)
    return isinstance(part, kinds) or (type(part).__name__ == "Conv1D" and hasattr(part, "nf"))


def is_transposed(part: Any) -> bool:
    """Whether a weight's outputs are on its second axis."""
    kinds = (nn.Embedding, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
    return isinstance(part, kinds) or (is_maskable(part) and hasattr(part, "nf"))


def survey(net: nn.Module, notices: Notices) -> list[Layer]:
    """Return the layers to mask, and name in `notices` all that is treated in another way."""
    if isinstance(net, torch.jit.ScriptModule):
        raise ValueError("A TorchScript network cannot be masked. Wrap the module behind it.")
    found: dict[Tensor, Layer] = {}
    weights = [
        (joined(name, key), module, weight)
        for name, module in net.named_modules()
        for key, weight in module.named_parameters(recurse=False)
        if is_maskable(module) and re.fullmatch(r"(\w+_proj_)?weight(_[ih][hr]_l\w+)?", key)
        if weight.numel() and weight.requires_grad
    ]
    for path, module, weight in weights:
        groups, transposed = getattr(module, "groups", 1), is_transposed(module)
        layer = Layer(path, groups * weight.shape[not transposed], groups, transposed)
        check_precision(weight)
        if not weight.isfinite().all():
            raise ValueError(f"The weights of the layer {layer.name!r} hold NaN or an infinity.")
        first = found.setdefault(weight, layer)
        if first.groups != groups:
            raise ValueError(
                f"The layers {first.name!r} and {layer.name!r} share a weight but differ in "
                "groups, so no one mask fits both. Give each its own weight."
            )
        if first.name != (name := layer.name):
            notices.note(f"The layer {name!r} shares the weights and masks of {first.name!r}.")
    if not found:
        raise ValueError(
            "The network has no Linear, Conv1d, Conv2d or recurrent layer with plain weights that "
            "are not frozen. To prune a frozen network, call requires_grad_() on it first."
        )
    if len({(weight.device, weight.dtype) for weight in found}) > 1:
        raise ValueError("The network's layers must all have one device and one dtype.")
    others = {name: p for name, p in net.named_parameters() if p.dim() > 1 and p not in found}
    if frozen := [name for name, p in others.items() if not p.requires_grad]:
        notices.caution(f"Frozen weights get no masks: {listing(frozen, len(frozen), repr)}.")
    if skipped := [name for name, p in others.items() if p.requires_grad]:
        notices.caution(
            f"These weights get no masks and no penalty: {listing(skipped, len(skipped), repr)}. "
            "Only those of linear, convolutional, attention and recurrent layers do, and not "
            "under a parametrisation."
        )
    return list(found.values())


def uses(net: nn.Module, inputs: Inputs) -> dict[Tensor, float]:
    """Return at how many rows and places each parameter is applied for `inputs`."""
    names = {p: name for name, p in net.named_parameters() if p.dim() > 1 and "weight" in name}
    counts: dict[Tensor, float] = dict.fromkeys(net.parameters(), 0.0)

    class Counting(TorchFunctionMode):
        def __torch_function__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = call(*args, **(kwargs or {}))
            is_product = getattr(call, "__name__", "") in PRODUCTS
            for p in names.keys() & set(tree_leaves((args, kwargs)) if is_product else ()):
                output = next(tensors_in(result))
                rows = output.numel() / (len(p) if p.dim() > 2 else output.shape[-1])
                if of_keys := _OF_KEYS.get(names[p].rpartition(".")[2]):
                    rows += of_keys * (args[1].shape[:-1].numel() - rows)
                counts[p] += rows
            return result

    with Counting():
        outputs_of(net, [inputs])
    return counts


def work(net: nn.Module, layers: Sequence[Layer], inputs: Inputs) -> float:
    """Return the multiply-adds of `layers`, or of what pruning has put in their places."""
    owned = {p for layer in layers for p in net.get_submodule(layer.owner).parameters()}
    return sum(count * p.numel() for p, count in uses(net, inputs).items() if p in owned)


def check_precision(weight: Tensor) -> None:
    if weight.dtype not in (torch.float32, torch.float64):
        raise ValueError(
            f"Masked weights must be float32 or float64; got {weight.dtype}. For lower precision "
            "use torch.autocast, or convert the result of pruned()."
        )
