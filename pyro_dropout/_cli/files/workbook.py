"""Workbooks, whose numbers and dates keep their types."""

import datetime
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from pyro_dropout._cli.files.options import ReadOptions, check_bytes
from pyro_dropout._cli.files.source import Row, require, workbook_parts
from pyro_dropout._cli.files.table import as_text
from pyro_dropout._cli.files.text import fold
from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import listing, quote

#: By a column's position, the rows of its formulas that may never have been calculated.
Formulas = dict[int, list[int]]


class TypedCell(str):
    """A number or a date. Its text helps to find the table, and its value goes into it."""

    value: object


def excel_rows(
    data: bytes, name: str, options: ReadOptions, notices: Notices
) -> tuple[Iterator[Row], Formulas]:
    """The rows of one sheet, as a stream: `read_excel` would take the memory of any size.

    The formulas are found as the rows are read.
    """
    require("openpyxl", "excel", name)
    sheets = _sheets(data, name, data_only=True)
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
    formulas: Formulas = defaultdict(list)
    rows = _rows(_watched(sheets[title], data, name, formulas), name)
    return _bounded(rows, name, len(data)), formulas


def _sheets(data: bytes, name: str, *, data_only: bool) -> dict[str, Any]:
    from openpyxl import load_workbook

    with _reading(name):
        file = io.BytesIO(data)
        book = load_workbook(file, read_only=True, data_only=data_only, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers state a wrong size, which would cut the table
    return {sheet.title: sheet for sheet in book.worksheets}


def _watched(sheet: Any, data: bytes, name: str, formulas: Formulas) -> Iterator[Any]:
    """Yield the rows, and look up the formula behind any cell that is stored with no result.

    openpyxl gives results or formulas, so the second reading goes only as far as it is needed.
    """
    archive = zipfile.ZipFile(io.BytesIO(data))
    if not any(re.search(rb"[<:]f[\s>/]", archive.read(part)) for part in archive.namelist()):
        yield from sheet.iter_rows()  # It has no formula.
        return
    # A program that asks the spreadsheet to calculate on opening may write 0 for every result.
    # openpyxl reports that it does wherever the file is silent.
    settings = b"".join(map(archive.read, workbook_parts(archive)))
    no_result = (None, 0) if re.search(rb'fullCalcOnLoad="(1|true)"', settings) else (None,)
    written = None
    for number, cells in enumerate(sheet.iter_rows(), 1):
        stored = (cell for cell in cells if cell.value in no_result and hasattr(cell, "column"))
        if doubtful := [cell.column - 1 for cell in stored if cell.data_type == "n"]:
            written = written or enumerate(_sheets(data, name, data_only=False)[sheet.title], 1)
            row = next(row for at, row in written if at == number)
            for j in doubtful:
                if row[j].data_type == "f":
                    formulas[j].append(number)
        yield cells


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # openpyxl has no error type of its own
        raise ValueError(f"{name} is a damaged workbook: {error}") from error


def _rows(sheet: Any, name: str) -> Iterator[Row]:
    with _reading(name):
        for number, cells in enumerate(sheet, 1):
            yield number, [_cell(cell.value) for cell in cells]


def _bounded(rows: Iterator[Row], name: str, packed: int) -> Iterator[Row]:
    """One long text may be stored for many cells."""
    size = 0
    for row in rows:
        if row[1]:
            check_bytes(size := size + sum(map(len, row[1])), name, packed)
        yield row


def _cell(value: object) -> str:
    if not isinstance(value, int | float | datetime.date):
        return as_text(value)
    cell = TypedCell(as_text(value))
    cell.value = value
    return cell


def _size(sheet: Any, name: str) -> int:
    return sum(bool(cell) for _, cells in islice(_rows(sheet, name), 50) for cell in cells)
