"""Time, peak memory and held-out loss, beside the peers.

    python -m benchmarks.speed [TABLE ...] [--repeats N] [--only TEXT]

Everything runs on one thread, after a warm-up. Methods that are timed against each other take turns
in one process. Where memory is compared, each row gets a process of its own. "streaming" writes
8 GB to the temporary folder, and deletes it. "paper" needs adelie: see docs/benchmarks.md.
"""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.speed.measuring import Row, print_table, run_job

SIZES = [(2000, 1000), (20_000, 1000), (200_000, 1000), (2000, 10_000), (2000, 100_000)]

#: Each table's jobs: a function, as module.name, and its arguments.
TABLES: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "paper": [("dense.paper", {"against": peers}) for peers in ("adelie", "others")],
    "small": [("default.small", {})],
    "long": [("default.long", {"n_rows": n_rows}) for n_rows in (10_000, 100_000, 1_000_000)],
    "cores": [("default.long", {"n_rows": 100_000, "threads": count}) for count in (1, 2)],
    "start": [("default.start", {})],
    "growth": [
        ("dense.size", {"n_rows": n_rows, "n_columns": n_columns}) for n_rows, n_columns in SIZES
    ],
    "classes": [
        *(
            ("cliffs.classes", {"count": k, "n_rows": n, "n_columns": p, "peer": k < 20})
            for k, n, p in [(14, 6000, 24), (26, 20_000, 20), (100, 20_000, 20)]
        ),
        ("cliffs.digits", {}),
    ],
    "arviz": [
        ("cliffs.arviz", {"n_rows": n, "n_columns": p, "draws": draws})
        for n, p, draws in [(200_000, 20, 300), (200, 20_000, 1000)]
    ],
    "intervals": [("cliffs.intervals", {})],
    "sparse": [("sparse.sparse", {"method": method}) for method in ("default", "liblinear lasso")],
    "streaming": [
        ("files.streamed", {"n_rows": n_rows, "source": source})
        for n_rows, source in [
            (100_000, "memory"),
            (100_000, "npy"),
            (100_000, "parquet"),
            (2_000_000, "npy"),
        ]
    ],
    "workers": [("workers.workers", {})],
    "network": [("dense.network", {})],
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--repeats", type=int, default=5, help="runs behind each median")
    parser.add_argument("--only", default="", help="just the rows with this in their arguments")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no table {unknown.pop()!r}")
    for library in ("OMP", "MKL", "OPENBLAS", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    for table in options.tables or TABLES:
        rows: list[Row] = []
        for name, arguments in TABLES[table]:
            if options.only in " ".join(map(str, arguments.values())):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    rows += pool.submit(run_job, name, options.repeats, arguments).result()
                print(f"Done: {rows[-1]}", file=sys.stderr, flush=True)
        print(f"### {table}\n")
        print_table(rows)


if __name__ == "__main__":
    main()
