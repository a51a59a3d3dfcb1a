"""Rescaling a dense classifier's logits by how well it predicts each row left out.

The dense prior spreads the signal over all directions. Real signals in wide tables are tidier, so
the fit is right more often than it expects, and its probabilities are too near the base rate.
"""

import math
from dataclasses import replace
from typing import Any

import torch
from scipy.optimize import minimize_scalar

from pyro_dropout._core.moments import Moments
from pyro_dropout._ensemble.linear import fit_dense
from pyro_dropout._ensemble.member import Member
from pyro_dropout._inference.expansion import derivatives
from pyro_dropout._inference.posterior import Posterior
from pyro_dropout._tables.task import Task

#: The prior standard deviation of the factor's logarithm. It keeps the factor finite where no row
#: is misclassified.
LOG_FACTOR_SCALE = 0.5

#: With more rows than this to a weight, the prior has little say and the factor would be 1.
_MAX_ROWS_PER_WEIGHT = 100

_MAX_OPERATIONS = 3e10

#: A factor above this shows a fit that its prior holds back. It is then tried with each row
#: counted so many times, which brings it near the widest margin between the classes. With more
#: rows than columns that is not done: one Newton step then flatters such a fit.
UNDERCONFIDENT, REPEATS = 1.3, 8


def calibrated(member: Member, task: Task) -> tuple[Member, float]:
    """Return a dense member with its logits rescaled, and the nats gained on left-out rows."""
    layer, n_rows = member.model.linear, len(task.y)
    applies = task.likelihood.link == "logit" and not layer.groups.has_unmasked
    is_cheap = n_rows * layer.n_in**2 * layer.n_out < _MAX_OPERATIONS
    is_wide = n_rows <= _MAX_ROWS_PER_WEIGHT * layer.n_in
    if not (applies and is_cheap and is_wide and member.components):
        return member, 0.0
    factor, best, before = _best_factor(left_out(member, task), task)
    if factor > UNDERCONFIDENT and task.x.shape[1] > n_rows:
        options = {**task.options, "tol": 1e-5}
        repeated = replace(task, sample_weight=task.weight * REPEATS, options=options)
        bolder = replace(fit_dense(repeated), weight=member.weight)
        bolder.posterior.elbo = member.posterior.elbo  # Its own is that of other data.
        its_factor, score, _ = _best_factor(left_out(bolder, repeated), task)
        if score > best + 1:
            member, factor, best = bolder, its_factor, score
    return _rescaled(member, factor), best - before


def _best_factor(fn: Any, task: Task) -> tuple[float, float, float]:
    """Return the best factor for left-out logits, its score, and the score of a factor of 1."""

    def score(log_factor: float) -> float:
        scaled = fn.at(Moments(fn.f.mean * math.exp(log_factor), fn.f.var))
        prior = -0.5 * (log_factor / LOG_FACTOR_SCALE) ** 2
        return float(scaled.log_density(task.y) @ task.weight) + prior

    best = minimize_scalar(lambda at: -score(at), bounds=(-2, 2), options={"xatol": 0.01})
    return math.exp(best.x), -best.fun, score(0)


@torch.no_grad()
def _rescaled(member: Member, factor: float) -> Member:
    old, layer = member.posterior, member.model.linear
    for parameter in (layer.weight, layer.bias):
        if parameter is not None:
            parameter.mul_(factor)
    record: Any = {"losses": old.losses, "elbo": old.elbo, "converged": old.converged}
    return replace(member, posterior=Posterior(old.model, old.guide, **record))


@torch.no_grad()
def left_out(member: Member, task: Task) -> Any:
    """Return each row's distribution given the others, by one Newton step away from the fit."""
    layer, x = member.model.linear, member.inputs(task.x)
    fn = replace(member, components=None).observation(x, None)
    slope, curvature = derivatives(fn, task.y, task.weight)
    inputs = x.columns(torch.arange(layer.n_in, device=x.device))
    precision = (1 / layer.slab.variance(0)).expand(layer.n_in)
    if layer.bias is not None:
        inputs = torch.cat([inputs, inputs.new_ones(len(x), 1)], dim=1)
        precision = torch.cat([precision, precision.new_full((1,), 1e-2)])
    variances = []
    for of_output in curvature.T:
        factor = torch.linalg.cholesky(inputs.T * of_output @ inputs + precision.diag())
        variances.append(
            torch.linalg.solve_triangular(factor, inputs.T, upper=False).square().sum(0)
        )
    # A repeated row goes out with all its repeats, which could otherwise vouch for each other.
    variance = torch.stack(variances, dim=1)
    variance = variance / (1 - curvature * variance).clamp(min=1e-6)
    return fn.at(Moments(fn.f.mean - slope * variance, variance))
