"""Files that are read a run of rows at a time."""

import itertools
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from pyro_dropout._core.notices import warn
from pyro_dropout._data import parquet
from pyro_dropout._data.workers import cut

#: Parquet is decoded this many cells at a time, since each column of each batch costs a call.
BATCH_CELLS = 2**23


class Source(ABC):
    """Some columns of a table on disk. `names` are their labels, or None for an array."""

    shape: tuple[int, int]
    names: list[Any] | None
    #: Further columns, which are read only if they are asked for.
    indexes: Sequence[Any] = ()

    @abstractmethod
    def read(self, span: slice) -> Any:
        """Return a run of rows, as an array or a DataFrame. Reading in order is quickest."""

    @abstractmethod
    def select(self, columns: Sequence[Any]) -> "Source":
        """Return other columns of the same table."""

    @abstractmethod
    def stretches(self, span: slice) -> list[slice]:
        """Cut a run of rows at the places where reading can start cheaply."""


def open_source(source: Any) -> Source:
    """Open an array, a ``.npy`` file, or a Parquet file, folder or list of files."""
    if isinstance(source, np.ndarray):
        return ArraySource(source)
    paths = [source] if isinstance(source, (str, os.PathLike)) else source
    if not isinstance(paths, Sequence) or not all(isinstance(p, (str, os.PathLike)) for p in paths):
        raise TypeError(
            "A Stream reads a NumPy array, a .npy file, or Parquet files; "
            f"got {type(source).__name__}."
        )
    if len(paths) == 1 and Path(paths[0]).suffix == ".npy":
        try:
            return ArraySource(np.lib.format.open_memmap(paths[0], mode="r"))
        except ValueError as error:
            raise ValueError(f"{os.fspath(paths[0])} cannot be streamed: {error}") from error
    files = [file for path in map(Path, paths) for file in _parquet_files(path)]
    if not files:
        raise ValueError(f"There are no .parquet files in {source!r}.")
    root = os.path.commonpath([os.path.abspath(path) for path in paths])
    return ParquetSource(files, _partitions(files, root))


def _partitions(files: list[Path], root: str) -> dict[str, dict[Path, Any]]:
    """The columns that stand in the names of folders, as in region=north, and each file's value."""
    found: dict[str, dict[Path, Any]] = {}
    for file in files:
        for folder in Path(os.path.relpath(file, root)).parent.parts:
            name, is_key, value = map(unquote, folder.partition("="))
            if is_key and value != "__HIVE_DEFAULT_PARTITION__":
                found.setdefault(name, {})[file] = value
    for values in found.values():
        if all(re.fullmatch(r"-?\d+", value) for value in values.values()):
            values.update({file: int(value) for file, value in values.items()})
    return found


def _parquet_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Spark and Dask keep their unfinished files and their notes under such names.
    files = sorted(path.rglob("*.parquet"), key=_counting_order)
    files = [
        file
        for file in files
        if file.is_file() and not any(part[0] in "._" for part in file.relative_to(path).parts)
    ]
    if files != sorted(files, key=Path.as_posix):
        warn(
            f"The files in {path} are read in counting order, 2 before 10, where pandas puts 10 "
            "first. Take y from the Stream's read method, or pass a list of the files in y's order."
        )
    return files


def _counting_order(file: Path) -> tuple[list[Any], Path]:
    """Put part.2 before part.10, as they were written."""
    pieces = enumerate(re.split(r"(\d+)", file.as_posix()))
    return [int(piece) if place % 2 else piece for place, piece in pieces], file


class ArraySource(Source):
    """An array, which may be mapped to a file."""

    names = None

    def __init__(self, array: np.ndarray, columns: Sequence[int] | None = None) -> None:
        if array.ndim != 2 or not array.size or array.dtype.kind not in "biuf":
            raise ValueError(
                "a streamed array must hold numbers, shaped (n_rows, n_columns); "
                f"got {array.dtype} shaped {array.shape}."
            )
        self.array, self.columns = np.asarray(array), columns
        self.shape = (len(array), array.shape[1] if columns is None else len(columns))

    def read(self, span: slice) -> np.ndarray:
        return self.array[span] if self.columns is None else self.array[span][:, self.columns]

    def select(self, columns: Sequence[Any]) -> Source:
        _check_columns(columns, range(self.array.shape[1]), "The array")
        return ArraySource(self.array, list(columns))

    def stretches(self, span: slice) -> list[slice]:
        # About what a disk reads at once, and enough of them to mix a small sorted file.
        return cut(span, max(1, min(2**16 // self.array[0].nbytes, len(self.array) // 1000)))


class ParquetSource(Source):
    """Parquet files with the same columns, one after another."""

    names: list[Any]

    def __init__(
        self,
        files: Sequence[Path],
        partitions: dict[str, dict[Path, Any]],
        columns: Sequence[Any] | None = None,
    ) -> None:
        if find_spec("pyarrow") is None:
            raise ValueError("Reading Parquet needs pyarrow: pip install 'pyro-dropout[parquet]'")
        parquet.know_pandas_types()
        self.files, self.partitions = files, partitions
        self._coded: dict[str, None] = {}
        self.groups: list[tuple[Path, int]] = []
        sizes = []
        for path in files:
            with _open(path) as file:
                schema = file.schema_arrow
                # A column that is stored as well keeps its own type.
                self.partitions = {
                    n: v for n, v in self.partitions.items() if n not in schema.names
                }
                present = [*schema.names, *self.partitions]
                if columns is None:
                    self.indexes = parquet.index_columns(schema)
                    columns = [name for name in present if name not in self.indexes]
                _check_columns(columns, present, str(path))
                self._coded |= dict.fromkeys(parquet.category_columns(schema))
                for group in range(file.num_row_groups):
                    if size := file.metadata.row_group(group).num_rows:
                        self.groups.append((path, group))
                        sizes.append(size)
        self.names, self.starts = list(columns or ()), np.cumsum([0, *sizes])
        self.shape = (int(self.starts[-1]), len(self.names))
        if not all(self.shape):
            raise ValueError(f"{files[0]} has no rows or no columns.")
        # The batch at hand, where it starts, and the ones that follow.
        self._batch: Any = ()
        self._at = self.shape[0]
        self._following: Iterator[Any] = iter(())

    def read(self, span: slice) -> Any:
        import pandas as pd

        group = int(np.searchsorted(self.starts, span.start, side="right")) - 1
        if not (self._at <= span.start and self.starts[group] <= self._at + len(self._batch)):
            self._batch, self._at = (), int(self.starts[group])
            self._following = self._batches(group)
        pieces, start = [], span.start
        try:
            while start < span.stop:
                while start >= self._at + len(self._batch):
                    self._at += len(self._batch)
                    self._batch = next(self._following)
                pieces.append(self._batch.iloc[start - self._at : span.stop - self._at])
                start += len(pieces[-1])
        except BaseException:
            self._batch, self._at = (), self.shape[0]  # The next call starts afresh.
            raise
        return pieces[0] if len(pieces) == 1 else pd.concat(pieces, ignore_index=True)

    def _batches(self, first: int) -> Iterator[Any]:
        types = self._categories
        return (
            frame.astype(types) if types else frame for frame in self._frames(first, self.names)
        )

    @cached_property
    def _categories(self) -> dict[str, Any]:
        """One set of levels for all batches, since pandas would not join differing categories."""
        import pandas as pd

        found: dict[str, pd.Index] = {}
        ordered: set[str] = set()
        names = [name for name in self.names if name in self._coded]
        for frame in self._frames(0, names) if names else ():
            for name, column in frame.items():
                is_listed = isinstance(column.dtype, pd.CategoricalDtype)
                ordered |= {name} if is_listed and column.cat.ordered else set()
                levels = column.astype("category").cat.categories
                if len(levels):
                    known = found.get(name, levels).append(levels).unique()
                    found[name] = known if is_listed else known.sort_values()
        return {name: pd.CategoricalDtype(own, name in ordered) for name, own in found.items()}

    def _frames(self, first: int, names: list[Any]) -> Iterator[Any]:
        import pandas as pd
        import pyarrow as pa

        keys = {name: self.partitions[name] for name in names if name in self.partitions}
        types = {name: pd.CategoricalDtype(sorted({*own.values()})) for name, own in keys.items()}
        stored = [name for name in names if name not in keys]
        most = min(max(BATCH_CELLS // len(names), 256), 2**17)
        groups = [(*self.groups[at], at) for at in range(first, len(self.groups))]
        for path, of_file in itertools.groupby(groups, key=lambda group: group[0]):
            with _open(path) as file:
                for _, group, at in of_file:
                    n_rows = int(self.starts[at + 1] - self.starts[at])
                    size = -(-n_rows // max(round(n_rows / most), 1))  # Leaves no small remainder.
                    try:
                        for frame in map(_as_frame, file.iter_batches(size, [group], stored)):
                            for name, own in keys.items():
                                frame[name] = pd.Series(own.get(path), frame.index, types[name])
                            yield frame[names] if keys else frame
                    except MemoryError:
                        raise
                    except (pa.ArrowException, OSError) as error:
                        raise ValueError(f"{path} is a damaged Parquet file: {error}") from error

    def select(self, columns: Sequence[Any]) -> Source:
        return ParquetSource(self.files, self.partitions, columns)

    def stretches(self, span: slice) -> list[slice]:
        edges = np.unique(self.starts.clip(span.start, span.stop)).tolist()
        return list(map(slice, edges, edges[1:]))

    def __reduce__(self) -> tuple[Any, ...]:
        return ParquetSource, (self.files, self.partitions, self.names)


def _as_frame(batch: Any) -> Any:
    import pandas as pd
    import pyarrow as pa

    # On a wide table of one type, to_pandas takes as long as the decoding.
    if set(batch.schema.types) in ({pa.float32()}, {pa.float64()}) and hasattr(batch, "to_tensor"):
        values = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        return pd.DataFrame(values, columns=batch.schema.names, copy=False)
    return batch.to_pandas(ignore_metadata=True)


def _open(path: Path) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    path.stat()  # Names a missing file, which pyarrow might take for an address.
    try:
        # Buffered, a row group is read a page at a time, however large it is.
        return pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a whole Parquet file: {error}") from error


def _check_columns(wanted: Sequence[Any], present: Sequence[Any], owner: str) -> None:
    known = set(present)
    if absent := [name for name in wanted if name not in known]:
        raise ValueError(f"{owner} has no column {absent[0]!r}.")
    if not len(wanted) or len(set(wanted)) < len(wanted):
        raise ValueError(f"{owner} needs at least one column to read, and each only once.")
