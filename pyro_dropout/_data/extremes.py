"""A few values far from all the rest, such as 99999 written for a missing cell."""

from typing import NamedTuple

import numpy as np

from pyro_dropout._core.words import count, listing
from pyro_dropout._data.scaling import weighted_median

#: They are at most this share of a column, which has at least so many cells.
MOST_SHARE, FEWEST_CELLS = 0.06, 30

#: One value that repeats, as a code does, may be this share of an input.
MOST_CODED = 0.4

_LEAST_GAP = 4.0


class Usual(NamedTuple):
    """Values further than `reach` from the `median` are extreme. Frequent ones count as missing."""

    median: float
    reach: float
    is_frequent: bool = False

    def excludes(self, values: np.ndarray) -> np.ndarray:
        return abs(values - self.median) > self.reach


def usual_range(values: np.ndarray, weight: np.ndarray, most_coded: float = 0.0) -> Usual | None:
    """Return None unless a gap parts a few values from the rest.

    Measured from the median, they must be further out than the last of the rest by a greater factor
    than that is than a typical value. So a long tail needs a wide gap.

    >>> values = np.append(np.linspace(20, 80, 98), [999, -999])
    >>> values[usual_range(values, np.ones(100)).excludes(values)]
    array([ 999., -999.])
    >>> usual_range(np.exp(np.linspace(0, 20, 100)), np.ones(100))
    """
    counted = (weight > 0) & ~np.isnan(values)
    values, weight = values[counted], weight[counted]
    if weight.sum() < FEWEST_CELLS or not np.ptp(values):
        return None
    median = weighted_median(values, weight)
    order = np.argsort(distance := abs(values - median))
    distance, weight = distance[order], weight[order]
    off = distance > 0
    # Where most cells are alike, as in word counts, those few that are not say little of the tail.
    least = _LEAST_GAP * (weight.sum() / weight[off].sum()) ** 2
    factor = np.maximum(least, distance / weighted_median(distance[off], weight[off]))
    most = np.where(distance[1:] == distance[-1], max(most_coded, MOST_SHARE), MOST_SHARE)
    is_few = np.cumsum(weight)[:-1] >= (1 - most) * weight.sum()
    gaps = np.flatnonzero(is_few & off[:-1] & (distance[1:] / factor[:-1] > distance[:-1]))
    if not len(gaps):
        return None
    last = gaps[0]
    is_frequent = weight[last + 1 :].sum() > MOST_SHARE * weight.sum()
    return Usual(median, float(distance[last] * factor[last]), bool(is_frequent))


def described(values: np.ndarray) -> str:
    """Name some extreme values."""
    shown = listing(np.unique(values), 3, "{:.10g}".format)
    return f"an extreme value, {shown}, in {count(len(values), 'row')}"
