"""The record of a table's fit, and its predictions in the user's units."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.notices import warn
from pyro_dropout._data.design import Design, as_tensor
from pyro_dropout._ensemble.curves.beyond import doubt, shape_sizes
from pyro_dropout._ensemble.member import Member, Offset
from pyro_dropout._ensemble.misfit import misfits
from pyro_dropout._ensemble.mixture import NEGLIGIBLE, Mixture
from pyro_dropout._ensemble.sampling import sample_members
from pyro_dropout._inference.sampling.sampled import Sampled
from pyro_dropout._selection.joint import any_kept, by_parent
from pyro_dropout._selection.result import Selection
from pyro_dropout._tables.encoding import Encoding
from pyro_dropout._tables.task import Task
from pyro_dropout.guides import BlockGuide, FORGuide


@dataclass(frozen=True)
class TableFit:
    """All that a fitted classifier or regressor holds.

    Attributes
    ----------
    owner : str
        The estimator's name, for errors.
    members : list of Member
        The first is the one that `model_` and `guide_` show.
    refusal : str or None
        Why the keep probabilities are no evidence about the inputs, if they are not.
    extras : dict
        How the command read the training file.
    shift : array, shape (p + 1, k), or None
        What is added to the members' weights, and last to their intercept, so that a column that is
        always kept has its adjusted effect.
    sizes : array, shape (n_shapes, k), or None in a model without curves
        The standard deviation that each curve and pair gives to the predictor.
    cautions : list of str
        How the model seems not to suit the table.
    """

    owner: str
    encoding: Encoding
    members: list[Member]
    selection: Selection
    refusal: str | None
    extras: dict[str, Any] = field(default_factory=dict)
    shift: np.ndarray | None = None
    sizes: Any = None
    cautions: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, owner: str, encoding: Encoding, task: Task, members: list[Member], *, quick: bool
    ) -> Self:
        """Find what the fits say about the inputs, and let go of those that do not count."""
        adjusted = None
        if (refusal := _reason_to_refuse(members[0])) is None:
            members, selection, adjusted = sample_members(members, task, quick=quick)
        else:
            selection = _as_fitted(members[0], encoding)
        members = [members[0], *(member for member in members[1:] if member.weight >= NEGLIGIBLE)]
        fit = cls(owner, encoding, members, selection, refusal)
        if adjusted is not None:
            fit = replace(fit, shift=adjusted.shift(fit.weights()[0]))
        if encoding.columns.shapes is not None:
            sizes = shape_sizes(encoding, task.x, task.weight.cpu().numpy(), fit.weights()[0])
            fit = replace(fit, sizes=sizes)
        if refusal is None:
            fit.cautions.extend(misfits(encoding, task, fit.mixture, fit.keep_prob))
        for text in fit.cautions:
            warn(text)
        return fit

    @cached_property
    def mixture(self) -> Mixture:
        return Mixture(self.members)

    @cached_property
    def keep_prob(self) -> np.ndarray:
        return self.encoding.by_input(self.selection.keep_prob)

    @cached_property
    def sampled_inputs(self) -> Sampled | None:
        """The draws of whether each input matters in any way."""
        return self.selection.sampled and by_parent(self.selection.sampled, self.encoding.parents)

    @property
    def dense_weight(self) -> float:
        return float(sum(m.weight for m in self.members if m.kind in ("dense", "dropout")))

    @property
    def converged(self) -> bool:
        return all(member.posterior.converged for member in self.members)

    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a linear fit's mean weights ``(p, k)`` and intercepts, in the model's units."""
        weights, bias = (part.cpu().numpy() for part in self.mixture.coefficients())
        if self.shift is None:
            return weights, bias
        return weights + self.shift[:-1], bias + self.shift[-1]

    def coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a linear fit's slopes ``(k, n_terms)`` and intercepts ``(k,)``."""
        weights, bias = self.weights()
        slopes = self.encoding.slopes(weights)
        return slopes.T, self.encoding.intercepts(slopes, bias)

    def rows(self, X: Any, offset: Any = None) -> tuple[Design, Offset]:
        """Return rows and their offset as the members take them."""
        device = next(self.members[0].model.parameters()).device
        cells = self.encoding.cells(X, self.owner)
        x = self.encoding.design(cells).to(device)
        offset = self.encoding.offset(offset, len(x), device)
        if self.shift is not None:
            shift = as_tensor(self.shift).to(device)
            moved = x.times(shift[:-1]) + shift[-1]
            offset = moved if offset is None else moved + offset.reshape(len(x), -1)
        if self.sizes is None:
            return x, offset
        var = as_tensor(doubt(self.encoding, cells, self.weights()[0], self.sizes)).to(device)
        mean = 0 * var if offset is None else 0 * var + offset.reshape(len(x), -1)
        is_logged = self.encoding.target.likelihood.link == "log"  # E[y] stays as it was.
        return x, Moments(mean - is_logged * var / 2, var) if var.any() else offset

    def class_log_prob(self, X: Any) -> np.ndarray:
        classes: Any = self.encoding.target.classes
        log_prob = self.mixture.class_log_prob(*self.rows(X), len(classes)).cpu().numpy()
        return log_prob - logsumexp(log_prob, axis=1, keepdims=True)

    def mean(self, X: Any, offset: Any) -> np.ndarray:
        """Return E[y], shaped ``(n_rows, k)``."""
        mean = self.mixture.mean(*self.rows(X, offset))
        return self.encoding.target.units.undo(mean.cpu().numpy())

    def interval(self, X: Any, level: float, offset: Any) -> np.ndarray:
        """Return the ends of central intervals for a new y, shaped ``(2, n_rows, k)``."""
        x, offset = self.rows(X, offset)
        ends = self.mixture.quantiles(x, [(1 - level) / 2, (1 + level) / 2], offset)
        return self.encoding.target.units.undo(ends)

    def log_density(self, X: Any, y: Any, offset: Any) -> np.ndarray:
        (x, offset), target = self.rows(X, offset), self.encoding.target
        outcomes = as_tensor(target.to_model(target.read(y, len(x)))).to(x.device)
        density = self.mixture.log_density(x, outcomes, offset)
        return density.cpu().numpy() - np.log(target.units.scale).sum()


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
