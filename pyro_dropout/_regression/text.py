"""Tables of rare words, where classic dropout joins the ensemble.

With many thousands of rare columns the Occam bound underfits, and dropout at keep 0.5 often
predicts better. Its bound is not comparable with the others', so held-out rows set the weights.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.calibration import calibrated
from pyro_dropout._regression.linear import fit_dense, fit_dropout, fit_sparse, rotated
from pyro_dropout._regression.member import Member
from pyro_dropout._regression.mixture import Mixture

#: Dropout alone does not bound the weight of a word that occurs in one class only. This does, as
#: a prior standard deviation of 10 on the logit would.
RIDGE = 0.01
HELD_OUT_SHARE = 0.2
MAX_HELD_OUT = 5000

#: The tolerance of the fits that only set the weights.
_ROUGHLY = 1e-4


def _fit_calibrated(task: Task) -> Member:
    task, components = rotated(task, torch.float32)  # Counts of words need no more digits.
    return calibrated(fit_dense(task, components), task)[0]


#: The fits that keep every column, by kind.
FITS: dict[str, Callable[[Task], Member]] = {
    "dense": _fit_calibrated,
    "dropout": lambda task: fit_dropout(task, RIDGE),
}


def is_text(task: Task) -> bool:
    """Whether the columns are many and rare, and there are rows enough to hold some out."""
    is_classes = task.likelihood.outcome == "class"
    is_wide = task.n_masks >= max(len(task.y) / 10, 200)
    return task.mostly_zero and is_classes and is_wide and len(task.y) >= 200


def held_out_shares(task: Task) -> dict[str, float]:
    """Fit each kind on most rows, and return the mixture of them that best predicts the rest."""
    order = torch.randperm(len(task.y), generator=torch.Generator().manual_seed(task.seed))
    size = min(int(HELD_OUT_SHARE * len(order)), MAX_HELD_OUT)
    held_out, training = task.rows(order[:size]), task.rows(order[size:])
    training = replace(training, options={**task.options, "tol": _ROUGHLY})
    fits = {"sparse": lambda rows: fit_sparse(rows, one_start=True)[0], **FITS}
    densities = [
        Mixture([fit(training)]).log_density(held_out.x, held_out.y, held_out.offset)
        for fit in fits.values()
    ]
    return dict(zip(fits, stack(torch.stack(densities), held_out.weight).tolist(), strict=True))


def stack(log_density: Tensor, row_weight: Tensor) -> Tensor:
    """Return the mixture weights that maximise the rows' density, by EM. It is (kinds, rows)."""
    shares = log_density.new_full((len(log_density),), 1 / len(log_density))
    for _ in range(200):
        shares = (log_density + shares.log()[:, None]).softmax(0) @ row_weight / row_weight.sum()
    return shares
