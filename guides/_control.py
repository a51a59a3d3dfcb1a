"""The control variate that makes the score-function gradient usable.

With the cost c(z) = log p(y, z) - log q(z), and any h that does not change with the draw::

    grad F = E[(c(z) - h(z)) grad log q(z)] + grad E_q[h(z)]

Here h is -log q(z) plus the tangent to the model's side of the bound at the masks' means, whose
mean under q is known. A poor h adds noise and never bias. Maeda's eq. 7 is the case in which the
tangent holds the masks' prior alone, so that just the KL term is exact.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from pyro_dropout._core.masks import MaskLaw, MaskSite, is_data
from pyro_dropout._core.means import JointLaws

Laws = Mapping[str, MaskLaw]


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
