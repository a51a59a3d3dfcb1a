"""Which of a network's layers take masks, and which are left as they are."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import listing

MASKABLE = (nn.Linear, nn.Conv1d, nn.Conv2d)


class Layer(NamedTuple):
    """A layer to mask. Of several that share a weight, the first stands for all."""

    name: str
    n_in: int
    groups: int

    def weight(self, net: nn.Module) -> Tensor:
        return net.get_parameter(f"{self.name}.weight" if self.name else "weight")


def survey(net: nn.Module, notices: Notices) -> list[Layer]:
    """Return the layers to mask, and name in `notices` all that is treated in another way."""
    if isinstance(net, torch.jit.ScriptModule):
        raise ValueError("A TorchScript network cannot be masked. Wrap the module behind it.")
    found: dict[Tensor, Layer] = {}
    for name, module in net.named_modules():
        weight = dict(module.named_parameters(recurse=False)).get("weight")
        if not isinstance(module, MASKABLE) or weight is None or not weight.numel():
            continue
        if not weight.requires_grad:
            continue
        check_precision(weight)
        if not weight.isfinite().all():
            raise ValueError(f"The weights of the layer {name!r} hold NaN or an infinity.")
        groups = 1 if isinstance(module, nn.Linear) else module.groups
        first = found.setdefault(weight, Layer(name, groups * weight.shape[1], groups))
        if first.groups != groups:
            raise ValueError(
                f"The layers {first.name!r} and {name!r} share a weight but differ in groups, "
                "so no one mask fits both. Give each its own weight."
            )
        if first.name != name:
            notices.note(f"The layer {name!r} shares the weights and masks of {first.name!r}.")
    if not found:
        raise ValueError(
            "The network has no Linear, Conv1d or Conv2d layer with plain weights that are not "
            "frozen. To prune a frozen network, call requires_grad_() on it first."
        )
    if len({(weight.device, weight.dtype) for weight in found}) > 1:
        raise ValueError("The network's layers must all have one device and one dtype.")
    others = {name: p for name, p in net.named_parameters() if p.dim() > 1 and p not in found}
    frozen = [name for name, p in others.items() if not p.requires_grad]
    skipped = [name for name, p in others.items() if p.requires_grad]
    if frozen:
        notices.caution(f"Frozen weights get no masks: {listing(frozen, len(frozen), repr)}.")
    if skipped:
        notices.caution(
            f"These weights get no masks and no penalty: {listing(skipped, len(skipped), repr)}. "
            "Only those of Linear, Conv1d and Conv2d layers do, and not under a parametrisation."
        )
    for module in net.modules():
        if isinstance(module, nn.MultiheadAttention) and module.out_proj.weight in found:
            notices.caution(read_directly(found[module.out_proj.weight]))
    return list(found.values())


def frozen_parts(net: nn.Module) -> list[str]:
    """Name the parts in evaluation mode whose parameters are all frozen, such as a backbone."""
    return [
        name
        for name, part in net.named_modules()
        if not part.training and {p.requires_grad for p in part.parameters()} == {False}
    ]


def check_precision(weight: Tensor) -> None:
    if weight.dtype not in (torch.float32, torch.float64):
        raise ValueError(
            f"Masked weights must be float32 or float64; got {weight.dtype}. For lower precision "
            "use torch.autocast, or convert the result of pruned()."
        )


def read_directly(layer: Layer) -> str:
    return (
        f"The network reads the weights of {layer.name!r} without calling that layer. They are "
        "masked there too, but pruned() may have to leave the dropped ones in place, as zeros."
    )
