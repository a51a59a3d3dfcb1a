"""Dates as people write them."""

import re
from collections.abc import Sequence

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"(?:[T ,]+\d\d?:\d\d.*)?"
_YEAR = r"(?P<y>\d{4}|\d\d)"
_SHAPES = {
    "quarter": r"(?P<y>\d{4})[-/ :]?Q(?P<n>[1-4])",
    "quarter first": r"Q(?P<n>[1-4])[-/ ]?(?P<y>\d{4})",
    "month": r"(?P<y>[12]\d{3})(?:[-/]|[- ]?M)(?P<n>0?[1-9]|1[0-2])",
    "month first": r"(?P<n>0?[1-9]|1[0-2])[-/](?P<y>[12]\d{3})",
    "week": r"\d{4}-?W\d\d",
    "iso": rf"(?P<y>\d{{4}})[-/.](?P<a>\d\d?)[-/.](?P<b>\d\d?)(?P<t>{_TIME})",
    "either": rf"(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)(?P=mark){_YEAR}(?P<t>{_TIME})",
    "month name": rf"(?P<n>{_MONTH})[- ]{_YEAR}",
    "named": rf"(?:[a-z]+, )?"
    rf"(?P<d>\d\d?[- .]*{_MONTH}|{_MONTH} \d\d?,?)[- ]*{_YEAR}(?P<t>{_TIME})",
}
PATTERNS = {shape: re.compile(pattern, re.IGNORECASE) for shape, pattern in _SHAPES.items()}


def date_shape(labels: Sequence[str | None]) -> str | None:
    """The way that most of these labels write a date, if they do."""
    filled = [label for label in labels[:200] if label]
    for shape, pattern in PATTERNS.items():
        if 2 * sum(bool(pattern.fullmatch(label)) for label in filled) > len(filled):
            return shape
    return None
