"""Carrying a mean and a variance through an activation (Wang & Manning 2013)."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from pyro_dropout._core.checks import check_choice
from pyro_dropout._core.moments import Moments
from pyro_dropout._core.provenance import Untracked

#: The activations known by name, as plain modules.
ACTIVATIONS: dict[str, type[nn.Module]] = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}

#: Quadrature points for an activation that has no closed form.
N_POINTS = 12

#: So many standard deviations from its kink, a ReLU is linear to single precision. Further out
#: the density underflows, and arithmetic on subnormal numbers is very slow.
_FAR = 6.0


def activate(x: Moments, activation: str | Callable[[Tensor], Tensor] = "relu") -> Moments:
    """Pass a `MaskedLinear`'s output through an activation, for the next `MaskedLinear`.

    Each unit's input is taken to be Gaussian. ReLU's mean and variance then have a closed form,
    and other activations take Gauss-Hermite quadrature. An input without variance, as under
    ``Predictive``, is just passed through the function.

    Parameters
    ----------
    x : Moments, shape (..., n_rows, n_units)
    activation : {"relu", "sigmoid", "tanh"} or elementwise function

    Returns
    -------
    Moments of the same shape

    Examples
    --------
    >>> import torch
    >>> from pyro_dropout import MaskedLinear, activate
    >>> hidden, head = MaskedLinear("inputs", 8, 20), MaskedLinear("units", 20, 1)
    >>> head(activate(hidden(torch.randn(5, 8)), "relu")).mean.shape
    torch.Size([5, 1])
    """
    if not isinstance(x, Moments):
        raise TypeError(
            f"activate takes a layer's whole output, mean and variance; got {type(x).__name__}."
        )
    if not callable(activation):
        check_choice("activation", activation, ACTIVATIONS)
    function = activation if callable(activation) else getattr(torch, activation)
    if x.var is None:
        return Moments(function(x.mean))
    plain = Untracked()
    x = plain.take(x)
    if activation == "relu":
        moments = _ReLUMoments.apply(*torch.broadcast_tensors(x.mean, x.var))
        return plain.give(Moments(*moments))
    points, weights = x.nodes(N_POINTS)
    values = function(points)
    mean = torch.tensordot(weights, values, dims=1)
    return plain.give(Moments(mean, torch.tensordot(weights, (values - mean).square(), dims=1)))


class _ReLUMoments(torch.autograd.Function):
    """The moments of max(0, a) for Gaussian a. Autograd's own gradient takes thrice the passes."""

    @staticmethod
    def forward(ctx: Any, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor]:
        std = Moments(mean, var).std()
        ratio = (mean / std).clamp(-_FAR, _FAR)
        active = torch.special.ndtr(ratio)
        density = (-0.5 * ratio * ratio).exp() * (2 * math.pi) ** -0.5
        out = torch.addcmul(mean * active, std, density)
        ctx.save_for_backward(out, active, density / std)
        # Unlike E[h^2] - E[h]^2, this form keeps its digits where a unit is far above its kink.
        return out, torch.addcmul(var * active, out, mean - out).clamp(min=0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_mean: Tensor, of_var: Tensor) -> tuple[Tensor, Tensor]:
        out, active, kink = ctx.saved_tensors
        pull = of_var * out
        net = torch.add(of_mean, pull, alpha=-2)
        return (
            torch.add(net * active, pull, alpha=2),
            torch.addcmul(of_var * active, net, kink, value=0.5),
        )
