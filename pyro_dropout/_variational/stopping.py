"""When a fit is done. Each rule reads the losses so far."""

from collections.abc import Callable, Sequence

import numpy as np


def _negligible(gain: float, loss: float, tol: float) -> bool:
    # The loss is in nats and can pass through zero, so small losses get an absolute tolerance.
    return gain < tol * max(abs(loss), 1000)


def has_settled(losses: Sequence[float], tol: float) -> bool:
    """For an exact loss: the last three steps gained next to nothing."""
    return len(losses) > 3 and _negligible(losses[-4] - losses[-1], losses[-1], tol)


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
        self.misses = self.misses + 1 if _negligible(self.record - mean - error, mean, tol) else 0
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
