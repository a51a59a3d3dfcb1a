"""Reading one column of a DataFrame, as numbers or as levels."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_dropout._data.dates import on_the_clock

MAX_LEVELS = 1000

#: So many distinct numbers, held as text, are levels.
FEW_CODES = 20

#: With fewer rows, a text column may be a category even though no value repeats.
_IDENTIFIER_ROWS = 20

_NUMBERS = {"boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"}
_TIMES = {"date", "datetime", "datetime64", "period", "timedelta", "timedelta64"}


def is_plain_number(dtype: Any) -> bool:
    return types.is_numeric_dtype(dtype) and not types.is_complex_dtype(dtype)


def is_time(column: pd.Series) -> bool:
    return types.infer_dtype(column, skipna=True) in _TIMES


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column is meant as numbers, even if a stray word spoils it."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if types.infer_dtype(column, skipna=True) in _NUMBERS | _TIMES | {"complex"}:
        return True
    present = column.dropna()
    if 2 * sum(isinstance(cell, Real) for cell in present.head(1000)) > len(present.head(1000)):
        return True
    text = present.astype(str)
    parsed = pd.to_numeric(text, errors="coerce")
    # Codes, such as "007", are levels. So are a few distinct numbers held as text.
    is_code = text.str.match(r"0\d").any()
    return bool(parsed.notna().mean() >= 0.9 and parsed.nunique() > FEW_CODES and not is_code)


def is_identifier(column: pd.Series, weight: np.ndarray) -> bool:
    """Whether no label repeats. A weight repeats its row, and a declared category is one."""
    counted = column.notna().to_numpy() & (weight > 0)
    is_aggregate = (weight[counted] >= 2).all() and counted.sum() <= MAX_LEVELS
    if isinstance(column.dtype, pd.CategoricalDtype) or is_aggregate:
        return False
    return counted.sum() >= _IDENTIFIER_ROWS and column[counted].astype(str).is_unique


def as_days(column: pd.Series) -> np.ndarray:
    """Return dates, also as ISO text, as days since 1970, and durations as days."""
    name, kind = column.name, types.infer_dtype(column, skipna=True)
    if column.isna().all():
        return np.full(len(column), np.nan)
    try:
        if kind not in _TIMES | {"string"}:
            raise ValueError(f"it holds {kind} values")
        if kind == "period":
            column = on_the_clock(pd.PeriodIndex(column))
        elif kind == "date":
            column = column.astype("M8[us]")  # Nanoseconds reach only from 1677 to 2262.
        if kind.startswith("timedelta"):
            spans = pd.to_timedelta(column).to_numpy()
        else:
            moments = pd.DatetimeIndex(pd.to_datetime(column, utc=True, format="ISO8601"))
            spans = on_the_clock(moments).to_numpy() - np.datetime64(0, "s")
    except ValueError as error:
        raise ValueError(f"Column {name!r} must hold dates or durations: {error}") from error
    return spans / np.timedelta64(1, "D")


def as_numbers(column: pd.Series) -> np.ndarray:
    """Return floats, with NaN for missing cells."""
    if types.is_complex_dtype(column):
        raise ValueError(f"Complex data not supported: see column {column.name!r}.")
    if is_time(column) and column.notna().any():
        raise ValueError(f"Column {column.name!r} held numbers in training, and now holds times.")
    values, strays = to_numbers(column)
    for row in np.flatnonzero(strays)[:1]:
        raise ValueError(
            f"Column {column.name!r} holds numbers, but row {row} is {column.iloc[row]!r}. "
            "Correct the cell, or give the column the dtype 'category'."
        )
    return values


def to_numbers(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return floats, and which of their NaNs stand for stray cells, not for missing ones."""
    cells = column if is_plain_number(column.dtype) else column.astype(object)
    values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    return values, np.isnan(values) & column.notna().to_numpy()


def as_levels(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each row's position among the column's levels, or -1 if missing, and the levels."""
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise TypeError(f"Column {column.name!r} must hold numbers or labels: {error}.") from error
    return codes, [plain_label(value) for value in values]


def plain_label(value: Any) -> Any:
    """Return a value that a model file can hold, and that is the same for 1 and 1.0."""
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if isinstance(value, Real):
        return int(value) if float(value).is_integer() else float(value)  # type: ignore[call-overload]
    return str(value)


def learn_levels(column: pd.Series, weight: np.ndarray) -> list[Any]:
    """Return the levels that occur, in order, but with the commonest first as the baseline."""
    codes, labels = as_levels(column)
    if len(labels) > MAX_LEVELS:
        raise ValueError(
            f"Column {column.name!r} has {len(labels):,} levels, and the limit is {MAX_LEVELS:,}. "
            "Merge its rare levels, or leave it out."
        )
    totals: dict[Any, float] = {}
    sums = np.bincount(codes + 1, weight, len(labels) + 1)[1:]
    for label, total in zip(labels, sums, strict=True):
        totals[label] = totals.get(label, 0.0) + total
    if isinstance(column.dtype, pd.CategoricalDtype):
        order = list(dict.fromkeys(map(plain_label, column.cat.categories)))
    else:
        order = sorted(totals, key=lambda label: (isinstance(label, str), label))
    levels = [label for label in order if totals.get(label, 0) > 0]
    if levels:
        levels.insert(0, levels.pop(int(np.argmax([totals[label] for label in levels]))))
    return levels
