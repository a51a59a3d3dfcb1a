"""What each worker runs in test_workers.py: ``python -m tests.inference.worker FOLDER``."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import scipy.sparse
import torch

from pyro_dropout import GLM, MLP, DropoutClassifier, DropoutRegressor, Stream, fit
from pyro_dropout.datasets import make_maeda
from pyro_dropout.guides import FORGuide

X, Y, _ = make_maeda(301, n_features=12, n_informative=3, shift=0.7)
X = X.astype(float)
WIDE = np.hstack([X, np.eye(301, 400)])


def run(x=X, y=Y, model=None, **options):
    model = model or GLM(12).double()
    posterior = fit(model, FORGuide(model), x, y, **options)
    keep = posterior.keep_prob()["z"].tolist()
    return {"losses": posterior.losses, "elbo": posterior.elbo, "keep": keep}


def estimate(x, y=Y, **options):
    classifier = DropoutClassifier(**options).fit(x, y)
    return {"keep": classifier.keep_prob_.tolist(), "slopes": classifier.coef_[0].tolist()}


def bent(x, **options):
    noise = np.exp(X[:, 5] / 2) * np.random.default_rng(1).normal(size=len(X))
    model = DropoutRegressor(**options).fit(x, 3 * np.sin(2 * X[:, 4]) + noise)
    assert {"curve", "noise"} <= set(model.structure_["part"])
    return {"keep": model.keep_prob_.tolist(), "upper": model.predict_interval(x)[1].tolist()}


def exact_fits(**options):
    """Fits that the number of workers must not change."""
    stream = Stream(5 + 3 * X)
    stream.part_size = 64
    return {
        "dense": run(**options),
        "sparse": run(scipy.sparse.csr_array(X.clip(min=0)), **options),
        "weighted": run(sample_weight=np.arange(301) / 100, **options),
        "stream": run(stream, **options),
        "estimator": estimate(X, guide="for", **options),
        "sparse estimator": estimate(WIDE, guide="for", **options),
        "ensemble with curves": estimate(X, effects="curves", always_keep=[0], **options),
        "streamed ensemble": estimate(stream, **options),
        "curves and noise": bent(X, **options),
        "streamed curves and noise": bent(stream, **options),
        "network": run(model=MLP(12, 4).double(), warmup=5, max_steps=15, tol=0, **options),
    }


def refusal(work, *args):
    try:
        work(*args, distributed=True)
    except ValueError as error:
        return str(error)


def main(folder):
    rank = int(os.environ["RANK"])
    results = exact_fits(distributed=True)
    for name, x in (("batches", X), ("streamed batches", Stream(X))):
        results[name] = run(x, distributed=True, batch_size=100, max_steps=300, tol=0)
    run(distributed=True, checkpoint=folder / "fit.ckpt", max_steps=4, tol=0)
    results["resumed"] = run(distributed=True, checkpoint=folder / "fit.ckpt", max_steps=8, tol=0)
    results["refusals"] = [
        refusal(run, X[rank:], Y[rank:]),
        refusal(run, X[rank::2][:99], Y[rank::2][:99]),
        refusal(estimate, X[:, rank:]),
        refusal(estimate, np.roll(X, rank, axis=0)),
    ]
    order = np.random.default_rng(rank).permutation(len(X))
    results["shuffled"] = estimate(X[order], Y[order], guide="for", distributed=True)
    spoilt = X.copy()
    spoilt[[200, 250], [7, 1]] = np.nan
    results["bad cell"] = refusal(run, spoilt)
    results["single rows"] = estimate(X, guide="for", distributed=True, batch_size=2, max_steps=5)
    (folder / f"{rank}.json").write_text(json.dumps(results))


def die_in_mid_fit():
    steps = iter(range(5, -1, -1))

    def optim(params):
        if os.environ["RANK"] == "1" and not next(steps):
            os._exit(9)

    run(distributed=True, optim=optim, tol=0, max_steps=10**9)


if __name__ == "__main__":
    torch.set_num_threads(1)
    if sys.argv[1] == "die":
        torch.distributed.init_process_group(
            "gloo", sys.argv[2], world_size=2, rank=int(os.environ["RANK"])
        )
        die_in_mid_fit()
    else:
        main(Path(sys.argv[1]))
