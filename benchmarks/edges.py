"""The edges that `DropoutVAR()` selects with no options, where the truth is known.

    python -m benchmarks.edges DATA [systems copies danube]

DATA holds the folder series/. Times are CPU seconds.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import var_peers as peers
from benchmarks.var import auroc
from pyro_dropout import DropoutVAR

RUNS = 20


def system(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return a stable VAR(2), in which every second series has one source of 0.35 to 0.4."""
    while True:
        coefs = np.zeros((2, size, size))
        np.fill_diagonal(coefs[0], rng.uniform(0.2, 0.6, size))
        for i in range(0, size, 2):
            j = rng.choice(np.delete(np.arange(size), i))
            coefs[rng.integers(2), i, j] = rng.choice([-1, 1]) * rng.uniform(0.35, 0.4)
        companion = np.vstack([np.hstack(coefs), np.eye(size, 2 * size)])
        if np.abs(np.linalg.eigvals(companion)).max() < 0.95:
            return coefs


def run(coefs: np.ndarray, shocks: np.ndarray) -> np.ndarray:
    values = shocks.copy()
    for t in range(2, len(values)):
        values[t] += coefs[0] @ values[t - 1] + coefs[1] @ values[t - 2]
    return values[50:]


def monthly(values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(values, pd.period_range("1990-01", periods=len(values), freq="M"))


def cases(folder: Path, rng: np.random.Generator) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    """Yield each kind of system once, with its coefficients."""
    coefs = system(12, rng)
    yield "short", monthly(run(coefs, rng.normal(size=(150, 12)))), coefs
    coefs, season = system(6, rng), np.resize(rng.normal(size=12), 180)
    values = run(coefs, rng.normal(size=(230, 6))) + np.outer(season, rng.uniform(1, 4, 6))
    yield "seasonal", monthly(values), coefs
    coefs = system(6, rng)
    changes = run(coefs, rng.normal(size=(250, 6))) + rng.uniform(0, 0.3, 6)
    yield "integrated", monthly(changes.cumsum(0)), coefs
    coefs, swell = system(8, rng), run(np.array([[[0.9]], [[0]]]), rng.normal(0, 0.3, (400, 1)))
    yield "turbulent", monthly(run(coefs, np.exp(swell) * rng.normal(size=(350, 8)))), coefs
    # Five real series, each from a stretch of its own, so that no event is shared.
    table = pd.read_csv(folder / "seasonal.csv.gz").query("period == 12")
    long = [rows.to_numpy() for _, rows in table.groupby("series")["value"] if len(rows) >= 132]
    chosen = [long[i] for i in rng.choice(len(long), 5, replace=False)]
    starts = [
        12 * rng.integers((len(values) - 120) // 12 + 1) + rng.integers(12) for values in chosen
    ]
    values = np.column_stack(
        [v[min(a, len(v) - 120) :][:120] for v, a in zip(chosen, starts, strict=True)]
    )
    yield "unrelated", monthly(values), np.zeros((2, 5, 5))


def systems(folder: Path, first: int = 100) -> pd.DataFrame:
    rows = []
    for seed in range(first, first + RUNS):
        for name, series, coefs in cases(folder, np.random.default_rng(seed)):
            truth, start = coefs.any(0) & ~np.eye(series.shape[1], dtype=bool), time.process_time()
            edges = DropoutVAR().fit(series).select(0.1)
            found = truth[edges["target"].tolist(), edges["source"].tolist()].sum()
            counts = {"true": truth.sum(), "selected": len(edges), "false": len(edges) - found}
            rows.append({"kind": name, **counts, "seconds": (time.process_time() - start) / RUNS})
    table = pd.DataFrame(rows).groupby("kind", sort=False).sum()
    table.loc["all"] = table.sum()
    found = (table["selected"] - table["false"]) / table["true"]
    return table.assign(false_share=table["false"] / table["selected"], found=found)


def copies(folder: Path) -> pd.DataFrame:
    """Series 0 leads series 2. Series 1 is series 0 with noise of this size added."""
    rows = []
    for noise in (0.001, 0.03, 0.1, 0.3):
        for seed in range(RUNS):
            rng, coefs = np.random.default_rng(seed), np.zeros((2, 4, 4))
            coefs[0, 0, 0], coefs[0, 2, 0] = 0.5, 0.5
            values = run(coefs, rng.normal(size=(250, 4)))
            values[:, 1] = values[:, 0] + noise * values[:, 1]
            real, copy = DropoutVAR().fit(values).edge_prob_[2, :2]
            shares = {"real": real, "copy": copy, "copy_takes_all": copy > 0.9 and real < 0.1}
            rows.append({"noise": noise, **shares, "both_over_0.2": min(real, copy) > 0.2})
    return pd.DataFrame(rows).groupby("noise").mean()


def danube(folder: Path) -> pd.Series:
    flows = pd.read_csv(folder / "danube.csv.gz", index_col="date", parse_dates=True)
    real = pd.read_csv(folder / "danube_edges.csv")
    truth, place = np.zeros((flows.shape[1],) * 2, bool), flows.columns.get_indexer
    truth[place(real["target"]), place(real["source"])] = True
    DropoutVAR().fit(flows.iloc[:60, :2])  # The first fit loads the compiled sampler.
    start = time.process_time()
    var = DropoutVAR().fit(flows)
    seconds, links = time.process_time() - start, var.links().head(30)
    least_squares = peers.least_squares([np.log(flows.to_numpy())], len(var.coefs_))
    figures = {
        "strength": auroc(truth, var.edge_strength_),
        "probability": auroc(truth, var.edge_prob_),
        "least_squares_on_logs": auroc(truth, least_squares.strength),
        "real_in_top_30_links": (truth | truth.T)[
            place(links["first"]), place(links["second"])
        ].sum(),
        "selected": len(var.select(0.1)),
    }
    return pd.Series({**figures, "seconds": seconds})


def main() -> None:
    parts = {part.__name__: part for part in (systems, copies, danube)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore", UserWarning)
    for name in arguments.parts or parts:
        print(
            name, parts[name](arguments.data / "series").round(3).to_string(), sep="\n", flush=True
        )


if __name__ == "__main__":
    main()
