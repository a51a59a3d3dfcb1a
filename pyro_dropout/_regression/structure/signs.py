"""Quick tests of the residuals. They propose parts, which the evidence then accepts or not."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.sparse
from scipy import special, stats

from pyro_dropout._data.cells import MOST_DISTINCT, are_many
from pyro_dropout._data.design import as_tensor
from pyro_dropout._data.workers import cut
from pyro_dropout._encoding.encoding import Encoding
from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.curves import screen

#: So many rows are studied, in runs of neighbours, and of their likeliest terms so many cells.
MOST_ROWS, _RUN, _MOST_CELLS = 32_768, 256, 8_000_000

#: With fewer rows, nothing is added unasked.
FEWEST_ROWS = 30

#: The chance that a test proposes a part for nothing.
LEVEL = 0.01

#: Waves are tested up to this rate, for terms up to so many cells, and products within this work.
_WAVES, _WAVY_CELLS, _CROSSING = 16, 1_000_000, 1e9

#: Partitions have at least so many clusters. So many of them are tested, and so many slopes.
FEWEST_CLUSTERS, _MOST_PARTITIONS, _MOST_SLOPES = 8, 100, 20

#: So many inputs that are constant in clusters, and one for so many clusters, can stand for them.
_CROWD = 4

#: A row's neighbours: the next ones, and some on either side.
_NEAR = [1, 0, 1], [1] * 8 + [0] + [1] * 8


@dataclass
class Signs:
    """Some of the task's `rows`, and the `values` there of the model's likeliest `columns`.

    Its tests take the slope of each row's log-likelihood, ``(n, k)``, with its weight.
    """

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    inputs: np.ndarray
    is_number: np.ndarray
    weight: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, encoding: Encoding, task: Task, keep_prob: np.ndarray) -> Self:
        """`keep_prob` is that of the inputs' masks."""
        weight, times = task.weight.cpu().numpy(), task.layout.times
        rows, plain = np.flatnonzero(weight), encoding.plain
        if len(rows) > MOST_ROWS:
            order, runs = (
                rows[np.argsort(times[rows], kind="stable")],
                cut(slice(0, len(rows)), _RUN),
            )
            some = np.linspace(0, len(runs) - 1, MOST_ROWS // _RUN).astype(int)
            rows = np.sort(np.concatenate([order[runs[i]] for i in some]))
        keep = np.append(keep_prob, 1)[encoding.groups[: len(plain)]]
        columns = np.argsort(-keep, kind="stable")[: _MOST_CELLS // len(rows)]
        values = task.x.sample(rows, as_tensor(columns).to(task.x.device)).cpu().numpy()
        terms, index = encoding.columns.terms, plain.index[columns]
        is_number = terms.kinds()[index] == "number"
        return cls(rows, columns, values, terms.input[index], is_number, weight[rows], times[rows])

    def only(self, keep: np.ndarray) -> Self:
        """Return it with some of its columns."""
        own = {name: getattr(self, name)[keep] for name in ("columns", "inputs", "is_number")}
        return replace(self, values=self.values[:, keep], **own)

    def column(self, columns: np.ndarray) -> np.ndarray:
        """Return some of the `columns`, by their places in the model."""
        order = np.argsort(self.columns)
        return self.values[:, order[np.searchsorted(self.columns, columns, sorter=order)]]

    @cached_property
    def distinct(self) -> np.ndarray:
        return 1 + np.count_nonzero(np.diff(np.sort(self.values.T.copy()), axis=1), axis=1)

    @cached_property
    def sway(self) -> np.ndarray:
        """The most leverage that each row would have if any one column were kept, ``(n, 1)``."""
        squares = (self.values - np.average(self.values, 0, self.weight)) ** 2
        return (squares / (self.weight @ squares).clip(min=1e-300)).max(1, initial=0)[:, None]

    def bends(self, slope: np.ndarray, level: float = 2 * LEVEL) -> bool:
        """Whether the residuals follow a polynomial, a wave or a product."""
        if not len(self.columns):
            return False
        tamed, k = screen.tamed(self.values, self.weight), slope.shape[1]
        numbers = np.flatnonzero(self.is_number & (self.distinct > 2))
        if len(numbers):
            if screen.bends(tamed[:, numbers], self.weight, slope).min() < np.log(
                level / len(numbers)
            ):
                return True
            order = np.argsort(self.values.T[numbers[: _WAVY_CELLS // len(slope)]])
            waves = scipy.fft.dct(slope[order], axis=1, norm="ortho")[:, 2 : _WAVES + 2]
            squares = (waves**2 / (slope**2).mean(0).clip(min=1e-300)).sum(2)
            if special.chdtrc(k, squares.max(initial=0)) < level / 2 / max(squares.size, 1):
                return True
        count = int((_CROSSING / slope.size) ** 0.5)
        squared = screen.tamed(tamed[:, numbers[: min(count // 10, 30)]] ** 2, self.weight)
        statistic = screen.products(np.hstack([tamed[:, :count], squared]), slope)
        return bool(special.chdtrc(k, statistic.max()) < 2 * level / statistic.size)

    def partitions(self, slope: np.ndarray, drifts: bool = False) -> list[int]:
        """Return the inputs whose equal values go with alike residuals, the finest first.

        With few values, that is as likely a rough effect of the input's own, which is for a curve.
        It is taken for clusters only if another input is constant within them. Where the
        level `drifts`, rows are alike with their neighbours anyway, and that is taken out first.
        """
        places, found, n_rows = self._repeating, [], len(slope)
        order, quick = np.argsort(self.times), slope
        if drifts and len(places):
            quick = np.empty_like(slope)
            quick[order] = scipy.ndimage.convolve1d(slope[order], [-0.5, 1, -0.5], axis=0)
        for j in places:
            levels, codes = np.unique(self.values[:, j], return_inverse=True)
            is_grouped = np.count_nonzero(np.diff(codes[order])) < 2 * len(levels)
            if not _is_rough(
                codes, slope if is_grouped else quick, self.weight, LEVEL / len(places)
            ):
                continue
            others = self.inputs[self.is_constant(codes)] != self.inputs[j]
            if are_many(len(levels), n_rows) or others.any():
                found.append(j)
        return self._finest_first(found)

    def crowded(self, is_kept: np.ndarray) -> list[int]:
        """Return the inputs with few values, within which many others are constant, some kept."""
        found = []
        for j in self._repeating[self.distinct[self._repeating] <= _CROWD * len(self.columns)]:
            inputs = np.unique(self.inputs[self.is_constant(self.values[:, j])])
            if len(inputs) >= max(_CROWD, self.distinct[j] / _CROWD) and is_kept[inputs].any():
                found.append(j)
        return self._finest_first(found)

    @cached_property
    def _repeating(self) -> np.ndarray:
        """The columns that may reveal clusters. One that mostly has one value counts something."""
        is_few = self.distinct <= MOST_DISTINCT * len(self.rows)
        places = np.flatnonzero(self.is_number & is_few & (self.distinct >= FEWEST_CLUSTERS))
        values = self.values[:, places := places[:_MOST_PARTITIONS]]
        return places[(values == np.median(values, 0)).mean(0) <= 0.5]

    def _finest_first(self, places: list[int]) -> list[int]:
        def rank(j: int) -> tuple[int, bool, int]:
            steps = np.diff(np.unique(self.values[:, j]))  # Codes rise evenly, and name best.
            return -len(steps), steps.max() > 1.01 * steps.min(), int(self.inputs[j])

        return [own[-1] for own in sorted(map(rank, places))]

    def is_constant(self, codes: np.ndarray) -> np.ndarray:
        """Return which columns vary, but not within the clusters of these rows."""
        _, first, codes = np.unique(codes, True, True)
        is_few = (self.distinct > 1) & (self.distinct <= len(first))
        is_few[is_few] = (self.values[:, is_few] == self.values[:, is_few][first[codes]]).all(0)
        return is_few

    def own_slope(self, codes: np.ndarray, slope: np.ndarray, known: list[int]) -> int | None:
        """Return the number whose effect differs most between these clusters, if any does."""
        is_fit = self.is_number & ~self.is_constant(codes) & ~np.isin(self.inputs, known)
        places, sizes = np.flatnonzero(is_fit)[:_MOST_SLOPES], np.bincount(codes).clip(min=1)
        scores = []
        for own in self.values.T[places]:
            within = own - (np.bincount(codes, own) / sizes)[codes]
            scores.append(
                _likeness(scipy.sparse.csr_array((within, (range(len(own)), codes))), slope)
            )
        is_clear = scores and max(scores) > -special.ndtri(LEVEL / len(scores))
        return int(self.inputs[places[np.argmax(scores)]]) if is_clear else None

    def alike(self, z: Any, slope: np.ndarray) -> bool:
        """Whether the rows that share one of the effects in a design have alike residuals."""
        return _likeness(z[self.rows], slope) > -special.ndtri(5 * LEVEL)

    def persists(self, z: Any, gaps: np.ndarray, slope: np.ndarray) -> bool:
        """Whether a drift's neighbouring times have alike residuals, over a few steps or many."""
        sums, series = z[self.rows].T @ slope, np.append(0, np.cumsum(np.isinf(gaps)))
        sums -= sums.mean(0)
        excess = variance = 0.0
        for lag in range(1, min(33, len(sums))):
            products = (sums[lag:] * sums[:-lag])[series[lag:] == series[:-lag]]
            excess, variance = excess + products.sum(), variance + (products**2).sum()
            if lag in (1, 4, 32) and excess > -special.ndtri(LEVEL / 3) * variance**0.5:
                return True
        return False

    def are_sorted_by(self, y: np.ndarray) -> bool:
        """Whether the rows are in the order of y, overall or within the runs of some input."""
        order = np.argsort(self.times)
        changes = np.diff(self.values[order], axis=0) != 0
        changes = changes[:, changes.mean(0) < 0.5]
        for own in y[order].T[np.ptp(y, axis=0) > 0]:
            levels, counts = np.unique(own, return_counts=True)
            steps, shares = np.diff(own), counts / len(own)
            if shares.max() > 0.1 and np.diff(own == levels[shares.argmax()]).sum() == 1:
                return True  # Such as all the zeros, before or after the rest.
            against = min(steps > 0, steps < 0, key=np.count_nonzero)
            by_chance = len(steps) * (1 - shares @ shares) / 2
            if against.sum() < max(0.3 * np.count_nonzero(steps), 0.1 * by_chance):
                return True
            if any(
                (changes[way].mean(0) > 0.98).any() for way in (steps > 0, steps < 0) if way.any()
            ):
                return True
        return _are_arranged(y[order], self.values[order, :_MOST_SLOPES])

    def slow_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs that the rows are sorted or grouped by, and those that wander."""
        steps, by_chance = (
            np.diff(self.values[np.argsort(self.times)], axis=0),
            np.diff(self.values, axis=0),
        )
        ups, downs = (steps > 0).sum(0), (steps < 0).sum(0)
        is_key = (10 * np.minimum(ups, downs) <= ups + downs) | (
            2 * (ups + downs) < (by_chance != 0).sum(0)
        )
        return self.inputs[is_key], self.inputs[steps.var(0) < 0.6 * self.values.var(0)]


def _are_arranged(y: np.ndarray, values: np.ndarray) -> bool:
    """Whether y has roughly set the rows' order, as when they are filed by its grade.

    Its inputs then go with the neighbours' y, but only through the row's own. In time, an input
    that goes with a drifting y wanders by itself.
    """
    is_key = (np.diff(values, axis=0) != 0).mean(0) < 0.1
    ranks, keys = stats.rankdata(y, axis=0), np.column_stack([values[:, is_key], np.ones(len(y))])

    def beside(own: np.ndarray) -> np.ndarray:
        return np.column_stack([scipy.ndimage.convolve1d(own, w, 0, mode="mirror") for w in _NEAR])

    def nats(x: np.ndarray, known: np.ndarray, more: np.ndarray) -> float:
        fits = (own @ np.linalg.lstsq(own, x)[0] for own in (known, np.hstack([known, more])))
        before, after = (((x - fit) ** 2).mean() + 1e-9 for fit in fits)
        return (len(x) * np.log(before / after) - more.shape[1]) / 2

    near, own = beside(ranks), np.hstack([keys, y, ranks])
    least = np.log(values.shape[1] / LEVEL / 10)
    gains = [(gain, x) for x in values.T[~is_key] if (gain := nats(x, keys, near)) > least]
    return sum(gain - 3 * nats(x, own, np.hstack([near, beside(x)])) for gain, x in gains) > 0


def _likeness(z: Any, slope: np.ndarray) -> float:
    """Return the z-score of the products of residuals that share an effect."""
    sums, squares = z.T @ slope, (z**2).T @ slope**2
    variance = 2 * (squares**2 - (z**4).T @ slope**4).sum()
    return float((sums**2 - squares).sum() / max(variance, 1e-300) ** 0.5)


def _is_rough(codes: np.ndarray, slope: np.ndarray, weight: np.ndarray, level: float) -> bool:
    """Set neighbouring clusters against each other, so that a smooth effect cancels."""
    slope, weight, codes = (
        part[codes < (codes.max() + 1) // 2 * 2] for part in (slope, weight, codes)
    )
    sizes, pairs = np.bincount(codes, weight), codes // 2
    effective = 1 / (1 / sizes).reshape(-1, 2).sum(1)
    terms = slope * ((-1.0) ** codes / sizes[codes] * effective[pairs] ** 0.5)[:, None]
    sums, squares, fourths = (
        np.stack([np.bincount(pairs, own) for own in (terms**power).T]) for power in (1, 2, 4)
    )
    excess, variance = (sums**2 - squares).sum(), 2 * (squares**2 - fourths).sum()
    if variance <= 0 or excess <= 0:
        return False
    dof = min(variance**2 / (4 * ((squares**2 - fourths) ** 2).sum()), squares.size)
    totals = np.stack([np.bincount(codes, own) for own in slope.T])
    overall = (totals**2 / sizes).sum() - (slope**2 / sizes[codes, None]).sum()
    is_clear = special.chdtrc(dof, dof + excess * (2 * dof / variance) ** 0.5) < level
    return bool(is_clear and excess / effective.sum() > 0.3 * overall / sizes.sum())
