"""A linear layer whose inputs pass through Bernoulli masks."""

import math
from typing import Any

import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn

from pyro_dropout._core.checks import check_count
from pyro_dropout._core.masks import MaskSite, penalise, sample_global, sample_mask
from pyro_dropout._core.means import carries_variance, law_behind, layer_output
from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import ParamModule, assign
from pyro_dropout._core.protocols import Curvature
from pyro_dropout._core.provenance import Untracked
from pyro_dropout._data.design import Design, as_design
from pyro_dropout._layers.priors import UNMASKED_SCALE, KeepPrior, Slab, occam_cost, slab_floor
from pyro_dropout._layers.variance import (
    InputGroups,
    masked_products,
    output_covariance,
    with_dependence,
)


class MaskedLinear(ParamModule):
    """A linear layer with a global Bernoulli mask on its inputs, for use in any Pyro model.

    It samples the mask z at the site `name` and returns the moments of ``x @ (z * w) + b``::

        mean = x @ (m theta) + b        var = x**2 @ (m (1 - m) theta**2 + m s**2)

    where m is the draw of z, or its mean under `FastELBO`. Pass the result to a likelihood, or take
    its ``rsample()``. Call the layer outside the data plate. Under ``Predictive`` it also draws the
    weights, at the site ``<name>_weight``, and the variance is None.

    Parameters
    ----------
    name : str
        The mask's site. It must be unique within a model.
    n_in, n_out : int
    occam : bool
        Whether a kept weight is N(theta, s^2) under a learned N(0, tau^2) prior, and pays its KL
        divergence. With False, theta is a point, as in Maeda (2014).
    bias : bool
    groups : sequence of int, shape (n_in,), optional
        Inputs with the same number, counting from 0, share one mask. An input numbered -1 has no
        mask and a wide prior of its own.
    per_weight : bool
        Give each output its own masks (DropConnect): z is then ``(n_masks, n_out)``.
    prior_keep : float or array shaped like z, optional
        The prior keep probability pi. By default it is learned, or 0.5 with ``occam=False``.
    ridge : float
        Subtracts ``ridge / 2 * sum(theta**2)`` from the bound; meant for ``occam=False``.
    n_rows : int, optional
        The size of the whole data set, when the layer is called on minibatches.

    Attributes
    ----------
    weight : Parameter, shape (n_in, n_out)
        theta, the mean of a weight if it is kept.
    log_scale : Parameter, shape (n_in, n_out)
        log s. Only with the Occam factor.

    Examples
    --------
    >>> import torch
    >>> from pyro_dropout import MaskedLinear
    >>> MaskedLinear("head", 8, 3)(torch.randn(5, 8)).mean.shape
    torch.Size([5, 3])
    """

    def __init__(
        self,
        name: str,
        n_in: int,
        n_out: int,
        occam: bool = True,
        *,
        bias: bool = True,
        groups: Any = None,
        per_weight: bool = False,
        prior_keep: Any = None,
        ridge: float = 0.0,
        n_rows: int | None = None,
    ) -> None:
        super().__init__(name)
        check_count("The number of inputs", n_in)
        check_count("The number of outputs", n_out)
        if not ridge >= 0:
            raise ValueError(f"ridge must be zero or more; got {ridge!r}.")
        self.n_in, self.n_out, self.n_rows = n_in, n_out, n_rows
        self.occam, self.per_weight, self.ridge = occam, per_weight, ridge
        self.widen_unmasked = True  # A hidden layer's weights are no effects to report: see MLP.
        self.groups = InputGroups(n_in, groups)
        shape = (self.groups.n_masks, n_out) if per_weight else (self.groups.n_masks,)
        self.prior = KeepPrior(name, shape, 0.5 if prior_keep is None and not occam else prior_keep)
        self.weight = nn.Parameter(torch.empty(n_in, n_out))
        self.bias = nn.Parameter(torch.empty(n_out)) if bias else None
        if occam:
            self.log_scale = nn.Parameter(torch.empty(n_in, n_out))
            self.slab = Slab(name, n_in**-0.5)
        # Making a layer must not advance the user's random stream.
        self._reset(torch.Generator().manual_seed(sum(name.encode())))

    def reset_parameters(self) -> None:
        self._reset(None)

    def _reset(self, generator: torch.Generator | None) -> None:
        super().reset_parameters()
        draws = torch.randn(self.weight.shape, generator=generator)
        assign(self.weight, draws * self.n_in**-0.5)
        if self.bias is not None:
            assign(self.bias, 0.0)
        if self.occam:
            assign(self.log_scale, math.log(0.1 * self.n_in**-0.5))

    def mask_site(self) -> MaskSite:
        shape = self.prior.shape
        return MaskSite(self.name, shape, len(shape), self.weight.dtype, self.weight.device)

    def forward(
        self,
        x: Tensor | Moments | Design,
        *,
        noise_scale: Tensor | float = 2.0,
        sample_weight: Tensor | None = None,
        covariance: bool = False,
    ) -> Moments:
        """Sample the mask and return the output's moments, shaped ``(..., n_rows, n_out)``.

        Parameters
        ----------
        x : Tensor or Moments, shape (..., n_rows, n_in)
            Uncertain inputs are taken to be independent of each other.
        noise_scale : float or Tensor
            The noise of one row in the output's units, which sets the floor of tau: the
            likelihood's ``noise_scale()``. The default suits logits; 0 removes the floor.
        sample_weight : Tensor, shape (n_rows,), optional
            The rows' weights, which also enter that floor.
        covariance : bool
            Also return the covariance that the shared masks cause between outputs.
        """
        if torch.jit.is_tracing():
            raise NotImplementedError(
                "A masked layer branches on its masks, and a JIT trace would freeze one branch. "
                "Use TraceGraph_ELBO or FastELBO. For speed use fit, which records its own steps."
            )
        plain = Untracked()
        x = plain.take(x)
        inputs = as_design(x.mean if isinstance(x, Moments) else x)
        input_var = x.var if isinstance(x, Moments) else None
        if len(inputs.shape) < 2 or inputs.shape[-1] != self.n_in:
            raise ValueError(
                f"The inputs of {self.name!r} must be shaped (n_rows, {self.n_in}); "
                f"got {inputs.shape}."
            )
        weight = self.param("weight")
        mask = self.mask_per_input(
            plain.take(sample_mask(self.name, self.prior())).to(weight.dtype)
        )
        weight_var = None
        predicting = poutine.get_mask() is False
        if self.occam:
            log_scale = self.param("log_scale")
            prior_var = self.prior_variance(
                inputs, noise_scale, sample_weight, hidden=isinstance(x, Moments)
            )
            if predicting:
                prior = dist.Normal(torch.zeros_like(weight), prior_var.sqrt()).to_event(2)
                fitted = self._weight_law(weight, log_scale.exp())
                weight = sample_global(f"{self.name}_weight", fitted, prior=prior)
            else:
                cost = mask * occam_cost(weight, log_scale, prior_var)
                penalise(f"{self.name}_occam", plain.give(cost.sum((-2, -1))))
                weight_var = (2 * log_scale).exp()
        if self.ridge and not predicting:
            penalise(f"{self.name}_ridge", 0.5 * self.ridge * weight.square().sum())

        mean = inputs.times(mask * weight)
        if self.bias is not None:
            mean = mean + self.param("bias")
        if not carries_variance():
            return plain.give(Moments(mean))
        output = Moments(
            mean, *self._spread(inputs, input_var, mask, weight, weight_var, covariance)
        )
        if (law := law_behind(self.name)) is not None:
            output = with_dependence(output, inputs, law, self.mask_per_input, weight, covariance)
        return layer_output(self.name, plain.give(output), isinstance(x, Moments))

    def mask_per_input(self, mask: Tensor) -> Tensor:
        """Lay a mask, or its mean, out so that it broadcasts against `weight`."""
        return self.groups.spread(mask if self.per_weight else mask.unsqueeze(-1))

    def prior_variance(
        self,
        inputs: Design,
        noise_scale: Tensor | float,
        sample_weight: Tensor | None,
        *,
        hidden: bool = False,
    ) -> Tensor:
        """Return tau^2, as one number or as ``(n_in, 1)`` where some inputs have no mask."""
        floor: Tensor | float = 0.0
        # Where nothing can be dropped tau is identified, and many small effects need it small.
        if not self.prior.keeps_all and (isinstance(noise_scale, Tensor) or noise_scale):
            n_rows = self.n_rows or len(inputs)
            if hidden:  # Units have no fixed size, and a floor that followed it would move F.
                mean_square = 1.0 if sample_weight is None else float(sample_weight.mean())
            else:
                mean_square = inputs.mean_square(sample_weight)
            floor = slab_floor(noise_scale, n_rows, mean_square)
        variance = self.slab.variance(floor)
        if self.widen_unmasked and self.groups.has_unmasked:
            wide = variance.clamp(min=UNMASKED_SCALE**2)
            return torch.where(self.groups.index[:, None] < 0, wide, variance)
        return variance

    def _weight_law(self, weight: Tensor, scale: Tensor) -> Any:
        return dist.Normal(weight, scale, validate_args=False).to_event(2)

    def _spread(
        self,
        inputs: Design,
        input_var: Tensor | None,
        mask: Tensor,
        weight: Tensor,
        weight_var: Tensor | None,
        covariance: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        """Return the output's variance and covariance, skipping the passes that add zero."""
        mask_var = mask * (1 - mask)
        is_draw = not mask_var.any()
        kept_var = None if weight_var is None else mask * weight_var
        var: Tensor | None
        if not is_draw:
            var = masked_products(inputs, self.groups, mask_var, weight, weight, kept_var)
        else:
            var = None if kept_var is None else inputs.squares_times(kept_var)
        if input_var is not None:
            second_moment = weight * weight if weight_var is None else weight * weight + weight_var
            carried = as_design(input_var).times(mask * second_moment)
            var = carried if var is None else var + carried
        if var is None:
            return None, None
        var = var.clamp(min=0)  # Rounding in the sums of sparse or grouped inputs.
        if not covariance or is_draw or self.per_weight:
            return var, None
        return var, output_covariance(inputs, self.groups, mask_var, weight, var)

    def curvature(
        self, keep_prob: Tensor, squares: Tensor, n_rows: float, information: Tensor | float
    ) -> Curvature:
        """Return the loss's diagonal curvature, given each input's sum of squares.

        With the Occam factor this is the Fisher information of the variational posterior, so
        that a step of unit length is a step of coordinate ascent.
        """
        keep = self.mask_per_input(keep_prob).clamp(min=1e-14).expand_as(self.weight)
        curvature = self.prior.curvature()
        if self.bias is not None:
            curvature[self.bias] = n_rows * information
        if not self.occam:
            return {**curvature, self.weight: keep * squares * information + self.ridge + 1e-8}
        curvature[self.weight] = keep * (-2 * self.log_scale).exp() + self.ridge
        curvature[self.log_scale] = 2 * keep
        return {**curvature, **self.slab.curvature(keep)}
