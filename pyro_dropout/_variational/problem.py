"""A model, a guide and their data, seen as a loss over parameters."""

import math
from functools import cached_property
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer import Trace_ELBO, TraceGraph_ELBO
from pyro.util import check_model_guide_match
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from pyro_dropout._core.masks import is_data, is_drawn
from pyro_dropout._core.means import Outputs, check_factorised, trace_with_means
from pyro_dropout._core.notices import warn
from pyro_dropout._core.params import flatten, load, reset_parameters
from pyro_dropout._core.protocols import (
    Call,
    Curvature,
    DeclaresMasks,
    HasCurvature,
    Initializes,
    Prepares,
)
from pyro_dropout._core.runtime import isolated
from pyro_dropout._models.glm import GLM
from pyro_dropout._models.var import VAR
from pyro_dropout._variational.elbo import FastELBO, ScalePrior, without_hyperpriors
from pyro_dropout._variational.recording import Recorded, is_intercepted
from pyro_dropout._variational.rows import Rows, tensors_of
from pyro_dropout._variational.score import can_score, score_loss, uniforms
from pyro_dropout._variational.user_code import is_ours, warn_of_untrained, with_plain_arguments
from pyro_dropout.guides import MaskGuide

#: Draws behind the reported bound, where it is random.
BOUND_DRAWS = 64

#: An output that varies less than this between rows, in standardised units or logits, is constant.
FLAT = 0.02


class Problem:
    """Runs the pair once, to find the parameters and the data sites and to meet any error early."""

    #: The sites whose weight rises early in a warm-up.
    early: tuple[str, ...] = ()

    def __init__(
        self, model: Any, guide: Any, rows: Rows, method: str, num_particles: int | None = None
    ) -> None:
        self.model, self.guide, self.rows, self.method = model, guide, rows, method
        self.pair = model, with_plain_arguments(model, guide)
        self.example = next(rows.parts())[1]
        with Outputs() as outputs:
            model_trace, guide_trace = self._trace()
        if not (ours := is_ours(model) and is_ours(guide)):
            outputs.check(model_trace)
            check_factorised(guide_trace)
        sites = [*guide_trace.nodes.values(), *model_trace.nodes.values()]
        self.outcomes = [site["name"] for site in sites if is_data(site)]
        if not self.outcomes:
            raise ValueError("The model observes nothing in this call: pass y as well as x.")
        check_model_guide_match(model_trace, guide_trace)
        self.params, self.rates = _leaves(sites), _leaves(guide_trace.nodes.values())
        self._frozen = _leaves(sites, trained=False)
        if not self.params:
            raise ValueError("Neither the model nor the guide has a pyro.param to fit.")
        warn_of_untrained(model, self.params)
        self.is_random = method == "score" or outputs.were_drawn or any(map(is_drawn, sites))
        num_particles = num_particles or (16 if method == "score" else 1)
        options: dict[str, Any] = {"num_particles": num_particles}
        if isinstance(model, DeclaresMasks):
            options.update(vectorize_particles=num_particles > 1, max_plate_nesting=1)
        self.elbo = FastELBO(**options) if method == "fast" else TraceGraph_ELBO(**options)
        with pyro.validation_enabled(True):  # The loop then turns Pyro's checks off.
            if not isinstance(model, Prepares) and not math.isfinite(self.loss(*self.example)):
                raise ValueError(
                    "The loss is not finite at the start: look for NaN or infinite data."
                )
        own_score = method == "score" and can_score(model, guide, model_trace)
        self._draws = num_particles if own_score else 0
        # A recording cannot see a user's Python state, such as a counter.
        is_plain = ours and not is_intercepted(model, guide)
        self._record = is_plain and (own_score or not self.is_random)
        self._programs: dict[str, Recorded] = {}

    def restart(self) -> None:
        """Put the parameters where a fit starts, but for those that the user has frozen."""
        kept = [p.clone() for p in self._frozen]
        reset_parameters(self.model)
        reset_parameters(self.guide)
        if isinstance(self.model, Initializes):
            self.model.initialize(*self.rows.call[0], **self.rows.call[1])
        for p, value in zip(self._frozen, kept, strict=True):
            p.copy_(value)

    def synchronise(self) -> None:
        """Give every worker the first one's parameters."""
        if self.rows.workers.size > 1:
            load(self.rows.workers.first(flatten(self.params)), self.params)

    def evaluate(
        self, batch: tuple[float, Call] | None = None, prior_weight: float = 1.0
    ) -> tuple[float, list[Tensor]]:
        """Return the loss on one minibatch, or on all rows, and its gradients, read-only."""
        if not self.rows.is_split or (batch is not None and self.rows.workers.size == 1):
            loss, *gradients = self._evaluate(batch[1] if batch else self.example, prior_weight)
            return float(loss), gradients
        # One vector, so that the workers exchange one message.
        sizes = [1, *(p.numel() for p in self.params)]
        total = self.params[0].new_zeros(sum(sizes), dtype=torch.float64)
        for share, call in self.rows.parts() if batch is None else [batch]:
            total.add_(flatten(self._evaluate(call, prior_weight)), alpha=share)
        loss, *gradients = self.rows.workers.sum(total).split(sizes)
        pairs = zip(gradients, self.params, strict=True)
        return float(loss), [gradient.view_as(p).to(p) for gradient, p in pairs]

    def loss(self, args: Any, kwargs: Any) -> float:
        """Return the loss on some rows, without its gradient."""
        with torch.no_grad():
            return self.elbo.loss(*self.pair, *args, **kwargs)

    def _evaluate(self, call: Call, prior_weight: float) -> list[Tensor]:
        noise = uniforms(self.guide.masks, self._draws) if self._draws else {}
        data = tensors_of(call) if self.rows.is_split else []
        if data is None or not self._record:
            return [term.detach() for term in self._differentiate(call, prior_weight, noise)]
        # A recording takes what changes from step to step as its arguments.
        weights = [] if prior_weight == 1 else [self.params[0].new_tensor(prior_weight)]
        name = "weighted loss" if weights else "loss"
        if name not in self._programs:
            self._programs[name] = Recorded(self._differentiate_current, self.params, enabled=True)
        self._current = call, weights[0] if weights else 1.0, noise
        return self._programs[name](*weights, *noise.values(), *data)

    def _differentiate_current(self, *_: Tensor) -> list[Tensor]:
        return self._differentiate(*self._current)

    def _differentiate(
        self, call: Call, prior_weight: Tensor | float, noise: dict[str, Tensor]
    ) -> list[Tensor]:
        """Run the guide and the model. Return the loss, followed by its gradients."""
        (args, kwargs), pair = call, self.pair
        if isinstance(prior_weight, Tensor) or prior_weight != 1:
            pair = ScalePrior(prior_weight, self.early)(pair[0]), ScalePrior(prior_weight)(pair[1])
        if noise:
            loss = score_loss(pair[0], self.guide, call, noise, prior_weight)
        elif isinstance(self.elbo, FastELBO):
            loss = self.elbo.differentiable_loss(*pair, *args, **kwargs)
        else:
            _take_gradients(self.params)
            value = self.elbo.loss_and_grads(*pair, *args, **kwargs)
            gradients = _take_gradients(self.params)
            return [gradients[0].new_tensor(value, dtype=torch.float64), *gradients]
        return [loss, *torch.autograd.grad(loss, self.params, materialize_grads=True)]

    def curvature(self) -> Tensor:
        """Return the diagonal curvature, flattened; 1 where it is unknown."""
        return self._curvature()[0]

    @cached_property
    def _curvature(self) -> Recorded:
        of_model = None
        if isinstance(self.model, HasCurvature) and isinstance(self.guide, MaskGuide):
            of_model = self.model.curvature(*self.rows.call[0], **self.rows.call[1])

        @torch.no_grad()
        def diagonal() -> list[Tensor]:
            known: Curvature = {}
            if of_model is not None:
                known = {**of_model(self.guide.keep_prob()), **self.guide.curvature()}
            parts = (
                torch.as_tensor(known.get(p, 1.0), device=p.device).float().expand(p.shape)
                for p in self.params
            )
            return [flatten(list(parts))]

        return Recorded(diagonal, self.params, enabled=self._record)

    def results(self) -> tuple[float, dict[str, Tensor]]:
        """Return F on all rows, and the current value of every ``pyro.param``."""
        options: dict[str, Any] = {"num_particles": BOUND_DRAWS if self.is_random else 1}
        if self._draws > 1:  # As many at a time as in a step.
            options.update(num_particles=self._draws, vectorize_particles=True, max_plate_nesting=1)
        rounds = -(-BOUND_DRAWS // self._draws) if self._draws > 1 else 1
        elbo = FastELBO(**options) if self.method == "fast" else Trace_ELBO(**options)
        model = without_hyperpriors(self.model)
        with torch.no_grad(), poutine.trace(param_only=True) as seen:
            bound = -sum(
                share / rounds * elbo.loss(model, self.pair[1], *args, **kwargs)
                for share, (args, kwargs) in self.rows.parts()
                for _ in range(rounds)
            )
        bound = float(self.rows.workers.sum(self.params[0].new_tensor(bound, dtype=torch.float64)))
        sites: Any = seen.trace.nodes
        return bound, {name: site["value"] for name, site in sites.items()}

    def warn_if_collapsed(self) -> None:
        """Warn of a network whose last layer gives the same for every row."""
        if isinstance(self.model, (GLM, VAR)):  # A VAR's network only adds to its linear part.
            return
        with isolated(0), torch.no_grad(), Outputs() as outputs:
            self._trace()
        if outputs.last_hidden is None:
            return
        f = outputs.by_site[outputs.last_hidden].mean
        if f.shape[-2] > 1 and f.std(-2).max() < FLAT:
            warn(
                f"The network collapsed: its layer {outputs.last_hidden!r} gives the same for "
                "every row, so the keep probabilities say nothing. If the inputs do matter, "
                "standardise x and y, raise warmup, or start the units at init_keep_prob=0.95.",
                ConvergenceWarning,
            )

    def release(self) -> None:
        """Break the cycles through the recordings, so that the data are freed without delay."""
        self._programs.clear()
        vars(self).pop("_curvature", None)

    def _trace(self) -> tuple[Any, Any]:
        args, kwargs = self.example
        if self.method == "fast":
            return trace_with_means(*self.pair, args, kwargs)
        guide_trace = poutine.trace(self.pair[1]).get_trace(*args, **kwargs)
        model = poutine.replay(self.model, trace=guide_trace)
        return poutine.trace(model).get_trace(*args, **kwargs), guide_trace


def _take_gradients(params: list[Tensor]) -> list[Tensor]:
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in params]
    for p in params:
        p.grad = None
    return gradients


def _leaves(sites: Any, *, trained: bool = True) -> list[Tensor]:
    """Return the distinct unconstrained tensors behind the param sites, in a fixed order."""
    leaves = (site["value"].unconstrained() for site in sites if site["type"] == "param")
    return [p for p in dict.fromkeys(leaves) if p.requires_grad == trained]
