"""Making a plain network smaller, where its layers give some inputs no weight.

Torch-Pruning says which channels belong together. It takes an operation that it does not know for
an elementwise one, so each cut stands only if the outputs stay as they were.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
import torch_pruning
from torch import Tensor, fx, nn

from pyro_dropout._core.notices import warn
from pyro_dropout._core.words import listing
from pyro_dropout.nn._nests import Inputs
from pyro_dropout.nn._probes import agree, call, outputs_of, probes_like
from pyro_dropout.nn._survey import MASKABLE

#: Whether a network still computes what it did.
Check = Callable[[nn.Module], bool]


def shrink(net: nn.Module, names: Sequence[str], inputs: Inputs) -> nn.Module:
    """Return `net`, which is spent, without the unused inputs of the layers `names`."""
    probes = probes_like(net, inputs)
    expected, count = outputs_of(net, probes), len(list(net.parameters()))
    if not all(output.isfinite().all() for output in outputs_of(net, [inputs])):
        raise ValueError("The network's output for example_input holds NaN or an infinity.")

    def is_intact(trial: nn.Module) -> bool:
        with suppress(Exception):  # Whatever the user's code raises on finding other shapes.
            is_tied = len(list(trial.parameters())) == count  # Else it may even have grown.
            return is_tied and agree(expected, outputs_of(trial, probes))
        return False

    is_last = any(p.dim() == 4 and not p.is_contiguous() for p in net.parameters())
    unreached, stuck = set(names) - _called(net, names, inputs), []
    if unreached and (idle := sorted(unreached - _used_in(net, names, inputs))):
        warn(
            f"The network does not use {listing(idle, 20, repr)} for example_input, and may need "
            "any channel there. So layers lose their dropped inputs but compute all their outputs."
        )
    else:
        net = _cut_sources(net, inputs, is_intact)
    for name in names:
        layer = net.get_submodule(name)
        if len(used := _used(layer)) == 1 or used.all():
            continue
        if name in unreached or getattr(layer, "groups", 1) > 1:
            stuck.append(name)
        elif is_intact(trial := _replace(net, layer, picking := _picking(layer))):
            net = trial
        else:
            net = _replace(trial, picking, layer)
            stuck.append(name)
    if stuck:
        warn(
            f"The dropped inputs of {listing(stuck, 20, repr)} stay, with weights of zero. Such a "
            "layer is grouped or shared, is not called for example_input, or has its weights read."
        )
    if is_last:  # Cuts put the channels first in memory, which can cost more than they save.
        last = copy.deepcopy(net).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        net = last if is_intact(last) else net
    return net.eval()


def _used(layer: Any) -> Tensor:
    """Return, for each input, whether any of its weights is not zero."""
    by_group = (layer.weight != 0).unflatten(0, (getattr(layer, "groups", 1), -1)).any(1)
    return by_group.flatten(0, 1).reshape(by_group.shape[:2].numel(), -1).any(1)


def _called(net: nn.Module, names: Sequence[str], inputs: Inputs) -> set[str]:
    layers, called = {net.get_submodule(name): name for name in names}, set()
    hooks = [layer.register_forward_hook(lambda m, *_: called.add(layers[m])) for layer in layers]
    outputs_of(net, [inputs])
    for hook in hooks:
        hook.remove()
    return called


def _used_in(net: nn.Module, names: Sequence[str], inputs: Inputs) -> set[str]:
    """Return the layers whose weights reach the output, whether they are called or only read."""
    outputs = [output.sum() for output in call(net, inputs) if output.requires_grad]
    weights = [net.get_submodule(name).get_parameter("weight") for name in names]
    slopes = torch.autograd.grad(outputs, weights, allow_unused=True) if outputs else ()
    return {name for name, slope in zip(names, slopes, strict=False) if slope is not None}


def _cut_sources(net: nn.Module, inputs: Inputs, is_intact: Check) -> nn.Module:
    """Remove the outputs that no later layer uses, with their entries in normalisations."""
    graph = None
    for name in [name for name, module in net.named_modules() if isinstance(module, MASKABLE)]:
        before = copy.deepcopy(net)
        try:
            graph = graph or torch_pruning.DependencyGraph().build_dependency(
                net, inputs, forward_fn=call, verbose=False
            )
        except Exception as error:
            warn(
                "Torch-Pruning cannot follow this network, so layers lose their dropped inputs "
                f"but still compute all their outputs. It raised {error!r}."
            )
            return before
        with suppress(Exception):
            if not _cut(graph, net.get_submodule(name)) or is_intact(net):
                continue
        net, graph = before, None
    return net


def _cut(graph: Any, layer: Any) -> bool:
    """Remove a layer's unused outputs, and return whether there were any."""
    if layer not in graph.module2node:
        return False
    outputs = range(len(layer.weight))
    cut = graph.get_pruner_of_module(layer).prune_out_channels
    needed: set[int] = set()
    is_read = False
    for item in graph.get_pruning_group(layer, cut, list(outputs)):
        reader = item.dep.target.module
        # A depthwise convolution or a normalisation passes its channels on, and is no reader.
        if graph.is_out_channel_pruning_fn(item.dep.handler):
            continue
        if not isinstance(reader, MASKABLE) or getattr(reader, "groups", 1) > 1:
            return False
        used, is_read = _used(reader).tolist(), True
        needed.update(root for root, i in zip(item.root_idxs, item.idxs, strict=True) if used[i])
    unused = [output for output in outputs if output not in (needed or {0})]
    if is_read and unused:
        graph.get_pruning_group(layer, cut, unused).prune()
    return is_read and bool(unused)


def _picking(layer: Any) -> nn.Module:
    """Return a narrower layer behind an ``index_select``, made of torch's own classes alone."""
    used = _used(layer)
    used[0] |= not used.any()  # Torch has no convolution without inputs.
    holder, graph = nn.Module(), fx.Graph()
    holder.register_buffer("kept", used.nonzero()[:, 0])
    operands = (graph.placeholder("x"), 1 - layer.weight.dim(), graph.get_attr("kept"))
    graph.output(graph.call_function(torch.index_select, operands))
    narrow = copy.deepcopy(layer)
    is_linear = isinstance(layer, nn.Linear)
    cut = (
        torch_pruning.prune_linear_in_channels
        if is_linear
        else torch_pruning.prune_conv_in_channels
    )
    cut(narrow, (~used).nonzero()[:, 0].tolist())
    return nn.Sequential(fx.GraphModule(holder, graph, "KeptInputs"), narrow).eval()


def _replace(net: nn.Module, old: nn.Module, new: nn.Module) -> nn.Module:
    """Put `new` in each place that holds `old`."""
    if net is old:
        return new
    for path, module in list(net.named_modules(remove_duplicate=False)):
        if module is old:
            parent, _, attribute = path.rpartition(".")
            setattr(net.get_submodule(parent), attribute, new)
    return net
