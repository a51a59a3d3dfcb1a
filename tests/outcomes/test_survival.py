"""Censored times as users meet them, and their statistics against direct computation."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from pyro_dropout import DropoutRegressor, DropoutSurvival, Stream, compare, load
from pyro_dropout._core.moments import Moments
from pyro_dropout._data.survival import concordance, kaplan_meier
from pyro_dropout.likelihoods._hazard import Hazard
from tests import cases
from tests.report.reading import Page

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(600, 5)), columns=["age", "dose", "a", "b", "c"])
RISK = (0.8 * X["age"] - 0.5 * X["dose"]).to_numpy()
WAIT, END = 100 * rng.exponential(np.exp(-RISK)) ** 0.6, rng.uniform(0, 250, 600)
Y = pd.DataFrame({"time": np.minimum(WAIT, END), "event": 1 * (WAIT < END)})


@pytest.fixture(scope="module")
def model():
    return DropoutSurvival().fit(X, Y)


@given(st.integers(0, 999))
def test_concordance_and_kaplan_meier_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    time, risk, weight = rng.integers(1, [[8], [12], [4]], (3, 30))
    event = np.r_[True, rng.random(29) < 0.6]
    time[0], y = 0, np.r_[0.5, np.where(event, time, -time)[1:]]
    first = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    right = (1 + np.sign(risk[:, None] - risk)) / 2
    expected = np.average(right, weights=first * np.outer(weight, weight))
    assert concordance(y, risk, weight) == pytest.approx(expected)
    data = stats.CensoredData.right_censored(abs(y).repeat(weight), ~event.repeat(weight))
    times = np.linspace(0, time.max(), 9)
    assert_allclose(kaplan_meier(y, times, weight), stats.ecdf(data).sf.evaluate(times), atol=1e-12)


@torch.no_grad()
def test_the_hazard_agrees_with_its_own_draws_and_with_monte_carlo():
    hazard = Hazard(knots=[0.5, 2], events=[1, 1, 1]).double()
    cases.scatter(hazard)
    noise, f = hazard.noise(), torch.tensor([[-0.5], [0.0], [1.0]]).double()
    fn, y = hazard.distribution(f, *noise), torch.tensor([[0.3], [-1.0], [2.5]]).double()
    draws = fn.sample((20_000,))
    assert cases.standard_errors_off(draws, fn.mean) < 4.5
    assert (
        cases.standard_errors_off(
            (draws > y.abs()).double(), hazard.log_prob(-y.abs(), f, *noise).exp()
        )
        < 4.5
    )
    density = (fn.cdf(y.abs() + 1e-6) - fn.cdf(y.abs())) / 1e-6
    assert_allclose(hazard.log_prob(y.abs(), f, *noise).exp(), density, rtol=1e-4)
    sampled = hazard.log_prob(y, f + 0.7 * torch.randn(20_000, 3, 1), *noise)
    assert (
        cases.standard_errors_off(sampled, hazard.closed_form(y, Moments(f, 0 * f + 0.49), *noise))
        < 4.5
    )


def test_it_selects_ranks_and_draws_the_curves(model):
    assert model.select() == ["age", "dose"]
    assert np.corrcoef(model.predict(X), RISK)[0, 1] > 0.99 and abs(model.predict(X).mean()) < 1e-6
    assert 0.68 < model.score(X, Y) < 0.78
    times = np.array([0, 30, 80, 150])
    truth = np.exp(-np.exp(RISK)[:, None] * (times / 100) ** (1 / 0.6))
    alive, (lower, upper) = model.predict_survival(X, times), model.survival_band(X, times)
    assert abs(alive - truth).mean() < 0.025
    assert ((lower <= truth) & (truth <= upper)).mean() > 0.85 and (upper - lower).mean() < 0.12


FORMS = {
    "structured": np.array(
        list(zip(Y["event"], Y["time"], strict=True)), [("dead", "?"), ("t", "f8")]
    ),
    "array": Y.to_numpy(),
    "swapped": Y[["event", "time"]].set_axis(["status", "days"], axis=1),
    "durations": Y.assign(time=pd.to_timedelta(Y["time"], "D")),
    "other units": Y.assign(time=Y["time"] * 1e6),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_y_gives_the_same_fit(model, form):
    assert_allclose(DropoutSurvival().fit(X, FORMS[form]).coef_, model.coef_, atol=0.01)


def test_streams_networks_and_times_of_zero(model):
    streamed = DropoutSurvival().fit(Stream(X.to_numpy()), Y)
    assert_allclose(streamed.coef_, model.coef_, atol=0.02)
    at_once = DropoutSurvival().fit(X, Y.assign(time=Y["time"].mask(Y["time"] < 10, 0)))
    assert_allclose(at_once.coef_, model.coef_, atol=0.05)
    network = DropoutSurvival(hidden_layer_sizes=4, guide="for").fit(X, Y)
    assert abs(network.predict_survival(X, [80]) - model.predict_survival(X, [80])).mean() < 0.06


def test_saving_arviz_compare_and_the_report(model, tmp_path):
    model.save(tmp_path / "model.pdo")
    again = load(tmp_path / "model.pdo")
    assert_allclose(again.survival_band(X, [50]), model.survival_band(X, [50]))
    assert "likelihood" not in clone(again).get_params()
    data = again.to_arviz(X, Y, num_samples=200)
    assert_allclose(data["observed_data"]["event"], Y["event"])
    outlasts = (data["posterior_predictive"]["y"] > 80).mean()
    assert outlasts == pytest.approx(model.predict_survival(X, 80).mean(), abs=0.01)
    models = {"all": model, "fixed": DropoutSurvival(guide="fixed")}
    assert compare(models, X, FORMS["structured"], cv=2).index[0] == "all"
    assert cross_val_score(model, X, Y, cv=2).min() > 0.65
    model.report(X, Y, tmp_path / "r.html", cv=2)
    found = Page(tmp_path / "r.html")["findings"]
    assert "times the hazard" in found and "agree with Kaplan-Meier" in found
    assert "better than one curve" in found


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y.assign(time=Y["time"].mask(Y.index == 4, -3)), "'time' is -3.0 in row 4.*not negative"),
        (Y.assign(event=0), "has no events"),
        (Y.assign(event=Y["event"] + 1), "'event' is 2 in row"),
        (Y.assign(event=Y["event"].mask(Y.index == 2)), "'event' is nan in row 2"),
        (Y["time"], "two columns, time and event"),
    ],
)
def test_bad_times_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        DropoutSurvival().fit(X, y)


def test_a_regression_on_censored_times_names_the_estimator():
    with pytest.warns(UserWarning, match="'status' like whether its event.*DropoutSurvival"):
        DropoutRegressor().fit(X.assign(status=Y["event"]), Y["time"].rename("FollowUpDays"))


def test_a_flag_named_for_censoring_is_warned_of(rng):
    X, wait = rng.normal(size=(60, 2)), rng.exponential(size=60)
    with pytest.warns(UserWarning, match="'censored' is read as 1 where the event was seen"):
        DropoutSurvival().fit(X, pd.DataFrame({"time": wait.clip(max=1), "censored": wait > 1}))
