"""The predictions of a fit whose rows count unequally, or with a drift along undated rows.

Such a fit gives up the noisy rows to fit the quiet ones, and leaves slow changes to the drift. That
is right for telling which inputs matter. But curves and pairs are only roughly the truth, and it
then loses in squared error; where the quiet rows' noise has a tail, it misses their mean; and a new
row's place in the drift is unknown, save by its inputs. So the inputs that matter predict by plain
least squares.
"""

import copy
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pyro_dropout._encoding.encoding import Encoding
from pyro_dropout._gaussian.clusters import Random
from pyro_dropout._gaussian.expansion import array
from pyro_dropout._gaussian.sampled import Sampled
from pyro_dropout._regression.curves.columns import Sample
from pyro_dropout._regression.curves.search import Search
from pyro_dropout._regression.linear import Found
from pyro_dropout._regression.member import Solved
from pyro_dropout._regression.mixture import Mixture
from pyro_dropout._regression.structure.rows import Learned
from pyro_dropout._regression.structure.study import Study

#: An input under this probability gets no shape, and keeps the line that it has.
_POSSIBLE = 0.25

_MOST_LINES = 1000


def for_prediction(found: Found, encoding: Encoding, study: Study) -> tuple[Found, Learned]:
    """Return the same findings with such predictions, and the noise that those leave."""
    sampled, signs, learned = (
        cast(Sampled, found.selection.sampled),
        study.signs,
        study.rows.learned,
    )
    is_timeless, parts = study.dependence.is_timeless, study.dependence.parts
    matters = encoding.by_input(found.selection.keep_prob) > _POSSIBLE
    may_bend = matters
    if is_timeless:  # Only inputs that wander themselves can follow the drift by chance.
        keys, wandering = signs.slow_inputs()
        matters[keys] = True
        may_bend = matters | ~np.isin(range(len(matters)), wandering)
    shapes = [
        (own.plain if own.plain.any() else own.shape.variance * (prob > 0.5))
        * may_bend[list(own.shape.inputs)].all()
        for own, prob in zip(study.offers, sampled.keep_prob[encoding.n_masks :], strict=False)
    ]
    weights = np.vstack([own.numpy() for own in Mixture(found.members).coefficients()])
    weights += 0 if found.shift is None else found.shift
    width, n_shapes = len(encoding.plain), sum(own.any() for own in shapes)
    is_open = matters[encoding.columns.terms.input[encoding.plain.index]] & (
        encoding.groups[:width] >= 0
    )
    is_open &= is_open.cumsum() <= _MOST_LINES
    lines = np.maximum(
        study.blocks.variance, 10 * (weights**2).max(1)[: len(study.blocks.variance)]
    )
    variance = np.concatenate([lines[:width] * is_open, *shapes])
    columns, weights[width:-1] = np.flatnonzero(variance), 0

    now = found.expansion.narrowed(columns, weights, signs.rows)
    kept = study.dependence.places_of(encoding.shared)
    clusters = study.plain.latent
    if sum(parts[i].prior.size for i in kept) != (clusters.z.shape[1] if clusters else 0):
        clusters = study.dependence.joined([study.dependence.as_in(now)[i] for i in kept])
    now = replace(now, outcome=study.plain.outcome, latent=clusters).at(study.plain.point)
    search = Search(Sample.empty(signs.weight), now, variance[columns], 0)
    search.refit(is_settled=not is_timeless)
    now, weights[[*columns, -1]] = search.expansion, search.gaussian.weights
    shift, random = weights - sampled.mean, None
    if found.random is not None and kept:
        random, effects = (
            _only(found.random, kept),
            now.effects(now.predictor(search.gaussian.weights)),
        )
        random = replace(random, mean=effects - random.moved(shift[[*sampled.varying, -1]]))

    outcome: Any = now.outcome
    if study.rows.varies:
        if is_timeless:
            before = learned.size.features if learned.size else np.zeros(0)
            signs = signs.only(may_bend[signs.inputs] | np.isin(signs.columns, before))
        learned, scale = study.rows.left_out(search, signs)
        # Each shape's two hyperparameters were tuned to these rows, which Akaike's rule charges.
        scale *= (1 + 4 * n_shapes / signs.weight.sum()) ** 0.5
        outcome = outcome.with_noise(scale / array(outcome.noise[0]))
    outcome = outcome.with_noise(1 / sampled.noise) if now.is_exact else outcome
    # The errors of rows left out hold the doubt about the weights. Of lines alone there is little,
    # and it must grow where they are carried on. Under a link it would bias the mean.
    doubt = not study.rows.varies or not (n_shapes or kept)
    doubt &= outcome.likelihood.link == "identity"
    likelihood = copy.deepcopy(outcome.likelihood).to(found.expansion.x.device)
    members = [found.members[0], Solved(sampled, likelihood, doubt=float(doubt))]
    return found._replace(members=members, shift=shift, random=random), learned


def _only(random: Random, parts: list[int]) -> Random:
    places = np.r_[*(random.spans[i] for i in parts)]
    covariance, doubt = ([own[i] for i in parts] for own in (random.covariance, random.doubt))
    lean = None if random.lean is None else random.lean[:, places]
    return Random(covariance, random.mean[places], doubt, lean)
