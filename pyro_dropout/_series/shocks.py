"""The joint distribution of the shocks, from the errors of equations that were fitted apart.

Fitting it together with the masks lets a chance correlation between two shocks stand in for an
edge, and forecast worse on real series. So it comes second, with the equations held fixed.
"""

import math

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._series.links import Together
from pyro_dropout.likelihoods._shocks import Shocks, log_t_kernel

#: Rounds of expectation-maximisation for a Student t.
ROUNDS = 12


def correlate(apart: Shocks, y: Tensor, f: Moments, spent: Tensor | None) -> Shocks:
    """Return correlated shocks of the same family as `apart`.

    Without the Occam factor, `spent` is the number of coefficients in each equation, and the
    covariance is least squares' unbiased one. With it, the weights' variance in `f` does that
    job, and the correlations are shrunk towards 0.
    """
    shocks = Shocks(y.shape[1], correlated=True, heavy_tails=apart.heavy_tails).to(y)
    weight = apart.row_weights(y, f)
    for _ in range(ROUNDS if apart.heavy_tails else 1):
        shocks.set_matrix(_scale_matrix(y, f, weight[:, None], spent))
        if apart.heavy_tails:
            _choose_df(shocks, y, f)
            weight = shocks.row_weights(y, f)
    return shocks


def lean(shocks: Shocks, y: Tensor, f: Moments) -> Tensor:
    """Return how far each series' mean error lies from the centre that a t fits.

    Shocks are drawn evenly around the predictor, so it must be the mean: rare dips would otherwise
    add up to a rise. What chance explains is taken off, and that is all of a lone outlier's pull.
    """
    weight = shocks.row_weights(y, f)[:, None] * ~y.isnan()
    weight = weight * (~y.isnan()).sum(0) / weight.sum(0).clamp(min=1e-12)
    pulls = ((1 - weight) * (y - f.mean)).nan_to_num()
    real = 1 - pulls.square().sum(0) / pulls.sum(0).square().clamp(min=1e-30)
    return real.clamp(min=0) * pulls.sum(0) / (~y.isnan()).sum(0).clamp(min=1)


def together(shocks: Shocks, errors: np.ndarray) -> Together:
    """Return the errors' correlations as they are, but for a t's weights on the rows."""
    error = torch.tensor(errors)
    weight = shocks.row_weights(error, Moments(torch.zeros_like(error))).detach()
    seen = (~error.isnan()).to(error)
    return Together(_correlations(error, weight[:, None])[0].numpy(), (seen.T @ seen).numpy())


def _correlations(error: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return them pair by pair, over the rows where both are seen, and the mean squares."""
    seen, error = (~error.isnan()).to(error), error.nan_to_num() * weight.sqrt()
    matrix = error.T @ error / ((seen * weight).T @ seen).clamp(min=1e-12)
    spread = matrix.diag().sqrt().clamp(min=1e-12)
    correlation = (matrix / spread / spread[:, None]).fill_diagonal_(1)
    if not seen.all():  # Pairs from different rows need not make a valid matrix.
        values, vectors = torch.linalg.eigh(correlation)
        correlation = vectors * values.clamp(min=1e-6) @ vectors.T
        correlation = correlation / (correlation.diag() * correlation.diag()[:, None]).sqrt()
    return correlation, matrix.diag()


def _scale_matrix(y: Tensor, f: Moments, weight: Tensor, spent: Tensor | None) -> Tensor:
    seen = (~y.isnan()).to(y)
    count, (correlation, squares) = seen.sum(0), _correlations(y - f.mean, weight)
    doubt = (f.variance() * seen * weight).sum(0) / (seen * weight).sum(0).clamp(min=1e-12)
    spread = torch.where(count > 0, (squares + doubt).sqrt(), 1.0)
    if spent is not None:
        spread = spread * (count / (count - spent).clamp(min=1)).clamp(min=1).sqrt()
    else:
        correlation = (correlation * (1 - _shrinkage(correlation, seen))).fill_diagonal_(1)
    return correlation * spread * spread[:, None]


def _shrinkage(correlation: Tensor, seen: Tensor) -> float:
    """Return the share of the squared correlations that sampling error alone would explain."""
    pairs = (seen.T @ seen).fill_diagonal_(0)
    squares = correlation[pairs > 0].square()
    chance = ((1 - squares) ** 2 / pairs[pairs > 0]).sum() / squares.sum().clamp(min=1e-12)
    return float(chance.clamp(1 / len(seen), 1))  # Copies too must leave the matrix invertible.


def _choose_df(shocks: Shocks, y: Tensor, f: Moments) -> None:
    distance, count, _ = shocks.distances(y, f, shocks.root())
    best = -math.inf, 0.0
    for raw in torch.linspace(-7, 3, 41).tolist():
        assign(shocks.raw_df, raw)
        best = max(best, (float(log_t_kernel(distance, count, shocks.noise()[1]).sum()), raw))
    assign(shocks.raw_df, best[1])
