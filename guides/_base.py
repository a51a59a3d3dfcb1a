"""What all families share: finding the masks, holding the rates, and sampling."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoGuide, AutoGuideList
from pyro.infer.tracegraph_elbo import TrackNonReparam
from pyro.poutine.messenger import block_messengers
from pyro.poutine.util import site_is_subsample
from torch import Tensor, nn

from pyro_dropout._core.masks import MaskLaw, MaskSite, bernoulli_probs
from pyro_dropout._core.means import Outputs
from pyro_dropout._core.params import Restarting
from pyro_dropout._core.protocols import Curvature, DeclaresMasks
from pyro_dropout._core.runtime import isolated
from pyro_dropout.guides._control import Laws, Steering, Tangent, beside, sharing_costs

#: Rates stepped as probabilities are clipped this far inside (0, 1), where the score is finite.
MARGIN = 1e-3


class MaskGuide(AutoGuide):
    """The base of all families: q(z) is a product of Bernoullis.

    A family supplies one method, `site_keep_prob`, and learns through `rate`.

    Parameters
    ----------
    model : callable
        A model of this library, or any Pyro model with Bernoulli masks.
    sites : sequence of str, optional
        The masks to cover. By default, those that the model declares, or else the latent
        Bernoulli sites of the first call.
    init_keep_prob : float, array or dict of those by site, optional
        Where learned rates start: by default at 0.5, or near 1 in an `MLP`.
    baseline : bool
        Whether the score-function gradient subtracts a control variate from the cost, for which
        the guide runs the model once more in each step. Eq. 7 does not, and is far noisier for it.
    logits : bool
        Whether the optimiser steps logits. With False it steps the probabilities themselves, as
        in eq. 7, and they are clipped to [0.001, 0.999].
    """

    def __init__(
        self,
        model: Callable[..., Any],
        *,
        sites: Sequence[str] | None = None,
        init_keep_prob: Any = None,
        baseline: bool = True,
        logits: bool = True,
    ) -> None:
        super().__init__(model)
        self.sites = [sites] if isinstance(sites, str) else sites
        self.init_keep_prob, self.baseline = init_keep_prob, baseline
        self.rates = Rates(logits)
        self.masks: dict[str, MaskSite] = {}
        self._steering: Steering | None = None
        self._calls_checked: set[Any] = set()
        self._declared = isinstance(model, DeclaresMasks)
        if isinstance(model, DeclaresMasks):
            self._adopt({site.name: site for site in model.mask_sites()})

    def site_keep_prob(self, site: MaskSite) -> Tensor:
        """Return q(z = 1) for one mask, in a shape that broadcasts to ``site.shape``."""
        raise NotImplementedError

    def rate(self, site: MaskSite, shape: tuple[int, ...], key: str | None = None) -> Tensor:
        """Return learned probabilities of this shape; calls with one key share them."""
        return self._rates()(key or site.name, site, shape, self.init_keep_prob)

    def keep_prob(self) -> dict[str, Tensor]:
        """Return q(z = 1) for every mask, by site, each in its mask's shape."""
        if not self.masks:
            raise RuntimeError(
                "The guide finds a hand-written model's masks on its first call: "
                "take a step, or call guide(*args), first."
            )
        with isolated(None), torch.no_grad():
            return {name: self._probs(site).clone() for name, site in self.masks.items()}

    def median(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Return the masks that keep what is more likely kept than not."""
        return {name: keep.round() for name, keep in self.keep_prob().items()}

    def reset_parameters(self) -> None:
        self._rates().reset_parameters()
        self._steering = None

    def curvature(self) -> Curvature:
        """Return the Fisher information of each rate, summed over the masks that share it."""
        rates = [p for p in self._rates().parameters() if p.requires_grad]
        if not rates:
            return {}
        with torch.enable_grad():
            total = sum(self._probs(site).sum() for site in self.masks.values())
            slopes = torch.autograd.grad(total, rates)  # type: ignore[arg-type]
        if self._rates().logits:
            return dict(zip(rates, slopes, strict=True))
        return {q: count / (q * (1 - q)) for q, count in zip(rates, slopes, strict=True)}

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        if not self._declared:
            self._inspect_model(args, kwargs)
        plates = self._create_plates(*args, **kwargs)
        laws = self._laws()
        if not _can_steer(laws):
            return self._sample(laws, plates)
        with poutine.trace() as tracer:
            draws = self._sample(sharing_costs(laws), plates)
        tangent = Tangent(self.masks, laws)
        self._steering = self._steering or Steering()
        self._steering(
            self._whole_model(), (args, kwargs), tangent, tracer.trace.nodes, self.baseline
        )
        return draws

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # The rates are local in any case, and PyroModule's context fails if Pyro's setting
        # module_local_params has changed since the guide was made.
        if self._pyro_params or len(self._modules) > 1 or self._parameters or self._pyro_samples:
            return super().__call__(*args, **kwargs)
        return nn.Module.__call__(self, *args, **kwargs)

    def _sample(self, laws: Laws, plates: dict[str, Any]) -> dict[str, Tensor]:
        draws = {}
        for name, site in self.masks.items():
            with ExitStack() as stack:
                for frame in site.plates:
                    stack.enter_context(plates[frame.name])
                fn = laws[name].distribution(site.event_dim)
                draws[name] = pyro.sample(name, fn, infer={"baseline": {}})  # type: ignore[arg-type]
        return draws

    def _whole_model(self) -> Any:
        """In an ``AutoGuideList`` this guide's own model may hide the other sites."""
        master = self.master and self.master()
        if not isinstance(master, AutoGuideList):
            return self.model
        return beside(master.model, [part for part in master if self not in part.modules()])

    def _laws(self) -> dict[str, MaskLaw]:
        return {name: self._law(site) for name, site in self.masks.items()}

    def _law(self, site: MaskSite) -> MaskLaw:
        return MaskLaw(self._probs(site))

    def _rates(self) -> "Rates":
        # Attribute access would have PyroModule register the rates again, under global names.
        return cast(Rates, self._modules["rates"])

    def _probs(self, site: MaskSite) -> Tensor:
        return self.site_keep_prob(site).expand(site.shape)

    def _adopt(self, masks: dict[str, MaskSite]) -> None:
        self.masks = _choose_masks(masks, self.sites)
        with isolated(None), poutine.block():
            self.keep_prob()  # Creates the rates, and checks their arguments.

    def _inspect_model(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Find the masks on the first call, and check them when other arguments are left out."""
        call = (
            tuple(value is None for value in args),
            frozenset(key for key, value in kwargs.items() if value is not None),
        )
        if call in self._calls_checked:
            return
        # Not AutoGuide's prototype, which in a list insists on the first call's number of rows.
        with poutine.block(), Outputs() as outputs:
            trace = poutine.trace(self.model).get_trace(*args, **kwargs)
        outputs.check(trace)
        found = _find_masks(trace)
        if not self.masks:
            self._adopt(found)
        for name in self.masks.keys() - found.keys():
            raise ValueError(
                f"{name!r} was latent on the first call, and so taken for a mask, but is now "
                "observed or missing. Name the masks with sites=[...]."
            )
        self._prototype_frames = {
            frame.name: frame for site in self.masks.values() for frame in site.plates
        }
        self._calls_checked.add(call)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Let the masks follow ``to``, ``double`` and the like, as the rates do."""
        for name, site in self.masks.items():
            moved = fn(torch.empty(0, dtype=site.dtype, device=site.device))
            self.masks[name] = replace(site, dtype=moved.dtype, device=moved.device)
        return super()._apply(fn, recurse)

    def __setattr__(self, name: str, value: Any) -> None:
        # A family stores its arguments before calling __init__, which a PyroModule cannot take.
        if "_pyro_params" in vars(self) or not isinstance(value, Tensor):
            super().__setattr__(name, value)
        else:
            object.__setattr__(self, name, value)

    def __getstate__(self) -> dict[str, Any]:
        # AutoGuide's own version takes the model away from the original.
        return {**vars(self), "master": None, "plates": {}}


class Rates(Restarting):
    """Named tensors of keep probabilities, stored as logits or as probabilities."""

    def __init__(self, logits: bool) -> None:
        super().__init__("guide")
        self.logits = logits

    def forward(self, key: str, site: MaskSite, shape: tuple[int, ...], start: Any) -> Tensor:
        key = _attribute(key)
        if key not in self._starts:
            probs = as_keep_prob("init_keep_prob", start, site, shape)
            if not ((probs > 0) & (probs < 1)).all():
                raise ValueError("init_keep_prob must lie strictly between 0 and 1.")
            first = probs.logit() if self.logits else probs
            self.register_parameter(key, nn.Parameter(first.expand(shape).clone()))
        if self.logits:
            # In single precision a rate that has rounded to 1 would have no gradient to return by.
            logit = self.param(key)
            return logit.double().sigmoid().to(logit.dtype)
        getattr(self, key).data.clamp_(MARGIN, 1 - MARGIN)
        return self.param(key).clone()  # A recording is quicker on memory that never changes.

    def parameter(self, key: str) -> Tensor:
        return getattr(self, _attribute(key))


def _attribute(key: str) -> str:
    return "rate_" + key.replace(".", "/")


def as_keep_prob(name: str, value: Any, site: MaskSite, shape: tuple[int, ...]) -> Tensor:
    """Read a number, an array of this shape, or a dict of those by site."""
    value = site.start if value is None and name == "init_keep_prob" else value
    if isinstance(value, dict):
        if site.name not in value:
            raise ValueError(f"{name} has no entry for the mask {site.name!r}.")
        value = value[site.name]
    try:
        probs = value if isinstance(value, Tensor) else torch.tensor(np.array(value, dtype=float))
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number or an array of them; got {value!r}.") from None
    if probs.dim() and probs.shape != shape:
        raise ValueError(
            f"{name} for {site.name!r} must be a number or shaped {shape}; "
            f"got {tuple(probs.shape)}."
        )
    if not ((probs >= 0) & (probs <= 1)).all():
        raise ValueError(f"{name} must lie between 0 and 1.")
    return probs.detach().to(site.device, site.dtype, copy=True)


def _find_masks(trace: Any) -> dict[str, MaskSite]:
    """Return the latent Bernoulli sites."""
    masks = {}
    for name, site in trace.iter_stochastic_nodes():
        probs = None if site_is_subsample(site) else bernoulli_probs(site["fn"])
        if probs is not None:
            masks[name] = MaskSite(
                name,
                tuple(probs.shape),
                len(site["fn"].event_shape),
                probs.dtype,
                probs.device,
                tuple(frame for frame in site["cond_indep_stack"] if frame.vectorized),
            )
    return masks


def _choose_masks(masks: dict[str, MaskSite], names: Sequence[str] | None) -> dict[str, MaskSite]:
    """Return the masks that a guide is to cover, refusing those that it cannot."""
    for name in names or ():
        if name not in masks:
            raise ValueError(
                f"{name!r} is not a latent Bernoulli site of the model; those are {list(masks)}."
            )
    chosen = {name: site for name, site in masks.items() if names is None or name in names}
    if not chosen:
        raise ValueError("The model has no latent Bernoulli site to use as a mask.")
    for site in chosen.values():
        for plate in site.plates:
            if plate.full_size not in (None, plate.size):
                raise ValueError(
                    f"The mask {site.name!r} lies in the subsampled plate {plate.name!r}. "
                    "A mask is global: sample it outside that plate, or leave it out of sites=."
                )
    return chosen


def _can_steer(laws: Laws) -> bool:
    """Whether ``TraceGraph_ELBO`` is about to take the gradient of these laws."""
    if not any(law.keep.requires_grad for law in laws.values()) or torch.jit.is_tracing():
        return False
    with block_messengers(lambda handler: isinstance(handler, TrackNonReparam)) as found:
        return bool(found)
