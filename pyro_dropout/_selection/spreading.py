"""Keep probabilities, signals and effects, averaged over several fits."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, softmax
from torch import Tensor

from pyro_dropout._data.design import Design
from pyro_dropout._inference.posterior import Posterior
from pyro_dropout._selection.conditional import Estimates
from pyro_dropout._selection.result import Selection, Signal
from pyro_dropout._selection.search import Search
from pyro_dropout._selection.stand_ins import StandIns
from pyro_dropout._selection.working import Working

#: Optima that tell one story differ by a few nats, for no better reason than the bound's slack.
TEMPERATURE = 4.0

_MAX_SET_SIZE = 1000


def analyse(
    posteriors: Sequence[Posterior],
    x: Design,
    y: Tensor,
    row_weight: Tensor,
    offset: Tensor | None,
    groups: np.ndarray,
) -> Selection:
    """Spread each fit's effects over their stand-ins, and average. The best gives the signals."""
    stand_ins = StandIns(x, groups, row_weight)
    shares = softmax(np.array([posterior.elbo for posterior in posteriors]) / TEMPERATURE)
    keep_prob, moments, signals = 0.0, np.zeros(1), None
    for index in np.argsort(-shares, kind="stable"):
        if shares[index] < 0.01:
            break
        search = Search(Working.around(posteriors[index], x, y, row_weight, offset), stand_ins)
        search.run()
        prob, (mean, var) = _keep_prob(search), _if_kept(search)
        keep_prob = keep_prob + shares[index] / shares[shares >= 0.01].sum() * prob
        # The effect if kept: each fit counts as far as it keeps the column.
        weight = shares[index] * (np.append(prob, 1)[groups, None] + 1e-12) * np.ones_like(mean)
        if signals is None:
            signals, origin = _signals(search), mean
        moments = moments + weight * np.stack([mean**0, mean - origin, (mean - origin) ** 2 + var])
    shift, second = moments[1:] / moments[0]
    scale = (second - shift**2).clip(min=0) ** 0.5
    return Selection(np.clip(keep_prob, 0, 1), origin + shift, scale, signals or [])


def _keep_prob(search: Search) -> np.ndarray:
    """Combine the effects with the chance of one more. Other probabilities stay as fitted."""
    absent = 1 - search.working.keep_prob
    masks = search.spread_masks()
    masks = masks[~np.isin(masks, search.alone)]
    absent[masks] = expit(-search.log_odds(masks)[0])
    for effect in search.spread:
        if effect.place is not None:
            absent[effect.masks] *= 1 - effect.prob
    return 1 - absent


def _if_kept(search: Search) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of each column's weight, in the likeliest way to keep it."""
    mean, var = search.working.alone()
    groups = search.stand_ins.groups
    found = search.log_odds(search.near_unmasked)[1]
    best = np.full(len(search.working.keep_prob), -1.0)
    for effect in search.spread:
        better = effect.masks[effect.prob > best[effect.masks]]
        best[effect.masks] = np.maximum(best[effect.masks], effect.prob)
        for columns, *moments in effect.estimates:
            wanted = np.isin(groups[search.columns[columns]], better)
            found.append(Estimates(columns[wanted], *(moment[:, wanted] for moment in moments)))
    found += [search.conditional.estimates(), search.unmasked_estimates()]
    for columns, block_mean, block_var in found:
        mean[search.columns[columns]], var[search.columns[columns]] = block_mean.T, block_var.T
    return mean, var


def _signals(search: Search) -> list[Signal]:
    signals = []
    for effect in search.spread:
        if effect.place is not None:
            order = np.argsort(-effect.prob, kind="stable")[:_MAX_SET_SIZE]
            order = order[effect.prob[order] > 1e-7]
            masks = effect.masks[order]
            signals.append(Signal(masks, effect.prob[order], search.stand_ins.purity(masks)))
    fitted = search.working.keep_prob
    alone = np.union1d(
        np.setdiff1d(np.flatnonzero(fitted > 0.5), search.spread_masks()), search.alone
    )
    return signals + [
        Signal(mask[None], fitted[mask][None], np.ones(1)) for mask in alone.astype(int)
    ]
