"""Survival curves beside those that the data show."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from pyro_dropout._data.survival import kaplan_meier, signed_times, start_times
from pyro_dropout.plots._canvas import BLUE, GREY, ORANGE, axes, floats, legend, probabilities


def plot_survival(
    times: ArrayLike,
    survival: ArrayLike,
    y: Any,
    *,
    sample_weight: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean predicted curve of each third of the rows by risk, with Kaplan-Meier's steps.

    Parameters
    ----------
    times : array, shape (times,)
    survival : array, shape (rows, times)
        From ``predict_survival``, best for rows that the model has not seen.
    y : times and events, as for `DropoutSurvival`
    sample_weight : array, shape (rows,), optional
    ax : Axes, optional

    Examples
    --------
    >>> alive = np.exp(-np.outer([0.1, 0.5, 2], [0, 1, 2]))
    >>> ax = plot_survival([0, 1, 2], alive, [[3.0, 0], [1.5, 1], [0.2, 1]])
    """
    grid, observed = floats(times, "times", ("times",)), signed_times(y).to_numpy()
    alive = probabilities(survival, "survival", (len(observed), len(grid)))
    given = np.ones(len(alive)) if sample_weight is None else sample_weight
    weight, ax = floats(given, "sample_weight", observed.shape), axes(ax)
    order = np.argsort(-alive.mean(1), kind="stable")
    thirds = np.array_split(order[weight[order] > 0], 3)
    steps = np.linspace(0, grid.max(), 300)
    for rows, name, colour in zip(
        thirds, ("Low risk", "Middle", "High risk"), (BLUE, GREY, ORANGE), strict=True
    ):
        if len(rows):
            ax.plot(grid, np.average(alive[rows], 0, weight[rows]), color=colour, label=name)
            seen = kaplan_meier(observed[rows], steps, weight[rows], start_times(y)[rows])
            ax.step(steps, seen, where="post", color=colour, linewidth=0.8)
    ax.set(xlim=(0, None), ylim=(0, 1.02), xlabel="Time", ylabel="Share with no event yet")
    legend(ax)
    return ax
