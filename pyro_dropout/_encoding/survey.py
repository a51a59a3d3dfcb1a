"""A first look at a table, in memory or streamed: its columns, extreme cells and statistics."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch import Tensor

from pyro_dropout._core.notices import warn
from pyro_dropout._data import cells
from pyro_dropout._data.design import Design, SharedDesign, Stream
from pyro_dropout._data.design.streamed import as_numbers, part_size
from pyro_dropout._data.extremes import MOST_CODED, MOST_SHARE, Usual, described, usual_range
from pyro_dropout._data.scaling import ColumnStatistics, dense
from pyro_dropout._data.workers import OTHER_DATA, Workers
from pyro_dropout._encoding.cells import Cells
from pyro_dropout._encoding.columns import Columns
from pyro_dropout._encoding.rows import canonical_rows
from pyro_dropout._encoding.scaling import UsedTerms, choose_storage

#: From this size on the passes over X are the cost, and single precision halves it.
SINGLE_PRECISION_CELLS = 500_000

#: Medians, and the commonest level of a category, come from an even sample of this many cells.
SAMPLE_CELLS = 2**22

_MOST_CELLS = 50_000_000

#: So many rows show which columns are worth sorting.
_GLANCE = 250


class Survey(NamedTuple):
    """The rows to fit. `design` makes the inputs from some terms, in at least some precision."""

    columns: Columns
    statistics: ColumnStatistics
    outcomes: np.ndarray
    weight: np.ndarray
    design: Callable[[UsedTerms, Any], Design]
    cells: Cells


def survey(
    X: Any, outcomes: np.ndarray, weight: np.ndarray, workers: Workers, aside: list[int], width: int
) -> Survey:
    """Look, and look again without any extreme cells. y is the first `width` of the `outcomes`."""
    look = partial(_look, X, outcomes, weight, workers, aside)
    table = look({})
    if extremes := _find_extremes(table, table.outcomes[:, :width]):
        table = look({position: usual for position, (usual, _) in extremes.items()})
        _flag_extremes(table, {position: text for position, (_, text) in extremes.items()})
    return table


def _look(
    X: Any,
    outcomes: np.ndarray,
    weight: np.ndarray,
    workers: Workers,
    aside: list[int],
    usual: dict[int, Usual],
) -> Survey:
    if isinstance(X, Stream):
        return _of_stream(X, outcomes, weight, workers, usual)
    columns, values = Columns.learn(X, weight, aside=aside, usual=usual)
    terms, counted = columns.expand(values), np.flatnonzero(weight)
    if not weight.all():
        terms, outcomes, weight = terms[weight > 0], outcomes[weight > 0], weight[weight > 0]
    terms = choose_storage(terms)
    rows, weight = canonical_rows(terms, outcomes, weight)
    workers.check_same((len(rows), terms.shape[1]), OTHER_DATA)
    shard, statistics = workers.shard(len(rows)), ColumnStatistics(terms.shape[1])
    statistics.add(own := terms[rows[shard]], weight[shard])
    statistics.merge(workers)
    is_large = workers.sum(torch.tensor(own.size)) >= SINGLE_PRECISION_CELLS
    unsorted = terms if workers.size > 1 else None  # Alone, `own` is all rows, so this is let go.

    def design(used: UsedTerms, least: Any) -> Design:
        dtype = least if is_large else np.float64
        if unsorted is None:
            return used.design(own, dtype)
        if scipy.sparse.issparse(unsorted):
            return used.design(unsorted[rows], dtype)

        def take(index: Tensor | slice) -> Design:
            if not isinstance(index, slice):
                return used.design(unsorted[rows[index.cpu().numpy()]], dtype)
            return used.design(own if index == shard else unsorted[rows[index]], dtype)

        return SharedDesign(take, len(rows), workers)

    numbers = Cells(columns, values, order=counted[rows])
    return Survey(columns, statistics, outcomes[rows], weight, design, numbers)


def _of_stream(
    x: Stream, outcomes: np.ndarray, weight: np.ndarray, workers: Workers, usual: dict[int, Usual]
) -> Survey:
    """Plain numbers take one pass. Categories or missing cells take two, the first to find them."""
    workers.check_same(x.shape, OTHER_DATA)
    outcomes[weight == 0] = outcomes[weight.argmax()]  # They stay in the file, and must be valid.
    columns = Columns(x.shape[1], x.source.names, np.zeros(x.shape[1]))
    expand: Callable[[Any], Any] = partial(_plain_terms, columns)
    statistics = None if usual else _of_plain_numbers(x, columns, weight, workers)
    if statistics is None:
        columns = Columns.learn(*_sample(x, weight), usual=usual)[0]
        statistics, expand = ColumnStatistics(len(columns.terms)), columns.expand
        for span in workers.spans(len(x), part_size(len(columns.terms))):
            statistics.add(dense(expand(x.source.read(span))), weight[span])
        statistics.merge(workers)

    def design(used: UsedTerms, least: Any) -> Design:
        return used.streamed(x, expand, least).shared(workers)

    return Survey(columns, statistics, outcomes, weight, design, Cells(columns, x, workers))


def _plain_terms(columns: Columns, block: Any) -> np.ndarray | None:
    values = as_numbers(block)
    return None if values is None else dense(columns.terms.values(values, values))


def _of_plain_numbers(
    x: Stream, columns: Columns, weight: np.ndarray, workers: Workers
) -> ColumnStatistics | None:
    statistics, is_irregular = ColumnStatistics(len(columns.terms)), False
    for span in workers.spans(len(x), x.part_size):
        values = _plain_terms(columns, x.source.read(span))
        if values is None or not np.isfinite(values).all():
            is_irregular = True
            break
        statistics.add(values, weight[span])
    if workers.max(torch.tensor(float(is_irregular))):
        return None
    statistics.merge(workers)
    return statistics


def _sample(x: Stream, weight: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return an even sample with its weights, and each column's count of missing cells.

    The sample also holds the first row to show each level, and each column's first gap and value.
    """
    stride = -(-len(x) * x.shape[1] // SAMPLE_CELLS)
    gaps, filled = np.zeros((2, x.shape[1]), dtype=int)
    levels: dict[Any, set[Any]] = {}
    pieces, weights = [], []
    for span in Workers().spans(len(x), x.part_size):
        block = pd.DataFrame(x.source.read(span))
        _refuse_infinity(block, span.start)
        counted = weight[span] > 0
        block, rows = block[counted], np.arange(span.start, span.stop)[counted]
        chosen, missing = rows % stride == 0, block.isna().to_numpy()
        for marks, counts in ((missing, gaps), (~missing, filled)):
            if (is_new := marks.any(0) & (counts == 0)).any():
                chosen[marks[:, is_new].argmax(0)] = True
            counts += marks.sum(0)
        for name, dtype in block.dtypes.items():
            if cells.is_plain_number(dtype):
                continue
            seen = levels.setdefault(name, set())
            if len(seen) <= cells.MAX_LEVELS:  # Beyond that it is refused, or is no category.
                codes, labels = cells.as_levels(block[name])
                new = [code for code, label in enumerate(labels) if label not in seen]
                present, first = np.unique(codes, return_index=True)
                chosen[first[np.isin(present, new)]] = True
                seen.update(labels)
        pieces.append(block[chosen])
        weights.append(weight[rows[chosen]])
    sample = pd.concat(pieces, ignore_index=True)
    return sample if x.source.names else sample.to_numpy(), np.concatenate(weights), gaps


def _refuse_infinity(block: pd.DataFrame, start: int) -> None:
    floats = block.select_dtypes("floating")
    for row, column in np.argwhere(np.isinf(floats.to_numpy(float)))[:1].tolist():
        name = floats.columns.tolist()[column]
        raise ValueError(f"Column {name!r} has an infinity in row {start + row}.")


def _find_extremes(table: Survey, y: np.ndarray) -> dict[int, tuple[Usual, str]]:
    """Return the usual range of each input that has extreme cells, and words for those.

    Left in, they would set their column's scale. Where y, ``(n_rows, k)``, is far out in the same
    rows, the cells are real and stay.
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


def _flag_extremes(table: Survey, texts: dict[int, str]) -> None:
    action = "It may be a code for a missing cell, and the median stands in for it."
    for position, text in texts.items():
        table.columns.notices.note(f"Has {text}. {action}", position)
    position, text = next(iter(texts.items()))
    others = f" (like {len(texts) - 1} more)" if len(texts) > 1 else ""
    name = table.columns.names[position]
    warn(f"Column {name!r}{others} has {text}. {action} If it is real, take logs or clip it.")
