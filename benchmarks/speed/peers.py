"""Cross-validated lassos: a grid of penalties, five folds by log-loss, and a refit."""

from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

POINTS, FOLDS = 10, 5


def penalties(x: Any, y: np.ndarray) -> np.ndarray:
    """Run from the least penalty that drops every input down to a hundredth of it."""
    largest = abs(x.T @ (y - y.mean())).max() / len(y)
    return np.geomspace(largest, largest / 100, POINTS)


class AdelieLasso:
    """adelie's own search, over 20 penalties down to a twentieth of the largest."""

    def fit(self, x: np.ndarray, y: np.ndarray) -> Self:
        import adelie

        x, family = np.asfortranarray(x), adelie.glm.binomial(y.astype(x.dtype))
        # The refit takes its own path down to the best penalty, by default of 100 points.
        options = {"lmda_path_size": 20, "n_threads": 1, "progress_bar": False}
        search = adelie.cv_grpnet(x, family, n_folds=FOLDS, min_ratio=0.05, seed=0, **options)
        path = search.fit(x, family, **options)
        self.coef, self.intercept = path.betas[-1].toarray()[0], path.intercepts[-1]
        return self

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        prob = expit(x @ self.coef.astype(float) + self.intercept)
        return np.column_stack([1 - prob, prob])


def skglm_grid(x: np.ndarray, y: np.ndarray, *, warm: bool) -> Any:
    """With `warm`, each fold's fits start from the one before; else it is ``GridSearchCV``."""
    from skglm import SparseLogisticRegression
    from sklearn.model_selection import GridSearchCV

    grid = penalties(x, y)
    if not warm:
        search = GridSearchCV(
            SparseLogisticRegression(), {"alpha": grid}, scoring="neg_log_loss", cv=FOLDS
        )
        return search.fit(x, y)
    losses = np.zeros(POINTS)
    for train, test in StratifiedKFold(FOLDS).split(x, y):
        model, seen = SparseLogisticRegression(warm_start=True), np.asfortranarray(x[train])
        for point, alpha in enumerate(grid):
            model.set_params(alpha=alpha).fit(seen, y[train])
            losses[point] += log_loss(y[test], model.predict_proba(x[test]))
    return SparseLogisticRegression(alpha=grid[losses.argmin()]).fit(x, y)


def liblinear_grid(x: Any, y: np.ndarray) -> Any:
    """scikit-learn's search, on the same penalties."""
    search = LogisticRegressionCV(
        Cs=1 / (penalties(x, y) * len(y)),
        l1_ratios=(1.0,),
        solver="liblinear",
        scoring="neg_log_loss",
        cv=FOLDS,
        use_legacy_attributes=False,
    )
    return search.fit(x, y)
