"""Masks that meet a budget of multiply-adds.

To second order, dropping a unit costs the loss half its curvature in that unit's mask, and the
prior charges a kept unit a price for each multiply-add. So the units stay whose curvature for each
multiply-add is highest (Theis et al. 2018), at the price that meets the budget. Units stand in for
each other, so the price rises slowly, while the curvature is measured on what is left.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from pyro_dropout._core.runtime import isolated
from pyro_dropout.nn._copying import twin
from pyro_dropout.nn._cutting import Cut, checker, sound, staying, without
from pyro_dropout.nn._groups import Family, find_families
from pyro_dropout.nn._nests import Inputs, tensors_in
from pyro_dropout.nn._reloading import stated
from pyro_dropout.nn._survey import Layer, uses

#: The share of the steps that only measure, and the weight of past steps in the curvature.
_WATCHING, _MEMORY = 0.25, 0.95

#: Wide layers keep a multiple of so many units, on which products are some 7% quicker.
_LANES, _WIDE = 16, 512


class Budget:
    """The units of a plain `net` that can be removed, and those of them that stay so far."""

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
        with isolated(0):  # A regular cut might suit units that can only go in pairs.
            trials = [
                [(group, torch.randperm(group.n) >= group.n // 2) for group in family]
                for family in found
                if all(group.readers.keys() <= self.places.keys() for group in family)
            ]
        cuts = sound(trials, partial(_can_go, net, inputs), [])
        self.families = [[group for group, _ in cut] for cut in cuts]
        self.widths = torch.tensor([family[0].n for family in self.families]).double()
        weights, counts = [layer.weight(net) for layer in layers], uses(net, inputs)
        self.uses = torch.tensor([counts[p] * p.shape[2:].numel() for p in weights]).double()
        self.shapes = torch.tensor([p.shape[:2] for p in weights]).double()
        self.entries = torch.zeros(len(layers), 2, len(cuts)).double()
        rows = {layer.path: row for row, layer in enumerate(layers)}
        for column, family in enumerate(self.families):
            for group in family:
                for (name, dim), units in (group.sources | group.readers).items():
                    if name in rows:
                        self.entries[rows[name], dim, column] += (units == 0).sum()
        self.curvatures = [torch.zeros(len(family), family[0].n) for family in self.families]
        if not (least := self.size(self.widths - 1)) <= share:
            raise ValueError(
                f"budget={share} cannot be met: with all that can be removed from this network, "
                f"{least:.3f} of its multiply-adds stay."
            )

    def size(self, dropped: Tensor) -> Tensor:
        """Return the share of the multiply-adds that stays, given each family's loss of units."""
        left = self.uses @ (self.shapes - self.entries @ dropped).prod(1)
        return left / (self.uses @ self.shapes.prod(1))

    def step(self, slope: Tensor, progress: float) -> None:
        """Take in a batch's `slope` in the mask, and drop units. At 1 the budget is met."""
        slope, mask = slope.cpu().float(), self.mask.cpu().float()
        slope = slope / slope.norm().clamp(min=1e-30)  # Else a few batches would decide.
        ladders = []
        for family, curvature in zip(self.families, self.curvatures, strict=True):
            curvature.mul_(_MEMORY).add_(self._by_unit(family, slope).square())
            ladders.append(curvature.where(self._by_unit(family, mask) > 0, -1).sort(1))
        gone = torch.stack([(ladder.values < 0).sum(1).min() for ladder in ladders]).double()
        target = self.share ** min(max(progress - _WATCHING, 0) / (1 - _WATCHING), 1)
        if self.size(gone) <= target:
            return
        costs = -torch.func.grad(self.size)(gone)
        # Each group keeps its best unit, since torch has no layer without one.
        worth = [ladder.values.sum(0)[:-1] / c for ladder, c in zip(ladders, costs, strict=True)]
        owners = torch.repeat_interleave(self.widths.long() - 1)[torch.cat(worth).argsort()]

        def dropping(count: int) -> Tensor:
            left = self.widths - owners[:count].bincount(minlength=len(gone))
            left = left - left % _LANES * (self.widths >= _WIDE) * (left > _LANES)
            return (self.widths - left).maximum(gone)

        count = bisect_left(
            range(len(owners)), True, key=lambda k: self.size(dropping(k)) <= target
        )
        pairs = [
            (group.readers, order.argsort() >= dropped)
            for family, ladder, dropped in zip(self.families, ladders, dropping(count), strict=True)
            for group, order in zip(family, ladder.indices, strict=True)
        ]
        self.mask = self.mask.clone()
        for axis, stays in staying(pairs).items():
            self.mask[self.places[axis]] *= stays.to(self.mask)

    def _by_unit(self, family: Family, by_input: Tensor) -> Tensor:
        """Add up the values of the inputs that read each unit."""
        sums = torch.zeros(len(family), family[0].n + 1)
        for row, group in zip(sums, family, strict=True):
            for axis, units in group.readers.items():
                row.index_add_(0, units + 1, by_input[self.places[axis]])
        return sums[:, 1:]


def _can_go(net: nn.Module, inputs: Inputs, cuts: list[Cut]) -> bool:
    """Whether removing these units is the same as masking them."""
    masked = twin(net)
    entries = staying((group.readers, kept) for cut in cuts for group, kept in cut)
    for (name, dim), stays in entries.items():
        weight = masked.get_parameter(name)
        weight.data = weight.data.index_fill(dim, (~stays).nonzero()[:, 0].to(weight.device), 0)
    return checker(masked, [inputs])(partial(without, net, cuts))


def made_up_loss(output: Any) -> Tensor:
    """Return a random loss whose squared slope is, on average, a real one's curvature.

    That is the Fisher information of a softmax for an output named ``logits``, scaled so that sure
    rows count as much as others, and else that of a squared error.
    """
    items = list(output.items()) if isinstance(output, Mapping) else [("", output)]
    if hasattr(output, "to_tuple"):  # Transformers also returns its inner states.
        items = [item for item in items if item[0].endswith("logits")] or items[:1]
    loss = torch.zeros(())
    for name, f in ((name, f) for name, item in items for f in tensors_in(item) if f.requires_grad):
        noise = torch.randn(f.shape, device=f.device)
        if name == "logits" and f.shape[-1] > 1:
            prob = f.detach().float().softmax(-1)
            noise = noise * prob.sqrt()
            noise = noise - prob * noise.sum(-1, keepdim=True)
            noise = noise / noise.norm(dim=-1, keepdim=True).clamp(min=1e-30)
        loss = loss + (f * noise).sum()
    return loss
