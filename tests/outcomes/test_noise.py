"""Noise that is not one Normal, with no option given."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate

from pyro_dropout import DropoutRegressor, Stream, load


def reasons(model):
    return " ".join(model.structure_["reason"])


def cover_by_fifth(model, X, y):
    lower, upper = model.predict_interval(X, 0.9)
    inside = ((lower <= y) & (y <= upper))[np.argsort(model.predict(X))]
    return [own.mean() for own in np.array_split(inside, 5)]


def test_nothing_is_added_to_a_linear_table():
    rng, added = np.random.default_rng(0), []
    plain = DropoutRegressor(effects="linear", noise="constant", random_effects=None, drift=None)
    for _ in range(10):
        X = rng.normal(size=(150, 8))
        y = X[:, 0] - X[:, 1] + rng.normal(size=150)
        added.append(len((model := DropoutRegressor().fit(X, y)).structure_))
        if not added[-1]:
            assert_allclose(model.predict(9 * X), plain.fit(X, y).predict(9 * X), atol=1e-9)
            assert model.interactions().empty
    assert np.count_nonzero(added) <= 1
    assert list(model.structure_) == ["part", "columns", "size", "reason"]


@pytest.mark.parametrize("form", [np.asarray, Stream])
def test_an_input_that_sets_the_noise_is_found_and_not_selected(form, rng):
    X = rng.normal(size=(3500, 6))
    scale = np.exp(0.7 * X[:, 1])
    y = X[:, 0] + scale * rng.normal(size=3500)
    model = DropoutRegressor().fit(form(X[:500]), y[:500])
    assert model.select(0.05) == [0] and model.structure_["columns"].tolist() == [[1]]
    theirs = sm.WLS(y[:500], sm.add_constant(X[:500, 0]), scale[:500] ** -2).fit()
    row = model.summary().iloc[0]
    assert row["effect"] == pytest.approx(theirs.params[1], abs=theirs.bse[1])
    assert (row["upper"] - row["lower"]) / 3.92 == pytest.approx(theirs.bse[1], rel=0.2)
    lower, upper = model.predict_interval(X[500:], 0.9)
    assert np.median(abs(np.log((upper - lower) / 3.29 / scale[500:]))) < 0.12
    assert (
        DropoutRegressor(noise="constant", effects="linear").fit(X[:500], y[:500]).structure_.empty
    )


def test_a_skewed_amount_keeps_its_mean_and_is_never_negative(rng, tmp_path):
    X = rng.normal(size=(12_000, 4))
    mean = np.exp(0.7 * X[:, 0] + 0.3 * X[:, 1])
    y = mean * rng.gamma(1.5, 1 / 1.5, 12_000)
    DropoutRegressor().fit(X[:3000], y[:3000]).save(tmp_path / "model.pdo")
    model = load(tmp_path / "model.pdo")
    assert model.select(0.05) == [0, 1] and "leans upwards" in reasons(model)
    assert model.predict(X).mean() == pytest.approx(mean.mean(), rel=0.06)
    assert_allclose(cover_by_fifth(model, X[3000:], y[3000:]), 0.9, atol=0.05)
    assert min(model.predict(2 * X).min(), model.predict_interval(2 * X, 0.999)[0].min()) == 0
    assert model.to_arviz(X[:50], y[:50], num_samples=40)["posterior_predictive"]["y"].min() >= 0
    grid = np.linspace(-30, 60, 9001)
    density = np.exp(model.log_density(np.tile(X[0], (len(grid), 1)), grid))
    below = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert below[-1] == pytest.approx(1, abs=1e-3)
    assert np.interp(model.predict_interval(X[:1], 0.8)[1], grid, below) == pytest.approx(
        0.9, abs=1e-3
    )


@pytest.mark.parametrize("kind", ["censored", "hurdle"])
def test_an_amount_that_is_mostly_zero_keeps_its_total_and_the_error_rate(kind):
    rng, chosen = np.random.default_rng(0), []
    for _ in range(12):
        X = rng.normal(size=(600, 12))
        wish = 0.5 * X[:, 0] + 0.3 * X[:, 1] + rng.normal(size=600) - 0.6
        y = wish.clip(min=0) if kind == "censored" else (wish > 0) * rng.lognormal(size=600)
        chosen += (model := DropoutRegressor().fit(X, y)).select(0.1)
        assert_allclose(model.predict(X).sum(), y.sum(), rtol=0.1)
    assert chosen.count(0) == 12
    assert np.mean(np.array(chosen) > 1) <= 0.15


def test_rare_flags_are_seldom_selected_for_a_skewed_noise():
    rng, false = np.random.default_rng(0), 0
    for _ in range(4):
        X = np.c_[rng.normal(size=600), rng.random((600, 40)).argsort(0) < 4]
        chosen = DropoutRegressor().fit(X, X[:, 0] + rng.lognormal(size=600)).select(0.1)
        false += len(chosen) - 1
        assert 0 in chosen
    assert false <= 1


@pytest.mark.parametrize("kind", ["cauchy", "typing errors"])
def test_outliers_hide_no_effect(kind, rng):
    X, noise = rng.normal(size=(2400, 5)), rng.standard_t(1 if kind == "cauchy" else 99, 2400)
    y = X[:, 0] + 0.5 * X[:, 1] + noise
    y[:3] += np.array([1e7, 3e4, 500]) * (kind != "cauchy")
    model = DropoutRegressor().fit(X[:400], y[:400])
    assert model.select(0.05) == [0, 1] and "heavy tails" in reasons(model)
    assert np.abs(model.predict(X) - X[:, 0] - 0.5 * X[:, 1]).mean() < 0.2
    assert np.mean(cover_by_fifth(model, X[400:], y[400:])) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(("code", "count"), [(-999, 3), (99999, 1), (-88, 5), (9999.9, 100)])
def test_a_code_in_the_target_is_left_out(code, count, rng):
    X = rng.normal(size=(400, 3))
    y = X[:, 0] + rng.normal(size=400)
    with pytest.warns(UserWarning, match=f"extreme value, {code}, in {count} row"):
        model = DropoutRegressor().fit(X, np.r_[[code] * count, y[count:]])
    assert_allclose(model.predict(X), DropoutRegressor().fit(X[count:], y[count:]).predict(X))


def test_a_value_like_a_code_stays_where_an_input_explains_it(rng):
    X = np.c_[np.arange(300) < 9, rng.normal(size=300)]
    y = np.where(X[:, 0], 999, 20 + X[:, 1] + rng.normal(size=300))
    assert DropoutRegressor().fit(X, y).predict(X[:9]).mean() == pytest.approx(999, abs=2)


def test_overdispersed_counts_get_the_negative_binomials_answer(rng):
    X = rng.normal(size=(600, 10))
    mean = np.exp(2 + 0.4 * X[:, 0])
    y = rng.poisson(rng.gamma(1, mean))
    model = DropoutRegressor(likelihood="poisson").fit(X, y)
    assert model.select(0.05) == [0] and "negative binomial" in reasons(model)
    assert_allclose(
        model.predict(X), DropoutRegressor(likelihood="negative_binomial").fit(X, y).predict(X)
    )
    assert model.fit(X, rng.poisson(mean)).structure_.empty
    assert model.set_params(noise="constant", effects="linear").fit(X, y).structure_.empty


@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("seed", range(3))
def test_one_large_count_gives_about_its_mean(likelihood, seed):
    X, y = np.random.default_rng(seed).normal(size=(400, 5)), np.pad([31], (0, 199))
    predicted = DropoutRegressor(likelihood=likelihood).fit(X[:200], y).predict(X)
    assert predicted[:200].mean() == pytest.approx(y.mean(), rel=0.3)
    assert 0.4 < predicted[200:].mean() / y.mean() < 2.5  # One event says little about new rows.


def test_targets_that_share_their_noise_count_it_once(rng, tmp_path):
    X = pd.DataFrame(rng.normal(size=(2300, 20)))
    noise = (rng.normal(size=(2300, 1)) + 0.3 * rng.normal(size=(2300, 4))) * [1, -1, 10, 1]
    y = np.outer(X[0], [1, 2, 0, 0.5]) + noise + [0, 5, 50, 0]
    DropoutRegressor().fit(X[:300], y[:300]).save(tmp_path / "model.pdo")
    model, theirs = load(tmp_path / "model.pdo"), sm.OLS(y[:300], sm.add_constant(X[0][:300])).fit()
    assert model.select(0.1) == [0] and "share their noise" in reasons(model)
    table, error = model.summary().loc[0], noise.std(0) / 300**0.5
    assert_allclose((table["effect"] - np.array(theirs.params)[1]) / error, 0, atol=0.5)
    assert_allclose((table["upper"] - table["lower"]) / 3.92, error, rtol=0.15)
    lower, upper = model.predict_interval(X[300:], 0.9)
    assert_allclose(((lower < y[300:]) & (y[300:] < upper)).mean(0), 0.9, atol=0.04)
    best = -np.linalg.slogdet(2 * np.pi * np.e * np.cov(noise.T))[1] / 2
    assert model.log_density(X[300:], y[300:]).mean() == pytest.approx(best, abs=0.15)
    drawn = model.to_arviz(X[:1], y[:1], num_samples=400)["posterior_predictive"]["y"].values
    assert_allclose(np.corrcoef(drawn.reshape(-1, 4).T), np.corrcoef(noise.T), atol=0.1)
