"""A linear VAR as the engine takes it: one weighted regression for each series.

The variational fit hands over what the equations share: the priors' profiles over the lags, and the
weight that a Student t gives to each row. The engine then samples each equation's masks, weights,
slabs and noise.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.special import logit
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._gaussian.expansion import array
from pyro_dropout._gaussian.solve import inverse_root
from pyro_dropout._models.var import VAR
from pyro_dropout._models.var.seasonal import SeasonalVAR
from pyro_dropout._series.equation import DRAWS, Drift, Equation
from pyro_dropout._series.sampled import SampledVAR

#: The engine's effort for one equation at most, and for all of them together.
_EFFORT, _WHOLE_EFFORT = 0.25, 3.0

#: Draws are thinned, down to the fewest, where they would hold more weights than this.
_FEWEST_DRAWS, _MOST_WEIGHTS = 128, 500_000

#: Two sources' priors are pooled by their shocks' squared correlation, to this power.
_ALIKE = 8

#: The most weights of one equation that a guide draws jointly. The cost grows with its cube.
_MOST_JOINT = 100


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

    def shifted(self, shift: Tensor) -> "Equations":
        """Move each series' intercept."""
        if self.bias is None:
            return self
        return replace(self, y=self.y + array(shift), bias=self.bias + array(shift))

    def sampled(self, drifts: list[Drift], seed: int, effort: float) -> SampledVAR:
        """Run the chains, with this share of the usual effort."""
        size = len(self.noise)
        effort *= min(_EFFORT, _WHOLE_EFFORT / size)
        keep, mean = np.zeros_like(self.keep), np.zeros((len(self.groups) + 1, size))
        bias, weights = np.zeros((DRAWS, size)), []
        # Each equation needs its own random numbers, which must not depend on its position.
        for i, rank in enumerate(self.noise.argsort().argsort()):
            drawn, rng = np.zeros((1 + DRAWS, len(mean))), np.random.default_rng([seed, rank])
            if self.used[:, i].any() and not np.isnan(self.y[:, i]).all():
                keep[:, i], drawn = self._alone(i).draws(drifts[i], rng, effort)
            mean[:, i], bias[:, i] = drawn[0], drawn[1:, -1]
            weights.append(sparse.csr_array(drawn[1:, :-1]))
        whole, step = sparse.hstack(weights, "csr"), 1
        while whole.nnz > step * _MOST_WEIGHTS and step * _FEWEST_DRAWS < DRAWS:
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

    def _alone(self, i: int) -> "Equation":
        rows, is_own = ~np.isnan(self.y[:, i]), self.groups % len(self.noise) == i
        is_own &= (self.groups >= 0) & (self.groups < self.n_lagged)
        bias = None if self.bias is None else self.bias[i]
        data = self.x[rows], self.y[rows, i], self.weight[rows], self.noise[i]
        inputs = self.groups, is_own, self.used[:, i], self.theta[:, i], self.scale[:, i]
        return Equation(*data, *inputs, bias, self.keep[:, i], self.log_odds[:, i], self.n_lagged)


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
