"""Held-out loss of the default estimators beside cross-validated ridge and lasso.

    python -m benchmarks.tables DATA [--sets NAME ...] [--cache FILE]

Every method gets the same five shuffled folds. The loss is log-loss for classes, and squared
error otherwise. The peers are scikit-learn's, and glmnet for the dense logistic lasso. They
choose their penalty by an inner five-fold search on that loss (ridge regression by leave-one-
out), on standardised columns, except that word counts are left as they are, which suits them
better.
"""

import argparse
import json
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import softmax
from sklearn import datasets
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.decomposition import PCA
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from pyro_dropout import DropoutClassifier, DropoutRegressor

METHODS = ("default", "ridge", "lasso")


def tables(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray, bool]]:
    """Yield each set's name, X and y, and whether y holds classes."""
    for name in ("iris", "wine", "breast_cancer", "digits", "diabetes"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield name, X, y, name != "diabetes"
    for kind in ("uci", "wide"):
        for path in sorted((folder / kind).glob("*.npz")):
            data = np.load(path, allow_pickle=False)
            yield path.stem, data["X"].astype(float), data["y"], kind == "wide"


class LogisticLassoCV(ClassifierMixin, BaseEstimator):
    """glmnet's path, searched here: its Python wrapper does not use the softmax to predict."""

    def fit(self, X: Any, y: np.ndarray) -> "LogisticLassoCV":
        from glmnet import LogitNet

        least = 1e-2 if X.shape[0] < 10 * X.shape[1] else 1e-4
        options = {"n_splits": 0, "standardize": False}
        self.path_ = LogitNet(n_lambda=40, min_lambda_ratio=least, **options).fit(X, y)
        loss = np.zeros(len(self.path_.lambda_path_))
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
            inner = LogitNet(lambda_path=self.path_.lambda_path_, **options).fit(X[train], y[train])
            for step in range(len(loss)):
                loss[step] += log_loss(y[test], self._prob(inner, X[test], step))
        self.step_ = loss.argmin()
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._prob(self.path_, X, self.step_)

    @staticmethod
    def _prob(path: Any, X: Any, step: int) -> np.ndarray:
        step = min(step, path.coef_path_.shape[-1] - 1)
        logits = X @ path.coef_path_[..., step].T + path.intercept_path_[..., step]
        return softmax(logits if logits.shape[1] > 1 else logits * [0, 1], axis=1)


def build(method: str, X: np.ndarray, is_classes: bool) -> Any:
    if method == "default":
        return DropoutClassifier() if is_classes else DropoutRegressor()
    if not is_classes:
        ridge, lasso = RidgeCV(np.logspace(-4, 5, 40)), LassoCV(eps=1e-4, max_iter=100_000)
        return make_pipeline(StandardScaler(), ridge if method == "ridge" else lasso)
    is_counts = (X == 0).mean() > 0.9
    steps = [FunctionTransformer(scipy.sparse.csr_matrix) if is_counts else StandardScaler()]
    inner = {"cv": StratifiedKFold(5, shuffle=True, random_state=0), "scoring": "neg_log_loss"}
    if method == "ridge":
        # A rotation onto the rows' span leaves ridge unchanged, and makes it far quicker.
        rotate = [PCA()] if X.shape[1] > len(X) and not is_counts else []
        return make_pipeline(*steps, *rotate, LogisticRegressionCV(Cs=17, max_iter=10_000, **inner))
    if is_counts:  # glmnet does not converge on these.
        options = {"l1_ratios": [1], "solver": "liblinear", "max_iter": 1000, "random_state": 0}
        return make_pipeline(
            *steps, LogisticRegressionCV(Cs=np.logspace(-1, 1.25, 7), **options, **inner)
        )
    return make_pipeline(*steps, LogisticLassoCV())


def evaluate(method: str, X: np.ndarray, y: np.ndarray, is_classes: bool) -> dict[str, float]:
    start, folds = time.process_time(), StratifiedKFold if is_classes else KFold
    predicted = np.zeros((len(y), len(np.unique(y))) if is_classes else len(y))
    for train, test in folds(5, shuffle=True, random_state=0).split(X, y):
        model = build(method, X, is_classes).fit(X[train], y[train])
        predicted[test] = (model.predict_proba if is_classes else model.predict)(X[test])
    loss = log_loss(y, predicted) if is_classes else np.mean((predicted - y) ** 2)
    return {"loss": float(loss), "seconds": (time.process_time() - start) / 5}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps the peers' results")
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    cache = options.cache
    results = json.loads(cache.read_text()) if cache and cache.exists() else {}
    rows = {}
    for name, X, y, is_classes in tables(options.data):
        if options.sets and name not in options.sets:
            continue
        row = rows[name] = results.get(name, {}).copy()
        for method in options.methods:
            if method not in row:
                row[method] = evaluate(method, X, y, is_classes)
                if cache and method != "default":
                    results.setdefault(name, {})[method] = row[method]
                    cache.write_text(json.dumps(results))
        print(name, {method: round(row[method]["loss"], 4) for method in row}, flush=True)
    loss, seconds = (
        pd.DataFrame({name: {m: row[m][key] for m in row} for name, row in rows.items()}).T
        for key in ("loss", "seconds")
    )
    print(loss.join(seconds.round(1), rsuffix=" s").to_string(float_format="{:.4g}".format))
    if set(METHODS) <= set(loss):
        for peer in METHODS[1:]:
            ratio = np.exp(np.log(loss["default"] / loss[peer]).mean())
            print(f"Geometric mean against {peer}: {ratio:.3f}")
        behind = loss["default"] / loss[list(METHODS[1:])].min(axis=1)
        print("Furthest behind the better peer:", behind.nlargest(2).round(2).to_dict())


if __name__ == "__main__":
    main()
