"""Rows that got their treatment together, such as a patient's visits or a class's pupils.

Their y may be too little alike to show it. Taken as separate rows, they would let the model of the
arm learn each group by heart, and the arms would seem not to overlap.
"""

from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._data.cells import JOINER, are_many, is_id_name, is_plain_number, is_row_name

#: Within a cluster two groups may share a value. So many may, of those that chance would mix.
_MOST_MIXED = 0.25

#: Chance must mix so many groups, for unmixed ones to mean something.
_FEWEST_MIXED = 10

_MOST_TRIED = 300


def with_units_as_labels(X: pd.DataFrame, arm: np.ndarray) -> pd.DataFrame:
    """Subjects are often numbered arm by arm. As a measurement, the number would part the arms."""
    X = X.copy()
    for name, own in X.items():
        if is_plain_number(own.dtype) and (is_row_name(name) or is_id_name(name)):
            cells = _codes(own)
            if are_many(cells.max() + 1, len(X)) and not _mixed(cells, arm):
                X[name] = own.map("#{}".format, na_action="ignore")
    return X


def find_units(
    X: pd.DataFrame, clusters: pd.DataFrame, arm: np.ndarray
) -> tuple[str, np.ndarray] | None:
    """Return the label and the groups of a column whose values keep to one arm.

    It may do so only within some clusters. Of several, it is the least mixed and then the coarsest.
    """
    found, shuffled = [], np.random.default_rng(0).permutation(arm)
    outers: list[tuple[str, Any, float]] = [("", 0, 0.0)]
    outers += [
        (str(key)[1:-1] + JOINER, own.to_numpy(), _MOST_MIXED) for key, own in clusters.items()
    ]
    for name, own in X.iloc[:, :_MOST_TRIED].items():
        if is_plain_number(own.dtype) and _is_a_rule(own, arm):
            continue
        for within, outer, share in outers:
            cells = _codes(outer * len(X) + _codes(own))
            by_chance = _mixed(cells, shuffled)
            is_telling = are_many(cells.max() + 1, len(X)) and by_chance >= _FEWEST_MIXED
            if is_telling and (mixed := _mixed(cells, arm) / by_chance) <= share:
                found.append(
                    ((mixed, cells.max()), f"({within}{name})", _codes(arm * len(X) + cells))
                )
    return min(found, key=lambda own: own[0])[1:] if found else None


def _codes(values: Any) -> np.ndarray:
    return pd.factorize(values, use_na_sentinel=False)[0]


def _mixed(cells: np.ndarray, arm: np.ndarray) -> int:
    """Return how many groups are added by parting these by arm."""
    return len(pd.unique(arm * len(cells) + cells)) - int(cells.max()) - 1


def _is_a_rule(number: pd.Series, arm: np.ndarray) -> bool:
    """Whether a few thresholds on it set the arm, so that it is a confounder."""
    order = np.argsort(number.to_numpy(float, na_value=np.inf))
    return bool(5 * np.count_nonzero(np.diff(arm[order])) < number.nunique())
