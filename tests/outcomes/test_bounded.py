"""Amounts with zeros, successes out of trials, and shares, as users meet them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.othermod.betareg import BetaModel

from pyro_dropout import DropoutRegressor, compare, load
from tests.outcomes.test_against_peers import NAMES, assert_agrees, table
from tests.report.reading import Page


def amounts(mean, rng):
    """Tweedie, with a power of 1.5 and a dispersion of 8."""
    number = rng.poisson(mean**0.5 / 4)
    return (number > 0) * rng.gamma(number.clip(min=1), 4 * mean**0.5)


@pytest.mark.parametrize("kind", ["tweedie", "gamma", "binomial", "beta"])
def test_with_all_kept_effects_are_statsmodels(kind):
    X, f, rng = table(600)
    f, x, extra, families = f.to_numpy() / 2, sm.add_constant(X), {}, sm.families
    if kind == "tweedie":
        extra = {"offset": rng.uniform(-1, 1, 600)}
        y = amounts(50 * np.exp(f + extra["offset"]), rng)
        theirs = sm.GLM(y, x, families.Tweedie(var_power=1.5), **extra).fit()
    elif kind == "gamma":
        y = rng.gamma(4, 1e6 * np.exp(f))
        theirs = sm.GLM(y, x, families.Gamma(families.links.Log())).fit()
    elif kind == "binomial":
        extra = {"trials": (n := rng.integers(1, 30, 600))}
        y = rng.binomial(n, expit(f))
        theirs = sm.GLM(np.c_[y, n - y], x, families.Binomial()).fit()
    else:
        theirs = BetaModel(y := rng.beta(9 * expit(f), 9 * expit(-f)), x).fit(disp=0)
    model = DropoutRegressor(likelihood=kind.replace("gamma", "tweedie"), always_keep=NAMES)
    assert_agrees(
        model.set_params(effects="linear").fit(X, y, **extra),
        theirs.params[NAMES],
        theirs.bse[NAMES],
    )
    predicted = model.predict(X, offset=extra.get("offset"))
    assert_allclose(predicted, theirs.fittedvalues, rtol=0.04)


@pytest.mark.parametrize("kind", ["tweedie", "binomial", "beta"])
def test_each_takes_curves_clusters_saving_arviz_and_the_report(kind, rng, tmp_path):
    X = pd.DataFrame(rng.uniform(-2, 2, (500, 3)), columns=NAMES)
    site = rng.integers(25, size=500)
    X["site"] = [f"s{one}" for one in site]
    f, trials = np.cos(1.5 * X["a"]) + rng.normal(0, 0.6, 25)[site], rng.integers(1, 40, 500)
    chance = rng.beta(8 * expit(f), 8 * expit(-f))
    end = (np.c_[-f - 2, 0 * f, f - 2] + rng.gumbel(size=(500, 3))).argmax(1)
    y, most = {
        "tweedie": (amounts(40 * np.exp(f), rng), np.inf),
        "binomial": (rng.binomial(trials, chance), trials),
        "beta": (np.choose(end, [0, chance, 1]), 1),
    }[kind]
    extra = {"trials": trials} if kind == "binomial" else {}
    DropoutRegressor(likelihood=kind).fit(X, y, **extra).save(tmp_path / "m.pdo")
    model = load(tmp_path / "m.pdo")
    assert model.keep_prob_[0] > 0.99 and set(model.structure_["part"]) == {"curve", "clusters"}
    lower, upper = model.predict_interval(X, 0.9, **extra)
    assert lower.min() == 0 and (upper <= most).all()
    assert ((lower <= y) & (y <= upper)).mean() > 0.88 > ((lower < y) & (y < upper)).mean() - 0.04
    mean = model.predict(X) * extra.get("trials", 1)
    assert mean.mean() == pytest.approx(y.mean(), rel=0.05) and model.score(X, y, **extra) > 0.2
    data = model.to_arviz(X, y, num_samples=100, **extra)
    draws = data["posterior_predictive"]["y"].values
    assert draws.mean() == pytest.approx(mean.mean(), rel=0.05) and (draws <= most).all()
    pointwise = np.log(np.exp(data["log_likelihood"]["y"].values).mean((0, 1)))
    assert pointwise.mean() == pytest.approx(model.log_density(X, y, **extra).mean(), abs=0.02)
    model.report(X, y, tmp_path / "r.html", cv=2, **extra)
    found = Page(tmp_path / "r.html")["findings"]
    assert "better than a naive guess" in found and "too narrow" not in found


def test_overdispersed_successes_select_no_noise_and_rows_have_their_own_chance(rng):
    X, trials = rng.normal(size=(300, 20)), rng.integers(50, 5000, 300)
    chance = rng.beta(6 * expit(X[:, 0]), 6 * expit(-X[:, 0]))
    model = DropoutRegressor(likelihood="binomial").fit(
        X, y := rng.binomial(trials, chance), trials=trials
    )
    lower, upper = model.predict_interval(X, 0.9)
    assert model.select() == [0] and 0.85 < ((lower < chance) & (chance < upper)).mean() < 0.95
    assert np.isfinite(compare({"it": model}, X, y, trials=trials, cv=2)["elpd"]).all()


def test_rare_successes_in_millions_of_trials(rng):
    X, f, rng = table(200)
    trials = rng.integers(10**6, 10**7, 200)
    y = rng.binomial(trials, expit(f / 4 - 9))
    theirs = sm.GLM(np.c_[y, trials - y], sm.add_constant(X), sm.families.Binomial()).fit()
    model = DropoutRegressor(likelihood="binomial", always_keep=NAMES, effects="linear")
    assert_agrees(model.fit(X, y, trials=trials), theirs.params[NAMES], theirs.bse[NAMES])


def test_amounts_with_a_long_tail_count_for_less(rng):
    X = rng.normal(size=(1500, 20))
    y = np.exp(X[:, 0] / 2 + 1.5 * rng.normal(size=1500)) * (rng.random(1500) < 0.8)
    model = DropoutRegressor(likelihood="tweedie").fit(X, y)
    assert model.select() == [0] and model.structure_["part"].tolist() == ["dispersion"]


@pytest.mark.parametrize(
    ("kind", "bad", "extra", "message"),
    [
        ("tweedie", -2, {}, "is -2 in row 3.*numbers from 0"),
        ("beta", 40, {}, "is 40 in row 3.*divide percentages by 100"),
        ("binomial", 2.5, {"trials": 5}, "is 2.5 in row 3"),
        ("binomial", 6, {"trials": 5}, "more successes than trials in row 3"),
        ("binomial", 6, {}, "in row 3. Pass their numbers as trials="),
        ("binomial", 0, {"trials": np.r_[5, np.nan, [5] * 18]}, "trials must be whole.*row 1"),
        ("poisson", 0, {"trials": 5}, "Poisson likelihood takes no trials"),
    ],
)
def test_a_y_outside_the_support_is_named(kind, bad, extra, message, rng):
    y = np.where(np.arange(20) == 3, bad, np.arange(20) % 2)
    with pytest.raises(ValueError, match=message):
        DropoutRegressor(likelihood=kind).fit(rng.normal(size=(20, 2)), y, **extra)
