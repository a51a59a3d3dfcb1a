"""Finding out whether two networks, or one network on two inputs, give the same outputs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.runtime import isolated
from pyro_dropout.nn._nests import Inputs, map_tensors, tensors_in


def probes_like(net: Callable[..., Any], inputs: Inputs) -> list[Inputs]:
    """Return the inputs and two variants, since a single example leaves many units at rest."""
    with isolated(0):
        variants = [map_tensors(_varied, inputs) for _ in range(2)]
    probes = [inputs]
    for variant in variants:
        with suppress(Exception):  # The network may refuse it, as when lengths must be sorted.
            outputs_of(net, [variant])
            probes.append(variant)
    return probes


def _varied(value: Tensor) -> Tensor:
    """Add noise to real numbers. Others, such as tokens, are shuffled, so that they stay valid."""
    if value.is_floating_point():
        size = float(value.detach().nan_to_num(0, 0, 0).abs().max()) or 1.0
        return value + size * torch.rand_like(value) ** 3
    return value.flatten()[torch.randperm(value.numel(), device=value.device)].view(value.shape)


def call(net: Callable[..., Any], inputs: Inputs) -> list[Tensor]:
    """Return the output's tensors. The network gets copies, which it may change in place."""
    return list(tensors_in(net(*map_tensors(torch.clone, inputs))))


def outputs_of(net: Callable[..., Any], probes: Sequence[Inputs]) -> list[Tensor]:
    # cuDNN's convolutions may round to three digits, which would look like a change.
    with isolated(0), torch.no_grad(), torch.backends.cudnn.flags(enabled=False):
        return [output for inputs in probes for output in call(net, inputs)]


def agree(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """Whether outputs are the same, but for rounding."""
    return [a.shape for a in first] == [b.shape for b in second] and all(map(_close, first, second))


def _close(a: Tensor, b: Tensor) -> bool:
    a, b = a.double(), b.double()
    size = float(a.nan_to_num(0, 0, 0).abs().max()) if a.numel() else 0.0
    return torch.allclose(a, b, rtol=0, atol=2e-5 * size, equal_nan=True)
