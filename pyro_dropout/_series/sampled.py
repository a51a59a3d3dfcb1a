"""What the chains of a VAR's equations leave behind."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._gaussian.prior import FLOOR
from pyro_dropout._models.var import VAR
from pyro_dropout._models.var.seasonal import SeasonalVAR
from pyro_dropout._series.dynamics import Dynamics, long_run_growth

CHAINS = 4

#: The prior rules out systems that grow so much faster a step than a unit root, or than most draws.
RUNAWAY = 1.03


def with_the_engines_floor(model: VAR) -> None:
    """Give the model the narrowest slab that the chains will have.

    The prior's share of edges is learned with the guide. Under a narrower slab it would count
    chance as tiny edges, and hand the chains too many.
    """
    model.linear.cross_floor = FLOOR


@dataclass(frozen=True)
class SampledVAR:
    """Joint draws, chain after chain. The inputs and the masks are those of `Equations`.

    The last three arrays hold the kept weights, ``(draws, series * inputs)``, by compressed rows.
    """

    keep: np.ndarray  # (masks, series)
    mean: np.ndarray  # (inputs + 1, series), with the intercepts last
    bias: np.ndarray  # (draws, series)
    weights: np.ndarray
    columns: np.ndarray
    starts: np.ndarray

    def keep_prob(self, model: VAR) -> dict[str, Tensor]:
        keep = torch.tensor(self.keep)
        return {"z": model.linear.by_lag(keep), "z_terms": keep[model.lags * model.n_series :]}

    def mean_sites(self, model: VAR) -> dict[str, Tensor]:
        """Return the values at the model's sites, and a "bias", that give the mean prediction."""
        return _sites(model, self.mean[None, :-1], self.mean[None, -1])

    def sites(self, model: VAR, count: int) -> dict[str, Tensor]:
        """Return the same for so many draws, which are spread evenly along the chains."""
        stored = len(self.bias)
        at = (np.arange(count) * stored + int(torch.randint(stored, ()))) // count
        weights = self._stored()[at].toarray().reshape(count, model.n_series, -1)
        return _sites(model, weights.swapaxes(1, 2), self.bias[at])

    def predictor(self, model: VAR, x: Tensor) -> Moments:
        """Return the mean and the variance of the model's predictor."""

        def at(sites: dict[str, Tensor]) -> Tensor:
            sites = {name: site.to(x) for name, site in sites.items()}
            return Dynamics.at(model, sites, x.new_ones(model.n_series)).step(x)

        mean = at(self.mean_sites(model))[0]
        squares = [(at(self.sites(model, CHAINS)) - mean).square().mean(0) for _ in range(16)]
        return Moments(mean, torch.stack(squares).mean(0))

    def edges(self, lags: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability ``[target, source]`` of any lag, and its range over the chains.

        The lags' own probabilities are more precise than a count of draws. So the draws only say
        how much their sum counts twice.
        """
        size, (draw, target, column, _) = self.bias.shape[1], self._lagged(lags)
        cells = draw, target * size + column % size
        counts = sparse.coo_array((np.ones(len(draw)), cells), (len(self.bias), size**2)).tocsr()
        chains = np.eye(CHAINS).repeat(len(self.bias) // CHAINS, 1) * CHAINS / len(self.bias)
        shares = (chains @ counts.sign()).reshape(CHAINS, size, size)
        twice = counts.mean(0).reshape(size, size) - shares.mean(0)
        keep = self.keep[: lags * size].reshape(lags, size, size).swapaxes(1, 2)
        is_sure = shares.mean(0) > 0.5  # Then the count is the more precise.
        prob = np.where(is_sure, shares.mean(0), keep.sum(0) - twice)
        return prob.clip(keep.max(0), keep.sum(0).clip(max=1)), np.ptp(shares, axis=0)

    def without_runaways(self, lags: int) -> "SampledVAR":
        """Repeat the draw before each one that explodes, as a chain does that refuses a move.

        No equation sees that alone. Between near-copies, say, the rows leave weights free to
        cancel, and one such draw would swamp the mean of a long forecast.
        """
        growth = long_run_growth(*self._lagged(lags), (lags, *self.bias.shape))
        tame = np.flatnonzero(growth <= RUNAWAY * max(np.median(growth), 1))
        at = tame[(np.searchsorted(tame, np.arange(len(growth)), "right") - 1).clip(min=0)]
        rows = self._stored()[at]
        return SampledVAR(self.keep, self.mean, self.bias[at], rows.data, rows.indices, rows.indptr)

    def _lagged(self, lags: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the draw, the target, the input and the value of each kept weight of a lag."""
        stored = self._stored().tocoo()
        target, column = np.divmod(stored.col, len(self.mean) - 1)
        is_lag = column < lags * self.bias.shape[1]
        return stored.row[is_lag], target[is_lag], column[is_lag], stored.data[is_lag]

    def _stored(self) -> sparse.csr_array:
        shape = len(self.bias), self.mean[:-1].size
        stored = sparse.csr_array((self.weights, self.columns, self.starts), shape)
        stored.check_format()  # A damaged file must not lead outside the arrays.
        return stored


def _sites(model: VAR, weights: np.ndarray, bias: np.ndarray) -> dict[str, Tensor]:
    device = next(model.parameters()).device
    lagged, terms = torch.tensor(weights, device=device).tensor_split([model.linear.n_in], 1)
    sites = {"z": model.linear.by_lag(lagged) != 0, "z_weight": lagged}
    if isinstance(model, SeasonalVAR):
        sites |= {"z_terms": model.terms.by_mask(terms.abs()) != 0, "z_terms_weight": terms}
    return {name: own.double().cpu() for name, own in sites.items()} | {"bias": torch.tensor(bias)}
