"""What a table estimator puts on its report."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._data.design import as_tensor
from pyro_dropout._encoding.encoding import ALWAYS, CLUSTER
from pyro_dropout._evaluation.refits import Refitter, refit
from pyro_dropout._evaluation.report.page import Training
from pyro_dropout._evaluation.report.table import Choice, TableResults
from pyro_dropout._evaluation.table_curves import likely_shapes
from pyro_dropout._evaluation.table_draws import UserData, simulate
from pyro_dropout._regression import findings
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.member import Guided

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
    if not fit.mixture.is_linear:
        widths = " and ".join(map(str, fit.lead.model.hidden_layer_sizes))
        title = f"neural network with {widths} hidden units"
    outcome = target.names[0] if len(target.names) == 1 else "outcome"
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
        effects=_effects(fit, data),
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


def _effects(fit: TableFit, data: UserData) -> pd.DataFrame | str:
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
    rows, deviation = np.zeros((2, size))
    rows[used.index] = sums * used.scaling.scale + float(counted.sum()) * used.scaling.centre
    deviation[used.index] = used.deviation
    places = table.pop("place").to_numpy()  # Among the terms' coefficients, laid end to end.
    moves = abs(fit.coefficients()[0] * deviation).T / fit.encoding.target.units.scale
    table["moves"] = moves.ravel()[places]
    table["rows"] = rows.round().astype(int)[places // moves.shape[1]]
    table = table[fit.encoding.input_mask[table["input"]] != CLUSTER].copy()
    if "output" in table:
        table["term"] += " \N{RIGHTWARDS ARROW} " + table["output"].astype(str)
    return table


def _per_row_notes(data: UserData, groups: Any) -> list[str]:
    notes = {
        "Rows were weighted, in the fit and in the scores.": data.sample_weight,
        "Each row had an offset, or for counts an exposure; so had the naive guess.": data.offset,
        "The rows of a group were held out together.": groups,
    }
    return [note for note, given in notes.items() if given is not None]
