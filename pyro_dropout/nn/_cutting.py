"""Removing units from a plain network, where its outputs stay as they were."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, fx, nn

from pyro_dropout.nn._copying import put, twin
from pyro_dropout.nn._groups import Axis, Group
from pyro_dropout.nn._nests import Inputs
from pyro_dropout.nn._probes import agree, outputs_of
from pyro_dropout.nn._survey import is_maskable, is_transposed

#: For each group of a family, whether each unit stays.
Cut = list[tuple[Group, Tensor]]


@dataclass(eq=False)
class _Identity:
    """An identity matrix that a linear layer skips. Its product can cost more than heads save."""

    shape: tuple[int, int]

    @classmethod
    def __torch_function__(cls, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if call is nn.functional.linear:
            return (args[0] if args[2] is None else args[0] + args[2].to(args[0])).contiguous()
        return NotImplemented


class NarrowAttention(nn.MultiheadAttention):
    """Attention that has lost heads. Torch's own needs queries as wide as all its heads."""

    query: nn.Linear

    @property
    def q_proj_weight(self) -> Any:  # type: ignore[override]
        like, size = self.query.weight, self.embed_dim
        if torch.compiler.is_compiling():
            return torch.eye(size, dtype=like.dtype, device=like.device)
        return _Identity((size, size))

    def forward(self, query: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not self.num_heads:
            return self.out_proj(query), None
        return super().forward(self.query(query), *args, **kwargs)


def staying(pairs: Iterable[tuple[dict[Axis, Tensor], Tensor]]) -> dict[Axis, Tensor]:
    """Return whether each entry of each axis stays, given whether its unit does."""
    entries: dict[Axis, Tensor] = {}
    for axes, kept in pairs:
        for axis, units in axes.items():
            entries[axis] = (kept[units] | (units < 0)) & entries.get(axis, True)
    return entries


def without(net: nn.Module, cuts: Sequence[Cut]) -> nn.Module:
    """Return a twin of `net` that has only the units that stay."""
    net, pairs = twin(net), [pair for cut in cuts for pair in cut]
    for group, kept in pairs:
        for name in group.counts:
            put(net, name, attrgetter(name)(net) * int(kept.sum()) // group.n)
    narrow(net, staying((group.sources | group.readers, kept) for group, kept in pairs))
    return net


def narrow(net: nn.Module, entries: dict[Axis, Tensor]) -> None:
    """Cut these axes, and bring their layers' sizes up to date."""
    for (name, dim), stays in entries.items():
        old = attrgetter(name)(net)
        new = old.detach().index_select(dim, stays.nonzero()[:, 0].to(old.device))
        put(net, name, nn.Parameter(new) if isinstance(old, nn.Parameter) else new)
    for name in {name.rpartition(".")[0] for name, _ in entries}:
        _resize(net.get_submodule(name))


def _resize(part: Any) -> None:
    if isinstance(part, nn.MultiheadAttention):
        _narrow_attention(part)
    elif isinstance(part, nn.RNNBase):
        part.input_size = part.get_parameter("weight_ih_l0").shape[1]
    elif is_maskable(part) or isinstance(part, nn.Embedding):
        shape = next(p.shape for p in reversed(list(part.parameters())) if p.dim() > 1)
        n_out, n_in = shape[1::-1] if is_transposed(part) else shape[:2]
        if getattr(part, "groups", 1) > 1 and part.groups == part.out_channels:
            part.groups = n_out
        n_in *= getattr(part, "groups", 1)
        sizes = dict.fromkeys(["out_features", "out_channels", "nf", "embedding_dim"], n_out)
        sizes |= dict.fromkeys(["in_features", "in_channels", "nx"], n_in)
        vars(part).update({key: size for key, size in sizes.items() if key in vars(part)})
    else:
        for key in {"num_features", "num_parameters"} & vars(part).keys():
            setattr(part, key, len(next(iter(part.state_dict().values()))))


def _narrow_attention(part: Any) -> None:
    width = part.embed_dim = part.num_heads * part.head_dim
    packed, names = part.in_proj_weight, [f"{each}_proj_weight" for each in "qkv"]
    q, k, v = [getattr(part, name) for name in names] if packed is None else packed.chunk(3)
    del part.q_proj_weight
    part.__class__, part._qkv_same_embed_dim, part.in_proj_weight = NarrowAttention, False, None
    part.query = nn.Linear(q.shape[1], width, bias=False, device="meta")
    part.query.weight, part.k_proj_weight, part.v_proj_weight = (
        nn.Parameter(weight.detach().clone()) for weight in (q, k, v)
    )


def hollowed(net: nn.Module, groups: Iterable[Group]) -> nn.Module:
    """Return a twin in which the layers that compute or read these groups are constants."""
    net = twin(net)
    parts = dict(net.named_modules())
    owners = {name.rpartition(".")[0] for g in groups for name, _ in g.sources | g.readers}
    for name, part in parts.items():
        if name in owners and isinstance(part, nn.MultiheadAttention):
            for key, _ in list(part.named_parameters(recurse=False)):
                setattr(part, key, None)
            vars(part).update(num_heads=0, embed_dim=0, _qkv_same_embed_dim=False)
            part._parameters.pop("q_proj_weight", None)
            part.__class__, part.query = NarrowAttention, nn.Identity()
        elif name in owners and is_maskable(part):
            put(net, name, _constant(part))
    return net


def _constant(layer: Any) -> nn.Module:
    """Return what gives the layer's bias in the shape of its output, in torch's classes."""
    holder, graph = nn.Module(), fx.Graph()
    x: Any = fx.Proxy(graph.placeholder("x"))
    n_out, places = layer.weight.shape[is_transposed(layer)], layer.weight.dim() - 2
    shape: tuple[Any, ...] = (n_out if layer.bias is None else 1,)
    for axis in range(places):
        reach = layer.dilation[axis] * (layer.kernel_size[axis] - 1)
        padding = {"same": reach, "valid": 0}.get(layer.padding)
        padding = 2 * layer.padding[axis] if padding is None else padding
        shape += ((x.size(axis - places) + (padding - reach - 1)) // layer.stride[axis] + 1,)
    output = x.new_zeros(x.shape[: -1 - places] + shape)
    if layer.bias is not None:
        holder.bias = layer.bias
        output = output + fx.Proxy(graph.get_attr("bias"), x.tracer).view(-1, *[1] * places)
    graph.output(output.node)
    constant = nn.Sequential(fx.GraphModule(holder, graph, "Constant")).eval()
    constant.register_parameter("weight", None)  # Some models look at its type.
    return constant


def checker(net: nn.Module, probes: Sequence[Inputs]) -> Callable[[Callable[[], nn.Module]], bool]:
    """Return a test of whether a function builds a network that computes what `net` does."""
    expected = outputs_of(net, probes)

    def is_intact(build: Callable[[], nn.Module]) -> bool:
        with suppress(Exception):  # Whatever the user's code raises on finding other shapes.
            trial = build()
            return _ties(trial) == _ties(net) and agree(expected, outputs_of(trial, probes))
        return False

    return is_intact


def _ties(net: nn.Module) -> int:
    """A network whose shared weights came apart may even have grown."""
    return len(list(net.named_parameters(remove_duplicate=False))) - len(list(net.parameters()))


def sound(cuts: list[Cut], holds: Callable[[list[Cut]], bool], taken: list[Cut]) -> list[Cut]:
    """Return `taken` and those `cuts` that hold with it. Most do, so they are tried in bulk."""
    if not cuts or holds(taken + cuts):
        return taken + cuts
    half = len(cuts) // 2
    return sound(cuts[half:], holds, sound(cuts[:half], holds, taken)) if half else taken
