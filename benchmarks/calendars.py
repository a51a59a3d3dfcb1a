"""Forecasts of daily and hourly series with no options, beside statsmodels' ETS and MSTL.

    python -m benchmarks.calendars DATA

DATA holds the bike and Beijing tables in curves/. Times are CPU seconds.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.seasonal import MSTL

from benchmarks.seasons import Bands, ets, scores, seasonal_naive
from pyro_dropout import DropoutVAR

ORIGINS = 8

#: The seasons, the steps ahead and the most rows of the past.
SETTINGS = {"hours": ((24, 168), 48, 8 * 168), "days": ((7, 365), 28, 5 * 365)}


def mstl(past: np.ndarray, periods: tuple[int, ...], steps: int) -> Bands:
    """Each season repeats its last round, and what is left gets the best ETS by AICc."""
    periods = tuple(period for period in periods if 2 * period < len(past))
    seasons = MSTL(past, periods=periods).fit().seasonal.reshape(len(past), -1)
    rest = pd.Series(past - seasons.sum(1))
    trends = [(None, False), ("add", False), ("add", True)]
    fits = [ETSModel(rest, "add", *trend).fit(disp=False) for trend in trends]
    ahead = min(fits, key=lambda fit: fit.aicc).get_prediction(len(past), len(past) + steps - 1)
    bands = ahead.summary_frame(alpha=0.1)[["mean", "pi_lower", "pi_upper"]].to_numpy().T
    return bands + sum(np.resize(seasons[-n:, k], steps) for k, n in enumerate(periods))


def timed(
    method: str, past: pd.Series, periods: tuple[int, ...], steps: int
) -> tuple[Bands, float]:
    """The peers take no gaps, so theirs are interpolated."""
    start, filled = time.process_time(), past.interpolate(limit_direction="both").to_numpy()
    if method == "ours":
        forecast = DropoutVAR().fit(past).forecast(steps)
        bands = np.hstack([forecast.median, *forecast.interval(0.9)]).T
    elif method == "mstl":
        bands = mstl(filled, periods, steps)
    else:
        bands = {"ets": ets, "seasonal_naive": seasonal_naive}[method](filled, periods[0], steps)
    return bands, time.process_time() - start


def tables(folder: Path) -> Iterator[tuple[str, str, pd.DataFrame]]:
    bike = pd.read_csv(folder / "bike_2012.csv.gz")
    hours = 24 * (bike["weekday"].diff().fillna(0) % 7).cumsum() + bike["hour"]
    bike.index = pd.Timestamp("2012") + pd.to_timedelta(hours, "h")
    air = pd.read_csv(folder / "beijing_pm25.csv.gz")
    air.index = pd.to_datetime(air[["year", "month", "day", "hour"]])
    for name, table in [
        ("bike", bike[["count"]]),
        ("beijing", air[["pm25", "TEMP", "DEWP", "PRES"]]),
    ]:
        yield name, "hours", table.asfreq("h")
        yield name, "days", table.resample("D").mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the other methods' fits")
    arguments, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    peer = Memory(arguments.cache, verbose=0).cache(timed)
    for name, kind, table in tables(arguments.data / "curves"):
        periods, steps, most = SETTINGS[kind]
        for end in np.linspace(len(table) // 2, len(table) - steps, ORIGINS).astype(int):
            for _, series in table.items():
                past, future = series[:end][-most:], series[end : end + steps].to_numpy()
                seen, filled = ~np.isnan(future), past.interpolate().dropna().to_numpy()
                for method in ("ours", "ets", "mstl", "seasonal_naive") * int(seen.any()):
                    bands, seconds = (timed if method == "ours" else peer)(
                        method, past, periods, steps
                    )
                    score = scores(bands[:, seen], filled, future[seen], periods[0])
                    case = {"table": name, "rows": kind, "method": method}
                    rows.append({**case, **score, "seconds": seconds})
    print(pd.DataFrame(rows).groupby(list(case), sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
