"""The effects of treatments, beside DoubleML with random forests.

python -m benchmarks.treatment ihdp DATA      # and jobs DATA
python -m benchmarks.treatment coverage [--runs N] [--cases NAME ...]
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout import DropoutRegressor, treatment_effect


def ours(X: pd.DataFrame, y: Any, among: str) -> list[float]:
    return treatment_effect(X, y, "treated", among=among).iloc[0, :3].tolist()


def doubleml(X: pd.DataFrame, y: Any, among: str) -> list[float]:
    from doubleml import DoubleMLData, DoubleMLIRM
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    np.random.seed(0)  # noqa: NPY002  (It draws its folds from there.)
    forest = {"n_estimators": 200, "min_samples_leaf": 5, "random_state": 0}
    learners = RandomForestRegressor(**forest), RandomForestClassifier(**forest)
    data = DoubleMLData(X.assign(outcome=y), "outcome", "treated")
    model = DoubleMLIRM(data, *learners, score="ATE" if among == "all" else "ATTE").fit()
    return [model.coef[0], *model.confint().iloc[0]]


def compared(X: pd.DataFrame, y: Any, among: str, truth: float, peers: bool) -> pd.DataFrame:
    rows = {}
    for method in (ours, doubleml)[: 1 + peers]:
        start, (effect, lower, upper) = time.process_time(), method(X, y, among)
        rows[method.__name__] = {
            "effect": effect,
            "error": abs(effect - truth),
            "covers": 1.0 * (lower < truth < upper),
            "width": upper - lower,
            "seconds": time.process_time() - start,
        }
    return pd.DataFrame(rows).T


def ihdp(options: argparse.Namespace) -> None:
    table, found = pd.read_csv(options.data / "treatment/ihdp.csv.gz"), {}
    for number, own in table.groupby("replicate"):
        X = own.filter(regex=r"^x\d").assign(treated=own["treatment"])
        truth = (own["mu1"] - own["mu0"]).mean()
        found[number] = compared(X, own["y_factual"], "all", truth, not options.alone)
    print(both := pd.concat(found).round(3), both.groupby(level=1).mean().round(3), sep="\n")


def jobs(options: argparse.Namespace) -> None:
    """The trial's treated, beside a survey's controls. The trial found 1,794."""
    table = pd.read_csv(options.data / "treatment/jobs.csv.gz").rename(columns={"treat": "treated"})
    table = table[(table["sample"] == "cps") | (table["treated"] == 1)]
    X = table.drop(columns=["sample", "re78"])
    print(compared(X, table["re78"], "treated", 1794, not options.alone).round(1))


def simulated(case: str, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """The effect is 0.5."""
    X = pd.DataFrame(rng.normal(size=(500, 50 if case == "confounders" else 10))).add_prefix("x")
    noise, total = rng.normal(size=500), X.iloc[:, :25].sum(axis=1)
    if case == "confounders":
        treated, y = 0.4 * total + rng.logistic(size=500) > 0, 0.05 * total + noise
    elif case == "noisy arm":
        treated = rng.random(500) < 0.15
        y = X["x0"] + noise * (1 + 1.5 * treated)
    else:
        school = rng.integers(30, size=500)
        X["school"], treated = [f"s{one}" for one in school], (rng.random(30) < 0.5)[school]
        y = X["x0"] + 0.6 * rng.normal(size=30)[school] + noise
    return X.assign(treated=1.0 * treated), np.asarray(y + 0.5 * treated)


def coverage(options: argparse.Namespace) -> None:
    for case in options.cases:
        rows = []
        for seed in range(options.runs):
            X, y = simulated(case, np.random.default_rng(seed))
            kept = DropoutRegressor(always_keep=["treated"]).fit(X, y).summary(0.9).loc["treated"]
            robust = treatment_effect(X, y, "treated", level=0.9).iloc[0]
            for name, own in {"always_keep": kept, "treatment_effect": robust}.items():
                effect, lower, upper = own[["effect", "lower", "upper"]]
                rows.append((name, lower < 0.5 < upper, effect - 0.5, upper - lower))
        table = pd.DataFrame(rows, columns=[case, "covers", "bias", "width"])
        print(table.groupby(case).mean().round(3), flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (ihdp, jobs, coverage)}
    cases = ["confounders", "noisy arm", "whole schools"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--alone", action="store_true", help="without DoubleML")
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[options.part](options)


if __name__ == "__main__":
    main()
