"""Survival in periods, spells and strata, and effects that change with time."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from pyro_dropout import DropoutSurvival, load
from pyro_dropout._data.survival import concordance, kaplan_meier
from tests.outcomes.test_against_peers import NAMES, assert_agrees, table
from tests.report.reading import Page


@pytest.mark.parametrize("first", [0, 1])
def test_whole_periods_give_the_discrete_models_effects_and_the_observed_curve(first):
    X, f, rng = table(800)
    wait = rng.exponential(np.exp(-f / 2))
    time, event = np.floor(wait).clip(max=3).astype(int), wait < 4
    model = DropoutSurvival(always_keep=NAMES).fit(X, np.c_[time + first, event])
    rows = np.arange(800).repeat(time + 1)
    period = pd.Series(rows).groupby(rows).cumcount().to_numpy()
    exog = np.c_[X.iloc[rows], np.eye(4)[period]]
    family = sm.families.Binomial(sm.families.links.CLogLog())
    theirs = sm.GLM(event[rows] & (period == time[rows]), exog, family).fit()
    assert_agrees(model, theirs.params[:3], theirs.bse[:3])
    alive = model.predict_survival(X, np.arange(4) + first).mean(0)
    assert_allclose(alive, [(wait > end).mean() for end in (1, 2, 3, 4)], atol=0.01)


@pytest.mark.parametrize("kind", ["ages", "visits", "heap", "cured", "all end"])
def test_the_baseline_follows_the_data(kind, rng):
    wait, visits = rng.exponential(10, 300), np.array([1, 3, 6, 12, 24, 60])
    time, at = {
        "ages": (60 + 8 * rng.weibull(3, 300), [30, 55, 67]),
        "visits": (visits[np.searchsorted(visits, wait).clip(max=5)], [1, 5, 6, 11, 12, 23, 24]),
        "heap": (np.where(rng.random(300) < 0.4, 7, wait).round(2), [6.9, 7, 20]),
        "cured": (np.where(wait < 8, wait, 99), [8, 20, 50]),
        "all end": (np.ceil(wait / 10).clip(max=3), [1, 2, 3]),
    }[kind]
    X = rng.normal(size=(300, 2))
    model, seen = DropoutSurvival().fit(X, np.c_[time, time < 99]), (time[:, None] > at).mean(0)
    assert_allclose(model.predict_survival(X, at).mean(0), seen, atol=0.02)
    lower, upper = np.mean(model.survival_band(X, at), axis=1)
    assert (lower < seen + 0.005).all() and (seen <= upper).all()


def test_late_entry_and_strata_are_coxs(tmp_path):
    X, f, rng = table(1500)
    X["site"] = np.array(["a", "b", "c"])[site := np.digitize(X["a"], [-0.5, 0.5])]
    wait = rng.exponential(np.exp(-f / 2)) ** np.array([0.4, 1, 1.5])[site]
    start = rng.uniform(0, 0.6, 1500) * (rng.random(1500) < 0.7)
    y = pd.DataFrame({"start": start, "stop": wait.clip(max=2), "event": wait < 2})
    X, y, site, f = (own[wait > start] for own in (X, y, site, f))
    DropoutSurvival(strata=["site"], always_keep=NAMES).fit(X, y).save(tmp_path / "m.pdo")
    model = load(tmp_path / "m.pdo")
    theirs = sm.PHReg(y["stop"], X[NAMES], y["event"], entry=y["start"], strata=site).fit()
    assert_agrees(model, theirs.params, theirs.bse)
    truth = np.exp(-np.exp(f / 2) * 0.5 ** np.array([2.5, 1, 1 / 1.5])[site])
    assert abs(model.predict_survival(X, [0.5])[:, 0] - truth).mean() < 0.03
    assert model.select() == NAMES and model.score(X, y) > 0.55
    draws = model.to_arviz(X, y, num_samples=40)["posterior_predictive"]["y"]
    assert (draws > y["start"].to_numpy()).all()
    model.report(X, y, tmp_path / "r.html", cv=2)
    assert "agree with Kaplan-Meier" in Page(tmp_path / "r.html")["findings"]
    with pytest.raises(ValueError, match=r"row 0, 'site' is missing, or is a stratum"):
        model.predict_survival(X.assign(site="d"), [1])


def test_a_life_in_two_spells_is_the_same_life(rng):
    X = pd.DataFrame(rng.normal(size=(300, 3)), columns=NAMES).assign(id=range(300))
    wait = rng.exponential(np.exp(-X["a"]))
    whole = pd.DataFrame({"time": wait, "event": 1, "start": 0.0})
    spells = pd.concat([whole.assign(time=wait / 2, event=0), whole.assign(start=wait / 2)])
    one, two = (DropoutSurvival().fit(*own) for own in [(X, whole), (pd.concat([X, X]), spells)])
    assert_allclose(two.summary()["effect"], one.summary()["effect"], atol=0.01)
    assert "id: Left out: no label has more than one event." in two.notices_
    assert two.structure_.empty and one.score(pd.concat([X, X]), spells) == one.score(X, whole)


def test_repeated_events_get_a_level_for_each_person(rng):
    person, own = np.arange(80).repeat(6), rng.normal(size=(2, 80))
    X = pd.DataFrame({"dose": own[0, person], "patient": [f"p{one}" for one in person]})
    stop = pd.Series(rng.exponential(np.exp(-own.sum(0)[person]))).groupby(person).cumsum()
    start = stop.groupby(person).shift(fill_value=0)
    model = DropoutSurvival().fit(X, np.c_[stop, np.ones(480), start])
    assert "clusters" in set(model.structure_["part"]) and 0.6 < model.coef_[0] < 1.4


def test_curves_that_cross_are_told_apart(rng, tmp_path):
    arm = rng.integers(2, size=1000)
    wait = np.where(arm, 1.1 * rng.weibull(0.6, 1000), rng.weibull(2.5, 1000))
    X = pd.DataFrame({"arm": arm.astype(str), "noise": rng.normal(size=1000)})
    y, times = np.c_[wait.clip(max=1.3), wait < 1.3], np.array([0.3, 0.8, 1.25])
    DropoutSurvival().fit(X, y).save(tmp_path / "m.pdo")
    model, plain = load(tmp_path / "m.pdo"), DropoutSurvival(effects="linear").fit(X, y)
    assert model.select() == ["arm"] and model.structure_["part"].tolist() == ["change"]
    draws = model.to_arviz(X, y, num_samples=100)
    drawn = draws["posterior_predictive"]["y"].values.reshape(-1, 1000)
    for rows in arm == 0, arm == 1:
        seen = (wait[rows, None] > times).mean(0)
        assert_allclose(model.predict_survival(X[rows], times).mean(0), seen, atol=0.03)
        assert_allclose((drawn[:, rows, None] > times).mean((0, 1)), seen, atol=0.03)
    density = model.log_density(X, y).mean()
    assert plain.structure_.empty and density > plain.log_density(X, y).mean() + 0.1
    assert draws["log_likelihood"]["y"].mean() == pytest.approx(density, abs=0.02)
    model.report(X, y, tmp_path / "r.html", cv=2)
    assert "changes with time" in Page(tmp_path / "r.html")["findings"]


def test_proportional_hazards_are_seldom_said_to_change(rng):
    claims = 0
    for _ in range(10):
        X = rng.normal(size=(200, 6))
        wait = rng.exponential(np.exp(-X[:, 0] - X[:, 1])) ** 0.5
        parts = DropoutSurvival().fit(X, np.c_[wait.clip(max=2), wait < 2]).structure_["part"]
        claims += "change" in set(parts)
    assert claims <= 1


@given(st.integers(0, 999))
def test_statistics_count_only_those_at_risk(seed):
    rng = np.random.default_rng(seed)
    start, length, risk, stratum = rng.integers([[0], [1], [0], [0]], [[4], [6], [9], [2]], (4, 40))
    time, event, weight = start + length, rng.random(40) < 0.7, np.ones(40)
    y, is_in = np.where(event, time, -time), start < time[:, None]
    pairs = event[:, None] & is_in & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    right = (1 + np.sign(risk[:, None] - risk)) / 2
    expected = np.average(right, weights=pairs & (stratum[:, None] == stratum))
    assert concordance(y, risk, weight, start, stratum) == pytest.approx(expected)
    steps = [1 - (event & (time == t)).sum() / ((start < t) & (t <= time)).sum() for t in (1, 2, 3)]
    assert_allclose(kaplan_meier(y, np.arange(1, 4), weight, start), np.cumprod(steps))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"start": 2.0}, {}, "'start' is 2.0 in row 0.*before the row's time, 1"),
        ({"start": -1}, {}, "must be 0 or more"),
        ({}, {"strata": ["pair"]}, "makes 20 strata.*random_effects"),
        ({}, {"strata": ["gappy"]}, "'gappy' is missing in row 1"),
    ],
)
def test_bad_starts_and_strata_are_named(change, options, message):
    X = pd.DataFrame({"pair": np.arange(40) // 2, "gappy": ["a", None] * 20})
    y = pd.DataFrame({"time": stats.rankdata(range(40)), "event": 1}).assign(**change)
    with pytest.raises(ValueError, match=message):
        DropoutSurvival(**options).fit(X, y)


def test_a_table_sorted_by_status_loses_nothing(rng):
    X = rng.normal(size=(300, 3))
    wait, end = rng.exponential(np.exp(-X[:, 0])), rng.exponential(size=300)
    y, order = np.c_[np.minimum(wait, end), wait < end], np.argsort(wait < end, kind="stable")
    assert_allclose(*(DropoutSurvival().fit(X[at], y[at]).coef_ for at in (order, slice(None))))


def test_nobody_dies_before_anyone_has_entered(rng):
    X, start, wait = rng.normal(size=(600, 1)), rng.uniform(50, 70, 600), rng.exponential(20, 600)
    model = DropoutSurvival().fit(X, np.c_[start + wait.clip(max=10), wait < 10, start])
    assert_allclose(model.predict_survival([[0]], [40, 50])[0], 1, atol=1e-4)
    assert model.predict_survival([[0]], [60]).item() == pytest.approx(np.exp(-0.5), abs=0.1)


def test_yearly_events_beside_exact_times_of_censoring(rng):
    X = rng.normal(size=(1500, 1))
    year, end = np.ceil(rng.exponential(2 * np.exp(-X[:, 0]))), rng.uniform(0, 6, 1500)
    model = DropoutSurvival().fit(X, np.c_[np.minimum(year, end), year <= end])
    assert model.coef_[0] == pytest.approx(1, abs=0.08) and model.structure_.empty


def test_bands_need_no_intercept(rng):
    X, y = rng.normal(size=(400, 1)), np.c_[rng.exponential(size=400), np.ones(400)]
    models = (DropoutSurvival(fit_intercept=own).fit(X, y) for own in (True, False))
    assert_allclose(*(model.survival_band([[0]], [0.5, 2]) for model in models), atol=0.01)


@pytest.mark.filterwarnings("ignore:.*all but gives")
@pytest.mark.parametrize("name", ["id", "subject"])
def test_visits_that_repeat_a_life_get_a_warning_and_no_frailty(name, rng):
    person, dose = np.arange(200).repeat(3), rng.normal(size=200)
    wait = rng.exponential(np.exp(-dose))[person]
    X = pd.DataFrame({name: person, "dose": dose[person], "pulse": rng.normal(size=600)})
    with pytest.warns(UserWarning, match=f"same '{name}' repeat one event"):
        model = DropoutSurvival().fit(X, np.c_[wait.clip(max=1), wait < 1])
    assert model.summary().loc[["dose"], "effect"].iloc[0] == pytest.approx(1, abs=0.4)


@pytest.mark.parametrize("seed", [0, 5])
def test_a_frailty_with_a_slope_has_about_its_spread(seed):
    rng, person = np.random.default_rng(seed), np.arange(150).repeat(6)
    dose, (level, slope, age) = rng.lognormal(size=900), rng.normal(size=(3, 150))[:, person]
    wait = rng.exponential(np.exp(2 - 1.5 * level - slope * dose.clip(max=3) / 2))
    X = pd.DataFrame({"id": person, "dose": dose, "age": age})
    found = DropoutSurvival().fit(X, np.c_[wait.clip(max=1), wait < 1]).structure_
    assert found.set_index("part")["size"]["clusters"] == pytest.approx(1.6, abs=0.5)
