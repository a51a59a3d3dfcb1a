"""What can be removed from a network: channels, attention heads and recurrent units.

Torch-Pruning says which layers belong together. It takes an operation that it does not know for an
elementwise one, so a group is only a proposal until a cut has been checked.
"""

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
import torch_pruning
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from pyro_dropout._core.notices import warn
from pyro_dropout._core.words import listing
from pyro_dropout.nn._copying import twin
from pyro_dropout.nn._nests import Inputs, map_tensors, tensors_in
from pyro_dropout.nn._probes import call
from pyro_dropout.nn._survey import Layer, is_maskable, is_transposed, joined

#: The name of a parameter or a buffer, and one of its dimensions.
Axis = tuple[str, int]

#: The attributes in which attention modules note their number of heads, or their width.
_COUNTS = re.compile(r"n(um)?_\w*heads?|heads|(all_head|split)_size|(attn|inner|embed)_dim")


@dataclass
class Group:
    """`n` units. Each axis has, for each of its entries, the unit that it goes with, or -1.

    Attributes
    ----------
    sources, readers : dict
        The axes that compute the units or pass them on, and the weights that take them in.
    counts : set of str
        The names of whole numbers that are proportional to `n`.
    """

    n: int
    sources: dict[Axis, Tensor] = field(default_factory=dict)
    readers: dict[Axis, Tensor] = field(default_factory=dict)
    counts: set[str] = field(default_factory=set)


#: Groups that must keep equal numbers of units, as the layers of one LSTM must.
Family = list[Group]


def find_families(net: nn.Module, layers: Sequence[Layer], inputs: Inputs) -> list[Family]:
    """Follow the channels of `net`, which is in evaluation mode, along the path of `inputs`."""
    net = twin(net)
    outputs = [output.sum() for output in _all_results(net, inputs)]
    weights = [layer.weight(net) for layer in layers]
    slopes = torch.autograd.grad(outputs, weights, allow_unused=True) if outputs else ()
    if idle := [layer.name for layer, slope in zip(layers, slopes, strict=False) if slope is None]:
        warn(
            f"The network does not use {listing(idle, 20, repr)} for this batch, and may need "
            "any channel there. So layers lose their dropped inputs but compute all their outputs."
        )
        return []
    try:
        graph = _graph(net, inputs)
    except Exception as error:
        warn(
            "Torch-Pruning cannot follow this network, so layers lose their dropped inputs "
            f"but still compute all their outputs. It raised {error!r}."
        )
        return []
    names: dict[Any, str] = {part: name for name, part in net.named_modules()}
    names |= {p: name for name, p in net.named_parameters()}
    families, seen = [], set()
    for name, root in net.named_modules():
        if isinstance(root, nn.MultiheadAttention):
            families.append([_torch_heads(name, root)] if root.num_heads else [])
        elif root in graph.module2node and root not in seen and is_maskable(root):
            reached = _reached(graph, root)
            members = [(node.module, side) for node, side in reached if node.module in names]
            seen |= {part for part, is_source in members if is_source}
            with suppress(Exception):  # Its arithmetic on indices fails on some operations.
                families.append(_family(graph, members, names, _heads(reached)))
    return [family for family in families if family and family[0].readers]


def _all_results(net: nn.Module, inputs: Inputs) -> list[Tensor]:
    """Return the outputs, and each layer's too: some are set aside, as BERT's pooler's often is."""
    results: list[Any] = []
    with ExitStack() as hooks:
        for part in filter(is_maskable, net.modules()):
            hooks.enter_context(part.register_forward_hook(lambda *seen: results.append(seen[-1])))
        outputs = call(net, inputs)
    return [result for result in tensors_in([outputs, results]) if result.requires_grad]


def _reached(graph: Any, root: nn.Module) -> list[tuple[Any, bool]]:
    """Return the nodes tied to the outputs of `root`, and whether it is by their own outputs.

    Torch-Pruning's own walk carries indices along, and within attention may never end.
    """
    steps = [(graph.module2node[root], graph.get_pruner_of_module(root).prune_out_channels)]
    for node, cut in steps:
        for link in node.dependencies:
            if link.is_triggered_by(cut) and (link.target, link.handler) not in steps:
                steps.append((link.target, link.handler))
    return [(node, graph.is_out_channel_pruning_fn(cut)) for node, cut in steps]


def _family(graph: Any, members: list[Any], names: dict[Any, str], heads: int) -> Family:
    root = members[0][0]
    if getattr(root, "proj_size", 0) or any(
        isinstance(part, (nn.LayerNorm, nn.GroupNorm))
        or (getattr(part, "groups", 1) > 1 and not is_source)
        for part, is_source in members
    ):
        return []
    parent = names[root].rpartition(".")[0]
    owner: Any = next(part for part, name in names.items() if name == parent)
    whole = {key: value for key, value in vars(owner).items() if type(value) is int}
    if isinstance(root, nn.RNNBase):
        family = _recurrent(names[root], root)
        sized = [key for key in whole if "hid" in key and whole[key] == root.hidden_size]
        family[0].counts = {joined(names[root], "hidden_size"), *(joined(parent, k) for k in sized)}
        last = family[-1 - root.bidirectional :]
        for part, is_source in members[1:]:
            places = torch.arange(_size(part, is_source))
            for side, group in enumerate(last):
                is_own = places // group.n % len(last) == side
                _add(group, names[part], part, is_source, torch.where(is_own, places % group.n, -1))
        return family
    width = max(_size(part, is_source) for part, is_source in members if not is_source)
    if heads:  # A norm of the queries or the keys has one weight for all heads.
        members = [m for m in members if not isinstance(m[0], Tensor) or _size(*m) * heads != width]
    sizes = [_size(*member) for member in members]
    group = Group(sizes[0])
    # Heads may share their keys. One layer may give all of q, k and v, or a gate and its values.
    if heads or group.n == 2 * width:
        group.n = (heads or width) * min(sizes) // width
        group.counts = {joined(parent, key) for key in whole if heads and _COUNTS.fullmatch(key)}
        for size, (part, is_source) in zip(sizes, members, strict=True):
            units = torch.arange(size) % width * group.n // min(size, width)
            _add(group, names[part], part, is_source, units)
        return [group]
    cut = graph.get_pruner_of_module(root).prune_out_channels
    for item in graph.get_pruning_group(root, cut, list(range(group.n))):
        part, is_source = item.dep.target.module, graph.is_out_channel_pruning_fn(item.dep.handler)
        if part in names and getattr(part, "num_parameters", 0) != 1:  # One slope suits any width.
            units = torch.full((_size(part, is_source),), -1)
            units[item.idxs] = torch.tensor(item.root_idxs)
            _add(group, names[part], part, is_source, units)
    return [group]


def _size(part: Any, is_source: bool) -> int:
    if isinstance(part, nn.RNNBase):
        return part.hidden_size * (1 + part.bidirectional) if is_source else part.input_size
    if isinstance(part, Tensor):
        return part.squeeze().shape[-1]
    if getattr(part, "weight", None) is None:
        return part.num_features
    return part.weight.shape[int(is_source == is_transposed(part))]


def _add(group: Group, name: str, part: Any, is_source: bool, units: Tensor) -> None:
    """Add each of a part's tensors that has an entry for each of these `units`."""
    axes = group.sources if is_source else group.readers
    if isinstance(part, Tensor):
        axes[name, max(dim for dim, size in enumerate(part.shape) if size > 1)] = units
        return
    if hasattr(part, "num_features") and not part.state_dict() and units.min() >= 0:
        group.counts.add(joined(name, "num_features"))
    for key, tensor in (*part.named_parameters(), *part.named_buffers()):
        dim = int(is_source == is_transposed(part)) if tensor.dim() > 1 else 0
        is_input = "_ih_l0" in key or not isinstance(part, nn.RNNBase)
        if tensor.dim() > (not is_source) and tensor.shape[dim] == len(units) and is_input:
            axes[joined(name, key), dim] = units


def _heads(reached: list[tuple[Any, bool]]) -> int:
    """Return the number of heads if these operations include attention, and else 0."""
    steps = [node.grad_fn for node, _ in reached if node.grad_fn]
    shapes = [step._saved_result.shape for step in steps if "Softmax" in step.name()]
    shapes += [step._saved_query.shape for step in steps if "Attention" in step.name()]
    return next((shape[1] for shape in shapes if len(shape) == 4), 0)


def _torch_heads(name: str, attention: nn.MultiheadAttention) -> Group:
    group = Group(attention.num_heads, counts={joined(name, "num_heads")})
    units = torch.arange(attention.embed_dim) // attention.head_dim
    group.readers[joined(name, "out_proj.weight"), 1] = units
    for key, p in attention.named_parameters(recurse=False):
        dim = 2 if p.dim() == 3 else 0
        group.sources[joined(name, key), dim] = units.repeat(p.shape[dim] // len(units))
    return group


def _recurrent(name: str, rnn: nn.RNNBase) -> Family:
    """Return a group for each layer and direction, with the readers within the module."""
    n, sides, family = rnn.hidden_size, ["", "_reverse"][: 1 + rnn.bidirectional], []
    units, tensors = torch.arange(n), dict(rnn.named_parameters())
    for depth in range(rnn.num_layers):
        for side in sides:
            group = Group(n, readers={(joined(name, f"weight_hh_l{depth}{side}"), 1): units})
            above = torch.cat([units if each == side else torch.full((n,), -1) for each in sides])
            for key, p in tensors.items():
                if key.endswith(f"_l{depth}{side}"):
                    group.sources[joined(name, key), 0] = units.repeat(len(p) // n)
                elif key.removesuffix("_reverse") == f"weight_ih_l{depth + 1}":
                    group.readers[joined(name, key), 1] = above
            family.append(group)
    return family


class _Opaque(torch_pruning.BasePruningFunc):
    """Tells Torch-Pruning that a layer's inputs and outputs are apart."""

    def prune_out_channels(self, layer: Any, idxs: Any) -> None: ...

    def prune_in_channels(self, layer: Any, idxs: Any) -> None: ...

    def get_out_channels(self, layer: Any) -> int:
        return _size(layer, True)

    def get_in_channels(self, layer: Any) -> int:
        return _size(layer, False)


def _graph(net: nn.Module, inputs: Inputs) -> Any:
    pruners = {}
    for part in net.modules():
        if isinstance(part, nn.RNNBase):
            part.register_forward_hook(_one_operation)
        if isinstance(part, nn.RNNBase) or (is_maskable(part) and is_transposed(part)):
            pruners[type(part)] = _Opaque()
        config: Any = getattr(part, "config", None)
        if hasattr(config, "use_cache"):
            config.use_cache = False  # Torch-Pruning fails on the joins within a cache.
    return torch_pruning.DependencyGraph().build_dependency(
        net, inputs, forward_fn=_all_results, customized_pruners=pruners, verbose=False
    )


def _one_operation(rnn: nn.Module, args: Any, result: Any) -> Any:
    """Torch-Pruning follows only a module's first output, so let the states depend on that."""
    x, output = (next(tensors_in(each)) for each in (args, result))
    output = output.detach() + 0 * x.sum() + output.new_zeros((), requires_grad=True)
    states = map_tensors(lambda state: state.detach() + 0 * output.sum(), result[1])
    is_packed = isinstance(result[0], PackedSequence)
    return result[0]._replace(data=output) if is_packed else output, states
