"""First-order training: the paper's algorithm (eq. 7), its variants, and Adam by default."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from pyro_dropout._inference.lbfgs import flatten, load
from pyro_dropout._inference.problem import Problem
from pyro_dropout._inference.stopping import Plateau

LEARNING_RATE = 0.03

#: A short memory of squared gradients forgets the first steps, before the baseline settles.
BETAS = (0.9, 0.99)


class DefaultAdam:
    """Adam, with a step size to cut.

    It steps all parameters as one vector. ``torch.optim`` takes several times as long over small
    tensors, and over a second to import its compiler.
    """

    takes_gradients = True

    def __init__(self, params: Sequence[Tensor]) -> None:
        self.numbers = {p: number for number, p in enumerate(params)}
        self.step_size = LEARNING_RATE
        # For each list of parameters that moves together: its steps, and its two averages.
        self.groups: dict[int, tuple[int, Tensor, Tensor]] = {}

    def __call__(self, params: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
        key, gradient = self.numbers[params[0]], flatten(gradients)
        count, mean, square = self.groups.get(key) or (0, gradient * 0, gradient * 0)
        mean = mean.to(gradient).lerp_(gradient, 1 - BETAS[0])
        square = square.to(gradient).lerp_(gradient * gradient, 1 - BETAS[1])
        self.groups[key] = count + 1, mean, square
        first, second = (1 - beta ** (count + 1) for beta in BETAS)
        size = (square / second).sqrt_().add_(1e-8)
        load(flatten(params).addcdiv_(mean, size, value=-self.step_size / first), params)

    def cut(self) -> None:
        self.step_size /= 3

    def get_state(self) -> dict[str, Any]:
        return {"step_size": self.step_size, "groups": self.groups}

    def set_state(self, state: dict[str, Any]) -> None:
        self.step_size, self.groups = state["step_size"], state["groups"]


class GradientSteps:
    """Steps of one optimiser, or of one for theta and one for the rates."""

    max_steps = 20_000

    def __init__(
        self,
        problem: Problem,
        optim: Any,
        rate_optim: Any,
        batch_size: int | None,
        prior_weight: Callable[[int], float],
        alternate: Sequence[int] | None,
        warmup: int,
    ) -> None:
        self.problem, self.batch_size = problem, batch_size
        self.prior_weight, self.alternate = prior_weight, alternate
        self.optim = DefaultAdam(problem.params) if optim is None else optim
        self.rate_optim = rate_optim
        epoch = problem.rows.n_rows // batch_size if batch_size else 0
        window = max(100, epoch, sum(alternate or ()))
        cut = self.optim.cut if optim is None else None
        # The noise of minibatches cancels over a pass, and would hide real gains.
        self.is_done = Plateau(window, warmup, cut, errors=0 if batch_size else 1)

    def steps(self, taken: int) -> Iterator[float]:
        """Step without end, and yield each step's loss. Schedulers advance once a step."""
        problem, size = self.problem, self.batch_size
        rates = set(problem.rates)
        theta = [p for p in problem.params if p not in rates]
        batches = itertools.repeat(None) if size is None else problem.rows.minibatches(size)
        for step, batch in enumerate(batches, taken):
            loss, gradients = problem.evaluate(batch, self.prior_weight(step))
            slopes = dict(zip(problem.params, gradients, strict=True))
            moving = [theta, problem.rates]
            if self.alternate is not None:
                moving[step % sum(self.alternate) < self.alternate[0]] = []
            turns = [(self.optim, moving[0] + moving[1])]
            if self.rate_optim is not None:
                turns = [(self.rate_optim, moving[1]), (self.optim, moving[0])]
            for optimiser, params in turns:
                if params:
                    _step(optimiser, params, [slopes[p] for p in params], loss)
            yield loss

    def get_state(self) -> list[Any]:
        return [part.get_state() for part in self._parts()]

    def set_state(self, state: list[Any]) -> None:
        for part, saved in zip(self._parts(), state, strict=True):
            part.set_state(saved)

    def _parts(self) -> list[Any]:
        return [part for part in (self.is_done, self.optim, self.rate_optim) if part is not None]


def _step(optimiser: Any, params: list[Tensor], gradients: list[Tensor], loss: float) -> None:
    if getattr(optimiser, "takes_gradients", False):
        optimiser(params, gradients)
        return
    for p, gradient in zip(params, gradients, strict=True):
        p.grad = torch.empty_like(p).copy_(gradient)  # Optimisers may clip it in place.
    optimiser(params)
    if getattr(optimiser, "pt_scheduler_constructor", None) is ReduceLROnPlateau:
        optimiser.step(loss)
    elif hasattr(optimiser, "step"):
        optimiser.step()
    for p in params:
        p.grad = None
