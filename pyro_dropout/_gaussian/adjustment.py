"""The effects of columns that are always kept, adjusted for all that may confound them.

What a slab takes from a confounder, or a mask drops of it, would land on the treatment. So these
effects come from one more regression, in which nothing that may confound them is shrunk or dropped
(the double selection of Belloni, Chernozhukov & Hansen 2014).

Where such an effect differs from row to row, the one reported is that of a regression without its
curves and pairs. That averages over the rows in which the arms overlap (Angrist 1998), where an
average over all rows would extrapolate.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyro_dropout._gaussian.expansion import Expansion, array
from pyro_dropout._gaussian.prior import Blocks
from pyro_dropout._gaussian.sampled import Sampled
from pyro_dropout._gaussian.sampler import settled
from pyro_dropout._gaussian.screen import MIN_CORRELATION, MOST_KEPT
from pyro_dropout._gaussian.solve import Gaussian, inverse_root

#: All lines are adjusted for, if need be, where there are so many rows to a column.
_ROWS_PER_COLUMN = 3


class Adjusted(NamedTuple):
    """The Gaussian posterior of the a unmasked weights, for each of k outputs."""

    columns: np.ndarray  # (a,)
    mean: np.ndarray  # (k, a)
    #: (k, a) each: the mean and the scale of their effects, with their shapes averaged in.
    effect: np.ndarray
    scale: np.ndarray
    #: (k, p + 1, a): how all weights, and last the intercept, move with these.
    slopes: np.ndarray

    def shift(self, weights: np.ndarray) -> np.ndarray:
        """Return what brings weights ``(p, k)`` and their intercept into line with these."""
        return np.einsum("kpa,ka->pk", self.slopes, self.mean - weights[self.columns].T)

    def applied(self, sampled: Sampled) -> Sampled:
        """Return the posterior with these effects in their places, for findings."""
        effect, scale = sampled.effect.copy(), sampled.effect_scale.copy()
        effect[self.columns], scale[self.columns] = self.effect.T, self.scale.T
        return replace(sampled, effect=effect, effect_scale=scale)


def adjust(expansion: Expansion, blocks: Blocks, sampled: Sampled) -> Adjusted:
    unmasked, n_rows = blocks.columns(), expansion.outcome.weight.sum()
    columns = blocks.columns(_confounders(expansion, blocks, sampled.keep_prob))
    needed = (sampled.mean[:-1] ** 2).max(1)  # By columns that cancel.
    is_shape = np.isin(blocks.groups, blocks.hints.of_unmasked)
    wide = np.maximum(blocks.variance, 100 * needed).clip(min=1.0)
    blocks = replace(blocks, variance=np.where(is_shape, blocks.variance, wide))
    expansion = expansion if expansion.latent else settled(expansion, blocks, columns)
    quadratic, own = expansion.quadratic(columns), np.searchsorted(columns, unmasked)
    gaussian = Gaussian(quadratic, blocks.variance[columns])
    dof, least = n_rows - expansion.has_bias - gaussian.dof, expansion.outcome.least_noise
    if least is not None and dof.min() > 2:
        explained = gaussian.mean * (quadratic.score + gaussian.mean / gaussian.variance)
        noise = np.maximum((quadratic.total - explained.sum(1)) / (dof - 2), least)
        gaussian = Gaussian(quadratic.over(noise), gaussian.variance)
    mean, cov = gaussian.mean[:, own], gaussian.cov[:, :, own]
    slopes = np.zeros((len(mean), len(sampled.mean), len(own)))
    slopes[:, columns] = cov @ np.linalg.pinv(cov[:, own], hermitian=True)
    slopes[:, unmasked] = np.eye(len(own))
    slopes[:, -1] = -np.einsum("kc,kca->ka", quadratic.centre, slopes[:, columns])
    effect, scale = _averaged(gaussian, own, is_shape[columns])
    mean, effect = (part - expansion.outcome.is_softmax * part.mean(0) for part in (mean, effect))
    return Adjusted(unmasked, mean, effect, scale, slopes)


def _averaged(gaussian: Gaussian, own: np.ndarray, is_shape: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the mean and the scale of some weights, once the shapes are regressed on the rest."""
    information, rest = gaussian.quadratic.information, np.flatnonzero(~is_shape)
    sums = np.tile(np.eye(len(is_shape))[own], (len(information), 1, 1))
    for total, whole in zip(sums, information, strict=True) if is_shape.any() else ():
        root = inverse_root(whole[rest][:, rest], 1 / gaussian.variance[rest])
        total[:, is_shape] = root[:, np.searchsorted(rest, own)].T @ root @ whole[rest][:, is_shape]
    var = np.einsum("kac,kac->ka", sums @ gaussian.cov, sums)
    return np.einsum("kac,kc->ka", sums, gaussian.mean), var**0.5


def _confounders(expansion: Expansion, blocks: Blocks, keep_prob: np.ndarray) -> np.ndarray:
    """Return the masks that predict the outcome or an unmasked column, as far as the rows allow."""
    unmasked, weight = blocks.columns(), expansion.tensor(expansion.outcome.weight)
    norms, n_rows = (
        array(expansion.x.column_squares(weight))[:, 0] ** 0.5 + 1e-150,
        float(weight.sum()),
    )
    products = array(expansion.x.cross_products(expansion.tensor(unmasked), weight))
    correlations = products / norms[unmasked] / norms[:, None]
    closeness = np.zeros(len(keep_prob) + 1)
    np.maximum.at(closeness, blocks.groups, abs(correlations).max(1))
    closeness[blocks.hints.of_unmasked] = 0
    by_chance = (2 * np.log(max(len(norms), 2)) / n_rows) ** 0.5
    claim = np.maximum(2 * keep_prob, closeness[:-1] / min(by_chance, MIN_CORRELATION))
    # Many weak confounders show only in their sum.
    is_weak = np.append(claim <= 1, False) & (np.arange(len(closeness)) < blocks.n_lines)
    squares = n_rows * correlations[is_weak[blocks.groups]] ** 2
    if _ROWS_PER_COLUMN * blocks.width <= n_rows and squares.sum(0).max() > len(squares):
        claim[is_weak[:-1]] = 1 + 1e-9
    order = np.lexsort((-claim, keep_prob <= 0.5))[: np.count_nonzero(claim > 1)]
    room = min(n_rows / 2 - len(unmasked), 2 * MOST_KEPT)
    order = order[blocks.sizes[order] <= room]
    return order[np.cumsum(blocks.sizes[order]) <= room]
