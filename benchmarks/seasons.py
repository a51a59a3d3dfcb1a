"""The command's forecasts of seasonal series, beside seasonal naive, airline SARIMA and ETS.

    python -m benchmarks.seasons DATA [development held_back conditions]

DATA holds series/seasonal.csv.gz. Times are CPU seconds.
"""

import argparse
import itertools
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from click.testing import CliRunner
from joblib import Memory
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.statespace.sarimax import SARIMAX
from statsmodels.tsa.statespace.varmax import VARMAX

from benchmarks.var import simulate, sparse_system
from pyro_dropout import DropoutVAR
from pyro_dropout._cli import main as command

#: The forecast, and the lower and upper ends of its 90% band: (3, steps).
Bands = np.ndarray


def seasonal_naive(past: np.ndarray, period: int, steps: int) -> Bands:
    spread = np.sqrt(np.mean((past[period:] - past[:-period]) ** 2))
    width = 1.645 * spread * np.sqrt(1 + np.arange(steps) // period)
    return np.resize(past[-period:], steps) + np.outer([0, -1, 1], width)


def sarima(past: np.ndarray, period: int, steps: int) -> Bands:
    model = SARIMAX(past, order=(0, 1, 1), seasonal_order=(0, 1, 1, period))
    ahead = model.fit(disp=False).get_forecast(steps)
    return np.vstack([ahead.predicted_mean, ahead.conf_int(alpha=0.1).T])


def log_sarima(past: np.ndarray, period: int, steps: int) -> Bands:
    if past.min() <= 0:
        return sarima(past, period, steps)
    return np.exp(sarima(np.log(past), period, steps))


def ets(past: np.ndarray, period: int, steps: int) -> Bands:
    """The best by AICc of no, a straight or a damped trend, and no, an added or a scaled season."""
    trends = [(None, False), ("add", False), ("add", True)]
    seasons = [("add", None), ("add", "add"), *[("mul", "mul")] * int(past.min() > 0)]
    fits = [
        ETSModel(pd.Series(past), error, trend, damped, season, period).fit(disp=False)
        for (trend, damped), (error, season) in itertools.product(trends, seasons)
    ]
    best = min(fits, key=lambda fit: fit.aicc)
    ahead = best.get_prediction(len(past), len(past) + steps - 1, rng=np.random.default_rng(0))
    return ahead.summary_frame(alpha=0.1)[["mean", "pi_lower", "pi_upper"]].to_numpy().T


def ours(past: np.ndarray, period: int, steps: int) -> Bands:
    """Run the command, with its defaults, on a dated file."""
    dates = pd.period_range("1990-01", periods=len(past), freq={12: "M", 4: "Q"}[period])
    with tempfile.TemporaryDirectory() as folder:
        data, out = f"{folder}/data.csv", f"{folder}/out.csv"
        pd.DataFrame({"y": past}, dates.rename("date")).to_csv(data)
        arguments = ["forecast", data, f"--steps={steps}", f"--out={out}"]
        result = CliRunner().invoke(command, arguments, catch_exceptions=False)
        if result.exit_code:
            raise RuntimeError(result.output)
        return pd.read_csv(out)[["forecast", "lower", "upper"]].to_numpy().T


def timed(method: str, past: np.ndarray, period: int, steps: int) -> tuple[Bands, float]:
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return globals()[method](past, period, steps), time.process_time() - start


def cases(folder: Path, half: int) -> Iterator[tuple[str, int, np.ndarray, np.ndarray]]:
    """Yield every second series: its name, period, past and future."""
    groups = pd.read_csv(folder / "seasonal.csv.gz").groupby("series", sort=False)
    for name, rows in list(groups)[half::2]:
        values, held = rows["value"].to_numpy(float), rows["is_test"].to_numpy(bool)
        yield str(name), int(rows["period"].iloc[0]), values[~held], values[held]


def scores(bands: Bands, past: np.ndarray, future: np.ndarray, period: int) -> dict[str, float]:
    """The mean absolute error is scaled by that of the seasonal naive forecast of the past."""
    return {
        "scaled_error": np.abs(bands[0] - future).mean()
        / np.abs(past[period:] - past[:-period]).mean(),
        "cover": ((bands[1] <= future) & (future <= bands[2])).mean(),
    }


def accuracy(folder: Path, half: int, peer: Callable[..., Any]) -> pd.DataFrame:
    rows = []
    ours(np.arange(40.0) % 4, 4, 1)  # The first call imports what the command loads late.
    for _, period, past, future in cases(folder, half):
        for method in ("ours", "seasonal_naive", "sarima", "log_sarima", "ets"):
            bands, seconds = (timed if method == "ours" else peer)(
                method, past, period, len(future)
            )
            score = scores(bands, past, future, period)
            rows.append({"method": method, "period": period, **score, "seconds": seconds})
    table = pd.DataFrame(rows)
    by_method = table.groupby("method", sort=False)
    return (
        by_method[["scaled_error", "cover", "seconds"]]
        .mean()
        .assign(most_seconds=by_method["seconds"].max())
        .join(table.pivot_table("scaled_error", "method", "period").add_prefix("error_at_"))
    )


def conditions(systems: int = 20, count: int = 20_000) -> pd.DataFrame:
    """Conditional forecasts against statsmodels' Kalman smoother, in Monte Carlo errors.

    Least squares has no doubt about its coefficients, so both sides know the same ones. Paths come
    in opposite pairs, which makes their mean exact.
    """
    rows = []
    for seed in range(systems):
        rng = np.random.default_rng(seed)
        past = simulate(sparse_system(4, rng), 200, rng)
        given = np.where(rng.random((8, 4)) < 0.25, 2 * rng.normal(size=(8, 4)), np.nan)
        var = DropoutVAR(2, occam=False, prior_keep=1).fit(past)
        paths = var.forecast(8, given=dict(enumerate(given.T)), num_samples=count).paths
        root = np.linalg.cholesky(var.sigma_u_)[np.tril_indices(4)]
        model = VARMAX(np.vstack([past, given]), order=(2, 0))
        kalman = model.smooth(
            np.r_[var.intercept_, np.hstack(var.coefs_).ravel(), root], cov_type="none"
        )
        free = np.isnan(given)
        mean = kalman.smoothed_state[:4, -8:].T[free]
        spread = kalman.smoothed_state_cov[:4, :4, -8:].diagonal()[free] ** 0.5
        rows.append(
            pd.DataFrame(
                {
                    "mean_gap_in_millionths": 1e6 * (paths.mean(0)[free] - mean) / spread,
                    "spread_gap_in_errors": (paths.std(0)[free] / spread - 1) * count**0.5,
                }
            )
        )
    gaps = pd.concat(rows)
    return pd.DataFrame(
        {"cells": gaps.count(), "rms": (gaps**2).mean() ** 0.5, "most": gaps.abs().max()}
    )


def main() -> None:
    parts = ["development", "held_back", "conditions"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the other methods' fits")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    peer = Memory(arguments.cache, verbose=0).cache(timed)
    for name in arguments.parts or parts:
        folder = arguments.data / "series"
        table = conditions() if name == "conditions" else accuracy(folder, parts.index(name), peer)
        print(name, table.round(3).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
