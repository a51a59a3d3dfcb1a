"""The bound F (Maeda, eq. 2) on the fast path, and the weights on its terms."""

from collections.abc import Callable
from typing import Any

import torch
from pyro import poutine
from pyro.infer import ELBO
from pyro.infer.util import is_validation_enabled
from pyro.poutine.scale_messenger import ScaleMessenger
from pyro.poutine.util import prune_subsample_sites
from pyro.util import check_model_guide_match, check_site_shape, warn_if_nan
from torch import Tensor

from pyro_dropout._core.masks import is_data
from pyro_dropout._core.means import Outputs, check_factorised, trace_with_means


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

    _is_checked = False

    def _get_trace(self, model: Any, guide: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        if self._is_checked or not is_validation_enabled():
            model_trace, guide_trace = trace_with_means(model, guide, args, kwargs)
        else:
            with Outputs() as outputs:
                model_trace, guide_trace = trace_with_means(model, guide, args, kwargs)
            outputs.check(model_trace)
            check_factorised(guide_trace)
            self._is_checked = torch.is_grad_enabled()  # Both checks read autograd's graph.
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


class ScalePrior(ScaleMessenger):
    """Weigh every term of the bound but the data's: eq. 7's delta * T, or a warm-up."""

    def __init__(self, scale: Tensor | float, early: tuple[str, ...] = ()) -> None:
        super().__init__(1.0)  # It would refuse a weight of zero.
        self.scale, self.early = scale, early

    def _process_message(self, msg: Any) -> None:
        if msg["type"] == "sample" and not is_data(msg):
            is_early = msg["name"] in self.early
            msg["scale"] = msg["scale"] * (self.scale ** (1 / 3) if is_early else self.scale)


def without_hyperpriors(model: Callable[..., Any]) -> Callable[..., Any]:
    """Hide the terms that steer the optimiser but are no part of the bound."""
    return poutine.block(model, hide_fn=lambda msg: bool((msg["infer"] or {}).get("hyperprior")))
