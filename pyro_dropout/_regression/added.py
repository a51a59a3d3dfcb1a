"""What a row gets beside its terms: an offset, random effects, doubt and a noise of its own."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._gaussian.clusters import Random, row_variance
from pyro_dropout.likelihoods._observation import Observation


@dataclass(frozen=True)
class Added:
    """By row and predictor: a shift, the variance of what is new, and a factor on the noise.

    The shift holds the mean of any `random` effects, and `z` says which belong to each row.
    A `likelihood` takes the place of the member's. `given` is what it takes for each row.
    """

    mean: Tensor
    var: Tensor
    scale: Tensor | None = None
    random: Random | None = None
    z: Any = None
    likelihood: Any = None
    given: tuple[Tensor, ...] = ()

    def __getitem__(self, rows: slice) -> Self:
        parts = {name: getattr(self, name) for name in ("mean", "var", "scale", "z")}
        parts = {name: part[rows] for name, part in parts.items() if part is not None}
        return replace(self, given=tuple(own[rows] for own in self.given), **parts)

    def lean(self) -> Tensor | None:
        """Return how each row's shift moves with the weights, for `Sampled.predictor`."""
        if self.random is None or self.random.lean is None:
            return None
        return self.mean.new_tensor(np.stack([self.z @ own for own in self.random.lean]))

    def with_doubt(self) -> Self:
        """Add the known clusters' own variance, for rows whose effects are not drawn."""
        if self.random is None:
            return self
        known = np.column_stack(
            [row_variance(self.z, own) for own in zip(*self.random.doubt, strict=True)]
        )
        return replace(self, var=self.var + self.var.new_tensor(known))

    def widen(self, fn: Observation) -> Observation:
        f = fn.f + Moments(torch.zeros_like(self.var), self.var) if self.var.any() else fn.f
        noise = fn.noise if self.scale is None else (fn.noise[0] * self.scale, *fn.noise[1:])
        return Observation(self.likelihood or fn.likelihood, f, (*noise, *self.given))


Offset = Tensor | Added | None
