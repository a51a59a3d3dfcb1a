"""Which terms reach the model, on what scale, and in what storage."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch

from pyro_dropout._core.progress import advance
from pyro_dropout._data.design import DenseDesign, Design, SparseDesign, Stream, StreamedDesign
from pyro_dropout._data.design.split import held, part_size
from pyro_dropout._data.scaling import ColumnStatistics, Scaling, dense, varies
from pyro_dropout._data.workers import cut

#: Above this share of nonzero cells, dense products are faster and take little more memory.
#: The second is for a table with categories, whose levels cost more for sharing a mask.
_MAX_SPARSE_DENSITY = 0.2, 0.1
_MIN_SPARSE_CELLS = 100_000


def choose_storage(x: Any, has_categories: bool) -> Any:
    """Store by density, so that a table is fitted alike whether it arrives sparse or dense."""
    is_sparse, size = scipy.sparse.issparse(x), x.shape[0] * x.shape[1]
    if is_sparse and not (x.has_canonical_format and x.data.all()):
        x = x.copy()
        x.sum_duplicates()
        x.eliminate_zeros()
    nonzero = x.nnz if is_sparse else np.count_nonzero(x)
    if size > _MIN_SPARSE_CELLS and nonzero < _MAX_SPARSE_DENSITY[has_categories] * size:
        return scipy.sparse.csr_array(x)
    return x.toarray() if is_sparse else x


@dataclass
class UsedTerms:
    """The map from terms to the model's inputs: ``scaling.apply(terms[:, index])``.

    A term's scale is its standard deviation. For a rare word or level that is tiny, and would
    give the rarest terms the widest priors. So a term with two values, or one that is mostly
    zero, has a scale of at least half its typical step, as a balanced indicator does.

    Attributes
    ----------
    index : array of int
        The terms that reach the model. Constants do not.
    scaling : Scaling
    deviation, mostly_zero : arrays
        Each used term's standard deviation itself, and whether over half of its cells are zero.
    among : array of int
        A number that the levels of one category share, if they are to be treated alike; else -1.
        Independent priors on contrasts would set the baseline apart. So each of m indicators also
        gets (sqrt(m + 1) - 1) / m times their sum, and the prior is then as if every level, the
        baseline too, had an effect of its own.
    """

    index: np.ndarray
    scaling: Scaling
    deviation: np.ndarray
    mostly_zero: np.ndarray
    among: np.ndarray

    @classmethod
    def learn(cls, found: ColumnStatistics, centred: bool, among: np.ndarray) -> "UsedTerms":
        low, high, mean, is_rare = found.low, found.high, found.mean, found.nonzero < 0.5
        # The deviation meets this upper limit only where there are just two values.
        most = abs(high - mean) ** 0.5 * abs(mean - low) ** 0.5
        step = np.where(is_rare, found.size / np.maximum(found.nonzero, 1e-300), 0)
        step = np.where(found.deviation >= (1 - 1e-9) * most, high - low, step)
        centre = mean if centred else np.zeros_like(mean)
        deviation = np.hypot(found.deviation, mean - centre)
        scaling = Scaling(centre, np.maximum(deviation, step / 2))
        every = cls(np.arange(len(mean)), scaling, deviation, is_rare, among)
        return every.subset(varies(low, high) if centred else np.maximum(high, -low) > 0)

    def __len__(self) -> int:
        return len(self.index)

    def subset(self, keep: np.ndarray) -> "UsedTerms":
        rest = (own[keep] for own in (self.deviation, self.mostly_zero, self.among))
        return UsedTerms(self.index[keep], self.scaling.subset(keep), *rest)

    @cached_property
    def categories(self) -> list[tuple[slice, float]]:
        """The terms of each category in `among`, and the share of their sum that each gets."""
        places = np.flatnonzero(self.among >= 0)
        _, first, sizes = np.unique(self.among[places], return_index=True, return_counts=True)
        spans = zip(places[first].tolist(), sizes.tolist(), strict=True)
        return [(slice(start, start + m), ((m + 1) ** 0.5 - 1) / m) for start, m in spans]

    def contrasts(self, weights: np.ndarray) -> np.ndarray:
        """Turn the model's weights ``(..., p, k)`` into those of the terms, each by itself."""
        weights = weights.copy() if self.categories else weights
        for span, share in self.categories:
            weights[..., span, :] += share * weights[..., span, :].sum(-2, keepdims=True)
        return weights

    def design(self, terms: Any, dtype: Any = np.float64) -> Design:
        """Return the model's inputs. Sparse terms stay sparse, and are centred in each product."""
        if not (scipy.sparse.issparse(terms) and len(self)):
            return DenseDesign(torch.from_numpy(self._standard(terms, dtype, "C")))
        x, centre, scale = self._take(terms), self.scaling.centre, self.scaling.scale
        for span, share in self.categories:
            # Up to a constant, the indicators' sum is minus the baseline's, which is sparser.
            baseline = scipy.sparse.csr_array(1 - x[:, span].sum(1)[:, None])
            moved = np.zeros_like(centre)
            moved[span] = share
            x = x - baseline @ scipy.sparse.csr_array(moved[None])
            centre = centre - moved * (1 - centre[span].sum())
        # Left implicit, a centre far from zero would cancel the digits of the squares.
        explicit = np.where(abs(centre) > 4 * scale, centre, 0)
        if explicit.any():
            ones = scipy.sparse.csr_array(np.ones((x.shape[0], 1)))
            x = x - ones @ scipy.sparse.csr_array(explicit[None])
        data = (x.data / scale[x.indices]).astype(dtype, copy=False)
        scaled = scipy.sparse.csr_array((data, x.indices, x.indptr), x.shape)
        return SparseDesign(scaled, (centre - explicit) / scale)

    def held(self, terms: Callable[[Any], Any], rows: np.ndarray, dtype: Any, order: Any) -> Design:
        """Return the inputs of some rows in memory, from the dense `terms` of a few at a time."""
        values = np.empty((len(rows), max(len(self), 1)), dtype, order)
        for span in cut(slice(0, len(rows)), part_size(values.shape[1])):
            advance("laying out the terms")
            values[span] = self._standard(terms(rows[span]), dtype, order)
        return held(torch.from_numpy(values))

    def streamed(self, x: Stream, expand: Callable[[Any], Any], least: Any) -> StreamedDesign:
        """Return inputs that `expand` makes from each run of rows, in at `least` this precision."""

        def convert(block: Any) -> np.ndarray:
            terms = dense(expand(block))
            return self._standard(terms, np.result_type(terms, least), "K")

        return StreamedDesign(x.source, convert, max(len(self), 1))

    def _standard(self, terms: Any, dtype: Any, order: str) -> np.ndarray:
        if not len(self):  # A model needs one input, even with nothing to learn from.
            return np.zeros((terms.shape[0], 1), dtype)
        values = self.scaling.apply(self._take(terms), dtype, order)
        for span, share in self.categories:
            values[:, span] += share * values[:, span].sum(1, keepdims=True)
        return values

    def _take(self, terms: Any) -> Any:
        return terms if len(self) == terms.shape[1] else terms[:, self.index]
