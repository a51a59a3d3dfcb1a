"""The likelihood of z-scores whose correlations may come from other rows.

z ~ N(corr w, scale corr + slack I). A panel of B rows errs in each correlation by about B^-1/2,
which the effects multiply: the scale is about 1 + w' corr w / B. The slack is for the directions
that the panel lacks. With a scale of 1 and no slack, this is the regression on the rows behind z.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from pyro_dropout._gaussian import prior
from pyro_dropout._gaussian.agreement import LEAST_SLACK
from pyro_dropout._gaussian.chains import Chains, run_chains
from pyro_dropout._gaussian.sampler import BUDGET, TOLERANCE

#: The scale is at most what the largest z would bring in so small a panel. With no bound, many
#: real effects would pass for noise.
_SMALLEST_PANEL = 50

#: Twice the nats that a mismatch must gain.
_EVIDENCE = 8.0

#: The prior mean of the slack's share of the noise. Few directions bear on the scale, and false
#: effects could take its place.
_SLACK_SHARE = 0.05

_MOST_PILOTS, _DRAWS = 5, 200


class Noise(NamedTuple):
    scale: float
    slack: float

    @property
    def is_mismatch(self) -> bool:
        """Whether it is more than rounding."""
        return self.scale > 1 or self.slack > 0.002


class Settled(NamedTuple):
    loss: float  # About minus twice the log-evidence.
    noise: Noise
    masks: np.ndarray  # Where each chain ended.
    keep_prob: np.ndarray  # From a short run.


class Summaries:
    """z, in units of one standard error, as a regression along the eigenvectors of corr."""

    def __init__(self, z: np.ndarray, values: np.ndarray, vectors: np.ndarray, n: float) -> None:
        self.values, self.vectors, self.n = values, vectors, n
        self.y, self.x = z @ vectors, (vectors * values).T
        self.scales = np.geomspace(1, 1 + (z**2).max() / _SMALLEST_PANEL, 25)

    def settled(self, slack: float, rng: np.random.Generator) -> Settled:
        """Find the likeliest noise by EM on short runs, from `slack` and the largest scale.

        Opposite effects on neighbours, or many effects, may then pass for a mismatch. So the exact
        model is its rival, unless that needs both slack and many columns.
        """
        noise, none = Noise(self.scales[-1], slack), np.zeros((4, len(self.y)), dtype=bool)
        slacks, starts = LEAST_SLACK * 1.4 ** np.arange(70), none
        variances = self.scales[:, None, None] * self.values + slacks[:, None]
        for _ in range(_MOST_PILOTS):
            before, (losses, pilot) = noise, self._losses(variances, noise, starts, rng)
            starts = pilot.masks[:, -1]
            losses += 2 * slacks / (self.scales[:, None] + slacks) / _SLACK_SHARE
            i, j = np.unravel_index(losses.argmin(), losses.shape)
            if (noise := Noise(self.scales[i], slacks[j])) == before:
                break
        found = Settled(losses[i, j] + _EVIDENCE, noise, starts, pilot.keep_prob)

        exact, inverse = Noise(1.0, LEAST_SLACK), self.vectors / (least := variances[0, 0])
        is_clear = (inverse @ self.y) ** 2 > prior.FLOOR**2 * (inverse * self.vectors).sum(1)
        are_few = is_clear.sum() <= max(4, len(self.y) / 10)
        if slack > LEAST_SLACK and not are_few:
            return found
        loss, pilot = self._losses(least, exact, none | (is_clear & are_few), rng)
        rival = Settled(float(loss), exact, pilot.masks[:, -1], pilot.keep_prob)
        return found if found.loss < loss else rival

    def sample(
        self, noise: Noise, starts: np.ndarray, rng: np.random.Generator, effort: float = 1
    ) -> Chains:
        size, spread = len(self.y), (noise.scale * self.values + noise.slack) ** 0.5
        x, y = self.x / spread[:, None], self.y / spread
        r = prior.fixed((x.T @ x)[None], (y @ x)[None], np.arange(size + 1), np.zeros(size))
        # What the effects leave of the outcome's variance is known only from the rows behind z.
        if not noise.is_mismatch and y @ y < 1.001 * (self.n - 1):
            r = prior.with_noise(r, np.array([max(self.n - 1.0, y @ y)]), self.n - 1)
        r = prior.with_sparsity(r, np.zeros(0))
        r = prior.with_slabs(r, np.zeros(size, dtype=np.int64), 1.0)
        variance = np.full(size, max(self.y @ self.y / size, prior.FLOOR**2))
        budget, tolerance = 2 * effort * BUDGET * (1 + size / 500), TOLERANCE / effort**0.5
        return run_chains(r, variance, list(starts), tolerance=tolerance, budget=budget, rng=rng)

    def _losses(
        self, variances: np.ndarray, noise: Noise, starts: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, Chains]:
        """Run briefly under `noise`. Return the loss under each of `variances`, and the run."""
        pilot, size = self.sample(noise, starts, rng, effort=0.05), len(self.y)
        weights = pilot.weights.reshape(-1, size)
        squares = ((self.y - weights[:: 1 + len(weights) // _DRAWS] @ self.x.T) ** 2).mean(0)
        # What the prior asks for the effects' places, and for their weights.
        kept, sizes = pilot.keep_prob.sum(), np.maximum(pilot.effect[:, 0] ** 2, prior.FLOOR**2)
        price = pilot.keep_prob @ np.log(sizes) - 2 * betaln(1 + kept, 1 + max(size - kept, 0))
        variances = variances * pilot.noise
        return (np.log(variances) + squares / variances).sum(-1) + price, pilot
