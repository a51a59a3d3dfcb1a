"""One Gaussian over the weights of some columns, and over any random effects."""

import copy
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import scipy.linalg
import torch

from pyro_dropout._core.moments import Moments
from pyro_dropout._data.design import as_tensor
from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.member import Member
from pyro_dropout._variational.expansion import derivatives, refit_noise
from pyro_dropout._variational.nuisance import Clusters

#: No row's expansion moves further in one step, since Newton's would overshoot.
_LONGEST_STEP = 1.5

#: The intercept's prior variance.
WIDE = 1e4


class Joint:
    """A regression on changing columns, under a likelihood's expansion at the last fit.

    Attributes
    ----------
    slope, curvature : arrays, shape (n_rows, k)
        The expansion, with the slope taken at the posterior mean.
    mean, cov : arrays, shapes (k, c) and (k, c, c)
    """

    def __init__(
        self,
        likelihood: Any,
        y: torch.Tensor,
        weight: torch.Tensor,
        base: np.ndarray,
        f: Moments,
        clusters: Clusters | None = None,
    ) -> None:
        """`base` is the part of the predictor that stays as it is, and `f` the whole at first."""
        self.likelihood, self.y, self.weight, self.base = likelihood, y, weight, base
        self.f, self._var = f.mean.numpy().copy(), f.variance().mean(0).numpy()
        self.clusters, self._random_var = clusters, np.zeros(1)
        self.expand()

    @classmethod
    @torch.no_grad()
    def around(
        cls, member: Member, task: Task, rows: np.ndarray, lines: np.ndarray
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        """Start at a member, on some rows, to move these of its columns and its intercept.

        Also returns those for `use`, and their prior variances for `solve`.
        """
        model, (weights, bias) = member.model, member.coefficients()
        fitted = member.observation(task.x, task.offset).f
        mean = fitted.mean.cpu()[rows]
        x = task.x.sample(rows, as_tensor(lines).to(task.x.device)).double().cpu()
        base = (mean - x @ weights.cpu()[lines] - bias.cpu()).numpy()
        with member.posterior.replay():
            prior = model.linear.prior_variance(task.x, model.likelihood.noise_scale(), task.weight)
        variance = prior.expand(model.n_features, 1).cpu().numpy()[lines, 0]
        f = Moments(mean + as_tensor(task.random_start(rows)), fitted.variance().cpu()[rows])
        data = task.y.cpu()[rows], task.weight.cpu()[rows]
        clusters = task.clusters and task.clusters.rows(rows)
        joint = cls(copy.deepcopy(model.likelihood).cpu(), *data, base, f, clusters)
        columns = np.vstack([x.numpy().T, np.full(len(rows), float(task.fit_intercept))])
        return joint, columns, np.append(variance, WIDE)

    @property
    def error_var(self) -> float:
        """The squared standard error of a weight whose column has variance 1."""
        return float(1 / self.curvature.sum(0).mean())

    def use(self, columns: np.ndarray) -> None:
        """Take these columns, shaped ``(c, n_rows)``, and expand anew. They are overwritten."""
        self.expand()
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
        self._totals, self._leans = self.curvature.sum(0), []
        self._nuisances = (
            self.clusters.nuisances(self.slope, self.curvature) if self.clusters else []
        )
        for k, nuisance in enumerate(self._nuisances):
            between = (nuisance.cross / self._scale[:, None]).T @ columns.T
            self._leans.append(nuisance.solve(between))
            self._products[k] = self._products[k] - between.T @ self._leans[k] / self._totals[k]

    def release(self) -> None:
        self._columns, self._leans = np.zeros((0, 0)), []

    def solve(self, variance: np.ndarray) -> None:
        """Find the posterior under these prior variances, and move the predictor and the noise."""
        if self.likelihood.additive:  # Its products need only rescaling.
            self.expand()
        point, slope, curvature = self._point, self._slope, self.curvature
        totals, unit = curvature.sum(0), variance**0.5
        pull = slope + curvature * (point - self.base)
        scores = self._columns @ ((pull - curvature * self._random(pull)) / self._scale[:, None])
        self.cov = np.stack(
            [
                _inverse(total * products * unit * unit[:, None]) * unit * unit[:, None]
                for total, products in zip(totals, self._products, strict=True)
            ]
        )
        self.variance, self.mean = variance, np.einsum("kab,bk->ka", self.cov, scores)
        f = self.base + (self.mean @ self._columns / self._scale).T
        f += self._random(pull - curvature * (f - self.base))
        self.slope = slope - curvature * (f - point)
        self._var = (1 - self.cov.diagonal(0, 1, 2) / variance).sum(1) / totals
        longest = np.inf if self.likelihood.additive else _LONGEST_STEP
        self.moved = float(
            self.weight.numpy() @ (curvature * (f - point) ** 2).sum(1) / self.weight.sum()
        )
        self.f = point + (f - point).clip(-longest, longest)

    def _random(self, pull: np.ndarray) -> np.ndarray | float:
        """Set the random `effects` that these slopes ask for, and return their sum in each row."""
        if self.clusters is None:
            return 0.0
        # The noise may have been rescaled since `use`, and the effects' spread then is too.
        sums = self.clusters.z.T @ (pull * self._totals / self.curvature.sum(0))
        pairs = zip(self._nuisances, sums.T, strict=True)
        self.effects = np.column_stack([nuisance.solve(own) for nuisance, own in pairs])
        return self.clusters.z @ self.effects

    def improve_spreads(self) -> float:
        """Move the random effects' covariances, after `solve`. Return their largest change."""
        old, found, variances = cast(Clusters, self.clusters), [], []
        for k, (nuisance, lean) in enumerate(zip(self._nuisances, self._leans, strict=True)):
            root = lean @ np.linalg.cholesky(self.cov[k])
            covariance, dof = old.improved(k, nuisance, self.effects[:, k], root)
            shape = old.row_variance(old.doubt(nuisance))
            variances.append(shape * dof / (shape @ self.curvature[:, k]))
            found.append(covariance)
        self._random_var = np.column_stack(variances)
        self.clusters = replace(old, covariance=list(map(np.stack, zip(*found, strict=True))))
        return self.clusters.change_from(old)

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

    def expand(self) -> None:
        """Refit the likelihood's parameters at the present predictor, and expand there."""
        mean = torch.from_numpy(self.f)
        f = Moments(mean, mean.new_tensor(self._var + self._random_var).expand_as(mean))
        self.observation = refit_noise(self.likelihood, f, self.y, self.weight)
        found = derivatives(self.observation, self.y, self.weight)
        self._slope, self.curvature = (part.numpy() for part in found)
        self._point, self.slope = self.f, self._slope


def _inverse(information: np.ndarray) -> np.ndarray:
    """Return the inverse of this plus the identity, in place. Rounding sets a least precision."""
    diagonal = np.einsum("aa->a", information)
    diagonal += 1 + 1e-11 * diagonal
    root = scipy.linalg.cholesky(information.T, overwrite_a=True, check_finite=False)
    upper = scipy.linalg.lapack.dpotri(root, overwrite_c=True)[0]
    return upper + np.triu(upper, 1).T
