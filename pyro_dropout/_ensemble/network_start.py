"""One start of a network: build it, train it, and measure what it gained."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from pyro import poutine
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.runtime import isolated
from pyro_dropout._data.design import DenseDesign, Design
from pyro_dropout._ensemble.member import Member
from pyro_dropout._ensemble.network_training import LEARNING_RATE, CosineAdam, Schedule
from pyro_dropout._ensemble.task import Task
from pyro_dropout._inference.posterior import Posterior
from pyro_dropout._models.mlp import MLP, layer_sizes
from pyro_dropout.guides import FixedGuide, FORGuide, MaskGuide, UORGuide

#: A hidden unit's keep probability at the start, and its prior; without and with pruning.
UNIT_START = {False: 0.95, True: 0.7}
UNIT_PRIOR = {False: 0.1, True: 1e-4}

#: The customary keep probabilities of standard dropout, for inputs and for hidden units.
STANDARD_DROPOUT = (0.8, 0.5)


@dataclass(frozen=True)
class Fitted:
    """A trained network, and by how many nats its bound beats a model with no inputs."""

    posterior: Posterior
    model: MLP
    likelihood: str
    gain: float

    def input_keep_prob(self) -> Tensor:
        return self.model.input_keep_prob(self.posterior.keep_prob())

    def spread(self, x: Design) -> float:
        """Return the standard deviation of the predictor over some of these rows."""
        f = Member(self.posterior, "network").observation(x.rows(slice(0, 500)), None).f
        return float(f.mean.mean(0).std(0, correction=0).max())


class Starts:
    """Fits networks of one architecture to one task, each from a seed of its own."""

    def __init__(
        self,
        task: Task,
        guide: str | Callable[..., Any],
        hidden_layer_sizes: Any,
        activation: str,
        prune: bool,
        per_weight: bool,
    ) -> None:
        if type(task.x) is DenseDesign:  # Steps this noisy gain nothing from double precision.
            task = replace(task, x=DenseDesign(task.x.values.float()))
        self.task, self.guide, self.prune = task, guide, prune
        self.sizes, self.activation, self.per_weight = hidden_layer_sizes, activation, per_weight
        steps, batch_size = map(task.options.get, ("max_steps", "batch_size"))
        self.schedule = Schedule.for_rows(len(task.y), steps, batch_size)
        #: Whether each input and unit has a rate of its own, and must pay for itself.
        self.selects = task.occam and guide in ("ensemble", "for")
        self.count = 0
        self.baseline = self._baseline()

    def fit(self, likelihood: str, input_start: float | Tensor) -> Fitted | None:
        """Train one network from these keep probabilities of its inputs; None if it diverges."""
        per_unit = self.prune or self.selects
        model = self._model(likelihood, UNIT_PRIOR[self.prune] if per_unit else None)
        return self._train(model, self._guide(model, input_start), likelihood)

    def fit_empty(self) -> Fitted | None:
        """Train a network with every mask off, which leaves the intercepts and the noise."""
        model = self._model(self.task.likelihood)
        return self._train(model, FixedGuide(model, 0.0), self.task.likelihood)

    def _train(self, model: MLP, guide: Any, likelihood: str) -> Fitted | None:
        task, schedule = self.task, self.schedule
        self.count += 1
        try:
            posterior = task.fit(
                model,
                guide,
                optim=CosineAdam(schedule.steps, _step_sizes(model), _logits(guide)),
                batch_size=schedule.batch_size,
                warmup=schedule.warmup,
                max_steps=schedule.steps,
                tol=0,
                seed=task.seed + self.count,
            )
        except FloatingPointError:
            return None
        posterior.converged = schedule.is_long_enough  # It has no stopping rule.
        return Fitted(posterior, model, likelihood, posterior.elbo - self.baseline)

    def _model(self, likelihood: str, unit_prior_keep: float | None = None) -> MLP:
        task = self.task
        return MLP(
            task.x.shape[1],
            self.sizes,
            likelihood,
            task.occam,
            activation=self.activation,
            n_outputs=task.n_outputs,
            per_weight=self.per_weight,
            groups=task.groups,
            prior_keep=self._per_mask(task.prior_keep),
            unit_prior_keep=unit_prior_keep,
        ).to(task.device)

    def _guide(self, model: MLP, input_start: float | Tensor) -> Any:
        def by_site(inputs: Any, units: float) -> dict[str, Any]:
            return {layer.name: units for layer in model.layers} | {"z": inputs}

        if callable(self.guide):
            return self.guide(model)
        if self.guide == "fixed":
            return FixedGuide(model, by_site(*STANDARD_DROPOUT))
        if self.guide == "uor":
            return UORGuide(model, per_site=True, init_keep_prob=UNIT_START[False])
        start = by_site(self._per_mask(input_start), UNIT_START[self.prune])
        return FORGuide(model, init_keep_prob=start)

    def _per_mask(self, values: Any) -> Any:
        """Give each of an input's weights the input's value, where they have masks of their own."""
        if values is None or not self.per_weight or not torch.as_tensor(values).dim():
            return values
        return torch.as_tensor(values)[:, None].expand(-1, layer_sizes(self.sizes)[0])

    @torch.no_grad()
    def _baseline(self) -> float:
        """Return the log-likelihood of a model that has only an intercept."""
        model = self._model(self.task.likelihood)
        with isolated(0):
            (x, y), rows = model.prepare(self.task.x, self.task.y, **self.task.per_row)
            assert y is not None
            weight, offset = rows["sample_weight"], rows["offset"]
            f = Moments(model.initial_intercept(y, weight, offset).expand(len(x), -1))
            if offset is not None:
                f = model.likelihood.shift(f, offset.reshape(len(x), -1))
            trace = poutine.trace(model.likelihood).get_trace(f, y, sample_weight=weight)
            return float(trace.log_prob_sum())


def _step_sizes(model: MLP) -> dict[Tensor, float]:
    """A unit's inputs from another hidden layer all have one sign, so their steps add up."""
    return {layer.weight: LEARNING_RATE * min(1, 25 / layer.n_in) for layer in model.layers[1:-1]}


def _logits(guide: Any) -> list[Tensor]:
    return list(guide.parameters()) if isinstance(guide, MaskGuide) else []
