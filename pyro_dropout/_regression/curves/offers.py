"""Which parts of a finished search get a mask in the model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyro_dropout._encoding.shapes import Shape
from pyro_dropout._regression.curves.parts import Part, choose_functions, log_factor
from pyro_dropout._regression.curves.search import Search

#: Log-odds under which a part is not offered, and over which no chain would drop it.
_HOPELESS, _CERTAIN = -4.6, 9.0

#: A part is offered again with a near-copy in the place of an input, if that loses so few nats.
_LEAST_CORRELATION, _MOST_COPIES, _NEAR = 0.7, 4, 8.0

#: The chains' time is cubic in the columns that they may flip. So many go to likely parts with
#: copies, to other likely ones, and to the rest.
_ROOMS = 150, 150, 300


class Offer(NamedTuple):
    """A part for the model, with its weights' mean, ``(d, k)``: 0 unless the search kept it."""

    shape: Shape
    prior_log_odds: float
    weights: np.ndarray
    is_certain: bool
    has_copy: bool


def choose_offers(search: Search) -> list[Offer]:
    """Return the curves and then the pairs, each in the table's order."""
    likely = [part for part in search.active if part.log_odds > 0]
    copies = {part: own for part in likely if (own := _copies(search, part))}
    search.set_priors()
    paired = dict.fromkeys(one for part, own in copies.items() for one in (part, *own))
    alone = [part for part in likely if part not in paired]
    certain = [part for part in alone if part.log_odds > _CERTAIN]
    spare = [part for part in search.parts.values() if len(part.variance) and part not in likely]
    spare = [part for part in spare if part not in paired and part.log_odds > _HOPELESS]
    spare = sorted(spare, key=lambda part: -part.log_odds)[: _ROOMS[2] // 5]
    error_var = search.error_var / search.sample.growth
    used: dict[Part, np.ndarray] = {}
    for parts, room in [
        (list(paired), _ROOMS[0] * len(paired) // max(len(copies), 1)),
        ([part for part in alone if part not in certain], _ROOMS[1]),
        (spare, _ROOMS[2]),
    ]:
        used |= choose_functions(parts, min(room, search.room // 4), error_var)
    used |= choose_functions(certain, search.room - sum(map(len, used.values())), error_var)

    def offer(part: Part) -> Offer:
        inputs = tuple(search.sample.inputs[list(part.inputs)].tolist())
        weights = np.zeros((len(part.variance), search.slope.shape[1]))
        if part in search.active:
            weights[search.active[part]] = search.gaussian.mean[:, search.spans[part]].T
        shape, odds = replace(part, inputs=inputs).shape(used[part]), part.prior_log_odds
        return Offer(
            shape, odds + part.averaging, weights[used[part]], part in certain, part in paired
        )

    return sorted(map(offer, used), key=lambda o: (len(o.shape.inputs), sorted(o.shape.inputs)))


def _copies(search: Search, part: Part) -> list[Part]:
    """Return the parts that may do as well, with a near-copy in the place of one input."""
    sample, tamed, found = search.sample, search.tamed, []
    size, slope = sample.weight @ tamed**2, search.slope_without(part)
    own = log_factor(part.variance, *search.scores(part, slope))
    for j in part.inputs:
        alike = ((sample.weight * tamed[:, j]) @ tamed) ** 2 / (size * size[j]).clip(min=1e-300)
        alike[(sample.n_levels != sample.n_levels[j]) | np.isin(range(len(size)), part.inputs)] = 0
        near = np.argsort(-alike, kind="stable")[:_MOST_COPIES]
        for other in near[alike[near] > _LEAST_CORRELATION**2].tolist():
            copy = search.part(*(other if one == j else one for one in part.inputs))
            if copy is None or (copy in search.active and copy.log_odds > _CERTAIN):
                continue
            variance = _borrowed_prior(copy, part, {other: j})
            if (own - log_factor(variance, *search.scores(copy, slope))) * sample.growth < _NEAR:
                found.append(copy)
                if copy not in search.active:
                    copy.variance, copy.averaging = variance, part.averaging
    return found


def _borrowed_prior(copy: Part, part: Part, standing_for: dict[int, int]) -> np.ndarray:
    """Give each of a copy's functions the variance of the part's of the same rank."""
    functions = part.functions[:, [part.inputs.index(standing_for.get(j, j)) for j in copy.inputs]]
    table = np.full(np.maximum(functions.max(0), copy.functions.max(0)) + 1, part.variance.min())
    table[*functions.T] = part.variance
    return table[*copy.functions.T]
