"""Warnings about tables on which a linear fit's findings cannot be trusted."""

import numpy as np

from pyro_dropout._core.notices import warn
from pyro_dropout._ensemble.mixture import Mixture
from pyro_dropout._ensemble.task import Task
from pyro_dropout._tables import Columns, Scaling

_MIN_ROWS = 50


def flag_extreme_values(
    columns: Columns, scaling: Scaling, low: np.ndarray, high: np.ndarray, n_rows: float
) -> None:
    """One huge cell sets a column's scale, and the effect then needs more than the slab allows."""
    reach = np.maximum(high[scaling.used] - scaling.centre, scaling.centre - low[scaling.used])
    is_extreme = (reach > scaling.scale * (0.8 * n_rows) ** 0.5) & ~scaling.mostly_zero
    inputs = columns.term_input[scaling.used[is_extreme]].tolist()
    if n_rows < _MIN_ROWS or not inputs:
        return
    text = "One extreme value holds most of its spread, which can hide its effect."
    for position in inputs:
        columns.note(position, text)
    if len(low) > n_rows:  # Among so many columns some always do.
        return
    others = f" (and {len(inputs) - 1} more)" if len(inputs) > 1 else ""
    warn(f"Column {columns.names[inputs[0]]!r}{others}: {text} Correct it, clip it or take logs.")


def flag_correlated_targets(mixture: Mixture, task: Task) -> None:
    """Targets that share their noise count as several witnesses where there is one."""
    if task.y.dim() < 2 or len(task.y) < _MIN_ROWS:
        return
    errors = (task.y - mixture.mean(task.x, task.offset)).cpu().numpy()
    errors = errors / np.linalg.norm(errors, axis=0).clip(min=1e-300)
    by_chance = (1 + (errors.shape[1] / len(errors)) ** 0.5) ** 2
    if np.linalg.norm(errors, 2) ** 2 > 1.3 * by_chance:
        warn(
            "The targets' errors are correlated, and the model takes them to be independent. Keep "
            "probabilities will be too sure, and select will exceed its fdr. For findings, fit "
            "each target alone, or their principal components."
        )
