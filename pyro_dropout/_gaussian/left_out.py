"""Each row's predictor as the other rows give it, and the one rule that weighs fits by that.

Nothing is refitted. Without a row, its predictor has some variance v, and its mean lies back by v
times the row's slope. Under Normal noise that is exact, and else it is one of Newton's steps.
A row leaves with its whole weight: any that stayed would reward the fit that passes through it.
"""

import numpy as np
import scipy.linalg
import torch
from scipy.special import softmax

from pyro_dropout._data.design import Design, as_tensor
from pyro_dropout._gaussian.expansion import Outcome, Point, array
from pyro_dropout._gaussian.solve import inverse_root

#: The Hessian of all weights is formed where that takes at most so many operations.
_MOST_EXACT = 6e8

#: The most steps towards a fixed point that take no pass over X.
_SETTLING = 50

_Pair = tuple[np.ndarray, np.ndarray]

#: Shares, evenly spaced under Jeffreys' prior.
_SHARES = np.sin((np.arange(64) + 0.5) / 64 * np.pi / 2) ** 2


def share_of(own: np.ndarray, other: np.ndarray, weight: np.ndarray) -> float:
    """Return a fit's share in a mixture with another, given their left-out log-densities.

    It is the posterior mean. A share of less than one row counts as none.
    """
    top = np.maximum(own, other)
    own, other = np.exp(own - top), np.exp(other - top)
    scores = [weight @ np.log(each * own + (1 - each) * other) for each in _SHARES]
    share = softmax(scores) @ _SHARES
    return float(round(share) if min(share, 1 - share) * max(weight.sum(), 20) < 1 else share)


def divided(outcome: Outcome, point: Point, rest: np.ndarray) -> Point:
    """Divide each row's own likelihood out of the Gaussian predictor that a posterior gives it.

    The part `rest` of its variance is from independent weights, on which no one row bears much.
    """
    leaving, joint = outcome.weight[:, None], point.var - rest
    slope, curvature = (leaving * part for part in outcome.derivatives(point))
    # Doubt about the masks can make a row's variance exceed its noise, as no Gaussian's does.
    var = rest + joint / (1 - curvature / (1 + curvature * rest) * joint).clip(min=0.02)
    return Point(point.mean - slope * var, var)


class Mode:
    """A penalised fit's rows. `prior` has its weights' precisions, and last the intercept's."""

    def __init__(self, x: Design, outcome: Outcome, mean: np.ndarray, prior: np.ndarray) -> None:
        self.x, self.outcome, self.mean, self.prior = x, outcome, mean, prior
        self.slope, self.curvature = outcome.derivatives(Point(mean, 0 * mean))
        self.weight = outcome.weight[:, None]

    def left_out(self, information: np.ndarray, is_orthogonal: bool) -> tuple[np.ndarray, Point]:
        """Return each weight's information, from a guess at it, and the rows' predictors."""
        is_normal, k = self.outcome.least_noise is not None, self.mean.shape[1]
        improved = self._among_orthogonal if is_orthogonal else self._among_independent
        for _ in range((1 if is_normal else 3) if is_orthogonal else 2):
            information, var = improved(
                information, self.times_squares(1 / (self.prior + information))
            )
        is_small = len(self.x) * (k * len(information)) ** 2 <= _MOST_EXACT
        if is_small and is_orthogonal and not is_normal:
            return information, self._exactly()
        return information, Point(self.mean - self.weight * self.slope * var, var)

    def _among_orthogonal(self, information: np.ndarray, var: np.ndarray) -> _Pair:
        """The other rows act as if they had one common curvature: that which gives them as much
        leverage as their own do (after Opper & Winther 2001)."""
        alike = self.weight * information[-1] / self.weight.sum() * var
        var = var / (1 - alike).clip(min=1e-7)
        own, alike = (part.mean(0).clip(1e-99, 1 - 1e-7) for part in (self._leverage(var), alike))
        return information * (own / (1 - own) * (1 - alike) / alike).clip(1e-3, 1e3), var

    def _among_independent(self, information: np.ndarray, var: np.ndarray) -> _Pair:
        """A row informs each weight as far as the other weights' doubt lets it."""
        rows = self._leverage(var) / var
        squares = array(self.x.transpose_times(as_tensor(rows).to(self.x.device), squared=True))
        sizes = np.vstack([squares.clip(min=0), rows.sum(0)])
        # The common factor of all variances settles slowly, but needs no pass over X.
        before, new, information = (sizes / (self.prior + information)).sum(0), var, sizes
        for _ in range(_SETTLING):
            old, new = new, var * (sizes / (self.prior + information)).sum(0) / before
            information = sizes * (self._leverage(new) / new).sum(0) / sizes[-1]
            if np.allclose(new[0], old[0], 1e-3, 0):
                break
        return information, new

    def times_squares(self, var: np.ndarray) -> np.ndarray:
        return array(self.x.squares_times(as_tensor(var[:-1]).to(self.x.device))).clip(0) + var[-1]

    def _leverage(self, var: np.ndarray) -> np.ndarray:
        """Return the share of the variance `var` that each row takes from its own predictor."""
        var, k = self.weight * var, var.shape[1]
        if not self.outcome.is_softmax:
            return self.curvature * var / (1 + self.curvature * var)
        # A row between two classes settles one difference, and not two logits.
        left = (prob := softmax(self.mean, 1)) / (1 + var * prob)
        return var * left * (1 - left / left.sum(1, keepdims=True)) * k / (k - 1)

    def _exactly(self) -> Point:
        x = array(self.x.columns(torch.arange(self.x.shape[1], device=self.x.device)))
        x, (n_rows, k) = np.pad(x, ((0, 0), (0, 1)), constant_values=1), self.mean.shape
        # A row's Hessian is diag(own) - shared shared'.
        shared = softmax(self.mean, 1) * self.outcome.is_softmax
        own = shared if self.outcome.is_softmax else self.curvature
        whole = scipy.linalg.block_diag(*(x.T * rows @ x for rows in (self.weight * own).T))
        if self.outcome.is_softmax:
            crossed = ((self.weight**0.5 * shared)[..., None] * x[:, None]).reshape(n_rows, -1)
            whole -= crossed.T @ crossed
        prior = np.broadcast_to(self.prior, (x.shape[1], k)).T.ravel().clip(min=1e-8)
        roots = np.stack([x @ part.T for part in np.hsplit(inverse_root(whole, prior), k)], 1)
        cov, leaving = roots @ roots.swapaxes(1, 2), self.weight[..., None]
        hessian = leaving * (own[..., None] * np.eye(k) - shared[..., None] * shared[:, None])
        cov = np.linalg.solve(np.eye(k) - cov @ hessian, cov)
        step = (cov @ (leaving * self.slope[..., None]))[..., 0]
        return Point(self.mean - step, cov.diagonal(0, 1, 2).clip(min=0))
