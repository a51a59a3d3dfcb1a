"""Ways in which a masked network goes wrong. Each function returns a warning's text, or None."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.runtime import isolated
from pyro_dropout._core.words import listing
from pyro_dropout.nn._nests import Inputs, map_tensors
from pyro_dropout.nn._probes import agree, outputs_of, probes_like

#: ``run(mask, way, *inputs)`` calls the network, in evaluation mode.
Run = Callable[..., Any]

#: The share of an output's size by which pruning may change it unremarked.
MOST_CHANGE = 0.1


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
        return float(loss(run(mask, way, *map_tensors(torch.clone, inputs)), y))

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
