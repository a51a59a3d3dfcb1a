"""A fitted table estimator as plain values and arrays."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from pyro_dropout._core.notices import warn
from pyro_dropout._ensemble.storage import member_from_state, member_state
from pyro_dropout._estimators.encoding import Encoding
from pyro_dropout._estimators.saving import Saving
from pyro_dropout._selection import Selection, Signal


class TableState(Saving):
    """The layout of a saved classifier or regressor. docs/format.md describes it."""

    def _get_state(self: Any) -> dict[str, Any]:
        where_it_ran = {"device": "cpu", "distributed": False, "checkpoint": None}
        parameters = {**self.get_params(deep=False), **where_it_ran}
        if callable(self.guide):
            warn(
                "A function cannot be saved. The loaded model predicts the same, "
                "but its guide parameter is 'for': set it again before any new fit."
            )
            parameters["guide"] = "for"
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        signals = self._selection.signals
        # One array for each field, since a file member for each of many signals would be slow.
        joined = [np.concatenate(parts) for parts in zip(*signals, strict=True)]
        return {
            "parameters": {name: _plain(value) for name, value in parameters.items()},
            "encoding": self._encoding.state(),
            "members": [member_state(member) for member in self._members],
            "selection": {**vars(self._selection), "signals": joined},
            "signal_sizes": [len(signal.masks) for signal in signals],
            "refusal": self._refusal,
            "extras": self._extras,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        self: Any = cls(**{name: _restored(value) for name, value in state["parameters"].items()})
        starts = np.cumsum(state["signal_sizes"], dtype=int)[:-1]
        fields = (np.split(joined, starts) for joined in state["selection"]["signals"])
        signals = [Signal(*parts) for parts in zip(*fields, strict=True)]
        self._adopt(
            Encoding.from_state(state["encoding"]),
            [member_from_state(member) for member in state["members"]],
            Selection(**{**state["selection"], "signals": signals}),
            state["refusal"],
        )
        self._extras = state["extras"]
        return self


def _plain(value: Any) -> Any:
    """Turn an argument into lists and arrays. A mapping's keys need not be text, so it is pairs."""
    if isinstance(value, pd.Series) and isinstance(value.index, pd.RangeIndex):
        value = value.tolist()
    if isinstance(value, (Mapping, pd.Series)):
        return {"pairs": [(key, _plain(item)) for key, item in value.items()]}
    if isinstance(value, (np.ndarray, str)) or not np.iterable(value):
        return value
    items = map(_plain, value.tolist() if hasattr(value, "tolist") else value)
    return tuple(items) if isinstance(value, tuple) else list(items)


def _restored(value: Any) -> Any:
    return dict(value["pairs"]) if isinstance(value, dict) else value
