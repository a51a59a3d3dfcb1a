"""Where many increasing functions cross zero, for inverting distribution functions."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import elementwise

#: Takes points and the numbers of the functions to evaluate there.
Functions = Callable[[np.ndarray, np.ndarray], np.ndarray]


def real_root(functions: Functions, start: np.ndarray, tolerance: float) -> np.ndarray:
    ends = (_step_out(functions, start, -1.0), _step_out(functions, start, 1.0))
    limits = {"xatol": 1e-12, "fatol": tolerance}
    return elementwise.find_root(
        functions, ends, args=(np.arange(len(start)),), tolerances=limits
    ).x


def whole_root(functions: Functions, start: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the least whole number from 0 at which each function reaches zero."""
    high = _step_out(functions, start.round(), np.ceil(start**0.5) + 1)
    low = np.full_like(high, -1)
    while True:
        middle = np.floor((low + high) / 2)
        if not len(cells := np.flatnonzero((low < middle) & (middle < high))):
            return high
        reached = functions(middle[cells], cells) >= -tolerance
        high[cells[reached]], low[cells[~reached]] = middle[cells[reached]], middle[cells[~reached]]


def _step_out(functions: Functions, start: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    """Go from `start` in ever longer steps, until each function has the steps' sign."""
    step = np.full_like(start, step)
    cells = np.arange(len(start))
    for _ in range(400):
        cells = cells[functions(start[cells] + step[cells], cells) * np.sign(step[cells]) < 0]
        if not len(cells):
            break
        step[cells] *= 4
    return start + step
