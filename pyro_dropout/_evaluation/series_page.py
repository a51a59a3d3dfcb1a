"""What a fitted VAR puts on its report."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.exceptions import ConvergenceWarning

from pyro_dropout._core.notices import Notices
from pyro_dropout._core.runtime import isolated
from pyro_dropout._evaluation.report.page import Training
from pyro_dropout._evaluation.report.series import (
    LIKELY,
    MOST_RESPONSES,
    TAILS,
    SeriesResults,
    against_naive,
    ranked_edges,
)
from pyro_dropout._series.conditions import read_given
from pyro_dropout._series.findings import season_draws, term_probabilities
from pyro_dropout._series.fitted import NUM_PATHS, SeriesFit
from pyro_dropout._series.fitter import Fitter
from pyro_dropout._series.mixture import Origin
from pyro_dropout._series.reading import Run
from pyro_dropout._series.seasons import place_names
from pyro_dropout._variational.draws import draw_in_passes, join

#: Draws behind each response and each held-out forecast on the page.
DRAWS = 500
MOST_HELD_OUT = 24
FEWEST_HELD_OUT = 4


def page_results(
    fit: SeriesFit,
    runs: list[Run],
    fitter: Fitter,
    exog: Any,
    given: Any,
    steps: int,
    notes: Sequence[str],
) -> SeriesResults:
    """`exog` holds the future inputs, and `fitter` refits for the test on the last periods."""
    model, units, found, last = fit.system.model, fit.system.units, fit.findings, runs[-1]
    paths: Any = "Forecasts need the future values of the exogenous inputs (exog_future)."
    if exog is not None or not len(units.inputs):
        paths = fit.forecast(last, steps, exog, given, NUM_PATHS, fit.seed, Notices()).paths
    index = last.calendar.after(steps)
    cells, names = read_given(given, units.names, index), list(map(str, units.names.labels))
    conditioned = () if cells is None else np.flatnonzero(~np.isnan(cells).all(0))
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
        index=index,
        backtest=_backtest(fit, runs, names, fitter, steps),
        training=Training([found["losses"]], found["converged"]),
        responses={(target, source): drawn[:, :, target, source] for target, source in edges},
        seasons=_seasons(fit, last, names) if units.period > 1 else (),
        given=[names[i] for i in conditioned],
        cautions=[fit.instability] if fit.instability else [],
        notes=[*notes, *(notice for notice in found["notices"] if notice != fit.instability)],
    )


def _seasons(fit: SeriesFit, run: Run, names: list[str]) -> list[dict[str, Any]]:
    """A row for each series that was offered a season, the likeliest first."""
    system, model, units = fit.system, fit.system.model, fit.system.units
    with isolated(fit.seed), torch.no_grad():
        call = model.prepare(model.linear.weight.new_zeros(1, model.n_features))
        sites = join(draw_in_passes(model, system.guide, ["y"], call, DRAWS, True)).latent
    draws, logged = season_draws(system, sites), units.transforms.logged
    draws[..., logged] = 100 * np.expm1(draws[..., logged])
    mean = draws.mean(0)
    places, prob = place_names(run, units.period), term_probabilities(system)[1]
    return [
        {
            "name": names[i],
            "prob": prob[i],
            "places": places,
            "draws": draws[..., i],
            "unit": "%" if logged[i] else "",
            "ends": [(places[k], mean[k, i]) for k in mean[:, i].argsort()[[-1, 0]]],
        }
        for i in np.argsort(-prob.round(2), kind="stable")
        if not np.isnan(prob[i])
    ]


def _backtest(
    fit: SeriesFit, runs: list[Run], names: list[str], fitter: Fitter, steps: int
) -> dict[str, Any] | str:
    """Refit without the last periods of the last run, and forecast on from before each of them."""
    last, units = runs[-1], fit.system.units
    usable = len(last.levels) - fit.system.model.lags - units.transforms.depth
    held = min(MOST_HELD_OUT, math.ceil(usable / 5))
    if held < FEWEST_HELD_OUT:
        return "There are too few periods to hold some out."
    if fitter.guide == "custom":
        return "A saved model does not hold a guide of your own, so it cannot be refitted."
    split, steps = len(last.levels) - held, min(steps, held)
    exog = np.where(np.isnan(last.exog), units.exog.centre, last.exog)
    starts = range(split, split + held)
    origins = [Origin(last.rows(slice(row)), exog[row : row + steps]) for row in starts]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            refit = fitter.fit([*runs[:-1], origins[0].run], Notices())[0]
        paths = refit.mixture.paths(origins, DRAWS, fit.seed)
    except ValueError as error:
        return f"The model could not be refitted without the last {held} periods. {error}"
    known = pd.DataFrame(last.levels)
    first = np.stack([drawn[:, 0] for drawn in paths], axis=1)
    forecasts = np.stack([first.mean(0), *np.quantile(first, TAILS, axis=0)])
    naives = [known.ffill().to_numpy()[split - 1 : -1], known[:split].mean().to_numpy()]
    scores = against_naive(names, last.levels[split:], forecasts, naives, 2)
    rolling = steps * units.period > 1 and _rolling(known, names, starts, paths, units.period)
    return {"periods": held, "rolling": rolling, **scores}


def _rolling(
    known: pd.DataFrame, names: list[str], starts: range, paths: list[np.ndarray], period: int
) -> dict[str, Any]:
    """Set each forecast beside the last value that was known at the same place in the season."""
    start = np.repeat(starts, [drawn.shape[1] for drawn in paths])
    step = np.concatenate([np.arange(drawn.shape[1]) for drawn in paths])
    latest = known.groupby(known.index % period).ffill()
    naive = latest.reindex(start - period + step % period).to_numpy()
    bands = np.concatenate([np.quantile(drawn, [0.5, *TAILS], axis=0) for drawn in paths], axis=1)
    scores = against_naive(names, known.to_numpy()[start + step], bands, [naive], 1)
    return {"period": period, "steps": int(step.max()) + 1, **scores}
