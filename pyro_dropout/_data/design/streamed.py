"""Inputs that stay on disk."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._data.design.base import Design
from pyro_dropout._data.design.dense import DenseDesign
from pyro_dropout._data.design.sources import Source
from pyro_dropout._data.design.split import SplitDesign
from pyro_dropout._data.workers import Workers, cut

#: A part and its square stay in the processor's cache for all four products.
PART_CELLS = 2**21

#: Minibatches are drawn from a shuffled pool of this many cells.
POOL_CELLS = 2**24


def part_size(n_columns: int) -> int:
    return min(max(PART_CELLS // n_columns, 64), 2**15)


def as_numbers(block: Any) -> np.ndarray | None:
    """Return a source's rows as an array, or None if a column holds other than plain numbers."""
    if isinstance(block, np.ndarray):
        return block
    types = set(block.dtypes)
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in types):
        return None
    return block.to_numpy(np.result_type(np.float32, *types))


class StreamedDesign(SplitDesign):
    """The rows of `source`, each run of which `convert` turns into `n_columns` finite inputs."""

    part_size: int
    #: The source's row that comes first, where this is a long run of another stream's rows.
    start = 0

    def __init__(
        self, source: Source, convert: Callable[[Any], np.ndarray], n_columns: int
    ) -> None:
        self.source, self.convert = source, convert
        self.shape, self.device = (source.shape[0], n_columns), torch.device("cpu")
        self.part_size = part_size(max(n_columns, source.shape[1]))

    def to(self, device: torch.device) -> Self:
        return self if device == self.device else self._with(device=device)

    def leading(self, count: int) -> Self:
        whole = self.convert
        return self._with(convert=lambda rows: whole(rows)[:, :count], shape=(len(self), count))

    def shared(self, workers: Workers) -> Self:
        return self if workers == self.workers else self._with(workers=workers)

    def _with(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes, _squares=None)
        return other

    def _take(self, index: Tensor | slice) -> Design:
        if not isinstance(index, slice):
            raise TypeError("A stream is read in runs of rows.")
        start, stop, _ = index.indices(len(self))
        if stop - start <= 8 * self.part_size:
            return DenseDesign(self._read(slice(start, stop)))
        shape = (stop - start, self.shape[1])
        return self._with(shape=shape, start=self.start + start, workers=Workers())

    def _read(self, span: slice) -> Tensor:
        block = self.source.read(slice(self.start + span.start, self.start + span.stop))
        return torch.from_numpy(self.convert(block)).to(self.device)

    def first_bad_cell(self) -> tuple[int, int] | None:
        return None

    def minibatches(self, size: int) -> Iterator[tuple[Tensor, Design]]:
        """Yield this worker's rows without end, in shuffled batches, with their row numbers."""
        shard = self.workers.shard(len(self))
        stretches = self.source.stretches(shard)
        capacity = max(min(POOL_CELLS // self.shape[1], shard.stop - shard.start), size)
        numbers, values, count = [], [], 0
        while True:
            for choice in torch.randperm(len(stretches)).tolist():
                for span in cut(stretches[choice], self.part_size):
                    numbers.append(torch.arange(span.start, span.stop))
                    values.append(self._read(span))
                    count += span.stop - span.start
                    if count < capacity:
                        continue
                    index, pool = torch.cat(numbers), torch.cat(values)
                    *batches, rest = torch.randperm(count).tensor_split(
                        list(range(size, count + 1, size))
                    )
                    numbers, values, count = [index[rest]], [pool[rest]], len(rest)
                    for batch in batches:
                        yield index[batch], DenseDesign(pool[batch])
