"""Which of a table's cells are extreme. Left in, they would set their column's scale."""

import numpy as np

from pyro_dropout._data.extremes import MOST_CODED, MOST_SHARE, Usual, described, usual_range
from pyro_dropout._encoding.survey import Survey

_MOST_CELLS = 50_000_000

#: So many rows show which columns are worth sorting.
_GLANCE = 250


def find_extremes(table: Survey, y: np.ndarray) -> dict[int, tuple[Usual, str]]:
    """Return the usual range of each input that has extreme cells, and words for those.

    Where y, ``(n_rows, k)``, is far out in the same rows, the cells are real and stay.
    """
    columns, found, weight = table.columns, table.statistics, table.weight
    ends = np.sort([found.high - found.mean, found.mean - found.low], axis=0)
    near, reach = ends[:, : columns.terms.n_plain] / found.deviation.clip(min=1e-300)
    # Beside a frequent code the rest are as one point, and for two points this product is 1.
    may_have = (reach > 3.5) | (near * reach < 2)
    is_two_valued = np.isclose(found.size, found.nonzero * np.maximum(found.high, -found.low))
    is_number = columns.terms.kinds() == "number"
    terms = np.flatnonzero(is_number & ~is_two_valued & (found.nonzero > MOST_SHARE) & may_have)
    terms = terms[np.argsort(-reach[terms], kind="stable")][: _MOST_CELLS // _GLANCE]
    if len(terms):
        terms = terms[_may_have_gap(table, terms)][: _MOST_CELLS // len(weight)]
    if not len(inputs := np.sort(columns.terms.input[terms])):
        return {}
    values, extremes = table.cells.values(np.arange(len(weight)), inputs), {}
    for position, column in zip(inputs.tolist(), values.T, strict=True):
        if usual := usual_range(column, weight, MOST_CODED):
            rows = usual.excludes(column) & (weight > 0)
            rest = y[~rows & (weight > 0)]
            if not (abs(y[rows] - np.median(rest, axis=0)) > np.ptp(rest, axis=0)).any(1).all():
                extremes[position] = usual, described(column[rows])
    return extremes


def _may_have_gap(table: Survey, terms: np.ndarray) -> np.ndarray:
    """Whether few cells are far from the median, or all those that are hold one value."""
    rows = np.flatnonzero(table.weight)
    weight = np.minimum(table.weight, np.median(table.weight[rows]))  # No one row may decide.
    step = max(len(rows) / _GLANCE, 1)
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_GLANCE])  # Files can be periodic.
    values, found = table.cells.values(rows, table.columns.terms.input[terms]), table.statistics
    median = np.median(values, axis=0)
    distance = abs(values - median)
    most = np.maximum(found.high[terms] - median, median - found.low[terms])
    far = distance > most / 4
    is_few = step * weight[rows] @ far <= 2 * MOST_SHARE * table.weight.sum()
    return is_few | (far == (distance >= most)).all(0)
