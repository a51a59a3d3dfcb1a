"""The posterior of weights whose likelihood is quadratic and whose prior is Normal."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

#: A column's precision grows by this share, which outweighs the rounding among exact copies.
ROUNDING = 1e-11


class Quadratic(NamedTuple):
    """The log-likelihood ``w' score - (w' information w + total) / 2`` in c weights, by output.

    The intercept is integrated out under a flat prior. Given w it is
    N(level - centre' w, level_var).
    """

    information: np.ndarray  # (k, c, c)
    score: np.ndarray  # (k, c)
    total: np.ndarray  # (k,)
    centre: np.ndarray  # (k, c)
    level: np.ndarray  # (k,)
    level_var: np.ndarray  # (k,)

    def intercepts(self, weights: np.ndarray) -> np.ndarray:
        """Return their means, given weights shaped ``(..., c, k)``."""
        return self.level - np.einsum("...ck,kc->...k", weights, self.centre)


class Gaussian:
    """The posterior under independent priors with this `variance`, shaped ``(c,)``.

    Attributes
    ----------
    mean : array, shape (k, c)
    root : array, shape (k, c, c)
        Lower triangles, with ``root.T @ root`` the covariance.
    """

    def __init__(self, quadratic: Quadratic, variance: np.ndarray) -> None:
        self.quadratic, self.variance = quadratic, variance
        self.root = np.stack([inverse_root(own, 1 / variance) for own in quadratic.information])
        half = self.root @ quadratic.score[..., None]
        self.mean = (half.swapaxes(1, 2) @ self.root)[:, 0]

    @cached_property
    def cov(self) -> np.ndarray:
        return np.stack([root.T @ root for root in self.root])

    @property
    def var(self) -> np.ndarray:
        return np.einsum("kab,kab->kb", self.root, self.root)

    @property
    def dof(self) -> np.ndarray:
        """The effective number of weights, for each output."""
        return (1 - self.var / self.variance).sum(1)

    @property
    def weights(self) -> np.ndarray:
        """The means ``(c + 1, k)``, with the intercept's last."""
        return np.vstack([self.mean.T, self.quadratic.intercepts(self.mean.T)])

    def spread(self, k: int) -> np.ndarray:
        """Return an output's `root` with the intercept as one more weight."""
        root = np.pad(self.root[k], (0, 1))
        root[:-1, -1] = -self.root[k] @ self.quadratic.centre[k]
        root[-1, -1] = self.quadratic.level_var[k] ** 0.5
        return root

    def divergence(self) -> float:
        """Return the KL divergence from the prior, up to a constant."""
        entropy = np.log(self.root.diagonal(0, 1, 2)).sum()
        entropy += np.log(self.quadratic.level_var.clip(min=1e-300)).sum() / 2
        return ((self.mean**2 + self.var) / self.variance).sum() / 2 - entropy

    def given_others(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's score and information, ``(c, k)``, with the rest integrated out."""
        precision = 1 / self.var
        return (self.mean * precision).T, (precision - 1 / self.variance).clip(min=0).T

    def log_factor(self, span: slice) -> float:
        """Return the log Bayes factor of some columns given the others, by Savage and Dickey."""
        total, unit = 0.0, self.variance[span] ** 0.5
        for mean, cov in zip(self.mean, self.cov, strict=True):
            values, vectors = np.linalg.eigh(cov[span, span] / unit / unit[:, None])
            values = values.clip(min=1e-14)
            total += 0.5 * (((mean[span] / unit) @ vectors) ** 2 / values + np.log(values)).sum()
        return total

    def drop(self, span: slice) -> None:
        """Condition `mean` and `cov` on some weights being zero."""
        for mean, cov in zip(self.mean, self.cov, strict=True):
            slopes = np.linalg.solve(cov[span, span], cov[span])
            mean -= mean[span] @ slopes
            cov -= cov[:, span] @ slopes


def inverse_root(matrix: np.ndarray, added: np.ndarray | float = 0.0) -> np.ndarray:
    """Return R, for which R' R is the inverse of the matrix with `added` on its diagonal.

    >>> inverse_root(np.diag([3.0, 24.0]), 1).diagonal()
    array([0.5, 0.2])
    """
    if not len(matrix := matrix.copy()):
        return matrix
    np.einsum("aa->a", matrix)[:] += added + ROUNDING * abs(matrix.diagonal())
    upper, fault = lapack.dpotrf(matrix.T, overwrite_a=1)
    if fault:
        raise np.linalg.LinAlgError("A precision is not positive definite.")
    return lapack.dtrtri(upper, overwrite_c=1)[0].T
