"""What a user may have put into a model or a guide, and what that means for a fit."""

from typing import Any

from torch import Tensor, nn

from pyro_dropout._core.notices import warn
from pyro_dropout._core.params import ParamModule
from pyro_dropout._core.protocols import Prepares, Resets
from pyro_dropout._data.design import DenseDesign
from pyro_dropout._variational.rows import map_call
from pyro_dropout.guides import MaskGuide


def is_ours(function: Any) -> bool:
    """Whether a model or a guide is made of the library's classes alone."""
    if not isinstance(function, nn.Module) or not isinstance(function, Resets):
        return False
    homes = ("pyro_dropout.", "torch.nn.modules.container")
    return all(type(part).__module__.startswith(homes) for part in function.modules())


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


def check_pair(model: Any, guide: Any) -> None:
    if isinstance(guide, type):
        raise TypeError(f"guide must be built on the model: pass {guide.__name__}(model).")
    if not (callable(model) and callable(guide)):
        raise TypeError("The model and the guide must both be callable, as Pyro's are.")
    owners = (part for part in (model, guide) if isinstance(part, nn.Module))
    if any(p.is_inference() for owner in owners for p in owner.parameters()):
        raise ValueError(
            "The model or the guide was built under torch.inference_mode, so its parameters can "
            "never have gradients. Build them outside it."
        )


def with_plain_arguments(model: Any, guide: Any) -> Any:
    """Give a user's own guide a tensor for x, and none of the keywords that `prepare` added."""
    if not isinstance(model, Prepares) or isinstance(guide, MaskGuide):
        return guide

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_call(lambda x: x.values if type(x) is DenseDesign else x, (args, kwargs))
        return guide(*args, **{key: value for key, value in kwargs.items() if value is not None})

    return call
