"""Gaussian summaries of a layer's output, and expectations under them."""

import math
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from numbers import Real

import numpy as np
import torch
from pyro.poutine.runtime import effectful
from torch import Tensor

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)
#: Panel edges: in standard deviations from the mean, and in widths from the peak.
_AROUND_MEAN = (1.5, 3.0, 4.5, 6.5, 9.0)
_AROUND_PEAK = (1.25, 2.5, 4.5, 8.0, 16.0, 50.0, 200.0, 1000.0)


@dataclass(frozen=True)
class Moments:
    """The mean and variance of a layer's output under its masks and weights.

    Pass it to a likelihood, to `activate` or to the next layer. Add a tensor or other moments
    with ``+``. For anything else take `rsample`, never `mean` alone, which drops the variance.

    Attributes
    ----------
    mean : Tensor, shape (..., n_rows, n_out)
    var : Tensor of the same shape, or None
        None where the output is certain, as it is for a draw of masks and weights.
    cov : Tensor, shape (..., n_rows, n_out, n_out), or None
        The covariance between outputs, with `var` on its diagonal, where it was asked for.

    Examples
    --------
    >>> import torch
    >>> from pyro_dropout import Moments
    >>> f = Moments(torch.zeros(3, 1), torch.ones(3, 1))
    >>> (f + f + 1.0).var.flatten()
    tensor([2., 2., 2.])
    >>> f.rsample().shape
    torch.Size([3, 1])
    """

    mean: Tensor
    var: Tensor | None = None
    cov: Tensor | None = None

    __array_ufunc__ = None  # NumPy would add this to each cell of an array, as an object.

    def __add__(self, other: "Moments | Tensor | float") -> "Moments":
        """Add a constant, or moments that are independent of these: variances then add too."""
        if not isinstance(other, (Moments, Tensor, Real, np.ndarray)):
            return NotImplemented
        if not isinstance(other, Moments):
            other = Moments(other if isinstance(other, Tensor) else self.mean.new_tensor(other))
        widths = {f.mean.shape[-1] for f in (self, other) if f.mean.dim()}
        if len(widths) > 1 and (other.var is not None or self.mean.shape[-1] == 1):
            raise ValueError(
                f"Moments shaped {tuple(self.mean.shape)} cannot take a term shaped "
                f"{tuple(other.mean.shape)}, as the last axis holds the outputs. "
                "For one value to a row, add values.unsqueeze(-1)."
            )
        mean, spreads = self.mean + other.mean, [f for f in (self, other) if f.var is not None]
        if not spreads:
            return Moments(mean)
        var, cov = torch.zeros_like(mean), None
        for f in spreads:
            var = var + f.variance()
        if any(f.cov is not None for f in spreads):
            cov = var.new_zeros(*var.shape, var.shape[-1])
            for f in spreads:
                cov = cov + (torch.diag_embed(f.variance()) if f.cov is None else f.cov)
        return Moments(mean, var, cov)

    __radd__ = __add__

    def rsample(self) -> Tensor:
        """Return ``mean + sqrt(var) * noise``, shaped like `mean` and differentiable in both.

        Each row gets its own noise (Wang & Manning 2013, section 2.3), which is right for a
        log-likelihood that sums over rows. The outputs of a row are drawn jointly if `cov` is set.
        """
        if self.var is None:
            return self.mean
        refuse_mcmc()
        return self.perturb(_output_noise(self.mean)[None])[0]

    def shift(self, offset: Tensor) -> "Moments":
        """Add a constant."""
        return Moments(self.mean + offset, self.var, self.cov)

    def variance(self) -> Tensor:
        """Return `var`, with zeros for a certain output."""
        return torch.zeros_like(self.mean) if self.var is None else self.var

    def std(self) -> Tensor:
        # The square root's gradient is infinite at 0.
        return (self.variance() + torch.finfo(self.mean.dtype).eps).sqrt()

    def nodes(self, count: int) -> tuple[Tensor, Tensor]:
        """Return Gauss-Hermite points for each output, on a new first axis, and their weights."""
        if self.var is None:
            return self.mean[None], self.mean.new_ones(1)
        points, weights = (self.mean.new_tensor(values) for values in _hermite(count))
        points = points.reshape(-1, *[1] * self.mean.dim())
        return torch.addcmul(self.mean, self.std(), points), weights

    def expect(self, function: Callable[[Tensor], Tensor], count: int = 20) -> Tensor:
        """Return E[function(output)] for an elementwise function, by quadrature."""
        points, weights = self.nodes(count)
        return torch.tensordot(weights, function(points), dims=1)

    def joint_points(self, count: int) -> tuple[Tensor, Tensor]:
        """Return points, on a new first axis, that cover all outputs jointly, and equal weights."""
        if self.var is None:
            return self.nodes(count)
        points = self.mean.new_tensor(_sobol_normal(count, self.mean.shape[-1]))
        points = self.perturb(points.reshape(len(points), *[1] * (self.mean.dim() - 1), -1))
        return points, points.new_full((len(points),), 1 / len(points))

    def perturb(self, noise: Tensor) -> Tensor:
        """Turn standard normal noise, shaped ``(draws, ..., n_out)``, into outputs."""
        if self.cov is None:
            return torch.addcmul(self.mean, self.std(), noise)
        # A few masks give a singular covariance; the ridge keeps its factor differentiable.
        ridge = torch.finfo(torch.float32).eps * (1 + 64 * self.variance().sum(-1, keepdim=True))
        factor = torch.linalg.cholesky_ex(self.cov + torch.diag_embed(ridge.expand_as(self.mean)))
        return self.mean + torch.einsum("...ij,s...j->s...i", factor.L, noise)


def refuse_mcmc() -> None:
    """MCMC sets no handler of its own, so only the callers show it."""
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    if any(name.startswith("pyro.infer.mcmc") for name in callers):
        raise NotImplementedError(
            "A layer's output is drawn outside any site, so MCMC would see a random potential and "
            "give wrong draws. Give the Moments to one of the library's likelihoods, without "
            "expectation='sample', or use SVI or fit."
        )


@effectful(type="output_noise")
def _output_noise(like: Tensor) -> Tensor:
    """A handler can see this draw, and so know that a loss or a prediction is random."""
    return torch.randn(like.shape, dtype=like.dtype, device=like.device)


@cache
def _hermite(count: int) -> tuple[np.ndarray, np.ndarray]:
    points, weights = np.polynomial.hermite_e.hermegauss(count)
    return points, weights / weights.sum()


@cache
def _sobol_normal(count: int, dimension: int) -> np.ndarray:
    """Fixed Sobol points, mirrored and whitened so that three moments are exact."""
    engine = torch.quasirandom.SobolEngine(dimension, scramble=True, seed=0)
    uniform = engine.draw(max(count // 2, 2 * dimension), dtype=torch.float64)
    half = torch.special.ndtri(uniform.clamp(1e-6, 1 - 1e-6)).numpy()
    values, vectors = np.linalg.eigh(half.T @ half / len(half))
    half = half @ (vectors / np.sqrt(values)) @ vectors.T
    return np.concatenate([half, -half])


def panel_points(mean: Tensor, std: Tensor, peak: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
    """Return points and log-weights, ``(n_points, n)``, for n integrals over N(mean, std^2).

    Where that is wider than the likelihood, Gauss-Hermite points step over the peak of p(y | f), as
    they do for large counts and far from the training data. Panels that shrink towards both the
    Gaussian and the peak resolve both.
    """
    edges = torch.cat([_edges(mean, std, _AROUND_MEAN), _edges(peak, width, _AROUND_PEAK)])
    edges = edges.sort(0).values
    half = edges.diff(dim=0) / 2
    nodes, weights = (mean.new_tensor(values)[:, None, None] for values in (_NODES, _WEIGHTS))
    points = edges[:-1] + half * (1 + nodes)
    log_weights = (weights * half / std).log() - 0.5 * ((points - mean) / std) ** 2
    return points.flatten(0, 1), log_weights.flatten(0, 1) - 0.5 * math.log(2 * math.pi)


def _edges(centre: Tensor, scale: Tensor, steps: tuple[float, ...]) -> Tensor:
    return centre + scale * centre.new_tensor([0.0, *steps, *(-step for step in steps)])[:, None]
