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
from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.left_out import is_worthwhile, left_out
from pyro_dropout._regression.linear import fit_dense
from pyro_dropout._regression.member import Member

#: The prior standard deviation of the factor's logarithm. It keeps the factor finite where no row
#: is misclassified.
LOG_FACTOR_SCALE = 0.5

#: A factor above this shows a fit that its prior holds back. It is then tried with each row
#: counted so many times, which brings it near the widest margin between the classes. With more
#: rows than columns that is not done: one Newton step then flatters such a fit.
UNDERCONFIDENT, REPEATS = 1.3, 8


def calibrated(member: Member, task: Task) -> tuple[Member, float]:
    """Return a dense member with its logits rescaled, and the nats gained on left-out rows.

    The task is the one that it was fitted to, after any rotation.
    """
    applies = task.likelihood.link == "logit" and not member.model.linear.groups.has_unmasked
    if not (applies and member.components and is_worthwhile(member, task)):
        return member, 0.0
    factor, best, before = _best_factor(left_out(member, task), task)
    if factor > UNDERCONFIDENT and len(member.components.directions) > len(task.y):
        options = {"tol": 1e-5, **task.options}
        repeated = replace(task, sample_weight=task.weight * REPEATS, options=options)
        bolder = replace(fit_dense(repeated, member.components), weight=member.weight)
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
    layer = member.model.linear
    for parameter in (layer.weight, layer.bias):
        if parameter is not None:
            parameter.mul_(factor)
    return member.refrozen()
