"""One weight tensor under its masks, of a linear layer or a convolution."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pyro_dropout._core.moments import Moments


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
        return self.theta * self._by_weight(self.mask)

    def draw(self) -> Tensor:
        # randn_like is several times slower where the channels come last in memory.
        noise = torch.randn(self.theta.shape, dtype=self.theta.dtype, device=self.theta.device)
        scale_out = self.scale_out.view(-1, 1, *self._kernel())
        return self.mean() + noise * self._by_weight(self.scale_in) * scale_out

    def takes_rows(self, x: Tensor) -> bool:
        """Whether this is a linear layer, and `x` holds one vector of its inputs for each row."""
        return self.theta.dim() == x.dim() == 2 and not x.is_nested and x.shape[1] == len(self.mask)

    def draw_rows(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Draw each row's output from its Gaussian (Wang & Manning 2013, section 2.3).

        Unlike the noise of one draw of the weights, this averages out over a batch. It would be
        wrong for the places of an image or a sequence, which share their weights: pooling would
        average away noise that a drawn network has.
        """
        mean = functional.linear(x, self.mean(), bias)
        var = (x.to(self.scale_in.dtype) * self.scale_in).square().sum(1, keepdim=True)
        noise = torch.randn_like(mean) * Moments(var, var).std() * self.scale_out
        return mean + noise.to(mean.dtype)

    def _kernel(self) -> tuple[int, ...]:
        return (1,) * (self.theta.dim() - 2)

    def _by_weight(self, by_input: Tensor) -> Tensor:
        by_group = by_input.view(self.groups, -1, *self._kernel())
        if self.groups == 1:
            return by_group
        return by_group.repeat_interleave(len(self.theta) // self.groups, 0)
