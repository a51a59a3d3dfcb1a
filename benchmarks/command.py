"""Time and peak memory of the command, from a CSV file to a saved model and a report.

    python -m benchmarks.command [--rows 100 5000 50000] [--columns 50]

Each run is a new process, so the figures include starting Python and importing torch. Needs
Linux or macOS.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

COMMAND = "-m", "pyro_dropout"

#: What a prediction cannot start without.
IMPORTS = "torch", "pyro, pandas, sklearn.base"


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def run(*arguments: object) -> Cost:
    """Run Python with these arguments."""
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            sys.exit(errors.read())
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(wall, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)


def write_table(path: Path, rows: int, columns: int, task: str) -> None:
    """Numbers that correlate at 0.3, a five-level category in every ten columns, 1% missing."""
    rng = np.random.default_rng(0)
    x = 0.3**0.5 * rng.normal(size=(rows, 1)) + 0.7**0.5 * rng.normal(size=(rows, columns))
    score = x[:, :5] @ [0.5, 1.0, -1.0, 0.5, -0.3] + rng.logistic(size=rows)
    frame = pd.DataFrame(x.round(4)).add_prefix("x")
    for name in frame.columns[::10]:
        frame[name] = pd.qcut(frame[name], 5, labels=list("abcde"))
    frame = frame.mask(rng.random(frame.shape) < 0.01)
    frame["y"] = np.where(score > 0, "yes", "no") if task == "classification" else score.round(4)
    frame.to_csv(path, index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 5_000, 50_000])
    parser.add_argument("--columns", type=int, default=50)
    options = parser.parse_args()

    for start in [(*COMMAND, "--help"), *(("-c", f"import {names}") for names in IMPORTS)]:
        wall = statistics.median(run(*start).wall for _ in range(5))
        print(f"{start[-1]}: {wall:.2f} s, median of 5")
    print("\n| File | Task | Command | Wall, s | CPU, s | Peak, MB |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        data, model, report = (Path(folder, name) for name in ("t.csv", "m.pdo", "r.html"))
        fit = "fit", data, "--target=y"
        commands = {
            "fit --out --report": (*fit, "--out", model, "--report", report),
            "predict": ("predict", model, data),
        }
        for rows in options.rows:
            for task in ("classification", "regression"):
                write_table(data, rows, options.columns, task)
                for name, arguments in commands.items():
                    cost = run(*COMMAND, *arguments)
                    print(
                        f"| {rows:,} x {options.columns} | {task} | `{name}` | {cost.wall:.1f} "
                        f"| {cost.cpu:.1f} | {cost.megabytes:.0f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
