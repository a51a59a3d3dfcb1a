"""The priors and the variational law of a network's masked weights, and each layer's draws."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyro_dropout._core.masks import Mask, MaskLaw, MaskSite
from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import ParamModule, assign
from pyro_dropout._data.design.base import sum_by
from pyro_dropout._layers.priors import Slab, moment_cost
from pyro_dropout.nn._survey import Layer

#: The prior keep probability. An input that nothing needs ends here, far below those in use.
PRIOR_KEEP = 1e-4


class MaskedWeight(NamedTuple):
    """The weights ``mask_i theta + scale_in_i scale_out_j noise``, from input i to output j.

    Attributes
    ----------
    stored : Tensor
        The parameter, which may be the transpose of theta.
    theta : Tensor, shape (n_out, n_in / groups, *kernel)
    groups : int
    mask, scale_in : Tensor, shape (n_in,)
    scale_out : Tensor, shape (n_out,)
    """

    stored: Tensor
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
        scale_out = self.scale_out.view(-1, *[1] * (self.theta.dim() - 1))
        return self.mean() + noise * self._by_weight(self.scale_in) * scale_out

    def like_stored(self, weight: Tensor) -> Tensor:
        return weight if self.stored is self.theta else weight.T

    def takes(self, x: Tensor) -> bool:
        """Whether this is a linear layer, and the last axis of `x` holds its inputs."""
        is_plain = self.stored is self.theta and x.layout == torch.strided and not x.is_nested
        return is_plain and self.theta.dim() == 2 and x.shape[-1:] == self.mask.shape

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

    def _by_weight(self, by_input: Tensor) -> Tensor:
        by_group = by_input.view(self.groups, -1, *[1] * (self.theta.dim() - 2))
        if self.groups == 1:
            return by_group
        return by_group.repeat_interleave(len(self.theta) // self.groups, 0)


class WeightLaw(ParamModule):
    """`MaskedLinear`'s law for the weights theta of `layers`, with a slab for each layer.

    A kept weight from input i to output j is N(theta, s^2) with s = a_i b_j. A scale for each
    weight would double the parameters, and the products in each pass.

    A `mask` is a draw or a mean. It holds all layers' inputs in one vector, as the scales do,
    since many small operations would cost more than the network itself.
    """

    start: Tensor
    layer_in: Tensor
    group_in: Tensor
    group_out: Tensor
    group_size: Tensor
    count: Tensor

    def __init__(
        self, name: str, layers: Sequence[Layer], thetas: Sequence[Tensor], noise: float
    ) -> None:
        super().__init__(name)
        self.layers, self.noise = layers, noise
        thetas = self._outputs_first(thetas)
        self.n_in = [layer.n_in for layer in layers]
        self.n_out = [len(theta) for theta in thetas]
        groups = torch.tensor([layer.groups for layer in layers])
        n_in, n_out = torch.tensor(self.n_in), torch.tensor(self.n_out)
        group_size = (n_out // groups).repeat_interleave(groups)
        layer_in = torch.repeat_interleave(n_in)
        layout = {
            "start": torch.tensor(_sizes(thetas)),
            "layer_in": layer_in,
            "group_in": torch.repeat_interleave((n_in // groups).repeat_interleave(groups)),
            "group_out": torch.repeat_interleave(group_size),
            "group_size": group_size.float(),
            "count": (torch.tensor([theta.numel() for theta in thetas]) // n_in)[layer_in].float(),
        }
        for key, value in layout.items():
            self.register_buffer(key, value, persistent=False)
        self.log_scale_in = nn.Parameter(torch.empty(sum(self.n_in)))
        self.log_scale_out = nn.Parameter(torch.empty(sum(self.n_out)))
        self.slab = Slab(name, 1.0, (len(layers),))
        self.to(thetas[0].device, thetas[0].dtype).reset_parameters()

    def reset_parameters(self) -> None:
        """Start each slab at the size of its layer's first weights, and s at `noise` of that."""
        self.slab.start_at(self.start)
        assign(self.log_scale_in, 0.0)
        by_output = self.start.repeat_interleave(self.layer_in.new_tensor(self.n_out))
        assign(self.log_scale_out, (self.noise * by_output).log())

    def growth(self, thetas: Sequence[Tensor]) -> Tensor:
        """Return the size of each layer's weights, over that at the start."""
        return self.start.new_tensor(_sizes(self._outputs_first(thetas))) / self.start

    def mask_sites(self) -> list[MaskSite]:
        like = self.log_scale_in
        return [
            MaskSite(f"{self.name}.{layer.name}", (layer.n_in,), 1, like.dtype, like.device)
            for layer in self.layers
        ]

    def prior_keep(self) -> Tensor:
        return self.log_scale_in.new_full((), PRIOR_KEEP)

    def mask_cost(self, keep_prob: Tensor) -> Tensor:
        """Return KL(q(z) || p(z))."""
        return -MaskLaw(keep_prob).entropy() - Mask(self.prior_keep()).log_prob(keep_prob).sum()

    def occam_cost(self, thetas: Sequence[Tensor], mask: Tensor) -> Tensor:
        """Return the sum over all weights of m KL(N(theta, s^2) || N(0, tau^2))."""
        log_in, log_out = self.param("log_scale_in"), self.param("log_scale_out")
        pairs = zip(self._outputs_first(thetas), self.layers, strict=True)
        squares = torch.cat([_SquaresByInput.apply(theta, layer.groups) for theta, layer in pairs])
        weight_var = (2 * log_in).exp() * self._over_outputs((2 * log_out).exp())
        costs = moment_cost(
            squares / self.count + weight_var,
            log_in + self._over_outputs(log_out),
            self.slab.variance(0.0)[self.layer_in],
        )
        return (mask * costs) @ self.count

    def weights(self, thetas: Sequence[Tensor], mask: Tensor, *, noisy: bool) -> list[MaskedWeight]:
        """Return each layer's weights. With `noisy`, a mean mask gets the variance of a draw.

        Gaussian noise on a mask gives the output the variance m (1 - m) times the square of that
        input's whole contribution, with the covariance within a kernel and between outputs.
        """
        kept = mask.clamp(min=torch.finfo(mask.dtype).tiny).sqrt()
        scale_in = (kept * self.param("log_scale_in").exp()).split(self.n_in)
        scale_out = self.param("log_scale_out").exp().split(self.n_out)
        if noisy:
            mask = Moments(mask, mask * (1 - mask)).rsample()
        groups = [layer.groups for layer in self.layers]
        parts = self._outputs_first(thetas), groups, mask.split(self.n_in), scale_in, scale_out
        return list(map(MaskedWeight, thetas, *parts))

    def _outputs_first(self, thetas: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(self.layers, thetas, strict=True)
        return [theta.T if layer.transposed else theta for layer, theta in pairs]

    def _over_outputs(self, values: Tensor) -> Tensor:
        """Return, for each input, the mean over the outputs that it feeds."""
        sums = sum_by(values, self.group_out, len(self.group_size), 0)
        return (sums / self.group_size)[self.group_in]


def _sizes(thetas: Sequence[Tensor]) -> list[float]:
    """Return each root mean square, or for a layer that starts at zero, a usual one."""
    return [float(w.detach().square().mean().sqrt()) or w[0].numel() ** -0.5 for w in thetas]


class _SquaresByInput(torch.autograd.Function):
    """Each input's sum of theta^2. Autograd's own gradient takes four passes in place of one."""

    @staticmethod
    def forward(ctx: Any, theta: Tensor, groups: int) -> Tensor:
        ctx.save_for_backward(theta)
        ctx.groups = groups
        sums = (theta * theta).unflatten(0, (groups, -1)).sum(1)
        return sums.reshape(groups * theta.shape[1], -1).sum(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (theta,) = ctx.saved_tensors
        factor = (gradient + gradient).view(ctx.groups, 1, -1, *[1] * (theta.dim() - 2))
        return (theta.unflatten(0, (ctx.groups, -1)) * factor).flatten(0, 1), None
