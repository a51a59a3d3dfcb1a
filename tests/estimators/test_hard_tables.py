"""Tables on which one slab, one start or one optimum would mislead."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from pyro_dropout import DropoutClassifier, DropoutRegressor, load

pytestmark = pytest.mark.filterwarnings("ignore:The evidence favours")


@pytest.mark.parametrize("strength", [2, 10])
def test_a_category_is_found_beside_a_strong_number(rng, tmp_path, strength):
    level, useless = rng.integers(10, size=(2, 500))
    X = pd.DataFrame(rng.normal(size=(500, 3))).assign(
        level=pd.Categorical(level), useless=pd.Categorical(useless)
    )
    model = DropoutRegressor().fit(X, strength * X[0] + 1.2 * (level == 3) + rng.normal(size=500))
    assert model.select() == [0, "level"]
    model.save(tmp_path / "model.pdo")
    assert_array_equal(load(tmp_path / "model.pdo").predict(X), model.predict(X))


@pytest.mark.parametrize("gap", [1, 0.2])
def test_a_treatments_interval_allows_for_its_confounder(rng, gap):
    X = rng.normal(size=(500, 2)) @ [[1, 1], [0, gap]]
    y = 0.2 / gap * X[:, 1] + rng.normal(size=500)
    table = DropoutRegressor(always_keep=[0]).fit(X, y).summary()
    classical = sm.OLS(y, sm.add_constant(X)).fit()
    assert_allclose(
        table.loc[0, ["lower", "upper"]].astype(float),
        classical.conf_int()[1],
        atol=0.25 * classical.bse[1],
    )


@pytest.mark.parametrize("gap", [0.2, 0.05])
def test_an_effect_in_the_difference_of_two_columns(rng, gap):
    X, change = rng.normal(size=(600, 7)), rng.normal(size=600)
    X[:, 1], y = X[:, 0] + gap * change, change + rng.normal(size=600)
    model = DropoutRegressor().fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.35
    assert model.select() == [0, 1]


def test_counts_that_are_all_or_nearly_all_zero(data):
    X, y = data[0], np.zeros(200)
    assert DropoutRegressor(likelihood="poisson").fit(X, y).predict(X).max() < 0.05
    with pytest.raises(ValueError, match="zero in every row"):
        DropoutRegressor(likelihood="negative_binomial").fit(X, y)
    y[:2] = 1, 30
    model = DropoutRegressor(likelihood="negative_binomial").fit(X, y)
    assert model.select() == []
    assert_array_equal(model.predict_interval(X, level=0.9), 0)
    # 198 of the 200 counts are zero. The standard error of that share is 0.007.
    assert np.exp(model.log_density(X, np.zeros(200))).mean() == pytest.approx(0.99, abs=0.003)
    assert np.exp(model.intercept_) == pytest.approx(y.mean(), rel=0.15)
    # Two events leave the log rate so unsure that E[y], the mean of its exponential, is too high.
    assert y.mean() < np.median(model.predict(X)) < 4 * y.mean()


def test_an_extreme_value_is_named(data):
    X, y = data
    X[7, 2] = 999
    with pytest.warns(UserWarning, match="Column 2: One extreme value"):
        assert "extreme" in DropoutClassifier(guide="for").fit(X, y > 0).notices_[0]


def test_targets_that_share_their_noise_are_warned_of(data, rng):
    with pytest.warns(UserWarning, match="errors are correlated"):
        DropoutRegressor(guide="for").fit(
            data[0], rng.normal(size=(200, 1)) + rng.normal(size=(200, 3))
        )


def test_survey_weights_leave_an_identifier_out_and_bins_are_classes(data, rng):
    X = pd.DataFrame({"id": [f"row {row}" for row in range(200)], "x": data[0][:, 0]})
    model = DropoutClassifier(guide="for").fit(X, pd.cut(data[1], 2), rng.exponential(size=200))
    assert model.term_names_ == ["id", "x"] and len(model.classes_) == 2
