"""Which mask covers which input, and the variance that follows (Wang & Manning 2013, 2.2)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pyro_dropout._core.masks import MaskLaw
from pyro_dropout._core.moments import Moments
from pyro_dropout._data.design import Design


class InputGroups(nn.Module):
    """Map masks to inputs. Inputs with one number share a mask, and -1 means no mask."""

    index: Tensor
    alone: Tensor
    shared_columns: Tensor
    shared_groups: Tensor

    def __init__(self, n_in: int, groups: Any = None) -> None:
        super().__init__()
        index = torch.arange(n_in) if groups is None else torch.as_tensor(groups).cpu().clone()
        if index.shape != (n_in,) or index.is_floating_point() or (index < -1).any():
            raise ValueError(
                f"groups must give each of the {n_in} inputs a whole number, or -1 for no mask."
            )
        index = index.long()
        sizes = torch.bincount(index + 1, minlength=1)
        if (sizes[1:] == 0).any():
            missing = int((sizes[1:] == 0).nonzero()[0])
            raise ValueError(f"groups must count up from 0 without gaps; {missing} is unused.")
        self.n_masks = len(sizes) - 1
        self.has_unmasked = bool(sizes[0])
        self.is_identity = torch.equal(index, torch.arange(n_in))
        shared = (sizes[index + 1] > 1) & (index >= 0)
        columns = shared.nonzero()[:, 0]
        self.register_buffer("index", index, persistent=False)
        self.register_buffer("alone", ~shared[:, None], persistent=False)
        self.register_buffer("shared_columns", columns, persistent=False)
        numbers = index[columns].unique(return_inverse=True)[1]
        self.register_buffer("shared_groups", numbers, persistent=False)

    def spread(self, mask: Tensor) -> Tensor:
        """Turn masks ``(..., n_masks, k)`` into one per input, ``(..., n_in, k)``."""
        if self.is_identity:
            return mask
        kept = mask.new_ones(*mask.shape[:-2], 1, mask.shape[-1])
        return torch.cat([mask, kept], dim=-2)[..., self.index, :]


def masked_products(
    x: Design, groups: InputGroups, mask_var: Tensor, a: Tensor, b: Tensor, extra: Tensor | None
) -> Tensor:
    """Return Cov(x @ (z a), x @ (z b)) + x**2 @ extra, column by column of `a` and `b`.

    `mask_var` is m (1 - m) for each input. A mask over several inputs adds m (1 - m) times the
    product of their sums, which the usual diagonal formula would miss.
    """
    scaled, shared = mask_var * a, groups.shared_columns
    diagonal = scaled * b * groups.alone if len(shared) else scaled * b
    products = x.squares_times(diagonal if extra is None else diagonal + extra)
    if not len(shared):
        return products
    return products + x.group_products(
        shared, groups.shared_groups, scaled[..., shared, :], b[..., shared, :]
    )


def output_covariance(
    x: Design, groups: InputGroups, mask_var: Tensor, weight: Tensor, var: Tensor
) -> Tensor:
    """Return the covariance between outputs that share their masks, with `var` on the diagonal."""
    size = weight.shape[-1]
    row, column = torch.triu_indices(size, size, 1, device=weight.device)
    pairs = masked_products(x, groups, mask_var, weight[..., row], weight[..., column], None)
    place = torch.diag(torch.arange(size, device=weight.device))
    place[row, column] = place[column, row] = size + torch.arange(len(row), device=weight.device)
    entries = torch.cat([var, pairs.expand(*var.shape[:-1], -1)], dim=-1)
    return entries.index_select(-1, place.flatten()).unflatten(-1, (size, size))


def with_dependence(
    f: Moments,
    x: Design,
    law: MaskLaw,
    per_input: Callable[[Tensor], Tensor],
    weight: Tensor,
    covariance: bool,
) -> Moments:
    """Add sum_{i != j} Cov(z_i, z_j) a_i a_j, where a_i is what mask i adds to the output."""
    assert law.pairs is not None
    members, (first, second) = law.pairs.unique(return_inverse=True)
    alone = torch.arange(law.keep.numel(), device=members.device) == members[:, None]
    alone = alone.to(weight).reshape(-1, *law.keep.shape)
    parts = x.times(
        ((per_input(alone) - per_input(0 * alone[:1])) * weight).reshape(
            len(members), *[1] * (len(x.shape) - 2), *weight.shape
        )
    )
    between = (law.both - law.products(law.keep)).reshape(-1, *[1] * (parts.dim() - 1))
    left, right = between * parts[first], parts[second]
    var = (f.variance() + 2 * (left * right).sum(0)).clamp(min=0)
    if not covariance:
        return Moments(f.mean, var)
    cross = torch.einsum("p...i,p...j->...ij", left, right)
    cov = torch.diag_embed(f.variance()) if f.cov is None else f.cov
    return Moments(f.mean, var, cov + cross + cross.mT)
