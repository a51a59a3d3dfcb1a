"""The posterior of weights whose likelihood is quadratic and whose prior is Normal."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from pyro_dropout._core.threads import threads_for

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

    def in_units(self, unit: np.ndarray) -> "Quadratic":
        """Return it in weights that count in these units."""
        if (unit == 1).all():
            return self
        information = self.information * unit * unit[:, None]
        return self._replace(
            information=information, score=self.score * unit, centre=self.centre * unit
        )

    def over(self, noise: np.ndarray) -> "Quadratic":
        """Return it with the variance of each output's Normal noise multiplied by this."""
        information, score = self.information / noise[:, None, None], self.score / noise[:, None]
        rest = self.total / noise, self.centre, self.level, self.level_var * noise
        return Quadratic(information, score, *rest)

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
        roots = [inverse_root(own, 1 / variance) for own in quadratic.information]
        self.root = np.stack(roots) if len(roots) > 1 else roots[0][None]
        self._lost = self.root[:, :0]  # What `drop` took from the covariance, as a root.
        half = self.root @ quadratic.score[..., None]
        self.mean = (half.swapaxes(1, 2) @ self.root)[:, 0]

    @cached_property
    def cov(self) -> np.ndarray:
        return np.stack([root.T @ root for root in self.root])

    @cached_property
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

    def probes(self, k: int, most: int) -> np.ndarray:
        """Return up to so many columns whose outer products add up to about an output's `cov`."""
        if len(root := self.root[k].T) <= most:
            return root
        return root @ np.random.default_rng(0).choice([-1, 1], (len(root), most)) / most**0.5

    def divergence(self) -> float:
        """Return the KL divergence from the prior, up to a constant."""
        entropy = np.log(self.root.diagonal(0, 1, 2)).sum()
        entropy += np.log(self.quadratic.level_var.clip(min=1e-300)).sum() / 2
        return ((self.mean**2 + self.var) / self.variance).sum() / 2 - entropy

    def log_integral(self) -> float:
        """Return the logarithm of the quadratic's exponential, averaged over the prior."""
        quadratic, k = self.quadratic, len(self.root)
        error = quadratic.total.sum() - ((self.root @ quadratic.score[..., None]) ** 2).sum()
        sizes = np.log(quadratic.level_var.clip(min=1e-300)).sum() - k * np.log(self.variance).sum()
        return np.log(self.root.diagonal(0, 1, 2)).sum() + (sizes - error) / 2

    def given_others(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's score and information, ``(c, k)``, with the rest integrated out."""
        precision = 1 / self.var
        return (self.mean * precision).T, (precision - 1 / self.variance).clip(min=0).T

    def log_factor(self, span: slice) -> tuple[float, float]:
        """Return the log Bayes factor of some columns given the others, by Savage and Dickey, as
        what their fit gains and what their freedom costs."""
        gain = cost = 0.0
        for k, mean in enumerate(self.mean):
            root = inverse_root(self._cov(k, span, span), 1e-14 * self.variance[span])
            gain += ((root @ mean[span]) ** 2).sum() / 2
            cost += np.log(root.diagonal() * self.variance[span] ** 0.5).sum()
        return gain, cost

    def drop(self, span: slice) -> None:
        """Condition `mean` and `log_factor` on some weights being zero."""
        lost = []
        for k, mean in enumerate(self.mean):
            rows = self._cov(k, span, slice(None))
            root = inverse_root(rows[:, span], 1e-14 * self.variance[span])
            lost.append(root @ rows)
            mean -= root @ mean[span] @ lost[-1]
        self._lost = np.concatenate([self._lost, lost], axis=1)

    def doubtful(self, count: int, least: float) -> np.ndarray:
        """Return what the `weights` lose if those of the first so many are zero whose squared
        z-score is under `least`. The weakest goes first, and the rest make up for it."""
        lost = np.zeros_like(self.mean)
        for k, root in enumerate(self.root):
            mean, whole = self.mean[k, :count].copy(), root[:, :count].T @ root[:, :count]
            cov, is_out = whole.copy(), np.zeros(count, dtype=bool)
            for _ in range(count):
                squares = np.where(is_out, np.inf, mean**2 / cov.diagonal().clip(min=1e-300))
                if squares[j := squares.argmin()] > least:
                    break
                by, is_out[j] = cov[j] / cov[j, j], True
                mean, cov = mean - mean[j] * by, cov - np.outer(by, cov[j])
            out = np.flatnonzero(is_out)
            half = inverse_root(whole[np.ix_(out, out)], 1e-14 * self.variance[out])
            lost[k] = root[:, out] @ (half @ self.mean[k, out] @ half) @ root
        return np.vstack([lost.T, self.quadratic.intercepts(lost.T) - self.quadratic.level])

    def _cov(self, k: int, rows: slice, columns: slice) -> np.ndarray:
        root, lost = self.root[k, rows.start :], self._lost[k]
        return root[:, rows].T @ root[:, columns] - lost[:, rows].T @ lost[:, columns]


def inverse_root(matrix: np.ndarray, added: np.ndarray | float = 0.0) -> np.ndarray:
    """Return R, for which R' R is the inverse of the matrix with `added` on its diagonal.

    >>> inverse_root(np.diag([3.0, 24.0]), 1).diagonal()
    array([0.5, 0.2])
    """
    if not len(matrix := matrix.copy()):
        return matrix
    np.einsum("aa->a", matrix)[:] += added + ROUNDING * abs(matrix.diagonal())
    with threads_for(len(matrix) ** 3):
        upper, fault = lapack.dpotrf(matrix.T, overwrite_a=1)
        if fault:
            raise np.linalg.LinAlgError("A precision is not positive definite.")
        return lapack.dtrtri(upper, overwrite_c=1)[0].T
