"""The processes that share the rows of a fit."""

import atexit
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor

#: How long to wait for a worker that is silent but still connected. A dead one is noticed at once.
TIMEOUT = timedelta(minutes=10)

OTHER_DATA = "Every worker must pass the same whole data set; each then reads its own rows of it."


@dataclass(frozen=True)
class Workers:
    """This process's place in the default process group; by default, a process alone."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> Self:
        """Join the group that ``torchrun`` set up, unless the script has done so."""
        if not dist.is_available():
            raise RuntimeError("distributed=True needs a build of torch with torch.distributed.")
        if not dist.is_initialized():
            if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
                raise RuntimeError(
                    "distributed=True needs workers: start the script with torchrun, "
                    "or call torch.distributed.init_process_group first."
                )
            backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            dist.init_process_group(
                backend if dist.is_nccl_available() else "gloo", timeout=TIMEOUT
            )
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        return cls(dist.get_rank(), dist.get_world_size())

    def shard(self, n_rows: int) -> slice:
        """Return this worker's rows."""
        if n_rows < self.size:
            raise ValueError(f"{self.size} workers cannot share {n_rows} rows.")
        return slice(n_rows * self.rank // self.size, n_rows * (self.rank + 1) // self.size)

    def spans(self, n_rows: int, part_size: int | None) -> list[slice]:
        """Return this worker's rows, in runs of at most `part_size`."""
        return cut(self.shard(n_rows), part_size or n_rows)

    def sum(self, tensor: Tensor) -> Tensor:
        """Add a tensor up over the workers, in place."""
        return self._exchange(dist.all_reduce, tensor) if self.size > 1 else tensor

    def max(self, tensor: Tensor) -> Tensor:
        """Take each entry's largest value over the workers, in place."""
        if self.size == 1:
            return tensor
        return self._exchange(dist.all_reduce, tensor, dist.ReduceOp.MAX)

    def first(self, tensor: Tensor) -> Tensor:
        """Give every worker the first one's tensor, in place."""
        return self._exchange(dist.broadcast, tensor, 0) if self.size > 1 else tensor

    def check_same(self, numbers: Sequence[float], fault: str, rtol: float = 0.0) -> None:
        """Raise `fault` on every worker unless all have the same numbers."""
        own = torch.tensor(numbers, dtype=torch.float64)
        high, low = self.max(torch.stack([own, -own]))
        if not torch.allclose(high, -low, rtol=rtol, atol=rtol):
            raise ValueError(fault)

    def _exchange(self, collective: Callable[..., Any], tensor: Tensor, *args: Any) -> Tensor:
        carried = tensor.to(_carrier(dist.get_backend_config(), tensor.device))
        try:
            collective(carried, *args)
        except RuntimeError as error:
            raise RuntimeError(
                f"Worker {self.rank} of {self.size} lost contact with another, which has ended or "
                "stopped answering. Start the job again; with checkpoint= it resumes."
            ) from error
        return tensor.copy_(carried)


def _carrier(backends: str, own: torch.device) -> torch.device:
    """Return a device on which the group can exchange a tensor that is on `own`.

    >>> _carrier("cuda:nccl", torch.device("cpu")).type
    'cuda'
    >>> _carrier("cpu:gloo,cuda:nccl", torch.device("cpu")).type
    'cpu'
    """
    kinds = [entry.split(":")[0] for entry in backends.split(",")]
    return own if own.type in kinds else torch.device(kinds[0])


def cut(span: slice, size: int) -> list[slice]:
    """Cut a run of rows into runs of at most `size`."""
    return [slice(at, min(at + size, span.stop)) for at in range(span.start, span.stop, size)]
