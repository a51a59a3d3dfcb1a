"""Finding out whether two networks, or one network on two inputs, give the same outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.runtime import isolated

#: The positional arguments of a network.
Inputs = tuple[Any, ...]


def as_inputs(x: Any) -> Inputs:
    return x if isinstance(x, tuple) else (x,)


def probes_like(inputs: Inputs) -> list[Inputs]:
    """Return the inputs and two variants, since a single example leaves many units at rest."""
    with isolated(0):
        return [inputs, *(tuple(map(_varied, inputs)) for _ in range(2))]


def _varied(value: Any) -> Any:
    """Add noise to real numbers. Others, such as tokens, are shuffled, so that they stay valid."""
    if not isinstance(value, Tensor):
        return value
    if value.is_floating_point():
        size = float(value.nan_to_num(0, 0, 0).abs().max()) or 1.0
        return value + size * torch.rand_like(value) ** 3
    return value.flatten()[torch.randperm(value.numel(), device=value.device)].view(value.shape)


def outputs_of(net: Callable[..., Any], probes: Sequence[Inputs]) -> list[Tensor]:
    # cuDNN's convolutions may round to three digits, which would look like a change.
    with isolated(0), torch.no_grad(), torch.backends.cudnn.flags(enabled=False):
        return list(_tensors([net(*inputs) for inputs in probes]))


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple, Mapping)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)
    elif value is not None:
        raise TypeError(
            "The network must return tensors, or tuples, lists or dicts of them; "
            f"got {type(value).__name__}."
        )


def agree(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """Whether outputs are the same, but for rounding."""
    return [a.shape for a in first] == [b.shape for b in second] and all(map(_close, first, second))


def _close(a: Tensor, b: Tensor) -> bool:
    a, b = a.double(), b.double()
    size = float(a.nan_to_num(0, 0, 0).abs().max()) if a.numel() else 0.0
    return torch.allclose(a, b, rtol=0, atol=2e-5 * size, equal_nan=True)
