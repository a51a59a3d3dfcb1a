"""The likeliest signs of z-scores, where some were flipped.

Each sign is wrong with one unknown probability, and with the signs put right z follows the model
of `Summaries`. A wrong sign passes for an effect or two, and real opposite effects pass for a wrong
sign. So each change of sign is judged together with the effects that are then likeliest.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from pyro_dropout._gaussian.agreement import likeliest_slack
from pyro_dropout._gaussian.mismatch import Settled, Summaries
from pyro_dropout._gaussian.prior import sparsity_odds

#: An effect's prior scale, unless a z is larger. Effects that cancel far exceed their z.
_LEAST_SLAB = 20.0

#: A round tries so many changes. None is tried that moves z by less than so many standard errors.
_MOST_TRIED, _LEAST_MOVE = 60, 2.5

#: The fits of the noise, and the changes to the effects that may follow one to the signs.
_MOST_ROUNDS, _STEPS = 4, 5

#: Columns so alike hold each other to one sign, and so may also change together.
_ALIKE = 0.9


def price_of_flips(count: int, size: int) -> float:
    """Return minus twice the log-prior of so many wrong signs, against that of none."""
    return 2 * (betaln(1, 1 + size) - betaln(1 + count, 1 + size - count))


def with_signs(
    z: np.ndarray,
    values: np.ndarray,
    vectors: np.ndarray,
    n: float,
    is_flipped: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Settled]:
    """From a guess, find in turn the fit with the signs put right, and which those are."""
    for _ in range(_MOST_ROUNDS):
        turned = np.where(is_flipped, -z, z)
        slack = likeliest_slack(turned, values, vectors)
        settled = Summaries(turned, values, vectors, n).settled(slack, rng)
        variances = settled.noise.scale * values + settled.noise.slack
        before, is_flipped = is_flipped, Signs(z, values, vectors, variances).likeliest(is_flipped)
        if (before == is_flipped).all():
            break
    return before, settled


class _State(NamedTuple):
    loss: float  # Minus twice the log-posterior.
    is_flipped: np.ndarray
    kept: list[int]
    pull: np.ndarray  # The precision times what the effects leave of z.
    precision: np.ndarray  # Of each z, given the others and the effects' places.


class Signs:
    """A search under one noise, which has these `variances` along the eigenvectors of corr."""

    def __init__(
        self, z: np.ndarray, values: np.ndarray, vectors: np.ndarray, variances: np.ndarray
    ) -> None:
        self.z, self.slab = z, max(abs(z).max(), _LEAST_SLAB) ** 2
        self.precision, self.scores, self.information = (
            vectors * (values**power / variances) @ vectors.T for power in range(3)
        )
        self.is_alike = abs(vectors * values @ vectors.T) > _ALIKE
        odds = sparsity_odds(len(z), np.arange(len(z)))
        self.prices = np.append(np.log(self.slab) - 2 * odds, np.inf)  # Of one more effect.

    def likeliest(self, is_flipped: np.ndarray) -> np.ndarray:
        """Go on from these flips until no change helps."""
        best, before = self._with_effects(is_flipped, [], len(self.z)), None
        while best is not before:
            before = best
            for change in self._changes(best):
                trial = self._with_effects(best.is_flipped ^ change, best.kept, _STEPS)
                best = trial if trial.loss < best.loss - 1e-3 else best
        return best.is_flipped

    def _changes(self, state: _State) -> list[np.ndarray]:
        """Return those of the flipped columns, and of the others that would cost least."""
        z = np.where(state.is_flipped, -self.z, self.z)
        costs = z * (z * state.precision - state.pull)
        matters = 4 * z**2 * self.precision.diagonal() > _LEAST_MOVE**2
        tried = [j for j in np.argsort(costs, kind="stable") if matters[j]][:_MOST_TRIED]
        tried = [*np.flatnonzero(state.is_flipped), *tried]
        groups = self.is_alike[[*tried, *state.kept]]
        return [*(np.arange(len(z)) == j for j in tried), *groups[groups.sum(1) > 1]]

    def _with_effects(self, is_flipped: np.ndarray, kept: list[int], steps: int) -> _State:
        """Add, drop and move effects, one at a time, from those `kept`."""
        z = np.where(is_flipped, -self.z, self.z)
        score, kept = self.scores @ z, list(kept)
        for step in range(steps + 1):
            rows, count = self.information[kept], len(kept)
            covariance = np.linalg.inv(rows[:, kept] + np.eye(count) / self.slab)
            weights, slopes = covariance @ score[kept], covariance @ rows
            # A row for each effect that is dropped, and a last for none. Likewise for those added.
            share = np.vstack([slopes / covariance.diagonal()[:, None], 0 * z])
            pull = score - weights @ rows + share * np.append(weights, 0)[:, None]
            left = (self.information.diagonal() - (slopes * rows).sum(0)).clip(min=0)
            left = left + share * np.vstack([slopes, 0 * z]) + 1 / self.slab
            price = self.prices[np.append(np.full(count, count - 1), count), None]
            added = np.c_[np.log(left) - pull**2 / left + price, np.zeros(count + 1)]
            added[:, kept] = np.inf
            dropped = weights**2 / covariance.diagonal() + np.log(covariance.diagonal())
            changes = added + np.append(dropped - self.prices[count - 1], 0)[:, None]
            i, j = map(int, np.unravel_index(changes.argmin(), changes.shape))
            if changes[i, j] > -1e-3 or step == steps:
                break
            kept[i : i + 1] = [j] * (j < len(z))
        own, whitened = self.scores[kept], self.precision @ z
        loss = z @ whitened - weights @ score[kept] - np.linalg.slogdet(covariance)[1]
        loss += self.prices[:count].sum() + price_of_flips(is_flipped.sum(), len(z))
        precision = self.precision.diagonal() - (covariance @ own * own).sum(0)
        return _State(loss, is_flipped, kept, whitened - weights @ own, precision)
