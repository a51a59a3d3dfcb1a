"""How the rows may depend on each other: the clusters that are named, and the order in time."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyro_dropout._data import cells
from pyro_dropout._data.design import Stream
from pyro_dropout._data.scaling import Scaling, varies
from pyro_dropout._encoding.cells import Cells
from pyro_dropout._encoding.groupings import Grouping, learn_grouping
from pyro_dropout._encoding.roles import Roles
from pyro_dropout._encoding.times import Clock, Drift, Season, Shared
from pyro_dropout._gaussian.effects import Drifting, Effects

#: A random effect's variance at the start, and a drift's memory.
_START_VARIANCE, _START_MEMORY = 0.2, 10.0


class Part(NamedTuple):
    """One kind of random effect: what it goes by, its design on the rows, and its prior."""

    shared: Shared
    z: Any
    prior: Effects

    @property
    def codes(self) -> np.ndarray:
        """Each row's cluster."""
        return self.z.indices[self.z.indptr[:-1]] // self.prior.covariance.shape[-1]


@dataclass(frozen=True)
class Layout:
    """Arrays have an entry for each of the task's rows.

    Attributes
    ----------
    X, weight, cells
        The user's table with its weights, and its numbers.
    total, counts
        The sum of the user's weights that count, and the rows' own as numbers of observations.
    given : list of Part
        Those that the arguments ask for.
    labels : list of Part
        For the columns that were set aside, as they may name clusters.
    seeks_clusters, seeks_drift : bool
    clock : Clock or None
    times : array
        By the clock, or without one the rows' places in the table.
    alike : array or None
        A number that is equal for rows with the same inputs.
    """

    X: Any
    weight: np.ndarray
    cells: Cells
    total: float
    counts: np.ndarray
    n_outputs: int
    times: np.ndarray
    alike: np.ndarray | None
    seeks_clusters: bool
    seeks_drift: bool
    clock: Clock | None
    given: list[Part] = field(default_factory=list)
    labels: list[Part] = field(default_factory=list)

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.X, Stream)

    def grouping(self, position: int) -> tuple[Grouping, np.ndarray]:
        """Return the clusters that an input's values make, and the rows' codes."""
        grouping, codes = learn_grouping(self.X, self.cells.columns, [position], [], self.weight)
        return grouping, codes[self.cells.order]

    def clusters(self, grouping: Grouping, codes: np.ndarray) -> Part:
        columns, weight = self.cells.columns, self.counts
        values = self.cells.values(np.arange(len(codes)), np.array(grouping.slopes, dtype=int))
        for j, column in zip(grouping.slopes, values.T, strict=True):
            if len(columns.categories.get(j, ())) > 2 or not varies(column.min(), column.max()):
                raise ValueError(
                    f"A random slope needs a number that varies, or two levels; "
                    f"{columns.names[j]!r} is neither."
                )
        centre = weight @ values / weight.sum()
        spread = (weight @ (values - centre) ** 2 / weight.sum()) ** 0.5
        grouping = replace(grouping, scaling=Scaling(centre, spread))
        prior = Effects(grouping.count, self._start(1 + len(centre)))
        return Part(grouping, grouping.design(codes, grouping.factors(values)), prior)

    def drift(self, by: Grouping | None = None, codes: Any = 0) -> Part:
        codes, times = np.broadcast_to(codes, self.times.shape), self.times
        if self.clock is None:  # Each cluster counts its own rows.
            times = pd.Series(times).groupby(codes).rank().to_numpy()
        drift, z = Drift.learn(self.clock, by, codes, times)
        memory = np.full(self.n_outputs, _START_MEMORY)
        return Part(drift, z, Drifting(drift.count, self._start(1), drift.gaps, memory))

    def along(self, position: int) -> "Layout":
        """Return it with a number for its clock."""
        times = self.cells.values(np.arange(len(self.times)), np.array([position]))[:, 0]
        return replace(self, clock=Clock(position, False), times=times)

    def seasons(self, drift: Drift) -> list[Part]:
        offered = Season.offered(self.clock, drift) if self.clock else []
        return [Part(s, s.design(self.times), Effects(s.count, self._start(1))) for s in offered]

    def _start(self, size: int) -> np.ndarray:
        return np.tile(_START_VARIANCE * np.eye(size), (self.n_outputs, 1, 1))


def many_labels(X: Any, weight: np.ndarray) -> list[int]:
    """Return the columns of labels that are too many to be inputs, and that may name clusters."""
    found = []
    for position, dtype in enumerate(X.dtypes if isinstance(X, pd.DataFrame) else ()):
        if cells.is_plain_number(dtype) and not cells.is_id_name(X.columns[position]):
            continue
        if cells.kind_of(column := X.iloc[:, position], weight) == "labels":
            codes = cells.as_levels(column)[0][weight > 0]
            found += [position] * cells.are_many(len(np.unique(codes[codes >= 0])), len(codes))
    return found


def find_clock(drift: Any, numbers: Cells, index: tuple[Any, bool]) -> Clock | None:
    """Return the column that `drift` names; else the index, or the dates most in order."""
    columns, dates = numbers.columns, numbers.columns.dates
    if drift is None:
        return None
    if not is_auto(drift):
        found = Roles(columns).positions("drift", [drift])
        if len(found) != 1 or found[0] in (*columns.categories, *columns.ignored):
            raise ValueError(f"drift must name a column of dates or numbers; got {drift!r}.")
        return Clock(found[0], found[0] in dates)
    if index[0] is not None:
        return Clock(None, index[1])
    if not dates or isinstance(numbers.table, Stream):
        return None
    steps = np.sign(np.nan_to_num(np.diff(numbers.table[:, dates], axis=0)))
    against = np.minimum((steps > 0).sum(0), (steps < 0).sum(0)) / abs(steps).sum(0).clip(min=1)
    return Clock(dates[against.round(1).argmin()], True)


def is_auto(option: Any) -> bool:
    return isinstance(option, str) and option == "auto"
