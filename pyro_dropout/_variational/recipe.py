"""How a network is trained: a fixed number of Adam's steps, while the KL terms ramp in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from pyro_dropout._core.notices import warn
from pyro_dropout._variational.adam import Adam
from pyro_dropout._variational.posterior import Posterior


@dataclass(frozen=True)
class Recipe:
    """With the KL terms at full weight before `warmup` steps, units die before they learn."""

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
