"""A fitted GLM, seen as a weighted linear regression around its optimum."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._core.linear_algebra import inverse_root
from pyro_dropout._core.moments import Moments
from pyro_dropout._data.design import Design
from pyro_dropout._variational.expansion import derivatives, noise_derivatives
from pyro_dropout._variational.nuisance import Clusters, Nuisance
from pyro_dropout._variational.posterior import Posterior, outcome_sites
from pyro_dropout._variational.sampling.sampled import Sampled
from pyro_dropout.likelihoods._continuous import MIN_SCALE

#: `Working.settled` holds its columns in memory, and stops at this many steps or so small a gain.
_MOST_CELLS, _MOST_STEPS, _LEAST_GAIN = 25_000_000, 100, 1e-3


class Quadratic(NamedTuple):
    """The log-likelihood ``w' score - (w' information w + total) / 2`` in some columns' weights.

    The intercept is integrated out. Given w it is N(level - centre' w, level_var).
    """

    information: np.ndarray  # (k, c, c)
    score: np.ndarray  # (k, c)
    total: np.ndarray  # (k,)
    centre: np.ndarray  # (k, c)
    level: np.ndarray  # (k,)
    level_var: np.ndarray  # (k,)

    def take(self, index: np.ndarray) -> Self:
        """Return the same in another order of the columns."""
        information = self.information.take(index, axis=1).take(index, axis=2)
        score, centre = (part.take(index, axis=1) for part in (self.score, self.centre))
        return self._replace(information=information, score=score, centre=centre)


@dataclass(frozen=True)
class Working:
    """The expected log-likelihood to second order in the predictor. For Normal noise it is exact.

    Attributes
    ----------
    observation : Observation
        The distribution of y under the fit.
    error_var : float
        The squared standard error of a typical weight, were it alone.
    groups, prior_var : arrays, shape (p,)
    keep_prob, prior_log_odds : arrays, shape (n_masks,)
    weight, weight_var : arrays, shape (p, k)
        The moments of z * w under the fit.
    bias : array, shape (k,), or None
    slope, curvature : arrays, shape (n_rows, k)
        Each row's first and minus its second derivative, at the fit's mean predictor.
    own : tuple of arrays
        `noise_derivatives` at the same place, for an entangled likelihood.
    clusters : Clusters or None
        Random effects, which that predictor leaves out. They are integrated out, as is `own`.
    """

    x: Design
    y: Tensor
    row_weight: Tensor
    observation: Any
    error_var: float
    groups: np.ndarray
    prior_var: np.ndarray
    keep_prob: np.ndarray
    prior_log_odds: np.ndarray
    weight: np.ndarray
    weight_var: np.ndarray
    bias: np.ndarray | None
    slope: np.ndarray
    curvature: np.ndarray
    own: tuple[np.ndarray, ...] = ()
    clusters: Clusters | None = None

    @classmethod
    def around(
        cls, posterior: Posterior, x: Design, y: Tensor, row_weight: Tensor, offset: Tensor | None
    ) -> Self:
        model: Any = posterior.model
        layer, keep = model.linear, posterior.keep_prob()["z"]
        with posterior.replay():
            observation = next(outcome_sites(posterior, (x,), {"offset": offset}))["fn"]
            noise = model.likelihood.noise_scale()
            prior_var = layer.prior_variance(x, noise, row_weight)
            mask, theta = layer.mask_per_input(keep), layer.param("weight")
            tensors = (
                prior_var.expand(layer.n_in, 1)[:, 0],
                keep,
                layer.prior.probability().double().logit(1e-15).expand(keep.shape),
                mask * theta,
                mask * ((1 - mask) * theta**2 + (2 * layer.param("log_scale")).exp()),
                None if layer.bias is None else layer.param("bias"),
                *derivatives(observation, y, row_weight),
            )
        arrays: Any = (None if t is None else _array(t) for t in tensors)
        error_var = float(noise) ** 2 / max(len(x) * x.mean_square(row_weight), 1)
        groups = layer.groups.index.cpu().numpy()
        found = cls(x, y, row_weight, observation, error_var, groups, *arrays)
        return found.moved(observation, 0 * found.slope) if model.likelihood.entangled else found

    def moved(self, observation: Any, shift: np.ndarray, rate: float = 1.0) -> Self:
        """Move the expansion so far towards that at a predictor `shift` away from the fit's."""
        old, new = [self.slope, self.curvature, *self.own], [*self._expansion(observation, shift)]
        if observation.likelihood.entangled:
            cross, curvature, slope = noise_derivatives(observation, self.y, self.row_weight)
            new += [cross, curvature, slope + shift[:, 0] @ cross]
        if rate < 1:
            new = [before + rate * (after - before) for before, after in zip(old, new, strict=True)]
        return replace(self, slope=new[0], curvature=new[1], own=tuple(new[2:]))

    @cached_property
    def nuisances(self) -> list[Nuisance]:
        """One for each output, or none."""
        found = self.clusters.nuisances(self.slope, self.curvature) if self.clusters else []
        if not self.own:
            return found
        noise = Nuisance.of_noise(*self.own, has_bias=self.bias is not None)
        return [found[0].beside(noise, self.clusters.z) if self.clusters else noise]

    def crossed(self, nuisance: Nuisance, columns: np.ndarray) -> np.ndarray:
        """Return the curvature between its parameters and some columns' weights, ``(q, c)``."""
        index = self._tensor(columns)

        def of_part(span: slice, part: Design) -> Tensor:
            return torch.from_numpy(nuisance.cross[span].T @ _array(part.columns(index)))

        return self.x.total(of_part, len(columns)).numpy()

    @property
    def is_exact(self) -> bool:
        likelihood = self.observation.likelihood
        return bool(likelihood.additive and likelihood.exact)

    @property
    def least_noise(self) -> np.ndarray:
        """The floor of a Normal's variance, as a multiple of the fit's."""
        return (MIN_SCALE / _array(self.observation.noise[0])) ** 2

    def alone(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of each weight if kept, with the others where they are."""
        centre, score = self._first_order()
        squares = self.products(self.curvature, squared=True)
        information = (squares - centre**2 * self._totals).clip(min=0)
        variance = 1 / (information + 1 / self.prior_var[:, None])
        return variance * (score + information * self.weight), variance

    def quadratic(self, columns: np.ndarray) -> Quadratic:
        """Return the log-likelihood in these columns, with the others as the fit has them."""
        totals, weight = self._totals, self.weight[columns].T
        whole = self.curvature.sum(0)
        shape = self.curvature / whole
        is_shared = np.allclose(shape, shape[:, :1], rtol=1e-12, atol=0)
        information = np.empty((len(totals), len(columns), len(columns)))
        centre, score = (part[columns].T for part in self._first_order())
        for k, total in enumerate(totals):
            if not (k and is_shared):
                matrix = _array(self.x.gram(self._tensor(columns), self._tensor(shape[:, k])))
            np.multiply(whole[k], matrix, out=information[k])
            information[k] -= np.outer(total * centre[k], centre[k])
        error = (self.slope**2 / self.curvature.clip(min=1e-300)).sum(0)
        for k, nuisance in enumerate(self.nuisances):
            between = self.crossed(nuisance, columns)
            information[k] -= between.T @ nuisance.solve(between)
            error[k] -= nuisance.slope @ nuisance.solve(nuisance.slope)
        at_zero = score + np.einsum("kab,kb->ka", information, weight)
        level_var = (self.bias is not None) / totals
        step = self._left[1].sum(0) * level_var
        error -= step**2 * totals
        error += (self.curvature * self.variance_without(columns)).sum(0)
        level = (centre * weight).sum(1) + step + (0 if self.bias is None else self.bias)
        total = error + ((score + at_zero) * weight).sum(1)
        return Quadratic(information, at_zero, total, centre, level, level_var)

    def settled(self, columns: np.ndarray, prior_var: np.ndarray) -> Self:
        """Expand at the best Gaussian over these columns' weights, which here may covary.

        Each step moves the rows' expansions towards those at the present Gaussian, by as much as
        raises the bound (Khan & Lin 2017). An undamped step would overshoot under separation.
        """
        cells = len(self.x) * max(len(columns), self.slope.shape[1])
        if self.is_exact or self.clusters or cells > _MOST_CELLS:
            return self
        inputs = _array(self.x.columns(self._tensor(columns)))
        start, precision = self.weight[columns], 1 / prior_var
        if self.bias is not None:
            inputs = np.column_stack([inputs, np.ones(len(inputs))])
            start, precision = np.vstack([start, self.bias]), np.append(precision, 1e-6)
        fitted, rest = self.observation.f.mean, self.variance_without(columns)

        def gaussian(slope: np.ndarray, curvature: np.ndarray) -> tuple[float, Any, np.ndarray]:
            shift, var, cost = np.empty_like(slope), rest.copy(), 0.0
            for k, (g, h, w) in enumerate(zip(slope.T, curvature.T, start.T, strict=True)):
                root = inverse_root(inputs.T * h @ inputs + np.diag(precision))
                step = root.T @ (root @ (g @ inputs - precision * w))
                shift[:, k] = inputs @ step
                var[:, k] += ((inputs @ root.T) ** 2).sum(1)
                cost += 0.5 * precision @ ((w + step) ** 2 + (root**2).sum(0))
                cost -= np.log(root.diagonal()).sum()
            f = Moments(fitted + fitted.new_tensor(shift), fitted.new_tensor(var))
            fn = self.observation.at(f)
            return float(fn.log_prob(self.y) @ self.row_weight.to(fitted)) - cost, fn, shift

        # The start is too curved: where the fit has none, the variance would overflow.
        usual = _array(self.row_weight / self.row_weight.sum())[:, None] * self.curvature.sum(0)
        sites, rate = np.stack([self.slope, self.curvature + usual]), 1.0
        with torch.no_grad():
            bound, fn, shift = gaussian(*sites)
            for _ in range(_MOST_STEPS):
                target = self._expansion(fn, shift)
                while rate > 1e-3 and np.isfinite(target).all():
                    trial = gaussian(*(moved := sites + rate * (target - sites)))
                    if trial[0] > bound - _LEAST_GAIN:
                        break
                    rate /= 2
                else:
                    break
                gain, sites, (bound, fn, shift) = trial[0] - bound, moved, trial
                if abs(gain) < _LEAST_GAIN * rate:
                    break
                rate = min(1.5 * rate, 1) if gain > 0 else rate / 2
        if self.own:  # All its parts must be from one place.
            return self.moved(fn, shift)
        return replace(self, slope=sites[0], curvature=sites[1])

    @torch.no_grad()
    def towards(self, sampled: Sampled, rate: float) -> Self:
        """Move the expansion by this share of the way to the one under a sampled posterior."""
        fitted, shift = self.observation.f.mean, self.shift_to(sampled.mean)
        width = len(sampled.varying) + sampled.bias.size // 4
        var = self.x.stack(lambda part: sampled.spread(part).square().sum(1), width).to(fitted)
        rest = fitted.new_tensor(self.variance_without(sampled.columns))
        f = Moments(fitted + fitted.new_tensor(shift), var + rest)
        return self.moved(self.observation.at(f), shift, rate)

    def shift_to(self, mean: np.ndarray) -> np.ndarray:
        """Return how far these weights, and last their intercept, move the fit's predictor."""
        moved = self.x.times(self._tensor(mean[:-1] - self.weight))
        return _array(moved) + mean[-1] - (0 if self.bias is None else self.bias)

    def _expansion(self, observation: Any, shift: np.ndarray) -> np.ndarray:
        """Return `slope` and `curvature` from a predictor that is `shift` away from the fit's."""
        slope, curvature = map(_array, derivatives(observation, self.y, self.row_weight))
        return np.stack([slope + curvature * shift, curvature])

    def variance_without(self, columns: np.ndarray) -> np.ndarray:
        """Return the predictor's variance from all other columns, ``(n_rows, k)``."""
        var = self.weight_var.copy()
        var[columns] = 0
        if not var.any():
            return np.zeros_like(self.slope)
        return _array(self.x.squares_times(self._tensor(var))).clip(min=0)

    def products(self, rows: np.ndarray, *, squared: bool = False) -> np.ndarray:
        """Return X' rows."""
        return _array(self.x.transpose_times(self._tensor(rows), squared=squared))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self.x.device)

    @cached_property
    def _left(self) -> tuple[np.ndarray, np.ndarray]:
        """What the nuisances leave of each row's curvature with the intercept, and of its slope."""
        curvature, slope = self.curvature.copy(), self.slope.copy()
        for k, nuisance in enumerate(self.nuisances):
            curvature[:, k] -= nuisance.cross @ nuisance.solve(nuisance.cross.sum(0))
            slope[:, k] -= nuisance.cross @ nuisance.solve(nuisance.slope)
        return curvature, slope

    @property
    def _totals(self) -> np.ndarray:
        return self._left[0].sum(0)

    def _first_order(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's mean under the curvature, and its gradient about that mean."""
        sums, score = np.hsplit(self.products(np.hstack(self._left)), 2)
        centre = sums / self._totals * (self.bias is not None)
        return centre, score - centre * self._left[1].sum(0)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().double().cpu().numpy()
