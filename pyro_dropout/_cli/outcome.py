"""From `fit`'s options about the target to an estimator, its y and its likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import pyro_dropout
from pyro_dropout._cli.files.examples import Examples
from pyro_dropout._cli.files.kinds import is_whole
from pyro_dropout._cli.files.table import Table
from pyro_dropout._cli.files.text import fold
from pyro_dropout._cli.messages import BadInput
from pyro_dropout._data.survival import doubt_about_flag

_EVENTS = {"1": 1, "true": 1, "yes": 1, "y": 1, "0": 0, "false": 0, "no": 0, "n": 0}


@dataclass(frozen=True)
class Outcome:
    """The options of the same names."""

    task: str | None
    likelihood: str | None
    order: str | None
    event: str | None
    noise: str
    exposure: str | None

    @property
    def is_ordered(self) -> bool:
        return bool(self.order) or (self.likelihood is not None and _kind(self.likelihood).ordered)

    def asked_task(self) -> str | None:
        """Return the task that the options imply, if any, or refuse those that disagree."""
        tasks = {"--task": self.task, "--order": self.order and "classification"}
        given = {
            "--event": self.event,
            "--exposure": self.exposure,
            "--noise": self.noise != "auto",
        }
        tasks |= {flag: "regression" for flag, value in given.items() if value}
        if self.likelihood:
            classifies = _kind(self.likelihood).outcome == "class"
            tasks["--likelihood"] = "classification" if classifies else "regression"
        flags = {task: flag for flag, task in tasks.items() if task}
        if len(flags) > 1:
            raise BadInput(
                f"{flags['regression']} is for regression, not classification, which "
                f"{flags['classification']} asks for."
            )
        if self.event and (self.likelihood or self.exposure or self.noise != "auto"):
            raise BadInput("--event takes no --likelihood, --exposure or --noise.")
        return next(iter(flags), None)

    def read(self, table: Table, examples: Examples, event: str | None) -> tuple[Any, Any, Any]:
        """Return the estimator's class, y, and the arguments about it."""
        if event:
            return pyro_dropout.DropoutSurvival, _times(table, examples.y, event), {}
        if examples.task == "regression":
            own = {"likelihood": self._for_values(table, examples.y), "noise": self.noise}
            return pyro_dropout.DropoutRegressor, examples.y, own
        y = _ordered(table, examples.y, self.order) if self.is_ordered else examples.y
        asked = self.likelihood or (self.order and "ordinal")
        return pyro_dropout.DropoutClassifier, y, {"likelihood": _kind(asked).key} if asked else {}

    def _for_values(self, table: Table, y: Any) -> str:
        import torch

        asked, values = self.likelihood, y.to_numpy()
        may_count = self.noise == "auto" and _looks_like_counts(values)
        if asked is None and (self.exposure or may_count):
            asked = "negative-binomial"
            table.note(f"Modelled {y.name!r} as counts; --likelihood chooses another model.")
        kind = _kind(asked or "normal")
        if self.exposure and kind.link != "log":
            choices = " or ".join(
                key for key, other in _kinds().items() if other.outcome == "count"
            )
            raise BadInput(f"--exposure is for counts: use --likelihood {choices}.")
        wanted = f"a {kind.outcome}: {asked} takes {kind.support}"
        table.require(str(y.name), kind().allows(torch.tensor(values)).numpy(), wanted)
        return str(kind.key)


def _looks_like_counts(y: np.ndarray) -> bool:
    """Whole numbers that pile up at zero. Ratings and ages are whole too, and are not counts."""
    if y.min() != 0 or not is_whole(y):
        return False
    skewed = np.mean((y - y.mean()) ** 3) > 0.5 * y.std() ** 3
    return bool(skewed and y.var() > 0.8 * y.mean())


def _kinds() -> dict[str, Any]:
    from pyro_dropout.likelihoods._registry import named, suits_tables

    every = named().items()
    return {key.replace("_", "-"): c for key, c in every if suits_tables(c, c.outcome == "class")}


def _kind(name: str) -> Any:
    if name not in (kinds := _kinds()):
        raise BadInput(f"--likelihood {name}: choose from {', '.join(kinds)}.")
    return kinds[name]


def _times(table: Table, y: Any, event: str) -> Any:
    if doubt := doubt_about_flag(event):
        table.note(f"Warning: {doubt}")
    cells = pd.Series(table.cells(event)).str.lower().str.replace(r"[.,]0+$", "", regex=True)
    seen = cells.map(_EVENTS)
    table.require(event, seen.notna().to_numpy(), "1 for an event, or 0 if censored")
    table.require(str(y.name), y.to_numpy() >= 0, "a time, 0 or more")
    # The estimator finds the time by its place, unless the names say otherwise.
    return pd.DataFrame({"time" if str(y.name).lower() == "event" else y.name: y, "event": seen})


def _ordered(table: Table, y: Any, order: str | None) -> Any:
    levels = table.orders.get(str(y.name)) if order is None else order.split(",")
    if levels is None:
        numbers = pd.to_numeric(y, errors="coerce")
        if numbers.isna().any():
            raise BadInput(f"{y.name!r} is text. Give its levels, as in --order low,middle,high.")
        places = numbers.to_numpy()
    else:
        ranks = {fold(level.strip()): rank for rank, level in enumerate(levels)}
        places = y.astype(str).map(fold).map(ranks).to_numpy(float)
        table.require(str(y.name), ~pd.isna(places), "one of the levels in --order")
    return y.astype(pd.CategoricalDtype(y.iloc[places.argsort()].unique(), ordered=True))
