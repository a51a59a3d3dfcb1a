"""How one network is trained: Adam with a cosine decay, while the KL terms ramp in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

LEARNING_RATE = 0.04
BATCH_SIZE = 256

#: The share of the steps over which the KL terms ramp in. Sooner, and units die before they learn.
WARMUP = 0.5

#: Beyond this a keep probability rounds to 1 in single precision, and its gradient to 0 for good.
MAX_LOGIT = 15.0


@dataclass(frozen=True)
class Schedule:
    """The number of steps and of rows in each; None takes all rows."""

    steps: int
    batch_size: int | None

    @classmethod
    def for_rows(cls, n_rows: int, steps: int | None, batch_size: int | None) -> "Schedule":
        """Fill in what the user left open: 2,000 steps, or up to 20,000 to make 30 passes."""
        if batch_size is None and n_rows > 1.5 * BATCH_SIZE:
            batch_size = BATCH_SIZE
        if steps is None:
            steps = min(max(30 * n_rows // (batch_size or n_rows), 2_000), 20_000)
        return cls(steps, batch_size)

    @property
    def is_long_enough(self) -> bool:
        """In fewer steps a keep probability cannot travel from its start to 0 or 1."""
        return self.steps >= 300

    @property
    def warmup(self) -> int:
        return int(WARMUP * self.steps)


class CosineAdam:
    """Adam (Kingma & Ba 2015) whose step size falls to 0, called as Pyro's optimisers are.

    It works on all parameters as one vector: ``torch.optim.Adam`` adds a fifth to a small
    network's step, and over a second to a process's first fit.

    Parameters
    ----------
    steps : int
    step_sizes : dict of Tensor to float
        For the parameters that do not take `LEARNING_RATE`.
    logits : sequence of Tensor
        The parameters to hold within `MAX_LOGIT`.
    """

    BETAS = (0.9, 0.99)
    takes_gradients = True

    def __init__(
        self, steps: int, step_sizes: dict[Tensor, float], logits: Sequence[Tensor] = ()
    ) -> None:
        self.steps, self.step_sizes, self.logits = steps, step_sizes, logits
        self.taken = 0
        self.mean = self.square = torch.zeros(())
        self.parts: list[Tensor] = []

    def get_state(self) -> dict[str, Any]:
        return {"taken": self.taken, "mean": self.mean, "square": self.square}

    def set_state(self, state: dict[str, Any]) -> None:
        self.taken, self.mean, self.square = state["taken"], state["mean"], state["square"]

    def _start(self, params: Sequence[Tensor]) -> None:
        sizes = (torch.full_like(p, self.step_sizes.get(p, LEARNING_RATE)) for p in params)
        self.sizes = torch.cat([size.flatten() for size in sizes])
        self.update = torch.zeros_like(self.sizes)
        self.mean, self.square = (self.update + v.to(self.update) for v in (self.mean, self.square))
        parts = self.update.split([p.numel() for p in params])
        self.parts = [part.view(p.shape) for part, p in zip(parts, params, strict=True)]

    @torch.no_grad()
    def __call__(self, params: list[Tensor], gradients: Sequence[Tensor]) -> None:
        if not self.parts:
            self._start(params)
        decay = 0.5 + 0.5 * math.cos(math.pi * self.taken / self.steps)
        self.taken += 1
        first, second = self.BETAS
        gradient = torch.cat([part.reshape(-1) for part in gradients])
        self.mean.lerp_(gradient, 1 - first)
        self.square.lerp_(gradient.mul_(gradient), 1 - second)
        torch.div(self.mean, self.square.sqrt().add_(1e-8), out=self.update).mul_(self.sizes)
        unbias = math.sqrt(1 - second**self.taken) / (1 - first**self.taken)
        torch._foreach_add_(params, self.parts, alpha=-decay * unbias)
        if self.taken % 10 == 0:
            for logits in self.logits:
                logits.clamp_(-MAX_LOGIT, MAX_LOGIT)
