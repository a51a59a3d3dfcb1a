"""One start of a network: build it, train it, and measure what it gained."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from pyro import poutine
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.runtime import isolated
from pyro_dropout._data.design import DenseDesign, Design, SharedDesign
from pyro_dropout._encoding.task import Task
from pyro_dropout._models.mlp import MLP, layer_sizes
from pyro_dropout._regression.member import Guided
from pyro_dropout._variational.adam import Recipe, cosine
from pyro_dropout._variational.posterior import Posterior
from pyro_dropout.guides import FixedGuide, FORGuide, MaskGuide, UORGuide
from pyro_dropout.likelihoods import Likelihood
from pyro_dropout.likelihoods._registry import fresh

STEP_SIZE, BATCH_SIZE = 0.04, 256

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
    gain: float

    def input_keep_prob(self) -> Tensor:
        return self.model.input_keep_prob(self.posterior.keep_prob())

    def spread(self, x: Design) -> float:
        """Return the standard deviation of the predictor over some of these rows."""
        f = Guided(self.posterior).observation(x.rows(slice(0, 500)), None).f
        return float(f.mean.mean(0).std(0, correction=0).max())


def recipe_for(n_rows: int, steps: int | None, batch_size: int | None) -> Recipe:
    """Fill in what the user left open: 2,000 steps, or up to 20,000 to make 30 passes."""
    if batch_size is None and n_rows > 1.5 * BATCH_SIZE:
        batch_size = BATCH_SIZE
    if steps is None:
        steps = min(max(30 * n_rows // (batch_size or n_rows), 2_000), 20_000)
    return Recipe(steps, steps // 2, STEP_SIZE, cosine, batch_size)


@dataclass(frozen=True)
class Architecture:
    """The estimators' arguments of the same names."""

    hidden_layer_sizes: Any
    activation: str
    prune: bool
    per_weight: bool


class Starts:
    """Fits networks of one architecture to one task, each from a seed of its own."""

    def __init__(self, task: Task, guide: str | Callable[..., Any], shape: Architecture) -> None:
        x = task.x.take(slice(None)) if isinstance(task.x, SharedDesign) else task.x
        if type(x) is DenseDesign:  # Steps this noisy gain nothing from double precision.
            task = replace(task, x=DenseDesign(x.values.float()))
        self.task, self.guide, self.shape, self.prune = task, guide, shape, bool(shape.prune)
        self.recipe = recipe_for(len(task.y), *map(task.options.get, ("max_steps", "batch_size")))
        #: Whether each input and unit has a rate of its own, and must pay for itself.
        self.selects = task.occam and guide in ("ensemble", "for")
        self.count = 0
        self.baseline = self._baseline()

    def fit(self, likelihood: Likelihood | str, input_start: float | Tensor) -> Fitted | None:
        """Train one network from these keep probabilities of its inputs; None if it diverges."""
        per_unit = self.prune or self.selects
        model = self._model(likelihood, UNIT_PRIOR[self.prune] if per_unit else None)
        return self._train(model, self._guide(model, input_start))

    def fit_empty(self) -> Fitted | None:
        """Train a network with every mask off, which leaves the intercepts and the noise."""
        model = self._model(self.task.likelihood)
        return self._train(model, FixedGuide(model, 0.0))

    def _train(self, model: MLP, guide: Any) -> Fitted | None:
        self.count += 1
        fit = partial(self.task.fit, model, guide, seed=self.task.seed + self.count)
        # A unit's inputs from another hidden layer all have one sign, so their steps add up.
        sizes = {inner.weight: STEP_SIZE * min(1, 25 / inner.n_in) for inner in model.layers[1:-1]}
        logits = list(guide.parameters()) if isinstance(guide, MaskGuide) else []
        try:
            posterior = self.recipe.train(fit, sizes, logits)
        except FloatingPointError:
            return None
        return Fitted(posterior, model, posterior.elbo - self.baseline)

    def _model(self, likelihood: Likelihood | str, unit_prior_keep: float | None = None) -> MLP:
        task = self.task
        return MLP(
            task.x.shape[1],
            self.shape.hidden_layer_sizes,
            fresh(likelihood, task.likelihood.n_outputs),
            task.occam,
            activation=self.shape.activation,
            per_weight=bool(self.shape.per_weight),
            groups=task.groups,
            prior_keep=self._per_mask(task.prior_keep),
            unit_prior_keep=unit_prior_keep,
        ).to(task.x.device)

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
        if values is None or not self.shape.per_weight or not torch.as_tensor(values).dim():
            return values
        return torch.as_tensor(values)[:, None].expand(
            -1, layer_sizes(self.shape.hidden_layer_sizes)[0]
        )

    @torch.no_grad()
    def _baseline(self) -> float:
        """Return the log-likelihood of a model that has only an intercept."""
        model = self._model(self.task.likelihood)
        with isolated(0):
            (x, y), rows = model.prepare(self.task.x, self.task.y, **self.task.per_row)
            assert y is not None
            f = Moments(model.initial_intercept(y, **rows).expand(len(x), -1))
            offset = rows.pop("offset")
            if offset is not None:
                f = model.likelihood.shift(f, offset.reshape(len(x), -1))
            trace = poutine.trace(model.likelihood).get_trace(f, y, **rows)
            return float(trace.log_prob_sum())
