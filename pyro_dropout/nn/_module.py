"""A user's network under masks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import torch
from pyro import poutine
from pyro.poutine.runtime import am_i_wrapped
from torch import Tensor, nn

from pyro_dropout._core.checks import check_choice, check_count, check_fraction, check_share
from pyro_dropout._core.masks import penalise, sample_mask
from pyro_dropout._core.means import carries_variance
from pyro_dropout._core.notices import Notices, warn
from pyro_dropout._core.params import ParamModule, assign
from pyro_dropout._core.provenance import Untracked
from pyro_dropout.guides import FORGuide, MaskGuide, UORGuide
from pyro_dropout.nn._blocks import members, skipping
from pyro_dropout.nn._copying import copied, put
from pyro_dropout.nn._law import WeightLaw
from pyro_dropout.nn._nests import Inputs, apply, as_inputs, map_tensors, tensors_in
from pyro_dropout.nn._passes import Pass, Way, refuse_outside_pass, refuse_saving
from pyro_dropout.nn._probes import SLACK, changed, collapsed, leaning_on_noise
from pyro_dropout.nn._survey import check_precision, survey
from pyro_dropout.nn._training import CHOSEN, calibrate, penalty_weights, push, train

FAMILIES: dict[str, Any] = {"for": FORGuide, "uor": partial(UORGuide, per_site=True)}

#: Where training starts: the chance to drop an input, the weights' noise over their size, and the
#: step size. A unit that is often dropped cannot learn to be useful.
START_DROP, START_NOISE, START_LR = 0.05, 0.1, 2e-3

#: A network with more weights than this to a row is taken to have been trained on enough others.
#: The rows then have only their share of the say, or the penalty would drop all of it.
WEIGHTS_PER_ROW = 10

#: The logit of a mask that is certain, and minus the log scale of a weight that is.
_SURE = 30.0

#: An input counts as dropped under this keep probability. Near 0 a logit's gradient is mostly
#: noise, and it sinks slowly. A whole layer's rate may be low and still in use.
DROPPED = {"for": 0.2, "uor": 0.01}

#: Weights that shrank to this share of their first size may pass nothing on.
_FADED = 0.1


class MaskedModule(ParamModule):
    """A copy of a network, with a learned global mask on each input unit and channel.

    Every linear, convolutional, attention and recurrent layer gets the law of `MaskedLinear`::

        z_i ~ Bernoulli(1e-4)       w_ij ~ N(0, tau^2)       output = layer(z * x; w)
        q(z_i = 1) = m_i            q(w_ij | z_i = 1) = N(theta_ij, (a_i b_j)^2)

    Until training starts it is the network itself. In training mode each layer returns a draw with
    the mean and variance of its output, and in evaluation mode the mean (Maeda, eq. 1). Inside a
    Pyro model the masks are the sites ``<name>.<layer>``; see `guide`.

    Parameters
    ----------
    net : nn.Module
        It is left as it is. Weights that get no mask, such as frozen ones, are named in a warning.
    n_rows : int
        The size of the training set.
    budget : float, optional
        The share of the masked layers' multiply-adds to keep. `calibrate` or `fit` then keeps or
        drops whole blocks, heads, units and channels, and every keep probability is 0 or 1.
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
        self,
        net: nn.Module,
        *,
        n_rows: int,
        budget: float | None = None,
        guide: str = "for",
        name: str = "net",
    ) -> None:
        super().__init__(name)
        check_count("n_rows", n_rows)
        check_choice("guide", guide, FAMILIES)
        if budget is not None:
            check_fraction("budget", budget)
            check_choice("With a budget, guide", guide, ["for"])
        if not isinstance(net, nn.Module):
            raise TypeError(f"net must be a torch.nn.Module; got {type(net).__name__}.")
        if any(isinstance(part, ParamModule) for part in net.modules()):
            raise ValueError("The network already has masks. Wrap a plain one, such as pruned().")
        if any(isinstance(p, nn.UninitializedParameter) for p in net.parameters()):
            raise ValueError("The network has lazy layers. Call it once, so that they get sizes.")
        self.n_rows, self._family, self._notices = n_rows, guide, Notices()
        self._layers = survey(net, self._notices)
        self.net, self.budget = copied(net), budget
        thetas = self._thetas()
        self._say = min(WEIGHTS_PER_ROW * n_rows / sum(theta.numel() for theta in thetas), 1.0)
        self._start = 1 - max(START_DROP * self._say, 1e-5)
        self.law = WeightLaw(name, self._layers, thetas, START_NOISE * self._say**0.5)
        self.rates: MaskGuide = FAMILIES[guide](self.law, init_keep_prob=self._start)
        self.rates.requires_grad_(budget is None)
        for logit in self.rates.parameters():
            assign(logit, _SURE)
        assign(self.law.log_scale_in, -_SURE)
        self._members = members(self.net, self._layers) if budget else {}
        if self._members:  # Only a batch can show which of them are blocks.
            self.register_buffer("is_block", self.law.start.new_zeros(len(self._members)).bool())
        self.register_load_state_dict_post_hook(_retie)
        names = {p: key for key, p in self.net.named_parameters()}
        self._ties = {
            key: names[p]
            for key, p in self.net.named_parameters(remove_duplicate=False)
            if key != names[p]
        }
        self._guards = []
        for part in self.net.modules():
            if not set(thetas).isdisjoint(part.parameters(recurse=False)):
                self._guards.append(part.register_forward_pre_hook(refuse_outside_pass))
            if hasattr(part, "save_pretrained"):
                vars(part).setdefault("save_pretrained", refuse_saving)
        self._frozen = [
            key
            for key, part in net.named_modules()
            if not part.training and {p.requires_grad for p in part.parameters()} == {False}
        ]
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
        self._open()
        keep = self._keep()
        of_weights, of_masks = self.law.occam_cost(self._thetas(), keep), self.law.mask_cost(keep)
        if progress is None:
            return (of_weights + of_masks) / self.n_rows
        check_share("progress", progress)
        first, second = penalty_weights(progress)
        cost = (first * of_weights + second * of_masks) * self._say / self.n_rows
        return cost + push(keep) if progress >= CHOSEN and self._chooses else cost

    def calibrate(
        self, loader: Any, *, reloadable: bool = False, progress: bool | None = None
    ) -> Self:
        """Choose the masks that meet the budget, with no labels and no training.

        It starts from all units, and ends in evaluation mode.

        Parameters
        ----------
        loader : DataLoader, or another collection with a length
            A few hundred rows in small batches: tensors, mappings, or the batches of `fit`.
        reloadable : bool
            Choose only cuts that ``pruned(reloadable=True)`` can make.
        progress : bool, optional
            As for `fit`.
        """
        if self.budget is None:
            raise ValueError("calibrate needs a size: MaskedModule(net, budget=0.5, ...).")
        calibrate(self.eval(), loader, reloadable, progress)
        return self

    def fit(
        self,
        loader: Any,
        loss: Callable[[Any, Any], Tensor],
        *,
        epochs: int,
        lr: float | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Train with Adam from the present values, and end in evaluation mode.

        Parameters
        ----------
        loader : DataLoader, or another collection with a length
            Batches ``(x, y)``, ``(*inputs, y)``, or mappings whose y is ``"labels"``. Tensors, also
            within dicts and lists, go to the network's device.
        loss : callable
            ``loss(output, y)``, the negative log-likelihood of a row, averaged over the batch.
            If it is a module, its parameters are trained too.
        epochs : int
        lr : float, optional
            The step size of the network's own parameters: 0.002, or less if rows are few.
        progress : bool, optional
            Whether to show a line of progress. By default a terminal gets one after two seconds.
        """
        lr = START_LR * self._say**0.5 if lr is None else lr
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

        Each has one draw of all masks and weights, and runs in evaluation mode. `x` is as for
        `pruned`. Average probabilities over the draws, not logits.
        """
        check_count("n", n)
        inputs, keep = as_inputs(x, self.net), torch.cat(list(self.keep_prob().values()))
        warn(self._collapse(inputs))
        with _evaluating(self.net):
            draws = [
                apply(partial(self._run, keep.bernoulli(), "weights"), inputs) for _ in range(n)
            ]
        list(tensors_in(draws[0]))  # It refuses an output that might hide tensors.
        return map_tensors(lambda *tensors: torch.stack(tensors), *draws)

    def pruned(
        self, example_input: Any, *, threshold: float | None = None, reloadable: bool = False
    ) -> nn.Module:
        """Return a plain, smaller copy of the network under the mean mask, in evaluation mode.

        None of its parameters is frozen.

        Parameters
        ----------
        example_input : Tensor, or a tuple or a mapping of the network's arguments
            A small batch. Channels are followed along its path, and each cut is checked on it.
        threshold : float, optional
            Inputs with a keep probability under this go: by default 0.2, or 0.01 for ``"uor"``.
            With 0 the copy is exact. It warns if the example's output changes by over a tenth.
        reloadable : bool
            For a model of transformers: make only the cuts that its config can state, so that
            ``save_pretrained`` works. Other dropped inputs stay, with weights of zero.
        """
        from pyro_dropout.nn._pruning import shrink  # Torch-Pruning loads only for this.

        threshold = DROPPED[self._family] if threshold is None else threshold
        check_share("threshold", threshold)
        inputs = as_inputs(example_input, self.net)
        keep = torch.cat(list(self.keep_prob().values()))
        if self.budget is not None and keep.min() > 0.5:
            raise ValueError("The budget has no masks yet. Call calibrate or fit first.")
        kept = keep * (keep >= threshold)
        with _evaluating(self.net):
            warn(self._collapse(inputs, threshold) or changed(self._run, keep, kept, inputs))
        with torch.inference_mode(False):
            net, inputs = self._plain(kept.clone()), map_tensors(torch.clone, inputs)
            small, share = shrink(net, self._layers, self._skipped(kept), inputs, reloadable)
        if self.budget is not None:
            cause = "Units are few, a cut would change the output, or masks had another budget."
            if reloadable and share > self.budget:
                cause = "For cuts that the config can state: calibrate(loader, reloadable=True)."
            if not self.budget - SLACK <= share <= self.budget + 0.01:
                warn(f"The cuts leave {share:.2f} of the multiply-adds, not {self.budget}. {cause}")
        return small

    def guide(self, model: Callable[..., Any]) -> MaskGuide:
        """Return the guide for this module's masks within a Pyro `model` that calls it.

        It holds this module's keep probabilities, so what ``SVI`` learns shows in `keep_prob`,
        `sample` and `pruned`. The model's bound has the penalty already.
        """
        self._open()
        guide = FAMILIES[self._family](model, sites=list(self.rates.masks))
        (guide.rates,) = self.rates.children()
        return guide

    def reset_parameters(self) -> None:
        """Start the masks and the scales afresh. The network's own weights stay."""
        self.law.reset_parameters()
        if self.budget is None:
            self.rates.reset_parameters()

    @property
    def _chooses(self) -> bool:
        """A rate that a whole layer shares is no choice among its inputs, and may stay anywhere."""
        return self._family == "for" and self.budget is None

    def _open(self) -> None:
        """On the bound's first use, give the masks and weights their doubt. The mean stays."""
        if self.law.log_scale_in.max() > -_SURE:
            return
        assign(self.law.log_scale_in, 0.0)
        if self.budget is None and self._keep().min() == 1:
            self.rates.reset_parameters()
            for theta in self._thetas():
                theta.data.div_(self._start)  # A pass may be waiting for its backward.

    def _plain(self, mask: Tensor) -> nn.Module:
        """Return a copy without guards, in evaluation mode, with `mask` in its weights."""
        net, guards = copied((self.net, self._guards))
        for guard in guards:
            guard.remove()
        thetas = [layer.weight(net) for layer in self._layers]
        for weight in self.law.weights(thetas, mask, noisy=False):
            assign(weight.stored, weight.like_stored(weight.mean()))
        for part in net.modules():
            if vars(part).get("save_pretrained") is refuse_saving:
                del part.save_pretrained
            if isinstance(part, nn.TransformerEncoder):
                part.use_nested_tensor = False  # As in a pass. Else padded places would differ.
        return net.eval()

    def _plan(self, inputs: Inputs, mask: Tensor, reloadable: bool = False) -> Any:
        from pyro_dropout.nn._budget import Budget

        net = self._plain(torch.ones_like(mask))
        plan = Budget(self.budget or 1.0, net, self._layers, inputs, mask.detach(), reloadable)
        for place, name in enumerate(self._members):
            self.get_buffer("is_block")[place] |= name in plan.blocks
        return plan

    def _skipped(self, mask: Tensor) -> list[str]:
        return [
            name
            for place, (name, masks) in enumerate(self._members.items())
            if self.get_buffer("is_block")[place] and not mask[masks].any()
        ]

    @torch.no_grad()
    def _predict(self, mask: Tensor, inputs: Inputs) -> Any:
        with _evaluating(self.net):
            return apply(partial(self._run, mask, "mean"), map_tensors(torch.clone, inputs))

    def _settle(self, mask: Tensor) -> None:
        for logit, kept in zip(self.rates.parameters(), mask.split(self.law.n_in), strict=True):
            assign(logit, 1000 * (2 * kept - 1))  # Exactly 0 or 1: subnormal numbers are slow.

    def _thetas(self) -> list[Tensor]:
        return [layer.weight(self.net) for layer in self._layers]

    def _keep(self) -> Tensor:
        sites = self.rates.masks.values()
        return torch.cat([self.rates.site_keep_prob(site).expand(site.shape) for site in sites])

    def _run(self, mask: Tensor, way: Way, /, *args: Any, **kwargs: Any) -> Any:
        # Dynamo would mask some weights in its graph, and again as that runs.
        run = torch.compiler.disable(self._pass) if torch.compiler.is_compiling() else self._pass
        return run(self.net, self._thetas(), mask, way, args, kwargs)

    def _pass(
        self, net: Any, thetas: Sequence[Tensor], mask: Tensor, way: Way, args: Any, kwargs: Any
    ) -> Any:
        check_precision(mask)
        run = Pass(self.law.weights(thetas, mask, noisy=way == "outputs"), way)
        with skipping(self.net, self._skipped(mask)):
            output = run.run(net, args, kwargs)
        for name in (self._layers[place].name for place in sorted(run.read)):
            text = (
                f"The network reads the weights of {name!r} without calling that layer. They are "
                "masked there too, but pruned() may have to leave the dropped ones as zeros."
            )
            if text not in self.notices:
                self._notices.caution(text)
                warn(text)
        return output

    def _as_model(self, args: Any, kwargs: Any) -> Any:
        """Run with every parameter a ``pyro.param``, and with the masks from their sites."""
        self._open()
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
        thetas = [values[self._ties.get(layer.path, layer.path)] for layer in self._layers]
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
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return
        start = self.law.start.new_tensor(self._start).logit()
        if any((logit - start).abs().max() > 1e-4 for logit in self.rates.parameters()):
            return
        scales, growth = self.law.log_scale_in, self._start * self.law.growth(self._thetas())
        has_grown = scales.grad is not None and (growth - 1).abs().max() > 1e-3
        if has_grown or scales.abs().max() > 1e-4:
            warn(
                "The weights were trained, but the keep probabilities are still at their start. "
                "Give SVI masked.guide(model), or give your optimiser all of masked.parameters()."
            )

    def _collapse(self, inputs: Inputs, threshold: float | None = None) -> str | None:
        threshold = DROPPED[self._family] if threshold is None else threshold
        by_layer = self.keep_prob()
        pairs = zip(by_layer.items(), self.law.growth(self._thetas()), strict=True)
        empty = [name for (name, keep), size in pairs if keep.max() < threshold or size < _FADED]
        keep = torch.cat(list(by_layer.values()))
        with _evaluating(self.net):
            return collapsed(self._run, keep * (keep >= threshold), empty, inputs)


def _retie(masked: MaskedModule, keys: Any) -> None:
    """``load_state_dict(assign=True)`` gives each name of a shared weight its own parameter."""
    for name, first in masked._ties.items():
        put(masked.net, name, masked.net.get_parameter(first))


@contextmanager
def _evaluating(net: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in net.modules()}
    net.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
