"""Two repairs of the dense member, each judged on fresh rows with and without it."""

import math

import numpy as np
import pytest

from pyro_dropout import DropoutClassifier, DropoutRegressor
from pyro_dropout._regression import calibration, linear, sampling, table

pytestmark = pytest.mark.filterwarnings("ignore:The evidence favours")

SEEDS = range(4)


def classes_under_strong_factors(seed, n_rows, n_columns=200):
    """Every column differs a little by class, beneath 15 shared factors that say nothing of it."""
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % 2
    factors = rng.normal(size=(n_rows, 15)) @ rng.normal(size=(15, n_columns))
    signal = 0.7 * np.outer(y - 0.5, rng.choice([-1, 1], n_columns))
    return signal + factors + rng.normal(size=(n_rows, n_columns)), y


def test_counting_rows_eight_times_lowers_the_loss_on_a_wide_table(monkeypatch):
    def losses():
        for seed in SEEDS:
            X, y = classes_under_strong_factors(seed, 2080)
            model = DropoutClassifier(random_state=0).fit(X[:80], y[:80])
            yield -model.log_density(X[80:], y[80:]).mean()

    refitted = np.array(list(losses()))
    monkeypatch.setattr(calibration, "UNDERCONFIDENT", math.inf)  # The logits are still rescaled.
    ratios = refitted / list(losses())
    assert (ratios < 1).all()
    assert ratios.mean() < 0.7


def test_a_wider_slab_finds_an_effect_on_the_smallest_component(monkeypatch):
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
    # The sampler and the search for joint effects can find the pair too, so both stand aside.
    monkeypatch.setattr(table, "with_joint_effects", lambda *unchanged: unchanged)
    monkeypatch.setattr(sampling, "_mean_is_all_tail", lambda *_: True)
    assert min(shares_of_the_true_r2()) > 0.95
    monkeypatch.setattr(linear, "_with_wider_slab", lambda *_: None)
    assert max(shares_of_the_true_r2()) < 0.05


def test_heavy_rows_of_words_that_contradict_each_other_are_fitted(rng):
    X = rng.random((300, 400)) < 0.03
    y = X @ rng.normal(size=400) > 0
    X, y = np.vstack([X, X[:1]]), np.append(y, ~y[0])
    model = DropoutClassifier().fit(X, y, sample_weight=np.full(301, 1e6))
    assert model.score(X, y) > 0.99
