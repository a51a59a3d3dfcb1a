"""Learn a streamed table's columns and their statistics, holding few of its rows at a time."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch

from pyro_dropout._data import cells
from pyro_dropout._data.design import Stream, Workers
from pyro_dropout._data.design.streamed import as_numbers, part_size
from pyro_dropout._data.scaling import ColumnStatistics
from pyro_dropout._tables import Columns

#: Medians, and the commonest level of a category, come from an even sample of this many cells.
SAMPLE_CELLS = 2**22


def survey(
    x: Stream, weight: np.ndarray, workers: Workers
) -> tuple[Columns, ColumnStatistics, bool]:
    """Return the columns, their terms' statistics, and whether the cells are the terms.

    Plain numbers take one pass. Categories or missing cells take two, the first to find them all.
    """
    if (statistics := _of_plain_numbers(x, weight, workers)) is not None:
        return Columns(x.shape[1], x.source.names, fill=statistics.mean.copy()), statistics, True
    sample, sample_weight, gaps = _sample(x, weight)
    columns = Columns.learn(sample, sample_weight)[0]
    in_sample = np.asarray(pd.isna(sample))[sample_weight > 0].sum(0)
    for j in columns.flagged:
        columns.notes[j] = columns.notes[j].replace(f"in {in_sample[j]:,} of", f"in {gaps[j]:,} of")
    statistics = ColumnStatistics(len(columns.term_input))
    for span in workers.spans(len(x), part_size(len(columns.term_input))):
        statistics.add(dense(columns.terms(x.source.read(span))), weight[span])
    statistics.merge(workers)
    columns.fill = _with_means(columns, statistics)
    return columns, statistics, False


def dense(terms: Any) -> np.ndarray:
    return terms.toarray() if scipy.sparse.issparse(terms) else terms


def _of_plain_numbers(x: Stream, weight: np.ndarray, workers: Workers) -> ColumnStatistics | None:
    statistics, is_irregular = ColumnStatistics(x.shape[1]), False
    for span in workers.spans(len(x), x.part_size):
        values = as_numbers(x.source.read(span))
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


def _with_means(columns: Columns, statistics: ColumnStatistics) -> np.ndarray:
    """Fill the gaps that new rows may have with the whole table's means, not the sample's."""
    first_term = np.unique(columns.term_input, return_index=True)[1]
    is_set = np.isin(np.arange(columns.size), [*columns.flagged, *columns.categories])
    return np.where(is_set, columns.fill, statistics.mean[first_term])
