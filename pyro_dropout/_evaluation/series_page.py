"""What a fitted VAR puts on its report."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyro_dropout._core.notices import Notices, held_back
from pyro_dropout._core.runtime import isolated
from pyro_dropout._evaluation.report.page import Training
from pyro_dropout._evaluation.report.series import (
    MOST_RESPONSES,
    TAILS,
    SeriesResults,
    against_naive,
)
from pyro_dropout._gaussian.findings import control_fdr
from pyro_dropout._series.conditions import read_given
from pyro_dropout._series.findings import (
    edge_table,
    season_draws,
    selected_edges,
    term_probabilities,
)
from pyro_dropout._series.fitted import NUM_PATHS, SeriesFit
from pyro_dropout._series.fitter import Fitter
from pyro_dropout._series.mixture import Origin
from pyro_dropout._series.reading import Columns, Run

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
    fdr: float,
    notes: Sequence[str],
) -> SeriesResults:
    """`exog` holds the future inputs, and `fitter` refits for the test on the last periods."""
    model, units, found, last = fit.system.model, fit.system.units, fit.findings, runs[-1]
    paths: Any = "Forecasts need the future values of the exogenous inputs (exog_future)."
    notices = Notices()
    if exog is not None or not len(units.inputs):
        paths = fit.forecast(last, steps, exog, given, NUM_PATHS, fit.seed, notices).paths
    index = last.calendar.after(steps)
    cells, names = read_given(given, units.names, index), list(map(str, units.names.labels))
    conditioned = () if cells is None else np.flatnonzero(~np.isnan(cells).all(0))
    positions = Columns(list(range(len(names))), False)
    table, links = edge_table(positions, found), fit.together.table(positions)
    table["selected"] = selected_edges(found["edge_prob"], fdr).ravel()[table.index]
    strongest = table[table["selected"]].head(0 if fit.refusal else MOST_RESPONSES)
    edges = list(zip(strongest["target"], strongest["source"], strict=True))
    told = dict.fromkeys([*notes, *found["notices"], *notices.texts()])
    drawn: Any = edges and fit.system.responses(last, steps, None, DRAWS, fit.seed).numpy()
    return SeriesResults(
        model="neural vector autoregression" if model.layers else "vector autoregression",
        history=pd.DataFrame(last.levels, last.index, units.names.labels),
        n_rows=sum(len(run.levels) for run in runs),
        lags=model.lags,
        edge_prob=fit.refusal or found["edge_prob"],
        edges=table[table["source"] != table["target"]],
        links=links.iloc[control_fdr(links["probability"].to_numpy(), fdr)],
        fdr=fdr,
        lag_prob=fit.refusal or found["lag_prob"],
        paths=paths,
        index=index,
        backtest=_backtest(fit, runs, names, fitter, steps),
        training=Training([found["losses"]], found["converged"]),
        responses={(target, source): drawn[:, :, target, source] for target, source in edges},
        seasons=_seasons(fit, last, names),
        given=[names[i] for i in conditioned],
        floor=fit.floor(last, cells),
        cautions=[fit.instability] if fit.instability else [],
        notes=[text for text in told if text != fit.instability],
    )


def _seasons(fit: SeriesFit, run: Run, names: list[str]) -> list[list[dict[str, Any]]]:
    """For each season, a row for each series that was offered it, the likeliest first."""
    system, logged, found = fit.system, fit.system.units.transforms.logged, []
    with isolated(fit.seed), torch.no_grad():
        seasons = season_draws(system, system.sites(DRAWS), run) if system.units.seasons else ()
    for prob, (places, draws) in zip(term_probabilities(system)[1:], seasons, strict=True):
        draws[..., logged] = 100 * np.expm1(draws[..., logged])
        mean = draws.mean(0)
        rows = [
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
        found += [rows] if rows else []
    return found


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
        with held_back():
            refit = fitter.fit([*runs[:-1], origins[0].run], Notices())[0]
        paths = refit.mixture.paths(origins, DRAWS, fit.seed)
    except ValueError as error:
        return f"The model could not be refitted without the last {held} periods. {error}"
    known = pd.DataFrame(last.levels)
    first = np.stack([drawn[:, 0] for drawn in paths], axis=1)
    forecasts = np.stack([first.mean(0), *np.quantile(first, TAILS, axis=0)])
    naives = [known.ffill().to_numpy()[split - 1 : -1], known[:split].mean().to_numpy()]
    scores = against_naive(names, last.levels[split:], forecasts, naives, 2)
    period = round(units.seasons[0]) if units.seasons else 1
    rolling = steps * period > 1 and _rolling(known, names, starts, paths, period)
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
