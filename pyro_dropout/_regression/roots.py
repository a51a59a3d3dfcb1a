"""Where many increasing functions cross zero, for inverting distribution functions."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import elementwise

#: Takes points and the numbers of the functions to evaluate there.
Functions = Callable[[np.ndarray, np.ndarray], np.ndarray]


#: Of more than four times so many functions, so many are solved first, as a guide to the rest.
_PILOTS = 64


def real_root(functions: Functions, start: np.ndarray, tolerance: float) -> np.ndarray:
    ends = _bracket(functions, *_guess(real_root, functions, start, tolerance))
    limits = {"xatol": 1e-12, "fatol": tolerance}
    return elementwise.find_root(
        functions, ends, args=(np.arange(len(start)),), tolerances=limits
    ).x


def whole_root(functions: Functions, start: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the least whole number from 0 at which each function reaches zero."""

    def excess(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return np.where(points < 0, -1.0, functions(points.clip(min=0), cells) + tolerance)

    guess, step = _guess(whole_root, functions, start, tolerance)
    low, high = _bracket(excess, guess.round(), np.ceil(step))
    while True:
        middle = np.floor((low + high) / 2)
        if not len(cells := np.flatnonzero((low < middle) & (middle < high))):
            return high
        reached = excess(middle[cells], cells) >= 0
        high[cells[reached]], low[cells[~reached]] = middle[cells[reached]], middle[cells[~reached]]


def _guess(
    solve: Callable[..., np.ndarray], functions: Functions, start: np.ndarray, tolerance: float
) -> tuple[np.ndarray, float]:
    """Return points near the roots, and about how near. Like starts tend to have like roots."""
    if len(start) <= 4 * _PILOTS or not np.isfinite(start).all():
        return start, 1.0
    pilots = np.argsort(start)[np.linspace(0, len(start) - 1, _PILOTS).astype(int)]
    roots = solve(lambda points, cells: functions(points, pilots[cells]), start[pilots], tolerance)
    gaps = np.nan_to_num(roots - start[pilots], posinf=0)
    step = max(2 * float(np.median(abs(np.diff(gaps)))), 1e-6)
    return start + np.interp(start, start[pilots], gaps), step


def _bracket(functions: Functions, start: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Go from `start` in ever longer steps, to points below zero and points that reach it."""
    cells = np.arange(len(start))
    is_below = functions(start, cells) < 0
    near, step = start.copy(), np.where(is_below, size, -size)
    for _ in range(400):
        cells = cells[(functions(near[cells] + step[cells], cells) < 0) == is_below[cells]]
        if not len(cells):
            break
        near[cells] += step[cells]
        step[cells] *= 4
    return np.minimum(near, near + step), np.maximum(near, near + step)
