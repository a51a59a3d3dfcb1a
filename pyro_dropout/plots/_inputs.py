"""Which inputs matter, by how much, and how firmly."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from pyro_dropout.plots._canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Floats,
    axes,
    floats,
    highest,
    label,
    label_rows,
    labels,
    probabilities,
)

MOST_BARS = 30
MOST_CALLOUTS = 8


def plot_keep_prob(
    keep_prob: ArrayLike | Mapping[str, Any],
    *,
    names: Iterable[object] | None = None,
    top: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot keep probabilities: sorted bars for up to 30 inputs, else a stem at each position.

    Parameters
    ----------
    keep_prob : array or Series, shape (inputs,), or a dict of those by layer
        A dict gives a row for each layer, with its inputs sorted along it.
    names : sequence, optional
        By default a Series' index or a dict's keys, or else positions.
    top : int, optional
        Draw sorted bars of this many of the likeliest inputs, however many there are.
    ax : Axes, optional

    Examples
    --------
    >>> ax = plot_keep_prob([0.1, 0.99, 0.6], names=["age", "dose", "weight"])
    >>> [tick.get_text() for tick in ax.get_yticklabels()]
    ['dose', 'weight', 'age']
    """
    if isinstance(keep_prob, Mapping):
        if top is not None or not keep_prob:
            raise ValueError("keep_prob by layer must have a layer, and takes no top")
        texts = labels(keep_prob if names is None else names, None, len(keep_prob))
        return _layers(axes(ax, rows=2 * len(texts)), keep_prob.values(), texts)
    prob = probabilities(keep_prob, "keep_prob", ("inputs",))
    texts = labels(names, getattr(keep_prob, "index", None), len(prob))
    if top is None and len(prob) > MOST_BARS:
        return _stems(axes(ax), prob, texts)
    order = highest(prob, MOST_BARS if top is None else top)
    ax = axes(ax, rows=len(order))
    ax.barh(range(len(order)), prob[order], 0.7, color=_colours(prob[order]))
    label_rows(ax, [texts[i] for i in order])
    ax.set(xlim=(0, 1), xlabel="Keep probability")
    return ax


def _colours(prob: Floats) -> list[str]:
    return [BLUE if likely else GREY for likely in prob > 0.5]


def _layers(ax: Axes, layers: Iterable[Any], texts: list[str]) -> Axes:
    for row, values in enumerate(layers):
        values = values.detach().cpu() if hasattr(values, "detach") else values
        prob = np.sort(probabilities(values, "keep_prob", ("inputs",)))[::-1]
        edges, foot = np.linspace(0, 1, len(prob) + 1), row + 0.4
        ax.barh(row, 1, 0.8, color=GREY, alpha=0.25)
        ax.stairs(foot - 0.8 * prob, edges, baseline=foot, fill=True, color=BLUE)
        ax.text(1.02, row, f"{prob.sum():,.0f} of {len(prob):,}", va="center", size="small")
    label_rows(ax, texts)
    ax.set(
        xlim=(0, 1), ylabel="Layer", xlabel="Share of inputs, each as tall as its keep probability"
    )
    return ax


def _stems(ax: Axes, prob: Floats, texts: list[str]) -> Axes:
    # Stems too short to see are left out, so that 100,000 inputs still make a small picture.
    tall = highest(prob, 2000)
    tall = tall[prob[tall] >= 0.01][::-1]
    ax.vlines(tall, 0, prob[tall], colors=_colours(prob[tall]), linewidth=0.8)
    likely = np.flatnonzero(prob > 0.5)
    ax.plot(likely, prob[likely], "o", color=BLUE, markersize=3, clip_on=False)
    # The names stand in a list beside the axes, since neighbouring stems leave them no room.
    named = sorted(i for i in highest(prob, MOST_CALLOUTS) if prob[i] > 0.5)
    if named:
        heading = "Left to right:" if len(named) == len(likely) else f"Top {len(named)}:"
        listing = "\n".join([heading] * (len(named) > 1) + [texts[i] for i in named])
        ax.text(1.02, 1, listing, transform=ax.transAxes, va="top", size="small", linespacing=1.5)
        ax.plot(named, prob[named], "o", color=INK, markersize=4.5, clip_on=False)
    margin = 0.02 * len(prob)
    ax.set(xlim=(-margin, len(prob) + margin), ylim=(0, 1.03))
    ax.set(xlabel=f"Position among {len(prob):,} inputs", ylabel="Keep probability")
    return ax


def plot_effects(
    effect: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    names: Iterable[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot effects with their intervals, in the order given. Grey intervals include zero.

    Parameters
    ----------
    effect, lower, upper : array or Series, shape (inputs,)
    names : sequence, optional
        By default the index of ``effect``, or else positions.
    ax : Axes, optional

    Examples
    --------
    >>> ax = plot_effects([2.0, -0.1], [1.5, -0.6], [2.5, 0.4], names=["dose", "age"])
    """
    centre = floats(effect, "effect", ("inputs",))
    low, high = floats(lower, "lower", centre.shape), floats(upper, "upper", centre.shape)
    texts = labels(names, getattr(effect, "index", None), len(centre))
    ax = axes(ax, rows=len(centre))
    rows = np.arange(len(centre))
    colours = [BLUE if clear else GREY for clear in (low > 0) | (high < 0)]
    ax.axvline(0, color=INK, linewidth=0.7)
    ax.hlines(rows, low, high, colors=colours, linewidth=2)
    ax.scatter(centre, rows, s=24, c=colours, zorder=3)
    label_rows(ax, texts)
    ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel("Effect if kept")
    return ax


def plot_contributions(row: pd.Series, *, top: int = 12, ax: Axes | None = None) -> Axes:
    """Plot how one row's inputs lead from the intercept to its predictor, the largest first.

    Parameters
    ----------
    row : Series
        A row of ``contributions``, for one class or target. Its last entry is the intercept.
    top : int
        So many get a bar of their own, and the others share one.
    ax : Axes, optional

    Examples
    --------
    >>> ax = plot_contributions(pd.Series({"dose": 2.0, "age": -0.5, "intercept": 10.0}))
    """
    row = row.iloc[0] if isinstance(row, pd.DataFrame) and len(row) == 1 else row
    if not isinstance(row, pd.Series) or row.index.nlevels > 1 or len(row) < 2:
        raise ValueError("This plot takes one row of contributions, for one class or target")
    values = floats(row, "row", ("inputs",))
    start, shown = values[-1], highest(abs(values[:-1]), top)
    steps, texts = values[shown], labels(row.index[shown], None, len(shown))
    if rest := len(values) - 1 - len(shown):
        steps, texts = np.append(steps, values[:-1].sum() - steps.sum()), [*texts, f"{rest:,} more"]
    ends, ax = start + steps.cumsum(), axes(ax, rows=len(steps))
    colours = [ORANGE if step > 0 else BLUE for step in steps]
    bars = ax.barh(range(len(steps)), steps, 0.6, ends - steps, color=colours)
    ax.bar_label(bars, [f"{step:+z,.3g}" for step in steps], padding=3, fontsize="small")
    ax.axvline(start, color=GREY, linewidth=0.7)
    ax.axvline(ends[-1], color=INK, linewidth=0.7)
    label_rows(ax, texts)
    ax.use_sticky_edges = False
    ax.margins(x=0.15)
    ax.set_xlabel(f"From the intercept, {start:,.4g}, to this row's {ends[-1]:,.4g}")
    return ax


def plot_stability(
    keep_prob: ArrayLike,
    *,
    names: Iterable[object] | None = None,
    top: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """Plot how each input's keep probability moves between refits: a dot for each fold.

    Parameters
    ----------
    keep_prob : array or DataFrame, shape (folds, inputs)
    names : sequence, optional
        By default a frame's columns, or else positions.
    top : int
        How many inputs to show, by their mean keep probability.
    ax : Axes, optional

    Examples
    --------
    >>> ax = plot_stability([[1.0, 0.2], [0.98, 0.9], [1.0, 0.4]], names=["dose", "age"])
    """
    prob = probabilities(keep_prob, "keep_prob", ("folds", "inputs"))
    texts = labels(names, getattr(keep_prob, "columns", None), prob.shape[1])
    order = highest(prob.mean(0), top)
    prob, rows = prob[:, order], np.arange(len(order))
    ax = axes(ax, rows=len(order))
    ax.hlines(rows, prob.min(0), prob.max(0), colors=GREY, linewidth=1.5)
    ax.scatter(prob.ravel(), np.tile(rows, len(prob)), s=26, c=BLUE, alpha=0.55, lw=0, zorder=3)
    label_rows(ax, [texts[i] for i in order])
    ax.set(xlim=(-0.03, 1.03), xlabel="Keep probability in each fold")
    return ax


def plot_top_models(models: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot a column for each model, with a square for each input that it keeps.

    Of more than 30 inputs, those in every model are the first to be left out.

    Parameters
    ----------
    models : DataFrame
        ``members`` and ``probability``, as an estimator's ``top_models()`` gives them.
    ax : Axes, optional

    Examples
    --------
    >>> models = {"members": [["age", "dose"], ["dose"]], "probability": [0.6, 0.3]}
    >>> [tick.get_text() for tick in plot_top_models(pd.DataFrame(models)).get_yticklabels()]
    ['dose', 'age']
    """
    if not (isinstance(models, pd.DataFrame) and {"members", "probability"} <= set(models)):
        raise ValueError("models must be the table that an estimator's top_models() returns")
    prob = probabilities(models["probability"], "probability", ("models",))
    columns: dict[object, list[int]] = {}
    for column, members in enumerate(models["members"]):
        for name in members:
            columns.setdefault(name, []).append(column)
    names = sorted(columns, key=lambda name: -prob[columns[name]].sum())
    shown = set(sorted(names, key=lambda name: len(columns[name]) == len(prob))[:MOST_BARS])
    names = [name for name in names if name in shown]
    ax = axes(ax, rows=len(names))
    cells = [(column, row) for row, name in enumerate(names) for column in columns[name]]
    across, down = np.reshape(cells, (-1, 2)).T
    ax.scatter(across, down, marker="s", s=90, color=BLUE, zorder=3)
    label_rows(ax, list(map(label, names)) or ["(no input)"])
    ax.set_xticks(range(len(prob)), [f"{value:.2g}" for value in prob])
    more = f" ({len(columns) - len(names)} inputs not shown)" * (len(columns) > len(names))
    ax.set(xlim=(-0.6, len(prob) - 0.4), xlabel=f"Probability of the model{more}")
    ax.grid(alpha=0.3)
    return ax
