"""L-BFGS on natural gradients, for a curvature that changes at every step.

The curvature D in a weight and in its rate scales with the keep probability, which moves by orders
of magnitude during a fit, so past changes of the gradient g soon say nothing. But g / D is the
distance to each parameter's own optimum, whatever the keep probability. So the history holds
changes of g / D, and multiplies them by the present D. That halves the number of evaluations.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._core.params import flatten, load

#: Longer memories were no quicker, and each pair is as large as the parameters.
MEMORY = 6
MAX_BACKTRACKS = 25

#: A step that had to be cut to less than this shows that the history misleads, and ends it.
SHORT_STEP = 0.25

#: A pair is left out if its step and its change of gradient are this close to a right angle.
MIN_COSINE = 0.02

#: A little further out a probability rounds to 1 and loses its gradient, and could never return.
MAX_LOGIT = 30.0

#: So many parameters' history fits in the processor's cache.
_BLOCK = 2**13


class LBFGS:
    """Minimise a loss over `params`.

    `evaluate` returns the loss and its gradients at the parameters' present values, and
    `curvature` the diagonal D, flattened. The parameters in `logits` are kept within `MAX_LOGIT`.
    """

    max_steps = 2_000

    def __init__(
        self,
        params: Sequence[Tensor],
        evaluate: Callable[[], tuple[float, list[Tensor]]],
        curvature: Callable[[], Tensor],
        logits: Sequence[Tensor] = (),
    ) -> None:
        self.params, self.evaluate, self.curvature = params, evaluate, curvature
        # Single precision suffices for the direction, and halves the memory.
        size = sum(p.numel() for p in params)
        self.history = params[0].new_zeros(2 * MEMORY + 1, size, dtype=torch.float32)
        self.moves, self.changes, _ = self.history.split(MEMORY)  # The last row is for g / D.
        self.order: list[int] = []  # The rows in use, oldest first.
        bounds = (MAX_LOGIT if p in set(logits) else math.inf for p in params)
        self.bound = flatten(
            [torch.full_like(p, b) for p, b in zip(params, bounds, strict=True)]
        ).float()

    def steps(self, taken: int = 0) -> Iterator[float]:
        """Yield the loss after each step, and first the start's, until no step lowers it."""
        point = flatten(self.params)
        loss, gradient = self._evaluate_at(point)
        if not taken:
            yield loss
        room, diagonal, natural = self._scales(point, gradient)
        while True:
            direction = self._direction(natural, diagonal).clamp_(*room).to(point.dtype)
            found = self._search(point, direction, loss, float(gradient @ direction))
            if found is None:
                load(point, self.params)
                if not self.order:
                    return
                self.order.clear()
                continue
            row = self.order.pop(0) if len(self.order) == MEMORY else len(self.order)
            self.order.append(row)
            self.moves[row] = found[0] - point
            point, loss, gradient = found
            before = natural
            room, diagonal, natural = self._scales(point, gradient)
            torch.sub(natural, before, out=self.changes[row])
            yield loss

    def is_done(self, losses: Sequence[float], tol: float) -> bool:
        """Whether the last three steps gained next to nothing."""
        return len(losses) > 3 and is_negligible(losses[-4] - losses[-1], losses[-1], tol)

    def _scales(self, point: Tensor, gradient: Tensor) -> tuple[Any, Tensor, Tensor]:
        """Return the longest steps allowed down and up, D, and g / D."""
        point, gradient = point.float(), gradient.float()
        limit = point.abs().add_(4)
        # A rate near 0 or 1 has almost no curvature, and would otherwise leap.
        diagonal = torch.maximum(self.curvature(), gradient.abs().div_(limit)).clamp_(min=1e-14)
        down = (self.bound + point).clamp_(max=limit).clamp_(min=0)
        up = (self.bound - point).clamp_(max=limit).clamp_(min=0)
        return (-down, up), diagonal, (gradient / diagonal).clamp_(-up, down)

    def _direction(self, natural: Tensor, diagonal: Tensor) -> Tensor:
        """The two-loop recursion, in the compact form of Byrd, Nocedal & Schnabel (1994)."""
        if not self.order:
            return -natural
        self.history[-1] = natural
        blocks = zip(self.history.split(_BLOCK, 1), diagonal.split(_BLOCK), strict=True)
        products = sum(((block * weight) @ block.T).double() for block, weight in blocks)
        table, s, y = products.cpu().numpy(), slice(MEMORY), slice(MEMORY, -1)  # type: ignore[union-attr]
        s_s, s_y, y_y, s_g, y_g = table[s, s], table[s, y], table[y, y], table[s, -1], table[y, -1]
        sound = s_y.diagonal() > MIN_COSINE * np.sqrt(s_s.diagonal() * y_y.diagonal())
        rows = [row for row in self.order if sound[row]]
        if not rows:
            return -natural
        upper, y_y = np.triu(s_y[rows][:, rows]), y_y[rows][:, rows]
        gamma = upper[-1, -1] / y_y[-1, -1]
        first = np.linalg.solve(upper, -s_g[rows])
        right = upper.diagonal() * first + gamma * (y_g[rows] + y_y @ first)
        weights = np.zeros(len(table))
        weights[s][rows] = np.linalg.solve(upper.T, right)
        weights[y][rows], weights[-1] = -gamma * first, -gamma
        return natural.new_tensor(weights) @ self.history

    def _search(
        self, point: Tensor, direction: Tensor, loss: float, slope: float
    ) -> tuple[Tensor, float, Tensor] | None:
        """Shorten the step until the loss falls, and return the new point, loss and gradient."""
        length = 1.0
        for _ in range(MAX_BACKTRACKS if slope < 0 else 0):
            trial = torch.add(point, direction, alpha=length)
            new_loss, gradient = self._evaluate_at(trial)
            if new_loss <= loss + 1e-4 * length * slope:
                if length < SHORT_STEP:
                    self.order.clear()
                return trial, new_loss, gradient
            excess = new_loss - loss - length * slope
            length *= min(max(-0.5 * length * slope / excess, 0.1), 0.5)
            if -length * slope < max(1e-10, torch.finfo(point.dtype).eps) * max(abs(loss), 1):
                break  # Any gain would be rounding.
        return None

    def _evaluate_at(self, point: Tensor) -> tuple[float, Tensor]:
        load(point, self.params)
        loss, gradients = self.evaluate()
        gradient = flatten(gradients)
        return (loss if math.isfinite(loss + float(gradient.sum())) else math.inf), gradient

    def get_state(self) -> dict[str, Any]:
        return {"moves": self.moves, "changes": self.changes, "order": self.order}

    def set_state(self, state: dict[str, Any]) -> None:
        self.moves.copy_(state["moves"])
        self.changes.copy_(state["changes"])
        self.order = state["order"]


def is_negligible(gain: float, loss: float, tol: float) -> bool:
    # The loss is in nats and can pass through zero, so small losses get an absolute tolerance.
    return gain < tol * max(abs(loss), 1000)
