"""Curves and interactions, beside EBM, gradient boosting and a plain linear model.

    python -m benchmarks.curves tables DATA [--sets NAME ...] [--methods NAME ...] [--cache FILE]
    python -m benchmarks.curves nulls | shapes | friedman [--runs N]

On the tables every method gets the same folds: three for a table of under 3,000 rows, and else the
first of four. beijing_pm25 is split by time. The loss is log-loss or squared error. The peers have
their defaults, on one core, except that EBM has 4 bags for its 14 and boosting stops early.
"linear" and "interactions" take the rows as independent, with one noise.
"""

import argparse
import json
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

from pyro_dropout import DropoutClassifier, DropoutRegressor

METHODS = ("default", "linear", "interactions", "ebm", "boosting")
PLAIN: dict[str, Any] = {"effects": "linear", "random_effects": None, "drift": None}
TARGETS = {
    "abalone": "rings",
    "adult": "income",
    "beijing_pm25": "pm25",
    "bike_2012": "count",
    "california": "median_house_value",
}


def read(folder: Path) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    for name, target in TARGETS.items():
        X = pd.read_csv(folder / "curves" / f"{name}.csv.gz")
        y = X.pop(target).to_numpy()
        yield name, X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category")), y
    for path in sorted((folder / "uci").glob("*.npz")):
        data = np.load(path, allow_pickle=False)
        yield path.stem, pd.DataFrame(data["X"]).add_prefix("x"), data["y"].ravel()


def folds(name: str, n_rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
    if name == "beijing_pm25":
        return [tuple(np.split(np.arange(n_rows), [3 * n_rows // 4]))]
    splits = list(
        KFold(3 if n_rows < 3000 else 4, shuffle=True, random_state=0).split(range(n_rows))
    )
    return splits if n_rows < 3000 else splits[:1]


def build(method: str, classifies: bool) -> Any:
    kind = "Classifier" if classifies else "Regressor"
    if method == "ebm":
        from interpret import glassbox

        return getattr(glassbox, f"ExplainableBoosting{kind}")(outer_bags=4, n_jobs=1)
    if method == "boosting":
        options = {"early_stopping": True, "max_iter": 2000, "random_state": 0}
        return getattr(ensemble, f"HistGradientBoosting{kind}")(**options)
    settings: dict[str, Any] = {} if method == "default" else {**PLAIN, "effects": method}
    if classifies:
        return DropoutClassifier(**settings)
    return DropoutRegressor(**settings, noise="constant" if settings else "auto")


def evaluate(method: str, name: str, X: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    classifies, rows, held = len(np.unique(y)) == 2, [], []
    for train, test in folds(name, len(y)):
        model, start = build(method, classifies), time.process_time()
        model.fit(X.iloc[train], y[train])
        row = {"seconds": time.process_time() - start}
        if classifies:
            row["loss"] = log_loss(y[test], model.predict_proba(X.iloc[test]))
        else:
            row["loss"] = np.mean((model.predict(X.iloc[test]) - y[test]) ** 2)
        if hasattr(model, "predict_interval"):
            lower, upper = model.predict_interval(X.iloc[test], 0.9)
            held.append([model.predict(X.iloc[test]), (lower <= y[test]) & (y[test] <= upper)])
        rows.append(row)
    found = pd.DataFrame(rows).mean().to_dict()
    if held:
        mean, inside = np.hstack(held)
        fifths = np.array_split(inside[mean.argsort()], 5)
        found |= {
            "90%": inside.mean(),
            "lowest fifth": fifths[0].mean(),
            "highest": fifths[-1].mean(),
        }
    return found


def tables(options: argparse.Namespace) -> None:
    cache, rows = options.cache, {}
    build("default", False).fit(*bent(300, 4))  # So that no time includes compiling.
    known = json.loads(cache.read_text()) if cache and cache.exists() else {}
    for name, X, y in read(options.data):
        if options.sets and name not in options.sets:
            continue
        row = rows[name] = known.get(name, {}).copy()
        for method in options.methods:
            row[method] = row.get(method) or evaluate(method, name, X, y)
            if cache and method in ("ebm", "boosting") and method not in known.get(name, {}):
                known.setdefault(name, {})[method] = row[method]
                cache.write_text(json.dumps(known))
        for method, found in row.items():
            print(name, method, *(f"{key} {own:.4g};" for key, own in found.items()), flush=True)
    for key in ("loss", "seconds") * ("default" in options.methods):
        own = pd.DataFrame({name: {m: row[m][key] for m in row} for name, row in rows.items()}).T
        ratios = own.drop(columns="default").rdiv(own["default"], axis=0)
        means = np.exp(np.log(ratios).mean()).round(3).to_dict()
        print(f"Our {key} over theirs:\n{ratios.round(3)}\nGeometric means: {means}")


def correlated(rng: np.random.Generator, n_rows: int, size: int = 30) -> np.ndarray:
    """Normal columns whose correlation is 0.6 to the power of their distance."""
    corr = 0.6 ** abs(np.subtract.outer(range(size), range(size)))
    return rng.normal(size=(n_rows, size)) @ np.linalg.cholesky(corr).T


def claims(model: DropoutRegressor) -> bool:
    bends = np.any(model.summary().get("curve_prob", 0) > 0.5)
    return bool(bends or (model.interactions()["probability"] > 0.5).any())


def nulls(options: argparse.Namespace) -> None:
    for name, n_rows, count, size in [
        ("5 lines", 600, 5, 0.5),
        ("5 lines, little noise", 200, 5, 5.0),
        ("30 small lines", 200, 30, 0.15),
        ("pure noise", 600, 0, 0.0),
    ]:
        rows = []
        for seed in range(options.runs):
            rng = np.random.default_rng(seed)
            X, weights = correlated(rng, n_rows + 5000), np.zeros(30)
            weights[rng.permutation(30)[:count]] = size * rng.choice([-1, 1], count)
            y = X @ weights + rng.normal(size=len(X))
            fits = [build(m, False).fit(X[:n_rows], y[:n_rows]) for m in METHODS[:2]]
            losses = [np.mean((fit.predict(X[n_rows:]) - y[n_rows:]) ** 2) for fit in fits]
            rows.append((losses[0] / losses[1], claims(fits[0])))
        ratio, claimed = np.mean(rows, axis=0)
        print(f"{name}: loss {ratio:.3f} of the linear fit's; a claim in {claimed:.0%}", flush=True)


SHAPES = {
    2: lambda x: 0.4 * x**2,
    9: lambda x: 0.8 * np.sin(2 * x),
    15: lambda x: 1.0 * (x > 0.3),
}


def shapes(options: argparse.Namespace) -> None:
    """A square, a sine, a step and a pure product, with the curves' bands and the intervals."""
    truth, rows = {*SHAPES, 21, 27}, []
    for seed in range(options.runs):
        rng = np.random.default_rng(seed)
        X = correlated(rng, 2600)
        y = sum(shape(X[:, j]) for j, shape in SHAPES.items()) + 0.5 * X[:, 21] * X[:, 27]
        y = y + rng.normal(size=len(X))
        model = build("default", False).fit(X[:600], y[:600])
        chosen, pairs = set(model.select(fdr=0.1)), model.interactions()
        pairs = set(pairs[pairs["probability"] > 0.5][["first", "second"]].itertuples(index=False))
        lower, upper = model.predict_interval(X[600:], 0.9)
        row = {
            "inputs found": len(chosen & truth) / len(truth),
            "FDR": len(chosen - truth) / max(len(chosen), 1),
            "pair found": (21, 27) in pairs,
            "false pairs": len(pairs - {(21, 27)}),
            "90% intervals": np.mean((lower <= y[600:]) & (y[600:] <= upper)),
        }
        for name, (j, shape) in zip(("square", "sine", "step"), SHAPES.items(), strict=True):
            curve = model.effect_curve(j)
            true = shape(curve["value"]) - shape(X[:600, j]).mean()
            row[f"95% band, {name}"] = true.between(curve["lower"], curve["upper"]).mean()
        rows.append(row)
    print(pd.DataFrame(rows).mean().round(3).to_string())


def friedman(options: argparse.Namespace) -> None:
    for seed in range(options.runs):
        X, y = make_friedman1(6000, 100, noise=1.0, random_state=seed)
        model = build("default", False).fit(X[:1000], y[:1000])
        pairs = model.interactions().query("probability > 0.5")[["first", "second"]]
        rmse = np.mean((model.predict(X[1000:]) - y[1000:]) ** 2) ** 0.5
        print(model.select(fdr=0.1), pairs.to_numpy().tolist(), f"RMSE {rmse:.3f}", flush=True)


def bent(n_rows: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Half of the columns bend, and those are also in pairs."""
    rates = (rng := np.random.default_rng(0)).uniform(0.5, 2.5, width // 2)
    X = correlated(rng, n_rows, width)
    curved, half = X[:, ::2], width // 4
    y = np.sin(curved * rates).sum(1) + rng.normal(size=n_rows)
    return X, y + 0.5 * (curved[:, :half] * np.tanh(curved[:, -half:])).sum(1)


def main() -> None:
    parts = {part.__name__: part for part in (tables, nulls, shapes, friedman)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps the peers' results")
    parser.add_argument("--runs", type=int, default=10)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[options.part](options)


if __name__ == "__main__":
    main()
