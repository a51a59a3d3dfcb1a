"""Copies of a network that have no tie to the original."""

import copy
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

T = TypeVar("T")


def copied(original: T, memo: dict[int, Any] | None = None) -> T:
    """``deepcopy``, but that tensors lose their history, and lambdas call the copy's layers."""
    memo = {} if memo is None else memo
    with _Detaching():
        result = copy.deepcopy(original, memo)
    for module in [value for value in memo.values() if isinstance(value, nn.Module)]:
        vars(module).update({key: _relinked(value, memo) for key, value in vars(module).items()})
    return result


def twin(net: nn.Module) -> nn.Module:
    """Return a copy to trace or cut, whose parameters lie in the same memory and take gradients."""
    shared = {id(p): nn.Parameter(p.data, p.is_floating_point()) for p in net.parameters()}
    return copied(net, shared)


def put(net: nn.Module, name: str, value: Any) -> None:
    parent, _, attribute = name.rpartition(".")
    setattr(net.get_submodule(parent), attribute, value)


class _Detaching(TorchFunctionMode):
    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if call is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return call(*args, **(kwargs or {}))


def _relinked(value: Any, memo: dict[int, Any], within: tuple[int, ...] = ()) -> Any:
    """Return `value` itself, unless it reaches something of which `memo` has a copy."""
    if id(value) in memo or id(value) in within:
        return memo.get(id(value), value)
    parts: list[Any] = []
    if isinstance(value, FunctionType):
        names = [
            name for name in value.__code__.co_names if id(value.__globals__.get(name)) in memo
        ]
        parts = [value.__closure__, value.__defaults__, value.__kwdefaults__]
        parts.append({name: value.__globals__[name] for name in names})
    elif isinstance(value, CellType):
        with suppress(ValueError):  # It may be empty.
            parts = [value.cell_contents]
    elif isinstance(value, MethodType):
        parts = [value.__func__, value.__self__]
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, dict) or type(value) in (list, tuple):
        parts = list(value.values() if isinstance(value, dict) else value)
    new = [_relinked(part, memo, (*within, id(value))) for part in parts]
    if all(a is b for a, b in zip(parts, new, strict=True)):
        return value
    if isinstance(value, FunctionType):
        scope = value.__globals__ | new[3] if new[3] else value.__globals__
        function = FunctionType(value.__code__, scope, value.__name__, new[1], new[0])
        function.__kwdefaults__, function.__dict__ = new[2], dict(vars(value))
        return function
    if isinstance(value, partial):
        return partial(new[0], *new[1], **new[2])
    if isinstance(value, dict):
        changed = copy.copy(value)
        changed.update(zip(value, new, strict=True))
        return changed
    return type(value)(new) if isinstance(value, (list, tuple)) else type(value)(*new)
