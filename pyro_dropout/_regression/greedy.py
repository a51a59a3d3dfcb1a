"""A start for wide tables of measurements, from forward selection by least squares.

With thousands of columns and tens of rows, each of a few strong effects looks like chance while
the others still count as noise. A factorised fit weighs one mask at a time, and can miss them all.
"""

import math
from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.params import assign
from pyro_dropout._encoding.task import Task
from pyro_dropout._variational.forward import Forward

MAX_STEPS = 25

#: Where the greedy path finds nothing in a table this small, others start from the runners-up.
RESTARTS, RESTART_STEPS, RESTART_CELLS = 20, 5, 2_000_000


def promising_columns(task: Task) -> list[int]:
    """Return masked columns that together beat the extended BIC of none, or else none."""
    chosen = _path(task, 0, MAX_STEPS)
    if task.x.shape[0] * task.x.shape[1] <= RESTART_CELLS:
        for rank in range(1, min(RESTARTS, task.n_masks)):
            chosen = chosen or _path(task, rank, RESTART_STEPS)
    return chosen


def _path(task: Task, first_rank: int, max_steps: int) -> list[int]:
    """Take the column of this rank and then always the best; cut the path where it scores best."""
    x, n_rows = task.x, float(task.weight.sum())
    forward = Forward(
        x, _outcomes(task), task.weight.sqrt()[:, None], x.column_squares(task.weight)
    )
    forward.take(*_columns(task, []).T[..., None])
    price = task.likelihood.n_outputs * math.log(max(n_rows, 2)) + 2 * math.log(task.n_masks)
    path: list[int] = []
    scores = []
    while True:
        squares = forward.error.square().sum(0) + 1e-8 * n_rows
        scores.append(n_rows * float(squares.log().sum()) + price * len(path))
        gains = (forward.gains(1e-4) / squares).sum(1)
        best = int(gains.argmax() if path else gains.topk(first_rank + 1).indices[-1])
        if len(path) >= min(max_steps, (len(x) - len(forward.basis)) // 3) or not gains[best]:
            return path[: scores.index(min(scores))]
        path.append(best)
        forward.take(x.columns(torch.tensor([best], device=x.device)))


@torch.no_grad()
def start_at_least_squares(model: Any, task: Task, chosen: list[int], keep: Tensor) -> Tensor:
    """Move an initialised model to the fit of some columns, and return `keep` with those kept."""
    layer, root = model.linear, task.weight.sqrt()[:, None]
    inputs, y = _columns(task, chosen) * root, _outcomes(task) * root
    weights = torch.linalg.pinv(inputs) @ y
    noise = ((y - inputs @ weights).square().sum(0) / task.weight.sum()).sqrt().clamp(min=1e-2)
    layer.weight[_positions(task, chosen)] = weights[int(task.fit_intercept) :]
    if task.fit_intercept:
        assign(layer.bias, weights[0])
    layer.slab.start_at(float(weights[-len(chosen) :].square().mean().sqrt()))
    assign(layer.log_scale, layer.log_scale + noise.log() - model.likelihood.log_scale)
    assign(model.likelihood.log_scale, noise.log())
    # Doubt about a large effect would add more to the noise than the effect takes from it.
    return keep.index_fill(
        0, task.groups[chosen], 1 - min(float(noise.min()), 1) ** 2 / (10 + len(root))
    )


def _positions(task: Task, chosen: list[int]) -> Tensor:
    return torch.cat([(task.groups < 0).nonzero()[:, 0], task.groups.new_tensor(chosen)])


def _columns(task: Task, chosen: list[int]) -> Tensor:
    """Return the intercept, the unmasked columns and the chosen ones."""
    ones = task.weight.new_ones(len(task.y), int(task.fit_intercept))
    return torch.cat([ones, task.x.columns(_positions(task, chosen)).to(ones)], 1)


def _outcomes(task: Task) -> Tensor:
    y = task.likelihood.linked(task.y.reshape(len(task.y), -1))
    return y if task.offset is None else y - task.offset.reshape(len(y), -1)
