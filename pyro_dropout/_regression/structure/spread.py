"""Learning the noise from residuals: its size, its form, and the rows that a Normal can stand for.

Given its size, a row counts by its precision. Given its tails, y is replaced by Huber's
pseudo-observations, whose least squares is the robust fit and whose variance is that fit's own
(Huber 1981, section 7.10). All that follows is then a Normal regression.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from pyro_dropout._data.scaling import weighted_quantile
from pyro_dropout._encoding.shapes import Basis
from pyro_dropout._regression.noise import Form, Size

#: A line has knots at these quantiles, and is made of the value itself and of waves in its rank.
_QUANTILES, _WAVES = np.r_[0.002, 0.02, np.linspace(0.06, 0.94, 13), 0.98, 0.998], 4

#: Knots lie within Tukey's outer fences, so that a skewed column's tail cannot inflate the noise.
_FENCE = 3

_MOST_COLUMNS, _MOST_FUNCTIONS = 30, 24

#: The nats that the first function must gain, and each later one, beyond what chance gives.
_FIRST_GAIN, _LATER_GAIN = 3.5, 1.0

#: The penalty on a function of the mean that did not earn its place: a prior of +-7% on the noise.
_UNASKED = 100.0

#: A departure from the Normal must gain so many nats, after the usual charge for its parameters.
_FORM_GAIN = 2.0

#: Residuals are clipped between these multiples of their typical size, or if they lean at so many
#: standard deviations. No row may add more than so many to any effect's z-score.
_CLIPS, _LEANING_CLIP, _MOST_PULL = (1.2, 4.0), 3.5, 0.5

#: So few rows cannot show that a tail is part of the mean.
_FEW = 4

#: A squared error counts for at most so many times its expectation.
_MOST_SQUARE = 12

#: How far the logarithm of a Normal's square falls short of that of its mean.
_MEAN_LOG = 1.27


def learn_size(
    errors: np.ndarray,
    weight: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    mean: np.ndarray,
    is_asked: bool = False,
) -> Size | None:
    """Regress the errors' size on the `values` of some `columns` and on the `mean`, if it varies.

    The regression is a gamma one with the log link, and takes one function at a time.
    """
    share, sizes = weight / weight.sum(), _without_gross(errors) ** 2
    sizes = sizes / (share @ sizes).clip(min=1e-300) + 1e-6
    excess = (
        weight * (sizes.clip(max=_MOST_SQUARE) - share @ sizes.clip(max=_MOST_SQUARE)).sum(1)
    ).astype(values.dtype)
    promise = sum((excess @ own) ** 2 / own.var(0).clip(min=1e-12) for own in (values, abs(values)))
    chosen = np.sort(np.argsort(-promise, kind="stable")[:_MOST_COLUMNS])
    along = np.column_stack([values[:, chosen], mean])
    knots, tables, functions = _functions(along, weight)
    chance = np.log((1 + _WAVES) * (len(columns) + mean.shape[1]))
    taken: list[Any] = []
    left, log_size = functions.copy("K"), np.zeros_like(sizes)
    single = weight.astype(np.float32)
    while len(taken) < min(_MOST_FUNCTIONS, weight.sum() / 20):
        scores = _scores(sizes / np.exp(log_size), left, single)
        gains = (scores.sum(0) - (len(scores) - 1) * 2) / 2 - chance
        if gains[best := gains.argmax()] < (_LATER_GAIN if taken or is_asked else _FIRST_GAIN):
            break
        taken.append(best)
        unit = left[:, best] / (single @ left[:, best] ** 2) ** 0.5
        left -= np.outer(single * unit @ left, unit).T
        log_size = _regressed(sizes, functions[:, taken], weight)[1]
    if not taken:
        return None
    # A score can favour a wave where the line is the truth.
    taken = np.union1d(taken, np.array(taken) // (1 + _WAVES) * (1 + _WAVES)).tolist()
    # Noise that varies at all most often does so with the mean, and intervals are judged by that.
    first = np.arange(len(chosen), along.shape[1])[: errors.shape[1]] * (1 + _WAVES)
    more = np.setdiff1d(np.add.outer(first, [0, 2, 3]), taken).tolist()
    prior, taken = [1.0] * len(taken) + [_UNASKED] * len(more), taken + more
    slopes, log_size = (own / 2 for own in _regressed(sizes, functions[:, taken], weight, prior))
    owners, kinds = np.divmod(taken, 1 + _WAVES)
    used = np.unique(owners)
    lines = [tables[j][:, kinds[owners == j]] @ slopes[1:][owners == j] for j in used]
    # Precisions average 1, so that the rows keep their number.
    level = np.log(share @ np.exp(-2 * log_size)) / 2
    lines[0] += slopes[0] + level
    features = np.append(columns[chosen], np.arange(-mean.shape[1], 0))[used]
    limits = np.quantile(log_size + level, [0.001, 0.999], axis=0)
    return Size(features, [knots[j] for j in used], lines, limits)


def _scores(squares: np.ndarray, functions: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the chi-squared statistic of each function, for each output.

    It goes by the squared errors or by their ranks, which alone tell a small noisy group from
    stray outliers.
    """
    ranks = special.ndtri((stats.rankdata(squares, axis=0) - 0.5) / len(squares))
    both = np.hstack([squares.clip(max=_MOST_SQUARE), ranks]).astype(np.float32)
    both -= np.average(both, 0, weight)
    spread = (both**2 + np.average(both**2, 0, weight)) / 2
    spread[:, ranks.shape[1] :] = 1
    scores = (weight * both.T @ functions) ** 2 / (weight * spread.T @ functions**2 + 1e-3)
    return np.maximum(*np.vsplit(scores, 2))


def _functions(
    along: np.ndarray, weight: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Return each feature's knots, its standardised functions there, and all those on the rows."""
    every, tables, functions = [], [], []
    for own in along.T:
        *knots, low, high = weighted_quantile(own, weight, np.append(_QUANTILES, [0.25, 0.75]))
        reach = _FENCE * (high - low) or np.inf
        knots, which = np.unique(np.clip(knots, low - reach, high + reach), return_inverse=True)
        ranks = np.bincount(which, _QUANTILES) / np.bincount(which)
        table = np.column_stack([knots, np.cos(np.pi * np.outer(ranks, range(1, _WAVES + 1)))])
        # An endless last step changes no value, and serves a feature that has only one knot.
        values = Basis(np.append(knots, np.inf), np.vstack([table, table[-1]])).at(own).T.copy()
        values -= (centre := values @ weight / weight.sum())[:, None]
        size = (values**2 @ weight / weight.sum()) ** 0.5
        size[size < 1e-9] = np.inf
        every.append(knots)
        tables.append((table - centre) / size)
        functions.append((values / size[:, None]).astype(np.float32))
    return every, tables, np.vstack(functions).T


def _regressed(
    sizes: np.ndarray, x: np.ndarray, weight: np.ndarray, prior: Any = 1.0
) -> tuple[np.ndarray, ...]:
    """Return the slopes, with the intercept first, and the fitted logarithms."""
    x = np.column_stack([np.ones(len(x)), x])
    penalty = np.diag(np.append(0, np.broadcast_to(prior, x.shape[1] - 1)))
    inverse, rows = np.linalg.inv(x.T * weight @ x + penalty), x.T * weight
    slopes = inverse @ rows @ (np.log(sizes) + _MEAN_LOG)
    for _ in range(12):
        excess = (sizes / np.exp(x @ slopes)).clip(max=_MOST_SQUARE) - 1
        slopes += 0.7 * inverse @ (rows @ excess - penalty @ slopes)
    return slopes, x @ slopes


def _without_gross(errors: np.ndarray) -> np.ndarray:
    most = 4 * np.sort(abs(errors), axis=0)[-min(_FEW + 1, len(errors))]
    return errors.clip(-most, most)


def learn_form(errors: np.ndarray, weight: np.ndarray) -> Form | None:
    """Return the mixture of two or three Normals that the errors favour over one, if any."""
    n, k, share = weight.sum(), errors.shape[1], weight / weight.sum()
    standard = errors - share @ errors
    standard /= (share @ standard**2).clip(min=1e-300) ** 0.5
    # Jarque and Bera's statistic, which the Normal seldom takes beyond this.
    if n * ((share @ standard**3) ** 2 / 6 + (share @ standard**4 - 3) ** 2 / 24).max() < 12:
        return None
    charge = (k + 1) * (k + 2) / 4 * np.log(n)
    forms, scores = zip(*(mixture(errors, weight, count) for count in (1, 2, 3)), strict=True)
    best = int(np.argmax(scores - charge * np.arange(3) + [_FORM_GAIN, 0, 0]))
    return forms[best] if best else None


def mixture(errors: np.ndarray, weight: np.ndarray, count: int) -> tuple[Form, float]:
    """Fit Normals by EM, from shells of rising distance. Also returns the log-likelihood."""
    typical = _typical(errors, weight)
    distance, floor = abs(errors / typical).max(1), np.diag((0.15 * typical) ** 2)
    ends = weighted_quantile(distance, weight, np.array([0.6, 0.93][3 - count :]))
    owned, score = 1.0 * (np.searchsorted(ends, distance) == np.arange(count)[:, None]), -np.inf
    for _ in range(100):
        rows = owned * weight
        totals = rows.sum(1).clip(min=1e-9)
        means = rows @ errors / totals[:, None]
        apart = errors - means[:, None]
        # Each part also gets one row's worth of the typical spread, so that none collapses.
        spread = apart.swapaxes(1, 2) * rows[:, None] @ apart + np.diag(typical**2)
        covariances = spread / (totals + 1)[:, None, None] + floor * (count > 1)
        squares = (apart @ np.linalg.inv(covariances) * apart).sum(2)
        logs = (np.log(totals / weight.sum()) - np.linalg.slogdet(covariances)[1] / 2)[:, None]
        each = np.logaddexp.reduce(logs := logs - squares / 2)
        owned, before, score = np.exp(logs - each), score, weight @ each
        if score < before + 1e-4 * weight.sum():
            break
    return Form(totals / totals.sum(), means, covariances), score


def _typical(errors: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return a scale that outliers leave alone, which for a Normal is its standard deviation."""
    return np.array([weighted_quantile(own, weight, 0.8) / 1.28 + 1e-9 for own in abs(errors).T])


class Clipping(NamedTuple):
    """From residuals to pseudo-residuals, ``gain * clipped + shift``, by row and target."""

    limit: np.ndarray
    gain: np.ndarray
    shift: np.ndarray

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        return self.gain * errors.clip(-self.limit, self.limit) + self.shift

    def spread_over(self, rows: np.ndarray, n_rows: int) -> "Clipping":
        """Return it for a table of which it has these rows. The others get the widest limit."""
        widest = self.limit.argmax(0)[None]
        whole = [np.take_along_axis(own, widest, 0).repeat(n_rows, 0) for own in self]
        for every, own in zip(whole, self, strict=True):
            every[rows] = own
        return Clipping(*whole)


def learn_clipping(errors: np.ndarray, weight: np.ndarray, leverage: np.ndarray) -> Clipping:
    """Clip where the fit's variance is least. A tail that leans is part of the mean, so there the
    clip is mild, and what it takes from some rows is spread over all. It is tighter for a row
    that could decide a finding by itself, such as one of the few with a rare flag."""
    share, typical, found = weight / weight.sum(), _typical(errors, weight), []
    for own, size, pull in zip(_without_gross(errors).T, typical, leverage.T, strict=True):
        core = own.clip(-3 * size, 3 * size)
        tail, core = own - core, core - share @ core
        core = core**3 - 3 * core * (share @ core**2)
        signs = [weight @ part / (weight @ part**2 + 1e-300) ** 0.5 for part in (core, tail)]
        leans, spread = abs(signs[0]) > 2.5 or abs(signs[1]) > _FEW**0.5, (share @ own**2) ** 0.5
        limits = np.geomspace(
            size * _CLIPS[0], max(size * _CLIPS[1], _LEANING_CLIP * spread * leans), 8
        )
        clipped, inside = own[:, None].clip(-limits, limits), share @ (abs(own)[:, None] < limits)
        best = limits[-1 if leans else (share @ clipped**2 / inside**2).argmin()]
        limit = (_MOST_PULL * spread / pull.clip(min=1e-12) ** 0.5).clip(limits[0], best)
        shifts = leans * (share @ own - share @ clipped / inside)
        found.append([limit, *(np.interp(limit, limits, part) for part in (1 / inside, shifts))])
    return Clipping(*np.transpose(found, (1, 2, 0)))
