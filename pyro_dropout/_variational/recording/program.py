"""Turn recorded operations into one straight-line Python function.

The commonest operations are spelled in NumPy, whose calls cost a third as much on small arrays.
That makes a small network's fit twice as fast, and a small linear one's up to a quarter faster.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._variational.recording.recorder import Operation, Slot, slots_in

#: Operations that do nothing when they leave the shape and the type as they are.
_IDLE = {"alias", "detach", "expand", "sum", "view", "_unsafe_view"}
_NEUTRAL = {"add": 0, "mul": 1, "div": 1, "pow": 1}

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


class _Line(NamedTuple):
    text: str
    reads: set[str]
    sets: list[str]  # Empty for a line that runs for its effect.


def compile_program(
    operations: list[Operation], inputs: list[Slot], outputs: list[Any]
) -> Callable[..., list[Tensor] | None]:
    """Return a function from `inputs` to `outputs`, without repeated or unused work.

    It returns None if a value that Python read during the recording is now different.
    """
    source = _Source(inputs)
    written = {slot.address for o in operations if o.writes for slot in slots_in(o.operands[:1])}
    for o in operations:
        source.add(o, is_pure=not any(slot.address in written for slot in o.reads + o.results))
    source.emit(f"return {source.name(outputs, as_array=False)}", [])

    # Backwards, so that the last use of each value is known and frees it.
    needed: set[str] = set()
    lines = []
    for line in reversed(source.lines):
        if not line.sets or needed.intersection(line.sets):
            if last := line.reads - needed:
                lines.append(f"del {', '.join(last)}")
                needed |= last
            lines.append(line.text)
    lines.append(f"def program({', '.join(f't{slot.number}' for slot in inputs)}):")
    # The text holds generated names and whole numbers only; other values are in the namespace.
    exec("\n ".join(reversed(lines)), source.namespace)
    program = source.namespace.pop("program")

    def run(*tensors: Tensor) -> list[Tensor] | None:
        with np.errstate(all="ignore"):  # Like torch, which overflows in silence.
            return program(*tensors)

    return run


class _Source:
    """Lines of code. Slot 7 is the tensor ``t7`` or the array ``a7``, converted on demand."""

    def __init__(self, inputs: list[Slot]) -> None:
        self.lines: list[_Line] = []
        self.namespace: dict[str, Any] = {"np": np, "tensor": torch.from_numpy}
        self._defined = {f"t{slot.number}" for slot in inputs}
        self._constants: dict[Any, str] = {}
        self._same: dict[Slot, Slot] = {}
        self._done: dict[str, list[Slot]] = {}
        self._reads: set[str] = set()

    def add(self, o: Operation, *, is_pure: bool) -> None:
        """Write an operation, unless its result is at hand. Pure: its memory never changes."""
        if o.name == "detach" or (is_pure and _changes_nothing(o)):
            return self._merge(o.results, o.reads)
        template = _array_template(o) if is_pure else None
        operands = [self.name(value, as_array=bool(template)) for value in o.operands]
        if template:
            call = template.format(
                *operands, *(self.name(v, as_array=True) for v in o.options.values())
            )
        else:
            operands += [f"{key}={self.name(v, as_array=False)}" for key, v in o.options.items()]
            call = f"{self.name(o.op._op, as_array=False)}({', '.join(operands)})"
        if is_pure and call in self._done:
            self._reads = set()
            return self._merge(o.results, self._done[call])
        if is_pure:
            self._done[call] = o.results
        if o.expected is not None:
            expected = self.name(o.expected, as_array=False)
            return self.emit(f"if {call} != {expected}: return None", [])
        targets = [f"{'a' if template else 't'}{slot.number}" for slot in o.results]
        self._defined.update(targets)
        text = f"{', '.join(targets) or '_'}{',' * o.unpacks} = {call}"
        return self.emit(text, [] if o.writes else targets)

    def emit(self, text: str, sets: list[str]) -> None:
        self.lines.append(_Line(text, self._reads, sets))
        self._reads = set()

    def name(self, value: Any, *, as_array: bool) -> str:
        if type(value) is Slot:
            return self._variable(self._same.get(value, value), as_array)
        if type(value) is list:
            return f"[{', '.join(self.name(item, as_array=as_array) for item in value)}]"
        if value is None or type(value) in (int, bool):
            return repr(value)
        key = (repr(value) if type(value) is float else id(value), as_array)
        if key not in self._constants:
            if as_array and isinstance(value, Tensor):
                value = value.numpy(force=True)[()]
            self._constants[key] = f"c{len(self._constants)}"
            self.namespace[self._constants[key]] = value
        return self._constants[key]

    def _variable(self, slot: Slot, as_array: bool) -> str:
        tensor, array = f"t{slot.number}", f"a{slot.number}"
        name, other = (array, tensor) if as_array else (tensor, array)
        if name not in self._defined:
            # Arithmetic on NumPy's scalars is ten times quicker than on arrays of one number.
            text = f"{tensor}.numpy()[()]" if as_array else f"tensor(np.asarray({array}))"
            self.lines.append(_Line(f"{name} = {text}", {other}, [name]))
            self._defined.add(name)
        self._reads.add(name)
        return name

    def _merge(self, slots: list[Slot], originals: list[Slot]) -> None:
        self._same.update(zip(slots, (self._same.get(s, s) for s in originals), strict=True))


def _changes_nothing(o: Operation) -> bool:
    if o.name in _NEUTRAL:
        if type(o.operands[1]) not in (int, float) or o.operands[1] != _NEUTRAL[o.name]:
            return False
    elif o.name not in _IDLE:
        return False
    before, after = o.reads[0].value, o.results[0].value
    return not o.options and (before.shape, before.dtype) == (after.shape, after.dtype)


def _array_template(o: Operation) -> str | None:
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
