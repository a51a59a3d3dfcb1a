"""Dates as people write them: in words, as periods, or in digits alone."""

import datetime
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"(?:[T ,]+\d\d?:\d\d.*)?"
_UNTIL = r"(?:/\d{4}-\d\d-\d\d)?"  # as pandas writes a week
# Such names are not unique, so the time is taken as the clock shows it.
_ZONE_NAME = re.compile(r" [A-Z]{1,4}T$")
_TIME_OF_DAY = re.compile(
    r"(?P<h>[01]?\d|2[0-4])(?=:|\.\d\d\.| ?[ap])(?:[:.](?P<m>[0-5]\d)"
    r"(?:[:.](?P<s>[0-5]\d(?:\.\d+)?))?)?(?: ?(?P<half>[ap])\.?m\.?)?",
    re.IGNORECASE,
)
_YEAR = r"(?P<y>\d{4}|\d\d)"
_SHAPES = {
    "quarter": r"(?P<y>\d{4})[-/ :]?Q(?P<n>[1-4])",
    "quarter first": r"Q(?P<n>[1-4])[-/ ]?(?P<y>\d{4})",
    "month": r"(?P<y>[12]\d{3})(?:[-/]|[- ]?M)(?P<n>0?[1-9]|1[0-2])",
    "numbered": r"(?P<y>[12]\d{3}):(?P<n>\d\d?)",
    "month first": r"(?P<n>0?[1-9]|1[0-2])[-/](?P<y>[12]\d{3})",
    "week": r"\d{4}-?W\d\d",
    "iso": rf"(?P<y>\d{{4}})[-/.](?P<a>\d\d?)[-/.](?P<b>\d\d?)(?P<t>{_TIME}){_UNTIL}",
    "either": rf"(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)(?P=mark){_YEAR}(?P<t>{_TIME})",
    "month name": rf"(?P<n>{_MONTH})[- ]{_YEAR}",
    "named": rf"(?:[a-z]+, )?"
    rf"(?P<d>\d\d?[- .]*{_MONTH}|{_MONTH} \d\d?,?)[- ]*{_YEAR}(?P<t>{_TIME})",
}
PATTERNS = {shape: re.compile(pattern, re.IGNORECASE) for shape, pattern in _SHAPES.items()}
#: By how many digits follow the year.
_DIGIT_FORMS = {3: "%Y%j", 4: "%Y%m%d", 6: "%Y%m%d%H", 8: "%Y%m%d%H%M", 10: "%Y%m%d%H%M%S"}
#: Where each count of time starts, and the seconds in its unit.
CLOCKS = {
    "spreadsheet": ("1899-12-30", 86_400),
    "unix": ("1970-01-01", 1),
    "unix-ms": ("1970-01-01", 0.001),
}


def date_shape(labels: Sequence[str | None]) -> str | None:
    """The way that most of these labels write a date, if they do."""
    filled = [label for label in labels[:200] if label]
    for shape, pattern in PATTERNS.items():
        if 2 * sum(bool(pattern.fullmatch(label)) for label in filled) > len(filled):
            return shape
    return None


def timestamps(labels: Sequence[str], form: str | None = None) -> pd.Index:
    """Read labels, perhaps in a format. Here and below, NaT marks one that does not fit.

    One at a time: ``to_datetime`` forgets offsets that differ, and in pandas 2 starts at 1677.
    """

    def moment(label: str) -> Any:
        try:
            if form is None:
                return pd.Timestamp(_ZONE_NAME.sub("", label))
            return datetime.datetime.strptime(label, form)
        except (ValueError, re.error):
            return pd.NaT

    return from_moments(list(map(moment, labels)))


def from_moments(moments: Sequence[Any]) -> pd.DatetimeIndex:
    """Return datetimes as one index, even if a change of the clocks gave them several offsets.

    Days are then even on the clock, and lose their offsets. Hours are even in real time, and all
    take the latest offset.
    """
    clock = pd.DatetimeIndex([moment.replace(tzinfo=None) for moment in moments], dtype="M8[us]")
    zoned = [moment for moment in moments if moment.tzinfo is not None]
    if not zoned:
        return clock
    offsets = pd.to_timedelta([moment.tzinfo and moment.utcoffset() for moment in moments])
    instants = (clock - offsets.as_unit("us")).tz_localize("UTC")
    local, real = (np.gcd.reduce(np.diff(dates.dropna().asi8)) for dates in (clock, instants))
    if local > real and len({str(moment.tzinfo) for moment in zoned}) > 1:
        return clock
    return instants.tz_convert(max(zoned).tzinfo)


def in_format(labels: Sequence[str], form: str) -> pd.Index:
    """Read labels in a format of ``strptime``'s, where %q is the quarter and weeks need no day."""
    if "%q" in form:  # No month is written as a quarter is, so it can stand in for one.
        months = timestamps(labels, form.replace("%q", "%m"))
        return _periods(months.year.where(months.month <= 4), months.month, "Q")
    if re.search("%[UVW]", form) and not re.search("%[aAuw]", form):
        form = form.replace("%Y", "%G") if "%V" in form else form
        return timestamps([f"{label} 1" for label in labels], f"{form} %u")
    return timestamps(labels, None if form in ("ISO8601", "mixed") else form)


def _periods(years: pd.Index, parts: pd.Index, freq: str) -> pd.PeriodIndex:
    ordinals = (years - 1970) * {"Y": 1, "Q": 4, "M": 12}[freq] + parts - 1
    periods = pd.PeriodIndex.from_ordinals(ordinals.fillna(0).astype(int), freq=freq)
    return periods.where(ordinals.notna())


def readings(labels: Sequence[str], shape: str) -> list[pd.Index]:
    """Return the dates, or where the labels leave it open, them day first and then month first.

    pandas would guess one format from the first label, and the order of day and month with it.
    """
    found = [PATTERNS[shape].fullmatch(label) for label in labels]
    if shape.startswith(("quarter", "numbered")) or shape in ("month", "month first"):
        year, part = (pd.Index([int(m[key]) if m else np.nan for m in found]) for key in "yn")
        if shape == "numbered":
            return [_within_years(year, part)]
        return [_periods(year, part, "Q" if shape.startswith("quarter") else "M")]
    if shape == "week":
        return [in_format([m[0].replace("-", "") if m else "" for m in found], "%GW%V")]
    years = _full_years({m["y"] for m in found if m})
    if shape == "month name":
        months = [f"1 {m['n'][:3]} {years[m['y']]}" if m else "" for m in found]
        return [timestamps(months, "%d %b %Y").to_period("M")]
    if shape == "named":
        days = [f"{m['d']} {years[m['y']]}{m['t']}" if m else "" for m in found]
        return [timestamps(days)]

    def reading(month: str, day: str) -> pd.Index:
        iso = [f"{years[m['y']]}-{m[month]:0>2}-{m[day]:0>2}" if m else "" for m in found]
        # The lenient parser, needed for the time of day, would swap an impossible month and day.
        stamps = zip(iso, found, strict=True)
        return timestamps([day + m["t"] if m and int(m[month]) <= 12 else "" for day, m in stamps])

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


def from_numbers(values: pd.Index, name: str) -> pd.Index:
    """Read digits, or a spreadsheet's day numbers if the name says dates. Others count steps."""
    dates = from_digits(values)
    # Months that go up by one are counted, not dated.
    apart = (np.diff(np.unique(values)) > 27).all()
    is_named = re.search("dat[eu]" + "|month|quarter" * bool(apart), name.lower())
    if is_named and dates.dtype.kind in "if" and may_be_day_numbers(values):
        return from_counts(values, "spreadsheet")
    return dates


def from_digits(values: pd.Index) -> pd.Index:
    """Read 2024 as a year, and further digits as a part of it. Other numbers stay numbers.

    So 20241 and 2024.1 are quarters, 202401 and 2024.01 months, 202452 a week, 2024031 and
    20240131 days, and what follows those is the time of day.
    """
    values = values.where(abs(values) < 2**53)
    if values.hasnans:
        return values
    whole = not (values % 1).any()
    values = values.astype(int) if whole else values
    width = len(str(int(values.max()))) - 4
    years = values // 10 ** max(width, 0)
    if years.min() < (1000 if width in (0, 2, 4) else 1800) or years.max() > 2200:
        return values
    if whole and not width:
        return _periods(years, pd.Index([1] * len(years)), "Y")
    if whole and width in _DIGIT_FORMS:
        dates = timestamps(values.astype(str), _DIGIT_FORMS[width])
        # A day that does not exist is named as a mistake, but other numbers may be no dates.
        return values if dates.hasnans and width != 4 else dates
    if not whole and width:
        return values
    scale = 10**width if whole else 100
    parts = pd.Index(np.round(values * (1 if whole else 100) - years * scale, 6))
    if not whole and set(parts) <= {10, 20, 30, 40}:
        parts, scale = parts / 10, 10
    most = 4 if scale == 10 else 53 if whole else 12
    if scale > 100 or (parts % 1).any() or parts.min() < 1 or parts.max() > most:
        return values
    return _within_years(years, parts, scale == 10)


def _within_years(years: pd.Index, parts: pd.Index, quarters: bool = False) -> pd.Index:
    """Tell quarters, months and weeks apart by how far they count before the next year."""
    if parts.max() > 12:
        weeks = [f"{year:.0f} {part:.0f}" for year, part in zip(years, parts, strict=True)]
        return in_format(weeks, "%G %V")
    quarters = quarters or (parts.max() == 4 and years.nunique() > 1)
    return _periods(years, parts.where(parts > 0), "Q" if quarters else "M")


def from_counts(values: pd.Index, clock: str) -> pd.DatetimeIndex:
    """Read the numbers by which one of `CLOCKS` counts time."""
    origin, seconds = CLOCKS[clock]
    # A share of a day is stored with too few digits to tell less than a second.
    elapsed = np.round(np.round(values.to_numpy(float) * seconds, 0 if seconds > 1 else 3) * 1000)
    elapsed[~(abs(elapsed) < 1e14)] = np.nan  # about 3,000 years
    return pd.DatetimeIndex(np.datetime64(origin, "ms") + elapsed.astype("m8[ms]"))


def may_be_day_numbers(values: np.ndarray | pd.Index) -> bool:
    """Whether numbers lie where a spreadsheet counts the days from 1927 to 2119."""
    known = np.asarray(values)[~np.isnan(values)]
    return bool(len(known) and known.min() >= 10_000 and known.max() <= 80_000)


def likely_clock(values: pd.Index) -> str | None:
    """Which of `CLOCKS` would make these numbers dates of our times."""
    if may_be_day_numbers(values):
        return "spreadsheet"
    low, high = values.min(), values.max()
    fitting = (name for name, (_, unit) in CLOCKS.items() if 1e8 < low * unit <= high * unit < 5e9)
    return next((name for name in fitting if name != "spreadsheet"), None)


def times_of_day(labels: Sequence[str]) -> pd.TimedeltaIndex:
    """Read 13:30, 1:30:00 PM or 13.30.00 as the time since midnight. 24:00 ends the day."""

    def seconds(label: str) -> float:
        if not (m := _TIME_OF_DAY.fullmatch(label)):
            return np.nan
        hours = int(m["h"]) % 12 + 12 * (m["half"] in "pP") if m["half"] else int(m["h"])
        return 3600 * hours + 60 * int(m["m"] or 0) + float(m["s"] or 0)

    known = {label: seconds(label) for label in set(labels)}
    return pd.to_timedelta([known[label] for label in labels], unit="s").round("us").as_unit("us")
