"""What follows from a torch distribution alone, for a likelihood that states no more."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.distributions import biject_to

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import flatten, load

#: From f to p(y | f).
Given = Callable[[Tensor], Any]


def in_support(fn: Any, shaken: Any, y: Tensor) -> Tensor:
    """An edge of the support counts if its density is finite, also under `shaken` parameters."""
    try:
        allowed = y.isfinite() & fn.support.check(y)
    except NotImplementedError:
        return y.isfinite()
    for side in ("lower_bound", "upper_bound"):
        if isinstance(edge := getattr(fn.support, side, None), (int, float)):
            finite = (d.log_prob(y.new_tensor(edge)).isfinite().all() for d in (fn, shaken))
            allowed = allowed if all(finite) else allowed & (y != edge)
    return allowed


def mean(fn: Any, like: Tensor) -> Tensor:
    """Return E[y | f]; failing a formula, by quadrature over the quantiles."""
    try:
        return fn.mean
    except NotImplementedError:
        pass

    def quantile(score: Tensor) -> Tensor:
        return fn.icdf(torch.special.ndtr(score).clamp(1e-15, 1 - 1e-15))

    try:
        origin = like.new_zeros([1] * like.dim(), dtype=torch.float64)
        return Moments(origin, origin + 1).expect(quantile).to(like)
    except NotImplementedError:
        raise NotImplementedError(
            f"{type(fn).__name__} has neither a mean nor quantiles: give its likelihood a "
            "predictive_mean."
        ) from None


def information(given: Given, f: Tensor) -> Tensor:
    """Return (dE[y] / df)^2 / Var[y]: Fisher's in an exponential family, and less elsewhere."""
    step = 0.01 * (1 + f.abs().log1p())
    try:
        slope = (given(f + step).mean - given(f - step).mean) / (2 * step)
        return (slope / given(f).stddev) ** 2
    except NotImplementedError:
        return torch.zeros_like(f)


def cdf(fn: Any, y: Tensor, discrete: bool) -> Tensor:
    """Return P(Y <= y) for any real y, by sums or integrals where there is no formula."""
    if discrete:
        total = y.new_zeros(torch.broadcast_shapes(y.shape, fn.batch_shape))
        for count in range(int(y.max().clamp(min=-1).ceil()) + 1):
            value = y.new_tensor(count)
            mass = torch.where(fn.support.check(value), fn.log_prob(value).exp(), 0)
            total += mass * (y - count + 1).clamp(0, 1)
            if ((total > 1 - 1e-12) | (y <= count)).all():
                break
        return total
    low, high = (
        getattr(fn.support, "lower_bound", -np.inf),
        getattr(fn.support, "upper_bound", np.inf),
    )
    inside = torch.where((y > low) & (y < high), y, biject_to(fn.support)(y.new_zeros(())))
    try:
        found = fn.cdf(inside)
    except NotImplementedError:
        found = _integrate_density(fn, inside)
    return torch.where(y <= low, 0, torch.where(y >= high, 1, found))


def _integrate_density(fn: Any, y: Tensor) -> Tensor:
    """Integrate each side of y over t, where centre + width * sinh(t) is y without its bounds."""
    onto = biject_to(fn.support)
    centre = onto.inv(fn.mean)
    width = (fn.stddev / onto.log_abs_det_jacobian(centre, fn.mean).exp()).clamp(1e-12, 1e12)
    cut, sides = ((onto.inv(y) - centre) / width).asinh().clamp(-7, 7), []
    for end in (-7, 7):
        half, mass = (end - cut) / 2, 0.0
        for node, weight in zip(*np.polynomial.legendre.leggauss(48), strict=True):
            t = cut + half * (1 + node)
            value = onto(u := centre + width * t.sinh())
            density = (fn.log_prob(value) + onto.log_abs_det_jacobian(u, value)).exp()
            mass = mass + weight * half.abs() * width * t.cosh() * density.nan_to_num(0, 0, 0)
        sides.append(mass)
    total: Any = sides[0] + sides[1]
    if not ((total - 1).abs() < 0.01).all():
        raise NotImplementedError(
            f"{type(fn).__name__} has no cdf, and its density is too hard to integrate: give its "
            "likelihood a conditional_cdf."
        )
    return sides[0] / total


def maximise(gain: Callable[[Tensor], Tensor], starts: Tensor, params: Sequence[Tensor]) -> Tensor:
    """Return the intercepts that maximise `gain`, from the best of `starts`, and set `params`."""
    gains = torch.stack([gain(start) for start in starts]).nan_to_num(-torch.inf, -torch.inf)
    intercept = starts[gains.argmax()].detach().clone().requires_grad_()
    leaves = [intercept, *params]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        load(intercept.new_tensor(flat), leaves)
        with torch.enable_grad():
            value = -gain(intercept)
            slopes = torch.autograd.grad(value, leaves, materialize_grads=True)
        return float(value.detach().nan_to_num(1e30, 1e30)), _flat(slopes)

    first = _flat(leaves)
    # Where y is constant the noise would shrink without end.
    bounds = [(value - 15, value + 15) for value in first]
    best = minimize(loss, first, jac=True, method="L-BFGS-B", bounds=bounds).x
    load(intercept.new_tensor(best), leaves)
    return intercept.detach()


def _flat(tensors: Sequence[Tensor]) -> np.ndarray:
    return flatten(tensors).double().nan_to_num(0, 0, 0).cpu().numpy()
