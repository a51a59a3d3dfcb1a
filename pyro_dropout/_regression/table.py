"""From a table's task to the record of its fit."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyro_dropout._core.notices import warn
from pyro_dropout._encoding.encoding import Encoding
from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.clusters import settled, with_first_effects
from pyro_dropout._regression.curves.beyond import shape_sizes
from pyro_dropout._regression.curves.fit import fit_shapes
from pyro_dropout._regression.curves.reading import curve_prob
from pyro_dropout._regression.ensemble import fit_linear
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.linear import fit_single
from pyro_dropout._regression.member import Member
from pyro_dropout._regression.misfit import misfits
from pyro_dropout._regression.mixture import NEGLIGIBLE
from pyro_dropout._regression.network import fit_networks
from pyro_dropout._regression.network_start import Architecture
from pyro_dropout._regression.noise import Noise
from pyro_dropout._regression.sampling import Found, sample_clustered, sample_members
from pyro_dropout._regression.together import with_joint_effects
from pyro_dropout._selection.joint import any_kept
from pyro_dropout._selection.result import Selection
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
        lines: list[Member] = []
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

    def _additive(self, encoding: Encoding, task: Task) -> tuple[TableFit, Task, list[Member]]:
        """Also return the task with any curves, and the fit that had none, where there are some."""
        if task.clusters is None:
            members = fit_linear(task, self.guide)
        else:
            task = with_first_effects(task)
            members = [fit_single(task.given_effects(), "for")]
        if self.guide in ("ensemble", "for") and task.occam:
            encoding, task, members = with_joint_effects(encoding, task, members)
        if self.effects == "linear":
            return self._record(encoding, task, members), task, []
        if task.clusters is not None:
            members[0], task, _ = settled(members[0], task)
        lines, with_pairs = members[: task.clusters is None], self.effects == "interactions"
        encoding, wider, members = fit_shapes(encoding, task, members, self.guide, with_pairs)
        lines = [replace(member, padding=wider.x.shape[1] - task.x.shape[1]) for member in lines]
        return self._record(encoding, wider, members), wider, lines

    def _with_noise(self, encoding: Encoding, task: Task) -> tuple[TableFit, Task, list[Member]]:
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

    def _record(self, encoding: Encoding, task: Task, members: list[Member]) -> TableFit:
        """Find what the fits say about the inputs, and let go of those that do not count."""
        if (refusal := _reason_to_refuse(members[0])) is not None:
            found = Found(members, _as_fitted(members[0], encoding))
        elif task.clusters is not None:
            found = sample_clustered(members[0], task)
        else:
            found = sample_members(members, task, quick=self.guide != "ensemble")
        lead, *others = found.members
        members = [lead, *(member for member in others if member.weight >= NEGLIGIBLE)]
        fit = TableFit(self.owner, encoding, members, found.selection, refusal, random=found.random)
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


def _reason_to_refuse(lead: Member) -> str | None:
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


def _as_fitted(member: Member, encoding: Encoding) -> Selection:
    """Return a fit's own keep probabilities and weights, with no intervals and no sets."""
    keep = member.posterior.keep_prob()
    if member.is_linear:
        prob, effect = keep["z"], member.model.linear.weight.detach().cpu().numpy().copy()
    else:
        prob, effect = member.model.input_keep_prob(keep), np.zeros((0, 0))
    by_input = any_kept(prob.double().cpu().numpy(), encoding.parents)
    return Selection(by_input, effect, np.full_like(effect, np.nan), [])
