"""Which of a table's columns tell the time, and the dates that they hold."""

import re
from itertools import chain

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from pyro_dropout._cli.files.kinds import is_date_name
from pyro_dropout._cli.files.table import Table
from pyro_dropout._cli.files.text import fold
from pyro_dropout._core.words import listing, quote
from pyro_dropout._data import date_text
from pyro_dropout._data.dates import TimeLabel, as_dates, label_texts, names_time, on_the_clock
from pyro_dropout._data.spacing import about_repeats, evenly_spaced

#: The names of columns that hold a part of the date, by its directive, the coarsest first.
_PARTS = {
    "%Y": "year|yr|jahr|année",
    "%m": "month|mon?|monat|mois",
    "%d": "day|tag|jour",
    "%q": "quarter|qtr|quartal|trimestre",
    "%V": "week|wk|woche|semaine",
}
_SECONDS = {"hour|hr|stunde|heure": 3600, "minute|min": 60}


def date_columns(table: Table, names: list[str], date_format: str | None) -> list[str]:
    """A column of dates, or one for each part of the date; then any time of day that is needed."""

    def are_unique(columns: list[str]) -> bool:
        return len(set(zip(*map(table.cells, columns), strict=True))) == len(table)

    def with_time(days: list[str]) -> list[str]:
        if are_unique(days):
            return days
        others = [name for name in names if name not in days]
        clocks = [name for name in others if _is_clock(table, name)][:1]
        counts = [name for unit in _SECONDS for name in others if re.fullmatch(unit, fold(name))]
        return days + (clocks or counts or [name for name in others if fold(name) == "time"])

    timed = [name for name in names if names_time(name, translated=True)]
    parts = {part: name for name in names if (part := _part(table, name))}
    combined = (
        with_time([parts[part] for part in form.split()])
        for form in ("%Y %m %d", "%Y %m", "%Y %V", "%Y %q")
        if set(form.split()) <= set(parts)
    )
    candidates = chain(
        (with_time([name]) for name in names if date_text.date_shape(table.labels(name)[:200])),
        (with_time([name]) for name in timed if "dat" in name.lower()),
        ([name] for name in timed if are_unique([name])),
        filter(are_unique, combined),
        (with_time([name]) for name in names if _holds_dates_as_numbers(table, name)),
        (with_time([name]) for name in names[: bool(date_format)]),
    )
    return next(candidates, [])


def date_index(table: Table, names: list[str], date_format: str | None) -> pd.Index:
    """Periods for years, quarters and months; timestamps for the rest; or plain step numbers."""
    n_days = 1 + sum(bool(_part(table, name)) for name in names[1:])
    if date_format and date_format.count(" ") >= _joined(table, names)[0].count(" "):
        n_days = len(names)  # The format is for all the columns, with a space between them.
    readings = _readings(table, names[:n_days], date_format)
    for name in names[n_days:]:
        times = _times(table, name)
        if readings[0].dtype.kind not in "MO":
            raise _unread(table, names[:n_days], 0)
        readings = [on_the_clock(days) + times for days in readings]
    dates = _settled(table, names[0], readings)
    for row in pd.isna(dates).nonzero()[0][:1]:
        raise _unread(table, names, row)
    for row in dates.duplicated().nonzero()[0][:1]:
        first = int((dates == dates[row]).argmax())
        raise table.error(
            row,
            f"{quote(_joined(table, names)[row])} in {listing(names)} repeats "
            f"{table.where(first)}. Give each date one row, and each series a column. "
            + (
                about_repeats(dates)
                or "If the time is in further columns, name them all, as in --date Day,Hour."
            ),
        )
    if len(names) > 1:
        table.note(f"Read the dates from {listing(names)} together.")
    return dates.rename(TimeLabel("date" if _part(table, names[0]) and names[1:] else names[0]))


def advice(table: Table, names: list[str]) -> str:
    """What to pass where no dates were found: numbers that only rise or fall may count time."""
    for name in names:
        if table.cells(name)[0][:5].isdigit():
            values = pd.Index(table.try_numbers(name).values)
            in_order = values.is_monotonic_increasing or values.is_monotonic_decreasing
            if in_order and values.is_unique and (clock := date_text.likely_clock(values)):
                return f"if {quote(name)} holds dates, pass it to --date with --date-format {clock}"
    return "--date names one"


def _part(table: Table, name: str) -> str | None:
    """The part of the date that a column holds, by its name or by cells such as Q1 and M01."""
    if name.lower() == "period" and (coded := re.fullmatch(r"([MQW])\d\d?", table.cells(name)[0])):
        return {"M": "%m", "Q": "%q", "W": "%V"}[coded[1]]
    return next((part for part, words in _PARTS.items() if re.fullmatch(words, fold(name))), None)


def _is_clock(table: Table, name: str) -> bool:
    return date_text.times_of_day(table.cells(name)[:20]).notna().mean() > 0.5


def _holds_dates_as_numbers(table: Table, name: str) -> bool:
    """Whether the name says so, or digits such as 202412, 202501 are even only as dates."""
    cells = table.cells(name)[:400]
    if not all(re.fullmatch(r"\d{4,}(\.\d+)?", cell) for cell in cells):
        return False
    values = pd.Index(map(float, cells))
    dates = date_text.from_numbers(values, name if is_date_name(name) else "")
    if dates.dtype.kind not in "MO" or dates.hasnans:
        return False
    jumps = len(set(np.diff(values).round(6))) > 1
    return is_date_name(name) or (jumps and evenly_spaced(on_the_clock(dates).unique()))


def _joined(table: Table, names: list[str]) -> list[str]:
    rows = zip(*map(table.labels, names), strict=True)
    return [" ".join(filter(None, labels)) for labels in rows]


def _unread(table: Table, names: list[str], row: int) -> ValueError:
    return table.error(
        row,
        f"cannot read {quote(_joined(table, names)[row])} in {listing(names)} as a date. Correct "
        "or remove the line, or give the form with --date-format, such as %d/%m/%Y.",
    )


def _readings(table: Table, names: list[str], date_format: str | None) -> list[pd.Index]:
    name, labels = names[0], _joined(table, names)
    if date_format in date_text.CLOCKS:
        return [date_text.from_counts(pd.Index(table.try_numbers(name).values), date_format)]
    if date_format:
        return [date_text.in_format(labels, date_format)]
    if len(names) > 1:
        return [_from_parts(table, names)]
    typed = table.typed(name)
    if typed is not None and infer_dtype(typed) in ("date", "datetime", "datetime64", "period"):
        return [as_dates(pd.Index(typed, dtype=typed.dtype))]
    if shape := date_text.date_shape(labels):
        return date_text.readings(labels, shape)
    return [_from_numbers(table, name, labels[0])]


def _from_parts(table: Table, names: list[str]) -> pd.Index:
    """Read a year and its parts, as in 2024 3 31, 2024 March, 2024 Q1 or 2024.0 1.0."""
    form = " ".join(_part(table, name) or "%Y" for name in names)
    spare = re.compile(r"\b[MQW](?=\d)|(?<=[A-Za-z]{3})[^\d ]+|[.,]0+\b")
    labels = [spare.sub("", label) for label in _joined(table, names)]
    in_words = any(map(str.isalpha, labels[0]))
    dates = date_text.in_format(labels, form.replace("%m", "%b") if in_words else form)
    return dates.to_period("M") if set(form.split()) == {"%Y", "%m"} else dates


def _from_numbers(table: Table, name: str, first: str) -> pd.Index:
    values = pd.Index(table.try_numbers(name).values)
    dates = date_text.from_numbers(values, name)
    clock = date_text.likely_clock(values)
    if dates.dtype.kind in "if":
        if clock:
            option = f"--date-format {clock}"
            table.note(f"Counted steps by {quote(name)}. If it holds dates, pass {option}.")
    elif (read := label_texts(dates[:1])[0]) != first:
        are_days = clock == "spreadsheet" and dates.dtype.kind == "M"
        kind = "spreadsheet day numbers" if are_days else "dates"
        table.note(f"Read {quote(name)} as {kind}: {first} is {read}; --date-format overrules.")
    return dates


def _times(table: Table, name: str) -> pd.TimedeltaIndex:
    """The time since midnight: as on a clock, in hours or minutes, as 1330, or as a day's share."""
    if _is_clock(table, name):
        return date_text.times_of_day(table.cells(name))
    values = pd.Index(table.try_numbers(name).values)
    named = (seconds for unit, seconds in _SECONDS.items() if re.fullmatch(unit, fold(name)))
    unit = next(named, 86_400 if values.max() < 1 else 3600)
    if unit == 3600 and values.max() >= 100:
        values = values // 100 + values % 100 / 60
    seconds = np.round(values * unit)
    return pd.to_timedelta(seconds.where((seconds >= 0) & (seconds <= 86_400)), "s").as_unit("s")


def _settled(table: Table, name: str, readings: list[pd.Index]) -> pd.Index:
    """Choose between day first and month first by the spacing, or refuse to guess."""
    if len(readings) == 1 or readings[0].hasnans:
        return readings[0]
    even = [evenly_spaced(dates) for dates in readings]
    if sum(even) == 1:
        order = "day first" if even[0] else "month first"
        table.note(f"Read the dates in {quote(name)} {order}: only then are they evenly spaced.")
        return readings[even.index(True)]
    row = int((readings[0] != readings[1]).argmax())
    label = table.labels(name)[row] or ""
    match = date_text.PATTERNS["either"].fullmatch(label)
    mark, form = (match["mark"], "%Y" if len(match["y"]) == 4 else "%y") if match else ("/", "%Y")
    raise table.error(
        row,
        f"{quote(label)} may be day first or month first. "
        f"Pass --date-format %d{mark}%m{mark}{form} or --date-format %m{mark}%d{mark}{form}.",
    )
