"""Forward selection by least squares, which finds starts that a factorised fit would miss."""

import torch
from torch import Tensor

from pyro_dropout._data.design import Design


class Forward:
    """The errors of k equations, ``(n_rows, k)``, from which columns are projected out in turn.

    `root` is the square root of each row's weight. Shaped ``(n_rows, 1)``, all equations take the
    same columns; shaped ``(n_rows, k)``, each takes its own, on its own rows.
    """

    def __init__(self, candidates: Design, y: Tensor, root: Tensor, sizes: Tensor) -> None:
        """`sizes` holds each candidate's weighted sum of squares."""
        self.candidates, self.root, self.error = candidates, root, y * root
        self.sizes = self.unexplained = sizes
        self.basis = root.new_zeros(0, *root.shape)

    def take(self, *columns: Tensor) -> None:
        """Project these out of the errors and the candidates, in one pass over the candidates."""
        for column in columns:
            new = column = column * self.root
            for _ in range(2):  # Among near copies, once would leave too much rounding.
                new = new - (self.basis * (self.basis * new).sum(1, keepdim=True)).sum(0)
            new = torch.where(new.norm(dim=0) > 1e-8 * column.norm(dim=0), new / new.norm(dim=0), 0)
            self.error = self.error - new * (new * self.error).sum(0)
            self.basis = torch.cat([self.basis, new[None]])
        if columns:
            added = (self.basis[-len(columns) :] * self.root).transpose(0, 1).flatten(1)
            products = self.candidates.transpose_times(added).unflatten(1, (len(columns), -1))
            self.unexplained = self.unexplained - products.square().sum(1)

    def gains(self, tolerance: float) -> Tensor:
        """Return the squared error that each candidate would take away, ``(n_candidates, k)``.

        One with less than this share of itself left unexplained gains nothing.
        """
        gains = self.candidates.transpose_times(self.error * self.root).square() / self.unexplained
        return torch.where(self.unexplained > tolerance * self.sizes, gains, 0)
