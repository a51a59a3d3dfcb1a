"""One sampled posterior in place of a table's sparse fits."""

import copy
import warnings
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from pyro_dropout._core.moments import Moments
from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.added import Random
from pyro_dropout._regression.clusters import random_posterior, settled
from pyro_dropout._regression.left_out import dense_share, is_worthwhile
from pyro_dropout._regression.member import Member
from pyro_dropout._regression.mixture import Mixture
from pyro_dropout._regression.text import is_text
from pyro_dropout._selection.adjustment import Adjusted, adjust
from pyro_dropout._selection.joint import by_parent
from pyro_dropout._selection.result import Selection
from pyro_dropout._selection.signals import find_signals
from pyro_dropout._variational.expansion import refit_noise
from pyro_dropout._variational.nuisance import Clusters
from pyro_dropout._variational.sampling.linear import Learned, sample_linear
from pyro_dropout._variational.sampling.sampled import Sampled
from pyro_dropout._variational.sampling.screen import LARGEST_MASK, StandIns, screen
from pyro_dropout._variational.sampling.working import Working

CHAINS = 4

#: Chains start from the optima within so many nats of the best. One that could not leave a worse
#: optimum would give it an equal share.
NATS = 3.0

_MOST_ROUNDS, _SETTLED = 5, 0.15


class Found(NamedTuple):
    members: list[Member]
    selection: Selection
    adjusted: Adjusted | None = None
    random: Random | None = None


def sample_clustered(lead: Member, task: Task) -> Found:
    """Short runs show which weights the spreads must be judged beside, until those settle."""
    lead, task, point = settled(lead, task)
    for _ in range(_MOST_ROUNDS):
        before = cast(Clusters, task.clusters)
        with warnings.catch_warnings(action="ignore"):
            short = sample_members([lead], task, point=point, effort=0.1)
        lead, task, point = settled(short.members[0], task)
        if cast(Clusters, task.clusters).change_from(before) < _SETTLED:
            break
    return sample_members([lead], task, point=point)


def sample_members(
    members: list[Member],
    task: Task,
    *,
    quick: bool = False,
    point: Moments | None = None,
    effort: float = 1.0,
) -> Found:
    """Sample from the sparse members, which come first, the best in the lead.

    If `quick`, the prior and the noise are the fit's, only its kept masks and their stand-ins are
    sampled, and the fit still makes the predictions. With clusters, the likelihood is expanded at
    the predictor `point`.
    """
    lead, sparse = members[0], [member for member in members if member.kind == "sparse"]
    working = Working.around(lead.posterior, task.x, task.y, task.weight, task.offset)
    if point is not None:
        fitted = working.observation
        shift = (point.mean - fitted.f.mean).cpu().numpy()
        working = replace(working, clusters=task.clusters).moved(fitted.at(point), shift)
    stand_ins = StandIns(task.x, working.groups, task.weight)
    count, parents = task.n_masks - len(task.hints.parents), task.hints.parents
    masks = screen(working, stand_ins, near_only=quick, count=count)
    shaped = np.concatenate([np.arange(count, task.n_masks), task.hints.certain, *parents])
    masks = np.union1d(masks, shaped[(shaped >= count) | (stand_ins.sizes(shaped) <= LARGEST_MASK)])
    optima = [m.posterior for m in sparse if not m.posterior.elbo < lead.posterior.elbo - NATS]
    starts = [(fit.keep_prob()["z"] > 0.5).cpu().numpy() for fit in (optima * CHAINS)[:CHAINS]]
    slabs = np.zeros_like(working.groups) if task.slabs is None else task.slabs.cpu().numpy()
    slabs = np.where(working.groups < count, slabs, -1)
    learned = None if quick else Learned(slabs, sparsity=task.prior_keep is None)
    effort, rng = 0.25 if quick else effort, np.random.default_rng(task.seed)
    sampled, alike = sample_linear(
        working, stand_ins, masks, starts, learned, hints=task.hints, effort=effort, rng=rng
    )
    adjusted = adjust(working, stand_ins, sampled) if (working.groups < 0).any() else None
    sampled = adjusted.applied(sampled) if adjusted else sampled
    if task.likelihood.joint:
        sampled = sampled.centred()
    inputs, own = by_parent(sampled, parents), slice(np.searchsorted(masks, count))
    signals = find_signals(inputs.keep_prob, inputs.masks, inputs.flat_z, alike[own, own])
    # On words, held-out rows weighed the variational fits, which also predict better there.
    is_worse = quick or (is_text(task) and not parents) or _mean_is_all_tail(sampled, task)
    if task.clusters or not is_worse:
        weight = sum(member.weight for member in sparse)
        members = [replace(lead, weight=weight, sampled=sampled), *members[len(sparse) :]]
        if task.likelihood.entangled and not task.clusters:
            f = Moments(*Mixture([replace(members[0], weight=1)]).predictor(task.x, task.offset))
            likelihood = copy.deepcopy(lead.model.likelihood)
            refit_noise(likelihood, f, task.y, task.weight)
            members[0] = members[0].refrozen(likelihood)
        # A bound undervalues the sampled posterior. For classes, left-out rows overvalue it more.
        has_noise = working.is_exact and working.least_noise.max() < 0.1
        if has_noise and len(members) == 2 and is_worthwhile(members[1], task):
            members[1].weight = dense_share(members[0], members[1], task)
            members[0].weight = 1 - members[1].weight
    effects = sampled.effect, sampled.effect_scale
    selection = Selection(inputs.keep_prob, *effects, signals, sampled)
    return Found(members, selection, adjusted, random_posterior(working, sampled))


def _mean_is_all_tail(sampled: Sampled, task: Task) -> bool:
    """With a handful of events, E[exp(f)] rests on a tail that no expansion describes."""
    if task.likelihood.link != "log":
        return False
    rows = task.x.rows(slice(1000))
    return bool(sampled.predictor(rows, covariance=False).variance().median() > 1)
