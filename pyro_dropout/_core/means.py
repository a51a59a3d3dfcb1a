"""The fast path: running a model with each mask at its mean, and refusing code that cannot."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyro.distributions as dist
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import effectful
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from pyro_dropout._core.masks import JointMask, MaskLaw, bernoulli_probs, mask_distribution
from pyro_dropout._core.moments import Moments
from pyro_dropout._core.notices import warn


@effectful(type="carries_variance")
def carries_variance() -> bool:
    """Whether layers pass variance on: always, except in the mean-mask prediction (eq. 1)."""
    return True


@effectful(type="law_behind")
def law_behind(site: str) -> MaskLaw | None:
    """Return the law whose mean a mask now holds, if that has dependent elements."""
    return None


class DropVariance(Messenger):
    """Make layers compute with their mean weights alone."""

    def _pyro_carries_variance(self, msg: Any) -> None:
        msg["value"], msg["done"] = False, True


class JointLaws(Messenger):
    """Answer `law_behind`."""

    def __init__(self, laws: Mapping[str, MaskLaw]) -> None:
        super().__init__()
        self.laws = {name: law for name, law in laws.items() if law.pairs is not None}

    def _pyro_law_behind(self, msg: Any) -> None:
        msg["value"], msg["done"] = self.laws.get(*msg["args"]), True


class MeanMasks(Messenger):
    """Make a guide's masks yield their mean in place of a draw, and E[log q] for log q."""

    def _pyro_sample(self, msg: Any) -> None:
        fn = msg["fn"]
        if msg["is_observed"]:
            return
        if isinstance(fn, JointMask):
            mean, msg["infer"]["law"] = fn.mean, fn.law
            msg["fn"] = dist.Delta(mean, -fn.law.entropy().expand(fn.batch_shape), fn.event_dim)
        elif (probs := bernoulli_probs(fn)) is not None:
            mean, msg["fn"] = probs, mask_distribution(probs, len(fn.event_shape))
        else:
            return
        msg["value"], msg["done"], msg["infer"]["is_mean"] = mean, True, True


class _RequireVariance(Messenger):
    """Refuse a mask whose model would take its mean for a draw."""

    def __init__(self, means: Mapping[str, Any]) -> None:
        super().__init__()
        self.means = means

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in self.means and not msg["infer"].get("accepts_mean"):
            raise ValueError(
                f"The mask {msg['name']!r} was not built for the fast path, which would silently "
                "drop its variance. Build the model from MaskedLinear and a likelihood, or sample "
                "the mask: TraceGraph_ELBO, fit(method='score'), predict(method='sample')."
            )


def trace_with_means(model: Any, guide: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Run the guide, and then the model with each mask at its mean. Return both traces."""
    guide_trace: Any = poutine.trace(MeanMasks()(guide)).get_trace(*args, **kwargs)
    sites = guide_trace.iter_stochastic_nodes()
    means = {name: site["infer"] for name, site in sites if site["infer"].get("is_mean")}
    if carries_variance():
        model = _RequireVariance(means)(model)  # Inside replay, which overwrites `infer`.
    if laws := {name: infer["law"] for name, infer in means.items() if "law" in infer}:
        model = JointLaws(laws)(model)
    trace = poutine.trace(poutine.replay(model, trace=guide_trace)).get_trace(*args, **kwargs)
    for name in means.keys() - trace.nodes.keys():
        raise ValueError(
            f"The guide draws the Bernoulli site {name!r}, which is no mask of the model. The fast "
            "path would put it at its mean, and give a wrong bound. Use TraceGraph_ELBO, or "
            "fit(method='score')."
        )
    return trace, guide_trace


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
