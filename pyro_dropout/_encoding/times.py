"""When the rows were seen, and the effects that go by that: a drifting level, and seasons."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy.sparse

from pyro_dropout._core.notices import warn
from pyro_dropout._data.cells import as_days
from pyro_dropout._data.dates import as_dates, is_dated
from pyro_dropout._data.scaling import dense
from pyro_dropout._encoding.cells import Cells
from pyro_dropout._encoding.columns import Columns
from pyro_dropout._encoding.groupings import Grouping

#: Each season's length in days, and the most waves that describe it.
SEASONS = {"year": (365.2425, 12), "week": (7.0, 3), "day": (1.0, 12)}


@dataclass(frozen=True)
class Clock:
    """The input that holds the times, or None for the index. Dates count in days."""

    column: int | None
    is_dated: bool

    def read(self, X: Any, cells: Cells) -> np.ndarray:
        """Return each row's time, or NaN."""
        if self.column is not None:
            return dense(cells.table[:, [self.column]])[:, 0].astype(float)
        times, dated = index_times(X)
        return (
            times if times is not None and dated == self.is_dated else np.full(X.shape[0], np.nan)
        )

    def name(self, columns: Columns) -> str:
        return "the index" if self.column is None else repr(columns.names[self.column])


def index_times(X: Any) -> tuple[np.ndarray | None, bool]:
    """Return the times in a frame's index, if it has any, and whether they are dates."""
    for level in range(X.index.nlevels if isinstance(X, pd.DataFrame) else 0):
        if (dates := as_dates(labels := X.index.get_level_values(level))) is not None:
            return as_days(dates.to_series()), True
        if is_dated(labels):
            return labels.to_numpy(float), False
    return None, False


@dataclass
class Drift:
    """A level at each of some times, for all rows or for each cluster of a grouping.

    Attributes
    ----------
    clock : Clock, or None for the rows' order
    series, times : arrays, shape (count,)
        Each level's cluster and time, sorted by those.
    step : float
        The typical time from one level to the next.
    memory : float
        In steps. See `Drifting`.
    """

    clock: Clock | None
    by: Grouping | None
    series: np.ndarray
    times: np.ndarray
    step: float
    memory: float = 1.0

    kind: ClassVar[str] = "drift"

    @classmethod
    def learn(
        cls, clock: Clock | None, by: Grouping | None, codes: np.ndarray, times: np.ndarray
    ) -> tuple["Drift", Any]:
        """Also return the design. A row with no time has no level."""
        rows = np.flatnonzero(~np.isnan(times))
        distinct, ranks = np.unique(times[rows], return_inverse=True)
        keys, places = np.unique(codes[rows] * len(distinct) + ranks, return_inverse=True)
        series, own = keys // len(distinct), distinct[keys % len(distinct)]
        gaps = np.diff(own)[np.diff(series) == 0]
        self = cls(clock, by, series, own, float(np.median(gaps)) if len(gaps) else 1.0)
        shape = len(times), len(keys)
        return self, scipy.sparse.csr_array((np.ones(len(rows)), (rows, places)), shape)

    @property
    def count(self) -> int:
        return len(self.times)

    @property
    def inputs(self) -> list[int]:
        own = [] if self.clock is None or self.clock.column is None else [self.clock.column]
        return own + (self.by.inputs if self.by else [])

    @property
    def gaps(self) -> np.ndarray:
        """For `Drifting`. Times that all but coincide would make its precision singular."""
        gaps = (np.diff(self.times) / self.step).clip(min=1e-3)
        return np.where(np.diff(self.series) == 0, gaps, np.inf)

    def name(self, columns: Columns) -> str:
        return f"drift by {self.by.name(columns)}" if self.by else "drift"

    def labels(self) -> list[str]:
        is_dated = self.clock and self.clock.is_dated
        times = pd.to_datetime(self.times * 86_400, unit="s").round("s") if is_dated else self.times
        names = self.by.labels() if self.by else []
        pairs = zip(self.series.tolist(), pd.Index(times).astype(str), strict=True)
        return [
            f"{names[i] if i < len(names) else i}, {time}" if names else time for i, time in pairs
        ]

    def membership(self, X: Any, cells: Cells, as_new: bool) -> tuple[Any, np.ndarray]:
        """As for `Grouping`. A new time takes from the levels just before it and just after."""
        assert self.clock is not None
        if np.isnan(times := self.clock.read(X, cells)).all():
            warn(f"With no times in {self.clock.name(cells.columns)}, these rows get no level.")
        codes = self.by.codes(X, cells.columns) if self.by else np.zeros(len(times), dtype=int)
        codes = np.where(np.isnan(times) | as_new, -1, codes)
        known = np.rec.fromarrays([self.series, self.times])
        after = np.searchsorted(
            known, np.rec.fromarrays([codes, times], dtype=known.dtype), "right"
        )
        near = np.column_stack([after - 1, after])
        places = near.clip(0, self.count - 1)
        apart = abs(self.times[places] - times[:, None]) / (self.step * self.memory)
        kept = np.where(
            (near == places) & (self.series[places] == codes[:, None]), np.exp(-apart), 0
        )
        shares = (
            kept
            * (1 - kept[:, ::-1] ** 2)
            / (1 - kept.prod(1, keepdims=True) ** 2).clip(min=1e-300)
        )
        starts, shape = np.arange(0, places.size + 1, 2), (len(times), self.count)
        z = scipy.sparse.csr_array((shares.ravel(), places.ravel(), starts), shape)
        return z, (1 - (shares * kept).sum(1, keepdims=True)).clip(min=0) ** 0.5


@dataclass
class Season:
    """A pattern that repeats each year, week or day: so many `waves`, the faster the smaller."""

    clock: Clock
    period: str
    waves: int

    kind: ClassVar[str] = "season"

    @classmethod
    def offered(cls, clock: Clock, drift: Drift) -> list["Season"]:
        """Return those that a drift's times resolve, and go through more than once."""
        found = []
        for period, (days, most) in SEASONS.items():
            waves = min(int(days / drift.step / 2 + 0.1), most)
            if clock.is_dated and waves and np.ptp(drift.times) > 1.5 * days:
                found.append(cls(clock, period, waves))
        return found

    @property
    def count(self) -> int:
        return 2 * self.waves

    @property
    def inputs(self) -> list[int]:
        return [] if self.clock.column is None else [self.clock.column]

    def name(self, columns: Columns) -> str:
        return f"season of the {self.period}"

    def labels(self) -> list[str]:
        return [f"{wave} {rate}" for wave in ("cos", "sin") for rate in range(1, self.waves + 1)]

    def design(self, times: np.ndarray) -> Any:
        """Under independent effects of variance 1, the pattern has that variance too."""
        rates = np.arange(1, self.waves + 1)
        angles = 2 * np.pi * np.outer(times / SEASONS[self.period][0] % 1, rates)
        sizes = np.tile(1 / rates / np.linalg.norm(1 / rates), 2)
        return scipy.sparse.csr_array(
            np.nan_to_num(np.hstack([np.cos(angles), np.sin(angles)]) * sizes)
        )

    def membership(self, X: Any, cells: Cells, as_new: bool) -> tuple[Any, np.ndarray]:
        """As for `Grouping`."""
        times = self.clock.read(X, cells) + (np.nan if as_new else 0)
        return self.design(times), 1.0 * np.isnan(times)[:, None]


#: Whatever has random effects.
Shared = Grouping | Drift | Season
