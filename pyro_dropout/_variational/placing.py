"""Put a fit's data where it runs: on a device, and with each worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from pyro_dropout._core.params import parts_of
from pyro_dropout._core.protocols import Call, CountsRows, Prepares, prepared
from pyro_dropout._data.design import Design
from pyro_dropout._data.workers import OTHER_DATA, Workers
from pyro_dropout._variational.rows import Rows, map_call, shared_call, values_of
from pyro_dropout._variational.sketch import TOLERANCE, sketch


def place(model: Any, guide: Any, call: Call, device: Any, distributed: bool) -> Rows:
    """Check and convert the model's arguments."""
    if device is not None:
        for part in (model, guide):
            if isinstance(part, nn.Module):
                part.to(device)
        device = torch.empty(0, device=device).device  # With its index, as tensors report it.
    elif isinstance(model, Prepares) and isinstance(model, nn.Module):
        device = next(model.parameters()).device
    workers = Workers.join() if distributed else None
    if workers is not None:
        check_same_size(call, workers)
        call = shared_call(call, workers)  # So that they share a stream's first pass too.
    call = prepared(model, *map_call(_trainable, call))
    if device is not None:
        call = map_call(lambda x: x.to(device) if isinstance(x, (Design, Tensor)) else x, call)
    return Rows(call, workers=workers)


def _trainable(value: Any) -> Any:
    """Autograd cannot save a tensor that was made under ``torch.inference_mode``."""
    return value.clone() if isinstance(value, Tensor) and value.is_inference() else value


def check_same_size(call: Call, workers: Workers) -> None:
    sizes = [size for value in values_of(call) for size in getattr(value, "shape", ())]
    workers.check_same([sum(place * size for place, size in enumerate(sizes, 1))], OTHER_DATA)


def check_same_rows(rows: Rows) -> None:
    """Refuse workers that each brought their own rows, by the first few."""
    if rows.workers.size > 1:
        parts = sketch(rows.take(slice(0, min(rows.n_rows, 64))))
        totals = [float(abs(part).sum()) for part in parts if not isinstance(part, str)]
        rows.workers.check_same(totals, OTHER_DATA, TOLERANCE)


@contextmanager
def whole_size(model: Any, rows: Rows, is_split: bool) -> Iterator[None]:
    """Tell the model how many rows there are, for as long as it sees only some at a time."""
    if not is_split:
        yield
        return
    before = [(part, part.n_rows) for part in parts_of(model) if isinstance(part, CountsRows)]
    if not before or not rows.n_rows:
        raise ValueError(
            "batch_size, streams and workers need tensors of rows, and a model with an n_rows "
            "attribute, such as an nn.Module that holds a likelihood. Elsewhere, use "
            "pyro.plate(subsample_size=...)."
        )
    try:
        for part, _ in before:
            part.n_rows = rows.n_rows
        yield
    finally:
        for part, n_rows in before:
            part.n_rows = n_rows
