"""One Gaussian over the weights of some columns, on which the search weighs its parts."""

from typing import Any

import numpy as np
import pyro
import scipy.linalg
import torch
from pyro import poutine

from pyro_dropout._core.moments import Moments
from pyro_dropout._inference.expansion import derivatives
from pyro_dropout.likelihoods._derived import maximise
from pyro_dropout.likelihoods._observation import Observation

#: No row's expansion moves further in one step, since Newton's would overshoot.
_LONGEST_STEP = 1.5


class Joint:
    """A regression on changing columns, under a likelihood's expansion at the last fit.

    Attributes
    ----------
    slope, curvature : arrays, shape (n_rows, k)
        The expansion, with the slope taken at the posterior mean.
    mean, cov : arrays, shapes (k, c) and (k, c, c)
    """

    def __init__(
        self, likelihood: Any, y: torch.Tensor, weight: torch.Tensor, base: np.ndarray, f: Moments
    ) -> None:
        """`base` is the part of the predictor that stays as it is, and `f` the whole at first."""
        self.likelihood, self.y, self.weight, self.base = likelihood, y, weight, base
        self.f, self._var = f.mean.numpy().copy(), f.variance().mean(0).numpy()
        self._expand()

    @property
    def error_var(self) -> float:
        """The squared standard error of a weight whose column has variance 1."""
        return float(1 / self.curvature.sum(0).mean())

    def use(self, columns: np.ndarray) -> None:
        """Take these columns, shaped ``(c, n_rows)``, and expand anew. They are overwritten."""
        self._expand()
        self._shape = self.curvature / self.curvature.sum(0)
        self._scale, self._columns = np.ones(len(self.f)), columns
        self._products: list[np.ndarray] = []
        for k, shape in enumerate(self._shape.T):
            if k and np.allclose(shape, self._shape[:, 0], rtol=1e-9, atol=0):
                self._products.append(self._products[0])
                continue
            columns *= shape**0.5 / self._scale
            self._scale = shape**0.5
            self._products.append(columns @ columns.T)

    def release(self) -> None:
        self._columns = np.zeros((0, 0))

    def solve(self, variance: np.ndarray) -> None:
        """Find the posterior under these prior variances, and move the predictor and the noise."""
        if self.likelihood.additive:  # Its products need only rescaling.
            self._expand()
        point, slope, curvature = self._point, self._slope, self.curvature
        totals, unit = curvature.sum(0), variance**0.5
        scores = self._columns @ ((slope + curvature * (point - self.base)) / self._scale[:, None])
        self.cov = np.stack(
            [
                _inverse(total * products * unit * unit[:, None]) * unit * unit[:, None]
                for total, products in zip(totals, self._products, strict=True)
            ]
        )
        self.variance, self.mean = variance, np.einsum("kab,bk->ka", self.cov, scores)
        f = self.base + (self.mean @ self._columns / self._scale).T
        self.slope = slope - curvature * (f - point)
        self._var = (1 - self.cov.diagonal(0, 1, 2) / variance).sum(1) / totals
        longest = np.inf if self.likelihood.additive else _LONGEST_STEP
        self.moved = float(
            self.weight.numpy() @ (curvature * (f - point) ** 2).sum(1) / self.weight.sum()
        )
        self.f = point + (f - point).clip(-longest, longest)

    def information(self) -> np.ndarray:
        """Return each column's own information, shaped ``(c, k)``."""
        return np.column_stack([own.diagonal() for own in self._products]) * self.curvature.sum(0)

    def given_others(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's score and information, ``(c, k)``, with the rest integrated out."""
        precision = 1 / self.cov.diagonal(0, 1, 2)
        return (self.mean * precision).T, (precision - 1 / self.variance).clip(min=0).T

    def slope_without(self, span: slice) -> np.ndarray:
        """Return `slope` with some columns' effect left in the residuals."""
        effect = self.mean[:, span] @ self._columns[span] / self._scale
        return self.slope + self.curvature * effect.T

    def log_factor(self, span: slice) -> float:
        """Return the log Bayes factor of some columns given the others, by Savage and Dickey."""
        total, unit = 0.0, self.variance[span] ** 0.5
        for mean, cov in zip(self.mean, self.cov, strict=True):
            values, vectors = np.linalg.eigh(cov[span, span] / unit / unit[:, None])
            values = values.clip(min=1e-14)
            total += 0.5 * (((mean[span] / unit) @ vectors) ** 2 / values + np.log(values)).sum()
        return total

    def drop(self, span: slice) -> None:
        """Condition on some weights being zero."""
        for mean, cov in zip(self.mean, self.cov, strict=True):
            slopes = np.linalg.solve(cov[span, span], cov[span])
            mean -= mean[span] @ slopes
            cov -= cov[:, span] @ slopes

    def _expand(self) -> None:
        mean = torch.from_numpy(self.f)
        f, likelihood = Moments(mean, mean.new_tensor(self._var).expand_as(mean)), self.likelihood

        def gain(shift: torch.Tensor) -> torch.Tensor:
            fn = Observation(likelihood, f.shift(0 * shift), likelihood.noise())
            return fn.log_prob(self.y) @ self.weight / self.weight.sum()

        with poutine.block(), pyro.validation_enabled(False):
            if parameters := list(likelihood.parameters()):
                maximise(gain, mean.new_zeros(1, 1), parameters)
            fn = Observation(likelihood, f, tuple(part.detach() for part in likelihood.noise()))
            self._slope, self.curvature = (a.numpy() for a in derivatives(fn, self.y, self.weight))
        self._point, self.slope = self.f, self._slope


def _inverse(information: np.ndarray) -> np.ndarray:
    """Return the inverse of this plus the identity, in place. Rounding sets a least precision."""
    diagonal = np.einsum("aa->a", information)
    diagonal += 1 + 1e-11 * diagonal
    root = scipy.linalg.cholesky(information.T, overwrite_a=True, check_finite=False)
    upper = scipy.linalg.lapack.dpotri(root, overwrite_c=True)[0]
    return upper + np.triu(upper, 1).T
