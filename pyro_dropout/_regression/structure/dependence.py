"""Which rows are alike beyond their inputs: clusters, a drifting level, and seasons."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from pyro_dropout._core.notices import warn
from pyro_dropout._data.survival import are_lives, doubt_about_copies
from pyro_dropout._encoding.groupings import MOST_CROSSING, Grouping
from pyro_dropout._encoding.layout import Layout, Part
from pyro_dropout._encoding.task import Task
from pyro_dropout._encoding.times import Drift
from pyro_dropout._gaussian.clusters import Clusters, gain_of, settle, tuned
from pyro_dropout._gaussian.expansion import Expansion, array
from pyro_dropout._regression.curves.search import Search
from pyro_dropout._regression.structure.signs import FEWEST_ROWS, Signs

#: A part that a test proposed must add so many nats to the evidence, and may lose some later.
_LEAST_GAIN, _SLACK = 3.0, 1.5

#: So many of the partitions that are proposed at once are tried, and so many columns as a panel's.
_MOST_TRIED, _MOST_KEYS = 3, 20

_MOST_SLOPES = 2

#: From the drift that the lines leave, so many steps are taken before any shape is let go.
_WIDE_STEPS = 2

#: A drift's levels times those of the parts that cross it. They fill its factor.
_MOST_FILLED = 3_000_000


class Dependence:
    """`parts` are those in the model, the largest first. The search has their present priors.

    `is_kept` marks the inputs that the linear fit has, and `forced` are those always kept.
    """

    def __init__(self, task: Task, signs: Signs, is_kept: np.ndarray, forced: Any) -> None:
        self.layout: Layout = task.layout
        self._is_kept, self._forced = is_kept, forced
        self.signs, self.parts = signs, list(task.layout.given)
        y = array(task.y).reshape(len(task.y), -1)
        self._times = y[:, 0] if task.likelihood.outcome == "time" else None
        self._y = (y if self._times is None else np.hstack([abs(y), y > 0]))[signs.rows]
        self._refused: set[tuple[int, ...]] = set()
        self._wide: Any = None

    @property
    def has_drift(self) -> bool:
        return any(isinstance(part.shared, Drift) for part in self.parts)

    @property
    def is_timeless(self) -> bool:
        """Whether a drift goes by the rows' order, in which new rows have no place."""
        return any(isinstance(own, Drift) and not own.clock for own, _, _ in self.parts)

    def joined(self, parts: list[Part], rows: Any = None) -> Any:
        """Return their effects on the search's rows, or on others."""
        rows = self.signs.rows if rows is None else rows
        return Clusters.of([(part.z[rows], part.prior) for part in parts]) if parts else None

    def places_of(self, shared: list[Any]) -> list[int]:
        """Return the places of the `parts` that go by these."""
        return [i for i, part in enumerate(self.parts) if any(part.shared is own for own in shared)]

    def as_in(self, expansion: Expansion) -> list[Part]:
        """Return the `parts` with an expansion's priors."""
        priors = cast(Clusters, expansion.latent).parts if self.parts else []
        return [part._replace(prior=own) for part, own in zip(self.parts, priors, strict=True)]

    def is_suspected(self, slope: np.ndarray) -> bool:
        kinds = self._clusters, self._drifts, self._seasons
        return any(next(proposed(slope), None) for proposed in kinds)

    def repeats_lives(self, slope: np.ndarray) -> bool:
        """Warn if a number's equal values go with one event, which any part would fit exactly."""
        if self._times is None or not self.layout.seeks_clusters or self.layout.is_streamed:
            return False
        for own, codes in map(self.layout.grouping, self.signs.partitions(slope)[:_MOST_TRIED]):
            doubt = doubt_about_copies(own.name(self.layout.cells.columns), codes, self._times)
            if doubt and are_lives(codes, self._times):
                warn(doubt)
                return True
        return False

    def revise(self, search: Search) -> bool:
        """Add the best of any clusters that the residuals suggest, or else tune the spreads."""
        for proposed in (self._clusters, self._slopes):
            if self._add(search, tried := list(proposed(search.slope))):
                return True
            self._refused.update(_key(part) for part in tried)
        return search.tune_spreads()

    def note_lines(self, search: Search) -> None:
        """Keep any drift that the lines leave. Shapes of inputs that wander too could hide it."""
        if best := self._best(search, list(self._drifts(search.slope))):
            parts, expansion = best
            self._wide = [own for own in parts if not _is_among(own, self.parts)], expansion.outcome

    def with_times(self, search: Search) -> Search:
        """Return a search with the drifts and the seasons that this one needs."""
        before, twin = self.parts, search.copy()
        if self._wide:
            (drifts, outcome), now = self._wide, cast(Any, twin.expansion)
            self.parts = _in_order([*self.as_in(now), *drifts])
            outcome = replace(outcome, y=now.outcome.y, weight=now.outcome.weight)
            now = replace(now, outcome=outcome, latent=self.joined(self.parts)).at(now.point)
            twin.expansion = settle(now, twin.gaussian.variance, 0.3, _WIDE_STEPS)
            twin.point = twin.expansion.point
            twin.refit()
            twin.tune_spreads()
            twin.refit()
            if twin.log_posterior() < search.log_posterior() + self._least_gain(drifts[0]):
                self.parts, twin = before, search.copy()
        for proposed in (self._drifts, self._seasons):
            while self._add(twin, list(proposed(twin.slope))):
                twin.refit()
        return twin

    def prune(self, search: Search) -> None:
        """Let go of what later parts have made needless."""
        for part in [own for own in self.parts if not _is_among(own, self.layout.given)]:
            # Without dates, the clusters' levels are all that new rows can have of a drift.
            if isinstance(part.shared, Grouping) and self.is_timeless:
                continue
            now = self.as_in(search.expansion)
            rest = [own for own in now if own.z is not part.z]
            if self._gain(search, now) - self._gain(search, rest) < self._least_gain(part) - _SLACK:
                self.parts = rest
                search.expansion = replace(search.expansion, latent=self.joined(rest))
                search.refit()

    def _gain(self, search: Search, parts: list[Part]) -> float:
        return gain_of(search.expansion, search.gaussian, self.joined(parts))

    def _add(self, search: Search, offered: list[Part]) -> bool:
        if best := self._best(search, offered):
            self.parts, search.expansion = best
        return best is not None

    def _best(self, search: Search, offered: list[Part]) -> tuple[list[Part], Expansion] | None:
        """Return the parts with the one that adds most, if enough, and the expansion with them."""
        now, best = self.as_in(search.expansion), None
        least = self._gain(search, now if offered else [])
        for part in offered:
            parts = _in_order([*(own for own in now if not _widens(part, own)), part])
            expansion, gain = tuned(search.expansion, search.gaussian, self.joined(parts))
            if (gain := gain - self._least_gain(part)) > least:
                least, best = gain + 1, (parts, expansion)  # Of two that are alike, the first.
        if best:
            priors = cast(Clusters, best[1].latent).parts
            best[0][:] = (own._replace(prior=p) for own, p in zip(best[0], priors, strict=True))
        return best

    def _crossing(self, part: Part) -> tuple[int, int]:
        """Return the levels of the largest part beside this one, and of all the rest."""
        *rest, largest = sorted(own.prior.count for own in (*self.parts, part))
        return largest, sum(rest)

    def _clusters(self, slope: np.ndarray) -> Iterator[Part]:
        layout, signs = self.layout, self.signs
        if not layout.seeks_clusters or layout.is_streamed:
            return
        known = {key[0] for key in self._refused}
        known |= {j for part in self.parts for j in part.shared.inputs}
        named = [part for part in layout.labels if part.shared.inputs[0] not in known]
        if (found := signs.partitions(slope)) and self._persists(self._common, slope):
            found = signs.partitions(slope, drifts=True)
        found = [j for j in dict.fromkeys(self._crowded + found) if j not in known][:_MOST_TRIED]
        offered = [*named, *(layout.clusters(*layout.grouping(j)) for j in found)]
        counts = [part.prior.count for part in offered]  # Equal ones are likely the same clusters.
        offered = [offered[counts.index(count)] for count in dict.fromkeys(counts)]
        yield from (part for part in offered if self._crossing(part)[1] <= MOST_CROSSING)

    def _slopes(self, slope: np.ndarray) -> Iterator[Part]:
        """Without them, what is constant in a cluster would be paired with the input instead."""
        for part in self.parts:
            own = part.shared
            if _is_among(part, self.layout.given) or not self._shields(part):
                continue
            assert isinstance(own, Grouping)
            known = own.slopes + [j for other in self.parts for j in other.shared.inputs]
            j = self.signs.own_slope(part.codes[self.signs.rows], slope, known)
            if j is not None and len(own.slopes) < _MOST_SLOPES:
                wider = self.layout.clusters(replace(own, slopes=[*own.slopes, j]), part.codes)
                yield from [wider] * (_key(wider) not in self._refused)

    def _shields(self, part: Part) -> bool:
        """Whether these are clusters within which another input is constant."""
        if not isinstance(part.shared, Grouping):
            return False
        inputs = self.signs.inputs[self.signs.is_constant(part.codes[self.signs.rows])]
        return bool(np.setdiff1d(inputs, part.shared.inputs).size)

    def _is_hidden(self, part: Part) -> bool:
        """Whether it is a drift of all rows, for which an input that wanders may be standing in."""
        return isinstance(part.shared, Drift) and part.shared.by is None and self._wanders

    @cached_property
    def _crowded(self) -> list[int]:
        return self.signs.crowded(self._is_kept)[:1]

    @cached_property
    def _wanders(self) -> bool:
        keys, wandering = self.signs.slow_inputs()
        return bool(self._is_kept[np.setdiff1d(wandering, keys)].any())

    def _least_gain(self, part: Part) -> float:
        """Inputs can hide much of their clusters, or of a drift. Those need less evidence."""
        is_crowded = isinstance(part.shared, Grouping) and [*_key(part)] == self._crowded
        if is_crowded or (_is_among(part, self.layout.labels) and self._shields(part)):
            return -_LEAST_GAIN
        return 0.0 if self._is_hidden(part) else _LEAST_GAIN

    def _drifts(self, slope: np.ndarray) -> Iterator[Part]:
        layout, alike = self.layout, self.layout.alike
        if not layout.seeks_drift or alike is None or len(slope) < FEWEST_ROWS:
            return
        are_merged = 2 * len(alike) < np.count_nonzero(layout.weight) and alike.max() + 1 < len(
            alike
        )
        known = [part.prior.count for part in self.parts if isinstance(part.shared, Drift)]
        for part in (self._common, *self._by_cluster()):
            is_timed = cast(Drift, part.shared).clock is not None
            if part.prior.count in known or (are_merged and not is_timed):  # Their order is lost.
                continue
            is_nested = part is not self._common and len(self.parts) == 1
            has_room = is_nested or np.prod(self._crossing(part)) <= _MOST_FILLED
            is_likely = has_room and (self._is_hidden(part) or self._persists(part, slope))
            if is_likely and (is_timed or not self._is_sorted):
                yield part

    def _seasons(self, slope: np.ndarray) -> Iterator[Part]:
        layout = self.layout
        if layout.seeks_drift and layout.clock and not layout.is_streamed:
            known = {part.shared.name(layout.cells.columns) for part in self.parts}
            for part in layout.seasons(cast(Drift, self._common.shared)):
                is_new = part.shared.name(layout.cells.columns) not in known
                # A drift takes most of a season out of the residuals.
                if is_new and (self.has_drift or self.signs.alike(part.z, slope)):
                    yield part

    def _persists(self, part: Part, slope: np.ndarray) -> bool:
        return self.signs.persists(part.z, cast(Drift, part.shared).gaps, slope)

    @cached_property
    def _is_sorted(self) -> bool:
        """It is asked only where a drift is likely."""
        # A drift would read an arm's effect off the few rows where the arms meet.
        keys = np.intersect1d(self.signs.slow_inputs()[0], self._forced).tolist()
        by = repr(self.layout.cells.columns.texts[keys[0]]) if keys else "the target"
        if is_sorted := bool(keys) or self.signs.are_sorted_by(self._y):
            self.layout.cells.columns.notices.note(
                f"The rows seem to be sorted by {by}, so their order is ignored. If it is "
                "that of time, name a column of times with drift."
            )
        return is_sorted

    @cached_property
    def _common(self) -> Part:
        return self.layout.drift()

    def _by_cluster(self) -> list[Part]:
        """A panel's units are its clusters, or else what tells the rows of one time apart.

        Without times, a cluster may also wander along an input for which it has a slope.
        """
        layout = self.layout
        for part in self.parts:
            if isinstance(own := part.shared, Grouping):
                along = [layout.along(j) for j in own.slopes[:1] if not layout.clock]
                return [each.drift(own, part.codes) for each in (*along, layout)]
        return [self._by_key] if self._by_key else []

    @cached_property
    def _by_key(self) -> Part | None:
        layout, signs, n_rows = self.layout, self.signs, len(self.layout.times)
        if layout.clock is None or n_rows < 1.5 * self._common.prior.count:
            return None
        keys = [part.shared.inputs[0] for part in layout.labels]
        keys += np.unique(signs.inputs[3 * signs.distinct <= len(signs.rows)]).tolist()
        drifts = (layout.drift(*layout.grouping(j)) for j in keys[:_MOST_KEYS])
        return next((part for part in drifts if part.prior.count > 0.95 * n_rows), None)


def _in_order(parts: list[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: -part.prior.count)


def _is_among(part: Part, parts: list[Part]) -> bool:
    return any(part.z is own.z for own in parts)


def _key(part: Part) -> tuple[int, ...]:
    return *part.shared.inputs, *cast(Grouping, part.shared).slopes


def _widens(part: Part, old: Part) -> bool:
    return part.shared.kind == old.shared.kind == Grouping.kind and _key(part)[:-1] == _key(old)
