"""Losses that need no labels: they take the network's own output for the truth."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from pyro_dropout.nn._nests import tensors_in


def made_up_loss(output: Any) -> Tensor:
    """Return a random loss whose squared slope is, on average, a real one's curvature.

    That is the Fisher information of a softmax for an output named ``logits``, scaled so that sure
    rows count as much as others, and else that of a squared error.
    """
    loss = torch.zeros(())
    for f, is_logits in (pair for pair in _predictions(output) if pair[0].requires_grad):
        noise = torch.randn(f.shape, device=f.device)
        if is_logits:
            prob = f.detach().float().softmax(-1)
            noise = noise * prob.sqrt()
            noise = noise - prob * noise.sum(-1, keepdim=True)
            noise = noise / noise.norm(dim=-1, keepdim=True).clamp(min=1e-30)
        loss = loss + (f * noise).sum()
    return loss


def divergence(first: Any, second: Any) -> float:
    """Return the loss of taking one output for another: a KL term, or half a squared error."""
    total = 0.0
    for (a, is_logits), (b, _) in zip(_predictions(first), _predictions(second), strict=True):
        if a.shape != b.shape:  # Such as the boxes that a detector found.
            return torch.inf
        a, b = (f.float().log_softmax(-1) if is_logits else f.float() for f in (a, b))
        terms = a.exp() * (a - b) if is_logits else (a - b).square() / 2
        total += float(terms[a.isfinite()].sum())
    return total


def _predictions(output: Any) -> Iterator[tuple[Tensor, bool]]:
    """Yield the outputs that count, and whether each holds a softmax's logits."""
    items = list(output.items()) if isinstance(output, Mapping) else [("", output)]
    if hasattr(output, "to_tuple"):  # Transformers also returns its inner states.
        items = [item for item in items if item[0].endswith("logits")] or items[:1]
    for name, item in items:
        for f in filter(torch.is_floating_point, tensors_in(item)):
            yield f, name == "logits" and f.shape[-1] > 1
