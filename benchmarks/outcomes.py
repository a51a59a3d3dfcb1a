"""Clusters, censored times, order and bounded amounts, beside statsmodels and scikit-survival.

    python -m benchmarks.outcomes survival | ordinal | clusters | agreement | bounded DATA
    python -m benchmarks.outcomes selection | alarms | levels [--runs N]

Every method gets the same five folds. Those for clusters hold whole clusters out.
"""

import argparse
import resource
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold
from statsmodels.miscmodels.ordinal_model import OrderedModel

from benchmarks.curves import PLAIN, correlated
from pyro_dropout import DropoutClassifier, DropoutRegressor, DropoutSurvival

FOLDS: dict[str, Any] = {"n_splits": 5, "shuffle": True, "random_state": 0}

#: The target, the clusters and the likelihood.
CLUSTERED = {
    "parkinsons": ("total_UPDRS", "subject", "normal"),
    "aids_cd4": ("CD4", "patient", "normal"),
    "owls": ("SiblingNegotiation", "Nest", "negative_binomial"),
    "salamanders": ("count", "site", "negative_binomial"),
}


def tables(folder: Path, sets: list[str] | None = None) -> Iterator[tuple[str, pd.DataFrame]]:
    for path in sorted(folder.iterdir()):
        if sets and path.name.split(".")[0] not in sets:
            continue
        if path.suffix == ".npz":
            data = np.load(path)
            table = pd.DataFrame(data["X"].astype(float)).add_prefix("x")
            yield path.stem, table.join(pd.DataFrame({key: data[key] for key in ("time", "event")}))
        else:
            yield path.name.split(".")[0], pd.read_csv(path)


def numbers(X: pd.DataFrame, train: Any = slice(None)) -> pd.DataFrame:
    """What the peers take: indicators, gaps filled and flagged, and columns standardised."""
    flags = X.isna().loc[:, X.isna().any()].add_suffix(" is missing")
    X = pd.get_dummies(X, drop_first=True).join(flags).astype(float)
    X = X.fillna(X.iloc[train].median()).loc[:, X.iloc[train].std() > 0]
    return (X - X.iloc[train].mean()) / X.iloc[train].std()


def fit_cox(method: str, X: np.ndarray, y: np.ndarray) -> Any:
    """Choose the penalty by the concordance on five inner folds, and refit."""
    from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis
    from sksurv.metrics import concordance_index_censored

    def path(rows: Any, alphas: Any, **options: Any) -> Any:
        if method == "coxnet":
            model = CoxnetSurvivalAnalysis(l1_ratio=0.9, alphas=alphas, **options)
            return model.fit(X[rows], y[rows])
        return [CoxPHSurvivalAnalysis(alpha).fit(X[rows], y[rows]) for alpha in alphas]

    every = np.arange(len(y))
    alphas = np.logspace(4.5, 0, 10)
    if method == "coxnet":
        alphas = path(
            every, None, n_alphas=30, alpha_min_ratio=0.1 if X.shape[1] > len(y) / 4 else 0.01
        ).alphas_
    scores = np.zeros(len(alphas))
    for train, test in StratifiedKFold(**FOLDS).split(X, y["event"]):
        fits = path(train, alphas)
        for i, alpha in enumerate(alphas):
            risk = fits.predict(X[test], alpha) if method == "coxnet" else fits[i].predict(X[test])
            scores[i] += concordance_index_censored(y["event"][test], y["time"][test], risk)[0]
    best = scores.argmax()
    if method == "coxnet":
        return path(every, alphas[: best + 1], fit_baseline_model=True)
    return path(every, alphas[[best]])[0]


def survival(options: argparse.Namespace) -> None:
    """Ridge Cox gets the principal components of a wide table, which changes no prediction."""
    from sksurv.metrics import concordance_index_censored, integrated_brier_score
    from sksurv.util import Surv

    rows = []
    DropoutSurvival().fit(np.eye(20), np.c_[np.arange(1, 21), np.ones(20)])  # It may compile.
    for name, X in tables(options.data / "survival", options.sets):
        if "time" not in X:  # Rows with a start and a stop.
            continue
        y = Surv.from_arrays(X.pop("event"), X.pop("time"))
        grid = np.unique(np.quantile(y["time"], np.linspace(0.1, 0.8, 20)))
        for train, test in StratifiedKFold(**FOLDS).split(X, y["event"]):
            times = grid[(y["time"][test].min() <= grid) & (grid < y["time"][test].max())]
            plain = numbers(X, train).to_numpy().clip(-20, 20)  # A lone flag overflows Coxnet.
            for method in options.methods or ("ours", "coxnet", "ridge"):
                start, x = time.process_time(), plain
                if method == "ours":
                    model = DropoutSurvival().fit(X.iloc[train], y[train])
                    seconds, new = time.process_time() - start, X.iloc[test]
                    alive = model.predict_survival(new, times)
                else:
                    if method == "ridge" and x.shape[1] > len(train):
                        x = x @ np.linalg.svd(x[train], False)[2][:-1].T
                    model = fit_cox(method, x[train], y[train])
                    seconds, new = time.process_time() - start, x[test]
                    alive = np.array(
                        [curve(times) for curve in model.predict_survival_function(new)]
                    )
                held = y["event"][test], y["time"][test]
                concordance = concordance_index_censored(*held, model.predict(new))[0]
                brier = integrated_brier_score(y, y[test], alive, times)
                rows.append((name, method, concordance, brier, seconds))
        table = pd.DataFrame(rows, columns=["set", "method", "concordance", "Brier", "seconds"])
        print(table[table["set"] == name].groupby(["set", "method"]).mean().round(4), flush=True)
    print(table.drop(columns="set").groupby("method").mean().round(4))


def ordinal(options: argparse.Namespace) -> None:
    losses = {}
    for name, X in tables(options.data / "ordinal", options.sets):
        y, rows = pd.factorize(X.pop(X.columns[-1]), sort=True)[0], []
        for train, test in StratifiedKFold(**FOLDS).split(X, y):
            x = numbers(X, train)
            peer = OrderedModel(y[train], x.iloc[train], distr="logit").fit(method="bfgs", disp=0)
            found = [np.log(np.asarray(peer.predict(x.iloc[test]))[range(len(test)), y[test]])]
            for effects in ("linear", "auto"):
                model = DropoutClassifier(likelihood="ordinal", effects=effects)
                found.append(model.fit(X.iloc[train], y[train]).log_density(X.iloc[test], y[test]))
            rows.append(-np.mean(found, axis=1))
        losses[name] = np.mean(rows, axis=0)
    table = pd.DataFrame(losses, ["OrderedModel", "linear", "default"]).T
    ratios = np.exp(np.log(table.div(table["OrderedModel"], axis=0)).mean())
    print(table.round(4), "\nGeometric means:", ratios.round(4).to_dict())


def clusters(options: argparse.Namespace) -> None:
    for name, X in tables(options.data / "clustered", options.sets):
        target, cluster, likelihood = CLUSTERED[name]
        y, covered = X.pop(target).to_numpy(), []
        for train, test in GroupKFold(**FOLDS).split(X, groups=X[cluster]):
            model = DropoutRegressor(likelihood=likelihood, random_effects=[cluster])
            lower, upper = model.fit(X.iloc[train], y[train]).predict_interval(X.iloc[test])
            covered.extend((lower <= y[test]) & (y[test] <= upper))
        print(f"{name}: 90% intervals cover {np.mean(covered):.1%} in new clusters", flush=True)


def agreement(options: argparse.Namespace) -> None:
    """With everything kept: the largest gap in standard errors, and the ratios of the widths."""

    def show(name: str, model: Any, x: pd.DataFrame, effect: Any, error: Any) -> None:
        ours = model.summary().loc[x.columns]
        gap = abs(ours["effect"].to_numpy() - effect) / error
        widths = (ours["upper"] - ours["lower"]).to_numpy() / 3.92 / error
        print(f"{name}: {gap.max():.3f}; {widths.min():.3f} to {widths.max():.3f}", flush=True)

    for name, X in tables(options.data / "clustered", ["parkinsons", "aids_cd4"]):
        y, cluster = X.pop(CLUSTERED[name][0]), X.pop(CLUSTERED[name][1])
        x = numbers(X)
        x = x.loc[:, ~(np.triu(x.corr().abs(), 1) > 0.999).any(0)]
        own: Any = {**PLAIN, "random_effects": [cluster.name], "noise": "constant"}
        model = DropoutRegressor(**own, always_keep=list(x))
        peer = sm.MixedLM(y, sm.add_constant(x), cluster).fit()
        show(
            name, model.fit(x.join(cluster), y), x, *(v[x.columns] for v in (peer.params, peer.bse))
        )
    for name, X in tables(options.data / "survival", ["whas500", "smart", "support2", "heart"]):
        X = X.rename(columns={"stop": "time"}).drop(columns="id", errors="ignore")
        y = pd.concat([X.pop(own) for own in ("time", "event", "start") if own in X], axis=1)
        x = numbers(X.loc[:, X.notna().all()])
        x = x.loc[:, abs(np.linalg.qr(x)[1].diagonal()) > 1e-6]
        entry = y["start"] + 1e-6 if "start" in y else None  # It takes a start as at risk.
        peer = sm.PHReg(y["time"], x, y["event"], entry=entry, ties="efron").fit()
        show(
            name, DropoutSurvival(**PLAIN, always_keep=list(x)).fit(x, y), x, peer.params, peer.bse
        )
    for name, X in tables(options.data / "ordinal"):
        y, x = X.pop(X.columns[-1]), numbers(X)
        peer = OrderedModel(y, x, distr="logit").fit(method="bfgs", maxiter=500, disp=0)
        model = DropoutClassifier(likelihood="ordinal", **PLAIN, always_keep=list(x)).fit(x, y)
        show(name, model, x, peer.params[x.columns], peer.bse[x.columns])


def bounded(options: argparse.Namespace) -> None:
    """Held-out loss beside a GLM's, the cover of 90% intervals, and their furthest ends."""
    folder = options.data / "bounded"
    medical, pensions = (pd.read_csv(folder / f"{name}.csv.gz") for name in ("medical", "pensions"))
    plans = pensions[["mrate", "age", "sole", "ltotemp"]]
    for kind, X, y, family in [
        (
            "tweedie",
            medical.drop(columns="med"),
            medical["med"],
            sm.families.Tweedie(var_power=1.6),
        ),
        ("beta", plans, pensions["prate"] / 100, sm.families.Binomial()),
        ("binomial", plans, pensions["totpart"] / pensions["totelg"], sm.families.Binomial()),
    ]:
        found, y, trials = np.zeros((4, len(y))), y.to_numpy(), pensions["totelg"].to_numpy()
        for train, test in KFold(**FOLDS).split(X):
            model, x = DropoutRegressor(likelihood=kind), sm.add_constant(numbers(X, train))
            if kind == "binomial":
                model.fit(X.iloc[train], (y * trials).round()[train], trials=trials[train])
                ends = model.predict_interval(X.iloc[test], trials=trials[test]) / trials[test]
            else:
                ends = model.fit(X.iloc[train], y[train]).predict_interval(X.iloc[test])
            peer = sm.GLM(y[train], x.iloc[train], family).fit().predict(x.iloc[test])
            found[:, test] = model.predict(X.iloc[test]), peer, *ends
        ours, theirs = (
            mean_tweedie_deviance(y, own, power=1.6 * (kind == "tweedie")) for own in found[:2]
        )
        lower, upper = found[2:]
        print(
            f"{kind}: loss {ours:.5g} against {theirs:.5g}; intervals cover "
            f"{np.mean((lower <= y) & (y <= upper)):.1%}, "
            f"within {lower.min():.3g} and {upper.max():.3g}",
            flush=True,
        )


def schools(rng: np.random.Generator, count: int, size: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Two true and three noise columns about pupils, and one true and ten noise about schools."""
    school = rng.integers(count, size=count * size)
    X = pd.DataFrame(np.c_[rng.normal(size=(len(school), 5)), rng.normal(size=(count, 11))[school]])
    f = 0.3 * X[0] - 0.3 * X[1] + 0.5 * X[5] + 0.7 * rng.normal(size=count)[school]
    return X.add_prefix("x").assign(school=school), f.to_numpy()


def selection(options: argparse.Namespace) -> None:
    def false_share(model: Any, truth: set[Any]) -> tuple[float, float]:
        chosen = set(model.select(fdr=0.1))
        return len(chosen - truth) / max(len(chosen), 1), len(chosen & truth) / len(truth)

    rows, truth = [], {"x0", "x1", "x5"}
    for seed in range(options.runs):
        rng = np.random.default_rng(seed)
        for count, size in [(160, 20), (20, 30)]:
            X, f = schools(rng, count + 100, size)
            y, old = f + rng.normal(size=len(f)), X["school"] < count
            for kind in ("auto", None):
                model = DropoutRegressor(random_effects=kind).fit(X[old], y[old])
                lower, upper = model.predict_interval(X[~old])
                covered = np.mean((lower <= y[~old]) & (y[~old] <= upper))
                rows.append((f"{count} schools, {kind}", *false_share(model, truth), covered))
        X, f = schools(rng, 60, 20)
        model = DropoutClassifier().fit(X, rng.random(len(f)) < expit(2 * f))
        rows.append(("60 schools, classes", *false_share(model, truth), np.nan))
        X = np.c_[rng.normal(size=(1000, 2)), rng.random((1000, 98)) < 0.02]
        y = np.exp(0.5 * X[:, :2].sum(1) + 1.2 * rng.normal(size=1000))
        for kind in ("lognormal", "normal"):
            model = DropoutRegressor(likelihood=kind).fit(X, y)
            rows.append((f"rare flags, {kind}", *false_share(model, {0, 1}), np.nan))
    names = ["design", "FDR", "found", "90% in new clusters"]
    print(pd.DataFrame(rows, columns=names).groupby("design").mean().round(3).to_string())


def alarms(options: argparse.Namespace) -> None:
    """How often a well-specified table gets a part or a warning, and survival bands hold."""
    counts: dict[str, list[bool]] = {}
    for seed in range(options.runs):
        rng = np.random.default_rng(seed)
        X = correlated(rng, n_rows := int(rng.choice([100, 400, 2000])), 12)
        X[:, :3], X[:, 3:6] = np.exp(X[:, :3]), np.round(X[:, 3:6] * [2, 5, 20])
        f, e = (
            (X - X.mean(0)) / X.std(0) @ (rng.normal(0, 0.6, 12) * (rng.random(12) < 0.4)),
            rng.normal(size=n_rows),
        )
        logits = X[:, 6:] @ rng.normal(size=(6, rng.integers(3, 6)))
        wait, end = rng.exponential(np.exp(-f)) ** 0.7, rng.uniform(0, 3, n_rows)
        for name, model, y in [
            ("normal", DropoutRegressor(), 20 + f + e),
            ("lognormal", DropoutRegressor(likelihood="lognormal"), np.exp(f + e)),
            ("poisson", DropoutRegressor(likelihood="poisson"), rng.poisson(np.exp(f / 2))),
            ("two classes", DropoutClassifier(), f + rng.logistic(size=n_rows) > 1),
            ("classes", DropoutClassifier(), (logits + rng.gumbel(size=logits.shape)).argmax(1)),
            (
                "ordinal",
                DropoutClassifier(likelihood="ordinal"),
                np.digitize(f + rng.logistic(size=n_rows), [-1, 0, 2]),
            ),
            ("survival", DropoutSurvival(), np.c_[np.minimum(wait, end), wait < end]),
        ]:
            parts = set(model.fit(X, y).structure_["part"]) - {"floor"}
            counts.setdefault(name, []).append(bool(parts or model._fit_record.cautions))
        times = np.array([0.25, 0.5, 1, 1.5])
        (lower, upper), alive = (
            model.survival_band(X, times),
            np.exp(-np.exp(f)[:, None] * times ** (1 / 0.7)),
        )
        counts.setdefault("95% survival bands", []).append(
            np.mean((lower <= alive) & (alive <= upper))
        )
    print(pd.DataFrame(counts).mean().round(3).to_string())


def levels(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    X, f = schools(rng, 100_000, 4)
    X["judge"] = rng.integers(200, size=len(f))
    y = f + rng.normal(size=200)[X["judge"]] + rng.normal(size=len(f))
    for kind in (["school"], ["school", "judge"]):
        start = time.process_time()
        model = DropoutRegressor(random_effects=kind).fit(X, y)
        seconds, peak = (
            time.process_time() - start,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        )
        spreads = model.summary()["spread"].dropna().round(3).to_dict()
        print(f"{kind}: {seconds:.0f} s, {peak:.1f} GB; {model.select()}; {spreads}", flush=True)


def main() -> None:
    every = survival, ordinal, clusters, agreement, bounded, selection, alarms, levels
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--methods", nargs="+", choices=["ours", "coxnet", "ridge"])
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[options.part](options)


if __name__ == "__main__":
    main()
