"""Plots for a vector autoregression: forecasts, edges, lags and impulse responses."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.patches import FancyArrowPatch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csgraph, csr_array

from pyro_dropout._data.dates import on_the_clock
from pyro_dropout._data.spacing import continued
from pyro_dropout.plots._canvas import (
    BLUE,
    GREY,
    INK,
    Floats,
    axes,
    central,
    floats,
    highest,
    label,
    labels,
    legend,
    probabilities,
)

MOST_NAMED_SERIES = 30
MOST_PRINTED_SERIES = 10
MOST_DRAWN = 30


def plot_forecast(
    history: ArrayLike,
    paths: ArrayLike,
    *,
    index: ArrayLike | None = None,
    levels: Sequence[float] = (0.5, 0.9),
    ax: Axes | None = None,
) -> Axes:
    """Plot one series' past, and a fan of its simulated futures around their mean.

    Parameters
    ----------
    history : array or Series, shape (time,)
        All of it is drawn, so pass the recent part. A Series' name labels the vertical axis.
    paths : array, shape (draws, steps)
    index : array, shape (steps,), optional
        The dates, periods or numbers of the steps ahead. By default a regular index of
        ``history`` is continued; an irregular one gives way to positions.
    levels : sequence of float
        The probability inside each band.
    ax : Axes, optional

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> past = rng.normal(size=40).cumsum()
    >>> ax = plot_forecast(past, past[-1] + rng.normal(size=(500, 8)).cumsum(axis=1))
    """
    past = floats(history, "history", ("time",))
    future = floats(paths, "paths", ("draws", "steps"))
    before, after = _times(history, len(past), index, future.shape[1])
    ax = axes(ax)
    ax.plot(before, past, color=INK, linewidth=1.2)
    if np.isfinite(past[-1]):
        # The fan opens from the last observation, which also gives a single step some width.
        future = np.column_stack([np.full(len(future), past[-1]), future])
        after = np.concatenate([before[-1:], after])
    _fan(ax, after, future, levels)
    if before.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=7)
        ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if isinstance(history, pd.Series) and history.name is not None:
        ax.set_ylabel(label(history.name))
    return ax


def _times(history: Any, length: int, index: Any, steps: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Where the past and the steps ahead stand on the horizontal axis."""
    past = history.index if isinstance(history, pd.Series) else pd.RangeIndex(length)
    ahead = continued(past, steps) if index is None else pd.Index(index)
    if ahead is not None:
        if len(ahead) != steps:
            raise ValueError(f"index has {len(ahead)} entries, but paths has {steps} steps")
        before, after = np.asarray(on_the_clock(past)), np.asarray(on_the_clock(ahead))
        kinds = {before.dtype.kind, after.dtype.kind}
        if (kinds == {"M"} or kinds <= set("iuf")) and after[0] > before[-1]:
            return before, after
    return np.arange(length), np.arange(length, length + steps)


def _fan(ax: Axes, times: NDArray[Any], paths: Floats, levels: Sequence[float]) -> None:
    ax.plot(times, paths.mean(0), color=BLUE, linewidth=1.6, label="Mean", zorder=3)
    for rank, level in enumerate(sorted(levels, reverse=True)):
        lower, upper = central(paths, level)
        shade = 0.16 + 0.2 * rank / max(len(levels) - 1, 1)
        ax.fill_between(times, lower, upper, color=BLUE, alpha=shade, lw=0, label=f"{level:.0%}")
    legend(ax)


def plot_responses(
    paths: ArrayLike, *, levels: Sequence[float] = (0.5, 0.9), ax: Axes | None = None
) -> Axes:
    """Plot one series' response to one impulse, with bands.

    Parameters
    ----------
    paths : array, shape (draws, steps + 1)
        Draws of the response, from the moment of the impulse: ``irf.paths[:, :, i, j]``.
    levels : sequence of float
        The probability inside each band.
    ax : Axes, optional

    Examples
    --------
    >>> decay = np.random.default_rng(0).normal(0.7, 0.05, size=(500, 1))
    >>> ax = plot_responses(decay ** np.arange(13))
    """
    draws = floats(paths, "paths", ("draws", "steps"))
    ax = axes(ax)
    _fan(ax, np.arange(draws.shape[1]), draws, levels)
    ax.axhline(0, color=INK, linewidth=0.7)
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    ax.set(xlabel="Steps after the impulse", ylabel="Response")
    return ax


def plot_season(draws: Floats, places: Sequence[str], *, ax: Axes) -> Axes:
    """Plot draws ``(draws, places)`` of what a season adds at each of its places."""
    _fan(ax, np.arange(len(places)), draws, (0.9,))
    ax.axhline(0, color=INK, linewidth=0.7)
    ticks = range(0, len(places), -(-len(places) // 7))
    ax.set_xticks(ticks, list(places)[:: ticks.step])
    return ax


def plot_graph(arrows: Floats, lines: Floats, names: Sequence[str], *, ax: Axes) -> Axes:
    """Draw the strongest edges ``[target, source]`` and links, among series set in a ring.

    Both hold 0 where there is none. A link's number is its partial correlation.
    """
    drawn = np.zeros((2, *arrows.shape))
    for kept, sizes in zip(drawn, (arrows**0.5, lines), strict=True):
        strongest = highest(abs(sizes).ravel(), MOST_DRAWN)
        kept.flat[strongest] = sizes.flat[strongest]
    joined = abs(drawn).sum(0) + abs(drawn).sum(0).T > 0
    ring = csgraph.reverse_cuthill_mckee(csr_array(joined), symmetric_mode=True)  # Short chords.
    ring = ring[joined.any(0)[ring] | (len(names) <= MOST_NAMED_SERIES)]
    turns = np.pi - 2 * np.pi * np.arange(len(ring)) / len(ring)
    at = dict(zip(ring, np.column_stack([np.cos(turns), np.sin(turns)]), strict=True))
    style: dict[str, Any]
    for i, j in np.argwhere(drawn[1]):
        style = {"lw": 0.5 + 6 * abs(lines[i, j]), "ls": "-" if lines[i, j] > 0 else (0, (2, 1))}
        ax.plot(*np.transpose([at[i], at[j]]), color=GREY, alpha=0.7, zorder=1, **style)
    shape = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.2", "shrinkA": 5, "shrinkB": 5}
    for i, j in np.argwhere(drawn[0]):
        style = {"lw": 0.5 + 2.5 * drawn[0, i, j] / drawn[0].max(), "mutation_scale": 12, **shape}
        ax.add_patch(FancyArrowPatch(at[j], at[i], color=BLUE, zorder=2, **style))
    ax.scatter(np.cos(turns), np.sin(turns), s=30, color=INK, zorder=3)
    for (series, place), turn in zip(at.items(), np.degrees(turns), strict=True):
        is_left = abs(turn) > 90
        style = {"ha": "right" if is_left else "left", "va": "center", "rotation_mode": "anchor"}
        style |= {"rotation": turn + 180 * is_left, "size": "small"} if len(ring) > 12 else {}
        ax.text(1.08 * place[0], 1.08 * place[1], label(names[series]), **style)
    ax.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), aspect="equal")
    ax.set_axis_off()
    return ax


def plot_edges(
    edge_prob: ArrayLike, *, names: Iterable[object] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the probability that each source's past helps to predict each target.

    Beyond 30 series, only evenly spaced ones are named.

    Parameters
    ----------
    edge_prob : array or DataFrame, shape (series, series)
        Indexed ``[target, source]``.
    names : sequence, optional
        By default a frame's index, or else positions.
    ax : Axes, optional

    Examples
    --------
    >>> ax = plot_edges([[1.0, 0.9], [0.02, 1.0]], names=["prices", "wages"])
    """
    prob = probabilities(edge_prob, "edge_prob", ("targets", "sources"))
    count = len(prob)
    floats(prob, "edge_prob", (count, count))
    texts = labels(names, getattr(edge_prob, "index", None), count)
    ax = axes(ax, rows=min(count, 22) + 10)
    image = ax.imshow(prob, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    ticks = range(0, count, -(-count // MOST_NAMED_SERIES))
    size = "medium" if count <= 12 else "small" if count <= 24 else "xx-small"
    ax.set_xticks(ticks, texts[:: ticks.step], rotation=90, size=size)
    ax.set_yticks(ticks, texts[:: ticks.step], size=size)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if count <= MOST_PRINTED_SERIES:
        size = "medium" if count <= 5 else "x-small"
        for (row, column), value in np.ndenumerate(prob):
            colour = "white" if value > 0.55 else INK
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", c=colour, size=size)
    else:
        ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label="Probability")
    ax.set(xlabel="Source: its past…", ylabel="Target: …helps to predict")
    return ax


def plot_lags(lag_prob: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot the probability of each lag.

    Parameters
    ----------
    lag_prob : array, shape (lags,)
        For lags 1, 2, and so on.
    ax : Axes, optional

    Examples
    --------
    >>> ax = plot_lags([1.0, 0.85, 0.05, 0.02])
    """
    prob = probabilities(lag_prob, "lag_prob", ("lags",))
    ax = axes(ax)
    ax.bar(np.arange(1, len(prob) + 1), prob, 0.7, color=BLUE)
    ax.xaxis.set_major_locator(MaxNLocator(13, integer=True, min_n_ticks=1))
    ax.set(xlim=(0.4, len(prob) + 0.6), ylim=(0, 1), xlabel="Lag", ylabel="Probability")
    return ax
