"""DropoutVAR with its defaults, beside least squares, univariate AR, and tuned ridge and lasso.

    python -m benchmarks.var DATA [sparse quarterly monthly lorenz dream3 netsim]

DATA holds the folder series/. Times are CPU seconds.
"""

import argparse
import resource
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.metrics import roc_auc_score
from statsmodels.tsa.api import VAR

from benchmarks import var_peers as peers
from pyro_dropout import DropoutVAR

Rows = Iterator[dict[str, Any]]
Peer = Callable[[str, Sequence[np.ndarray], int], tuple[peers.Linear, float]]
SELECTORS = ("least_squares", "ridge", "lasso")

#: Output, spending, jobs, prices, rates, money and the dollar: a usual medium-sized VAR.
MACRO = [
    *("GDPC1", "PCECC96", "GPDIC1", "GCEC1", "INDPRO", "CUMFNS", "PAYEMS", "UNRATE", "HOANBS"),
    *("HOUST", "GDPCTPI", "CPIAUCSL", "PPIACO", "CES0600000008", "FEDFUNDS", "GS10", "M2REAL"),
    *("BUSLOANSx", "OILPRICEx", "EXUSUKx"),
]


def timed_peer(name: str, runs: Sequence[np.ndarray], lags: int) -> tuple[peers.Linear, float]:
    start = time.process_time()
    return getattr(peers, name)(runs, lags), time.process_time() - start


def timed_fit(series: Any, lags: int | str = "auto", **options: Any) -> tuple[DropoutVAR, float]:
    start = time.process_time()
    return DropoutVAR(lags, progress=False, **options).fit(series), time.process_time() - start


def auroc(truth: np.ndarray, score: np.ndarray) -> float:
    between = ~np.eye(len(truth), dtype=bool)
    return roc_auc_score(truth[between], score[between])


def graph_scores(
    runs: list[np.ndarray],
    truth: np.ndarray,
    lags: int,
    peer: Peer,
    names: Sequence[str],
) -> tuple[DropoutVAR, dict[str, float]]:
    var, seconds = timed_fit(runs, lags)
    others = {name: auroc(truth, peer(name, runs, lags)[0].strength) for name in names}
    return var, {"auroc": auroc(truth, var.edge_prob_), **others, "seconds": seconds}


def false_share(var: DropoutVAR, truth: np.ndarray) -> float:
    edges = var.select(0.1)
    return float((truth[edges["target"], edges["source"]] == 0).sum() / max(len(edges), 1))


def sparse_system(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return a stable VAR(2) in which each series has its own past and two other sources."""
    while True:
        coefs = np.zeros((2, size, size))
        np.fill_diagonal(coefs[0], rng.uniform(0.2, 0.6, size))
        for i in range(size):
            for j in rng.choice(np.delete(np.arange(size), i), 2, replace=False):
                coefs[rng.integers(2), i, j] = rng.choice([-1, 1]) * rng.uniform(0.2, 0.4)
        companion = np.vstack([np.hstack(coefs), np.eye(size, 2 * size)])
        if np.abs(np.linalg.eigvals(companion)).max() < 0.95:
            return coefs


def simulate(coefs: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    place = np.arange(coefs.shape[-1])
    shocks = 0.5 ** np.abs(place - place[:, None])
    values = rng.multivariate_normal(0 * place, shocks, length + 100)
    for t in range(2, len(values)):
        values[t] += coefs[0] @ values[t - 1] + coefs[1] @ values[t - 2]
    return values[100:]


def sparse(folder: Path, peer: Peer) -> Rows:
    """Six lags are offered where two are true. statsmodels' bands use the order that AIC picks."""
    lags, horizons = 6, (1, 6, 12)
    known = lags + 1  # A difference uses up a row.
    for size, length in ((8, 300), (15, 300), (30, 300), (8, 100)):
        scores = []
        for seed in range(100, 100 + 160 // size):
            rng = np.random.default_rng([seed, size])
            coefs = sparse_system(size, rng)
            series, truth = simulate(coefs, length, rng), (coefs != 0).any(0)
            var, score = graph_scores([series], truth, lags, peer, SELECTORS)
            classic = VAR(series).fit(max(VAR(series).select_order(lags).aic, 1))
            ours, theirs = [], []
            for _ in range(10):
                past, future = np.split(simulate(coefs, known + 12, rng), [known])
                lower, upper = var.forecast(12, past, num_samples=1000).interval(0.9)
                ours.append((lower <= future) & (future <= upper))
                _, lower, upper = classic.forecast_interval(past[-classic.k_ar :], 12, 0.1)
                theirs.append((lower <= future) & (future <= upper))
            for name, inside in (("cover", ours), ("statsmodels_cover", theirs)):
                score |= {f"{name}_{h}": np.mean(inside, (0, 2))[h - 1] for h in horizons}
            score["false_share"] = false_share(var, truth)
            score["lags_right"] = list(np.flatnonzero(var.lag_prob_ > 0.5)) == [0, 1]
            scores.append(score)
        yield {
            "series": size,
            "rows": length,
            "systems": len(scores),
            **pd.DataFrame(scores).mean(),
        }


def relative_errors(errors: dict[str, list[np.ndarray]]) -> dict[str, float]:
    """Each series' mean squared error over the univariate AR's, averaged over the series."""
    squares = {name: np.square(np.vstack(parts)).mean(0) for name, parts in errors.items()}
    reference = squares.pop("univariate")
    return {name: (value / reference).mean() for name, value in squares.items()}


def quarterly(folder: Path, peer: Peer) -> Rows:
    """One-step forecasts of 1996 to 2019. Every method is refitted every two years."""
    table, lags = pd.read_csv(folder / "fred_qd_stationary.csv.gz", index_col="date"), 4
    sets = {"macro": MACRO}
    for seed in range(100, 103):
        sets[f"random_{seed}"] = np.random.default_rng(seed).choice(table.columns, 20, False)
    for name, columns in sets.items():
        dated, values = table[columns], table[columns].to_numpy()
        errors: dict[str, list[np.ndarray]] = {m: [] for m in ("ours", "univariate", *SELECTORS)}
        inside = []
        for split in range(144, len(values), 8):
            x, y = peers.rows([values[split - lags : split + 8]], lags)
            for method in ("univariate", *SELECTORS):
                errors[method].append(peer(method, [values[:split]], lags)[0].predict(x) - y)
            var = timed_fit(dated[:split])[0]
            for row in range(split, split + 8):
                forecast = var.forecast(1, dated[:row], num_samples=1000)
                lower, upper = map(np.asarray, forecast.interval(0.9))
                errors["ours"].append(forecast.mean.to_numpy() - values[row])
                inside.append((lower <= values[row]) & (values[row] <= upper))
        yield {"set": name, **relative_errors(errors), "cover": np.mean(inside)}


def monthly(folder: Path, peer: Peer) -> Rows:
    """One fit on 1960 to 2014, and one-step forecasts of the next five years. Run it alone."""
    dated = pd.read_csv(folder / "fred_md_stationary.csv.gz", index_col="date")
    values = dated.to_numpy()
    lags, split = 12, len(values) - 60
    var, seconds = timed_fit(dated[:split])
    start = time.process_time()
    lower, upper = map(np.asarray, var.forecast(12).interval(0.9))
    future = values[split : split + 12]
    yield {
        "fit_seconds": seconds,
        "forecast_seconds": time.process_time() - start,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "cover_next_year": ((lower <= future) & (future <= upper)).mean(),
        "converged": var.converged_,
        "lags": len(var.coefs_),
        "selected": len(var.select(0.1)),
        "unstable_share": var.unstable_share_,
    }
    x, y = peers.rows([values[split - lags :]], lags)
    ours = [var.forecast(1, dated[:row]).mean for row in range(split, len(values))]
    errors, times = {"ours": [np.vstack(ours) - y]}, {}
    for method in ("univariate", "ridge"):
        fitted, times[f"{method}_seconds"] = peer(method, [values[:split]], lags)
        errors[method] = [fitted.predict(x) - y]
    yield {**relative_errors(errors), **times}
    fitted, seconds = peer("sampled_lasso", [values[:split]], lags)
    errors["lasso"] = [fitted.predict(x) - y]
    errors = {name: [parts[0][:, :: peers.STRIDE]] for name, parts in errors.items()}
    count = errors["lasso"][0].shape[1]
    yield {"equations": count, **relative_errors(errors), "lasso_seconds_each": seconds / count}


def lorenz(folder: Path, peer: Peer) -> Rows:
    data = np.load(folder / "lorenz96_f10.npz")
    truth = data["adjacency"]
    for number, run in enumerate(data["X"].astype(float)):
        linear = graph_scores([run], truth, 4, peer, SELECTORS[:1])[1]
        var, seconds = timed_fit(run, 4, hidden_layer_sizes=(16,))
        yield {
            "run": number,
            "network": auroc(truth, var.edge_prob_),
            "false_share": false_share(var, truth),
            "seconds": seconds,
            "linear": linear["auroc"],
            "least_squares": linear["least_squares"],
        }


def dream3(folder: Path, peer: Peer) -> Rows:
    """Two lags, as published. "within_source" ranks only the targets of each true source."""
    for name in ("ecoli1", "ecoli2", "yeast1", "yeast2", "yeast3"):
        data = np.load(folder / f"dream3_{name}.npz")
        truth = data["adjacency"]
        var, score = graph_scores(list(data["X"].astype(float)), truth, 2, peer, SELECTORS)
        columns = [
            (np.delete(truth[:, j], j), np.delete(var.edge_prob_[:, j], j)) for j in range(100)
        ]
        within = np.mean([roc_auc_score(*pair) for pair in columns if pair[0].any()])
        yield {"set": name, **score, "within_source": within, "false": false_share(var, truth)}


def netsim(folder: Path, peer: Peer) -> Rows:
    """Each run is fitted alone. The published figures are for the first five."""
    data = np.load(folder / "netsim_sim3.npz")
    scores = pd.DataFrame(
        graph_scores([run], data["adjacency"], 4, peer, SELECTORS)[1]
        for run in data["X"].astype(float)
    )
    yield {"runs": 5, **scores[:5].mean()}
    yield {"runs": len(scores), **scores.mean(), "se": scores["auroc"].sem()}


def main() -> None:
    every = monthly, sparse, quarterly, lorenz, dream3, netsim
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the other methods' fits")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore", UserWarning)
    peer = Memory(arguments.cache, verbose=0).cache(timed_peer)
    for name in arguments.parts or parts:
        for row in parts[name](arguments.data / "series", peer):
            cells = (f"{k}={v:.3f}" if isinstance(v, float) else f"{k}={v}" for k, v in row.items())
            print(name, *cells, flush=True)


if __name__ == "__main__":
    main()
