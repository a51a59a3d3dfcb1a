"""The engine's second output: ridge regression, averaged over penalties by leave-one-out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import softmax
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.progress import advance
from pyro_dropout._data.design import DenseDesign, Design, SparseDesign, StreamedDesign, as_tensor
from pyro_dropout._data.design.base import add_gram
from pyro_dropout._gaussian.expansion import Expansion, Outcome, Point, array
from pyro_dropout._gaussian.left_out import Mode

#: Principal components take a time cubic in the table's smaller side, and a dense copy of it. So
#: they are for tables of up to that side and so many cells: if dense, and if sparse or streamed.
_MOST_COMPONENTS, _MOST_CELLS = 2500, (250_000_000, 25_000_000)

#: Beyond so many, they are also done without where each column's squared correlations with the
#: others add up to no more than this, beside what chance gives.
_FEW_COMPONENTS, _ALIKE = 500, 0.25

#: The penalty falls by a factor of e a step, until the score is so many nats below its best.
_MOST_STEPS, _LOST = 24, 10.0

#: The logarithms of the factors on a classifier's logits. Their prior is the standard Normal.
_GAINS = np.arange(-0.4, 1.7, 0.2)


@dataclass(frozen=True)
class Ridge:
    """A Gaussian over p weights and the intercept, independent between the k outputs.

    It has the variances `var` along the `basis`, and `rest` for each weight in the directions at
    right angles to that. Over the weights that have any `rest`, the basis is orthonormal or zero.
    """

    mean: np.ndarray  # (p + 1, k), with the intercept's last
    basis: np.ndarray  # (p, r)
    var: np.ndarray  # (r + 1, k), likewise
    rest: np.ndarray  # (p, k)
    noise: np.ndarray  # (k,): the noise's scale, as a multiple of the likelihood's

    def predictor(self, x: Design, **_: Any) -> Moments:
        """Return the moments of ``x @ w + b``."""
        mean, basis, var, rest = (
            as_tensor(part).to(x.device, torch.float64)
            for part in (self.mean, self.basis, self.var, self.rest)
        )
        scores = x.times(basis)
        spread = scores**2 @ var[:-1] + var[-1]
        if rest.any():
            free = (~rest.any(1) & basis.any(1)).nonzero()[:, 0]
            inside = (scores - x.columns(free).double() @ basis[free]).square().sum(1, keepdim=True)
            spread += (x.squares_times(rest) - inside * rest.amax(0)).clamp(min=0)
        return Moments(x.times(mean[:-1]) + mean[-1], spread)

    def draw(self, at: np.ndarray, rng: np.random.Generator) -> tuple[Any, ...]:
        """Return no masks, so many draws of the weights, and the intercepts."""
        along = rng.standard_normal((len(at), *self.var.shape)) * self.var**0.5
        rest = rng.standard_normal((len(at), *self.rest.shape)) * self.rest**0.5
        rest -= self.basis @ (self.basis.T @ rest) * self.rest.any(1, keepdims=True)
        weights = self.mean[:-1] + self.basis @ along[:, :-1] + rest
        return None, weights, self.mean[-1] + along[:, -1]

    def padded(self, count: int) -> "Ridge":
        """Return the same for a table with so many more columns, which get no weight."""
        basis, rest = (np.pad(part, ((0, count), (0, 0))) for part in (self.basis, self.rest))
        return replace(self, mean=np.insert(self.mean, [-1] * count, 0, 0), basis=basis, rest=rest)


class _Step(NamedTuple):
    """One fit: its weights, their variances, and that of a weight that no row bears on; a factor on
    the noise's variance; and the moments of the rows' predictors, each left out."""

    weights: np.ndarray
    var: np.ndarray
    rest: np.ndarray
    noise: np.ndarray
    row_mean: np.ndarray
    row_var: np.ndarray


def ridge_path(
    expansion: Expansion, width: int, free: np.ndarray, free_var: float, alike: Any = None
) -> tuple[Ridge, Outcome, np.ndarray]:
    """Regress on the first `width` columns, of which those in `free` have the prior `free_var`.

    `alike` holds the correlations among some of them, if those are known.
    Also returns the outcome with its parameters for this fit, and each row's left-out log-density.
    """
    x = expansion.x.leading(width) if width < expansion.x.shape[1] else expansion.x
    basis, outcome, places = None, expansion.outcome, free
    if _is_worth_turning(x, expansion.curvature.sum(1), alike):
        basis, x = _components(x, *map(expansion.tensor, (outcome.weight, free)))
        places = np.arange(len(free))
    path = _Path(expansion, x, places, free_var, is_orthogonal=basis is not None)
    steps, scores = zip(*path.scored(), strict=True)
    shares = softmax(np.array(scores)) @ (np.exp(_GAINS) if outcome.is_logit else np.ones(1))
    step = _Step(*(np.tensordot(shares, own, 1) for own in zip(*steps, strict=True)))
    point, noise = Point(step.row_mean, step.row_var), step.noise**0.5
    if expansion.is_exact:
        density = outcome.scaled(noise).log_density(point)
    else:
        # Newton's step overshoots for a rare event, and the dispersion would be set by that row.
        fitted, reach = path.predictor(step.weights), 2 * point.var**0.5
        near = Point(point.mean.clip(fitted - reach, fitted + reach), point.var)
        outcome, noise = outcome.refitted(near, left_out=True), np.ones_like(noise)
        density = outcome.log_density(point)
    if basis is None:
        ridge = Ridge(step.weights, np.zeros((width, 0)), step.var[-1:], step.var[:-1], noise)
    else:
        mean = np.vstack([basis @ step.weights[:-1].astype(basis.dtype), step.weights[-1]])
        rest = np.tile(step.rest * (width > basis.shape[1]), (width, 1))
        rest[free], used = 0, np.append(step.var[:-1].any(1), True)
        ridge = Ridge(mean, basis[:, used[:-1]], step.var[used], rest, noise)
    ridge.mean[-1] *= expansion.has_bias
    return ridge.padded(expansion.x.shape[1] - width), outcome, density


def _is_worth_turning(x: Design, curvature: np.ndarray, alike: np.ndarray | None) -> bool:
    """Whether principal components are affordable, and unless they are cheap, would differ much."""
    most = _MOST_CELLS[isinstance(x, SparseDesign | StreamedDesign)]
    if min(x.shape) > _MOST_COMPONENTS or len(x) * x.shape[1] > most:
        return False
    if alike is None or min(*x.shape, len(alike)) <= _FEW_COMPONENTS:
        return True
    by_chance = len(alike) * (curvature @ curvature) / curvature.sum() ** 2
    return bool(np.vdot(alike, alike) / len(alike) > 1 + by_chance + _ALIKE)


class _Path:
    def __init__(
        self,
        expansion: Expansion,
        x: Design,
        free: np.ndarray,
        free_var: float,
        is_orthogonal: bool,
    ) -> None:
        self.x, self.outcome, self.tensor = x, expansion.outcome, expansion.tensor
        self.offset, self.level = expansion.predictor(0 * expansion.weights), expansion.weights[-1]
        self.is_orthogonal, weight = is_orthogonal, self.outcome.weight
        self.sizes = np.vstack([array(x.column_squares(self.tensor(weight))), weight.sum()])
        # The precisions that are given. The intercept's prior is flat.
        self.given = np.full_like(self.sizes, np.nan)
        self.given[free], self.given[-1] = 1 / free_var, 0 if expansion.has_bias else 1e100
        self.is_exact, exact = expansion.is_exact, expansion.curvature.sum(0) / weight.sum()
        self.score = self._score(
            expansion.slope + expansion.curvature * (expansion.fitted - self.offset)
        )
        self.usual = exact if expansion.is_exact else 0 * exact + self.outcome.noise_scale**-2

    def scored(self) -> Iterator[tuple[_Step, np.ndarray]]:
        """Start where the weights have about one degree of freedom, and shrink them ever less."""
        outcome, is_shrunk, best, last = self.outcome, np.isnan(self.given), -np.inf, -np.inf
        weights = np.vstack([np.zeros((self.x.shape[1], len(self.level))), self.level])
        information = self.usual * self.sizes
        most = (information * is_shrunk).sum(0).clip(min=1e-6)
        for penalty in most * np.exp(-np.arange(_MOST_STEPS))[:, None]:
            advance("trying dense fits")
            prior = np.where(is_shrunk, penalty, self.given)
            if self.is_orthogonal and self.is_exact:
                weights = self.score / (prior + information)
            else:
                weights = self._mode(weights, prior, prior + information)
            mode = Mode(self.x, outcome, self.predictor(weights), prior)
            information, point = mode.left_out(information, self.is_orthogonal)
            step, score = self._scored(weights, 1 / (prior + information), 1 / penalty, point, mode)
            yield step, score
            dof = (information / (prior + information)).sum(0).min()
            is_spent = dof > 0.9 * min(len(self.x), int(np.count_nonzero(self.sizes)))
            if score.max() < best - _LOST or (is_spent and score.max() < last + 0.1):
                return
            best, last = max(best, score.max()), score.max()

    def _scored(
        self, weights: np.ndarray, var: np.ndarray, rest: np.ndarray, point: Point, mode: Mode
    ) -> tuple[_Step, np.ndarray]:
        outcome, (mean, row_var), noise = self.outcome, point, np.ones(len(rest))
        if outcome.is_logit:
            # A real signal is tidier than this prior, whose doubt would flatten the probabilities.
            # So a factor on the logits takes its place.
            means = np.exp(_GAINS)[:, None, None] * mean
            score = outcome.log_density(Point(means, 0 * mean)) @ outcome.weight - _GAINS**2 / 2
            return _Step(weights, 0 * var, 0 * rest, noise, mean, 0 * mean), score
        doubt: Any = outcome.most_doubt(point)
        if not self.is_exact:
            doubt = min(doubt, outcome.most_doubt(Point(mode.mean, mode.times_squares(var))))
        if (least := outcome.least_noise) is not None:
            squares = (mode.slope / mode.curvature + mode.mean - mean) ** 2
            noise = np.average(squares / (row_var + 1 / mode.curvature), 0, outcome.weight) + least
            outcome, doubt = outcome.scaled(noise**0.5), noise
        score = outcome.log_density(Point(mean, doubt * row_var)) @ outcome.weight
        return _Step(weights, doubt * var, doubt * rest, noise, mean, doubt * row_var), score[None]

    def predictor(self, weights: np.ndarray) -> np.ndarray:
        return self.offset + array(self.x.times(self.tensor(weights[:-1]))) + weights[-1]

    def _score(self, slope: np.ndarray) -> np.ndarray:
        return np.vstack([array(self.x.transpose_times(self.tensor(slope))), slope.sum(0)])

    def _mode(self, start: np.ndarray, prior: np.ndarray, precision: np.ndarray) -> np.ndarray:
        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope = self.outcome.plug_in(self.predictor(weights))
            return (prior * weights**2).sum() / 2 - value, prior * weights - self._score(slope)

        first, slope = loss(start)
        # L-BFGS begins with a step of length 1, which in these units is Newton's.
        size = np.linalg.norm(slope / precision**0.5) + 1e-6
        unit = size / precision**0.5

        def scaled(steps: np.ndarray) -> tuple[float, np.ndarray]:
            moved = start + unit * steps.reshape(start.shape)
            value, own = loss(moved) if steps.any() else (first, slope)
            return (value - first) / size**2, (own * unit).ravel() / size**2

        options = {"ftol": 1e-5, "gtol": 0, "maxiter": 100}
        found = minimize(scaled, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
        return start + unit * found.x.reshape(start.shape)


def _components(x: Design, weight: Tensor, free: Tensor) -> tuple[np.ndarray, Design]:
    """Return directions along which the columns are orthogonal, and the columns along them.

    The first span the `free` columns, and the others what those leave of the rest.
    """
    values = x.columns(torch.arange(x.shape[1], device=x.device))
    root = weight.sqrt()[:, None].to(values)
    kept = values[:, free].double() * root
    slopes = torch.linalg.pinv(kept).to(values) @ values.mul_(root)
    values.addmm_(kept.to(values), slopes, alpha=-1)[:, free] = 0
    is_wide = values.shape[1] > len(values)
    products = values.new_zeros(min(values.shape), min(values.shape))
    squares, vectors = torch.linalg.eigh(add_gram(products, values.T if is_wide else values))
    real = squares > squares[-1] * 16 * torch.finfo(squares.dtype).eps
    vectors, sizes = vectors[:, real], squares[real].sqrt()
    scores = vectors * sizes if is_wide else values @ vectors
    basis = (values.T @ (vectors / sizes) if is_wide else vectors).cpu().numpy()
    if len(free):
        index, explained = free.cpu().numpy(), array(slopes)
        explained[:, index] = basis[index] = 0
        # What the free columns explain of a new row is no direction that the data never saw.
        beyond = explained - explained @ basis @ basis.T
        _, sizes, beyond = np.linalg.svd(beyond - beyond @ basis @ basis.T, False)
        beyond = beyond[sizes > 1e-3 * np.linalg.norm(explained)].T
        turn = torch.linalg.eigh(kept.T @ kept)[1]
        basis = np.hstack([np.zeros((len(basis), len(free))), basis, beyond])
        basis[index] = -explained @ basis
        basis[index, : len(free)] = array(turn)
        unseen = scores.new_zeros(len(root), beyond.shape[1])
        scores = torch.hstack([(kept @ turn).to(scores), scores, unseen])
    return basis, DenseDesign((scores / root).masked_fill_(root == 0, 0))  # A stream keeps those.
