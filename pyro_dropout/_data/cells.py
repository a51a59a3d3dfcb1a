"""Reading one column of a DataFrame, as numbers or as levels."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_dropout._data import date_text
from pyro_dropout._data.dates import on_the_clock

MAX_LEVELS = 1000

#: So many distinct numbers, held as text, are levels.
FEW_CODES = 20

#: With fewer rows, a text column may be a category even though no value repeats.
_IDENTIFIER_ROWS = 20

#: With more labels than this share of the rows, too few repeat to tell anything.
MOST_DISTINCT = 0.7

_FEWEST_CLUSTERS, _MOST_KINDS = 15, 200

#: Between the parts of a label that several columns make.
JOINER = " / "

_DECIMAL = re.compile(r"[+-]?\d+(\.\d*)?", re.ASCII)
_ID_NAME = re.compile(r"(?i:^(uu|gu)?id([\W_]|$)|[\W_](uu|gu)?id$)|[a-z]I[dD]$")
_ROW_NAME = re.compile(
    r"#|index|idx|key|no\.?|nr\.?|obs|unnamed: \d+|p(at|t)?id|(row|record|case|sample|serial|seq"
    r"|subject|patient|participant|respondent|person|customer|client|user|account)"
    r"[\W_]?(names?|number|no\.?|id)?",
    re.IGNORECASE,
)

_NUMBERS = {"boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"}
_TIMES = {"date", "datetime", "datetime64", "period", "timedelta", "timedelta64"}


def is_plain_number(dtype: Any) -> bool:
    return types.is_numeric_dtype(dtype) and not types.is_complex_dtype(dtype)


def is_id_name(name: Any) -> bool:
    return bool(_ID_NAME.search(str(name)))


def is_row_name(name: Any) -> bool:
    """Whether a column of this name, if no value repeats, only numbers the rows."""
    return bool(_ROW_NAME.fullmatch(str(name)))


def are_distinct(n_labels: int, n_rows: int) -> bool:
    """Whether most labels differ, as in an identifier or in free text."""
    return n_labels >= _IDENTIFIER_ROWS and n_labels > MOST_DISTINCT * n_rows


def are_many(n_labels: int, n_rows: int) -> bool:
    """Whether labels are more like a sample of schools than like a list of kinds."""
    return n_labels >= min(max(_FEWEST_CLUSTERS, n_rows**0.5 / 2), _MOST_KINDS)


def kind_of(column: pd.Series, weight: np.ndarray) -> str:
    """Return "numbers", "dates", "durations", "labels" or "identifier"."""
    if is_time(column):
        return "durations" if types.infer_dtype(column).startswith("timedelta") else "dates"
    if len(_readings(column)) == 1:
        return "dates"
    counted = column.notna().to_numpy() & (weight > 0)
    if types.is_integer_dtype(column.dtype) and is_row_name(column.name):
        is_unique = counted.sum() >= _IDENTIFIER_ROWS and column[counted].is_unique
        return "identifier" if is_unique else "numbers"
    if _holds_numbers(column) and not (
        types.is_integer_dtype(column.dtype) and is_id_name(column.name)
    ):
        return "numbers"
    # A weight repeats its row, and a declared category is one.
    is_aggregate = (weight[counted] >= 2).all() and counted.sum() <= MAX_LEVELS
    if isinstance(column.dtype, pd.CategoricalDtype) or is_aggregate:
        return "labels"
    return (
        "identifier"
        if are_distinct(column[counted].astype(str).nunique(), counted.sum())
        else "labels"
    )


def _readings(column: pd.Series) -> list[pd.Series]:
    """Return the ways to read text as dates, by label: none, one, or day first and month first."""
    if types.infer_dtype(column, skipna=True) != "string":
        return []
    labels = column.dropna().unique()
    if not (shape := date_text.date_shape(texts := [label.strip() for label in labels])):
        return []
    return [pd.Series(own, labels) for own in date_text.readings(texts, shape) if not own.hasnans]


def is_day_first(column: pd.Series) -> bool:
    """Whether dates are text that starts with the day, as 31/01/2024 does."""
    found = (date_text.PATTERNS["either"].fullmatch(str(cell).strip()) for cell in column.unique())
    return any(int(match["a"]) > 12 for match in found if match)


def is_time(column: pd.Series) -> bool:
    return types.infer_dtype(column, skipna=True) in _TIMES


def _holds_numbers(column: pd.Series) -> bool:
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


def as_days(column: pd.Series, day_first: bool = False) -> np.ndarray:
    """Return dates, also as text, as days since 1970, and durations as days."""
    if readings := _readings(column):
        column = readings[0 if day_first else -1].reindex(column).rename(column.name)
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


def match_labels(labels: Sequence[Any], levels: Sequence[Any]) -> np.ndarray:
    """Return each label's place among the levels, or -1. A file may have changed how it is written:
    where that leaves no doubt, 7 stands for "007", "5.0" for 5, and "SITE" for "Site".

    >>> match_labels([7, "5.0", "SITE", "new"], ["007", 5, "Site"]).tolist()
    [0, 1, 2, -1]
    """
    known = {str(level): place for place, level in enumerate(levels)}
    known |= {level: place for place, level in enumerate(levels)}
    found = [known.get(label, known.get(str(label), -1)) for label in labels]
    if -1 in found:
        loose: dict[Any, int] = {}
        for place, key in enumerate(map(_loosely, levels)):
            loose[key] = -1 if key in loose else place
        pairs = zip(found, labels, strict=True)
        found = [loose.get(_loosely(label), -1) if place < 0 else place for place, label in pairs]
    return np.array(found, dtype=int)


def _loosely(label: Any) -> tuple[Any, ...]:
    text = unicodedata.normalize("NFC", str(label).casefold())
    parts = (" ".join(part.split()) for part in text.split(JOINER))
    return tuple(Decimal(part) if _DECIMAL.fullmatch(part) else part for part in parts)


def learn_levels(column: pd.Series, weight: np.ndarray) -> list[Any]:
    """Return the levels that occur: a category's in its order, else sorted, the commonest first."""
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
    if levels and not isinstance(column.dtype, pd.CategoricalDtype):
        levels.insert(0, levels.pop(int(np.argmax([totals[label] for label in levels]))))
    return levels
