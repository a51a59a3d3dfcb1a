"""Effects on a hazard that change with time. Each is a block of terms under a mask of its own.

The follow-up is cut into periods, and such an effect takes a random walk over them. A row then
stands in the regression once for each period in which it is at risk.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from pyro_dropout._core.notices import warn
from pyro_dropout._data.design import DenseDesign, as_tensor
from pyro_dropout._encoding.encoder import with_blocks
from pyro_dropout._encoding.encoding import ALWAYS, Encoding
from pyro_dropout._encoding.shapes import Basis, Change, learn_basis
from pyro_dropout._encoding.task import Task
from pyro_dropout._gaussian.expansion import Expansion, Point, array
from pyro_dropout._gaussian.prior import sparsity_odds
from pyro_dropout._regression.curves.fit import sample_for
from pyro_dropout._regression.curves.parts import Part, curve_spectra, sizes
from pyro_dropout._regression.curves.search import EXPECTED, MOST_INPUTS
from pyro_dropout._regression.linear import carried_on, expanded
from pyro_dropout._regression.member import Guided
from pyro_dropout._regression.structure.signs import FEWEST_ROWS

#: The rows are split if one change has these log-odds, and then those with the second get a mask.
_SUSPECTED, _HOPELESS = -1.0, -3.0

#: So many changes at most, each with so many of a category's functions, within so many cells.
_MOST_CHANGES, _MOST_FUNCTIONS, _MOST_CELLS = 12, 8, 60_000_000

#: A number counts up to so many standard deviations, so that a few rows decide nothing.
_REACH = 3.0


def with_changes(
    encoding: Encoding, task: Task, lead: Guided, guide: Any
) -> tuple[Encoding, Task, Task, Guided] | None:
    """Return the table with the changes that it calls for, its rows by period, and their fit."""
    hazard: Any = task.likelihood
    if not hazard.cuts or sum(hazard.events) < FEWEST_ROWS:
        return None
    now, blocks = expanded(lead, task)
    y, start, stratum = (array(own).ravel() for own in (task.y, *task.given.values()))
    spells = [(own, begin, abs(own) > begin) for own, begin in hazard.split(y, start)]
    offers = _offers(encoding, task, now, blocks.keep_prob, spells, stratum)
    if not offers or offers[0][1].log_odds < _SUSPECTED:
        return None
    period, rows = np.nonzero([is_at_risk for _, _, is_at_risk in spells])
    if (
        task.layout.is_streamed
        or task.cells.workers.size > 1
        or len(rows) * task.x.shape[1] > _MOST_CELLS
    ):
        name = encoding.columns.texts[offers[0][0].inputs[0]]
        warn(
            f"The effect of {name!r} may change with time, which a fit to a Stream, or to so large "
            "a table, cannot allow for. If it has a few levels, pass it to strata."
        )
        return None

    changes, parts, starts = (list(own) for own in zip(*offers, strict=True))
    masks = task.n_masks + np.arange(len(changes))
    encoding, wider = with_blocks(
        encoding,
        task,
        replace(encoding.columns, changes=changes),
        np.flatnonzero(now.outcome.weight)[:1],
    )
    is_kept = encoding.input_mask[[change.inputs[0] for change in changes]] == ALWAYS
    of_unmasked = np.append(task.hints.of_unmasked, masks[is_kept])
    wider = replace(
        wider, hints=replace(task.hints, parents=encoding.parents, of_unmasked=of_unmasked)
    )
    lines = task.x.columns(torch.arange(task.x.shape[1], device=task.x.device))
    values = task.cells.values(np.arange(len(y)), np.array([own.inputs[0] for own in changes]))
    moving = [own.over_time(x[rows], period) for own, x in zip(changes, values.T, strict=True)]
    ends, begins = task.y.new_tensor(np.array(spells)[period, :2, rows].T)
    # Its own x may be made a run at a time, and is replaced anyway.
    split = replace(wider, x=DenseDesign(lines[:, :0])).rows(as_tensor(rows))
    split = replace(
        split,
        x=DenseDesign(torch.hstack([lines[rows], lines.new_tensor(np.hstack(moving))])),
        y=ends,
        given=split.given | {"start": begins[:, None]},
        clusters=task.clusters and task.clusters.rows(rows),
    )

    odds = np.append(blocks.log_odds, [part.prior_log_odds + part.averaging for part in parts])
    keep = np.append(blocks.keep_prob, expit([part.log_odds for part in parts]))
    weights = np.vstack([array(lead.model.linear.weight), *starts, now.weights[-1]])
    outcome: Any = now.outcome
    likelihood = copy.deepcopy(outcome.likelihood)
    likelihood.event_share *= outcome.weight.sum() / outcome.weight[rows].sum()
    there = replace(
        now, outcome=replace(outcome, likelihood=likelihood, weight=outcome.weight[rows])
    )
    given = replace(split, prior_keep=as_tensor(odds.clip(min=-100)).sigmoid())
    return encoding, wider, split, carried_on(given, guide, lead, weights, keep, there)


def _offers(
    encoding: Encoding, task: Task, now: Expansion, keep: np.ndarray, spells: Any, stratum: Any
) -> list[tuple[Change, Part, np.ndarray]]:
    """Return the likeliest changes, each with its evidence and a guess of its weights.

    The scores are Schoenfeld's, by period.
    """
    outcome: Any = now.outcome
    slope, curvature = np.zeros((2, len(stratum), len(spells)))
    for k, (y, start, at) in enumerate(spells):
        given = as_tensor(start)[:, None], outcome.given[1]
        own = replace(outcome, y=as_tensor(y)[:, None], given=given).rows(at)
        both = own.derivatives(Point(now.point.mean[at], now.point.var[at]))
        slope[at, k], curvature[at, k] = (own.weight * part[:, 0] for part in both)
    walk, roughness = learn_basis(np.arange(len(spells)), curvature.sum(0))
    rows = np.flatnonzero(outcome.weight)
    sample, found = sample_for(encoding, task, keep, rows, []), []
    slope, curvature, codes = slope[rows], curvature[rows], stratum[rows].astype(int)
    for j, values, n_levels in zip(
        sample.inputs[:MOST_INPUTS], sample.values.T, sample.n_levels, strict=False
    ):
        basis = _basis(values, sample.weight, n_levels)
        score, information = np.transpose(
            [_by_period(own, slope, curvature, codes) for own in basis.at(values).T], (1, 0, 2)
        )
        # The line takes what all periods have in common.
        score -= information * (score.sum(1) / information.sum(1))[:, None]
        functions = np.column_stack(
            np.divmod(np.arange(len(score) * len(roughness)), len(roughness))
        )
        part = Part((int(j),), [basis], functions, curve_spectra(roughness[functions[:, 1]]))
        score, information = (
            (score @ walk.table).reshape(-1, 1),
            (information @ walk.table**2).reshape(-1, 1),
        )
        part.tune(score, information, *sizes(1 / curvature.sum()))
        part.prior_log_odds = float(sparsity_odds(sample.n_inputs, 0, 0, EXPECTED))
        parents, course = np.full((len(functions), 1), j), walk.table[:, functions[:, 1]]
        change = Change(parents, [basis], functions[:, :1], part.variance, course)
        found.append((change, part, score / (information + 1 / part.variance[:, None])))
    found.sort(key=lambda own: -own[1].log_odds)
    return [own for own in found[:_MOST_CHANGES] if own[1].log_odds > _HOPELESS]


def _basis(values: np.ndarray, weight: np.ndarray, n_levels: int) -> Basis:
    if n_levels:
        return learn_basis(values, weight, n_levels=n_levels)[0].take(slice(_MOST_FUNCTIONS))
    centre = np.average(values, weights=weight)
    size = np.average((values - centre) ** 2, weights=weight) ** 0.5
    knots = (centre + size * np.array([-_REACH, _REACH])).clip(values.min(), values.max())
    held = values.clip(*knots)
    held -= (centre := np.average(held, weights=weight))
    return Basis(knots, (knots[:, None] - centre) / np.average(held**2, weights=weight) ** 0.5)


def _by_period(x: np.ndarray, slope: Any, curvature: Any, codes: np.ndarray) -> list[np.ndarray]:
    """Return a column's score and information, beside a baseline for each period and stratum."""
    sums = [
        [np.bincount(codes, own) for own in part.T] for part in (curvature * x[:, None], curvature)
    ]
    x = x[:, None] - (np.array(sums[0]) / np.clip(sums[1], 1e-300, None)).T[codes]
    return [(x * slope).sum(0), (x**2 * curvature).sum(0) + 1e-12]
