"""The training data: put on a device and with each worker, and taken whole or in parts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from pyro_dropout._core.params import parts_of
from pyro_dropout._core.progress import advance
from pyro_dropout._core.protocols import Call, CountsRows, Prepares, prepared
from pyro_dropout._data.design import DenseDesign, Design, SplitDesign, StreamedDesign, share
from pyro_dropout._data.workers import OTHER_DATA, Workers
from pyro_dropout._variational.sketch import TOLERANCE, sketch


class Rows:
    """A model's arguments. Those as long as the first are split by row.

    A model that is told the whole row count scales each part up to the whole, so the bound is
    the average of the parts' bounds, weighted by their shares of the rows.
    """

    def __init__(
        self, call: Call, part_size: int | None = None, workers: Workers | None = None
    ) -> None:
        self.part_size, self.workers = part_size, workers or Workers()
        arrays = [value for value in values_of(call) if _has_rows(value)]
        self.n_rows = len(arrays[0]) if arrays else 0
        if arrays and isinstance(arrays[0], SplitDesign):
            self.part_size = arrays[0].part_size or part_size
            self.workers = workers or arrays[0].workers
        self.call = _shared_call(call, self.workers)

    @property
    def is_split(self) -> bool:
        """Whether the model sees only some of the rows in a call."""
        return self.part_size is not None or self.workers.size > 1

    def parts(self) -> Iterator[tuple[float, Call]]:
        """Yield each of this worker's rows once, in calls, each with its share of all rows."""
        if not self.is_split:
            yield 1.0, self.call
            return
        for span in self.workers.spans(self.n_rows, self.part_size):
            advance()
            yield (span.stop - span.start) / self.n_rows, self.take(span)

    def minibatches(self, size: int) -> Iterator[tuple[float, Call]]:
        """Yield this worker's piece of shuffled minibatches without end, each with its share.

        A batch runs on into the next pass, since a short one would count its rows too heavily.
        """
        shard = self.workers.shard(self.n_rows)
        own = shard.stop - shard.start
        size = min(-(-size // self.workers.size), own)
        for stream in values_of(self.call):
            if isinstance(stream, StreamedDesign):
                for index, batch in stream.minibatches(size):
                    yield own / self.n_rows, self.take(index, {stream: batch})
        order = torch.empty(0, dtype=torch.long)
        while True:
            if len(order) < size:
                order = torch.cat([order, torch.randperm(own) + shard.start])
            yield own / self.n_rows, self.take(order[:size])
            order = order[size:]

    def take(self, index: Tensor | slice, at_hand: dict[Design, Design] | None = None) -> Call:
        """Return some rows of every argument, but for designs whose rows are `at_hand`."""

        def take(value: Any) -> Any:
            if isinstance(value, Design):
                mean_square = self._mean_squares[value]
                part = at_hand[value] if at_hand and value in at_hand else value.rows(index)
                part.whole_mean_square = mean_square
                return part
            if not _has_rows(value) or len(value) != self.n_rows:
                return value
            if isinstance(value, Tensor):
                return value[index]
            return getattr(value, "iloc", value)[
                index if isinstance(index, slice) else index.numpy()
            ]

        return map_call(take, self.call)

    @cached_property
    def _mean_squares(self) -> dict[Design, float]:
        weight = self.call[1].get("sample_weight")
        return {x: x.mean_square(weight) for x in values_of(self.call) if isinstance(x, Design)}


def values_of(call: Call) -> list[Any]:
    return [*call[0], *call[1].values()]


def map_call(function: Callable[[Any], Any], call: Call) -> Call:
    return tuple(map(function, call[0])), {key: function(v) for key, v in call[1].items()}


def _shared_call(call: Call, workers: Workers) -> Call:
    return map_call(lambda x: share(x, workers) if isinstance(x, Design) else x, call)


def tensors_of(call: Call) -> list[Tensor] | None:
    """Return the tensors that hold a call's data, or None if some of it is in another form."""
    values = [value.values if type(value) is DenseDesign else value for value in values_of(call)]
    if any(isinstance(value, Design) for value in values):
        return None
    return [value for value in values if isinstance(value, Tensor)]


def _has_rows(value: Any) -> bool:
    return isinstance(value, Design) or (
        hasattr(value, "__array__") and getattr(value, "ndim", 0) > 0
    )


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
        _check_same_size(call, workers)
        call = _shared_call(call, workers)  # So that they share a stream's first pass too.
    call = prepared(model, *map_call(_trainable, call))
    if device is not None:
        call = map_call(lambda x: x.to(device) if isinstance(x, (Design, Tensor)) else x, call)
    return Rows(call, workers=workers)


def _trainable(value: Any) -> Any:
    """Autograd cannot save a tensor that was made under ``torch.inference_mode``."""
    return value.clone() if isinstance(value, Tensor) and value.is_inference() else value


def _check_same_size(call: Call, workers: Workers) -> None:
    sizes = [size for value in values_of(call) for size in getattr(value, "shape", ())]
    workers.check_same([sum(place * size for place, size in enumerate(sizes, 1))], OTHER_DATA)


def check_same_rows(rows: Rows) -> None:
    """Refuse workers that each brought their own rows, by the first few."""
    if rows.workers.size > 1:
        parts = sketch(values_of(rows.take(slice(0, min(rows.n_rows, 64)))))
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
