"""What `fit` prints: the selection, the likeliest inputs' effects, and the near-copies."""

from typing import Any

import pandas as pd

from pyro_dropout._cli.messages import one_line
from pyro_dropout._core.words import count, listing, quote
from pyro_dropout._encoding.encoding import CLUSTER
from pyro_dropout._evaluation.table_curves import likely_shapes
from pyro_dropout._regression import findings as found
from pyro_dropout._regression.fitted import TableFit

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
    summary, spreads = found.summary(fit, 0.95), found.spreads(fit)
    parts = [opening, _table(summary[summary["effect"].notna()], selected, scale)]
    if len(spreads):
        sizes = spreads.groupby("term", sort=False)["spread"].mean().items()
        listed = ", ".join(f"{one_line(term)} {_number(size)}" for term, size in sizes)
        parts.append(f"Spread between clusters: {listed}.")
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
        effect, lower, upper = map(_number, row[["effect", "lower", "upper"]])
        star = "*" if name in selected else " "
        cells.append([f"{star} {label}", f"{row['keep_prob']:.2f}", effect, f"{lower} to {upper}"])
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells]
    if hidden := len(summary) - len(rows):
        lines.append(f"  and {count(hidden, 'more row')}; --summary writes them all")
    return "\n".join(lines)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"
