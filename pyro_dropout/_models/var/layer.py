"""A VAR's first layer, and the inputs of all its layers, which come in equal blocks."""

from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.masks import penalise
from pyro_dropout._core.protocols import Curvature
from pyro_dropout._data.design import DenseDesign, Design
from pyro_dropout._layers.linear import MaskedLinear
from pyro_dropout._layers.priors import UNMASKED_SCALE, KeepPrior, slab_floor
from pyro_dropout._models.var.priors import LagKeepPrior, LagSlab


class LagLinear(MaskedLinear):
    """A `MaskedLinear` from (lag, source) and exogenous columns to (unit, target) columns.

    Unit 0 is the linear prediction. Further units start each target's network, under the same
    masks, so that a dropped source cannot reach the target by any route. The inherited slab
    serves those units only.
    """

    own: Tensor

    #: The slab of another series' lag is at least so many standard errors wide, and an own lag's 2.
    cross_floor = 2.0

    def __init__(
        self,
        n_series: int,
        lags: int,
        mask: str,
        occam: bool,
        *,
        n_exog: int,
        n_hidden: int,
        bias: bool,
        prior_keep: Any,
    ) -> None:
        lagged = torch.arange(lags * n_series)
        groups = lagged // n_series if mask == "target" else lagged
        super().__init__(
            "z",
            len(lagged) + n_exog,
            n_series * (1 + n_hidden),
            occam,
            bias=bias,
            groups=torch.cat([groups, torch.full((n_exog,), -1)]),
            per_weight=mask != "source",
        )
        self.n_series, self.lags, self.mask, self.n_hidden = n_series, lags, mask, n_hidden
        shape = (lags, n_series, n_series) if mask == "edge" else (lags, n_series)
        if occam and prior_keep is None:
            self.prior = LagKeepPrior("z", shape)  # type: ignore[assignment]
        else:
            self.prior = KeepPrior("z", shape, 0.5 if prior_keep is None else prior_keep)
        if occam:
            self.lag_slab = LagSlab("z_slab", lags)
        self.register_buffer("own", torch.eye(n_series, dtype=torch.bool), persistent=False)

    def mask_per_input(self, mask: Tensor) -> Tensor:
        if self.mask == "source":
            return super().mask_per_input(mask.flatten(-2))
        if self.mask == "edge":
            mask = mask.mT.flatten(-3, -2)
        mask = super().mask_per_input(mask)
        return mask.tile(1 + self.n_hidden) if self.n_hidden else mask

    def by_lag(self, weights: Tensor) -> Tensor:
        """Lay the linear part of ``(..., n_in, n_out)`` out as ``(..., lags, target, source)``."""
        size = self.n_series
        return weights[..., : self.lags * size, :size].unflatten(-2, (self.lags, size)).mT

    def by_edge(self, mask: Tensor) -> Tensor:
        """Lay one mask of any kind, or its mean, out as ``(lags, target, source)``."""
        return self.by_lag(self.mask_per_input(mask).expand_as(self.weight))

    def prior_variance(
        self, inputs: Design, noise_scale: Tensor | float, sample_weight: Tensor | None, **_: Any
    ) -> Tensor:
        variance, cost = self.slab_variance(noise_scale, self.n_rows or len(inputs))
        penalise("z_slab_hyperprior", cost, hyperprior=True)
        return variance

    def slab_variance(self, noise_scale: Tensor | float, n_rows: int) -> tuple[Tensor, Tensor]:
        """Return tau^2, shaped like `weight`, and minus the log of its own prior."""
        # What is new in a source is its shock, whose scale is about 1, however far it wanders.
        floor = 0.0 if self.prior.keeps_all else slab_floor(noise_scale, n_rows, 1.0)
        free, cost = self.lag_slab()
        own, cross = free[..., None, None]
        own, cross = own + floor**2, cross + (floor * self.cross_floor / 2) ** 2
        variance = torch.where(self.own, own, cross).flatten(0, 1)
        if n_exog := self.n_in - len(variance):
            wide = variance.new_full((n_exog, self.n_series), UNMASKED_SCALE**2)
            variance = torch.cat([variance, wide])
        if self.n_hidden:
            units = self.slab.variance(slab_floor(1.0, n_rows, 1.0))
            units = units.expand(self.n_in, self.n_out - self.n_series)
            variance = torch.cat([variance, units], dim=-1)
        return variance, cost

    def curvature(
        self, keep_prob: Tensor, squares: Tensor, n_rows: float, information: Tensor | float
    ) -> Curvature:
        curvature = super().curvature(keep_prob, squares, n_rows, information)
        if not self.occam:
            return curvature
        keep = self.by_edge(keep_prob)
        own = keep.diagonal(dim1=-2, dim2=-1).sum(-1)
        n_kept = torch.stack([own, keep.sum((-2, -1)) - own])
        return {**curvature, **self.lag_slab.curvature(2 * n_kept)}


class LagDesign(DenseDesign):
    """Lagged series. The masks that it shares cover equal runs of leading columns."""

    def group_products(self, columns: Tensor, groups: Tensor, a: Tensor, b: Tensor) -> Tensor:
        # One product for each run spares the general method's (rows, inputs, outputs) array.
        runs = (int(groups.max()) + 1, -1)
        x = self.values[:, : len(columns)].unflatten(-1, runs).transpose(0, 1).to(a.dtype)
        return ((x @ a.unflatten(-2, runs)) * (x @ b.unflatten(-2, runs))).sum(-3)

    def rows(self, index: Tensor | slice) -> Design:
        return LagDesign(self.values[index])


class UnitDesign(DenseDesign):
    """The units of one network for each series, in columns ordered (unit, series).

    A layer sees one network's width. Its outputs, ordered likewise, read their own network only.
    """

    def __init__(self, values: Tensor, n_series: int) -> None:
        super().__init__(values.unflatten(-1, (-1, n_series)))
        self.shape = self.shape[:-1]

    def times(self, weights: Tensor) -> Tensor:
        return _by_series(self.values, weights)

    def squares_times(self, weights: Tensor) -> Tensor:
        return _by_series(self.squares, weights)


def _by_series(units: Tensor, weights: Tensor) -> Tensor:
    weights = weights.unflatten(-1, (-1, units.shape[-1]))
    if weights.shape[-2] == 1:
        return (units * weights.transpose(-3, -2)).sum(-2)
    return torch.einsum("...nhd,...hud->...nud", units, weights).flatten(-2)
