"""The expected log-likelihood to second order in the predictor."""

from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._data.workers import cut
from pyro_dropout.likelihoods._derived import maximise
from pyro_dropout.likelihoods._observation import Observation

#: Quadrature takes a kilobyte for each row, which for a streamed file would be too much at once.
_ROWS_PER_BLOCK = 16_384


@torch.no_grad()
def derivatives(observation: Any, y: Tensor, row_weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's slope and curvature in its predictor, times its weight."""
    likelihood, f, weight = observation.likelihood, observation.f, row_weight[:, None]
    y, var = y.reshape(len(y), -1), f.variance()
    slope, curvature = f.mean.new_empty(2, *f.mean.shape)
    of_rows = _of_softmax if likelihood.joint else _by_autograd
    for rows in cut(slice(0, len(y)), max(_ROWS_PER_BLOCK // slope.shape[1], 256)):
        part = Moments(f.mean[rows], var[rows], None if f.cov is None else f.cov[rows])
        slope[rows], curvature[rows] = of_rows(likelihood, y[rows], part, observation.noise)
    if likelihood.outcome == "measurement" and not likelihood.discrete:
        # Outliers curve a heavy tail the wrong way: take the average.
        curvature = ((weight * curvature).sum(0) / weight.sum()).expand_as(slope)
    return weight * slope, weight * curvature.clamp(min=1e-12)


def _by_autograd(likelihood: Any, y: Tensor, f: Moments, noise: Any) -> tuple[Tensor, Tensor]:
    leaves = [values.clone().requires_grad_() for values in (f.mean, f.variance())]
    with torch.enable_grad():
        total = likelihood.expected_log_prob(y, Moments(leaves[0], leaves[1], f.cov), *noise).sum()
        slope, by_var = torch.autograd.grad(total, leaves, materialize_grads=True)
    return slope, -2 * by_var  # Price's theorem.


def _of_softmax(likelihood: Any, y: Tensor, f: Moments, noise: Any) -> tuple[Tensor, Tensor]:
    """The curvature is the diagonal that acts as the Hessian does on logits that sum to zero."""
    size = f.mean.shape[1]
    observed = (y == torch.arange(size, device=y.device)).to(f.mean)
    if likelihood.expectation == "closed_form":  # The bound's own slope is wild in doubtful rows.
        prob = likelihood.predictive_mean(f, *noise)
    else:
        prob = observed - _by_autograd(likelihood, y, f, noise)[0]
    return observed - prob, prob * (1 - prob) * size / (size - 1)


def noise_derivatives(observation: Any, y: Tensor, row_weight: Tensor) -> tuple[np.ndarray, ...]:
    """Return the same for the J numbers of an entangled likelihood's noise.

    Those are its curvature with each row's predictor ``(n, J)`` and with itself, and its slope.
    """
    likelihood, f, blocks = observation.likelihood, observation.f, []
    noise = observation.noise[0].detach().clone().requires_grad_()
    for rows in cut(slice(0, len(y)), _ROWS_PER_BLOCK):
        mean = f.mean[rows].detach().clone().requires_grad_()
        with torch.enable_grad():
            terms = likelihood.expected_log_prob(
                y[rows, None], Moments(mean, f.variance()[rows]), noise
            )
            (slope,) = torch.autograd.grad(terms[:, 0] @ row_weight[rows], noise, create_graph=True)
            seconds = [torch.autograd.grad(-one, (mean, noise), retain_graph=True) for one in slope]
        cross, own = zip(*seconds, strict=True)
        blocks.append(
            [t.detach().cpu().numpy() for t in (torch.cat(cross, 1), torch.stack(own), slope)]
        )
    crosses, curvatures, slopes = zip(*blocks, strict=True)
    return np.concatenate(crosses), np.sum(curvatures, axis=0), np.sum(slopes, axis=0)


def refit_noise(likelihood: Any, f: Moments, y: Tensor, row_weight: Tensor) -> Observation:
    """Set a likelihood's parameters to suit this predictor, and return the distribution of y."""

    def gain(unused: Tensor) -> Tensor:
        fn = Observation(likelihood, f.shift(0 * unused), likelihood.noise())
        return fn.log_prob(y) @ row_weight / row_weight.sum()

    with poutine.block(), pyro.validation_enabled(False):
        if parameters := list(likelihood.parameters()):
            maximise(gain, f.mean.new_zeros(1, 1), parameters)
        return Observation(
            likelihood, f, tuple(part.detach().clone() for part in likelihood.noise())
        )
