"""The score-function gradient as one loss, for models whose only latents are their masks.

It is the estimator that a guide hands to ``TraceGraph_ELBO``, with the same control variate. But
global masks gain nothing from tracking which cost depends on which, at a price in every operation.
And as a plain function of uniform numbers, a step can be recorded.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from pyro_dropout._core.masks import MaskSite
from pyro_dropout._core.protocols import Call, DeclaresMasks
from pyro_dropout.guides import MaskGuide
from pyro_dropout.guides._control import Given, Tangent, log_prob


def can_score(model: Any, guide: Any, trace: Any) -> bool:
    """`trace` is the model's. A guide that samples in a way of its own is left to Pyro."""
    if not isinstance(model, DeclaresMasks) or not isinstance(guide, MaskGuide):
        return False
    declared = {site.name for site in model.mask_sites()}
    latent = set(prune_subsample_sites(trace).stochastic_nodes)
    return type(guide).forward is MaskGuide.forward and guide.masks.keys() == declared == latent


def uniforms(sites: Mapping[str, MaskSite], count: int) -> dict[str, Tensor]:
    """Return the numbers behind `count` draws of each mask, shaped as Pyro's particles are."""
    batch = (count, 1) if count > 1 else ()
    return {
        name: torch.rand((*batch, *site.shape), dtype=site.dtype, device=site.device)
        for name, site in sites.items()
    }


def score_loss(
    model: Any, guide: MaskGuide, call: Call, noise: Mapping[str, Tensor], weight: Tensor | float
) -> Tensor:
    """Return an unbiased estimate of -F and of its gradient. `weight` is that of log q."""
    (args, kwargs), laws = call, guide._laws()
    draws = {name: law.draw(noise[name]) for name, law in laws.items()}
    log_q: Any = sum(law.flat(law.log_probs(draws[name])).sum(-1) for name, law in laws.items())
    count = log_q.numel()
    particles = pyro.plate("_draws", count, dim=-2) if count > 1 else nullcontext()
    with poutine.trace() as tracer, Given(draws), particles:
        model(*args, **kwargs)
    sites: Any = prune_subsample_sites(tracer.trace).nodes.values()
    terms = (log_prob(site) for site in sites if site["type"] == "sample")
    cost = sum(t.sum(-1, keepdim=True) if count > 1 else t.sum() for t in terms)
    cost = cost - weight * log_q.detach()

    tangent, weights = Tangent(guide.masks, laws), dict.fromkeys(laws, weight)
    if guide.baseline:
        known = tangent.terms(tangent.trace(model, args, kwargs))
    else:
        known = {name: term / count for name, term in tangent.priors(tracer.trace).items()}
    control = tangent.control(known, weights)
    missed = cost.detach() - control.at(draws)
    # The value, too, is steadier with h's known mean in place of its draws.
    bound = missed.mean() + control.mean()
    if guide.baseline and count > 1:  # What h misses on average is read off the other draws.
        missed = (missed - missed.mean()) * (count / (count - 1))
    surrogate = (cost + missed * log_q).mean()
    return -(bound + (surrogate - surrogate.detach()))
