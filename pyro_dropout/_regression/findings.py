"""What the fit of a table says about its inputs, which go by position unless said otherwise."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pyro_dropout._core.checks import check_count, check_fraction
from pyro_dropout._core.notices import warn
from pyro_dropout._core.words import listing
from pyro_dropout._encoding.encoding import ALWAYS, CLUSTER, NEVER
from pyro_dropout._encoding.groupings import Grouping
from pyro_dropout._encoding.roles import Roles
from pyro_dropout._gaussian.findings import chance, control_fdr, credible_sets, likeliest
from pyro_dropout._gaussian.sampled import Sampled
from pyro_dropout._gaussian.screen import screening_notice
from pyro_dropout._regression.curves.reading import curve_prob
from pyro_dropout._regression.fitted import TableFit

#: With no signal at all, the dense fit gets a little over half of the weight.
HIGH_DENSE_WEIGHT = 0.7

#: An uncertain effect this large, in log-odds for a typical change, is bounded by no row.
SEPARATING = 4.0

#: With fewer draws that keep a category, its weights are taken to be independent.
_FEWEST_DRAWS = 100


def selected(fit: TableFit, fdr: float) -> np.ndarray:
    """Return the inputs under the masks that are chosen at this rate, and those always kept."""
    _require_evidence(fit, "fdr", fdr)
    chosen = np.zeros_like(fit.selection.keep_prob)
    chosen[control_fdr(fit.selection.keep_prob, fdr)] = 1
    return np.flatnonzero(fit.encoding.by_input(chosen) * (fit.encoding.input_mask != CLUSTER))


def select(fit: TableFit, fdr: float) -> list[Any]:
    """Return the names of the `selected`, with a warning where they would mislead."""
    positions = selected(fit, fdr)
    warn(dense_notice(fit))
    if (fit.encoding.input_mask[positions] == ALWAYS).all() and len(sets(fit, 0.95)):
        warn(
            "No single input stands out, because correlated ones share their probability. "
            "See credible_sets() for groups of which one matters."
        )
    return names(fit, positions)


def sets(fit: TableFit, level: float) -> pd.DataFrame:
    """Return the credible sets: their members, coverage and purity."""
    _require_evidence(fit, "level", level)
    return credible_sets(fit.selection.signals, level, fit.encoding.inputs_under)


def top_models(fit: TableFit, count: int) -> pd.DataFrame:
    """Return the likeliest values of all masks: the inputs that they keep, and their chance."""
    check_count("count", count)
    always = np.flatnonzero(fit.encoding.input_mask == ALWAYS).tolist()
    rows = [
        (sorted({*always, *fit.encoding.inputs_under(masks)}), prob)
        for masks, prob in likeliest(_sampled(fit), count)
    ]
    return pd.DataFrame(rows, columns=["members", "probability"])


def probability(fit: TableFit, any_of: Any, all_of: Any) -> float:
    """Return the chance that one at least of `any_of` matters, and each of `all_of` does."""
    sampled, encoding = _sampled(fit), fit.encoding
    if any_of is None and all_of is None:
        raise ValueError("prob needs any_of, all_of or both: lists of inputs.")
    clauses = [] if all_of is None else [[one] for one in _positions(fit, "all_of", all_of)]
    clauses += [] if any_of is None else [_positions(fit, "any_of", any_of)]
    unmet = [
        inputs for inputs in clauses if {ALWAYS, CLUSTER}.isdisjoint(encoding.input_mask[inputs])
    ]
    return chance(sampled, [encoding.masks_over(inputs) for inputs in unmet])


def _positions(fit: TableFit, name: str, given: Any) -> list[int]:
    if not (positions := Roles(fit.encoding.columns).positions(name, given)):
        raise ValueError(f"{name} is empty.")
    return positions


def _sampled(fit: TableFit) -> Sampled:
    if fit.sampled_inputs is None:
        raise ValueError(fit.refusal or fit.lacks)
    return fit.sampled_inputs


def effects(fit: TableFit, level: float) -> pd.DataFrame:
    """Return a linear fit's row for each term and output. `spread` is a typical change."""
    encoding, selection = fit.encoding, fit.selection
    terms, plain = encoding.columns.terms, slice(encoding.columns.terms.n_plain)
    kinds = terms.kinds()[plain]
    effect = encoding.slopes(selection.effect)
    margin = ndtri((1 + level) / 2) * encoding.in_units(_contrast_scale(fit))
    spread = np.zeros(len(effect))
    spread[encoding.plain.index] = encoding.plain.deviation
    size = effect.shape[1]
    table = {
        "input": terms.input[plain].repeat(size),
        "term": np.array(encoding.columns.term_names(), dtype=object).repeat(size),
        "output": np.tile(encoding.target.outputs, len(effect)),
        "effect": effect.ravel(),
        "lower": (effect - margin).ravel(),
        "upper": (effect + margin).ravel(),
        "spread": np.where(kinds == "number", spread, 1.0).repeat(size),
        "kind": kinds.repeat(size),
        "place": np.arange(effect.size),
    }
    frame = pd.DataFrame(table).drop(columns=["output"] if size == 1 else [])
    return frame.sort_values("input", kind="stable", ignore_index=True)


def _contrast_scale(fit: TableFit) -> np.ndarray:
    """Return `effect_scale`, with a category's levels set against its baseline."""
    scale, sampled = fit.selection.effect_scale.copy(), fit.selection.sampled
    for span, share in fit.encoding.plain.categories:
        rng, own = np.random.default_rng(0), scale[span]
        draws = sampled.reported(np.r_[span], rng) if sampled else np.zeros((0, *own.shape))
        if len(draws := draws[draws.any((1, 2))]) < _FEWEST_DRAWS:
            own[:] = ((1 + 2 * share) * own**2 + share**2 * (own**2).sum(0)) ** 0.5
        else:
            own *= (draws + share * draws.sum(1, keepdims=True)).std(0) / draws.std(0)
    return scale


def summary(fit: TableFit, level: float) -> pd.DataFrame:
    check_fraction("level", level)
    columns, target = fit.encoding.columns, fit.encoding.target
    table = pd.DataFrame({"input": np.arange(columns.size)})
    if fit.mixture.is_linear:
        table = effects(fit, level).drop(columns=["spread", "kind", "place"])
        table = _with_spreads(fit, table) if fit.random else table
        if not (columns.categories or table["term"].nunique() > len(set(columns.texts))):
            del table["term"]
        table = table.rename(columns={"output": target.axis})
        if ratio := target.likelihood.ratio:
            with np.errstate(over="ignore"):
                ratios = np.exp(table[["effect", "lower", "upper"]].to_numpy())
            table[[f"{ratio}_ratio{end}" for end in ("", "_lower", "_upper")]] = ratios
    inputs, notes = table.pop("input").to_numpy(), _notes(fit)
    ends = table.filter(regex="^(effect|lower|upper)$|_ratio").columns
    table.loc[fit.encoding.input_mask[inputs] == CLUSTER, ends] = np.nan
    for position in np.flatnonzero(fit.encoding.input_mask == NEVER).tolist():
        notes.setdefault(position, "Constant, so it gets no effect.")
    for position in np.flatnonzero(fit.encoding.input_mask == ALWAYS).tolist():
        notes[position] = f"Always kept. {notes.get(position, '')}".strip()
    place = table.columns.get_loc("effect") if "effect" in table else 0
    table.insert(place, "keep_prob", fit.keep_prob[inputs])
    if columns.shapes is not None:
        table.insert(place + 1, "curve_prob", curve_prob(fit)[inputs])
    if fit.sampled_inputs is not None:
        errors = np.append(fit.sampled_inputs.keep_prob_se, [0, 0, 0])  # For the codes.
        table["keep_prob_se"] = errors[fit.encoding.input_mask[inputs]]
    table["note"] = [notes.get(position, "") for position in inputs.tolist()]
    table.index = pd.Index(names(fit, inputs), name="input", tupleize_cols=False)
    warn(dense_notice(fit))
    return table


def spreads(fit: TableFit) -> pd.DataFrame:
    """Return the standard deviation among clusters of each random effect, for each output."""
    encoding, rows = fit.encoding, []
    for grouping, among in zip(
        encoding.shared, fit.random.covariance if fit.random else (), strict=True
    ):
        if not isinstance(grouping, Grouping):
            continue
        name, texts = grouping.name(encoding.columns), encoding.columns.texts
        sizes = among.diagonal(0, 1, 2).T ** 0.5 / np.append(1, grouping.scaling.scale)[:, None]
        for slope, own in zip(
            [None, *grouping.slopes], sizes * encoding.target.units.scale, strict=True
        ):
            term = name if slope is None else f"{texts[slope]} | {name}"
            pairs = zip(encoding.target.outputs, own, strict=True)
            rows += [(grouping.inputs[-1], term, output, size) for output, size in pairs]
    table = pd.DataFrame(rows, columns=["input", "term", "output", "spread"])
    return table.drop(columns=["output"] * (encoding.target.likelihood.n_outputs == 1))


def _with_spreads(fit: TableFit, table: pd.DataFrame) -> pd.DataFrame:
    if not len(random := spreads(fit)):
        return table
    named = random["input"][fit.encoding.input_mask[random["input"]] == CLUSTER]
    table = pd.concat([table[~table["input"].isin(named)], random])
    return table.sort_values("input", kind="stable", ignore_index=True)


def notices(fit: TableFit) -> list[str]:
    """Return what was done to the data."""
    columns, notes = fit.encoding.columns, _notes(fit)
    texts = [f"{columns.names[position]}: {text}" for position, text in sorted(notes.items())]
    never = np.flatnonzero(fit.encoding.input_mask == NEVER).tolist()
    if constant := names(fit, [position for position in never if position not in notes]):
        texts.append(f"Constant, and so given no effect: {listing(constant, 10, str)}.")
    sampled = fit.selection.sampled
    count = fit.encoding.n_masks
    if sampled and (text := screening_notice(int((sampled.masks < count).sum()), count)):
        texts.append(text)
    return [*texts, *(notice.text for notice in columns.notices.all if notice.about is None)]


def _notes(fit: TableFit) -> dict[int, str]:
    encoding, notes = fit.encoding, fit.encoding.columns.notices.by_input()
    for own in encoding.shared:
        if isinstance(own, Grouping):
            text, position = f"Random effects for {own.count:,} clusters.", own.inputs[-1]
            if nameless := own.count - len(own.levels):
                text += (
                    f" Missing in {nameless:,} of the rows: each counts as a cluster of its own."
                )
            if text not in (before := notes.get(position, "")):
                notes[position] = f"{before} {text}".strip()
    if fit.shift is not None and encoding.target.likelihood.ratio and len(encoding.used):
        is_huge = abs(fit.selection.effect).max(1) > SEPARATING
        is_huge &= (fit.selection.effect_scale.max(1) > 1) & (encoding.groups == ALWAYS)
        for position in set(encoding.columns.terms.input[encoding.used.index[is_huge]].tolist()):
            text = "It may separate the outcome, so that the prior sets its effect's size."
            notes[position] = f"{notes.get(position, '')} {text}".strip()
    return notes


def names(fit: TableFit, positions: Any) -> list[Any]:
    every = fit.encoding.columns.names
    return [every[position] for position in positions]


def favours_dense(fit: TableFit) -> bool:
    return fit.dense_weight > HIGH_DENSE_WEIGHT and any(fit.selection.keep_prob < 0.5)


def dense_notice(fit: TableFit) -> str | None:
    if not favours_dense(fit):
        return None
    return (
        f"The evidence favours many small effects (dense_weight_ is {fit.dense_weight:.2f}), "
        "so inputs with a low keep probability may still help to predict."
    )


def _require_evidence(fit: TableFit, name: str, share: float) -> None:
    if fit.refusal:
        raise ValueError(fit.refusal)
    check_fraction(name, share)
