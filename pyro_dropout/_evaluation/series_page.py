"""What a fitted VAR puts on its report."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from pyro_dropout._core.notices import Notices
from pyro_dropout._evaluation.report.page import Training
from pyro_dropout._evaluation.report.series import (
    LIKELY,
    MOST_RESPONSES,
    Backtest,
    SeriesResults,
    ranked_edges,
)
from pyro_dropout._series.fitted import NUM_PATHS, Fitter, SeriesFit
from pyro_dropout._series.reading import Run

#: Draws behind each response and each held-out forecast on the page.
DRAWS = 500
MOST_HELD_OUT = 24
FEWEST_HELD_OUT = 4


def page_results(
    fit: SeriesFit, runs: list[Run], fitter: Fitter, exog: Any, steps: int, notes: Sequence[str]
) -> SeriesResults:
    """`exog` holds the future inputs, and `fitter` refits for the test on the last periods."""
    model, units, found, last = fit.system.model, fit.system.units, fit.findings, runs[-1]
    paths: Any = "Forecasts need the future values of the exogenous inputs (exog_future)."
    if exog is not None or not len(units.inputs):
        paths = fit.forecast(last, steps, exog, NUM_PATHS, fit.seed, Notices()).paths
    ranked = [] if fit.refusal else ranked_edges(found["edge_prob"])[:MOST_RESPONSES]
    edges = [edge for edge in ranked if found["edge_prob"][edge] > LIKELY]
    drawn: Any = edges and fit.system.responses(last, steps, None, DRAWS, fit.seed).numpy()
    return SeriesResults(
        model="neural vector autoregression" if model.layers else "vector autoregression",
        history=pd.DataFrame(last.levels, last.index, units.names.labels),
        n_rows=sum(len(run.levels) for run in runs),
        lags=model.lags,
        edge_prob=fit.refusal or found["edge_prob"],
        lag_prob=fit.refusal or found["lag_prob"],
        paths=paths,
        index=last.calendar.after(steps),
        backtest=_backtest(fit, runs, fitter),
        training=Training([found["losses"]], found["converged"]),
        responses={(target, source): drawn[:, :, target, source] for target, source in edges},
        cautions=[fit.instability] if fit.instability else [],
        notes=[*notes, *(notice for notice in found["notices"] if notice != fit.instability)],
    )


def _backtest(fit: SeriesFit, runs: list[Run], fitter: Fitter) -> Backtest | str:
    """Refit without the last periods of the last run, and forecast each one step ahead."""
    last, units = runs[-1], fit.system.units
    usable = len(last.levels) - fit.system.model.lags - units.transforms.depth
    held = min(MOST_HELD_OUT, math.ceil(usable / 5))
    if held < FEWEST_HELD_OUT:
        return "There are too few periods to hold some out."
    if fitter.guide == "custom":
        return "A saved model does not hold a guide of your own, so it cannot be refitted."
    split = len(last.levels) - held
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            system = fitter.fit([*runs[:-1], last.rows(slice(split))], Notices())[0].system
        pasts = [system.recent(last.rows(slice(row))) for row in range(split, split + held)]
    except ValueError as error:
        return f"The model could not be refitted without the last {held} periods. {error}"
    exog = np.where(np.isnan(last.exog), units.exog.centre, last.exog)[split:, None]
    with system.draws(DRAWS // 2, fit.seed) as dynamics:
        pairs = zip(pasts, exog, strict=True)
        paths = [system.paths(dynamics, past, inputs, DRAWS) for past, inputs in pairs]
    known = pd.DataFrame(last.levels)
    return Backtest(
        y=last.levels[split:],
        paths=np.concatenate(paths, axis=1),
        last_value=known.ffill().to_numpy()[split - 1 : -1],
        average=known[:split].mean().to_numpy(),
    )
