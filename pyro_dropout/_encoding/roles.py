"""Which inputs share a mask, which have none, and what is believed of them beforehand."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._encoding.columns import Columns


@dataclass
class Roles:
    """Reads an estimator's `feature_groups`, `always_keep` and `prior_keep` against its columns."""

    columns: Columns

    def masks(self, feature_groups: Any, always_keep: Any) -> np.ndarray:
        """Return a number for each input, equal within a group, and -1 where it is always kept."""
        masks = np.arange(self.columns.size)
        kept = self.positions("always_keep", [] if always_keep is None else always_keep)
        seen = set()
        for members in self._groups(feature_groups):
            for position in members:
                name = self.columns.names[position]
                if position in seen:
                    raise ValueError(f"feature_groups overlap: {name!r} is in two of them.")
                if position in kept and not set(members) <= set(kept):
                    raise ValueError(
                        f"{name!r} is in always_keep, but the rest of its group in feature_groups "
                        "is not. Keep the whole group, or take the column out of it."
                    )
                seen.add(position)
            masks[members] = min(members)
        masks[kept] = -1
        return masks

    def prior(self, prior_keep: Any, masks: np.ndarray) -> np.ndarray | None:
        """Return the prior keep probability of each input, or None where it is to be learned."""
        if prior_keep is None:
            return None
        prior = np.full(self.columns.size, np.nan)
        if isinstance(prior_keep, (Mapping, pd.Series)):
            for name, value in prior_keep.items():
                prior[self._position("prior_keep", name)] = value
        elif np.shape(prior_keep) in ((), prior.shape):
            prior[:] = prior_keep
        else:
            raise ValueError(
                f"prior_keep must be a number, or one for each of the {len(prior)} columns; "
                f"got shape {np.shape(prior_keep)}."
            )
        prior[masks < 0] = 1
        for position in np.flatnonzero(np.isnan(prior)).tolist():
            raise ValueError(f"prior_keep has no value for {self.columns.names[position]!r}.")
        for position in np.flatnonzero(~((prior > 0) & (prior <= 1))).tolist():
            raise ValueError(
                "prior_keep must be above 0 and at most 1 for every column; for "
                f"{self.columns.names[position]!r} it is {prior[position]}."
            )
        for position in np.flatnonzero((prior != prior[masks]) & (masks >= 0)).tolist():
            raise ValueError(
                f"{self.columns.names[position]!r} shares a mask with "
                f"{self.columns.names[masks[position]]!r}, so they need the same prior_keep."
            )
        return prior

    def _groups(self, groups: Any) -> list[list[int]]:
        if groups is None:
            return []
        if isinstance(groups, pd.Series) and self.columns.labels is not None:
            groups = groups if isinstance(groups.index, pd.RangeIndex) else groups.to_dict()
        if not _is_collection(groups):
            raise ValueError(f"feature_groups must be a list or a dict; got {groups!r}.")
        entries = list(groups.values() if isinstance(groups, Mapping) else groups)
        if all(map(_is_collection, entries)):
            if any(len(entry) == 0 for entry in entries):
                raise ValueError("feature_groups has a group that names no column.")
            return [self.positions("feature_groups", entry) for entry in entries]
        by_column = isinstance(groups, Mapping)
        if any(map(_is_collection, entries)) or not (
            by_column or len(entries) == self.columns.size
        ):
            raise ValueError(
                "feature_groups must be lists of columns, or one group label for each of the "
                f"{self.columns.size} columns; got {len(entries)} entries."
            )
        members: dict[Any, list[int]] = {}
        for position, (key, label) in enumerate(zip(groups, entries, strict=True)):
            if not pd.isna(label):
                place = self._position("feature_groups", key) if by_column else position
                members.setdefault(label, []).append(place)
        return list(members.values())

    def positions(self, argument: str, columns: Any) -> list[int]:
        if isinstance(columns, pd.Series) and isinstance(columns.index, pd.RangeIndex):
            columns = columns.tolist()
        if isinstance(columns, (Mapping, pd.Series)):
            pairs = list(columns.items())
            by_name = all(isinstance(value, (bool, np.bool_)) for _, value in pairs)
            columns = [key if by_name else value for key, value in pairs if value or not by_name]
        columns = list(columns) if _is_collection(columns) else [columns]
        if columns and all(isinstance(column, (bool, np.bool_)) for column in columns):
            if len(columns) != self.columns.size:
                raise ValueError(f"As booleans, {argument} needs {self.columns.size} entries.")
            return np.flatnonzero(columns).tolist()
        return list(dict.fromkeys(self._position(argument, column) for column in columns))

    def _position(self, argument: str, column: Any) -> int:
        """Find a column by its label, or failing that by its position."""
        if column in self._by_label:
            return self._by_label[column]
        by_position = isinstance(column, Integral) and not self._has_integer_labels
        if by_position and -self.columns.size <= int(column) < self.columns.size:
            return int(column) % self.columns.size
        near = difflib.get_close_matches(str(column), list(map(str, self._by_label)), n=1)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        raise ValueError(f"{argument} names {column!r}, which is not a column of X.{hint}")

    @cached_property
    def _has_integer_labels(self) -> bool:
        return any(isinstance(label, Integral) for label in self._by_label)

    @cached_property
    def _by_label(self) -> dict[Any, int]:
        return {label: position for position, label in enumerate(self.columns.labels or ())}


def _is_collection(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str)
