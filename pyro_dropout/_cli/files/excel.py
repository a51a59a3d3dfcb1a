"""Rows from an .xlsx workbook."""

import datetime
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from pyro_dropout._cli.files.numbers import write_number
from pyro_dropout._cli.files.options import ReadOptions
from pyro_dropout._cli.files.source import Row, require
from pyro_dropout._cli.files.text import fold
from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import listing, quote


def excel_rows(data: bytes, name: str, options: ReadOptions, notices: Notices) -> Iterator[Row]:
    require("openpyxl", "excel", name)
    import openpyxl

    with _reading(name):
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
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
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about styles and other decoration
            yield
    except Exception as error:  # openpyxl has no error type of its own
        raise ValueError(f"{name} is a damaged workbook: {error}") from error


def _rows(sheet: Any, name: str) -> Iterator[Row]:
    rows = enumerate(sheet.iter_rows(values_only=True), 1)
    while True:
        with _reading(name):
            chunk = list(islice(rows, 100))
        if not chunk:
            return
        for number, values in chunk:
            yield number, [as_cell(value) for value in values]


def _size(sheet: Any, name: str) -> int:
    return sum(bool(cell) for _, cells in islice(_rows(sheet, name), 50) for cell in cells)


def as_cell(value: object) -> str:
    """A typed value as the text that a CSV would hold."""
    if value is None:
        return ""
    if isinstance(value, float):
        return write_number(value)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value).replace("\0", "").strip()
