"""From variational fits of a GLM to draws from its posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pyro_dropout._variational.sampling import prior
from pyro_dropout._variational.sampling.certain import Certain
from pyro_dropout._variational.sampling.chains import (
    Chains,
    correlations,
    flag_disagreement,
    run_chains,
    with_loose,
)
from pyro_dropout._variational.sampling.sampled import Sampled, kept_columns
from pyro_dropout._variational.sampling.screen import StandIns
from pyro_dropout._variational.sampling.state import Regression
from pyro_dropout._variational.sampling.working import Quadratic, Working

#: The chains stop when no keep probability has a larger standard error.
TOLERANCE = 0.008

#: Or else after about so many operations, and as many again per 500 columns, up to 1,000.
BUDGET = 4e8

#: Above so many operations for a step, the rows are so many that the fit's own expansion will do.
_MOST_SETTLING = 2e9

#: A first run takes this share of the budget, and moves the expansion so far towards its result.
_PILOT, _STEP = 0.1, 0.6


@dataclass(frozen=True)
class Learned:
    """What is sampled too, and not held at the fit's value. The Normal's noise always is."""

    slabs: np.ndarray  # (p,): each column's slab, or -1 where its prior is given
    sparsity: bool


@dataclass(frozen=True)
class Hints:
    """About the last masks, which are those of curves and pairs, and whose priors are given.

    Attributes
    ----------
    parents : list of arrays
        For each of them, the masks of its inputs.
    certain, movable : arrays
        Those of all masks that no chain would drop, and those of these that may trade places.
    """

    parents: Sequence[np.ndarray] = ()
    certain: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    movable: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))


def sample_linear(
    working: Working,
    stand_ins: StandIns,
    masks: np.ndarray,
    starts: Sequence[np.ndarray],
    learned: Learned | None,
    *,
    hints: Hints | None = None,
    effort: float = 1.0,
    rng: np.random.Generator,
) -> tuple[Sampled, np.ndarray]:
    """Run a chain over `masks` from each of the `starts`, which are values of all masks.

    Also returns the largest correlation in size between the columns of each two of `masks`.
    """
    (n_rows, k), alone = working.slope.shape, working.alone()
    kept = stand_ins.columns([-1, *masks[starts[0][masks]]])
    columns = np.sort(stand_ins.columns([-1, *masks]))
    if n_rows * len(kept) ** 2 * k < _MOST_SETTLING:
        working = working.settled(kept, working.prior_var[kept])
    budget = effort * BUDGET * (1 + min(len(columns), 1000) / 500) * k**0.5
    problem, starts = (columns, masks, learned, hints or Hints(), alone), [z[masks] for z in starts]
    if not (working.is_exact or working.clusters):
        # Rows that the fit explains with ease have no curvature, so that dropping the column
        # that separates them seems to cost nothing (Hauck & Donner 1977).
        pilot = _sample(working, *problem, starts, _PILOT * budget, 4 * TOLERANCE, rng)[0]
        working, starts = working.towards(pilot, _STEP), list(pilot.z[:, -1])
    sampled, chains, alike = _sample(working, *problem, starts, budget, TOLERANCE, rng)
    flag_disagreement(chains)
    return sampled, alike


def _sample(
    working: Working,
    columns: np.ndarray,
    masks: np.ndarray,
    learned: Learned | None,
    hints: Hints,
    alone: tuple[np.ndarray, np.ndarray],
    starts: Sequence[np.ndarray],
    budget: float,
    tolerance: float,
    rng: np.random.Generator,
) -> tuple[Sampled, Chains, np.ndarray]:
    """Sample under one expansion. Last come the masks' correlations."""
    quadratic = working.quadratic(columns)
    order, mask_order = _by_content(quadratic, working.groups[columns], masks, hints.certain)
    columns, ordered, quadratic = columns[order], masks[mask_order], quadratic.take(order)
    first_given = len(working.keep_prob) - len(hints.parents)
    regression = _regression(working, quadratic, columns, ordered, learned, first_given)
    regression.movable[ordered >= first_given] = np.isin(ordered, hints.movable)[
        ordered >= first_given
    ]
    limits = (
        regression.grid[[0, -1]] if learned else (0, prior.ceiling(regression) * working.error_var)
    )
    prior_var, groups = working.prior_var[columns], working.groups[columns]
    has_slab = (groups >= 0) & (groups < first_given) & ~np.isin(groups, hints.certain)
    prior_var = np.where(has_slab, prior_var.clip(*limits), prior_var)
    certain = Certain(regression, prior_var, len(hints.certain))
    rest = certain.rest
    starts, prior_var = (
        [z[mask_order[: len(rest.log_odds)]] for z in starts],
        prior_var[: len(rest.slab)],
    )
    alike, own = correlations(regression), slice(len(rest.log_odds))
    rest = with_loose(rest, alike[own, own], prior_var, starts[0])
    chains = run_chains(rest, prior_var, starts, tolerance=tolerance, budget=budget, rng=rng)
    chains = certain.completed(chains, rng)

    keep_prob, se = working.keep_prob.copy(), np.full_like(working.keep_prob, np.nan)
    keep_prob[ordered], se[ordered] = chains.keep_prob, chains.keep_prob_se
    effect, scale, mean = alone[0].copy(), alone[1] ** 0.5, working.weight.copy()
    effect[columns], scale[columns], mean[columns] = chains.effect, chains.effect_scale, chains.mean
    level = quadratic.level - (quadratic.centre * chains.mean.T).sum(1)
    back = np.argsort(mask_order)
    z, weights = chains.masks[..., back], np.concatenate(chains.weights)
    is_kept = kept_columns(np.concatenate(z), masks, working.groups[np.sort(columns)])
    sampled = Sampled(
        working.groups,
        keep_prob,
        effect,
        scale,
        se,
        np.vstack([mean, level]),
        chains.noise**0.5,
        masks,
        z,
        weights[:, np.argsort(order)][is_kept],
        _intercepts(quadratic, chains, rng),
    )
    return sampled, chains, alike.take(back, 0).take(back, 1)


def _by_content(
    quadratic: Quadratic, groups: np.ndarray, masks: np.ndarray, last: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Order columns and masks by their scores, so that the table's order changes no draw."""
    strength, place = (quadratic.score**2).sum(0), np.searchsorted(masks, groups, side="right")
    mask_order = np.lexsort(
        (-np.bincount(place, strength, len(masks) + 1)[1:], np.isin(masks, last))
    )
    rank = np.append(-1, np.argsort(mask_order))
    return np.lexsort((-strength, rank[place])), mask_order


def _regression(
    working: Working,
    quadratic: Quadratic,
    columns: np.ndarray,
    masks: np.ndarray,
    learned: Learned | None,
    first_given: int,
) -> Regression:
    groups = working.groups[columns]
    starts = np.cumsum(np.bincount(groups + 1, minlength=1)[np.append(0, masks + 1)])
    log_odds = working.prior_log_odds[masks]
    regression = prior.fixed(quadratic.information, quadratic.score, starts, log_odds)
    if learned is None:
        return regression
    if working.is_exact:
        dof = float(working.row_weight.sum()) - (working.bias is not None) - starts[0]
        regression = prior.with_noise(regression, quadratic.total + dof * working.least_noise, dof)
    if learned.sparsity:
        outside = np.delete(working.keep_prob, masks)
        regression = prior.with_sparsity(regression, outside, masks < first_given)
    slabs = np.where(groups < 0, -1, learned.slabs[columns])
    return prior.with_slabs(regression, slabs, working.error_var)


def _intercepts(quadratic: Quadratic, chains: Chains, rng: np.random.Generator) -> np.ndarray:
    means = quadratic.level - np.einsum("sdck,kc->sdk", chains.weights, quadratic.centre)
    draws = rng.normal(means, (quadratic.level_var * chains.noise) ** 0.5)
    return draws.reshape(-1, len(quadratic.level))
