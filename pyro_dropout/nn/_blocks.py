"""Whole blocks: the members of a ``Sequential`` or a ``ModuleList`` that have a residual path.

A block whose masks are all 0 is skipped. It hands its input on, without its biases and norms, so
that it can be deleted from its list.
"""

import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from pyro_dropout.nn._copying import twin
from pyro_dropout.nn._nests import Inputs, map_tensors
from pyro_dropout.nn._probes import call
from pyro_dropout.nn._survey import Layer, is_maskable, joined

LISTS = nn.Sequential, nn.ModuleList

#: The attributes in which modules and configs note their depth, or something for each layer.
_DEPTHS = re.compile("layer|block|depth")


def members(net: nn.Module, layers: Sequence[Layer]) -> dict[str, slice]:
    """Return what may prove to be a block, with the place of its masks among all."""
    edges, places = [0, *accumulate(layer.n_in for layer in layers)], {}
    for name, part in net.named_modules():
        for key, _ in part.named_children() if isinstance(part, LISTS) else ():
            start = joined(name, key) + "."
            if rows := [row for row, layer in enumerate(layers) if layer.path.startswith(start)]:
                places[start[:-1]] = slice(edges[rows[0]], edges[rows[-1] + 1])
    return places


def residual(net: nn.Module, names: Iterable[str], inputs: Inputs) -> list[str]:
    """Return those whose input reaches an output of its own shape, and not through a layer."""
    net, verdicts = twin(net), dict[str, bool]()

    def afresh(x: Tensor) -> Tensor:
        return x.detach().requires_grad_().clone() if x.is_floating_point() else x

    def judge(name: str, _: Any, args: Any, kwargs: Any, result: Any) -> None:
        verdicts[name] = False
        with suppress(Exception):  # Autograd raises if there is no path.
            x, output = _first(*args, *kwargs.values()), _first(result)
            torch.autograd.grad(output.sum(), x, retain_graph=True)
            verdicts[name] = x.shape == output.shape

    for part in filter(is_maskable, net.modules()):
        part.register_forward_hook(lambda _, args, result: map_tensors(afresh, result))
    for name in (names := list(names)):
        net.get_submodule(name).register_forward_hook(partial(judge, name), with_kwargs=True)
    call(net, map_tensors(afresh, inputs))
    return [name for name in names if verdicts.get(name)]


@contextmanager
def skipping(net: nn.Module, blocks: Iterable[str]) -> Iterator[None]:
    """They still run, so that a cache has an entry for each, but their results are set aside."""
    with ExitStack() as hooks:
        for block in map(net.get_submodule, blocks):
            hooks.enter_context(block.register_forward_hook(_skip, prepend=True, with_kwargs=True))
        yield


def _skip(_: Any, args: Any, kwargs: Any, result: Any) -> Any:
    x = _first(*args, *kwargs.values())
    return x if isinstance(result, Tensor) else (x, *result[1:])


def _first(*values: Any) -> Tensor:
    return _first(*values[0]) if isinstance(values[0], tuple | list) else values[0]


def without_blocks(net: nn.Module, blocks: Sequence[str]) -> nn.Module:
    """Return a twin that lacks these blocks, and whose counts and configs say so."""
    net = twin(net)
    doomed = {net.get_submodule(name) for name in blocks}
    # An inner list goes first, since its name holds its place in the outer one.
    for path in sorted({name.rpartition(".")[0] for name in blocks}, key=len, reverse=True):
        stack: Any = net.get_submodule(path)
        stay = [place for place, block in enumerate(stack) if block not in doomed]
        _recount(net, path, len(stack), stay)
        for new, old in enumerate(stay):
            for part in stack[old].modules():
                if vars(part).get("layer_idx") == old:  # Its place in a cache.
                    part.layer_idx = new
        for place, key in reversed(list(enumerate(stack._modules))):
            if place not in stay:
                stack.__delitem__(place) if key.isdigit() else delattr(stack, key)
    return net


def _recount(net: nn.Module, path: str, length: int, stay: list[int]) -> None:
    """Tell the list's owner, and the configs from which transformers would build it."""

    def counts(notes: Any) -> list[str]:
        numbers = {key: value for key, value in vars(notes).items() if type(value) is int}
        return [key for key in numbers if numbers[key] == length and _DEPTHS.search(key)]

    def sets_length(model: Any, key: str, name: str) -> bool:
        """An encoder and a decoder each have a count."""
        stack: Any = rebuilt(model, **{key: len(stay)}).get_submodule(name)
        return len(stack) == len(stay)

    steps, stale = path.split("."), {}
    for depth in range(len(steps)):
        part: Any = net.get_submodule(".".join(steps[:depth]))
        for key in counts(part.config) if hasattr(part, "save_pretrained") else ():
            if sets_length(part, key, ".".join(steps[depth:])):
                stale[id(part.config), key] = part.config
    for (_, count), config in stale.items():
        setattr(config, count, len(stay))
        for key, value in vars(config).items():
            if _DEPTHS.search(key) and isinstance(value, list) and len(value) == length:
                setattr(config, key, [value[place] for place in stay])
    vars(part).update(dict.fromkeys(counts(part), len(stay)))


def rebuilt(net: Any, **changes: int) -> nn.Module:
    """Return what transformers builds from the config of `net`, with no values in its tensors."""
    config = copy.deepcopy(net.config)
    config.update(changes)
    with torch.device("meta"):
        return type(net)(config)
