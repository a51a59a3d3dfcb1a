"""What `fit` prints: the selection, the likeliest inputs' effects, and the near-copies."""

from typing import Any

import pandas as pd

from pyro_dropout._cli.messages import one_line
from pyro_dropout._core.words import count, listing, quote, short
from pyro_dropout._encoding.encoding import CLUSTER
from pyro_dropout._evaluation.table_curves import likely_shapes
from pyro_dropout._regression import findings as found
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.structure.words import structure
from pyro_dropout._treatment.effects import UNMEASURED, Effects

FEWEST_INPUTS = 5
MOST_LINES = 30
MOST_ROWS = 3000
MOST_SETS = 5
MOST_SHAPES = 10
WIDEST_NAME = 48


def findings(fit: TableFit, X: pd.DataFrame, fdr: float, always_keep: list[str]) -> str:
    n_inputs = int((fit.encoding.input_mask != CLUSTER).sum())
    size = f"{count(n_inputs, 'input')}, from {count(len(X), 'row')}"
    if fit.refusal:
        return f"Fitted {size}. {fit.refusal}"
    selected = set(found.names(fit, found.selected(fit, fdr)))
    opening = f"Selected none of {size}."
    if selected:
        rate = f"at a false discovery rate of {fdr:g}"
        rate = "with no promise of an error rate (see the warning)" if fit.cautions else rate
        opening = f"Selected {len(selected):,} (*) of {size}, {rate}."
    if always_keep:
        opening += f" Kept by request, and so not tested: {listing(always_keep)}."
    ratio, classes = fit.encoding.target.likelihood.ratio, fit.encoding.target.classes
    scale = f" on log-{ratio}" if ratio else ""
    scale += (
        f" of {quote(classes[1])}" if ratio and classes is not None and len(classes) == 2 else ""
    )
    summary, added = found.summary(fit, 0.95), structure(fit)
    parts = [opening, _table(summary[summary["effect"].notna()], selected, scale)]
    if len(reasons := added["reason"][~added["part"].isin(["curve", "pair"])]):
        parts.append("\n".join(["Added to the model:", *(f"  {one_line(own)}" for own in reasons)]))
    if shapes := likely_shapes(fit, X.iloc[:: -(-len(X) // MOST_ROWS)], 0.95):
        heading = "Curves and pairs, with their probabilities. Their effects above are averages."
        parts.append("\n".join([heading, *map(_shape, shapes[:MOST_SHAPES])]))
    sets = [found.names(fit, set_) for set_ in found.sets(fit, 0.95)["members"] if len(set_) > 1]
    if sets:
        lines = [f"  {listing(members, 6)}" for members in sets[:MOST_SETS]]
        more = [f"  and {count(len(sets) - MOST_SETS, 'more set')}"] * (len(sets) > MOST_SETS)
        heading = "One of each set matters, but they move together too closely to say which:"
        parts.append("\n".join([heading, *lines, *more]))
    return "\n\n".join(parts)


def treatment_findings(found: Effects) -> str:
    trial, unit = found.trial, 1 if found.trial.event is None else 100
    outcome = quote(trial.y.name)
    outcome = (
        outcome if unit == 1 else f"the chance that {outcome} is {quote(trial.event)}, in points"
    )
    cells = [["  level", "among", "effect", "95% interval", "rows"]]
    for own in found.effects:
        effect, lower, upper = (short(unit * end) for end in (own.effect, own.lower, own.upper))
        numbers = [effect, f"{lower} to {upper}"] if own.n else ["unknown", ""]
        names = (one_line(name)[:WIDEST_NAME] for name in (own.level, found.among(own)))
        cells.append([f"  {next(names)}", next(names), *numbers, f"{own.n:,}"])
    heading = (
        f"The effect of {quote(trial.arm.name)} on {outcome}, against {quote(found.reference)}:"
    )
    return "\n".join([heading, *_aligned(cells, 2), *map(one_line, found.notes), UNMEASURED])


def _aligned(cells: list[list[str]], n_texts: int) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = [str.ljust] * n_texts + [str.rjust] * (len(widths) - n_texts)
    return ["  ".join(f(c, w) for f, c, w in zip(sides, row, widths, strict=True)) for row in cells]


def _shape(shape: dict[str, Any]) -> str:
    names, words = [one_line(name)[:WIDEST_NAME] for name in shape["names"]], shape["words"]
    if len(names) == 2:
        states = (f"{name} is {one_line(own)}" for name, own in zip(names, words[0], strict=True))
        words = f"adds most where {' and '.join(states)}"
    output = f" -> {one_line(shape['output'])}" if shape["output"] else ""
    return f"  {shape['prob']:.2f}  {' * '.join(names)}{output}: {words}"


def _table(summary: pd.DataFrame, selected: set[str], scale: str) -> str:
    prob = summary["keep_prob"].groupby(level=0, sort=False).first()
    prob = prob.round(2).sort_values(ascending=False, kind="stable")
    rows = summary.loc[prob.index[: max(FEWEST_INPUTS, (prob >= 0.1).sum())]].head(MOST_LINES)
    cells = [["  input", "keep prob.", f"effect{scale}", "95% interval"]]
    for name, row in rows.iterrows():
        label = one_line(row.get("term", name))[:WIDEST_NAME]
        label += f" -> {one_line(row['class'])}" if "class" in row else ""
        effect, lower, upper = map(short, row[["effect", "lower", "upper"]])
        star = "*" if name in selected else " "
        cells.append([f"{star} {label}", f"{row['keep_prob']:.2f}", effect, f"{lower} to {upper}"])
    lines = _aligned(cells, 1)
    if hidden := len(summary) - len(rows):
        lines.append(f"  and {count(hidden, 'more row')}; --summary writes them all")
    return "\n".join(lines)
