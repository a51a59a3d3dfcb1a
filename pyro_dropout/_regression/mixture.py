"""Predictions of a weighted average of fits, in the model's units."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import elementwise
from scipy.special import expit
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.progress import advance, shown
from pyro_dropout._data.design import Design
from pyro_dropout._regression.added import Offset
from pyro_dropout._regression.member import Member

#: A member with less weight than this is not worth its time or its room in a file.
NEGLIGIBLE = 1e-4

#: Rows in one pass, for linear models and for networks, with up to 8 outputs.
#: Each row takes many points or draws.
_ROWS_PER_PASS = {True: 4096, False: 512}

_Parts = list[tuple[float, Any]]


class Mixture:
    """The members that count, heaviest first, with weights that sum to 1."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = sorted(
            (member for member in members if member.weight >= NEGLIGIBLE),
            key=lambda member: -member.weight,
        )
        total = sum(member.weight for member in self.members)
        self.weights = [member.weight / total for member in self.members]

    @property
    def is_linear(self) -> bool:
        return self.members[0].is_linear

    def coefficients(self) -> tuple[Tensor, Tensor]:
        """Return the mean weights ``(p, k)`` and intercepts ``(k,)`` of linear members."""
        shares = [
            (w, one.coefficients()) for w, one in zip(self.weights, self.members, strict=True)
        ]
        weights, bias = (torch.stack([w * pair[i] for w, pair in shares]).sum(0) for i in (0, 1))
        return weights, bias

    @torch.no_grad()
    @shown("Predicting")
    def mean(self, x: Design, offset: Offset = None) -> Tensor:
        """Return E[y], or the classes' probabilities, shaped ``(n_rows, k)``."""
        return torch.cat([_mean(parts) for _, parts in self.passes(x, offset)])

    @torch.no_grad()
    def predictor(self, x: Design, offset: Offset = None) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance of the predictor."""
        means: list[Any] = []
        variances: list[Any] = []
        for _, parts in self.passes(x, offset):
            means.append(mean := sum(w * _over_draws(fn.f.mean) for w, fn in parts))
            variances.append(
                sum(w * _over_draws(fn.f.variance() + (fn.f.mean - mean) ** 2) for w, fn in parts)
            )
        return torch.cat(means), torch.cat(variances)

    @torch.no_grad()
    @shown("Predicting")
    def log_density(self, x: Design, y: Tensor, offset: Offset = None) -> Tensor:
        """Return each row's predictive log-density."""
        return torch.cat([_log_density(parts, y[rows]) for rows, parts in self.passes(x, offset)])

    @torch.no_grad()
    @shown("Predicting")
    def class_log_prob(self, x: Design, offset: Offset, n_classes: int) -> Tensor:
        """Return the classes' log-probabilities, ``(n_rows, n_classes)``."""
        blocks = []
        for _, parts in self.passes(x, offset):
            like = parts[0][1].f.mean
            if parts[0][1].likelihood.joint:
                blocks.append(_mean(parts).clamp(min=1e-300).log())
            else:  # One minus a probability near 1 would have no digits left.
                labels = (like.new_full(like.shape[-2:-1], label) for label in range(n_classes))
                blocks.append(torch.stack([_log_density(parts, y) for y in labels], dim=1))
        return torch.cat(blocks)

    @torch.no_grad()
    @shown("Predicting")
    def quantiles(self, x: Design, probs: Sequence[float], offset: Offset) -> np.ndarray:
        """Return quantiles of a new y, shaped ``(len(probs), n_rows, k)``."""
        passes = self.passes(x, offset)
        return np.concatenate([[_quantile(parts, p) for p in probs] for _, parts in passes], axis=1)

    @torch.no_grad()
    def cdf(self, x: Design, y: np.ndarray, offset: Offset) -> np.ndarray:
        """Return P(Y <= y), for y shaped ``(n_rows, k)``."""
        return np.concatenate([_cdf(parts, y[rows]) for rows, parts in self.passes(x, offset)])

    def passes(self, x: Design, offset: Offset) -> Iterator[tuple[slice, _Parts]]:
        """Yield runs of rows, with each member's weight and distribution of y."""
        width = self.members[0].likelihood.n_outputs
        step = max(_ROWS_PER_PASS[self.is_linear] // -(-width // 8), 1)
        for start in range(0, len(x), step):
            advance(f"row {start:,} of {len(x):,}")
            rows = slice(start, start + step)
            part, shift = x.rows(rows), None if offset is None else offset[rows]
            observations = [member.observation(part, shift) for member in self.members]
            yield rows, list(zip(self.weights, observations, strict=True))


def _mean(parts: _Parts) -> Tensor:
    means = [w * _over_draws(fn.likelihood.predictive_mean(fn.f, *fn.noise)) for w, fn in parts]
    return torch.stack(means).sum(0).double()


def _log_density(parts: _Parts, y: Tensor) -> Tensor:
    terms = [(w, fn.log_density(y).reshape(-1, len(y)).double()) for w, fn in parts]
    return torch.cat([draws + math.log(w / len(draws)) for w, draws in terms]).logsumexp(0)


def _over_draws(values: Any) -> Any:
    return values.reshape(-1, *values.shape[-2:]).mean(0)


def _cdf(parts: _Parts, y: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
    total = np.zeros(y.shape)
    for weight, fn in parts:
        f = Moments(fn.f.mean[..., rows, :], None if fn.f.var is None else fn.f.var[..., rows, :])
        noise = (part[rows] if part.dim() == 2 else part for part in fn.noise)  # If by row.
        total += weight * _over_draws(fn.likelihood.predictive_cdf(y, f, *noise))
    return total


def _quantile(parts: _Parts, prob: float) -> np.ndarray:
    mean = _mean(parts).cpu().numpy()

    def excess(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        rows, columns = np.divmod(cells, mean.shape[1])
        y, places = mean[rows], (np.arange(len(rows)), columns)
        y[places] = points
        return _cdf(parts, y, rows)[places] - prob

    start, cells = mean.ravel(), (np.arange(mean.size),)
    if (upper := parts[0][1].likelihood.upper) is not None:

        def placed(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
            logs = np.sinh(points)
            return upper * expit(logs) if np.isfinite(upper) else start[cells] * np.exp(logs)

        limits = {"xatol": 1e-6, "fatol": 1e-5 * min(prob, 1 - prob)}
        found = elementwise.find_root(
            lambda *own: excess(placed(*own), own[1]), (-4, 4), args=cells, tolerances=limits
        )
        # Without a root, the quantile is within an end's own chance.
        end = np.where(found.f_bracket[0] > 0, 0, upper)
        return np.where(found.success, placed(found.x, *cells), end).reshape(mean.shape)
    if not parts[0][1].likelihood.discrete:
        ends = elementwise.bracket_root(excess, start - 1, start + 1, factor=4, args=cells).bracket
        limits = {"xatol": 1e-12, "fatol": 1e-9 * min(prob, 1 - prob)}
        return elementwise.find_root(excess, ends, args=cells, tolerances=limits).x.reshape(
            mean.shape
        )

    def between(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Between whole numbers the cdf is interpolated, from 0 at -1."""
        return np.where(points > -1, excess(points.clip(min=1e-9 - 1), cells) + 1e-12, -prob)

    reach = 1 + 2 * start**0.5
    ends = elementwise.bracket_root(
        between, start - reach, start + reach, factor=4, args=cells
    ).bracket
    below = elementwise.find_root(between, ends, args=cells, tolerances={"xatol": 0.9}).bracket[0]
    count = np.ceil(below).clip(min=0)
    return (count + (between(count, *cells) < 0)).reshape(mean.shape)
