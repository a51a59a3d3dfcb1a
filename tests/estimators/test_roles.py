"""feature_groups, always_keep and prior_keep."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from pyro_dropout import DropoutClassifier, DropoutRegressor

pytestmark = pytest.mark.filterwarnings("ignore:The evidence favours")


def test_interleaved_groups_fit_as_adjacent_ones_do(data):
    X, y = data[0][:, :4], data[1]
    apart = DropoutRegressor(feature_groups=list("abab")).fit(X, y)
    order = [0, 2, 1, 3]
    for groups in ([[0, 1], [2, 3]], {"a": [0, 1], "b": [2, 3]}, {0: "a", 1: "a", 2: "b", 3: "b"}):
        together = DropoutRegressor(feature_groups=groups).fit(X[:, order], y)
        assert_allclose(together.keep_prob_, apart.keep_prob_[order], atol=1e-4)
        assert_allclose(together.coef_, apart.coef_[order], atol=1e-4)
    assert apart.select() == [0, 2]
    assert apart.credible_sets()["members"].tolist() == [[0, 2]]


def test_copies_of_a_group_share_a_set(data):
    X, y = data
    X[:, 2:4] = X[:, :2]
    model = DropoutRegressor(feature_groups=[[0, 1], [2, 3]]).fit(X, y)
    assert np.ptp(model.keep_prob_[:4]) < 0.02
    assert model.prob(any_of=[0, 2]) == 1 and model.prob(all_of=[0, 2]) < 0.4
    assert sorted(model.credible_sets()["members"][0]) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"feature_groups": [["a", "b"], ["b", "c"]]}, "overlap: 'b'"),
        ({"feature_groups": [["a"], []]}, "names no column"),
        ({"feature_groups": [["a", "z"]]}, "'z', which is not a column"),
        ({"feature_groups": ["a", "b"]}, "one group label for each of the 3"),
        ({"feature_groups": [["a", "b"]], "always_keep": "a"}, "rest of its group"),
        ({"feature_groups": [["a", "b"]], "prior_keep": [0.1, 0.2, 0.3]}, "same prior_keep"),
        ({"always_keep": [3]}, "3, which is not a column"),
        ({"prior_keep": 0}, "above 0"),
        ({"prior_keep": {"a": 0.5}}, "no value for 'b'"),
        ({"prior_keep": [0.5, 0.5]}, "each of the 3 columns"),
        ({"guide": "lasso"}, "guide must be one of"),
        ({"likelihood": "gamma"}, "likelihood must be one of"),
        ({"prune": True}, "for networks"),
        ({"device": "abacus"}, "not available"),
    ],
)
def test_bad_arguments_are_named(data, arguments, message):
    with pytest.raises(ValueError, match=message):
        DropoutRegressor(**arguments).fit(
            pd.DataFrame(data[0][:, :3], columns=list("abc")), data[1]
        )


@pytest.mark.parametrize("family", ["normal", "bernoulli", "poisson"])
def test_keeping_every_column_gives_the_classical_table(rng, family):
    X = rng.normal(size=(2000, 3)) @ [[1, 0.8, 0], [0, 0.6, 0], [0, 0, 5]]
    f = X @ [0.5, -0.3, 0]
    y, reference = {
        "normal": (f + rng.normal(size=2000), sm.families.Gaussian()),
        "bernoulli": (f + rng.logistic(size=2000) > 0, sm.families.Binomial()),
        "poisson": (rng.poisson(np.exp(f)), sm.families.Poisson()),
    }[family]
    model = DropoutClassifier() if family == "bernoulli" else DropoutRegressor(likelihood=family)
    table = model.set_params(always_keep=[0, 1, 2]).fit(X, y).summary()
    classical = sm.GLM(y * 1.0, sm.add_constant(X), reference).fit()
    assert_allclose(table[["lower", "upper"]], classical.conf_int()[1:], atol=0.004)
    assert model.select() == [0, 1, 2] and model.credible_sets().empty
    if family != "normal":
        ratio = "odds_ratio" if family == "bernoulli" else "rate_ratio"
        assert_allclose(table[ratio], np.exp(table["effect"]))


def test_an_always_kept_effect_is_not_shrunk_by_any_member(rng):
    X = rng.normal(size=(300, 100))
    y = 0.15 * X[:, 0] + X[:, 1:] @ rng.normal(0, 0.02, 99) + rng.normal(size=300)
    model = DropoutRegressor(always_keep=[0]).fit(X, y)
    assert model.dense_weight_ > 0.2
    assert model.coef_[0] == pytest.approx(np.polyfit(X[:, 0], y, 1)[0], abs=0.02)


def test_redundant_always_kept_columns_are_named(data, rng):
    X, y = data
    frame = pd.get_dummies(pd.Series(rng.choice(list("abc"), 200))).assign(x=X[:, 0], copy=X[:, 0])
    with pytest.warns(UserWarning, match="redundant") as caught:
        model = DropoutRegressor(always_keep=list(frame)).fit(frame, y)
    assert [str(warning.message).split()[0] for warning in caught] == ["'c'", "'copy'"]
    assert model.coef_[3:] == pytest.approx([2, 0], abs=0.2)
    assert "redundant" in model.summary().loc["copy", "note"]


def test_a_prior_by_column_breaks_a_tie_in_proportion(data):
    X, y = data
    X[:, 1] = X[:, 0]
    model = DropoutRegressor(prior_keep=[0.5, 0.1, *[0.1] * 8]).fit(X, y)
    alone = 1 - model.keep_prob_[[1, 0]]  # Both may be kept, but one must be.
    assert_allclose(alone / alone.sum(), [0.9, 0.1], atol=0.01)


@pytest.mark.parametrize(
    "kept",
    [{"c": True, "b": False}, pd.Series([True, False], list("cb")), pd.Series(["c"], [7]), [2]],
)
def test_always_keep_goes_by_name_where_it_has_names(data, kept):
    X = pd.DataFrame(data[0][:, 1:4], columns=list("abc"))
    assert DropoutRegressor(guide="for", always_keep=kept).fit(X, data[1]).select() == ["c"]


def test_a_number_is_a_label_where_labels_are_numbers(data):
    with pytest.raises(ValueError, match="0, which is not a column"):
        DropoutRegressor(always_keep=[0]).fit(pd.DataFrame(data[0][:, :2], columns=[1, 2]), data[1])


def test_a_prior_of_one_is_a_posterior_of_one(data):
    X, y = data
    X[:, 1] = X[:, 0]
    assert_allclose(DropoutRegressor(prior_keep=1).fit(X, y).keep_prob_, 1, atol=1e-3)


@pytest.mark.parametrize("extra", [1.0, "label"])
def test_a_constant_or_a_category_implies_an_intercept(data, extra):
    X, y = pd.DataFrame(data[0] + 10).assign(extra=extra), data[1] + 5
    with pytest.warns(UserWarning, match="implies an intercept"):
        model = DropoutRegressor(fit_intercept=False).fit(X, y)
    assert_allclose(model.predict(X), DropoutRegressor().fit(X, y).predict(X))
    assert model.select() == [0]
