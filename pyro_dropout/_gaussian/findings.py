"""What draws of the masks say: selections, credible sets and joint probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit

from pyro_dropout._gaussian.sampled import Sampled

#: A set with two members less correlated than this names no one signal.
MIN_PURITY = 0.5

_TIE = 1e-6

#: Masks go first to the signals that reach the higher of these levels.
LEVELS = (0.95, 0.5)

#: The search ends after so many seeds, the likeliest first, that lead to no set.
_MOST_FAILURES = 40

#: What a mask would add if it were independent of the set is discounted by this share.
_BY_CHANCE = 0.8


class Signal(NamedTuple):
    """One effect, and the masks that may carry it.

    ``prob[i]`` is what mask i adds to the chance that any so far is kept, and ``purity[i]`` the
    least absolute correlation between two of them.
    """

    masks: np.ndarray
    prob: np.ndarray
    purity: np.ndarray

    def set_size(self, level: float) -> int:
        """Return how many masks form the credible set, or 0 where there is none."""
        last = int(np.searchsorted(np.cumsum(self.prob), level - 1e-12))
        if last == len(self.prob):
            return 0
        is_tied = abs(self.prob[last:] - self.prob[last]) <= self.prob[last] * _TIE
        size = last + int(np.cumprod(is_tied).sum())
        return size if self.purity[size - 1] >= MIN_PURITY else 0


@dataclass(frozen=True)
class Selection:
    """Keep probabilities by mask, and each column's effect if kept, shaped ``(p, k)``.

    An input's mask counts as kept if any of its curves and pairs is. `sampled` has the draws of
    all, if there are any.
    """

    keep_prob: np.ndarray
    effect: np.ndarray
    effect_scale: np.ndarray
    signals: list[Signal]
    sampled: Sampled | None = None


def credible_sets(
    signals: list[Signal], level: float, members: Callable[[np.ndarray], list[Any]]
) -> pd.DataFrame:
    """Return the sets that reach this level, the surest first, with masks turned into `members`."""
    sizes = ((signal, signal.set_size(level)) for signal in signals)
    found = [(s.masks[:n], min(s.prob[:n].sum(), 1), s.purity[n - 1]) for s, n in sizes if n]
    found.sort(key=lambda one: (-round(one[1], 2), len(one[0]), one[0].min()))
    rows = [(members(masks), coverage, purity) for masks, coverage, purity in found]
    table = pd.DataFrame(rows, columns=["members", "coverage", "purity"])
    return table.astype({"coverage": float, "purity": float})


def control_fdr(keep_prob: np.ndarray, fdr: float) -> np.ndarray:
    """Return the longest list of likeliest masks whose expected share of false ones is `fdr`.

    Many certain masks would leave room for a few hopeless ones, so each must also be likelier
    true than false. Equal probabilities go in or out together.
    """
    order = np.argsort(-keep_prob, kind="stable")
    prob = keep_prob[order]
    expected = np.cumsum(1 - prob) / np.arange(1, len(prob) + 1)
    ends_tie = np.append(np.diff(prob) < -_TIE, True)[: len(prob)]
    allowed = (expected <= fdr) & (prob > min(0.5, 1 - fdr) + _TIE) & ends_tie
    return order[: np.flatnonzero(allowed).max(initial=-1) + 1]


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


def find_signals(
    keep_prob: np.ndarray, masks: np.ndarray, z: np.ndarray, alike: np.ndarray
) -> list[Signal]:
    """Return signals that share no mask, from draws z of `masks` and their correlations.

    A mask that was not sampled can only stand alone.
    """
    prob, is_free = keep_prob[masks], np.ones(len(masks), dtype=bool)
    found: list[_Growing] = []
    for level in LEVELS:
        untried = is_free & ((alike >= MIN_PURITY) @ (prob * is_free) >= level)
        failures = 0
        for seed in np.argsort(-prob, kind="stable"):
            if untried[seed] and is_free[seed] and failures < _MOST_FAILURES:
                signal = _Growing(seed, prob, z, alike)
                signal.grow(level, is_free)
                untried[signal.members] = False
                failures += signal.coverage < level
                if signal.coverage >= level:
                    found.append(signal)
                    is_free[signal.members] = False
    for signal in found:
        signal.grow(1.0, is_free)
        is_free[signal.members] = False
    alone = np.setdiff1d(np.flatnonzero(keep_prob > min(LEVELS)), masks)
    return [
        *(Signal(masks[s.members], np.array(s.gains), np.array(s.purity)) for s in found),
        *(Signal(mask[None], keep_prob[mask][None], np.ones(1)) for mask in alone),
    ]


class _Growing:
    """A set that takes in, one at a time, the mask most often kept when none of its own is."""

    def __init__(self, seed: int, prob: np.ndarray, z: np.ndarray, alike: np.ndarray) -> None:
        self.prob, self.alike, self.seed = prob, alike, seed
        self.near = np.union1d(np.flatnonzero(alike[seed] >= MIN_PURITY), [seed])
        self.z = z[:, self.near]
        self.counts = self.z.sum(0)
        self.uncovered, self.unshared = np.ones(len(z), dtype=bool), self.counts.copy()
        self.least = np.ones(len(self.near))
        self.members: list[int] = []
        self.gains: list[float] = []
        self.purity: list[float] = []
        self.coverage = 0.0

    def grow(self, level: float, is_free: np.ndarray) -> None:
        prob = self.prob[self.near]
        while self.coverage < level:
            is_open = is_free[self.near] & (self.least >= MIN_PURITY)
            if level < 1 and self.coverage + prob[is_open].sum() < level:
                return
            alone, missed = (self.unshared + 0.5) / (self.counts + 0.5), self.uncovered.mean()
            # Being kept must raise the odds that the set is not. Else it is another effect.
            factor = np.where(prob > 0.5, 2, 1)
            is_open &= (alone * (1 - missed) >= factor * missed * (1 - alone)) & (self.unshared > 0)
            gains = prob * (alone - _BY_CHANCE * missed) * is_open
            gains = gains if self.members else self.near == self.seed
            if not gains.any():
                return
            best = gains.argmax()
            is_copy = (self.alike[self.near[best], self.near] > 1 - 1e-9) & (prob == prob[best])
            self._take(np.union1d(np.flatnonzero(is_copy & is_free[self.near]), [best]))

    def _take(self, places: np.ndarray) -> None:
        """Add masks that go in together."""
        covered = self.uncovered & self.z[:, places].any(1)
        self.uncovered &= ~covered
        self.unshared -= self.z[covered].sum(0)
        purity = min([*self.purity[-1:], self.least[places].min()])
        self.least = np.minimum(self.least, self.alike[self.near[places[0]], self.near])
        self.least[places] = 0
        self.members += self.near[places].tolist()
        coverage = within_bounds(1 - self.uncovered.mean(), self.prob[self.members])
        gain = max(coverage - self.coverage, 0)
        self.gains += [gain / len(places)] * len(places)
        self.purity += [purity] * len(places)
        self.coverage += gain
