"""A first look at a table, in memory or streamed: its columns, extreme cells and statistics."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch import Tensor

from pyro_dropout._data import cells
from pyro_dropout._data.design import Design, SharedDesign, Stream
from pyro_dropout._data.design.split import part_size
from pyro_dropout._data.design.streamed import as_numbers
from pyro_dropout._data.extremes import Usual
from pyro_dropout._data.scaling import ColumnStatistics, dense
from pyro_dropout._data.workers import OTHER_DATA, Workers, cut
from pyro_dropout._encoding.cells import Cells
from pyro_dropout._encoding.columns import Columns
from pyro_dropout._encoding.extremes import coded_targets, extreme_inputs, flag_inputs, flag_target
from pyro_dropout._encoding.rows import merge_rows, per_witness
from pyro_dropout._encoding.scaling import UsedTerms, choose_storage
from pyro_dropout._encoding.targets import Target

#: From this size on the passes over X are the cost, and single precision halves it.
SINGLE_PRECISION_CELLS = 500_000

#: Medians, and the commonest level of a category, come from an even sample of this many cells.
SAMPLE_CELLS = 2**22


class Survey(NamedTuple):
    """The rows to fit. `design` makes the inputs from some terms, in at least some precision."""

    columns: Columns
    statistics: ColumnStatistics
    outcomes: np.ndarray
    weight: np.ndarray
    design: Callable[[UsedTerms, Any], Design]
    cells: Cells
    alike: np.ndarray | None = None
    total: float = 0.0


def survey(
    X: Any,
    outcomes: np.ndarray,
    weight: np.ndarray,
    workers: Workers,
    aside: list[int],
    target: Target,
) -> Survey:
    """Look, and look again without any extreme cells or codes. y comes first in `outcomes`."""
    width = len(target.names)
    look = partial(_look, X, outcomes, workers, aside, width)
    table = look(weight, {})
    rows = table.cells, table.outcomes[:, :width], table.weight
    if codes := coded_targets(*rows, target):
        is_coded = np.any([outcomes[:, k] == code for k, code in codes.items()], axis=0)
        table = look(weight := weight * ~is_coded, {})
        rows = table.cells, table.outcomes[:, :width], table.weight
    if extremes := extreme_inputs(*rows, target, table.statistics):
        table = look(weight, {position: usual for position, (usual, _) in extremes.items()})
        flag_inputs(table.columns, {position: text for position, (_, text) in extremes.items()})
    for k, code in codes.items():
        flag_target(table.columns, target.names[k], outcomes[outcomes[:, k] == code, k])
    return table._replace(total=float(weight.sum()))


def _look(
    X: Any,
    outcomes: np.ndarray,
    workers: Workers,
    aside: list[int],
    width: int,
    weight: np.ndarray,
    usual: dict[int, Usual],
) -> Survey:
    if isinstance(X, Stream):
        return _of_stream(X, outcomes.copy(), weight / per_witness(weight), workers, usual)
    columns, values = Columns.learn(X, weight, aside=aside, usual=usual)
    terms, counted = columns.expand(values), np.flatnonzero(weight)
    if not weight.all():
        terms, outcomes, weight = terms[weight > 0], outcomes[weight > 0], weight[weight > 0]
    terms = choose_storage(terms, bool(columns.categories))
    rows, weight, alike = merge_rows(terms, outcomes, weight, width)
    workers.check_same((len(rows), terms.shape[1]), OTHER_DATA)
    shard, statistics = workers.shard(len(rows)), ColumnStatistics(terms.shape[1])
    is_sparse = scipy.sparse.issparse(terms)
    for span in [shard] if is_sparse else cut(shard, part_size(terms.shape[1])):
        statistics.add(terms[rows[span]], weight[span])
    statistics.merge(workers)
    is_large = terms.size * len(rows) >= SINGLE_PRECISION_CELLS * terms.shape[0]

    def design(used: UsedTerms, least: Any) -> Design:
        dtype = least if is_large else np.float64
        if is_sparse:
            return used.design(terms[rows], dtype)

        def take(index: Tensor | slice) -> Design:
            own = rows[index if isinstance(index, slice) else index.cpu().numpy()]
            return used.held(terms.__getitem__, own, dtype, "C")

        return SharedDesign(take, len(rows), workers) if workers.size > 1 else take(slice(None))

    numbers = Cells(columns, values, order=counted[rows])
    return Survey(columns, statistics, outcomes[rows], weight, design, numbers, alike)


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
