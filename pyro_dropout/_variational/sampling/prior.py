"""The priors under which the masks are sampled."""

from typing import Any

import numpy as np
from scipy.special import betaln, logsumexp

from pyro_dropout._core.linear_algebra import is_positive_definite
from pyro_dropout._layers.priors import MAX_SLAB_SCALE
from pyro_dropout._variational.sampling.state import Regression

#: A learned slab is at least this many standard errors of one weight wide. At 2, a column of pure
#: noise in a small table has a keep probability near 0.4.
FLOOR = 4.0

#: Beyond so many squared standard errors rounding would decide between models: first where some
#: columns depend on others, and then where none do.
_CEILINGS = 1e6, 1e9

_STEP = 0.3

#: The prior probability that any share of the masks may be kept, and not just a few.
_MANY = 0.05

#: An effect moves in one step only between masks of up to so many columns.
_MOVED_SIZE = 8


def fixed(
    information: np.ndarray, score: np.ndarray, starts: np.ndarray, log_odds: Any
) -> Regression:
    """Return the regression with known noise, in which nothing but masks and weights is sampled."""
    none = np.zeros(len(score)), 0.0, starts, np.ascontiguousarray(log_odds, dtype=float)
    slabs = np.full(score.shape[1], -1), np.ones(1), np.zeros(1)
    no = np.zeros(len(starts) - 1, dtype=bool)
    masks = no, np.zeros(1), np.diff(starts) <= _MOVED_SIZE, no
    return Regression(information, score, *none, *masks, *slabs, 1.0)


def ceiling(regression: Regression) -> float:
    """Return the widest slab that rounding allows, in squared standard errors."""
    products = regression.information[0]
    reduced = products - np.diag(products.diagonal()) / _CEILINGS[0]
    return _CEILINGS[is_positive_definite(reduced)]


def with_slabs(regression: Regression, slab: np.ndarray, error_var: float) -> Regression:
    """Sample the variance of each slab, under a density that falls as variance ** -1.5.

    `error_var` is the squared standard error of a weight that stands alone.
    """
    floor, top = FLOOR**2 * error_var, ceiling(regression) * error_var
    if not regression.dof:  # Separation would widen it without end.
        top = min(top, max(MAX_SLAB_SCALE**2, floor))
    grid = floor * np.exp(np.arange(0, np.log(top / floor) + _STEP / 2, _STEP))
    return regression._replace(slab=slab, grid=grid, grid_prior=-0.5 * np.log(grid))


def with_sparsity(regression: Regression, outside: np.ndarray, counted: Any = True) -> Regression:
    """Integrate over a keep probability that is Beta(1, masks / 4), or less likely Beta(1, 2).

    Among near-copies the data cannot tell one effect from several, and the prior must lean to few.
    The second part lets the data overrule that, unless the chains have no room for all masks. Those
    that are not sampled count by their keep probabilities, `outside`. Those that are not `counted`
    keep their own odds.
    """
    counted = regression.counted | counted
    n_masks, kept = counted.sum() + len(outside), np.arange(counted.sum() + 1) + outside.sum()
    many = 0.0 if len(outside) else _MANY
    lean, share = np.array([[max(2, n_masks / 4)], [2]]), np.array([[1 - many], [many]])
    log_prior = logsumexp(betaln(1 + kept, lean + n_masks - kept), 0, b=share * lean)
    return regression._replace(
        log_odds=regression.log_odds * ~counted, counted=counted, count_odds=np.diff(log_prior)
    )


def with_noise(regression: Regression, total: np.ndarray, dof: float) -> Regression:
    """Integrate over the noise, under the prior 1 / variance, if the rows can tell its variance."""
    return regression._replace(total=total, dof=float(dof)) if dof > 3 else regression
