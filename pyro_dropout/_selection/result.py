"""What a fit says about its masks, and the decisions that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyro_dropout._variational.sampling.sampled import Sampled

#: A set with two members less correlated than this names no one signal.
MIN_PURITY = 0.5

_TIE = 1e-6


class Signal(NamedTuple):
    """One effect, and the masks that may carry it.

    ``prob[i]`` is what mask i adds to the chance that any so far is kept, and ``purity[i]`` the
    least absolute correlation between two of them.
    """

    masks: np.ndarray
    prob: np.ndarray
    purity: np.ndarray

    def set_size(self, level: float) -> int:
        """Return how many masks form the credible set, or 0 where there is none."""
        last = int(np.searchsorted(np.cumsum(self.prob), level - 1e-12))
        if last == len(self.prob):
            return 0
        is_tied = abs(self.prob[last:] - self.prob[last]) <= self.prob[last] * _TIE
        size = last + int(np.cumprod(is_tied).sum())
        return size if self.purity[size - 1] >= MIN_PURITY else 0


@dataclass(frozen=True)
class Selection:
    """Keep probabilities by mask, and each column's effect if kept, shaped ``(p, k)``.

    An input's mask counts as kept if any of its curves and pairs is. `sampled` has the draws of
    all. A file of format 1, or a fit with no evidence, has none.
    """

    keep_prob: np.ndarray
    effect: np.ndarray
    effect_scale: np.ndarray
    signals: list[Signal]
    sampled: Sampled | None = None


def credible_sets(
    signals: list[Signal], level: float, members: Callable[[np.ndarray], list[Any]]
) -> pd.DataFrame:
    """Return the sets that reach this level, the surest first, with masks turned into `members`."""
    sizes = ((signal, signal.set_size(level)) for signal in signals)
    found = [(s.masks[:n], min(s.prob[:n].sum(), 1), s.purity[n - 1]) for s, n in sizes if n]
    found.sort(key=lambda one: (-round(one[1], 2), len(one[0]), one[0].min()))
    rows = [(members(masks), coverage, purity) for masks, coverage, purity in found]
    table = pd.DataFrame(rows, columns=["members", "coverage", "purity"])
    return table.astype({"coverage": float, "purity": float})


def control_fdr(keep_prob: np.ndarray, fdr: float) -> np.ndarray:
    """Return the longest list of likeliest masks whose expected share of false ones is `fdr`.

    Many certain masks would leave room for a few hopeless ones, so each must also be likelier
    true than false. Equal probabilities go in or out together.
    """
    order = np.argsort(-keep_prob, kind="stable")
    prob = keep_prob[order]
    expected = np.cumsum(1 - prob) / np.arange(1, len(prob) + 1)
    ends_tie = np.append(np.diff(prob) < -_TIE, True)[: len(prob)]
    allowed = (expected <= fdr) & (prob > min(0.5, 1 - fdr) + _TIE) & ends_tie
    return order[: np.flatnonzero(allowed).max(initial=-1) + 1]
