"""An estimator's folder of checkpoints, with a file for each of its fits."""

import itertools
import json
import os
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from pyro_dropout._core.atomic import atomic_write
from pyro_dropout._data.workers import Workers
from pyro_dropout._encoding.task import Task
from pyro_dropout.likelihoods import Likelihood
from pyro_dropout.likelihoods._registry import describe

#: A checkpoint may be resumed under other values of these.
_FREE = ("checkpoint", "device", "distributed", "max_steps", "progress")


def with_checkpoints(task: Task, named: Any, parameters: dict[str, Any], workers: Workers) -> Task:
    """Number the fits' files in one folder, beside the estimator's `parameters` that order them."""
    if not isinstance(named, (str, os.PathLike)) or os.path.isfile(named):
        raise ValueError(f"checkpoint must name a folder; got {named!r}.")
    folder, arguments = Path(named), {k: v for k, v in parameters.items() if k not in _FREE}
    if not isinstance(arguments.get("random_state"), Integral):
        arguments["random_state"] = None  # Whatever seed the first run drew holds for the others.
    arguments = json.loads(json.dumps(arguments, default=_plain))
    path = folder / "checkpoint.json"
    is_started = path.exists()
    workers.check_same([is_started], f"Only some workers can see {folder}. Use a shared disk.")
    seed = task.seed
    if is_started:
        try:
            saved = json.loads(path.read_text())
            seed, before = int(saved["seed"]), dict(saved["arguments"])
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged, or is not ours. Name another folder.") from error
        for name, value in arguments.items():
            if before.get(name) != value:
                raise ValueError(
                    f"{folder} holds a fit with {name}={before.get(name)!r}, not {value!r}. "
                    "To start afresh, delete it or name another folder."
                )
    elif workers.rank == 0:
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(json.dumps({"seed": seed, "arguments": arguments}).encode())
    files = (folder / f"fit-{number}.ckpt" for number in itertools.count())
    return replace(task, seed=seed, checkpoints=files)


def _plain(value: Any) -> Any:
    """Describe an argument in a way that another process would repeat."""
    if isinstance(value, Likelihood):
        return describe(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, (set, frozenset)):
        return sorted(map(str, value))
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)
