"""How much each row tells: by its noise, and by how rows with the same inputs agree."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pyro_dropout._data.design import as_tensor
from pyro_dropout._encoding.rows import per_witness
from pyro_dropout._encoding.task import Task
from pyro_dropout._gaussian.expansion import Expansion, array
from pyro_dropout._regression.curves.search import Search
from pyro_dropout._regression.noise import Form, Size
from pyro_dropout._regression.structure import spread
from pyro_dropout._regression.structure.signs import FEWEST_ROWS, LEVEL, Signs
from pyro_dropout.likelihoods._continuous import MIN_SCALE

#: No row counts for more than so many times the typical one, or less, by its noise.
_MOST_PRECISION = 100.0

#: With fewer degrees of freedom among the distinct inputs, their misfit is as likely an effect.
_FEWEST_CELLS = 20

#: A revision is no change if the working rows move by less than this, in units of the noise.
_SETTLED = 0.1

#: With this share of y at one end, as with zeros, those rows' errors are the mean itself. A useless
#: line in it would set their weights and limits, and so confirm itself. There the mean goes without
#: what may be chance.
_PILED = 0.1

#: Outliers are gross if they make the noise's variance so many times what it is without them.
_GROSS = 3.0


class Learned(NamedTuple):
    """`dispersion`, from repeats, and the `excess` of the errors divide every weight."""

    size: Size | None = None
    form: Form | None = None
    clipping: spread.Clipping | None = None
    dispersion: float = 1.0
    excess: float = 1.0

    @property
    def is_uneven(self) -> bool:
        return bool(self.size or self.form)

    def __bool__(self) -> bool:
        return self.is_uneven or self.dispersion * self.excess != 1

    def working(self, y: Any, weight: Any, mean: Any, factor: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the y and the weights for a Normal regression. `factor` is that of `size`."""
        if self.clipping:
            y = mean + factor * self.clipping((y - mean) / factor)
        if self.size:
            precision = 1 / (factor**2).mean(1)
            precision = (precision / np.median(precision)).clip(
                1 / _MOST_PRECISION, _MOST_PRECISION
            )
            # With their sum unchanged, such weights give the likelihood of uneven noise exactly.
            weight = weight * precision / np.average(precision, weights=weight)
        return y, weight / self.dispersion / self.excess


class Rows:
    """`noise` is the estimator's. If the targets were turned, `back` turns them back."""

    def __init__(self, task: Task, signs: Signs, noise: str, back: np.ndarray | None) -> None:
        self.signs, self.noise, self.back, likelihood = signs, noise, back, task.likelihood
        self.y = array(likelihood.linked(task.y)).reshape(len(task.y), -1)[signs.rows]
        self.is_final, self.pull, self.chance = False, np.zeros_like(self.y), np.zeros_like(self.y)
        self.varies = noise != "constant" and likelihood.additive and likelihood.exact
        at_ends = (signs.weight @ (self.y == end) for end in (self.y.min(0), self.y.max(0)))
        self.is_piled = max(map(np.max, at_ends)) > _PILED * signs.weight.sum()
        self.has_form = noise != "constant" and likelihood.varying() is not None
        is_bounded = likelihood.upper is not None or "trials" in likelihood.takes
        self.is_quasi = noise != "constant" and is_bounded
        self.learned, alike = Learned(), task.layout.alike
        self.most_dispersion = per_witness(signs.weight) * (
            noise != "constant" and alike is not None
        )
        if self.most_dispersion > 1.01:
            self.alike = np.unique(alike[signs.rows], return_inverse=True)[1]

    def are_unlike(self, linear: Expansion, slope: np.ndarray) -> bool:
        """Whether a linear fit's residuals suggest that anything is to be learned."""
        mean, var, curvature = (own[self.signs.rows] for own in (*linear.point, linear.curvature))
        leverage = (var * curvature).clip(max=0.9)
        return bool(self._learn(mean, leverage, slope, curvature, True))

    def revise(self, search: Search) -> bool:
        """Set the search's rows to suit its residuals, and say whether they changed much."""
        if not (self.varies or self.is_quasi or self.most_dispersion > 1.01):
            return False
        now, leverage, before = search.expansion, search.leverage(), self.learned
        if self.varies and self.is_final and self.is_piled:
            self.chance = search.doubtful()
        self.pull = _pull(search.slope, now.curvature, leverage)
        mean = search.point.mean - self.chance
        self.learned = self._learn(mean, leverage, search.slope, now.curvature, self.is_final)
        if not (before or self.learned):
            return False
        size = self.learned.size
        factor = size.of(self.signs.column, self._turned(mean - self.pull)) if size else 1.0
        y, weight = self.learned.working(self.y, self.signs.weight, mean, factor)
        old: Any = now.outcome
        change = np.average(np.log(weight / old.weight) ** 2, weights=weight) / 4
        if self.has_form:
            change += (now.curvature * (y - array(old.y)) ** 2).sum() / weight.sum()
        outcome = replace(old, weight=weight, y=as_tensor(y) if self.has_form else old.y)
        search.expansion = replace(now, outcome=outcome).at(now.point)
        return bool(change > _SETTLED**2)

    def applied(self, task: Task, weights: np.ndarray) -> Task:
        """Return all rows as the search had its own, given its weights and its intercept."""
        if not self.learned:
            return task
        x, size, offset = task.x, self.learned.size, task.given_effects().offset
        mean = array(x.times(as_tensor(weights[:-1]).to(x.device))) + weights[-1]
        mean += 0 if offset is None else array(offset).reshape(len(mean), -1)
        mean[self.signs.rows] -= self.chance
        pull = np.zeros_like(mean)
        pull[self.signs.rows] = self.pull
        factor = size.of(x, self._turned(mean - pull)) if size else 1.0
        learned, clipping = self.learned, self.learned.clipping
        learned = learned._replace(
            clipping=clipping and clipping.spread_over(self.signs.rows, len(mean))
        )
        y, weight = learned.working(
            array(task.y).reshape(len(mean), -1), array(task.weight), mean, factor
        )
        new = task.y.new_tensor(y).reshape(task.y.shape)
        return replace(task, y=new, sample_weight=task.weight.new_tensor(weight))

    def _turned(self, values: np.ndarray) -> np.ndarray:
        return values if self.back is None else values @ self.back

    def left_out(self, search: Search, signs: Signs) -> tuple[Learned, np.ndarray]:
        """Return the noise of the search's rows, each left out, and the scale that it is in."""
        known = search.slope, search.expansion.curvature, search.leverage()
        errors = self.y - search.point.mean + _pull(*known, least=0)
        mean = search.point.mean - _pull(*known)
        size, factor = self._size(errors, mean, signs, signs.weight)
        form = spread.learn_form(errors / factor, signs.weight) if self.has_form else None
        scale = np.average((errors / factor) ** 2, 0, signs.weight) ** 0.5
        return Learned(size, form and form.over(scale)), scale

    def _size(self, errors: Any, mean: Any, signs: Signs, weight: Any) -> tuple[Size | None, Any]:
        pooled = errors if self.back is None else (errors**2).mean(1, keepdims=True) ** 0.5
        known = signs.values, signs.columns, self._turned(mean)
        size = spread.learn_size(pooled, weight, *known, self.noise == "input")
        return size, size.of(signs.column, known[2]) if size else 1.0

    def _learn(
        self, mean: Any, leverage: Any, slope: Any, curvature: Any, is_final: bool
    ) -> Learned:
        """Unless it `is_final`, only gross outliers are dealt with."""
        signs, left = self.signs, 1 - leverage
        none = Learned(dispersion=self._dispersion(leverage, slope, curvature))
        if self.is_quasi:
            return none._replace(excess=self._excess(leverage, slope, curvature, none.dispersion))
        weight, errors = signs.weight / none.dispersion, self.y - mean
        is_few = min(weight.sum(), len(weight)) < FEWEST_ROWS and self.noise != "input"
        if not self.varies or is_few or np.median(abs(errors)) < MIN_SCALE / 10:
            return none
        # The size goes by what the other rows predict, which a row's own error does not move.
        others = mean - _pull(slope, curvature, leverage)
        size, factor = (
            self._size(errors / left**0.5, others, signs, weight) if is_final else (None, 1.0)
        )
        errors, learned = errors / factor, none._replace(size=size)
        if not self.has_form:
            return learned
        clipping = spread.learn_clipping(
            errors, weight, np.maximum(leverage, signs.sway) * is_final
        )
        if not is_final and (weight @ clipping(errors) ** 2 > weight @ errors**2 / _GROSS).all():
            return none
        # A fit leans towards its rows.
        if not (form := spread.learn_form(errors / left**0.5, weight)):
            return learned
        # The model's noise will be that of the working rows.
        learned = learned._replace(clipping=clipping)
        y, working = learned.working(self.y, signs.weight, mean, factor)
        return learned._replace(
            form=form.over(np.average((y - mean) ** 2 / left, 0, working) ** 0.5)
        )

    def _excess(self, leverage: Any, slope: Any, curvature: Any, dispersion: float) -> float:
        """Set the variance of the rows' scores against the information, as a quasi-likelihood does.

        Real amounts and shares often have longer tails than their likelihood.
        """
        weight = self.signs.weight[:, None] / self.learned.dispersion / self.learned.excess
        squares = (slope**2 / weight / (1 - leverage / weight.clip(min=1))).sum(1)
        ratio, count = squares.sum() / curvature.sum(), self.signs.weight.sum() / dispersion
        is_clear = np.log(ratio + 1e-300) > -special.ndtri(LEVEL) * (4 / count) ** 0.5
        return float(ratio) if is_clear and count >= FEWEST_ROWS else 1.0

    def _dispersion(self, leverage: Any, slope: Any, curvature: Any) -> float:
        """Set the variance of the scores of rows with the same inputs against that of independent
        rows. It is 1 in a table of frequencies, and else a row's number of copies."""
        if self.most_dispersion <= 1.01:
            return 1.0
        slope, curvature = (
            self.learned.dispersion * self.learned.excess * own for own in (slope, curvature)
        )
        squares = slope**2 / self.signs.weight[:, None]
        total, own, expected, taken = (
            np.stack([np.bincount(self.alike, column) for column in part.T])
            for part in (slope, squares, curvature, leverage)
        )
        left = (1 - taken).clip(min=0)
        variance = (own if own.sum() > expected.sum() else expected) * left
        dof = min(variance.sum() ** 2 / (variance**2).sum().clip(min=1e-300), left.sum())
        if dof < _FEWEST_CELLS:
            return self.learned.dispersion
        ratio = (total**2).sum() / variance.sum()
        is_clear = special.chdtrc(dof, dof * ratio) < LEVEL / 10
        return float(min(ratio, self.most_dispersion)) if is_clear else 1.0


def _pull(slope: Any, curvature: Any, leverage: Any, least: float = 0.1) -> np.ndarray:
    """Return how far each row with so much leverage has drawn its own predictor.

    Taking the slight pulls out too would order the rows of a large level by their errors.
    """
    return slope / curvature * leverage / (1 - leverage) * (leverage > least)
