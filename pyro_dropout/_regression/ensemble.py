"""The default: sparse fits and a dense one, weighted by their bounds."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.calibration import calibrated
from pyro_dropout._regression.linear import fit_dense, fit_single, fit_sparse, rotated
from pyro_dropout._regression.member import Member
from pyro_dropout._regression.text import FITS, held_out_shares, is_text


def fit_linear(task: Task, guide: Any) -> list[Member]:
    """Return the members, with weights that sum to 1, the best sparse fit first."""
    if guide != "ensemble" or not (task.occam and task.n_masks):
        return [fit_single(task, "for" if guide == "ensemble" else guide)]
    members = _by_held_out_rows(task) if is_text(task) else _by_bounds(task)
    return sorted(members, key=lambda member: (member.kind != "sparse", -member.posterior.elbo))


def _by_bounds(task: Task) -> list[Member]:
    """Half of the prior is on the dense fit."""
    turned, components = rotated(task)
    dense = fit_dense(turned, components)
    sparse = fit_sparse(task, rival=dense.posterior.elbo)
    dense.weight = sum(member.weight for member in sparse)
    bounds = [member.posterior.elbo for member in (*sparse, dense)]
    if bounds[-1] > max(bounds) - 2.5 * _temperature(task):  # Else it has too little weight.
        dense, gain = calibrated(dense, turned)
        bounds[-1] += gain
    return reweighed([*sparse, dense], bounds, task)


def _by_held_out_rows(task: Task) -> list[Member]:
    shares = held_out_shares(task)
    members = fit_sparse(task)
    members = reweighed(members, [member.posterior.elbo for member in members], task)
    for member in members:
        member.weight *= shares["sparse"]
    for kind, fit in FITS.items():
        if shares[kind] >= 0.01:
            members.append(replace(fit(task), weight=shares[kind]))
    total = sum(member.weight for member in members)
    return [replace(member, weight=member.weight / total) for member in members]


def reweighed(members: list[Member], bounds: list[float], task: Task) -> list[Member]:
    """Turn prior weights into ones proportional to prior * exp(2 F / sqrt(n)).

    The bounds fall short of the evidence by different amounts, which grow with n. Untempered,
    the weights would put everything on one member for that reason alone.
    """
    prior = np.log([member.weight for member in members])
    weights = softmax(prior + np.array(bounds) / _temperature(task))
    for member, weight in zip(members, weights, strict=True):
        member.weight = float(weight)
    return members


def _temperature(task: Task) -> float:
    return max(float(task.weight.sum()) ** 0.5 / 2, 1)
