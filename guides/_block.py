"""Masks that depend on each other within small blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.masks import Mask, MaskLaw, MaskSite
from pyro_dropout._core.protocols import Curvature
from pyro_dropout.guides._base import MaskGuide, as_keep_prob

#: A block of k masks has a rate for each of its 2^k states.
MAX_SIZE = 10


class BlockGuide(MaskGuide):
    """q(z) = prod_B q(z_B) prod_j q(z_j): any distribution over the 2^k states of each block B.

    So it can say "one of these two, but not both", where `FORGuide` must choose one. Masks in no
    block have a rate each. On the fast path a layer adds the covariance of a block's masks to its
    variance, so the bound stays exact for the Normal GLM.

    Parameters
    ----------
    model : callable
    blocks : sequence of sequences of int, or dict of those by site
        Positions in the flattened mask, at most 10 to a block and none in two. A plain sequence
        is for the model's first mask.
    **options
        As for `MaskGuide`. A block's masks start independent.

    Examples
    --------
    >>> from pyro_dropout import GLM
    >>> BlockGuide(GLM(3), blocks=[[0, 1]]).keep_prob()
    {'z': tensor([0.5000, 0.5000, 0.5000])}
    """

    def __init__(self, model: Callable[..., Any], blocks: Any, **options: Any) -> None:
        self.blocks = blocks
        self._members: dict[str, list[Tensor]] = {}
        super().__init__(model, **options)

    def site_keep_prob(self, site: MaskSite) -> Tensor:
        return self._law(site).keep

    def _law(self, site: MaskSite) -> MaskLaw:
        alone = self.rate(site, site.shape)
        if site.name not in self._members:
            self._members[site.name] = self._read(site)
        tables = tuple(self._table(site, m.to(site.device)) for m in self._members[site.name])
        return with_blocks(alone, tables)

    def _table(self, site: MaskSite, members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For n blocks of size k return the members, (n, k), the states and log q, (n, 2^k)."""
        size = members.shape[1]
        bits = torch.arange(size, device=site.device)
        states = (torch.arange(2**size, device=site.device)[:, None] >> bits & 1).to(site.dtype)
        start = as_keep_prob("init_keep_prob", self.init_keep_prob, site, site.shape)
        start = start.expand(site.shape).flatten()[members]
        log_start = start.log() @ states.T + (1 - start).log() @ (1 - states).T
        # The odds of a state's rate multiply its probability at the start.
        rates = self._rates()(f"{site.name}_blocks_{size}", site, log_start.shape, 0.5)
        return members, states, (log_start + rates.logit(1e-7)).log_softmax(-1)

    def curvature(self) -> Curvature:
        """A state's Fisher information is its probability."""
        curvature = super().curvature()
        for name, law in self._laws().items():
            for members, _, log_q in getattr(law, "tables", ()):
                rates = self._rates().parameter(f"{name}_blocks_{members.shape[1]}")
                slope = 1 if self._rates().logits else 1 / (rates * (1 - rates))
                curvature[rates] = (log_q.exp() * slope**2).detach()
        return curvature

    def _read(self, site: MaskSite) -> list[Tensor]:
        """Return the site's blocks, stacked by size."""
        given = (
            self.blocks if isinstance(self.blocks, dict) else {next(iter(self.masks)): self.blocks}
        )
        for name in given.keys() - self.masks.keys():
            raise ValueError(f"blocks names {name!r}, but the masks are {list(self.masks)}.")
        count = torch.Size(site.shape).numel()
        try:
            blocks = [torch.as_tensor(block).tolist() for block in given.get(site.name, ())]
            members = [j for block in blocks for j in block]
        except (RuntimeError, TypeError, ValueError):
            members = [None]
        is_valid = all(type(j) is int and 0 <= j < count for j in members)
        if not is_valid or len(set(members)) < len(members):
            raise ValueError(
                f"blocks must be lists of positions from 0 to {count - 1} in the mask "
                f"{site.name!r}, with none twice, such as [[0, 1], [4, 5, 6]]."
            )
        sizes = sorted({len(block) for block in blocks} - {0, 1})
        if sizes and sizes[-1] > MAX_SIZE:
            raise ValueError(f"A block holds at most {MAX_SIZE} masks; got one of {sizes[-1]}.")
        if sizes and site.event_dim < len(site.shape):
            raise ValueError(
                f"A plate declares the masks of {site.name!r} independent. For blocks, sample them "
                "with .to_event(1) instead."
            )
        return [torch.tensor([b for b in blocks if len(b) == size]) for size in sizes]


def with_blocks(alone: Tensor, tables: tuple[tuple[Tensor, Tensor, Tensor], ...]) -> MaskLaw:
    """Return the law of masks that have these rates, but for the members of these tables."""
    if not tables:
        return MaskLaw(alone)
    keep, pairs, both = alone.flatten(), [], []
    for members, states, log_q in tables:
        keep = keep.index_copy(0, members.flatten(), (log_q.exp() @ states).flatten())
        i, j = torch.triu_indices(states.shape[1], states.shape[1], 1, device=alone.device)
        pairs.append(torch.stack([members[:, i].flatten(), members[:, j].flatten()]))
        both.append((log_q.exp() @ (states[:, i] * states[:, j])).flatten())
    keep = keep.clamp(max=1).reshape(alone.shape)  # A sum of probabilities can round past 1.
    return _Blocks(keep, torch.cat(pairs, 1), torch.cat(both), tables)


@dataclass(frozen=True)
class _Blocks(MaskLaw):
    tables: tuple[tuple[Tensor, Tensor, Tensor], ...] = ()

    def draw(self, uniform: Tensor) -> Tensor:
        z = self.flat(super().draw(uniform))
        for members, states, log_q in self.tables:
            number = self.flat(uniform)[..., members[:, :1]]
            state = (number >= log_q.exp().cumsum(-1)[:, :-1]).sum(-1)
            z = z.index_copy(-1, members.flatten(), states[state].flatten(-2))
        return z.reshape(uniform.shape)

    def log_probs(self, z: Tensor) -> Tensor:
        terms = self.flat(super().log_probs(z))
        for members, states, log_q in self.tables:
            state = (self.flat(z)[..., members] @ (2 ** states[-1].cumsum(0) / 2)).long()
            share = log_q[torch.arange(len(members), device=z.device), state] / members.shape[1]
            terms = terms.index_copy(
                -1, members.flatten(), share.repeat_interleave(members.shape[1], -1)
            )
        return terms.reshape(z.shape)

    def entropy(self) -> Tensor:
        terms, total = Mask(self.keep).log_prob(self.keep).flatten(), self.keep.new_zeros(())
        for members, _, log_q in self.tables:
            terms = terms.index_fill(0, members.flatten(), 0)
            total = total + (log_q.exp() * log_q).sum()
        return -total - terms.sum()
