"""Modules that own their parameters and still show them to Pyro as ``pyro.param``s."""

import weakref
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import pyro
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import effectful
from torch import Tensor, nn
from torch.distributions.constraints import real

from pyro_dropout._core.protocols import Resets


class ParamModule(nn.Module):
    """A plain module whose parameters pass through ``pyro.param`` on each use.

    Pyro's param store is global and keyed by name, so a second ``PyroModule`` of a kind would
    silently share the first one's weights. Here the module is the owner, and the store holds
    whichever module ran last. Checkpoint with ``state_dict``, not with the store.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def site_name(self, attribute: str) -> str:
        return f"pyro_dropout.{self.name}.{attribute}"

    def param(self, attribute: str) -> Tensor:
        """Return a parameter as the ``pyro.param`` named ``pyro_dropout.<name>.<attribute>``."""
        key, options = self.site_name(attribute), {"constraint": real, "event_dim": None}
        return _param_site(key, attrgetter(attribute)(self), name=key, **options)

    def reset_parameters(self) -> None:
        """Put the parameters back where a fresh module has them."""
        for child in self.children():
            reset_parameters(child)

    def __getstate__(self) -> dict[str, Any]:
        for parameter in self.parameters():
            vars(parameter).pop("unconstrained", None)  # Pyro's weak reference cannot be pickled.
        return super().__getstate__()


class Restarting(ParamModule):
    """A module that is reset to the values that its parameters were made with."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._starts: dict[str, Tensor] = {}

    def register_parameter(self, name: str, param: Any) -> None:
        super().register_parameter(name, param)
        # One that only takes another's place, as in load_state_dict(assign=True), is no new start.
        if param is not None and getattr(self._starts.get(name), "shape", None) != param.shape:
            self._starts[name] = param.detach().clone()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for name, start in self._starts.items():
            assign(getattr(self, name), start)


def reset_parameters(owner: Any) -> None:
    """Reset a model or guide, or else those of its parts that are ours.

    The other parts of a user's module, such as a pretrained network, are left alone.
    """
    ours = (part for part in parts_of(owner) if isinstance(part, ParamModule))
    for part in [owner] if isinstance(owner, Resets) else ours:
        part.reset_parameters()


def parts_of(function: Any) -> list[Any]:
    """Return a model or a guide, and if it is a module, all those within it."""
    return list(function.modules()) if isinstance(function, nn.Module) else [function]


def assign(parameter: Tensor, value: Tensor | float) -> None:
    """Set a parameter in place, so that optimisers and the store keep their hold on it."""
    with torch.no_grad():
        parameter.copy_(torch.as_tensor(value, dtype=parameter.dtype, device=parameter.device))


def to_arrays(tensors: Mapping[str, Tensor | None]) -> dict[str, Any]:
    return {k: v if v is None else v.detach().cpu().numpy().copy() for k, v in tensors.items()}


def to_tensors(arrays: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}


class ReplayParams(Messenger):
    """Answer ``pyro.param`` with recorded values."""

    def __init__(self, values: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.values = values

    def _pyro_param(self, msg: Any) -> None:
        if msg["name"] in self.values:
            msg["value"] = self.values[msg["name"]]


@effectful(type="param")
def _param_site(key: str, parameter: Tensor, **_: Any) -> Tensor:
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


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    with torch.no_grad():
        return torch.cat([tensor.reshape(-1) for tensor in tensors])


def load(point: Tensor, params: Sequence[Tensor]) -> None:
    """Undo `flatten`, into the parameters."""
    with torch.no_grad():
        for p, values in zip(params, point.split([p.numel() for p in params]), strict=True):
            p.copy_(values.view_as(p))
