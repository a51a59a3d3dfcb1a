"""Dates as people write them: in words, as periods, or in digits alone."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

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


def timestamps(labels: Sequence[str], form: str) -> pd.Index:
    """Read labels in one of pandas' formats. Here and below, NaT marks one that does not fit."""
    try:
        return pd.to_datetime(list(labels), format=form, errors="coerce")
    except ValueError:  # several UTC offsets, as across a change of the clocks
        return pd.to_datetime(list(labels), format=form, errors="coerce", utc=True)


def readings(labels: Sequence[str], shape: str) -> list[pd.Index]:
    """Return the dates, or where the labels leave it open, them day first and then month first.

    pandas would guess one format from the first label, and the order of day and month with it.
    """
    found = [PATTERNS[shape].fullmatch(label) for label in labels]
    if shape.startswith("quarter"):
        return [pd.PeriodIndex([m and f"{m['y']}Q{m['n']}" for m in found], freq="Q")]
    if shape in ("month", "month first"):
        return [pd.PeriodIndex([m and f"{m['y']}-{m['n']:0>2}" for m in found], freq="M")]
    if shape == "week":
        return [timestamps([m[0].replace("-", "") + "1" if m else "" for m in found], "%GW%V%u")]
    years = _full_years({m["y"] for m in found if m})
    if shape == "month name":
        months = [f"1 {m['n'][:3]} {years[m['y']]}" if m else "" for m in found]
        return [timestamps(months, "%d %b %Y").to_period("M")]
    if shape == "named":
        days = [f"{m['d']} {years[m['y']]}{m['t']}" if m else "" for m in found]
        return [timestamps(days, "mixed")]

    def reading(month: str, day: str) -> pd.Index:
        iso = [f"{years[m['y']]}-{m[month]:0>2}-{m[day]:0>2}" if m else "" for m in found]
        # The lenient parser, needed for the time of day, would swap an impossible month and day.
        stamps = zip(iso, found, timestamps(iso, "%Y-%m-%d").notna(), strict=True)
        return timestamps([day + m["t"] if m and ok else "" for day, m, ok in stamps], "mixed")

    if shape == "iso":
        return [reading("a", "b")]
    both = [reading("b", "a"), reading("a", "b")]
    if any(dates.hasnans for dates in both):
        return [min(both, key=lambda dates: dates.isna().sum())]
    # Nobody puts the month first with full stops.
    differing = (m for m in found if m and int(m["a"]) != int(m["b"]))
    return both if next((m["mark"] for m in differing), ".") != "." else both[:1]


def _full_years(years: set[str]) -> dict[str, str]:
    """Two digits mean 1969 to 2068, as in POSIX, unless the series runs on from before 1969."""
    first = 69
    while {f"{first:02}", f"{first - 1:02}"} <= years:
        first -= 1
    return {y: y if len(y) == 4 else ("19" if int(y) >= first else "20") + y for y in years}


def from_digits(values: pd.Index) -> pd.Index:
    """Read 2024 as a year, 202401 as a month and 20240131 as a day. Other numbers count steps."""
    values = values.where(abs(values) < 2**53)
    if values.hasnans or (values % 1).any():
        return values
    values = values.astype(int)
    low, high, digits = values.min(), values.max(), values.astype(str)
    if low >= 1000 and high <= 2200:
        return pd.PeriodIndex(digits, freq="Y")
    if low >= 100001 and high <= 220012 and not (months := timestamps(digits, "%Y%m")).hasnans:
        return months.to_period("M")
    return timestamps(digits, "%Y%m%d") if low >= 10000101 and high <= 22001231 else values


def may_be_day_numbers(values: np.ndarray | pd.Index) -> bool:
    """Whether numbers lie where a spreadsheet counts the days from 1927 to 2119."""
    return bool(np.nanmin(values) >= 10_000 and np.nanmax(values) <= 80_000)
