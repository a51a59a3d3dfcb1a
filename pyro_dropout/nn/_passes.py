"""Running a user's network with masked weights, and with no change to its code or its modules."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from pyro_dropout.nn._law import MaskedWeight
from pyro_dropout.nn._survey import PRODUCTS

#: What stands for a weight: its mean; one draw; or that, but for a draw of each row's output
#: where a linear layer is given rows.
Way = Literal["mean", "weights", "outputs"]

#: These look at a tensor's type or shape, and not at its values.
_BLIND = {"to", "type_as", "view_as", "expand_as", "zeros_like", "ones_like", "empty_like"}

_in_pass = ContextVar("in_pass", default=False)


class Pass(TorchFunctionMode):
    """One call of a network, in which each operation that is given theta gets the masked weight.

    So a weight is masked wherever it is used, and layers that share one share its masks.

    Attributes
    ----------
    read : set of int
        The positions of the weights that went to something other than a layer's product.
    """

    def __init__(self, weights: Sequence[MaskedWeight], way: Way) -> None:
        super().__init__()
        self.weights, self.way = weights, way
        self.places = {id(weight.stored): place for place, weight in enumerate(weights)}
        self.values: dict[int, Tensor] = {}
        self.read: set[int] = set()
        self.has_grad = torch.is_grad_enabled()

    def run(self, net: nn.Module, args: Any, kwargs: Any) -> Any:
        token = _in_pass.set(True)
        try:
            with self:
                return net(*args, **kwargs)
        finally:
            _in_pass.reset(token)

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if call is functional.linear and len(args) == 3 and id(args[0]) not in self.places:
            x, theta, bias = args
            weight = self.weights[self.places[id(theta)]] if id(theta) in self.places else None
            if weight and weight.takes(x):
                if self.way == "outputs" and x.dim() == 2:
                    return weight.draw_rows(x, bias)
                if self.way == "mean":  # The mask's slope then needs none in the weights.
                    return call(x * weight.mask.to(x.dtype), theta, bias)
        met: list[int] = []
        options = {key: self._swap(value, met) for key, value in (kwargs or {}).items()}
        result = call(*self._swap(args, met), **options)
        if met and _uses_values(call, result):
            self.read.update(met)
        return result

    def _swap(self, value: Any, met: list[int]) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._swap(item, met) for item in value)
        if (place := self.places.get(id(value))) is None:
            return value
        met.append(place)
        if place not in self.values:
            # The first use may lie under no_grad, and a later one outside it.
            with torch.set_grad_enabled(self.has_grad):
                weight = self.weights[place]
                value = weight.mean() if self.way == "mean" else weight.draw()
                self.values[place] = weight.like_stored(value)
        return self.values[place]


def _uses_values(function: Any, result: Any) -> bool:
    name = getattr(function, "__name__", "")
    results = result if isinstance(result, tuple) else (result,)
    is_blind = name in _BLIND or name in PRODUCTS or name.startswith("new_")
    return not is_blind and any(isinstance(item, Tensor) for item in results)


def refuse_saving(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError("This would save the weights without their masks. Save pruned() instead.")


def refuse_outside_pass(layer: nn.Module, inputs: Any) -> None:
    """A hook for each masked layer: theta without its masks would give a wrong answer."""
    if not _in_pass.get():
        raise RuntimeError(
            f"{layer} was called outside its MaskedModule, where it has no masks. Call the "
            "MaskedModule itself, or take a plain copy with pruned(). Gradient checkpointing "
            "calls layers in this way, and is not supported."
        )
