"""Models of the same series in different forms, which share the paths of a forecast."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from pyro_dropout._series.reading import Run
from pyro_dropout._series.system import System


class Origin(NamedTuple):
    """A past, and for each step ahead the inputs and any given levels, which are NaN where free."""

    run: Run
    exog: np.ndarray
    given: np.ndarray | None = None


@dataclass(frozen=True)
class Mixture:
    """The first system is the one that findings describe. `weights` are relative."""

    systems: list[System]
    weights: list[int]

    def rows_needed(self, run: Run) -> int:
        return max(system.rows_needed(run) for system in self.systems)

    def shares(self) -> list[dict[str, float]]:
        """Return each series' forms with their shares of the paths, the first system's first."""
        found: list[dict[str, float]] = [{} for _ in self.systems[0].units.names.labels]
        for system, weight in zip(self.systems, self.weights, strict=True):
            for own, kind in zip(found, system.units.transforms.kinds, strict=True):
                own[kind] = own.get(kind, 0) + weight
        return [{kind: n / sum(self.weights) for kind, n in own.items()} for own in found]

    def paths(self, origins: Sequence[Origin], count: int, seed: int) -> list[np.ndarray]:
        """Return `count` futures from each origin, ``(count, steps, series)``, in levels."""
        ends = np.ceil(count * np.cumsum(self.weights) / sum(self.weights)).astype(int)
        parts = []
        for system, size in zip(self.systems, np.diff(ends, prepend=0).tolist(), strict=True):
            if size:
                with system.draws(math.ceil(size / 2), seed) as dynamics:
                    parts.append([system.paths(dynamics, *origin, size) for origin in origins])
        if len(parts) == 1:
            return parts[0]
        order = np.random.default_rng(seed).permutation(count)  # Any slice is then a fair sample.
        return [np.concatenate(paths)[order] for paths in zip(*parts, strict=True)]

    def state(self) -> dict[str, Any]:
        return {"systems": [system.state for system in self.systems], "weights": self.weights}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(list(map(System, state["systems"])), state["weights"])
