"""The report on a vector autoregression."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._evaluation.report.page import Training, write_page
from pyro_dropout._evaluation.report.scores import QUOTED_LEVEL, Array
from pyro_dropout.plots._series import MOST_DRAWN, plot_graph, plot_season

MOST_FANS = 12
MOST_LISTED = 300
MOST_RESPONSES = 6
LIKELY = 0.5
TAILS = [(1 - QUOTED_LEVEL) / 2, (1 + QUOTED_LEVEL) / 2]


@dataclass(frozen=True)
class SeriesResults:
    """Everything on the page. A part that could not be had is a string that says why."""

    model: str
    history: pd.DataFrame  # (time, series)
    n_rows: int
    lags: int
    edge_prob: Array | str  # [target, source]
    # as `DropoutVAR.edges` and `links` list them, with positions for names: all edges, with whether
    # each is "selected" at the rate `fdr`, and the links that are
    edges: pd.DataFrame
    links: pd.DataFrame
    fdr: float
    lag_prob: Array | str
    paths: Array | str  # (draws, steps, series)
    index: pd.Index  # the steps ahead
    # `against_naive` for the last `periods`, one step ahead; as "rolling", the same up to `steps`
    # ahead beside the value one `period` before, or False
    backtest: Mapping[str, Any] | str
    training: Training
    # (target, source): draws of the response, (draws, steps + 1)
    responses: Mapping[tuple[int, int], Array] = field(default_factory=dict)
    # by season, for each series offered it: name, prob, places, draws (draws, places), unit, ends
    seasons: Sequence[Sequence[Mapping[str, Any]]] = ()
    given: Sequence[str] = ()  # the series on whose future values the paths are conditioned
    floor: Array | float = -np.inf  # by series, the least forecast that is quoted
    cautions: Sequence[str] = ()
    notes: Sequence[str] = ()


def write_series_report(results: SeriesResults, path: str | os.PathLike[str]) -> None:
    """Write the page for ``results`` to ``path``."""
    names = [str(name) for name in results.history.columns]
    edges = [] if isinstance(results.edge_prob, str) else results.edges.to_dict("records")
    links, (arrows, lines) = results.links.to_dict("records"), np.zeros((2, len(names), len(names)))
    for edge in edges:
        arrows[edge["target"], edge["source"]] = edge["strength"] * edge["selected"]
        edge.update(target=names[edge["target"]], source=names[edge["source"]])
    for link in links:
        lines[link["first"], link["second"]] = link["partial_correlation"]
    lag_prob: Any = [] if isinstance(results.lag_prob, str) else results.lag_prob
    write_page(
        "series.html",
        path,
        r=results,
        series=names,
        edges=edges[:MOST_LISTED],
        n_edges=len(edges),
        selected=[edge for edge in edges if edge["selected"]],
        together=links,
        graph=(arrows, lines, names) if arrows.any() or lines.any() else None,
        plot_graph=plot_graph,
        most_drawn=MOST_DRAWN,
        most_listed=MOST_LISTED,
        likely_lags=[k for k, prob in enumerate(lag_prob, 1) if prob > LIKELY],
        forecasts=_forecasts(results, names),
        most_fans=MOST_FANS,
        ahead=_periods(results.index),
        span=_periods(results.history.index),
        plot_season=plot_season,
        quoted_level=QUOTED_LEVEL,
    )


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
        steps = np.maximum(results.paths[:, [0, -1]], results.floor)[..., column].T
        ends = [(np.median(step), *np.quantile(step, TAILS)) for step in steps]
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


def against_naive(
    names: Sequence[str], y: Array, forecasts: Array, naives: Sequence[Array], power: int
) -> dict[str, Any]:
    """Score forecasts of y by series, beside whichever of the naive ones did better there.

    `y` is (forecasts, series), with NaN for a gap, and `forecasts` stacks their centres and the
    ends of their ranges. Errors are mean absolute ones, or with a `power` of 2 root mean squares.
    """
    centre, lower, upper = forecasts
    y = np.where(np.isfinite(naives[0]), y, np.nan)
    errors = (pd.DataFrame(abs(forecast - y) ** power).mean() for forecast in (centre, *naives))
    error, *rivals = (mean ** (1 / power) for mean in errors)
    naive = np.min(rivals, axis=0)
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
