"""Predictions, intervals and densities, against each other and against fresh rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import trapezoid
from sklearn.linear_model import LinearRegression, RidgeCV

from pyro_dropout import DropoutClassifier, DropoutRegressor
from pyro_dropout.guides import GroupGuide


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_coefficients_are_what_predict_uses(data, fit_intercept):
    X, y = 3 * data[0] + 5, np.c_[data[1], 10 * data[0][:, 1] + 7 + data[1][::-1]]
    model = DropoutRegressor(always_keep=[2], fit_intercept=fit_intercept).fit(X, y)
    assert model.coef_.shape == (2, 10)
    assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_, atol=1e-9)
    assert model.intercept_.any() == fit_intercept
    assert model.predict_interval(X)[0].shape == (200, 2)


@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
def test_the_density_integrates_to_the_intervals_level(data, likelihood):
    X, y = data[0][:30], 100 * data[1][:30]
    model = DropoutRegressor(likelihood=likelihood).fit(X, y)
    row = 3 * X[:1]
    grid = np.linspace(*np.ravel(model.predict_interval(row, 0.8)), 400)
    density = np.exp(model.log_density(row.repeat(400, axis=0), grid))
    assert trapezoid(density, grid) == pytest.approx(0.8, abs=1e-3)


@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial"])
def test_count_intervals_are_the_densitys_quantiles(data, rng, likelihood):
    X = data[0]
    model = DropoutRegressor(likelihood=likelihood).fit(X, rng.poisson(np.exp(1 + data[1] / 4)))
    for row in X[:5, None]:
        cdf = np.exp(model.log_density(row.repeat(200, axis=0), np.arange(200))).cumsum()
        assert (
            np.ravel(model.predict_interval(row)).tolist()
            == np.searchsorted(cdf, [0.05, 0.95]).tolist()
        )


def test_an_exposure_offset_gives_rates(data, rng):
    X, exposure = data[0], rng.uniform(1, 100, 200)
    y = rng.poisson(exposure * np.exp(0.5 * X[:, 0] - 1))
    model = DropoutRegressor(likelihood="poisson").fit(X, y, offset=np.log(exposure))
    assert (model.coef_[0], model.intercept_) == pytest.approx((0.5, -1), abs=0.05)
    assert_allclose(
        model.predict(X, offset=np.log(exposure)), exposure * model.predict(X, offset=0)
    )
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(X)


def test_student_t_shrugs_off_gross_outliers(data):
    X, y = data
    y[:5] = 1e6
    model = DropoutRegressor(likelihood="student_t").fit(X, y)
    assert model.select() == [0] and model.coef_[0] == pytest.approx(2, abs=0.25)


def test_many_small_effects_go_to_the_dense_fit_and_it_says_so(rng):
    X = rng.normal(size=(2100, 5)) @ rng.normal(size=(5, 400)) + 2 * rng.normal(size=(2100, 400))
    y = X @ rng.normal(0, 0.05, 400) + rng.normal(size=2100)
    model, ridge = DropoutRegressor(), RidgeCV(np.logspace(0, 5, 30))
    errors = [
        np.mean((m.fit(X[:100], y[:100]).predict(X[100:]) - y[100:]) ** 2) for m in (model, ridge)
    ]
    assert errors[0] < 1.05 * errors[1]
    lower, upper = model.predict_interval(X[100:])
    assert 0.82 < np.mean((lower < y[100:]) & (y[100:] < upper)) < 0.96
    with pytest.warns(UserWarning, match="many small effects"):
        model.summary()


def test_multiclass_probabilities_are_calibrated(rng):
    X = rng.normal(size=(3500, 8))
    logits = X[:, :2] @ [[1.5, 0, -1.5], [0, 1, -1]]
    y = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    model = DropoutClassifier().fit(X[:500], y[:500])
    truth = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    assert abs(model.predict_proba(X[500:]) - truth[500:]).mean() < 0.03
    assert model.select() == [0, 1] and model.coef_.shape == (3, 8)
    assert model.summary().loc[0, "class"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "arguments",
    [
        {"guide": "uor"},
        {"guide": "fixed"},
        {"occam": False},
        {"guide": lambda m: GroupGuide(m, [0, 1] * 5)},
    ],
)
def test_selection_refuses_where_keep_probabilities_are_no_evidence(data, arguments):
    model = DropoutRegressor(**arguments).fit(*data)
    for method in (model.select, model.credible_sets):
        with pytest.raises(ValueError, match="Fit with"):
            method()
    assert model.summary()["lower"].isna().all() and model.coef_.argmax() == 0


def test_one_guide_is_a_thin_adapter(data):
    X, y = data
    model = DropoutRegressor(guide="for").fit(X, y)
    assert_allclose(model.keep_prob_, DropoutRegressor().fit(X, y).keep_prob_)
    weights = model.guide_.keep_prob()["z"] * model.model_.linear.weight[:, 0]
    assert_allclose(model.coef_, weights.detach().numpy() * y.std() / X.std(0))
    sampled = DropoutRegressor(guide="for", method="score").fit(X, y)
    assert_allclose(sampled.coef_, model.coef_, atol=0.1)
    plain = DropoutRegressor(occam=False, always_keep=range(10)).fit(X, y)
    assert_allclose(plain.coef_, LinearRegression().fit(X, y).coef_, atol=1e-3)


def test_a_large_offset_on_measurements_is_taken_out(data):
    (X, y), offset = data, 1e6 * data[0][:, 5]
    shifted = DropoutRegressor().fit(X, y + offset, offset=offset[:, None])
    ends = np.subtract(shifted.predict_interval(X, offset=offset), offset)
    assert_allclose(ends, DropoutRegressor().fit(X, y).predict_interval(X), atol=0.02)
