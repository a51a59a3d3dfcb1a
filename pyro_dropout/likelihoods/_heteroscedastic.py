"""Normal noise whose size depends on the inputs."""

import math

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout.likelihoods._base import PREDICTION_POINTS, Likelihood
from pyro_dropout.likelihoods._continuous import MIN_SCALE, mean_and_spread

#: The range of log sigma, in standardised units. Far from the data it would overflow.
LOG_SCALES = (math.log(MIN_SCALE), -math.log(MIN_SCALE))


class Heteroscedastic(Likelihood):
    """y ~ Normal(f, exp(g)), where the last layer gives both f and g. See `Likelihood`.

    The predictor has ``2 * n_outputs`` columns: all the f, then all the g. For independent
    Gaussian f and g, with g inside the range of +-9.2 to which it is held, ::

        E[log p(y)] = -E[g] - ((y - E[f])^2 + Var[f]) exp(2 Var[g] - 2 E[g]) / 2 - log(2 pi) / 2

    Examples
    --------
    >>> from pyro_dropout import MLP
    >>> MLP(3, (20,), "heteroscedastic").layers[-1].n_out
    2
    """

    support = "finite numbers"
    key, link, effect = "heteroscedastic", "identity", "{target}"
    exact = True

    @property
    def n_predictors(self) -> int:
        return 2 * self.n_outputs

    def shift(self, f: Moments, offset: Tensor) -> Moments:
        offset = offset.expand(-1, self.n_outputs)
        return f.shift(torch.cat([offset, torch.zeros_like(offset)], -1))

    def distribution(self, f: Tensor, *noise: Tensor) -> dist.Normal:
        location, log_scale = f.chunk(2, -1)
        return dist.Normal(location, log_scale.clamp(*LOG_SCALES).exp(), validate_args=False)

    def closed_form(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        location, log_scale = _halves(f)
        return _expected_normal((y - location.mean) ** 2 + location.variance(), log_scale)

    def points(self, f: Moments, count: int) -> tuple[Tensor, Tensor]:
        (locations, weights), (log_scales, _) = (half.nodes(count) for half in _halves(f))
        grid = torch.broadcast_tensors(locations[:, None], log_scales[None])
        return torch.cat(grid, -1).flatten(0, 1), weights.outer(weights).flatten()

    def predictive_mean(self, f: Moments, *noise: Tensor) -> Tensor:
        return _halves(f)[0].mean

    def predictive_log_density(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        normals, weights = self._predictive(f)
        return (normals.log_prob(y).movedim(0, -1) + weights.log()).logsumexp(-1)

    def predictive_cdf(self, y: np.ndarray, f: Moments, *noise: Tensor) -> np.ndarray:
        normals, weights = self._predictive(f)
        return torch.tensordot(weights, normals.cdf(f.mean.new_tensor(y)), dims=1).cpu().numpy()

    def _predictive(self, f: Moments) -> tuple[dist.Normal, Tensor]:
        """Return a mixture of Normals: f is integrated out exactly, and g by quadrature."""
        location, log_scale = _halves(f)
        points, weights = log_scale.nodes(PREDICTION_POINTS)
        variance = (2 * points.clamp(*LOG_SCALES)).exp() + location.variance()
        return dist.Normal(location.mean, variance.sqrt(), validate_args=False), weights

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        mean, spread = mean_and_spread(y, weight, offset)
        return torch.cat([mean, spread.log()])

    def allows(self, y: Tensor) -> Tensor:
        return y.isfinite()

    def information(self) -> float:
        return 1.0  # Of the order of one row's information about g, whatever the noise.


def _expected_normal(squares: Tensor, log_scale: Moments) -> Tensor:
    """Return the expected Normal log-density of errors with these mean squares."""
    level = log_scale.mean.clamp(*LOG_SCALES)
    # The cap keeps a wild start, or a wild row, from overflowing.
    precision = (2 * (log_scale.variance().clamp(max=LOG_SCALES[1]) - level)).exp()
    return -0.5 * (squares * precision + math.log(2 * math.pi)) - level


def _halves(f: Moments) -> tuple[Moments, Moments]:
    means = f.mean.chunk(2, -1)
    variances = (None, None) if f.var is None else f.var.chunk(2, -1)
    return Moments(means[0], variances[0]), Moments(means[1], variances[1])


class Spread(Likelihood):
    """y ~ Normal(0, exp(f)): residuals, whose size is to be predicted."""

    exact = True

    def distribution(self, f: Tensor, *noise: Tensor) -> dist.Normal:
        return dist.Normal(0 * f, f.clamp(*LOG_SCALES).exp(), validate_args=False)

    def closed_form(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        return _expected_normal(y**2, f)

    def allows(self, y: Tensor) -> Tensor:
        return y.isfinite()

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        return (weight * y**2).sum(0).sqrt().clamp(min=MIN_SCALE).log()

    def information(self) -> float:
        return 2.0
