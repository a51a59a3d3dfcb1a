"""A fit without hidden layers, from its first lines to the posterior of all its parts."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pyro_dropout._encoding.encoder import room_for_shapes
from pyro_dropout._encoding.encoding import CLUSTER, Encoding
from pyro_dropout._encoding.layout import Part
from pyro_dropout._encoding.task import Task
from pyro_dropout._encoding.times import Drift
from pyro_dropout._regression.linear import Found, fit_guide, solve, with_first_effects
from pyro_dropout._regression.member import Guided
from pyro_dropout._regression.structure import outcome, words
from pyro_dropout._regression.structure.changes import with_changes
from pyro_dropout._regression.structure.prediction import for_prediction
from pyro_dropout._regression.structure.rows import Learned
from pyro_dropout._regression.structure.study import Study
from pyro_dropout.guides import FORGuide
from pyro_dropout.likelihoods import NegativeBinomial, Poisson


class Additive(NamedTuple):
    """The table with its parts, what was found, and further fields of its `TableFit`."""

    encoding: Encoding
    task: Task
    found: Found
    fields: dict[str, Any]


def fit_additive(encoding: Encoding, task: Task, guide: Any, effects: str, noise: str) -> Additive:
    """The arguments are the estimator's."""
    _check(encoding, task, effects, noise)
    given, layout = task.likelihood, task.layout
    task = task if task.clusters is None else with_first_effects(task)
    may_change = noise != "constant" and guide in ("ensemble", "for") and task.occam
    lead = fit_guide(task, guide)
    if may_change and type(given) is Poisson and outcome.is_overdispersed(task, lead):
        task = replace(task, likelihood=NegativeBinomial(given.n_outputs))
        encoding.target.likelihood, lead = task.likelihood, fit_guide(task, guide)
    first, may_turn = (encoding, task), may_change and given.n_outputs > 1 and given.varying()
    back = outcome.shared_noise(task, task, lead, None) if may_turn else None
    start, options = lead if back is None else None, (guide, effects, noise)
    encoding, task, lead, study = _studied(*first, start, *options, back)
    if may_turn and encoding.columns.shapes:  # A bend that the targets share looked like noise.
        before, back = back, outcome.shared_noise(first[1], task, lead, back)
        if before is not None or back is not None:
            encoding, task, lead, study = _studied(*first, None, *options, back)
    spells, is_timeless = task, bool(study and study.dependence.is_timeless)
    may_move = given.outcome == "time" and effects != "linear" and guide in ("ensemble", "for")
    if may_move and not is_timeless and (changed := with_changes(encoding, task, lead, guide)):
        encoding, task, spells, lead = changed
    found = solve(lead, spells, guide if back is None else "ensemble")
    parts, learned = (
        (study.dependence.parts, study.rows.learned) if study else (layout.given, Learned())
    )
    additions = _adopt(encoding, parts, layout.labels, found)
    if study and study.predicts_plainly and found.selection.sampled:
        found, learned = for_prediction(found, encoding, study)
        kept = [parts[i] for i in study.dependence.places_of(encoding.shared)]
        task = replace(task, clusters=study.dependence.joined(kept, slice(None)))
    additions += [words.of_excess(learned.excess)] * (learned.excess > 1)
    form = learned.form
    if back is not None:
        found, form = outcome.turned_back(found, form, back)
        additions.append(words.of_shared_noise(back))
    fields = {"noise": learned.size, "form": form, "additions": additions}
    return Additive(
        encoding, task, found, fields | {"is_overdispersed": task.likelihood is not given}
    )


def _check(encoding: Encoding, task: Task, effects: str, noise: str) -> None:
    if noise == "input" and not (task.likelihood.additive and task.likelihood.exact):
        raise ValueError("noise='input' needs likelihood='normal' or 'lognormal'.")
    if effects in ("curves", "interactions") and not room_for_shapes(encoding, task):
        raise ValueError(
            f"A table like this, of {len(task.y):,} distinct rows, leaves no room in memory for "
            "curves. Pass a Stream, a sample or effects='linear'."
        )


def _studied(
    encoding: Encoding, task: Task, lead: Any, guide: Any, effects: str, noise: str, back: Any
) -> tuple[Encoding, Task, Guided, Study | None]:
    """Return the table with the parts that it calls for, and its first fit carried on to them.

    With `back`, the targets are turned first. A `lead` of None is fitted here.
    """
    layout, task = task.layout, task if back is None else outcome.turned(task, back)
    lead = lead or fit_guide(task, guide)
    if (effects, noise) == ("linear", "constant") and not (
        layout.seeks_clusters or layout.seeks_drift
    ):
        return encoding, task, lead, None
    is_linear = task.occam and isinstance(lead.posterior.guide, FORGuide)
    linear = lead if is_linear else fit_guide(replace(task, occam=True), "for")
    study, carried = Study(encoding, task, linear, effects, noise, back), None
    if study.is_called_for():
        encoding, task, carried = study.run(guide)
    return encoding, task, carried or lead, study


def _adopt(encoding: Encoding, parts: list[Part], labels: list[Part], found: Found) -> list[Any]:
    """Give the encoding the random effects that new rows can have, and return words for others."""
    encoding.shared, additions = [], []
    for place, (shared, _, _) in enumerate(parts):
        prior = found.expansion.latent.parts[place]
        if isinstance(shared, Drift):
            shared.memory = float(np.exp(np.log(prior.memory).mean()))
        if isinstance(shared, Drift) and shared.clock is None:
            additions.append(words.of_shared(encoding, shared, prior.covariance))
        else:
            encoding.shared.append(shared)
    for shared, _, _ in labels:
        if any(shared.inputs[0] in part.shared.inputs for part in parts):
            encoding.input_mask[shared.inputs] = CLUSTER
        else:
            text = f"Left out: rows that share one of its {shared.count:,} labels are not alike."
            encoding.columns.notices.note(text, shared.inputs[0])
    return additions
