"""Putting a masked module in a known state."""

import torch
from torch import nn

from pyro_dropout._core.params import assign
from pyro_dropout.nn import MaskedModule


class Calling(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleDict(layers)

    def forward(self, x):
        return self.function(x, **self.layers)


def convolutional():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3)
    )


def masked_with(net, keep_prob=None, **options):
    """Wrap `net` with these keep probabilities, by layer, and with 0.9 elsewhere."""
    masked = MaskedModule(net, **{"n_rows": 100, **options})
    for layer, logit in zip(masked.keep_prob(), masked.rates.parameters(), strict=True):
        assign(logit, torch.as_tensor((keep_prob or {}).get(layer, 0.9)).logit(1e-6))
    return masked


def scattered(net):
    """Wrap `net` with random keep probabilities and scales."""
    masked = MaskedModule(net, n_rows=100)
    for logit in masked.rates.parameters():
        assign(logit, torch.randn_like(logit))
    for log_scale in (masked.law.log_scale_in, masked.law.log_scale_out):
        assign(log_scale, 0.4 * torch.randn_like(log_scale) - 0.8)
    return masked
