"""Turn recorded operations into one straight-line Python function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._variational.recording import BranchChanged
from pyro_dropout._variational.recording.arrays import array_template
from pyro_dropout._variational.recording.recorder import Operation, Slot, slots_in

#: Operations that do nothing when they leave the shape and the type as they are.
_RESHAPES = {"alias", "detach", "expand", "sum", "view", "_unsafe_view"}
_NEUTRAL = {"add": 0, "mul": 1, "div": 1, "pow": 1}


class _Line(NamedTuple):
    text: str
    reads: set[str]
    sets: list[str]  # Empty for a line that runs for its effect.


def compile_program(
    operations: list[Operation], inputs: list[Slot], outputs: list[Any]
) -> Callable[..., list[Tensor]]:
    """Return a function from `inputs` to `outputs`, without repeated or unused work."""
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

    def run(*tensors: Tensor) -> list[Tensor]:
        with np.errstate(all="ignore"):  # Like torch, which overflows in silence.
            return program(*tensors)

    return run


class _Source:
    """Lines of code. Slot 7 is the tensor ``t7`` or the array ``a7``, converted on demand."""

    def __init__(self, inputs: list[Slot]) -> None:
        self.lines: list[_Line] = []
        self.namespace: dict[str, Any] = {
            "BranchChanged": BranchChanged,
            "np": np,
            "tensor": torch.from_numpy,
        }
        self._defined = {f"t{slot.number}" for slot in inputs}
        self._constants: dict[Any, str] = {}
        self._same: dict[Slot, Slot] = {}
        self._done: dict[str, list[Slot]] = {}
        self._reads: set[str] = set()

    def add(self, o: Operation, *, is_pure: bool) -> None:
        """Write an operation, unless its result is at hand. Pure: its memory never changes."""
        if o.name == "detach" or (is_pure and _changes_nothing(o)):
            return self._merge(o.results, o.reads)
        template = array_template(o) if is_pure else None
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
            return self.emit(f"if {call} != {expected}: raise BranchChanged", [])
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
    elif o.name not in _RESHAPES:
        return False
    before, after = o.reads[0].value, o.results[0].value
    return not o.options and (before.shape, before.dtype) == (after.shape, after.dtype)
