"""Futures that pass through given values (Waggoner & Zha 1999).

For one draw of the weights, the future levels are linear in the shocks to come. So the shocks are
drawn freely, and then moved by their regression on what the paths miss.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_dropout._data.dates import in_one_kind, is_dated, label_texts, with_dates
from pyro_dropout._data.frames import plain_table
from pyro_dropout._series.dynamics import Dynamics
from pyro_dropout._series.reading import Columns, where
from pyro_dropout._series.units import Units

#: The cost grows with the cube of their number.
MOST_CONDITIONS = 1000

#: Rounds of Gibbs sampling between a t's shocks and their scales.
ROUNDS = 20

#: The draws are conditioned in batches whose matrices hold about so many numbers.
BATCH_CELLS = 4_000_000


def read_given(given: Any, names: Columns, index: pd.Index) -> np.ndarray | None:
    """Return the conditions, if any, as ``(steps, series)``, with NaN where a series is free."""
    if given is None:
        return None
    if not isinstance(given, Mapping):
        given = plain_table(given)
        if isinstance(given, pd.DataFrame):
            given = with_dates(given, names.labels)
        elif isinstance(given, pd.Series) and given.name in names.labels:
            given = given.to_frame()
        else:
            raise ValueError(
                "given must be a dict or a DataFrame, with the future values of some series "
                "under their names."
            )
    cells = np.full((len(index), len(names)), np.nan)
    for label, values in given.items():
        column, what = names.position(label), f"given[{label!r}]"
        if np.ndim(values) != 1:
            raise ValueError(f"{what} must list a value for each step, with NaN where it is free.")
        if len(values):
            series = values if isinstance(values, pd.Series) else pd.Series(list(values))
            series = Columns([label], False).take(series.rename(None), "given").iloc[:, 0]
            series = with_dates(series.to_frame(), [series.name]).iloc[:, 0]
            known = series.notna().to_numpy()
            cells[_steps(series.index, known, index, what), column] = series[known]
    return None if np.isnan(cells).all() else cells


def check_given(cells: np.ndarray, units: Units, is_network: bool, index: pd.Index) -> None:
    """Refuse conditions that a model cannot meet."""
    if is_network:
        raise ValueError("Conditional forecasts need a linear model, with no hidden layers.")
    if (count := (~np.isnan(cells)).sum()) > MOST_CONDITIONS:
        raise ValueError(f"{count:,} given values are over the limit of {MOST_CONDITIONS:,}.")
    for row, column in np.argwhere(units.transforms.logged & (cells <= 0))[:1]:
        raise ValueError(
            f"{units.names.labels[column]!r} is modelled in logs, so it cannot be given as "
            f"{cells[row, column]:g} {where(index, row)}. Fit it with the transform 'none' or "
            "'diff'."
        )


def _steps(labels: pd.Index, known: np.ndarray, index: pd.Index, what: str) -> np.ndarray:
    """Return the step of each known value: by label where both are of a kind, else in order."""
    if is_dated(index) and labels.dtype.kind == "O" and not is_dated(labels):
        raise ValueError(
            f"{what} has labels such as {labels[0]!r}, which are not read as dates. Convert them "
            "with pandas.to_datetime, or give a list with a value for each step."
        )
    if (pair := in_one_kind(labels, index)) is None:
        if len(beyond := np.flatnonzero(known[len(index) :])):
            raise ValueError(
                f"{what} goes beyond the horizon: it has a value for step "
                f"{len(index) + beyond[-1] + 1}, and steps is {len(index)}."
            )
        return np.flatnonzero(known)
    labels, steps = pair[0][known], pair[1].get_indexer(pair[0][known])
    for label in label_texts(labels[steps < 0][:1]):
        span = "{} to {}".format(*label_texts(index[[0, -1]]))
        raise ValueError(f"{what} has a value for {label}, outside the horizon of {span}.")
    for label in label_texts(labels[labels.duplicated()][:1]):
        raise ValueError(f"{what} has several values for {label}.")
    return steps


def departures(dynamics: Dynamics, units: Units, calm: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Return what future shocks add to `calm`, if the sum is to pass through `given`.

    `calm` holds paths ``(draws * paths, steps, series)`` without future shocks: levels, or their
    logs where the series is logged. The paths of a draw come in two opposite halves.
    """
    steps, size = given.shape
    given = np.log(given, out=given.copy(), where=units.transforms.logged)
    held = ~units.series.varies & ~np.isclose(calm[0], given, atol=0) & ~np.isnan(given)
    if held.any():
        raise ValueError(
            f"{units.names.listed(held.any(0))} never departed from its course, so the model "
            "cannot say what would follow if it did. Leave it out of the conditions."
        )
    when, which = map(torch.tensor, np.nonzero(~np.isnan(given) & units.series.varies))
    miss = torch.tensor(given - calm)[:, when, which].unflatten(0, (len(dynamics), -1))
    effects = _level_responses(dynamics, units, steps)
    delay = when[:, None] - torch.arange(steps)
    batch = max(BATCH_CELLS // max(len(when) * steps * size, 1), 1)
    drawn = []
    for part, misses in zip(effects.split(batch), miss.split(batch), strict=True):
        loadings = part[:, delay.clamp(min=0), which[:, None]] * (delay >= 0)[..., None]
        drawn.append(_shocks_given(dynamics, loadings, misses))
    shocks = torch.cat(drawn)
    added = torch.zeros_like(shocks)
    for lag in range(steps):
        added[:, :, lag:] += shocks[:, :, : steps - lag] @ effects[:, None, lag].mT
    return added.flatten(0, 1).numpy()


def _level_responses(dynamics: Dynamics, units: Units, steps: int) -> Tensor:
    """Return ``[draw, step, series, shock]``, for independent standard shocks."""
    size, transforms = dynamics.n_series, units.transforms
    start = dynamics.factor.new_zeros(dynamics.lags, size)
    exog = start.new_zeros(dynamics.weights[0].shape[1] - start.numel())
    changes = dynamics.responses(dynamics.factor, start, exog, steps - 1).numpy()
    changes = changes.transpose(0, 3, 1, 2).reshape(-1, steps, size) * units.series.scale
    levels = transforms.summed(changes, np.zeros((transforms.depth, size)))
    return torch.tensor(levels).unflatten(0, (-1, size)).permute(0, 2, 3, 1)


def _shocks_given(dynamics: Dynamics, loadings: Tensor, miss: Tensor) -> Tensor:
    """Draw shocks ``(draws, paths, steps, series)`` whose effects are `miss`.

    `loadings` is ``(draws, conditions, steps, series)``, and `miss` ``(draws, paths, conditions)``.
    A draw's paths share a t's scales, which its first path informs.
    """
    draws, _, steps, size = loadings.shape
    widths = dynamics.widths(miss.new_zeros(draws, 1, steps, 1), 0)
    for _ in range(0 if dynamics.df is None else ROUNDS):
        noise = miss.new_empty(draws, 1, steps * size).normal_()
        shocks = _moved(noise, widths, loadings, miss[:, :1])
        widths = dynamics.widths(shocks.square().sum(-1, keepdim=True), size)
    noise = miss.new_empty(draws, miss.shape[1] // 2, steps * size).normal_()
    return _moved(torch.cat([noise, -noise], dim=1), widths, loadings, miss)


def _moved(noise: Tensor, widths: Tensor, loadings: Tensor, miss: Tensor) -> Tensor:
    """Move standard noise the shortest way to where it has these effects, and scale it."""
    basis, root = torch.linalg.qr((loadings * widths).flatten(2).mT)
    wanted = torch.linalg.solve_triangular(root, miss, upper=True, left=False)
    moved = noise + (wanted - noise @ basis) @ basis.mT
    return moved.unflatten(-1, loadings.shape[2:]) * widths
