"""Columns that matter only together, such as a year and its square.

Their weights are huge and cancel. No slab is so wide, and no single flip of a mask reaches them.
So the residuals are tested along the directions in which columns barely vary.
"""

from dataclasses import replace

import numpy as np
import torch

from pyro_dropout._data.design import as_tensor
from pyro_dropout._encoding.encoding import Encoding
from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.joint import Joint
from pyro_dropout._regression.member import Member
from pyro_dropout._regression.warm import fit_from, with_lead
from pyro_dropout._variational.sampling.screen import LARGEST_MASK

#: Up to so many columns are searched as a whole, and up to so many for near-copies, on so many
#: rows.
_MOST_WHOLE, _MOST_PAIRED, _GLANCE = 200, 3000, 150

#: The strongest few columns move with them, on at most so many rows.
_MOST_BESIDE, _MOST_ROWS = 10, 20_000

#: A direction's variance is between these. Under the first it may be rounding, in each precision.
_ROUNDING, _NARROW = {torch.float32: 1e-10, torch.float64: 1e-13}, 0.03

#: The squared score that is clear, beyond what the number of columns explains.
_CLEAR = 14.0

_STEPS, _FLAT = 12, 1e12


@torch.no_grad()
def _suspects(task: Task, rows: np.ndarray) -> np.ndarray:
    """Return columns that may be nearly dependent: all, or in a wide table the near-copies."""
    size, most = task.x.shape[1], min(_MOST_WHOLE, int(task.weight.sum()) // 3)
    if size <= most or size > _MOST_PAIRED:
        return np.arange(size if size <= most else 0)
    x = task.x.sample(rows[:: -(-len(rows) // _GLANCE)], torch.arange(size, device=task.x.device))
    x = torch.nn.functional.normalize((x - x.mean(0)).float(), dim=0)
    closest = (x.T @ x).fill_diagonal_(0).abs_().amax(0).cpu().numpy()
    order = np.argsort(-closest, kind="stable")[:most]
    return np.sort(order[closest[order] > 1 - _NARROW])


def with_joint_effects(
    encoding: Encoding, task: Task, members: list[Member]
) -> tuple[Encoding, Task, list[Member]]:
    """Refit with priors wide enough for such columns, if any. They are kept for certain."""
    rows = np.flatnonzero(task.weight.cpu().numpy())
    rows, lead = rows[:: -(-len(rows) // _MOST_ROWS)], members[0]
    if task.mostly_zero or len(lines := _suspects(task, rows)) < 2:
        return encoding, task, members
    strength = lead.coefficients()[0].square().sum(1).argsort(descending=True, stable=True)
    lines = np.union1d(lines, strength[:_MOST_BESIDE].cpu().numpy())
    x = task.x.sample(rows, as_tensor(lines).to(task.x.device))
    root = task.weight[rows, None] ** 0.5 / task.weight[rows].sum() ** 0.5
    values, vectors = np.linalg.eigh(((x * root).T @ (x * root)).cpu().numpy())
    rounding = _ROUNDING[x.dtype] * values[-1]
    if not (is_narrow := (values > rounding) & (values < _NARROW)).any():
        return encoding, task, members
    joint, columns, variance = Joint.around(lead, task.given_effects(), rows, lines)
    narrow, clear = vectors[:, is_narrow].T @ columns[:-1], _CLEAR + 2 * np.log(len(lines))
    if ((narrow @ joint.slope) ** 2 < clear * narrow**2 @ joint.curvature).all():
        return encoding, task, members

    def solve(wide: np.ndarray) -> None:
        for _ in range(_STEPS):
            joint.use(columns.copy())
            joint.solve(np.append(np.where(wide > 0, wide, variance[:-1]), variance[-1]))

    solve(np.full(len(lines), min(_FLAT, 1e-2 / rounding)))
    mean, own = joint.mean.T[:-1], joint.cov.diagonal(0, 1, 2).T[:-1]
    is_needed = (mean**2 > _CLEAR * own) & (own * joint.information()[:-1] > 0.2 / _NARROW)
    groups = task.groups.cpu().numpy()
    is_needed = is_needed.any(1) & (np.bincount(groups + 1)[groups[lines] + 1] <= LARGEST_MASK)
    if not is_needed.any():
        return encoding, task, members
    wide = np.zeros(len(groups))
    wide[lines] = is_needed * np.maximum(100 * (mean**2).max(1), variance[:-1])
    solve(wide[lines])
    certain = np.setdiff1d(groups[wide > 0], [-1])
    task = replace(task, variance=as_tensor(wide), hints=replace(task.hints, certain=certain))
    better = fit_from(task, "for", lead, lines, joint)
    return replace(encoding, wide=wide), task, with_lead(better, lead, members, task)
