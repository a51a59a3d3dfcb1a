"""Showing a module's own parameter in Pyro's global store, which is keyed by name."""

import weakref
from typing import Any

import pyro
from pyro.poutine.runtime import effectful
from torch import Tensor


@effectful(type="param")
def param_site(key: str, parameter: Tensor, **_: Any) -> Tensor:
    """Act as ``pyro.param``, but let `parameter` take the name from whatever holds it."""
    if pyro.settings.get("module_local_params"):
        parameter.unconstrained = weakref.ref(parameter)  # type: ignore[attr-defined]
        return parameter
    store = pyro.get_param_store()
    if key in store and store._params[key] is not parameter:
        _displace(store, key)
    is_frozen = not parameter.requires_grad
    value = store.setdefault(key, parameter)
    if is_frozen:  # The store turns every gradient on.
        parameter.requires_grad_(False)
    return value


def _displace(store: Any, key: str) -> None:
    """Pyro's optimisers save their state by name, so a parameter keeps that while it lives."""
    names, old = store._param_to_name, store._params[key]
    del store[key]
    names[_Weak(old)] = key
    for dead in [held for held in names if type(held) is _Weak and held.tensor() is None]:
        del names[dead]


class _Weak:
    """A key that is found by a tensor, and does not keep it alive."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.hash = weakref.ref(tensor), hash(tensor)

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.tensor()
