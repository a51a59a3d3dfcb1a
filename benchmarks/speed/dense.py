"""Tables in memory: the paper's task, growth with size, and networks."""

import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import make_friedman1

from benchmarks.networks_peer import GridMCDropout
from benchmarks.speed import peers
from benchmarks.speed.measuring import Row, held_out_loss, measure, megabytes
from pyro_dropout import DropoutClassifier, DropoutRegressor
from pyro_dropout.datasets import make_maeda

GUIDES = {'guide="for"': "for", "default": "ensemble"}

#: The peers on the paper's task. adelie runs apart, since the others take minutes.
LASSOS: dict[str, dict[str, Callable[..., Any]]] = {
    "adelie": {"adelie": lambda x, y: peers.AdelieLasso().fit(x, y)},
    "others": {
        "skglm, GridSearchCV": partial(peers.skglm_grid, warm=False),
        "skglm, warm-started path": partial(peers.skglm_grid, warm=True),
        "scikit-learn, liblinear": peers.liblinear_grid,
    },
}


def ours(guide: str, x: Any, y: Any, **options: Any) -> DropoutClassifier:
    return DropoutClassifier(guide=guide, progress=False, **options).fit(x, y)


def warm_up(method: Callable[..., Any]) -> None:
    method(*make_maeda(200, n_features=20, n_informative=5, shift=0.5)[:2])


def paper(repeats: int, against: str) -> Iterator[Row]:
    """Median times and mean losses over data sets, on each of which the methods take turns."""
    methods = {**LASSOS[against], **{name: partial(ours, guide) for name, guide in GUIDES.items()}}
    runs: dict[str, list[Row]] = {name: [] for name in methods}
    for method in methods.values():
        warm_up(method)
    for seed in range(repeats):
        x, y, _ = make_maeda(seed=seed)
        test = make_maeda(10_000, seed=1000 + seed)[:2]
        for name, method in methods.items():
            run = measure(partial(method, x, y))
            runs[name].append({**run.row(), "log-loss": held_out_loss(run.result, *test)})
    for name, rows in runs.items():
        medians = {key: statistics.median(row[key] for row in rows) for key in rows[0]}
        loss = np.mean([row["log-loss"] for row in rows])
        yield {"against": against, "method": name, **medians, "log-loss": loss}


def size(repeats: int, n_rows: int, n_columns: int) -> Iterator[Row]:
    """One size of the paper's task. Memory counts from before the data were made."""
    warm_up(partial(ours, "ensemble"))
    before = megabytes("VmRSS")
    x, y, _ = make_maeda(n_rows, n_features=n_columns)
    run = measure(partial(ours, "ensemble", x, y), repeats if x.size < 10**8 else 1)
    loss = held_out_loss(run.result, *make_maeda(5000, n_features=n_columns, seed=1)[:2])
    row = run.row(rows=n_rows, columns=n_columns, steps=run.result.n_iter_)
    yield {**row, "added MB": run.peak_mb - before, "log-loss": loss}


def network(repeats: int) -> Iterator[Row]:
    """Friedman's function with 95 noise columns, against MC dropout on a 3 x 3 grid."""
    x, y = make_friedman1(6000, 100, noise=1.0, random_state=0)
    GridMCDropout(steps=2).fit(x[:50], y[:50])
    with warnings.catch_warnings(action="ignore"):  # So short a warm-up does not converge.
        DropoutRegressor(hidden_layer_sizes=(50,), max_steps=5).fit(x[:50], y[:50])
    for name, model in (
        ("MC dropout, plain torch", GridMCDropout()),
        ("hidden_layer_sizes=(50,)", DropoutRegressor(hidden_layer_sizes=(50,), progress=False)),
    ):
        run = measure(partial(model.fit, x[:1000], y[:1000]), -(-repeats // 3))
        yield {**run.row(method=name), "log-loss": -model.log_density(x[1000:], y[1000:]).mean()}
