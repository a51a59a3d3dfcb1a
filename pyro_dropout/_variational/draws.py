"""Joint draws of masks, weights and outcomes, through ``Predictive``."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer import Predictive
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

#: The number of cells in the largest site of one vectorised pass; it bounds the memory.
CELLS_PER_PASS = 1_000_000


@dataclass(frozen=True)
class Draws:
    """Tensors or arrays by site, with the draws on the first axis of all but `observed`."""

    latent: dict[str, Any]
    predicted: dict[str, Any]
    log_likelihood: dict[str, Any] = field(default_factory=dict)
    observed: dict[str, Any] = field(default_factory=dict)
    mean: dict[str, Any] = field(default_factory=dict)


class _Outcomes(Messenger):
    """Draw the outcomes even where they are given, and note each one's distribution and data."""

    def __init__(self, names: Collection[str], prior: bool) -> None:
        super().__init__()
        self.names, self.prior = names, prior
        self.data: dict[str, Tensor] = {}
        self.sites: dict[str, Any] = {}

    def _pyro_sample(self, msg: Any) -> None:
        if self.prior and "prior" in msg["infer"]:
            msg["fn"] = msg["infer"]["prior"]
        if msg["name"] in self.names:
            self.sites[msg["name"]] = msg
            if msg["is_observed"]:
                self.data[msg["name"]] = msg["value"]
            msg["value"], msg["is_observed"], msg["done"] = None, False, False


class AllRows(Messenger):
    """Refuse a plate that picks rows at random: no handler can turn that off."""

    def _pyro_sample(self, msg: Any) -> None:
        if not site_is_subsample(msg) or msg["value"] is not None:
            return
        if msg["fn"].subsample_size is not None and msg["fn"].subsample_size < msg["fn"].size:
            raise ValueError(
                f"The plate {msg['name']!r} subsamples, so each draw would predict other rows. "
                "Make its subsample_size an argument of the model, and give that only to fit."
            )


def outcome_mean(site: Any, num_samples: int = 1) -> Tensor:
    """Return E[y] at a site, or the classes' probabilities; failing a formula, a mean of draws."""
    fn = site["fn"]
    while isinstance(fn, (torch.distributions.Independent, pyro.distributions.MaskedDistribution)):
        fn = fn.base_dist
    if isinstance(fn, torch.distributions.Categorical):
        return fn.probs
    try:
        return site["fn"].mean
    except NotImplementedError:
        return site["fn"].sample((num_samples,)).mean(0)


def log_density(fn: Any, y: Tensor) -> Tensor:
    """Return log p(y): at a likelihood's site ``log_prob`` is weighted, and not a density."""
    return getattr(fn, "log_density", fn.log_prob)(y)


def draw_in_passes(
    model: Callable[..., Any],
    guide: Callable[..., Any] | None,
    outcomes: Collection[str],
    call: tuple[Any, Any],
    num_samples: int,
    vectorised: bool,
) -> Iterator[Draws]:
    """Draw from the posterior, or with ``guide=None`` from the prior, some draws at a time."""
    observed: dict[str, Tensor] = {}

    def recorded(*args: Any, **kwargs: Any) -> None:
        with AllRows(), _Outcomes(outcomes, prior=guide is None) as seen:
            model(*args, **kwargs)
        observed.update(seen.data)
        for name, site in seen.sites.items():
            pyro.deterministic(f"mean:{name}", outcome_mean(site))
        for name, y in seen.data.items():
            pyro.deterministic(f"log_likelihood:{name}", log_density(seen.sites[name]["fn"], y))

    args, kwargs = call
    trace: Any = poutine.trace(poutine.mask(recorded, mask=False)).get_trace(*args, **kwargs)
    shapes = {
        name: site["value"].shape
        for name, site in trace.nodes.items()
        if site["type"] == "sample"
        and not (site_is_subsample(site) or site["infer"].get("is_auxiliary"))
    }
    per_pass = max(1, CELLS_PER_PASS // max(shape.numel() for shape in shapes.values()))
    if guide is not None:
        guide = AllRows()(guide)
    for done in range(0, num_samples, per_pass):
        size = min(per_pass, num_samples - done)
        predictive = Predictive(
            recorded, guide=guide, num_samples=size, return_sites=list(shapes), parallel=vectorised
        )
        sites = predictive(*args, **kwargs)
        sites = {name: sites[name].reshape(size, *shape) for name, shape in shapes.items()}
        predicted, mean, log_likelihood = (
            {name: sites.pop(prefix + name) for name in outcomes if prefix + name in sites}
            for prefix in ("", "mean:", "log_likelihood:")
        )
        yield Draws(sites, predicted, log_likelihood, observed, mean)


def join(passes: Iterable[Draws]) -> Draws:
    parts = list(passes)
    groups = zip(*((p.latent, p.predicted, p.log_likelihood) for p in parts), strict=True)
    latent, predicted, log_likelihood = (
        {name: torch.cat([sites[name] for sites in group]) for name in group[0]} for group in groups
    )
    return Draws(latent, predicted, log_likelihood, parts[0].observed)
