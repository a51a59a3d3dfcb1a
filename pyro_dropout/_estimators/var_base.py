"""What a fitted `DropoutVAR` holds, and how that is saved."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from pyro_dropout._data.dates import Calendar
from pyro_dropout._estimators.saving import Saving
from pyro_dropout._series.reading import Run
from pyro_dropout._series.system import System

#: The number of past rows that a forecast's plot shows.
PLOTTED_ROWS = 48


class FittedSeries(Saving, BaseEstimator):
    """The fitted attributes, which the forecasting and the reporting methods read."""

    _kind = "DropoutVAR"

    names_: list[Any]
    edge_prob_: np.ndarray
    keep_prob_: np.ndarray
    lag_prob_: np.ndarray
    coefs_: np.ndarray
    notices_: list[str]
    losses_: np.ndarray
    converged_: bool
    model_: Any
    guide_: Any

    def _adopt(
        self,
        system: System,
        findings: dict[str, Any],
        run: Run,
        seed: int,
        refusal: str | None,
        instability: str | None,
    ) -> None:
        """Take a fit's results. Of the data, only the end of the last run is kept."""
        self._system, self._findings, self._seed = system, findings, seed
        self._refusal, self._instability = refusal, instability
        self._run = run.rows(slice(-max(system.rows_needed(run), PLOTTED_ROWS), None))
        self.names_ = list(system.units.names.labels)
        for name, value in findings.items():
            setattr(self, f"{name}_", value)

    def _get_state(self) -> dict[str, Any]:
        params, run = self.get_params(), self._run
        if isinstance(transform := params["transform"], Mapping):
            # A file's keys are text, which the names of series need not be.
            textual = all(type(name) is str for name in transform)
            params["transform"] = {**transform} if textual else self._system.units.transforms.kinds
        elif isinstance(transform, np.ndarray | pd.Series):
            params["transform"] = self._system.units.transforms.kinds
        params |= {
            # A function cannot be saved, and a fitted model no longer needs it.
            "guide": "custom" if callable(params["guide"]) else params["guide"],
            "prior_keep": np.asarray(params["prior_keep"]).tolist(),
            "device": "cpu",
            "random_state": self._seed,
        }
        return {
            "params": params,
            "system": self._system.state,
            "findings": self._findings,
            "run": {"levels": run.levels, "exog": run.exog, "calendar": asdict(run.calendar)},
            "refusal": self._refusal,
            "instability": self._instability,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        self, system, saved = cls(**state["params"]), System(state["system"]), state["run"]
        calendar = Calendar(**saved["calendar"])
        run = Run(saved["levels"], saved["exog"], calendar.until(len(saved["levels"])), calendar)
        seed = state["params"]["random_state"]
        self._adopt(system, state["findings"], run, seed, state["refusal"], state["instability"])
        pyro_objects = System(state["system"])  # A second copy, which the user is free to train.
        self.model_, self.guide_ = pyro_objects.model, pyro_objects.guide
        return self
