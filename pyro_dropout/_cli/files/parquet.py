"""Parquet, whose columns keep the types that Arrow and pandas recorded."""

import io
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._cli.files.header import column_names
from pyro_dropout._cli.files.options import ReadOptions, check_bytes, check_cells
from pyro_dropout._cli.files.source import require
from pyro_dropout._cli.files.table import JOINER, Table, as_text
from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import quote
from pyro_dropout._data import parquet
from pyro_dropout._data.cells import FEW_CODES


def parquet_table(data: bytes, name: str, options: ReadOptions) -> Table:
    require("pyarrow", "parquet", name)
    import pyarrow as pa
    import pyarrow.parquet as pq

    parquet.know_pandas_types()
    try:
        file = pq.ParquetFile(io.BytesIO(data))
        schema, n_rows, width = file.schema_arrow, file.metadata.num_rows, file.metadata.num_columns
        check_cells(n_rows * width, f"{name}, at {n_rows:,} rows x {width:,} columns,")
        nested = [field.name for field in schema if _is_nested(field.type)]
        flat = [field for field in dict.fromkeys(schema.names) if field not in nested]
        _check_expansion(data, file, flat, name)
        stored = file.read(flat if nested else None)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{name} is a truncated or damaged Parquet file: {error}") from error
    if not n_rows:
        raise ValueError(f"{name} has a header and no rows.")

    table = Table(name, {}, np.arange(1, n_rows + 1), options, Notices(), has_nulls=True)
    for field in nested:
        table.note(f"Left out {quote(field)}: it holds lists or records.")
    index, categories = parquet.index_columns(schema), parquet.category_columns(schema)
    for field, numbers in parquet.named_ranges(schema).items():
        if len(numbers) == n_rows and field not in schema.names:
            stored = stored.append_column(field, pa.array(np.asarray(numbers)))
            index.append(field)
    header = ["" if n in index and n.startswith("__") else n for n in stored.column_names]
    names, table.unnamed = column_names(header, table.notices)
    for label, field, column in zip(names, stored.column_names, stored.columns, strict=True):
        table.columns[label] = _values(table, label, column)
        if field in categories or _holds_codes(column):
            table.categorical.add(label)
        if getattr(column.type, "ordered", False):
            levels = column.unify_dictionaries().chunk(0).dictionary
            table.orders[label] = list(map(as_text, levels.to_pylist()))
        if field in index:
            table.indexes.add(label)
    return table


def _is_nested(kind: Any) -> bool:
    import pyarrow as pa

    is_interval = getattr(kind, "extension_name", "") == "pandas.interval"
    return pa.types.is_nested(getattr(kind, "storage_type", kind)) and not is_interval


def _check_expansion(data: bytes, file: Any, fields: list[str], name: str) -> None:
    """Add up the text without spelling it out: a file may store one long value for many rows."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    total = 0
    for j, column in enumerate(file.schema):
        if column.path not in fields:
            continue
        chunks = [group.column(j) for group in groups]
        size = sum(chunk.total_uncompressed_size for chunk in chunks)
        check_bytes(total + size, name, len(data))
        if column.physical_type != "BYTE_ARRAY" or column.logical_type.type == "DECIMAL":
            total += max(size, column.length * file.metadata.num_rows)
            continue
        # Text that is stored as differences cannot be read as a dictionary.
        spelt_out = any(code.startswith("DELTA") for chunk in chunks for code in chunk.encodings)
        reader = pq.ParquetFile(
            io.BytesIO(data), metadata=file.metadata, read_dictionary=[] if spelt_out else [j]
        )
        for i in range(len(groups)):
            for batch in reader.iter_batches(256 if spelt_out else 2**20, [i], [column.path]):
                cells = getattr(batch[0], "storage", batch[0])
                coded = pc.dictionary_encode(cells.cast(pa.binary()) if spelt_out else cells)
                lengths = pc.binary_length(coded.dictionary).take(coded.indices)
                total += pc.sum(lengths).as_py() or 0
                check_bytes(total, name, len(data))
    check_bytes(total, name, len(data))


def _values(table: Table, label: str, column: Any) -> list[str] | pd.Series:
    import pyarrow as pa

    kind = column.type
    if pa.types.is_duration(kind):
        table.note(f"Read the durations in {quote(label)} as seconds.")
        return column.to_pandas() / pd.Timedelta(seconds=1)
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.float64()).to_pandas()
    is_pandas = getattr(kind, "extension_name", "").startswith("pandas.")
    if pa.types.is_integer(kind) or pa.types.is_temporal(kind) or is_pandas:
        # Beside a gap pandas would make floats of integers, and a long ID would lose digits.
        return column.to_pandas(integer_object_nulls=True)
    return [JOINER.join(map(as_text, column.to_pylist()))]


def _holds_codes(column: Any) -> bool:
    """Whether a few whole numbers are stored as text, which makes them levels in a frame too."""
    if "string" not in str(column.type) or len(distinct := column.unique().drop_null()) > FEW_CODES:
        return False
    return len(distinct) > 0 and all(map(str.isdigit, distinct.to_pylist()))
