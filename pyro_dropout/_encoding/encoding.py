"""The record that leads from new rows to the model's inputs, and back to names and units."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_dropout._core.notices import held_back
from pyro_dropout._data.design import Design, Stream, as_tensor
from pyro_dropout._encoding.cells import Cells
from pyro_dropout._encoding.columns import Columns, as_table
from pyro_dropout._encoding.groupings import Grouping
from pyro_dropout._encoding.rows import per_row
from pyro_dropout._encoding.scaling import UsedTerms
from pyro_dropout._encoding.targets import Target
from pyro_dropout._encoding.times import Shared

#: In place of a mask's number: an input that is always kept, one that tells nothing, and one that
#: names clusters.
ALWAYS, NEVER, CLUSTER = -1, -2, -3

#: Smaller groups, such as a number with its flag for missing cells, keep the common slab.
MIN_GROUP_SIZE = 3

#: New rows with more cells than this, curves included, are expanded a run at a time.
_MOST_HELD = 2e7


@dataclass
class Encoding:
    """How a table became the model's inputs and outcome.

    Attributes
    ----------
    input_mask : array of int, shape (n_inputs,)
        Each input's mask, or one of the codes above. The masks of shapes are numbered after these.
    shared : list
        What the random effects go by, in their order.
    strata : Grouping or None
        The rows that share a baseline hazard.
    """

    columns: Columns
    used: UsedTerms
    target: Target
    input_mask: np.ndarray
    has_offset: bool
    shared: list[Shared] = field(default_factory=list)
    strata: Grouping | None = None

    @cached_property
    def n_masks(self) -> int:
        """The number of the inputs' masks."""
        return int(max(self.input_mask.max(), -1)) + 1

    @cached_property
    def groups(self) -> np.ndarray:
        """The mask of each of the model's inputs."""
        terms, used = self.columns.terms, self.used.index
        own, inherited = terms.own_mask[used], self.input_mask[terms.input[used]]
        return np.where(own, self.n_masks + own - 1, inherited) if len(used) else np.array([ALWAYS])

    @cached_property
    def slabs(self) -> np.ndarray:
        """The slab of each of the model's inputs: 0 is the common one; large groups share 1."""
        is_grouped = np.bincount(self.groups + 1)[self.groups + 1] >= MIN_GROUP_SIZE
        return 1 * (is_grouped & (self.groups >= 0) & (self.groups < self.n_masks))

    @property
    def variance(self) -> np.ndarray:
        """The prior variances of the weights, where they are given, and else 0."""
        plain = np.zeros(len(self.plain))
        return np.concatenate([plain, *(s.variance for s in self.columns.further)])

    @cached_property
    def parents(self) -> list[np.ndarray]:
        """For each shape, the masks of its inputs, leaving out those that are always kept."""
        masks = (np.unique(self.input_mask[list(s.inputs)]) for s in self.columns.further)
        return [own[own >= 0] for own in masks]

    @cached_property
    def _mask_inputs(self) -> dict[Any, Any]:
        return pd.Series(self.input_mask).groupby(self.input_mask).indices

    def inputs_under(self, masks: np.ndarray) -> list[int]:
        """Return the inputs that these of their masks cover, in their order."""
        return [int(one) for mask in masks for one in self._mask_inputs[mask]]

    def masks_over(self, inputs: list[int]) -> np.ndarray:
        """Return the masks of these inputs."""
        masks = np.unique(self.input_mask[inputs])
        return masks[masks >= 0]

    def cells(self, X: Any, owner: str) -> Cells:
        """Check new rows. `owner` names the estimator in errors."""
        table = X if isinstance(X, Stream) else self.columns.read(X, owner)
        return Cells(self.columns, table, owner=owner)

    def memberships(
        self, X: Any, cells: Cells, as_new: bool = False
    ) -> list[tuple[Any, np.ndarray]]:
        """Return new rows' `Grouping.membership`, for each of `shared`."""
        if isinstance(X, Stream):
            raise ValueError("A model with clusters or a drift predicts for tables, not a Stream.")
        return [own.membership(as_table(X), cells, as_new) for own in self.shared]

    def strata_of(self, X: Any, n_rows: int) -> np.ndarray:
        if self.strata is None:
            return np.zeros(n_rows)
        with held_back():
            codes = self.strata.codes(as_table(X), self.columns)
        for row in np.flatnonzero(codes < 0):
            raise ValueError(
                f"In row {row}, {self.strata.name(self.columns)!r} is missing, or is a stratum "
                "that training did not have. It has no baseline."
            )
        return 1.0 * codes

    def given(self, X: Any, y: Any, values: np.ndarray, trials: Any) -> dict[str, np.ndarray]:
        """Return all that the likelihood takes for new rows. `values` are y's."""
        found = self.target.given(y, values, trials)
        return found | {"stratum": self.strata_of(X, len(values))} if "start" in found else found

    def design(self, cells: Cells) -> Design:
        """Return new rows as the model takes them."""
        return cells.design(self.used, np.float64, most_held=_MOST_HELD)

    @cached_property
    def spans(self) -> list[slice]:
        """Each shape's place among the model's inputs."""
        widths = (len(shape.variance) for shape in self.columns.shapes or ())
        return list(starmap(slice, pairwise(np.cumsum([len(self.plain), *widths]).tolist())))

    def offset(self, offset: Any, n_rows: int, device: torch.device) -> Tensor | None:
        """Return an offset in the model's units."""
        if offset is None:
            if self.has_offset:
                raise ValueError(
                    "The model was fitted with an offset, so pass offset= here too. "
                    "For counts, offset=0 gives rates per unit of exposure."
                )
            return None
        scaled = per_row("offset", offset, n_rows)[:, None] / self.target.units.scale
        return as_tensor(self.target.squeeze(scaled)).to(device)

    def by_input(self, by_mask: np.ndarray) -> np.ndarray:
        """Spread values of the inputs' masks, ``(..., n_masks)``, over the inputs."""
        ends = np.broadcast_to([1.0, 0.0, 1.0], (*by_mask.shape[:-1], 3))  # For the codes.
        return np.concatenate([by_mask, ends], axis=-1)[..., self.input_mask]

    def slopes(self, weights: np.ndarray) -> np.ndarray:
        """Turn the model's weights ``(..., p, k)`` into the plain terms' slopes, in user units."""
        return self.in_units(self.plain.contrasts(weights))

    def in_units(self, weights: np.ndarray) -> np.ndarray:
        """Do the same for sizes that belong to the terms, each by itself."""
        plain = self.plain
        slopes = np.zeros((*weights.shape[:-2], self.columns.terms.n_plain, weights.shape[-1]))
        slopes[..., plain.index, :] = weights[..., : len(plain), :]
        slopes /= self._by_term(plain.scaling.scale, 1.0)[:, None]
        slopes *= self.target.units.scale
        return slopes

    def _by_term(self, values: np.ndarray, unused: float) -> np.ndarray:
        whole = np.full(self.columns.terms.n_plain, unused)
        whole[self.plain.index] = values
        return whole

    def intercepts(self, slopes: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """Turn the model's intercepts into the user's, given the result of `slopes`."""
        return self.target.units.undo(bias) - self._by_term(self.plain.scaling.centre, 0.0) @ slopes

    @cached_property
    def plain(self) -> UsedTerms:
        """The plain terms in use."""
        return self.used.subset(self.used.index < self.columns.terms.n_plain)
