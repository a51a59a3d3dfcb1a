"""Rows from delimited text, whatever its encoding and separator."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from bs4 import UnicodeDammit

from pyro_dropout._cli.files import options as limits
from pyro_dropout._cli.files.numbers import is_number
from pyro_dropout._cli.files.options import ReadOptions, check_cells
from pyro_dropout._cli.files.source import Row
from pyro_dropout._core.notices import Notices

# Latin-1 takes any bytes, so the library never goes on to guess, or to replace letters.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]
_SAMPLE_LINES = 200

logging.getLogger("bs4").addHandler(logging.NullHandler())  # It complains of an empty file.


def text_rows(
    data: bytes, name: str, options: ReadOptions, notices: Notices
) -> tuple[Iterator[Row], str]:
    """The file's records and its separator."""
    _check_size(data, name, options.separator)
    data = _as_utf8(data, name, options.encoding, notices)
    start = (options.header or 1) - 1
    sample = [line for line in islice(_lines(data), start, start + _SAMPLE_LINES) if line.strip()]
    opening = "".join(sample)[:2000]
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", opening)) > len(opening) / 50:
        raise ValueError(f"{name} is not a text file. Save the table as CSV, .xlsx or Parquet.")
    if re.match(r'\s*(\[\s*[\[{]|\{\s*"|<\?xml|<!doctype|<html|<table)', opening, re.IGNORECASE):
        raise ValueError(f"{name} holds JSON, XML or HTML. Save the table as CSV.")

    declared = re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.IGNORECASE) if sample else None
    separator = options.separator or (declared[1] if declared else _separator(sample))
    width = max((line.count(separator) + 1 for line in sample), default=0)
    one_line_each = separator == "\t" and all(
        line.count("\t") + 1 == width > 1 for line in _lines(data) if line != "\n"
    )
    rows = _tabbed(_lines(data)) if one_line_each else _records(_lines(data), separator, name)
    stripped = ((line, list(map(str.strip, cells))) for line, cells in rows)
    return (row for row in stripped if not (declared and row[0] == 1)), separator


def _check_size(data: bytes, name: str, separator: str | None) -> None:
    """Count before decoding, which takes several times the memory. What is counted is ASCII."""
    newline = b"\n" if b"\n" in data else b"\r"
    if data.count(newline) > limits.MAX_LINES:
        raise ValueError(f"{name} is over the limit of {limits.MAX_LINES:,} lines.")
    at, most = 0, limits.MAX_LINE_BYTES
    while at + most < len(data):
        if not (at := 1 + max(data.rfind(end, at, at + most) for end in (b"\n", b"\r"))):
            raise ValueError(f"{name} has a line over the limit of {most // 10**6} MB.")
    opening = io.StringIO(data[:most].replace(b"\0", b"").decode("ascii", "ignore"), newline=None)
    sample = [line for line in islice(opening, _SAMPLE_LINES) if line.strip()]
    separator = separator or _separator([line[:100_000] for line in sample[:50]])
    counts = (len(x.split()) if separator == " " else x.count(separator) + 1 for x in sample)
    if (width := max(counts, default=1)) > limits.MAX_COLUMNS:
        raise ValueError(f"{name} is over the limit of {limits.MAX_COLUMNS:,} columns.")
    # Quoted text inflates either count, but hardly ever both. Empty rows at the end hold no cells.
    end = len(data.rstrip(b"\0\r\n" + separator.encode()))
    n_lines = data.count(newline, 0, end) + 1
    cells = min(n_lines * width, n_lines + data.count(separator.encode(), 0, end))
    check_cells(cells - width, f"{name}, at about {cells:,} cells,")


def _as_utf8(data: bytes, name: str, encoding: str | None, notices: Notices) -> bytes:
    codec = encoding or str(UnicodeDammit(data, user_encodings=_ENCODINGS).original_encoding)
    try:
        text = data.decode(encoding or codec.replace("latin-1", "utf-8"))
    except LookupError:
        raise ValueError(f"--encoding {codec!r} is not a known text encoding.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{name}, line {line}: the text is not {encoding or 'utf-8, utf-16 or cp1252'}. "
            "Name its encoding with --encoding, or save it as UTF-8."
        ) from None
    # Dropping the zeros of unmarked UTF-16 leaves Latin letters whole, and garbles any others.
    is_unmarked = not encoding and re.search(r"([^\0]\0){3}", text[:10_000])
    if is_unmarked and any(data[::2]) and any(data[1::2]):
        raise ValueError(
            f"{name} seems to be UTF-16 with no byte-order mark, or damaged. "
            "Pass --encoding utf-16-le or utf-16-be, or save it as UTF-8."
        )
    if codec == "cp1252" and not encoding:
        notices.note(
            "Read the file as Windows-1252, since it is not UTF-8. "
            "If letters look wrong, pass --encoding."
        )
    return text.lstrip("\ufeff").replace("\0", "").rstrip("\x1a").encode()


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline=None)


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(sample: list[str]) -> str:
    """The candidate that gives the most rows one width.

    csv.Sniffer takes decimal commas for separators, and gives up at a title.
    """
    if all(re.fullmatch(r"-?\d+(,\d+)?\s*", line) for line in sample[1:]) and not any(
        "," in line for line in sample[:1]
    ):
        return ";"  # one column, perhaps with decimal commas
    scores: dict[str, int] = {}
    # On a tie the earlier wins: commas turn up inside cells, tabs and semicolons seldom.
    for separator in "\t;,| ":
        if separator == " " and (scores or not any(map(is_number, sample[-1].split()))):
            break
        try:
            widths = [len(row) for row in _split(sample, separator)]
        except csv.Error:
            continue
        width, n = max(Counter(widths).items(), key=lambda item: item[::-1])
        if width > 1 and (separator != " " or widths[0] >= max(2, width - 1)):
            scores[separator] = n
    if not scores and len(sample) <= 10:
        # So few rows that a title and its notes outnumber them.
        scores = {separator: sample[-1].count(separator) for separator in ",;\t"}
    return max(scores, key=scores.__getitem__, default=",")


def _tabbed(lines: Iterator[str]) -> Iterator[Row]:
    """Many programs never quote between tabs, so there a cell may begin with a lone quote."""
    for number, line in enumerate(lines, 1):
        cells = line.split("\t")
        if '"' in line:
            quoted = (re.fullmatch(r'\s*"((?:[^"]|"")*)"\s*', cell) for cell in cells)
            cells = [
                q[1].replace('""', '"') if q else c for q, c in zip(quoted, cells, strict=True)
            ]
        yield number, cells


def _records(lines: Iterator[str], separator: str, name: str) -> Iterator[Row]:
    record: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    start = 1
    try:
        for cells in _split(remembered(), separator):
            if len(record) > 1:
                # Leniency allows padding after a quote, but would let an open quote eat rows.
                list(_split((re.sub(r'" +', '"', line) for line in record), separator, True))
            yield start, cells
            start += len(record)
            record.clear()
    except csv.Error as error:
        raise ValueError(
            f"{name}, line {start}: a quote is never closed, or a cell is too long ({error})."
        ) from error
