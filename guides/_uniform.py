"""Uniformly optimised rate."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pyro_dropout._core.masks import MaskSite
from pyro_dropout.guides._base import MaskGuide


class UORGuide(MaskGuide):
    """q(z_j = 1) = lambda, one learned rate for all masks (Maeda, section 5).

    Parameters
    ----------
    model : callable
    per_site : bool
        Learn one rate for each mask site, that is for each layer.
    **options
        As for `MaskGuide`.

    Examples
    --------
    >>> from pyro_dropout import GLM
    >>> [tuple(rate.shape) for rate in UORGuide(GLM(3)).parameters()]
    [()]
    """

    def __init__(
        self, model: Callable[..., Any], *, per_site: bool = False, **options: Any
    ) -> None:
        self.per_site = per_site
        super().__init__(model, **options)

    def site_keep_prob(self, site: MaskSite) -> Tensor:
        return self.rate(site, (), key=None if self.per_site else next(iter(self.masks)))
