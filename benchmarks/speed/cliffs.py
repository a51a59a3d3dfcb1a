"""Shapes on which a cost could grow out of hand: many classes, ArviZ's draws, and intervals."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import train_test_split

from benchmarks.speed.dense import ours, warm_up
from benchmarks.speed.measuring import Row, held_out_loss, measure, megabytes
from pyro_dropout import DropoutRegressor


def classes(repeats: int, count: int, n_rows: int, n_columns: int, peer: bool) -> Iterator[Row]:
    """Five Normal columns set the logits. The peer is scikit-learn's ridge at its defaults."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows + 10_000, n_columns))
    y = (x[:, :5] @ rng.normal(size=(5, count)) + rng.gumbel(size=(len(x), count))).argmax(1)
    yield from _compared(f"{count} classes", x[:n_rows], x[n_rows:], y[:n_rows], y[n_rows:], peer)


def digits(repeats: int) -> Iterator[Row]:
    x, y = load_digits(return_X_y=True)
    yield from _compared("digits", *train_test_split(x / 16, y, test_size=0.2, random_state=0))


def _compared(
    name: str, x: np.ndarray, new: np.ndarray, y: np.ndarray, truth: np.ndarray, peer: bool = True
) -> Iterator[Row]:
    ridge = LogisticRegressionCV(
        l1_ratios=(0,), scoring="neg_log_loss", use_legacy_attributes=False
    )
    methods = {"default": partial(ours, "ensemble"), "LogisticRegressionCV": ridge.fit}
    for method, fit in list(methods.items())[: 1 + peer]:
        warm_up(fit)
        run = measure(partial(fit, x, y))
        row = run.row(work=f"{name}, {len(x):,} x {x.shape[1]}", method=method)
        yield {**row, "log-loss": held_out_loss(run.result, new, truth)}


def _regression(n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray, np.random.Generator]:
    x = (rng := np.random.default_rng(0)).normal(size=(n_rows, n_columns))
    return x, 0.5 * x[:, :3].sum(1), rng


def arviz(repeats: int, n_rows: int, n_columns: int, draws: int) -> Iterator[Row]:
    """The memory that `to_arviz` adds at its peak, over the size of what it returns."""
    x, f, rng = _regression(n_rows, n_columns)
    model = DropoutRegressor(progress=False).fit(x, y := f + rng.normal(size=n_rows))
    model.to_arviz(x[:5], y[:5], num_samples=4)
    before = megabytes("VmRSS")
    run = measure(partial(model.to_arviz, x, y, num_samples=draws))
    names = "posterior", "prior", "posterior_predictive", "prior_predictive", "log_likelihood"
    size = sum(run.result[name].nbytes for name in names) / 1e6
    row = run.row(work=f"{n_rows:,} x {n_columns:,}", draws=draws)
    yield {**row, "result MB": size, "added over result": (run.peak_mb - before) / size}


def intervals(repeats: int) -> Iterator[Row]:
    """90% intervals for 20,000 new rows, from a fit on 2,000 x 20."""
    x, f, rng = _regression(22_000, 20)
    outcomes = {
        "normal": f + rng.normal(size=len(f)),
        "student_t": f + rng.standard_t(4, len(f)),
        "negative_binomial": rng.negative_binomial(3, 3 / (3 + np.exp(2 + f))),
    }
    times = {}
    for name, y in outcomes.items():
        model = DropoutRegressor(likelihood=name, progress=False).fit(x[:2000], y[:2000])
        times[name] = measure(partial(model.predict_interval, x[2000:]), repeats).cpu_seconds
        yield {"likelihood": name, "seconds": times[name], "ratio": times[name] / times["normal"]}
