"""Two seasons, years that are no whole number of rows, and periods that never occur."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pyro_dropout import DropoutVAR, load
from pyro_dropout._core.notices import Notices
from pyro_dropout._data.spacing import arrange
from tests.report.reading import Page
from tests.series.made_up import noise

HOURS = pd.date_range("2024-01-01", periods=24 * 7 * 6, freq="h")


def yearly(dates):
    return 10 * np.sin(2 * np.pi * np.asarray((dates - pd.Timestamp("2000")).days) / 365.2425)


def daily(hours):
    return 3 * noise(24, 1, 1)[hours.hour, 0]


def observed(dates, mean):
    return pd.DataFrame({"y": mean(dates) + 0.3 * noise(len(dates), 1)[:, 0]}, dates.to_numpy())


def test_days_have_the_week_and_the_year(tmp_path):
    def mean(days):
        return yearly(days) + 4 * (days.day_of_week == 5)

    series = observed(pd.date_range("2020-01-01", periods=900), mean)
    DropoutVAR().fit(series).save(tmp_path / "var.pdo")
    var = load(tmp_path / "var.pdo")
    assert var.periods_ == pytest.approx([7, 365.2425]) and var.period_ == 7
    forecast = var.forecast(200, num_samples=200)
    assert_allclose(forecast.mean["y"], mean(forecast.index), atol=0.3)
    draws = var.to_arviz(series, num_samples=40).posterior.mean(("chain", "draw"))
    assert draws["season"].idxmax("place").item() == "Sat"
    assert draws["long_season"].max() == pytest.approx(10, abs=0.3)
    var.report(series, tmp_path / "page.html", steps=1)
    findings = Page(tmp_path / "page.html")["findings"]
    assert "season of 7 periods" in findings and "season of 365 periods" in findings


def test_hours_have_the_day_and_the_week():
    def mean(hours):
        return daily(hours) + 5 * (hours.day_of_week == 6)

    var = DropoutVAR().fit(observed(HOURS, mean))
    forecast = var.forecast(168, num_samples=200)
    assert var.periods_ == [24, 168]
    assert abs(forecast.mean["y"] - mean(forecast.index)).mean() < 0.25


@pytest.mark.parametrize("seasonal", ["auto", 52])
def test_a_year_of_weeks_does_not_slip(seasonal):
    # In 20 years, 52 weeks slip by 25 days. That would put the forecast out by 2.
    weeks = pd.date_range("2000", periods=1040, freq="W")
    var = DropoutVAR(2, seasonal=seasonal).fit(observed(weeks, yearly))
    forecast = var.forecast(52, num_samples=200)
    assert_allclose(forecast.mean["y"], yearly(forecast.index), atol=0.2)


@pytest.mark.parametrize(("opens", "closes", "has_rows"), [(7, 21, False), (9, 17, True)])
def test_forecasts_skip_closed_hours(opens, closes, has_rows, tmp_path):
    series = observed(HOURS, daily)
    is_open = (HOURS.hour >= opens) & (HOURS.hour < closes) & (HOURS.day_of_week < 6)
    series = series[is_open].reindex(HOURS) if has_rows else series[is_open]
    DropoutVAR().fit(series).save(tmp_path / "var.pdo")
    var = load(tmp_path / "var.pdo")
    forecast = var.forecast(6 * (closes - opens) + 1, num_samples=200)
    assert_array_equal(
        forecast.index, (HOURS[is_open] + pd.Timedelta(weeks=6))[: len(forecast.index)]
    )
    assert_allclose(forecast.mean["y"], daily(forecast.index), atol=0.4)
    assert var.forecast(1, series[:"2024-01-20"]).index[0] == pd.Timestamp(2024, 1, 22, opens)


def test_mondays_follow_saturdays_where_sundays_have_no_rows():
    days = pd.bdate_range("2024-01-01", periods=150, freq="C", weekmask="1111110")
    var = DropoutVAR().fit(observed(days, lambda days: 10 + 5 * (days.day_of_week == 0)))
    forecast = var.forecast(7)
    assert forecast.index.day_of_week.tolist() == [0, 1, 2, 3, 4, 5, 0]
    assert_allclose(forecast.mean["y"], [15, 10, 10, 10, 10, 10, 15], atol=0.3)


def test_mondays_are_learned_where_one_series_has_no_sundays():
    days = pd.date_range("2024-01-01", periods=175)
    series = observed(days, lambda days: 10 + 5 * (days.day_of_week == 0))
    series = series.assign(y=series["y"][days.day_of_week < 6], other=noise(175, 1, 1))
    with pytest.warns(UserWarning, match="never a value of 'y' at Sun "):
        var = DropoutVAR().fit(series)
    assert_allclose(var.forecast(6).mean["y"], [15, 10, 10, 10, 10, 10], atol=0.3)


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 12), st.integers(3, 11), st.integers(5, 7), st.integers(0, 30))
def test_any_opening_hours_go_on_as_they_were(opens, length, days, cut):
    is_open = (HOURS.hour >= opens) & (HOURS.hour < opens + length) & (HOURS.day_of_week < days)
    past, future = HOURS[is_open][: -cut - 5], HOURS[is_open][-cut - 5 :]
    _, index, calendar = arrange(past, Notices())
    assert_array_equal(index, past)
    assert_array_equal(calendar.after(len(future)), future)


def test_one_weekend_shows_that_an_exchange_closes_for_it():
    times = pd.date_range("2024-03-04", "2024-03-16", freq="5min")
    times = times[(times.day_of_week < 5) & (times.hour >= 10) & (times.hour < 16)]
    assert arrange(times, Notices())[2].after(1)[0] == pd.Timestamp("2024-03-18 10:00")


def test_hours_that_are_missing_at_random_are_not_closed():
    for seed in range(5):
        hours = HOURS[np.random.default_rng(seed).random(len(HOURS)) > 0.15]
        assert_array_equal(arrange(hours, Notices())[2].after(168).diff()[1:].seconds, 3600)
