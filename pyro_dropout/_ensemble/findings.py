"""What the fit of a table says about its inputs, which go by position unless said otherwise."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pyro_dropout._core.checks import check_fraction
from pyro_dropout._core.notices import warn
from pyro_dropout._core.words import listing
from pyro_dropout._ensemble.fitted import TableFit
from pyro_dropout._selection import control_fdr
from pyro_dropout._tables.encoding import ALWAYS, NEVER

#: With no signal at all, the dense fit gets a little over half of the weight.
HIGH_DENSE_WEIGHT = 0.7


def selected(fit: TableFit, fdr: float) -> np.ndarray:
    """Return the inputs under the masks that are chosen at this rate, and those always kept."""
    _require_evidence(fit, "fdr", fdr)
    chosen = np.zeros_like(fit.selection.keep_prob)
    chosen[control_fdr(fit.selection.keep_prob, fdr)] = 1
    return np.flatnonzero(fit.encoding.by_input(chosen))


def select(fit: TableFit, fdr: float) -> list[Any]:
    """Return the names of the `selected`, with a warning where they would mislead."""
    positions = selected(fit, fdr)
    _warn_if_dense(fit)
    if (fit.encoding.input_mask[positions] == ALWAYS).all() and len(sets(fit, 0.95)):
        warn(
            "No single input stands out, because correlated ones share their probability. "
            "See credible_sets() for groups of which one matters."
        )
    return names(fit, positions)


def sets(fit: TableFit, level: float) -> pd.DataFrame:
    """Return the credible sets: their members, coverage and purity."""
    _require_evidence(fit, "level", level)
    sizes = ((signal, signal.set_size(level)) for signal in fit.selection.signals)
    found = [(s.masks[:n], min(s.prob[:n].sum(), 1), s.purity[n - 1]) for s, n in sizes if n]
    found.sort(key=lambda one: (-round(one[1], 2), len(one[0]), one[0].min()))
    masks = fit.encoding.input_mask
    inputs = pd.Series(masks).groupby(masks).indices | fit.encoding.block_inputs if found else {}
    rows = [
        (pd.unique(np.concatenate([inputs[mask] for mask in masks])).tolist(), coverage, purity)
        for masks, coverage, purity in found
    ]
    table = pd.DataFrame(rows, columns=["members", "coverage", "purity"])
    return table.astype({"coverage": float, "purity": float})


def effects(fit: TableFit, level: float) -> pd.DataFrame:
    """Return a linear fit's row for each term and output. `spread` is a typical change."""
    encoding, selection = fit.encoding, fit.selection
    terms, target, kinds = encoding.columns.terms, encoding.target, encoding.columns.terms.kinds()
    effect = encoding.slopes(selection.effect)
    margin = ndtri((1 + level) / 2) * encoding.slopes(selection.effect_scale)
    spread = np.zeros(len(effect))
    spread[encoding.used.index] = encoding.used.deviation
    size = effect.shape[1]
    outputs = target.names if target.classes is None else target.classes[-size:]
    table = {
        "input": terms.input.repeat(size),
        "term": np.array(encoding.columns.term_names(), dtype=object).repeat(size),
        "output": np.tile(outputs, len(effect)),
        "effect": effect.ravel(),
        "lower": (effect - margin).ravel(),
        "upper": (effect + margin).ravel(),
        "spread": np.where(kinds == "number", spread, 1.0).repeat(size),
        "kind": kinds.repeat(size),
    }
    frame = pd.DataFrame(table).drop(columns=["output"] if size == 1 else [])
    return frame.sort_values("input", kind="stable", ignore_index=True)


def summary(fit: TableFit, level: float) -> pd.DataFrame:
    check_fraction("level", level)
    columns, target = fit.encoding.columns, fit.encoding.target
    table = pd.DataFrame({"input": np.arange(columns.size)})
    if fit.mixture.is_linear:
        table = effects(fit, level).drop(columns=["spread", "kind"])
        if len(columns.terms) == columns.size and not columns.categories:
            del table["term"]
        table = table.rename(columns={"output": "target" if target.classes is None else "class"})
        if ratio := target.likelihood.ratio:
            with np.errstate(over="ignore"):
                ratios = np.exp(table[["effect", "lower", "upper"]].to_numpy())
            table[[f"{ratio}_ratio{end}" for end in ("", "_lower", "_upper")]] = ratios
    inputs, notes = table.pop("input").to_numpy(), columns.notices.by_input()
    for position in np.flatnonzero(fit.encoding.input_mask == NEVER).tolist():
        notes.setdefault(position, "Constant, so it gets no effect.")
    for position in np.flatnonzero(fit.encoding.input_mask == ALWAYS).tolist():
        notes[position] = f"Always kept. {notes.get(position, '')}".strip()
    place = table.columns.get_loc("effect") if "effect" in table else 0
    table.insert(place, "keep_prob", fit.keep_prob[inputs])
    table["note"] = [notes.get(position, "") for position in inputs.tolist()]
    table.index = pd.Index(names(fit, inputs), name="input", tupleize_cols=False)
    _warn_if_dense(fit)
    return table


def notices(fit: TableFit) -> list[str]:
    """Return what was done to the data."""
    columns, notes = fit.encoding.columns, fit.encoding.columns.notices.by_input()
    texts = [f"{columns.names[position]}: {text}" for position, text in sorted(notes.items())]
    never = np.flatnonzero(fit.encoding.input_mask == NEVER).tolist()
    if constant := names(fit, [position for position in never if position not in notes]):
        texts.append(f"Constant, and so given no effect: {listing(constant, 10, str)}.")
    return texts


def names(fit: TableFit, positions: Any) -> list[Any]:
    every = fit.encoding.columns.names
    return [every[position] for position in positions]


def favours_dense(fit: TableFit) -> bool:
    return fit.dense_weight > HIGH_DENSE_WEIGHT and any(fit.selection.keep_prob < 0.5)


def _warn_if_dense(fit: TableFit) -> None:
    if favours_dense(fit):
        warn(
            f"The evidence favours many small effects (dense_weight_ is {fit.dense_weight:.2f}), "
            "so inputs with a low keep probability may still help to predict."
        )


def _require_evidence(fit: TableFit, name: str, share: float) -> None:
    if fit.refusal:
        raise ValueError(fit.refusal)
    check_fraction(name, share)
