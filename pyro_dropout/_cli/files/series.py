"""A table as time series: a column for each series, indexed by date."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from pyro_dropout._cli.files import kinds
from pyro_dropout._cli.files.table import Table
from pyro_dropout._core.words import listing, quote
from pyro_dropout._data import date_text
from pyro_dropout._data.dates import TimeLabel, names_time
from pyro_dropout._data.spacing import evenly_spaced


def for_forecast(
    table: Table,
    *,
    date: str | None = None,
    date_format: str | None = None,
    series: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> pd.DataFrame:
    """The named series, or else every column of numbers, oldest row first."""
    series, ignore = table.find_all(series, "--series"), table.find_all(ignore, "--ignore")
    others = [name for name in table.columns if name not in (*series, *ignore)]
    date = table.find(date, "--date") if date else _date_column(table, others, bool(date_format))
    if date is None:
        table.note("Found no column of dates, so the first row is taken as the oldest.")
    index = pd.RangeIndex(len(table)) if date is None else _index(table, date, date_format)

    columns = {name: table.numbers(name) for name in series if name not in ignore}
    left_out = []
    for name in () if series else others:
        if name == date:
            continue
        timed = names_time(name, translated=True)
        calendar = timed and kinds.is_whole(table.try_numbers(name)[0].values)
        values = None if calendar else kinds.numbers_or_none(table, name)
        if values is None or np.isnan(values).all() or kinds.is_row_number(table, name, values):
            left_out.append(name)
        else:
            columns[name] = values
    if left_out:
        table.note(f"Left out {listing(left_out, 20)}: not a series of measurements.")
    if not columns:
        raise ValueError(f"{table.name} has no column of numbers to forecast.")
    if not index.is_monotonic_increasing:
        table.note("Sorted the rows by date.")
    return pd.DataFrame(columns, index=index).sort_index()


def _date_column(table: Table, names: list[str], expected: bool) -> str | None:
    dated = (name for name in names if date_text.date_shape(table.labels(name)[:200]))
    named = (
        name
        for name in names
        if names_time(name, translated=True)
        and ("dat" in name.lower() or len(set(table.cells(name))) == len(table))
    )
    return next(dated, None) or next(named, None) or (names[0] if expected and names else None)


def _index(table: Table, name: str, date_format: str | None) -> pd.Index:
    """Periods for years, quarters and months; timestamps for the rest; or plain step numbers."""
    labels = [label or "" for label in table.labels(name)]
    typed = table.typed(name)
    if date_format:
        dates = date_text.timestamps(labels, date_format)
    elif typed is not None and infer_dtype(typed) in ("date", "datetime", "datetime64"):
        dates = pd.DatetimeIndex(typed)
    elif shape := date_text.date_shape(labels):
        dates = _settled(table, name, labels, date_text.readings(labels, shape))
    else:
        dates = _from_numbers(table, name, labels[0])
    for row in pd.isna(dates).nonzero()[0][:1]:
        raise table.error(
            row,
            f"cannot read {quote(labels[row])} in {quote(name)} as a date. Correct it, or give "
            "the form with --date-format, such as %d/%m/%Y.",
        )
    for row in dates.duplicated().nonzero()[0][:1]:
        first = int((dates == dates[row]).argmax())
        raise table.error(
            row,
            f"{quote(table.cells(name)[row])} in {quote(name)} repeats {table.where(first)}. "
            "Give each date one row, and each series a column.",
        )
    return dates.rename(TimeLabel(name))


def _settled(table: Table, name: str, labels: list[str], readings: list[pd.Index]) -> pd.Index:
    """Choose between day first and month first by the spacing, or refuse to guess."""
    if len(readings) == 1:
        return readings[0]
    even = [evenly_spaced(dates) for dates in readings]
    if sum(even) == 1:
        order = "day first" if even[0] else "month first"
        table.note(f"Read the dates in {quote(name)} {order}: only then are they evenly spaced.")
        return readings[even.index(True)]
    row = int((readings[0] != readings[1]).argmax())
    match = date_text.PATTERNS["either"].fullmatch(labels[row])
    mark, form = (match["mark"], "%Y" if len(match["y"]) == 4 else "%y") if match else ("/", "%Y")
    raise table.error(
        row,
        f"{quote(labels[row])} may be day first or month first. "
        f"Pass --date-format %d{mark}%m{mark}{form} or --date-format %m{mark}%d{mark}{form}.",
    )


def _from_numbers(table: Table, name: str, first: str) -> pd.Index:
    values = pd.Index(table.try_numbers(name)[0].values)
    named = re.search(r"dat[eu]|month|quarter", name.lower())
    if values.hasnans or not (named and date_text.may_be_day_numbers(values)):
        return date_text.from_digits(values)
    dates = pd.to_datetime(values, unit="D", origin="1899-12-30").round("s")
    table.note(f"Read {quote(name)} as spreadsheet day numbers: {first} is {dates[0]:%Y-%m-%d}.")
    return dates
