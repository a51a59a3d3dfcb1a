"""Results made from arrays alone, so that the pages are tested without fitting anything."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from pyro_dropout._evaluation.report.page import Training
from pyro_dropout._evaluation.report.scores import LEVELS, ClassForecasts, ValueForecasts
from pyro_dropout._evaluation.report.series import TAILS, SeriesResults, against_naive
from pyro_dropout._evaluation.report.table import Choice, TableResults

TRAINING = Training([400 + 900 * 0.7 ** np.arange(40), 420 + 700 * 0.8 ** np.arange(60)], True)
NAMES = ["dose", "age", "height", "arm span", "shoe size"]


def normal_forecasts(y, mean, scale):
    inside = abs(y - mean) < scale * stats.halfnorm.ppf(LEVELS)[:, None]
    return mean, inside, np.full(len(y), 2 * scale * stats.halfnorm.ppf(0.9))


def value_forecasts(rows=400, *, signal=2.0, claimed_noise=1.0):
    rng = np.random.default_rng(0)
    mean, zero = signal * rng.normal(size=rows), np.zeros(rows)
    y = mean + rng.normal(size=rows)
    both = *normal_forecasts(y, mean, claimed_noise), *normal_forecasts(y, zero, y.std())
    return ValueForecasts(y, *both, np.ones(rows))


def class_forecasts(rows=400, *, boldness=1.0):
    rng = np.random.default_rng(0)
    logit = 2 * rng.normal(size=rows)
    y = (rng.random(rows) < stats.logistic.cdf(logit)).astype(int)
    prob = stats.logistic.cdf(boldness * logit)
    naive = np.tile([1 - y.mean(), y.mean()], (rows, 1))
    return ClassForecasts(y, np.column_stack([1 - prob, prob]), naive, np.ones(rows))


def table(columns=5, *, names=NAMES, binary=False, **changes):
    """The first two inputs matter, and one of the next two."""
    rng = np.random.default_rng(1)
    names = [*names, *(f"gene_{i}" for i in range(len(names), columns))]
    prob = np.concatenate([[1.0, 0.97, 0.52, 0.48], rng.beta(0.1, 20, columns - 4)])
    effect = np.concatenate([[2.0, -0.03, 0.4, 0.4], rng.normal(0, 0.02, columns - 4)])
    spread = np.where(np.arange(columns) == 1, 20.0, 1.0)
    folds = (prob + rng.normal(0, 0.4, (5, columns)) * prob * (1 - prob)).clip(0, 1)
    held = class_forecasts() if binary else value_forecasts()
    shape = (200, len(held.y))
    draws = rng.random(shape) < held.prob[:, 1] if binary else rng.normal(held.mean, 1, shape)
    sets = {"members": [[0], [1], [2, 3]], "coverage": [1, 0.97, 1], "purity": [1, 1, 0.98]}
    results = TableResults(
        model="logistic regression" if binary else "linear regression",
        targets=["recovery"],
        classes=["slow", "fast"] if binary else None,
        n_rows=len(held.y),
        keep_prob=pd.Series(prob, names),
        selection=Choice(0.1, [0, 1], 0.95, pd.DataFrame(sets)),
        effects=pd.DataFrame(
            {
                "input": range(columns),
                "term": names,
                "effect": effect,
                "lower": effect - 0.1 / spread,
                "upper": effect + 0.1 / spread,
                "spread": spread,
                "moves": abs(prob * effect * spread),
                "rows": len(held.y),
                "kind": "number",
                "baseline": "",
            }
        ),
        effect_level=0.9,
        effect_unit="the log-odds of fast" if binary else "recovery",
        ratio="odds" if binary else None,
        held_out=held if binary else [held],
        folds=5,
        fold_keep_prob=folds,
        fold_selected=folds > 0.8,
        observed=held.y[:, None],
        simulated=draws[..., None],
        training=TRAINING,
        notes=["3 rows with no target were left out."],
    )
    return replace(results, **changes)


def backtest(names, y, last):
    """Forecasts halfway between the last value and the truth."""
    paths = np.random.default_rng(3).normal((y + last) / 2, 0.5, (300, *y.shape))
    forecasts = np.stack([paths.mean(0), *np.quantile(paths, TAILS, axis=0)])
    scores = against_naive(names, y, forecasts, [last, 2 * last[0]], 2)
    return {"periods": len(y), "rolling": False, **scores}


def series(count=3, *, names=("prices", "wages", "output"), **changes):
    """Random walks, said to have one link: from the second series to the first."""
    rng = np.random.default_rng(2)
    names = [*names, *(f"series_{i}" for i in range(len(names), count))]
    index = pd.period_range("2000Q1", periods=88, freq="Q")
    values = 100 + rng.normal(size=(80, count)).cumsum(0)
    edge_prob = np.maximum(np.eye(count), 0.3 * rng.beta(0.2, 2, (count, count)))
    edge_prob[0, 1] = 0.96
    edges = pd.DataFrame(edge_prob).rename_axis(index="target", columns="source").stack()
    edges = edges.sort_values(ascending=False).reset_index(name="probability")
    edges = edges.query("source != target")
    results = SeriesResults(
        model="vector autoregression",
        history=pd.DataFrame(values, index[:80], names),
        n_rows=80,
        lags=4,
        edge_prob=edge_prob,
        edges=edges.assign(strength=0.3, selected=edges["probability"] > 0.9),
        links=pd.DataFrame(
            {"first": [0], "second": 1, "partial_correlation": -0.4, "probability": 0.99}
        ),
        fdr=0.1,
        lag_prob=np.array([1.0, 0.8, 0.1, 0.02]),
        paths=values[-1] + rng.normal(size=(300, 8, count)).cumsum(1),
        index=index[80:],
        backtest=backtest(names, values[-16:], values[-17:-1]),
        training=TRAINING,
        responses={(0, 1): rng.normal(0.7, 0.05, (300, 1)) ** np.arange(9)},
    )
    return replace(results, **changes)
