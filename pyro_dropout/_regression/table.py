"""From a table's task to the record of its fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyro_dropout._core.notices import held_back, warn
from pyro_dropout._encoding.encoding import Encoding
from pyro_dropout._encoding.task import Task
from pyro_dropout._gaussian.expansion import array
from pyro_dropout._regression.curves.beyond import shape_sizes
from pyro_dropout._regression.curves.reading import curve_prob
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.linear import (
    Found,
    as_fitted,
    reason_to_refuse,
)
from pyro_dropout._regression.member import Guided
from pyro_dropout._regression.misfit import misfits
from pyro_dropout._regression.network import fit_networks
from pyro_dropout._regression.network_start import Architecture
from pyro_dropout._regression.structure import words
from pyro_dropout._regression.structure.additive import fit_additive
from pyro_dropout._regression.structure.study import room_unasked
from pyro_dropout._regression.structure.wanted import wanted

_LIKELY = 0.9

#: Weights are mentioned if they lose or gain this share of their total.
_NOTABLE = 0.05


@dataclass(frozen=True)
class Plan:
    """An estimator's name, and its arguments that choose the fits.

    Unless it `is_sampled`, by a guide and a model that the sampler serves, "auto" adds nothing.
    """

    owner: str
    guide: Any
    effects: str
    noise: str
    network: Architecture | None
    is_sampled: bool

    def fit(self, encoding: Encoding, task: Task) -> TableFit:
        with held_back() as warned:
            fit, final = self._fit(encoding, task)
        given, counted = task.layout.total, float(final.weight.sum())
        counted *= next((own.size for own in fit.additions if own.part == "dispersion"), 1)
        if abs(counted / given - 1) > _NOTABLE:
            fit.additions.append(words.of_weights(given, counted))
        if self.noise != "constant" and task.likelihood.link == "identity":
            fit = replace(fit, floor=_floor(encoding, task))
        rows = replace(final, y=task.y, sample_weight=task.sample_weight, offset=task.offset)
        texts = [*misfits(fit, rows), *wanted(fit, rows, *self._lacking(fit, task))]
        for text, kind in {
            **{str(own): type(own) for own in warned},
            **dict.fromkeys(texts, UserWarning),
        }.items():
            fit.cautions.append(text)
            warn(text, kind)
        return fit

    def _fit(self, encoding: Encoding, task: Task) -> tuple[TableFit, Task]:
        """Also return the task with its parts."""
        if self.network is not None:
            fits = fit_networks(task, self.guide, self.network, self.noise)
            return self._record(encoding, task, as_fitted(fits, ()), {}), task
        effects, noise = self.effects, self.noise
        if not self.is_sampled:
            effects, noise = effects.replace("auto", "linear"), noise.replace("auto", "constant")
            task = replace(
                task, layout=replace(task.layout, seeks_clusters=False, seeks_drift=False)
            )
        found = fit_additive(encoding, task, self.guide, effects, noise)
        return self._record(*found), found.task

    def _lacking(self, fit: TableFit, task: Task) -> tuple[set[str], str]:
        """Return the options that are "auto" and can add nothing, and why not."""
        layout = task.layout
        seeks = {"random_effects": layout.seeks_clusters, "drift": layout.seeks_drift}
        between = {name for name in seeks if seeks[name]}
        within = {name for name in ("effects", "noise") if getattr(self, name) == "auto"}
        if self.network is not None:
            return between, "a network"
        if not self.is_sampled:
            cause = "a fit with no intercept, or with a guide of your own,"
            return set() if fit.refusal else between | within, cause
        if layout.is_streamed:
            return between, "a fit to a Stream"
        is_large = fit.sizes is None and not room_unasked(fit.encoding, task)
        return within & {"effects"} if is_large else set(), "the default for so large a table"

    def _record(self, encoding: Encoding, task: Task, found: Found, fields: Any) -> TableFit:
        guided = [member for member in found.members if isinstance(member, Guided)]
        steps = max(len(member.posterior.losses) for member in guided)
        facts = reason_to_refuse(guided[0]), steps, all(own.posterior.converged for own in guided)
        fields |= {"shift": found.shift, "random": found.random}
        fit = TableFit(self.owner, encoding, found.members, found.selection, *facts, **fields)
        if encoding.target.likelihood.link == "log":
            # Far out in a long tail, the exponential of a doubtful weight would swamp the rest.
            encoding.columns.held = np.flatnonzero(fit.keep_prob < _LIKELY).tolist()
        if encoding.columns.shapes is None:
            return fit
        # The line of a bent input says nothing of where the curve is heading at its ends.
        bent = np.flatnonzero(curve_prob(fit) > 0.5).tolist()
        encoding.columns.held = sorted({*encoding.columns.held, *bent})
        weight = task.layout.counts
        return replace(fit, sizes=shape_sizes(encoding, task.x, weight, fit.weights()[0]))


def _floor(encoding: Encoding, task: Task) -> np.ndarray:
    """Return 0 for each target that is clearly skewed and never negative, and else -inf."""
    weight, units = array(task.weight), encoding.target.units
    y = array(task.y).reshape(len(weight), -1)[weight > 0]
    weight = weight[weight > 0]
    apart = y - np.average(y, 0, weight)
    second, third = (np.average(apart**power, 0, weight) for power in (2, 3))
    is_skewed = third > max(0.5, 2.5 * (6 / weight.sum()) ** 0.5) * second**1.5 + 1e-30
    return np.where(is_skewed & (units.undo(y.min(0)) > -1e-9 * units.scale), 0, -np.inf)
