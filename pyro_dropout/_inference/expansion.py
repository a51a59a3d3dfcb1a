"""The expected log-likelihood to second order in the predictor."""

from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.moments import Moments

#: Quadrature takes a kilobyte for each row, which for a streamed file would be too much at once.
_ROWS_PER_BLOCK = 16_384


@torch.no_grad()
def derivatives(observation: Any, y: Tensor, row_weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's slope and curvature in its predictor, times its weight."""
    likelihood, f, weight = observation.likelihood, observation.f, row_weight[:, None]
    y, var = y.reshape(len(y), -1), f.variance()
    slope, curvature = f.mean.new_empty(2, *f.mean.shape)
    for start in range(0, len(y), _ROWS_PER_BLOCK):
        rows = slice(start, start + _ROWS_PER_BLOCK)
        leaves = [values[rows].clone().requires_grad_() for values in (f.mean, var)]
        part = Moments(leaves[0], leaves[1], None if f.cov is None else f.cov[rows])
        with torch.enable_grad():
            total = likelihood.expected_log_prob(y[rows], part, *observation.noise).sum()
            slope[rows], by_var = torch.autograd.grad(total, leaves, materialize_grads=True)
        if likelihood.joint:
            # The diagonal that acts as the softmax's Hessian does on logits that sum to zero.
            prob, size = likelihood.predictive_mean(part, *observation.noise), slope.shape[1]
            curvature[rows] = prob * (1 - prob) * size / (size - 1)
        else:
            curvature[rows] = -2 * by_var  # Price's theorem.
    if not likelihood.discrete:  # Outliers curve a heavy tail the wrong way: take the average.
        curvature = ((weight * curvature).sum(0) / weight.sum()).expand_as(slope)
    return weight * slope, weight * curvature.clamp(min=1e-12)
