"""NumPy's spelling of the commonest operations. On small arrays its calls cost a third as much.

That makes a small network's fit twice as fast, and a small linear one's up to a quarter faster.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._variational.recording.recorder import Operation, Slot

#: Beyond this size torch's vectorised functions and its threads make up for its overhead.
MAX_CELLS = 50_000

#: Before version 2, NumPy turns a float32 scalar into float64 where torch does not.
_SAME_PROMOTION = int(np.__version__.partition(".")[0]) >= 2

#: By the operator's name and its number of operands.
_TEMPLATES = {
    ("add", 2): "{} + {}",
    ("sub", 2): "{} - {}",
    ("rsub", 2): "{1} - {0}",
    ("mul", 2): "{} * {}",
    ("div", 2): "{} / {}",
    ("pow", 2): "{} ** {}",
    ("mm", 2): "np.dot({}, {})",
    ("ge", 2): "{} >= {}",
    ("le", 2): "{} <= {}",
    ("lt", 2): "{} < {}",
    ("eq", 2): "{} == {}",
    ("ne", 2): "{} != {}",
    ("neg", 1): "-{}",
    ("abs", 1): "abs({})",
    ("exp", 1): "np.exp({})",
    ("log", 1): "np.log({})",
    ("sqrt", 1): "np.sqrt({})",
    ("reciprocal", 1): "1 / {}",
    ("sigmoid", 1): "1 / (1 + np.exp(-{}))",
    ("sigmoid_backward", 2): "{0} * {1} * (1 - {1})",
    ("addcmul", 3): "{} + {} * {}",
    ("clamp", 2): "np.maximum({}, {})",
    ("where", 3): "np.where({}, {}, {})",
    ("t", 1): "{}.T",
    ("transpose", 3): "{}.swapaxes({}, {})",
    ("permute", 2): "{}.transpose({})",
    ("any", 1): "{}.any()",
    ("all", 1): "{}.all()",
}
_WITH_OPTION: dict[tuple[str, ...], str] = {
    ("add", "alpha"): "{0} + {2} * {1}",
    ("sub", "alpha"): "{0} - {2} * {1}",
    ("addcmul", "value"): "{0} + {3} * {1} * {2}",
}
_RESHAPES = ("view", "_unsafe_view", "squeeze", "unsqueeze")


def array_template(o: Operation) -> str | None:
    """Return the operation as a format string over its arguments, where NumPy does the same."""
    operands = [value.value if type(value) is Slot else value for value in o.operands]
    tensors = [value for value in operands if isinstance(value, Tensor)]
    if not (_SAME_PROMOTION and tensors and len(o.results) == 1) or o.unpacks:
        return None
    if o.name == "slice" and len(operands) == 4 and o.operands[1] >= 0 and _is_small(tensors[0]):
        return f"{{0}}[{':, ' * o.operands[1]}{{2}}:{{3}}]"
    result, first = o.results[0].value, tensors[0]
    if not all(map(_is_small, (result, *tensors))):
        return None
    shape = tuple(result.shape)
    if o.name == "_to_copy":
        return f"{{}}.astype(np.{_type_name(result)})"
    # The libraries promote mixed types differently.
    types = {tensor.dtype for tensor in tensors[o.name == "where" :]}
    if len(types) > 1 or result.dtype not in (*types, torch.bool):
        return None
    if o.name in _RESHAPES or (o.name in ("sum", "mean") and first.numel() == 1):
        return f"{{}}.reshape({shape})" if shape else "{}.flat[0]"
    if o.name not in ("any", "all") and not types.pop().is_floating_point:
        return None
    if o.options:
        return _WITH_OPTION.get((o.name, *o.options))
    if o.name == "clamp" and len(operands) == 3:
        return "np.minimum({0}, {2})" if operands[1] is None else "{}.clip({}, {})"
    if o.name == "expand":
        return f"np.zeros({shape}, np.{_type_name(result)}) + {{}}"
    if o.name == "sum":
        axes = tuple(operands[1]) if operands[1:] and operands[1] else None
        return f"np.add.reduce({{}}, {axes}, keepdims={len(shape) == first.dim()})"
    if o.name == "transpose" and not shape:
        return None
    return _TEMPLATES.get((o.name, len(operands)))


def _is_small(tensor: Any) -> bool:
    return (
        tensor.is_cpu
        and tensor.layout is torch.strided
        and tensor.dtype in (torch.float32, torch.float64, torch.bool)
        and tensor.numel() <= MAX_CELLS
    )


def _type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
