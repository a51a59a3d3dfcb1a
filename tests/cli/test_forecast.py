"""`forecast`, from a file of series to CSV."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyro_dropout import DropoutVAR
from pyro_dropout._cli.forecast import TRANSFORMS
from pyro_dropout._series.transforms import KINDS
from tests.report.reading import Page
from tests.series.made_up import travellers

SHOCKS = np.random.default_rng(0).normal(size=(121, 2))
MONTHS = pd.period_range("2010-01", periods=120, freq="M")
SHOP = pd.DataFrame(
    {"month": MONTHS, "orders": SHOCKS[1:, 0], "sales": 50 + 5 * SHOCKS[:-1, 0] + SHOCKS[1:, 1]}
)


def test_forecasts_carry_the_next_dates_and_the_edge_is_found(run, no_pictures):
    SHOP[::-1].to_csv("data.csv", index=False, sep=";", decimal=",")
    result = run("forecast", "data.csv", "--steps=2", "--out=f", "--edges=e", "--report=r.html")
    assert "orders -> sales" in result.stderr
    table = pd.read_csv("f").set_index(["series", "month"])
    assert list(table.loc["sales"].index) == ["2020-01", "2020-02"]
    soon, later = (row for _, row in table.loc["sales"].iterrows())
    assert soon["forecast"] == pytest.approx(50 + 5 * SHOCKS[-1, 0], abs=0.6)
    # One step ahead the orders are known; two steps ahead they are not.
    assert soon["upper"] - soon["lower"] == pytest.approx(3.3, rel=0.25)
    assert later["upper"] - later["lower"] == pytest.approx(3.3 * 26**0.5, rel=0.25)
    edges = pd.read_csv("e")[["source", "selected"]]
    assert edges.to_numpy().tolist() == [["orders", True], ["sales", False]]
    assert "Sorted the rows by date" in Page(Path("r.html"))["data"]


def test_the_command_and_the_estimator_have_the_same_defaults(run):
    series = travellers(60)
    series.to_csv("data.csv")
    run("forecast", "data.csv", "--steps=2", "--out=f", "--edges=e", "--fdr=0.3")
    var = DropoutVAR().fit(series)
    forecast = pd.read_csv("f").pivot(index="step", columns="series", values="forecast")
    np.testing.assert_allclose(forecast, var.forecast(2).median, rtol=1e-4)
    assert pd.read_csv("e")["selected"].sum() == len(var.select(0.3))


def test_a_trend_gets_one_warning_and_a_transform_cures_it(run):
    growing = np.exp(0.03 * np.arange(120) + 0.002 * SHOCKS[1:, 0].cumsum())
    pd.DataFrame({"users": growing}).to_csv("data.csv", index=False)
    assert run("forecast", "data.csv", "--transform=none").stderr.count("differencing") == 1
    assert "Modelled in differences of logs" in run("forecast", "data.csv").stderr
    table = run.table("forecast", "data.csv", "--transform=Users=log-diff")
    np.testing.assert_allclose(table["forecast"], growing[-1] * np.exp(0.03 * table["step"]), 0.01)


def test_a_season_is_forecast_unasked(run, no_pictures):
    air = travellers()[["air"]]
    air[:132].to_csv("data.csv")
    result = run("forecast", "data.csv", "--steps=12", "--out=f", "--report=r.html")
    assert "a season of 12 periods: 'air'" in result.stderr
    errors = pd.read_csv("f")["forecast"].to_numpy() / air["air"][132:] - 1
    assert errors.abs().max() < 3 * 0.02 * 12**0.5  # Three standard deviations of a year's shocks.
    assert "Seasonal naive error" in Page(Path("r.html"))["accuracy"]
    assert "errors repeat" in run("forecast", "data.csv", "--seasonal=none").stderr


def test_values_below_the_data_are_conditions(run):
    future = pd.DataFrame({"month": MONTHS[-1:].shift(1), "orders": [2.0]})
    pd.concat([SHOP, future]).to_csv("data.csv", index=False)
    result = run("forecast", "data.csv", "--steps=2", "--out=f")
    assert "conditional on the values of" in result.stderr
    table = pd.read_csv("f").set_index(["series", "month"])
    assert table.loc["orders", "2020-01"][["forecast", "lower", "upper"]].tolist() == [2, 2, 2]
    assert table.loc["sales", "2020-02"]["forecast"] == pytest.approx(60, abs=0.6)
    as_data = run.table("forecast", "data.csv", "--steps=1", "--no-conditions")
    assert set(as_data["month"]) == {"2020-02"}
    SHOP.assign(sales=SHOP["sales"][:-3]).to_csv("data.csv", index=False)
    assert "beyond the horizon. Raise --steps to 3" in run.error(
        "forecast", "data.csv", "--steps=2"
    )


def test_known_inputs_are_read_from_the_rows_after_the_series(run):
    promotion = np.r_[SHOCKS[:-3, 0] > 0, 0, 1]
    sales = np.r_[(10 * promotion + SHOCKS[1:, 1])[:-2], np.nan, np.nan]
    columns = {"t": 5 * np.arange(120), "promotion": promotion, "sales": sales}
    pd.DataFrame(columns).to_csv("data.csv", index=False)
    table = run.table("forecast", "data.csv", "--date=t", "--exog=promotion", "--steps=2")
    assert list(table["t"]) == [590, 595]
    np.testing.assert_allclose(table["forecast"], [0, 10], atol=0.5)
    assert "the file has 2" in run.error("forecast", "data.csv", "--date=t", "--exog=promotion")


def test_a_column_of_any_name_can_number_the_steps(run):
    steps = SHOP.drop(columns="month").assign(visit=np.arange(120))
    steps.drop(index=50).to_csv("data.csv", index=False)
    result = run("forecast", "data.csv", "--date=visit", "--steps=1", "--out=f")
    assert "No row for 50" in result.stderr
    assert set(pd.read_csv("f")["visit"]) == {120}


def test_local_days_in_parquet_stay_days_across_a_change_of_the_clocks(run):
    days = pd.date_range("2024-01-01", periods=121, tz="Europe/Paris")
    SHOP.assign(month=days[:-1]).to_parquet("data.parquet")
    assert set(run.table("forecast", "data.parquet", "--steps=1")["month"]) == {str(days[-1])}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--lags=0"], "'--lags'"),
        (["--lags=200"], "200 lags"),
        (["--steps=6000"], "limit of 10,000 forecasts"),
        (["--transform=sqrt"], "choose from auto, none, log"),
        (["--seasonal=monthly"], "the number of rows in a season"),
        (["--transform=month=log"], "not one of the series"),
        (["--transform=log"], "'orders'"),
        (["--series=ordres"], "Did you mean 'orders'"),
        (["--exog=orders,sales"], "No series"),
    ],
)
def test_mistakes_get_one_line(run, arguments, message):
    SHOP[::-1].to_csv("data.csv", index=False)
    assert message in run.error("forecast", "data.csv", *arguments)


def test_every_transform_is_offered():
    assert set(TRANSFORMS) == {*KINDS, "auto"}


def test_conditions_on_two_series_start_with_the_first_incomplete_row(run):
    months, gap = pd.period_range("2020-01", periods=3, freq="M"), np.nan
    future = pd.DataFrame({"month": months, "orders": [2, 1, gap], "sales": [gap, gap, 55]})
    pd.concat([SHOP, future]).to_csv("data.csv", index=False)
    table = run.table("forecast", "data.csv", "--steps=3").set_index(["series", "month"])
    assert table["forecast"]["orders"][:2].to_dict() == {"2020-01": 2, "2020-02": 1}
    assert table["forecast"]["sales", "2020-03"] == 55
