"""Credible sets from draws of the masks: groups of alike masks of which one at least is kept."""

import numpy as np

from pyro_dropout._selection.joint import within_bounds
from pyro_dropout._selection.result import MIN_PURITY, Signal

#: Masks go first to the signals that reach the higher of these levels.
LEVELS = (0.95, 0.5)

#: The search ends after so many seeds, the likeliest first, that lead to no set.
_MOST_FAILURES = 40

#: What a mask would add if it were independent of the set is discounted by this share.
_BY_CHANCE = 0.8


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
