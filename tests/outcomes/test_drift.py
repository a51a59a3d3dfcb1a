"""Rows in time order, and rows that only look so."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from statsmodels.tsa.statespace.structural import UnobservedComponents

from pyro_dropout import DropoutClassifier, DropoutRegressor, DropoutSurvival, Stream, load


def wandering(rng, shape, memory=0.95):
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], rng.normal(size=shape), axis=0)


def parts(model):
    return model.structure_["part"].tolist()


def dated(rng, n_rows=400, freq="D"):
    X = pd.DataFrame(wandering(rng, (n_rows, 4)), pd.date_range("2001", periods=n_rows, freq=freq))
    X = X.add_prefix("x").assign(x0=rng.normal(size=n_rows))
    return X, X["x0"] + 2 * wandering(rng, n_rows) + 0.5 * rng.normal(size=n_rows)


def test_unrelated_random_walks_are_seldom_selected():
    walks = np.random.default_rng(0).normal(size=(5, 150, 8)).cumsum(1)
    fits = [DropoutRegressor().fit(own[:, 1:], own[:, 0]) for own in walks]
    assert sum(len(fit.select(0.1)) for fit in fits) <= 1
    assert all("drift" in parts(fit) for fit in fits)
    assert len(DropoutRegressor(drift=None).fit(walks[0, :, 1:], walks[0, :, 0]).select()) > 1


def test_short_walks_are_seldom_selected_though_they_hide_their_drift():
    """With nothing to find, the false discovery rate is the share of fits that select anything."""
    walks = np.random.default_rng(0).normal(size=(20, 50, 8)).cumsum(1)
    fits = [DropoutRegressor().fit(own[:, 1:], own[:, 0]) for own in walks]
    assert np.mean([bool(fit.select(0.1)) for fit in fits]) <= 0.2


@pytest.mark.parametrize("kind", ["classes", "counts", "ranks", "times"])
def test_every_outcome_can_drift(kind, rng):
    X = np.c_[rng.normal(size=600), wandering(rng, (600, 6), 0.98)]
    f = 0.8 * X[:, 0] + 1.3 * wandering(rng, 600, 0.98)
    wait = rng.exponential(np.exp(-f))
    model, y = {
        "classes": (DropoutClassifier(), f > rng.logistic(size=600)),
        "counts": (DropoutRegressor(likelihood="poisson"), rng.poisson(np.exp(f))),
        "ranks": (
            DropoutClassifier(likelihood="ordinal"),
            np.digitize(f + rng.logistic(size=600), [-1, 1]),
        ),
        "times": (DropoutSurvival(), np.c_[wait.clip(max=3), wait < 3]),
    }[kind]
    assert model.fit(X, y).select(0.05) == [0] and "drift" in parts(model)
    if kind == "counts":
        assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.2)


def test_effects_and_forecasts_agree_with_a_state_space_model(rng):
    X, y = dated(rng)
    model = DropoutRegressor(always_keep=["x0"]).fit(X[["x0"]][:370], y[:370])
    exog = X[["x0"]].assign(one=1.0)
    theirs = UnobservedComponents(y[:370], irregular=True, autoregressive=1, exog=exog[:370]).fit(
        disp=0
    )
    row = model.summary().iloc[0]
    assert row["effect"] == pytest.approx(theirs.params["beta.x0"], abs=0.2 * theirs.bse["beta.x0"])
    assert (row["upper"] - row["lower"]) / 3.92 == pytest.approx(theirs.bse["beta.x0"], rel=0.15)
    forecast = theirs.get_forecast(30, exog=exog[370:])
    lower, upper = model.predict_interval(X[370:], 0.9)
    assert_allclose(model.predict(X[370:]), forecast.predicted_mean, atol=0.25)
    assert_allclose(upper - lower, 2 * scipy.stats.norm.ppf(0.95) * forecast.se_mean, rtol=0.15)
    assert (np.diff(upper - lower)[:10] > 0).all()


@pytest.mark.parametrize("form", ["index", "column", "text", "day first", "shuffled", "named"])
def test_dates_count_however_they_are_given(form, rng, tmp_path):
    X, y = dated(rng, 300)
    when = {
        "text": X.index.astype(str),
        "day first": X.index.strftime("%d/%m/%Y"),
        "named": range(300),
    }
    if form != "index":
        X = X.assign(when=when.get(form, X.index)).reset_index(drop=True)
    held = np.arange(300) % 6 == 3
    rows = rng.permutation(np.flatnonzero(~held)) if form == "shuffled" else np.flatnonzero(~held)
    model = DropoutRegressor(drift="when" if form == "named" else "auto").fit(
        X.iloc[rows], y.iloc[rows]
    )
    model.save(tmp_path / "model.pdo")
    loaded = load(tmp_path / "model.pdo")
    assert model.select(0.05) == ["x0"] and loaded.structure_.equals(model.structure_)
    predicted = loaded.predict(X[held])
    assert_allclose(predicted, model.predict(X[held]))
    assert_allclose(predicted[:2], loaded.predict(X[held][:2]))
    assert_allclose(model.contributions(X[held]).sum(axis=1), predicted)
    assert np.std(predicted - y[held]) < 1  # It is 2 without the level.


def test_rows_without_their_dates_get_no_level_and_say_so(rng):
    X, y = dated(rng)
    model = DropoutRegressor().fit(X, y)
    with pytest.warns(UserWarning, match="no times in the index"):
        lower, upper = model.predict_interval(X.reset_index(drop=True))
    assert y.between(lower, upper).mean() > 0.8 and np.median(upper - lower) > 4
    assert model.to_arviz(X, y, num_samples=20)["posterior"]["drift"].shape[-1] == 400


def test_a_season_is_found_and_carried_on(rng):
    X, y = dated(rng, 204, "MS")
    X["law"] = 1.0 * (np.arange(204) >= 150)
    y = y / 4 + 2 * np.isin(X.index.month, [11, 12]) - 1.5 * X["law"]
    model = DropoutRegressor().fit(X[:192], y[:192])
    assert model.select(0.05) == ["x0", "law"] and "season" in parts(model)
    assert np.std(model.predict(X[192:]) - y[192:]) < 0.4


@pytest.mark.parametrize("count", [4, 25])
def test_each_unit_of_a_panel_drifts_by_itself(count, rng):
    length = 600 // count
    X = pd.DataFrame(wandering(rng, (length, count, 4)).reshape(-1, 4)).add_prefix("x")
    X["x0"], X["shop"] = rng.normal(size=600), np.tile([f"shop {i}" for i in range(count)], length)
    X["day"] = pd.date_range("2020", periods=length).repeat(count)
    y = X["x0"] + 2 * wandering(rng, (length, count)).ravel() + 0.3 * rng.normal(size=600)
    model = DropoutRegressor().fit(X[:-count], y[:-count])
    assert {*model.select(0.05)} - {"shop"} == {"x0"}
    assert any("within each 'shop'" in reason for reason in model.structure_["reason"])
    assert np.mean((model.predict(X[-count:]) - y[-count:]) ** 2) < 1.5  # It is 4 without.


@pytest.mark.parametrize("by", [["y"], ["group", "y"], ["class"], ["group", "class"], ["x1"]])
def test_a_sorted_table_loses_nothing(by, rng):
    X = (
        pd.DataFrame(rng.normal(size=(400, 5)))
        .add_prefix("x")
        .assign(group=rng.integers(10, size=400))
    )
    y = X["x0"] + 0.6 * X["x1"] ** 2 + 0.5 * X["x2"] + rng.normal(size=400)
    order = X.assign(y=y, **{"class": y > 0.5}).sort_values(by).index
    model, y = (DropoutClassifier(), y > 0.5) if "class" in by else (DropoutRegressor(), y)
    before = model.fit(X, y).keep_prob_
    assert_allclose(model.fit(X.loc[order], y[order]).keep_prob_, before, atol=0.05)
    assert "drift" not in parts(model)
    assert any("sorted by the target" in text for text in model.notices_) == (by != ["x1"])


@pytest.mark.parametrize("by", [["any"], ["any", "x4"], ["third"], ["proxy"], ["group", "half"]])
def test_a_table_that_is_roughly_in_the_order_of_y_loses_nothing(by, rng):
    X = pd.DataFrame(rng.normal(size=(600, 5))).add_prefix("x")
    X["group"] = rng.integers(4, size=600)
    y = 0.5 * X["x0"] + 0.4 * X["x1"] + rng.normal(size=600)
    y = y.clip(lower=0) if "any" in by else y
    keys = {"any": y > 0, "half": y > 0, "third": y.rank() // 200, "proxy": y + rng.random(600)}
    order = X.assign(**keys).sort_values(by, kind="stable").index
    model = DropoutRegressor().fit(X.loc[order], y[order])
    assert model.keep_prob_[:2].min() > 0.95
    assert "drift" not in parts(model)


def test_rows_filed_by_arm_and_then_by_another_outcome_keep_the_arms_effect(rng):
    arm = np.arange(400) // 200
    pain = 0.5 * arm + rng.normal(size=400)
    order, y = np.lexsort((pain, arm)), pain + 0.6 * rng.normal(size=400)
    X = pd.DataFrame({"arm": arm, "age": rng.normal(size=400)})
    model = DropoutRegressor(always_keep=["arm"]).fit(X.iloc[order], y[order])
    assert model.coef_[0] == pytest.approx(y[200:].mean() - y[:200].mean(), abs=0.05)
    assert any("sorted by 'arm'" in text for text in model.notices_)


def test_clusters_and_an_undated_drift_fit_beside_words(rng):
    X = pd.DataFrame(1.0 * (rng.random((500, 210)) < 0.2)).add_prefix("word")
    codes = rng.integers(30, size=500)
    y = X["word0"] + rng.normal(size=30)[codes] + 2 * wandering(rng, 500) + rng.normal(size=500)
    model = DropoutRegressor(random_effects=["shop"]).fit(X.assign(shop=codes), y)
    assert {"clusters", "drift"} <= {*parts(model)}
    assert "word0" in model.select()


def test_a_fit_that_cannot_drift_says_that_the_rows_do(rng):
    X, y = dated(rng)
    with pytest.warns(UserWarning, match="drift along the rows, which a fit to a Stream cannot"):
        model = DropoutRegressor(effects="linear").fit(Stream(X.to_numpy()), y)
    assert "drift along" in model.notices_[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drift": "dya"}, "drift names 'dya'"),
        ({"drift": "kind"}, "dates or numbers"),
        ({"drift": "flag"}, "3 different times"),
        ({"drift": "x1", "hidden_layer_sizes": 4}, "drift needs an intercept"),
    ],
)
def test_a_drift_that_cannot_be_had_is_refused(options, message, rng):
    X, y = dated(rng, 40)
    with pytest.raises(ValueError, match=message):
        DropoutRegressor(**options).fit(X.assign(kind=["a", "b"] * 20, flag=[0, 1] * 20), y)
