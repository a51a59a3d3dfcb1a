"""A fitted GLM, seen as a weighted linear regression around its optimum."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyro_dropout._data.design import Design, SparseDesign
from pyro_dropout._inference.expansion import derivatives
from pyro_dropout._inference.posterior import Posterior, outcome_sites

_CELLS_PER_BLOCK = 4_000_000


@dataclass(frozen=True)
class Working:
    """The expected log-likelihood to second order in the predictor. For Normal noise it is exact.

    Attributes
    ----------
    keep_prob, prior_log_odds : arrays, shape (n_masks,)
    weight : array, shape (p, k)
        The posterior mean, q * theta.
    prior_var : array, shape (p,)
    curvature : array, shape (n_rows, k)
        Minus the second derivative in each row's predictor.
    score, squares, sums : arrays, shape (p, k)
        The gradient in each weight, and each column's sums of curvature * x**2 and curvature * x.
        The last is zero for a model with no intercept.
    """

    x: Design
    keep_prob: np.ndarray
    prior_log_odds: np.ndarray
    weight: np.ndarray
    prior_var: np.ndarray
    curvature: np.ndarray
    score: np.ndarray
    squares: np.ndarray
    sums: np.ndarray

    @classmethod
    def around(
        cls, posterior: Posterior, x: Design, y: Tensor, row_weight: Tensor, offset: Tensor | None
    ) -> Self:
        model: Any = posterior.model
        layer, keep = model.linear, posterior.keep_prob()["z"]
        with posterior.replay():
            observation = next(outcome_sites(posterior, (x,), {"offset": offset}))["fn"]
            slope, curvature = derivatives(observation, y, row_weight)
            prior_var = layer.prior_variance(x, model.likelihood.noise_scale(), row_weight)
            tensors = (
                keep,
                layer.prior.probability().logit(1e-15).expand(keep.shape),
                layer.mask_per_input(keep) * layer.weight,
                prior_var.expand(layer.n_in, 1)[:, 0],
                curvature,
                x.transpose_times(slope),
                x.transpose_times(curvature, squared=True),
                x.transpose_times(curvature) * (layer.bias is not None),
            )
        return cls(x, *(t.detach().cpu().numpy() for t in tensors))

    def alone(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of each weight if kept, with the others where they are."""
        information = (self.squares - self.sums**2 / self.curvature.sum(0)).clip(min=0)
        variance = 1 / (information + 1 / self.prior_var[:, None])
        return variance * (self.score + information * self.weight), variance

    def information(self, columns: np.ndarray) -> np.ndarray:
        """Return X' H X for some columns, ``(k, c, c)``, with the intercept integrated out."""
        shape = self.curvature / self.curvature.sum(0)
        is_shared = np.allclose(shape, shape[:, :1], rtol=1e-12, atol=0)
        shared = gram(self.x, columns, shape[:, 0])
        matrices = []
        for output, total in enumerate(self.curvature.sum(0)):
            matrix = shared if is_shared or not output else gram(self.x, columns, shape[:, output])
            mean = self.sums[columns, output] / total
            matrices.append(total * (matrix - np.outer(mean, mean)))
        return np.stack(matrices)


def gram(x: Design, columns: np.ndarray, row_weight: np.ndarray) -> np.ndarray:
    """Return X' diag(row_weight) X for some columns, in double precision."""
    if isinstance(x, SparseDesign):
        stored, centre = x.stored[:, columns].astype(float), x.centre[columns]
        cross = np.outer(row_weight @ stored, centre)
        product = (stored.T @ (scipy.sparse.diags_array(row_weight) @ stored)).toarray()
        return product - cross - cross.T + row_weight.sum() * np.outer(centre, centre)
    total = np.zeros((len(columns), len(columns)))
    index, step = torch.tensor(columns, device=x.device), _CELLS_PER_BLOCK // max(len(columns), 1)
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        block = x.rows(rows).columns(index).cpu().numpy() * row_weight[rows, None] ** 0.5
        total += block.T @ block
    return total
