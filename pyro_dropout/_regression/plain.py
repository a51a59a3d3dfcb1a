"""A table's network as plain torch layers, in the user's units."""

import numpy as np
import torch
from torch import nn

from pyro_dropout._core.notices import warn
from pyro_dropout._models.mlp import plain_linear
from pyro_dropout._regression.fitted import TableFit


def to_sequential(fit: TableFit, threshold: float, dtype: torch.dtype) -> nn.Sequential:
    lead, encoding = fit.lead, fit.encoding
    if lead.is_linear:
        raise ValueError(
            "to_sequential is for networks. A linear model is its coef_ and intercept_."
        )
    if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise ValueError(f"dtype must be a floating-point torch.dtype; got {dtype!r}.")
    net = lead.model.to_sequential(lead.posterior.keep_prob(), threshold=threshold)
    net = net.to("cpu", torch.float64).requires_grad_(False)
    used, scaling, units = encoding.used.index, encoding.used.scaling, encoding.target.units

    weight = np.zeros((net[0].out_features, len(encoding.columns.terms)))
    weight[:, used] = net[0].weight.numpy()[:, : len(used)] / scaling.scale
    shifts = weight[:, used] * scaling.centre
    net[0] = _linear(weight, net[0].bias.numpy() - shifts.sum(1))
    if abs(shifts).max(initial=0) * torch.finfo(dtype).eps > 1e-3:
        warn(
            f"Some inputs lie too far from 0, for their spread, to be centred in {dtype}. "
            "Pass dtype=torch.float64."
        )

    means = slice(lead.model.likelihood.n_outputs)  # Further columns are the noise's.
    weight, bias = net[-1].weight.numpy()[means], net[-1].bias.numpy()[means]
    net[-1] = _linear((weight.T * units.scale).T, units.undo(bias))
    return net.to(dtype).requires_grad_().eval()


def _linear(weight: np.ndarray, bias: np.ndarray) -> nn.Linear:
    return plain_linear(torch.from_numpy(weight), torch.from_numpy(bias))
