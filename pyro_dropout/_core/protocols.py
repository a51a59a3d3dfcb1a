"""What a model or a guide may offer to `fit` and `Posterior`, beyond being callable.

Each is optional. The library's models offer all that apply to them.
"""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from pyro_dropout._core.masks import MaskSite

#: The positional and the keyword arguments of one call of a model.
Call = tuple[tuple[Any, ...], dict[str, Any]]

#: The diagonal curvature of the loss in each parameter; L-BFGS scales its steps by it.
Curvature = dict[Tensor, Tensor | float]

#: From the keep probabilities, by site, to that curvature.
CurvatureAt = Callable[[Mapping[str, Tensor]], Curvature]


@runtime_checkable
class DeclaresMasks(Protocol):
    """A model whose masks are known before any call, and which takes a batch of their draws."""

    def mask_sites(self) -> list[MaskSite]: ...


@runtime_checkable
class Prepares(Protocol):
    """A model that checks and converts its arguments once, ahead of many calls."""

    def prepare(self, *args: Any, **kwargs: Any) -> Call: ...


@runtime_checkable
class Initializes(Protocol):
    """A model that starts from its data, given as its prepared arguments."""

    def initialize(self, *args: Any, **kwargs: Any) -> None: ...


@runtime_checkable
class HasCurvature(Protocol):
    """A model that, given its data, maps keep probabilities to the loss's curvature."""

    def curvature(self, *args: Any, **kwargs: Any) -> CurvatureAt: ...


@runtime_checkable
class CountsRows(Protocol):
    """A part that scales some rows up to a data set of `n_rows`, which `fit` sets."""

    n_rows: int | None


@runtime_checkable
class WarmsUp(Protocol):
    """A model whose units would be dropped before they learn, but for so many steps of warm-up.

    The sites in `warmed_early` have the cube root of the others' weight.
    """

    warmup_steps: int
    warmed_early: tuple[str, ...]


@runtime_checkable
class Resets(Protocol):
    def reset_parameters(self) -> None: ...


@runtime_checkable
class HasRates(Protocol):
    """A guide that knows its keep probabilities, by site."""

    def keep_prob(self) -> dict[str, Tensor]: ...


def prepared(model: Any, args: Any, kwargs: Any) -> Call:
    return model.prepare(*args, **kwargs) if isinstance(model, Prepares) else (args, kwargs)
