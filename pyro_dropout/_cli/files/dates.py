"""A column of dates, in one format throughout."""

import re
from collections.abc import Sequence

import pandas as pd

from pyro_dropout._cli.files.table import Table
from pyro_dropout._core.words import quote
from pyro_dropout._data.dates import PATTERNS, date_shape


def read_dates(table: Table, name: str, date_format: str | None = None) -> pd.Index:
    """Periods for years, quarters and months; timestamps for the rest; or plain step numbers."""
    labels = [label or "" for label in table.labels(name)]
    if date_format:
        dates = _timestamps(labels, date_format)
    elif (shape := date_shape(labels)) is None:
        dates = _from_numbers(table, name, labels)
    else:
        dates = _from_shape(table, name, labels, shape)
    for row in pd.isna(dates).nonzero()[0][:1]:
        raise ValueError(
            f"{table.name}, {table.where(row)}: cannot read {quote(labels[row])} in {quote(name)} "
            "as a date. Correct it, or give the form with --date-format, such as %d/%m/%Y."
        )
    return dates.rename(name)


def _timestamps(labels: Sequence[str], form: str) -> pd.Index:
    try:
        return pd.to_datetime(list(labels), format=form, errors="coerce")
    except ValueError:  # several UTC offsets, as across a change of the clocks
        return pd.to_datetime(list(labels), format=form, errors="coerce", utc=True)


def _from_shape(table: Table, name: str, labels: list[str], shape: str) -> pd.Index:
    found = [PATTERNS[shape].fullmatch(label) for label in labels]
    if shape.startswith("quarter"):
        return pd.PeriodIndex([m and f"{m['y']}Q{m['n']}" for m in found], freq="Q")
    if shape in ("month", "month first"):
        return pd.PeriodIndex([m and f"{m['y']}-{m['n']:0>2}" for m in found], freq="M")
    if shape == "week":
        return _timestamps([m[0].replace("-", "") + "1" if m else "" for m in found], "%GW%V%u")
    years = _full_years({m["y"] for m in found if m})
    if shape == "month name":
        months = [f"1 {m['n'][:3]} {years[m['y']]}" if m else "" for m in found]
        return _timestamps(months, "%d %b %Y").to_period("M")
    if shape == "named":
        days = [f"{m['d']} {years[m['y']]}{m['t']}" if m else "" for m in found]
        return _timestamps(days, "mixed")

    def reading(month: str, day: str) -> pd.Index:
        iso = [f"{years[m['y']]}-{m[month]:0>2}-{m[day]:0>2}" if m else "" for m in found]
        # The lenient parser, needed for the time of day, would swap an impossible month and day.
        valid = _timestamps(iso, "%Y-%m-%d").notna()
        stamps = zip(iso, found, valid, strict=True)
        return _timestamps([day + m["t"] if m and ok else "" for day, m, ok in stamps], "mixed")

    if shape == "iso":
        return reading("a", "b")
    return _day_or_month_first(table, name, reading("b", "a"), reading("a", "b"))


def _day_or_month_first(
    table: Table, name: str, day_first: pd.Index, month_first: pd.Index
) -> pd.Index:
    readings = {"day first": day_first, "month first": month_first}
    if day_first.hasnans or month_first.hasnans:
        return min(readings.values(), key=lambda dates: dates.isna().sum())
    row = int((day_first != month_first).argmax())
    label = table.labels(name)[row] or ""
    match = PATTERNS["either"].fullmatch(label)
    mark, form = (match["mark"], "%Y" if len(match["y"]) == 4 else "%y") if match else ("/", "%Y")
    if day_first.equals(month_first) or mark == ".":  # nobody puts the month first with full stops
        return day_first
    even = [order for order, dates in readings.items() if _evenly_spaced(dates)]
    if len(even) == 1:
        table.note(f"Read the dates in {quote(name)} {even[0]}: only then are they evenly spaced.")
        return readings[even[0]]
    raise ValueError(
        f"{table.name}, {table.where(row)}: {quote(label)} may be day first or month first. "
        f"Pass --date-format %d{mark}%m{mark}{form} or --date-format %m{mark}%d{mark}{form}."
    )


def _full_years(years: set[str]) -> dict[str, str]:
    """Two digits mean 1969 to 2068, as in POSIX, unless the series runs on from before 1969."""
    first = 69
    while {f"{first:02}", f"{first - 1:02}"} <= years:
        first -= 1
    return {y: y if len(y) == 4 else ("19" if int(y) >= first else "20") + y for y in years}


def _evenly_spaced(dates: pd.Index) -> bool:
    dates = dates.sort_values()
    monthly = dates.day.nunique() == 1
    steps = 12 * dates.year + dates.month if monthly else dates
    return len(dates) > 2 and dates.is_unique and (steps[1:] - steps[:-1]).nunique() == 1


def _from_numbers(table: Table, name: str, labels: list[str]) -> pd.Index:
    values = pd.Index(table.try_numbers(name)[0].values)
    if values.hasnans or not (abs(values) < 2**53).all():
        return values.where(abs(values) < 2**53)
    low, high = values.min(), values.max()
    if not (values % 1).any():
        digits = [str(int(value)) for value in values]
        if low >= 1000 and high <= 2200:
            return pd.PeriodIndex(digits, freq="Y")
        if low >= 100001 and high <= 220012 and not (months := _timestamps(digits, "%Y%m")).hasnans:
            return months.to_period("M")
        if low >= 10000101 and high <= 22001231:
            return _timestamps(digits, "%Y%m%d")
        values = values.astype(int)
    if low >= 10_000 and high <= 80_000 and re.search(r"dat[eu]|month|quarter", name.lower()):
        dates = pd.to_datetime(values, unit="D", origin="1899-12-30").round("s")
        table.note(
            f"Read {quote(name)} as spreadsheet day numbers: {labels[0]} is {dates[0]:%Y-%m-%d}."
        )
        return dates
    return values
