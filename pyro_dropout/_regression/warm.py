"""A variational fit that starts where a joint Gaussian ended."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit, logit

from pyro_dropout._core.params import assign
from pyro_dropout._data.design import as_tensor
from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.ensemble import reweighed
from pyro_dropout._regression.joint import Joint
from pyro_dropout._regression.linear import GUIDES, build
from pyro_dropout._regression.member import Member
from pyro_dropout.guides import FORGuide

#: The fit starts near its optimum, and only guides the sampler.
_TOLERANCE = 1e-4


class More(NamedTuple):
    """The start for columns and masks that the earlier fit lacked, and their share of the bias."""

    weights: np.ndarray
    keep_prob: np.ndarray
    level: np.ndarray


def fit_from(
    task: Task,
    guide: Any,
    linear: Member,
    lines: np.ndarray,
    joint: Joint,
    more: More | None = None,
) -> Member:
    """`joint` has moved these `lines` of the earlier, `linear` fit, and its intercept."""
    task = task.given_effects()
    model, old = build(task), linear.model.linear
    more = more or More(np.zeros((0, old.n_out)), np.zeros(0), np.zeros(1))
    layer, groups = model.linear, task.groups.cpu().numpy()
    model.likelihood.load_state_dict(joint.likelihood.state_dict())
    layer.slab.load_state_dict(old.slab.state_dict())
    weights = np.vstack([old.weight.detach().cpu().numpy(), more.weights])
    found = joint.mean.T[: len(lines) + 1]
    keep = linear.posterior.keep_prob()["z"].cpu().numpy()
    keep = np.append(keep, more.keep_prob)
    is_needed = (found[:-1] ** 2 * joint.information()[: len(lines)]).sum(1) > 9
    weights[lines], needed = found[:-1], groups[lines[is_needed]]
    keep[needed[needed >= 0]] = 1
    sizes = task.x.column_squares(task.weight).cpu().numpy()
    information = sizes * joint.curvature.sum(0) / float(joint.weight.sum())
    # Doubt about a large effect would add more to the noise than the effect takes from it.
    effects = np.bincount(groups + 1, (weights**2 * information).sum(1))[1:]
    start = as_tensor(expit(logit(keep.clip(1e-9, 1 - 1e-12)).clip(max=np.log(20 + 100 * effects))))
    with torch.no_grad():
        assign(layer.weight, as_tensor(weights))
        if layer.bias is not None:
            assign(layer.bias, as_tensor(found[-1] + more.level))
        prior = layer.prior_variance(task.x, model.likelihood.noise_scale(), task.weight)
        assign(layer.log_scale, -0.5 * (prior.new_tensor(information) + 1 / prior).log())
    if guide in ("ensemble", "for"):
        made = FORGuide(model, init_keep_prob=start.to(task.x.device))
    else:
        made = (guide if callable(guide) else GUIDES[guide])(model)
    return Member(task.fit(model, made, warm_start=True, tol=_TOLERANCE))


def with_lead(lead: Member, before: Member, members: list[Member], task: Task) -> list[Member]:
    """Put a better fit in the sparse members' place, with the weight that its gain earns."""
    others = [member for member in members if member.kind != "sparse"]
    lead.weight = max(1 - sum(member.weight for member in others), 1e-12)
    gain = max(lead.posterior.elbo - before.posterior.elbo, 0)
    return reweighed([lead, *others], [gain] + [0] * len(others), task)
