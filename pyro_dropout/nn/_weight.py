"""One weight tensor under its masks, of a linear layer or a convolution."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_dropout._core.moments import Moments

#: A layer's product, of its input, a weight and a bias.
Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]


class MaskedWeight(NamedTuple):
    """The weights ``mask_i theta + scale_in_i scale_out_j noise``, from input i to output j.

    Attributes
    ----------
    theta : Tensor, shape (n_out, n_in / groups, *kernel)
    groups : int
    mask, scale_in : Tensor, shape (n_in,)
    scale_out : Tensor, shape (n_out,)
    """

    theta: Tensor
    groups: int
    mask: Tensor
    scale_in: Tensor
    scale_out: Tensor

    def mean(self) -> Tensor:
        return self.theta * self._by_output(self._by_group(self.mask), 0)

    def draw(self) -> Tensor:
        scale = self._by_output(self._by_group(self.scale_in), 0)
        scale_out = self.scale_out.view(-1, 1, *self._kernel())
        return self.mean() + _noise_like(self.theta) * scale * scale_out

    def takes(self, x: Tensor) -> bool:
        """Whether `x` has this layer's inputs on the axis where the layer looks for them."""
        axis = 1 - self.theta.dim()
        return not x.is_nested and x.dim() >= -axis and x.shape[axis] == len(self.mask)

    def draw_output(self, product: Product, x: Tensor, bias: Tensor | None) -> Tensor:
        """Draw each output from its Gaussian (Wang & Manning 2013, section 2.3).

        Unlike the noise of one draw of the weights, this averages out over a batch.
        """
        mean = product(x, self.mean(), bias)
        weight_var = self._by_group(self.scale_in * self.scale_in)
        var = product(x * x, weight_var.expand(-1, *self.theta.shape[1:]), None)
        var = var.to(self.theta.dtype).relu()  # Some algorithms for convolutions round below 0.
        std = self._by_output(Moments(var, var).std(), 1 - self.theta.dim())
        noise = _noise_like(mean) * std * self.scale_out.view(-1, *self._kernel())
        return mean + noise.to(mean.dtype)

    def _kernel(self) -> tuple[int, ...]:
        return (1,) * (self.theta.dim() - 2)

    def _by_group(self, by_input: Tensor) -> Tensor:
        return by_input.view(self.groups, -1, *self._kernel())

    def _by_output(self, by_group: Tensor, axis: int) -> Tensor:
        if self.groups == 1:
            return by_group
        return by_group.repeat_interleave(len(self.theta) // self.groups, axis)


def _noise_like(like: Tensor) -> Tensor:
    """``randn_like`` is several times slower where the channels come last in memory."""
    noise = torch.empty_like(like)
    noise.as_strided((noise.numel(),), (1,)).normal_()
    return noise
