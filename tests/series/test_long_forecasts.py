"""Where forecasts go far ahead: drifts, skewed shocks, and levels that do not come back."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyro_dropout import DropoutVAR, load
from tests.series.made_up import noise


def dips(length, seed):
    """Shocks of mean 0, of which one in ten is far below the rest."""
    rare = np.resize([-9.0, *np.ones(9)], length)
    return noise(length, 1, seed)[:, 0] + np.random.default_rng(seed).permutation(rare)


def shifted(seed=0):
    return noise(200, 1, seed)[:, 0] + 4 * (np.arange(200) > 120) - 20


@pytest.mark.parametrize("options", [{}, {"mask": "target"}])
@pytest.mark.filterwarnings("ignore:With mask")
def test_rare_dips_add_up_to_no_rise(options):
    walk = dips(400, 0).cumsum() - 500
    rise = DropoutVAR(**options).fit(walk).forecast(50).mean[-1, 0] - walk[-1]
    assert abs(rise) < 15  # A day without a dip gains 1.


def test_the_mean_forecast_of_rare_peaks_is_their_mean():
    series = -dips(400, 1)
    assert DropoutVAR().fit(series).forecast(20).mean[-1, 0] == pytest.approx(
        series.mean(), abs=0.2
    )


def test_one_jump_is_no_drift():
    walk = noise(100, 1)[:, 0].cumsum() + 15 * (np.arange(100) > 50) - 500
    assert abs(DropoutVAR(transform="diff").fit(walk).intercept_[0]) < 0.05


@pytest.mark.parametrize(
    ("drift", "low", "high"), [(0.1, 0, 0.5), (0.6, 0.85, 1.1), (50, 0.99, 1.01)]
)
def test_a_drift_goes_on_as_far_as_it_is_clear(drift, low, high):
    """Its standard error is 0.1."""
    steps = noise(100, 1, 2)[:, 0]
    walk = (steps - steps.mean() + drift).cumsum() - 1e4
    rise = DropoutVAR(transform="diff").fit(walk).forecast(40).mean[-1, 0] - walk[-1]
    assert low < rise / (40 * drift) < high


@pytest.mark.parametrize("seed", range(3))
def test_a_level_that_shifted_stays(seed):
    var = DropoutVAR().fit(shifted(seed))
    assert "none" not in var.transforms_[0]
    assert var.forecast(60).median[-1, 0] == pytest.approx(-16, abs=1)


def test_a_moving_mean_takes_gaps_conditions_and_any_history(tmp_path):
    level = 4 * np.sin(np.linspace(0, 2.5 * np.pi, 600)) - 20  # It ends flat, at -16.
    series = level + noise(600, 1)[:, 0]
    series[[0, 550, 590, 599]] = np.nan
    var = DropoutVAR().fit(series)
    assert var.transforms_[0] == {"diff": 0.5, "smoothed_diff": 0.5}
    var.save(tmp_path / "var.pdo")
    ahead = var.forecast(30)
    assert_allclose(load(tmp_path / "var.pdo").forecast(30, series).paths, ahead.paths)
    assert_allclose(var.forecast(30, series[-9:-1]).median, -16, atol=1.5)
    usual = var.forecast(30, given={0: ahead.mean[:3, 0]})
    assert_allclose(usual.mean, ahead.mean, atol=0.2)


def test_counts_are_not_forecast_below_zero(tmp_path):
    rng = np.random.default_rng(0)
    rare = (rng.random(150) < 0.2) * rng.poisson(8, 150)
    counts = np.column_stack([rare, rng.poisson(200 * 0.96 ** np.arange(150)), noise(150, 1)])
    DropoutVAR().fit(counts).save(tmp_path / "var.pdo")
    var = load(tmp_path / "var.pdo")
    ahead = var.forecast(30)
    assert_allclose(np.sign(ahead.interval(0.9)[0][-1]), [0, 0, -1])
    assert ahead.mean[-1, 0] == pytest.approx(rare.mean(), abs=0.3) and ahead.median[-1, 1] >= 0
    assert var.forecast(1, given={0: [-2]}).median[0, 0] == -2


def test_errors_that_have_grown_are_warned_of():
    series = noise(300, 2)
    series[240:, 1] *= 4
    with pytest.warns(UserWarning, match="last 59 rows the errors of 1 are over twice"):
        DropoutVAR().fit(series)
