"""The report on a vector autoregression."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._evaluation.report.page import Training, write_page
from pyro_dropout._evaluation.report.scores import QUOTED_LEVEL, Array
from pyro_dropout.plots._series import plot_season

MOST_FANS = 12
MOST_LISTED = 300
MOST_RESPONSES = 6
LIKELY = 0.5
TAILS = [(1 - QUOTED_LEVEL) / 2, (1 + QUOTED_LEVEL) / 2]


@dataclass(frozen=True)
class Rolling:
    """Forecasts of up to `steps` periods from each origin. The arrays are (forecasts, series)."""

    period: int  # of the seasonal naive forecast; with 1 it is the latest value
    steps: int
    y: Array
    naive: Array
    median: Array
    lower: Array
    upper: Array


@dataclass(frozen=True)
class Seasons:
    """What the season adds to each series: in its units, or in percent if it is `relative`."""

    places: Sequence[str]
    prob: Array  # (series,), NaN where no season was offered
    draws: Array  # (draws, places, series)
    relative: Array  # (series,)


@dataclass(frozen=True)
class Backtest:
    """One-step forecasts of the last periods by a refit on those before; NaN marks a gap."""

    y: Array  # (periods, series)
    paths: Array  # (draws, periods, series)
    last_value: Array  # (periods, series)
    average: Array  # (series,)
    rolling: Rolling | None = None


@dataclass(frozen=True)
class SeriesResults:
    """Everything on the page. A part that could not be had is a string that says why."""

    model: str
    history: pd.DataFrame  # (time, series)
    n_rows: int
    lags: int
    edge_prob: Array | str  # [target, source]
    lag_prob: Array | str
    paths: Array | str  # (draws, steps, series)
    index: pd.Index | None  # the steps ahead
    backtest: Backtest | str
    training: Training
    # (target, source): draws of the response, (draws, steps + 1)
    responses: Mapping[tuple[int, int], Array] = field(default_factory=dict)
    seasons: Seasons | None = None
    given: Sequence[str] = ()  # the series on whose future values the paths are conditioned
    cautions: Sequence[str] = ()
    notes: Sequence[str] = ()


def ranked_edges(edge_prob: Array) -> list[tuple[int, int]]:
    """The (target, source) pairs of different series, the likeliest first."""
    targets, sources = np.nonzero(~np.eye(len(edge_prob), dtype=bool))
    order = np.argsort(-edge_prob[targets, sources], kind="stable")
    return list(zip(targets[order].tolist(), sources[order].tolist(), strict=True))


def write_series_report(results: SeriesResults, path: str | os.PathLike[str]) -> None:
    """Write the page for ``results`` to ``path``."""
    names = [str(name) for name in results.history.columns]
    edges = []
    if not isinstance(prob := results.edge_prob, str):
        edges = [
            {"target": names[i], "source": names[j], "prob": prob[i, j]}
            for i, j in ranked_edges(prob)
        ]
    write_page(
        "series.html",
        path,
        r=results,
        series=names,
        edges=edges[:MOST_LISTED],
        n_edges=len(edges),
        likely=[edge for edge in edges if edge["prob"] > LIKELY],
        likely_lags=[] if isinstance(results.lag_prob, str) else _likely_lags(results.lag_prob),
        forecasts=_forecasts(results, names),
        most_fans=MOST_FANS,
        ahead=[] if results.index is None else _periods(results.index),
        span=_periods(results.history.index),
        test=None if isinstance(results.backtest, str) else _score(results.backtest, names),
        rolling=_rolling_score(results.backtest, names),
        seasons=_seasons(results.seasons, names),
        plot_season=plot_season,
        quoted_level=QUOTED_LEVEL,
    )


def _likely_lags(lag_prob: Array) -> list[int]:
    return (np.flatnonzero(lag_prob > LIKELY) + 1).tolist()


def _periods(index: pd.Index) -> list[str]:
    """Dates as text, without a time of day where none has one; nothing for mere positions."""
    dated = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)
    return list(index.astype(str)) if dated else []


def _forecasts(results: SeriesResults, names: Sequence[str]) -> list[dict[str, Any]]:
    if isinstance(results.paths, str):
        return []
    recent = results.history.tail(max(40, 4 * results.paths.shape[1]))
    rows = []
    for column, name in enumerate(names):
        paths, known = results.paths[..., column], results.history.iloc[:, column].dropna()
        ends = [(np.median(step), *np.quantile(step, TAILS)) for step in paths.T[[0, -1]]]
        rows.append(
            {
                "name": name,
                "history": recent.iloc[:, column].rename(None),
                "paths": paths,
                "latest": known.iloc[-1] if len(known) else np.nan,
                "ends": ends if paths.shape[1] > 1 else ends[:1],
            }
        )
    return rows


def _seasons(seasons: Seasons | None, names: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each series that was offered a season, the likeliest first."""
    if seasons is None:
        return []
    mean = seasons.draws.mean(0)
    return [
        {
            "name": names[i],
            "prob": seasons.prob[i],
            "draws": seasons.draws[..., i],
            "unit": "%" if seasons.relative[i] else "",
            "ends": [(seasons.places[k], mean[k, i]) for k in mean[:, i].argsort()[[-1, 0]]],
        }
        for i in np.argsort(-seasons.prob.round(2), kind="stable")
        if not np.isnan(seasons.prob[i])
    ]


def _score(test: Backtest, names: Sequence[str]) -> dict[str, Any]:
    """Errors by series, beside whichever naive forecast did better there."""
    y = np.where(np.isfinite(test.last_value), test.y, np.nan)
    error, *naive = (
        pd.DataFrame((forecast - y) ** 2).mean() ** 0.5
        for forecast in (test.paths.mean(0), test.last_value, test.average)
    )
    bands = np.quantile(test.paths, TAILS, axis=0)
    return {"periods": len(y), **_compared(names, y, error, np.minimum(*naive), *bands)}


def _rolling_score(backtest: Backtest | str, names: Sequence[str]) -> dict[str, Any] | None:
    if isinstance(backtest, str) or (test := backtest.rolling) is None:
        return None
    y = np.where(np.isfinite(test.naive), test.y, np.nan)
    error, naive = (pd.DataFrame(abs(found - y)).mean() for found in (test.median, test.naive))
    scores = _compared(names, y, error, naive, test.lower, test.upper)
    return {"period": test.period, "steps": test.steps, **scores} if scores["rows"] else None


def _compared(
    names: Sequence[str], y: Array, error: Any, naive: Any, lower: Array, upper: Array
) -> dict[str, Any]:
    inside = pd.DataFrame((lower <= y) & (y <= upper), dtype=float).where(np.isfinite(y))
    table = pd.DataFrame({"name": names, "error": error, "naive": naive, "covered": inside.mean()})
    # A constant or absent series has no error to compare with.
    table = table[table["naive"] > 1e-9 * pd.DataFrame(y).abs().max()]
    table = table.assign(ratio=table["error"] / table["naive"])
    return {
        "rows": table.to_dict("records"),
        "wins": int((table["ratio"] < 1).sum()),
        "ratio": table["ratio"].median(),
        "covered": table["covered"].mean(),
    }
