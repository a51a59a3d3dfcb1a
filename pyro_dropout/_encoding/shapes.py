"""Curves and pairs: terms that are made of smooth functions of single inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse

from pyro_dropout._data.scaling import dense
from pyro_dropout._encoding.terms import Block

MOST_KNOTS = 128


@dataclass(frozen=True)
class Basis:
    """Functions of one input that are straight between knots, and flat beyond them.

    They are centred, of variance 1 and uncorrelated on the training rows, and the smoothest comes
    first. A category has a knot at each level's position.

    Attributes
    ----------
    knots : array, shape (n_knots,), rising
    table : array, shape (n_knots, n_functions)
    """

    knots: np.ndarray
    table: np.ndarray

    def hats(self, values: np.ndarray) -> scipy.sparse.csr_array:
        """Return each value's shares in the two knots around it, shaped ``(n_rows, n_knots)``."""
        knots = self.knots
        left = np.searchsorted(knots[1:-1], values, side="right")
        share = ((values - knots[left]) / np.diff(knots)[left]).clip(0, 1)
        shares, places = np.empty(2 * len(left)), np.empty(2 * len(left), np.int32)
        shares[::2], shares[1::2], places[::2], places[1::2] = 1 - share, share, left, left + 1
        starts = np.arange(0, len(places) + 1, 2, dtype=np.int32)
        return scipy.sparse.csr_array((shares, places, starts), (len(values), len(knots)))

    def at(self, values: np.ndarray) -> np.ndarray:
        return self.hats(values) @ self.table

    def take(self, functions: Any) -> Self:
        return replace(self, table=np.ascontiguousarray(self.table[:, functions]))


def learn_basis(
    values: np.ndarray,
    weight: np.ndarray,
    *,
    n_levels: int = 0,
    beside_line: np.ndarray | None = None,
) -> tuple[Basis, np.ndarray]:
    """Return the principal functions of a random walk along a number, or of independent levels.

    Also returns their roughness, which is 1 for the first and grows as the square of the frequency.
    With `beside_line`, the input's limits, they are uncorrelated with the input itself too.
    """
    if n_levels:
        knots, root = np.arange(n_levels, dtype=float), np.eye(n_levels)
    else:
        knots, places = _knots(values, weight)
        if beside_line is not None:  # Out there only the line goes on.
            knots, places = (
                np.insert(knots, [0, len(knots)], beside_line),
                np.pad(places, 1, "edge"),
            )
        root = np.tri(len(knots), len(knots) - 1, -1) * np.diff(places) ** 0.5
    hats = Basis(knots, root).hats(values)
    products = (hats.T @ (hats * (weight / weight.sum())[:, None])).toarray()
    known = np.ones((len(knots), 1))
    if beside_line is not None:
        line = knots - np.average(values, weights=weight)
        known = np.column_stack([known, line / abs(line).max()])
    for function in known.T:
        root = root - np.outer(function, function @ products @ root) / (
            function @ products @ function
        )
    variance, vectors = np.linalg.eigh(root.T @ products @ root)
    order = np.flatnonzero(variance > max(1e-7 * variance[-1], 1e-12))[::-1]
    table = root @ vectors[:, order] / variance[order] ** 0.5
    return Basis(knots, table), variance[-1] / variance[order]


def _knots(values: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return knots, and their places on a scale that is part value and part rank.

    By value alone a long tail would take all the knots, and by rank alone it would get none.
    """
    distinct, which = np.unique(values, return_inverse=True)
    share = np.bincount(which, weight) / weight.sum()
    places = np.cumsum(share) - share / 2 + np.linspace(0, 1, len(distinct))
    places = places / 4 + (distinct - distinct[0]) / (distinct[-1] - distinct[0]) / 2
    if len(distinct) <= MOST_KNOTS:
        return distinct, places
    even = np.linspace(places[0], places[-1], MOST_KNOTS)
    chosen = np.unique(np.interp(even, places, np.arange(len(places))).round().astype(int))
    return distinct[chosen], places[chosen]


@dataclass
class Shape(Block):
    """A curve of one input, or a pair's joint effect, under a mask of its own.

    Term i is the product over the parents of function ``functions[i, parent]`` of that parent's
    basis, and its weight has the prior variance ``variance[i]``.
    """

    bases: list[Basis]
    functions: np.ndarray
    variance: np.ndarray

    kind = "shape"

    @classmethod
    def of(
        cls, inputs: Sequence[int], bases: list[Basis], functions: np.ndarray, variance: np.ndarray
    ) -> Self:
        """Make one that holds only the functions that it uses."""
        used, places = zip(
            *(np.unique(own, return_inverse=True) for own in functions.T), strict=True
        )
        bases = [basis.take(own) for basis, own in zip(bases, used, strict=True)]
        return cls(np.tile(inputs, (len(variance), 1)), bases, np.column_stack(places), variance)

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(self.parents[0].tolist())

    def names(self, inputs: Sequence[str]) -> list[str]:
        name = " * ".join(inputs[position] for position in self.inputs)
        return [f"{name} ({number})" for number in range(len(self.parents))]

    def values(self, filled: Any, cells: Any) -> np.ndarray:
        return self.at(*(dense(filled[:, [position]])[:, 0] for position in self.inputs))

    def at(self, *values: np.ndarray) -> np.ndarray:
        """Return the terms at these values of the parents, stored by column."""
        parts = zip(self.bases, values, self.functions.T, strict=True)
        first, *rest = (basis.at(own).T.copy()[functions] for basis, own, functions in parts)
        return (np.multiply(first, rest[0], out=first) if rest else first).T


@dataclass
class Change(Shape):
    """How an input's effect on a hazard changes with time.

    In each period, a term is multiplied by a row of the `course`. Those average 0 over the events,
    which is what the terms are in no `period`.
    """

    course: np.ndarray
    period: int | None = None

    def at(self, *values: np.ndarray) -> np.ndarray:
        return self.over_time(values[0], self.period or 0) * (self.period is not None)

    def over_time(self, values: np.ndarray, periods: Any) -> np.ndarray:
        return super().at(values) * self.course[periods]
