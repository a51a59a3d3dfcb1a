"""Tables in memory: the paper's task, one evaluation, growth with size, and networks."""

import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyro
import torch
from sklearn.datasets import make_friedman1

from benchmarks.networks_peer import GridMCDropout
from benchmarks.speed import peers
from benchmarks.speed.measuring import Row, held_out_loss, measure, megabytes
from pyro_dropout import GLM, DropoutClassifier, DropoutRegressor
from pyro_dropout._variational.problem import Problem
from pyro_dropout._variational.rows import Rows
from pyro_dropout.datasets import make_maeda
from pyro_dropout.guides import FORGuide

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


def evaluation(repeats: int) -> Iterator[Row]:
    """The bound and its gradient at 20,000 x 1,000, and the four products that they need."""
    values, y, _ = make_maeda(20_000)
    for dtype in (torch.float32, torch.float64):
        x = torch.from_numpy(values).to(dtype)
        squares, weights, slopes = x * x, x[:1].clone(), x[:, :1].T.clone()

        def products(x: Any = x, squares: Any = squares, w: Any = weights, r: Any = slopes) -> Any:
            return w @ x.T, w @ squares.T, r @ x, r @ squares

        for likelihood in ("bernoulli", "normal"):
            model = GLM(1000, likelihood).double()
            problem = Problem(model, FORGuide(model), Rows(model.prepare(x, y)), "fast")
            problem.restart()
            with pyro.validation_enabled(False):  # As in `fit`.
                measure(problem.evaluate, 3)
                turns = [
                    [measure(work, 4).seconds for work in (products, problem.evaluate)]
                    for _ in range(repeats)
                ]
            floor, taken = 1000 * np.median(turns, axis=0)
            times = {"products, ms": floor, "evaluation, ms": taken, "ratio": taken / floor}
            yield {"x": str(dtype).removeprefix("torch."), "likelihood": likelihood, **times}


def size(repeats: int, n_rows: int, n_columns: int, guide: str) -> Iterator[Row]:
    """One size of the paper's task. Memory counts from before the data were made."""
    warm_up(partial(ours, guide))
    before = megabytes("VmRSS")
    x, y, _ = make_maeda(n_rows, n_features=n_columns)
    run = measure(partial(ours, guide, x, y), repeats if x.size < 10**8 else 1)
    loss = held_out_loss(run.result, *make_maeda(5000, n_features=n_columns, seed=1)[:2])
    row = run.row(guide=guide, rows=n_rows, columns=n_columns, steps=run.result.n_iter_)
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
