"""The numbers behind a table's terms, from which further terms are made a run of rows at a time."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse

from pyro_dropout._data.design import Design, Stream
from pyro_dropout._data.scaling import dense
from pyro_dropout._data.workers import Workers, cut
from pyro_dropout._encoding.columns import Columns
from pyro_dropout._encoding.scaling import UsedTerms

#: In memory, the terms are stored dense if the plain ones are at most so many cells.
_MOST_DENSE = 60_000_000


@dataclass(frozen=True)
class Cells:
    """`table` is a `Stream`, or the result of `Columns.numbers`.

    `order` gives the rows of a fit, if they are not the table's own. New rows in a stream are
    checked as they are read, in the name of their `owner`.
    """

    columns: Columns
    table: Any
    workers: Workers = field(default_factory=Workers)
    order: np.ndarray | None = None
    owner: str | None = None

    def _numbers(self, block: Any) -> Any:
        return self.columns.read(block, self.owner) if self.owner else self.columns.numbers(block)

    @property
    def is_sparse(self) -> bool:
        cells = self.table.shape[0] * self.columns.terms.n_plain
        is_large = cells > _MOST_DENSE and not isinstance(self.table, Stream)
        return scipy.sparse.issparse(self.table) or (is_large and bool(self.columns.categories))

    def values(self, rows: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Return some inputs in some rising rows, with missing cells filled."""
        if isinstance(self.table, Stream):
            spans = cut(slice(0, len(self.table)), self.table.part_size)
            picks = np.split(rows, np.searchsorted(rows, [span.stop for span in spans[:-1]]))
            blocks = (self._numbers(self.table.source.read(span)) for span in spans)
            parts = zip(blocks, picks, spans, strict=True)
            values = np.vstack([block[own - span.start][:, inputs] for block, own, span in parts])
        else:
            rows = rows if self.order is None else self.order[rows]
            values = dense(self.table[np.ix_(rows, inputs)])
        return np.where(np.isnan(values), self.columns.fill[inputs], values).astype(float)

    def design(self, used: UsedTerms, least: Any, *, most_held: float = np.inf) -> Design:
        """Return the model's inputs. Beyond `most_held` cells they are made anew for each use."""
        if isinstance(self.table, Stream):
            return used.streamed(self.table, self._expand, least).shared(self.workers)
        table, order = self.table, self.order
        if self.is_sparse or not self.columns.shapes:
            table = table if order is None else table[order]
            return used.design(self.columns.expand(table, sparse=bool(self.columns.shapes)), least)
        if len(table if order is None else order) * len(used) > most_held:
            stream = Stream(table if order is None else table[order])
            return used.streamed(stream, self.columns.expand, least)
        order = np.arange(len(table)) if order is None else order
        return used.held(lambda rows: self.columns.expand(table[rows]), order, least, "F")

    def _expand(self, block: Any) -> Any:
        return self.columns.expand(self._numbers(block))
