"""Any likelihood, to second order in the predictor: a weighted linear regression."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import scipy.sparse
import torch
from scipy.linalg import blas
from torch import Tensor

from pyro_dropout._data.design import DenseDesign, Design
from pyro_dropout._gaussian.nuisance import Latent, Nuisance
from pyro_dropout._gaussian.solve import Gaussian, Quadratic

#: `Expansion.settled` stops at this many steps, or at so small a gain.
_MOST_STEPS, _LEAST_GAIN = 100, 0.01

#: No row's predictor moves further in one of Newton's steps, which would overshoot.
_LONGEST_STEP = 1.5


class Point(NamedTuple):
    """Each row's Gaussian predictor, ``(n, k)``."""

    mean: np.ndarray
    var: np.ndarray


class Outcome(Protocol):
    """The rows' y under a likelihood whose own parameters are set."""

    @property
    def weight(self) -> np.ndarray:
        """How many times each row counts."""

    @property
    def noise_scale(self) -> float:
        """One row's typical noise, in the predictor's units."""

    @property
    def least_noise(self) -> np.ndarray | None:
        """For a Normal, the floor of its variance, as a multiple of the present one."""

    @property
    def is_additive(self) -> bool:
        """Whether y is the predictor plus noise, so that all rows have one curvature."""

    @property
    def is_logit(self) -> bool:
        """Whether the predictor holds the logits of classes."""

    @property
    def is_softmax(self) -> bool:
        """Whether only their differences count."""

    def expected(self, point: Point) -> float:
        """Return the expected log-likelihood."""

    def derivatives(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """Return its slope and its curvature in each row's mean, for a weight of 1."""

    def entangled(self, point: Point) -> tuple[np.ndarray, ...]:
        """Return the arguments of `Nuisance.of_noise`, or none."""

    def plug_in(self, mean: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood of a certain predictor, and its gradient."""

    def log_density(self, point: Point) -> np.ndarray:
        """Return each row's predictive log-density. The mean may have leading axes."""

    def bounded(self, point: Point) -> Point:
        """Return the nearest predictor at which no one row's mean is absurd."""

    def overshoot(self, mean: np.ndarray) -> np.ndarray:
        """Return by how much each output's level makes the predicted total absurd, or else 0."""

    def most_doubt(self, point: Point) -> float:
        """Return how much of a predictor's variance the predictions can bear, from 0 to 1."""

    def refitted(self, point: Point, *, left_out: bool = False) -> Self:
        """Return it with the parameters that suit the rows' fitted or `left_out` point."""

    def scaled(self, noise: np.ndarray) -> Self:
        """Return the same with a Normal's scale multiplied by this."""

    def with_noise(self, noise: np.ndarray) -> Self:
        """Do the same to the likelihood's own parameters too, which is slower."""

    def rows(self, index: Any) -> Self: ...


@dataclass(frozen=True)
class Expansion:
    """The log-likelihood about the predictor `fitted`. For Normal noise it is exact.

    The intercept is integrated out under a flat prior, and so are any nuisances. Make one by `at`.

    Attributes
    ----------
    weights, weight_var : arrays, shapes (p + 1, k) and (p, k)
        The means that give `fitted`, with the intercept's last, and their variances. A column
        that a regression leaves out stays at these.
    latent : Latent or None
        Further effects on the rows. `fitted` leaves them out.
    point : Point
        Where it was taken.
    slope, curvature : arrays, shape (n_rows, k)
        Each row's first and minus its second derivative, at `fitted`, times its weight.
    own : tuple of arrays
        The same in the likelihood's own parameters, if those are `entangled` with the weights.
    """

    x: Design
    outcome: Outcome
    weights: np.ndarray
    weight_var: np.ndarray
    fitted: np.ndarray
    has_bias: bool = True
    latent: Latent | None = None
    holds_own: bool = False
    point: Any = None
    slope: Any = None
    curvature: Any = None
    own: tuple[np.ndarray, ...] = ()
    #: The last X'WX, after its columns and W. It serves while W changes by a common factor alone.
    _last: list[np.ndarray] = field(default_factory=list)

    def at(self, point: Point, rate: float = 1.0) -> Self:
        """Move by this share of the way to the expansion at a predictor."""
        shift, weight = point.mean - self.fitted, self.outcome.weight[:, None]
        slope, curvature = self.outcome.derivatives(point)
        new = [weight * (slope + curvature * shift), weight * curvature]
        if own := () if self.holds_own else self.outcome.entangled(point):
            new += [*own[:2], own[2] + shift[:, 0] @ own[0]]
        if rate < 1:
            old = self.slope, self.curvature, *self.own
            new = [before + rate * (after - before) for before, after in zip(old, new, strict=True)]
        return replace(self, point=point, slope=new[0], curvature=new[1], own=tuple(new[2:]))

    def refitted(self, point: Point) -> Self:
        """Expand at a predictor, with the likelihood's parameters set to suit it."""
        return replace(self, outcome=self.outcome.refitted(point)).at(point)

    def narrowed(self, columns: np.ndarray, weights: np.ndarray, rows: Any = None) -> Self:
        """Return the regression on some columns, in memory, with all others at these `weights`.

        Its likelihood's parameters are held, and its own weights and intercept start from zero.
        """
        rows = np.arange(len(self.fitted)) if rows is None else rows
        x = self.x.sample(rows, self.tensor(columns)).double().cpu()
        others = weights.copy()
        others[[*columns, -1]] = 0
        changes: Any = {"outcome": self.outcome.rows(rows), "fitted": self.predictor(others)[rows]}
        narrow = replace(self, latent=self.latent and self.latent.rows(rows), **changes)
        return narrow.over(DenseDesign(x)).at(Point(*(part[rows] for part in self.point)))

    def over(self, x: Design, moved: np.ndarray | None = None) -> Self:
        """Return a `narrowed` regression with other columns.

        The present ones have `moved` to these places, or to -1, and their products then serve on.
        """
        zeros, last = np.zeros((x.shape[1] + 1, self.fitted.shape[1])), []
        if moved is not None and self._last:
            last = [np.append(moved, -1)[self._last[0]], *self._last[1:]]
        return replace(self, x=x, weights=zeros, weight_var=zeros[1:], holds_own=True, _last=last)

    @property
    def is_exact(self) -> bool:
        return self.outcome.least_noise is not None

    @cached_property
    def error_var(self) -> float:
        """The squared standard error of a typical weight, were it alone."""
        squares = self.x.mean_square(self.tensor(self.outcome.weight))
        return self.outcome.noise_scale**2 / max(len(self.x) * squares, 1)

    def predictor(self, weights: np.ndarray) -> np.ndarray:
        """Return `fitted` under other weights."""
        moved = weights - self.weights
        return self.fitted + array(self.x.times(self.tensor(moved[:-1]))) + moved[-1]

    def effects(self, predictor: np.ndarray) -> np.ndarray:
        """Return the latent effects' means ``(q, k)``, beside such a predictor."""
        assert self.latent is not None
        pairs = zip(self.nuisances, (predictor - self.fitted).T, strict=True)
        return np.column_stack([own.best(moved) for own, moved in pairs])[: self.latent.z.shape[1]]

    def with_effects(self, predictor: np.ndarray) -> np.ndarray:
        """Add any latent `effects` to a predictor."""
        return predictor + self.latent.z @ self.effects(predictor) if self.latent else predictor

    def variance_without(self, columns: np.ndarray) -> np.ndarray:
        """Return the predictor's variance from all other columns, ``(n_rows, k)``."""
        var = self.weight_var.copy()
        var[columns] = 0
        if not var.any():
            return np.zeros_like(self.fitted)
        return array(self.x.squares_times(self.tensor(var))).clip(min=0)

    @cached_property
    def nuisances(self) -> list[Nuisance]:
        """One for each output, or none."""
        latent, pairs = self.latent, enumerate(zip(self.slope.T, self.curvature.T, strict=True))
        found = [Nuisance.of(latent.z, latent.precision(k), *own) for k, own in pairs if latent]
        if not self.own:
            return found
        noise = Nuisance.of_noise(*self.own, has_bias=self.has_bias)
        return [found[0].beside(noise, latent.z) if latent else noise]

    def crossed(self, columns: np.ndarray, *every: Any) -> list[np.ndarray]:
        """Return ``rows.T @ X[:, columns]`` in double precision, for dense or sparse rows."""
        totals = [np.zeros((rows.shape[1], len(columns))) for rows in every]
        is_sparse = any(map(scipy.sparse.issparse, every))  # SciPy would copy one stored by column.
        layout = torch.contiguous_format if is_sparse else torch.preserve_format
        for span, part in self.x.parts(len(columns)):
            taken = part.columns(self.tensor(columns))
            double = torch.empty_like(taken, dtype=torch.float64, memory_format=layout)
            values = array(double.copy_(taken))
            for rows, total in zip(every, totals, strict=True):
                own = rows[span]  # Of a drift's many levels, it has few.
                seen = np.unique(own.indices) if scipy.sparse.issparse(own) else slice(None)
                total[seen] += own[:, seen].T @ values
        return [self.x.workers.sum(torch.from_numpy(total)).numpy() for total in totals]

    def leans(self, columns: np.ndarray) -> np.ndarray:
        """Return how the latent effects move with some weights and the intercept."""
        assert self.latent is not None
        found = [
            own.solve(np.column_stack([*self.crossed(columns, own.cross), own.cross.sum(0)]))
            for own in self.nuisances
        ]
        return -np.stack(found)[:, : self.latent.z.shape[1]]

    @cached_property
    def alone(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's score and information, ``(p, k)``, with all weights as they are."""
        centre, score = self._about_means(self.products(np.hstack(self._left)))
        squares = self.products(self.curvature, squared=True)
        return score, (squares - centre**2 * self._left[0].sum(0)).clip(min=0)

    def quadratic(self, columns: np.ndarray | None = None) -> Quadratic:
        """Return the log-likelihood in some columns, or in all."""
        columns = np.arange(self.x.shape[1]) if columns is None else columns
        totals, weight = self._left[0].sum(0), self.weights[columns].T
        information = np.empty((len(totals), len(columns), len(columns)))
        # In single precision, these means would leave dependent columns a negative information.
        crosses = (own.cross for own in self.nuisances)
        sums, *between = self.crossed(columns, np.hstack(self._left), *crosses)
        centre, score = (own.T for own in self._about_means(sums.T))
        for k, whole in enumerate(self.curvature.sum(0)):
            np.multiply(whole, self._gram(columns, self.curvature[:, k] / whole), information[k])
            if len(columns):
                blas.dger(-totals[k], centre[k], centre[k], a=information[k].T, overwrite_a=True)
        error = (self.slope**2 / self.curvature.clip(min=1e-300)).sum(0)
        for k, nuisance in enumerate(self.nuisances):
            left, right = nuisance.factor.halves(between.pop(0))
            information[k] -= left.T @ right
            error[k] -= nuisance.slope @ nuisance.solve(nuisance.slope)
        at_zero = score + np.einsum("kab,kb->ka", information, weight)
        level_var = self._level_var
        step = self._left[1].sum(0) * level_var
        error += (self.curvature * self.variance_without(columns)).sum(0) - step**2 * totals
        level = (centre * weight).sum(1) + step + self.weights[-1]
        total = error + ((score + at_zero) * weight).sum(1)
        return Quadratic(information, at_zero, total, centre, level, level_var)

    def stepped(self, gaussian: Gaussian, var: Any = 0.0) -> tuple[Point, np.ndarray]:
        """Return the end of Newton's step to a Gaussian over all columns, and the slope there.

        The weights' doubt is spread evenly over the rows, and `var` is added to it.
        """
        mean = self.with_effects(self.predictor(gaussian.weights))
        slope = self.slope - self.curvature * (mean - self.fitted)
        var = np.zeros_like(mean) + var + (gaussian.dof + self.has_bias) / self.curvature.sum(0)
        return Point(mean, var) if self.outcome.is_additive else self._near(Point(mean, var)), slope

    def within_reach(self, point: Point) -> Point:
        """Hold a predictor to where an expansion is sound. Cut points and hazards stay as they
        are, and suit only one that is near the present predictor."""
        return self._near(point) if self.own else self.outcome.bounded(point)

    def _near(self, point: Point) -> Point:
        """Hold a predictor to one step from the present one."""
        (mean, var), step = self.point, _LONGEST_STEP
        return Point(point.mean.clip(mean - step, mean + step), point.var.clip(max=var + 2 * step))

    def settled(self, columns: np.ndarray, variance: np.ndarray) -> Point:
        """Return the predictor under the best Gaussian over some columns, with these priors.

        Each step moves the rows' expansions towards those at the present Gaussian, by as much as
        raises the bound (Khan & Lin 2017). An undamped step would overshoot under separation.
        """
        now, rest = self.narrowed(columns, self.weights), self.variance_without(columns)
        inputs = np.column_stack([array(now.x.columns(torch.arange(len(columns)))), rest[:, 0]])
        inputs[:, -1] = 1

        def solved(expansion: Expansion) -> tuple[float, Point]:
            gaussian = Gaussian(expansion.quadratic(), variance)
            var = [((inputs @ gaussian.spread(k).T) ** 2).sum(1) for k in range(rest.shape[1])]
            point = Point(now.fitted + inputs @ gaussian.weights, rest + np.column_stack(var))
            return now.outcome.expected(point) - gaussian.divergence(), point

        # The start is too curved: where the fit has none, the variance would overflow.
        usual = np.outer(now.outcome.weight / now.outcome.weight.sum(), now.curvature.sum(0))
        slope = now.slope + usual * (now.point.mean - now.fitted)
        now, rate = replace(now, slope=slope, curvature=now.curvature + usual), 1.0
        bound, point = solved(now)
        for _ in range(_MOST_STEPS):
            while rate > 1e-3 and np.isfinite((moved := now.at(point, rate)).slope).all():
                if (trial := solved(moved))[0] > bound - _LEAST_GAIN:
                    break
                rate /= 2
            else:
                break
            gain, now, (bound, point) = trial[0] - bound, moved, trial
            if abs(gain) < _LEAST_GAIN * rate:
                break
            rate = min(1.5 * rate, 1) if gain > 0 else rate / 2
        return point

    def products(self, rows: np.ndarray, *, squared: bool = False) -> np.ndarray:
        """Return X' rows."""
        return array(self.x.transpose_times(self.tensor(rows), squared=squared))

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self.x.device)

    def _gram(self, columns: np.ndarray, shape: np.ndarray) -> np.ndarray:
        last, places = self._last, np.full(self.x.shape[1] + 1, -1)
        if last and np.allclose(last[1], shape, 1e-12, 0):
            places[last[0]] = np.arange(len(last[0]))
        new = np.flatnonzero((places := places[columns]) < 0)
        index, weight = self.tensor(columns), self.tensor(shape)
        if 2 * len(new) >= len(columns):
            last.clear()
            gram = array(self.x.gram(index, weight))
        else:
            gram = last[2].take(places, 0).take(places, 1)
            if not len(new):
                return gram
            gram[new] = array(self.x.gram(index, weight, self.tensor(new)))
            gram[:, new] = gram[new].T
        last[:] = columns, shape, gram
        return gram

    @cached_property
    def _left(self) -> tuple[np.ndarray, np.ndarray]:
        """What the nuisances leave of each row's curvature with the intercept, and of its slope."""
        curvature, slope = self.curvature.copy(), self.slope.copy()
        for k, nuisance in enumerate(self.nuisances):
            curvature[:, k] -= nuisance.cross @ nuisance.solve(nuisance.cross.sum(0))
            slope[:, k] -= nuisance.cross @ nuisance.solve(nuisance.slope)
        return curvature, slope

    @cached_property
    def _level_var(self) -> np.ndarray:
        """The intercept's variance, given the weights. One that is not fitted has none."""
        totals = self._left[0].sum(0)
        return 1 / totals if self.has_bias else np.zeros_like(totals)

    def _about_means(self, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From X' `_left`, return each column's mean under the curvature and its gradient there."""
        sums, score = np.hsplit(products, 2)
        centre = sums * self._level_var
        return centre, score - centre * self._left[1].sum(0)


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().double().cpu().numpy()
