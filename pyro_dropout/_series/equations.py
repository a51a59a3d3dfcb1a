"""A linear VAR as the engine takes it: one weighted regression for each series.

The variational fit hands over what the equations share: the priors' profiles over the lags, and the
weight that a Student t gives to each row. The engine then samples each equation's masks, weights,
slabs and noise.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.special import logit
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._data.design import DenseDesign
from pyro_dropout._gaussian.expansion import Expansion, Point, array
from pyro_dropout._gaussian.prior import FLOOR, Blocks, Hints
from pyro_dropout._gaussian.sampler import sample
from pyro_dropout._gaussian.solve import inverse_root
from pyro_dropout._models.var import VAR
from pyro_dropout._models.var.seasonal import SeasonalVAR
from pyro_dropout._series.sampled import CHAINS, SampledVAR
from pyro_dropout._variational.outcome import Observed
from pyro_dropout.likelihoods import Normal

#: The engine's effort for one equation at most, and for all of them together.
_EFFORT, _WHOLE_EFFORT = 0.25, 3.0

#: So many draws are kept, or down to the fewest where they would hold more weights than this.
_DRAWS, _FEWEST_DRAWS, _MOST_WEIGHTS = 1024, 128, 500_000

#: A trend or a season that the guide is so sure of is not sampled, but integrated out.
_CERTAIN = 1 - 1e-5

#: Two sources' priors are pooled by their shocks' squared correlation, to this power.
_ALIKE = 8

#: The most weights of one equation that a guide draws jointly. The cost grows with its cube.
_MOST_JOINT = 100


class _InSlabs(Expansion):
    """Its weights count in their fitted prior scales, and no slab is narrower than those."""

    error_var = FLOOR**-2


@dataclass(frozen=True)
class Equations:
    """What a variational fit says of each equation. The arrays end with an axis of the series.

    The inputs are the lags, the exogenous ones and any terms. The masks are one for each lagged
    input, and then those of the terms.
    """

    x: np.ndarray  # (rows, inputs)
    y: np.ndarray  # (rows, series), with any pattern put back, and NaN where it teaches nothing
    weight: np.ndarray  # (rows,)
    noise: np.ndarray  # (series,)
    groups: np.ndarray  # (inputs,): each one's mask, or -1
    used: np.ndarray  # (inputs, series)
    theta: np.ndarray  # (inputs, series)
    scale: np.ndarray  # (inputs, series): of each weight's prior
    bias: np.ndarray | None  # (series,)
    keep: np.ndarray  # (masks, series)
    log_odds: np.ndarray  # (masks, series)
    n_lagged: int

    @classmethod
    def of(cls, model: VAR, guide: Any, x: Tensor, y: Tensor, f: Moments) -> "Equations":
        """`f` is the fit's predictor of y."""
        layer, shocks, keep = model.linear, model.likelihood, guide.keep_prob()
        weight, noise = shocks.row_weights(y, f), shocks.scales()
        for df in shocks.noise()[1:]:  # Weights that come from the errors overstate what rows tell.
            count = df + (~y.isnan()).sum(1)
            weight = weight * count / (count + 2)
        n_lagged, inputs = model.lags * model.n_series, array(x)
        groups = np.r_[np.arange(n_lagged), np.full(model.n_exog, -1)]
        odds = logit(array(layer.by_edge(layer.prior.probability().expand(layer.prior.shape))))
        masks = array(layer.by_edge(keep["z"]))
        if (effect := getattr(layer.prior, "source_effect", None)) is not None:
            errors = array((y - f.mean).nan_to_num()) * array(weight)[:, None] ** 0.5
            odds += _from_the_others(array(effect), masks, array(layer.prior.probability()), errors)
        masks, odds = (np.concatenate(part.swapaxes(1, 2)) for part in (masks, odds.clip(-35, 35)))
        theta, variance = layer.weight.data, layer.slab_variance(noise, len(x))[0]
        used = np.ones(theta.shape, bool)
        if isinstance(model, SeasonalVAR):
            terms, own = model.terms, x[:, layer.n_in :]
            y, theta = y + own @ terms.removed, torch.cat([theta, terms.weight])
            variance = torch.cat([variance, terms.slab_variance(noise, len(x))[0]])
            index = terms.groups.index.cpu().numpy()
            groups, used = np.r_[groups, n_lagged + index], np.r_[used, array(terms.offered)[index]]
            masks = np.r_[masks, array(keep["z_terms"])]
            odds = np.r_[odds, logit(array(terms.prior.probability().expand(terms.prior.shape)))]
        used = (used > 0) & (inputs != 0).any(0, keepdims=True).T
        rows = inputs, array(y), array(weight), array(noise)
        bias = None if layer.bias is None else array(layer.bias)
        fitted = array(theta), array(variance) ** 0.5
        return cls(*rows, groups, used, *fitted, bias, masks, odds, n_lagged)

    def sampled(self, seed: int, effort: float) -> SampledVAR:
        """Run the chains, with this share of the usual effort."""
        size = len(self.noise)
        effort *= min(_EFFORT, _WHOLE_EFFORT / size)
        keep, mean = np.zeros_like(self.keep), np.zeros((len(self.groups) + 1, size))
        bias, weights = np.zeros((_DRAWS, size)), []
        # Each equation needs its own random numbers, which must not depend on its position.
        for i, rank in enumerate(self.noise.argsort().argsort()):
            drawn = np.zeros((_DRAWS, len(self.groups)))
            if self.used[:, i].any() and not np.isnan(self.y[:, i]).all():
                columns, rng = self.used[:, i], np.random.default_rng([seed, rank])
                masks, blocks = self._blocks(i)
                found = sample(self._expansion(i), blocks, rng, CHAINS, effort).sampled
                _, own, bias[:, i, None] = found.draw(found.evenly(_DRAWS)[1], rng)
                drawn[:, columns] = own[..., 0] * self.scale[columns, i]
                mean[np.append(columns, True), i] = found.mean[:, 0]
                keep[masks, i] = found.keep_prob
            weights.append(sparse.csr_array(drawn))
        mean[:-1] *= self.scale
        whole, step = sparse.hstack(weights, "csr"), 1
        while whole.nnz > step * _MOST_WEIGHTS and step * _FEWEST_DRAWS < _DRAWS:
            step *= 2
        whole = whole[::step]
        sampled = SampledVAR(keep, mean, bias[::step], whole.data, whole.indices, whole.indptr)
        return sampled.without_runaways(self.n_lagged // size)

    def joint(self) -> dict[str, np.ndarray]:
        """Return each equation's likeliest inputs, and a square root of their weights' covariance.

        It is for guides whose own masks must stand. The lags of a persistent series are near
        copies, so independent weights would make responses too certain and long forecasts too
        vague. Where an equation has fewer such inputs than others, independent ones fill it up.
        """
        width = (self.groups < self.n_lagged).sum()
        is_kept = np.vstack([self.keep > 0.5, np.ones(len(self.noise), bool)])[self.groups[:width]]
        strength = np.where(is_kept, abs(self.theta[:width]) * self.x.std(0)[:width, None], -1)
        index = np.argsort(-strength.T, kind="stable")[
            :, : is_kept.sum(0).max().clip(1, _MOST_JOINT)
        ]
        roots = []
        for i, inputs in enumerate(index):
            x, linked = self.x[:, inputs] / self.noise[i], is_kept[inputs, i]
            gram = x.T * (self.weight * ~np.isnan(self.y[:, i])) @ x
            gram *= np.outer(linked, linked) | np.eye(len(inputs), dtype=bool)
            roots.append(inverse_root(gram, self.scale[inputs, i] ** -2).T)
        return {"joint_index": index, "joint_factor": np.stack(roots)}

    def _expansion(self, i: int) -> Expansion:
        rows, columns = ~np.isnan(self.y[:, i]), self.used[:, i]
        scale, keep = self.scale[columns, i], np.append(self.keep[:, i], 1)[self.groups[columns]]
        x = self.x[rows][:, columns] * scale
        weights = np.r_[keep * self.theta[columns, i] / scale, 0][:, None]
        weights[-1] = 0 if self.bias is None else self.bias[i]
        noise, y = (torch.tensor(self.noise[[i]]),), torch.tensor(self.y[rows, i, None])
        outcome, fitted = Observed(Normal(), noise, y, self.weight[rows]), x @ weights[:-1]
        fitted += weights[-1]
        design, has_bias = DenseDesign(torch.from_numpy(x)), self.bias is not None
        expansion = _InSlabs(design, outcome, weights, 0 * weights[:-1], fitted, has_bias)
        return expansion.at(Point(fitted, 0 * fitted))

    def _blocks(self, i: int) -> tuple[np.ndarray, Blocks]:
        """Return an equation's masks. Its own lags have one slab, and the others' another."""
        groups = self.groups[self.used[:, i]]
        masks = np.unique(groups[groups >= 0])
        keep, terms = self.keep[masks, i], np.flatnonzero(masks >= self.n_lagged)
        hints = Hints([terms[:0]] * len(terms), terms[keep[terms] > _CERTAIN])
        slabs = (groups % len(self.noise) != i).astype(int)
        groups = np.where(groups < 0, -1, np.searchsorted(masks, groups))
        priors = self.log_odds[masks, i], np.ones(len(groups)), slabs
        return masks, Blocks(groups, keep, *priors, hints=hints)


def _from_the_others(
    effect: np.ndarray, keep: np.ndarray, prior: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Return what to add to the fitted log-odds ``[lag, target, source]`` of edges.

    An edge must not vouch for itself. So each target's pull on the prior's level, on its lags'
    offsets and on its sources' `effect` is taken out, by one of Newton's steps. And the guide
    gives a near-copy all of an edge or none, so those pool their effects.
    """
    others = ~np.eye(len(effect), dtype=bool)

    def step(*axes: int) -> np.ndarray:
        pull, information = (
            (part * others).sum(axes, keepdims=True) for part in (keep - prior, prior * (1 - prior))
        )
        return -pull / (1 + information.sum(1, keepdims=True) - information)

    unit = errors / np.linalg.norm(errors, axis=0).clip(min=1e-150)
    alike = np.maximum((unit.T @ unit) ** (2 * _ALIKE), ~others)
    pooled = (effect + step(0)) @ alike / alike.sum(0)
    return (pooled - effect + step(2) + step(0, 2)) * others
