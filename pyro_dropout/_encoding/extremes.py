"""Cells far beyond the rest: which are real, and which are errors or codes for a missing cell."""

import numpy as np

from pyro_dropout._core.notices import warn
from pyro_dropout._data.extremes import MOST_CODED, MOST_SHARE, Usual, described, usual_range
from pyro_dropout._data.scaling import ColumnStatistics
from pyro_dropout._encoding.cells import Cells
from pyro_dropout._encoding.columns import Columns
from pyro_dropout._encoding.targets import Target

_MOST_CELLS = 50_000_000

#: So many rows show which columns are worth sorting.
_GLANCE = 250

#: Extreme cells are taken to be errors, unless they explain y better by so many nats, and by
#: this share of what they would as a flag.
_MARGIN, _NEARLY = 3.0, 0.8


def extreme_inputs(
    cells: Cells, y: np.ndarray, weight: np.ndarray, target: Target, found: ColumnStatistics
) -> dict[int, tuple[Usual, str]]:
    """Return the usual range of each input that is better without its extreme cells, and words."""
    columns = cells.columns
    ends = np.sort([found.high - found.mean, found.mean - found.low], axis=0)
    near, reach = ends[:, : columns.terms.n_plain] / found.deviation.clip(min=1e-300)
    # Beside a frequent code the rest are as one point, and for two points this product is 1.
    may_have = (reach > 3.5) | (near * reach < 2)
    is_two_valued = np.isclose(found.size, found.nonzero * np.maximum(found.high, -found.low))
    is_number = columns.terms.kinds() == "number"
    terms = np.flatnonzero(is_number & ~is_two_valued & (found.nonzero > MOST_SHARE) & may_have)
    terms = terms[np.argsort(-reach[terms], kind="stable")][: _MOST_CELLS // _GLANCE]
    if len(terms):
        terms = terms[_may_have_gap(cells, weight, found, terms)][: _MOST_CELLS // len(weight)]
    if not len(inputs := np.sort(columns.terms.input[terms])):
        return {}
    rows, extremes = np.flatnonzero(weight), {}
    y, weight = target.as_numbers(y[rows]), weight[rows]
    for position, column in zip(inputs.tolist(), cells.values(rows, inputs).T, strict=True):
        if not (usual := usual_range(column, weight, MOST_CODED)):
            continue
        is_far = usual.excludes(column)
        versions = np.where(is_far, usual.median, column), column, is_far
        without, as_given, flagged = (_gain(own, y, weight) for own in versions)
        if as_given < max(without + _MARGIN, _NEARLY * (without + flagged)):
            usual = usual._replace(is_frequent=usual.is_frequent or bool(flagged > 2 * _MARGIN))
            extremes[position] = usual, described(column[is_far])
    return extremes


def _gain(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
    """Return the nats that a line in x gains, for the column of y that it explains best."""
    x, y = (own / abs(own).max(0).clip(min=1e-300) for own in (1.0 * x, y))
    x, y = (own - np.average(own, 0, weight) for own in (x, y))
    share = (weight * x @ y) ** 2 / ((weight @ x**2) * (weight @ y**2)).clip(min=1e-300)
    return float(-np.log((1 - share.max()).clip(min=1e-16)) * weight.sum() / 2)


def _may_have_gap(
    cells: Cells, weight: np.ndarray, found: ColumnStatistics, terms: np.ndarray
) -> np.ndarray:
    """Whether few cells are far from the median, or all those that are hold one value."""
    rows = np.flatnonzero(weight)
    held = np.minimum(weight, np.median(weight[rows]))  # No one row may decide.
    step = max(len(rows) / _GLANCE, 1)
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_GLANCE])  # Files can be periodic.
    values = cells.values(rows, cells.columns.terms.input[terms])
    median = np.median(values, axis=0)
    distance = abs(values - median)
    most = np.maximum(found.high[terms] - median, median - found.low[terms])
    far = distance > most / 4
    is_few = step * held[rows] @ far <= 2 * MOST_SHARE * weight.sum()
    return is_few | (far == (distance >= most)).all(0)


def coded_targets(
    cells: Cells, y: np.ndarray, weight: np.ndarray, target: Target
) -> dict[int, float]:
    """Return, by target, a value such as -999 that lies beyond a gap and that no input explains."""
    codes = {}
    for k, column in enumerate(y.T if target.likelihood.outcome not in ("class", "time") else ()):
        if not (usual := usual_range(column, weight, MOST_CODED)):
            continue
        far = column[usual.excludes(column) & (weight > 0)]
        code = max(far, key=abs)
        is_nines = set(f"{abs(code):.12g}"[:-1]) - {"."} == {"9"}
        is_only_negative = len(far) > 1 and (far == code).all() and code < 0
        if (is_nines or is_only_negative) and not _is_explained(cells, column == code, weight):
            codes[k] = float(code)
    return codes


def _is_explained(cells: Cells, is_far: np.ndarray, weight: np.ndarray) -> bool:
    rows = np.flatnonzero(weight)
    inputs = np.arange(min(cells.columns.size, _MOST_CELLS // len(rows)))
    gain = _gain(is_far[rows], cells.values(rows, inputs), weight[rows])
    return bool(gain > weight.sum() * np.log(2) / 2)  # Half of their variance.


def flag_inputs(columns: Columns, texts: dict[int, str]) -> None:
    action = "The fit is better without it, so the median stands in."
    for position, text in texts.items():
        columns.notices.note(f"Has {text}. {action}", position)
    position, text = next(iter(texts.items()))
    others = f" (like {len(texts) - 1} more)" if len(texts) > 1 else ""
    warn(f"Column {columns.names[position]!r}{others} has {text}. {action}")


def flag_target(columns: Columns, name: str, values: np.ndarray) -> None:
    text = (
        f"The target {name!r} has {described(values)}. It looks like a code for a missing value, "
        "and no input explains it, so those rows are left out."
    )
    columns.notices.note(text)
    warn(text)
