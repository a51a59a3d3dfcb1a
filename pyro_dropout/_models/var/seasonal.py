"""A trend and seasons for each series, under masks of their own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyro_dropout._core.masks import penalise
from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._core.protocols import Curvature, CurvatureAt
from pyro_dropout._data.design import DenseDesign, Design
from pyro_dropout._layers.linear import MaskedLinear
from pyro_dropout._layers.priors import slab_floor
from pyro_dropout._models.var.model import VAR

Layout = tuple[np.ndarray, np.ndarray]

#: The prior standard deviation of the log of a term's size, which may dwarf the shocks.
SIZE_SPREAD = 5.0

#: The prior keep probabilities. A slight trend is hard to tell from none, and costs most far ahead.
SEASON_PRIOR, TREND_PRIOR = 0.5, 0.1


class TermLinear(MaskedLinear):
    """A `MaskedLinear` from a trend and seasons' sines and cosines to the series.

    Each series has one mask on its trend and one on each whole season. A kept weight of harmonic k
    has the prior variance ``floor^2 / k + size^2 / k^power``, with the size and the power learned
    for each mask. A sine and its cosine share it, so that no month is special.
    """

    removed: Tensor
    offered: Tensor
    cycles: Tensor

    def __init__(
        self, removed: np.ndarray, offered: np.ndarray, layout: Layout, occam: bool, keep: Any
    ) -> None:
        groups, cycles = layout
        options: Any = {"bias": False, "groups": groups, "per_weight": True, "prior_keep": keep}
        super().__init__("z_terms", len(removed), removed.shape[1], occam, **options)
        buffers = {"removed": removed, "offered": offered, "cycles": cycles.clip(min=1)[:, None]}
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64), persistent=False)
        if occam:
            self.log_size = nn.Parameter(torch.zeros(self.prior.shape))
            self.power = nn.Parameter(torch.ones(self.prior.shape))

    def reset_parameters(self) -> None:
        """Start from what was removed, which the layer then puts back exactly."""
        super().reset_parameters()
        assign(self.weight, self.removed)
        if self.occam:
            assign(self.log_size, 0.5 * (self.removed_squares() + 0.01).log())
            assign(self.power, 1.0)

    def removed_squares(self) -> Tensor:
        """Return the mean square of what was removed, in the mask's shape."""
        return self.by_mask(self.removed.square())

    def mask_per_input(self, mask: Tensor) -> Tensor:
        return super().mask_per_input(mask * self.offered)

    def prior_variance(
        self, inputs: Design, noise_scale: Tensor | float, sample_weight: Tensor | None, **_: Any
    ) -> Tensor:
        variance, cost = self.slab_variance(noise_scale, self.n_rows or len(inputs))
        penalise("z_terms_hyperprior", cost, hyperprior=True)
        return variance

    def slab_variance(self, noise_scale: Tensor | float, n_rows: int) -> tuple[Tensor, Tensor]:
        """Return tau^2, shaped like `weight`, and minus the log of its own prior."""
        log_size, power = self.param("log_size"), self.param("power")
        cost = (log_size / SIZE_SPREAD).square().sum() + (power - 1).square().sum()
        # Twice the lags' floor: at theirs, chance alone would give many series a weak season.
        floor = 2 * slab_floor(noise_scale, n_rows, 1.0)
        free = 2 * self.groups.spread(log_size) - self.groups.spread(power) * self.cycles.log()
        return floor**2 / self.cycles + free.exp(), 0.5 * cost

    def curvature(
        self, keep_prob: Tensor, squares: Tensor, n_rows: float, information: Tensor | float
    ) -> Curvature:
        curvature = super().curvature(keep_prob, squares, n_rows, information)
        if self.occam:
            keep = self.mask_per_input(keep_prob)
            curvature[self.log_size] = 2 * self.by_mask(keep) + SIZE_SPREAD**-2
            curvature[self.power] = 0.5 * self.by_mask(keep * self.cycles.log().square()) + 1
        return curvature

    def by_mask(self, values: Tensor) -> Tensor:
        """Sum ``(..., terms, series)`` over each mask's terms."""
        total = values.new_zeros(*values.shape[:-2], *self.prior.shape)
        return total.index_add(-2, self.groups.index, values)


class SeasonalVAR(VAR):
    """A `VAR` whose series may each have a trend and seasons.

    ::

        z_terms ~ Bernoulli(pi_terms)                                       site "z_terms"
        y_t = b + (z_terms * S) @ d_t + sum_k (z_k * A_k) @ u_{t-k} + B @ exog_t + shock_t

    The terms d_t follow `exog` in the columns of x. The lags read u_t = y_t - P @ d_t, where P is
    a first estimate of S, so that one series' past cannot stand in for another's season. The
    outcome is u_t too, and the predictor subtracts P @ d_t to match.

    Parameters
    ----------
    removed : array, shape (n_terms, n_series)
        P.
    offered : array of bool, shape (1 + n_seasons, n_series)
        Which series may have a trend, and which each season.
    layout : two arrays, shape (n_terms,)
        Each term's row in `offered`, and the number of times that it repeats within its season.
    **arguments
        Those of `VAR`.
    """

    def __init__(
        self, removed: np.ndarray, offered: np.ndarray, layout: Layout, **arguments: Any
    ) -> None:
        super().__init__(**arguments)
        keep = np.full(offered.shape, SEASON_PRIOR)
        keep[0] = TREND_PRIOR
        if self.linear.prior.keeps_all:
            keep[:] = 1
        self.terms = TermLinear(removed, offered, layout, self.occam, keep)
        self.n_features += self.terms.n_in

    def predictor(self, x: Design, sample_weight: Tensor | None) -> Moments:
        lagged, terms = self._split(x)
        f = super().predictor(lagged, sample_weight)
        added = self.terms(terms, noise_scale=self.likelihood.scales())
        return f + added.shift(-terms.times(self.terms.removed))

    def initialize(self, x: Design, y: Tensor, **rows: Any) -> None:
        super().initialize(self._split(x)[0], y, **rows)

    def curvature(self, x: Design, y: Tensor, **rows: Any) -> CurvatureAt:
        lagged, terms = self._split(x)
        of_lags = super().curvature(lagged, y, **rows)
        sums = self._sums(terms, rows.get("sample_weight"))

        def at(keep_prob: Mapping[str, Tensor]) -> Curvature:
            of_terms = self.terms.curvature(
                keep_prob["z_terms"], *sums, self.likelihood.information()
            )
            return {**of_lags(keep_prob), **of_terms}

        return at

    def _split(self, x: Any) -> tuple[Design, Design]:
        width = self.linear.n_in
        return DenseDesign(x.values[:, :width]), DenseDesign(x.values[:, width:])
