"""Categories, labels that name clusters, identifiers, and inputs that give the target away."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from pyro_dropout import DropoutClassifier, DropoutRegressor, Stream, load


@pytest.mark.parametrize("count", [3, 12, 30])
@pytest.mark.parametrize("options", [{}, {"random_effects": None}])
def test_the_baseline_makes_no_difference(count, options, rng):
    codes, a = np.arange(15 * count) % count, rng.normal(size=15 * count)
    y = a + 2.5 * (codes == 0) + rng.normal(size=len(a))
    tables = [
        pd.DataFrame({"a": a, "shop": [f"L{i}" if i else name for i in codes]}) for name in "AZ"
    ]
    first, last = (DropoutRegressor(**options).fit(X, y) for X in tables)
    assert first.keep_prob_[1] == pytest.approx(last.keep_prob_[1], abs=0.02)
    assert first.keep_prob_[1] > 0.9
    assert_allclose(first.predict(tables[0]), last.predict(tables[1]), atol=0.06)


@pytest.mark.parametrize("n_rows", [600, 12_000])  # The larger is stored sparse.
def test_levels_are_reported_against_the_baseline(n_rows, rng):
    X = pd.DataFrame({"kind": rng.choice(list("abcdefghijkl"), n_rows, p=[0.45] + [0.05] * 11)})
    y = X["kind"].map(dict(zip("abcdefghijkl", 3 * rng.normal(size=12), strict=True))) + rng.normal(
        size=n_rows
    )
    model, theirs = DropoutRegressor().fit(X, y), smf.ols("y ~ kind", X.assign(y=y)).fit()
    table = model.summary()
    assert_allclose((table["effect"].to_numpy() - theirs.params[1:]) / theirs.bse[1:], 0, atol=0.3)
    assert_allclose((table["upper"] - table["lower"]) / 3.92, theirs.bse[1:], rtol=0.1)
    terms = pd.get_dummies(X).to_numpy()[:, 1:]
    assert_allclose(model.predict(X), terms @ model.coef_ + model.intercept_, atol=1e-5)


@pytest.mark.parametrize("label", ["few names", "names", "number", "id", "none"])
def test_noise_about_clusters_is_seldom_selected(label):
    rng, false, count = np.random.default_rng(0), 0, 12 if label == "few names" else 40
    for _ in range(4):
        codes = rng.integers(count, size=600)
        X = (
            pd.DataFrame(rng.normal(size=(count, 5))[codes])
            .add_prefix("c")
            .assign(a=rng.normal(size=600))
        )
        y = X["a"] + rng.normal(size=count)[codes] + rng.normal(size=600)
        if label != "none":
            X["school_id" if label == "id" else "school"] = (
                np.char.add("s", codes.astype(str)) if "names" in label else codes
            )
        model = DropoutRegressor().fit(X, y)
        false += sum(name[0] == "c" for name in model.select(0.1))
        assert "a" in model.select(0.1)
        assert ("clusters" in set(model.structure_["part"])) == (label != "few names")
    assert false <= 2


@pytest.mark.parametrize("wobble", [0, 1])
def test_noise_about_clusters_is_not_paired_with_time(wobble, rng, tmp_path):
    codes, day = np.divmod(rng.permutation(600), 15)
    X = pd.DataFrame(rng.normal(size=(40, 6))[codes]).add_prefix("c")
    X = X.assign(day=day, who=np.char.add("s", codes.astype(str)))
    own = rng.normal([0, 1], [2, 0.6], (40, 2))[codes]
    f = own[:, 0] + own[:, 1] * day + wobble * rng.normal(size=(40, 15)).cumsum(1)[codes, day]
    DropoutRegressor().fit(X, f + 0.5 * rng.normal(size=600)).save(tmp_path / "model.pdo")
    model = load(tmp_path / "model.pdo")
    assert model.select(0.1) == ["day"] and np.std(model.predict(X) - f) < 0.5
    assert ("drift" in set(model.structure_["part"])) == wobble


def test_thousands_of_labels_are_clusters_or_nothing(rng):
    codes = np.arange(3000) % 1200
    X = pd.DataFrame(
        {"a": rng.normal(size=3000), "patient": codes.astype(str).astype(object) + "p"}
    )
    y = X["a"] + rng.normal(size=3000)
    model = DropoutRegressor().fit(X, y)
    assert model.keep_prob_[1] == 0 and "not alike" in model.notices_[0]
    model.fit(X, y + rng.normal(size=1200)[codes])
    assert model.structure_["size"].tolist() == pytest.approx([1], abs=0.1)
    assert model.select() == ["a"]


@pytest.mark.parametrize(
    ("old", "new"), [("{:03}", int), ("{}", "{}.0".format), ("Site {}", " SITE {}".format)]
)
@pytest.mark.parametrize("options", [{"random_effects": ["site"]}, {}])
def test_labels_are_matched_however_a_file_rewrote_them(old, new, options, rng):
    codes = rng.integers(12, size=200)
    X = pd.DataFrame({"a": rng.normal(size=200), "site": [old.format(i) for i in codes]})
    model = DropoutRegressor(**options).fit(
        X, X["a"] + 2 * rng.normal(size=12)[codes] + rng.normal(size=200)
    )
    with warnings.catch_warnings(action="error"):
        assert_allclose(model.predict(X.assign(site=list(map(new, codes)))), model.predict(X))
    with pytest.warns(UserWarning, match="training did not.*elsewhere"):
        model.predict(X.assign(site="elsewhere"))


@pytest.mark.parametrize("name", ["customer_id", "PassengerId", "Unnamed: 0", "patient"])
def test_an_identifier_is_left_out(name, rng):
    X = pd.DataFrame({"a": rng.normal(size=200)})
    y = pd.Series(X["a"] > rng.logistic(size=200))
    X[name] = 1000 + y.rank(method="first").astype(int)
    model = DropoutClassifier().fit(X, y)
    assert model.select() == ["a"] and "identifier" in model.notices_[0]
    assert model.predict(X[["a"]]).shape == (200,)


@pytest.mark.parametrize("kind", ["labels", "score", "amount", "nearly"])
def test_a_column_that_gives_the_target_away_is_named(kind, rng):
    X = pd.DataFrame(rng.normal(size=(500, 3))).add_prefix("x")
    f = X["x0"] + rng.normal(size=500)
    model, y = (DropoutRegressor(), f) if kind == "amount" else (DropoutClassifier(), f > 0)
    with warnings.catch_warnings(action="error"):
        model.fit(X, y)
    leak = {"labels": np.where(y, "yes", "no"), "nearly": (f > 0) ^ (X.index < 2)}.get(
        kind, np.exp(f)
    )
    with pytest.warns(UserWarning, match="'after' all but gives the target away"):
        assert "'after'" in model.fit(X.assign(after=leak), y).notices_[0]


@pytest.mark.parametrize("form", [np.asarray, Stream, scipy.sparse.csr_array])
@pytest.mark.parametrize("count", [8, 40])
def test_large_inputs_that_decide_the_class_stay(form, count, rng):
    is_large = np.arange(1000) < count
    X = np.c_[
        np.where(is_large, rng.uniform(5e4, 9e4, 1000), rng.uniform(0, 500, 1000)),
        rng.normal(size=1000),
    ]
    y = rng.random(1000) < np.where(is_large, 0.9, 0.03)
    with warnings.catch_warnings(action="error"):
        model = DropoutClassifier().fit(form(X), y)
    assert model.predict_proba(X[is_large])[:, 1].mean() == pytest.approx(
        y[is_large].mean(), abs=0.15
    )
