"""What `DropoutVAR` returns: simulated paths, with their summaries and plots."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._core.checks import check_fraction
from pyro_dropout._series.reading import Columns


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """Draws of an array.

    Attributes
    ----------
    paths : ndarray
        The draws, on the first axis.
    names : list
        The series.
    """

    paths: np.ndarray
    _columns: Columns

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.paths)} paths shaped {self.paths.shape[1:]})"

    @property
    def names(self) -> list[Any]:
        return list(self._columns.labels)

    @property
    def mean(self) -> Any:
        """The mean of the paths."""
        return self._labelled(self.paths.mean(0))

    @property
    def median(self) -> Any:
        """The median of the paths, which a few explosive ones do not move."""
        return self._labelled(np.median(self.paths, 0))

    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """Return the lower and the upper ends of central intervals, each shaped like `mean`."""
        check_fraction("level", level)
        lower, upper = np.quantile(self.paths, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return self._labelled(lower), self._labelled(upper)

    def _labelled(self, values: np.ndarray) -> Any:
        return values


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Simulation):
    """Futures in levels, ``(draws, steps, series)``. Summaries are DataFrames if the data were.

    For a series that has zeros and nothing below, the summaries stop at zero. The paths do not,
    since that would raise their sums.

    Attributes
    ----------
    index : pandas.Index
        The dates of the steps, or else their positions.
    """

    index: pd.Index
    _past: pd.DataFrame = field(repr=False)
    _floor: np.ndarray = field(repr=False)

    def plot(self, name: Any = None, *, ax: Any = None) -> Any:
        """Draw a series' recent past and the fan of its futures; by default the first series'."""
        from pyro_dropout.plots import plot_forecast  # Importing matplotlib takes a second.

        column = 0 if name is None else self._columns.position(name)
        past = self._past.iloc[:, column].rename(self.names[column])
        ax = plot_forecast(past, self.paths[..., column], index=self.index, ax=ax)
        ax.set_ylim(bottom=max(ax.get_ylim()[0], self._floor[column]))
        return ax

    def _labelled(self, values: np.ndarray) -> Any:
        values = np.maximum(values, self._floor)
        return pd.DataFrame(values, self.index, self.names) if self._columns.named else values


class Responses(Simulation):
    """Impulse responses, ``(draws, steps + 1, response, impulse)``."""

    def plot(self, response: Any, impulse: Any, *, ax: Any = None) -> Any:
        """Draw one series' response to one impulse, with bands."""
        from pyro_dropout.plots import plot_responses
        from pyro_dropout.plots._canvas import label

        row, column = map(self._columns.position, (response, impulse))
        ax = plot_responses(self.paths[:, :, row, column], ax=ax)
        ax.set_xlabel(f"Steps after an impulse in {label(impulse)}")
        ax.set_ylabel(f"Response of {label(response)}")
        return ax
