"""Rows and their weights."""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

_CELLS_PER_BLOCK = 2**16

#: In a table of frequencies, more than this share of the rows have inputs that others have too.
_FEW_REPEATS = 0.1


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
    return weight


def per_witness(weight: np.ndarray) -> float:
    """Return the weight that counts as one row, if each row is one observation (Kish 1965)."""
    unit = weight.max()
    return float(unit * (weight / unit) @ (weight / unit) / (weight / unit).sum())


class Merged(NamedTuple):
    """The distinct rows, in an order set by content.

    Attributes
    ----------
    rows : array
        Where each comes first.
    weight : array
        Their total weights, as numbers of independent observations.
    alike : array
        A number that is equal for rows with the same inputs.
    """

    rows: np.ndarray
    weight: np.ndarray
    alike: np.ndarray


def merge_rows(x: Any, outcomes: np.ndarray, weight: np.ndarray, width: int) -> Merged:
    """Merge equal rows. y is the first `width` of the `outcomes`, and the rest are as inputs.

    The bound has many optima, so rounding alone can change a fit. After this step a shuffled
    table, or a weight of 2 in place of a repeated row, gives the very same numbers to fit.
    """
    inputs = _hash_rows(x)
    keys = inputs + _mix(_hash_rows(outcomes))
    _, rows, group = np.unique(keys, return_index=True, return_inverse=True)
    inputs = inputs[rows] + _mix(_hash_rows(outcomes[rows, width:]))
    alike = np.unique(inputs, return_inverse=True)[1]
    # Only whole numbers can be frequencies.
    merged: np.ndarray = np.bincount(
        group, weight / (per_witness(weight) if (weight % 1).any() else 1)
    )
    if (merged != 1).any() and _are_copies(x[rows], merged, alike):
        merged /= per_witness(merged)
    return Merged(rows, merged, alike)


def _are_copies(x: Any, weight: np.ndarray, alike: np.ndarray) -> bool:
    """Whether inputs repeat far more often than their values would by chance, and y with them."""
    share = weight / weight.sum()
    totals, varies = np.bincount(alike, share), np.bincount(alike) > 1
    if totals[varies].sum() > _FEW_REPEATS:
        return False
    least = _FEW_REPEATS**2 * totals @ totals
    if scipy.sparse.issparse(x):
        filled = share @ (x != 0)
        return bool(np.prod(filled**2 + (1 - filled) ** 2) < least)
    each = (np.bincount(np.unique(column, return_inverse=True)[1], share) for column in x.T)
    return any(chance < least for chance in accumulate((own @ own for own in each), np.multiply))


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
