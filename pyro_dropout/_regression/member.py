"""One fit within an average: a guide's, or one of the engine's."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from pyro.infer import Predictive
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.protocols import prepared
from pyro_dropout._data.design import Design
from pyro_dropout._gaussian.ridge import Ridge
from pyro_dropout._gaussian.sampled import Sampled
from pyro_dropout._models.glm import GLM, has_covariance
from pyro_dropout._regression.added import Added, Offset
from pyro_dropout._variational.outcome import noise_of
from pyro_dropout._variational.posterior import Posterior, outcome_sites
from pyro_dropout.likelihoods._observation import Observation

#: Draws of masks and weights behind the predictions of a model with no Gaussian predictor.
PREDICTION_DRAWS = 200

_WEIGHTS_PER_PASS = 10_000_000


@dataclass
class Guided:
    """A variational posterior that alone holds its model, with its weight in the average.

    `is_dense` if it selects no columns. The model does without the last `padding` ones.
    """

    posterior: Posterior
    weight: float = 1.0
    is_dense: bool = False
    padding: int = 0

    @property
    def model(self) -> Any:
        return self.posterior.model

    @property
    def likelihood(self) -> Any:
        return self.model.likelihood

    @property
    def is_linear(self) -> bool:
        return isinstance(self.model, GLM)

    def inputs(self, x: Design) -> Design:
        """Return what the model takes for these standardised rows."""
        return x.leading(x.shape[1] - self.padding) if self.padding else x

    def observation(self, x: Design, offset: Offset) -> Any:
        """Return the distribution of y; for a network, with draws on a first axis."""
        posterior = self.posterior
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

    @property
    def noise(self) -> tuple[Tensor, ...]:
        with self.posterior.replay():
            return self.likelihood.noise()

    def to_columns(self, weights: Tensor) -> Tensor:
        """Turn a linear model's weights, ``(..., n_in, k)``, into those of the table's columns."""
        return torch.nn.functional.pad(weights, (0, 0, 0, self.padding))

    @torch.no_grad()
    def coefficients(self) -> tuple[Tensor, Tensor]:
        """Return a linear model's mean weights ``(p, k)`` and its intercepts ``(k,)``."""
        layer = self.model.linear
        mean = layer.mask_per_input(self.posterior.keep_prob()["z"]) * layer.weight
        bias = mean.new_zeros(layer.n_out) if layer.bias is None else layer.bias.detach()
        return self.to_columns(mean).cpu(), bias.cpu()


@dataclass
class Solved:
    """The engine's posterior over the weights, and a likelihood with the parameters for it.

    Predictions take the share `doubt` of the predictor's variance.
    """

    weights: Sampled | Ridge
    likelihood: Any
    weight: float = 1.0
    doubt: float = 1.0
    is_linear = True

    @property
    def is_dense(self) -> bool:
        return isinstance(self.weights, Ridge)

    @cached_property
    def noise(self) -> tuple[Tensor, ...]:
        noise = noise_of(self.likelihood)
        is_scaled = (self.weights.noise != 1).any()
        return (noise[0] * noise[0].new_tensor(self.weights.noise),) if is_scaled else noise

    def observation(self, x: Design, offset: Offset) -> Observation:
        lean = None
        if isinstance(offset, Added) and self.doubt and not self.is_dense:
            lean, offset = offset.lean(), offset.with_doubt()
        f = self.weights.predictor(x, covariance=has_covariance(self.likelihood), lean=lean)
        f = f if self.doubt == 1 else Moments(f.mean, self.doubt * f.variance())
        return observed(self, f, offset)

    def coefficients(self) -> tuple[Tensor, Tensor]:
        mean = torch.from_numpy(self.weights.mean)
        return mean[:-1], mean[-1]


Member = Guided | Solved


def observed(member: Member, f: Moments, offset: Offset) -> Observation:
    """Return a member's distribution of y at a predictor."""
    if isinstance(offset, Added):
        return offset.widen(observed(member, f, offset.mean))
    if offset is not None:
        f = member.likelihood.shift(f, offset.reshape(len(offset), -1))
    return Observation(member.likelihood, f, member.noise)
