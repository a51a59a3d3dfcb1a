"""Running a model with each mask at its mean, as the fast path does."""

from collections.abc import Mapping
from typing import Any

import pyro.distributions as dist
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import effectful

from pyro_dropout._core.laws import JointMask, MaskLaw, mask_distribution
from pyro_dropout._core.masks import bernoulli_probs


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
