"""Quick checks of a fit's residuals. Each says what looks wrong, and names the option for it."""

from dataclasses import dataclass

import numpy as np
import torch

from pyro_dropout._core.words import listing
from pyro_dropout._data.workers import cut
from pyro_dropout._ensemble.curves import screen
from pyro_dropout._ensemble.mixture import Mixture
from pyro_dropout._inference.expansion import derivatives
from pyro_dropout._tables.encoding import NEVER, Encoding
from pyro_dropout._tables.task import Task

#: The chance of a false alarm from each check, and the least share of the residuals' variance that
#: is worth one.
_LEVEL, _LEAST_SHARE = 0.002, 0.005

#: The checks take so many rows, and the likeliest inputs up to so many cells.
_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS, _MOST_CROSSED = 50, 20_000, 500_000, 40

#: The rows come in runs, as a stream gives them.
_RUN = 2000


@dataclass
class Residuals:
    """A fit on some of its rows. `slope` is that of each row's log-likelihood, ``(n, k)``."""

    encoding: Encoding
    inputs: np.ndarray
    values: np.ndarray
    weight: np.ndarray
    slope: np.ndarray

    def names(self, places: np.ndarray) -> list[str]:
        return [repr(self.encoding.columns.names[j]) for j in self.inputs[places]]


@torch.no_grad()
def misfits(encoding: Encoding, task: Task, mixture: Mixture, keep_prob: np.ndarray) -> list[str]:
    weight, step = task.weight.cpu().numpy(), -(-len(task.y) // _MOST_ROWS)
    runs = [run for run in cut(slice(0, len(weight)), _RUN) if weight[run].any()][::step]
    rows = np.r_[*runs]
    if np.count_nonzero(weight[rows]) < _FEWEST_ROWS:
        return []
    inputs = np.argsort(-keep_prob, kind="stable")
    inputs = inputs[encoding.input_mask[inputs] != NEVER][: _MOST_CELLS // len(rows)]
    slope = np.concatenate(
        [
            derivatives(mixture.members[0].observation(part.x, part.offset), part.y, part.weight)[
                0
            ].cpu()
            for part in map(task.rows, runs)
        ]
    )
    found = Residuals(encoding, inputs, task.cells.values(rows, inputs), weight[rows], slope)
    return [text for check in (_correlated_targets, _bends) if (text := check(found))]


def _correlated_targets(found: Residuals) -> str | None:
    """Targets that share their noise count as several witnesses where there is one."""
    errors = found.slope / np.linalg.norm(found.slope, axis=0).clip(min=1e-300)
    by_chance = (1 + (errors.shape[1] / len(errors)) ** 0.5) ** 2
    if len(found.encoding.target.names) < 2 or np.linalg.norm(errors, 2) ** 2 <= 1.3 * by_chance:
        return None
    return (
        "The targets' errors are correlated, and the model takes them to be independent. Keep "
        "probabilities will be too sure, and select will exceed its fdr. For findings, fit "
        "each target alone, or their principal components."
    )


def _bends(found: Residuals) -> str | None:
    columns = found.encoding.columns
    numbers = np.flatnonzero(~np.isin(found.inputs, list(columns.categories)))
    if columns.shapes is not None or not len(numbers):
        return None
    values = screen.tamed(found.values[:, numbers], found.weight)
    log_p, share = screen.bends(values, found.weight, found.slope)
    order = np.argsort(-share, kind="stable")
    bent = order[_is_clear(log_p, share, len(numbers))[order]]
    log_p, share = screen.products(values[:, :_MOST_CROSSED], found.weight, found.slope)
    share = np.where(_is_clear(log_p, share, log_p.size / 2), share, 0)
    pair = np.sort(np.unravel_index(share.argmax(), share.shape))
    said = []
    if len(bent):
        said.append(f"bend with {listing(found.names(numbers[bent]), 5, str)}")
    if share.any():
        said.append("follow the product of {} and {}".format(*found.names(numbers[pair])))
    if not said:
        return None
    return (
        f"The residuals {', and '.join(said)}. Lines miss that, and may miss an input or blame "
        f"another. Pass effects={'interactions' if share.any() else 'curves'!r}."
    )


def _is_clear(log_p: np.ndarray, share: np.ndarray, count: float) -> np.ndarray:
    return (log_p < np.log(_LEVEL / count)) & (share > _LEAST_SHARE)
