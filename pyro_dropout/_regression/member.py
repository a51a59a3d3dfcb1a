"""One fit within an average."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from pyro.infer import Predictive
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.protocols import prepared
from pyro_dropout._data.design import Design
from pyro_dropout._models.glm import GLM
from pyro_dropout._regression.added import Added, Offset
from pyro_dropout._regression.components import Components
from pyro_dropout._variational.posterior import Posterior, outcome_sites
from pyro_dropout._variational.sampling.sampled import Sampled
from pyro_dropout.likelihoods._observation import Observation

#: Draws of masks and weights behind the predictions of a model with no Gaussian predictor.
PREDICTION_DRAWS = 200

_WEIGHTS_PER_PASS = 10_000_000


@dataclass
class Member:
    """A posterior that alone holds its model, with its weight in the average.

    `kind` is "sparse" for a fit under the user's masks, "dense" for one that keeps everything,
    "dropout" for classic dropout, and "network". `sampled` predicts in the guide's place. The
    model does without the last `padding` columns.
    """

    posterior: Posterior
    kind: str = "sparse"
    weight: float = 1.0
    components: Components | None = None
    sampled: Sampled | None = None
    padding: int = 0

    @property
    def model(self) -> Any:
        return self.posterior.model

    @property
    def is_linear(self) -> bool:
        return isinstance(self.model, GLM)

    def inputs(self, x: Design) -> Design:
        """Return what the model takes for these standardised rows."""
        x = x.leading(x.shape[1] - self.padding) if self.padding else x
        return x if self.components is None else self.components.apply(x)

    def observation(self, x: Design, offset: Offset) -> Any:
        """Return the distribution of y; for a network, with draws on a first axis."""
        posterior = self.posterior
        if self.sampled is not None:
            is_joint, lean = self.model._has_covariance, None
            if isinstance(offset, Added):
                lean, offset = offset.lean(), offset.with_doubt()
            return self.at(self.sampled.predictor(x, covariance=is_joint, lean=lean), offset)
        if isinstance(offset, Added):
            return offset.widen(self.observation(x, offset.mean))
        args, kwargs = prepared(self.model, (self.inputs(x),), {"offset": offset})
        with posterior.replay():
            if self.is_linear:
                return next(outcome_sites(posterior, args, kwargs))["fn"]
            n_weights = sum(layer.weight.numel() for layer in self.model.layers)
            size, means = max(1, _WEIGHTS_PER_PASS // n_weights), []
            for done in range(0, PREDICTION_DRAWS, size):
                count = min(size, PREDICTION_DRAWS - done)
                draws = Predictive(
                    self.model, guide=posterior.guide, num_samples=count, parallel=True
                )
                fn: Any = draws.get_vectorized_trace(*args, **kwargs).nodes["y"]["fn"]
                means.append(fn.f.mean.reshape(-1, *fn.f.mean.shape[-2:]))
            return fn.at(Moments(torch.cat(means)))

    def at(self, f: Moments, offset: Offset) -> Observation:
        """Return the distribution of y at a predictor, with the sampled noise if there is any."""
        if isinstance(offset, Added):
            return offset.widen(self.at(f, offset.mean))
        likelihood = self.model.likelihood
        with self.posterior.replay():
            noise = likelihood.noise()
        if self.sampled is not None and (self.sampled.noise != 1).any():
            noise = (noise[0] * noise[0].new_tensor(self.sampled.noise),)
        if offset is not None:
            f = likelihood.shift(f, offset.reshape(len(offset), -1))
        return Observation(likelihood, f, noise)

    def refrozen(self, likelihood: Any = None) -> Self:
        """Return the member after a change to its model, or with this likelihood's parameters."""
        if likelihood is not None:
            self.model.likelihood.load_state_dict(likelihood.state_dict())
        old = self.posterior
        record: Any = {"losses": old.losses, "elbo": old.elbo, "converged": old.converged}
        return replace(self, posterior=Posterior(old.model, old.guide, **record))

    def to_columns(self, weights: Tensor) -> Tensor:
        """Turn a linear model's weights, ``(..., n_in, k)``, into those of the table's columns."""
        weights = weights if self.components is None else self.components.to_columns(weights)
        return torch.nn.functional.pad(weights, (0, 0, 0, self.padding))

    @torch.no_grad()
    def coefficients(self) -> tuple[Tensor, Tensor]:
        """Return a linear model's mean weights ``(p, k)`` and its intercepts ``(k,)``."""
        layer = self.model.linear
        if self.sampled is not None:
            mean = layer.weight.new_tensor(self.sampled.mean)
            return mean[:-1], mean[-1]
        mean = layer.mask_per_input(self.posterior.keep_prob()["z"]) * layer.weight
        bias = mean.new_zeros(layer.n_out) if layer.bias is None else layer.bias.detach()
        return self.to_columns(mean), bias
