"""One Gaussian regression, to which each part is added that the evidence calls for.

The parts can stand in for each other. Clusters come first, since a rough curve would hide them.
Shapes come before a drift and before uneven noise, which would take a missed bend for their own
and so never let it be found. Then every shape must earn its place again beside those two.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._data.design import as_tensor
from pyro_dropout._encoding.encoder import room_for_shapes
from pyro_dropout._encoding.encoding import ALWAYS, Encoding
from pyro_dropout._encoding.task import Task
from pyro_dropout._gaussian.expansion import array
from pyro_dropout._gaussian.sampler import settled
from pyro_dropout._gaussian.screen import with_cancelling
from pyro_dropout._regression.curves.columns import Sample
from pyro_dropout._regression.curves.fit import likeliest_lines, sample_for, with_offers
from pyro_dropout._regression.curves.offers import Offer, choose_offers
from pyro_dropout._regression.curves.search import Search
from pyro_dropout._regression.linear import carried_on, expanded
from pyro_dropout._regression.member import Guided
from pyro_dropout._regression.structure.dependence import Dependence
from pyro_dropout._regression.structure.rows import Rows
from pyro_dropout._regression.structure.signs import FEWEST_ROWS, Signs

#: The most revisions of the rows before the shapes, and after them.
_FIRST_REVISIONS, _LAST_REVISIONS = 8, 3

#: Lines that cancel make a bend of their own. A curve beside them needs these log-odds.
_BESIDE_LINES = 3.0

#: Inputs that are mostly zero are words if there are more than these, and get no shapes unasked.
_MOST_WORDS = 200


def _words(encoding: Encoding) -> np.ndarray:
    terms, plain = encoding.columns.terms, encoding.plain
    inputs = terms.input[plain.index[plain.mostly_zero & (terms.kinds()[plain.index] == "number")]]
    return inputs if len(inputs) > _MOST_WORDS else inputs[:0]


def room_unasked(encoding: Encoding, task: Task) -> int:
    """Return how many columns "auto" may give to shapes."""
    are_words = len(_words(encoding)) == np.count_nonzero(encoding.input_mask >= ALWAYS)
    return 0 if are_words else room_for_shapes(encoding, task)


class Study:
    """Starts from a `linear` fit under `FORGuide`. `effects` and `noise` are the estimator's.

    Attributes
    ----------
    plain, offers
        After `run`, the expansion from before any drift or uneven noise, and the model's shapes.
    predicts_plainly : bool
        Whether predictions are to come from `for_prediction`.
    """

    def __init__(
        self, encoding: Encoding, task: Task, linear: Guided, effects: str, noise: str, back: Any
    ) -> None:
        self.encoding, self.task, self.linear, self.effects = encoding, task, linear, effects
        expansion, self.blocks = expanded(linear, task)
        if task.clusters is not None:
            kept = self.blocks.columns(np.flatnonzero(self.blocks.keep_prob > 0.5))
            expansion = settled(expansion, self.blocks, kept)
        self.plain = self.expansion = expansion
        self.signs = Signs.of(encoding, task, self.blocks.keep_prob)
        self.rows = Rows(task, self.signs, noise, back)
        is_kept = encoding.by_input(self.blocks.keep_prob) > 0.5
        forced = np.flatnonzero(encoding.input_mask == ALWAYS)
        self.dependence = Dependence(task, self.signs, is_kept, forced)
        room = room_unasked if effects == "auto" else room_for_shapes
        self.room = room(encoding, task) * (effects != "linear")
        self.offers: list[Offer] = []
        self.predicts_plainly = False

    def is_called_for(self) -> bool:
        """Whether an option asks for a part, or the linear fit's residuals show signs of one."""
        if self.effects in ("curves", "interactions") or self.rows.noise == "input":
            return True
        if self.signs.weight.sum() < FEWEST_ROWS:
            return False
        now = self.expansion
        slope = (now.slope - now.curvature * (now.point.mean - now.fitted))[self.signs.rows]
        return not self.dependence.repeats_lives(slope) and (
            bool(self.room and self.signs.bends(slope))
            or self.rows.are_unlike(now, slope)
            or self.dependence.is_suspected(slope)
        )

    def run(self, guide: Any) -> tuple[Encoding, Task, Guided | None]:
        """Return the table with its parts, and the fit carried on to them if there are any."""
        encoding, wider = self.encoding, self.task
        before, self.blocks = self.blocks, with_cancelling(self.expansion, self.blocks)
        blocks, lines = self.blocks, likeliest_lines(wider, self.blocks)
        search = self._search(
            lines, encoding.by_input(blocks.keep_prob) - encoding.by_input(before.keep_prob) > 0.5
        )
        offers, there, found = self.offers, search.expansion, search.gaussian.weights
        if there.latent:
            clusters = self.dependence.joined(self.dependence.as_in(there), slice(None))
            wider = replace(wider, clusters=clusters, effects=there.effects(there.predictor(found)))
        limitation, there = search.limitation(), there.over(self.expansion.x)
        del search  # It holds all the parts' columns.
        if offers or self.effects in ("curves", "interactions"):
            encoding.columns.notices.note(limitation)
            encoding, wider = with_offers(encoding, wider, offers, self.signs.rows)
        if not (offers or self.rows.learned or self.dependence.parts):
            return encoding, wider, None

        weights, means = (
            array(self.linear.model.linear.weight).copy(),
            self.expansion.weights[:-1].copy(),
        )
        weights[lines] = means[lines] = found[: len(lines)]
        keep = np.append(blocks.keep_prob, 0)
        keep[blocks.groups[lines[weights[lines] ** 2 @ there.curvature.sum(0) > 9]]] = 1
        keep = np.append(keep[:-1], [1 if offer.weights.any() else 1e-3 for offer in offers])
        more = np.vstack([weights[:0], *(offer.weights for offer in offers)])
        level = found[-1] + encoding.used.scaling.centre[len(encoding.plain) :] @ more
        given = wider = self.rows.applied(wider, np.vstack([means, more, level]))
        if offers:
            odds = np.append(blocks.log_odds, [offer.prior_log_odds for offer in offers])
            given = replace(wider, prior_keep=as_tensor(odds.clip(min=-100)).sigmoid())
        weights = np.vstack([weights, more, level])
        return encoding, wider, carried_on(given, guide, self.linear, weights, keep, there)

    def _search(self, lines: np.ndarray, cancels: np.ndarray) -> Search:
        """`cancels` marks the inputs whose lines matter only together."""
        blocks, rows, clock = self.blocks, self.signs.rows, self.task.layout.clock
        sample, with_pairs = Sample.empty(self.signs.weight), self.effects != "curves"
        if self.room:
            # The drift is the curve of the time.
            times = [clock.column] if clock and clock.column is not None else []
            straight = [*times, *_words(self.encoding)] if self.effects == "auto" else []
            sample = sample_for(self.encoding, self.task, blocks.keep_prob, rows, straight)
        narrow = self.expansion.narrowed(lines, self.expansion.weights, rows)
        inputs = np.append(self.encoding.columns.terms.input[self.encoding.plain.index], -1)[lines]
        owners = pd.Index(sample.inputs).get_indexer(inputs)
        search = Search(sample, narrow, blocks.variance[lines], self.room, owners)
        search.refit()
        self._settle(search, _FIRST_REVISIONS)
        self.dependence.note_lines(search)
        search.run(with_pairs, self._revise)

        self.plain, plain = search.expansion.over(self.expansion.x), search.copy()
        if self.task.likelihood.additive or self.rows.is_quasi:
            search.doubt()
        search, self.rows.is_final = self.dependence.with_times(search), True
        self._settle(search, _LAST_REVISIONS)
        if self.rows.learned.is_uneven or self.dependence.has_drift:
            search.extend(with_pairs)
        self.dependence.prune(search)
        if self.dependence.has_drift:
            self.predicts_plainly = self.dependence.is_timeless
        else:
            is_bent, noise = any(part.log_odds > 0 for part in search.active), self.rows.learned
            self.predicts_plainly = bool(noise.is_uneven if is_bent else noise.size and noise.form)
        for place in np.flatnonzero(cancels[sample.inputs]).tolist():
            if (curve := search.parts.get((place,))) and curve.log_odds < _BESIDE_LINES:
                curve.evidence = -np.inf
        offers = choose_offers(search, plain if self.predicts_plainly else None)
        if self.effects != "auto" or any(own.weights.any() or own.plain.any() for own in offers):
            self.offers = offers
        return search

    def _revise(self, search: Search) -> bool:
        has_clusters = self.dependence.revise(search)
        return self.rows.revise(search) or has_clusters

    def _settle(self, search: Search, count: int) -> None:
        for _ in range(count):
            before, has_changed = search.expansion, self._revise(search)
            if search.expansion is not before:
                search.refit()
            if not has_changed:
                return
