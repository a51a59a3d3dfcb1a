"""Each row's prediction from the others, found without refitting, and weights from that."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._data.design.base import gram
from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.member import Member
from pyro_dropout._variational.expansion import derivatives

#: With more rows than this to a weight, the prior has little say, and all members predict alike.
_MAX_ROWS_PER_WEIGHT = 100

_MAX_OPERATIONS = 3e10

#: Shares, evenly spaced under Jeffreys' prior.
_SHARES = np.sin((np.arange(64) + 0.5) / 64 * np.pi / 2) ** 2


def is_worthwhile(dense: Member, task: Task) -> bool:
    layer, n_rows = dense.model.linear, len(task.y)
    is_cheap = n_rows * layer.n_in**2 * layer.n_out < _MAX_OPERATIONS
    return bool(dense.components) and is_cheap and n_rows <= _MAX_ROWS_PER_WEIGHT * layer.n_in


@torch.no_grad()
def left_out(member: Member, task: Task, leaving: Tensor | None = None) -> Any:
    """Return each row's distribution given the others, by one Newton step away from a dense fit.

    The task holds the fit's own inputs, after any rotation.
    `leaving` is the weight that goes out with a row. By default it goes with all its repeats,
    which could otherwise vouch for each other.
    """
    layer, x = member.model.linear, task.x
    fn = replace(member, components=None, padding=0).observation(x, task.offset)
    curvature = derivatives(fn, task.y, task.weight)[1]
    # In single precision, one heavy row among separable ones leaves no Cholesky factor.
    inputs = x.columns(torch.arange(layer.n_in, device=x.device)).double()
    precision = (1 / layer.prior_variance(x, 0, None)).expand(layer.n_in, 1)[:, 0]
    if layer.bias is not None:
        inputs = torch.cat([inputs, inputs.new_ones(len(x), 1)], dim=1)
        precision = torch.cat([precision, precision.new_full((1,), 1e-2)])
    variances = []
    for of_output in curvature.T:
        factor = torch.linalg.cholesky(gram(inputs * of_output[:, None].sqrt()) + precision.diag())
        variances.append(
            torch.linalg.solve_triangular(factor, inputs.T, upper=False).square().sum(0)
        )
    weight = task.weight if leaving is None else leaving
    return _without(fn, torch.stack(variances, dim=1), task.y, weight, 1e-6)


def _without(fn: Any, variance: Tensor, y: Tensor, weight: Tensor, least: float) -> Any:
    """Divide each row's own likelihood out of a Gaussian predictor with this variance."""
    slope, curvature = derivatives(fn, y, weight)
    variance = variance / (1 - curvature * variance).clamp(min=least)
    return fn.at(Moments(fn.f.mean - slope * variance, variance))


@torch.no_grad()
def dense_share(sampled: Member, dense: Member, task: Task) -> float:
    """Return the posterior mean of the dense member's share in a mixture for left-out rows."""
    leaving, fn = task.weight.clamp(max=1), sampled.observation(task.x, task.offset)
    # Doubt about the masks can make a row's variance exceed its noise, as no Gaussian's does.
    turned = replace(task, x=dense.inputs(task.x))
    both = _without(fn, fn.f.var, task.y, leaving, 0.02), left_out(dense, turned, leaving)
    own, other = (part.log_density(task.y).cpu().numpy() for part in both)
    mixed = np.logaddexp(np.log1p(-_SHARES)[:, None] + own, np.log(_SHARES)[:, None] + other)
    return float(softmax(mixed @ task.weight.cpu().numpy()) @ _SHARES)
