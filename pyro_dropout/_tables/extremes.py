"""Which of a table's cells are extreme. Left in, they would set their column's scale."""

import numpy as np

from pyro_dropout._data.extremes import MOST_CODED, MOST_SHARE, Usual, described, usual_range
from pyro_dropout._tables.survey import Survey

_MOST_CELLS = 50_000_000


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
    terms = terms[np.argsort(-reach[terms], kind="stable")][: _MOST_CELLS // len(weight)]
    if not len(inputs := np.sort(columns.terms.input[terms])):
        return {}
    values, extremes = table.cells.values(np.arange(len(weight)), inputs), {}
    # Sorting every column would take longer than the fit. A gap shows in the spread of the rest.
    distance = abs(values - np.median(values[:: -(-len(values) // 500)], axis=0))
    far, furthest = (distance > distance.max(0) / 4).T, (distance == distance.max(0)).T
    has_gap = (far @ weight <= MOST_SHARE * weight.sum()) | (far == furthest).all(1)
    for position, column in zip(inputs[has_gap].tolist(), values.T[has_gap], strict=True):
        if usual := usual_range(column, weight, MOST_CODED):
            rows = usual.excludes(column) & (weight > 0)
            rest = y[~rows & (weight > 0)]
            if not (abs(y[rows] - np.median(rest, axis=0)) > np.ptp(rest, axis=0)).any(1).all():
                extremes[position] = usual, described(column[rows])
    return extremes
