"""The multilayer perceptron under masks on its inputs and its hidden units."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from pyro_dropout._core.checks import check_choice, check_count, check_fraction, check_share
from pyro_dropout._core.masks import MaskSite
from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._data.design import Design
from pyro_dropout._layers.activations import ACTIVATIONS, activate
from pyro_dropout._layers.linear import MaskedLinear
from pyro_dropout._models.base import TableModel
from pyro_dropout.likelihoods import Likelihood
from pyro_dropout.likelihoods._registry import resolve


class MLP(TableModel):
    """A network with one global mask on its inputs and one on each hidden layer (Maeda, section 2).

    ::

        z_j ~ Bernoulli(pi_0)        h_1 = g(b_1 + (z * x) @ W_1)            site "z"
        z_lj ~ Bernoulli(pi_l)       h_l+1 = g(b_l+1 + (z_l * h_l) @ W_l+1)  sites "z_1", "z_2", ...
        y_t ~ likelihood(last layer, without g, + offset_t)                  site "y"

    With the Occam factor each layer's weights have a learned prior N(0, tau_l^2), as in `GLM`.
    The fast path carries a mean and a variance through the layers and takes the units to be
    independent. That is good enough to train on, but predictions are made by sampling.

    Call it as ``model(x, y=None, *, sample_weight=None, offset=None)``, where x is a tensor, an
    array or a SciPy sparse matrix shaped ``(n_rows, n_features)``. It expects standardised inputs.

    Parameters
    ----------
    n_features : int
    hidden_layer_sizes : int or sequence of int
        The widths to start from. The fit drops the units that it does not need.
    likelihood : str or Likelihood
        As for `GLM`, or "heteroscedastic" for Normal noise whose size depends on the inputs.
    occam : bool
        False gives the paper's bound (eq. 2) exactly.
    activation : {"relu", "sigmoid", "tanh"}
    n_outputs : int
        The number of targets or classes, for a likelihood given by name.
    per_weight : bool
        Mask each weight in place of each input and unit (DropConnect; Maeda, section 7.2).
    groups, prior_keep
        As for `MaskedLinear`. They apply to the inputs.
    unit_prior_keep : float, optional
        The prior keep probability of a hidden unit. A unit that is never active costs nothing
        and ends at this value, so a small one sets the units in use apart. By default it is
        learned for each layer, or 0.5 with ``occam=False``.
    n_rows : int, optional
        The size of the whole data set, for scripts that pass minibatches.

    Attributes
    ----------
    layers : ModuleList of MaskedLinear

    Examples
    --------
    >>> from pyro_dropout import MLP
    >>> from pyro_dropout.guides import FORGuide
    >>> guide = FORGuide(MLP(5, (20, 10), "normal"))
    >>> {site: len(keep) for site, keep in guide.keep_prob().items()}
    {'z': 5, 'z_1': 20, 'z_2': 10}
    """

    warmup_steps = 1000

    #: An input that is free at first is fitted to the noise, and is then too well woven in to go.
    #: One that pays in full at once is lost if its effect is slow to learn.
    warmed_early = ("z_occam",)

    def __init__(
        self,
        n_features: int,
        hidden_layer_sizes: int | Sequence[int] = (50,),
        likelihood: str | Likelihood = "bernoulli",
        occam: bool = True,
        *,
        activation: str = "relu",
        n_outputs: int = 1,
        per_weight: bool = False,
        groups: Any = None,
        prior_keep: Any = None,
        unit_prior_keep: float | None = None,
        n_rows: int | None = None,
    ) -> None:
        super().__init__("mlp")
        check_choice("activation", activation, ACTIVATIONS)
        if unit_prior_keep is not None:
            check_fraction("unit_prior_keep", unit_prior_keep)
        self.n_features, self.occam, self.activation = n_features, occam, activation
        self.unit_prior_keep = unit_prior_keep
        self.hidden_layer_sizes = layer_sizes(hidden_layer_sizes)
        self.likelihood = resolve(likelihood, n_outputs)
        widths = (n_features, *self.hidden_layer_sizes, self.likelihood.n_predictors)
        of_inputs = {"groups": groups, "prior_keep": prior_keep}
        self.layers: Any = nn.ModuleList(
            MaskedLinear(
                f"z_{depth}" if depth else "z",
                n_in,
                n_out,
                occam,
                per_weight=per_weight,
                **({"prior_keep": unit_prior_keep} if depth else of_inputs),
            )
            for depth, (n_in, n_out) in enumerate(pairwise(widths))
        )
        self.layers[0].widen_unmasked = False  # type: ignore[assignment]
        if n_rows is not None:
            self.n_rows = n_rows
        self._start_quietly()

    def mask_sites(self) -> list[MaskSite]:
        """What is often dropped cannot learn to be useful, so the masks start near 1."""
        inputs, *units = super().mask_sites()
        return [replace(inputs, start=0.9), *(replace(site, start=0.95) for site in units)]

    def predictor(self, x: Design, sample_weight: Tensor | None) -> Moments:
        *hidden, last = self.layers
        h: Design | Moments = x
        for layer in hidden:
            h = activate(layer(h, noise_scale=0), self.activation)
        # The inputs' mean square carries the rows' weights, and is the same in every minibatch.
        strength = max(x.mean_square(sample_weight), 1e-12) ** 0.5
        return last(h, noise_scale=self.likelihood.noise_scale() / strength)

    def _is_new(self) -> bool:
        return not self.layers[-1].bias.any()

    @torch.no_grad()
    def initialize(self, x: Design, y: Tensor, **rows: Any) -> None:
        """Start the intercepts and the noise as if no input mattered."""
        assign(self.layers[-1].bias, self.initial_intercept(y, **rows))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._start_quietly()

    def _start_quietly(self) -> None:
        """Otherwise the first steps silence units only to be rid of their noise."""
        assign(self.layers[-1].weight, 0.3 * self.layers[-1].weight)

    def input_keep_prob(self, keep_prob: Mapping[str, Tensor]) -> Tensor:
        """Return the probability that each input, or group of inputs, reaches the output.

        `keep_prob` is a guide's. With masks per weight, see `unit_keep_prob`.
        """
        return self._reaching(keep_prob)[0]

    def unit_keep_prob(self, keep_prob: Mapping[str, Tensor]) -> list[Tensor]:
        """Return the keep probabilities of the units, for each hidden layer.

        With masks per weight, a unit counts as kept with the probability of its likeliest path
        to the output. The chance of having any path would near 1 in every wide network.
        """
        return self._reaching(keep_prob)[1:]

    def _reaching(self, keep_prob: Mapping[str, Tensor]) -> list[Tensor]:
        found: list[Tensor] = []
        for layer in reversed(self.layers):
            keep = keep_prob[layer.name]
            if layer.per_weight:
                keep = (keep * found[-1] if found else keep).amax(-1)
            found.append(keep)
        return found[::-1]

    @torch.no_grad()
    def to_sequential(
        self, keep_prob: Mapping[str, Tensor], *, threshold: float = 0.2
    ) -> nn.Sequential:
        """Return a plain network that computes the last layer under the mean mask (eq. 1).

        Parameters
        ----------
        keep_prob : dict of str to Tensor
            The guide's ``keep_prob()``. It is multiplied into the weights.
        threshold : float
            A unit is left out if its keep probability is under this share of the highest in its
            layer. With 0 all units stay, and the outputs are exactly the mean mask's.

        Returns
        -------
        Sequential of Linear layers and activations, from ``(n_rows, n_features)`` to the
        likelihood's predictor: means, logits or log-rates.

        Examples
        --------
        >>> import torch
        >>> keep = {"z": torch.ones(4), "z_1": torch.tensor([1.0, 0.0, 0.9])}
        >>> MLP(4, 3).to_sequential(keep)[0]
        Linear(in_features=4, out_features=2, bias=True)
        """
        check_share("threshold", threshold)
        units = [keep >= threshold * keep.max() for keep in self.unit_keep_prob(keep_prob)]
        ends = pairwise([slice(None), *units, slice(None)])
        modules: list[nn.Module] = []
        for layer, (sources, targets) in zip(self.layers, ends, strict=True):
            weight = layer.mask_per_input(keep_prob[layer.name]) * layer.weight
            modules.append(plain_linear(weight[sources][:, targets].T, layer.bias[targets]))
            modules.append(ACTIVATIONS[self.activation]())
        return nn.Sequential(*modules[:-1]).eval()


def plain_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    """Return a torch layer with copies of these values, drawing no random numbers."""
    linear = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    linear.weight = nn.Parameter(weight.detach().clone(memory_format=torch.contiguous_format))
    linear.bias = nn.Parameter(bias.detach().clone())
    return linear


def layer_sizes(sizes: Any) -> tuple[int, ...]:
    """Read ``hidden_layer_sizes``: one width, or a sequence of them."""
    sizes = (sizes,) if isinstance(sizes, Integral) else sizes
    if isinstance(sizes, str) or not hasattr(sizes, "__len__") or not len(sizes):
        raise ValueError(
            f"hidden_layer_sizes must be one or more widths, such as (50,); got {sizes!r}."
        )
    for size in sizes:
        check_count("Each of hidden_layer_sizes", size)
    return tuple(map(int, sizes))
