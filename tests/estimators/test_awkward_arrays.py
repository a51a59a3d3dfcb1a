"""Arrays that trouble neighbouring tools, each with its right result."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning

from pyro_dropout import DropoutClassifier, DropoutRegressor, compare

pytestmark = pytest.mark.filterwarnings("ignore:The evidence favours")


def test_constants_get_no_effect_and_a_tiny_signal_is_found(data):
    X, y = data
    X[:, 0] *= 1e-9
    X[:, 1:4] = [0, 1, 14.62]
    model = DropoutRegressor().fit(X, y)
    assert model.select() == [0]
    assert_array_equal([model.coef_[1:4], model.keep_prob_[1:4]], 0)
    assert model.coef_[0] == pytest.approx(2e9, rel=0.1)
    assert model.notices_ == ["Constant, and so given no effect: 1, 2, 3."]


def test_only_constants_predict_the_mean(data):
    model = DropoutRegressor().fit(np.ones((200, 2)), data[1])
    assert model.predict([[1, 5]]) == pytest.approx(data[1].mean(), abs=1e-4)
    assert model.select() == []


@pytest.mark.parametrize("classes", [False, True])
def test_copies_share_their_probability_and_a_set(data, classes):
    X, y = data
    X[:, 1] = X[:, 0]
    model = DropoutClassifier().fit(X, y > 0) if classes else DropoutRegressor().fit(X, y)
    assert 0.4 < model.keep_prob_[0] < 0.65
    assert model.keep_prob_[1] == pytest.approx(model.keep_prob_[0], abs=1e-6)
    assert [sorted(members) for members in model.credible_sets()["members"]] == [[0, 1]]
    with pytest.warns(UserWarning, match=r"credible_sets\(\)"):
        assert model.select() == []


def test_near_copies_share_a_set_whatever_the_order(data, rng):
    X, _ = data
    cause = X[:, 0].copy()
    X[:, :2] = cause[:, None] + 0.1 * rng.normal(size=(200, 2))
    y = 0.7 * cause + rng.normal(size=200)
    order = rng.permutation(10)
    model, permuted = DropoutRegressor().fit(X, y), DropoutRegressor().fit(X[:, order], y)
    assert sorted(model.credible_sets()["members"][0]) == [0, 1]
    assert model.prob(any_of=[0, 1]) > 0.99 and model.prob(all_of=[0, 1]) < 0.25
    assert_allclose(permuted.keep_prob_, model.keep_prob_[order], atol=1e-3)
    assert_allclose(permuted.predict(X[:, order]), model.predict(X), atol=1e-3)


def test_complete_separation_stays_finite(data):
    X = data[0][:40]
    model = DropoutClassifier().fit(X, X[:, 0] > 0)
    assert model.select() == [0]
    assert abs(model.coef_).max() < 30
    assert np.isfinite(model.log_density(X, X[:, 0] <= 0)).all()


@pytest.mark.parametrize("kind", ["constant", "zero", "x0"])
def test_a_target_without_noise_has_a_floor(data, kind):
    X = data[0]
    y = {"constant": np.full(200, 14.62), "zero": np.zeros(200), "x0": X[:, 0]}[kind]
    model = DropoutRegressor().fit(X, y)
    lower, upper = model.predict_interval(X)
    assert_allclose(model.predict(X), y, atol=1e-3)
    assert (upper > lower).all() and np.isfinite(model.log_density(X, y)).all()
    assert model.select() == ([0] if kind == "x0" else [])


@pytest.mark.parametrize("shape", [(200, 500), (500, 5)])
def test_pure_noise_selects_next_to_nothing(shape):
    runs_with_findings, gaps = 0, []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=shape), rng.random(shape[0]) < 0.3
        model = DropoutClassifier().fit(X, y)
        sets = model.credible_sets()
        assert list(sets) == ["members", "coverage", "purity"]
        runs_with_findings += bool(model.select() or len(sets))
        prob = model.predict_proba(rng.normal(size=shape))[:, 1]
        gaps.append(abs(prob - y.mean()).mean())
    assert runs_with_findings <= 2
    assert np.mean(gaps) < (0.3 * 0.7 / 200) ** 0.5  # The base rate's own standard error.


def test_each_of_forty_signals_has_a_set_of_its_own(rng):
    X = rng.normal(size=(1000, 200))
    y = X[:, :40] @ rng.choice([-1, 1], 40) + rng.normal(size=1000)
    sets = DropoutRegressor().fit(X, y).credible_sets()
    assert sorted(sets["members"]) == [[column] for column in range(40)]


def test_one_column(data):
    X, y = data
    model = DropoutRegressor().fit(X[:, :1], y)
    assert model.select() == [0]
    assert model.coef_.shape == model.keep_prob_.shape == (1,)


@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("base", [-2.0, 18.0])
def test_counts_from_mostly_zero_to_a_billion(data, rng, likelihood, base):
    X = data[0]
    y = rng.poisson(np.exp(base + X[:, 0]))
    model = DropoutRegressor(likelihood=likelihood).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.1)
    lower, upper = model.predict_interval(X)
    assert_array_equal([lower % 1, upper % 1], 0)
    assert np.mean((lower <= y) & (y <= upper)) > 0.85
    assert model.select() == [0]


@pytest.mark.parametrize("bad", [-1, 2.5])
def test_an_invalid_count_names_its_row(data, bad):
    y = np.ones(200)
    y[17] = bad
    with pytest.raises(ValueError, match=f"is {bad} in row 17"):
        DropoutRegressor(likelihood="poisson").fit(data[0], y)


def test_a_class_of_one_row(data):
    X, y = data[0], np.repeat(["a", "b", "c"], [150, 49, 1])
    prob = DropoutClassifier().fit(X, y).predict_proba(X)
    assert_allclose(prob.mean(0), [0.75, 0.245, 0.005], atol=0.02)
    with pytest.raises(ValueError, match="class 'c'"):
        compare({"default": DropoutClassifier()}, X, y)


def test_ten_rows_of_twenty_columns(rng):
    X = rng.normal(size=(10, 20))
    model = DropoutRegressor().fit(X, 2 * X[:, 0] + rng.normal(size=10))
    lower, upper = model.predict_interval(rng.normal(size=(50, 20)))
    assert 1.5 < (upper - lower).mean() < 15


def test_fifty_rows_of_five_thousand_columns(rng):
    X = rng.normal(size=(250, 5000))
    y = 3 * X[:, :3].sum(1) + rng.normal(size=250)
    model = DropoutRegressor().fit(X[:50], y[:50])
    assert model.select() == [0, 1, 2]
    lower, upper = model.predict_interval(X[50:])
    assert np.mean((lower < y[50:]) & (y[50:] < upper)) > 0.75


@pytest.mark.parametrize("unit", [1e6, 1e-6])
def test_units_do_not_matter(data, unit):
    X, y = data
    moved = X.copy()
    moved[:, 0] *= 1e4
    moved[:, 1] += 1e6
    plain, scaled = DropoutRegressor().fit(X, y), DropoutRegressor().fit(moved, y * unit)
    assert_allclose(scaled.keep_prob_, plain.keep_prob_, atol=1e-4)
    assert_allclose(scaled.predict(moved) / unit, plain.predict(X), atol=1e-4)
    assert_allclose(
        np.divide(scaled.predict_interval(moved), unit), plain.predict_interval(X), atol=1e-4
    )
    density = scaled.log_density(moved, y * unit) + np.log(unit)
    assert_allclose(density, plain.log_density(X, y), atol=1e-3)


def test_intervals_widen_away_from_the_data(rng):
    x = rng.uniform(80, 100, (200, 1))
    lower, upper = (
        DropoutRegressor().fit(x, x[:, 0] + rng.normal(size=200)).predict_interval([[90], [0]])
    )
    assert upper[1] - lower[1] > 1.2 * (upper[0] - lower[0])


@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), (-1, 1), (0, 2)])
def test_labels_of_any_kind_come_back(data, labels):
    X, y = data[0], (data[1] > 0).astype(int)
    plain, named = DropoutClassifier().fit(X, y), DropoutClassifier().fit(X, np.array(labels)[y])
    assert_array_equal(named.predict_proba(X), plain.predict_proba(X))
    assert named.predict(X).tolist() == [labels[number] for number in plain.predict(X)]


def test_one_class_and_unknown_classes_are_errors(data):
    X, y = data
    with pytest.raises(ValueError, match="one class, 'a'"):
        DropoutClassifier().fit(X, ["a"] * 200)
    with pytest.raises(ValueError, match="7 in row 1"):
        DropoutClassifier().fit(X, y > 0).log_density(X[:2], [1, 7])


def test_shapes_of_y_give_one_fit(data):
    X, y = data
    plain = DropoutRegressor().fit(X, y)
    for shaped in (y[:, None], pd.Series(y), list(y)):
        model = DropoutRegressor().fit(X, shaped)
        assert_array_equal(model.predict(X), plain.predict(X), strict=True)
        assert model.log_density(X, shaped).shape == (200,)
    assert plain.predict(X[:1]).shape == plain.predict_interval(X[:1])[0].shape == (1,)
    with pytest.warns(DataConversionWarning):
        assert DropoutClassifier().fit(X, y[:, None] > 0).predict(X).shape == (200,)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_types_of_x_and_far_rows(data, dtype):
    X = (10 * data[0]).astype(dtype)
    X.flags.writeable = False
    for y in (data[1] > 0, np.digitize(data[1], [-1, 1])):
        prob = DropoutClassifier().fit(X, y).predict_proba(X * 1e6)
        assert_allclose(prob.sum(1), 1)
    assert np.isfinite(DropoutRegressor().fit(X, data[1]).predict_interval(X * 1e6)).all()


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
def test_infinities_name_their_column(data, storage):
    X, y = data
    X[5, 3] = -np.inf
    with pytest.raises(ValueError, match="Column 3 has an infinity in row 5"):
        DropoutRegressor().fit(storage(X), y)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("estimator", [DropoutRegressor, DropoutClassifier])
def test_a_bad_target_names_its_column_and_row(data, bad, estimator):
    y = pd.Series(data[1].round(), name="price")
    y[4] = bad
    with pytest.raises(ValueError, match=r"'price' .* in row 4"):
        estimator().fit(data[0], y)


def test_sparse_and_dense_give_one_fit(rng):
    X = rng.poisson(0.1, (600, 180))
    y = X[:, :3].sum(1) + rng.normal(size=600)
    dense, sparse = (DropoutRegressor().fit(x, y) for x in (X, scipy.sparse.csr_matrix(X)))
    assert dense.select() == [0, 1, 2]
    assert_array_equal(sparse.keep_prob_, dense.keep_prob_)
    assert_allclose(sparse.predict_interval(scipy.sparse.coo_array(X)), dense.predict_interval(X))


def test_weights_are_repeats(data, rng):
    X, y = data
    weight = rng.integers(0, 3, 200)
    weighted = DropoutRegressor().fit(X, y, sample_weight=weight)
    repeated = DropoutRegressor().fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert_array_equal(weighted.keep_prob_, repeated.keep_prob_)
    assert_allclose(weighted.predict(X), repeated.predict(X))


def test_bad_weights_are_named(data):
    with pytest.raises(ValueError, match=r"negative; it is -1\.0 in row 0"):
        DropoutRegressor().fit(*data, sample_weight=-np.ones(200))


def test_minibatches_reach_the_same_optimum(data):
    full, batched = (
        DropoutRegressor(guide="for", batch_size=size).fit(*data) for size in (None, 50)
    )
    assert_allclose(batched.keep_prob_, full.keep_prob_, atol=0.05)
    assert_allclose(batched.coef_, full.coef_, atol=0.02)


def test_the_step_limit_warns(data):
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        assert not DropoutRegressor(max_steps=2).fit(*data).converged_
