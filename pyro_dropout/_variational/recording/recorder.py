"""List the tensor operations that depend on some inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

#: Recording holds every intermediate tensor. Beyond this size, overhead no longer matters.
MAX_BYTES = 2**27


@dataclass(eq=False, slots=True)
class Slot:
    """A tensor that differs between replays, with its value at the recording."""

    number: int
    value: Any
    address: int


class Operation:
    """One call of an ATen operator, on slots and constants."""

    def __init__(self, op: Any, operands: list[Any], options: dict[str, Any]) -> None:
        self.op, self.operands, self.options = op, operands, options
        self.name, self.writes, self.is_random, self.shape_varies = _describe(op)
        self.reads = slots_in([*operands, *options.values()])
        self.results: list[Slot] = []
        self.unpacks = False
        #: The Python value that came out, if it was one.
        self.expected: float | None = None


@cache
def _describe(op: Any) -> tuple[str, bool, bool, bool]:
    random, varies = torch.Tag.nondeterministic_seeded, torch.Tag.dynamic_output_shape
    return op.overloadpacket.__name__, op._schema.is_mutable, random in op.tags, varies in op.tags


def slots_in(values: list[Any]) -> list[Slot]:
    found = []
    for value in values:
        if type(value) is Slot:
            found.append(value)
        elif type(value) is list:
            found += slots_in(value)
    return found


class Recorder(TorchDispatchMode):
    """While active, note each operation that reads a slot. Other results become constants."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or else the first call imports the compiler, which takes over a second.

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.failed = False
        # Slots hold their tensors, so no id or address is used twice.
        self._slots: dict[int, Slot] = {}
        self._addresses: set[int] = set()
        self._count = self._bytes = 0
        self.inputs = [self._new_slot(tensor) for tensor in inputs]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.failed or op is aten.ones_like.default:  # The start of the backward pass.
            return op(*args, **kwargs)
        options = {key: self.refer(value) for key, value in kwargs.items()}
        operation = Operation(op, self.refer(args), options)
        if operation.writes and operation.reads:
            operation = Operation(op, [self._writable(args[0]), *operation.operands[1:]], options)
        result = op._op(*args, **kwargs)
        if operation.reads:
            if isinstance(result, (bool, int, float)):
                operation.expected = result
            elif result is not None:
                operation.unpacks = not isinstance(result, Tensor)
                parts = result if operation.unpacks else [result]
                operation.results = [self._new_slot(part) for part in parts]
            self.operations.append(operation)
            self.failed |= "out" in kwargs or _shape_varies(operation)
        # A draw from a generator of its own is a seeded constant, such as a scrambled Sobol point.
        is_random = operation.is_random and (operation.reads or not kwargs.get("generator"))
        if self.failed or is_random or self._bytes > MAX_BYTES:
            self.failed = True
            self.operations.clear()
            self._slots.clear()
        return result

    def refer(self, value: Any) -> Any:
        """Put slots in place of the tensors that have one."""
        if isinstance(value, Tensor):
            if id(value) in self._slots:
                return self._slots[id(value)]
            # A view that was made unseen would be taken for a constant.
            self.failed |= _address(value) in self._addresses
        elif isinstance(value, (list, tuple)):
            return [self.refer(item) for item in value]
        return value

    def _writable(self, target: Any) -> Any:
        """Have each replay write to its own copy of a constant, such as a tensor of zeros."""
        if isinstance(target, (list, tuple)):
            return [self._writable(item) for item in target]
        if id(target) not in self._slots:
            copy = Operation(aten.clone.default, [target.clone()], {})
            copy.results = [self._new_slot(target)]
            self.operations.append(copy)
        return self._slots[id(target)]

    def _new_slot(self, value: Tensor | None) -> Slot:
        slot = Slot(self._count, value, 0 if value is None else _address(value))
        self._count += 1
        if value is not None:
            self._slots[id(value)] = slot
            if slot.address and slot.address not in self._addresses:
                self._addresses.add(slot.address)
                self._bytes += value.nbytes
        return slot


def _address(tensor: Tensor) -> int:
    """Identify the memory that a tensor shares with its views; 0 for none."""
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else 0


def _shape_varies(operation: Operation) -> bool:
    if operation.op is aten.index.Tensor:
        return any(slot.value.dtype is torch.bool for slot in slots_in(operation.operands[1]))
    return operation.shape_varies
