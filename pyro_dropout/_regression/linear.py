"""A linear fit: one variational fit of the Pyro model, and the engine's posterior from there."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from scipy.special import expit, logit

from pyro_dropout._core.params import assign
from pyro_dropout._data.design import DenseDesign, as_tensor
from pyro_dropout._encoding.task import Task
from pyro_dropout._gaussian.adjustment import adjust
from pyro_dropout._gaussian.clusters import ROUGH, Clusters, Random, with_spreads
from pyro_dropout._gaussian.expansion import Expansion, Point, array
from pyro_dropout._gaussian.findings import Selection, any_kept, by_parent, find_signals
from pyro_dropout._gaussian.left_out import divided, share_of
from pyro_dropout._gaussian.prior import Blocks
from pyro_dropout._gaussian.ridge import ridge_path
from pyro_dropout._gaussian.sampled import Sampled
from pyro_dropout._gaussian.sampler import sample
from pyro_dropout._layers.priors import UNMASKED_SCALE
from pyro_dropout._models.glm import GLM
from pyro_dropout._regression.member import Guided, Member, Solved
from pyro_dropout._regression.mixture import Mixture
from pyro_dropout._variational.outcome import Observed, around
from pyro_dropout.guides import BlockGuide, FixedGuide, FORGuide, UORGuide
from pyro_dropout.likelihoods._registry import fresh

GUIDES = {"for": FORGuide, "uor": UORGuide, "fixed": FixedGuide}

#: The fit starts by expecting half of the inputs to matter, up to this many. More only adds steps.
_MOST_EXPECTED = 500

#: With more rows than this to a column the prior has little say, and no dense fit is made.
_MOST_ROWS_PER_COLUMN = 100

#: Dropout alone does not bound the weight of a word that occurs in one class only. This does, as
#: a prior standard deviation of 10 on the logit would.
_RIDGE = 0.01


class Found(NamedTuple):
    members: list[Member]
    selection: Selection
    shift: np.ndarray | None = None
    random: Random | None = None
    expansion: Any = None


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


def fit_guide(task: Task, guide: Any) -> Guided:
    """Fit a guide, given by name or as a function of the model. Random effects are an offset."""
    task, guide = task.given_effects(), "for" if guide == "ensemble" else guide
    model = build(task)
    if guide == "for" and task.occam and task.n_masks > 2 * _MOST_EXPECTED:
        share = _MOST_EXPECTED / task.n_masks
        model.initialize(task.x, task.y, **task.per_row, keep_prob=share)
        return Guided(task.fit(model, FORGuide(model, init_keep_prob=share), warm_start=True))
    return Guided(task.fit(model, (guide if callable(guide) else GUIDES[guide])(model)))


def carried_on(
    task: Task, guide: Any, first: Guided, weights: np.ndarray, keep: np.ndarray, there: Expansion
) -> Guided:
    """Go on with a fit whose model has gained terms or priors, from where the engine has got to.

    `weights` are those if kept, with the intercept last.
    """
    if not task.occam:
        return fit_guide(task, guide)
    task, outcome = task.given_effects(), cast(Observed, there.outcome)
    model = build(task)
    model.likelihood.load_state_dict(outcome.likelihood.state_dict())
    (layer := model.linear).slab.load_state_dict(first.model.linear.slab.state_dict())
    information = array(task.x.column_squares(task.weight)) * there.curvature.sum(0)
    information /= outcome.weight.sum()
    # Doubt about a large effect would add more to the noise than the effect takes from it.
    effects = np.bincount(task.groups.cpu() + 1, (weights[:-1] ** 2 * information).sum(1))[1:]
    start = as_tensor(expit(logit(keep.clip(1e-9, 1 - 1e-12)).clip(max=np.log(20 + 100 * effects))))
    with torch.no_grad():
        assign(layer.weight, as_tensor(weights[:-1]))
        if layer.bias is not None:
            assign(layer.bias, as_tensor(weights[-1]))
        prior = layer.prior_variance(task.x, model.likelihood.noise_scale(), task.weight)
        assign(layer.log_scale, -0.5 * (prior.new_tensor(information) + 1 / prior).log())
    if guide in ("ensemble", "for"):
        made = FORGuide(model, init_keep_prob=start.to(task.x.device))
    else:
        made = (guide if callable(guide) else GUIDES[guide])(model)
    # It starts near its optimum, and in the ensemble it only starts the sampler.
    tol = 1e-3 if guide == "ensemble" else 1e-4
    return Guided(task.fit(model, made, warm_start=True, tol=tol))


def with_first_effects(task: Task) -> Task:
    """Fit the random effects as if no input mattered. Too wide a spread errs towards no finding."""
    likelihood = fresh(task.likelihood, task.likelihood.n_outputs).double()
    y, weight = task.y.cpu().reshape(len(task.y), -1), task.weight.cpu()
    base = y.new_zeros(len(y), likelihood.n_outputs)
    base += 0 if task.offset is None else task.offset.cpu().reshape(len(y), -1)
    given = {name: own.cpu() for name, own in task.given.items()}
    with torch.no_grad():
        level = array(likelihood._start(y, (weight / weight.sum())[:, None], base, **given))[None]
    outcome, fitted = Observed.of(likelihood, y, array(weight), **given), array(base) + level
    x, none = DenseDesign(base[:, :0]), np.zeros(0, dtype=int)
    empty = Expansion(x, outcome, level, level[:0], fitted, latent=task.clusters)
    empty = empty.at(Point(fitted, 0 * fitted))
    found = with_spreads(empty, level, none, np.zeros(0), ROUGH)
    return replace(task, clusters=cast(Clusters, found.latent), effects=found.effects(fitted))


def expanded(lead: Guided, task: Task) -> tuple[Expansion, Blocks]:
    """Return what the engine takes, starting from a fit."""
    expansion, blocks = around(
        lead.posterior, task.x, task.y, task.weight, task.offset, **task.given
    )
    if task.clusters is not None:
        point = Point(expansion.fitted + task.random_start(), expansion.point.var)
        expansion = replace(expansion, latent=task.clusters).at(point)
    slabs = np.zeros_like(blocks.groups) if task.slabs is None else task.slabs.cpu().numpy()
    learns = task.prior_keep is None
    return expansion, replace(blocks, slabs=slabs, learns_sparsity=learns, hints=task.hints)


def solve(lead: Guided, task: Task, guide: Any) -> Found:
    """Sample the posterior that a fit approximates. A guide that was named still predicts."""
    if reason_to_refuse(lead):
        return as_fitted([lead], task.hints.parents)
    expansion, blocks = expanded(lead, task)
    sampled, expansion, alike, _ = sample(expansion, blocks, np.random.default_rng(task.seed))
    adjusted = adjust(expansion, blocks, sampled) if (blocks.groups < 0).any() else None
    shown = adjusted.applied(sampled) if adjusted else sampled
    shown = shown.centred() if task.likelihood.joint else shown
    if task.clusters is None and task.fit_intercept and task.likelihood.link == "log":
        shown = shown.lowered(expansion.outcome.overshoot(expansion.predictor(shown.mean)))
    inputs = by_parent(shown, blocks.hints.parents)
    own = slice(np.searchsorted(shown.masks, blocks.n_lines))
    signals = find_signals(inputs.keep_prob, inputs.masks, inputs.flat_z, alike[own, own])
    selection = Selection(inputs.keep_prob, shown.effect, shown.effect_scale, signals, shown)
    if task.clusters is not None:
        members: list[Member] = [replace(lead, weight=0), _solved(shown, expansion.outcome, task)]
        shift = adjusted and adjusted.shift(shown.mean[:-1])
        return Found(members, selection, shift, Random.of(expansion, shown), expansion)
    point = shown.point(expansion)
    doubt = expansion.outcome.most_doubt(point)
    if not expansion.is_exact:
        outcome = expansion.outcome.refitted(Point(point.mean, doubt * point.var))
        expansion = replace(expansion, outcome=outcome)
    sparse = replace(_solved(shown, expansion.outcome, task), doubt=doubt)
    members = [replace(lead, weight=0), replace(sparse, weight=0)]
    if guide == "ensemble":
        members[1:] = _weighed(sparse, point, expansion, blocks, task, alike)
    else:
        members[0] = _with_wide_priors(lead, task, guide, sampled, expansion, blocks)
    shift = adjusted and adjusted.shift(Mixture(members).coefficients()[0].numpy())
    return Found(members, selection, shift, None, expansion)


def reason_to_refuse(lead: Guided) -> str | None:
    if not lead.is_linear:
        return (
            "A network's keep probabilities describe one of many local optima. They end near 0 or "
            "1 whatever the evidence, and keep one of several correlated inputs by chance, so no "
            "error rate or coverage can be promised. keep_prob_ > 0.5 gives the inputs that it "
            "uses; for select and credible_sets, fit a linear model (hidden_layer_sizes=())."
        )
    if not lead.model.occam:
        return (
            "With occam=False keeping an input costs nothing, so its keep probability is no "
            "evidence that it matters. Fit with occam=True."
        )
    if not isinstance(lead.posterior.guide, (FORGuide, BlockGuide)):
        return (
            "This guide fixes the keep probabilities or ties them together, so they say "
            "nothing about which input matters. Fit with guide='ensemble' or 'for'."
        )
    return None


def as_fitted(members: list[Any], parents: Any) -> Found:
    """Take the first fit's own keep probabilities and weights, with no intervals and no sets."""
    member = members[0]
    keep = member.posterior.keep_prob()
    if member.is_linear:
        prob, effect = keep["z"], member.model.linear.weight.detach().cpu().numpy().copy()
    else:
        prob, effect = member.model.input_keep_prob(keep), np.zeros((0, 0))
    by_input = any_kept(prob.double().cpu().numpy(), parents)
    return Found(members, Selection(by_input, effect, np.full_like(effect, np.nan), []))


def _solved(weights: Any, outcome: Any, task: Task) -> Solved:
    return Solved(weights, copy.deepcopy(outcome.likelihood).to(task.x.device))


def _weighed(
    sparse: Solved,
    point: Point,
    expansion: Expansion,
    blocks: Blocks,
    task: Task,
    alike: np.ndarray,
) -> list[Member]:
    """Return the sampled posterior and the fits that keep every line, each with its share."""
    outcome, noise, least = expansion.outcome, sparse.weights.noise, expansion.outcome.least_noise
    width, is_perfect = blocks.width, False
    if least is not None:
        outcome, is_perfect = outcome.scaled(noise), bool((noise**2 < 10 * least).all())
    if is_perfect or not blocks.n_lines or outcome.weight.sum() > _MOST_ROWS_PER_COLUMN * width:
        return [sparse]
    free = blocks.columns(), UNMASKED_SCALE**2
    ridge, its_outcome, density = ridge_path(expansion, width, *free, alike)
    sampled = cast(Sampled, sparse.weights)
    rest = expansion.variance_without(sampled.columns)
    mean, var = divided(outcome, point, rest)
    own = outcome.log_density(Point(mean, sparse.doubt * var))
    # With a column for each row a fit passes through any y, and no row can be divided out of it.
    is_saturated = expansion.is_exact and sampled.keep_prob.sum() >= len(own)
    if not (share := 1.0 if is_saturated else share_of(density, own, outcome.weight)):
        return [sparse]
    dense: list[Member] = [_solved(ridge, its_outcome, task)]
    if task.mostly_zero and outcome.is_logit and blocks.n_lines >= max(len(task.y) / 10, 200):
        dense.append(_dropout(task, width))
    dense = [replace(member, weight=share / len(dense)) for member in dense]
    return [replace(sparse, weight=1 - share), *dense]


def _dropout(task: Task, width: int) -> Guided:
    """Classic fast dropout at keep 0.5 (Wang & Manning), which predicts well from rare words."""
    is_masked, padding = task.groups[:width] >= 0, task.x.shape[1] - width
    x, groups = task.x.leading(width), torch.where(is_masked, is_masked.cumsum(0) - 1, -1)
    lines = replace(task, x=x, occam=False, groups=groups, prior_keep=None, variance=None)
    model = build(lines, _RIDGE)
    return Guided(lines.fit(model, FixedGuide(model, 0.5)), is_dense=True, padding=padding)


def _with_wide_priors(
    lead: Guided, task: Task, guide: Any, sampled: Sampled, expansion: Expansion, blocks: Blocks
) -> Guided:
    """Give a fit the widths that the posterior has for columns that cancel, if it has any."""
    squares = (sampled.mean[:-1] ** 2).max(1)
    if not (is_wide := squares > 100 * blocks.variance).any():
        return lead
    given = 0 if task.variance is None else array(task.variance)
    task = replace(task, variance=as_tensor(np.where(is_wide, 100 * squares, given)))
    weights = np.vstack([sampled.effect, sampled.mean[-1]])
    return carried_on(task, guide, lead, weights, sampled.keep_prob, expansion)
