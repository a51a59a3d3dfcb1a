"""The prior of one kind of random effect: independent between levels, or drifting along them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse
from scipy.linalg import lapack

#: A spread has the prior density sd * exp(-sd^2 / 2 scale^2), which keeps it from zero where
#: clusters are few (Chung et al. 2013). This scale is ample in the model's units.
_SPREAD_SCALE = 3.0

#: A level's step is at most so many times the rows' own noise, which must not vanish.
_LONGEST_STEP = 5.0


@dataclass(frozen=True)
class Effects:
    """For each of `count` independent levels, d effects with a `covariance`, ``(k, d, d)``."""

    count: int
    covariance: np.ndarray

    @property
    def size(self) -> int:
        return self.count * self.covariance.shape[-1]

    @property
    def places(self) -> np.ndarray:
        """Those of the prior precision's `entries`, ``(2, m)``."""
        within = np.indices(self.covariance.shape[1:]).reshape(2, 1, -1)
        return (within + np.arange(0, self.size, self.covariance.shape[-1])[:, None]).reshape(2, -1)

    def entries(self, k: int) -> tuple[np.ndarray, float]:
        """Return those of an output's prior precision, and the logarithm of its determinant."""
        inverse = np.linalg.inv(self.covariance[k])
        return np.tile(inverse.ravel(), self.count), self.count * np.linalg.slogdet(inverse)[1]

    def precision(self, k: int) -> Any:
        return scipy.sparse.coo_array((self.entries(k)[0], self.places), (self.size, self.size))

    def log_prior(self, k: int, factor: float) -> float:
        """Return that of the covariance times a factor."""
        own = factor * self.covariance[k]
        return (np.linalg.slogdet(own)[1] - np.trace(own) / _SPREAD_SCALE**2) / 2

    def packed(self, k: int) -> np.ndarray:
        """Return free numbers for the covariance: its root's log-diagonal, and its rows' slopes."""
        root = np.linalg.cholesky(self.covariance[k])
        slopes = (root / root.diagonal()[:, None])[np.tril_indices(len(root), -1)]
        return np.append(np.log(root.diagonal()), slopes)

    def unpacked(self, k: int, values: np.ndarray) -> Self:
        covariance, root = self.covariance.copy(), np.eye(d := self.covariance.shape[-1])
        root[np.tri(d, k=-1, dtype=bool)] = values[d:]
        root *= np.exp(values[:d, None])
        covariance[k] = root @ root.T
        return replace(self, covariance=covariance)

    def bounds(self, noise: float | None) -> list[tuple[float, float]]:
        """Return the limits of `packed`, given the scale of any Normal noise."""
        d, middle = self.covariance.shape[-1], np.log(noise or 1)
        return [(middle - 8, middle + 8)] * d + [(-50, 50)] * (d * (d - 1) // 2)

    def scaled(self, factors: np.ndarray) -> Self:
        return replace(self, covariance=self.covariance * factors[:, None, None])

    def change_from(self, old: Self) -> float:
        """Return the largest share by which a variance differs, in any direction."""
        return abs(np.linalg.eigvals(np.linalg.solve(old.covariance, self.covariance)) - 1).max()

    def doubt(self, precision: Any) -> np.ndarray:
        """Return each level's covariance, ``(count, d, d)``, from their posterior precision."""
        places = np.arange(self.size).reshape(self.count, -1)
        rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None])
        return np.linalg.inv(np.reshape(precision[rows.ravel(), columns.ravel()], rows.shape))


@dataclass(frozen=True)
class Drifting(Effects):
    """A level at each of `count` times. Two that lie t apart correlate by exp(-t / memory).

    Attributes
    ----------
    gaps : array, shape (count - 1,)
        From each time to the next, in typical steps; infinite where another series starts.
    memory : array, shape (k,)
    """

    gaps: np.ndarray
    memory: np.ndarray

    @property
    def places(self) -> np.ndarray:
        each, linked = np.arange(self.count), np.flatnonzero(np.isfinite(self.gaps))
        return np.hstack([[each, each], [linked, linked + 1], [linked + 1, linked]])

    def entries(self, k: int) -> tuple[np.ndarray, float]:
        kept, variance = np.exp(-self.gaps / self.memory[k]), self.covariance[k, 0, 0]
        new = variance * -np.expm1(-2 * self.gaps / self.memory[k])
        own = np.append(1 / variance, 1 / new) + np.append(kept**2 / new, 0)
        values = np.concatenate([own, *[-(kept / new)[np.isfinite(self.gaps)]] * 2])
        return values, -np.log(variance) - np.log(new).sum()

    def _step_share(self, memory: Any) -> Any:
        return -np.expm1(-2 / memory)

    def log_prior(self, k: int, factor: float) -> float:
        # The size of a step is kept from zero. On the whole spread, that would favour long memory.
        own = factor * self.covariance[k, 0, 0]
        return (np.log(own * self._step_share(self.memory[k])) - own / _SPREAD_SCALE**2) / 2

    def packed(self, k: int) -> np.ndarray:
        """Return the logarithms of a typical step's size and of the memory."""
        step = (self.covariance[k, 0, 0] * self._step_share(self.memory[k])) ** 0.5
        return np.log([step, self.memory[k]])

    def unpacked(self, k: int, values: np.ndarray) -> Self:
        covariance, memory = self.covariance.copy(), self.memory.copy()
        step, memory[k] = np.exp(values)
        covariance[k] = step**2 / self._step_share(memory[k])
        return replace(self, covariance=covariance, memory=memory)

    def bounds(self, noise: float | None) -> list[tuple[float, float]]:
        most = np.log(_LONGEST_STEP * (noise or 1))
        return [(most - 10, most), (0.0, np.log(10 * self.count))]

    def change_from(self, old: Self) -> float:
        pairs = ((self.packed(k), old.packed(k)) for k in range(len(self.memory)))
        return max(abs(new - before) @ [2, 0.25] for new, before in pairs)

    def doubt(self, precision: Any) -> np.ndarray:
        own, beside = precision.diagonal(), precision.diagonal(1)
        ahead, back = (lapack.dpttrf(own[::way], beside[::way])[0][::way] for way in (1, -1))
        return 1 / (ahead + back - own)[:, None, None]
