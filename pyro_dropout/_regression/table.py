"""From a table's task to the record of its fit."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyro_dropout._core.notices import warn
from pyro_dropout._encoding.encoding import Encoding
from pyro_dropout._encoding.task import Task
from pyro_dropout._gaussian.findings import Selection, any_kept
from pyro_dropout._regression.curves.beyond import shape_sizes
from pyro_dropout._regression.curves.fit import fit_shapes
from pyro_dropout._regression.curves.reading import curve_prob
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.linear import Found, fit_guide, solve, with_first_effects
from pyro_dropout._regression.member import Guided
from pyro_dropout._regression.misfit import misfits
from pyro_dropout._regression.network import fit_networks
from pyro_dropout._regression.network_start import Architecture
from pyro_dropout._regression.noise import Noise
from pyro_dropout.guides import BlockGuide, FORGuide

#: No row counts for more than so many times the typical one, or less, by its noise.
_MOST_PRECISION = 100.0

_LIKELY = 0.9


@dataclass(frozen=True)
class Plan:
    """An estimator's name, and its arguments that choose the fits."""

    owner: str
    guide: Any
    effects: str
    noise: str
    network: Architecture | None

    def fit(self, encoding: Encoding, task: Task) -> TableFit:
        lines = None
        if self.network is not None:
            fit = self._record(
                encoding, task, fit_networks(task, self.guide, self.network, self.noise)
            )
            final = task
        elif self.noise == "input":
            fit, final, lines = self._with_noise(encoding, task)
        else:
            fit, final, lines = self._additive(encoding, task)
        fit.cautions.extend(misfits(fit, final, lines))
        for text in fit.cautions:
            warn(text)
        return fit

    def _additive(self, encoding: Encoding, task: Task) -> tuple[TableFit, Task, Guided | None]:
        """Also return the task with any curves, and the fit that had none, where there are some."""
        task = task if task.clusters is None else with_first_effects(task)
        lines = fit_guide(task, self.guide)
        if self.effects == "linear":
            return self._record(encoding, task, [lines]), task, None
        with_pairs = self.effects == "interactions"
        encoding, wider, lead = fit_shapes(encoding, task, lines, self.guide, with_pairs)
        lines = replace(lines, padding=wider.x.shape[1] - task.x.shape[1])
        return self._record(encoding, wider, [lead]), wider, None if task.clusters else lines

    def _with_noise(self, encoding: Encoding, task: Task) -> tuple[TableFit, Task, Guided | None]:
        """Fit, learn the noise, fit again with each row weighted by its precision, and relearn."""
        if not (task.likelihood.additive and task.likelihood.exact):
            raise ValueError("noise='input' needs likelihood='normal' or 'lognormal'.")
        with warnings.catch_warnings(action="ignore"):
            fit, final, _ = self._additive(encoding, task)
        precision = _noise(fit, final).scale(fit.mixture, final.x).square().mean(1).reciprocal()
        precision = (precision / precision.median()).clamp(1 / _MOST_PRECISION, _MOST_PRECISION)
        # With their sum unchanged, such weights give the likelihood of uneven noise exactly.
        precision *= task.weight.sum() / (task.weight @ precision)
        weight = task.weight * precision
        fit, final, lines = self._additive(encoding, replace(task, sample_weight=weight))
        noise = _noise(
            fit, final := replace(final, sample_weight=task.sample_weight), precision[:, None]
        )
        return replace(fit, noise=noise), final, lines

    def _record(self, encoding: Encoding, task: Task, fits: list[Guided]) -> TableFit:
        """Find what the fits say about the inputs."""
        if (refusal := _reason_to_refuse(fits[0])) is None:
            found = solve(fits[0], task, self.guide)
        else:
            found = Found([*fits], _as_fitted(fits[0], encoding))
        guided = [member.posterior for member in found.members if isinstance(member, Guided)]
        training = max(len(own.losses) for own in guided), all(own.converged for own in guided)
        fit = TableFit(self.owner, encoding, *found[:2], refusal, *training, random=found.random)
        if found.adjusted is not None:
            fit = replace(fit, shift=found.adjusted.shift(fit.weights()[0]))
        if encoding.target.likelihood.link == "log":
            # Far out in a long tail, the exponential of a doubtful weight would swamp the rest.
            encoding.columns.held = np.flatnonzero(fit.keep_prob < _LIKELY).tolist()
        if encoding.columns.shapes is None:
            return fit
        # The line of a bent input says nothing of where the curve is heading at its ends.
        bent = np.flatnonzero(curve_prob(fit) > 0.5).tolist()
        encoding.columns.held = sorted({*encoding.columns.held, *bent})
        weight = task.weight.cpu().numpy()
        return replace(fit, sizes=shape_sizes(encoding, task.x, weight, fit.weights()[0]))


def _noise(fit: TableFit, task: Task, precision: Any = 1.0) -> Noise:
    offset = fit.added(task.x, task.offset, task.clusters and task.clusters.z)
    return Noise.learn(fit.mixture, task, offset, len(fit.encoding.plain), precision)


def _reason_to_refuse(lead: Guided) -> str | None:
    if not lead.is_linear:
        return (
            "A network's keep probabilities describe one of many local optima. They end near 0 or "
            "1 whatever the evidence, and keep one of several correlated inputs by chance, so no "
            "error rate or coverage can be promised. keep_prob_ > 0.5 gives the inputs that it "
            "uses; for select and credible_sets, fit a linear model (hidden_layer_sizes=())."
        )
    if not lead.model.occam:
        return (
            "With occam=False keeping an input costs nothing, so its keep probability is no "
            "evidence that it matters. Fit with occam=True."
        )
    if not isinstance(lead.posterior.guide, (FORGuide, BlockGuide)):
        return (
            "This guide fixes the keep probabilities or ties them together, so they say "
            "nothing about which input matters. Fit with guide='ensemble' or 'for'."
        )
    return None


def _as_fitted(member: Guided, encoding: Encoding) -> Selection:
    """Return a fit's own keep probabilities and weights, with no intervals and no sets."""
    keep = member.posterior.keep_prob()
    if member.is_linear:
        prob, effect = keep["z"], member.model.linear.weight.detach().cpu().numpy().copy()
    else:
        prob, effect = member.model.input_keep_prob(keep), np.zeros((0, 0))
    by_input = any_kept(prob.double().cpu().numpy(), encoding.parents)
    return Selection(by_input, effect, np.full_like(effect, np.nan), [])
