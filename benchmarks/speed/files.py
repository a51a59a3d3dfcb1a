"""The paper's task, streamed from disk."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.dense import ours, warm_up
from benchmarks.speed.measuring import Row, held_out_loss, measure, private_memory
from pyro_dropout import Stream
from pyro_dropout.datasets import make_maeda

#: 40 MB of float32.
BLOCK = 10_000


def write(path: Path, n_rows: int) -> np.ndarray:
    """Write X, a block at a time, and return y."""
    labels = []

    def blocks() -> Iterator[np.ndarray]:
        for seed in range(n_rows // BLOCK):
            x, y, _ = make_maeda(BLOCK, seed=seed + 1)
            labels.append(y)
            yield x

    if path.suffix == ".npy":
        with path.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (n_rows, 1000)}
            np.lib.format.write_array_header_1_0(file, header)
            for x in blocks():
                x.tofile(file)
    else:
        import pyarrow as pa
        import pyarrow.parquet as pq

        schema = pa.schema([(f"x{j}", pa.float32()) for j in range(1000)])
        with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
            for x in blocks():
                writer.write_table(pa.table(list(x.T.copy()), schema=schema))
    return np.concatenate(labels)


def streamed(repeats: int, n_rows: int, source: str) -> Iterator[Row]:
    """Fit from "npy", "parquet" or "memory". The file goes in the system's temporary folder."""
    warm_up(partial(ours, "ensemble"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "x.parquet" if source == "parquet" else "x.npy")
        y = write(path, n_rows)
        x = np.load(path) if source == "memory" else Stream(path)
        with private_memory() as samples:
            run = measure(partial(ours, "ensemble", x, y))
        row = run.row(source=source, GB=path.stat().st_size / 1e9)
    del row["peak MB"]
    test, labels, _ = make_maeda(20_000, seed=0)
    if source == "parquet":
        import pandas as pd

        test = pd.DataFrame(test).add_prefix("x")
    loss = held_out_loss(run.result, test, labels)
    yield {**row, "steps": run.result.n_iter_, "private MB": max(samples), "log-loss": loss}
