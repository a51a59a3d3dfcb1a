"""Rates tied across the lags or the series of a vector autoregression."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pyro_dropout._core.checks import check_choice
from pyro_dropout._core.masks import MaskSite
from pyro_dropout.guides._base import MaskGuide


class VARGuide(MaskGuide):
    """q(z_ki = 1) is p_k, l_i or p_k * l_i, for lag k and series i (Maeda, section 7.2).

    With edge masks, i runs over the (target, source) pairs. The masks of hidden layers have one
    rate each.

    Parameters
    ----------
    model : callable
        A `VAR`, or any model whose mask "z" has the lags on its first axis.
    tie : {"lag", "series", "product"}
        One rate p_k for each lag, one rate l_i for each series, or their product.
    **options
        As for `MaskGuide`. With "product", `init_keep_prob` is where each factor starts.

    Examples
    --------
    >>> from pyro_dropout import VAR
    >>> [tuple(rate.shape) for rate in VARGuide(VAR(3, lags=4), tie="product").parameters()]
    [(4,), (3,)]
    """

    def __init__(self, model: Callable[..., Any], tie: str = "product", **options: Any) -> None:
        check_choice("tie", tie, ("lag", "series", "product"))
        self.tie = tie
        super().__init__(model, **options)

    def site_keep_prob(self, site: MaskSite) -> Tensor:
        if site.name != "z" and "z" in self.masks:
            return self.rate(site, site.shape)
        if len(site.shape) < 2:
            raise ValueError(
                f"VARGuide needs a mask shaped (lags, series); {site.name!r} is {site.shape}."
            )
        lags, *series = site.shape
        if self.tie == "series":
            return self.rate(site, tuple(series), f"{site.name}_series")
        by_lag = self.rate(site, (lags,), f"{site.name}_lag").reshape(lags, *[1] * len(series))
        if self.tie == "lag":
            return by_lag
        return by_lag * self.rate(site, tuple(series), f"{site.name}_series")
