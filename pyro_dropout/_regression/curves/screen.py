"""Quick scores of residuals against squares, cubes and products, for many columns at once."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

#: Values count up to so many standard deviations, so that a few rows decide nothing.
_REACH = 3.0

_DEGREE = 4

#: So many cells stay in the processor's cache.
_BLOCK_CELLS = 2**15


def tamed(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return columns standardised and clipped, twice, in single precision."""
    share = weight / weight.sum()
    return np.hstack([_tamed(block, share) for block in _blocks(values)])


def _blocks(values: np.ndarray) -> Iterator[np.ndarray]:
    step = max(_BLOCK_CELLS // len(values), 16)
    return (values[:, start : start + step] for start in range(0, max(values.shape[1], 1), step))


def _tamed(values: np.ndarray, share: np.ndarray) -> np.ndarray:
    for _ in range(2):
        values = _unit(values - share @ values, share).clip(-_REACH, _REACH)
    return (values - share @ values).astype(np.float32)


def _unit(values: np.ndarray, share: np.ndarray, least: float = 1e-150) -> np.ndarray:
    size = (share @ values**2) ** 0.5
    return values / np.where(size > least, size, np.inf)


def bends(values: np.ndarray, weight: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """Return the log p-value of a polynomial beside each line."""
    rows = [own.astype(np.float32) for own in (weight / weight.sum(), slope, _squares(slope))]
    statistic = np.concatenate([_bends(block, *rows) for block in _blocks(values)])
    return np.log(special.chdtrc((_DEGREE - 1) * slope.shape[1], statistic).clip(min=1e-300))


def _bends(values: np.ndarray, share: np.ndarray, slope: np.ndarray, spread: np.ndarray) -> Any:
    functions = [np.ones_like(values), _unit(values, share, 1e-30)]
    while len(functions) <= _DEGREE:
        new = functions[-1] * values
        for earlier in functions[-2:]:
            new -= earlier * (share @ (new * earlier))
        functions.append(_unit(new, share, 1e-2))
    return sum(_tested(own.T @ slope, own.T**2 @ spread).astype(float) for own in functions[2:])


def crossed(first: np.ndarray, second: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the sums over `rows` ``(n, k)`` of each product of a row of one and of the other."""
    return np.stack([first * own @ second.T for own in rows.T.astype(np.float32)], -1)


def products(values: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """Return the chi-squared statistic of each product of two columns."""
    slope, squares = slope.astype(np.float32), values**2
    scores = crossed(values.T, values.T, slope)
    roots = (squares * own[:, None] for own in _squares(slope).T ** 0.5)
    spreads = [own.T @ own for own in roots]
    statistic = _tested(scores, np.stack(spreads, -1))
    np.fill_diagonal(statistic, 0)
    return statistic


def _squares(slope: np.ndarray) -> np.ndarray:
    """Each row's variance: half its own, which allows for uneven noise, and half the average."""
    return ((slope**2 + (slope**2).mean(0)) / 2).astype(np.float32)


def _tested(score: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return (score**2 / variance.clip(min=1e-30)).sum(-1)
