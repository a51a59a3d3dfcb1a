"""From a table's linear fit to one with curves and pairs."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from pyro_dropout._data.design import as_tensor
from pyro_dropout._encoding.encoder import room_for_shapes, with_shapes
from pyro_dropout._encoding.encoding import ALWAYS, Encoding
from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.curves.offers import choose_offers
from pyro_dropout._regression.curves.search import MOST_INPUTS, Sample, Search
from pyro_dropout._regression.joint import Joint
from pyro_dropout._regression.linear import fit_single
from pyro_dropout._regression.member import Member
from pyro_dropout._regression.warm import More, fit_from, with_lead
from pyro_dropout._variational.sampling.linear import Hints
from pyro_dropout.guides import FORGuide

#: The search takes so many rows, evenly spread, and of those so many cells and inputs.
MOST_ROWS, MOST_CELLS, MOST_OFFERED = 32_768, 20_000_000, 5000

#: So many columns of the linear fit move with the parts. The others stay as they were.
_MOST_LINES = 300


def fit_shapes(
    encoding: Encoding, task: Task, members: list[Member], guide: Any, with_pairs: bool
) -> tuple[Encoding, Task, list[Member]]:
    """Return the table with the shapes that the search offers, and the linear members refitted."""
    room, linear = room_for_shapes(encoding, task), members[0]
    if not isinstance(linear.posterior.guide, FORGuide):
        linear = fit_single(task, "for")
    counted = np.flatnonzero(task.weight.cpu().numpy())
    rows = counted[np.linspace(0, len(counted) - 1, min(len(counted), MOST_ROWS)).astype(int)]
    sample, lines = _sample(encoding, task, linear, rows), _lines(task, linear)
    search = Search(sample, *Joint.around(linear, task, rows, lines), room)
    if len(sample.inputs):
        search.run(with_pairs)
    if sample.n_inputs > MOST_INPUTS:
        seen = len(sample.inputs)
        encoding.columns.notices.note(
            f"Curves and pairs were sought for {MOST_INPUTS} inputs at a time, which a quick test "
            f"picked from {'all' if seen >= sample.n_inputs else f'the likeliest {seen:,}'}."
        )
    offers = choose_offers(search)
    search.joint.release()
    encoding, wider = with_shapes(encoding, task, [offer.shape for offer in offers], rows)
    if not offers:
        return encoding, wider, members
    prior = linear.model.linear.prior.probability().detach().cpu().expand(task.n_masks)
    prior = torch.cat([prior, as_tensor(expit([offer.prior_log_odds for offer in offers]))])
    flags = (
        np.array([getattr(one, name) for one in offers]) for name in ("is_certain", "has_copy")
    )
    certain, movable = (task.n_masks + np.flatnonzero(own) for own in flags)
    wider = replace(
        wider, hints=Hints(encoding.parents, np.append(task.hints.certain, certain), movable)
    )
    if task.clusters is not None:
        wider = replace(wider, effects=search.joint.effects)
    own = [
        np.zeros((len(o.shape.variance), len(search.joint.mean)))
        if o.weights is None
        else o.weights
        for o in offers
    ]
    more, keep = np.vstack(own), [1e-3 if offer.weights is None else 1 for offer in offers]
    added = More(more, np.array(keep), encoding.used.scaling.centre[-len(more) :] @ more)
    lead = fit_from(replace(wider, prior_keep=prior), guide, linear, lines, search.joint, added)
    others = [replace(member, padding=len(more)) for member in members]
    return encoding, wider, with_lead(lead, linear, others, task)


def _sample(encoding: Encoding, task: Task, linear: Member, rows: np.ndarray) -> Sample:
    columns, masks = encoding.columns, encoding.input_mask
    keep_prob = encoding.by_input(linear.posterior.keep_prob()["z"].cpu().numpy())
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


def _lines(task: Task, linear: Member) -> np.ndarray:
    """Return the likeliest columns: all, if the rows are many times as many."""
    layer = linear.model.linear
    keep = layer.mask_per_input(linear.posterior.keep_prob()["z"])[:, 0].cpu().numpy()
    count = max(min(int(task.weight.sum()) // 5, len(task.y) // 2), np.count_nonzero(keep > 0.5))
    return np.sort(np.argsort(-keep, kind="stable")[: min(count, _MOST_LINES)])
