"""Tables with many small effects, where the default must predict as a tuned ridge does."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegressionCV, RidgeCV

from pyro_dropout import DropoutClassifier, DropoutRegressor

pytestmark = pytest.mark.filterwarnings("ignore:The evidence favours")

SEEDS = range(4)


def classes_under_strong_factors(seed, n_rows, n_columns=200):
    """Every column differs a little by class, beneath 15 shared factors that say nothing of it."""
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % 2
    factors = rng.normal(size=(n_rows, 15)) @ rng.normal(size=(15, n_columns))
    signal = 0.7 * np.outer(y - 0.5, rng.choice([-1, 1], n_columns))
    return signal + factors + rng.normal(size=(n_rows, n_columns)), y


def test_wide_classes_are_predicted_with_confidence():
    """The sampled posterior alone has a log-loss near 0.5 here, and a Bayesian ridge near 0.2."""
    for seed in SEEDS:
        X, y = classes_under_strong_factors(seed, 2080)
        model = DropoutClassifier().fit(X[:80], y[:80])
        assert -model.log_density(X[80:], y[80:]).mean() < 0.03 and model.dense_weight_ > 0.9


@pytest.mark.parametrize("most_components", [0, 2500])
def test_many_small_effects_are_predicted_as_by_tuned_ridge(most_components, rng, monkeypatch):
    monkeypatch.setattr("pyro_dropout._gaussian.ridge._MOST_COMPONENTS", most_components)
    X = rng.normal(size=(3200, 300))
    y = X @ rng.choice([-0.15, 0.15], 300) + rng.normal(size=3200)
    ours, theirs = (
        m.fit(X[:200], y[:200]) for m in (DropoutRegressor(), RidgeCV(np.logspace(0, 4)))
    )
    assert ours.score(X[200:], y[200:]) > theirs.score(X[200:], y[200:]) - 0.02
    lower, upper = ours.predict_interval(X[200:], level=0.9)
    assert np.mean((lower < y[200:]) & (y[200:] < upper)) == pytest.approx(0.9, abs=0.05)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_rare_words_are_predicted_as_well_as_by_tuned_ridge():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    rates = 3 / np.arange(10, 2010) * np.exp(np.outer([-0.5, 0.5], rng.normal(size=2000)))
    X = scipy.sparse.csr_array(rng.poisson(rates[y]))
    model = DropoutClassifier().fit(X[:600], y[:600])
    ridge = LogisticRegressionCV(Cs=[0.1, 0.3, 1, 3], cv=3, scoring="neg_log_loss")
    theirs = ridge.fit(X[:600], y[:600]).predict_log_proba(X[600:])[np.arange(2400), y[600:]]
    assert -model.log_density(X[600:], y[600:]).mean() < -1.05 * theirs.mean()


def test_an_effect_on_the_smallest_component_is_found():
    """Half of y's variance lies in the difference of two columns that correlate at 0.9996."""

    def shares_of_the_true_r2():
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            X, change = rng.normal(size=(3000, 20)), rng.normal(size=3000)
            X[:, 1], y = X[:, 0] + 0.03 * change, change + rng.normal(size=3000)
            model = DropoutRegressor(random_state=0).fit(X[:1000], y[:1000])
            true_r2 = 1 - np.mean((y - change)[1000:] ** 2) / y[1000:].var()
            yield model.score(X[1000:], y[1000:]) / true_r2

    assert min(shares_of_the_true_r2()) > 0.95


def test_heavy_rows_of_words_that_contradict_each_other_are_fitted(rng):
    X = rng.random((300, 400)) < 0.03
    y = X @ rng.normal(size=400) > 0
    X, y = np.vstack([X, X[:1]]), np.append(y, ~y[0])
    model = DropoutClassifier().fit(X, y, sample_weight=np.full(301, 1e6))
    assert model.score(X, y) > 0.99


@pytest.mark.parametrize("kind", ["barely more", "survey", "input noise"])
def test_uneven_weights_keep_a_wide_tables_predictions(kind, rng):
    X = rng.normal(size=(1060, 100))
    y = X[:, 0] + 0.5 * X[:, 1] + rng.normal(size=1060)
    weight = {"barely more": np.full(60, 1.0001), "survey": rng.uniform(0.5, 1.5, 60)}.get(kind)
    model = DropoutRegressor(**({"noise": "input"} if weight is None else {}))
    model.fit(X[:60], y[:60], sample_weight=weight)
    plain = DropoutRegressor().fit(X[:60], y[:60])
    assert model.score(X[60:], y[60:]) > plain.score(X[60:], y[60:]) - 0.1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_repeated_rows_of_a_wide_table_predict_better_than_a_coin(rng):
    X = rng.normal(size=(1200, 100))
    y = X[:, 0] + 0.5 * X[:, 1] + rng.normal(size=1200) > 0
    model = DropoutClassifier().fit(X[:200], y[:200], sample_weight=rng.integers(1, 4, 200))
    assert model.log_density(X[200:], y[200:]).mean() > np.log(0.5)
