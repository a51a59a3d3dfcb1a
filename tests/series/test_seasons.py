"""Trends and seasons under masks, and the choice of logs and differences."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pyro_dropout import DropoutVAR, load
from pyro_dropout._core.notices import Notices
from pyro_dropout._evaluation.series_page import _rolling
from pyro_dropout._series.forms import choose_forms
from pyro_dropout._series.reading import Columns, read_run
from pyro_dropout._series.screen import Screen
from pyro_dropout._series.seasons import Terms, clock, places, usual_seasons
from tests.report.reading import Page
from tests.series.made_up import MONTHLY, SHOP, noise, shop, simulate, travellers

AUTO = {"seasonal": "auto", "transform": "auto"}
PERIODS = {"QS": 4, "QE": 4, "MS": 12, "ME": 12, "W": 52, "D": 7, "B": 5, "h": 24, "30min": 48}


def run_of(series):
    return read_run(series, None, Columns.of(series, "series"), Columns([], False), Notices())


def forms_of(values, period=12):
    runs = [run_of(values)]
    terms, names = Terms.fit(runs, [period]), Columns([0], False)
    chosen = choose_forms(["auto"], runs, names, terms, period + 1, Notices())
    return list(dict.fromkeys(kind for (kind,) in chosen))


@pytest.fixture(scope="module")
def var():
    return DropoutVAR(13, **AUTO).fit(travellers()[:132])


@settings(max_examples=30)
@given(st.sampled_from(list(PERIODS)), st.integers(0, 400), st.integers(1, 9))
def test_a_date_has_one_place_in_time_wherever_the_rows_start(freq, shift, cut):
    dates = pd.date_range("2019-01-01", periods=shift + 30, freq=freq)[shift:]
    whole, part = (run_of(pd.Series(1.0, index)) for index in (dates, dates[cut:-cut]))
    assert round(usual_seasons(whole.calendar)[0]) == PERIODS[freq]
    assert set(np.diff(clock(whole, 3))) == {1}
    assert_array_equal(clock(part, cut), clock(whole)[cut:])
    assert_array_equal(clock(whole.rows(slice(cut, -cut))), clock(part))


def test_places_are_named_and_hours_follow_the_local_clock():
    days = run_of(pd.Series(1.0, pd.date_range("2024-05-01", periods=9)))
    assert places(days, 7).index[clock(days)[0] % 7] == "Wed"
    hours = pd.date_range("2024-03-30", periods=72, freq="h", tz="Europe/Paris")
    assert_array_equal(clock(run_of(pd.Series(1.0, hours))) % 24, hours.hour)


@given(st.integers(2, 30))
def test_the_waves_span_every_season_and_are_orthonormal(period):
    waves = Terms([period], 0.0, 1.0).at(np.arange(period))[:, 1:]
    basis = np.column_stack([np.ones(period), waves])
    assert_allclose(basis.T @ basis / period, np.eye(period), atol=1e-12)


def test_the_screen_scores_as_statsmodels_does():
    values = simulate([[[0.6]]], noise(80, 1))[:, 0]
    screen = Screen.of([values], np.empty((80, 0)), np.zeros((80, 1)), np.zeros(1, int), 3)
    rows, scores = screen.usable(), []
    for lags in range(4):
        x = np.column_stack([np.ones(80), *(np.roll(values, k + 1) for k in range(lags))])
        size = lags + 2
        scores.append(sm.OLS(values[3:], x[3:]).fit().llf - size * 77 / (77 - size - 1))
    constant = 77 * np.log(2 * np.pi * np.e) / 2
    assert screen.evidence(rows) - constant == pytest.approx(max(scores))


def test_least_squares_with_a_season_is_a_regression_on_dummies_and_a_trend():
    series = np.log(travellers(80))
    var = DropoutVAR(1, seasonal=12, occam=False, prior_keep=1).fit(series)
    known = np.column_stack([np.eye(12)[np.arange(81) % 12], np.arange(81)])[1:]
    x = np.hstack([series, known])
    weights = np.linalg.lstsq(x[:-1], series[1:])[0]
    assert_allclose(var.coefs_[0], weights[:2].T, atol=1e-4)
    assert_allclose(var.forecast(1).mean, x[-1:] @ weights, atol=1e-4)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda e, s, t: e, ["none"]),
        (lambda e, s, t: e + 20 * s, ["none"]),
        (lambda e, s, t: e.cumsum() - 50, ["diff"]),
        (lambda e, s, t: e.cumsum() - 1000 * 0.99**t, ["diff"]),
        (lambda e, s, t: e + 0.2 * t - 9, ["none", "diff"]),
        (lambda e, s, t: np.exp(0.05 * e.cumsum() + 0.02 * t), ["log_diff"]),
        (
            lambda e, s, t: np.exp(0.03 * e.cumsum() + 0.02 * t + s),
            ["log_diff", "log_seasonal_diff"],
        ),
    ],
)
def test_each_kind_of_series_mostly_gets_its_forms(make, expected):
    season, time = np.resize(MONTHLY, 200), np.arange(200)
    found = [forms_of(make(shocks, season, time)) for shocks in noise(8, 200)]
    assert found.count(expected) >= 6  # A wrong form has about one chance in twenty.


@settings(max_examples=10)
@given(st.integers(0, 1000), st.floats(-20, 20))
def test_the_forms_do_not_depend_on_the_units(seed, power):
    values = travellers(70, seed)["air"].to_numpy()
    assert forms_of(values * 10**power) == forms_of(values)


def test_a_growing_season_is_found_and_forecast(var):
    assert var.period_ == 12 and (var.season_prob_ > 0.99).all()
    assert var.transforms_["air"] == {"log_diff": 0.5, "log_seasonal_diff": 0.5}
    assert "Modelled with a season of 12 periods: 'air', 'rail'." in var.notices_
    forecast, last = var.forecast(12), np.log(travellers().iloc[131].to_numpy())
    change = 0.01 * np.arange(1, 13) + MONTHLY[forecast.index.month - 1] - MONTHLY[1]
    assert_allclose(np.log(forecast.median), last + change[:, None], atol=0.08)
    lower, upper = forecast.interval(0.9)
    assert_allclose(np.log(upper / lower).iloc[-1], 3.29 * 0.02 * 12**0.5, rtol=0.3)


def test_the_defaults_keep_a_stationary_series_in_levels_and_offer_a_seasons_lags():
    var = DropoutVAR().fit(shop() - 50)
    assert var.transforms_["sales"] == {"none": 1} and len(var.coefs_) == 13
    assert_allclose(var.coefs_[:2], SHOP, atol=0.15)


def test_a_season_that_is_left_out_is_warned_of():
    with pytest.warns(UserWarning, match="errors repeat every 12 periods in 'air', 'rail'"):
        var = DropoutVAR(transform="log_diff", seasonal=None).fit(travellers())
    assert var.period_ is None and np.isnan(var.season_prob_).all()


def test_a_shared_season_shows_as_edges_only_if_it_is_left_out():
    season = np.outer(np.resize(np.sin(np.arange(12) * np.pi / 6), 120), [5, 2])
    runs = [season + noise(120, 2, seed) for seed in range(6)]
    left_out, offered = (
        sum(not DropoutVAR(2, seasonal=period).fit(run).edges().empty for run in runs)
        for period in (None, 12)
    )
    assert left_out == 6 and offered <= 2  # Chance gives an edge in under one run of ten.


def test_terms_that_are_not_there_cost_a_strong_edge_nothing():
    shocks = noise(121, 2)
    series = np.column_stack([shocks[1:, 0], 5 * shocks[:-1, 0] + shocks[1:, 1]])
    plain, offered = (DropoutVAR(2, seasonal=period).fit(series) for period in (None, 12))
    assert (offered.season_prob_ < 0.1).all()
    assert_allclose(offered.sigma_u_, plain.sigma_u_, atol=0.03)


def test_a_trend_has_a_probability():
    series = noise(100, 2) + np.outer(np.arange(100), [0.1, 0])
    var = DropoutVAR(1, seasonal=1).fit(series)
    assert var.trend_prob_[0] > 0.99 and var.trend_prob_[1] < 0.7
    assert var.forecast(50).mean[-1, 0] == pytest.approx(14.9, abs=1)


def test_a_history_keeps_its_place_in_the_season(var):
    history = travellers()[100:137]
    change = np.log(var.forecast(1, history).median.iloc[0] / history.iloc[-1])
    assert_allclose(change, 0.01 + MONTHLY[7] - MONTHLY[6], atol=0.03)
    with pytest.raises(ValueError, match="need to know when history took place"):
        var.forecast(1, history.to_numpy())


def test_short_series_and_zeros_get_a_simpler_form():
    with pytest.warns(UserWarning, match="season of 12 periods: 20 rows are too few"):
        assert DropoutVAR(2, **AUTO).fit(travellers(20)).period_ is None
    series = travellers(60)
    series.iloc[:45, 1] = np.nan
    with pytest.warns(
        UserWarning, match="without a season of 12 periods, which needs 24 values: 'rail'"
    ):
        assert np.isnan(DropoutVAR(2, seasonal=12, transform="diff").fit(series).season_prob_[1])
    series = shop(60) - shop(60).min() + [0, 1, 1]
    with pytest.warns(UserWarning, match="without logs, since a zero has none: 'orders'"):
        var = DropoutVAR(2, transform="log_diff").fit(series)
    assert [*var.transforms_.values()] == [{"diff": 1}, {"log_diff": 1}, {"log_diff": 1}]


def test_a_series_that_stopped_early_rules_out_seasonal_differences():
    series = travellers(96)
    series.iloc[15:, 1] = np.nan
    runs = [run_of(series)]
    names, terms = Columns.of(series, "series"), Terms.fit(runs, [12])
    chosen = choose_forms(["auto"] * 2, runs, names, terms, 4, Notices())
    assert {air for air, _ in chosen} <= {"log", "log_diff", "none", "diff"}


@pytest.mark.parametrize("seasonal", [0, 2.5, True, "monthly"])
def test_a_bad_season_is_named(seasonal):
    with pytest.raises(ValueError, match="seasonal must be None, 'auto' or"):
        DropoutVAR(seasonal=seasonal).fit(shop(40))


def test_a_mixture_is_saved_whole(var, tmp_path):
    var.save(tmp_path / "var.pdo")
    twin, ahead = load(tmp_path / "var.pdo"), {"steps": 3, "given": {"air": [600]}}
    assert_array_equal(twin.forecast(**ahead).paths, var.forecast(**ahead).paths)
    assert_array_equal(twin.season_prob_, var.season_prob_)
    assert twin.transforms_ == var.transforms_ and twin.seasonal == "auto"


def test_arviz_gets_the_season_by_month(var):
    data = var.to_arviz(travellers()[:132], num_samples=100)
    season = data.posterior["season"].sel(series="air").mean(("chain", "draw"))
    assert list(season["place"][[0, 6]]) == ["Jan", "Jul"]
    assert_allclose(season, MONTHLY - MONTHLY.mean(), atol=0.025)
    assert data.posterior["z_terms"].sel(term="season").mean() > 0.99
    errors = data.posterior_predictive["y"].mean(("chain", "draw")) - data.observed_data["y"]
    assert errors.std() == pytest.approx(0.02, rel=0.2)


def test_the_report_shows_seasons_conditions_and_the_rolling_test(var, tmp_path):
    var.report(travellers()[:132], tmp_path / "page.html", given={"air": [600]}, steps=12)
    page = Page(tmp_path / "page.html")
    assert "Nov: " in page["seasons"] and "%" in page["seasons"]
    assert "pass through the values given for air" in page["forecasts"]
    assert "seasonal naive forecast repeats the last 12 periods" in page["accuracy"]
    assert ("img", "Season of air") in [(tag, found.get("alt")) for tag, found in page.tags]


def test_the_seasonal_naive_forecast_never_looks_ahead():
    known = pd.DataFrame(np.arange(20.0)).mask(lambda rows: rows == 9)
    y, naive = np.arange(12, 18), np.array([8, 5, 10, 11, 8, 5])
    paths = [np.tile(y[:, None], (2, 1, 1))]
    (row,) = _rolling(known, ["a"], range(12, 13), paths, period=4)["rows"]
    assert (row["error"], row["naive"]) == (0, pytest.approx(abs(y - naive).mean()))
