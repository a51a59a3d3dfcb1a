"""The control variate that makes the score-function gradient usable.

With the cost c(z) = log p(y, z) - log q(z), and any h that does not change with the draw::

    grad F = E[(c(z) - h(z)) grad log q(z)] + grad E_q[h(z)]

Here h is -log q(z) plus the tangent to the model's side of the bound at the masks' means, whose
mean under q is known. A poor h adds noise and never bias. Maeda's eq. 7 is the case in which the
tangent holds the masks' prior alone, so that just the KL term is exact.

A guide hands it to an unmodified ``TraceGraph_ELBO``: h(z) as each site's ``baseline_value``, and
the gradient of its mean as a factor that is exactly zero. No other loss reads a baseline, so under
any other the guide does neither.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.ops.provenance import detach_provenance, track_provenance
from pyro.poutine.messenger import Messenger, block_messengers
from pyro.poutine.scale_messenger import ScaleMessenger
from pyro.poutine.util import prune_subsample_sites, site_is_subsample
from torch import Tensor

from pyro_dropout._core.masks import MaskLaw, MaskSite, is_data, is_drawn
from pyro_dropout._core.means import JointLaws
from pyro_dropout._core.protocols import Call

Laws = Mapping[str, MaskLaw]

#: The weight of the latest step in the running mean of what the control variate misses.
MEMORY = 0.1


@dataclass(frozen=True)
class Control:
    """h(z) = value + slopes . (z - E[z]) - weights * log q(z), with the pairs' products as z."""

    sites: Mapping[str, MaskSite]
    laws: Laws
    weights: Mapping[str, Tensor | float]
    value: Tensor
    slopes: Laws

    def at(self, draws: Mapping[str, Tensor]) -> Tensor:
        """Return h(z), for draws shaped as Pyro's. The masks' plates keep an axis of size 1."""
        total = self.value
        with torch.no_grad():
            for name, site in self.sites.items():
                term = self.own_part(name, draws[name])
                for dim in range(site.event_dim - len(site.shape), 0):
                    term = term.sum(dim, keepdim=True)
                total = total + term
        return total

    def own_part(self, name: str, z: Tensor) -> Tensor:
        """Return what one mask adds to h, shaped like its ``log_prob``."""
        law, slope = self.laws[name], self.slopes[name]
        terms = slope.keep * (z - law.keep) - self.weights[name] * law.log_probs(z)
        if event_dim := self.sites[name].event_dim:
            terms = terms.flatten(-event_dim).sum(-1)
        if law.both is None:
            return terms
        return terms + (slope.both * (law.products(z) - law.both)).sum(-1)

    def mean(self) -> Tensor:
        """Return E_q[h], with its gradient in the laws."""
        total = self.value
        for name, law in self.laws.items():
            slope = self.slopes[name]
            total = total + (slope.keep * (law.keep - law.keep.detach())).sum()
            total = total + self.weights[name] * law.entropy()
            if law.both is not None:
                total = total + (slope.both * (law.both - law.both.detach())).sum()
        return total


class Tangent:
    """Takes the slopes of terms of the bound in the masks' means, and in nothing else."""

    def __init__(self, sites: Mapping[str, MaskSite], laws: Laws) -> None:
        def leaf(values: Any) -> Any:
            return None if values is None else values.detach().requires_grad_()

        self.sites, self.laws = sites, laws
        self.leaves = {
            name: MaskLaw(leaf(q.keep), q.pairs, leaf(q.both)) for name, q in laws.items()
        }

    def trace(self, model: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run the model at the means. Its layers then take the fast path, and else it is MuProp."""
        means = {name: law.keep for name, law in self.leaves.items()}
        with poutine.trace() as tracer, JointLaws(self.leaves), Given(means), _Constants():
            model(*args, **kwargs)
        return tracer.trace

    def terms(self, trace: Any) -> dict[str, Tensor]:
        """Return those log-probabilities of `trace` that a draw's cost will hold."""
        sites = prune_subsample_sites(trace).nodes
        terms = {name: log_prob(s).sum() for name, s in sites.items() if s["type"] == "sample"}
        return {name: t for name, t in terms.items() if t.requires_grad or is_data(sites[name])}

    def priors(self, trace: Any) -> dict[str, Tensor]:
        """Return each mask's expected log-prior, from a trace with at most one draw of it."""
        return {
            name: log_prob({**trace.nodes[name], "value": law.keep}).sum()
            for name, law in self.leaves.items()
        }

    def control(self, terms: Mapping[str, Tensor], weights: Mapping[str, Any]) -> Control:
        """Return the tangent to the sum of `terms`, less each log q times its weight."""
        leaves = [v for law in self.leaves.values() for v in (law.keep, law.both) if v is not None]
        total = sum(terms.values(), leaves[0].sum() * 0)
        found = iter(torch.autograd.grad(total, leaves, retain_graph=True, materialize_grads=True))
        slopes = {
            name: replace(law, keep=next(found), both=None if law.both is None else next(found))
            for name, law in self.leaves.items()
        }
        return Control(self.sites, self.laws, weights, total.detach(), slopes)


def log_prob(site: Any) -> Tensor:
    """Return a site's weighted log-probability, without the checks that stop a recording."""
    return scale_and_mask(site["fn"].log_prob(site["value"]), site["scale"], site["mask"])


class Given(Messenger):
    """Give the masks these values. They stay latent."""

    def __init__(self, values: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.values = values

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in self.values:
            msg["value"] = self.values[msg["name"]]


class _Constants(Messenger):
    """Detach the parameters, so that only what depends on a mask needs a gradient."""

    def _pyro_post_param(self, msg: Any) -> None:
        msg["value"] = msg["value"].detach()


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
