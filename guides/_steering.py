"""Handing the control variate to an unmodified ``TraceGraph_ELBO``, from within the guide.

h(z) goes in as each site's ``baseline_value``, and the gradient of its mean as a factor that is
exactly zero. No other loss reads a baseline, so under any other the guide does neither.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer.tracegraph_elbo import TrackNonReparam
from pyro.ops.provenance import detach_provenance, track_provenance
from pyro.poutine.messenger import block_messengers
from pyro.poutine.scale_messenger import ScaleMessenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pyro_dropout._core.masks import MaskLaw, MaskSite, is_drawn
from pyro_dropout._core.protocols import Call
from pyro_dropout.guides._control import Control, Given, Laws, Tangent

#: The weight of the latest step in the running mean of what the control variate misses.
MEMORY = 0.1


def can_steer(laws: Laws) -> bool:
    """Whether ``TraceGraph_ELBO`` is about to take the gradient of these laws."""
    if not any(law.keep.requires_grad for law in laws.values()) or torch.jit.is_tracing():
        return False
    with block_messengers(lambda handler: isinstance(handler, TrackNonReparam)) as found:
        return bool(found)


def sharing_costs(laws: Laws) -> dict[str, MaskLaw]:
    """Have Pyro charge each mask with the costs of all, so that one h fits them all."""
    names = frozenset(laws if len(laws) > 1 else ())
    return {name: replace(q, keep=track_provenance(q.keep, names)) for name, q in laws.items()}


class Steering:
    """What one guide keeps between steps: the running mean of c - h, by site.

    Pyro differentiates the squared error of a baseline, and that gradient tells what it missed.
    """

    def __init__(self) -> None:
        self.levels: dict[str, Tensor] = {}
        self.count, self.steps = torch.zeros(()), 0

    def __call__(
        self, model: Any, call: Call, tangent: Tangent, drawn: Mapping[str, Any], baseline: bool
    ) -> None:
        """`drawn` holds the sites just sampled, whose "baseline" options are still to be filled."""
        sites = tangent.sites
        draws = {name: detach_provenance(drawn[name]["value"]) for name in sites}
        weights = {name: drawn[name]["scale"] for name in sites}
        if any(torch.is_tensor(weights[n]) or drawn[n]["mask"] is not None for n in sites):
            return
        if any(drawn[n]["is_observed"] or drawn[n]["fn"].has_rsample for n in sites):
            return  # A handler has taken the draw over, and Pyro will read no baseline.
        with _aside():
            whole, outer = _controls(model, call, tangent, weights, baseline)
        self._learn(sites)
        for name in sites:
            value = _baseline(name, whole, outer, draws)
            if baseline:
                value = value + self.levels[name]
            value = value.expand(drawn[name]["fn"].batch_shape)
            while value.shape[:1] == (1,):  # As Pyro shapes the cost.
                value = value[0]
            drawn[name]["infer"]["baseline"]["baseline_value"] = value
        mean = whole.mean()
        factor = self.count - (mean - mean.detach())
        with block_messengers(lambda handler: isinstance(handler, ScaleMessenger)):
            pyro.factor(f"{name}_control", factor, has_rsample=True)

    def _learn(self, sites: Mapping[str, MaskSite]) -> None:
        count = self.count.grad  # The particles' total weight in the loss.
        self.steps += count is not None
        for name, site in sites.items():
            level = self.levels.get(name, torch.zeros(site.shape[: -site.event_dim or None]))
            if count is not None and level.grad is not None:
                missed = (-level.grad / (2 * count)).nan_to_num(0, 0, 0)
                level = level.detach() + max(1 / self.steps, MEMORY) * missed
            self.levels[name] = level.to(site.device, site.dtype).requires_grad_()
        self.count.requires_grad_().grad = None


@contextmanager
def _aside() -> Iterator[None]:
    """Run unseen by the loss, though under its weights. A mean is outside a mask's support."""
    with (
        block_messengers(lambda handler: not isinstance(handler, ScaleMessenger)),
        pyro.validation_enabled(False),
    ):
        yield


def _controls(
    model: Any, call: Call, tangent: Tangent, weights: Mapping[str, Any], baseline: bool
) -> tuple[Control, Control]:
    """Return h, and the part of it that lies outside the masks' plates."""
    trace, terms = (_at_means if baseline else _priors_alone)(model, call, tangent)
    whole = tangent.control(terms, weights)
    numbers = [whole.value, *(slope.keep.sum() for slope in whole.slopes.values())]
    if not all(number.isfinite() for number in numbers):
        terms, whole = {}, tangent.control({}, weights)
    plates = {frame.name for site in tangent.sites.values() for frame in site.plates}
    if not plates:
        return whole, whole
    outside = {
        name: term
        for name, term in terms.items()
        if plates.isdisjoint(frame.name for frame in trace.nodes[name]["cond_indep_stack"])
    }
    weights = {name: 0.0 if site.plates else weights[name] for name, site in tangent.sites.items()}
    return whole, tangent.control(outside, weights)


def _at_means(model: Any, call: Call, tangent: Tangent) -> tuple[Any, dict[str, Tensor]]:
    try:
        trace = tangent.trace(model, *call)
        terms = tangent.terms(trace)
    except (IndexError, KeyError, RuntimeError, TypeError, ValueError):
        return None, {}  # The model needs real draws. Any other fault comes again in the loss.
    for name, site in trace.iter_stochastic_nodes():
        is_known = name in tangent.sites or site["infer"].get("is_guided")
        # With other rows, or other latents, than the step's own, a tangent would only add noise.
        if is_drawn(site) if site_is_subsample(site) else not is_known:
            return None, {}
    return trace, terms


def _priors_alone(model: Any, call: Call, tangent: Tangent) -> tuple[Any, dict[str, Tensor]]:
    likeliest = {name: law.keep.detach().round() for name, law in tangent.laws.items()}
    trace = poutine.trace(Given(likeliest)(model)).get_trace(*call[0], **call[1])
    return trace, tangent.priors(trace)


def _baseline(name: str, whole: Control, outer: Control, draws: Mapping[str, Tensor]) -> Tensor:
    """In a plate, Pyro charges each element with its own terms and with those outside."""
    if not whole.sites[name].plates:
        return whole.at(draws)
    own, counted = (control.own_part(name, draws[name]).detach() for control in (whole, outer))
    return outer.at(draws) + own - counted


def beside(model: Any, others: list[Any]) -> Callable[..., Any]:
    """Return the model with the latents of `others`, guides in the same list, at fresh draws."""

    def guided(*args: Any, **kwargs: Any) -> Any:
        with torch.no_grad(), poutine.block(), poutine.trace() as tracer:
            for guide in others:
                guide(*args, **kwargs)
        site: Any
        for _, site in tracer.trace.iter_stochastic_nodes():
            site["infer"]["is_guided"] = True
        return poutine.replay(model, tracer.trace)(*args, **kwargs)

    return guided
