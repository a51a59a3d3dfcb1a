"""A table from Parquet, which has a header and types of its own."""

import io

import numpy as np

from pyro_dropout._cli.files.excel import as_cell
from pyro_dropout._cli.files.header import column_names
from pyro_dropout._cli.files.options import ReadOptions, check_cells
from pyro_dropout._cli.files.source import require
from pyro_dropout._cli.files.table import JOINER, Table
from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import quote


def parquet_table(data: bytes, name: str, options: ReadOptions) -> Table:
    require("pyarrow", "parquet", name)
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(io.BytesIO(data))
        n_rows, n_columns = file.metadata.num_rows, file.metadata.num_columns
        check_cells(n_rows * n_columns, f"{name}, at {n_rows:,} rows x {n_columns:,} columns,")
        stored = file.read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{name} is a truncated or damaged Parquet file: {error}") from error
    if not n_rows:
        raise ValueError(f"{name} has a header and no rows.")

    table = Table(name, {}, np.arange(1, n_rows + 1), options, Notices())
    header = ["" if n.startswith("__index_level_") else n for n in stored.column_names]
    names, table.unnamed = column_names(header, table.notices)
    # Arrow restores a category only if its levels are text, but pandas leaves a note of the rest.
    noted = (stored.schema.pandas_metadata or {}).get("columns", [])
    categories = {c.get("field_name") for c in noted if c.get("pandas_type") == "categorical"}
    for label, field, column in zip(names, stored.column_names, stored.columns, strict=True):
        if pa.types.is_dictionary(column.type) or field in categories:
            table.categorical.add(label)
        if pa.types.is_nested(column.type):
            table.note(f"Left out {quote(label)}: it holds lists or records.")
        elif pa.types.is_duration(column.type):
            table.columns[label] = column.to_numpy() / np.timedelta64(1, "s")
            table.note(f"Read the durations in {quote(label)} as seconds.")
        elif pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            table.columns[label] = column.cast(pa.float64()).to_numpy()
        else:
            # Integers go as text too, so that a long ID keeps every digit.
            table.columns[label] = [JOINER.join(map(as_cell, column.to_pylist()))]
    return table
