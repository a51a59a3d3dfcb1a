"""First-order training: the paper's algorithm (eq. 7), its variants, and Adam by default."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from pyro_dropout._variational.adam import Adam
from pyro_dropout._variational.lbfgs import is_negligible
from pyro_dropout._variational.options import Options
from pyro_dropout._variational.problem import Problem


class GradientSteps:
    """Steps of one optimiser, or of one for theta and one for the rates."""

    max_steps = 20_000

    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.options = problem, options
        self.optim, self.rate_optim = options.optim or Adam(), options.rate_optim
        self.own = [] if options.optim else [self.optim]
        if options.alternate and self.own and not self.rate_optim:  # Each counts its own steps.
            self.rate_optim = Adam()
            self.own.append(self.rate_optim)
        size = options.batch_size
        window = max(100, problem.rows.n_rows // size if size else 0, sum(options.alternate or ()))
        cut = self._cut if self.own else None
        # The noise of minibatches cancels over a pass, and would hide real gains.
        self.is_done = Plateau(window, options.warmup, cut, errors=0 if size else 1)

    def steps(self, taken: int) -> Iterator[float]:
        """Step without end, and yield each step's loss. Schedulers advance once a step."""
        problem, size, alternate = self.problem, self.options.batch_size, self.options.alternate
        rates = set(problem.rates)
        theta = [p for p in problem.params if p not in rates]
        batches = itertools.repeat(None) if size is None else problem.rows.minibatches(size)
        for step, batch in enumerate(batches, taken):
            weight = self.options.prior_weight(step, problem.rows.n_rows)
            loss, gradients = problem.evaluate(batch, weight)
            slopes = dict(zip(problem.params, gradients, strict=True))
            moving = [theta, problem.rates]
            if alternate is not None:
                moving[step % sum(alternate) < alternate[0]] = []
            turns = [(self.optim, moving[0] + moving[1])]
            if self.rate_optim is not None:
                turns = [(self.rate_optim, moving[1]), (self.optim, moving[0])]
            for optimiser, params in turns:
                if params:
                    _step(optimiser, params, [slopes[p] for p in params], loss)
            yield loss

    def _cut(self) -> None:
        for adam in self.own:
            adam.factor /= 3

    def get_state(self) -> list[Any]:
        return [part.get_state() for part in self._parts()]

    def set_state(self, state: list[Any]) -> None:
        for part, saved in zip(self._parts(), state, strict=True):
            part.set_state(saved)

    def _parts(self) -> list[Any]:
        return [part for part in (self.is_done, self.optim, self.rate_optim) if part is not None]


def _step(optimiser: Any, params: list[Tensor], gradients: list[Tensor], loss: float) -> None:
    if isinstance(optimiser, Adam):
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


class Plateau:
    """For a noisy loss: its mean over a window of steps has twice failed to set a record.

    A record counts if it is ahead by so many standard `errors`.
    Given a way to cut the step size, the rule does that at the first plateaus and stops at a
    later one, when the noise of the steps no longer matters.
    """

    def __init__(
        self, window: int, start: int, cut: Callable[[], None] | None, errors: float
    ) -> None:
        self.window, self.start, self.cut, self.errors = window, start, cut, errors
        self.cuts_left = 4 if cut else 0
        self.record, self.misses = float("inf"), 0

    def __call__(self, losses: Sequence[float], tol: float) -> bool:
        if len(losses) % self.window or len(losses) - self.window < self.start:
            return False
        recent = np.array(losses[-self.window :])
        mean = float(recent.mean())
        # Chance alone keeps setting small records. Differences measure noise without the trend.
        error = self.errors * float(np.diff(recent).std()) / (2 * self.window) ** 0.5
        self.misses = self.misses + 1 if is_negligible(self.record - mean - error, mean, tol) else 0
        self.record = min(self.record, mean)
        if self.misses < 2:
            return False
        if self.cut is None or not self.cuts_left:
            return True
        self.cut()
        self.cuts_left, self.misses = self.cuts_left - 1, 0
        return False

    def get_state(self) -> tuple[int, float, int]:
        return self.cuts_left, self.record, self.misses

    def set_state(self, state: tuple[int, float, int]) -> None:
        self.cuts_left, self.record, self.misses = state
