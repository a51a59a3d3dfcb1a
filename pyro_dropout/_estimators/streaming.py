"""The estimators at scale: on a `Stream`, among workers, and with checkpoints."""

import itertools
import json
import os
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyro_dropout._core.atomic import atomic_write
from pyro_dropout._data.design import Design, Stream, StreamedDesign, Workers
from pyro_dropout._data.design.streamed import as_numbers, standardise
from pyro_dropout._ensemble.task import Task
from pyro_dropout._estimators.encoding import (
    Encoding,
    implies_intercept,
    number_masks,
    read_weights,
    without_redundant,
)
from pyro_dropout._estimators.survey import dense, survey
from pyro_dropout._tables import Roles, Scaling, per_row

#: A checkpoint may be resumed under other values of these.
_FREE = ("checkpoint", "device", "distributed", "max_steps", "progress")


def learn(estimator: Any, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Encoding, Task]:
    """Do what `Encoding.learn` does, for any X, and set the task up for workers and checkpoints."""
    workers = Workers.join() if estimator.distributed else Workers()
    if isinstance(X, Stream):
        encoding, task = _learn_stream(estimator, X, y, sample_weight, offset, workers)
    else:
        encoding, task = Encoding.learn(estimator, X, y, sample_weight, offset)
    if estimator.distributed:
        seed = int(workers.first(torch.tensor(task.seed)))
        task = replace(task, seed=seed, options={**task.options, "distributed": True})
    if estimator.checkpoint is not None:
        task = _with_checkpoints(task, estimator, workers)
    return encoding, task


def design(encoding: Encoding, X: Any, owner: str, device: torch.device) -> Design:
    """Do what `Encoding.design` does, for any X."""
    if not isinstance(X, Stream):
        return encoding.design(X, owner, device)

    def convert(block: Any) -> np.ndarray:
        return encoding.scaling.apply(dense(encoding.columns.encode(block, owner)))[0]

    return StreamedDesign(X.source, convert, max(len(encoding.scaling.used), 1)).to(device)


def _learn_stream(
    estimator: Any, X: Stream, y: Any, sample_weight: Any, offset: Any, workers: Workers
) -> tuple[Encoding, Task]:
    workers.check_same(X.shape, "Every worker must pass the same whole data set.")
    weight = read_weights(sample_weight, len(X))
    target, values = estimator._read_target(y, weight)
    values[weight == 0] = values[weight.argmax()]  # They stay in the file, so they must be valid.
    offset = None if offset is None else per_row("offset", offset, len(X))
    columns, found, is_plain = survey(X, weight, workers)
    roles = Roles(columns)
    masks = roles.masks(estimator.feature_groups, estimator.always_keep)
    prior = roles.prior(estimator.prior_keep, masks)
    moments = (found.low, found.high, found.mean, found.deviation, found.nonzero, found.size)
    centred = estimator.fit_intercept or implies_intercept(columns, found.low, found.high)
    scaling = Scaling.from_moments(*moments, centred)
    counts = weight > 0
    target.standardise(
        values[counts], None if offset is None else offset[counts], weight[counts], centred
    )

    def inputs(scaling: Scaling, double: bool) -> StreamedDesign:
        def convert(block: Any) -> np.ndarray:
            terms: Any = as_numbers(block) if is_plain else dense(columns.terms(block))
            if not len(scaling.used):
                return scaling.apply(terms)[0]
            if len(scaling.used) < terms.shape[1]:
                terms = terms[:, scaling.used]
            return standardise(
                terms.astype(float) if double else terms, scaling.centre, scaling.scale
            )

        x = StreamedDesign(X.source, convert, max(len(scaling.used), 1))
        return x.shared(workers).to(torch.empty(0, device=estimator.device).device)

    def products(kept: Scaling) -> np.ndarray:
        x = inputs(kept, double=True)
        counted = torch.tensor(weight > 0, dtype=torch.float64, device=x.device)
        return x.cross_products(torch.arange(x.shape[1], device=x.device), counted).cpu().numpy()

    room = int(np.count_nonzero(weight)) - centred
    scaling = without_redundant(scaling, products, room, columns, masks)
    input_mask = number_masks(columns, scaling, masks)
    encoding = Encoding(columns, scaling, target, input_mask, offset is not None)
    x = inputs(scaling, double=target.is_count)
    task = encoding.task(estimator, x, values, weight, offset, prior, centred)
    # The ensemble for text holds random rows out, which a stream cannot do.
    return encoding, replace(task, mostly_zero=False)


def _with_checkpoints(task: Task, estimator: Any, workers: Workers) -> Task:
    """Number the fits' files in one folder, beside the arguments that decide their order."""
    is_path = isinstance(estimator.checkpoint, (str, os.PathLike))
    if not is_path or os.path.isfile(estimator.checkpoint):
        raise ValueError(f"checkpoint must name a folder; got {estimator.checkpoint!r}.")
    folder = Path(estimator.checkpoint)
    arguments = {k: v for k, v in estimator.get_params().items() if k not in _FREE}
    if not isinstance(arguments["random_state"], Integral):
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
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, (set, frozenset)):
        return sorted(map(str, value))
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)
