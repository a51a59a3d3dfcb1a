"""The ways out of a fitted VAR: files, ArviZ, the page and plots."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from pyro_dropout import DropoutVAR, load
from pyro_dropout._evaluation.report.page import number
from tests.arviz_versions import LEGACY, az, loo_elpd, predictive_plot
from tests.report.reading import Page
from tests.series.made_up import promoted, shop

DATA = Path(__file__).parents[1] / "data"


def test_a_saved_model_comes_back_whole(tmp_path):
    series, exog = promoted(124)
    series = series[:120].set_axis([0, ("sales", 1), "rain"], axis=1)
    series.iloc[-2:, 0] = np.nan
    var = DropoutVAR(2, transform={0: "log"}).fit(series, exog)
    var.save(tmp_path / "var.pdo")
    twin = load(tmp_path / "var.pdo")
    assert twin.forecast(3, exog_future=exog).mean.equals(var.forecast(3, exog_future=exog).mean)
    assert_array_equal(twin.irf(2, orth=True).paths, var.irf(2, orth=True).paths)
    assert twin.edges().equals(var.edges()) and twin.notices_ == var.notices_
    assert_array_equal(twin.fit(series, exog).coefs_, var.coefs_)


@pytest.mark.parametrize("name", ["var", "var-network"])
def test_a_file_of_format_1_forecasts_as_it_did(name):
    var, expected = (
        load(DATA / f"{name}-format-1.pdo"),
        pd.read_csv(DATA / f"{name}-format-1.csv", index_col=0),
    )
    forecast = var.forecast(3, exog_future=np.full((3, 2), 5.0), num_samples=20_000)
    assert list(forecast.index.astype(str)) == list(expected.index)
    # torch may change its random streams. The paths' standard deviation is about 1.3.
    found = np.hstack([forecast.mean, *forecast.interval(0.9)])
    assert_allclose(found[:, :3], expected.iloc[:, :3], atol=0.02)
    assert_allclose(found[:, 3:], expected.iloc[:, 3:], atol=0.15)
    assert tuple(var.edges().iloc[0][["source", "target", "lag"]]) == ("orders", "sales", 2)


def test_arviz_gets_the_users_names_and_units(shop_var):
    series = shop()
    data = shop_var.to_arviz(series, num_samples=400)
    coefs = data.posterior["coefs"]
    assert coefs.sel(lag=2, target="sales", source="orders").mean() == pytest.approx(0.7, abs=0.15)
    assert_allclose(coefs.mean(("chain", "draw")), shop_var.coefs_, atol=0.02)
    assert_array_equal(data.observed_data["y"], series[4:])
    assert data.observed_data["time"][0] == np.datetime64("2000-05-01")
    assert data.posterior_predictive["y"].mean() == pytest.approx(series.mean(axis=None), abs=0.1)
    assert data.prior["coefs"].std("draw").mean() > 2 * coefs.std("draw").mean()
    assert predictive_plot(data) > 0
    # The true model has unit shocks, whose expected log-density is minus their entropy.
    assert loo_elpd(data) / 156 == pytest.approx(-3 * stats.norm.entropy(), abs=0.3)
    if LEGACY:
        assert stats.kstest(az.loo_pit(data.sel(series="sales"), y="y"), "uniform").pvalue > 1e-3


def test_least_squares_exports_its_log_likelihood_only_when_held_out():
    series = 100 * shop(60)[["orders"]]
    var = DropoutVAR(1, occam=False, prior_keep=1).fit(series)
    assert not hasattr(var.to_arviz(series, num_samples=2), "log_likelihood")
    found = var.to_arviz(series, num_samples=2, held_out=True).log_likelihood["y_row"][0, 0]
    values = series["orders"].to_numpy()
    mean = var.intercept_ + var.coefs_[0, 0] * values[:-1]
    assert_allclose(found, stats.norm(mean, var.sigma_u_[0] ** 0.5).logpdf(values[1:]))


def test_the_report_tells_the_edge_the_forecast_and_the_accuracy(shop_var, tmp_path):
    shop_var.report(shop(), tmp_path / "page.html", steps=3, notes=["Read from <a> file."])
    page, forecast = Page(tmp_path / "page.html"), shop_var.forecast(3)
    assert "The past of orders helps to predict sales" in page["findings"]
    lower, upper = (end["sales"].iloc[-1] for end in forecast.interval())
    assert number(forecast.median["sales"].iloc[-1], upper - lower) in page["forecasts"]
    assert "orders → sales" in page["responses"]
    assert "without the last 24 periods" in page["accuracy"]
    assert "Read from <a> file." in page["data"]


def test_the_report_says_what_it_cannot_show(tmp_path):
    series, exog = promoted(15)
    var = DropoutVAR(1, prior_keep=1).fit(series, exog)
    var.report(series, tmp_path / "page.html", exog=exog)
    page = Page(tmp_path / "page.html")
    assert "fixed" in page["edges"] and "exog_future" in page["forecasts"]
    assert "too few periods" in page["accuracy"]


def test_plots_draw_the_named_series(shop_var):
    _, (fan, response, matrix) = plt.subplots(1, 3)
    forecast, responses = shop_var.forecast(3), shop_var.irf(4)
    assert forecast.plot("sales", ax=fan).get_ylabel() == "sales"
    assert_allclose(fan.lines[0].get_ydata(), shop()["sales"][-48:])
    assert_allclose(fan.lines[1].get_ydata()[1:], forecast.mean["sales"])
    responses.plot("sales", "orders", ax=response)
    assert_allclose(response.lines[0].get_ydata(), responses.mean[:, 1, 0])
    assert_array_equal(shop_var.plot_edges(ax=matrix).images[0].get_array(), shop_var.edge_prob_)
    plt.close("all")
