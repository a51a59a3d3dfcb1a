"""Whether the arms of a study overlap."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pyro_dropout.plots._canvas import BLUE, ORANGE, axes, label, legend


def plot_overlap(chance: np.ndarray, arm: pd.Series, level: object, ax: Axes | None = None) -> Axes:
    """Plot the rows of a level, and below them the first level's, by their chance of getting it."""
    ax, levels = axes(ax), arm.cat.categories
    place = levels.get_loc(level)
    given = chance[:, place] / chance[:, [0, place]].sum(1)
    for own, sign, colour in [(place, 1, ORANGE), (0, -1, BLUE)]:
        counts, edges = np.histogram(given[arm.cat.codes == own], 25, (0, 1))
        ax.stairs(
            sign * counts**0.5, edges, fill=True, color=colour, label=f" {label(levels[own])}"
        )
    ax.set(xlabel="Chance of the treatment, given the inputs", ylabel="Rows, on a root scale")
    ax.yaxis.set_major_formatter(lambda height, _: f"{height**2:,.0f}")
    legend(ax)
    return ax
