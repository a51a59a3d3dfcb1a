"""Quick scores of residuals against squares, cubes and products, for many columns at once."""

import numpy as np
from scipy import stats

#: Values count up to so many standard deviations, so that a few rows decide nothing.
_REACH = 3.0

_DEGREE = 4


def tamed(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return columns standardised and clipped, twice, in single precision."""
    for reach in (_REACH, _REACH):
        values = _unit(values - np.average(values, 0, weight), weight).clip(-reach, reach)
    return (values - np.average(values, 0, weight)).astype(np.float32)


def _unit(values: np.ndarray, weight: np.ndarray, least: float = 1e-150) -> np.ndarray:
    size = (weight @ values**2 / weight.sum()) ** 0.5
    return values / np.where(size > least, size, np.inf)


def bends(
    values: np.ndarray, weight: np.ndarray, slope: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log p-value of a polynomial beside each line, and the share it explains."""
    weight, functions = weight.astype(np.float32), [np.ones_like(values), _unit(values, weight)]
    while len(functions) <= _DEGREE:
        new = functions[-1] * values
        for earlier in functions[-2:]:
            new = new - earlier * (weight @ (new * earlier) / weight.sum())
        functions.append(_unit(new, weight, 1e-2).astype(np.float32))
    parts = [_tested(own.T @ slope, own.T**2 @ _squares(slope), slope) for own in functions[2:]]
    statistic, share = np.sum(parts, axis=0)
    return stats.chi2.logsf(statistic, (_DEGREE - 1) * slope.shape[1]), share


def products(
    values: np.ndarray, weight: np.ndarray, slope: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log p-value of each product of two columns, and the share it explains."""
    slope, squares = slope.astype(np.float32), values**2
    scores = np.stack([values.T * own @ values for own in slope.T], -1)
    spreads = [squares.T * own @ squares for own in _squares(slope).T]
    statistic, share = _tested(scores, np.stack(spreads, -1), slope)
    np.fill_diagonal(statistic, 0)
    return stats.chi2.logsf(statistic, slope.shape[1]), share


def _squares(slope: np.ndarray) -> np.ndarray:
    """Each row's variance: half its own, which allows for uneven noise, and half the average."""
    return ((slope**2 + (slope**2).mean(0)) / 2).astype(np.float32)


def _tested(
    score: np.ndarray, variance: np.ndarray, slope: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    statistic = (score**2 / variance.clip(min=1e-30)).sum(-1)
    return statistic, statistic / slope.size
