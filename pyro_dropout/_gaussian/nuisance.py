"""Parameters that are integrated out of an expansion: random effects, cut points and hazards."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import scipy.sparse

from pyro_dropout._gaussian.factor import Bordered, Pattern, Sparse


class Latent(Protocol):
    """Effects t that add ``z @ t`` to the predictor, under a Normal prior. Both are sparse."""

    @property
    def z(self) -> Any: ...

    def precision(self, k: int) -> Any:
        """Return the prior's, for an output."""

    def rows(self, index: Any) -> Self: ...


@dataclass(frozen=True)
class Nuisance:
    """For one output, the terms ``t' slope - df' cross t - t' curvature t / 2`` in parameters t."""

    cross: Any  # (n, q), sparse
    curvature: Any  # (q, q), sparse
    slope: np.ndarray  # (q,)

    @cached_property
    def factor(self) -> Bordered | Sparse:
        matrix = self.curvature.tocoo()
        return Pattern(matrix.coords, matrix.shape[0]).factorised(matrix.data)

    def solve(self, values: np.ndarray) -> np.ndarray:
        return self.factor.solve(values)

    def best(self, moved: np.ndarray) -> np.ndarray:
        """Return the mean of t, where the predictor has moved by so much."""
        return self.solve(self.slope - moved @ self.cross)

    @classmethod
    def of(cls, z: Any, precision: Any, slope: np.ndarray, curvature: np.ndarray) -> Self:
        """Take latent effects, and the rows' expansion with all of them at zero."""
        cross = (z * curvature[:, None]).tocsr()
        return cls(cross, z.T @ cross + precision, slope @ z)

    @classmethod
    def of_noise(
        cls, cross: np.ndarray, curvature: np.ndarray, slope: np.ndarray, *, has_bias: bool
    ) -> Self:
        """Take the J parameters' curvature with each row ``(n, J)`` and with themselves.

        A common shift of cut points or hazards is the intercept's to make, so it is held.
        """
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
