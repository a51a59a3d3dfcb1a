"""A fit's survival curves."""

from typing import Any

import numpy as np
import torch
from scipy.special import ndtri

from pyro_dropout._regression.fitted import TableFit

_POINTS = 24


@torch.no_grad()
def survival_curves(fit: TableFit, X: Any, times: Any, level: float = 0.95) -> np.ndarray:
    """Return the chance of outlasting each time, and its band: ``(3, n_rows, n_times)``.

    The band is Gaussian in the logarithm of the cumulative hazard.
    """
    grid, blocks = torch.from_numpy(_checked(times)), []
    for _, parts in fit.mixture.passes(*fit.rows(X)):
        alive, first, second = torch.zeros(
            3, parts[0][1].f.mean.shape[-2], len(grid), dtype=grid.dtype
        )
        for weight, fn in parts:
            shares = fn.likelihood.exposure(grid) * fn.noise[0].double().cpu().exp()
            baseline, events = (
                shares.sum(1).clamp(min=1e-300),
                grid.new_tensor(fn.likelihood.events),
            )
            # The intercept holds the doubt about the hazard's level already.
            doubt = (
                (shares / baseline[:, None]) ** 2 @ events.reciprocal() - 1 / events.sum()
            ).clamp(min=0)
            points, masses = (part.double().cpu() for part in fn.f.nodes(_POINTS))
            points = points.reshape(len(masses), -1, len(alive), 1)  # A network has draws too.
            for point, mass in zip(
                points.flatten(0, 1), masses.repeat_interleave(points.shape[1]), strict=True
            ):
                log_total, share = point + baseline.log(), weight * mass / points.shape[1]
                alive += share * (-log_total.exp()).exp()
                first += share * log_total
                second += share * (log_total**2 + doubt)
        margin = float(ndtri((1 + level) / 2)) * (second - first**2).clamp(min=0).sqrt()
        lower, upper = (-torch.stack([first + margin, first - margin]).exp()).exp()
        alive = alive.clamp(max=1)
        blocks.append(torch.stack([alive, lower.minimum(alive), upper.maximum(alive)]))
    return torch.cat(blocks, dim=1).numpy()


def _checked(times: Any) -> np.ndarray:
    grid = np.atleast_1d(np.asarray(times))
    grid = grid / np.timedelta64(1, "D") if grid.dtype.kind == "m" else grid.astype(float)
    if grid.ndim != 1 or not (np.isfinite(grid) & (grid >= 0)).all():
        raise ValueError("times must be a list of finite numbers, none of them negative.")
    return grid


@torch.no_grad()
def risk(fit: TableFit, X: Any) -> np.ndarray:
    """Return the mean logarithm of each row's hazard, against that of the average row."""
    found = fit.mixture.predictor(*fit.rows(X))[0][:, 0].double().cpu().numpy()
    return found - fit.weights()[1][0] if fit.mixture.is_linear else found
