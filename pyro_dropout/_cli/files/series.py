"""A table as time series: a column for each series, indexed by date."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyro_dropout._cli.files import kinds
from pyro_dropout._cli.files.dating import advice, date_columns, date_index
from pyro_dropout._cli.files.table import UNCALCULATED, Table
from pyro_dropout._core.words import listing
from pyro_dropout._data.dates import names_time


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
    dated = table.find_all([date], "--date") if date else date_columns(table, others, date_format)
    if not dated:
        remedy = advice(table, others)
        table.note(f"Found no column of dates, so the first row is taken as the oldest; {remedy}.")
    index = date_index(table, dated, date_format) if dated else pd.RangeIndex(len(table))

    columns = {name: table.numbers(name) for name in series if name not in ignore}
    left_out = []
    for name in () if series else others:
        if name in dated:
            continue
        timed = names_time(name, translated=True)
        calendar = timed and kinds.is_whole(table.try_numbers(name)[0].values)
        values = None if calendar or name in table.indexes else kinds.numbers_or_none(table, name)
        if values is None or np.isnan(values).all() or kinds.is_row_number(table, name, values):
            left_out.append(name)
        else:
            columns[name] = values
    if formulas := [name for name in left_out if name in table.uncalculated]:
        table.note(f"Left out {listing(formulas, 20)}: {UNCALCULATED}.")
    if left_out := [name for name in left_out if name not in formulas]:
        table.note(f"Left out {listing(left_out, 20)}: not a series of measurements.")
    if not columns:
        only = f", only {UNCALCULATED}" if formulas else ""
        raise ValueError(f"{table.name} has no column of numbers to forecast{only}.")
    if not index.is_monotonic_increasing:
        table.note("Sorted the rows by date.")
    return pd.DataFrame(columns, index=index).sort_index()
