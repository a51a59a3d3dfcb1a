"""What a table estimator puts on its report."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._estimators.encoding import ALWAYS
from pyro_dropout._estimators.reporting_draws import Rows, input_names, simulate
from pyro_dropout._estimators.reporting_refits import refit
from pyro_dropout._evaluation.report import Selection, TableResults, Training

LEVEL = 0.95
SIMULATIONS = 300
MOST_SIMULATED_ROWS = 3000

#: By likelihood: the model's name, what an effect changes, and the name of its exponential.
_WORDS = {
    "normal": ("linear regression", "{target}", None),
    "student_t": ("outlier-resistant linear regression", "{target}", None),
    "poisson": ("Poisson regression", "the logarithm of the expected {target}", "rate ratio"),
    "negative_binomial": (
        "negative binomial regression",
        "the logarithm of the expected {target}",
        "rate ratio",
    ),
    "bernoulli": ("logistic regression", "the log-odds of {target} = {event}", "odds ratio"),
    "categorical": (
        "multinomial logistic regression",
        "the log-odds of a class against the average class",
        "odds ratio",
    ),
}


def page_results(
    fitted: Any, data: Rows, cv: Any, groups: Any, fdr: float, notes: Sequence[str]
) -> TableResults:
    target, names = fitted._encoding.target, input_names(fitted)
    classes = None if target.classes is None else list(map(str, target.classes))
    rng = np.random.default_rng(fitted._seed())
    checked = _rows_to_check(data.weight, rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        simulated = simulate(fitted, data, checked, SIMULATIONS, rng)["y"]

    def selected(model: Any) -> np.ndarray:
        return np.isin(np.arange(len(names)), model._selected(fdr))

    model, unit, ratio = _WORDS[target.likelihood]
    if not fitted._mixture.is_linear:
        widths = " and ".join(map(str, fitted.model_.hidden_layer_sizes))
        model = f"neural network with {widths} hidden units"
    outcome = target.names[0] if len(target.names) == 1 else "outcome"
    return TableResults(
        model=model,
        targets=target.names,
        classes=classes,
        n_rows=int(np.count_nonzero(data.weight)),
        keep_prob=pd.Series(fitted.keep_prob_, names),
        selection=fitted._refusal or _selection(fitted, fdr),
        effects=_effects(fitted),
        effect_level=LEVEL,
        effect_unit=unit.format(target=outcome, event=classes and classes[-1]),
        ratio=ratio,
        **refit(fitted, data, cv, groups, None if fitted._refusal else selected)._asdict(),
        observed=data.outcomes[checked],
        simulated=simulated,
        training=Training(
            [m.posterior.losses for m in fitted._mixture.members if len(m.posterior.losses)],
            fitted.converged_,
        ),
        counts=target.is_count,
        notes=[*notes, *fitted.notices_, *_per_row_notes(data, groups)],
    )


def _rows_to_check(weight: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All rows; or where they are many or weighted, an even sample in proportion to the weights."""
    size = min(round(weight.sum() ** 2 / (weight @ weight)), MOST_SIMULATED_ROWS)
    order = rng.permutation(len(weight))
    marks = (np.arange(size) + 0.5) * weight.sum() / size
    return np.sort(order[np.searchsorted(np.cumsum(weight[order]), marks)])


def _selection(fitted: Any, fdr: float) -> Selection:
    return Selection(
        fdr=fdr,
        selected=fitted._selected(fdr).tolist(),
        level=LEVEL,
        credible_sets=fitted._sets_table(LEVEL),
        always_kept=np.flatnonzero(fitted._encoding.input_mask == ALWAYS).tolist(),
        dense=fitted._favours_dense(),
    )


def _effects(fitted: Any) -> pd.DataFrame | str:
    try:
        table = fitted._effects(LEVEL)
    except ValueError as error:
        return str(error)
    if fitted._refusal:
        return "This model gives no intervals for its effects."
    columns, inputs = fitted.columns_, table["input"]
    is_flag = table["term"].isin(
        fitted.term_names_[len(columns.term_input) - len(columns.flagged) :]
    )
    baselines = {
        position: str(levels[0]) for position, levels in columns.categories.items() if levels
    }
    table["kind"] = np.select([is_flag, inputs.isin(baselines)], ["flag", "level"], "number")
    table["baseline"] = [baselines.get(position, "") for position in inputs]
    if "output" in table:
        table["term"] += " \N{RIGHTWARDS ARROW} " + table["output"].astype(str)
    return table


def _per_row_notes(data: Rows, groups: Any) -> list[str]:
    notes = {
        "Rows were weighted, in the fit and in the scores.": data.sample_weight,
        "Each row had an offset, or for counts an exposure; so had the naive guess.": data.offset,
        "The rows of a group were held out together.": groups,
    }
    return [note for note, given in notes.items() if given is not None]
