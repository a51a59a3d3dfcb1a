"""The experiment of Maeda (2014, section 6): python -m benchmarks.paper

1,000 inputs of which 100 are informative; 2,000 rows to train, 1,000 to validate and 20,000 to
test. No classifier can be more accurate than 84.1%. The lasso needs scikit-learn 1.8 or later.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyro
import torch
from scipy.special import log_expit
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score

from pyro_dropout import GLM, fit
from pyro_dropout._variational.posterior import Posterior
from pyro_dropout.datasets import make_maeda
from pyro_dropout.guides import FixedGuide, FORGuide, UORGuide

#: Part of the paper's grid for the step sizes a / (1 + t / b) and c / (1 + t / d).
THETA_SCHEDULES = list(itertools.product([3e-4, 1e-3], [1e2, 1e3]))
RATE_SCHEDULES = list(itertools.product([1e-3, 1e-2], [1e5]))
PROTOCOL_STEPS = 500


class Fitted(NamedTuple):
    #: From inputs and labels to the log-probability of each label.
    log_density: Callable[[Any, Any], Any]
    #: What ranks the inputs: keep probabilities, or the sizes of the lasso's weights.
    ranking: np.ndarray
    chosen: str = ""


def from_posterior(posterior: Posterior, chosen: str = "") -> Fitted:
    return Fitted(posterior.log_density, posterior.keep_prob()["z"].numpy(), chosen)


def accuracy(log_density: Any) -> float:
    return float(np.mean(np.asarray(log_density) > np.log(0.5)))


def fast(train: Any, validation: Any, occam: bool = True) -> Fitted:
    model = GLM(1000, occam=occam)
    return from_posterior(fit(model, FORGuide(model), train.x, train.y))


def schedule(start: float, half_life: float, n_rows: int) -> Any:
    """A step sums the updates of all rows, so t advances by their number."""
    return pyro.optim.LambdaLR(
        {
            "optimizer": torch.optim.SGD,
            "optim_args": {"lr": start},
            "lr_lambda": lambda step: 1 / (1 + step * n_rows / half_life),
        }
    )


def protocol(train: Any, validation: Any, family: Callable[..., Any]) -> Fitted:
    """Section 6.2, on full batches by the fast path: the best step sizes on validation rows."""
    model = GLM(1000, occam=False, fit_intercept=False)
    guide = family(model, logits=False)
    rate_schedules = RATE_SCHEDULES if list(guide.parameters()) else [None]
    fits = []
    for of_theta, of_rates in itertools.product(THETA_SCHEDULES, rate_schedules):
        posterior = fit(
            model,
            guide,
            train.x,
            train.y,
            optim=schedule(*of_theta, len(train.y)),
            rate_optim=of_rates and schedule(*of_rates, len(train.y)),
            delta=1e-3,
            max_steps=PROTOCOL_STEPS,
            tol=0,
        )
        fits.append(from_posterior(posterior, f"(a, b) = {of_theta}, (c, d) = {of_rates}"))
    return max(fits, key=lambda fitted: accuracy(fitted.log_density(validation.x, validation.y)))


def lasso(train: Any, validation: Any) -> Fitted:
    search = LogisticRegressionCV(
        Cs=np.logspace(-2.5, 0, 20),
        l1_ratios=[1.0],
        solver="liblinear",
        scoring="neg_log_loss",
        random_state=0,
        use_legacy_attributes=False,
    ).fit(train.x, train.y)
    return Fitted(
        lambda x, y: log_expit((2 * y - 1) * search.decision_function(x)),
        np.abs(search.coef_[0]),
        f"C = {search.C_:.3g}",
    )


RUNS: dict[str, Callable[[Any, Any], Fitted]] = {
    "fast": fast,
    "protocol-mle": partial(protocol, family=partial(FixedGuide, keep_prob=1.0)),
    "protocol-fixed": partial(protocol, family=FixedGuide),
    "protocol-uor": partial(protocol, family=UORGuide),
    "protocol-for": partial(protocol, family=FORGuide),
    "converged": partial(fast, occam=False),
    "lasso": lasso,
}


def measure(run: str, seed: int) -> dict[str, Any]:
    train, validation, test = (
        make_maeda(n_rows, seed=3 * seed + part) for part, n_rows in enumerate((2000, 1000, 20_000))
    )
    pyro.set_rng_seed(seed)
    start = time.process_time()
    fitted = RUNS[run](train, validation)
    seconds = time.process_time() - start
    log_density = np.asarray(fitted.log_density(test.x, test.y))
    return {
        "run": run,
        "accuracy": 100 * accuracy(log_density),
        "log_loss": -float(log_density.mean()),
        "auc": roc_auc_score(train.informative, fitted.ranking),
        "mean_keep": np.nan if run == "lasso" else float(fitted.ranking.mean()),
        "cpu_seconds": seconds,
        "chosen": fitted.chosen,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    for run, seed in itertools.product(options.runs, range(options.seeds)):
        rows.append(measure(run, seed))
        print(f"seed {seed}", rows[-1], flush=True)
    by_run = pd.DataFrame(rows).drop(columns="chosen").groupby("run", sort=False)
    table = by_run.mean()
    table.insert(1, "standard_error", by_run["accuracy"].sem())
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
