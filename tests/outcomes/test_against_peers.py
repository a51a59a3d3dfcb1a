"""With everything kept, effects and intervals are statsmodels'."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

from pyro_dropout import DropoutClassifier, DropoutRegressor, DropoutSurvival

NAMES = ["a", "b", "c"]


def table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)) + rng.normal(size=(n_rows, 1)) / 2, columns=NAMES)
    return X, X["a"] * 1.2 - X["b"] * 0.4, rng


def assert_agrees(model, effect, error):
    ours = model.summary().loc[NAMES]
    assert_allclose((ours["effect"] - np.asarray(effect)) / np.asarray(error), 0, atol=0.25)
    assert_allclose((ours["upper"] - ours["lower"]) / 3.92, error, rtol=0.1)
    assert_allclose(np.ravel(model.coef_)[:3], ours["effect"])


@pytest.mark.parametrize("slopes", [[], ["a"]])
def test_random_effects_are_a_mixed_models(slopes):
    X, _, rng = table(400)
    X["id"] = person = rng.integers(40, size=400)
    X["b"], own = rng.normal(size=40)[person], rng.normal(size=(40, 2))
    y = X["a"] - X["b"] + 2 * own[person, 0] + rng.normal(size=400)
    y += len(slopes) * X["a"] * (own @ [0.5, 0.5])[person]
    model = DropoutRegressor(random_effects={"id": slopes}, always_keep=NAMES).fit(X, y)
    varying = sm.add_constant(X[NAMES] - X[NAMES].mean())[["const", *slopes]]
    theirs = sm.MixedLM(y, sm.add_constant(X[NAMES]), X["id"], varying).fit()
    assert_agrees(model, theirs.params[NAMES], theirs.bse[NAMES])
    assert_allclose(model.summary()["spread"].dropna(), np.diag(theirs.cov_re) ** 0.5, rtol=0.06)
    assert_allclose(model.predict(X), theirs.fittedvalues, atol=0.15)


def test_crossed_effects_are_variance_components():
    X, f, rng = table(500)
    X["u"], X["v"] = rng.integers(30, size=500), rng.integers(20, size=500)
    X["b"] = rng.normal(size=20)[X["v"]]
    X["y"] = f + rng.normal(size=30)[X["u"]] + rng.normal(0, 2, 20)[X["v"]] + rng.normal(size=500)
    model = DropoutRegressor(random_effects=["u", "v"], always_keep=NAMES)
    model.fit(X.drop(columns="y"), X["y"])
    parts = {"u": "0 + C(u)", "v": "0 + C(v)"}
    theirs = sm.MixedLM.from_formula(
        "y ~ a + b + c", X, vc_formula=parts, groups=np.ones(500)
    ).fit()
    assert_agrees(model, theirs.params[NAMES], theirs.bse[NAMES])
    assert_allclose(model.summary()["spread"].dropna(), theirs.vcomp**0.5, rtol=0.06)


@pytest.mark.parametrize("n_classes", [2, 7])
def test_ordered_classes_are_an_ordered_logit(n_classes):
    X, f, rng = table(400)
    y = pd.qcut(2 * f + rng.logistic(size=400), n_classes, labels=False)
    model = DropoutClassifier(likelihood="ordinal", always_keep=NAMES).fit(X, y)
    theirs = OrderedModel(y, X, distr="logit").fit(method="bfgs", disp=False)
    assert_agrees(model, theirs.params[NAMES], theirs.bse[NAMES])
    assert_allclose(model.predict_proba(X), theirs.predict(X), atol=0.03)
    cuts = theirs.model.transform_threshold_params(theirs.params)[1:-1]
    assert_allclose(model.cut_points_ - model.intercept_, cuts, atol=0.12)


def test_hazard_ratios_are_a_cox_models():
    X, f, rng = table(400)
    time, end = 5 * rng.exponential(np.exp(-f)) ** 0.7, rng.uniform(0, 15, 400)
    y = pd.DataFrame({"time": np.minimum(time, end), "event": time < end})
    model = DropoutSurvival(always_keep=NAMES).fit(X, y)
    theirs = sm.PHReg(y["time"], X, y["event"]).fit()
    assert_agrees(model, theirs.params, theirs.bse)
    assert_allclose(model.summary()["hazard_ratio"], np.exp(model.coef_))


def test_the_lognormal_is_least_squares_on_logarithms():
    X, f, rng = table(400)
    y = 1e5 * np.exp(f / 2 + rng.normal(0, 0.6, 400))
    model = DropoutRegressor(likelihood="lognormal", always_keep=NAMES).fit(X, y)
    theirs = sm.OLS(np.log(y), sm.add_constant(X)).fit()
    assert_agrees(model, theirs.params[NAMES], theirs.bse[NAMES])
    ends = theirs.get_prediction().conf_int(obs=True, alpha=0.1).T
    assert_allclose(model.predict_interval(X), np.exp(ends), rtol=0.02)
    assert_allclose(model.predict(X), np.exp(theirs.fittedvalues + theirs.scale / 2), rtol=0.02)


def test_uneven_noise_gives_weighted_least_squares():
    X, f, rng = table(1500)
    scale = np.exp(0.6 * X["c"])
    y = f + scale * rng.normal(size=1500)
    model = DropoutRegressor(noise="input", always_keep=NAMES).fit(X, y)
    theirs = sm.WLS(y, sm.add_constant(X), scale**-2).fit()
    assert_agrees(model, theirs.params[NAMES], theirs.bse[NAMES])
    lower, upper = model.predict_interval(X)
    assert np.quantile(abs((upper - lower) / 3.29 / scale - 1), 0.95) < 0.15
