"""The effects of columns that are always kept, adjusted for all that may confound them.

What a slab takes from a confounder, or a mask drops of it, would land on the treatment. So these
effects come from one more regression, in which nothing that may confound them is shrunk or dropped
(the double selection of Belloni, Chernozhukov & Hansen 2014).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from pyro_dropout._variational.sampling.sampled import Sampled
from pyro_dropout._variational.sampling.screen import MIN_CORRELATION, MOST_KEPT, StandIns
from pyro_dropout._variational.sampling.working import Working


class Adjusted(NamedTuple):
    """The Gaussian posterior of the a unmasked weights, for each of k outputs."""

    columns: np.ndarray  # (a,)
    mean: np.ndarray  # (k, a)
    cov: np.ndarray  # (k, a, a)
    #: (k, p + 1, a): how all weights, and last the intercept, move with these.
    slopes: np.ndarray

    def shift(self, weights: np.ndarray) -> np.ndarray:
        """Return what brings weights ``(p, k)`` and their intercept into line with these."""
        return np.einsum("kpa,ka->pk", self.slopes, self.mean - weights[self.columns].T)

    def applied(self, sampled: Sampled) -> Sampled:
        """Return the posterior with these effects in their places, for findings."""
        effect, scale = sampled.effect.copy(), sampled.effect_scale.copy()
        effect[self.columns] = self.mean.T
        scale[self.columns] = np.einsum("kaa->ak", self.cov) ** 0.5
        return replace(sampled, effect=effect, effect_scale=scale)


def adjust(working: Working, stand_ins: StandIns, sampled: Sampled) -> Adjusted:
    unmasked = stand_ins.columns([-1])
    n_rows, a = float(working.row_weight.sum()), len(unmasked)
    columns = stand_ins.columns([-1, *_confounders(stand_ins, sampled.keep_prob, n_rows)])
    prior_var = working.prior_var[columns].clip(min=1.0)
    quadratic = working.settled(columns, prior_var).quadratic(columns)
    # In the prior's units the precision is at least 1, and rounding can be clipped.
    unit = prior_var**0.5
    values, vectors = np.linalg.eigh(quadratic.information * unit * unit[:, None])
    vectors, values = vectors * unit[:, None], values.clip(min=0)
    score = np.einsum("kab,ka->kb", vectors, quadratic.score)
    noise = np.ones((len(score), 1))
    dof = n_rows - (working.bias is not None) - (values / (1 + values)).sum(1, keepdims=True)
    if working.is_exact and dof.min() > 2:
        explained = score**2 * (2 + values) / (1 + values) ** 2
        error = quadratic.total[:, None] - explained.sum(1, keepdims=True)
        noise = np.maximum(error / (dof - 2), working.least_noise[:, None])
    cov = vectors / (1 + values / noise)[:, None] @ vectors[:, :a].swapaxes(1, 2)
    mean = np.einsum("kab,kb->ka", vectors[:, :a], score / (noise + values))
    if working.observation.likelihood.joint:
        mean -= mean.mean(0)
    slopes = np.zeros((len(score), len(working.weight) + 1, a))
    slopes[:, columns[a:]] = cov[:, a:] @ np.linalg.pinv(cov[:, :a], hermitian=True)
    slopes[:, unmasked] = np.eye(a)
    slopes[:, -1] = -np.einsum("kc,kca->ka", quadratic.centre, slopes[:, columns])
    return Adjusted(unmasked, mean, cov[:, :a], slopes)


def _confounders(stand_ins: StandIns, keep_prob: np.ndarray, n_rows: float) -> np.ndarray:
    """Return the masks that predict the outcome or an unmasked column, as far as the rows allow."""
    x, groups, norms = stand_ins.x, stand_ins.groups, stand_ins.norms
    unmasked = stand_ins.columns([-1])
    products = x.cross_products(torch.tensor(unmasked, device=x.device), stand_ins.row_weight)
    by_column = (abs(products.cpu().numpy()) / norms[unmasked]).max(1) / norms
    closeness = np.zeros(len(keep_prob) + 1)
    np.maximum.at(closeness, groups, by_column)
    by_chance = (2 * np.log(max(len(groups), 2)) / n_rows) ** 0.5
    claim = np.maximum(2 * keep_prob, closeness[:-1] / min(by_chance, MIN_CORRELATION))
    order = np.lexsort((-claim, keep_prob <= 0.5))[: np.count_nonzero(claim > 1)]
    room = min(n_rows / 2 - len(unmasked), 2 * MOST_KEPT)
    order = order[stand_ins.sizes(order) <= room]
    return order[np.cumsum(stand_ins.sizes(order)) <= room]
