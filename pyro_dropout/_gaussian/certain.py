"""Masks that no chain would drop are integrated out beforehand, so that they cost no sweep."""

from dataclasses import replace

import numpy as np

from pyro_dropout._gaussian.chains import Chains
from pyro_dropout._gaussian.solve import inverse_root
from pyro_dropout._gaussian.state import Regression


class Certain:
    """Splits the last `count` masks off a regression. Their weights' `variance` is given.

    Attributes
    ----------
    rest : Regression
        Of the other columns, with these integrated out.
    """

    def __init__(self, whole: Regression, variance: np.ndarray, count: int) -> None:
        self.count = count
        m, c = len(whole.log_odds) - count, whole.starts[-count - 1]
        # Given the others, the weights are roots' (score - products w + noise).
        inner = whole.information[:, c:, c:]
        self._roots = np.stack([inverse_root(own, 1 / variance[c:]) for own in inner])
        self._products = self._roots @ whole.information[:, c:, :c]
        self._score = np.einsum("kab,kb->ka", self._roots, whole.score[:, c:])
        self.rest = whole._replace(
            information=whole.information[:, :c, :c]
            - self._products.swapaxes(1, 2) @ self._products,
            score=whole.score[:, :c] - np.einsum("kab,ka->kb", self._products, self._score),
            total=whole.total - (self._score**2).sum(1),
            starts=whole.starts[: m + 1],
            log_odds=whole.log_odds[:m],
            counted=whole.counted[:m],
            count_odds=whole.count_odds[whole.counted[m:].sum() :],
            movable=whole.movable[:m],
            loose=whole.loose[:m],
            slab=whole.slab[:m],
        )

    def completed(self, chains: Chains, rng: np.random.Generator) -> Chains:
        """Add these masks and their weights to chains over the rest."""
        drawn = np.concatenate(chains.weights).transpose(2, 1, 0)  # (k, c, draws)
        given = self._score[..., None] - self._products @ drawn
        noise = chains.noise[:, None, None] ** 0.5 * rng.standard_normal(given.shape)
        roots = self._roots.swapaxes(1, 2)
        weights = (roots @ (given + noise)).transpose(2, 1, 0)
        mean = (roots @ (self._score[..., None] - self._products @ chains.mean.T[..., None]))[
            ..., 0
        ].T
        shape, zeros = chains.masks.shape[:2], np.zeros(self.count)
        return replace(
            chains,
            keep_prob=np.append(chains.keep_prob, zeros + 1),
            keep_prob_se=np.append(chains.keep_prob_se, zeros),
            gap=np.append(chains.gap, zeros),
            effect=np.vstack([chains.effect, mean]),
            effect_scale=np.vstack([chains.effect_scale, weights.std(0)]),
            mean=np.vstack([chains.mean, mean]),
            masks=np.concatenate([chains.masks, np.ones((*shape, self.count), dtype=bool)], -1),
            weights=np.concatenate([chains.weights, weights.reshape(*shape, *mean.shape)], -2),
        )
