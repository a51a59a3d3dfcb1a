"""The report on a classifier or a regressor."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._evaluation.report import scores
from pyro_dropout._evaluation.report.page import Training, write_page
from pyro_dropout._evaluation.report.scores import (
    Array,
    ClassForecasts,
    SurvivalForecasts,
    ValueForecasts,
)
from pyro_dropout.plots._treatment import plot_overlap

MOST_TARGETS = 6
MOST_LISTED = 500
MOST_PLOTTED = 15


@dataclass(frozen=True)
class Choice:
    """What `select` and `credible_sets` found, with inputs given by position."""

    fdr: float
    selected: Sequence[int]
    level: float
    credible_sets: pd.DataFrame  # members, coverage, purity
    always_kept: Sequence[int] = ()
    dense: bool = False  # the evidence favours many small effects
    models: Sequence[Mapping[str, Any]] = ()  # the likeliest: names, probability


@dataclass(frozen=True)
class TableResults:
    """Everything on the page. A part that could not be had is a string that says why."""

    model: str
    targets: Sequence[str]
    classes: Sequence[str] | None
    n_rows: int
    keep_prob: pd.Series  # by input name
    selection: Choice | str
    # input (a position), term, effect, lower, upper, spread (the size of a typical change),
    # kind ("number", "switch" if it has two values, "level" or "flag"), baseline (what a level is
    # compared with), rows (that have a level or a flag), moves (the standard deviation that the
    # term gives to predictions), and for yes/no points, points_lower and points_upper
    effects: pd.DataFrame | str
    effect_level: float
    effect_unit: str
    ratio: str | None  # what exp(effect) multiplies, where that has a name
    held_out: ClassForecasts | SurvivalForecasts | Sequence[ValueForecasts] | str  # for each target
    folds: int
    fold_keep_prob: Array | None  # (folds, inputs)
    fold_selected: Array | None  # (folds, inputs), boolean
    observed: Array  # (rows, targets)
    simulated: Array  # (draws, rows, targets)
    training: Training
    counts: bool = False
    notes: Sequence[str] = ()
    shapes: Sequence[Mapping[str, Any]] | None = None  # see `likely_shapes`; None in a linear model
    spreads: Sequence[Mapping[str, Any]] = ()  # of random effects: term, spread and any output
    added: Sequence[str] = ()  # why each part of the model but its shapes was added
    n_events: int | None = None  # where the outcome is a censored time
    cautions: Sequence[str] = ()  # the warnings about the fit
    treatment: Any = None  # its `Effects`


def write_table_report(results: TableResults, path: str | os.PathLike[str]) -> None:
    """Write the page for ``results`` to ``path``."""
    inputs = _inputs(results)
    write_page(
        "table.html",
        path,
        r=results,
        inputs=inputs.head(MOST_LISTED).to_dict("records"),
        chosen=inputs[inputs["selected"] & ~inputs["always_kept"]].to_dict("records"),
        sets=_credible_sets(results, inputs),
        effects=_effects(results, inputs),
        clear=_clear_effects(results, inputs),
        kept=_kept_effects(results, inputs),
        plot_overlap=plot_overlap,
        curves=[shape for shape in results.shapes or () if len(shape["inputs"]) == 1],
        pairs=[shape for shape in results.shapes or () if len(shape["inputs"]) == 2],
        outcomes=_outcomes(results) if results.n_events is None else [],
        survival=isinstance(held := results.held_out, SurvivalForecasts)
        and scores.score_survival(held),
        levels=scores.LEVELS,
        quoted_level=scores.QUOTED_LEVEL,
    )


def _inputs(results: TableResults) -> pd.DataFrame:
    """A row for each input, by position, with the findings that move predictions most first."""
    table = pd.DataFrame({"name": results.keep_prob.index, "prob": results.keep_prob.to_numpy()})
    selection = None if isinstance(results.selection, str) else results.selection
    table["selected"] = table.index.isin(selection.selected if selection else [])
    table["always_kept"] = table.index.isin(selection.always_kept if selection else [])
    table["times"] = None if results.fold_selected is None else results.fold_selected.sum(0)
    table["strength"] = 0.0
    if not isinstance(results.effects, str):
        terms = results.effects.set_index("input")
        strength = (terms["moves"] ** 2).groupby("input").sum() ** 0.5
        table["strength"] = strength.reindex(table.index, fill_value=0.0)
    for shape in results.shapes or ():
        own = list(shape["inputs"])
        table.loc[own, "strength"] = np.maximum(table["strength"][own], shape["moves"])
    order = np.lexsort((-table["strength"], -table["prob"].round(2).mask(table["selected"], 2)))
    return table.iloc[order]


def _credible_sets(results: TableResults, inputs: pd.DataFrame) -> list[dict[str, Any]]:
    if isinstance(results.selection, str):
        return []
    prob, selected = results.keep_prob, set(results.selection.selected)
    rows = results.selection.credible_sets.to_dict("records")
    rows.sort(key=lambda row: -inputs["strength"].loc[list(row["members"])].sum())
    return [
        {
            **row,
            "names": list(prob.iloc[list(row["members"])].sort_values(ascending=False).index),
            "unresolved": len(row["members"]) > 1 and selected.isdisjoint(row["members"]),
        }
        for row in rows
    ]


def _effects(results: TableResults, inputs: pd.DataFrame) -> dict[str, Any] | None:
    """The effects of the inputs that may matter, or failing any, of the likeliest few."""
    if isinstance(results.effects, str):
        return None
    worthy = inputs[inputs["selected"] | inputs["always_kept"] | (inputs["prob"] >= 0.2)]
    shown = worthy if len(worthy) else inputs.head(5)
    terms = results.effects.set_index("input")
    terms = terms.loc[shown.index[shown.index.isin(terms.index)]]
    terms = terms.sort_values("moves", ascending=False, kind="stable").head(MOST_LISTED)
    terms = terms.assign(prob=inputs["prob"].loc[terms.index].to_numpy())
    ends = ["effect", "lower", "upper"]
    plotted = terms.head(MOST_PLOTTED)
    return {
        "rows": _with_ratios(terms).to_dict("records"),
        "names": list(plotted["term"]),
        "scaled": [(plotted[end] * plotted["spread"]).to_numpy() for end in ends],
    }


def _clear_effects(results: TableResults, inputs: pd.DataFrame) -> list[dict[str, Any]]:
    """Selected effects of a clear sign, by how they move predictions, for one outcome."""
    if isinstance(results.effects, str) or "output" in results.effects:
        return []
    terms = _with_ratios(results.effects)
    clear = (terms["lower"] > 0) | (terms["upper"] < 0)
    terms = terms[clear & terms["input"].isin(inputs.index[inputs["selected"]])]
    bent = [shape["inputs"][0] for shape in results.shapes or () if len(shape["inputs"]) == 1]
    terms = terms[~terms["input"].isin(bent)]
    terms = terms[terms["kind"] != "flag"].sort_values("moves", ascending=False)
    return terms.to_dict("records")


def _kept_effects(results: TableResults, inputs: pd.DataFrame) -> list[dict[str, Any]]:
    """Those of the inputs that are always kept, but for a treatment, which has its own."""
    if isinstance(results.effects, str):
        return []
    kept = inputs[inputs["always_kept"]]
    kept = (
        kept[kept["name"] != str(results.treatment.trial.arm.name)] if results.treatment else kept
    )
    terms = results.effects[results.effects["input"].isin(kept.index)]
    return _with_ratios(terms[terms["kind"] != "flag"]).to_dict("records")


def _with_ratios(terms: pd.DataFrame) -> pd.DataFrame:
    """Ratios are for a typical change: for one unit of a small fraction they would be absurd."""
    typical = terms[["effect", "lower", "upper"]].to_numpy() * terms[["spread"]].to_numpy()
    ratio, lower, upper = np.exp(typical.clip(-700, 700)).T
    return terms.assign(typical=typical[:, 0], ratio=ratio, ratio_lower=lower, ratio_upper=upper)


def _outcomes(results: TableResults) -> list[dict[str, Any]]:
    """Scores and predictive checks for each target."""
    outcomes = []
    for column, name in enumerate(results.targets[:MOST_TARGETS]):
        y, draws = results.observed[:, column], results.simulated[..., column]
        score = None
        if isinstance(results.held_out, ClassForecasts):
            score = scores.score_classes(results.held_out)
        elif not isinstance(results.held_out, (str, SurvivalForecasts)):
            score = scores.score_values(results.held_out[column])
        checks = [] if results.classes else scores.check_statistics(y, draws)
        outcomes.append({"name": name, "score": score, "y": y, "draws": draws, "checks": checks})
    return outcomes
