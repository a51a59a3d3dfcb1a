"""Noise whose size depends on the inputs: a second masked regression, on the residuals."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._data.design import DenseDesign, Design, as_tensor
from pyro_dropout._data.scaling import Scaling, weighted_quantile
from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.added import Offset
from pyro_dropout._regression.linear import fit_guide, solve
from pyro_dropout._regression.mixture import Mixture
from pyro_dropout.likelihoods._heteroscedastic import Spread

_MOST_COLUMNS, _MOST_CELLS = 100, 20_000_000

#: Features are held within Tukey's outer fences, this many interquartile ranges past the quartiles.
#: The noise is the exponential of a line, which a skewed column's tail would take to any size.
_FENCE = 3


@dataclass(frozen=True)
class Noise:
    """The logarithm of a factor on the fit's noise, ``features @ weights[:-1] + weights[-1]``.

    The features are some of the model's `columns`, its mean predictor, and that squared. They are
    held within their fenced `limits`, and the result within its training range, which comes last.
    """

    columns: np.ndarray
    limits: np.ndarray  # (2, n_features + k)
    weights: np.ndarray  # (n_features + 1, k)

    @classmethod
    def learn(
        cls, mixture: Mixture, task: Task, offset: Offset, n_plain: int, precision: Any = 1.0
    ) -> Self:
        """`task` has the rows' own weights, and the fit had those times `precision`."""
        mean, var = mixture.predictor(task.x, offset)
        y = task.likelihood.linked(task.y).reshape(mean.shape)
        scale = mixture.members[0].noise[0]
        leverage = (var * precision / scale**2).clamp(max=0.8)  # A fit leans towards its rows.
        squares = ((y - mean) / scale) ** 2 / (1 - leverage)
        excess = (squares - task.weight @ squares / task.weight.sum()) * task.weight[:, None]
        promise = task.x.transpose_times(excess).square().sum(1)[:n_plain]
        count = min(_MOST_COLUMNS, _MOST_CELLS // len(y))
        columns = promise.argsort(descending=True, stable=True)[:count].sort().values.cpu().numpy()

        features, weight = _features(mixture, task.x, columns), task.weight.cpu().numpy()
        features = features.clip(*_fences(features, weight))
        centre = np.average(features, 0, weight)
        spread = np.average((features - centre) ** 2, 0, weight) ** 0.5
        scaling = Scaling(centre, np.where(spread > 1e-9, spread, 0))
        x, groups = DenseDesign(as_tensor(scaling.apply(features))), torch.arange(len(centre))
        rows = x, squares.sqrt().squeeze(1).cpu(), as_tensor(weight), None
        second = Task(
            *rows, Spread(y.shape[1]), groups, seed=task.seed, options={"progress": False}
        )
        members = solve(fit_guide(second, "ensemble"), second, "ensemble").members
        weights, bias = (part.numpy() for part in Mixture(members).coefficients())
        weights = weights * scaling.inverse[:, None]
        bias = bias - centre @ weights
        seen = np.column_stack([features, features @ weights + bias])[weight > 0]
        return cls(columns, np.stack([seen.min(0), seen.max(0)]), np.vstack([weights, bias]))

    def scale(self, mixture: Mixture, x: Design) -> Tensor:
        """Return the factor for each row and target."""
        limits, ends = np.hsplit(self.limits, [len(self.weights) - 1])
        features = _features(mixture, x, self.columns).clip(*limits)
        log_scale = (features @ self.weights[:-1] + self.weights[-1]).clip(*ends)
        return as_tensor(np.exp(log_scale)).to(x.device)


def _fences(features: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A feature that mostly has one value, such as a rare flag, keeps its whole range."""
    shares = np.array([0.25, 0.75])
    low, high = np.transpose([weighted_quantile(values, weight, shares) for values in features.T])
    reach = np.where(low < high, _FENCE * (high - low), np.inf)
    return np.stack([low - reach, high + reach])


def _features(mixture: Mixture, x: Design, columns: np.ndarray) -> np.ndarray:
    mean = x.times(mixture.coefficients()[0].to(x.device))
    return torch.cat([x.columns(as_tensor(columns).to(x.device)), mean, mean**2], 1).cpu().numpy()
