"""The two estimators of the bound F (Maeda, eq. 2)."""

from collections.abc import Callable
from typing import Any

import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.infer import ELBO, TraceGraph_ELBO
from pyro.infer.util import is_validation_enabled
from pyro.ops.provenance import get_provenance
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import prune_subsample_sites
from pyro.util import check_model_guide_match, check_site_shape, warn_if_nan
from torch import Tensor

from pyro_dropout._core.masks import Mask, bernoulli_probs, is_data, trace_with_means


class FastELBO(ELBO):
    """The bound under the Gaussian approximation of fast dropout (Wang & Manning 2013).

    Each mask yields its mean, the layers carry the variance that a draw would have caused, and
    the likelihood integrates over it. No mask is sampled, so the gradient has no noise. Other
    latent sites must be reparameterised, and are sampled as under ``Trace_ELBO``.

    The value is exactly F for the Normal GLM. Elsewhere it approximates F, and can exceed the
    log evidence. It takes the arguments of Pyro's ``ELBO``.

    Examples
    --------
    >>> import torch
    >>> from pyro.infer import SVI
    >>> from pyro.optim import Adam
    >>> from pyro_dropout import GLM, FastELBO
    >>> from pyro_dropout.guides import FORGuide
    >>> x = torch.randn(100, 5)
    >>> model = GLM(5, "normal")
    >>> loss = SVI(model, FORGuide(model), Adam({"lr": 0.03}), FastELBO()).step(x, x[:, 0])
    """

    def _get_trace(self, model: Any, guide: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        model_trace, guide_trace = trace_with_means(model, guide, args, kwargs)
        if is_validation_enabled():
            check_model_guide_match(model_trace, guide_trace, self.max_plate_nesting)
        model_trace, guide_trace = map(prune_subsample_sites, (model_trace, guide_trace))
        site: Any
        for name, site in guide_trace.iter_stochastic_nodes():
            if not (site["infer"].get("is_mean") or site["fn"].has_rsample):
                raise ValueError(
                    f"FastELBO has no gradient for the discrete site {name!r}. "
                    "Use TraceGraph_ELBO, or fit(method='score')."
                )
        for trace in (model_trace, guide_trace):
            trace.compute_log_prob()
            if is_validation_enabled():
                for site in trace.nodes.values():
                    if site["type"] == "sample":
                        check_site_shape(site, self.max_plate_nesting)
        return model_trace, guide_trace

    def differentiable_loss(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> Tensor:
        """Return -F as a tensor."""
        traces = self._get_traces(model, guide, args, kwargs)
        loss = sum(q.log_prob_sum() - p.log_prob_sum() for p, q in traces) / self.num_particles
        if is_validation_enabled():
            warn_if_nan(loss, "loss")
        return loss

    def loss(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> float:
        """Return -F."""
        with torch.no_grad():
            return float(self.differentiable_loss(model, guide, *args, **kwargs))

    def loss_and_grads(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> float:
        """Return -F, and add its gradient to the parameters."""
        loss = self.differentiable_loss(model, guide, *args, **kwargs)
        if loss.requires_grad:
            loss.backward(retain_graph=self.retain_graph)
        return float(loss.detach())


class ScoreELBO(TraceGraph_ELBO):
    """``TraceGraph_ELBO`` with the masks' KL term computed, not sampled, as in Maeda's eq. 7."""

    def _get_trace(self, model: Any, guide: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        model_trace, guide_trace = super()._get_trace(model, guide, args, kwargs)
        for name, q in guide_trace.iter_stochastic_nodes():
            p = model_trace.nodes.get(name)
            keep, prior = bernoulli_probs(q["fn"]), p and bernoulli_probs(p["fn"])
            # A probability that depends on another discrete draw needs the sampled term.
            if keep is None or prior is None or get_provenance([keep, prior]):
                continue
            terms = Mask(keep).log_prob(keep) - Mask(prior).log_prob(keep)
            terms = terms.reshape(*q["log_prob"].shape, -1).sum(-1)
            for site in (p, q):
                # Zeros take the sampled term out of the score's cost, but keep the cost's shape.
                site["log_prob"] = site["log_prob"] * 0
                site["log_prob_sum"] = site["log_prob"].sum()
            p["log_prob_sum"] = (
                p["log_prob_sum"] - scale_and_mask(terms, q["scale"], q["mask"]).sum()
            )
        return model_trace, guide_trace


class ScalePrior(Messenger):
    """Weigh every term of the bound but the data's: eq. 7's delta * T, or a warm-up."""

    def __init__(self, scale: Tensor | float) -> None:
        super().__init__()
        self.scale = scale

    def _pyro_sample(self, msg: Any) -> None:
        if not is_data(msg):
            msg["scale"] = msg["scale"] * self.scale


def without_hyperpriors(model: Callable[..., Any]) -> Callable[..., Any]:
    """Hide the terms that steer the optimiser but are no part of the bound."""
    return poutine.block(model, hide_fn=lambda msg: bool((msg["infer"] or {}).get("hyperprior")))
