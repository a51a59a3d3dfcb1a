"""Inputs that come in equal blocks: of lags, or of one network's units for each series."""

import torch
from torch import Tensor

from pyro_dropout._data.design import DenseDesign, Design


class LagDesign(DenseDesign):
    """Lagged series. The masks that it shares cover equal runs of leading columns."""

    def group_products(self, columns: Tensor, groups: Tensor, a: Tensor, b: Tensor) -> Tensor:
        # One product for each run spares the general method's (rows, inputs, outputs) array.
        runs = (int(groups.max()) + 1, -1)
        x = self.values[:, : len(columns)].unflatten(-1, runs).transpose(0, 1).to(a.dtype)
        return ((x @ a.unflatten(-2, runs)) * (x @ b.unflatten(-2, runs))).sum(-3)

    def _take(self, index: Tensor | slice) -> Design:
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
