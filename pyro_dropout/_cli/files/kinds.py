"""Whether a column holds numbers, categories, or nothing that a model can use."""

import re
from collections import Counter
from typing import TypeAlias

import numpy as np
import pandas as pd

from pyro_dropout._cli.files import options
from pyro_dropout._cli.files.numbers import Numbers
from pyro_dropout._cli.files.table import UNCALCULATED, Table
from pyro_dropout._core.words import quote
from pyro_dropout._data.cells import are_distinct, is_id_name, is_row_name, kind_of
from pyro_dropout._data.date_text import date_shape, from_counts, from_numbers
from pyro_dropout._data.dates import names_time

#: Numbers, labels, or dates as they are written.
Column: TypeAlias = np.ndarray | list[str | None] | pd.Series

_DATE_NAME = re.compile(r"(?i:(^|[\W_])(?<!to.)dat(e|um)([\W_]|$))|[a-z](?<!To)Date$")
_FORMULA = re.compile(r"=.*\b[A-Z]{1,3}\$?\d+\b")
# As many distinct values as a rating scale or a set of codes has; a measurement has more.
FEW = 12
_LIMITS = "<", ">", "\u2264", "\u2265"
_CONSTANT = "it is the same in every row"


def is_date_name(name: str) -> bool:
    return bool(_DATE_NAME.search(name))


def is_whole(values: np.ndarray) -> bool:
    return bool((values[~np.isnan(values)] % 1 == 0).all())


def numbers_or_none(table: Table, name: str) -> np.ndarray | None:
    """The column as numbers, or None if it is text. Numbers with a stray word are an error."""
    attempt = table.try_numbers(name)
    if name in table.categorical or not _holds_numbers(table, name, attempt):
        return None
    return table.numbers(name, attempt)


def series_or_none(table: Table, name: str) -> np.ndarray | None:
    """Likewise, but a series has no levels: words among more numbers are always an error."""
    if name in table.categorical:
        return None
    attempt = table.try_series(name)
    cells = table.cells(name) if attempt.strays else []
    words = {cells[row] for row in attempt.strays}
    n_words = sum(not cells[row].startswith(_LIMITS) for row in attempt.strays)
    is_mostly = len(words) <= FEW and n_words < (~np.isnan(attempt.values)).sum()
    is_series = is_mostly or _holds_numbers(table, name, attempt)
    return table.numbers(name, attempt) if is_series else None


def infer_column(table: Table, name: str) -> Column | str:
    """The column's values, or the reason to leave it out."""
    if name in table.uncalculated:
        return f"it holds {UNCALCULATED}"
    if name in table.indexes and not date_shape(table.labels(name)):
        return "it is the index of the saved frame (--number or --category keeps it)"
    if name in table.categorical and 1 < len(set(table.labels(name))) <= options.MAX_LEVELS:
        return table.category(name, exact=True)
    named_id = is_id_name(name)
    if named_id and _mostly_distinct(table.labels(name)):
        attempt = table.try_numbers(name)
        if attempt.strays or is_whole(np.nan_to_num(attempt.values, posinf=0, neginf=0)):
            return "it identifies rows"
    values = numbers_or_none(table, name)
    if values is not None:
        if np.isnan(values).all():
            return "it is empty"
        if (values == values[0]).all():
            return _CONSTANT
        if is_row_number(table, name, values):
            return "it numbers the rows (--number keeps it)"
        if is_date_name(name) and (dates := numbered_dates(table, name)) is not None:
            return dates
        if not (is_whole(values) and (named_id or has_leading_zeros(table, name))):
            _note_day_numbers(table, name, values)
            return values

    labels = table.labels(name)
    if len(set(labels)) == 1:
        return _CONSTANT
    if date_shape(labels):
        is_read = kind_of(dates := pd.Series(labels, dtype=object), np.ones(len(labels))) == "dates"
        return dates if is_read else "its dates cannot all be read; write them as 2024-01-31"
    if all(map(_FORMULA.match, filter(None, labels))):
        return f"it holds {UNCALCULATED}"
    if _mostly_distinct(labels):
        return "most of its values differ, as in an ID or free text"
    if values is not None:
        table.note(f"Read {quote(name)} as categories: its digits look like codes, not amounts.")
    return table.category(name)


def numbered_dates(table: Table, name: str) -> pd.Series | None:
    """The dates that numbers such as 20240131, or a spreadsheet's 45322, stand for, if they do."""
    attempt = table.try_numbers(name)
    values = pd.Series(attempt.values)
    if attempt.strays or (known := values.dropna()).empty:
        return None
    dates = from_numbers(pd.Index(known), "date")
    if not isinstance(dates, pd.DatetimeIndex) or dates.hasnans:
        return None
    table.note(f"Read {quote(name)} as dates: {known.iloc[0]:.0f} is {dates[0]:%Y-%m-%d}.")
    return pd.Series(dates, known.index).reindex(values.index)


def _note_day_numbers(table: Table, name: str, values: np.ndarray) -> None:
    """Whole numbers from 1982 to 2036 may be dates, and may as well be prices."""
    known = values[~np.isnan(values)]
    if is_whole(known) and known.min() > 30_000 and known.max() < 50_000 and (known % 10).any():
        day = from_counts(pd.Index(known[:1]), "spreadsheet")[0]
        table.note(
            f"Read {quote(name)} as numbers. If it holds dates, as spreadsheet day numbers "
            f"({known[0]:.0f} is {day:%Y-%m-%d}), write them as dates."
        )


def has_leading_zeros(table: Table, name: str) -> bool:
    """Whether the column has codes such as 01 and 02134."""
    return any(cell[:1] == "0" and cell[1:].isdigit() for cell in table.cells(name))


def _holds_numbers(table: Table, name: str, attempt: Numbers) -> bool:
    if not attempt.strays:
        return True
    found = attempt.values[~np.isnan(attempt.values)]
    if not len(found):
        return False
    cells = table.cells(name)
    words = Counter(cells[i] for i in attempt.strays)
    if len(words) > FEW and len(attempt.strays) > len(found) / 4:
        return False  # codes, of which some happen to be all digits
    if len(np.unique(found)) > FEW:
        return True
    if len(attempt.strays) < len(found):
        if max(words.values()) < 3:
            return True
        first = attempt.strays[0]
        table.note(
            f"Read {quote(name)} as categories, since it has {quote(cells[first])} "
            f"({table.where(first)}) among its numbers."
        )
    return False


def _mostly_distinct(labels: list[str | None]) -> bool:
    filled = [label for label in labels if label is not None]
    distinct = len(set(filled))
    return distinct == len(labels) > 2 or are_distinct(distinct, len(filled))


def is_row_number(table: Table, name: str, values: np.ndarray) -> bool:
    if not is_whole(values):
        return False
    index_like = name in table.unnamed or is_row_name(name)
    if index_like and len(np.unique(values)) == len(values):
        return True
    if name in table.unnamed and name == next(iter(table.columns)):
        return True  # the index of several frames joined end to end repeats
    # Against the rows' places in the file, since rows with no target are gone by now.
    offsets = values - table.rows
    is_time = names_time(name) or name == "t" or (values.min() >= 1800 and values.max() <= 2200)
    return len(values) >= 10 and bool((offsets == offsets[0]).all()) and not is_time
