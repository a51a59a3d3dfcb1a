"""Which rows an effect is about, and the weights that make each arm stand for them."""

from typing import NamedTuple

import numpy as np

from pyro_dropout._data.scaling import weighted_quantile
from pyro_dropout._encoding.rows import per_witness

#: All rows stay unless the best part of them would cut the effect's variance by this factor.
_WORTH_TRIMMING = 3.0

#: Arms overlap if they tell as much as one pair from each of so many like rows.
_LEAST_OVERLAP = 2.0

#: Rows that together have less than this share of an arm's weight take no part.
_NEGLIGIBLE = 0.01

#: So many of an arm's units pay for balancing one term.
_UNITS_PER_TERM = 3

#: With fewer in an arm, their differences cannot be told from the effect.
FEWEST_UNITS = 3


class Comparison(NamedTuple):
    """A level against the reference. Each array has a weight for every row, and sums to 1.

    Attributes
    ----------
    target : array
        Of the rows that the effect is about.
    weights : pair of arrays
        Of the level's rows and of the reference's, by the inverse of their chances.
    left_out : array of bool
        The rows that were asked about, and that have no counterparts.
    """

    level: int
    target: np.ndarray
    weights: tuple[np.ndarray, ...]
    left_out: np.ndarray


def compared(
    level: int,
    among: str,
    arm: np.ndarray,
    chance: np.ndarray,
    weight: np.ndarray,
    units: np.ndarray,
) -> Comparison | None:
    """Return None where the arms do not overlap. Rows of weight 0 are not asked about."""
    is_all = among == "all"
    density = np.ones(len(arm)) if is_all else chance[:, level]
    costs = density * (1 / chance[:, slice(None) if is_all else [level, 0]]).sum(1)
    stays = _overlapping(weight * density, costs)
    asked = weight * (is_all | (arm == level))
    arms = [stays * weight * (arm == own) * density / chance[:, own] for own in (level, 0)]
    fewest = min(len(np.unique(units[own > 0])) for own in arms)
    overlap = np.count_nonzero(stays) * np.average(density / costs, weights=stays + 1e-300)
    if fewest < FEWEST_UNITS or overlap < _LEAST_OVERLAP / chance.shape[1]:
        return None
    arms = [own * (own >= weighted_quantile(own, own, _NEGLIGIBLE) / 10) for own in arms]
    target, *weights = (own / own.sum() for own in (asked * stays, *arms))
    return Comparison(level, target, tuple(weights), (asked > 0) & ~stays)


def _overlapping(density: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the rows in which an effect is best known (Crump, Hotz, Imbens & Mitnik 2009)."""
    order = np.flatnonzero(density)[np.argsort(costs[density > 0], kind="stable")]
    variance = np.cumsum((density * costs)[order]) / np.cumsum(density[order]) ** 2
    best = variance.argmin() if variance[-1] > _WORTH_TRIMMING * variance.min() else -1
    return (costs <= costs[order[best]]) & (density > 0)


def balanced(
    weight: np.ndarray, target: np.ndarray, terms: np.ndarray, errors: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Move an arm's weights as little as gives it the target's means in the first of the `terms`.

    That undoes what the models' priors took from many weak confounders. It is the same as to
    regress the outcome model's `errors` on those terms. So this also returns that regression's
    fitted values, and its residuals, enlarged for their leverage.
    """
    rows = np.flatnonzero(weight)
    metric = np.minimum(weight, weighted_quantile(weight, weight, 0.5))[rows]
    by_unit = np.bincount(units[rows], metric)
    count = int(by_unit.sum() / per_witness(by_unit) / _UNITS_PER_TERM)
    terms = terms[:, :count] - target @ terms[:, :count]
    sizes = ((target + weight) @ terms**2 / 2) ** 0.5
    terms = np.column_stack([np.ones(len(terms)), terms[:, sizes > 1e-12] / sizes[sizes > 1e-12]])
    own, penalty = terms[rows], np.append(0, np.full(terms.shape[1] - 1, metric.mean()))
    solved = np.linalg.solve(own.T * metric @ own + np.diag(penalty), own.T * metric)
    moved, fitted = weight.copy(), terms @ (solved @ errors[rows])
    moved[rows] += (target - weight) @ terms @ solved
    leverage = np.bincount(units[rows], (own * solved.T).sum(1), units.max() + 1)[units]
    return moved, fitted, (errors - fitted) / (1 - leverage).clip(min=0.1) ** 0.5
