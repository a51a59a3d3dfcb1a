"""Find the table among a file's rows, below its title and above its totals."""

import os
import re
import warnings
from array import array
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._cli.files import options as limits
from pyro_dropout._cli.files import source
from pyro_dropout._cli.files.delimited import text_rows
from pyro_dropout._cli.files.header import Opening, column_names
from pyro_dropout._cli.files.numbers import is_number
from pyro_dropout._cli.files.options import ReadOptions, check_cells
from pyro_dropout._cli.files.parquet import parquet_table
from pyro_dropout._cli.files.source import Row
from pyro_dropout._cli.files.table import JOINER, Table
from pyro_dropout._cli.files.workbook import Formulas, TypedCell, excel_rows
from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import count, quote

_TOTAL = re.compile(
    r"((grand |sub-?)?totals?|sum|average|mean|summe|gesamt(ergebnis)?|totaal|totale|somme"
    r"|合計|合计|итого):?",
    re.IGNORECASE,
)
_REMARK = re.compile(r"```|[#*©] ?\D|(sources?|notes?|exported|generated)\b", re.IGNORECASE)
_OPENING_ROWS = 100
_LEGEND_ROWS = 5
_FOOTER_ROWS = 10
_NAMED_REPEATS = 5
_CHUNK_CELLS = 100_000


def read_table(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Table:
    """Read delimited text, a workbook or Parquet. The path "-" is standard input."""
    options = options or ReadOptions()
    path = os.fspath(path)
    # The name alone: notices go into a report, which should not show the user's folders.
    name = "standard input" if path == "-" else os.path.basename(path) or path
    data, kind = source.load(path, name)
    if kind == "parquet":
        return parquet_table(data, name, options)
    notices = Notices()
    if kind == "text":
        rows, separator = text_rows(data, name, options, notices)
        return _Layout(name, options, notices, separator).table(rows, {})
    # openpyxl warns of styles and other decoration.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        sheet = excel_rows(data, name, options, notices)
        return _Layout(name, options, notices, None).table(*sheet)


class _Layout:
    def __init__(
        self, name: str, options: ReadOptions, notices: Notices, separator: str | None
    ) -> None:
        self.name, self.options, self.notices, self.separator = name, options, notices, separator
        self.line = "line" if separator else "row"
        self.header_line = 0
        self.skipped = array("q")  # rows that are blank or hold no data
        self.last_cells = 0  # the last line with cells, however empty

    def table(self, rows: Iterator[Row], formulas: Formulas) -> Table:
        first = self.options.header or 1
        header, body = self._split(row for row in self._filled(rows) if row[0] >= first)
        body = self._aligned(self._above_footer(body, len(header)), header)

        chunks: list[list[Any]] = [[] for _ in header]
        lines = array("q")
        while chunk := list(islice(body, max(20, _CHUNK_CELLS // len(header)))):
            lines.extend(line for line, _ in chunk)
            check_cells(len(lines) * len(header), self.name)
            columns = zip(*(cells for _, cells in chunk), strict=True)
            for column, cells in zip(chunks, columns, strict=True):
                if self.separator:
                    column.append(JOINER.join(cells))
                else:
                    column.extend(c.value if isinstance(c, TypedCell) else c for c in cells)
        if not lines:
            raise ValueError(f"{self.name} has a header and no rows.")
        if len(header) == 1 and (blank := lines[-1] - lines[0] + 1 - len(lines)):
            # With one column, a blank line may as well be a missing value.
            self.notices.note(f"Skipped {count(blank, 'blank ' + self.line)} among the values.")

        names, unnamed = column_names(header, self.notices)
        kept = {
            name: column if self.separator else pd.Series(column, dtype=object)
            for name, column in zip(names, chunks, strict=True)
            if name not in unnamed or any(str(chunk).strip(JOINER) for chunk in column)
        }
        table = Table(
            self.name, kept, np.array(lines), self.options, self.notices, self.separator, unnamed
        )
        skipped = np.array(self.skipped)
        end = max(lines[-1], self.last_cells if self.separator else 0)
        table.skipped = np.sort(skipped[(skipped > self.header_line) & (skipped <= end)])
        for position, where in formulas.items():
            if position < len(names) and names[position] in kept:
                table.drop_uncalculated(names[position], where)
        return table

    def _filled(self, rows: Iterator[Row]) -> Iterator[Row]:
        for line, cells in rows:
            if any(cells):
                yield line, cells
            else:
                self._skip(line)
                self.last_cells = line if cells else self.last_cells

    def _skip(self, line: int, why: str = "") -> None:
        self.skipped.append(line)
        if len(self.skipped) - (line - len(self.skipped)) > limits.MAX_BLANK_ROWS:
            raise ValueError(
                f"{self.name} is over the limit of {limits.MAX_BLANK_ROWS:,} rows with no data."
            )
        if why:
            self.notices.note(f"Skipped {self.line} {line}: {why}.")

    def _split(self, rows: Iterator[Row]) -> tuple[list[str], Iterator[Row]]:
        top = list(islice(rows, _OPENING_ROWS))
        if not top:
            below = f" from {self.line} {self.options.header} on" if self.options.header else ""
            raise ValueError(f"{self.name} is empty{below}.")
        opening = Opening(top)
        at = 0 if self.options.header else opening.header()
        (line, header), body = top[at], top[at + 1 :]
        self.header_line = line
        if not self.options.header and opening.is_data(at):
            raise ValueError(
                f"{self.name}, {self.line} {line}: these look like values, not column names. "
                f"Add a header, or pass --header with the number of the {self.line} that has it."
            )
        if at:
            self.notices.note(
                f"Took {self.line} {line} as the header and skipped what is above it; "
                "--header chooses another."
            )
        for i in range(at + 1, at + 1 + _LEGEND_ROWS):
            if opening.is_units(i):
                self._skip(body.pop(0)[0], "it holds units, not data")
            elif opening.is_codes(i):
                self._skip(body.pop(0)[0], "it holds a code for each column, not data")
            else:
                break

        if self.separator is None:
            header = header + [""] * (max(len(cells) for _, cells in top[at:]) - len(header))
        elif _has_row_names(header, body):
            header = ["", *header]
        return header, chain(body, rows)

    def _above_footer(self, rows: Iterator[Row], width: int) -> Iterator[Row]:
        tail: deque[Row] = deque()
        labels: dict[str, int] = {}  # a "Total" that also stands among the data may be a level
        for row in rows:
            tail.append(row)
            if len(tail) > _FOOTER_ROWS:
                row = tail.popleft()
                if _TOTAL.fullmatch(label := next(filter(None, row[1]))):
                    labels.setdefault(label, row[0])
                yield row
        skipped = []
        while len(tail) > 1:
            line, cells = tail[-1]
            label, *rest = filter(None, cells)
            repeats = label in labels or sum(label in cells for _, cells in tail) > 1
            alone = not rest and width > 1 and not is_number(label)
            apart = line > tail[-2][0] + 1 or (self.separator and len(cells) < width)
            remark = _REMARK.match(label) and (alone or (len(rest) <= 1 and width > 3))
            # A full row is data, as with a rating of "average", unless that column names rows.
            names_rows = len({cells[0] for _, cells in tail}) == len(tail) > 5
            summary = _TOTAL.fullmatch(label) and rest and (len(rest) + 1 < width or names_rows)
            if summary and not repeats:
                what = "a summary row"
            elif remark or (alone and apart and " " in label):
                what = "a footnote"
            else:
                break
            skipped.append(f"Skipped {self.line} {line}, {what}: {quote(label)}.")
            tail.pop()
        kept = [
            f"Kept {self.line} {line}, which begins with {quote(label)}: remove any subtotals."
            for label, line in labels.items()
            if "total" in label.lower()
        ]
        for text in (*reversed(skipped), *kept):
            self.notices.note(text)
        yield from tail

    def _aligned(self, rows: Iterator[Row], header: list[str]) -> Iterator[Row]:
        width = len(header)
        named = max(j for j, cell in enumerate(header, 1) if cell)
        short: list[tuple[int, int]] = []
        ends_empty, repeats = False, 0
        for line, cells in rows:
            if cells == header and width > 1:
                repeats += 1
                self._skip(line, "it repeats the header" * (repeats <= _NAMED_REPEATS))
                continue
            if any(cells[width:]):
                advice = f" Put quotes around any cell that holds {self.separator!r}."
                raise self._ragged(line, len(cells), width, advice if self.separator else "")
            if len(cells) < named and self.separator:
                short.append((line, len(cells)))
            elif len(cells) >= named:
                ends_empty = ends_empty or not cells[named - 1]
            yield line, cells if len(cells) == width else (cells + [""] * width)[:width]
        if repeats > _NAMED_REPEATS:
            self.notices.note(f"Skipped the header {count(repeats - _NAMED_REPEATS, 'more time')}.")
        # Some programs always drop a row's empty last cells. Otherwise the row has been cut, or
        # has lost a separator and stands under the wrong names.
        if short and (ends_empty or len(short) < 3):
            raise self._ragged(*short[0], named, " Add the empty cells, or remove the line.")
        if short:
            self.notices.note(
                f"Read the last cells of {count(len(short), 'short line')} as missing, "
                f"from line {short[0][0]} on."
            )

    def _ragged(self, line: int, found: int, width: int, advice: str) -> ValueError:
        return ValueError(
            f"{self.name}, {self.line} {line}: {count(found, 'cell')} under a header of "
            f"{width}.{advice}"
        )


def _has_row_names(header: list[str], body: list[Row]) -> bool:
    """R's write.table gives its row names no header cell. A stray decimal comma must not pass."""
    if not body or any(len(cells) != len(header) + 1 for _, cells in body):
        return False
    first = [cells[0] for _, cells in body]
    if len(set(first)) < len(first) or not any(cells[-1] for _, cells in body):
        return False
    counted = first == [str(i) for i in range(1, len(first) + 1)]
    return len(body) > 2 and (counted or not any(map(is_number, first)))
