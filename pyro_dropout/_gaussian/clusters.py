"""Random effects: their prior, the spreads that the evidence favours, and their posterior."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self, cast

import numpy as np
import scipy.linalg
import scipy.sparse

from pyro_dropout._gaussian.expansion import Expansion
from pyro_dropout._gaussian.nuisance import Nuisance, factorised
from pyro_dropout._gaussian.sampled import Sampled
from pyro_dropout._gaussian.solve import Gaussian, inverse_root

#: A random effect's spread has the prior density sd * exp(-sd^2 / 2 scale^2), which keeps it from
#: zero where clusters are few (Chung et al. 2013). This scale is ample in the model's units.
_SPREAD_SCALE = 3.0

#: The spreads' steps end when no covariance changes by this share, for a start and for the result.
_MOST_STEPS, ROUGH, FINE = 100, 0.03, 0.002

_MOST_LEANS = 5_000_000


@dataclass(frozen=True)
class Clusters:
    """Random effects: for each grouping and level, d effects with a learned covariance.

    Attributes
    ----------
    z : sparse array, shape (n_rows, q)
        What multiplies each effect, by grouping, level and effect.
    counts : list of int
        Each grouping's number of levels, the largest first.
    covariance : list of arrays, shape (k, d, d)
    """

    z: Any
    counts: list[int]
    covariance: list[np.ndarray]

    @property
    def spans(self) -> list[slice]:
        sizes = (m * own.shape[-1] for m, own in zip(self.counts, self.covariance, strict=True))
        return [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]

    def rows(self, index: Any) -> Self:
        return replace(self, z=self.z[index])

    def precision(self, k: int) -> Any:
        return self._spread_over([np.linalg.inv(own[k]) for own in self.covariance])

    def _spread_over(self, blocks: list[np.ndarray]) -> Any:
        pairs = zip(self.counts, blocks, strict=True)
        return scipy.sparse.block_diag(
            [scipy.sparse.kron(scipy.sparse.eye_array(m), own) for m, own in pairs]
        )

    def change_from(self, old: "Clusters") -> float:
        """Return the largest share by which a variance differs, in any direction."""
        pairs = zip(old.covariance, self.covariance, strict=True)
        return max(abs(np.linalg.eigvals(np.linalg.solve(*pair)) - 1).max() for pair in pairs)

    def doubt(self, nuisance: Nuisance) -> list[np.ndarray]:
        """Return each level's covariance given all else, ``(levels, d, d)`` for each grouping."""
        found, matrix = [], nuisance.curvature.tocsr()
        for span, count in zip(self.spans, self.counts, strict=True):
            places = np.arange(span.start, span.stop).reshape(count, -1)
            rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None])
            found.append(
                np.linalg.inv(np.reshape(matrix[rows.ravel(), columns.ravel()], rows.shape))
            )
        return found

    def row_variance(self, blocks: list[np.ndarray]) -> np.ndarray:
        """Return each row's variance, were the levels independent with these covariances."""
        parts = [
            scipy.sparse.bsr_array((own, np.arange(len(own)), np.arange(len(own) + 1)))
            for own in blocks
        ]
        return ((self.z @ scipy.sparse.block_diag(parts, "csr")) * self.z).sum(1)

    def improved(
        self, k: int, nuisance: Nuisance, mean: np.ndarray, root: np.ndarray
    ) -> tuple[list[np.ndarray], float]:
        """Return an output's covariances after a step up the evidence, and the effects' dof.

        `mean` is the effects' posterior mean, and ``root @ root.T`` the covariance that doubt about
        the weights adds. The step is the minorise-maximise one of Zhou, Hu, Zhou & Lange (2019).
        """
        found, dof = [], 0.0
        for number, (span, count) in enumerate(zip(self.spans, self.counts, strict=True)):
            old = self.covariance[number][k]
            unit = inverse_root(old)  # To where the prior is the identity.
            effects = mean[span].reshape(count, -1) @ unit.T
            added = unit @ root[span].reshape(count, len(old), -1)
            doubt = self._total_doubt(nuisance, number, unit) + np.einsum(
                "lac,lbc->ab", added, added
            )
            values, vectors = np.linalg.eigh(count * np.eye(len(old)) - doubt)
            dof += values.sum()
            back = np.linalg.inv(unit)
            known = vectors * values.clip(min=1e-6) @ vectors.T + back.T @ back / _SPREAD_SCALE**2
            seen = effects.T @ effects + np.eye(len(old))
            values, vectors = scipy.linalg.eigh(seen, np.linalg.inv(known))
            half = back @ np.linalg.solve(known, vectors) * values**0.25
            found.append(half @ half.T + 1e-12 * np.eye(len(old)))
        return found, dof

    def _total_doubt(self, nuisance: Nuisance, number: int, unit: np.ndarray) -> np.ndarray:
        """Return the sum of a grouping's posterior covariances: a log-determinant's gradient."""
        if len(self.counts) == 1:
            return unit @ self.doubt(nuisance)[0].sum(0) @ unit.T

        def along(direction: np.ndarray, step: float = 1e-5) -> float:
            blocks = [0 * own[0] for own in self.covariance]
            blocks[number] = step * np.outer(direction, direction)
            moved = factorised(nuisance.curvature + self._spread_over(blocks))
            return np.log(moved.U.diagonal() / nuisance.factor.U.diagonal()).sum() / step

        total = np.diag([along(row) for row in unit])
        for a, b in zip(*np.triu_indices(len(unit), 1), strict=True):
            total[a, b] = total[b, a] = (along(unit[a] + unit[b]) - total[a, a] - total[b, b]) / 2
        return total


def with_spreads(
    expansion: Expansion, weights: np.ndarray, columns: np.ndarray, variance: Any, tolerance: float
) -> Expansion:
    """Refit the spreads and the noise beside one Gaussian over some columns, with these priors.

    The other columns stay at `weights`.
    """
    now = expansion.narrowed(columns, weights)
    for _ in range(_MOST_STEPS):
        old, gaussian = cast(Clusters, now.latent), Gaussian(now.quadratic(), variance)
        effects, found, var = now.effects(now.predictor(gaussian.weights)), [], []
        for k, lean in enumerate(now.leans(np.arange(len(columns)))):
            nuisance = now.nuisances[k]
            covariance, dof = old.improved(k, nuisance, effects[:, k], lean @ gaussian.spread(k).T)
            shape = old.row_variance(old.doubt(nuisance))
            var.append(shape * dof / (shape @ now.curvature[:, k]))
            found.append(covariance)
        new = replace(old, covariance=list(map(np.stack, zip(*found, strict=True))))
        point = now.stepped(gaussian, np.column_stack(var))[0]
        moved = (
            now.curvature * (point.mean - now.point.mean) ** 2
        ).sum() / now.outcome.weight.sum()
        now = replace(now, latent=new).refitted(point)
        if max(new.change_from(old), moved**0.5) < tolerance:
            break
    return replace(expansion, outcome=now.outcome, latent=now.latent).at(now.point)


@dataclass(frozen=True)
class Random:
    """The posterior of q random effects for k outputs, in the order of `Clusters.z`.

    Attributes
    ----------
    covariance : list of arrays, shape (k, d, d)
        Among the clusters of each grouping.
    mean : array, shape (q, k)
    doubt : list of arrays, shape (k, levels, d, d)
        Each cluster's covariance, given all else.
    lean : array, shape (k, q, c + 1), or None
        How they move with the sampler's varying weights and the intercept. Where the clusters are
        very many, those are known too well to matter.
    """

    covariance: list[np.ndarray]
    mean: np.ndarray
    doubt: list[np.ndarray]
    lean: np.ndarray | None

    @classmethod
    def of(cls, expansion: Expansion, sampled: Sampled) -> Self:
        clusters, noise = cast(Clusters, expansion.latent), sampled.noise[:, None, None] ** 2
        doubt = map(np.stack, zip(*map(clusters.doubt, expansion.nuisances), strict=True))
        is_few = clusters.z.shape[1] * len(noise) * (len(sampled.varying) + 1) <= _MOST_LEANS
        return cls(
            [own * noise for own in clusters.covariance],
            expansion.effects(expansion.predictor(sampled.mean)),
            [own * noise[:, None] for own in doubt],
            expansion.leans(sampled.varying) if is_few else None,
        )

    def over(self, z: Any) -> Clusters:
        return Clusters(z, [own.shape[1] for own in self.doubt], self.covariance)

    def draw(self, moved: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return departures from the mean, ``(draws, q, k)``, given those of the weights."""
        parts = []
        for own in self.doubt:
            noise = rng.standard_normal((len(moved), *own.shape[:-1], 1))
            parts.append((np.linalg.cholesky(own) @ noise).reshape(len(moved), len(own), -1))
        drawn = np.concatenate(parts, axis=2).swapaxes(1, 2)
        return drawn if self.lean is None else drawn + (self.lean @ moved.T).T
