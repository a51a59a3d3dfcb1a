"""The search's parts as columns on its rows, and their products with the residuals."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pyro_dropout._encoding.shapes import Basis, learn_basis
from pyro_dropout._regression.curves.parts import SIDE, Part, curve_spectra, pair_spectra
from pyro_dropout._regression.curves.screen import crossed


@dataclass
class Sample:
    """The inputs that may get a part, on the rows of the search.

    Attributes
    ----------
    inputs : array of int
        Their positions in the table, the likeliest first. Parts count them from 0.
    values : array, shape (n_rows, n_inputs)
    limits : array, shape (n_inputs, 2)
    n_levels : array of int
        0 for a number.
    keep_prob : array
        Under the linear fit.
    leaning : array
        What the user's prior adds to the log-odds of each of an input's parts.
    n_inputs : int
        In the whole table.
    growth : float
        The weight of all rows over that of these.
    """

    inputs: np.ndarray
    values: np.ndarray
    weight: np.ndarray
    limits: np.ndarray
    n_levels: np.ndarray
    keep_prob: np.ndarray
    leaning: np.ndarray
    n_inputs: int
    growth: float

    @classmethod
    def empty(cls, weight: np.ndarray) -> "Sample":
        none = np.zeros(0, dtype=int)
        return cls(none, np.zeros((len(weight), 0)), weight, none, none, none, none, 0, 1.0)


class Side(NamedTuple):
    """An input's functions for pairs, with their values, ``(d, n_rows)``."""

    basis: Basis
    roughness: np.ndarray
    values: np.ndarray


class Columns:
    """Each input is placed among its knots once, and all its parts are made from that."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self._sides: dict[int, Side] = {}
        self._hats: dict[int, Any] = {}
        self._curvature = np.zeros(0)
        self._information: dict[tuple[int, ...], np.ndarray] = {}

    def side(self, j: int) -> Side:
        if j not in self._sides:
            values, n_levels = self.sample.values[:, j], self.sample.n_levels[j]
            basis, roughness = learn_basis(values, self.sample.weight, n_levels=n_levels)
            basis = basis.take(slice(SIDE))
            at = np.ascontiguousarray(basis.at(values).T, dtype=np.float32)
            self._sides[j] = Side(basis, roughness[:SIDE], at)
        return self._sides[j]

    def part(self, inputs: tuple[int, ...]) -> Part | None:
        """Return a new pair or curve. A category, or a number with two values, has no curve."""
        if len(inputs) == 2:
            first, second = map(self.side, inputs)
            spectra = pair_spectra(first.roughness, second.roughness)
            return Part(inputs, [first.basis, second.basis], *spectra)
        if self.sample.n_levels[j := inputs[0]]:
            return None
        values, limits = self.sample.values[:, j], self.sample.limits[j]
        basis, roughness = learn_basis(values, self.sample.weight, beside_line=limits)
        if not len(roughness):
            return None
        self._hats[j] = basis.hats(values).T.tocsr()
        return Part(inputs, [basis], np.arange(len(roughness))[:, None], curve_spectra(roughness))

    def fill(self, part: Part, used: np.ndarray, out: np.ndarray) -> None:
        """Write some of a part's functions, ``(d, n_rows)``."""
        if len(part.inputs) == 1:
            out[:] = part.bases[0].table[:, used].T @ self._hats[part.inputs[0]]
            return
        first, second = (self.side(j).values for j in part.inputs)
        for row, (a, b) in zip(out, part.functions[used].tolist(), strict=True):
            np.multiply(first[a], second[b], out=row)

    def score(self, part: Part, rows: np.ndarray, *, squared: bool = False) -> np.ndarray:
        """Return each function's product with some rows ``(n, k)``, shaped ``(d, k)``."""
        if len(part.inputs) == 1:
            return part.bases[0].table.T ** (1 + squared) @ (self._hats[part.inputs[0]] @ rows)
        first, second = (self.side(j).values for j in part.inputs)
        first, second = (first**2, second**2) if squared else (first, second)
        return crossed(first, second, rows)[*part.functions.T].astype(float)

    def information(self, parts: list[Part], curvature: np.ndarray) -> list[np.ndarray]:
        """Return each function's. It is kept while the curvature changes by a common factor."""
        known, total = self._information, curvature.sum(0)
        shape = curvature / total
        if not (known and np.allclose(shape, self._curvature, 1e-9, 0)):
            self._curvature = shape
            known.clear()
        for part in parts:
            if part.inputs not in known:
                known[part.inputs] = self.score(part, shape, squared=True)
        return [total * known[part.inputs] for part in parts]
