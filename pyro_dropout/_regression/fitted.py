"""The record of a table's fit, and its predictions in the user's units."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import scipy.sparse
import torch
from scipy.special import logsumexp
from torch import Tensor

from pyro_dropout._core.notices import warn
from pyro_dropout._data.design import Design, Stream, as_tensor
from pyro_dropout._encoding.columns import as_table
from pyro_dropout._encoding.encoding import Encoding
from pyro_dropout._gaussian.clusters import Random
from pyro_dropout._gaussian.expansion import array
from pyro_dropout._gaussian.findings import Selection, by_parent
from pyro_dropout._gaussian.sampled import Sampled
from pyro_dropout._regression.added import Added, Offset
from pyro_dropout._regression.curves.beyond import doubt, far_rows
from pyro_dropout._regression.member import Guided, Member
from pyro_dropout._regression.mixture import Mixture
from pyro_dropout._regression.noise import Form, Formed, Size
from pyro_dropout.likelihoods import Beta, Binomial


@dataclass(frozen=True)
class TableFit:
    """All that a fitted classifier or regressor holds.

    Attributes
    ----------
    owner : str
        The estimator's name, for errors.
    members : list of Member
        The first is the fit that `model_` and `guide_` show, and the second any sampled posterior.
        Either may have no weight.
    refusal : str or None
        Why the keep probabilities are no evidence about the inputs, if they are not.
    n_iter, converged
        The variational fits' most steps, and whether all of them met their stopping rule.
    extras : dict
        How the command read the training file.
    shift : array, shape (p + 1, k), or None
        What is added to the members' weights, and last to their intercept, so that a column that is
        always kept has its adjusted effect.
    sizes : array, shape (n_shapes, k), or None in a model without curves
        The standard deviation that each curve and pair gives to the predictor.
    cautions : list of str
        The warnings about the fit.
    random : Random or None
    noise, form : Size and Form, or None
    floor : array, shape (k,), or -inf
        Under which y does not go, in the user's units.
    is_overdispersed : bool
        Whether the negative binomial stands in for a Poisson.
    additions : list of Addition
        Those that the other fields do not show.
    lacks : str or None
        Why there are no curves and no joint probabilities, if the record cannot give them.
    """

    owner: str
    encoding: Encoding
    members: list[Member]
    selection: Selection
    refusal: str | None
    n_iter: int
    converged: bool
    extras: dict[str, Any] = field(default_factory=dict)
    shift: np.ndarray | None = None
    sizes: Any = None
    cautions: list[str] = field(default_factory=list)
    random: Random | None = None
    noise: Size | None = None
    form: Form | None = None
    floor: Any = -np.inf
    is_overdispersed: bool = False
    additions: list[Any] = field(default_factory=list)
    lacks: str | None = None

    @property
    def lead(self) -> Guided:
        return cast(Guided, self.members[0])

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
        return float(sum(member.weight for member in self.members if member.is_dense))

    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a linear fit's mean weights ``(p, k)`` and intercepts, in the model's units."""
        weights, bias = (part.numpy() for part in self.mixture.coefficients())
        if self.shift is None:
            return weights, bias
        return weights + self.shift[:-1], bias + self.shift[-1]

    def coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a linear fit's slopes ``(k, n_terms)`` and intercepts ``(k,)``."""
        weights, bias = self.weights()
        slopes = self.encoding.slopes(weights)
        return slopes.T, self.encoding.intercepts(slopes, bias)

    def rows(
        self, X: Any, offset: Any = None, *, as_new: bool = False, **given: Any
    ) -> tuple[Design, Offset]:
        """Return rows and their offset as the members take them. `as_new` forgets all clusters."""
        encoding, device = self.encoding, next(self.lead.model.parameters()).device
        cells = encoding.cells(X, self.owner)
        warn(far_rows(encoding, cells, self.keep_prob))
        x, z = encoding.design(cells).to(device), None
        var = centre = np.zeros((len(x), encoding.target.likelihood.n_outputs))
        if self.sizes is not None:
            var = doubt(encoding, cells, self.weights()[0], self.sizes)
            if encoding.target.likelihood.link == "log":  # E[y] stays as it was.
                centre = -var / 2
        if self.random is not None:
            parts, unseen = zip(*encoding.memberships(X, cells, as_new), strict=True)
            for factors, among in zip(unseen, self.random.covariance, strict=True):
                var = var + np.einsum("na,kab,nb->nk", factors, among, factors)
            z = scipy.sparse.hstack(parts, format="csr")
        added = self.added(x, encoding.offset(offset, len(x), device), z)
        if not (var.any() or any(own is not None for own in given.values())):
            return x, added
        added = added if isinstance(added, Added) else self._plainly(x, added)
        taken = encoding.target.likelihood.read_given(None, len(x), given)
        like = added.mean.new_tensor
        columns = tuple(own.to(added.mean) for own in taken.values())
        return x, replace(added, mean=added.mean + like(centre), var=like(var), given=columns)

    def periods(self, y: np.ndarray, start: np.ndarray) -> Iterator[tuple[Self, Any, Any]]:
        """Yield a fit of times as it is in each period, with y and the start within that."""
        columns, hazard = self.encoding.columns, cast(Any, self.encoding.target.likelihood)
        if not columns.changes:
            yield self, y, start
            return
        for period, (within, begin) in enumerate(hazard.split(y, start)):
            own = replace(columns, changes=[replace(c, period=period) for c in columns.changes])
            yield replace(self, encoding=replace(self.encoding, columns=own)), within, begin

    def spells(self, y: np.ndarray, given: dict[str, Any]) -> list[tuple[Self, Any, Any]]:
        """Return any fit, y and what is given, in the parts whose likelihoods multiply."""
        if "start" not in given:
            return [(self, y, given)]
        found = self.periods(y[:, 0], given["start"])
        return [(fit, own[:, None], given | {"start": start}) for fit, own, start in found]

    def added(self, x: Design, offset: Tensor | None, z: Any) -> Offset:
        """Return all that is added to rows within the training range and its clusters."""
        if self.shift is not None:
            shift = as_tensor(self.shift).to(x.device)
            offset = self._plainly(x, offset).mean + x.times(shift[:-1]) + shift[-1]
        if self.random is None and self.noise is None and self.form is None:
            return offset
        added = replace(self._plainly(x, offset), likelihood=self._formed)
        if self.random is not None:
            mean = added.mean + added.mean.new_tensor(z @ self.random_mean)
            added = replace(added, mean=mean, random=self.random, z=z)
        if self.noise is None:
            return added
        weights, bias = (part.to(x.device) for part in self.mixture.coefficients())
        mean = x.times(weights) + self.noise.is_whole * (bias + added.mean)
        return replace(added, scale=mean.new_tensor(self.noise.of(x, mean.cpu().numpy())))

    @cached_property
    def _formed(self) -> Formed | None:
        return self.form and Formed(self.form)

    @cached_property
    def random_mean(self) -> np.ndarray:
        """The random effects that go with `weights`."""
        random, sampled = cast(Random, self.random), cast(Sampled, self.selection.sampled)
        if self.shift is None:
            return random.mean
        return random.mean + random.moved(self.shift[[*sampled.varying, -1]])

    def _plainly(self, x: Design, offset: Tensor | None) -> Added:
        shape = len(x), self.encoding.target.likelihood.n_outputs
        zeros = torch.zeros(shape, dtype=torch.float64, device=x.device)
        return Added(zeros if offset is None else zeros + offset.reshape(len(x), -1), zeros)

    def class_log_prob(self, X: Any) -> np.ndarray:
        classes: Any = self.encoding.target.classes
        log_prob = self.mixture.class_log_prob(*self.rows(X), len(classes)).cpu().numpy()
        return log_prob - logsumexp(log_prob, axis=1, keepdims=True)

    def mean(self, X: Any, offset: Any, **given: Any) -> np.ndarray:
        """Return E[y], shaped ``(n_rows, k)``."""
        mean = self.mixture.mean(*self.rows(X, offset, **given))
        return np.maximum(self.encoding.target.units.undo(mean.cpu().numpy()), self.floor)

    def interval(self, X: Any, level: float, offset: Any, trials: Any = None) -> np.ndarray:
        """Return the ends of central intervals for a new y, shaped ``(2, n_rows, k)``."""
        (x, offset), likelihood = (
            self.rows(X, offset, trials=trials),
            self.encoding.target.likelihood,
        )
        if trials is None and isinstance(likelihood, Binomial):  # A row's own chance has no ends.
            offset = offset if isinstance(offset, Added) else self._plainly(x, offset)
            never = torch.full_like(offset.mean, -99)
            offset = replace(offset, likelihood=Beta(likelihood.n_outputs), given=(never, never))
        ends = self.mixture.quantiles(x, [(1 - level) / 2, (1 + level) / 2], offset)
        return np.maximum(self.encoding.target.units.undo(ends), self.floor)

    def log_density(self, X: Any, y: Any, offset: Any, trials: Any = None) -> np.ndarray:
        target, total = self.encoding.target, []
        values = target.read(y, X.shape[0] if isinstance(X, Stream) else as_table(X).shape[0])
        for fit, own, given in self.spells(values, self.encoding.given(X, y, values, trials)):
            x, added = fit.rows(X, offset, **given)
            outcomes = as_tensor(target.to_model(own)).to(x.device)
            total.append(array(self.mixture.log_density(x, outcomes, added)))
        return np.sum(total, axis=0) - np.log(target.units.scale).sum()
