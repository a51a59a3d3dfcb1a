"""A network's inputs and outputs: tensors, alone or within tuples, lists and dicts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

#: The positional arguments of a network.
Inputs = tuple[Any, ...]


def as_inputs(x: Any) -> Inputs:
    return x if type(x) is tuple else (x,)


def map_tensors(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply `function` to the tensors at each place of nests that are built alike."""
    if isinstance(first, Tensor):
        return function(first, *others)
    if isinstance(first, Mapping):
        items = {k: map_tensors(function, first[k], *(o[k] for o in others)) for k in first}
        build: Any = type(first)
        try:
            return build(items)
        except TypeError:  # Such as a defaultdict.
            return items
    if isinstance(first, (list, tuple)):
        parts = [map_tensors(function, *each) for each in zip(first, *others, strict=True)]
        return getattr(type(first), "_make", type(first))(parts)
    return first


def tensors_in(output: Any) -> Iterator[Tensor]:
    """Yield all of an output's tensors. Another kind of object might hide some, and is refused."""
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, (list, tuple, Mapping)):
        for item in output.values() if isinstance(output, Mapping) else output:
            yield from tensors_in(item)
    elif output is not None:
        raise TypeError(
            "The network must return tensors, or tuples, lists or dicts of them; "
            f"got {type(output).__name__}."
        )


def stack(outputs: Sequence[Any]) -> Any:
    """Return one output, whose tensors have a new first axis."""
    list(tensors_in(outputs[0]))
    return map_tensors(lambda *tensors: torch.stack(tensors), *outputs)
