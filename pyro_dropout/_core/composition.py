"""Checks on how a user's code treats the moments that layers and guides give it."""

from collections.abc import Iterable
from typing import Any

from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import effectful
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.notices import warn


@effectful(type="layer_output")
def layer_output(site: str, output: Moments, hidden: bool) -> Moments:
    """Show a layer's output to `Outputs`. `hidden`: whether it read another layer's."""
    return output


class Outputs(Messenger):
    """Collects the layers' outputs, and notes whether `Moments.rsample` drew any numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.by_site: dict[str, Moments] = {}
        self.last_hidden: str | None = None
        self.were_drawn = False

    def _pyro_layer_output(self, msg: Any) -> None:
        site, self.by_site[site], hidden = msg["args"]
        self.last_hidden = site if hidden else None

    def _pyro_output_noise(self, msg: Any) -> None:
        self.were_drawn = True

    def check(self, trace: Any) -> None:
        """Warn of a layer whose mean reaches the log-probability while its variance does not."""
        spreads = {site: f for site, f in self.by_site.items() if f.var is not None}
        used = _history(_log_probs(trace).values() if spreads else ())
        for site, f in spreads.items():
            if f.mean.grad_fn in used and f.var is not None and f.var.grad_fn not in {None, *used}:
                warn(
                    f"The model uses the mean of the layer {site!r} but drops its variance, so the "
                    "keep probabilities and the weights will be wrong. In place of layer(x).mean "
                    "use layer(x).rsample(), or pass the whole output to a likelihood."
                )


def check_factorised(guide_trace: Any) -> None:
    """Refuse a guide in which some site depends on a mask that now holds its mean."""
    sites, log_probs = guide_trace.nodes, _log_probs(guide_trace)
    means = {name: s["value"].grad_fn for name, s in sites.items() if _is_mean(s)}
    for name, log_prob in log_probs.items():
        used = _history([log_prob])
        for mask in (mask for mask, node in means.items() if mask != name and node in used):
            raise ValueError(
                f"In the guide, {name!r} depends on the mask {mask!r}. The fast path would put "
                "that at its mean, and give a wrong bound. Use TraceGraph_ELBO, or "
                "fit(method='score')."
            )


def _is_mean(site: Any) -> bool:
    return site["type"] == "sample" and bool(site["infer"].get("is_mean"))


def _log_probs(trace: Any) -> dict[str, Tensor]:
    sites: Any = prune_subsample_sites(trace).nodes
    return {
        name: s["fn"].log_prob(s["value"]) for name, s in sites.items() if s["type"] == "sample"
    }


def _history(tensors: Iterable[Tensor]) -> set[Any]:
    """Return the nodes of autograd's graph that lead to these tensors."""
    seen: set[Any] = set()
    waiting: list[Any] = [tensor.grad_fn for tensor in tensors]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return seen
