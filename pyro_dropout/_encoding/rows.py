"""Rows and their weights."""

from typing import Any

import numpy as np
import scipy.sparse

from pyro_dropout._core.notices import warn

_CELLS_PER_BLOCK = 2**16


def per_row(name: str, values: Any, n_rows: int) -> np.ndarray:
    """Read one finite number for each row, or one for all."""
    array = np.asarray(values, dtype=float)
    array = array[:, 0] if array.shape == (n_rows, 1) else array
    if array.shape not in ((), (n_rows,)):
        raise ValueError(f"{name} must be shaped ({n_rows},), to match X; got {array.shape}.")
    array = np.full(n_rows, array)
    if len(bad := np.flatnonzero(~np.isfinite(array))):
        raise ValueError(f"{name} has a NaN or an infinity in row {bad[0]}.")
    return array


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    weight = per_row("sample_weight", 1.0 if sample_weight is None else sample_weight, n_rows)
    for row in np.flatnonzero(weight < 0):
        raise ValueError(f"sample_weight must not be negative; it is {weight[row]} in row {row}.")
    if not weight.any():
        raise ValueError("sample_weight is zero in every row, which leaves nothing to fit.")
    if weight.max() < 0.5:
        warn(
            f"A weight counts as so many repeats of its row, so these {n_rows:,} rows carry the "
            f"evidence of {weight.sum():.3g}. For relative weights, divide them by their mean."
        )
    return weight


def canonical_rows(x: Any, outcomes: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return one position for each distinct row, in an order set by content, and its total weight.

    The bound has many optima, so rounding alone can change a fit. After this step a shuffled
    table, or a weight of 2 in place of a repeated row, gives the very same numbers to fit.
    """
    keys = _hash_rows(x) + _mix(_hash_rows(outcomes))
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    return first, np.bincount(group, weight)


def _hash_rows(x: Any) -> np.ndarray:
    salts = _mix(np.arange(1, x.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    keys = np.empty(x.shape[0], dtype=np.uint64)
    step = max(1, _CELLS_PER_BLOCK * x.shape[0] // max(x.size, 1))
    for start in range(0, x.shape[0], step):
        block = x[start : start + step]
        if scipy.sparse.issparse(block):
            totals = np.zeros(block.nnz + 1, dtype=np.uint64)
            np.cumsum(_hash_cells(block.data, salts[block.indices]), out=totals[1:])
            keys[start : start + step] = np.diff(totals[block.indptr])
        else:
            keys[start : start + step] = _hash_cells(block, salts).sum(1)
    return keys


def _hash_cells(values: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """Zero hashes to zero, so storage does not matter. Adding 0.0 turns -0.0 into it."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    bits ^= bits >> np.uint64(32)
    bits *= salts
    return _mix(bits)


def _mix(bits: np.ndarray) -> np.ndarray:
    """Scramble in place, with the constant of Fibonacci hashing."""
    for _ in range(2):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(29)
    return bits
