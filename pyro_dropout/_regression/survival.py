"""A fit's survival curves."""

import copy
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from pyro_dropout._core.notices import held_back
from pyro_dropout._regression.fitted import TableFit

_POINTS = 24

#: Where no event came, the band runs from no hazard to so many times the little that is left.
_UNSEEN = 12


@torch.no_grad()
def survival_curves(fit: TableFit, X: Any, times: Any, level: float = 0.95) -> np.ndarray:
    """Return the chance of outlasting each time, and its band: ``(3, n_rows, n_times)``.

    The band is Gaussian in the logarithm of the cumulative hazard. Where effects change, a row's
    doubts in the periods are taken to move together.
    """
    grid, (x, offset), blocks = _checked(times), fit.rows(X), []
    strata, zeros = torch.from_numpy(fit.encoding.strata_of(X, len(x))).long(), np.zeros(len(grid))
    has_bias = not fit.mixture.is_linear or fit.lead.model.linear.bias is not None
    with held_back():
        periods = list(fit.periods(-grid.clip(min=1e-30), zeros))
        designs = [own.rows(X) if own is not fit else (x, offset) for own, _, _ in periods]
    for passes in zip(*(fit.mixture.passes(*own) for own in designs), strict=True):
        rows = strata[passes[0][0]]
        alive, first, second, unseen = torch.zeros(4, len(rows), len(grid), dtype=torch.float64)
        for members in zip(*(parts for _, parts in passes), strict=True):
            weight, fn = members[0]
            totals, doubt = _baselines(fn.likelihood, fn.noise[0].double().cpu(), periods)
            # An intercept holds the doubt about the hazard's level already.
            doubt = (doubt - has_bias / sum(fn.likelihood.events)).clamp(min=0)
            seen = copy.copy(fn.likelihood)
            seen.slowing = np.floor(seen.slowing)
            seen = _baselines(seen, fn.noise[0].double().cpu(), periods)[0].sum(0)
            unseen += weight * (1 - seen / totals.sum(0).clamp(min=1e-300))[rows]
            nodes = [own.f.nodes(_POINTS) for _, own in members]
            masses = nodes[0][1].double().cpu()
            # A network has draws too.
            points = torch.stack(
                [own.reshape(len(masses), -1, len(rows), 1) for own, _ in nodes], 2
            )
            masses = weight * masses.repeat_interleave(points.shape[1]) / points.shape[1]
            for point, share in zip(points.double().cpu().flatten(0, 1), masses, strict=True):
                log_total = (point + totals[:, rows].log()).logsumexp(0).clamp(min=-690)
                alive += share * (-log_total.exp()).exp()
                first += share * log_total
                second += share * (log_total**2 + doubt[rows])
        margin = float(ndtri((1 + level) / 2)) * (second - first**2).clamp(min=0).sqrt()
        ends = torch.stack([1 + (_UNSEEN - 1) * unseen, 1 - unseen]).clamp(min=0)
        lower, upper = (-ends * torch.stack([first + margin, first - margin]).exp()).exp()
        alive = alive.clamp(max=1)
        blocks.append(torch.stack([alive, lower.minimum(alive), upper.maximum(alive)]))
    return torch.cat(blocks, dim=1).numpy()


def _baselines(hazard: Any, log_hazard: Tensor, periods: list[Any]) -> tuple[Tensor, Tensor]:
    """Return the hazard within each period up to each time, ``(n_periods, n_strata, n_times)``,
    and the variance of the logarithm of its sum."""
    strata, events = torch.arange(hazard.owners[-1] + 1)[:, None], torch.tensor(hazard.events)
    stop, start = (
        torch.tensor(np.stack(own))[:, None] for own in list(zip(*periods, strict=True))[1:]
    )
    stop = (-stop).expand(-1, len(strata), -1)
    alone = torch.where(torch.eye(len(events), dtype=torch.bool), log_hazard, -torch.inf)
    shares = torch.stack([hazard.between(stop, own, start, strata)[0] for own in alone]).clamp(
        min=0
    )
    totals, shares = shares.sum(0), shares.sum(1)
    squares = (shares / shares.sum(0).clamp(min=1e-300)) ** 2
    return totals, torch.tensordot(events.double().reciprocal(), squares, 1)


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
