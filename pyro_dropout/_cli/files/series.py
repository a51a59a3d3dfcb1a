"""A table as time series: a column for each series, indexed by date."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyro_dropout._cli.files import kinds
from pyro_dropout._cli.files.dates import date_shape, read_dates
from pyro_dropout._cli.files.table import Table
from pyro_dropout._core.words import listing, quote

_TIME_NAME = re.compile(
    r"date|datum|time|timestamp|period|year|quarter|month|week|day|step|jahr|année", re.IGNORECASE
)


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
        calendar = _TIME_NAME.fullmatch(name) and kinds.is_whole(table.try_numbers(name)[0].values)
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
    dated = (name for name in names if date_shape(table.labels(name)[:200]))
    named = (
        name
        for name in names
        if _TIME_NAME.fullmatch(name)
        and ("dat" in name.lower() or len(set(table.cells(name))) == len(table))
    )
    return next(dated, None) or next(named, None) or (names[0] if expected and names else None)


def _index(table: Table, name: str, date_format: str | None) -> pd.Index:
    dates = read_dates(table, name, date_format)
    for row in dates.duplicated().nonzero()[0][:1]:
        first = int((dates == dates[row]).argmax())
        raise ValueError(
            f"{table.name}, {table.where(row)}: {quote(table.cells(name)[row])} in {quote(name)} "
            f"repeats {table.where(first)}. Give each date one row, and each series a column."
        )
    return dates
