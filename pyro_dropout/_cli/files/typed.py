"""Workbooks and Parquet, whose numbers and dates keep their types."""

import datetime
import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._cli.files.header import column_names
from pyro_dropout._cli.files.options import ReadOptions, check_cells
from pyro_dropout._cli.files.source import Row, require
from pyro_dropout._cli.files.table import JOINER, Table, as_text
from pyro_dropout._cli.files.text import fold
from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import listing, quote


class TypedCell(str):
    """A number or a date. Its text helps to find the table, and its value goes into it."""

    value: object


def excel_rows(data: bytes, name: str, options: ReadOptions, notices: Notices) -> Iterator[Row]:
    """The rows of one sheet, as a stream: `read_excel` would take the memory of any size."""
    require("openpyxl", "excel", name)
    with _reading(name):
        book = pd.ExcelFile(io.BytesIO(data), engine="openpyxl").book
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # some writers state a wrong size, which would cut the table
    if options.sheet is not None:
        title = next((title for title in sheets if fold(title) == fold(options.sheet)), None)
        if title is None:
            raise ValueError(
                f"{name} has no sheet {quote(options.sheet)}. Its sheets are {listing(sheets, 12)}."
            )
    else:
        # The first sheet with a real table, so that a cover or a page of notes is passed over.
        visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
        sizes = {title: _size(sheets[title], name) for title in visible or sheets}
        if not sizes:
            raise ValueError(f"{name} has no sheet with cells.")
        title = next(title for title, n in sizes.items() if 3 * n >= max(sizes.values()))
        others = [other for other, n in sizes.items() if n and other != title]
        if others:
            notices.note(f"Read sheet {quote(title)}, not {listing(others)}; --sheet chooses.")
    return _rows(sheets[title], name)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # openpyxl has no error type of its own
        raise ValueError(f"{name} is a damaged workbook: {error}") from error


def _rows(sheet: Any, name: str) -> Iterator[Row]:
    with _reading(name):
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            yield number, [_cell(value) for value in values]


def _cell(value: object) -> str:
    if not isinstance(value, int | float | datetime.date):
        return as_text(value)
    cell = TypedCell(as_text(value))
    cell.value = value
    return cell


def _size(sheet: Any, name: str) -> int:
    return sum(bool(cell) for _, cells in islice(_rows(sheet, name), 50) for cell in cells)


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
        kind = column.type
        if pa.types.is_dictionary(kind) or field in categories:
            table.categorical.add(label)
        if pa.types.is_nested(kind):
            table.note(f"Left out {quote(label)}: it holds lists or records.")
        elif pa.types.is_duration(kind):
            table.columns[label] = column.to_pandas() / pd.Timedelta(seconds=1)
            table.note(f"Read the durations in {quote(label)} as seconds.")
        elif pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            table.columns[label] = column.cast(pa.float64()).to_pandas()
        elif pa.types.is_integer(kind) or pa.types.is_temporal(kind):
            # Beside a gap pandas would make floats of integers, and a long ID would lose digits.
            table.columns[label] = column.to_pandas(integer_object_nulls=True)
        else:
            table.columns[label] = [JOINER.join(map(as_text, column.to_pylist()))]
    return table
