"""A few numbers that tell one data set from another, and that rounding hardly moves."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._data.design import Design

#: Far above the rounding of a sum in single precision, and far below one changed cell's effect.
TOLERANCE = 2e-5


def sketch(values: Iterable[Any]) -> list[Any]:
    """For each argument, sum the rows under uneven weights, so that their order counts too."""
    return [_sketch(value) for value in values]


def _sketch(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = torch.tensor(value)
    if isinstance(value, Design):
        sums = value.transpose_times(_weights(len(value), value.device)[:, None])
    elif isinstance(value, Tensor):
        rows = torch.atleast_1d(value.detach()).double().nan_to_num(0.577)
        sums = torch.tensordot(_weights(len(rows), rows.device), rows, dims=1)
    else:
        return repr(value) if isinstance(value, (int, float, str)) else type(value).__name__
    return sums.flatten().cpu().numpy()


def _weights(n_rows: int, device: torch.device) -> Tensor:
    steps = torch.arange(1, n_rows + 1, dtype=torch.float64, device=device)
    return ((steps * 0.6180339887498949).frac() + 0.5) * (1 - 2 * (steps % 2))


def same_sketch(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(map(_same, a, b))


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, str) or isinstance(b, str):
        return type(a) is type(b) and a == b
    if a.shape != b.shape:
        return False
    typical = np.sqrt(np.mean(b * b)) if b.size else 0.0
    return np.allclose(a, b, rtol=TOLERANCE, atol=TOLERANCE * typical + 1e-9)
