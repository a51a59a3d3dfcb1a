"""Columns with a role of their own: counts, weights, exposures and groups."""

import numpy as np

from pyro_dropout._cli.files import kinds
from pyro_dropout._cli.files.table import Table
from pyro_dropout._core.words import quote


def looks_like_counts(y: np.ndarray) -> bool:
    """Whole numbers that pile up at zero. Ratings and ages are whole too, and are not counts."""
    if y.min() != 0 or not kinds.is_whole(y):
        return False
    skewed = np.mean((y - y.mean()) ** 3) > 0.5 * y.std() ** 3
    return bool(skewed and y.var() > 0.8 * y.mean())


def amounts(table: Table, name: str, *, allow_zero: bool) -> np.ndarray:
    """A weight or an exposure for every row."""
    values = table.numbers(name)
    if allow_zero:
        require(table, name, values >= 0, "a number, 0 or more")
    else:
        require(table, name, values > 0, "a number above 0")
    return values


def group_labels(table: Table, name: str) -> np.ndarray:
    labels = np.array(table.labels(name), dtype=object)
    require(table, name, labels.astype(bool), "the name of a group")
    return labels


def require(table: Table, name: str, valid: np.ndarray, wanted: str) -> None:
    if not valid.all():
        row = int(valid.argmin())
        cell = table.cells(name)[row]
        raise ValueError(
            f"{table.name}, {table.where(row)}: {quote(name)} is "
            f"{quote(cell) if cell else 'empty'}, and must be {wanted}."
        )
