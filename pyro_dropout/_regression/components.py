"""Principal components, on which a diagonal posterior over all weights is nearly exact."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pyro_dropout._data.design import DenseDesign, Design, SparseDesign, StreamedDesign
from pyro_dropout._data.design.base import gram

#: The eigendecomposition is cubic in the smaller side of the table.
MAX_COMPONENTS = 2500

#: The most cells in a dense matrix that a sparse or streamed table may give rise to.
MAX_SPARSE_CELLS = 25_000_000

#: The most cells in a table whose components are worth a second copy in memory.
MAX_CELLS = 250_000_000


@dataclass(frozen=True)
class Components:
    """A rotation of the masked columns, after the unmasked ones are regressed out of them.

    The new columns are the unmasked ones, the components, and the length of what lies outside the
    components' span. That last is zero in training, so its weight keeps its prior, and new rows of
    a wide table get the uncertainty of the directions that the data never saw. The last components
    are zero too: they span what the unmasked columns explain, so that it is not taken for outside.

    Attributes
    ----------
    unmasked : Tensor of bool, shape (p,)
    directions : Tensor, shape (p, r)
        Orthonormal, with zero rows for the unmasked columns.
    explained : Tensor, shape (n_unmasked, r)
        The regression of the components on the unmasked columns.
    """

    unmasked: Tensor
    directions: Tensor
    explained: Tensor

    @staticmethod
    def are_affordable(x: Design) -> bool:
        limit = MAX_SPARSE_CELLS if isinstance(x, (SparseDesign, StreamedDesign)) else MAX_CELLS
        return min(x.shape) <= MAX_COMPONENTS and x.shape[0] * x.shape[1] <= limit

    @classmethod
    def learn(
        cls, x: Design, weight: Tensor, unmasked: Tensor, dtype: torch.dtype | None = None
    ) -> tuple[Self, Design]:
        """Return the rotation, and the training rows after it."""
        values = x.columns(torch.arange(x.shape[1], device=x.device)).to(dtype=dtype)
        kept, root = values[:, unmasked], weight.sqrt()[:, None].to(values)
        slopes = torch.linalg.pinv(kept * root) @ (values * root) if unmasked.any() else values[:0]
        rest = values.addmm_(kept, slopes, alpha=-1).mul_(~unmasked).mul_(root)
        is_wide = rest.shape[1] > rest.shape[0]
        squares, vectors = torch.linalg.eigh(gram(rest.T if is_wide else rest))
        real = squares > squares[-1] * 16 * torch.finfo(squares.dtype).eps
        vectors, sizes = vectors[:, real], squares[real].sqrt()
        if not is_wide:
            directions, scores = vectors, rest @ vectors
        elif unmasked.any():
            directions, scores = rest.T @ (vectors / sizes), vectors * sizes
        else:  # The same, by a sparse product where X is sparse.
            directions, scores = x.transpose_times(vectors / sizes * root), vectors * sizes
        directions = directions.to(values) * ~unmasked[:, None]
        scores = (scores / root).masked_fill_(root == 0, 0)  # A stream keeps rows of weight 0.
        further = _beyond(directions, slopes * ~unmasked)[:, : int((~unmasked).sum()) - len(sizes)]
        directions = torch.cat([directions, further], dim=1)
        inputs = torch.cat([kept, scores, root.new_zeros(len(root), further.shape[1] + 1)], dim=1)
        return cls(unmasked, directions, slopes @ directions), DenseDesign(inputs)

    def groups(self) -> Tensor:
        """Return the masks of the new columns."""
        return torch.arange(-len(self.explained), self.directions.shape[1] + 1).clamp(min=-1)

    def apply(self, x: Design) -> Design:
        kept = x.columns(self.unmasked.nonzero()[:, 0]).double()
        scores = x.times(self.directions.double())
        outside = x.squares_times((~self.unmasked[:, None]).double())
        outside = (outside - scores.square().sum(1, keepdim=True)).clamp(min=0).sqrt()
        if self.directions.shape[1] == int((~self.unmasked).sum()):
            outside.zero_()  # The span is everything, and what is left is rounding.
        return DenseDesign(torch.cat([kept, scores - kept @ self.explained.double(), outside], 1))

    def to_columns(self, weights: Tensor) -> Tensor:
        """Turn weights on the new columns, ``(..., a + r + 1, k)``, into ``(..., p, k)``."""
        n_kept = len(self.explained)
        rotated = weights[..., n_kept:-1, :]
        result = self.directions.to(weights) @ rotated
        result[..., self.unmasked, :] = (
            weights[..., :n_kept, :] - self.explained.to(weights) @ rotated
        )
        return result


def _beyond(directions: Tensor, rows: Tensor) -> Tensor:
    """Return orthonormal columns for what of the `rows` lies outside the `directions`."""
    least = torch.finfo(rows.dtype).eps ** 0.5 * rows.norm()
    for _ in range(2):  # Once leaves rounding.
        rows = rows - rows @ directions @ directions.T
    _, sizes, found = torch.linalg.svd(rows, full_matrices=False)
    return found[sizes > least].T
