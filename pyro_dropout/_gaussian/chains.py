"""Several chains on one regression, run until their Monte Carlo error is small."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from scipy.linalg import lapack

from pyro_dropout._core.notices import warn
from pyro_dropout._core.progress import advance, shown
from pyro_dropout._gaussian.state import Regression, State, Totals

#: Each chain runs in so many batches, whose spread gives the standard error.
BATCHES = 4

#: Draws kept from a batch. The sweeps in one are between this and `MOST_SWEEPS`, if affordable.
DRAWS, FEWEST_SWEEPS, MOST_SWEEPS = 64, 4, 4096

#: Chains whose own keep probabilities differ by more than this have not found one posterior.
DISAGREEMENT = 0.4

#: A chain's room for kept columns doubles up to this many. The time is cubic in it.
_MOST_ROOM = 600

#: A loose column correlates with no other by more than this, and no combination of them has less
#: than this share of the precision that it would have if they were independent.
_MOST_ALIKE, _LEAST_PRECISION = 0.4, 0.05

#: With fewer kept, the saving is not worth the Monte Carlo error.
FEWEST_LOOSE = 24


@dataclass(frozen=True)
class Chains:
    """What the chains found, for c columns, m masks and k outputs.

    The averages are of conditional expectations, which vary far less than the draws do.
    """

    keep_prob: np.ndarray  # (m,)
    keep_prob_se: np.ndarray  # (m,)
    gap: np.ndarray  # (m,): between the highest and the lowest chain's keep probability
    effect: np.ndarray  # (c, k): a weight's mean if it is kept
    effect_scale: np.ndarray  # (c, k): its standard deviation, likewise
    mean: np.ndarray  # (c, k): its mean, kept or not
    noise: np.ndarray  # (k,): the mean of the noise's variance
    masks: np.ndarray  # (chains, draws, m)
    weights: np.ndarray  # (chains, draws, c, k)

    def times(self, unit: np.ndarray) -> Self:
        """Multiply each column's weights."""
        names = ("effect", "effect_scale", "mean", "weights") * bool((unit != 1).any())
        return replace(self, **{name: getattr(self, name) * unit[:, None] for name in names})


@shown("Sampling")
def run_chains(
    regression: Regression,
    variance: np.ndarray,
    starts: Sequence[np.ndarray],
    *,
    tolerance: float,
    budget: float,
    rng: np.random.Generator,
) -> Chains:
    """Run a chain from each of these masks, with the weights' prior `variance` to begin with.

    They stop when no keep probability has a standard error above `tolerance`, or before they
    exceed `budget` operations. A run that falls short serves as the warm-up of a longer one.
    """
    sizes = np.diff(regression.starts) * ~regression.loose
    n_columns = regression.starts[0] + sizes.sum()
    spare = regression.starts[0] + sizes.max(initial=0)  # The unmasked, and one more mask.
    room = min(spare + 2 * max(sizes[z].sum() for z in starts) + 100, n_columns)
    most = min(max(room, _MOST_ROOM), n_columns)
    states = [_start(regression, variance, z, room) for z in starts]

    def run(batches: int, sweeps: int) -> tuple[Chains, int, bool]:
        """Also return the operations, and whether the largest model had no room to grow."""
        while True:
            before = sum(state.size[1] for state in states)
            chains, room = _run(regression, states, batches, sweeps, rng), len(states[0].kept)
            is_full = room < n_columns and spare + (chains.masks @ sizes).max() > room
            if not is_full or room == most:
                return chains, max(sum(state.size[1] for state in states) - before, 1), is_full
            states[:] = (_start(regression, s.variance, s.z, min(2 * room, most)) for s in states)

    cost = run(1, 2 * FEWEST_SWEEPS)[1]
    affordable = (budget - cost) / cost * 2 * FEWEST_SWEEPS / (BATCHES + 1)
    sweeps = int(np.clip(affordable, FEWEST_SWEEPS, DRAWS))
    budget -= cost + run(1, sweeps)[1]
    while True:
        chains, cost, is_full = run(BATCHES, sweeps)
        if np.isnan(chains.keep_prob).any() or np.isnan(chains.mean).any():
            raise ValueError(
                "The sampler lost its precision, among inputs that are all but copies of each "
                "other. Leave some of them out."
            )
        budget -= cost
        wanted = (chains.keep_prob_se.max(initial=0) / tolerance) ** 2
        affordable = min(budget / cost, MOST_SWEEPS / sweeps)
        if wanted <= 1 or affordable < 2:
            break
        sweeps *= 2 ** int(np.log2(min(max(2 * wanted, 2), affordable)))
    if is_full:
        warn(
            f"The sampler holds at most {most:,} kept columns at once, and reached that limit. "
            "Keep probabilities are too low."
        )
    return _pool_copies(regression, chains)


def with_loose(r: Regression, alike: np.ndarray, variance: np.ndarray, z: np.ndarray) -> Regression:
    """Choose the masks whose weights are drawn, given their `correlations` and some typical masks.

    To integrate a weight out makes every flip dearer, and helps only where others depend on it.
    They are judged as if all were kept, so that the draws mix whichever masks a chain reaches.
    """
    sizes = np.diff(r.starts)
    is_loose = (sizes == 1) & r.movable & ((alike > _MOST_ALIKE).sum(1) <= 1)
    if (is_loose & z).sum() < FEWEST_LOOSE + 3 * (r.starts[0] + sizes[z & ~is_loose].sum()):
        return r
    for information in r.information:
        precision, columns = information + np.diag(1 / variance), r.starts[:-1][is_loose]
        precision[columns, columns] *= 1 - _LEAST_PRECISION
        if lapack.dpotrf(precision.T, clean=0, overwrite_a=1)[1]:  # Not positive definite.
            return r
    return r._replace(loose=is_loose, movable=r.movable & ~is_loose)


def correlations(regression: Regression) -> np.ndarray:
    """Return the largest correlation in size between the columns of each two masks."""
    first, starts = regression.starts[0], regression.starts[:-1] - regression.starts[0]
    products = regression.information[:, first:, first:].sum(0)
    norms = products.diagonal().clip(min=1e-300) ** 0.5
    sizes = np.abs(products, out=products)
    sizes /= np.outer(norms, norms)
    sizes.clip(max=1, out=sizes)
    for axis in (0, 1) if len(starts) < len(sizes) else ():
        sizes = np.maximum.reduceat(sizes, starts, axis)
    return sizes


def _pool_copies(r: Regression, chains: Chains) -> Chains:
    """Average over exact copies, so that Monte Carlo error does not choose among them."""
    single = np.flatnonzero((np.diff(r.starts) == 1) & ~r.loose)
    columns = r.starts[single]
    products = r.information[0][columns[:, None], columns]
    sizes = products.diagonal()
    is_copy = abs(products) > (1 - 1e-9) * np.maximum(sizes, sizes[:, None])
    is_copy &= r.log_odds[single] == r.log_odds[single, None]
    if (is_copy.sum(1) > 1).any():
        first = is_copy.argmax(1)  # A copy's copy may be none, and overlapping sets lose weight.
        some = (is_copy := first == first[:, None]).sum(1) > 1
        mean = is_copy[some][:, some] / is_copy[some].sum(1, keepdims=True)
        signed, masks, columns = (
            mean * np.sign(products[some][:, some]),
            single[some],
            columns[some],
        )
        for values in (chains.keep_prob, chains.keep_prob_se):
            values[masks] = mean @ values[masks]
        for values, by in [
            (chains.effect, signed),
            (chains.mean, signed),
            (chains.effect_scale, mean),
        ]:
            values[columns] = by @ values[columns]
    return chains


class Disagreement(UserWarning):
    """The chains have not found one posterior."""


def flag_disagreement(chains: Chains) -> None:
    if (gap := chains.gap.max(initial=0)) > DISAGREEMENT:
        warn(
            f"The sampler's chains disagree: one keep probability differs by {gap:.2f} between "
            "them. Several sets of inputs explain the data, and their shares are uncertain. "
            "keep_prob_se shows which probabilities this affects.",
            Disagreement,
        )


def _kernel() -> Any:
    """Import on first use, so that predictions do not wait for Numba."""
    from pyro_dropout._gaussian import kernel

    return kernel


def _start(regression: Regression, variance: np.ndarray, z: np.ndarray, room: int) -> State:
    k, c = regression.score.shape
    whole = (np.zeros(size, dtype=np.int64) for size in (3, room, c))
    shapes = [(k, room, room), (k, room), (k, c), (k, c), k, (k, c), k, (3, k, c)]
    work = np.zeros((3, max(c + 1, regression.widths.shape[1]))), np.zeros((room + 1, room + 1))
    state = State._make([z.copy(), variance.copy(), *whole, *map(np.zeros, shapes), *work])
    state.noise[:], state.size[0] = 1, -1
    if regression.loose.any():
        sizes = np.diff(regression.starts)
        kept = np.flatnonzero(np.append(np.ones(regression.starts[0]), z.repeat(sizes)))
        precision = regression.information[:, kept[:, None], kept] + np.diag(1 / variance[kept])
        state.drawn[:, kept] = np.linalg.solve(precision, regression.score[:, kept, None])[..., 0]
    return state


def _run(
    r: Regression, states: list[State], batches: int, sweeps: int, rng: np.random.Generator
) -> Chains:
    (k, c), m, kept = r.score.shape, len(r.log_odds), min(sweeps, DRAWS)
    sweeps -= sweeps % kept
    masks = np.zeros((len(states), batches, kept, m), dtype=bool)
    weights = np.zeros((len(states), batches, kept, k, c))
    prob = np.zeros((len(states), batches, m))
    sums = [np.zeros((len(states), *shape)) for shape in [(2, k, c), (k, c), (k,)]]
    sweep, n_uniforms = _kernel().sweep, 2 * (m + _kernel().MOVES) + r.slab.max(initial=-1) + 1

    def drawn() -> tuple[np.ndarray, ...]:
        return (
            rng.random((sweeps, n_uniforms)),
            rng.standard_normal((sweeps, k, len(states[0].kept) + 2 * r.loose.sum())),
            rng.chisquare(max(r.dof, 1), (sweeps, k)),
        )

    def run_chain(chain: int, numbers: list[tuple[np.ndarray, ...]]) -> None:
        for batch, own in enumerate(numbers):
            totals = Totals(prob[chain, batch], *(total[chain] for total in sums))
            sweep(r, states[chain], totals, *own, masks[chain, batch], weights[chain, batch])
            advance("sampling")

    # Each chain has its own numbers and totals, so the count of threads changes no result.
    with ThreadPoolExecutor(threads := torch.get_num_threads()) as pool:
        for first in range(0, len(states), threads):
            group = range(len(states))[first : first + threads]
            own, *rest = [(chain, [drawn() for _ in range(batches)]) for chain in group]
            others = [pool.submit(run_chain, *job) for job in rest]
            run_chain(*own)
            for other in others:
                other.result()
    moments, mean, noise = (total.sum(0) for total in sums)
    count, prob = len(states) * batches * sweeps, prob / sweeps
    keep_prob, by_chain = prob.mean((0, 1)), prob.mean(1)
    # Batches of chains that disagree are not independent, and only the chains' spread shows it.
    spreads = [v.std(0) / max(len(v) - 1, 1) ** 0.5 for v in (np.concatenate(prob), by_chain)]
    se = np.where(spreads[1] > 1.7 * spreads[0], spreads[1], spreads[0])
    first, second = (
        moments / count / np.append(np.ones(r.starts[0]), keep_prob.repeat(np.diff(r.starts)))
    )
    return Chains(
        keep_prob.clip(0, 1),
        se,
        np.ptp(by_chain, axis=0),
        first.T,
        np.sqrt((second - first**2).clip(min=0)).T,
        mean.T / count,
        noise / count,
        masks.reshape(len(states), batches * kept, m),
        weights.reshape(len(states), batches * kept, k, c).swapaxes(-1, -2),
    )
