"""The record of a VAR's fit: how it is made, simulated and saved."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from pyro_dropout._core.notices import Notices
from pyro_dropout._core.runtime import isolated
from pyro_dropout._data.dates import Calendar
from pyro_dropout._models.var import VAR
from pyro_dropout._series import notices as about
from pyro_dropout._series.findings import summarise
from pyro_dropout._series.reading import (
    Columns,
    Run,
    about_future,
    long_enough,
    read_exog,
    read_run,
    read_runs,
    split_runs,
)
from pyro_dropout._series.results import Forecast
from pyro_dropout._series.system import System, Units
from pyro_dropout._series.training import make_guide, train
from pyro_dropout._series.transforms import Transforms
from pyro_dropout.guides import FixedGuide, MaskGuide, UORGuide

#: The number of past rows that a forecast's plot shows.
PLOTTED_ROWS = 48

NUM_PATHS = 2000


@dataclass(frozen=True)
class SeriesFit:
    """All that a fitted `DropoutVAR` holds. Of the data, only the end of the last `run` is kept.

    `findings` are the fitted attributes, without their underscores. `refusal` says why the keep
    probabilities do not tell which edges matter, and `instability` that paths explode, if so.
    """

    system: System
    findings: dict[str, Any]
    run: Run
    seed: int
    refusal: str | None
    instability: str | None

    def read(self, series: Any, exog: Any) -> list[Run]:
        """Read data like the fit's, of which the user has had the notices."""
        units = self.system.units
        runs = read_runs(split_runs(series, exog), units.names, units.inputs, Notices())
        return long_enough(runs, self.system.model.lags, units.transforms.depth, Notices())

    def history(self, history: Any, exog: Any, notices: Notices) -> Run:
        """Return the run from which a forecast goes on."""
        if history is None:
            if exog is not None:
                raise ValueError("exog_history goes with history, which was not given.")
            return self.run
        units, lags, what = self.system.units, self.system.model.lags, ("history", "exog_history")
        run = read_run(history, exog, units.names, units.inputs, notices, what, self.run.calendar)
        recent = units.standard(self.system.recent(run))
        if exog is None and len(units.inputs) and np.isnan(recent.values[lags:]).any():
            raise ValueError("history ends with gaps, and filling them needs exog_history.")
        notices.caution(about.short_history(recent, units, lags))
        return run

    def forecast(
        self, run: Run, steps: int, exog: Any, count: int, seed: int, notices: Notices
    ) -> Forecast:
        system, index = self.system, run.calendar.after(steps)
        future = read_exog(exog, system.units.inputs, index, "exog_future", exact=False)
        notices.caution(about_future(exog, system.units.inputs, index, system.n_rows))
        notices.caution(self.instability)
        with system.draws(math.ceil(count / 2), seed) as dynamics:
            paths = system.paths(dynamics, system.recent(run), future, count)
        past = pd.DataFrame(run.levels, run.index).tail(PLOTTED_ROWS)
        return Forecast(paths, system.units.names, index, past)

    def ordered(self, order: Sequence[Any] | None) -> list[int]:
        """Return the positions of the series in this order, by default their own."""
        names = self.system.units.names
        positions = [names.position(name) for name in (names.labels if order is None else order)]
        if sorted(positions) != list(range(len(names))):
            raise ValueError(f"order must name each series once: {names.listed()}.")
        return positions

    def state(self) -> dict[str, Any]:
        run, dates = self.run, self.run.calendar
        calendar = {"last": dates.last, "step": dates.step, "freq": dates.freq, "name": dates.name}
        return {
            "system": self.system.state,
            "findings": self.findings,
            "run": {"levels": run.levels, "exog": run.exog, "calendar": calendar},
            "refusal": self.refusal,
            "instability": self.instability,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], seed: int) -> Self:
        saved, system = state["run"], System(state["system"])
        calendar = Calendar(*(saved["calendar"][key] for key in ("last", "step", "freq", "name")))
        run = Run(saved["levels"], saved["exog"], calendar.until(len(saved["levels"])), calendar)
        return cls(system, state["findings"], run, seed, state["refusal"], state["instability"])


@dataclass(frozen=True)
class Fitter:
    """How to fit runs with these columns. `arguments` are those of `VAR`, and `options` `fit`'s."""

    names: Columns
    inputs: Columns
    transform: Any
    guide: Any
    device: str
    arguments: dict[str, Any]
    options: dict[str, Any]

    def fit(self, runs: list[Run], notices: Notices) -> tuple[SeriesFit, VAR, MaskGuide]:
        """Return the record, and the Pyro objects that were trained."""
        arguments, names, seed = dict(self.arguments), self.names, self.options["seed"]
        lags, occam = arguments["lags"], arguments["occam"]
        transforms = Transforms(self.transform, names)
        runs = long_enough(runs, lags, transforms.depth, notices)
        units = Units.fit(runs, self.inputs, transforms, arguments["fit_intercept"])
        standard = [units.standard(run) for run in runs]
        notices.caution(about.few_rows(standard, units, lags, occam))
        about.odd_columns(runs, standard, units, notices)
        about.what_was_done(runs, standard, units, notices)
        if arguments["likelihood"] == "auto":
            still = names.listed(about.mostly_still(standard, units))
            arguments["likelihood"] = "student_t" if occam and not still else "normal"
            if occam and still:
                notices.note(f"Shocks are taken to be Normal, because {still} seldom moved.")
        with isolated(seed):
            model = VAR(**arguments, correlated=False)
            # Networks take many steps, none of which needs the last digits.
            model.to(self.device, torch.float32 if model.layers else torch.float64)
            guide = make_guide(self.guide, model, arguments["prior_keep"])
            if not isinstance(guide, MaskGuide):
                raise ValueError(f"guide must return a MaskGuide; got {type(guide).__name__}.")
            posterior, x = train(model, guide, standard, units.series.varies, **self.options)
            system = System.freeze(model, arguments, guide, units, len(x))
        findings = summarise(system, x, seed)
        instability = about.instability(findings["unstable_share"], standard, units)
        if shared := about.shared_masks(model.mask, len(names)):
            notices.note(shared)
        notices.caution(instability)
        findings |= {"losses": np.array(posterior.losses), "converged": posterior.converged}
        findings["notices"] = notices.texts()
        end = runs[-1].rows(slice(-max(system.rows_needed(runs[-1]), PLOTTED_ROWS), None))
        return (
            SeriesFit(system, findings, end, seed, _refusal(model, guide), instability),
            model,
            guide,
        )


def _refusal(model: VAR, guide: MaskGuide) -> str | None:
    """Say why the keep probabilities do not tell which edges matter, if they do not."""
    if not model.occam:
        return (
            "With occam=False a useless edge costs almost nothing, so its probability says little."
        )
    if isinstance(guide, FixedGuide):
        return "The keep probabilities were fixed, so they do not say which edges matter."
    if isinstance(guide, UORGuide) or getattr(guide, "tie", None) == "lag":
        return "This guide gives all series the same keep probability. Use guide='for'."
    return None
