"""A table as the inputs and the target of a fit, or as new rows for a fitted model."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._cli.files import kinds, options
from pyro_dropout._cli.files.numbers import NO_NUMBER, Numbers, parse_number
from pyro_dropout._cli.files.table import Table
from pyro_dropout._cli.files.text import clean, fold
from pyro_dropout._core.words import count, listing, quote
from pyro_dropout._data.cells import are_many, is_id_name, match_labels

_CLASS_NAME = re.compile(r"class|label|category|species|type|group|cluster|digit", re.IGNORECASE)
_TRUTH = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Examples:
    X: pd.DataFrame
    y: pd.Series
    task: str  # "classification" or "regression"
    reason: str  # what the target holds, which is why that task was inferred
    width: int  # of X, with a column for each level


def for_fit(
    table: Table,
    target: str,
    *,
    task: str | None = None,
    ignore: Sequence[str] = (),
    category: Sequence[str] = (),
    number: Sequence[str] = (),
    aside: Sequence[str] = (),
    has_clusters: bool = False,
) -> Examples:
    """Split off the target, and read every other column as the kind that it seems to be.

    The columns ``aside`` have another use, such as weighting the rows. If the model
    `has_clusters`, a category of many levels becomes those, and takes no room.
    """
    target = table.find(target, "--target")
    ignore = table.find_all(ignore, "--ignore")
    category = table.find_all(category, "--category")
    number = table.find_all(number, "--number")
    for name in sorted({*category} & {*number} | {target} & {*ignore, *aside}):
        raise ValueError(f"The options disagree about {quote(name)}: name it in only one.")
    if task is None and target in (*category, *number):
        task = "classification" if target in category else "regression"
    y, task, reason = _target(table, target, task, exact=target in category)

    columns: dict[str, Any] = {}
    left_out = defaultdict(list)
    for name in table.columns:
        if name == target or name in aside:
            continue
        column: kinds.Column | str
        if name in ignore:
            column = "as asked"
        elif name in category:
            column = table.category(name, exact=True)
        else:
            column = table.numbers(name) if name in number else kinds.infer_column(table, name)
        if isinstance(column, str):
            left_out[column].append(name)
        else:
            columns[name] = _category(table, name, column) if isinstance(column, list) else column
    for why, names in left_out.items():
        table.note(f"Left out {listing(names, 20)}: {why}.")
    if not columns:
        why = "".join(f" Left out {listing(names)}: {why}." for why, names in left_out.items())
        raise ValueError(f"{table.name} has no input column besides {quote(target)}.{why}")
    width = _checked_width(table, columns, has_clusters)
    levelled = [name for name, column in columns.items() if isinstance(column, pd.Categorical)]
    if advice := _words_for_missing(table, [target] * (y.dtype == object) + levelled):
        table.note(advice)
    return Examples(pd.DataFrame(columns), pd.Series(y, name=target), task, reason, width)


def _category(table: Table, name: str, labels: list[str | None]) -> pd.Categorical:
    """The first level is the reference: the first that the file declares, or else the commonest."""
    column = pd.Categorical(labels)
    declared = [level for level in table.orders.get(name, ()) if level in column.categories]
    return _led_by(
        column, declared or [column.value_counts().idxmax()] * bool(len(column.categories))
    )


def _led_by(column: pd.Categorical, first: list[Any]) -> pd.Categorical:
    return column.reorder_categories(list(dict.fromkeys([*first, *column.categories])))


def with_references(table: Table, X: pd.DataFrame, given: Sequence[str]) -> pd.DataFrame:
    """Put first the levels that are given as ``COLUMN=LEVEL``."""
    for text in given:
        name, level = table.with_level(text)
        if level is None or name not in X:
            raise ValueError(
                f"--reference takes an input and its level, as in arm=placebo; got {text!r}."
            )
        column = X[name].array
        if not isinstance(column, pd.Categorical):
            column = pd.Categorical(table.category(name, exact=True))
        place = place_of(level, name, column)
        X = X.assign(**{name: _led_by(column, [column.categories[place]])})
    return X


def place_of(level: str, name: str, column: pd.Categorical) -> int:
    """Find a level that an option names among a column's."""
    if (place := match_labels([level], column.categories.tolist())[0]) < 0:
        raise ValueError(
            f"{quote(name)} has no level {quote(level)}: {listing(column.categories, 12)}."
        )
    return int(place)


def for_predict(
    table: Table,
    names: Sequence[Hashable],
    levels: Mapping[Any, Sequence[Any]],
    dates: Sequence[Hashable] = (),
) -> pd.DataFrame:
    """Read the model's columns, each as the kind that it had in the fit."""
    absent = [name for name in names if table.match(str(name)) is None]
    if len(absent) > 1:
        raise ValueError(
            f"{table.name} lacks {count(len(absent), 'column')} that the model needs: "
            f"{listing(absent, 12)}. Its columns are {listing(table.columns, 12)}."
        )
    found = {name: table.find(str(name), "an input of the model") for name in names}
    if len(set(found.values())) < len(found):
        lacking = [name for name, source in found.items() if clean(str(name)) != source]
        raise ValueError(f"{table.name} lacks {listing(lacking)}, which the model needs.")
    columns: dict[Hashable, Any] = {}
    for name, source in found.items():
        if name in levels:
            columns[name] = _as_levels(table, source, levels[name])
        elif name in dates:
            days = kinds.numbered_dates(table, source)
            columns[name] = pd.Series(table.labels(source), dtype=object) if days is None else days
        else:
            columns[name] = _number(table, source)
    return pd.DataFrame(columns, range(len(table)))


def identifiers(table: Table, inputs: Sequence[Hashable], keep: Sequence[str]) -> pd.DataFrame:
    """The columns to copy beside predictions, as written: those asked for, or else the IDs."""
    used = {table.match(str(name)) for name in inputs}
    ids = [name for name in table.columns if is_id_name(name) and name not in used]
    names = table.find_all(keep, "--keep") or ids
    return pd.DataFrame({name: table.cells(name) for name in names}, index=range(len(table)))


def per_row(
    table: Table, weight: str | None, exposure: str | None, trials: str | None = None
) -> dict[str, np.ndarray]:
    """The estimators' keywords for these columns."""
    keywords = {}
    if weight:
        keywords["sample_weight"] = weights = table.numbers(weight)
        table.require(weight, weights >= 0, "a number, 0 or more")
    if exposure:
        table.require(exposure, (sizes := table.numbers(exposure)) > 0, "a number above 0")
        keywords["offset"] = np.log(sizes)
    if trials:
        keywords["trials"] = counts = table.numbers(trials)
        table.require(trials, (counts >= 0) & (counts % 1 == 0), "a whole number of trials")
    return keywords


def group_labels(table: Table, name: str) -> np.ndarray:
    labels = np.array(table.labels(name), dtype=object)
    table.require(name, labels.astype(bool), "the name of a group")
    return labels


def _target(table: Table, name: str, task: str | None, exact: bool) -> tuple[Any, str, str]:
    _drop_rows(table, name, np.array([label is None for label in table.labels(name)]))
    if task == "regression":
        values: np.ndarray | None = table.numbers(name)
    elif exact or kinds.has_leading_zeros(table, name):
        values = None
    else:
        values = kinds.numbers_or_none(table, name)

    y: Any
    if values is None:
        y = np.array(table.category(name, exact=exact), dtype=object)
    else:
        _drop_rows(table, name, np.isnan(values))
        y = _without_total(table, name, values[~np.isnan(values)])
    distinct = pd.unique(y)
    if len(distinct) == 1 and task != "regression":
        only = distinct[0] if values is None else f"{distinct[0]:g}"
        fault = f"{quote(name)} is {quote(only)} in every row: there is nothing to learn."
        raise ValueError(f"{fault} {_words_for_missing(table, [name] * (values is None))}".strip())
    whole = values is not None and kinds.is_whole(y) and abs(y).max() < 2**53
    coded = whole and len(distinct) <= kinds.FEW and _CLASS_NAME.search(name)
    if task == "regression" or not (task or values is None or len(distinct) == 2 or coded):
        return y, "regression", count(len(distinct), "different number")

    if len(distinct) > options.MAX_CLASSES:
        raise ValueError(
            f"{quote(name)} has {len(distinct):,} different values, such as {quote(distinct[0])}, "
            f"which is over the limit of {options.MAX_CLASSES} classes."
        )
    if values is not None:
        # scikit-learn takes fractions for a regression target, so they become text.
        y = y.astype(int) if whole else y.astype(str).astype(object)
    return y, "classification", f"{len(distinct)} classes ({listing(np.unique(y))})"


def _drop_rows(table: Table, target: str, empty: np.ndarray) -> None:
    if empty.all():
        raise ValueError(f"{quote(target)} has no values in {table.name}.")
    if empty.any():
        table.note(
            f"Left out {count(int(empty.sum()), 'row')} with no {quote(target)}, "
            f"the first on {table.where(int(empty.argmax()))}."
        )
        table.keep_rows(~empty)


def _without_total(table: Table, name: str, y: np.ndarray) -> np.ndarray:
    """Catch a totals row by its sum, whatever its label and language."""
    above = y[:-1]
    stands_out = np.count_nonzero(above) >= 10 and abs(y[-1]) > 2 * abs(above).max()
    if not (stands_out and np.isclose(y[-1], above.sum(), rtol=1e-4, atol=0)):
        return y
    table.note(f"Skipped {table.where(-1)}: its {quote(name)} is the total of the rows above.")
    table.keep_rows(np.arange(len(above)))
    return above


def _words_for_missing(table: Table, categories: list[str]) -> str:
    if not (names := [name for name in categories if table.words_for_missing[name]]):
        return ""
    word = min(table.words_for_missing[names[0]])
    return (
        f"Read {quote(word)} as missing in {listing(names)}. If it is a level, pass "
        f"--not-missing {word}."
    )


def _checked_width(table: Table, columns: dict[str, Any], has_clusters: bool) -> int:
    widths = {name: len(getattr(column, "categories", [0])) for name, column in columns.items()}
    if has_clusters:
        widths = {name: 1 if are_many(own, len(table)) else own for name, own in widths.items()}
    widest = max(widths, key=widths.__getitem__)
    advice = f"Pass --ignore {quote(widest)}, or group its rare levels."
    if widths[widest] > options.MAX_LEVELS:
        raise ValueError(
            f"{quote(widest)} has {widths[widest]:,} levels, which is over the limit of "
            f"{options.MAX_LEVELS:,}. {advice}"
        )
    width = sum(widths.values())
    what = f"{table.name}, at {len(table):,} rows x {width:,} columns and category levels,"
    options.check_cells(len(table) * width, what, advice)
    return width


def _number(table: Table, name: str) -> np.ndarray:
    attempt = table.try_numbers(name)
    if attempt.strays:
        # A model fitted in Python takes booleans as numbers.
        words = ["" if cell in NO_NUMBER else cell.lower() for cell in table.cells(name)]
        if set(words) <= {"", *_TRUTH}:
            attempt = Numbers(np.array([_TRUTH.get(w, np.nan) for w in words]))
    return table.numbers(name, attempt)


def _as_levels(table: Table, name: str, levels: Sequence[Any]) -> pd.Series:
    """Match labels to the fit's levels: exactly, or else in spite of case or a lost zero."""

    def loosely(label: str) -> object:
        return parse_number(label, ".") or fold(label)

    exact = {clean(str(level)): level for level in levels}
    alike = defaultdict(list)
    for spelling, level in exact.items():
        alike[loosely(spelling)].append(level)

    labels = table.labels(name)
    # A level named "NA" can come from a fit in Python.
    labels = [
        c if c in exact else label for c, label in zip(table.cells(name), labels, strict=True)
    ]
    matched, respelt = {}, {}
    for label in filter(None, dict.fromkeys(labels)):
        if label in exact:
            matched[label] = exact[label]
        elif len(candidates := alike[loosely(label)]) == 1:
            matched[label] = respelt[label] = candidates[0]
    if respelt:
        table.note(f"In {quote(name)}, read {listing(respelt)} as {listing(respelt.values())}.")
    return pd.Series([label and matched.get(label, label) for label in labels], dtype=object)
