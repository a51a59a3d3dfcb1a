"""From `fit`'s options about the target to an estimator, its y and its likelihood."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import pyro_dropout
from pyro_dropout._cli.files.examples import Examples, place_of
from pyro_dropout._cli.files.kinds import is_whole
from pyro_dropout._cli.files.table import Table
from pyro_dropout._cli.files.text import fold
from pyro_dropout._cli.messages import BadInput
from pyro_dropout._data.survival import doubt_about_flag

_PERCENT = re.compile(r"%|percent|(?<![a-z])pct(?![a-z])", re.IGNORECASE)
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
    trials: str | None

    @property
    def is_ordered(self) -> bool:
        return bool(self.order) or (self.likelihood is not None and _kind(self.likelihood).ordered)

    def asked_task(self) -> str | None:
        """Return the task that the options imply, if any, or refuse those that disagree."""
        tasks = {"--task": self.task, "--order": self.order and "classification"}
        given = {
            "--event": self.event,
            "--exposure": self.exposure,
            "--trials": self.trials,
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
        if self.event and (self.likelihood or self.exposure or self.trials or self.noise != "auto"):
            raise BadInput("--event takes no --likelihood, --exposure, --trials or --noise.")
        if self.likelihood and (self.likelihood == "binomial") != bool(self.trials):
            raise BadInput("--likelihood binomial and --trials go together.")
        return next(iter(flags), None)

    def read(self, table: Table, examples: Examples, roles: dict[str, str]) -> tuple[Any, Any, Any]:
        """Return the estimator's class, y, and the arguments about it."""
        if self.event:
            seen = _events(table, *table.with_level(self.event))
            y = _times(table, examples.y, seen, roles.get("start"))
            return pyro_dropout.DropoutSurvival, y, {}
        if trials := roles.get("trials"):
            is_within = examples.y.to_numpy() <= table.numbers(trials)
            table.require(str(examples.y.name), is_within, f"at most the row's {trials!r}")
        if examples.task == "regression":
            own = {"likelihood": self._for_values(table, examples.y), "noise": self.noise}
            return pyro_dropout.DropoutRegressor, examples.y, own
        y = _ordered(table, examples.y, self.order) if self.is_ordered else examples.y
        asked = self.likelihood or (self.order and "ordinal")
        return pyro_dropout.DropoutClassifier, y, {"likelihood": _kind(asked).key} if asked else {}

    def _for_values(self, table: Table, y: Any) -> Any:
        import torch

        asked, values = "binomial" if self.trials else self.likelihood, y.to_numpy()
        is_open = asked is None and self.noise == "auto" and not self.exposure
        if is_open and _looks_like_shares(table, y):
            asked = "beta"
            table.note(f"Modelled {y.name!r} as a share; --likelihood chooses another model.")
        elif asked is None and self.exposure and not is_whole(values):
            asked = "tweedie"
            table.note(f"Modelled {y.name!r} as amounts; --likelihood chooses another model.")
        elif (is_open and _looks_like_counts(values)) or (asked is None and self.exposure):
            asked = "negative-binomial"
            table.note(f"Modelled {y.name!r} as counts; --likelihood chooses another model.")
        kind = _kind(asked or "normal")
        is_percent = asked == "beta" and values.max() > 1 and y.name not in table.percentages
        likelihood = kind(whole=100.0) if is_percent else kind()
        if self.exposure and kind.link != "log":
            choices = " or ".join(key for key, other in _kinds().items() if other.ratio == "rate")
            raise BadInput(f"--exposure is for counts: use --likelihood {choices}.")
        wanted = f"a {kind.outcome}: {asked} takes {likelihood.support}"
        table.require(str(y.name), likelihood.allows(torch.tensor(values)).numpy(), wanted)
        return likelihood if is_percent else kind.key


def _looks_like_shares(table: Table, y: pd.Series) -> bool:
    """Numbers from 0 to 1 or 100 that have % signs or such a name, or that pile up at the top."""
    whole = 1 if y.max() <= 1 or y.name in table.percentages else 100
    is_named = y.name in table.percentages or _PERCENT.search(str(y.name))
    is_piled = (y == whole).sum() >= max(3, len(y) / 50) and y.nunique() > 10
    is_within = y.between(0, whole).all() and y.between(0, whole, "neither").any()
    return bool(is_within and (is_named or is_piled))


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


def _events(table: Table, event: str, level: str | None) -> Any:
    if level is not None:
        column = pd.Categorical(table.category(event))
        table.require(event, column.codes >= 0, "known")
        return pd.Series(column.codes == place_of(level, event, column))
    if doubt := doubt_about_flag(event):
        table.note(f"Warning: {doubt}")
    cells = pd.Series(table.cells(event)).str.lower().str.replace(r"[.,]0+$", "", regex=True)
    seen = cells.map(_EVENTS)
    wanted = f"1 for an event, or 0 if censored. Or give the event's code, as --event {event}=CODE"
    table.require(event, seen.notna().to_numpy(), wanted)
    return seen


def _times(table: Table, y: Any, seen: Any, start: str | None) -> Any:
    table.require(str(y.name), y.to_numpy() >= 0, "a time, 0 or more")
    # The estimator finds the time by its place, unless the names say otherwise.
    is_taken = str(y.name).lower() in ("event", "start", "tstart", "entry")
    times = pd.DataFrame({"time" if is_taken else y.name: y, "event": seen})
    if start:
        times["start"] = table.numbers(start)
        is_valid = (times["start"] == 0) | times["start"].between(0, y, "left")
        table.require(start, is_valid.to_numpy(), f"a time from 0, before the row's {y.name!r}")
    return times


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
