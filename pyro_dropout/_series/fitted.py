"""The record of a VAR's fit: how it is simulated and saved."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from pyro_dropout._core.notices import Notices
from pyro_dropout._data.dates import Calendar, is_dated
from pyro_dropout._series import notices as about
from pyro_dropout._series.conditions import check_given, read_given
from pyro_dropout._series.findings import term_probabilities
from pyro_dropout._series.links import Together
from pyro_dropout._series.mixture import Mixture, Origin
from pyro_dropout._series.reading import (
    Run,
    about_future,
    long_enough,
    read_exog,
    read_run,
    read_runs,
    split_runs,
    without_codes,
)
from pyro_dropout._series.results import Forecast
from pyro_dropout._series.seasons import clock, same_clock
from pyro_dropout._series.system import System

#: The number of past rows that a forecast's plot shows.
PLOTTED_ROWS = 48

NUM_PATHS = 2000


@dataclass(frozen=True)
class SeriesFit:
    """All that a fitted `DropoutVAR` holds. Of the data, only the end of the last `run` is kept.

    `findings` are the fitted attributes, without their underscores. `refusal` says why the keep
    probabilities do not tell which edges matter, and `instability` that paths explode, if so.
    `stops_at_zero` marks the series, such as counts, whose lowest value was zero.
    """

    mixture: Mixture
    findings: dict[str, Any]
    together: Together
    run: Run
    seed: int
    refusal: str | None
    instability: str | None
    stops_at_zero: np.ndarray

    @property
    def system(self) -> System:
        return self.mixture.systems[0]

    def read(self, series: Any, exog: Any) -> list[Run]:
        """Read data like the fit's, of which the user has had the notices."""
        units = self.system.units
        pairs, calendar = split_runs(series, exog), self.run.calendar
        runs = read_runs(pairs, units.names, units.inputs, Notices(), calendar)
        runs = [self._placed(run, "series") for run in runs]
        return long_enough(runs, self.system.model.lags, units.transforms.depth, Notices())

    def history(self, history: Any, exog: Any, notices: Notices) -> Run:
        """Return the run from which a forecast goes on."""
        if history is None:
            if exog is not None:
                raise ValueError("exog_history goes with history, which was not given.")
            return self.run
        units, lags, what = self.system.units, self.system.model.lags, ("history", "exog_history")
        run = read_run(history, exog, units.names, units.inputs, notices, what, self.run.calendar)
        (run,) = without_codes([run], units.names, units.inputs, notices)
        run = self._placed(run, "history")
        if run.placed and not is_dated(run.index) and not clock(run)[0]:
            run = replace(run, placed=self._has_terms())
            notices.caution(about.UNDATED_HISTORY if run.placed else None)
        recent = units.standard(self.system.recent(run))
        if exog is None and len(units.inputs) and np.isnan(recent.values[lags:]).any():
            raise ValueError("history ends with gaps, and filling them needs exog_history.")
        notices.caution(about.short_history(recent, units, lags))
        return run

    def _has_terms(self) -> bool:
        return any((term_probabilities(system) > 0.5).any() for system in self.mixture.systems)

    def _placed(self, run: Run, what: str) -> Run:
        """A run needs a place among the fit's periods only if a trend or a season is likely."""
        if not same_clock(run, self.run) and self._has_terms():
            raise ValueError(
                f"The trend and the season need to know when {what} took place. Label its rows as "
                "those of the fit were: with dates of the same spacing, or with none."
            )
        return replace(run, placed=same_clock(run, self.run))

    def forecast(
        self, run: Run, steps: int, exog: Any, given: Any, count: int, seed: int, notices: Notices
    ) -> Forecast:
        system, index = self.system, run.calendar.after(steps)
        future = read_exog(exog, system.units.inputs, index, "exog_future")
        notices.caution(about_future(exog, system.units.inputs, index, system.n_rows))
        notices.caution(self.instability)
        if (cells := read_given(given, system.units.names, index)) is not None:
            for each in self.mixture.systems:
                check_given(cells, each.units, bool(each.model.layers), index)
        (paths,) = self.mixture.paths([Origin(run, future, cells)], count, seed)
        past = pd.DataFrame(run.levels, run.index).tail(PLOTTED_ROWS)
        return Forecast(paths, system.units.names, index, past, self.floor(run, cells))

    def floor(self, run: Run, given: np.ndarray | None) -> np.ndarray:
        """Return the least forecast of each series. One known value below zero lifts the limit."""
        known = run.levels if given is None else np.concatenate([run.levels, given])
        return np.where(self.stops_at_zero & ~(known < 0).any(0), 0, -np.inf)

    def ordered(self, order: Sequence[Any] | None) -> list[int]:
        """Return the positions of the series in this order, by default their own."""
        names = self.system.units.names
        positions = [names.position(name) for name in (names.labels if order is None else order)]
        if sorted(positions) != list(range(len(names))):
            raise ValueError(f"order must name each series once: {names.listed()}.")
        return positions

    def state(self) -> dict[str, Any]:
        run, calendar = self.run, asdict(self.run.calendar)
        return {
            **self.mixture.state(),
            "findings": self.findings,
            "together": self.together._asdict(),
            "run": {"levels": run.levels, "exog": run.exog, "calendar": calendar},
            "refusal": self.refusal,
            "instability": self.instability,
            "stops_at_zero": self.stops_at_zero,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], seed: int) -> Self:
        saved, mixture = state["run"], Mixture.from_state(state)
        calendar = Calendar(**saved["calendar"])
        run = Run(saved["levels"], saved["exog"], calendar.until(len(saved["levels"])), calendar)
        found = state["findings"], Together(**state["together"])
        limits = state["refusal"], state["instability"], state["stops_at_zero"]
        return cls(mixture, *found, run, seed, *limits)
