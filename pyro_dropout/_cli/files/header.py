"""Which of a file's first rows names the columns."""

import re
from collections import Counter
from itertools import pairwise

from pyro_dropout._cli.files.numbers import NO_NUMBER, is_number, parse_number
from pyro_dropout._cli.files.source import Row
from pyro_dropout._cli.files.text import MISSING, clean
from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import quote
from pyro_dropout._data.date_text import date_shape

_CODE = re.compile(r"\D*|-?\d\d?(\.0)?")


class Opening:
    """A file's first rows that are not blank. The later half shows what data looks like."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows, self.half = rows, 2 if len(rows) == 3 else len(rows) // 2
        body = [cells for _, cells in rows[self.half :]][:30]
        self.width = Counter(map(len, body)).most_common(1)[0][0]
        self.columns = [
            [cells[j] for cells in body if j < len(cells) and cells[j]]
            for j in range(max(map(len, body)))
        ]
        self.filled = [j for j, cells in enumerate(self.columns) if 2 * len(cells) > len(body)]
        self.numeric = [
            j for j in self.filled if 2 * sum(map(is_number, self.columns[j])) > len(body)
        ]

    def header(self) -> int:
        """The header's position, below any title, export details or row of group names."""
        for i in range(len(self.rows) - 1):
            if not self._is_preamble(i):
                return i
        return 0

    def is_data(self, i: int) -> bool:
        """Whether row ``i`` has numbers wherever the data has, as when the header is missing."""
        parsed = [
            parse_number(cell, ".") or parse_number(cell, ",")
            for cell in self._cells(i, self.numeric)
        ]
        values = [number[0] for number in parsed if number]
        if not values or len(values) < len(parsed):
            return False
        # Wavelengths, years and 0, 1, 2 are names.
        steps = {b - a for a, b in pairwise(values)}
        ordered = len(values) > 4 and (min(steps) > 0 or max(steps) < 0)
        return not (ordered or (steps == {1} and values[0] == 0))

    def is_units(self, i: int) -> bool:
        """Whether row ``i`` gives units or descriptions, and no data."""
        if i >= self.half or not self.numeric:
            return False
        if set(self.rows[i][1]) <= {"", "-"}:
            return True
        cells = [cell for cell in self._cells(i, self.numeric) if cell not in NO_NUMBER]
        # 1 is the unit of a pure number, if words outnumber it.
        words = [cell for cell in cells if cell != "1"]
        if 2 * len(words) <= len(cells) or not self._has_no_data(i, but="1"):
            return False
        # Beside a name or a date, one word under the only column of numbers is a stray.
        others = [j for j in self.filled if j not in self.numeric]
        is_unlike = bool(others) and not any(self._may_name_row(i, j) for j in others)
        return len(self.numeric) > 1 or words[0][0] in "([" or is_unlike

    def _may_name_row(self, i: int, j: int) -> bool:
        (cell,), column = self._cells(i, [j]), self.columns[j]
        has_digits = {any(map(str.isdigit, text)) for text in (cell, column[0])}
        return cell not in NO_NUMBER and len(has_digits) == 1 and len({*column}) == len(column)

    def is_codes(self, i: int) -> bool:
        """Whether row ``i`` is a label in place of a date, and a small code for each column."""
        if i >= self.half or not self.filled:
            return False
        first, *others = self.filled
        label, *codes = self._cells(i, self.filled)
        if any(map(str.isdigit, label)) or label in (*self.columns[first], *MISSING - {""}):
            return False
        if not all(_CODE.fullmatch(code) for code in codes):
            return False
        if label.endswith(":"):
            return True
        # A row of data whose date is unknown has values like the others'.
        unlike = any(
            2 * sum(not _CODE.fullmatch(cell) for cell in self.columns[j]) > len(self.columns[j])
            for j, code in zip(others, codes, strict=True)
            if j in self.numeric and code not in NO_NUMBER
        )
        return unlike and self._is_dated(first)

    def _is_dated(self, j: int) -> bool:
        cells = self.columns[j]
        counts = all(re.fullmatch(r"\d{4,}(\.\d+)?", cell) for cell in cells)
        in_order = counts and cells in (sorted(cells), sorted(cells, reverse=True))
        return in_order or date_shape(cells) is not None

    def _cells(self, i: int, columns: list[int]) -> list[str]:
        cells = self.rows[i][1]
        return [cells[j] if j < len(cells) else "" for j in columns]

    def _has_no_data(self, i: int, but: str = "") -> bool:
        itself = i >= self.half
        recurs = any(
            self.columns[j].count(cell) > itself and cell not in NO_NUMBER and cell != but
            for j, cell in zip(self.filled, self._cells(i, self.filled), strict=True)
        )
        return not recurs and not any(is_number(cell) for cell in self.rows[i][1] if cell != but)

    def _names_all(self, i: int) -> bool:
        # The first column may be an unnamed index.
        return all(self._cells(i, self.filled[1:] or self.filled))

    def _is_preamble(self, i: int) -> bool:
        line, cells = self.rows[i]
        named = [cell for cell in cells if cell]
        if named[0].startswith("```"):
            return True
        index_only = len(named) == 1 and not cells[0] and len(self.filled) == 2
        if len(named) == 1 and len(self.filled) > 1 and not index_only:
            return True
        if 2 * len(named) < len(self.filled):
            return True
        doubtful = (
            not self._names_all(i)
            or re.match(r"#\s|.*:$", named[0]) is not None
            or len(set(named)) < len(named)
            or self.rows[i + 1][0] > line + 1
            or (len(named) == 2 and self._set_apart(i))
        )
        # A header that comes again, as where files were joined, is no title.
        doubtful = doubtful and all(later != cells for _, later in self.rows[i + 1 : i + 20])
        return doubtful and any(
            self._names_all(k) and self._has_no_data(k) and self._distinct(k)
            for k in range(i + 1, min(i + 20, len(self.rows) - 1))
            if not any(map(is_number, self._cells(k - 1, self.numeric[1:])))
            or len(self.rows[k - 1][1]) != self.width
            or self.rows[k][0] > self.rows[k - 1][0] + 1
        )

    def _set_apart(self, i: int) -> bool:
        """Whether a blank line follows soon, as it does below pairs of "Source, Eurostat"."""
        return any(b[0] > a[0] + 1 for a, b in pairwise(self.rows[i : i + 10]))

    def _distinct(self, i: int) -> bool:
        names = self._cells(i, self.filled)
        plain = not any(name and (name in NO_NUMBER or name[0] in "([") for name in names)
        return plain and len(set(names)) == len(names)


def column_names(cells: list[str], notices: Notices) -> tuple[list[str], set[str]]:
    """Unique names for the columns, and those among them that had none."""
    given = [clean(cell) for cell in cells]
    if given and given[0].startswith("# ") and not given[0].startswith("# of"):
        given[0] = given[0][2:]  # numpy.savetxt writes the header as a comment
    names: list[str] = []
    taken, seen, unnamed = set(given), set(), set()
    for position, name in enumerate(given, 1):
        unique = name or f"column {position}"
        if not name or name in seen:
            while unique in taken:
                unique = f"{unique} ({position})"
            if name:
                notices.note(f"Two columns are named {quote(name)}; one is now {quote(unique)}.")
        if not name or re.fullmatch(r"Unnamed: \d+|\.\.\.1", name):
            unnamed.add(unique)
        names.append(unique)
        taken.add(unique)
        seen.add(name)
    return names, unnamed
