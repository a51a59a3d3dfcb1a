"""The call with no options: small tables, long ones, the first fit, and a second core."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LassoCV
from threadpoolctl import threadpool_limits

from benchmarks import command
from benchmarks.curves import bent
from benchmarks.speed.measuring import Row, measure
from pyro_dropout import DropoutRegressor

_FIRST_FIT = """
import time, numpy as np
from pyro_dropout import DropoutRegressor
x = np.random.default_rng(0).normal(size=(300, 11))
start = time.perf_counter()
DropoutRegressor().fit(x[:, 1:], x[:, :4].sum(1))
print(time.perf_counter() - start)
"""


def _table(n_rows: int, has_pair: bool, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 10))
    return x, x[:, :3] @ [1, -0.5, 0.3] + has_pair * x[:, 0] * x[:, 1] + rng.normal(size=n_rows)


def small(repeats: int) -> Iterator[Row]:
    """300 x 10, in turns with ``LassoCV``: medians over tables."""
    methods = {"ours, s": DropoutRegressor(), "LassoCV, s": LassoCV()}
    for has_pair in (False, True):
        tables = [_table(300, has_pair, seed) for seed in range(4 * repeats)]
        times = [[measure(partial(m.fit, *t)).seconds for m in methods.values()] for t in tables]
        ours, theirs = np.median(times, axis=0).tolist()
        yield {"pair": has_pair, "ours, s": ours, "LassoCV, s": theirs, "ratio": ours / theirs}


def long(repeats: int, n_rows: int, threads: int = 1) -> Iterator[Row]:
    """20 columns, of which half bend. The noise's variance is 1."""
    torch.set_num_threads(threads)
    threadpool_limits(threads)
    DropoutRegressor().fit(*_table(300, True))
    x, y = bent(n_rows + 20_000, 20)
    run = measure(partial(DropoutRegressor().fit, x[:n_rows], y[:n_rows]))
    error = np.mean((run.result.predict(x[n_rows:]) - y[n_rows:]) ** 2)
    yield {**run.row(rows=n_rows, threads=threads), "squared error": f"{error:.6f}"}


def start(repeats: int) -> Iterator[Row]:
    """New processes: a first fit with nothing compiled, and the command on 1,500 x 10."""
    with tempfile.TemporaryDirectory() as folder:
        fresh = os.environ | {"NUMBA_CACHE_DIR": folder}
        for work in ("the first fit", "the first in a later process"):
            seconds = float(subprocess.check_output([sys.executable, "-c", _FIRST_FIT], env=fresh))
            yield {"work": work, "seconds": seconds}
        data, page = Path(folder, "table.csv"), Path(folder, "report.html")
        for has_pair in (False, True):
            x, y = _table(1500, has_pair)
            pd.DataFrame(x).add_prefix("x").assign(y=y).round(4).to_csv(data, index=False)
            fit = *command.COMMAND, "fit", data, "--target=y", "--report", page
            seconds = statistics.median(command.run(*fit).wall for _ in range(min(repeats, 3)))
            yield {"work": "fit --report" + ", with a pair" * has_pair, "seconds": seconds}
