"""Parameters that are integrated out of an expansion: random effects, cut points and hazards."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import splu

from pyro_dropout._core.linear_algebra import inverse_root

#: A random effect's spread has the prior density sd * exp(-sd^2 / 2 scale^2), which keeps it from
#: zero where clusters are few (Chung et al. 2013). This scale is ample in the model's units.
_SPREAD_SCALE = 3.0


@dataclass(frozen=True)
class Nuisance:
    """For one output, the terms ``t' slope - df' cross t - t' curvature t / 2`` in parameters t."""

    cross: Any  # (n, q), sparse
    curvature: Any  # (q, q), sparse
    slope: np.ndarray  # (q,)

    @cached_property
    def _factor(self) -> Any:
        return _factorised(self.curvature)

    def solve(self, values: np.ndarray) -> np.ndarray:
        return self._factor.solve(values) if values.size else values

    def best(self, moved: np.ndarray) -> np.ndarray:
        """Return the mean of t, where the predictor has moved by so much."""
        return self.solve(self.slope - moved @ self.cross)

    @classmethod
    def of_noise(
        cls, cross: np.ndarray, curvature: np.ndarray, slope: np.ndarray, *, has_bias: bool
    ) -> Self:
        """A common shift of cut points or hazards is the intercept's to make, so it is held."""
        shift = cross.sum(0)
        held = 1e4 * has_bias * np.outer(shift, shift) / abs(shift).sum()
        return cls(scipy.sparse.csr_array(cross), scipy.sparse.csr_array(curvature + held), slope)

    def beside(self, noise: Self, z: Any) -> Self:
        """Join random effects, with their design `z`, and the likelihood's own parameters."""
        between = z.T @ noise.cross
        return type(self)(
            scipy.sparse.hstack([self.cross, noise.cross], format="csr"),
            scipy.sparse.block_array([[self.curvature, between], [between.T, noise.curvature]]),
            np.append(self.slope, noise.slope),
        )


def _factorised(matrix: Any) -> Any:
    """The largest grouping comes first, and in that order little fills in."""
    return splu(scipy.sparse.csc_array(matrix), "NATURAL", diag_pivot_thresh=0)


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

    def nuisances(self, slope: np.ndarray, curvature: np.ndarray) -> list[Nuisance]:
        """Return one for each output, given the rows' expansion with all effects at zero."""
        found = []
        for k in range(slope.shape[1]):
            cross = (self.z * curvature[:, [k]]).tocsr()
            prior = self._spread_over([np.linalg.inv(own[k]) for own in self.covariance])
            found.append(Nuisance(cross, self.z.T @ cross + prior, slope[:, k] @ self.z))
        return found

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
            moved = _factorised(nuisance.curvature + self._spread_over(blocks))
            return np.log(moved.U.diagonal() / nuisance._factor.U.diagonal()).sum() / step

        total = np.diag([along(row) for row in unit])
        for a, b in zip(*np.triu_indices(len(unit), 1), strict=True):
            total[a, b] = total[b, a] = (along(unit[a] + unit[b]) - total[a, a] - total[b, b]) / 2
        return total
