"""A network's inputs and outputs: tensors, alone or within tuples, lists and dicts."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

#: The positional arguments of a network, or its keyword arguments.
Inputs = tuple[Any, ...] | dict[str, Any]


def as_inputs(x: Any, net: nn.Module) -> Inputs:
    """A mapping holds keywords if they suit `net`, and that takes more than one argument."""
    inputs = x if type(x) is tuple else (x,)
    signature = inspect.signature(net.forward)
    if len(inputs) == 1 and isinstance(inputs[0], Mapping) and len(signature.parameters) > 1:
        with suppress(TypeError):
            signature.bind(**inputs[0])
            return dict(inputs[0])
    return inputs


def apply(function: Callable[..., Any], inputs: Inputs) -> Any:
    return function(**inputs) if isinstance(inputs, dict) else function(*inputs)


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
    return None if others and _is_cache(first) else first


def _is_cache(value: Any) -> bool:
    """A language model's cache is no prediction, and shrinks with its heads."""
    return hasattr(value, "get_seq_length")


def tensors_in(output: Any) -> Iterator[Tensor]:
    """Yield all of an output's tensors. Another kind of object might hide some, and is refused."""
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, (list, tuple, Mapping)):
        for item in output.values() if isinstance(output, Mapping) else output:
            yield from tensors_in(item)
    elif output is not None and not _is_cache(output):
        raise TypeError(
            "The network must return tensors, or tuples, lists or dicts of them; "
            f"got {type(output).__name__}."
        )
