"""The clusters that rows belong to, and what multiplies each of their random effects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy.sparse

from pyro_dropout._core.notices import warn
from pyro_dropout._data.cells import JOINER, as_levels, match_labels
from pyro_dropout._data.design import Stream
from pyro_dropout._data.scaling import Scaling, dense
from pyro_dropout._encoding.cells import Cells
from pyro_dropout._encoding.columns import Columns
from pyro_dropout._encoding.roles import Roles

#: Beside the largest grouping, those that cross it may have so many effects. They fill a square.
MOST_CROSSING = 3000


@dataclass
class Grouping:
    """Clusters, each with an intercept and any slopes of its own.

    Attributes
    ----------
    inputs : list of int
        The columns that together name a cluster.
    slopes : list of int
    levels : array of str
        The names. A training row without one is a further cluster, which brings them to `count`.
    scaling : Scaling
        Of the slopes' inputs.
    """

    inputs: list[int]
    slopes: list[int]
    levels: np.ndarray
    count: int
    scaling: Scaling

    kind: ClassVar[str] = "clusters"

    def labels(self) -> list[str]:
        return self.levels.tolist()

    def membership(self, X: Any, cells: Cells, as_new: bool) -> tuple[Any, np.ndarray]:
        """Return new rows' design, and what multiplies the effects that training did not see."""
        codes = np.where(as_new, -1, self.codes(X, cells.columns))
        factors = self.factors(cells.values(np.arange(len(codes)), np.array(self.slopes, int)))
        return self.design(codes, factors), factors * (codes < 0)[:, None]

    def name(self, columns: Columns) -> str:
        return JOINER.join(columns.texts[j] for j in self.inputs)

    def codes(self, X: Any, columns: Columns) -> np.ndarray:
        """Return each new row's cluster, or -1 for one that training did not have."""
        codes, labels = _labels(X, columns, self.inputs)
        found = np.append(match_labels(labels.tolist(), self.labels()), -1)[codes]
        if 4 * len(new := codes[(found < 0) & (codes >= 0)]) > len(codes):
            warn(
                f"{len(new):,} of the {len(codes):,} rows have a {self.name(columns)!r} that "
                f"training did not, such as {str(labels[new[0]])!r}. They count as new clusters."
            )
        return found

    def factors(self, values: np.ndarray) -> np.ndarray:
        """Return what multiplies a row's effects, ``(n_rows, d)``, given the slopes' inputs."""
        return np.column_stack([np.ones(len(values)), self.scaling.apply(values)])

    def design(self, codes: np.ndarray, factors: np.ndarray) -> scipy.sparse.csr_array:
        rows, size = np.flatnonzero(codes >= 0), factors.shape[1]
        places = rows.repeat(size), np.add.outer(size * codes[rows], np.arange(size)).ravel()
        return scipy.sparse.csr_array(
            (factors[rows].ravel(), places), (len(codes), size * self.count)
        )


def learn_groupings(
    given: Any, X: Any, columns: Columns, weight: np.ndarray
) -> list[tuple[Grouping, np.ndarray]]:
    """Read `random_effects`. Returns the groupings, the largest first, with the rows' codes."""
    entries = _entries(given, Roles(columns))
    if entries and isinstance(X, Stream):
        raise ValueError("random_effects needs a table in memory, not a Stream.")
    found = [learn_grouping(X, columns, [*own], slopes, weight) for own, slopes in entries.items()]
    for grouping, codes in found:
        _check_levels(
            grouping.name(columns), grouping.levels, codes[weight > 0], weight[weight > 0]
        )
    found.sort(key=lambda pair: -pair[0].count)
    _check_crossing([(grouping, codes[weight > 0]) for grouping, codes in found])
    return found


def learn_grouping(
    X: Any, columns: Columns, inputs: list[int], slopes: list[int], weight: np.ndarray
) -> tuple[Grouping, np.ndarray]:
    codes, labels = _labels(X, columns, inputs)
    levels = np.sort(labels[np.unique(codes[(weight > 0) & (codes >= 0)])])
    codes = np.append(pd.Index(levels).get_indexer(labels), -1)[codes]
    nameless = (codes < 0) & (weight > 0)
    codes[nameless] = len(levels) + np.arange(nameless.sum())
    unit = Scaling(np.zeros(len(slopes)), np.ones(len(slopes)))
    return Grouping(inputs, slopes, levels, int(codes.max()) + 1, unit), codes


def _entries(given: Any, roles: Roles) -> dict[tuple[int, ...], list[int]]:
    if not isinstance(given, Mapping):
        is_one = isinstance(given, str) or not np.iterable(given)
        names = [given] if is_one else given
        given = {tuple(name) if isinstance(name, list) else name: () for name in names}
    labels, entries = roles.columns.labels or (), {}
    for name, slopes in given.items():
        inputs = roles.positions("random_effects", [name] if name in labels else name)
        entries[tuple(inputs)] = roles.positions("random_effects", () if slopes is None else slopes)
    for j in {j for own in entries for j in own} & {j for own in entries.values() for j in own}:
        raise ValueError(f"{roles.columns.names[j]!r} names clusters, so it cannot have a slope.")
    return entries


def _labels(X: Any, columns: Columns, inputs: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's place among some distinct names, or -1 if it has none, and those names."""
    codes, names = [], []
    for j in inputs:
        if not isinstance(X, pd.DataFrame):
            column = pd.Series(dense(X[:, [j]])[:, 0])
        elif columns.labels is None:
            column = X.iloc[:, j]
        else:
            column = X.reindex(columns=[columns.labels[j]]).iloc[:, 0]
        own, labels = as_levels(column)
        codes.append(own)
        names.append([*map(str, labels), ""])
    distinct, which = np.unique(np.column_stack(codes), axis=0, return_inverse=True)
    joined = [JOINER.join(map(list.__getitem__, names, row)) for row in distinct.tolist()]
    # 1 and "1" are one cluster, since a file reader may give either.
    merged, place = np.unique(np.array(joined, dtype=str), return_inverse=True)
    return np.where((distinct < 0).any(1), -1, place)[which], merged


def _check_levels(name: str, levels: np.ndarray, codes: np.ndarray, weight: np.ndarray) -> None:
    if len(levels) < 2:
        found = f"only one level, {str(levels[0])!r}" if len(levels) else "no level"
        raise ValueError(f"The cluster {name!r} has {found}. A random effect needs two or more.")
    if len(np.unique(codes)) == len(codes) and weight.max() <= 1:
        raise ValueError(
            f"No level of {name!r} repeats, so its random effect cannot be told from the noise."
        )


def _check_crossing(found: list[tuple[Grouping, np.ndarray]]) -> None:
    crossing = sum(
        grouping.count * (1 + len(grouping.slopes))
        for grouping, own in found[1:]
        if len(np.unique(own * found[0][0].count + found[0][1])) > found[0][0].count
    )
    if crossing > MOST_CROSSING:
        raise ValueError(
            f"The groupings that cross the largest have {crossing:,} random effects, and the limit "
            f"is {MOST_CROSSING:,}. Merge their rare levels, or leave one out."
        )
