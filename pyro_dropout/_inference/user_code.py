"""What a user may have put into a model or a guide, and what that means for a fit."""

from typing import Any

from pyro.poutine.runtime import am_i_wrapped
from torch import Tensor, nn

from pyro_dropout._core.notices import warn
from pyro_dropout._core.params import ParamModule
from pyro_dropout._core.protocols import Resets

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def is_ours(function: Any) -> bool:
    """Whether a model or a guide is made of the library's classes alone."""
    if not isinstance(function, nn.Module) or not isinstance(function, Resets):
        return False
    homes = ("pyro_dropout.", "torch.nn.modules.container")
    return all(type(part).__module__.startswith(homes) for part in function.modules())


def is_intercepted(*modules: nn.Module) -> bool:
    """Whether a Pyro handler, a hook or a replaced method runs along, which a replay would skip."""
    if am_i_wrapped() or any(getattr(nn.modules.module, f"_global{name}") for name in _HOOKS):
        return True
    return any(
        any(getattr(part, name) for name in _HOOKS)
        or any(p._backward_hooks for p in part.parameters(recurse=False))
        or any(callable(value) and hasattr(type(part), key) for key, value in vars(part).items())
        for module in modules
        for part in module.modules()
    )


def warn_of_untrained(model: Any, params: list[Tensor]) -> None:
    """A plain ``torch.nn`` layer is unknown to Pyro, and would keep its random weights."""
    trained = set(params)
    names = [
        name
        for prefix, part in (model.named_modules() if isinstance(model, nn.Module) else ())
        if not isinstance(part, ParamModule)
        for name, p in part.named_parameters(prefix, recurse=False)
        if p.requires_grad and p not in trained
    ]
    if names:
        warn(
            f"fit will not train {names[0]!r}, which is not a pyro.param. Register its module with "
            "pyro.module in the model, or mark it as fixed with requires_grad_(False)."
        )
