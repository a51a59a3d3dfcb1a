"""Making a plain network smaller, where its layers give some inputs no weight."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, fx, nn

from pyro_dropout._core.notices import warn
from pyro_dropout._core.words import listing
from pyro_dropout.nn._blocks import skipping, without_blocks
from pyro_dropout.nn._copying import put, twin
from pyro_dropout.nn._cutting import Cut, checker, hollowed, narrow, sound, without
from pyro_dropout.nn._groups import Family, Group, find_families
from pyro_dropout.nn._nests import Inputs
from pyro_dropout.nn._probes import outputs_of, probes_like
from pyro_dropout.nn._reloading import forbid_saving, restate, stated, states_blocks
from pyro_dropout.nn._survey import Layer, is_maskable, is_transposed, uses, work


def shrink(
    net: nn.Module, layers: Sequence[Layer], blocks: Sequence[str], inputs: Inputs, reloadable: bool
) -> tuple[nn.Module, float]:
    """Return a twin of `net` without `blocks` and unused inputs, and its share of the work."""
    with skipping(net, blocks):
        if not all(output.isfinite().all() for output in outputs_of(net, [inputs])):
            raise ValueError("The network's output for example_input holds NaN or an infinity.")
        is_intact = checker(net, probes_like(net, inputs))
    whole = work(net, layers, inputs)
    if blocks:
        net, layers = _shallower(net, layers, blocks)
        if not is_intact(lambda: net) or (reloadable and not states_blocks(net)):
            raise ValueError(
                f"The dropped blocks {listing(blocks, 20, repr)} cannot be removed as asked. "
                "Give calibrate the same reloadable=, and batches like example_input."
            )
    families = find_families(net, layers, inputs)
    cuts = [_unused(net, each) for each in (stated(net, families) if reloadable else families)]
    cuts = [cut for cut in cuts if not cut[0][1].all()]
    cuts = sound(cuts, lambda cuts: is_intact(partial(without, net, cuts)), [])
    small = without(net, cuts)
    if reloadable:
        return restate(small, cuts), work(small, layers, inputs) / whole
    for family in reversed(families):  # What fed only a constant is no longer read either.
        if _is_unread(small, family[0]) and is_intact(partial(hollowed, small, family)):
            small = hollowed(small, family)
    stuck, counts = [], uses(net, inputs)
    for layer in layers:
        part, picking = small.get_submodule(layer.owner), partial(_picking, small, layer.owner)
        if layer.name != layer.owner or not is_maskable(part):
            continue
        if len(used := _used(part)) == 1 or used.all():
            continue
        if counts[layer.weight(net)] and layer.groups == 1 and is_intact(picking):
            small = picking()
        else:
            stuck.append(layer.name)
    if stuck:
        warn(
            f"The dropped inputs of {listing(stuck, 20, repr)} stay, with weights of zero. Such a "
            "layer is grouped or shared, is not called for example_input, or has its weights read."
        )
    # Cuts put the channels first in memory, which can cost more than they save.
    last = partial(twin(small).to, memory_format=torch.channels_last)
    if any(p.dim() == 4 and not p.is_contiguous() for p in net.parameters()) and is_intact(last):
        small = last()
    forbid_saving(small, net, bool(blocks))
    return small.eval(), work(small, layers, inputs) / whole


def _shallower(
    net: nn.Module, layers: Sequence[Layer], blocks: Sequence[str]
) -> tuple[nn.Module, list[Layer]]:
    """Return the network without `blocks`, and the layers that stay, by their new names."""
    small = without_blocks(net, blocks)
    gone = tuple(f"{name}." for name in blocks)
    old, names = (dict(each.named_parameters(remove_duplicate=False)) for each in (net, small))
    new = dict(zip((name for name in old if not name.startswith(gone)), names, strict=True))
    return small, [layer._replace(path=new[layer.path]) for layer in layers if layer.path in new]


def _is_unread(net: nn.Module, group: Group) -> bool:
    weights = dict(net.named_parameters(remove_duplicate=False))
    return not any(weights[name].any() for name, _ in group.readers if name in weights)


def _unused(net: nn.Module, family: Family) -> Cut:
    """Keep the units that a reader uses, and as many others as make the groups equal."""
    needs = torch.zeros(len(family), family[0].n + 1, dtype=torch.long)
    for need, group in zip(needs, family, strict=True):
        for (name, dim), units in group.readers.items():
            used = (attrgetter(name)(net) != 0).movedim(dim, 0).flatten(1).any(1)
            need[units[used.cpu()]] = 1
    needs = needs[:, :-1]
    ranks = needs.argsort(dim=1, descending=True, stable=True).argsort(1)
    return list(zip(family, ranks < needs.sum(1).max().clamp(min=1), strict=True))


def _used(layer: Any) -> Tensor:
    """Return, for each input, whether any of its weights is not zero."""
    weight = layer.weight.T if is_transposed(layer) else layer.weight
    by_group = (weight != 0).unflatten(0, (getattr(layer, "groups", 1), -1)).any(1)
    return by_group.flatten(0, 1).reshape(by_group.shape[:2].numel(), -1).any(1)


def _picking(net: nn.Module, name: str) -> nn.Module:
    """Return a twin whose layer is narrower and behind an ``index_select``, in torch's classes."""
    net = twin(net)
    layer: Any = net.get_submodule(name)
    used = _used(layer)
    used[0] |= not used.any()  # Torch has no convolution without inputs.
    holder, graph = nn.Module(), fx.Graph()
    holder.register_buffer("kept", used.nonzero()[:, 0])
    operands = (graph.placeholder("x"), 1 - layer.weight.dim(), graph.get_attr("kept"))
    graph.output(graph.call_function(torch.index_select, operands))
    narrow(layer, {("weight", int(not is_transposed(layer))): used})
    new = nn.Sequential(fx.GraphModule(holder, graph, "KeptInputs"), layer).eval()
    for path, module in list(net.named_modules(remove_duplicate=False)):
        if path and module is layer:
            put(net, path, new)
    return net if name else new
