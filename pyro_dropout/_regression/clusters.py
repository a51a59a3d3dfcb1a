"""Random effects beside a table's masked weights.

The Pyro model takes their means as an offset. Their spreads come from the evidence, on one Gaussian
with the likely weights, and the sampler integrates the effects out.
"""

from dataclasses import replace

import numpy as np
import torch

from pyro_dropout._core.moments import Moments
from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.added import Random
from pyro_dropout._regression.joint import WIDE, Joint
from pyro_dropout._regression.member import Member
from pyro_dropout._variational.sampling.sampled import Sampled
from pyro_dropout._variational.sampling.working import Working
from pyro_dropout.likelihoods._registry import fresh

#: So many weights move with the effects, and fewer where they would pass so many cells.
_MOST_LINES, _MOST_CELLS = 300, 30_000_000

#: The steps end when no covariance changes by this share, for a start and for the result.
_MOST_STEPS, _ROUGH, _FINE = 100, 0.03, 0.002

_MOST_LEANS, _POSSIBLE = 5_000_000, 0.2


def with_first_effects(task: Task) -> Task:
    """Fit the effects as if no input mattered. Too wide a spread errs on the side of no finding."""
    likelihood = fresh(task.likelihood, task.likelihood.n_outputs).double()
    y, weight = task.y.cpu(), task.weight.cpu()
    base = y.new_zeros(len(y), likelihood.n_outputs)
    base += 0 if task.offset is None else task.offset.cpu().reshape(len(y), -1)
    with torch.no_grad():
        level = likelihood._start(y.reshape(len(y), -1), (weight / weight.sum())[:, None], base)
    joint = Joint(likelihood, y, weight, base.numpy(), Moments(base + level), task.clusters)
    return _converged(task, joint, np.ones((1, len(y))), np.array([WIDE]), _ROUGH)


def settled(member: Member, task: Task) -> tuple[Member, Task, Moments]:
    """Refit the effects, their spreads and the noise beside the weights that a member may keep.

    Also returns the predictor there. A fit to what the effects left over has too narrow a slab for
    an input that they absorbed, so a sampled weight's prior is at least its own second moment.
    """
    sampled, groups = member.sampled, task.groups.cpu().numpy()
    keep = sampled.keep_prob if sampled else member.posterior.keep_prob()["z"].cpu().numpy()
    keep = np.append(keep, 1)[groups]
    lines = np.argsort(-keep, kind="stable")[: min(_MOST_LINES, _MOST_CELLS // len(task.y))]
    lines = np.sort(lines[keep[lines] > (_POSSIBLE if sampled else 0.5)])
    joint, columns, variance = Joint.around(member, task, np.arange(len(task.y)), lines)
    if sampled:
        squares = (sampled.effect**2 + sampled.effect_scale**2)[lines].max(1)
        variance[:-1] = keep[lines] * np.maximum(variance[:-1], squares)
    task = _converged(task, joint, columns, variance, _FINE if sampled else _ROUGH)
    f = joint.observation.f
    point = Moments(f.mean.to(task.x.device), f.variance().to(task.x.device))
    return replace(member.refrozen(joint.likelihood), sampled=None), task, point


def _converged(
    task: Task, joint: Joint, columns: np.ndarray, variance: np.ndarray, tolerance: float
) -> Task:
    for _ in range(_MOST_STEPS):
        joint.use(columns.copy())
        joint.solve(variance)
        if max(joint.improve_spreads(), joint.moved**0.5) < tolerance:
            break
    joint.expand()
    return replace(task, clusters=joint.clusters, effects=joint.effects)


def random_posterior(working: Working, sampled: Sampled) -> Random | None:
    if (clusters := working.clusters) is None:
        return None
    size, shift, noise = clusters.z.shape[1], working.shift_to(sampled.mean), sampled.noise**2
    pairs = list(zip(working.nuisances, shift.T, strict=True))
    doubt = map(np.stack, zip(*map(clusters.doubt, working.nuisances), strict=True))
    lean = None
    if size * len(noise) * (len(sampled.varying) + 1) <= _MOST_LEANS:
        crosses = (
            own.solve(np.column_stack([working.crossed(own, sampled.varying), own.cross.sum(0)]))
            for own in working.nuisances
        )
        lean = -np.stack([own[:size] for own in crosses])
    return Random(
        [own * noise[:, None, None] for own in clusters.covariance],
        np.column_stack([nuisance.best(moved)[:size] for nuisance, moved in pairs]),
        [own * noise[:, None, None, None] for own in doubt],
        lean,
    )
