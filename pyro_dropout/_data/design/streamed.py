"""Inputs that stay on disk, and `Stream`, the public way to name them."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._data.design.base import Design
from pyro_dropout._data.design.dense import DenseDesign
from pyro_dropout._data.design.sources import Source, open_source
from pyro_dropout._data.design.split import SplitDesign, part_size
from pyro_dropout._data.scaling import ColumnStatistics, Scaling, varies
from pyro_dropout._data.workers import Workers, cut

#: Minibatches are drawn from a shuffled pool of this many cells.
POOL_CELLS = 2**24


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

    def rows(self, index: Tensor | slice) -> Design:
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


class Stream(StreamedDesign):
    """Inputs too large for memory, to pass in place of X. They are read a few megabytes at a time.

    `fit` and a posterior see each column centred and scaled, by statistics that are gathered in
    one pass on first use. The estimators do their own scaling, and also take categories and
    missing cells. y stays in memory.

    Parameters
    ----------
    source : array, path or list of paths
        A memory-mapped array, a ``.npy`` file, or a Parquet file, folder or list of files.
    columns : sequence, optional
        The inputs: names for Parquet, positions for an array. By default all, but for the index
        of a saved frame.
    exclude : name, position or sequence of those, optional
        Columns that are not inputs, such as the target.
    scale_like : Stream, optional
        The training data, whose centres and scales these rows are to take.

    Attributes
    ----------
    shape : (int, int)
    centre, scale : arrays, shape (n_columns,)
        The model sees ``(x - centre) / scale``. A constant column has a scale of 1.

    Examples
    --------
    >>> import numpy as np
    >>> from pyro_dropout import GLM, Stream, fit
    >>> from pyro_dropout.guides import FORGuide
    >>> table = np.random.default_rng(0).normal(size=(500, 4))  # Or a path.
    >>> table[:, 3] += 2 * table[:, 1]
    >>> x, model = Stream(table, exclude=3), GLM(3, "normal")
    >>> fit(model, FORGuide(model), x, x.read(3)).keep_prob()["z"].round()
    tensor([0., 1., 0.])
    """

    def __init__(
        self,
        source: Any,
        *,
        columns: Sequence[Any] | None = None,
        exclude: Any = None,
        scale_like: "Stream | None" = None,
    ) -> None:
        table = open_source(source)
        if columns is not None or exclude is not None:
            every = table.names or range(table.shape[1])
            left_out = set() if exclude is None else set(_labels(exclude))
            if unknown := left_out.difference(every, table.indexes):
                raise ValueError(f"There is no column {unknown.pop()!r} to exclude.")
            chosen = every if columns is None else _labels(columns)
            table = table.select([name for name in chosen if name not in left_out])
        self._scaler, self._is_borrowed = _Scaler(table.names), scale_like is not None
        if scale_like is not None:
            if (table.names, table.shape[1]) != (scale_like.source.names, scale_like.shape[1]):
                raise ValueError("scale_like must have the same columns, in the same order.")
            self._scaler = scale_like._fitted_scaler()
        super().__init__(table, self._scaler, table.shape[1])

    def __repr__(self) -> str:
        return f"<Stream of {self.shape[0]:,} rows x {self.shape[1]:,} columns>"

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "A Stream serves for fitting and predicting, and this needs rows in memory: "
            "pass a sample of them as an array or a DataFrame."
        )

    @property
    def centre(self) -> np.ndarray:
        return self._fitted_scaler().scaling.centre

    @property
    def scale(self) -> np.ndarray:
        return self._fitted_scaler().scaling.scale

    def read(self, column: Any) -> Any:
        """Return a column of the source as it is stored, such as the target, or a list of them."""
        source = self.source.select(_labels(column))
        blocks = map(source.read, cut(slice(0, len(self)), 64 * part_size(source.shape[1])))
        is_one = np.ndim(column) == 0
        if source.names is None:
            values = np.concatenate(list(blocks))
            return values[:, 0] if is_one else values
        import pandas as pd

        frame = pd.concat(blocks, ignore_index=True)
        return frame[column] if is_one else frame

    def shared(self, workers: Workers) -> Self:
        other = super().shared(workers)
        # One worker may have asked for the scales before, and must not leave the others waiting.
        if other is not self and workers.max(torch.tensor(float(not self._scaler.is_fitted))):
            other._gather()
        return other

    def first_bad_cell(self) -> tuple[int, int] | None:
        self._fitted_scaler()  # It refuses bad cells, and names their column.
        if self._is_borrowed:
            for span in self.workers.spans(len(self), self.part_size):
                self._scaler.check(self._scaler.numbers(self.source.read(span)), span.start)
        return None

    def rows(self, index: Tensor | slice) -> Design:
        self._fitted_scaler()
        return super().rows(index)

    def minibatches(self, size: int) -> Iterator[tuple[Tensor, Design]]:
        self._fitted_scaler()
        return super().minibatches(size)

    def _fitted_scaler(self) -> "_Scaler":
        if not self._scaler.is_fitted:
            self._gather()
        return self._scaler

    def _gather(self) -> None:
        statistics = ColumnStatistics(self.shape[1])
        for span in self.workers.spans(len(self), self.part_size):
            block = self._scaler.numbers(self.source.read(span))
            self._scaler.check(block, span.start)
            statistics.add(block, np.ones(len(block)))
        statistics.merge(self.workers)
        moves = varies(statistics.low, statistics.high)
        centre = np.where(moves, statistics.mean, statistics.low)
        self._scaler.scaling = Scaling(centre, np.where(moves, statistics.deviation, 1.0))
        self._scaler.is_fitted = True
        ones = torch.ones(len(self), dtype=torch.float64, device=self.device)
        self._squares = ones, ones.new_tensor(moves[:, None]) * len(self)


def _labels(labels: Any) -> list[Any]:
    return [labels] if np.ndim(labels) == 0 else list(labels)


class _Scaler:
    """Standardises a run of rows. All copies of a stream share it."""

    def __init__(self, names: list[Any] | None) -> None:
        self.names, self.is_fitted = names, False
        self.scaling = Scaling(np.zeros(0), np.zeros(0))

    def __call__(self, block: Any) -> np.ndarray:
        values = self.numbers(block)
        return self.scaling.apply(values, np.result_type(values, np.float32))

    def numbers(self, block: Any) -> np.ndarray:
        if (values := as_numbers(block)) is None:
            name = next(name for name in block if as_numbers(block[[name]]) is None)
            raise ValueError(
                f"Column {name!r} does not hold plain numbers. Exclude it, or use "
                "DropoutClassifier or DropoutRegressor, which take categories."
            )
        return values

    def check(self, values: np.ndarray, start: int) -> None:
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0].tolist()
            name = column if self.names is None else self.names[column]
            raise ValueError(f"Column {name!r} has a NaN or an infinity in row {start + row}.")
