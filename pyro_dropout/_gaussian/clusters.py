"""Random effects: their prior, the spreads that the evidence favours, and their posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self, cast

import numpy as np
import scipy.sparse
from scipy.optimize import minimize

from pyro_dropout._core.progress import advance
from pyro_dropout._gaussian.effects import Effects
from pyro_dropout._gaussian.expansion import Expansion, array
from pyro_dropout._gaussian.factor import Pattern
from pyro_dropout._gaussian.nuisance import Nuisance
from pyro_dropout._gaussian.sampled import Sampled
from pyro_dropout._gaussian.solve import Gaussian

#: The spreads' steps end when no covariance changes by this share, for a start and for the result.
_MOST_STEPS, ROUGH, FINE = 30, 0.03, 0.002

#: The search for the spreads ends at a step that gains less.
_LEAST_NATS = 1e-3

#: Doubt about more weights than this is summed up by so many random draws.
_MOST_PROBES = 24

_MOST_LEANS = 5_000_000


@dataclass(frozen=True)
class Clusters:
    """All random effects. `z`, sparse and ``(n_rows, q)``, has what multiplies each in turn."""

    z: Any
    parts: list[Effects]

    @classmethod
    def of(cls, parts: Sequence[tuple[Any, Effects]]) -> Self:
        """Join designs and their effects. With the largest first, a factor of them stays sparse."""
        designs, effects = zip(*parts, strict=True)
        return cls(scipy.sparse.hstack(designs, format="csr"), list(effects))

    @property
    def spans(self) -> list[slice]:
        return spans_of([own.size for own in self.parts])

    def rows(self, index: Any) -> Self:
        return replace(self, z=self.z[index])

    def precision(self, k: int) -> Any:
        return scipy.sparse.block_diag([own.precision(k) for own in self.parts])

    def change_from(self, old: "Clusters") -> float:
        return max(a.change_from(b) for a, b in zip(self.parts, old.parts, strict=True))

    def doubt(self, nuisance: Nuisance) -> list[np.ndarray]:
        """Return each part's `Effects.doubt`."""
        matrix = nuisance.curvature.tocsr()
        return [own.doubt(matrix[s, s]) for own, s in zip(self.parts, self.spans, strict=True)]


def spans_of(sizes: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]


def row_variance(z: Any, doubt: Sequence[np.ndarray]) -> np.ndarray:
    """Return each row's variance, were the levels independent with these covariances."""
    parts = [
        scipy.sparse.bsr_array((own, np.arange(len(own)), np.arange(len(own) + 1))) for own in doubt
    ]
    return ((z @ scipy.sparse.block_diag(parts, "csr")) * z).sum(1)


class _Evidence:
    """One output's log-evidence as a function of the spreads, averaged over a Gaussian's weights.

    The effects, the intercept and a Normal's noise are integrated out. So it is the bound that a
    step of EM would raise, and at its fixed point the restricted likelihood is at its peak.
    """

    def __init__(
        self, expansion: Expansion, gaussian: Gaussian, clusters: Clusters, k: int
    ) -> None:
        self.k, self.clusters, curvature = k, clusters, expansion.curvature[:, k]
        moved = expansion.predictor(gaussian.weights)[:, k] - expansion.fitted[:, k]
        root = gaussian.probes(k, _MOST_PROBES)
        probes = (
            array(expansion.x.times(expansion.tensor(root))) if len(root) else moved[:, None][:, :0]
        )
        rows = np.column_stack([moved**0, expansion.slope[:, k] / curvature - moved, probes])
        weighted = rows * curvature[:, None]
        self.sums, self.squares = weighted.sum(0), (weighted * rows).sum(0)
        self.sides = np.asfortranarray(clusters.z.T @ weighted)
        self.seen = (clusters.z.T @ (clusters.z * curvature[:, None])).tocoo()
        parts = zip(clusters.parts, clusters.spans, strict=True)
        places = np.hstack([self.seen.coords, *(own.places + span.start for own, span in parts)])
        self.pattern = Pattern(places, self.seen.shape[0])
        self.dof = expansion.outcome.weight.sum() - 1 if expansion.is_exact else 0
        self.least = self.dof and self.dof * cast(np.ndarray, expansion.outcome.least_noise)[k]

    def __call__(self, parts: list[Effects]) -> tuple[float, float]:
        """Return it with the spreads' prior, and the best common factor on all variances."""
        sums, squares, value = self.sums, self.squares, 0.0
        if parts:
            entries, log_dets = zip(*(own.entries(self.k) for own in parts), strict=True)
            factor = self.pattern.factorised(np.concatenate([self.seen.data, *entries]))
            left, right = factor.halves(self.sides)
            sums, squares = sums - left[:, 0] @ right, squares - np.einsum("qa,qa->a", left, right)
            value = sum(log_dets) - factor.log_det
        level = max(sums[0], 1e-12 * self.sums[0])
        error = max((squares - sums**2 / level)[1:].sum(), 1e-300) + self.least
        value -= np.log(level) + (self.dof * np.log(error) if self.dof else error)
        common = error / self.dof if self.dof else 1.0
        return value / 2 + sum(own.log_prior(self.k, common) for own in parts), common

    def best(self) -> tuple[list[Effects], float, float]:
        """Return the parts at its peak, what they gain over none, and that common factor."""
        parts, k = self.clusters.parts, self.k
        starts = [own.packed(k) for own in parts]
        spans, start = spans_of(list(map(len, starts))), np.concatenate(starts)
        noise = (self.sums[0] / (self.dof + 1)) ** -0.5 if self.dof else None
        bounds = [end for own in parts for end in own.bounds(noise)]

        def at(values: np.ndarray) -> list[Effects]:
            return [own.unpacked(k, values[s]) for own, s in zip(parts, spans, strict=True)]

        scale = sum(own.count for own in parts) ** 0.5
        options = {"eps": 1e-4, "ftol": _LEAST_NATS / scale, "gtol": 1e-3, "maxiter": 30}
        first = self(at(start := start.clip(*np.transpose(bounds))))[0]
        found = minimize(
            lambda values: (first - self(at(values))[0]) / scale,
            start,
            method="L-BFGS-B",
            bounds=bounds,
            options=options,
        )
        value, common = self(best := at(found.x))
        return best, value - self([])[0], common


def tuned(expansion: Expansion, gaussian: Gaussian, clusters: Clusters) -> tuple[Expansion, float]:
    """Give an expansion these effects, with the spreads and the noise that suit a Gaussian's mean.

    Also returns a lower bound on what they add to the log-evidence, if the Gaussian had none.
    """
    gain, commons = 0.0, np.ones(expansion.fitted.shape[1])
    for k in range(len(commons)):
        advance("sizing the random effects")
        parts, own, commons[k] = _Evidence(expansion, gaussian, clusters, k).best()
        clusters, gain = replace(clusters, parts=parts), gain + own
    clusters = replace(clusters, parts=[own.scaled(commons) for own in clusters.parts])
    if not expansion.is_exact:
        return replace(expansion, latent=clusters), gain
    outcome = expansion.outcome.with_noise(commons**0.5)
    return replace(expansion, outcome=outcome, latent=clusters).at(expansion.point), gain


def log_evidence(expansion: Expansion, gaussian: Gaussian) -> float:
    """Return the logarithm of p(y), under an expansion and the priors of a Gaussian from it."""
    (mean, var), curvature = expansion.point, expansion.curvature
    slope = expansion.slope - curvature * (mean - expansion.fitted)
    peak = (
        expansion.outcome.expected(expansion.point)
        + (curvature * var + slope**2 / curvature).sum() / 2
    )
    for k, nuisance in enumerate(expansion.nuisances):
        peak += sum(own.entries(k)[1] for own in cast(Clusters, expansion.latent).parts) / 2
        peak -= nuisance.factor.log_det / 2
    return peak + gaussian.log_integral()


def gain_of(expansion: Expansion, gaussian: Gaussian, clusters: Clusters | None) -> float:
    """Return what `tuned` would gain."""
    return tuned(expansion, gaussian, clusters)[1] if clusters else 0.0


def effects_variance(expansion: Expansion) -> Any:
    """Return each row's variance from its doubtful random effects, ``(n_rows, k)``, or else 0."""
    if (clusters := cast(Clusters | None, expansion.latent)) is None:
        return 0.0
    return np.column_stack(
        [row_variance(clusters.z, clusters.doubt(n)) for n in expansion.nuisances]
    )


def settle(now: Expansion, variance: np.ndarray, tolerance: float, steps: int) -> Expansion:
    """Refit the spreads and the noise of a `narrowed` regression, whose priors are given."""
    for _ in range(steps):
        old, gaussian = cast(Clusters, now.latent), Gaussian(now.quadratic(), variance)
        before, now = now, tuned(now, gaussian, old)[0]
        point = now.stepped(gaussian, effects_variance(now))[0]
        now = now.at(point) if now.is_exact else now.refitted(point)
        moved = (now.curvature * (point.mean - before.point.mean) ** 2).sum() * (not now.is_exact)
        change = cast(Clusters, now.latent).change_from(old)
        if max(change, (moved / now.outcome.weight.sum()) ** 0.5) < tolerance:
            break
    return now


def with_spreads(
    expansion: Expansion, weights: np.ndarray, columns: np.ndarray, variance: Any, tolerance: float
) -> Expansion:
    """`settle` beside one Gaussian over some columns. The other columns stay at `weights`."""
    now = settle(expansion.narrowed(columns, weights), variance, tolerance, _MOST_STEPS)
    return replace(expansion, outcome=now.outcome, latent=now.latent).at(now.point)


@dataclass(frozen=True)
class Random:
    """The posterior of q random effects for k outputs, in the order of `Clusters.z`.

    Attributes
    ----------
    covariance : list of arrays, shape (k, d, d)
        Among the levels of each part.
    mean : array, shape (q, k)
    doubt : list of arrays, shape (k, levels, d, d)
        Each level's covariance, given the weights and the other parts.
    lean : array, shape (k, q, c + 1), or None
        How they move with the sampler's varying weights and the intercept. Where the levels are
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
            [own.covariance * noise for own in clusters.parts],
            expansion.effects(expansion.predictor(sampled.mean)),
            [own * noise[:, None] for own in doubt],
            expansion.leans(sampled.varying) if is_few else None,
        )

    @property
    def spans(self) -> list[slice]:
        return spans_of([own.shape[1] * own.shape[2] for own in self.doubt])

    def moved(self, shift: np.ndarray) -> Any:
        """Return how `mean` moves, given how the weights in `lean` do."""
        return 0.0 if self.lean is None else np.einsum("kqc,ck->qk", self.lean, shift)

    def draw(self, moved: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return departures from the mean, ``(draws, q, k)``, given those of the weights."""
        parts = []
        for own in self.doubt:
            noise = rng.standard_normal((len(moved), *own.shape[:-1], 1))
            parts.append((np.linalg.cholesky(own) @ noise).reshape(len(moved), len(own), -1))
        drawn = np.concatenate(parts, axis=2).swapaxes(1, 2)
        return drawn if self.lean is None else drawn + (self.lean @ moved.T).T
