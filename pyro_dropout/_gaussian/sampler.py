"""The engine's first output: the posterior over masks and weights, from Markov chains."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from pyro_dropout._core.progress import advance, shown
from pyro_dropout._gaussian import prior
from pyro_dropout._gaussian.certain import Certain
from pyro_dropout._gaussian.chains import (
    Chains,
    correlations,
    flag_disagreement,
    run_chains,
    with_loose,
)
from pyro_dropout._gaussian.clusters import FINE, ROUGH, Clusters, effects_variance, with_spreads
from pyro_dropout._gaussian.expansion import Expansion, Point
from pyro_dropout._gaussian.prior import Blocks
from pyro_dropout._gaussian.sampled import Sampled, kept_columns
from pyro_dropout._gaussian.screen import screen
from pyro_dropout._gaussian.solve import Quadratic
from pyro_dropout._gaussian.state import Regression

#: The chains stop when no keep probability has a larger standard error.
TOLERANCE = 0.008

#: Or else after about so many operations, and as many again per 500 columns, up to 1,000.
BUDGET = 4e8

#: A short run takes this share of the budget, and moves the expansion so far towards its result.
_PILOT, _STEP = 0.1, 0.6

#: It runs over the likeliest masks: as many columns as are kept, and so many more.
_PILOTED = 200

#: There are up to so many, until no random effect's spread changes by this share, or else the
#: rows' curvature by this one.
_MOST_PILOTS, _SETTLED, _SETTLED_ROWS = 5, 0.15, 0.4

#: One Gaussian stands for the posterior on at most so many operations, cells and columns.
_MOST_SETTLING, _MOST_CELLS, _MOST_LINES = 2e9, 25_000_000, 300


class Run(NamedTuple):
    """Draws, the expansion that they are from, and the correlations among the sampled masks."""

    sampled: Sampled
    expansion: Expansion
    alike: np.ndarray
    chains: Chains


@shown("Sampling")
def sample(
    expansion: Expansion,
    blocks: Blocks,
    rng: np.random.Generator,
    chains: int = 4,
    effort: float = 1,
) -> Run:
    """Screen the masks, bring the expansion to where the posterior is, and run the chains."""
    advance("sampling")
    masks, blocks = screen(expansion, blocks, effort)
    prob, k = blocks.keep_prob[masks], expansion.fitted.shape[1]
    starts = np.vstack([prob > 0.5, rng.random((chains - 1, len(prob))) < prob])
    budget = effort * BUDGET * (1 + min(len(blocks.columns(masks)), 1000) / 500) * k**0.5
    expansion = settled(expansion, blocks, blocks.columns(masks[starts[0]]))
    order, sizes = np.argsort(-prob, kind="stable"), blocks.sizes[masks]
    likely = order[np.cumsum(sizes[order]) <= _PILOTED + prob @ sizes]
    likely = np.union1d(likely, np.flatnonzero((masks >= blocks.n_lines) | starts[0]))
    for _ in range(_MOST_PILOTS if expansion.latent or not expansion.is_exact else 0):
        limits, before = (_PILOT * budget, 4 * TOLERANCE), expansion
        pilot = _run(expansion, blocks, masks[likely], starts[:, likely], *limits, rng).sampled
        starts[:, likely], expansion = pilot.z[:, -1], _towards(expansion, blocks, pilot)
        if _has_settled(before, expansion):
            break
    run = _run(expansion, blocks, masks, starts, budget, TOLERANCE / effort**0.25, rng)
    flag_disagreement(run.chains)
    return run


def settled(expansion: Expansion, blocks: Blocks, columns: np.ndarray) -> Expansion:
    """Expand at one Gaussian over some columns, whose weights, unlike a guide's, may covary."""
    (n_rows, k), width = expansion.fitted.shape, len(columns)
    if expansion.latent:
        columns = columns[: _most_lines(expansion)]
        return with_spreads(expansion, expansion.weights, columns, blocks.variance[columns], ROUGH)
    is_dear = n_rows * width**2 * k > _MOST_SETTLING or n_rows * max(width, k) > _MOST_CELLS
    if expansion.is_exact or is_dear:
        return expansion
    point = expansion.settled(columns, blocks.variance[columns])
    return expansion.at(point) if blocks.slabs is None else expansion.refitted(point)


def _has_settled(before: Expansion, after: Expansion) -> bool:
    old, new = (cast(Clusters, own.latent) for own in (before, after))
    if old and new.change_from(old) >= _SETTLED:
        return False
    change = np.log(after.curvature.sum() / before.curvature.sum())
    return before.is_exact or abs(change) < _SETTLED_ROWS


def _most_lines(expansion: Expansion) -> int:
    return min(_MOST_LINES, _MOST_CELLS // len(expansion.fitted))


def _towards(expansion: Expansion, blocks: Blocks, sampled: Sampled) -> Expansion:
    tuned = _with_spreads(expansion, blocks, sampled) if expansion.latent else expansion
    if expansion.is_exact:
        return tuned
    # Rows that the kept columns explain with ease have no curvature, so that dropping the one
    # that separates them would seem to cost nothing (Hauck & Donner 1977).
    mean, var = sampled.point(expansion)
    expansion = replace(expansion, latent=tuned.latent, outcome=tuned.outcome)
    point = Point(expansion.with_effects(mean), var + effects_variance(expansion))
    return expansion.at(expansion.within_reach(point), _STEP)


def _with_spreads(expansion: Expansion, blocks: Blocks, sampled: Sampled) -> Expansion:
    keep = np.append(sampled.keep_prob, 1)[blocks.groups]
    lines = np.argsort(-keep, kind="stable")[: _most_lines(expansion)]
    lines = np.sort(lines[keep[lines] > 0.2])
    # A fit to what the effects left over has too narrow a slab for an input that they absorbed.
    variance = np.maximum(blocks.variance, (sampled.effect**2 + sampled.effect_scale**2).max(1))
    return with_spreads(expansion, sampled.mean, lines, (keep * variance)[lines], FINE)


def _run(
    expansion: Expansion,
    blocks: Blocks,
    masks: np.ndarray,
    starts: np.ndarray,
    budget: float,
    tolerance: float,
    rng: np.random.Generator,
) -> Run:
    """Sample under one expansion."""
    rising, certain = blocks.columns(masks), blocks.hints.certain
    score, information = expansion.alone
    score = score + information * expansion.weights[:-1]  # Each weight's, were it zero.
    order, mask_order = _by_content(score[rising], blocks.groups[rising], masks, certain)
    columns, ordered = rising[order], masks[mask_order]
    unit = blocks.units[columns]
    quadratic = expansion.quadratic(columns)
    regression = _regression(expansion, blocks, quadratic.in_units(unit), columns, ordered)
    variance = blocks.variance[columns] / unit**2
    split = Certain(regression, variance, len(certain)) if len(certain) else None
    rest = split.rest if split else regression
    own, variance = slice(len(rest.log_odds)), variance[: rest.starts[-1]]
    starts, alike = starts[:, mask_order[own]], correlations(regression)
    rest = with_loose(rest, alike[own, own], variance, starts[0])
    chains = run_chains(rest, variance, list(starts), tolerance=tolerance, budget=budget, rng=rng)
    chains = (split.completed(chains, rng) if split else chains).times(unit)

    keep_prob, se = blocks.keep_prob.copy(), np.full_like(blocks.keep_prob, np.nan)
    keep_prob[ordered], se[ordered] = chains.keep_prob, chains.keep_prob_se
    scale = (information + 1 / blocks.variance[:, None]) ** -0.5
    mean, effect = expansion.weights.copy(), scale**2 * score
    effect[columns], scale[columns], mean[columns] = chains.effect, chains.effect_scale, chains.mean
    mean[-1], back = quadratic.intercepts(chains.mean), np.argsort(mask_order)
    z, weights = chains.masks[..., back], np.concatenate(chains.weights)
    bias = rng.normal(quadratic.intercepts(weights), (quadratic.level_var * chains.noise) ** 0.5)
    is_kept = kept_columns(np.concatenate(z), masks, blocks.groups[rising])
    drawn = masks, z, weights[:, np.argsort(order)][is_kept], bias
    sampled = Sampled(blocks.groups, keep_prob, effect, scale, se, mean, chains.noise**0.5, *drawn)
    return Run(sampled, expansion, alike[back].T[back], chains)


def _by_content(
    score: np.ndarray, groups: np.ndarray, masks: np.ndarray, last: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Order columns and masks by their scores, so that the table's order changes no draw."""
    strength, place = (score**2).sum(1), np.searchsorted(masks, groups, side="right")
    mask_order = np.lexsort(
        (-np.bincount(place, strength, len(masks) + 1)[1:], np.isin(masks, last))
    )
    rank = np.append(-1, np.argsort(mask_order))
    return np.lexsort((-strength, rank[place])), mask_order


def _regression(
    expansion: Expansion,
    blocks: Blocks,
    quadratic: Quadratic,
    columns: np.ndarray,
    masks: np.ndarray,
) -> Regression:
    starts = np.cumsum([len(blocks.columns()), *blocks.sizes[masks]])
    regression = prior.fixed(quadratic.information, quadratic.score, starts, blocks.log_odds[masks])
    is_line = masks < blocks.n_lines
    regression.movable[~is_line] = np.isin(masks[~is_line], blocks.hints.movable)
    if blocks.learns_sparsity:
        regression = prior.with_sparsity(regression, np.delete(blocks.keep_prob, masks), is_line)
    if blocks.slabs is None:
        return regression
    if (least := expansion.outcome.least_noise) is not None:
        dof = expansion.outcome.weight.sum() - expansion.has_bias - starts[0]
        regression = prior.with_noise(regression, quadratic.total + dof * least, dof)
    slabs = np.where(is_line, blocks.slabs[columns[starts[:-1]]], -1)
    error_var = expansion.error_var
    if expansion.latent and blocks.n_lines:  # They take information from the columns.
        left = quadratic.information.diagonal(0, 1, 2)[:, starts[:-1][slabs == 0]]
        error_var = max(error_var, 1 / max(np.median(left), 1.0) if left.size else 0)
    return prior.with_slabs(regression, slabs, error_var)
