"""The doubt about rows that lie beyond the training range, where curves are only continued."""

import numpy as np

from pyro_dropout._data.design import Design, as_tensor
from pyro_dropout._encoding.cells import Cells
from pyro_dropout._encoding.encoding import Encoding

#: Over its range, an effect moves by about so many of its standard deviations.
_SWING = 4.0

#: Under other links than the identity, a larger doubt would narrow the intervals of y again.
_MOST_LINKED = 1.5

_MOST_INPUTS, _MOST_ROWS = 200, 10_000


def shape_sizes(encoding: Encoding, x: Design, weight: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return the standard deviation that each shape gives to each predictor, on training rows."""
    if not encoding.spans:
        return np.zeros((0, mean.shape[1]))
    rows, first = np.flatnonzero(weight), encoding.spans[0].start
    rows = rows[:: -(-len(rows) // _MOST_ROWS)]
    terms = x.sample(rows, as_tensor(np.arange(first, x.shape[1])).to(x.device)).cpu().numpy()
    parts = (terms[:, s.start - first : s.stop - first] @ mean[s] for s in encoding.spans)
    return np.array([np.average(part**2, 0, weight[rows]) ** 0.5 for part in parts])


def doubt(encoding: Encoding, cells: Cells, mean: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return a variance for each row and predictor, which is 0 within the range.

    A whole range beyond its end, and from there on, an input's effect may be off by its own swing.
    """
    columns, plain = encoding.columns, encoding.plain
    squares = np.zeros((columns.size, mean.shape[1]))
    lines = mean[: len(plain)] * (plain.deviation / plain.scaling.scale)[:, None]
    np.add.at(squares, columns.terms.input[plain.index], lines**2)
    for shape, size in zip(columns.shapes or (), sizes, strict=True):
        squares[list(shape.inputs)] += size**2
    inputs = np.argsort(-squares.sum(1), kind="stable")[:_MOST_INPUTS]
    values, (low, high) = (
        cells.values(np.arange(cells.table.shape[0]), inputs),
        columns.ranges[:, inputs],
    )
    excess = np.maximum(low - values, values - high).clip(0, high - low)
    variance = (excess / np.where(high > low, high - low, 1)) ** 2 @ squares[inputs] * _SWING**2
    is_linked = encoding.target.likelihood.link != "identity"
    return variance.clip(max=_MOST_LINKED**2) if is_linked else variance


def far_rows(encoding: Encoding, cells: Cells, keep_prob: np.ndarray) -> str | None:
    """Name an input that counts, if it lies over a whole range beyond its training values."""
    columns, table = encoding.columns, cells.table
    if not isinstance(table, np.ndarray):
        return None
    (low, high), counts = (
        columns.ranges,
        (keep_prob > 0.5) | (encoding.target.likelihood.link == "log"),
    )
    least, most = np.fmin.reduce(table), np.fmax.reduce(table)
    counts &= (high > low) & ((least < 2 * low - high) | (most > 2 * high - low))
    if not len(inputs := np.flatnonzero(counts)):
        return None
    j, others = inputs[0], f" (like {len(inputs) - 1} more)" if len(inputs) > 1 else ""
    value = most[j] if most[j] - high[j] > low[j] - least[j] else least[j]
    return (
        f"Column {columns.names[j]!r}{others} reaches {value:.6g}, far outside its training range "
        f"of {low[j]:.6g} to {high[j]:.6g}. Predictions for such rows are guesses."
    )
