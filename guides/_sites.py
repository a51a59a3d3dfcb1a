"""Finding the masks of a hand-written model in its trace."""

from collections.abc import Collection
from typing import Any

from pyro.poutine.util import site_is_subsample

from pyro_dropout._core.masks import MaskSite, bernoulli_probs


def find_masks(trace: Any) -> dict[str, MaskSite]:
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


def choose_masks(masks: dict[str, MaskSite], names: Collection[str] | None) -> dict[str, MaskSite]:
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
