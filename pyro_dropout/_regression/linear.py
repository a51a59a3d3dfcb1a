"""The kinds of linear fit that an ensemble holds."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.params import assign
from pyro_dropout._encoding.task import Task
from pyro_dropout._models.glm import GLM
from pyro_dropout._regression.components import Components
from pyro_dropout._regression.greedy import promising_columns, start_at_least_squares
from pyro_dropout._regression.member import Member
from pyro_dropout._variational.expansion import derivatives
from pyro_dropout._variational.recording import sharing
from pyro_dropout.guides import FixedGuide, FORGuide, UORGuide
from pyro_dropout.likelihoods._registry import fresh

GUIDES = {"for": FORGuide, "uor": UORGuide, "fixed": FixedGuide}

#: The numbers of inputs that the sparse starts expect to matter.
EXPECTED_INPUTS = (2, 5, 30, 100)

#: A single start expects half of them, up to this many. More only adds steps.
_MOST_EXPECTED = 500


def build(task: Task, ridge: float = 0.0) -> GLM:
    model = GLM(
        task.x.shape[1],
        fresh(task.likelihood, task.likelihood.n_outputs),
        task.occam,
        fit_intercept=task.fit_intercept,
        groups=task.groups.cpu(),
        prior_keep=task.prior_keep,
        ridge=ridge,
    )
    model.restricted = task.occam and task.fit_intercept and task.likelihood.additive
    if task.occam and task.slabs is not None:
        model.linear.slab.divide(task.slabs)
    if task.variance is not None:
        model.linear.slab.fix(task.variance)
    # Single precision would save no time, since the products with X are the cost.
    return model.to(task.x.device, torch.float64)


def fit_single(task: Task, guide: Any) -> Member:
    """Fit one guide, given by name or as a function of the model, from its usual start."""
    model = build(task)
    if guide == "for" and task.occam and task.n_masks > 2 * _MOST_EXPECTED:
        share = _MOST_EXPECTED / task.n_masks
        model.initialize(task.x, task.y, **task.per_row, keep_prob=share)
        return Member(task.fit(model, FORGuide(model, init_keep_prob=share), warm_start=True))
    return Member(task.fit(model, (guide if callable(guide) else GUIDES[guide])(model)))


def fit_sparse(task: Task, *, one_start: bool = False, rival: float = -math.inf) -> list[Member]:
    """Fit the FOR family from several starts. It has many optima, and no one start finds all.

    Returns one member for each optimum, weighted by the number of starts that found it. `rival`
    is the dense fit's bound.
    """
    generator, rank = torch.Generator().manual_seed(task.seed), _rank_masks(task)
    recordings: dict[Any, Any] = {}
    members: list[Member] = []

    def start(share: float, chosen: list[int] | None = None) -> None:
        model = build(task)
        model.initialize(task.x, task.y, **task.per_row, keep_prob=share)
        # Copies of a column must not start alike, or they would stay at a saddle, both kept.
        jitter = torch.randn(task.n_masks, generator=generator, dtype=torch.float64).to(rank.device)
        keep = (jitter[rank] * 0.5 + jitter.new_tensor(share).logit()).sigmoid()
        if chosen:
            keep = start_at_least_squares(model, task, chosen, keep)
        with sharing(recordings):
            member = Member(task.fit(model, FORGuide(model, init_keep_prob=keep), warm_start=True))
        if twin := next((other for other in members if _are_alike(member, other)), None):
            twin.weight += 1
        else:
            members.append(member)

    # They run in turn: one batch is slower for two starts, at which most fits stop.
    shares = sorted({min(count / task.n_masks, 0.9) for count in EXPECTED_INPUTS})
    start(shares.pop())
    if shares and not one_start:
        start(shares.pop(0))
        # Where the densest and the sparsest start meet, those between them add nothing.
        for share in shares if len(members) > 1 else ():
            start(share)
    if not task.likelihood.additive:
        return members
    n_rows, n_columns = task.x.shape
    if task.n_masks > n_rows and (chosen := promising_columns(task)):
        start(len(chosen) / task.n_masks, chosen)
    # An effect in the difference of two columns needs both at once, which only the dense fit sees.
    is_behind = rival > max(member.posterior.elbo for member in members) + 5
    if is_behind and 3 * n_columns < n_rows and n_rows * n_columns**2 < 1e9:
        start(0.9, (task.groups >= 0).nonzero()[:, 0].tolist())
    return members


def _are_alike(a: Member, b: Member) -> bool:
    """Whether two starts found one optimum."""
    gaps = (a.posterior.keep_prob()["z"] - b.posterior.keep_prob()["z"]).abs()
    slack = max(0.1, 2e-5 * abs(a.posterior.elbo))  # The stopping rule's tolerance is relative.
    return (
        abs(a.posterior.elbo - b.posterior.elbo) < slack
        and int((gaps > 0.05).sum()) <= len(gaps) // 10_000
    )


def _rank_masks(task: Task) -> Tensor:
    """Order the masks by content, so that the jitter does not depend on the columns' order."""
    y = task.y.reshape(len(task.y), -1)
    products = task.x.transpose_times((y - y.mean(0)) * task.weight[:, None]).square().sum(1)
    strength = products.new_zeros(task.n_masks + 1).index_add(0, task.groups + 1, products)[1:]
    return strength.argsort(stable=True).argsort()


def rotated(task: Task, dtype: torch.dtype | None = None) -> tuple[Task, Components | None]:
    """Return the task of a dense fit, on principal components if they are affordable."""
    task = replace(task, prior_keep=torch.ones(()))
    if not Components.are_affordable(task.x):
        return task, None
    components, x = Components.learn(task.x, task.weight, task.groups < 0, dtype)
    return replace(task, x=x, groups=components.groups(), slabs=None, variance=None), components


def fit_dense(task: Task, components: Components | None) -> Member:
    """Keep everything: a ridge whose penalty is learned. It takes what `rotated` returns."""
    model = build(task)
    model.initialize(task.x, task.y, **task.per_row, keep_prob=1.0)
    posterior = task.fit(model, FixedGuide(model, 1.0), warm_start=True)
    if components is not None and (wider := _with_wider_slab(Member(posterior), task)):
        second = task.fit(wider, FixedGuide(wider, 1.0), warm_start=True)
        posterior = max(posterior, second, key=lambda fitted: fitted.elbo)
    return Member(posterior, "dense", components=components)


@torch.no_grad()
def _with_wider_slab(member: Member, task: Task) -> GLM | None:
    """Return a new start, if a narrow slab left a clear effect on a small component unfitted."""
    slope, curvature = derivatives(member.observation(task.x, task.offset), task.y, task.weight)
    score, information = (
        task.x.transpose_times(slope),
        task.x.transpose_times(curvature, squared=True),
    )
    is_clear = score**2 > (2 * math.log(score.numel()) + 12) * information
    if not is_clear.any():
        return None
    model = build(task)
    model.load_state_dict(member.model.state_dict())
    layer = model.linear
    layer.slab.start_at(float((score / information)[is_clear].abs().max()))
    precision = information + 1 / layer.prior_variance(task.x, 0, None)
    assign(layer.weight, (score + information * layer.weight) / precision)
    assign(layer.log_scale, -0.5 * precision.log())
    return model


def fit_dropout(task: Task, ridge: float) -> Member:
    """Classic fast dropout at keep 0.5 (Wang & Manning), with a mask on every column."""
    groups = torch.where(task.groups < 0, -1, (task.groups >= 0).cumsum(0) - 1)
    task = replace(task, occam=False, groups=groups, prior_keep=None)
    model = build(task, ridge)
    return Member(task.fit(model, FixedGuide(model, 0.5)), "dropout")
