"""The search for the curves and pairs that are worth a mask, and for their priors.

Each round scores new parts on the residuals, fits the promising ones together with the old, tunes
every prior to the joint evidence, and lets go of the parts that add nothing.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.special import expit

from pyro_dropout._data.design import DenseDesign, as_tensor
from pyro_dropout._encoding.shapes import Basis, learn_basis
from pyro_dropout._gaussian.expansion import Expansion, array
from pyro_dropout._gaussian.prior import sparsity_odds
from pyro_dropout._gaussian.solve import Gaussian
from pyro_dropout._regression.curves import screen
from pyro_dropout._regression.curves.parts import (
    SIDE,
    Part,
    choose_functions,
    curve_spectra,
    log_factor,
    pair_spectra,
    sizes,
)

#: So many inputs get a basis. Where there are more, `screen` picks some in each round.
MOST_INPUTS = 60

#: Products are screened among so many inputs at most, and within so many operations.
MOST_CROSSED, _CROSSING = 1000, 1e10

_ROUNDS, _STEPS, _NEW_PAIRS = 8, 3, 12

#: Log-odds on the residuals under which a part is not tried, and those given the others under which
#: it leaves the joint fit.
_HOPELESS, _UNLIKELY = -6.0, -3.0

#: The prior count of parts of each kind. With 1, twice as many would be claimed falsely.
_EXPECTED = 0.25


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


class Search:
    """The `expansion`'s columns are the lines, which stay in throughout with their `variance`.

    Attributes
    ----------
    gaussian : Gaussian
        Over the lines and then the `active` parts, at their `spans`.
    point, slope
        The predictor under it, and the rows' slopes there.
    """

    def __init__(
        self, sample: Sample, expansion: Expansion, variance: np.ndarray, room: int
    ) -> None:
        self.sample, self.expansion, self.room = sample, expansion, room
        self.lines = array(expansion.x.columns(as_tensor(np.arange(len(variance))))).T
        self.line_variance, self.point = variance, expansion.point
        self.slope = expansion.slope - expansion.curvature * (self.point.mean - expansion.fitted)
        self.tamed = screen.tamed(sample.values, sample.weight)
        self.inputs: list[int] = []
        self.parts: dict[tuple[int, ...], Part] = {}
        #: The parts in the joint fit, and which of their functions.
        self.active: dict[Part, np.ndarray] = {}
        #: The evidence on the residuals with which a part last came in.
        self.tried: dict[Part, float] = {}
        self.side, self.hats = cache(self._side), cache(self._hats)

    def run(self, with_pairs: bool) -> None:
        quiet = 0
        for number in range(_ROUNDS):
            before = set(self.active)
            if number < _ROUNDS - 2:
                self._widen(with_pairs)
                self._admit(with_pairs and number > 0)
            self._fit()
            self._prune()
            quiet = quiet + 1 if self._likely() <= before and number else 0
            if quiet >= (1 if len(self.active) < 4 else 2):
                break

    @property
    def error_var(self) -> float:
        """The squared standard error of a weight whose column has variance 1."""
        return float(1 / self.expansion.curvature.sum(0).mean())

    def slope_without(self, part: Part) -> np.ndarray:
        """Return `slope` with a part's effect left in the residuals."""
        effect = self.gaussian.mean[:, self.spans[part]] @ self._columns[self.spans[part]]
        return self.slope + self.expansion.curvature * effect.T

    def _likely(self) -> set[Part]:
        return {part for part in self.active if part.log_odds > 0}

    def _side(self, j: int) -> tuple[Basis, np.ndarray, np.ndarray]:
        """Return an input's basis for pairs, its roughness, and its values ``(d, n_rows)``."""
        values, n_levels = self.sample.values[:, j], self.sample.n_levels[j]
        basis, roughness = learn_basis(values, self.sample.weight, n_levels=n_levels)
        basis = basis.take(slice(SIDE))
        return basis, roughness[:SIDE], np.ascontiguousarray(basis.at(values).T, dtype=np.float32)

    def _hats(self, j: int) -> Any:
        return self.parts[j,].bases[0].hats(self.sample.values[:, j]).T.tocsr()

    def part(self, *inputs: int) -> Part | None:
        if (key := tuple(sorted(inputs))) not in self.parts:
            if len(key) == 2:
                (first, a, _), (second, b, _) = map(self.side, key)
                self.parts[key] = Part(key, [first, second], *pair_spectra(a, b))
            elif not self.sample.n_levels[j := key[0]]:
                values, limits = self.sample.values[:, j], self.sample.limits[j]
                basis, roughness = learn_basis(values, self.sample.weight, beside_line=limits)
                if len(roughness):
                    functions = np.arange(len(roughness))[:, None]
                    self.parts[key] = Part(key, [basis], functions, curve_spectra(roughness))
        return self.parts.get(key)

    def _widen(self, with_pairs: bool) -> None:
        """Choose the inputs of this round: those in a part, and then the most promising."""
        size, weight, slope = len(self.sample.inputs), self.sample.weight, self.slope
        promise = np.zeros(size)
        if size > MOST_INPUTS:
            promise = -screen.bends(self.tamed, weight, slope)[0] - np.log(size)
            promise = np.maximum(promise, np.where(self.sample.keep_prob > 0.5, 3, -np.inf))
            if with_pairs:
                count = int(min(size, MOST_CROSSED, (_CROSSING / slope.size) ** 0.5))
                best = -screen.products(self.tamed[:, :count], weight, slope)[0].min(1)
                promise[:count] = np.maximum(promise[:count], best - np.log(size * count))
            promise[[j for part in self.active for j in part.inputs]] = np.inf
        self.inputs = np.argsort(-promise, kind="stable")[:MOST_INPUTS].tolist()

    def _admit(self, with_pairs: bool) -> None:
        every = [self.part(j) for j in self.inputs]
        every += [self.part(*pair) for pair in self._promising_pairs()] if with_pairs else []
        new = [part for part in every if part is not None and part not in self.active]
        for part in new:
            part.variance = np.zeros(0)
            part.tune(*self.scores(part), self.error_var)
        self.set_priors()
        new.sort(key=lambda part: -part.log_odds)
        new = [part for part in new if part.log_odds > _HOPELESS]
        new = [part for part in new if part.evidence > self.tried.get(part, -np.inf) + 2]
        pairs = [part for part in new if len(part.inputs) == 2]
        for part in (part for part in new if part not in pairs[_NEW_PAIRS:]):
            self.tried[part], self.active[part] = part.evidence, np.zeros(0, dtype=int)

    def _promising_pairs(self) -> list[tuple[int, int]]:
        """Score all pairs on their smoothest few functions."""
        inputs = self.inputs
        if len(inputs) < 2:
            return []
        count = int(np.clip(300 // len(inputs), 3, 12))
        values = np.zeros((len(inputs), count, len(self.slope)), dtype=np.float32)
        spectra = np.zeros((len(inputs), count))
        for place, (_, roughness, own) in enumerate(map(self.side, inputs)):
            values[place, : len(own)], spectra[place, : len(own)] = (
                own[:count],
                roughness[:count] ** -1.5,
            )
        spectra /= spectra.sum(1, keepdims=True).clip(min=1e-300)
        flat = values.reshape(-1, values.shape[-1])
        first, second = np.triu_indices(len(inputs), 1)
        scores, information = (
            part.reshape(*spectra.shape, *spectra.shape, -1)[first, :, second].reshape(
                len(first), count**2, -1
            )
            for part in _crossed(flat, flat, self.slope, self.expansion.curvature)
        )
        spectrum = (spectra[first, :, None] * spectra[second, None]).reshape(len(first), count**2)
        grid, log_prior = sizes(self.error_var)
        factors = [log_factor(size * spectrum, scores, information) for size in grid[::2]]
        promise = np.max(factors + log_prior[::2, None], axis=0)
        pairs = [tuple(sorted((inputs[a], inputs[b]))) for a, b in zip(first, second, strict=True)]
        odds = self._prior()
        promise += [odds(pair) for pair in pairs]
        order = (
            pairs[i] for i in np.argsort(-promise, kind="stable") if promise[i] > _HOPELESS - 3
        )
        return list(
            itertools.islice(
                (p for p in order if self.parts.get(p) not in self.active), 3 * _NEW_PAIRS
            )
        )

    def scores(self, part: Part, slope: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return each function's score on the residuals, and its information, ``(d, k)``."""
        slope, curvature = self.slope if slope is None else slope, self.expansion.curvature
        if len(part.inputs) == 1:
            hats, table = self.hats(part.inputs[0]), part.bases[0].table
            return table.T @ (hats @ slope), table.T**2 @ (hats @ curvature)
        first, second = (self.side(j)[2] for j in part.inputs)
        scores, information = _crossed(first, second, slope, curvature)
        return scores[*part.functions.T], information[*part.functions.T]

    def _fit(self) -> None:
        parts = list(self.active)
        self.active = choose_functions(parts, self.room, self.error_var)
        ends = np.cumsum([len(self.lines), *map(len, self.active.values())])
        self.spans = {part: slice(*ends[i : i + 2]) for i, part in enumerate(parts)}
        self.expansion, self._columns = (
            self.expansion.over(DenseDesign(as_tensor(self.lines.T))),
            self.lines,
        )
        columns = np.empty((ends[-1], self.lines.shape[1]))
        columns[: ends[0]] = self.lines
        for part, used in self.active.items():
            if len(part.inputs) == 1:
                values = part.bases[0].table[:, used].T @ self.hats(part.inputs[0])
                columns[self.spans[part]] = values
            else:
                first, second = (
                    self.side(j)[2][own]
                    for j, own in zip(part.inputs, part.functions[used].T, strict=True)
                )
                np.multiply(first, second, out=columns[self.spans[part]])
        self.expansion, self._columns = (
            self.expansion.over(DenseDesign(as_tensor(columns).T)),
            columns,
        )
        for step in range(_STEPS + 1):
            if not step or self.expansion.outcome.is_additive:  # Its products need only rescaling.
                self.expansion = self.expansion.refitted(self.point)
                quadratic = self.expansion.quadratic()
            own = (part.variance[used] for part, used in self.active.items())
            self.gaussian = Gaussian(quadratic, np.concatenate([self.line_variance, *own]))
            self.point, self.slope = self.expansion.stepped(self.gaussian)
            inside = self.gaussian.given_others()
            for part, used in self.active.items() if step < _STEPS else ():
                found = self.scores(part)
                for whole, values in zip(found, inside, strict=True):
                    whole[used] = values[self.spans[part]]
                part.tune(*found, self.error_var)

    def _prune(self) -> None:
        """Drop hopeless parts one at a time, since each of two near-copies makes the other so."""
        for part in self.active:
            part.evidence = self.gaussian.log_factor(self.spans[part]) + part.averaging
        self.set_priors()
        has_changed = False
        for part in sorted(self.active, key=lambda part: part.log_odds):
            if has_changed:
                part.evidence = self.gaussian.log_factor(self.spans[part]) + part.averaging
            if part.log_odds < _UNLIKELY:
                self.gaussian.drop(self.spans[part])
                has_changed = True
                del self.active[part]

    def _prior(self) -> Callable[[tuple[int, ...]], float]:
        """Return the prior log-odds of a part given the others, by the inputs that it joins.

        Each kind has a keep probability of its own, which is integrated out: curves, and pairs of
        which no input, one or both matter by themselves.
        """
        matters = self.sample.keep_prob > 0.5
        for part in self._likely():
            matters[part.inputs[0]] |= len(part.inputs) == 1
        m, n = int(matters.sum()), self.sample.n_inputs
        counts = {-1: n, 0: (n - m) * (n - m - 1) / 2, 1: m * (n - m), 2: m * (m - 1) / 2}

        def kind(inputs: tuple[int, ...]) -> int:
            return int(matters[list(inputs)].sum()) if len(inputs) == 2 else -1

        kept = {part.inputs: expit(part.log_odds) for part in self.active}
        totals: dict[int, float] = defaultdict(float)
        for inputs, prob in kept.items():
            totals[kind(inputs)] += prob

        def log_odds(inputs: tuple[int, ...]) -> float:
            count, others = counts[kind(inputs)], totals[kind(inputs)] - kept.get(inputs, 0)
            odds = sparsity_odds(max(count, others + 1), others, 0, _EXPECTED)
            return float(odds + self.sample.leaning[list(inputs)].sum())

        return log_odds

    def set_priors(self) -> None:
        log_odds = self._prior()
        for part in self.parts.values():
            part.prior_log_odds = log_odds(part.inputs)


def _crossed(
    first: np.ndarray, second: np.ndarray, slope: np.ndarray, curvature: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the score and the information of each product of a row of one and of the other."""
    slope, curvature = (part.T.astype(np.float32) for part in (slope, curvature))
    scores = np.stack([first * own @ second.T for own in slope], -1)
    squares = first**2, second**2
    information = np.stack([squares[0] * own @ squares[1].T for own in curvature], -1)
    return scores.astype(float), information.astype(float)
