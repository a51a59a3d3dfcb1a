"""The score-function gradient (Maeda, eq. 7) for the library's own models.

Their only latents are global masks, so nothing is gained by tracking which cost depends on which,
as ``TraceGraph_ELBO`` does at a price in every operation. And as a plain function of uniform
numbers, with no running baseline, a step can be recorded.
"""

from collections.abc import Mapping
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from pyro_dropout._core.masks import Mask, MaskSite, MeanMasks, bernoulli_probs
from pyro_dropout._core.protocols import Call, DeclaresMasks


def can_score(model: Any, guide: Any, count: int) -> bool:
    """With one draw, or with no baseline as in the paper, Pyro's own estimator serves."""
    if count < 2 or not isinstance(model, DeclaresMasks) or not guide.baseline:
        return False
    return guide.masks.keys() == {site.name for site in model.mask_sites()}


def uniforms(sites: Mapping[str, MaskSite], count: int) -> dict[str, Tensor]:
    """Return the numbers behind `count` draws of each mask."""
    return {
        name: torch.rand(count, *site.shape, dtype=site.dtype, device=site.device)
        for name, site in sites.items()
    }


def score_loss(model: Any, guide: Any, call: Call, noise: Mapping[str, Tensor]) -> Tensor:
    """Return an estimate of -F whose gradient is unbiased, from two or more draws.

    The KL term is exact, and each draw's baseline is the mean of the others.
    """
    args, kwargs = call
    guide_sites: Any = poutine.trace(MeanMasks()(guide)).get_trace(*args, **kwargs).nodes
    keep = {name: guide_sites[name]["value"] for name in noise}
    draws = {name: (noise[name] < keep[name]).to(keep[name].dtype) for name in noise}
    count = len(next(iter(draws.values())))
    with poutine.trace() as tracer, _Given(draws), pyro.plate("_draws", count, dim=-2):
        model(*args, **kwargs)
    gain, score, divergence = next(iter(keep.values())).new_zeros(3, 1)
    site: Any
    for name, site in prune_subsample_sites(tracer.trace).nodes.items():
        if name in keep:
            q, prior = keep[name], bernoulli_probs(site["fn"])
            assert prior is not None
            terms = Mask(q).log_prob(q) - Mask(prior[0, 0]).log_prob(q)
            divergence = divergence + site["scale"] * terms.sum()
            score = score + Mask(q).log_prob(draws[name]).reshape(count, -1).sum(1)
        elif site["type"] == "sample":
            gain = gain + site["scale"] * site["fn"].log_prob(site["value"]).sum(-1)
    advantage = (gain - gain.mean()).detach() * (count / (count - 1))
    return (divergence - gain - advantage * (score - score.detach())).mean()


class _Given(Messenger):
    """Give the masks these values, shaped as vectorised particles are."""

    def __init__(self, draws: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.draws = draws

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in self.draws:
            msg["value"] = self.draws[msg["name"]].unsqueeze(1)
