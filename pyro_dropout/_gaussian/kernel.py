"""Gibbs sweeps over the masks of a Gaussian regression, compiled by Numba.

For every column the state holds its information and its score given the kept ones, so that the
odds of a mask cost nothing, and a flip costs one pass over the kept columns' rows of X'X. Many
nearly independent columns would make that dear, so their weights are drawn one at a time.

All random numbers are handed in, as many for one state as for another. Two chains on nearly the
same problem therefore meet again after rounding has parted them.
"""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba.core import event

from pyro_dropout._core.progress import announce
from pyro_dropout._gaussian.state import Regression, State, Totals

#: A sweep is followed by a move for each two kept masks, up to so many. Numba freezes the value,
#: and looks for edits in this file alone.
MOVES = 8


def _compiled(function: Any, **options: Any) -> Any:
    options |= {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    options["_nrt"] = False  # Nothing is allocated, and counting references would double the time.
    options["no_cfunc_wrapper"] = True  # Wrappers that nothing calls would slow the compilation.
    options["no_cpython_wrapper"] = function.__name__.startswith("_")
    options["forceinline"] = function.__name__ == "_tally"  # A call copies the whole state.
    return numba.njit(function, **options)


class _Announcer(event.Listener):
    """Numba tells of each function that its cache lacks."""

    is_first = True

    def on_start(self, _: Any) -> None:
        if self.is_first:
            announce("Compiling the sampler. It takes about ten seconds, once after installing.")
        self.is_first = False

    def on_end(self, _: Any) -> None:
        pass


def _cached(function: Any) -> Callable[..., None]:
    """Compile for calls from Python. Numba's cache only saves time, so no fault in it matters."""
    compiled: list[Any] = []
    lock = threading.Lock()

    def compiled_for(types: tuple[Any, ...]) -> Any:
        cached: Any = None
        try:
            cached = _compiled(function, cache=True)
            cached.compile(types)
        except Exception:  # Damaged files raise anything. Any other fault is raised again below.
            if not getattr(cached, "signatures", None):  # Else only the writing failed.
                with suppress(Exception):
                    cached.recompile()  # Empties the cache, for the next process to fill.
                (cached := _compiled(function)).compile(types)
        return cached

    def call(*arguments: Any) -> None:
        with lock:
            if not compiled:
                with event.install_listener("numba:compile", _Announcer()):
                    compiled.append(compiled_for(tuple(map(numba.typeof, arguments))))
        compiled[0](*arguments)

    return call


@_compiled
def _update(
    r: Regression, s: State, k: int, by: np.ndarray, own: int, gain: float, step: float
) -> None:
    """Change the rank-one part that belongs to ``own`` less the kept columns times `by`."""
    row, left, pull = s.scratch[2, k], s.left[k], s.pull[k]
    for j in range(len(row)):
        row[j] = r.information[k, own, j] if own >= 0 else 0.0
    table, whole = r.information[k], len(by) - len(by) % 4
    for i in range(0, whole, 4):  # Four at a time, since writing `row` is most of the cost.
        a, b, c, d = (
            table[s.kept[i]],
            table[s.kept[i + 1]],
            table[s.kept[i + 2]],
            table[s.kept[i + 3]],
        )
        p, q, u, v = by[i], by[i + 1], by[i + 2], by[i + 3]
        for j in range(len(row)):
            row[j] -= p * a[j] + q * b[j] + u * c[j] + v * d[j]
    for i in range(len(by)):
        products, factor, inverse = table[s.kept[i]], by[i], s.inverse[k, i]
        for j in range(len(row) if i >= whole else 0):
            row[j] -= factor * products[j]
        for j in range(len(by)):
            inverse[j] += gain * factor * by[j]
        s.weights[k, i] -= factor * step
    for j in range(len(row)):
        left[j] -= gain * row[j] * row[j]
        pull[j] -= step * row[j]
    s.size[1] += (len(by) + 4) * (len(row) + 2 * len(by)) + 200


@_compiled
def _slopes(r: Regression, s: State, k: int, column: int) -> None:
    """Leave a column's regression on the kept ones in the first of `rows`."""
    n = s.size[0]
    slopes, products = s.rows[0], s.rows[1]
    for i in range(n):
        products[i] = r.information[k, column, s.kept[i]]
    for i in range(n):
        total, inverse = 0.0, s.inverse[k, i]
        for j in range(n):
            total += inverse[j] * products[j]
        slopes[i] = total


@_compiled
def _add(r: Regression, s: State, column: int) -> None:
    n, slopes = s.size[0], s.rows[0, : s.size[0]]
    for k in range(len(s.error) * (r.dof > 0)):
        # Beside its own copies a column gets no prior so wide that rounding would exceed the noise.
        least = 1e-12 * r.total[k] / (r.dof * s.noise[k]) * r.information[k, column, column]
        least -= max(s.left[k, column], 0.0)
        if least * s.variance[column] > 1:
            s.variance[column] = 1 / least
    for k in range(len(s.error)):
        _slopes(r, s, k, column)
        var = 1 / (max(s.left[k, column], 0.0) + 1 / s.variance[column])
        s.weights[k, n], s.inverse[k, n, n] = s.pull[k, column] * var, var
        for i in range(n):
            s.inverse[k, i, n] = s.inverse[k, n, i] = -slopes[i] * var
        s.error[k] -= s.weights[k, n] ** 2 / var
        _update(r, s, k, slopes, column, var, s.weights[k, n])
    s.kept[n], s.slot[column], s.size[0] = column, n, n + 1


@_compiled
def _drop(r: Regression, s: State, column: int) -> None:
    place, last = s.slot[column], s.size[0] - 1
    for k in range(len(s.error)):
        s.drawn[k, column] = 0.0
        var = max(s.inverse[k, place, place], 1e-300)
        by = s.rows[0, : last + 1]
        for i in range(last + 1):
            by[i] = s.inverse[k, place, i]
        s.error[k] += s.weights[k, place] ** 2 / var
        _update(r, s, k, by, np.int64(-1), -1 / var, s.weights[k, place] / var)
        for i in range(last):  # The last column takes the slot.
            s.inverse[k, i, place] = s.inverse[k, place, i] = s.inverse[k, last, i]
        s.inverse[k, place, place] = s.inverse[k, last, last]
        s.weights[k, place] = s.weights[k, last]
    s.kept[place], s.size[0] = s.kept[last], last
    s.slot[s.kept[place]] = place


@_compiled
def _set(r: Regression, s: State, k: int, column: int, weight: float) -> None:
    """Give a loose column another weight."""
    old, s.drawn[k, column] = s.drawn[k, column], weight
    step = weight - old
    if step != 0:
        slope = step * s.left[k, column] - 2 * s.pull[k, column]
        s.error[k] += step * (slope + (weight + old) / s.variance[column])
        if s.size[0]:
            _slopes(r, s, k, column)
            _update(r, s, k, s.rows[0, : s.size[0]], column, 0.0, step)
        else:  # The same, in a third of the time.
            pull, products = s.pull[k], r.information[k, column]
            for j in range(len(pull)):
                pull[j] -= step * products[j]
            s.size[1] += 4 * len(pull) + 200


@_compiled
def _flip(r: Regression, s: State, mask: int) -> None:
    for column in range(r.starts[mask], r.starts[mask + 1]):
        if s.z[mask]:
            _drop(r, s, column)
        else:
            _add(r, s, column)
    s.z[mask] = not s.z[mask]


@_compiled
def _rebuild(r: Regression, s: State) -> None:
    """Compute the state from its masks and variances, which also clears its rounding."""
    s.size[0] = s.size[2] = 0
    for k in range(len(s.error)):
        s.error[k] = r.total[k]
        for j in range(len(s.variance)):
            s.left[k, j], s.pull[k, j] = r.information[k, j, j], r.score[k, j]
    for mask in range(len(s.z)):
        column, is_drawn = r.starts[mask], s.z[mask] & r.loose[mask]
        s.size[2] += is_drawn
        for k in range(len(s.error) * is_drawn):
            weight, s.drawn[k, column] = s.drawn[k, column], 0.0
            _set(r, s, k, column, weight)
    for column in range(r.starts[0]):
        _add(r, s, column)
    for mask in range(len(s.z)):
        if s.z[mask] and not r.loose[mask]:
            s.z[mask] = False
            _flip(r, s, mask)


@_compiled
def _block(r: Regression, s: State, k: int, mask: int) -> tuple[float, float]:
    """Return what a mask of several columns takes from the error, and the log determinant of its
    posterior covariance over its prior's. Leave its weights' moments in `scratch`."""
    first, d, is_kept = r.starts[mask], r.starts[mask + 1] - r.starts[mask], s.z[mask]
    table = s.square  # The lower half of a covariance and a mean if kept; else their natural form.
    table[d, d], slopes, row = 0.0, s.rows[0, : s.size[0]], s.rows[1]
    means, variances = s.scratch[0, k, first:], s.scratch[1, k, first:]
    for a in range(d):
        column, own = first + a, table[a, : a + 1]
        if is_kept:
            for b in range(a + 1):
                own[b] = s.inverse[k, s.slot[column], s.slot[first + b]]
            table[d, a] = s.weights[k, s.slot[column]]
            means[a], variances[a] = table[d, a], own[a]
        else:
            _slopes(r, s, k, column)
            for b in range(a + 1):
                own[b] = r.information[k, column, first + b]
            for i in range(len(slopes)):
                factor, products = slopes[i], r.information[k, s.kept[i], first:]
                for b in range(len(own)):
                    own[b] -= factor * products[b]
            own[a] += 1 / s.variance[column]
            table[d, a], means[a], variances[a] = s.pull[k, column], 0.0, 0.0
    log_det = 0.0
    for a in range(d):  # Elimination, which leaves the inverse of the factor in place.
        pivot, variance = table[a, a], s.variance[first + a]
        pivot = max(pivot, 1e-300 if is_kept else 1 / variance)
        log_det += math.log(pivot / variance) if is_kept else -math.log(pivot * variance)
        table[a, a] = 1.0
        for j in range(d + 1):
            row[j] = table[max(a, j), min(a, j)]
        for j in range(0 if is_kept else a + 1):
            means[j] += row[j] * row[d] / pivot
            variances[j] += row[j] * row[j] / pivot
        for b in range(a + 1, d + 1):
            factor, other = row[b] / pivot, table[b, : b + 1]
            other[a] = 0.0
            for j in range(len(other)):
                other[j] -= factor * row[j]
    s.size[1] += d * (d + s.size[0]) * (d + s.size[0]) + 400 * d
    return -table[d, d], log_det


@_compiled
def _count(r: Regression, s: State) -> int:
    n = 0
    for mask in range(len(s.z)):
        n += s.z[mask] & r.counted[mask]
    return n


@_compiled
def _tally(r: Regression, s: State, t: Totals, mask: int, log_odds: float) -> float:
    """Add a mask's probability, and its weights' moments in `scratch`, to the totals."""
    prob = max(1 / (1 + math.exp(-log_odds)), 1e-30)
    t.prob[mask] += prob
    for k in range(len(s.error)):
        for column in range(r.starts[mask], r.starts[mask + 1]):
            mean = s.scratch[0, k, column]
            t.moments[0, k, column] += prob * mean
            t.moments[1, k, column] += prob * (mean * mean + s.scratch[1, k, column])
    return prob


@_compiled
def _scan(
    r: Regression, s: State, start: int, uniforms: np.ndarray, odds: np.ndarray, t: Totals
) -> int:
    """Find masks' log-odds given the others, from `start` on, and return the first that flips.

    With no `uniforms`, find those of all the masks to which an effect may move, and flip none.
    """
    z, starts, scratch, error, n_masks = s.z, r.starts, s.scratch, s.error, len(s.z)
    n, dof = _count(r, s), r.dof + s.size[2]
    for mask in range(start, n_masks):
        first, stop, is_kept = starts[mask], starts[mask + 1], z[mask]
        odds[mask] = -np.inf
        if r.loose[mask] or (not len(uniforms) and (is_kept or not r.movable[mask])):
            continue
        total = r.log_odds[mask] + (r.count_odds[n - is_kept] if r.counted[mask] else 0.0)
        for k in range(len(error)):
            if stop - first > 1:
                gain, log_det = _block(r, s, k, mask)
            else:
                if is_kept:
                    place = s.slot[first]
                    mean, var = s.weights[k, place], max(s.inverse[k, place, place], 1e-300)
                else:
                    var = 1 / (max(s.left[k, first], 0.0) + 1 / s.variance[first])
                    mean = s.pull[k, first] * var
                scratch[0, k, first], scratch[1, k, first] = mean, var
                gain, log_det = mean * mean / var, math.log(var / s.variance[first])
            if r.dof > 0:
                least = 1e-14 * r.total[k]
                rest = max(error[k] if is_kept else error[k] - gain, least)
                gain = dof * math.log(1 + max(gain, 0.0) / rest)
                for column in range(first, stop):
                    scratch[1, k, column] *= rest / max(dof - 2, 1.0)
            total += 0.5 * (gain + r.occam * log_det)
        if is_kept or s.size[0] + stop - first <= len(s.kept):
            odds[mask] = total
        s.size[1] += 100 * len(error)
        if len(uniforms) and (uniforms[mask] < _tally(r, s, t, mask, odds[mask])) != is_kept:
            return mask
    return n_masks


@_compiled
def _draw_loose(
    r: Regression, s: State, t: Totals, uniforms: np.ndarray, normals: np.ndarray
) -> None:
    """Draw each loose mask and its weight, given the noise and the other loose weights."""
    n, place = _count(r, s), 0
    for mask in range(len(s.z)):
        if not r.loose[mask]:
            continue
        column, was_kept = r.starts[mask], s.z[mask]
        total = r.log_odds[mask] + (r.count_odds[n - was_kept] if r.counted[mask] else 0.0)
        for k in range(len(s.error)):
            left = max(s.left[k, column], 0.0)
            var = 1 / (left + 1 / s.variance[column])
            mean = (s.pull[k, column] + left * s.drawn[k, column]) * var
            s.scratch[0, k, column], s.scratch[1, k, column] = mean, var * s.noise[k]
            log_det = math.log(var / s.variance[column])
            total += 0.5 * (mean * mean / (var * s.noise[k]) + r.occam * log_det)
        prob = _tally(r, s, t, mask, total)
        s.z[mask] = is_kept = uniforms[mask] < prob
        change = np.int64(is_kept) - np.int64(was_kept)
        n, s.size[2] = n + change * r.counted[mask], s.size[2] + change
        for k in range(len(s.error)):
            mean, var = s.scratch[0, k, column], s.scratch[1, k, column]
            t.mean[k, column] += prob * mean
            shift = math.copysign(math.sqrt(var), r.score[k, column]) * normals[k, place]
            if is_kept or was_kept:
                _set(r, s, k, column, mean + shift if is_kept else 0.0)
        place, s.size[1] = place + 1, s.size[1] + 100 * len(s.error)


@_compiled
def _pick(weights: np.ndarray, uniform: float) -> int:
    """Draw a position."""
    left, i = 0.0, 0
    for weight in weights:
        left += uniform * weight
    while i < len(weights) - 1 and weights[i] <= left:
        left, i = left - weights[i], i + 1
    return i


@_compiled
def _choose(log_weights: np.ndarray, uniform: float) -> int:
    """The same from logarithms, which are overwritten."""
    top = -np.inf
    for i in range(len(log_weights)):
        top = max(top, log_weights[i])
    for i in range(len(log_weights)):
        log_weights[i] = math.exp(log_weights[i] - top) if log_weights[i] > top - 30 else 0.0
    return _pick(log_weights, uniform)


@_compiled
def _draw(r: Regression, s: State, normals: np.ndarray) -> None:
    """Draw the weights that are otherwise integrated out."""
    n, root = s.size[0], s.square
    for k in range(len(s.error)):
        for i in range(n):  # Cholesky's factor, row by row.
            shift, row = 0.0, root[i]
            for j in range(i + 1):
                rest, other = s.inverse[k, i, j], root[j]
                for m in range(j):
                    rest -= row[m] * other[m]
                if j == i:
                    row[j] = math.sqrt(max(rest, 0.0))
                else:
                    row[j] = rest / other[j] if other[j] > 0 else 0.0
                # By the sign of the score, so that a column's own sign changes nothing.
                shift += row[j] * normals[k, j] * math.copysign(1.0, r.score[k, s.kept[j]])
            s.drawn[k, s.kept[i]] = s.weights[k, i] + math.sqrt(s.noise[k]) * shift
        s.size[1] += n * n * n // 3


@_compiled
def _fits(r: Regression, s: State, mask: int, fits: np.ndarray) -> float:
    """Leave the density of a kept mask's weights under each variance, up to a factor, in `fits`.

    Return that under a variance of its own, times the chance of having one.
    """
    count, squares, top, own = 0, 0.0, -np.inf, 0.0
    for column in range(r.starts[mask], r.starts[mask + 1]):
        for k in range(len(s.error)):
            count, squares = count + 1, squares + s.drawn[k, column] ** 2 / s.noise[k]
    for i in range(len(fits)):
        fits[i] = -0.5 * (count * r.widths[1, i] + squares / r.widths[0, i])
        top = max(top, fits[i])
    for i in range(len(fits)):
        fits[i] = math.exp(fits[i] - top) if fits[i] > top - 40 else 4e-18
        own += fits[i] * r.widths[2, i] * (i >= r.n_shared)
    return own


@_compiled
def _draw_slabs(r: Regression, s: State, uniforms: np.ndarray) -> bool:
    """Draw each slab's variance given the weights just drawn, and then each mask's.

    Return whether the state is stale.
    """
    is_stale, n_masks, n, chances = False, len(s.z), r.n_shared, r.widths[2]
    fits, odds, rare = s.rows[0, : len(chances)], s.rows[1, :n], 0.0
    for i in range(n, len(chances)):
        rare += chances[i]
    for slab in range(len(uniforms) - n_masks):
        for i in range(n):
            odds[i] = chances[i]
        for mask in range(n_masks):
            if s.z[mask] and r.slab[mask] == slab:
                own, total = _fits(r, s, mask, fits), 0.0
                for i in range(n):
                    odds[i] *= (1 - rare) * fits[i] + own
                    total += odds[i]
                for i in range(n):
                    odds[i] = max(odds[i] / total, 1e-200)
        shared = _pick(odds, uniforms[n_masks + slab])
        for mask in range(n_masks):
            if r.slab[mask] != slab:
                continue
            common, own = 1 - rare, rare  # A dropped mask's variance comes from the prior.
            if s.z[mask]:
                own = _fits(r, s, mask, fits)
                common *= fits[shared]
            share, choice = uniforms[mask] * (common + own) / own, shared
            if share < 1:
                for i in range(n, len(chances)):
                    fits[i] = chances[i] * (fits[i] if s.z[mask] else 1.0)
                choice = n + _pick(fits[n:], share)
            variance = r.widths[0, choice]
            for column in range(r.starts[mask], r.starts[mask + 1]):
                if s.variance[column] != variance:
                    change, s.variance[column] = 1 / variance - 1 / s.variance[column], variance
                    is_stale |= s.z[mask] & ~r.loose[mask]
                    for k in range(len(s.error)):
                        s.error[k] += change * s.drawn[k, column] ** 2
    return is_stale


@_cached
def sweep(
    r: Regression,
    s: State,
    t: Totals,
    uniforms: np.ndarray,
    normals: np.ndarray,
    chi2: np.ndarray,
    masks: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Take a sweep for each row of the random numbers. Evenly spaced ones are kept as draws.

    A row of `uniforms` has two for each mask, two for each move and one for each slab. For each
    output, `normals` has one for each slot and two for each loose mask.
    """
    n_masks, thin = len(s.z), len(uniforms) // len(masks)
    odds, movable = s.rows[2, :n_masks], s.rows[1]
    # New widths cost as much as a sweep. Loose masks are many, and leave a slab little doubt.
    every = 8 if normals.shape[2] > len(s.kept) else 2
    for step in range(len(uniforms)):
        if s.size[0] < 0:
            _rebuild(r, s)
        row = uniforms[step]
        mask = _scan(r, s, np.int64(0), row, odds, t)
        while mask < n_masks:
            _flip(r, s, mask)
            mask = _scan(r, s, mask + 1, row, odds, t)
        # Taking an effect out and drawing its place anew crosses between near-copies.
        for move in range(MOVES):
            count = 0
            for mask in range(n_masks):
                if s.z[mask] and r.movable[mask]:
                    movable[count], count = mask, count + 1
            if 2 * move < count:
                _flip(r, s, int(movable[int(row[n_masks + 2 * move] * count)]))
                _scan(r, s, np.int64(0), row[:0], odds, t)
                _flip(r, s, _choose(odds, row[n_masks + 2 * move + 1]))
        for k in range(len(s.error)):
            error = max(s.error[k], 1e-14 * r.total[k], 1e-300)
            noise = error / max(r.dof + s.size[2] - 2, 1.0) if r.dof > 0 else 1.0
            t.noise[k] += noise
            for i in range(s.size[0]):
                column, mean = s.kept[i], s.weights[k, i]
                t.mean[k, column] += mean
                if column < r.starts[0]:
                    t.moments[0, k, column] += mean
                    t.moments[1, k, column] += mean * mean + noise * s.inverse[k, i, i]
            squares = chi2[step, k]
            for i in range(s.size[2]):  # A drawn weight's prior adds a degree of freedom.
                squares += normals[step, k, -1 - i] ** 2
            s.noise[k] = error / squares if r.dof > 0 else 1.0
        _draw_loose(r, s, t, row, normals[step, :, len(s.kept) :])
        _draw(r, s, normals[step])
        for mask in range(n_masks):
            masks[step // thin, mask] = s.z[mask]
        for k in range(len(s.error)):
            for column in range(len(s.variance)):
                weights[step // thin, k, column] = s.drawn[k, column]
        is_due = step % every == every - 1
        if (is_due and _draw_slabs(r, s, row[n_masks + 2 * MOVES :])) or step % 16 == 15:
            s.size[0] = -1
