"""Which terms reach the model, on what scale, and in what storage."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch

from pyro_dropout._data.design import DenseDesign, Design, SparseDesign, Stream, StreamedDesign
from pyro_dropout._data.scaling import ColumnStatistics, Scaling, dense, varies

#: Above this share of nonzero cells, dense products are faster and take little more memory.
_MAX_SPARSE_DENSITY = 0.2
_MIN_SPARSE_CELLS = 100_000


def choose_storage(x: Any) -> Any:
    """Store by density, so that a table is fitted alike whether it arrives sparse or dense."""
    is_sparse, size = scipy.sparse.issparse(x), x.shape[0] * x.shape[1]
    if is_sparse and not (x.has_canonical_format and x.data.all()):
        x = x.copy()
        x.sum_duplicates()
        x.eliminate_zeros()
    nonzero = x.nnz if is_sparse else np.count_nonzero(x)
    if size > _MIN_SPARSE_CELLS and nonzero < _MAX_SPARSE_DENSITY * size:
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
    """

    index: np.ndarray
    scaling: Scaling
    deviation: np.ndarray
    mostly_zero: np.ndarray

    @classmethod
    def learn(cls, found: ColumnStatistics, centred: bool) -> "UsedTerms":
        low, high, mean, is_rare = found.low, found.high, found.mean, found.nonzero < 0.5
        # The deviation meets this upper limit only where there are just two values.
        most = abs(high - mean) ** 0.5 * abs(mean - low) ** 0.5
        step = np.where(is_rare, found.size / np.maximum(found.nonzero, 1e-300), 0)
        step = np.where(found.deviation >= (1 - 1e-9) * most, high - low, step)
        centre = mean if centred else np.zeros_like(mean)
        deviation = np.hypot(found.deviation, mean - centre)
        scaling = Scaling(centre, np.maximum(deviation, step / 2))
        every = cls(np.arange(len(mean)), scaling, deviation, is_rare)
        return every.subset(varies(low, high) if centred else np.maximum(high, -low) > 0)

    def __len__(self) -> int:
        return len(self.index)

    def subset(self, keep: np.ndarray) -> "UsedTerms":
        scaling = self.scaling.subset(keep)
        return UsedTerms(self.index[keep], scaling, self.deviation[keep], self.mostly_zero[keep])

    def design(self, terms: Any, dtype: Any = np.float64) -> Design:
        """Return the model's inputs. Sparse terms stay sparse, and are centred in each product."""
        if not (scipy.sparse.issparse(terms) and len(self)):
            return DenseDesign(torch.from_numpy(self._standard(terms, dtype, "C")))
        x, centre, scale = self._take(terms), self.scaling.centre, self.scaling.scale
        # Left implicit, a centre far from zero would cancel the digits of the squares.
        explicit = np.where(abs(centre) > 4 * scale, centre, 0)
        if explicit.any():
            ones = scipy.sparse.csr_array(np.ones((x.shape[0], 1)))
            x = x - ones @ scipy.sparse.csr_array(explicit[None])
        data = (x.data / scale[x.indices]).astype(dtype, copy=False)
        scaled = scipy.sparse.csr_array((data, x.indices, x.indptr), x.shape)
        return SparseDesign(scaled, (centre - explicit) / scale)

    def streamed(self, x: Stream, expand: Callable[[Any], Any], least: Any) -> StreamedDesign:
        """Return inputs that `expand` makes from each run of rows, in at `least` this precision."""

        def convert(block: Any) -> np.ndarray:
            terms = dense(expand(block))
            return self._standard(terms, np.result_type(terms, least), "K")

        return StreamedDesign(x.source, convert, max(len(self), 1))

    def _standard(self, terms: Any, dtype: Any, order: str) -> np.ndarray:
        if not len(self):  # A model needs one input, even with nothing to learn from.
            return np.zeros((terms.shape[0], 1), dtype)
        return self.scaling.apply(self._take(terms), dtype, order)

    def _take(self, terms: Any) -> Any:
        return terms if len(self) == terms.shape[1] else terms[:, self.index]
