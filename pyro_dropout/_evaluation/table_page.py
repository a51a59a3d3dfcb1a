"""What a table estimator puts on its report."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from pyro_dropout._core.notices import held_back
from pyro_dropout._data.design import as_tensor
from pyro_dropout._data.scaling import dense
from pyro_dropout._encoding.columns import as_table
from pyro_dropout._encoding.encoding import ALWAYS, CLUSTER
from pyro_dropout._evaluation.refits import Refitter, refit
from pyro_dropout._evaluation.report.page import Training
from pyro_dropout._evaluation.report.table import MOST_LISTED, Choice, TableResults
from pyro_dropout._evaluation.table_curves import likely_shapes
from pyro_dropout._evaluation.table_draws import UserData, simulate
from pyro_dropout._regression import findings
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.member import Guided
from pyro_dropout._regression.structure.words import structure

LEVEL = 0.95
SIMULATIONS = 300
MOST_SIMULATED_ROWS = 3000


def page_results(
    fit: TableFit, data: UserData, refitter: Refitter, fdr: float, notes: Sequence[str]
) -> TableResults:
    groups, target = refitter.groups, fit.encoding.target
    if groups is not None and np.shape(groups) != data.weight.shape:
        raise ValueError(f"groups must be shaped {data.weight.shape}; got {np.shape(groups)}.")
    classes = None if target.classes is None else list(map(str, target.classes))
    rng = np.random.default_rng(refitter.seed)
    checked = _rows_to_check(data.weight, rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        simulated = simulate(fit, data, checked, SIMULATIONS, rng)["y"]
    title, is_time = target.likelihood.title, target.likelihood.outcome == "time"
    if fit.sizes is not None:
        title = f"{title.replace('linear ', '')} with curves"
    if fit.encoding.columns.changes:
        title = title.replace("proportional hazards", "hazards with effects that may change")
    if not fit.mixture.is_linear:
        widths = " and ".join(map(str, fit.lead.model.hidden_layer_sizes))
        title = f"neural network with {widths} hidden units"
    outcome = target.names[0] if len(target.names) == 1 else "outcome"
    added = structure(fit)
    if (added["part"] == "drift").any() and isinstance(refitter.cv, int) and groups is None:
        notes = [*notes, "Rows were held out at random, so the scores are not those of forecasts."]
    losses = [
        m.posterior.losses for m in fit.members if isinstance(m, Guided) and m.posterior.losses
    ]
    return TableResults(
        model=title,
        targets=target.names,
        classes=classes,
        n_rows=int(np.count_nonzero(data.weight)),
        keep_prob=pd.Series(fit.keep_prob, fit.encoding.columns.texts),
        selection=fit.refusal or _choice(fit, fdr),
        effects=_effects(fit, data, checked),
        effect_level=LEVEL,
        effect_unit=target.likelihood.effect.format(target=outcome, event=classes and classes[-1]),
        ratio=target.likelihood.ratio,
        **refit(fit, data, refitter, fdr)._asdict(),
        observed=data.outcomes[checked],
        simulated=simulated,
        training=Training(losses, fit.converged),
        counts=target.is_count,
        shapes=None if fit.sizes is None else _shapes(fit, data, checked),
        cautions=fit.cautions,
        added=added["reason"][~added["part"].isin(["curve", "pair"])].tolist(),
        spreads=findings.spreads(fit).to_dict("records"),
        n_events=int((data.outcomes[data.weight > 0] > 0).sum()) if is_time else None,
        notes=[*notes, *findings.notices(fit), *_per_row_notes(data, groups)],
    )


def _rows_to_check(weight: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All rows; or where they are many or weighted, an even sample in proportion to the weights."""
    size = min(round(weight.sum() ** 2 / (weight @ weight)), MOST_SIMULATED_ROWS)
    order = rng.permutation(len(weight))
    marks = (np.arange(size) + 0.5) * weight.sum() / size
    return np.sort(order[np.searchsorted(np.cumsum(weight[order]), marks)])


def _shapes(fit: TableFit, data: UserData, rows: np.ndarray) -> list[dict[str, Any]]:
    part, residuals = data.part(rows), None
    if fit.encoding.target.likelihood.link == "identity":
        residuals = data.outcomes[rows] - fit.mean(part.X, part.extra.get("offset"))
    return likely_shapes(fit, part.X, LEVEL, residuals)


def _choice(fit: TableFit, fdr: float) -> Choice:
    chosen = findings.selected(fit, fdr)
    kept = np.flatnonzero(np.isin(fit.encoding.input_mask, [ALWAYS, CLUSTER]))
    sets, is_dense = findings.sets(fit, LEVEL), findings.favours_dense(fit)
    top = findings.top_models(fit, 5).to_numpy() if fit.selection.sampled else ()
    texts = fit.encoding.columns.texts
    models = [{"names": [texts[j] for j in own], "probability": p} for own, p in top if p >= 0.02]
    return Choice(fdr, chosen.tolist(), LEVEL, sets, kept.tolist(), is_dense, models)


def _effects(fit: TableFit, data: UserData, checked: np.ndarray) -> pd.DataFrame | str:
    if not fit.mixture.is_linear:
        return "A network has no single effect for an input."
    if fit.refusal:
        return "This model gives no intervals for its effects."
    table, categories = findings.effects(fit, LEVEL), fit.encoding.columns.categories
    table["baseline"] = [str((categories.get(position) or [""])[0]) for position in table["input"]]
    used, size = fit.encoding.plain, fit.encoding.columns.terms.n_plain
    x, counted = (
        fit.encoding.design(fit.encoding.cells(data.X, fit.owner)),
        as_tensor(1.0 * (data.weight > 0)),
    )
    sums = x.transpose_times(counted[:, None]).numpy()[: len(used), 0]
    for span, share in used.categories:
        sums[span] -= share / (1 + share * len(sums[span])) * sums[span].sum()
    rows, deviation = np.zeros((2, size))
    rows[used.index] = sums * used.scaling.scale + float(counted.sum()) * used.scaling.centre
    deviation[used.index] = used.deviation
    places = table.pop("place").to_numpy()  # Among the terms' coefficients, laid end to end.
    moves = abs(fit.coefficients()[0] * deviation).T / fit.encoding.target.units.scale
    table["moves"] = moves.ravel()[places]
    table["rows"] = rows.round().astype(int)[places // moves.shape[1]]
    if moves.shape[1] == 1:
        table = _with_steps(fit, table, places, data.part(checked))
    table = table[fit.encoding.input_mask[table["input"]] != CLUSTER].copy()
    if "output" in table:
        table["term"] += " \N{RIGHTWARDS ARROW} " + table["output"].astype(str)
    return table


def _with_steps(fit: TableFit, table: pd.DataFrame, places: np.ndarray, part: Any) -> pd.DataFrame:
    """Make the typical change of a two-valued number its step, and give changes in points."""
    columns, target = fit.encoding.columns, fit.encoding.target
    shown = table.index[np.argsort(-fit.keep_prob[table["input"]], kind="stable")[:MOST_LISTED]]
    terms = columns.expand(columns.numbers(columns.align(as_table(part.X), fit.owner)))
    values = pd.DataFrame(dense(terms[:, places[shown]]), columns=shown)
    switches = shown[(values.nunique() == 2) & (table["kind"][shown] == "number")]
    table.loc[switches, "kind"] = "switch"
    table.loc[switches, "spread"] = (values.max() - values.min())[switches]
    if target.likelihood.ratio != "odds" or target.classes is None or len(target.classes) != 2:
        return table
    with held_back():
        log_odds = np.diff(fit.class_log_prob(part.X))
    own, slopes = table.loc[shown], fit.coefficients()[0][0, places[shown]]
    is_number = (own["kind"] == "number").to_numpy()
    # A level is set against its baseline, and a number moves by half of its step either way.
    present = ((values - values.min()) * slopes).T.groupby([own["input"], own["kind"]])
    start = log_odds - ~is_number * present.transform("sum").T.to_numpy()
    for name, end in {"points": "effect", "points_lower": "lower", "points_upper": "upper"}.items():
        step = (own[end] * own["spread"]).to_numpy()
        low = start - is_number * step / 2
        table.loc[shown, name] = 100 * (expit(low + step) - expit(low)).mean(0)
    return table


def _per_row_notes(data: UserData, groups: Any) -> list[str]:
    notes = {
        "Rows were weighted, in the fit and in the scores.": data.sample_weight,
        "Each row had an offset, or for counts an exposure; so had the naive guess.": data.offset,
        "The rows of a group were held out together.": groups,
    }
    return [note for note, given in notes.items() if given is not None]
