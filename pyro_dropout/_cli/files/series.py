"""A table as time series: a column for each series, indexed by date."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._cli.files import kinds
from pyro_dropout._cli.files.dating import advice, date_columns, date_index
from pyro_dropout._cli.files.options import MAX_COEFFICIENTS, MAX_FORECASTS, check_cells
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

    columns = {
        name: table.numbers(name, table.try_series(name)) for name in series if name not in ignore
    }
    left_out = []
    for name in () if series else others:
        if name in dated:
            continue
        timed = names_time(name, translated=True)
        calendar = timed and kinds.is_whole(table.try_numbers(name).values)
        values = None if calendar or name in table.indexes else kinds.series_or_none(table, name)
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


def split(
    frame: pd.DataFrame, inputs: list[str], steps: int, conditions: bool
) -> tuple[Any, Any, Any, Any]:
    """The series up to the end of the data and any values below, and likewise the known inputs."""
    if absent := [name for name in inputs if name not in frame]:
        raise ValueError(f"--exog names {absent[0]!r}, which was not read as a column of numbers.")
    series = frame.drop(columns=inputs)
    known = series.notna().to_numpy()
    ends = (len(known) - known[::-1].argmax(0))[known.any(0)]
    if not len(ends):
        raise ValueError("No series with any values is left to forecast.")
    last = ends.max()
    # A few series that stopped long ago do not end the data.
    recent = ends >= last - (steps if conditions else 0)
    if conditions and 2 * recent.sum() <= len(ends):
        end = ends[~recent].max()
        raise ValueError(
            f"{series.columns[known[last - 1].argmax()]!r} goes on for {last - end} rows below "
            f"the data, so its values are conditions beyond the horizon. Raise --steps to "
            f"{last - end}, or pass --no-conditions to take them as data."
        )
    end = ends[recent].min()
    whole = known[:end, known.any(0)][:, recent].all(1).nonzero()[0] + 1
    if end < last and len(whole) and whole[-1] >= last - steps:
        end = whole[-1]  # Conditions on one series may lie below a gap in it.
    given = series.iloc[end:last].dropna(axis=1, how="all") if end < last else None
    if not inputs:
        return series.iloc[:end], given, None, None
    if len(frame) - end < steps:
        raise ValueError(
            f"--steps {steps} needs the values of --exog in {steps} more rows after the series "
            f"end; the file has {len(frame) - end}."
        )
    return series.iloc[:end], given, frame[inputs].iloc[:end], frame[inputs].iloc[end : end + steps]


def check_size(history: pd.DataFrame, lags: int, steps: int) -> None:
    rows, width = history.shape
    advice = "Choose fewer with --series, or lower"
    check_cells(rows * width * lags, f"{rows:,} rows x {width:,} series x {lags:,} lags")
    if lags * width**2 > MAX_COEFFICIENTS:
        raise ValueError(
            f"{width:,} series at {lags:,} lags are over the limit of {MAX_COEFFICIENTS:,} "
            f"coefficients. {advice} --lags."
        )
    if steps * width > MAX_FORECASTS:
        raise ValueError(
            f"{width:,} series x {steps:,} steps is over the limit of {MAX_FORECASTS:,} "
            f"forecasts. {advice} --steps."
        )
