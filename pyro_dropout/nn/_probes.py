"""Probing a network on a few inputs: whether outputs agree, and the ways in which it goes wrong.

Each function for a fault returns a warning's text, or None.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.runtime import isolated
from pyro_dropout._core.words import listing
from pyro_dropout.nn._nests import Inputs, apply, map_tensors, tensors_in

#: ``run(mask, way, *inputs)`` calls the network, in evaluation mode.
Run = Callable[..., Any]

#: The share of an output's size by which pruning may change it unremarked.
MOST_CHANGE = 0.1

#: By how much a size may fall short of its budget.
SLACK = 0.03


def probes_like(net: Callable[..., Any], inputs: Inputs) -> list[Inputs]:
    """Return the inputs and two variants, since a single example leaves many units at rest."""
    probes = [inputs]
    for seed in range(2):
        with isolated(seed), suppress(Exception):  # It may refuse, as when lengths must be sorted.
            outputs_of(net, [variant := map_tensors(_varied, inputs)])
            probes.append(variant)
    return probes


def _varied(value: Tensor) -> Tensor:
    """Add noise to real numbers. Others, such as tokens, are shuffled, so that they stay valid."""
    if value.is_floating_point():
        size = float(value.detach().nan_to_num(0, 0, 0).abs().max()) or 1.0
        return value + size * torch.rand_like(value) ** 3
    return value.flatten()[torch.randperm(value.numel(), device=value.device)].view(value.shape)


def call(net: Callable[..., Any], inputs: Inputs) -> list[Tensor]:
    """Return the output's tensors. The network gets copies, which it may change in place."""
    return list(tensors_in(apply(net, map_tensors(torch.clone, inputs))))


def outputs_of(net: Callable[..., Any], probes: Sequence[Inputs]) -> list[Tensor]:
    # Autocast and cuDNN's convolutions may round to three digits, which would look like a change.
    cpu, cuda = (torch.autocast(device, enabled=False) for device in ("cpu", "cuda"))
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        with isolated(0), torch.no_grad(), cpu, cuda:
            return [output for inputs in probes for output in call(net, inputs)]
    finally:
        torch.backends.cudnn.enabled = before


def agree(first: Sequence[Tensor], second: Sequence[Tensor], share: float = 1e-4) -> bool:
    """Whether outputs differ by at most this share of a typical one. The largest could hide all."""
    if [a.shape for a in first] != [b.shape for b in second]:
        return False
    for a, b in zip(first, second, strict=True):
        differs = (a != b) & ~(a.isnan() & b.isnan())
        a, b = a[differs].double(), b[differs].double()
        if len(a) and not a.allclose(b, share, share * float(a.abs().nan_to_num(0, 0).median())):
            return False
    return True


def collapsed(run: Run, kept: Tensor, empty: list[str], inputs: Inputs) -> str | None:
    """The `empty` layers, which pass nothing on, cut every path. An idle residual one does not."""
    if not empty:
        return None
    net = partial(run, kept, "mean")
    first, *others = (outputs_of(net, [probe]) for probe in probes_like(net, inputs))
    if not others or not all(agree(first, other, 1e-3) for other in others):
        return None
    return (
        f"The network collapsed: {listing(empty, show=repr)} kept no input or no weight, and the "
        "output is a constant. Check n_rows, and that the loss is a negative log-likelihood, which "
        "a squared error is only for noise with a variance of 1/2. Warm the penalty up, as fit "
        "does. Or train for longer, or on more rows."
    )


def changed(run: Run, keep: Tensor, kept: Tensor, inputs: Inputs) -> str | None:
    """The inputs that `kept` drops were still in use."""
    before, after = (outputs_of(partial(run, mask, "mean"), [inputs]) for mask in (keep, kept))
    shares = [
        float(((a - b).norm() / a[a != b].norm()).nan_to_num(0))
        for a, b in zip(before, after, strict=True)
        if a.is_floating_point() and a.shape == b.shape
    ]
    if max(shares, default=0.0) <= MOST_CHANGE:
        return None
    return (
        f"Pruning changes the output for example_input by {max(shares):.0%} of its size, so the "
        "dropped inputs were still in use. Train for longer, or lower threshold."
    )


@torch.no_grad()
def leaning_on_noise(run: Run, keep: Tensor, inputs: Inputs, y: Any, loss: Any) -> str | None:
    """The mean network fits a batch clearly worse than drawn ones, where it should fit better."""

    def misfit(mask: Tensor, way: str) -> float:
        return float(loss(apply(partial(run, mask, way), map_tensors(torch.clone, inputs)), y))

    with isolated(0):
        mean = misfit(keep, "mean")
        drawn = torch.tensor([misfit(keep.bernoulli(), "weights") for _ in range(10)])
    if not mean > drawn.mean() + max(0.1, 3 * float(drawn.std())):
        return None
    return (
        f"The fit leans on its noise: the mean network has a loss of {mean:.3g} on the last batch, "
        f"and drawn ones {drawn.mean():.3g}. Evaluation mode and pruned() will predict badly. "
        "Standardise the inputs and y, raise lr, or train for longer."
    )
