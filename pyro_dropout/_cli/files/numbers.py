"""Numbers as people write them: 1,234.5, 1.234,5, (12), 12-, $3, 4 %."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pyro_dropout._cli.files.text import MISSING, clean

SPREADSHEET_ERRORS = frozenset({"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"})
NO_NUMBER = MISSING | SPREADSHEET_ERRORS | {"-", "--", "\u2013", "\u2014", ".", "..", "None"}
# 1.234 and 1,234 are numbers under both conventions, a thousandfold apart.
AMBIGUOUS = re.compile(r"\D*(?<![.,])[1-9]\d{0,2}[.,]\d{3}\D*")
_OTHER = {".": ",", ",": "."}
_DASHES = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_CURRENCY = "[$€£¥₹₩₽]|R\\$|US\\$|USD|EUR|GBP|CHF"


def _pattern(decimal: str) -> re.Pattern[str]:
    point, group = re.escape(decimal), f"[{_OTHER[decimal]} ']"
    indian = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    return re.compile(
        rf"(?P<sign>[-+(]?) ?(?P<before>{_CURRENCY})? ?(?P<inner>[-(]?)(?={point}?\d)"
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+{indian})"
        rf"(?:{point}(?P<fraction>\d*))?(?P<power>[eE][-+]?\d+)?"
        rf" ?(?P<after>%|{_CURRENCY})?(?P<end>[-)]?)"
    )


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}


class Numbers(NamedTuple):
    values: np.ndarray  # NaN where a cell is missing or a stray
    strays: Sequence[int] = ()  # positions of the cells that are not numbers
    unit: str = ""
    mark: str | None = "."  # the decimal mark, or None if nothing settles it


def parse_number(cell: str, decimal: str) -> tuple[float, str] | None:
    """The value and its unit (a currency, "%" or ""), or None if the cell is no number."""
    if not (cell.isascii() and cell.isprintable()):
        # Only full-width forms are folded: NFKC would also turn 10² into 102.
        cell = "".join(
            unicodedata.normalize("NFKC", c) if "\uff01" <= c <= "\uff5e" else c
            for c in clean(cell)
        ).translate(_DASHES)
    if cell.lstrip("+-").lower() in ("inf", "infinity", "∞"):
        return np.inf, ""
    match = _PATTERNS[decimal].fullmatch(cell)
    if not match or (sign := _SIGNS.get(match["sign"] + match["inner"] + match["end"])) is None:
        return None
    whole = "".join(filter(str.isdigit, match["whole"]))
    value = sign * float(f"{whole}.{match['fraction'] or ''}{match['power'] or ''}")
    unit = (match["before"] or "") + (match["after"] or "")
    return value / 100 if unit == "%" else value, unit


def is_number(cell: str) -> bool:
    return any(parse_number(cell, decimal) for decimal in ".,")


def decimal_mark(cells: Sequence[str]) -> str | None:
    """The decimal mark that these cells prove, if any."""
    votes: Counter[str] = Counter()
    unclear: Counter[str] = Counter()
    for cell in cells:
        if "." not in cell and "," not in cell:
            continue
        if AMBIGUOUS.fullmatch(cell):
            unclear["." if "." in cell else ","] += 1
            continue
        marks = [decimal for decimal in ".," if parse_number(cell, decimal)]
        if len(marks) == 1:
            votes[marks[0]] += 1
            if votes[marks[0]] >= 25 + unclear[_OTHER[marks[0]]]:
                break
    if not votes:
        return None
    mark, n = votes.most_common(1)[0]
    # One mistyped 2,5 must not turn a column of 1.234 into thousands.
    return mark if n >= unclear[_OTHER[mark]] else None


def parse_numbers(
    cells: Sequence[str], decimal: str, missing: frozenset[str], typed: Mapping[int, float]
) -> Numbers:
    """Read a column. `typed` has, by position, the cells that are numbers already."""
    joined = "".join(cells)
    if not typed and _OTHER[decimal] not in joined and "_" not in joined:
        with suppress(ValueError):
            plain = [np.nan if c in missing else float(c.replace(",", ".")) for c in cells]
            return Numbers(np.array(plain, dtype=float))

    parsed = {cell: parse_number(cell, decimal) for cell in set(cells) - missing}
    found = [(typed[i], "") if i in typed else parsed.get(cell) for i, cell in enumerate(cells)]
    units = Counter(number[1] for number in found if number)
    unit = units.most_common(1)[0][0] if units else ""
    if not unit:
        unit = next((other for other in units if other not in ("", "%")), "")
    values, strays = np.full(len(cells), np.nan), []
    for i, (cell, number) in enumerate(zip(cells, found, strict=True)):
        # A bare 12 is the same amount as $12, but among percentages it is 12% or 1200%.
        if number and (number[1] == unit or (not number[1] and (unit != "%" or not number[0]))):
            values[i] = number[0]
        elif number or (cell not in missing and clean(cell) not in missing):
            strays.append(i)
    return Numbers(values, strays, unit)


def write_number(value: float) -> str:
    """A typed source's number as a cell that reads the same under either convention."""
    text = str(value).removesuffix(".0")
    return text + "0" if AMBIGUOUS.fullmatch(text) else text
