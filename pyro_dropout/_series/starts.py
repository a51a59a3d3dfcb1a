"""A second start for edge masks, from forward selection by least squares.

A factorised guide weighs one mask at a time. Among the near copies that persistent series make,
it cannot find an effect that needs two weights to move together, such as that of a change.
"""

import math

import torch
from torch import Tensor

from pyro_dropout._data.design import as_design
from pyro_dropout._models.var import VAR
from pyro_dropout._series.forward import Forward
from pyro_dropout.likelihoods._continuous import MIN_SCALE

MOST_STEPS = 15


def promising_inputs(x: Tensor, y: Tensor, n_series: int, lags: int) -> Tensor:
    """Return which inputs each equation takes, ``(n_in, n_series)``, by an extended BIC.

    An equation starts with an intercept, the exogenous inputs and its own last value. A candidate
    is a lagged series, or the change between two of its lags, which brings both.
    """
    width = lags * n_series
    options = torch.cat([x[:, :width], x[:, : width - n_series] - x[:, n_series:width]], dim=1)
    seen = (~y.isnan()).to(y)
    count = seen.sum(0)
    forward = Forward(as_design(options), y.nan_to_num(), seen, options.square().T @ seen)
    forward.take(seen, *x[:, width:].T[..., None], x[:, :n_series])
    chosen = torch.eye(options.shape[1], n_series, dtype=torch.bool, device=x.device)
    for _ in range(MOST_STEPS):
        gain, best = forward.gains(1e-10).max(0)
        noise = (forward.error.square().sum(0) / count).clamp(min=MIN_SCALE**2)
        has_room = count > 3 * len(forward.basis)
        goes_on = (gain / noise > count.log() + math.log(len(chosen))) & has_room
        if not goes_on.any():
            break
        chosen[best[goes_on], goes_on.nonzero()[:, 0]] = True
        forward.take(options[:, best] * goes_on)
    kept = torch.cat([chosen[:width], chosen.new_ones(x.shape[1] - width, n_series)])
    kept[: width - n_series] |= chosen[width:]
    kept[n_series:width] |= chosen[width:]
    return kept


@torch.no_grad()
def start_from_selection(model: VAR, x: Tensor, y: Tensor) -> Tensor:
    """Set the model to least squares on the selected inputs; return keep probabilities to match."""
    layer, kept = model.linear, promising_inputs(x, y, model.n_series, model.lags)
    weight = torch.zeros_like(layer.weight)
    for target, seen in enumerate(~y.isnan().T):
        columns = x[:, kept[:, target]][seen]
        if layer.bias is not None:
            columns = columns - columns.mean(0)
        gram = columns.T @ columns
        ridge = (1e-3 + 1e-12 * gram.diag()).diag()
        weight[kept[:, target], target] = torch.linalg.solve(
            gram + ridge, columns.T @ y[seen, target]
        )
    model.reset_parameters()
    model._start_at(weight, as_design(x), y)
    # Doubt about a large effect would cost more than the effect gains, and undo it.
    size = weight.square() * x.square().sum(0)[:, None] * model.likelihood.information()
    return layer.by_lag(torch.where(kept, 1 - 1 / (size + 10).clamp(max=1e12), 0.02))
