"""The methods of `DropoutVAR` that simulate."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from pyro_dropout._core.checks import check_count
from pyro_dropout._core.notices import Notices, warn
from pyro_dropout._core.runtime import seed_of
from pyro_dropout._estimators.var_base import PLOTTED_ROWS, FittedSeries
from pyro_dropout._series.notices import about_history
from pyro_dropout._series.reading import Run, about_future, read_exog, read_run
from pyro_dropout._series.responses import variance_shares
from pyro_dropout._series.results import Forecast, Responses, Simulation

NUM_PATHS = 2000


class Forecasting(FittedSeries):
    """Forecasts, impulse responses and variance decompositions."""

    def forecast(
        self,
        steps: int,
        history: Any = None,
        exog_future: Any = None,
        *,
        exog_history: Any = None,
        num_samples: int = NUM_PATHS,
        random_state: Any = None,
    ) -> Forecast:
        """Simulate futures, with doubt about the masks, the weights and the shocks to come.

        Parameters
        ----------
        steps : int
        history : array or DataFrame, shape (time, series), optional
            Levels to go on from; by default the last run of the fit. Where its last rows have
            gaps, those are simulated too, given the cells that are known.
        exog_future : array or DataFrame, shape (steps, n_exog), optional
            Columns are matched by name, and rows by date if they have one.
        exog_history : array or DataFrame, shape (time, n_exog), optional
            The inputs that go with `history`. They are needed only where it ends with gaps.
        num_samples : int
        random_state : int, optional
            By default the estimator's, so that a second call gives the same paths.

        Returns
        -------
        Forecast
            With ``mean``, ``median`` and ``interval(level)``, shaped ``(steps, series)``, and with
            ``paths``, ``index`` and ``plot(name)``.
        """
        seed = self._check_call(steps, num_samples, random_state)
        system, run, notices = self._system, self._run, Notices()
        names, inputs = system.units.names, system.units.inputs
        if history is not None:
            what = "history", "exog_history"
            run = read_run(history, exog_history, names, inputs, notices, what, run.calendar)
        elif exog_history is not None:
            raise ValueError("exog_history goes with history, which was not given.")
        if history is not None:
            recent, lags = system.units.standard(system.recent(run)), system.model.lags
            if exog_history is None and len(inputs) and np.isnan(recent.values[lags:]).any():
                raise ValueError("history ends with gaps, and filling them needs exog_history.")
            notices.caution(about_history(recent, system.units, lags))
        forecast = self._simulate(run, steps, exog_future, num_samples, seed)
        notices.caution(about_future(exog_future, inputs, forecast.index, system.n_rows))
        notices.caution(self._instability)
        notices.warn()
        return forecast

    def _simulate(self, run: Run, steps: int, exog_future: Any, count: int, seed: int) -> Forecast:
        system, index = self._system, run.calendar.after(steps)
        exog = read_exog(exog_future, system.units.inputs, index, "exog_future", exact=False)
        with system.draws(math.ceil(count / 2), seed) as dynamics:
            paths = system.paths(dynamics, system.recent(run), exog, count)
        past = pd.DataFrame(run.levels, run.index).tail(PLOTTED_ROWS)
        return Forecast(paths, system.units.names, index, past)

    def irf(
        self,
        steps: int,
        orth: bool = False,
        order: Sequence[Any] | None = None,
        *,
        cumulative: bool = False,
        num_samples: int = 1000,
        random_state: Any = None,
    ) -> Responses:
        """Return the impulse responses of the transformed series.

        A network's are those to a shock of the usual size, at the end of the data.

        Parameters
        ----------
        steps : int
        orth : bool
            False gives the response to one unit in one series alone. True gives that to one
            standard deviation of a shock made orthogonal by Cholesky's method.
        order : sequence of names, optional
            For `orth`: a series moves at once only with those before it. By default the columns'.
        cumulative : bool
            Sum over the steps, which gives the response of a differenced series' level.
        num_samples : int
            Large models return fewer, to bound the memory.
        random_state : int, optional

        Returns
        -------
        Responses
            With ``mean``, ``median`` and ``interval(level)``, shaped
            ``(steps + 1, response, impulse)``, and with ``paths`` and ``plot(response, impulse)``.
        """
        seed = self._check_call(steps, num_samples, random_state)
        if order is not None and not orth:
            raise ValueError("order applies only to orthogonalised responses: pass orth=True.")
        paths = self._responses(steps, self._positions(order) if orth else None, num_samples, seed)
        warn(self._instability)
        return Responses(
            (paths.cumsum(1) if cumulative else paths).numpy(), self._system.units.names
        )

    def fevd(
        self,
        steps: int,
        order: Sequence[Any] | None = None,
        *,
        num_samples: int = 1000,
        random_state: Any = None,
    ) -> Simulation:
        """Return the share of each forecast error's variance that each orthogonal shock causes.

        The parameters are those of `irf`.

        Returns
        -------
        Simulation
            With ``mean``, ``median`` and ``interval(level)``, shaped ``(response, steps, impulse)``
            like statsmodels' ``decomp``, and with ``paths``.
        """
        seed = self._check_call(steps, num_samples, random_state)
        paths = self._responses(steps - 1, self._positions(order), num_samples, seed)
        warn(self._instability)
        return Simulation(variance_shares(paths).numpy(), self._system.units.names)

    def _responses(self, steps: int, order: list[int] | None, count: int, seed: int) -> Tensor:
        system = self._system
        with system.draws(count, seed, cells=(steps + 1) * len(self.names_) ** 2) as dynamics:
            return system.responses(dynamics, self._run, steps, order)

    def _positions(self, order: Sequence[Any] | None) -> list[int]:
        names = self._system.units.names
        positions = [names.position(name) for name in (names.labels if order is None else order)]
        if sorted(positions) != list(range(len(names))):
            raise ValueError(f"order must name each series once: {names.listed()}.")
        return positions

    def _check_call(self, steps: int, num_samples: int, random_state: Any) -> int:
        """Check what all three methods take, and return the seed."""
        check_is_fitted(self)
        check_count("steps", steps)
        check_count("num_samples", num_samples)
        return self._seed if random_state is None else seed_of(random_state, 64)
