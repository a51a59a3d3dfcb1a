"""A table's cells, and each column read as numbers or as labels."""

import datetime
import difflib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from pyro_dropout._cli.files import numbers, text
from pyro_dropout._cli.files.numbers import Numbers
from pyro_dropout._cli.files.options import ReadOptions
from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import count, listing, quote

# Cells are kept joined by this, in chunks: a Python string for each would take 8 times the memory.
JOINER = "\0"
UNCALCULATED = "formulas that were never calculated (open the file in a spreadsheet, and save it)"


def as_text(value: object) -> str:
    """A typed value as a CSV would hold it, for labels and messages."""
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        return numbers.write_number(value)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value).replace(JOINER, "").strip()


def _key(name: str) -> str:
    return text.fold(name.replace("_", " "))


@dataclass
class Table:
    name: str
    columns: dict[str, list[str] | pd.Series]  # chunks of joined cells, or a typed source's values
    lines: np.ndarray  # where each row stands in the file
    options: ReadOptions
    notices: Notices
    separator: str | None = None  # None unless the file is text
    unnamed: set[str] = field(default_factory=set)
    categorical: set[str] = field(default_factory=set)  # declared so by a typed source
    orders: dict[str, list[str]] = field(default_factory=dict)  # levels that it declares ordered
    indexes: set[str] = field(default_factory=set)  # a saved frame's
    uncalculated: set[str] = field(default_factory=set)  # empty but for formulas
    has_nulls: bool = False  # whether the format marks gaps, so that no level stands for one
    percentages: set[str] = field(default_factory=set)  # the columns read so far that held them
    thousands_points: bool = False  # whether 1.234 has meant thousands, here or in the fit

    def __post_init__(self) -> None:
        self.rows = np.arange(len(self.lines))
        self.skipped = self.lines[:0]  # the lines among the rows that hold no data
        self.words_for_missing = defaultdict[str, set[str]](set)  # in the labels read so far

    def __len__(self) -> int:
        return len(self.rows)

    def keep_rows(self, keep: np.ndarray) -> None:
        self.rows = self.rows[keep]

    def where(self, row: int) -> str:
        return f"{'line' if self.separator else 'row'} {self.lines[self.rows[row]]}"

    def error(self, row: int, text: str) -> ValueError:
        return ValueError(f"{self.name}, {self.where(row)}: {text}")

    def require(self, name: str, valid: np.ndarray, wanted: str) -> None:
        """Name the first cell of a column that is not `valid`."""
        for row in np.flatnonzero(~valid)[:1].tolist():
            cell = quote(written) if (written := self.cells(name)[row]) else "empty"
            raise self.error(row, f"{quote(name)} is {cell}, and must be {wanted}.")

    def note(self, text: str) -> None:
        self.notices.note(text)

    def drop_uncalculated(self, name: str, lines: list[int]) -> None:
        """Take these formulas as missing if they have no result, or if the whole column is 0."""
        column = pd.Series(self.columns[name])
        stale = np.isin(self.lines, lines) & ((column == "") | column.isin(["", 0]).all())
        self.columns[name] = column = column.mask(stale, "")
        if stale.any() and (column == "").all():
            self.uncalculated.add(name)
        elif stale.any():
            self.note(
                f"Read {count(stale.sum(), 'cell')} of {quote(name)} as missing, the first on "
                f"{self.where(stale.argmax())}: {UNCALCULATED}."
            )

    def match(self, name: str) -> str | None:
        """The column of this name, or else the only one that differs in case or underscores."""
        if text.clean(name) in self.columns:
            return text.clean(name)
        matches = self._folded.get(_key(name), [])
        return matches[0] if len(matches) == 1 else None

    def find(self, name: str, asked_by: str) -> str:
        if (match := self.match(name)) in self.uncalculated and asked_by != "--ignore":
            raise ValueError(f"{self.name}: {quote(match)} holds {UNCALCULATED}.")
        if match is not None:
            return match
        near = difflib.get_close_matches(_key(name), self._folded, n=3)
        if near:
            hint = f"Did you mean {' or '.join(quote(n) for k in near for n in self._folded[k])}?"
        else:
            hint = f"Its columns are {listing(self.columns, 12)}."
        raise ValueError(f"{self.name} has no column {quote(name)} ({asked_by}). {hint}")

    def with_level(self, given: str) -> tuple[str, str | None]:
        """Part ``COLUMN=LEVEL``, unless the whole of it names a column or no part does."""
        parts = ((given[:at], given[at + 1 :]) for at, sign in enumerate(given) if sign == "=")
        ways = [(given, None), *((name, level.strip()) for name, level in parts)]
        return next(((own, level) for name, level in ways if (own := self.match(name))), ways[0])

    def find_all(self, names: Sequence[str], asked_by: str) -> list[str]:
        """Names as an option gives them: one at a time, or several joined by commas."""
        parts = (p for name in names for p in ([name] if self.match(name) else name.split(",")))
        return list(dict.fromkeys(self.find(part, asked_by) for part in parts))

    def typed(self, name: str) -> pd.Series | None:
        """The column's values as the file stores them, unless it stores text."""
        column = self.columns[name]
        return None if isinstance(column, list) else column.iloc[self.rows]

    def cells(self, name: str) -> list[str]:
        if (typed := self.typed(name)) is not None:
            return [as_text(value) for value in typed.tolist()]
        cells = JOINER.join(self.columns[name]).split(JOINER)
        return cells if len(cells) == len(self) else [cells[i] for i in self.rows.tolist()]

    def labels(self, name: str) -> list[str | None]:
        cells = self.cells(name)
        usual = {""} if self.has_nulls else text.MISSING.difference(self.options.not_missing)
        missing = {"", *usual, *self.options.missing}
        cleaned = {cell: text.clean(cell) for cell in set(cells)}
        labels = {cell: None if label in missing else label for cell, label in cleaned.items()}
        self.words_for_missing[name] |= text.MAYBE_LEVELS & usual & {*cleaned.values()}
        return [labels[cell] for cell in cells]

    def category(self, name: str, *, exact: bool = False) -> list[str | None]:
        """The labels, with a word's stray spellings joined unless ``exact``."""
        labels = self.labels(name)
        if exact:
            return labels
        merged, apart = text.respellings(labels)
        if merged:
            self.note(
                f"In {quote(name)}, read {listing(merged)} as "
                f"{listing(dict.fromkeys(merged.values()))}."
            )
        if apart:
            self.note(f"In {quote(name)}, {listing(apart[0])} look alike and were kept apart.")
        return [label and merged.get(label, label) for label in labels]

    def try_numbers(self, name: str) -> Numbers:
        """The column as numbers, without complaint."""
        column = self.typed(name)
        if column is not None and column.dtype.kind in "iuf" and not self.options.missing:
            return Numbers(column.to_numpy(float, copy=True))
        cells, typed = self._text_and_numbers(name)
        mark = numbers.decimal_mark(cells) or self.options.decimal
        if mark is None and any("." in c or "," in c for c in cells if c[-1:] != "."):
            mark = self._shared_mark
        return numbers.parse_numbers(cells, mark or ".", self._no_number, typed)._replace(mark=mark)

    def numbers(self, name: str, attempt: Numbers | None = None) -> np.ndarray:
        """The column as finite floats or NaN. Any other cell is an error that names its line."""
        values, strays, unit, mark = attempt or self.try_numbers(name)
        cells = self.cells(name) if mark != "." or not np.isfinite(values).all() else []
        if mark is None:
            self._refuse_ambiguous(name, cells)
        for row in strays[:1]:
            word = quote(cells[row])
            more = f" (and {count(len(strays) - 1, 'other cell')})" if strays[1:] else ""
            advice = f"Correct it, or pass --missing {word}."
            raise self.error(
                row, f"{word}{more} does not fit the numbers in {quote(name)}. {advice}"
            )
        for row in np.flatnonzero(np.isinf(values))[:1].tolist():
            advice = f"Correct it, or pass --missing {quote(cells[row])}."
            raise self.error(row, f"{quote(name)} is infinite. {advice}")
        errors = [int(i) for i in np.flatnonzero(np.isnan(values)) if cells[i].startswith("#")]
        if errors:
            self.note(
                f"Read {count(len(errors), 'spreadsheet error')} in {quote(name)} as missing "
                f"({quote(cells[errors[0]])}, {self.where(errors[0])})."
            )
        if mark == ",":
            written, _ = self._text_and_numbers(name)
            self.thousands_points |= any("." in c for c in written if c not in self._no_number)
            self.note("Read numbers with a decimal comma: 1,5 is one and a half.")
        if unit == "%":
            self.percentages.add(name)
            self.note(f"Read the percentages in {quote(name)} as fractions: 50% is 0.5.")
        return values

    def try_series(self, name: str) -> Numbers:
        """As `try_numbers`, but ``<1`` is half of its limit, as is usual in measurements."""
        attempt = self.try_numbers(name)
        if not attempt.strays or np.isnan(attempt.values).all():
            return attempt
        cells, halved = self.cells(name), {}
        for row in attempt.strays:
            limit = cells[row][1:].lstrip("= ") if cells[row][0] in "<\u2264" else ""
            mark = attempt.mark or numbers.decimal_mark([limit]) or "."
            if (found := numbers.parse_number(limit, mark)) and 0 < found[0] < np.inf:
                attempt.values[row] = halved[row] = found[0] / 2
        for row in list(halved)[:1]:
            self.note(
                f"Read {count(len(halved), 'cell')} of {quote(name)} as half of a limit: "
                f"{quote(cells[row])} on {self.where(row)} is {halved[row]:g}."
            )
        return attempt._replace(strays=[row for row in attempt.strays if row not in halved])

    def _text_and_numbers(self, name: str) -> tuple[list[str], dict[int, float]]:
        """The cells, left empty where the file stores a number, and those numbers by row."""
        cells, column, typed = self.cells(name), self.typed(name), {}
        for row, value in enumerate([] if column is None else column.tolist()):
            if type(value) in (int, float) and cells[row] not in self._no_number:
                cells[row], typed[row] = "", value
        return cells, typed

    def _refuse_ambiguous(self, name: str, cells: list[str]) -> None:
        # 1.234 is a plain number, except in the dialect of countries that write 1.234,5.
        marks = ",." if self.separator == ";" or self.thousands_points else ","
        for row, cell in enumerate(cells):
            unclear = any(mark in cell for mark in marks) and numbers.AMBIGUOUS.fullmatch(cell)
            if unclear and numbers.is_number(cell):
                raise self.error(
                    row,
                    f"{quote(cell)} in {quote(name)} may have a decimal mark or a thousands mark. "
                    "Name the file's decimal mark with --decimal point or --decimal comma.",
                )

    @cached_property
    def _no_number(self) -> frozenset[str]:
        # "--missing -999" also means -999.0, which is how a float column gets written.
        words = self.options.missing
        return numbers.NO_NUMBER.union(words, *({f"{w}.0", f"{w}.00", f"{w},0"} for w in words))

    @cached_property
    def _shared_mark(self) -> str | None:
        """The decimal mark on which the file's columns of numbers agree."""
        marks = set()
        for name in self.columns:
            cells = [cell for cell in self.cells(name)[:2000] if cell not in self._no_number]
            if all(map(numbers.is_number, cells[:20])):
                marks.add(numbers.decimal_mark(cells))
        marks.discard(None)
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        folded: dict[str, list[str]] = {}
        for name in self.columns:
            folded.setdefault(_key(name), []).append(name)
        return folded
