"""Adam (Kingma & Ba 2015), and the recipe by which it trains a network."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from pyro_dropout._core.notices import warn
from pyro_dropout._core.params import flatten
from pyro_dropout._variational.posterior import Posterior

STEP_SIZE = 0.03

#: A short memory of squared gradients forgets the first steps, which are the largest.
BETAS = (0.9, 0.99)

#: Beyond this a keep probability rounds to 1 in single precision, and its gradient to 0 for good.
MAX_LOGIT = 15.0


def cosine(step: int, steps: int) -> float:
    return 0.5 + 0.5 * math.cos(math.pi * step / steps)


def tenfold(step: int, steps: int) -> float:
    return 0.1 ** (step / steps)


class Adam:
    """Steps one list of parameters as one vector.

    ``torch.optim`` takes several times as long over small tensors, and over a second to import.

    Parameters
    ----------
    step_size : float
    decay : function, optional
        From the number of steps taken to a factor on the step size.
    step_sizes : dict of Tensor to float, optional
        For the parameters that do not take `step_size`.
    logits : sequence of Tensor
        The parameters to hold within `MAX_LOGIT`.
    """

    def __init__(
        self,
        step_size: float = STEP_SIZE,
        decay: Callable[[int], float] | None = None,
        step_sizes: Mapping[Tensor, float] | None = None,
        logits: Sequence[Tensor] = (),
    ) -> None:
        self.step_size, self.decay, self.logits = step_size, decay, logits
        self.step_sizes = step_sizes or {}
        self.taken, self.factor = 0, 1.0
        self.mean = self.square = torch.zeros(())
        self.parts: list[Tensor] = []

    @torch.no_grad()
    def __call__(self, params: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
        if not self.parts:
            self._start(params)
        factor = self.factor * (self.decay(self.taken) if self.decay else 1)
        self.taken += 1
        (first, second), gradient = BETAS, flatten(gradients)
        self.mean.lerp_(gradient, 1 - first)
        self.square.lerp_(gradient.mul_(gradient), 1 - second)
        torch.div(self.mean, self.square.sqrt().add_(1e-8), out=self.update).mul_(self.sizes)
        unbias = math.sqrt(1 - second**self.taken) / (1 - first**self.taken)
        for p, part in zip(params, self.parts, strict=True):
            p.add_(part, alpha=-factor * unbias)
        for logits in self.logits if self.taken % 10 == 0 else ():
            logits.clamp_(-MAX_LOGIT, MAX_LOGIT)

    def _start(self, params: Sequence[Tensor]) -> None:
        sizes = [torch.full_like(p, self.step_sizes.get(p, self.step_size)) for p in params]
        self.sizes = flatten(sizes)
        self.update = torch.zeros_like(self.sizes)
        self.mean, self.square = (self.update + v.to(self.update) for v in (self.mean, self.square))
        parts = self.update.split([p.numel() for p in params])
        self.parts = [part.view(p.shape) for part, p in zip(parts, params, strict=True)]

    def get_state(self) -> tuple[Any, ...]:
        return self.taken, self.factor, self.mean, self.square

    def set_state(self, state: tuple[Any, ...]) -> None:
        self.taken, self.factor, self.mean, self.square = state


@dataclass(frozen=True)
class Recipe:
    """A fixed number of Adam's steps, while the KL terms ramp in.

    With those at full weight before `warmup` steps, units die before they learn.
    """

    steps: int
    warmup: int
    step_size: float
    decay: Callable[..., float]
    batch_size: int | None = None

    @property
    def is_long_enough(self) -> bool:
        """In fewer steps a keep probability cannot travel from its start to 0 or 1."""
        return self.steps >= 300

    def train(
        self,
        fit: Callable[..., Posterior],
        step_sizes: Mapping[Tensor, float] | None = None,
        logits: Sequence[Tensor] = (),
    ) -> Posterior:
        """Call `fit`, which holds the model, the guide and the data. See `Adam` for the rest."""
        adam = Adam(self.step_size, partial(self.decay, steps=self.steps), step_sizes, logits)
        options: dict[str, Any] = {"batch_size": self.batch_size, "warmup": self.warmup}
        posterior = fit(optim=adam, max_steps=self.steps, tol=0, **options)
        posterior.converged = self.is_long_enough  # It has no stopping rule.
        return posterior

    def warn_if_short(self) -> None:
        if not self.is_long_enough:
            warn(
                f"max_steps={self.steps} is too few for a network's keep probabilities to settle. "
                "Raise it to 1000 or more, or leave it at None.",
                ConvergenceWarning,
            )
