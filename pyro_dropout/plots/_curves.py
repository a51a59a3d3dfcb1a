"""What an input does along its range, and what two do together."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from pyro_dropout.plots._canvas import BLUE, GREY, INK, ORANGE, axes, floats, label, labels
from pyro_dropout.plots._inputs import plot_effects

MOST_POINTS, MOST_TICKS = 600, 15


def plot_curve(
    curve: pd.DataFrame,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    name: object = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot an input's effect with its band, over its data. A category's levels get intervals.

    Parameters
    ----------
    curve : DataFrame
        From ``effect_curve``, for one class or target.
    x : array or Series, shape (rows,), optional
        The input's values. Alone they are marked along the axis.
    y : array, shape (rows,), optional
        Their heights, usually the input's contribution plus the residual.
    name : optional
        The input's; by default that of `x`.
    ax : Axes, optional

    Examples
    --------
    >>> curve = pd.DataFrame({"value": [0, 1, 2], "effect": [1.0, -1.0, 0.5]})
    >>> ax = plot_curve(curve.eval("lower = effect - 0.2").eval("upper = effect + 0.2"), name="age")
    """
    _check(curve, ["value"])
    value, effect, lower, upper = (curve[key] for key in ("value", "effect", "lower", "upper"))
    if isinstance(value.dtype, pd.CategoricalDtype):
        ax = plot_effects(effect, lower, upper, names=value, ax=ax)
        ax.set_xlabel("Effect")
        return ax
    ax, name = axes(ax), getattr(x, "name", None) if name is None else name
    value = _along(value, ax.xaxis)
    if x is not None:
        places = floats(_along(x, ax.xaxis), "x", ("rows",))
        some = slice(None, None, -(-len(places) // MOST_POINTS))
        if y is None:
            along = ax.get_xaxis_transform()
            ax.plot(places[some], 0 * places[some] + 0.02, "|", color=GREY, transform=along)
        else:
            heights = floats(y, "y", places.shape)[some]
            ax.plot(places[some], heights, ".", color=GREY, markersize=3, alpha=0.6)
    ax.axhline(0, color=INK, linewidth=0.5)
    ax.fill_between(value, lower, upper, color=BLUE, alpha=0.3, linewidth=0, zorder=3)
    ax.plot(value, effect, color=BLUE, zorder=4)
    ax.set(xlabel="" if name is None else label(name), ylabel="Effect")
    return ax


def plot_pair(
    grid: pd.DataFrame,
    data: pd.DataFrame | ArrayLike | None = None,
    *,
    names: tuple[object, object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a pair's effect as a map: orange where it adds, and blue where it takes away.

    Parameters
    ----------
    grid : DataFrame
        From ``effect_curve`` for two inputs, and for one class or target.
    data : DataFrame or array, shape (rows, 2), optional
        The two inputs' values, as dots. Far from them the map says little.
    names : two labels, optional
        By default the columns of `data`.
    ax : Axes, optional

    Examples
    --------
    >>> grid = pd.DataFrame({"first": [0, 0, 1, 1], "second": [0, 1, 0, 1]})
    >>> ax = plot_pair(grid.assign(effect=[1, -1, -1, 1]), names=("dose", "age"))
    """
    _check(grid, ["first", "second"])
    table, ax = grid.pivot(index="second", columns="first", values="effect"), axes(ax)
    sides, edges = (table.columns, table.index), []
    dots: list[Any] = []
    for number, (side, axis) in enumerate(zip(sides, (ax.xaxis, ax.yaxis), strict=True)):
        values = None if data is None else pd.DataFrame(data).iloc[:, number]
        if isinstance(side, pd.CategoricalIndex):
            ticks = np.arange(len(side))[:: -(-len(side) // MOST_TICKS)]
            turn: Any = {} if number else {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
            axis.set_ticks(ticks, [label(level) for level in side[ticks]], **turn)
            edges.append(np.arange(len(side) + 1) - 0.5)
            codes = None if values is None else pd.Index(list(side)).get_indexer(values)
            dots.append(None if codes is None else np.where(codes < 0, np.nan, codes))
        else:
            ends = np.pad(_along(side, axis), 1, "edge")
            edges.append((ends[1:] + ends[:-1]) / 2)
            dots.append(None if values is None else _along(values, axis))
    colours = LinearSegmentedColormap.from_list("effect", [BLUE, "white", ORANGE])
    mesh = ax.pcolormesh(
        *edges, table.to_numpy(), cmap=colours, norm=CenteredNorm(), rasterized=True
    )
    ax.figure.colorbar(mesh, ax=ax, label="Added by the pair")
    if data is not None:
        points = np.column_stack(dots)
        some = points[:: -(-len(points) // MOST_POINTS)].T
        ax.plot(*some, ".", color=INK, markersize=1.5, alpha=0.5, scalex=False, scaley=False)
    if (carried := getattr(data, "columns", None)) is not None or names is not None:
        first, second = labels(names, carried, 2)
        ax.set(xlabel=first, ylabel=second)
    return ax


def _along(values: Any, axis: Axis) -> np.ndarray:
    """Return places on an axis, and give it ticks for numbers or for dates."""
    if pd.Series(np.ravel(values)).infer_objects().dtype.kind != "M":
        axis.set_major_locator(MaxNLocator(5))
        return np.asarray(values, dtype=float)
    axis.axis_date()
    axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=6))
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    return dates.date2num(np.asarray(values))


def _check(table: pd.DataFrame, keys: list[str]) -> None:
    if not {*keys, "effect"} <= set(getattr(table, "columns", ())):
        raise ValueError(f"This plot takes effect_curve's table, with {', '.join(keys)} and effect")
    if table.duplicated(keys).any():
        raise ValueError("The table has several classes or targets: pass the rows of one")
