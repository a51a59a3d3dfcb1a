"""The record that leads from new rows to the model's inputs, and back to names and units."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_dropout._data.design import Design, Stream, as_tensor
from pyro_dropout._tables.columns import Columns
from pyro_dropout._tables.rows import per_row
from pyro_dropout._tables.scaling import UsedTerms
from pyro_dropout._tables.targets import Target

#: In place of a mask's number: an input that is always kept, and one that tells nothing.
ALWAYS, NEVER = -1, -2

#: Smaller groups, such as a number with its flag for missing cells, keep the common slab.
MIN_GROUP_SIZE = 3


@dataclass
class Encoding:
    """How a table became the model's inputs and outcome.

    Attributes
    ----------
    input_mask : array of int, shape (n_inputs,)
        Each input's mask, or `ALWAYS`, or `NEVER`. The masks of blocks are numbered after these.
    """

    columns: Columns
    used: UsedTerms
    target: Target
    input_mask: np.ndarray
    has_offset: bool

    @cached_property
    def groups(self) -> np.ndarray:
        """The mask of each of the model's inputs."""
        terms, used = self.columns.terms, self.used.index
        own = _counted(terms.own_mask[used])
        inherited, last = self.input_mask[terms.input[used]], max(self.input_mask.max(), -1)
        groups = np.where(own, last + own, inherited)
        return groups if len(used) else np.array([ALWAYS])

    @cached_property
    def slabs(self) -> np.ndarray:
        """The slab of each of the model's inputs: 0 is the common one; large groups share 1."""
        is_grouped = np.bincount(self.groups + 1)[self.groups + 1] >= MIN_GROUP_SIZE
        own = self.columns.terms.own_slab[self.used.index] if len(self.used) else 0
        return _counted(np.where(own, own + 1, is_grouped & (self.groups >= 0)))

    @cached_property
    def block_inputs(self) -> dict[int, np.ndarray]:
        """The inputs behind each mask that belongs to a block."""
        parents = self.columns.terms.parents[self.used.index]
        masks = range(max(self.input_mask.max() + 1, 0), self.groups.max() + 1)
        return {mask: np.unique(parents[self.groups == mask]) for mask in masks}

    @cached_property
    def _mask_inputs(self) -> dict[Any, Any]:
        return {**pd.Series(self.input_mask).groupby(self.input_mask).indices, **self.block_inputs}

    def inputs_under(self, masks: np.ndarray) -> list[int]:
        """Return the inputs that these masks cover, in their order."""
        return list(dict.fromkeys(int(one) for mask in masks for one in self._mask_inputs[mask]))

    def masks_over(self, inputs: list[int]) -> np.ndarray:
        """Return the masks that cover any of these inputs."""
        blocks = [mask for mask, own in self.block_inputs.items() if np.isin(own, inputs).any()]
        masks = np.union1d(self.input_mask[inputs], blocks).astype(int)
        return masks[masks >= 0]

    def design(self, X: Any, owner: str) -> Design:
        """Return new rows as the model takes them. `owner` names the estimator in errors."""
        if isinstance(X, Stream):
            return self.used.streamed(X, partial(self.columns.encode, owner=owner), np.float64)
        return self.used.design(self.columns.encode(X, owner))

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
        """Turn ``(..., n_masks)`` into the chance that any mask of each input is kept."""
        ends = np.broadcast_to([0.0, 1.0], (*by_mask.shape[:-1], 2))  # For NEVER and ALWAYS.
        kept = np.concatenate([by_mask, ends], axis=-1)[..., self.input_mask]
        for mask, inputs in self.block_inputs.items():
            kept[..., inputs] += (1 - kept[..., inputs]) * by_mask[..., [mask]]
        return kept

    def slopes(self, weights: np.ndarray) -> np.ndarray:
        """Turn the model's weights ``(..., p, k)`` into slopes by term, in the user's units."""
        slopes = np.zeros((*weights.shape[:-2], len(self.columns.terms), weights.shape[-1]))
        scaled = weights[..., : len(self.used), :] / self.used.scaling.scale[:, None]
        slopes[..., self.used.index, :] = scaled * self.target.units.scale
        return slopes

    def intercepts(self, slopes: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """Turn the model's intercepts into the user's, given the result of `slopes`."""
        shift = self.used.scaling.centre @ slopes[..., self.used.index, :]
        return self.target.units.undo(bias) - shift


def _counted(numbers: np.ndarray) -> np.ndarray:
    """Close the gaps between whole numbers, leaving 0 as it is."""
    return np.searchsorted(np.unique(numbers[numbers > 0]), numbers, side="right")
