"""What the chains leave behind: the posterior of a linear model, with its joint draws."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._data.design import Design
from pyro_dropout._gaussian.expansion import Expansion, Point, array

#: The predictor's variance comes from at most so many draws, or fewer for many outputs.
_MOST_DRAWS = 256


@dataclass(frozen=True)
class Sampled:
    """A posterior over M masks, p columns and k outputs, of which m masks were sampled.

    The other masks, and their weights, are independent and as the variational fit left them.
    """

    groups: np.ndarray  # (p,): each column's mask, or -1
    keep_prob: np.ndarray  # (M,)
    effect: np.ndarray  # (p, k): a weight's mean if it is kept
    effect_scale: np.ndarray  # (p, k): its standard deviation, likewise
    keep_prob_se: np.ndarray  # (M,): the Monte Carlo error; NaN for a mask that was not sampled
    mean: np.ndarray  # (p + 1, k): each weight's mean, kept or not, and last the intercept's
    noise: np.ndarray  # (k,): the noise's scale, as a multiple of the likelihood's
    masks: np.ndarray  # (m,), rising
    z: np.ndarray  # (chains, draws, m)
    weights: np.ndarray  # (n_kept, k): of the columns kept in each draw, in turn
    bias: np.ndarray  # (chains * draws, k)

    @cached_property
    def columns(self) -> np.ndarray:
        """The sampled columns."""
        return np.flatnonzero((self.groups < 0) | np.isin(self.groups, self.masks))

    @property
    def varying(self) -> np.ndarray:
        """Those of them that some draw keeps."""
        return self._spread[0]

    @property
    def flat_z(self) -> np.ndarray:
        """The chains end to end."""
        return self.z.reshape(len(self.bias), len(self.masks))

    def centred(self) -> Self:
        """Set each class's effect against the average of all, which a softmax cannot see."""
        k, var = self.effect.shape[1], self.effect_scale**2
        # Each class's curvature was raised by k / (k - 1), to stand for this centring.
        var = ((k - 2) * var + var.mean(1, keepdims=True)) / (k - 1)
        effect = self.effect - self.effect.mean(1, keepdims=True)
        return replace(self, effect=effect, effect_scale=var**0.5)

    def lowered(self, step: np.ndarray) -> Self:
        """Take so much from each intercept."""
        mean = np.vstack([self.mean[:-1], self.mean[-1] - step])
        return replace(self, mean=mean, bias=self.bias - step)

    def as_reported(self, weights: np.ndarray) -> np.ndarray:
        """Give the unmasked weights in some draws the mean and the scale of their `effect`.

        The array is changed in place, and returned.
        """
        unmasked = self.groups < 0
        weights[:, unmasked] = self._adjusted(weights[:, unmasked], np.flatnonzero(unmasked))
        return weights

    @property
    def adjustment(self) -> np.ndarray:
        """The scale of what the unmasked weights' `effect` has in doubt beyond their draws."""
        drawn = self._dense[:, self.groups[self.columns] < 0].var(0)
        return (self.effect_scale[self.groups < 0] ** 2 - drawn).clip(min=0) ** 0.5

    def _adjusted(self, weights: np.ndarray, columns: np.ndarray) -> np.ndarray:
        own = self._dense[:, np.searchsorted(self.columns, columns)]
        standard = (weights - own.mean(0)) / own.std(0).clip(min=1e-300)
        return self.effect[columns] + self.effect_scale[columns] * standard

    def reported(self, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return all draws of some columns' weights, adjusted as by `as_reported`."""
        groups, inside = self.groups[columns], np.isin(columns, self.columns)
        masks, at = np.unique(groups[groups >= 0]), np.arange(len(self.bias))
        effect, scale = self.effect[columns], self.effect_scale[columns]
        draws = rng.normal(effect, scale, (len(at), *effect.shape))
        draws *= kept_columns(self.draw_masks(at, masks, rng), masks, groups)[..., None]
        draws[:, inside] = self._dense[:, np.searchsorted(self.columns, columns[inside])]
        draws[:, groups < 0] = self._adjusted(draws[:, groups < 0], columns[groups < 0])
        return draws

    def evenly(self, count: int) -> tuple[int, np.ndarray]:
        """Return a number of chains, and `count` positions that are spread evenly along them.

        Beyond the stored number a draw is repeated in place, so that ESS does not count it twice.
        """
        chains = next(n for n in range(len(self.z), 0, -1) if not count % n)
        along = np.arange(count // chains) * self.z.shape[1] // (count // chains)
        return chains, (np.arange(chains)[:, None] * self.z.shape[1] + along).ravel()

    def draw_masks(self, at: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return some distinct masks at these positions, shaped ``(len(at), len(masks))``."""
        z = rng.random((len(at), len(masks)), dtype=np.float32) < self.keep_prob[masks]
        inside = np.isin(masks, self.masks)
        z[:, inside] = self.flat_z[at[:, None], np.searchsorted(self.masks, masks[inside])]
        return z

    def draw(self, at: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return all masks, the masked weights ``(len(at), p, k)`` and the intercepts."""
        z = self.draw_masks(at, np.arange(len(self.keep_prob)), rng)
        weights = rng.normal(self.effect, self.effect_scale, (len(at), *self.effect.shape))
        weights *= np.column_stack([z, np.ones(len(at), dtype=bool)])[:, self.groups, None]
        weights[:, self.columns] = self._dense[at]
        return z, weights, self.bias[at]

    def spread(self, x: Design) -> Tensor:
        """Return a root of the predictor's covariance from the sampled weights, ``(n, r, k)``."""
        inputs = x.columns(torch.from_numpy(self.varying).to(x.device))
        root = torch.from_numpy(self._spread[1]).to(inputs)
        draws = torch.addmm(root[-1].flatten(), inputs, root[:-1].flatten(1))
        return draws.unflatten(1, root.shape[1:]).double()

    def point(self, expansion: Expansion) -> Point:
        """Return the predictor of the rows that were fitted, but for any latent effects."""
        width = len(self.varying) + self.bias.size // 4
        var = array(expansion.x.stack(lambda part: self.spread(part).square().sum(1), width))
        return Point(expansion.predictor(self.mean), var + expansion.variance_without(self.columns))

    def predictor(self, x: Design, *, covariance: bool, lean: Tensor | None = None) -> Moments:
        """Return the moments of ``x @ (z * w) + b``.

        With `lean`, ``(k, n, c + 1)``, a term is added that moves by so much with the `varying`
        weights and the intercept.
        """
        root, outside, mean = (
            torch.from_numpy(part).to(x.device) for part in (*self._spread[1:], self.mean)
        )
        draws = self.spread(x)
        if lean is not None:
            draws += torch.einsum("knc,crk->nrk", lean, root)
        rest = x.squares_times(outside).clamp(min=0) if outside.any() else 0 * draws[:, 0]
        cov = draws.mT @ draws + rest.diag_embed() if covariance else None
        return Moments(x.times(mean[:-1]) + mean[-1], draws.square().sum(1) + rest, cov)

    @cached_property
    def _dense(self) -> np.ndarray:
        kept = kept_columns(self.flat_z, self.masks, self.groups[self.columns])
        weights = np.zeros((*kept.shape, self.bias.shape[1]))
        weights[kept] = self.weights
        return weights

    @cached_property
    def _spread(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns that vary, a root of their covariance with the intercept, and the variances
        of the weights that were not sampled."""
        draws = np.concatenate([self._dense, self.bias[:, None]], axis=1)
        k = draws.shape[2]
        most = int(np.clip(4 * _MOST_DRAWS // k, _MOST_DRAWS // 8, _MOST_DRAWS))
        if draws[0].size > most:
            draws = draws[:: -(-len(draws) // most)]
        varies = np.append(draws[:, :-1].any((0, 2)), True)
        root = (draws[:, varies] - draws[:, varies].mean(0)) / (len(draws) - 1) ** 0.5
        if root[0].size < len(root):
            factor = np.linalg.qr(root.reshape(len(root), -1))[1]
            root = factor.reshape(-1, *root.shape[1:])
        prob = np.append(self.keep_prob, 1)[self.groups, None]
        outside = prob * ((1 - prob) * self.effect**2 + self.effect_scale**2)
        outside[self.columns] = 0
        return self.columns[varies[:-1]], np.ascontiguousarray(root.swapaxes(0, 1)), outside


def kept_columns(z: np.ndarray, masks: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Spread draws of these rising masks over columns with these masks, or with none."""
    with_unmasked = np.column_stack([np.ones(len(z), dtype=bool), z])
    return with_unmasked[:, np.searchsorted(masks, groups, side="right")]
