"""Statements about several masks at once, from their joint draws."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit

from pyro_dropout._variational.sampling.sampled import Sampled


def chance(sampled: Sampled, clauses: list[np.ndarray]) -> float:
    """Return the chance that each of these arrays of distinct masks has a kept one."""
    masks, at = (
        np.unique(np.concatenate([np.zeros(0, int), *clauses])),
        np.arange(len(sampled.bias)),
    )
    z = sampled.draw_masks(at, masks, np.random.default_rng(0))
    holds, each = np.ones(len(z), dtype=bool), []
    for clause in {tuple(np.unique(clause)) for clause in clauses}:
        met = z[:, np.searchsorted(masks, clause)].any(1)
        holds &= met
        each.append(within_bounds(met.mean(), sampled.keep_prob[list(clause)]))
    return 1 - within_bounds(1 - holds.mean(), 1 - np.array(each))


def any_kept(by_mask: np.ndarray, parents: Sequence[np.ndarray]) -> np.ndarray:
    """Fold the last masks into their parents: in draws, or in independent keep probabilities."""
    count = by_mask.shape[-1] - len(parents)
    kept = by_mask[..., :count].astype(float)
    for mask, own in enumerate(parents, count):
        kept[..., own] += (1 - kept[..., own]) * by_mask[..., [mask]]
    return kept


def by_parent(sampled: Sampled, parents: Sequence[np.ndarray]) -> Sampled:
    """Return masks that are kept if they or any of the last masks under them are. No weights."""
    if not parents:
        return sampled
    count = len(sampled.keep_prob) - len(parents)
    prob, se = sampled.keep_prob[:count].copy(), sampled.keep_prob_se[:count].copy()
    masks = sampled.masks[sampled.masks < count]
    z = sampled.z[..., : len(masks)].copy()
    for mask in np.unique(np.concatenate(parents)):
        under = [count + i for i, own in enumerate(parents) if mask in own]
        every = np.array([mask, *under])
        prob[mask] = chance(sampled, [every])
        se[mask] = sampled.keep_prob_se[every[sampled.keep_prob[every].argmax()]]
        z[..., masks == mask] |= sampled.z[..., np.isin(sampled.masks, under)].any(
            -1, keepdims=True
        )
    return replace(sampled, keep_prob=prob, keep_prob_se=se, masks=masks, z=z)


def within_bounds(share: float, prob: np.ndarray) -> float:
    """Hold the share of draws with any of some events to what their own probabilities allow.

    Those are averages of conditional probabilities, and more precise than a count of draws.
    """
    return float(np.clip(share, prob.max(initial=0), min(prob.sum(), 1)))


def likeliest(sampled: Sampled, count: int) -> list[tuple[np.ndarray, float]]:
    """Return the kept masks of the commonest draws, and their shares.

    Masks that were not sampled take their likelier values, and the shares allow for that.
    """
    outside = np.setdiff1d(np.arange(len(sampled.keep_prob)), sampled.masks)
    prob = sampled.keep_prob[outside]
    kept, factor = outside[prob > 0.5], np.maximum(prob, 1 - prob).prod()
    models, counts = np.unique(sampled.flat_z, axis=0, return_counts=True)
    # Among those drawn equally often, the masks' own odds decide.
    odds = models @ logit(sampled.keep_prob[sampled.masks].clip(1e-9, 1 - 1e-9))
    return [
        (np.union1d(sampled.masks[models[i]], kept), factor * counts[i] / counts.sum())
        for i in np.lexsort((-odds, -counts))[:count]
    ]
