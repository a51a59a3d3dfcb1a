"""What each choice in the hot path gains over the plain way, in processor time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyro
import scipy.optimize
import torch

from benchmarks.speed.measuring import Row, measure
from benchmarks.speed.sparse import documents
from pyro_dropout import GLM, fit
from pyro_dropout._core.params import flatten, load
from pyro_dropout._data.design import SparseDesign
from pyro_dropout._variational.lbfgs import LBFGS
from pyro_dropout._variational.loop import Run
from pyro_dropout._variational.problem import Problem
from pyro_dropout._variational.rows import Rows
from pyro_dropout.datasets import make_maeda
from pyro_dropout.guides import FORGuide


def choices(repeats: int) -> Iterator[Row]:
    def compare(choice: str, plain: Any, chosen: Any, count: int = 1) -> Row:
        measure(lambda: (plain(), chosen()), 3)
        a, b = (1000 * measure(work, count * repeats).cpu_seconds for work in (plain, chosen))
        return {"choice": choice, "unit": "ms", "without": a, "with": b, "gain": a / b}

    x, y, _ = make_maeda()
    single = partial(_fit, x, y)
    yield compare("float32 X: a fit", partial(_fit, x.astype(float), y), single)

    words, slopes = SparseDesign(documents(10_000, 1)[0]), torch.ones(10_000, 1)
    weights = torch.ones(words.shape[1], 1, requires_grad=True)
    products = (words._matrices[0] @ weights, words.times(weights))
    backward = (partial(torch.autograd.grad, f, weights, slopes, True) for f in products)
    yield compare("a stored transpose: the sparse backward pass", *backward)

    with pyro.validation_enabled(False):
        eager, replayed = (_problem(x[:200, :10].copy(), y[:200]) for _ in range(2))
        eager._record = False
        yield compare("replay: an evaluation at 200 x 10", eager.evaluate, replayed.evaluate, 5)
        yield _evaluations(_problem(x, y))


def _fit(x: np.ndarray, y: np.ndarray) -> None:
    model = GLM(x.shape[1]).double()
    fit(model, FORGuide(model), x, y)


def _problem(x: np.ndarray, y: np.ndarray) -> Problem:
    model = GLM(x.shape[1]).double()
    problem = Problem(model, FORGuide(model), Rows(model.prepare(x, y)), "fast")
    problem.restart()
    return problem


def _evaluations(problem: Problem) -> Row:
    """Count ours to convergence, and SciPy's L-BFGS until it is within 0.01 of that loss."""
    start, losses = flatten(problem.params), []

    def evaluate() -> tuple[float, list[torch.Tensor]]:
        loss, gradients = problem.evaluate()
        losses.append(loss)
        return loss, gradients

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        load(torch.tensor(point), problem.params)
        loss, gradients = evaluate()
        return loss, flatten(gradients).numpy()

    def stop(intermediate_result: Any) -> None:
        if intermediate_result.fun < best + 0.01:
            raise StopIteration

    Run(LBFGS(problem.params, evaluate, problem.curvature, problem.rates), 1e-6, None).finish(
        None, False
    )
    ours, best = len(losses), min(losses)
    options = {"maxfun": 2000, "ftol": 0}
    scipy.optimize.minimize(
        objective, start.numpy(), jac=True, method="L-BFGS-B", callback=stop, options=options
    )
    theirs = len(losses) - ours
    counts = {"without": theirs, "with": ours, "gain": theirs / ours}
    return {"choice": "natural-gradient L-BFGS, against SciPy's", "unit": "evaluations", **counts}
