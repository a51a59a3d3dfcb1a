"""Forecasts given the future of some series, against the Kalman smoother and by rejection."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.tsa.statespace.mlemodel import MLEModel

from pyro_dropout import DropoutVAR
from tests.series.made_up import SHOP, noise, shop, simulate

CHANGES = simulate(SHOP, noise(150, 3) @ [[1, 0.5, 0], [0, 1, -0.7], [0, 0, 1]]) / 50
PATHS = 4000


@pytest.fixture(scope="module", params=["none", "log_diff"])
def known(request):
    """Least squares, whose coefficients are points, and its system in levels or their logs."""
    logged = request.param != "none"
    values = CHANGES.cumsum(0) if logged else CHANGES
    var = DropoutVAR(2, transform=request.param, occam=False, prior_keep=1)
    first, second = var.fit(np.exp(values) if logged else values).coefs_
    coefs = [np.eye(3) + first, second - first, -second] if logged else [first, second, 0 * first]
    return var, np.hstack(coefs), values, logged


def smoothed(var, coefs, past, future):
    """Return the Kalman smoother's means and standard deviations of the future."""
    model = MLEModel(np.vstack([past[-1], future]), k_states=9, k_posdef=3)
    model["design"], model["selection"], model["state_cov"] = (
        np.eye(3, 9),
        np.eye(9, 3),
        var.sigma_u_,
    )
    model["transition"] = np.vstack([coefs, np.eye(6, 9)])
    model["state_intercept"] = np.r_[var.intercept_, np.zeros(6)]
    model.ssm.initialize_known(past[:-4:-1].ravel(), np.zeros((9, 9)))
    found = model.ssm.smooth()
    variance = found.smoothed_state_cov[:3, :3, 1:].diagonal()
    return found.smoothed_state[:3, 1:].T, variance.clip(min=0) ** 0.5


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 1000), st.booleans())
def test_paths_have_the_kalman_smoothers_moments(known, seed, is_ragged):
    var, coefs, past, logged = known
    rng, level = np.random.default_rng(seed), np.exp if logged else np.array
    future = np.where(rng.random((6, 3)) < 0.3, past[-1] + rng.normal(0, 0.05, (6, 3)), np.nan)
    future[3, 1], future[0, 0] = past[-1, 1], np.nan
    history, ahead = np.vstack([past, future[: int(is_ragged)]]), future[int(is_ragged) :]
    conditions = dict(enumerate(level(ahead).T))
    paths = var.forecast(len(ahead), level(history), given=conditions, num_samples=PATHS).paths
    paths = np.log(paths) if logged else paths
    mean, spread = (found[int(is_ragged) :] for found in smoothed(var, coefs, past, future))
    assert_allclose(paths.mean(0), mean, atol=1e-7)  # Opposite pairs make the mean exact.
    assert_allclose(paths.std(0), spread, rtol=4.5 / PATHS**0.5, atol=1e-7)


def test_under_heavy_tails_a_large_surprise_widens_the_other_series():
    rng = np.random.default_rng(0)
    shocks = noise(1500, 2) @ [[1, 0.6], [0, 0.8]] / np.sqrt(rng.chisquare(4, (1500, 1)) / 4)
    var = DropoutVAR(1).fit(shocks)
    free = var.forecast(1, num_samples=400_000).paths[:, 0]
    near = free[np.abs(free[:, 0] - 4) < 0.2, 1]
    found = var.forecast(1, given={0: [4.0]}, num_samples=8000).paths[:, 0, 1]
    # Some 1,500 paths are near, so that these quantiles have standard errors under 0.08.
    assert_allclose(*(np.quantile(each, [0.1, 0.5, 0.9]) for each in (found, near)), atol=0.3)
    calm = var.forecast(1, given={0: [0.0]}).paths[:, 0, 1]
    assert found.std() > 1.6 * calm.std()


def test_a_condition_moves_what_follows_from_it_and_what_leads_to_it(shop_var):
    free = shop_var.forecast(3).mean
    pushed = shop_var.forecast(3, given={"orders": [free["orders"].iloc[0] + 2]})
    assert pushed.paths[:, 0, 0].std() < 1e-12
    assert (pushed.mean - free)["sales"].iloc[2] == pytest.approx(1.4, abs=0.4)
    late = pd.DataFrame({"sales": free["sales"].iloc[2:] + 3})
    by_date = shop_var.forecast(3, given=late)
    assert (by_date.mean - free)["orders"].iloc[0] == pytest.approx(3 * 0.7 / 1.49, abs=0.4)
    by_step = shop_var.forecast(3, given={"sales": [None, np.nan, late.iloc[0, 0]]})
    assert_array_equal(by_date.paths, by_step.paths)


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"order": [50]}, "No series is called 'order'"),
        ({"orders": [50] * 4}, "beyond the horizon: it has a value for step 4"),
        ({"orders": 50}, "must list a value for each step"),
        ({"orders": ["many"]}, "not a finite number"),
        ({"orders": [np.inf]}, "not a finite number"),
        (shop()[-1:], "for 2013-04, outside the horizon of 2013-05 to 2013-07"),
        ([50, 51], "must be a dict or a DataFrame"),
    ],
)
def test_bad_conditions_are_named(shop_var, conditions, message):
    with pytest.raises(ValueError, match=message):
        shop_var.forecast(3, given=conditions)


def test_conditions_that_the_model_cannot_meet_are_refused():
    var = DropoutVAR(1, transform={"orders": "log"}).fit(shop(40).assign(rain=2.0))
    with pytest.raises(
        ValueError, match="'orders' is modelled in logs, so it cannot be given as 0"
    ):
        var.forecast(1, given={"orders": [0]})
    with pytest.raises(ValueError, match="'rain' never departed from its course"):
        var.forecast(1, given={"rain": [3]})


def test_dates_in_text_are_matched_by_date_or_refused():
    frame = pd.DataFrame(CHANGES, pd.date_range("2010", periods=150, freq="MS"), list("abc"))
    var = DropoutVAR(1).fit(frame)
    ahead = var.forecast(3, given={"a": pd.Series([0.01], ["2022-09-01"])})
    assert ahead.mean["a"].iloc[2] == pytest.approx(0.01)
    with pytest.raises(ValueError, match="'9/1/2022', which are not read as dates"):
        var.forecast(3, given={"a": pd.Series([0.01], ["9/1/2022"])})


@pytest.mark.parametrize("name", ["year", None])
def test_conditions_and_inputs_are_matched_by_year_named_or_not(name):
    years = pd.Index(range(1961, 2021), name=name)
    exog = pd.DataFrame({"x": noise(60, 1, 1)[:, 0]}, years)
    series = pd.DataFrame(0.1 * noise(60, 2), years, ["a", "b"])
    var = DropoutVAR().fit(series.assign(b=series["b"] + exog["x"]), exog)
    future = pd.DataFrame({"x": [3, 2, 1, 0]}, [2023, 2022, 2021, 2020])
    mean = var.forecast(3, exog_future=future, given={"a": pd.Series({2023: 0.25})}).mean
    assert mean["a"][2023] == pytest.approx(0.25) and abs(mean["a"][2021]) < 0.1
    assert_allclose(mean["b"], [1, 2, 3], atol=0.2)
    with pytest.raises(ValueError, match="for 2025, outside the horizon of 2021 to 2023"):
        var.forecast(3, exog_future=future, given={"a": pd.Series({2025: 0.25})})
