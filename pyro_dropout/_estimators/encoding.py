"""From the user's X and y to a `Task`, and the record that leads back to names and units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyro_dropout._core.notices import warn
from pyro_dropout._data.design import DenseDesign, Design, SparseDesign, as_tensor
from pyro_dropout._ensemble.task import Task
from pyro_dropout._estimators.cautions import flag_extreme_values
from pyro_dropout._tables import (
    Columns,
    Roles,
    Scaling,
    Target,
    as_table,
    canonical_rows,
    choose_storage,
    column_ranges,
    per_row,
)

#: From this size on the passes over X are the cost, and single precision halves it.
_SINGLE_PRECISION_CELLS = 500_000

#: In place of a mask's number: an input that is always kept, and one that tells nothing.
ALWAYS, NEVER = -1, -2


@dataclass
class Encoding:
    """How a table became the model's inputs and outcome.

    Attributes
    ----------
    input_mask : array of int, shape (n_inputs,)
        Each input's mask, or `ALWAYS`, or `NEVER`.
    """

    columns: Columns
    scaling: Scaling
    target: Target
    input_mask: np.ndarray
    has_offset: bool

    @classmethod
    def learn(
        cls, estimator: Any, X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> tuple[Self, Task]:
        """Check the data and the estimator's arguments about columns, before any fitting."""
        X = as_table(X)
        weight = read_weights(sample_weight, X.shape[0])
        target, outcomes = estimator._read_target(y, weight)
        if offset is not None:
            outcomes = np.column_stack([outcomes, per_row("offset", offset, len(weight))])
        columns, terms = Columns.learn(X, weight)
        roles = Roles(columns)
        masks = roles.masks(estimator.feature_groups, estimator.always_keep)
        prior = roles.prior(estimator.prior_keep, masks)

        if not weight.all():
            terms, outcomes, weight = terms[weight > 0], outcomes[weight > 0], weight[weight > 0]
        terms = choose_storage(terms)
        rows, weight = canonical_rows(terms, outcomes, weight)
        terms, outcomes = terms[rows], outcomes[rows]
        values = outcomes[:, : len(target.names)]
        offset = None if offset is None else outcomes[:, -1]
        ranges = column_ranges(terms)
        centred = estimator.fit_intercept or implies_intercept(columns, *ranges)
        target.standardise(values, offset, weight, centred)
        scaling = Scaling.learn(terms, weight, centred, ranges)
        flag_extreme_values(columns, scaling, *ranges, weight.sum())
        room = len(weight) - centred
        scaling = without_redundant(scaling, partial(_products, terms), room, columns, masks)
        self = cls(
            columns, scaling, target, number_masks(columns, scaling, masks), offset is not None
        )

        # Large counts make the Poisson bound so steep that single precision is too coarse for it.
        is_large = terms.size >= _SINGLE_PRECISION_CELLS and not target.is_count
        device = torch.device(estimator.device)
        x = _design(*scaling.apply(terms, np.float32 if is_large else np.float64), device)
        return self, self.task(estimator, x, values, weight, offset, prior, centred)

    def task(
        self,
        estimator: Any,
        x: Design,
        values: np.ndarray,
        weight: np.ndarray,
        offset: np.ndarray | None,
        prior: np.ndarray | None,
        fit_intercept: bool,
    ) -> Task:
        """Bundle standardised rows with their outcomes, which are still in the user's units."""
        if prior is not None:
            numbers, first = np.unique(self.input_mask, return_index=True)
            prior = prior[first[numbers >= 0]]

        def tensor(array: np.ndarray) -> Tensor:
            return as_tensor(array).to(x.device)

        return Task(
            x=x,
            y=tensor(self.target.to_model(values)),
            sample_weight=None if (weight == 1).all() else tensor(weight),
            offset=None if offset is None else self.offset(offset, len(weight), x.device),
            likelihood=self.target.likelihood,
            n_outputs=self.target.n_outputs,
            groups=tensor(self.groups),
            prior_keep=None if prior is None else tensor(prior),
            occam=estimator.occam,
            fit_intercept=fit_intercept,
            mostly_zero=bool(2 * self.scaling.mostly_zero.sum() > len(self.scaling.used)),
            method=estimator.method,
            seed=estimator._seed(),
            device=x.device,
            options=estimator._fit_options(),
        )

    @property
    def groups(self) -> np.ndarray:
        """The mask of each of the model's inputs."""
        if not len(self.scaling.used):
            return np.array([ALWAYS])
        return self.input_mask[self.columns.term_input[self.scaling.used]]

    def design(self, X: Any, owner: str, device: torch.device) -> Design:
        """Return new rows as the model takes them."""
        return _design(*self.scaling.apply(self.columns.encode(X, owner)), device)

    def offset(self, offset: Any, n_rows: int, device: torch.device) -> Tensor | None:
        """Return an offset in the model's units."""
        if offset is None:
            if self.has_offset:
                raise ValueError(
                    "The model was fitted with an offset, so pass offset= here too. "
                    "For counts, offset=0 gives rates per unit of exposure."
                )
            return None
        scaled = per_row("offset", offset, n_rows)[:, None] / self.target.scale
        return as_tensor(self.target.squeeze(scaled)).to(device)

    def by_input(self, by_mask: np.ndarray) -> np.ndarray:
        """Turn ``(..., n_masks)`` into ``(..., n_inputs)``, with 1 for ALWAYS and 0 for NEVER."""
        ends = np.broadcast_to([0.0, 1.0], (*by_mask.shape[:-1], 2))
        return np.concatenate([by_mask, ends], axis=-1)[..., self.input_mask]

    def slopes(self, weights: np.ndarray) -> np.ndarray:
        """Turn the model's weights ``(..., p, k)`` into slopes by term, in the user's units."""
        used = self.scaling.used
        slopes = np.zeros((*weights.shape[:-2], len(self.columns.term_input), weights.shape[-1]))
        scaled = weights[..., : len(used), :] / self.scaling.scale[:, None]
        slopes[..., used, :] = scaled * self.target.scale
        return slopes

    def intercepts(self, slopes: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """Turn the model's intercepts into the user's, given the result of `slopes`."""
        return self.target.to_user(bias) - self.scaling.centre @ slopes[..., self.scaling.used, :]

    def state(self) -> dict[str, Any]:
        parts = {"scaling": vars(self.scaling), "target": vars(self.target)}
        return {**vars(self), **parts, "columns": self.columns.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        parts = {
            "columns": Columns.from_state(state["columns"]),
            "scaling": Scaling(**state["scaling"]),
            "target": Target(**state["target"]),
        }
        return cls(**{**state, **parts})


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    weight = per_row("sample_weight", 1.0 if sample_weight is None else sample_weight, n_rows)
    for row in np.flatnonzero(weight < 0):
        raise ValueError(f"sample_weight must not be negative; it is {weight[row]} in row {row}.")
    if not weight.any():
        raise ValueError("sample_weight is zero in every row, which leaves nothing to fit.")
    if weight.max() < 0.5:
        warn(
            f"A weight counts as so many repeats of its row, so these {n_rows:,} rows carry the "
            f"evidence of {weight.sum():.3g}. For relative weights, divide them by their mean."
        )
    return weight


def implies_intercept(columns: Columns, low: np.ndarray, high: np.ndarray) -> bool:
    """Whether a constant term or a category asks for an intercept that the arguments do not.

    Uncentred, every column would look like a copy of the constant, and a baseline would be zero.
    """
    found = [*columns.term_input[(low == high) & (high != 0)].tolist(), *columns.categories]
    if found:
        text = "It implies an intercept, so one is fitted, and reported in intercept_."
        columns.note(found[0], text)
        warn(
            f"fit_intercept=False, but {columns.names[found[0]]!r} is a constant or a "
            f"category. {text}"
        )
    return bool(found)


def number_masks(columns: Columns, scaling: Scaling, masks: np.ndarray) -> np.ndarray:
    """Number the masks from 0, leaving out the inputs that have no term in the model."""
    is_used = np.zeros(columns.size, dtype=bool)
    is_used[columns.term_input[scaling.used]] = True
    numbers = np.where(is_used, ALWAYS, NEVER)
    is_masked = is_used & (masks >= 0)
    numbers[is_masked] = np.unique(masks[is_masked], return_inverse=True)[1]
    return numbers


def _products(terms: Any, scaling: Scaling) -> np.ndarray:
    x, centre = scaling.apply(terms)
    x = x if centre is None else x.toarray() - centre
    return x.T @ x


def without_redundant(
    scaling: Scaling,
    products_of: Callable[[Scaling], np.ndarray],
    n_free_rows: int,
    columns: Columns,
    masks: np.ndarray,
) -> Scaling:
    """Leave out each always-kept term that earlier ones determine. Its effect has no meaning."""
    is_kept = masks[columns.term_input[scaling.used]] < 0
    if not 1 < is_kept.sum() < n_free_rows:
        return scaling
    products, redundant = products_of(scaling.subset(is_kept)), []
    size = products.diagonal().copy()
    for term, place in enumerate(np.flatnonzero(is_kept)):
        if products[term, term] > 1e-10 * size[term]:
            products -= np.outer(products[term], products[term] / products[term, term])
        else:
            redundant.append(place)
    names = columns.term_names() if redundant else []
    for term in scaling.used[redundant]:
        text = f"{names[term]!r} is redundant among the always_keep columns, and gets no effect."
        columns.note(int(columns.term_input[term]), text)
        warn(text)
    return scaling.subset(~np.isin(np.arange(len(is_kept)), redundant))


def _design(values: Any, centre: np.ndarray | None, device: torch.device) -> Design:
    if scipy.sparse.issparse(values):
        return SparseDesign(values, centre, device)
    return DenseDesign(torch.from_numpy(values).to(device))
