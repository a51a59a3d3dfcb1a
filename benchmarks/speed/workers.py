"""One worker against two, started by torchrun on 127.0.0.1, with a thread each."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from benchmarks.curves import bent
from benchmarks.speed.dense import ours, warm_up
from benchmarks.speed.files import write
from benchmarks.speed.measuring import Row, measure
from pyro_dropout import DropoutRegressor, Stream

N_ROWS = 200_000


def workers(repeats: int) -> Iterator[Row]:
    """Time each way of fitting, from the call to its return, and compare the fits."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "y.npy", write(folder / "x.npy", N_ROWS))
        one, two = (_launch(count, folder, -(-repeats // 2)) for count in (1, 2))
    for work, (seconds, keep) in one.items():
        yield {
            "work": work,
            "one worker, s": seconds,
            "two workers, s": two[work][0],
            "speed-up": seconds / two[work][0],
            "largest gap in keep probability": np.abs(np.subtract(keep, two[work][1])).max(),
        }


def _launch(count: int, folder: Path, repeats: int) -> dict[str, Any]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
    address = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [*torchrun, *address, "-m", __name__, str(folder), str(repeats)]
    subprocess.run(command, env=os.environ | loopback, check=True)
    return json.loads((folder / "result.json").read_text())


def _work(folder: Path, repeats: int) -> None:
    path, y = folder / "x.npy", np.load(folder / "y.npy")

    curved, target = bent(N_ROWS, 20)
    target += abs(curved[:, 1]) * np.random.default_rng(1).normal(size=N_ROWS)
    regressor = DropoutRegressor(distributed=True)
    works = {
        "streamed": lambda: ours("ensemble", Stream(path), y, distributed=True).keep_prob_,
        "curves and uneven noise": lambda: regressor.fit(curved, target).keep_prob_,
    }
    warm_up(partial(ours, "ensemble"))
    dist.init_process_group("gloo")
    results = {}
    for name, work in works.items():
        dist.barrier()
        run = measure(work, repeats)
        results[name] = run.seconds, run.result.tolist()
    if dist.get_rank() == 0:
        (folder / "result.json").write_text(json.dumps(results))


if __name__ == "__main__":
    torch.set_num_threads(1)
    _work(Path(sys.argv[1]), int(sys.argv[2]))
