"""The call with no options: false selections, and what it costs where nothing is needed.

    python -m benchmarks.defaults planted DATA [--sets NAME ...] [--plain]
    python -m benchmarks.defaults nulls [--runs N]

`planted` adds useless columns to real tables, one kind at a time, and counts those that
``select(0.1)`` returns. A table is cut to its first 3,000 rows if they are in time order, and else
to 3,000 at random, in their order.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks import curves
from pyro_dropout import DropoutRegressor

MOST_ROWS, PLANTED = 3000, 8

#: The target, the column of clusters, and the likelihood.
CLUSTERED = {
    "aids_cd4": ("CD4", "patient", "normal"),
    "owls": ("SiblingNegotiation", "Nest", "poisson"),
    "parkinsons": ("total_UPDRS", "subject", "normal"),
    "salamanders": ("count", "site", "poisson"),
}
TIMED = ("beijing_pm25", "bike_2012", "fred_levels", "danube", "parkinsons")
SKEWED = ("abalone", "beijing_pm25", "bike_2012", "california", "medical", "yacht", "owls")

#: Inputs that any analysis of these tables finds.
STRONG = {
    "abalone": ["shucked_weight"],
    "adult": ["age", "capital_gain"],
    "aids_cd4": ["month", "prevOI"],
    "beijing_pm25": ["DEWP"],
    "bike_2012": ["hour"],
    "california": ["median_income", "latitude"],
    "concrete": ["x0", "x7"],
    "energy": ["x6"],
    "kin8nm": ["x2"],
    "owls": ["FoodTreatment"],
    "power_plant": ["x0"],
    "salamanders": ["mined", "spp"],
    "wine_quality_red": ["x1", "x10"],
    "yacht": ["x5"],
}


def tables(folder: Path) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    yield from curves.read(folder)
    others = {f"clustered/{name}": own[0] for name, own in CLUSTERED.items()}
    for path, target in (others | {"bounded/medical": "med"}).items():
        X = pd.read_csv(folder / f"{path}.csv.gz")
        yield path.split("/")[1], X.drop(columns=target), X[target].to_numpy()
    X = pd.read_csv(folder / "series/fred_qd_raw.csv.gz", index_col=0, parse_dates=True)
    X = X[["UNRATE", "FEDFUNDS", "GS10", "HOUST", "INDPRO", "CPIAUCSL"]].dropna()
    yield "fred_levels", X.iloc[:, 1:], X.iloc[:, 0].to_numpy()
    X = pd.read_csv(folder / "series/danube.csv.gz", index_col=0, parse_dates=True).iloc[:, ::6]
    yield "danube", X.iloc[:, 1:], X.iloc[:, 0].to_numpy()


def build(name: str, y: np.ndarray, plain: bool = False) -> Any:
    model = curves.build("linear" if plain else "default", len(np.unique(y)) == 2)
    return model.set_params(likelihood=CLUSTERED[name][-1]) if name in CLUSTERED else model


def useless(name: str, X: pd.DataFrame, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return columns of each kind that suits this table."""
    noise, found = rng.normal(size=(len(X), PLANTED)), {}
    if name in TIMED:
        memory = np.resize([0.9, 0.98, 1, 1], PLANTED)
        found["drifting"] = np.transpose(
            [lfilter([1], [1, -m], own) for m, own in zip(memory, noise.T, strict=True)]
        )
    if name in CLUSTERED:
        found["clustered"] = noise[pd.factorize(X[CLUSTERED[name][1]])[0]]
    if name in SKEWED:
        found["rare"] = 1.0 * (
            rng.random((len(X), 3 * PLANTED)).argsort(0) < rng.integers(3, 7, 3 * PLANTED)
        )
    if name not in (*CLUSTERED, "fred_levels", "danube"):
        numbers = X.select_dtypes("number")
        numbers = numbers.loc[:, numbers.nunique() > 5]
        real = ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy()
        real = real[:, rng.integers(real.shape[1], size=PLANTED)]
        bends = [np.square, abs, lambda x: np.sin(2 * x), lambda x: 1.0 * (x > 0)]
        bent = np.transpose([bends[j % 4](own) for j, own in enumerate(real.T)])
        found["bent"] = bent / bent.std(0) + 0.5 * noise
    return found


def planted(options: argparse.Namespace) -> None:
    rows = []
    for name, X, y in tables(options.data):
        if options.sets and name not in options.sets:
            continue
        rng = np.random.default_rng([options.seed, *name.encode()])
        some = np.sort((np.arange if name in TIMED else rng.permutation)(len(y))[:MOST_ROWS])
        X, y = X.iloc[some], y[some]
        for kind, columns in useless(name, X, rng).items():
            added = {f"planted {j}": own for j, own in enumerate(columns.T)}
            start, model = time.process_time(), build(name, y, options.plain)
            chosen = model.fit(X.assign(**added), y).select(0.1)
            strong = STRONG.get(name, [])
            counts = sum(one in added for one in chosen), len(chosen), len({*strong} & {*chosen})
            rows.append((kind, *counts, len(strong)))
            parts = ", ".join(dict.fromkeys(model.structure_["part"]))
            print(name, *rows[-1], f"{time.process_time() - start:.1f} s:", parts, flush=True)
    table = pd.DataFrame(rows, columns=["kind", "planted", "selected", "strong found", "strong"])
    table = table.groupby("kind").sum()
    table.loc["all"] = table.sum()
    print(table.assign(share=(table["planted"] / table["selected"]).round(3)))


def nulls(options: argparse.Namespace) -> None:
    """Linear, Normal and independent tables, with five effects of about four standard errors."""
    DropoutRegressor().fit(np.eye(9), np.arange(9))
    for n_rows, width in [(100, 10), (300, 10), (2000, 30), (200, 500)]:
        rows = []
        for seed in range(options.runs):
            rng = np.random.default_rng(seed)
            X, true = curves.correlated(rng, n_rows, width), np.arange(0, 10, 2)
            y = X[:, true] @ np.linspace(3, 7, 5) / n_rows**0.5 + rng.normal(size=n_rows)
            for plain in (False, True):
                start, model = time.process_time(), build("", y, plain)
                seconds, chosen = model.fit(X, y) and time.process_time() - start, model.select(0.1)
                rows.append(
                    (plain, len(model.structure_) > 0, np.isin(true, chosen).mean(), seconds)
                )
        table = pd.DataFrame(rows, columns=["plain", "added", "power", "seconds"])
        auto, plain = table.groupby("plain").mean().itertuples()
        print(
            f"{n_rows} x {width}: a part added in {auto.added:.0%}; power {auto.power:.3f} "
            f"against {plain.power:.3f}; time {auto.seconds / plain.seconds:.2f} of plain",
            flush=True,
        )


def main() -> None:
    parts = {part.__name__: part for part in (planted, nulls)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--plain", action="store_true", help="a linear model of independent rows")
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[options.part](options)


if __name__ == "__main__":
    main()
