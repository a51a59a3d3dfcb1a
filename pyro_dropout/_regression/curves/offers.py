"""Which parts of a finished search get a mask in the model."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pyro_dropout._encoding.shapes import Shape
from pyro_dropout._regression.curves.parts import Part, choose_functions, log_factor
from pyro_dropout._regression.curves.search import Search

#: Log-odds under which a part is not offered, and over which no chain would drop it.
_HOPELESS, _CERTAIN = -4.6, 9.0

#: What a hopeless part's prior log-odds lose, so that no guide takes it back.
_OUT = 20.0

#: A part is offered again with a near-copy in the place of an input, if that loses so few nats.
_LEAST_CORRELATION, _MOST_COPIES, _NEAR = 0.7, 4, 8.0

#: The chains' time is cubic in the columns that they may flip. So many go to likely parts with
#: copies, to other likely ones, and to the rest.
_ROOMS = 150, 150, 300


class Offer(NamedTuple):
    """A part for the model, with its weights' mean, ``(d, k)``: 0 unless the search kept it.

    `plain` has its prior variances for predictions by plain least squares, or 0 where it has no
    part in those. One that is there for them alone `is_hopeless`.
    """

    shape: Shape
    prior_log_odds: float
    weights: np.ndarray
    is_certain: bool
    has_copy: bool
    plain: np.ndarray
    is_hopeless: bool


def choose_offers(search: Search, plain: Search | None) -> list[Offer]:
    """Return the curves and then the pairs, each in the table's order.

    `plain` is the search as it was under plain least squares, if predictions may want that.
    """
    likely = [part for part in search.active if part.log_odds > 0]
    copies = {part: own for part in likely if (own := _copies(search, part))}
    search.set_priors()
    sure = [p for part in likely if part.log_odds > _CERTAIN for p in (part, *copies.get(part, ()))]
    paired = dict.fromkeys(one for part, own in copies.items() for one in (part, *own))
    alone = [part for part in likely if part not in paired]
    certain = [part for part in alone if part.log_odds > _CERTAIN]
    spare = [part for part in search.parts.values() if len(part.variance) and part not in likely]
    spare = [part for part in spare if part not in paired and part.log_odds > _HOPELESS]
    spare_room = min(_ROOMS[2], search.room // 6)
    spare = sorted(spare, key=lambda part: -part.log_odds)[: spare_room // 5]
    whole_table = search.error_var / search.sample.growth, len(search.slope) * search.sample.growth
    used: dict[Part, np.ndarray] = {}
    for parts, room in [
        (list(paired), _ROOMS[0] * len(paired) // max(len(copies), 1)),
        ([part for part in alone if part not in certain], _ROOMS[1]),
        (spare, spare_room),
    ]:
        used |= choose_functions(parts, min(room, search.room // 4), *whole_table)
    used |= choose_functions(certain, search.room - sum(map(len, used.values())), *whole_table)
    before = (
        {search.parts[p.inputs]: (p, own) for p, own in plain.active.items() if p.log_odds > 0}
        if plain
        else {}
    )
    hopeless = [part for part in before if part not in used]
    room = _ROOMS[2]
    for part in sorted(before, key=lambda part: -before[part][0].log_odds):
        whole = np.union1d(used.get(part, before[part][1]), before[part][1])
        cost = 0 if part in hopeless or part in certain else len(whole) - len(used[part])
        if cost <= room:
            used[part], room = whole, room - cost

    def offer(part: Part) -> Offer:
        inputs = tuple(search.sample.inputs[list(part.inputs)].tolist())
        weights = np.zeros((len(part.variance), search.slope.shape[1]))
        if part in search.active:
            weights[search.active[part]] = search.gaussian.mean[:, search.spans[part]].T
        shape, odds = replace(part, inputs=inputs).shape(used[part]), part.prior_log_odds
        variance = before[part][0].variance if part in before else part.variance * (part in likely)
        flags = part in certain, part in paired, variance[used[part]], part in hopeless
        odds += part.averaging - part.narrow * (part not in sure) - _OUT * flags[-1]
        return Offer(shape, odds, weights[used[part]], *flags)

    return sorted(map(offer, used), key=lambda o: (len(o.shape.inputs), sorted(o.shape.inputs)))


def _copies(search: Search, part: Part) -> list[Part]:
    """Return the parts that may do as well, with a near-copy in the place of one input."""
    sample, tamed, found = search.sample, search.tamed, []
    size, slope = sample.weight @ tamed**2, search.slope_without(part)

    def factor(one: Part, variance: np.ndarray) -> Any:
        (score,), (information,) = search.scores([one], slope)
        return log_factor(variance, score, information)

    own = factor(part, part.variance)
    for j in part.inputs:
        alike = ((sample.weight * tamed[:, j]) @ tamed) ** 2 / (size * size[j]).clip(min=1e-300)
        alike[(sample.n_levels != sample.n_levels[j]) | np.isin(range(len(size)), part.inputs)] = 0
        near = np.argsort(-alike, kind="stable")[:_MOST_COPIES]
        for other in near[alike[near] > _LEAST_CORRELATION**2].tolist():
            copy = search.part(*(other if one == j else one for one in part.inputs))
            if copy is None or (copy in search.active and copy.log_odds > _CERTAIN):
                continue
            variance = _borrowed_prior(copy, part, {other: j})
            if (own - factor(copy, variance)) * sample.growth < _NEAR:
                found.append(copy)
                if copy not in search.active or copy.log_odds <= 0:
                    copy.variance, copy.averaging, copy.narrow = (
                        variance,
                        part.averaging,
                        part.narrow,
                    )
    return found


def _borrowed_prior(copy: Part, part: Part, standing_for: dict[int, int]) -> np.ndarray:
    """Give each of a copy's functions the variance of the part's of the same rank."""
    functions = part.functions[:, [part.inputs.index(standing_for.get(j, j)) for j in copy.inputs]]
    table = np.full(np.maximum(functions.max(0), copy.functions.max(0)) + 1, part.variance.min())
    table[*functions.T] = part.variance
    return table[*copy.functions.T]
