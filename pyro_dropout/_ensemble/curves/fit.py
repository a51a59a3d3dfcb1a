"""From a table's linear fit to one with curves and pairs."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor

from pyro_dropout._core.params import assign
from pyro_dropout._data.design import as_tensor
from pyro_dropout._ensemble.curves.offers import Offer, choose_offers
from pyro_dropout._ensemble.curves.search import MOST_INPUTS, Sample, Search
from pyro_dropout._ensemble.ensemble import reweighed
from pyro_dropout._ensemble.joint import Joint
from pyro_dropout._ensemble.linear import GUIDES, build, fit_single
from pyro_dropout._ensemble.member import Member
from pyro_dropout._inference.sampling.linear import Hints
from pyro_dropout._tables.encoder import room_for_shapes, with_shapes
from pyro_dropout._tables.encoding import ALWAYS, Encoding
from pyro_dropout._tables.task import Task
from pyro_dropout.guides import FORGuide

#: The search takes so many rows, evenly spread, and of those so many cells and inputs.
MOST_ROWS, MOST_CELLS, MOST_OFFERED = 32_768, 20_000_000, 5000

#: So many columns of the linear fit move with the parts. The others stay as they were.
_MOST_LINES = 300

#: The variational fit starts near its optimum, and only guides the sampler.
_TOLERANCE = 1e-4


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
    wider = replace(wider, hints=Hints(encoding.parents, certain, movable))
    if task.clusters is not None:
        wider = replace(wider, effects=search.joint.effects)
    padding, start = wider.x.shape[1] - task.x.shape[1], (linear, lines, search.joint, offers)
    centre = encoding.used.scaling.centre[-padding:]
    lead = _fit(replace(wider, prior_keep=prior).given_effects(), guide, centre, *start)
    others = [replace(member, padding=padding) for member in members if member.kind != "sparse"]
    lead.weight = 1 - sum(member.weight for member in others)
    gain = max(lead.posterior.elbo - linear.posterior.elbo, 0)
    return encoding, wider, reweighed([lead, *others], [gain] + [0] * len(others), task)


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
        columns.limits()[:, inputs].T,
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


def _fit(
    task: Task,
    guide: Any,
    centre: np.ndarray,
    linear: Member,
    lines: np.ndarray,
    joint: Joint,
    offers: list[Offer],
) -> Member:
    """Fit the Pyro model, from where the search ended."""
    model, old = build(task), linear.model.linear
    layer, groups = model.linear, task.groups.cpu().numpy()
    model.likelihood.load_state_dict(joint.likelihood.state_dict())
    layer.slab.load_state_dict(old.slab.state_dict())
    own = [
        np.zeros((len(o.shape.variance), old.n_out)) if o.weights is None else o.weights
        for o in offers
    ]
    weights = np.vstack([old.weight.detach().cpu().numpy(), *own])
    found = joint.mean.T[: len(lines) + 1]
    keep = linear.posterior.keep_prob()["z"].cpu().numpy()
    keep = np.append(keep, [1e-3 if offer.weights is None else 1 for offer in offers])
    is_needed = (found[:-1] ** 2 * joint.information()[: len(lines)]).sum(1) > 9
    weights[lines], needed = found[:-1], groups[lines[is_needed]]
    keep[needed[needed >= 0]] = 1
    sizes = task.x.column_squares(task.weight).cpu().numpy()
    information = sizes * joint.curvature.sum(0) / float(joint.weight.sum())
    # Doubt about a large effect would add more to the noise than the effect takes from it.
    effects = np.bincount(groups + 1, (weights**2 * information).sum(1))[1:]
    start = as_tensor(expit(logit(keep.clip(1e-9, 1 - 1e-12)).clip(max=np.log(20 + 100 * effects))))
    with torch.no_grad():
        assign(layer.weight, as_tensor(weights))
        assign(cast(Tensor, layer.bias), as_tensor(found[-1] + centre @ np.vstack(own)))
        prior = layer.prior_variance(task.x, model.likelihood.noise_scale(), task.weight)
        assign(layer.log_scale, -0.5 * (prior.new_tensor(information) + 1 / prior).log())
    if guide in ("ensemble", "for"):
        made = FORGuide(model, init_keep_prob=start.to(task.x.device))
    else:
        made = (guide if callable(guide) else GUIDES[guide])(model)
    return Member(task.fit(model, made, warm_start=True, tol=_TOLERANCE))
