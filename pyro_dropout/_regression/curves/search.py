"""The search for the curves and pairs that are worth a mask, and for their priors.

Each round scores new parts on the residuals, fits the promising ones together with the old, tunes
every prior to the joint evidence, and lets go of the parts that add nothing.
"""

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import expit

from pyro_dropout._core.progress import advance
from pyro_dropout._data.design import DenseDesign, as_tensor
from pyro_dropout._encoding.survey import SINGLE_PRECISION_CELLS
from pyro_dropout._gaussian.clusters import effects_variance, log_evidence, tuned
from pyro_dropout._gaussian.expansion import Expansion, array
from pyro_dropout._gaussian.prior import sparsity_odds
from pyro_dropout._gaussian.solve import Gaussian
from pyro_dropout._regression.curves import screen
from pyro_dropout._regression.curves.columns import Columns, Sample
from pyro_dropout._regression.curves.parts import Part, choose_functions, log_factor, sizes

#: So many inputs get a basis. Where there are more, `screen` picks some in each round.
MOST_INPUTS = 60

#: Products are screened among so many inputs at most, and within so many operations.
MOST_CROSSED, _CROSSING = 1000, 1e10

_ROUNDS, _STEPS, _NEW_PAIRS = 8, 3, 12

#: A fit is settled when a step moves its predictor by under this share of the noise's variance.
#: With fewer rows than these, steps are cheap and all are taken.
_SETTLED, _FEW_ROWS = 0.005, 2000

#: Leverages are exact within so many operations, and else come from at least so many draws.
_LEVERAGE_WORK, _PROBES = 1e9, 64

#: Log-odds on the residuals under which a part is not tried, and those given the others under which
#: it leaves the joint fit.
_HOPELESS, _UNLIKELY = -6.0, -3.0

#: So few rows give a part no more evidence each than the next row does, or than so many nats.
_FEW, _MOST_NATS = 3, 2.0

#: So many nats of a part's fit show in the residuals.
_MUCH = 8.0

#: Near-copies correlate by at least this.
_COPY = 0.995

#: The prior count of parts of each kind. With 1, twice as many would be claimed falsely.
EXPECTED = 0.25


class Search:
    """The `expansion`'s columns are the lines, which stay in throughout with their `variance`.

    Their `owners` are places in the sample, or -1.

    Attributes
    ----------
    gaussian : Gaussian
        Over the lines and then the `active` parts, at their `spans`.
    point, slope
        The predictor under it, and the rows' slopes there.
    """

    def __init__(
        self,
        sample: Sample,
        expansion: Expansion,
        variance: np.ndarray,
        room: int,
        owners: Any = -1,
    ) -> None:
        self.owners = np.broadcast_to(owners, len(variance))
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
        #: Whether a part's evidence is set wholly against the noise in its own rows.
        self.is_wary = False
        self._var: Any = None
        self.columns = Columns(sample)
        #: What each column of the expansion is: a line's place, or a part's inputs and a function.
        self._keys: list[Any] = []
        self._values = self.lines
        self.gaussian: Gaussian

    def run(self, with_pairs: bool, revise: Callable[["Search"], bool]) -> None:
        """`revise` may change the expansion after a fit, and says whether it did so by much."""
        quiet = 0
        for number in range(_ROUNDS if len(self.sample.inputs) else 0):
            before = set(self.active)
            if number < _ROUNDS - 2:
                self._widen(with_pairs)
                self._admit(with_pairs and number > 0)
            has_changed = number > 0 and revise(self)
            self.refit()
            quiet = quiet + 1 if self._likely() <= before and number and not has_changed else 0
            if quiet >= (1 if len(self.active) < 4 else 2):
                break

    def extend(self, with_pairs: bool) -> None:
        """Take one more round, after the rows have changed, if any part has become likely."""
        before, self.tried = dict(self.active), {}
        if len(self.sample.inputs):
            self._widen(with_pairs)
            self._admit(with_pairs)
        if any(part.log_odds > 0 for part in self.active if part not in before):
            self.refit()
        else:
            self.active = before

    def refit(self, is_settled: bool = False) -> None:
        """If it `is_settled`, the expansion suits the fit already."""
        self._fit(is_settled)
        while self._prune():
            self._fit(False)

    def doubt(self) -> None:
        """From now on, let go of parts that only fit a noisy corner of the table."""
        self.is_wary = True
        while self._prune():
            self._fit(False)

    def tune_spreads(self) -> bool:
        """Set those of any random effects, and say whether they changed much."""
        before: Any = self.expansion.latent
        if before:
            self.expansion = tuned(self.expansion, self.gaussian, before)[0]
        return bool(before and before.change_from(self.expansion.latent) > 0.3)

    def log_posterior(self) -> float:
        """Return that of the model as `refit` left it, up to a constant."""
        priors = sum(part.averaging + part.prior_log_odds for part in self.active)
        return log_evidence(self.expansion, self.gaussian) - self._dropped + priors

    def copy(self) -> "Search":
        """Return one that can go another way."""
        twin, parts = copy.copy(self), {part: replace(part) for part in self.parts.values()}
        twin.parts = {key: parts[part] for key, part in self.parts.items()}
        for name in ("active", "tried", "spans"):
            setattr(twin, name, {parts[part]: own for part, own in getattr(self, name).items()})
        return twin

    def limitation(self) -> str | None:
        if (total := self.sample.n_inputs) <= MOST_INPUTS:
            return None
        seen = len(self.sample.inputs)
        return (
            f"Curves and pairs were sought for {MOST_INPUTS} inputs at a time, which a quick test "
            f"picked from {'all' if seen >= total else f'the likeliest {seen:,}'}."
        )

    def leverage(self) -> np.ndarray:
        """Return the share of each row's predictor that comes from its own y.

        Where that is only estimated, it is kept well under 1.
        """
        now, count = self.expansion, max(int(_LEVERAGE_WORK / (self._values.size + 1)), _PROBES)
        if now.latent:
            return (now.curvature * self.point.var).clip(max=0.9)
        if self._var is None:
            probes = (self.gaussian.probes(k, count).T for k in range(now.slope.shape[1]))
            spreads = (own.astype(self._values.dtype) @ self._values for own in probes)
            self._var = np.column_stack([np.einsum("an,an->n", own, own) for own in spreads])
        leverage = now.curvature * (self._var + now.has_bias / now.curvature.sum(0))
        return leverage.clip(max=0.99 if count >= len(self._values) else 0.9)

    def doubtful(self) -> np.ndarray:
        """Return the part of the predictor that comes from lines which may be chance."""
        lost = self.gaussian.doubtful(count := len(self.lines), 2 * np.log(10 * count + 1))
        return (lost[:-1].T.astype(self._values.dtype) @ self._values).T + lost[-1]

    @property
    def error_var(self) -> float:
        """The squared standard error of a weight whose column has variance 1."""
        return float(1 / self.expansion.curvature.sum(0).mean())

    def slope_without(self, part: Part) -> np.ndarray:
        """Return `slope` with a part's effect left in the residuals."""
        return self.slope + self.expansion.curvature * self._effect(part)

    def _effect(self, part: Part) -> np.ndarray:
        values = self._values[span := self.spans[part]]
        return (self.gaussian.mean[:, span].astype(values.dtype) @ values).T.astype(float)

    def _likely(self) -> set[Part]:
        return {part for part in self.active if part.log_odds > 0}

    def part(self, *inputs: int) -> Part | None:
        if (key := tuple(sorted(inputs))) not in self.parts and (new := self.columns.part(key)):
            self.parts[key] = new
        return self.parts.get(key)

    def _widen(self, with_pairs: bool) -> None:
        """Choose the inputs of this round: those in a part, and then the most promising."""
        size, weight, slope = len(self.sample.inputs), self.sample.weight, self.slope
        promise = np.zeros(size)
        if size > MOST_INPUTS:
            promise = -screen.bends(self.tamed, weight, slope) - np.log(size)
            promise = np.maximum(promise, np.where(self.sample.keep_prob > 0.5, 3, -np.inf))
            if with_pairs:
                count = int(min(size, MOST_CROSSED, (_CROSSING / slope.size) ** 0.5))
                statistic = screen.products(self.tamed[:, :count], slope).max(1)
                best = -stats.chi2.logsf(statistic, slope.shape[1])
                promise[:count] = np.maximum(promise[:count], best - np.log(size * count))
            promise[[j for part in self.active for j in part.inputs]] = np.inf
        self.inputs = np.argsort(-promise, kind="stable")[:MOST_INPUTS].tolist()

    def _admit(self, with_pairs: bool) -> None:
        every = [self.part(j) for j in self.inputs]
        every += [self.part(*pair) for pair in self._promising_pairs()] if with_pairs else []
        new = [part for part in every if part is not None and part not in self.active]
        grid = sizes(self.error_var)
        for part, score, information in zip(new, *self.scores(new), strict=True):
            part.variance = np.zeros(0)
            part.tune(score, information, *grid)
        self.set_priors()
        new.sort(key=lambda part: -part.log_odds)
        new = [part for part in new if part.log_odds > _HOPELESS]
        new = [part for part in new if part.evidence > self.tried.get(part, -np.inf) + 2]
        new = self._without_copies(new)
        pairs = [part for part in new if len(part.inputs) == 2]
        for part in (part for part in new if part not in pairs[_NEW_PAIRS:]):
            self.tried[part], self.active[part] = part.evidence, np.zeros(0, dtype=int)

    def _without_copies(self, new: list[Part]) -> list[Part]:
        """Parts of near-copies that came in together would split a prior, and so need each other.

        So one comes in at a time. A pair of near-copies is a curve, and does not come in.
        """
        inputs = [*dict.fromkeys(j for part in new for j in part.inputs)]
        products = (tamed := self.tamed[:, inputs]).T * self.sample.weight @ tamed
        is_copy = products**2 >= _COPY**2 * np.outer(products.diagonal(), products.diagonal())
        first = {j: own.argmax() for j, own in zip(inputs, is_copy, strict=True)}
        best = {frozenset(map(first.get, part.inputs)): part for part in reversed(new)}
        chosen = {part for key, part in best.items() if len(key) == len(part.inputs)}
        return [part for part in new if part in chosen]

    def _promising_pairs(self) -> list[tuple[int, int]]:
        """Score all pairs on their smoothest few functions."""
        inputs = self.inputs
        if len(inputs) < 2:
            return []
        count = int(np.clip(300 // len(inputs), 3, 12))
        values = np.zeros((len(inputs), count, len(self.slope)), dtype=np.float32)
        spectra = np.zeros((len(inputs), count))
        for place, (_, roughness, own) in enumerate(map(self.columns.side, inputs)):
            values[place, : len(own)], spectra[place, : len(own)] = (
                own[:count],
                roughness[:count] ** -1.5,
            )
        spectra /= spectra.sum(1, keepdims=True).clip(min=1e-300)
        flat = values.reshape(-1, values.shape[-1])
        squares = flat**2
        products = (
            screen.crossed(flat, flat, self.slope).astype(float),
            screen.crossed(squares, squares, self.expansion.curvature).astype(float),
        )
        first, second = np.triu_indices(len(inputs), 1)
        scores, information = (
            part.reshape(*spectra.shape, *spectra.shape, -1)[first, :, second].reshape(
                len(first), count**2, -1
            )
            for part in products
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

    def scores(self, parts: list[Part], slope: np.ndarray | None = None) -> tuple[Any, Any]:
        """Return their functions' scores on the residuals, and their information, ``(d, k)``."""
        slope = self.slope if slope is None else slope
        scores = [self.columns.score(part, slope) for part in parts]
        return scores, self.columns.information(parts, self.expansion.curvature)

    def _lay_out(self) -> None:
        """Give the expansion the lines, and the functions of the active parts that count."""
        self.active = choose_functions(
            list(self.active), self.room, self.error_var, len(self.slope)
        )
        ends = np.cumsum([len(self.lines), *map(len, self.active.values())])
        self.spans = {part: slice(*ends[i : i + 2]) for i, part in enumerate(self.active)}
        keys: list[Any] = [*range(len(self.lines))]
        keys += [(part.inputs, i) for part, used in self.active.items() for i in used.tolist()]
        places = {key: place for place, key in enumerate(keys)}
        moved = np.array([places.get(key, -1) for key in self._keys], dtype=int)
        is_large = self.active and len(keys) * len(self.slope) >= SINGLE_PRECISION_CELLS
        columns = np.empty((len(keys), len(self.slope)), np.float32 if is_large else float)
        columns[: ends[0]] = self.lines
        for part, used in self.active.items():
            self.columns.fill(part, used, columns[self.spans[part]])
        is_alike = self._keys and columns.dtype == self._values.dtype
        x = DenseDesign(as_tensor(columns).T)
        self.expansion = self.expansion.over(x, moved if is_alike else None)
        self._keys, self._values = keys, columns

    def _fit(self, is_settled: bool) -> None:
        self._lay_out()
        parts, self._var, self._dropped = list(self.active), None, 0.0
        steps, is_latent = _STEPS * bool(parts), self.expansion.latent is not None
        for step in range(max(steps, not (is_latent or is_settled)) + 1):
            advance(f"weighing {len(parts)} curves and pairs" if parts else "weighing the rows")
            now = self.expansion
            if not step or (now.outcome.is_additive and not is_latent) or not parts:
                is_tuned = is_settled or (is_latent and now.is_exact)
                self.expansion = now.at(self.point) if is_tuned else now.refitted(self.point)
                if step and now.is_exact:  # Only the noise has changed.
                    change = now.curvature[0] / self.expansion.curvature[0]
                    quadratic = self.gaussian.quadratic.over(change)
                else:
                    quadratic, doubt = self.expansion.quadratic(), effects_variance(self.expansion)
            own = (part.variance[used] for part, used in self.active.items())
            self.gaussian = Gaussian(quadratic, np.concatenate([self.line_variance, *own]))
            before = self.point.mean
            self.point, self.slope = self.expansion.stepped(self.gaussian, doubt)
            if step < steps:
                self._tune()
                moved = self.expansion.curvature * (self.point.mean - before) ** 2
                is_small = moved.sum() < _SETTLED * self.expansion.outcome.weight.sum()
                if is_small and len(moved) >= _FEW_ROWS:
                    break

    def _tune(self) -> None:
        parts = list(self.active)
        inside, grid = self.gaussian.given_others(), sizes(self.error_var)
        for part, *found in zip(parts, *self.scores(parts), strict=True):
            for whole, values in zip(found, inside, strict=True):
                whole[self.active[part]] = values[self.spans[part]]
            part.tune(found[0], found[1], *grid)

    def _prune(self) -> bool:
        """Drop hopeless parts one at a time, since each of two near-copies makes the other so.

        Returns whether one of them had taken much out of the residuals.
        """
        lines = slice(len(self.lines))
        mean, var = self.gaussian.mean[:, lines], self.gaussian.var[:, lines]
        self._line_factors = (mean**2 / var + np.log(var / self.line_variance)).sum(0) / 2
        noise = self._noise()
        factors = {part: self._weigh(part, noise) for part in self.active}
        self.set_priors()
        dropped: list[float] = []
        for part in sorted(self.active, key=lambda part: part.log_odds):
            factor = self._weigh(part, noise) if dropped else factors[part]
            if part.log_odds < min(_UNLIKELY + part.narrow, 0):
                self.gaussian.drop(self.spans[part])
                dropped.append(factor)
                del self.active[part]
        self._dropped += sum(dropped)
        return max(dropped, default=0) > _MUCH

    def _noise(self) -> np.ndarray:
        """Return each row's squared error when it is left out, over the average.

        Errors may also be shapes that are still missing, the more so the less of y they make up.
        So until the search `is_wary`, their unevenness counts by that share.
        """
        now, weight = self.expansion, self.expansion.outcome.weight
        if not (self.active and (self.is_wary or now.outcome.is_additive)):
            return np.ones_like(weight)
        left = 1 - self.leverage() / weight.clip(min=1)[:, None]
        squares = ((self.slope / left) ** 2 / now.curvature).mean(1) + 1e-12
        signal = (now.curvature.mean(0) * self.point.mean.var(0)).mean()
        share = 1 if self.is_wary else squares.mean() / (squares.mean() + signal)
        return 1 + share * (squares / squares.mean() - 1)

    def _weigh(self, part: Part, noise: np.ndarray) -> float:
        """Set a part's evidence, and return its whole log Bayes factor.

        It can fit any outlier and any noisy corner of the table. So what a few rows alone give is
        taken off, and the rest is set against the `noise` in the rows that give it.
        """
        gain, cost = self.gaussian.log_factor(self.spans[part])
        shares = (self.expansion.curvature * self._effect(part) ** 2).sum(1) + 1e-300
        repeats = self.expansion.outcome.weight.clip(min=1)
        shares *= gain / shares.sum() / repeats
        rows = np.argpartition(-shares, min(_FEW, len(shares) - 1))[: _FEW + 1]
        shares = repeats * shares.clip(1e-300, max(shares[rows].min(), _MOST_NATS))
        part.narrow = gain - shares.sum() / max(np.average(noise, weights=shares), 1)
        part.evidence = gain - cost + part.averaging - part.narrow
        return gain - cost

    def _prior(self) -> Callable[[tuple[int, ...]], float]:
        """Return the prior log-odds of a part given the others, by the inputs that it joins.

        Each kind has a keep probability of its own, which is integrated out: curves, and pairs of
        which no input, one or both matter by themselves.
        """
        # A line may have stood in for another input's curve, and be needless now.
        factors = np.bincount(self.owners + 1, self._line_factors, len(self.sample.inputs) + 1)
        matters = (self.sample.keep_prob > 0.5) & (factors[1:] > -1)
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
            odds = sparsity_odds(max(count, others + 1), others, 0, EXPECTED)
            return float(odds + self.sample.leaning[list(inputs)].sum())

        return log_odds

    def set_priors(self) -> None:
        log_odds = self._prior()
        for part in self.parts.values():
            part.prior_log_odds = log_odds(part.inputs)
