"""Masks that meet a budget of multiply-adds.

To second order, dropping a unit costs the loss half its curvature in that unit's mask, and the
prior charges a kept unit a price for each multiply-add. So the units stay whose curvature for each
multiply-add is highest (Theis et al. 2018), at the price that meets the budget. Units stand in for
each other, so the price rises slowly, while the curvature is measured on what is left.

A whole block is too large a step for a second order: DistilBERT's first has the least curvature,
and is the worst to lose. So before any unit goes, each depth is tried, and the best one kept.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from pyro_dropout.nn._blocks import members
from pyro_dropout.nn._cutting import staying
from pyro_dropout.nn._groups import Family, find_families
from pyro_dropout.nn._losses import divergence
from pyro_dropout.nn._nests import Inputs
from pyro_dropout.nn._probes import SLACK
from pyro_dropout.nn._reloading import stated
from pyro_dropout.nn._removable import are_branches, in_turn, narrowable, skippable
from pyro_dropout.nn._survey import Layer, uses

#: The share of the steps that only measure, and the weight of past steps in the curvature.
_WATCHING, _MEMORY = 0.25, 0.95

#: Wide layers keep a multiple of so many units, on which products are some 7% quicker.
_LANES, _WIDE = 16, 512

#: Depths are compared on so many batches.
_TRIAL_BATCHES = 12

#: ``predict(mask, inputs)`` is the network's output as its weights now are.
Predict = Callable[[Tensor, Inputs], Any]


class Budget:
    """The blocks and units of a plain `net` that can be removed, and those that stay so far."""

    def __init__(
        self,
        share: float,
        net: nn.Module,
        layers: Sequence[Layer],
        inputs: Inputs,
        mask: Tensor,
        reloadable: bool = False,
    ) -> None:
        self.share, self.mask = share, mask.round()
        ends = list(accumulate(layer.n_in for layer in layers))
        self.places = {
            (layer.path, int(not layer.transposed)): slice(end - layer.n_in, end)
            for layer, end in zip(layers, ends, strict=True)
        }
        found = find_families(net, layers, inputs)
        found = stated(net, found) if reloadable else found
        found = [f for f in found if all(g.readers.keys() <= self.places.keys() for g in f)]
        self.families = narrowable(net, inputs, found)
        self.widths = torch.tensor([family[0].n for family in self.families]).double()
        # How many units each can spare. Only a residual branch can do without its last.
        self.spare = self.widths - 1
        if not reloadable:
            self.spare += torch.tensor(are_branches(net, inputs, self.families))
        self.members = members(net, layers)
        self.blocks = skippable(net, inputs, reloadable, self.members) if self.mask.all() else []
        self.in_turn, self.has_depth = partial(in_turn, net, inputs, reloadable), not self.blocks
        self.seen: deque[Inputs] = deque(maxlen=_TRIAL_BATCHES)
        weights, counts = [layer.weight(net) for layer in layers], uses(net, inputs)
        self.uses = torch.tensor([counts[p] * p.shape[2:].numel() for p in weights]).double()
        self.shapes = torch.tensor([p.shape[:2] for p in weights]).double()
        self.entries = torch.zeros(len(layers), 2, len(self.families)).double()
        rows = {layer.path: row for row, layer in enumerate(layers)}
        for column, family in enumerate(self.families):
            for group in family:
                for (name, dim), units in (group.sources | group.readers).items():
                    if name in rows:
                        self.entries[rows[name], dim, column] += (units == 0).sum()
        self.curvatures = [torch.zeros(len(family), family[0].n) for family in self.families]
        least = self._size(self.mask, self.spare)
        if not least <= share:
            least = self._size(self._without(self.in_turn(self.blocks[::-1])), self.spare)
        if not least <= share:
            raise ValueError(
                f"budget={share} cannot be met: with all that can be removed from this network, "
                f"{least:.3f} of its multiply-adds stay."
            )

    def step(self, slope: Tensor, progress: float, inputs: Inputs, predict: Predict) -> None:
        """Take in a batch's `slope` in the mask, and drop units. At 1 the budget is met."""
        slope = slope.cpu().float()
        slope = slope / slope.norm().clamp(min=1e-30)  # Else a few batches would decide.
        for family, curvature in zip(self.families, self.curvatures, strict=True):
            curvature.mul_(_MEMORY).add_(self._by_unit(family, slope).square())
        self.seen.append(inputs)
        if progress > _WATCHING:
            if not self.has_depth:
                self.mask, self.has_depth = self._best_depth(predict), True
            target = self.share ** min((progress - _WATCHING) / (1 - _WATCHING), 1)
            self.mask = self._narrowed(self.mask, target)

    def _size(self, mask: Tensor, dropped: Tensor) -> Tensor:
        """Return the share of the work left by the blocks of `mask`, less each family's units."""
        runs = torch.tensor([bool(mask[place].any()) for place in self.places.values()])
        left = (self.uses * runs) @ (self.shapes - self.entries @ dropped).prod(1)
        return left / (self.uses @ self.shapes.prod(1))

    def _narrowed(self, mask: Tensor, target: float) -> Tensor:
        """Return `mask` without the units of least worth, as near to this size as can be."""
        if not self.families:
            return mask
        on_cpu = mask.cpu().float()
        ladders = [
            curvature.where(self._by_unit(family, on_cpu) > 0, -1).sort(1)
            for family, curvature in zip(self.families, self.curvatures, strict=True)
        ]
        gone = torch.stack([(ladder.values < 0).sum(1).min() for ladder in ladders]).double()
        size = partial(self._size, on_cpu)
        if size(gone) <= target:
            return mask
        costs, spare = -torch.func.grad(size)(gone), self.spare.long()
        costs = costs.minimum(size(gone) - self.share)  # To save more than is asked gains nothing.
        worth = [
            (ladder.values.clamp(min=0).sum(0) / cost.clamp(min=1e-30))[:n]
            for ladder, cost, n in zip(ladders, costs, spare, strict=True)
        ]
        owners = torch.repeat_interleave(spare)[torch.cat(worth).argsort()]

        def dropping(count: int) -> Tensor:
            left = self.widths - owners[:count].bincount(minlength=len(gone))
            left = left - left % _LANES * (self.widths >= _WIDE) * (left > _LANES)
            return (self.widths - left).maximum(gone)

        def is_enough(count: int) -> bool:
            return bool(size(dropping(count)) <= target)

        count = bisect_left(range(len(owners)), True, key=is_enough)
        pairs = [
            (group.readers, order.argsort() >= dropped)
            for family, ladder, dropped in zip(self.families, ladders, dropping(count), strict=True)
            for group, order in zip(family, ladder.indices, strict=True)
        ]
        mask = mask.clone()
        for axis, stays in staying(pairs).items():
            mask[self.places[axis]] *= stays.to(mask)
        return mask

    def _best_depth(self, predict: Predict) -> Tensor:
        """Skip the blocks that do least for their cost, as many as change the output least.

        Each depth is judged at the final size, with units making up the rest. Here they go at
        once, which overstates their harm. So a block goes only if that halves the harm.
        """

        def harm(masks: list[Tensor]) -> Tensor:
            rows = []
            for inputs in self.seen:
                whole = predict(self.mask, inputs)
                rows.append([divergence(whole, predict(mask, inputs)) for mask in masks])
            return torch.tensor(rows).nan_to_num(1e30, 1e30).double()

        def sizes(masks: list[Tensor], dropped: Tensor) -> Tensor:
            return torch.stack([self._size(mask, dropped) for mask in masks])

        none = torch.zeros_like(self.spare)
        singles = [self._without([name]) for name in self.blocks]
        order = (harm(singles).sum(0) / (1 - sizes(singles, none))).argsort()
        blocks = self.in_turn([self.blocks[place] for place in order])
        depths = [self._without(blocks[:count]) for count in range(len(blocks) + 1)]
        fits = sizes(depths, self.spare) <= self.share
        depths = [mask for mask, is_fit in zip(depths, fits, strict=True) if is_fit] or depths[-1:]
        depths = depths[: max(int((sizes(depths, none) >= self.share - SLACK).sum()), 1)]
        harms = harm([self._narrowed(mask, self.share) for mask in depths])
        total = harms.sum(0)
        return depths[(total <= 2 * total.min()).nonzero()[0, 0]]

    def _without(self, blocks: list[str]) -> Tensor:
        mask = self.mask.clone()
        for name in blocks:
            mask[self.members[name]] = 0
        return mask

    def _by_unit(self, family: Family, by_input: Tensor) -> Tensor:
        """Add up the values of the inputs that read each unit."""
        sums = torch.zeros(len(family), family[0].n + 1)
        for row, group in zip(sums, family, strict=True):
            for axis, units in group.readers.items():
                row.index_add_(0, units + 1, by_input[self.places[axis]])
        return sums[:, 1:]
