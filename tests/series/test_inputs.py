"""Awkward series, and the right result for each."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from statsmodels.tsa.api import VAR

from pyro_dropout import DropoutVAR
from tests.series.made_up import SHOP, noise, promoted, shop, simulate


# A trend that chance suggests may move the forecast, by less than the mean's standard error.
@pytest.mark.parametrize(("seasonal", "within"), [(None, 0.03), ("auto", 300**-0.5)])
def test_white_noise_has_no_edges_and_forecasts_its_mean(seasonal, within):
    found = 0
    for seed in range(8):
        series = 5 + noise(300, 2, seed)
        var = DropoutVAR(seasonal=seasonal).fit(series)
        found += len(var.edges())
        assert_allclose(var.forecast(6).mean[-1], series.mean(0), atol=within)
        assert_allclose(var.forecast(1).mean[0], series.mean(0), atol=0.4)
    # About one pair in twenty looks linked by chance, as it does to a test at 5%.
    assert found <= 2


@pytest.mark.filterwarnings("ignore:.*unstable")
def test_more_coefficients_than_rows():
    # Least squares would fit these 21 rows exactly, and its bands would cover nothing.
    forecast = DropoutVAR(9).fit(noise(30, 5)).forecast(3)
    lower, upper = forecast.interval(0.9)
    assert np.abs(forecast.mean).mean() < 0.5
    assert 0.75 < (stats.norm.cdf(upper) - stats.norm.cdf(lower)).mean() < 0.95


@pytest.mark.parametrize(
    ("length", "message"), [(8, "more than the 9 lags"), (9, "9 lags"), (11, "in 0, 1")]
)
def test_too_few_rows(length, message):
    with pytest.raises(ValueError, match=f"Too few rows.*{message}"):
        DropoutVAR(9).fit(noise(length, 2))


def test_one_series():
    series = pd.Series(simulate([[[0.8]]], noise(300, 1))[:, 0], name="level")
    var = DropoutVAR(2).fit(series)
    assert var.coefs_.sum() == pytest.approx(0.8, abs=0.1)
    assert var.edges().empty and list(var.drivers("level").index) == ["level"]
    assert var.forecast(3).mean.shape == (3, 1)
    assert var.irf(3, orth=True).mean[0, 0, 0] == pytest.approx(1, abs=0.15)


def test_a_constant_stays_constant_and_a_copy_is_named():
    series = shop().assign(fixed=14.62, tenfold=lambda frame: 10 * frame["orders"])
    var = DropoutVAR(2).fit(series)
    paths = var.forecast(6).paths
    assert np.isfinite(paths).all() and (paths[..., 3] == 14.62).all()
    assert np.corrcoef(paths[:, 0, 0], paths[:, 0, 4])[0, 1] > 0.9
    assert not var.edge_prob_[3].any() and not var.edge_prob_[:, 3].any()
    assert np.isfinite(var.irf(4, orth=True).paths).all()
    assert_allclose(var.fevd(4).paths.sum(-1), 1)
    assert "Constant, and held so: 'fixed'." in var.notices_
    assert any("'orders', 'tenfold'" in notice for notice in var.notices_)


def test_a_copy_does_not_make_long_forecasts_explode():
    series = shop().assign(tenfold=10 * shop()["orders"])
    paths = DropoutVAR().fit(series).forecast(48).paths[:, -1, 0]
    assert (paths.mean(), paths.std()) == pytest.approx((50, 1.25), abs=0.3)


def test_nothing_but_constants_once_differenced():
    line = np.column_stack([0.1 * np.arange(30), np.ones(30)])
    forecast = DropoutVAR(2, transform="diff").fit(line).forecast(2)
    assert_allclose(forecast.mean, [[3.0, 1], [3.1, 1]])


def test_a_series_that_seldom_moves_keeps_its_bands():
    series = shop().assign(strike=noise(160, 1, 1)[:, 0] > 1.3)
    var = DropoutVAR(2).fit(series)
    assert var.sigma_u_[3, 3] == pytest.approx(series["strike"].var(), rel=0.2)
    assert any("'strike' seldom moved" in notice for notice in var.notices_)


@pytest.mark.parametrize("steps", [1, 12])
def test_seeded_paths_cover_every_step_and_differ(shop_var, steps):
    forecast, responses = (
        call(steps, random_state=3) for call in (shop_var.forecast, shop_var.irf)
    )
    assert forecast.paths.shape == (2000, steps, 3)
    assert responses.paths.shape == (1000, steps + 1, 3, 3)
    assert len(np.unique(forecast.paths[:, -1, 0])) == 2000
    lower, upper = forecast.interval()
    assert (upper > lower + 1).all(axis=None)
    lower, upper = responses.interval()
    assert (upper > lower)[1:, 0, 0].all()
    assert_array_equal(shop_var.forecast(steps, random_state=3).paths, forecast.paths)
    assert_array_equal(shop_var.irf(steps, random_state=3).paths, responses.paths)
    assert not np.array_equal(shop_var.forecast(steps, random_state=4).paths, forecast.paths)


def test_future_inputs_are_matched_by_name_and_by_date(promoted_var):
    var, future = promoted_var, promoted(124)[1][120:]
    unshrunk = VAR(*(table.to_numpy() for table in promoted())).fit(2).coefs_exog[:, 1:]
    assert_allclose(var.coefs_exog_, unshrunk, atol=0.05)
    expected = var.forecast(4, exog_future=future).paths
    for same in (future[["heat", "offer"]], future[::-1], future.to_numpy(), promoted(124)[1]):
        assert_array_equal(var.forecast(4, exog_future=same).paths, expected)
    lifted = var.forecast(4, exog_future=future.assign(offer=future["offer"] + 1))
    assert_allclose((lifted.paths - expected)[:, 0].mean(0), var.coefs_exog_[:, 0], atol=0.02)
    assert var.irf(3).mean[2, 1, 0] == pytest.approx(0.7, abs=0.2)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda future: None, "needs 4 rows of 'offer', 'heat', for 2010-01 to 2010-04"),
        (lambda future: future.to_numpy()[:3], "needs 4 rows of 'offer', 'heat'.*got 3 rows"),
        (lambda future: future[:3], "needs 4 rows.*no value of 'offer' for 2010-04"),
        (lambda future: future[["offer"]], "lacks 'heat'"),
        (lambda future: future.to_numpy()[:, :1], "needs 2 columns"),
    ],
)
def test_future_inputs_that_fall_short(promoted_var, spoil, message):
    with pytest.raises(ValueError, match=message):
        promoted_var.forecast(4, exog_future=spoil(promoted(124)[1][120:]))


@pytest.mark.filterwarnings("ignore:.*draws are unstable")
def test_slow_swings_are_seldom_taken_for_trends():
    tables = [simulate([0.9 * np.eye(40)], noise(200, 40, seed)) for seed in range(4)]
    trends = [DropoutVAR(1, transform=None).fit(table).trend_prob_ > 0.5 for table in tables]
    assert np.mean(trends) < 0.06


def test_bands_twelve_steps_ahead_hold_future_shocks_and_their_correlation():
    rng, shocks = np.random.default_rng(0), [[1, 0.7], [0.7, 1]]
    coefs, covered, correlations = [0.8 * np.eye(2)], [], []
    for _ in range(18):
        series = simulate(coefs, rng.multivariate_normal([0, 0], shocks, 400))
        forecast = DropoutVAR(2).fit(series).forecast(12)
        futures = rng.multivariate_normal([0, 0], shocks, (4000, 13))
        futures[:, 0] = series[-1]
        futures, (lower, upper) = simulate(coefs, futures)[:, 1:], forecast.interval(0.9)
        covered.append(((lower <= futures) & (futures <= upper)).mean((0, 2)))
        correlations.append(np.corrcoef(forecast.paths[:, -1].T)[0, 1])
    # One fit's coverage varies by about 0.035, and its correlation by 0.04.
    assert_allclose(np.mean(covered, 0), 0.9, atol=0.03)
    assert np.mean(correlations) == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("drift", [0.0, 0.5])
def test_levels_that_wander_come_with_a_warning(drift):
    walks = pd.DataFrame((drift + noise(200, 3)).cumsum(0), columns=list("abc"))
    with pytest.warns(UserWarning, match=r"\d+% of the posterior draws.*differencing 'a'"):
        var = DropoutVAR(2, transform=None, seasonal=None).fit(walks)
    assert var.unstable_share_ > 0.01
    for method in (var.forecast, var.irf):
        with pytest.warns(UserWarning, match="differencing"):
            method(4)
    assert DropoutVAR().fit(walks).unstable_share_ == 0


def test_dates_in_any_place_and_order_give_the_same_forecast(shop_var):
    series, expected = shop(), shop_var.forecast(2).mean
    assert list(expected.index.astype(str)) == ["2013-05", "2013-06"]
    text = series.to_timestamp().reset_index().astype({"month": str})[::-1]
    var = DropoutVAR(4).fit(text)
    assert_array_equal(var.forecast(2).mean, expected)
    assert list(var.forecast(2).index) == list(expected.index.to_timestamp())
    assert var.notices_ == ["The rows were sorted by date."]


def test_a_missing_period_is_named_and_no_lag_jumps_over_it():
    series = shop()
    with pytest.warns(UserWarning, match="No row for 2004-03"):
        gapped = DropoutVAR(2).fit(series.drop(series.index[50]))
    series.iloc[50] = np.nan
    assert_array_equal(gapped.coefs_, DropoutVAR(2).fit(series).coefs_)


def test_scattered_missing_cells_do_not_bias_the_fit():
    series = shop(1500)
    series = series.mask(np.random.default_rng(1).random(series.shape) < 0.15)
    var = DropoutVAR(2).fit(series)
    assert_allclose(var.coefs_, SHOP, atol=0.07)
    assert var.edges()[["source", "target"]].to_numpy().tolist() == [["orders", "sales"]]
    assert np.isfinite(var.forecast(3).paths).all()


def test_ragged_ends_in_levels():
    series = pd.DataFrame(100 + noise(150, 2).cumsum(0), columns=["whole", "ragged"])
    series.iloc[:20, 1] = series.iloc[-8:, 1] = np.nan
    forecast = DropoutVAR(1, transform="diff").fit(series).forecast(1)
    assert_allclose(forecast.mean.iloc[0], series.ffill().iloc[-1], atol=1.5)
    # Nine unknown steps against one.
    assert_allclose(forecast.paths[:, 0].std(0), [1, 3], rtol=0.2)


def test_gaps_at_the_end_of_a_history_need_its_inputs(promoted_var):
    series, exog = promoted(124)
    history = series[:120].copy()
    history.iloc[-1, 1] = np.nan
    with pytest.raises(ValueError, match="needs exog_history"):
        promoted_var.forecast(2, history, exog)
    assert np.isfinite(promoted_var.forecast(2, history, exog, exog_history=exog).paths).all()


def spoilt(value):
    series = shop(40).astype(object)
    series.iloc[3, 1] = value
    return series


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        (spoilt(np.inf), {}, "'sales' of series has 'inf' for 2000-04"),
        (spoilt("closed"), {}, "'sales' of series has 'closed' for 2000-04"),
        (spoilt(-1.0), {"transform": "log"}, "log of 'sales': it is -1 for 2000-04"),
        (shop(40).assign(rain=np.nan), {}, "Too few values of 'rain'"),
        (shop(40).set_axis(list("aab"), axis=1), {}, "several columns called 'a'"),
        (pd.concat([shop(40), shop(1)]), {}, "2000-01 is on several rows"),
        (shop(0), {}, "holds no values"),
        ([shop(40), shop(40)[["sales"]]], {}, "run 1 lacks 'orders', 'rain'"),
        (np.zeros((2, 2, 2, 2)), {}, r"shaped \(time, columns\)"),
        (shop(40), {"transform": {"sale": "log"}}, "No series is called 'sale'"),
        (shop(40), {"transform": "logs"}, "transform must be one of"),
        (shop(40), {"guide": "ensemble"}, "guide must be one of"),
        (shop(40), {"device": "abacus"}, "device=.abacus. is not available"),
        (shop(40), {"occam": "False"}, "occam must be True or False"),
        (shop(40), {"lags": 1.5}, "lags must be a whole number"),
        (shop(40), {"hidden_layer_sizes": (0,)}, "hidden_layer_sizes"),
    ],
)
def test_bad_input_is_named(series, options, message):
    with pytest.raises(ValueError, match=message):
        DropoutVAR(**options).fit(series)
