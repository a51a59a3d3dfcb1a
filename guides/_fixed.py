"""Standard dropout."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pyro_dropout._core.masks import MaskSite
from pyro_dropout.guides._base import MaskGuide
from pyro_dropout.guides._rates import as_keep_prob


class FixedGuide(MaskGuide):
    """q(z_j = 1) is a constant (Maeda, section 2).

    With ``occam=False``, 0.5 is standard dropout and 1.0 is maximum likelihood.

    Parameters
    ----------
    model : callable
    keep_prob : float, array in the mask's shape, or dict of those by site
    **options
        As for `MaskGuide`.

    Examples
    --------
    >>> from pyro_dropout import GLM
    >>> FixedGuide(GLM(2), keep_prob=0.8).keep_prob()
    {'z': tensor([0.8000, 0.8000])}
    """

    def __init__(self, model: Callable[..., Any], keep_prob: Any = 0.5, **options: Any) -> None:
        super().__init__(model, init_keep_prob=keep_prob, **options)

    def site_keep_prob(self, site: MaskSite) -> Tensor:
        return as_keep_prob("keep_prob", self.init_keep_prob, site, site.shape)
