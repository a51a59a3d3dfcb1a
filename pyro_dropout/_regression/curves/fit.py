"""From a table's linear fit to one with curves and pairs."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.special import expit

from pyro_dropout._data.design import as_tensor
from pyro_dropout._encoding.encoder import room_for_shapes, with_shapes
from pyro_dropout._encoding.encoding import ALWAYS, Encoding
from pyro_dropout._encoding.task import Task
from pyro_dropout._gaussian.clusters import Clusters
from pyro_dropout._gaussian.expansion import array
from pyro_dropout._gaussian.prior import Blocks, Hints
from pyro_dropout._gaussian.sampler import settled
from pyro_dropout._regression.curves.offers import choose_offers
from pyro_dropout._regression.curves.search import MOST_INPUTS, Sample, Search
from pyro_dropout._regression.linear import carried_on, expanded, fit_guide
from pyro_dropout._regression.member import Guided
from pyro_dropout.guides import FORGuide

#: The search takes so many rows, evenly spread, and of those so many cells and inputs.
MOST_ROWS, MOST_CELLS, MOST_OFFERED = 32_768, 20_000_000, 5000

#: So many columns of the linear fit move with the parts. The others stay as they were.
_MOST_LINES = 300


def fit_shapes(
    encoding: Encoding, task: Task, first: Guided, guide: Any, with_pairs: bool
) -> tuple[Encoding, Task, Guided]:
    """Return the table with the shapes that the search offers, and the fit carried on to them."""
    room = room_for_shapes(encoding, task)
    linear = first if isinstance(first.posterior.guide, FORGuide) else fit_guide(task, "for")
    expansion, blocks = expanded(linear, task)
    if task.clusters is not None:
        expansion = settled(
            expansion, blocks, blocks.columns(np.flatnonzero(blocks.keep_prob > 0.5))
        )
        task = replace(task, clusters=cast(Clusters, expansion.latent))
    counted = np.flatnonzero(expansion.outcome.weight)
    rows = counted[np.linspace(0, len(counted) - 1, min(len(counted), MOST_ROWS)).astype(int)]
    sample, lines = _sample(encoding, task, blocks.keep_prob, rows), _lines(task, blocks)
    narrow = expansion.narrowed(lines, expansion.weights, rows)
    search = Search(sample, narrow, blocks.variance[lines], room)
    if len(sample.inputs):
        search.run(with_pairs)
    if sample.n_inputs > MOST_INPUTS:
        seen = len(sample.inputs)
        encoding.columns.notices.note(
            f"Curves and pairs were sought for {MOST_INPUTS} inputs at a time, which a quick test "
            f"picked from {'all' if seen >= sample.n_inputs else f'the likeliest {seen:,}'}."
        )
    offers = choose_offers(search)
    if not offers:
        return *with_shapes(encoding, task, [], rows), first
    narrow, found = search.expansion, search.gaussian.weights
    if task.clusters is not None:
        task = replace(task, effects=narrow.effects(narrow.predictor(found)))
    there = narrow.over(expansion.x)
    del search, narrow  # They hold all the parts' columns.
    encoding, wider = with_shapes(encoding, task, [offer.shape for offer in offers], rows)
    flags = np.transpose([(offer.is_certain, offer.has_copy) for offer in offers])
    hints = Hints(encoding.parents, *(task.n_masks + np.flatnonzero(own) for own in flags))
    wider = replace(wider, hints=hints)

    weights, keep = array(linear.model.linear.weight).copy(), np.append(blocks.keep_prob, 0)
    weights[lines], more = found[: len(lines)], np.vstack([offer.weights for offer in offers])
    information = there.curvature.sum(0)
    keep[blocks.groups[lines[found[: len(lines)] ** 2 @ information > 9]]] = 1
    keep = np.append(keep[:-1], [1 if offer.weights.any() else 1e-3 for offer in offers])
    level = found[-1] + encoding.used.scaling.centre[-len(more) :] @ more
    odds = np.append(blocks.log_odds, [offer.prior_log_odds for offer in offers])
    given = replace(wider, prior_keep=as_tensor(expit(odds)))
    weights = np.vstack([weights, more, level])
    return encoding, wider, carried_on(given, guide, linear, weights, keep, there)


def _sample(encoding: Encoding, task: Task, keep: np.ndarray, rows: np.ndarray) -> Sample:
    columns, masks = encoding.columns, encoding.input_mask
    keep_prob = encoding.by_input(keep)
    inputs = np.argsort(-keep_prob, kind="stable")
    inputs = inputs[masks[inputs] >= ALWAYS]
    n_inputs, inputs = len(inputs), inputs[: min(MOST_OFFERED, MOST_CELLS // len(rows))]
    values = task.cells.values(rows, inputs)
    varies = np.ptp(values, axis=0) > 0
    inputs, values = inputs[varies], np.asfortranarray(values[:, varies])
    leaning = np.zeros(len(inputs))
    if task.prior_keep is not None and task.n_masks:
        given = np.log(task.prior_keep.numpy())
        leaning = np.where(masks[inputs] < 0, 0, given[masks[inputs].clip(min=0)] - given.mean())
    weight = task.weight.cpu().numpy()
    return Sample(
        inputs,
        values,
        weight[rows],
        columns.with_margins()[:, inputs].T,
        np.array([len(columns.categories.get(j, ())) for j in inputs.tolist()], dtype=int),
        keep_prob[inputs],
        leaning,
        n_inputs,
        weight.sum() / weight[rows].sum(),
    )


def _lines(task: Task, blocks: Blocks) -> np.ndarray:
    """Return the likeliest columns: all, if the rows are many times as many."""
    keep = np.append(blocks.keep_prob, 1)[blocks.groups]
    count = max(min(int(task.weight.sum()) // 5, len(task.y) // 2), np.count_nonzero(keep > 0.5))
    return np.sort(np.argsort(-keep, kind="stable")[: min(count, _MOST_LINES)])
