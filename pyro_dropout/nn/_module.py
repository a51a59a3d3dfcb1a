"""A user's network under masks."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import torch
from pyro import poutine
from pyro.poutine.runtime import am_i_wrapped
from torch import Tensor, nn

from pyro_dropout._core.checks import check_choice, check_count, check_share
from pyro_dropout._core.masks import penalise, sample_mask
from pyro_dropout._core.means import carries_variance
from pyro_dropout._core.notices import Notices, warn
from pyro_dropout._core.params import ParamModule, assign
from pyro_dropout._core.provenance import Untracked
from pyro_dropout.guides import FORGuide, MaskGuide, UORGuide
from pyro_dropout.nn._law import WeightLaw
from pyro_dropout.nn._nests import Inputs, as_inputs, stack
from pyro_dropout.nn._passes import Pass, Way, refuse_outside_pass
from pyro_dropout.nn._probes import changed, collapsed, leaning_on_noise
from pyro_dropout.nn._survey import check_precision, frozen_parts, read_directly, survey
from pyro_dropout.nn._training import CHOSEN, penalty_weights, push, train

FAMILIES: dict[str, Any] = {"for": FORGuide, "uor": partial(UORGuide, per_site=True)}

#: Where keep probabilities start: a unit that is often dropped cannot learn to be useful.
START_KEEP = 0.95

#: An input counts as dropped under this keep probability. Near 0 a logit's gradient is mostly
#: noise, and it sinks slowly. A whole layer's rate may be low and still in use.
DROPPED = {"for": 0.2, "uor": 0.01}

#: Weights that shrank to this share of their first size may pass nothing on.
_FADED = 0.1


class MaskedModule(ParamModule):
    """A copy of a network, with a learned global mask on each input unit and channel.

    Every ``Linear``, ``Conv1d`` and ``Conv2d`` gets the law of `MaskedLinear`::

        z_i ~ Bernoulli(1e-4)       w_ij ~ N(0, tau^2)       output = layer(z * x; w)
        q(z_i = 1) = m_i            q(w_ij | z_i = 1) = N(theta_ij, (a_i b_j)^2)

    theta starts at the network's own weights. In training mode each layer returns a draw with the
    mean and variance of its output, and in evaluation mode the mean (Maeda, eq. 1). Inside a Pyro
    model the masks are the sites ``<name>.<layer>``; see `guide`.

    Parameters
    ----------
    net : nn.Module
        It is left as it is. Weights that get no mask, such as frozen ones, are named in a warning.
    n_rows : int
        The size of the training set.
    guide : {"for", "uor"}
        A keep probability for each input, or one for each layer, which prunes nothing.
    name : str
        The prefix of its sites. It must be unique within a Pyro model.

    Attributes
    ----------
    net : nn.Module
        The copy, which holds theta. It runs only through this module.
    notices : list of str
        Which weights have no mask, are shared, or are read by a parent.

    Examples
    --------
    >>> import torch
    >>> from torch import nn
    >>> net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    >>> masked = MaskedModule(net, n_rows=100)
    >>> x, y = torch.randn(100, 4), torch.randint(3, (100,))
    >>> loss = nn.functional.cross_entropy(masked(x), y) + masked.penalty(progress=0.1)
    >>> {layer: len(keep) for layer, keep in masked.keep_prob().items()}
    {'0': 4, '2': 8}
    >>> masked.sample(x, 5).shape
    torch.Size([5, 100, 3])
    """

    def __init__(
        self, net: nn.Module, *, n_rows: int, guide: str = "for", name: str = "net"
    ) -> None:
        super().__init__(name)
        check_count("n_rows", n_rows)
        check_choice("guide", guide, FAMILIES)
        if not isinstance(net, nn.Module):
            raise TypeError(f"net must be a torch.nn.Module; got {type(net).__name__}.")
        if any(isinstance(part, ParamModule) for part in net.modules()):
            raise ValueError("The network already has masks. Wrap a plain one, such as pruned().")
        if any(isinstance(p, nn.UninitializedParameter) for p in net.parameters()):
            raise ValueError("The network has lazy layers. Call it once, so that they get sizes.")
        self.n_rows, self._family, self._notices = n_rows, guide, Notices()
        self._layers = survey(net, self._notices)
        self.net = copy.deepcopy(net)
        thetas = self._thetas()
        self.law = WeightLaw(name, self._layers, thetas)
        self.rates: MaskGuide = FAMILIES[guide](self.law, init_keep_prob=START_KEEP)
        self._guards = [
            module.register_forward_pre_hook(refuse_outside_pass)
            for module in self.net.modules()
            if not set(thetas).isdisjoint(module.parameters(recurse=False))
        ]
        self._frozen = frozen_parts(net)
        self.train()
        self._notices.warn()

    @property
    def notices(self) -> list[str]:
        return self._notices.texts()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the network with its own arguments, and return what it returns."""
        if am_i_wrapped():
            return self._as_model(args, kwargs)
        if self.training:
            return self._run(self._keep(), "outputs", *args, **kwargs)
        self._check_rates_learned()
        return self._run(self._keep(), "mean", *args, **kwargs)

    def train(self, mode: bool = True) -> Self:
        """Set the mode. Parts that came frozen and in evaluation mode stay so while frozen."""
        super().train(mode)
        for part in map(self.net.get_submodule, self._frozen):
            if not any(p.requires_grad for p in part.parameters()):
                part.eval()
        return self

    def penalty(self, *, progress: float | None = None) -> Tensor:
        """Return the KL terms of the bound over `n_rows`, to add to a mean negative log-likelihood.

        Parameters
        ----------
        progress : float, optional
            The share of the training steps taken, from 0 to 1. The terms are then weighted as
            `fit` weighs them. In full, and from a fresh start, they can drop the whole network.
        """
        keep = self._keep()
        of_weights, of_masks = self.law.occam_cost(self._thetas(), keep), self.law.mask_cost(keep)
        if progress is None:
            return (of_weights + of_masks) / self.n_rows
        check_share("progress", progress)
        first, second = penalty_weights(progress)
        cost = (first * of_weights + second * of_masks) / self.n_rows
        return cost + push(keep) if progress >= CHOSEN and self._chooses else cost

    def fit(
        self,
        loader: Any,
        loss: Callable[[Any, Any], Tensor],
        *,
        epochs: int,
        lr: float = 2e-3,
        progress: bool | None = None,
    ) -> Self:
        """Train with Adam from the present values, and end in evaluation mode.

        Parameters
        ----------
        loader : DataLoader, or another collection with a length
            Batches ``(x, y)``, or ``(*inputs, y)``. Tensors, also within dicts and lists, are
            moved to the network's device.
        loss : callable
            ``loss(output, y)``, the negative log-likelihood of a row, averaged over the batch.
            If it is a module, its parameters are trained too.
        epochs : int
        lr : float
            The step size of the network's own parameters.
        progress : bool, optional
            Whether to show a bar. By default one shows on a terminal.
        """
        inputs, y = train(self, loader, loss, epochs, lr, progress)
        self.eval()
        warn(self._collapse(inputs) or leaning_on_noise(self._run, self._keep(), inputs, y, loss))
        return self

    def keep_prob(self) -> dict[str, Tensor]:
        """Return the keep probabilities of each layer's inputs, by the layer's name."""
        self._check_rates_learned()
        by_site = self.rates.keep_prob().values()
        return {layer.name: keep for layer, keep in zip(self._layers, by_site, strict=True)}

    @torch.no_grad()
    def sample(self, x: Any, n: int) -> Any:
        """Return the outputs of `n` networks drawn from the posterior, shaped ``(n, *output)``.

        Each has one draw of all masks and weights, and runs in evaluation mode. `x` is a batch,
        or a tuple of the network's arguments. Average probabilities over the draws, not logits.
        """
        check_count("n", n)
        inputs, keep = as_inputs(x), torch.cat(list(self.keep_prob().values()))
        warn(self._collapse(inputs))
        with _evaluating(self.net):
            return stack([self._run(keep.bernoulli(), "weights", *inputs) for _ in range(n)])

    def pruned(self, example_input: Any, *, threshold: float | None = None) -> nn.Module:
        """Return a plain, smaller copy of the network under the mean mask, in evaluation mode.

        Parameters
        ----------
        example_input : Tensor, or a tuple of the network's arguments
            A small batch. Channels are followed along its path, and each cut is checked on it.
        threshold : float, optional
            Inputs with a keep probability under this go: by default 0.2, or 0.01 for ``"uor"``.
            With 0 the copy is exact. It warns if the example's output changes by over a tenth.
        """
        from pyro_dropout.nn._pruning import shrink  # Torch-Pruning loads only for this.

        threshold = DROPPED[self._family] if threshold is None else threshold
        check_share("threshold", threshold)
        inputs, keep = as_inputs(example_input), torch.cat(list(self.keep_prob().values()))
        kept = keep * (keep >= threshold)
        with _evaluating(self.net):
            warn(self._collapse(inputs, threshold) or changed(self._run, keep, kept, inputs))
        with torch.inference_mode(False), torch.enable_grad():
            net, guards = copy.deepcopy((self.net, self._guards))
            for guard in guards:
                guard.remove()
            thetas = [layer.weight(net) for layer in self._layers]
            for weight in self.law.weights(thetas, kept, noisy=False):
                assign(weight.theta, weight.mean())
            names = [layer.name for layer in self._layers]
            return shrink(net.eval().requires_grad_(), names, inputs)

    def guide(self, model: Callable[..., Any]) -> MaskGuide:
        """Return the guide for this module's masks within a Pyro `model` that calls it.

        It holds this module's keep probabilities, so what ``SVI`` learns shows in `keep_prob`,
        `sample` and `pruned`. The model's bound has the penalty already.
        """
        guide = FAMILIES[self._family](model, sites=list(self.rates.masks))
        (guide.rates,) = self.rates.children()
        return guide

    def reset_parameters(self) -> None:
        """Start the masks and the scales afresh. The network's own weights stay."""
        self.law.reset_parameters()
        self.rates.reset_parameters()

    @property
    def _chooses(self) -> bool:
        """A rate that a whole layer shares is no choice among its inputs, and may stay anywhere."""
        return self._family == "for"

    def _thetas(self) -> list[Tensor]:
        return [layer.weight(self.net) for layer in self._layers]

    def _keep(self) -> Tensor:
        sites = self.rates.masks.values()
        return torch.cat([self.rates.site_keep_prob(site).expand(site.shape) for site in sites])

    def _run(self, mask: Tensor, way: Way, /, *args: Any, **kwargs: Any) -> Any:
        return self._pass(self.net, self._thetas(), mask, way, args, kwargs)

    def _pass(
        self, net: Any, thetas: Sequence[Tensor], mask: Tensor, way: Way, args: Any, kwargs: Any
    ) -> Any:
        check_precision(mask)
        run = Pass(self.law.weights(thetas, mask, noisy=way == "outputs"), way)
        output = run.run(net, args, kwargs)
        for text in (read_directly(self._layers[place]) for place in sorted(run.read)):
            if text not in self.notices:
                self._notices.caution(text)
                warn(text)
        return output

    def _as_model(self, args: Any, kwargs: Any) -> Any:
        """Run with every parameter a ``pyro.param``, and with the masks from their sites."""
        plain, prior = Untracked(), self.law.prior_keep()
        sites = self.rates.masks.values()
        masks = [plain.take(sample_mask(site.name, prior.expand(site.shape))) for site in sites]
        if any(mask.dim() > 1 for mask in masks):
            raise NotImplementedError(
                "A MaskedModule takes one draw of its masks at a time. Call it outside every "
                "plate, with vectorize_particles=False and Predictive(parallel=False)."
            )
        mask = torch.cat(masks).to(prior.dtype)
        named = dict(self.net.named_parameters())
        values = {key: self.param(f"net.{key}") for key in named}
        by_parameter: dict[Tensor, Tensor] = dict(zip(named.values(), values.values(), strict=True))
        thetas = [by_parameter[theta] for theta in self._thetas()]
        way: Way = "weights" if poutine.get_mask() is False else "outputs"
        if way == "outputs":
            penalise(f"{self.name}_occam", plain.give(self.law.occam_cost(thetas, mask)))

        def net(*args: Any, **kwargs: Any) -> Any:
            others = {key: value for key, value in values.items() if value is not named[key]}
            return torch.func.functional_call(self.net, others, args, kwargs)

        args = [plain.take(value) for value in args]
        kwargs = {key: plain.take(value) for key, value in kwargs.items()}
        way = way if carries_variance() else "mean"
        return plain.give(self._pass(net, thetas, mask, way, args, kwargs))

    @torch.no_grad()
    def _check_rates_learned(self) -> None:
        if (self._keep() - START_KEEP).abs().max() > 1e-6:
            return
        had_loss = self.law.log_scale_in.grad is not None
        has_moved = had_loss and (self.law.growth(self._thetas()) - 1).abs().max() > 1e-3
        if has_moved or self.law.log_scale_in.any():
            warn(
                "The weights were trained, but the keep probabilities are still at their start. "
                "Give SVI masked.guide(model), or give your optimiser all of masked.parameters()."
            )

    def _collapse(self, inputs: Inputs, threshold: float | None = None) -> str | None:
        threshold = DROPPED[self._family] if threshold is None else threshold
        by_layer, growth = self.keep_prob(), self.law.growth(self._thetas())
        pairs = zip(by_layer.items(), growth, strict=True)
        empty = [name for (name, keep), size in pairs if keep.max() < threshold or size < _FADED]
        keep = torch.cat(list(by_layer.values()))
        with _evaluating(self.net):
            return collapsed(self._run, keep * (keep >= threshold), empty, inputs)


@contextmanager
def _evaluating(net: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in net.modules()}
    net.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
