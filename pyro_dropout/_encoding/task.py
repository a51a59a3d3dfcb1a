"""A standardised table, with all that its fits have in common."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._data.design import Design
from pyro_dropout._gaussian.clusters import Clusters
from pyro_dropout._gaussian.prior import Hints
from pyro_dropout._variational.loop import fit
from pyro_dropout._variational.posterior import Posterior
from pyro_dropout.likelihoods import Likelihood


@dataclass(frozen=True)
class Task:
    """The data in the model's units, and the arguments of the model and of `fit`.

    Attributes
    ----------
    likelihood : Likelihood
        It states the facts. Each model takes a fresh copy.
    groups, slabs : Tensors, shape (n_features,)
        Each column's mask, or -1 for none; and its slab, or 0 for the common one.
    variance : Tensor, optional
        Each weight's prior variance where that is given, and 0 where it is its slab's.
    prior_keep : Tensor, shape (n_masks,), or None
    mostly_zero : bool
        Whether most columns are mostly zero, as word counts are.
    options : dict
        Further keywords of `fit`.
    checkpoints : iterator of paths, optional
        One for each fit in turn.
    cells : Cells, optional
        What the columns were made from.
    layout : Layout, optional
    hints : Hints
        For the sampler.
    clusters, effects : optional
        The random effects, and their means so far, ``(q, k)``.
    given : dict
        What the likelihood `takes`, as columns.
    """

    x: Design
    y: Tensor
    sample_weight: Tensor | None
    offset: Tensor | None
    likelihood: Likelihood
    groups: Tensor
    slabs: Tensor | None = None
    prior_keep: Tensor | None = None
    occam: bool = True
    fit_intercept: bool = True
    mostly_zero: bool = False
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    checkpoints: Iterator[Path] | None = None
    variance: Tensor | None = None
    cells: Any = None
    layout: Any = None
    hints: Hints = field(default_factory=Hints)
    clusters: Clusters | None = None
    effects: np.ndarray | None = None
    given: dict[str, Tensor] = field(default_factory=dict)

    @property
    def n_masks(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def weight(self) -> Tensor:
        """Each row's weight, with ones where there are none."""
        if self.sample_weight is not None:
            return self.sample_weight
        return torch.ones(len(self.y), dtype=torch.float64, device=self.y.device)

    @property
    def per_row(self) -> dict[str, Any]:
        """The model's keywords."""
        return {"sample_weight": self.sample_weight, "offset": self.offset, **self.given}

    def random_start(self, rows: Any = slice(None)) -> np.ndarray:
        """Return what the random effects add to some rows so far."""
        return np.zeros((1, 1)) if self.clusters is None else self.clusters.z[rows] @ self.effects

    def given_effects(self) -> Self:
        """Return the same with the random effects as an offset, which the Pyro model can take."""
        if self.clusters is None:
            return self
        added = self.y.new_tensor(self.random_start())
        offset = added if self.offset is None else added + self.offset.reshape(len(added), -1)
        return replace(self, offset=offset, clusters=None)

    def rows(self, index: Tensor | slice) -> Self:
        columns = {"y": self.y, **self.per_row}
        parts: Any = {key: None if all_ is None else all_[index] for key, all_ in columns.items()}
        given = {name: parts.pop(name) for name in self.given}
        return replace(self, x=self.x.rows(index), given=given, **parts)

    def fit(
        self, model: Callable[..., Any], guide: Callable[..., Any], **options: Any
    ) -> Posterior:
        options = {"seed": self.seed, **self.options, **options}
        if self.checkpoints is not None:
            options["checkpoint"] = next(self.checkpoints)
        return fit(model, guide, self.x, self.y, **self.per_row, **options)
