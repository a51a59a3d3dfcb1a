"""Save a fit as it runs, so that a killed one can go on."""

import math
import os
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._core import archive
from pyro_dropout._core.params import flatten, load, parts_of
from pyro_dropout._core.protocols import Prepares
from pyro_dropout._core.runtime import isolated
from pyro_dropout._variational.problem import Problem
from pyro_dropout._variational.rows import values_of, whole_size
from pyro_dropout._variational.sketch import same_sketch, sketch
from pyro_dropout.likelihoods import Likelihood

KIND = "checkpoint"

#: Checkpoints hold the optimiser's insides, so unlike saved models they may lapse with a release.
LAYOUT = 2

#: The loss on this many rows vouches for the model's and the guide's own settings.
PROBE_ROWS = 256


class Checkpoint:
    """One file for one fit. The first worker writes it, and all read it."""

    def __init__(
        self, path: str | os.PathLike[str], every: float, problem: Problem, settings: dict[str, Any]
    ) -> None:
        self.path, self.every, self.problem = os.fspath(path), every, problem
        self.settings = {
            "checkpoint layout": LAYOUT,
            "number of rows": problem.rows.n_rows,
            "model": _name(problem.model),
            "guide": _name(problem.guide),
            "parameter shapes": [(tuple(p.shape), str(p.dtype)) for p in problem.params],
            **settings,
        }
        self.settings = {key: repr(value) for key, value in self.settings.items()}
        self.data = sketch(values_of(problem.rows.call))
        self.written = -math.inf  # The first step is saved, so that a bad path fails early.

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self.written >= self.every

    def write(self, progress: dict[str, Any]) -> None:
        if self.problem.rows.workers.rank == 0:
            state = {
                "settings": self.settings,
                "data": self.data,
                "probe": self._probe(),
                "values": [flatten(self.problem.params), *self._buffers()],
                "generator": torch.get_rng_state(),
                "progress": progress,
            }
            archive.write(self.path, KIND, _to_plain(state))
        self.written = time.monotonic()

    def read(self) -> dict[str, Any] | None:
        """Put the parameters where the file has them and return the progress, if it exists."""
        exists = os.path.exists(self.path)
        self.problem.rows.workers.check_same(
            [exists], f"Only some workers can see {self.path}. Keep it on a disk that they share."
        )
        if not exists:
            return None
        try:
            kind, state = archive.read(self.path)
        except ValueError as error:
            raise self._refusal("is damaged, or is not a checkpoint") from error
        if kind != KIND:
            raise self._refusal("is a saved model, not a checkpoint")
        state = _from_plain(state)
        for key, value in self.settings.items():
            if (saved := state["settings"].get(key)) != value:
                raise self._refusal(f"is of a fit whose {key} was {saved}, not {value}")
        if not same_sketch(state["data"], self.data):
            raise self._refusal("is of a fit to other data")
        before = [flatten(self.problem.params), *(buffer.clone() for buffer in self._buffers())]
        self._load(state["values"])
        if not math.isclose(self._probe(), state["probe"], rel_tol=1e-5, abs_tol=1e-5):
            self._load(before)
            raise self._refusal("is of a model or a guide with other settings")
        torch.set_rng_state(state["generator"])
        self.written = time.monotonic()
        return state["progress"]

    def _refusal(self, fault: str) -> ValueError:
        return ValueError(f"{self.path} {fault}. To start afresh, delete it or name another file.")

    def _buffers(self) -> list[Tensor]:
        """Return what likelihoods noted at the start. Other buffers are settings."""
        parts = parts_of(self.problem.model)
        return [b for part in parts if isinstance(part, Likelihood) for b in part.buffers()]

    def _load(self, values: list[Tensor]) -> None:
        load(values[0], self.problem.params)
        for buffer, value in zip(self._buffers(), values[1:], strict=False):
            buffer.copy_(value)

    def _probe(self) -> float:
        problem, rows = self.problem, self.problem.rows
        can_split = rows.is_split or isinstance(problem.model, Prepares)
        call = rows.take(slice(0, min(PROBE_ROWS, rows.n_rows))) if can_split else rows.call
        with isolated(0), whole_size(problem.model, rows, can_split):
            return problem.loss(*call)


def _name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _to_plain(value: Any) -> Any:
    """Tag tensors, and dicts with any keys, as optimisers' states have them."""
    if isinstance(value, Tensor):
        return {"tensor": value.detach().cpu().numpy()}
    if isinstance(value, dict):
        return {"items": [(key, _to_plain(item)) for key, item in value.items()]}
    if isinstance(value, (list, tuple)):
        return type(value)(map(_to_plain, value))
    return value


def _from_plain(value: Any) -> Any:
    if isinstance(value, dict):
        if "tensor" in value:
            return torch.from_numpy(np.array(value["tensor"]))
        return {key: _from_plain(item) for key, item in value["items"]}
    if isinstance(value, (list, tuple)):
        return type(value)(map(_from_plain, value))
    return value
