"""The ``to_arviz`` and ``report`` methods of `DropoutVAR`."""

import math
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from pyro_dropout._core.checks import check_count
from pyro_dropout._core.notices import Notices
from pyro_dropout._estimators.var_forecasting import NUM_PATHS, Forecasting
from pyro_dropout._inference.export import to_inference_data
from pyro_dropout._series.inference_data import inference_groups
from pyro_dropout._series.reading import Run, long_enough, read_runs, split_runs

if TYPE_CHECKING:
    from pyro_dropout._evaluation.report import Backtest

#: Draws behind each response and each held-out forecast on the page.
DRAWS = 500
MOST_HELD_OUT = 24
FEWEST_HELD_OUT = 4


class SeriesReporting(Forecasting):
    """A fitted VAR's way out to ArviZ and to a page."""

    def to_arviz(
        self, series: Any, exog: Any = None, *, num_samples: int = 1000, held_out: bool = False
    ) -> Any:
        """Return the posterior, the prior, both predictives and the data for ArviZ.

        The variables are "z" and "coefs", by lag, target and source, and "y", the transformed
        series by time. Predictions and log-likelihoods are one step ahead, given the real past.

        Parameters
        ----------
        series, exog
            As for `fit`.
        num_samples : int
        held_out : bool
            Whether these rows took no part in the fit. With ``occam=False`` the pointwise
            log-likelihood is exported only then, since LOO cannot see that the weights were fitted.
        """
        check_count("num_samples", num_samples)
        runs = self._read(series, exog)
        groups = inference_groups(self._system, runs, num_samples, self._seed)
        if not (held_out or self._system.model.occam):
            del groups["log_likelihood"]
        return to_inference_data(**groups)

    def report(
        self,
        series: Any,
        path: str | os.PathLike[str],
        *,
        exog: Any = None,
        exog_future: Any = None,
        steps: int = 8,
        notes: Sequence[str] = (),
    ) -> None:
        """Write one self-contained HTML page of edges, lags, forecasts and held-out accuracy.

        The accuracy comes from one refit, without the last periods.

        Parameters
        ----------
        series, exog
            As given to `fit`.
        path : str or path
        exog_future : array or DataFrame, optional
            As for `forecast`. A model with exog has no forecasts on the page without it.
        steps : int
        notes : sequence of str
            More sentences on what was done to the data.
        """
        # Importing matplotlib and the templates takes a second.
        from pyro_dropout._evaluation.report import SeriesResults, Training, write_series_report

        check_count("steps", steps)
        runs, system = self._read(series, exog), self._system
        last, units = runs[-1], system.units
        paths: Any = "Forecasts need the future values of the exogenous inputs (exog_future)."
        if exog_future is not None or not len(units.inputs):
            paths = self._simulate(last, steps, exog_future, NUM_PATHS, self._seed).paths
        kind = "neural vector autoregression" if system.model.layers else "vector autoregression"
        results = SeriesResults(
            model=kind,
            history=pd.DataFrame(last.levels, last.index, self.names_),
            n_rows=sum(len(run.levels) for run in runs),
            lags=system.model.lags,
            edge_prob=self._refusal or self.edge_prob_,
            lag_prob=self._refusal or self.lag_prob_,
            paths=paths,
            index=last.calendar.after(steps),
            backtest=self._backtest(runs),
            training=Training([self.losses_], self.converged_),
            responses=self._likeliest_responses(last, steps),
            cautions=[self._instability] if self._instability else [],
            notes=[
                *([notes] if isinstance(notes, str) else notes),
                *(notice for notice in self.notices_ if notice != self._instability),
            ],
        )
        write_series_report(results, path)

    def _read(self, series: Any, exog: Any) -> list[Run]:
        check_is_fitted(self)
        units = self._system.units
        runs = read_runs(split_runs(series, exog), units.names, units.inputs, Notices())
        return long_enough(runs, self._system.model.lags, units.transforms.depth, Notices())

    def _likeliest_responses(self, run: Run, steps: int) -> dict[tuple[int, int], np.ndarray]:
        from pyro_dropout._evaluation.report.series import LIKELY, MOST_RESPONSES, ranked_edges

        ranked = [] if self._refusal else ranked_edges(self.edge_prob_)[:MOST_RESPONSES]
        if not (edges := [edge for edge in ranked if self.edge_prob_[edge] > LIKELY]):
            return {}
        system, cells = self._system, (steps + 1) * len(self.names_) ** 2
        with system.draws(DRAWS, self._seed, cells=cells) as dynamics:
            paths = system.responses(dynamics, run, steps, None).numpy()
        return {(target, source): paths[:, :, target, source] for target, source in edges}

    def _backtest(self, runs: list[Run]) -> "Backtest | str":
        """Refit without the last periods of the last run, and forecast each one step ahead."""
        from pyro_dropout._evaluation.report import Backtest

        last, units = runs[-1], self._system.units
        usable = len(last.levels) - self._system.model.lags - units.transforms.depth
        held = min(MOST_HELD_OUT, math.ceil(usable / 5))
        if held < FEWEST_HELD_OUT:
            return "There are too few periods to hold some out."
        if self.guide == "custom":
            return "A saved model does not hold a guide of your own, so it cannot be refitted."
        split, refit = len(last.levels) - held, clone(self).set_params(random_state=self._seed)
        earlier = last.rows(slice(split))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                refit._fit_runs([*runs[:-1], earlier], units.names, units.inputs, Notices())
            system = refit._system
            pasts = [system.recent(last.rows(slice(row))) for row in range(split, split + held)]
        except ValueError as error:
            return f"The model could not be refitted without the last {held} periods. {error}"
        exog = np.where(np.isnan(last.exog), units.exog.center, last.exog)[split:, None]
        with system.draws(DRAWS // 2, self._seed) as dynamics:
            pairs = zip(pasts, exog, strict=True)
            paths = [system.paths(dynamics, past, inputs, DRAWS) for past, inputs in pairs]
        known = pd.DataFrame(last.levels)
        return Backtest(
            y=last.levels[split:],
            paths=np.concatenate(paths, axis=1),
            last_value=known.ffill().to_numpy()[split - 1 : -1],
            average=known[:split].mean().to_numpy(),
        )
