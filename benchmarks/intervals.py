"""How often 90% predictive intervals hold held-out counts, and 95% effect intervals the truth.

python -m benchmarks.intervals
"""

import warnings

import numpy as np

from pyro_dropout import DropoutClassifier, DropoutRegressor


def covers(model: DropoutRegressor, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    lower, upper = model.predict_interval(X, level=0.9)
    return (lower <= y) & (y <= upper)


def counts() -> None:
    """Five runs of 500 rows and 30 columns, of which three matter."""
    for likelihood in ("poisson", "negative_binomial"):
        for typical in (1, 20, 10_000):
            hits = []
            for run in range(5):
                rng = np.random.default_rng(run)
                X = rng.normal(size=(1500, 30))
                rate = typical * np.exp(X[:, :3] @ [0.5, -0.4, 0.3])
                y = rng.poisson(rate if likelihood == "poisson" else rng.gamma(3, rate / 3))
                model = DropoutRegressor(likelihood=likelihood).fit(X[:500], y[:500])
                hits.append(covers(model, X[500:], y[500:]))
            print(f"{likelihood}, counts near {typical:,}: {np.mean(hits):.3f}", flush=True)


def effects() -> None:
    """Thirty runs of 500 rows and 10 columns that correlate at 0.5, of which three matter."""
    slopes = np.array([[1, -0.8, 0.6], [-1, 0, 0.6], [0, 0.8, -1.2]])
    for n_classes in (0, 2, 3):
        hits = []
        for run in range(30):
            rng = np.random.default_rng(run)
            X = (rng.normal(size=(500, 10)) + rng.normal(size=(500, 1))) / 2**0.5
            f = X[:, :3] @ slopes.T
            if n_classes == 3:
                model = DropoutClassifier().fit(X, (f + rng.gumbel(size=f.shape)).argmax(1))
            elif n_classes == 2:
                model = DropoutClassifier().fit(X, f[:, 0] + rng.logistic(size=500) > 0)
            else:
                model = DropoutRegressor().fit(X, f[:, 0] + rng.normal(size=500))
            table = model.summary().loc[[0, 1, 2]]
            truth = slopes.T.ravel() if n_classes == 3 else slopes[0]
            hits.append((table["lower"] <= truth) & (truth <= table["upper"]))
        print(f"Effects, {n_classes or 'no'} classes: {np.mean(hits):.3f}", flush=True)


def main() -> None:
    warnings.filterwarnings("ignore", "The evidence favours")
    counts()
    effects()


if __name__ == "__main__":
    main()
