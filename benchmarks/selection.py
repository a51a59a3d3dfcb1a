"""How honest `select`, `credible_sets` and the keep probabilities are.

python -m benchmarks.selection DATA [--runs 100] [--parts genetics enumeration ...]
"""

import argparse
import itertools
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_diabetes, load_iris, load_linnerud, load_wine
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from sklearn.preprocessing import scale

import pyro_dropout
from pyro_dropout import GLM, DropoutClassifier, DropoutRegressor, fit
from pyro_dropout.datasets import make_maeda
from pyro_dropout.guides import FORGuide
from tests.selection import exact


def correlated(rng: np.random.Generator, n: int, p: int, block: int, rho: float) -> np.ndarray:
    shared = rng.normal(size=(n, p // block)).repeat(block, axis=1)
    return rho**0.5 * shared + (1 - rho) ** 0.5 * rng.normal(size=(n, p))


def simulated(folder: Path, runs: int) -> None:
    """One to five N(0, 1) effects on random columns explain 20 to 50% of the variance."""
    genotypes = [
        np.load(path)["X"] for path in sorted((folder / "genetics").glob("*finemapping.npz"))
    ]
    designs = {
        "independent, 300 x 200": lambda rng: correlated(rng, 300, 200, 1, 0),
        "blocks of 10 at 0.7": lambda rng: correlated(rng, 300, 200, 10, 0.7),
        "blocks of 10 at 0.95": lambda rng: correlated(rng, 300, 200, 10, 0.95),
        "genotypes, 574 x 1,000": lambda rng: genotypes[rng.integers(len(genotypes))],
    }
    for name, design in designs.items():
        shares, power, covered, found = [], [], [], []
        for run in range(runs):
            rng = np.random.default_rng(run)
            X = design(rng).astype(float)
            true = rng.choice(X.shape[1], rng.integers(1, 6), replace=False)
            signal = X[:, true] / X[:, true].std(0) @ rng.normal(size=len(true))
            explained = rng.uniform(0.2, 0.5)
            y = signal + signal.std() * (1 / explained - 1) ** 0.5 * rng.normal(size=len(X))
            model = DropoutRegressor().fit(X, y)
            selected, sets = model.select(fdr=0.1), model.credible_sets(0.95)["members"]
            shares.append(len(set(selected) - set(true)) / max(len(selected), 1))
            power += [column in selected for column in true]
            covered += [not set(members).isdisjoint(true) for members in sets]
            found += [any(column in members for members in sets) for column in true]
        print(
            f"{name}: FDR {np.mean(shares):.3f}, power {np.mean(power):.2f}; {len(covered)} sets "
            f"cover {np.mean(covered):.3f}, and hold {np.mean(found):.2f} of the effects",
            flush=True,
        )


def genetics(folder: Path, runs: int) -> None:
    data = np.load(folder / "genetics" / "n3finemapping.npz")
    model = DropoutRegressor().fit(data["X"], data["Y"][:, 0])
    causal = set(np.flatnonzero(data["true_coef"][:, 0]).tolist())
    for members in model.credible_sets()["members"]:
        print(f"N3 set of {len(members)}, holding the causal {causal & set(members)}")
    agreement = np.corrcoef(model.keep_prob_, data["pip_finemap"][:, 0])[0, 1]
    print(f"N3 correlation with FINEMAP: {agreement:.4f}")


def enumeration(folder: Path, runs: int) -> None:
    """`sample_masks` on 200 rows and 12 columns, with effects of 0.5, -0.3, 0.2 and 0.1."""
    for kind, rho in itertools.product(("normal", "bernoulli", "poisson"), (0.0, 0.7, 0.99)):
        errors = []
        for run in range(min(runs, 20 if kind == "normal" else 4)):
            rng = np.random.default_rng(run)
            X = correlated(rng, 200, 12, 12, rho)
            f = X[:, :4] @ [0.5, -0.3, 0.2, 0.1]
            y = {
                "normal": f + rng.normal(size=200),
                "bernoulli": 1.0 * (2 * f > rng.logistic(size=200)),
                "poisson": 1.0 * rng.poisson(np.exp(f)),
            }[kind]
            model = GLM(12, kind).double()
            posterior, layer = fit(model, FORGuide(model), X, y), model.linear
            noise = torch.as_tensor(model.likelihood.noise_scale()).item()
            slab = layer.slab.variance(2 * noise / (200 * (X**2).mean()) ** 0.5).item()
            truth = exact.keep_prob(X, y, kind, noise, slab, layer.prior.prior_logit.item())
            table = posterior.check(X, y)
            errors.append(abs(table[["sampler", "guide"]].to_numpy().T - truth).max(1))
        text = "{}, correlation {}: the largest error is {:.3f}, and the FOR guide's {:.3f}"
        print(text.format(kind, rho, *np.max(errors, axis=0)), flush=True)


def growth(folder: Path, runs: int) -> None:
    """The prior of Fernandez, Ley & Steel: Zellner's g = 41^2, and all models alike."""
    from pyro_dropout._gaussian import chains, prior

    table = pd.read_csv(folder / "growth" / "fls.csv.gz").drop(columns="country")
    y, X = table.pop("y").to_numpy(), ((table - table.mean()) / table.std()).to_numpy()
    y, g = y - y.mean(), 41**2
    # Zellner's Bayes factor is that of least squares, with a price for each column.
    log_odds = np.full(41, -np.log(1 + g) / 2)
    regression = prior.fixed((X.T @ X)[None], (X.T @ y)[None], np.arange(42), log_odds)
    regression = prior.with_noise(regression, np.array([y @ y * (1 + 1 / g)]), len(y) - 1)
    rng, start = np.random.default_rng(0), time.process_time()
    options = {"tolerance": 0.008, "budget": 1e10, "rng": rng}
    starts = list(rng.random((4, 41)) < 0.3)
    found = chains.run_chains(regression._replace(occam=0.0), np.full(41, 1e8), starts, **options)
    given = pd.read_csv(folder / "growth" / "fls_pip.csv.gz", index_col=0).loc[table.columns]
    gaps = given[["pip_run_here", "pip_bms_manual"]].sub(found.keep_prob, axis=0).abs().max()
    print(f"Growth: largest gaps {gaps.round(3).to_dict()}, {time.process_time() - start:.1f} s")


def designs(folder: Path, runs: int) -> None:
    """Eight N(0, 1) effects explain half of the variance."""

    def chain(rng: np.random.Generator) -> np.ndarray:
        lags = abs(np.arange(200) - np.arange(200)[:, None])
        return rng.normal(size=(200, 200)) @ np.linalg.cholesky(0.9**lags).T

    genotypes = np.load(folder / "genetics" / "n3finemapping.npz")["X"]
    makers = {
        "100 x 30, all at 0.7": lambda rng: correlated(rng, 100, 30, 30, 0.7),
        "200 x 200, neighbours at 0.9": chain,
        "200 x 300, five factors": lambda rng: (
            rng.normal(size=(200, 5)) @ rng.normal(size=(5, 300)) + rng.normal(size=(200, 300))
        ),
        "genotypes": lambda rng: genotypes.astype(float),
    }
    for name, make in makers.items():
        rows = []
        for run in range(min(runs, 30)):
            rng = np.random.default_rng(run)
            X = make(rng)
            X, weights = (X - X.mean(0)) / X.std(0), np.zeros(X.shape[1])
            weights[rng.choice(len(weights), 8, replace=False)] = rng.normal(size=8)
            signal = X @ weights / (X @ weights).std()
            y, start = signal + rng.normal(size=len(X)), time.process_time()
            model = DropoutRegressor().fit(X, y)
            seconds, error = time.process_time() - start, np.mean((model.predict(X) - signal) ** 2)
            rows.append([average_precision_score(weights != 0, model.keep_prob_), error, seconds])
        text = "{}: average precision {:.3f}, error of the fitted mean {:.4f}, {:.2f} s"
        print(text.format(name, *np.mean(rows, axis=0)), flush=True)


def useless(folder: Path, runs: int) -> None:
    """b = 0.6 a + 0.8 noise and y = a + noise; and a column of noise beside small real tables."""
    held = 0
    for run in range(runs):
        a, noise, error = np.random.default_rng(run).normal(size=(3, 500))
        row = DropoutRegressor().fit(np.c_[a, 0.6 * a + 0.8 * noise], a + error).summary().iloc[1]
        held += row.lower <= 0 <= row.upper
    print(f"The useless b: its interval holds zero in {held} of {runs} runs")
    iris, diabetes, wine = load_iris(), load_diabetes(), load_wine()
    tables = {
        "diabetes": (diabetes.data, diabetes.target),
        "iris, petal width": (iris.data[:, :3], iris.data[:, 3]),
        "iris, sepal length": (iris.data[:, 1:], iris.data[:, 0]),
        "wine, alcohol": (wine.data[:, 1:], wine.data[:, 0]),
        "linnerud, waist": (load_linnerud().data, load_linnerud().target[:, 1]),
        "iris, virginica": (iris.data[50:], iris.target[50:] == 2),
    }
    for name, (X, y) in tables.items():
        model = DropoutClassifier() if y.dtype == bool else DropoutRegressor()
        columns = np.random.default_rng(0).normal(size=(min(runs, 21), len(X)))
        probs = [model.fit(np.c_[X, noise], y).keep_prob_[-1] for noise in columns]
        print(f"Noise beside {name}: median probability {np.median(probs):.2f}", flush=True)


def summaries(folder: Path, runs: int) -> None:
    for name in ("allele_flip", "gwas_ld_mismatch"):
        data = np.load(folder / "genetics" / f"{name}.npz")
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            found = pyro_dropout.select_from_summary(data["z"], data["R"], int(data["n"]))
        sets = [members[:5] for members in found.credible_sets()["members"]]
        print(
            f"{name}: left out {found.left_out_}, sets {sets}",
            *(w.message for w in said),
            sep="\n  ",
        )
    genotypes = np.load(folder / "genetics" / "n3finemapping.npz")["X"].astype(float)
    for panel in (2000, 500, 100):
        held = []
        for run in range(min(runs, 20)):
            rng = np.random.default_rng(run)
            X = genotypes[:, rng.integers(700) :][:, :300]
            others = X[rng.integers(len(X), size=panel)]
            X, others = (scale(rows[:, others.std(0) > 1e-9]) for rows in (X, others))
            causes = rng.choice(X.shape[1], 2, replace=False)
            y = X[:, causes] @ rng.uniform(6, 30, 2) / len(X) ** 0.5 + rng.normal(size=len(X))
            with warnings.catch_warnings(action="ignore"):
                z, corr = y @ X / len(X) ** 0.5, others.T @ others / panel
                sets = pyro_dropout.select_from_summary(z, corr, 1e5).credible_sets()["members"]
            held += [np.isin(causes, members).any() for members in sets]
        print(f"A panel of {panel}: {sum(held)} of {len(held)} sets hold an effect", flush=True)


def timing(folder: Path, runs: int) -> None:
    """Processor seconds of a default fit, with ten effects among blocks that correlate at 0.7."""
    DropoutRegressor().fit(np.eye(9), np.arange(9))  # Imports, and the compiled sweeps.
    for n, p in [(200, 10), (500, 100), (500, 1000), (5_000, 100), (50_000, 100)]:
        rng, seconds = np.random.default_rng(0), []
        X = correlated(rng, n, p, 10, 0.7)
        y = X[:, :: p // 10] @ rng.normal(size=10) / 2 + rng.normal(size=n)
        for model, target in [(DropoutRegressor(), y), (DropoutClassifier(), y > 0)]:
            start = time.process_time()
            model.fit(X, target)
            seconds.append(time.process_time() - start)
        print("{} x {}: regressor {:.2f} s, classifier {:.2f} s".format(n, p, *seconds), flush=True)


def paper(folder: Path, runs: int) -> None:
    rows = []
    for seed in range(5):
        x, y, informative = make_maeda(22_000, seed=seed)
        model = DropoutClassifier().fit(x[:2000], y[:2000])
        prob, hits = model.predict_proba(x[2000:]), informative[model.select(fdr=0.1)]
        scores = np.mean(prob.argmax(1) == y[2000:]), log_loss(y[2000:], prob)
        ranking = roc_auc_score(informative, model.keep_prob_)
        rows.append([*scores, ranking, hits.sum(), 1 - hits.mean()])
    text = "accuracy {:.4f}, log-loss {:.4f}, AUC {:.4f}, found {:.1f}, FDR {:.3f}"
    print("The paper's task:", text.format(*np.mean(rows, axis=0)))


PARTS = (genetics, summaries, timing, enumeration, growth, designs, useless, paper, simulated)


def main() -> None:
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "No single input|The evidence favours")
    for name in options.parts:
        parts[name](options.data, options.runs)


if __name__ == "__main__":
    main()
