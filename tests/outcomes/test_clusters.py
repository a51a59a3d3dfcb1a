"""Random effects as users meet them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from statsmodels.api import MixedLM

from pyro_dropout import (
    DropoutClassifier,
    DropoutRegressor,
    DropoutSurvival,
    Stream,
    compare,
    load,
)
from tests.report.reading import Page


def pupils(count=60, size=10, seed=0):
    rng = np.random.default_rng(seed)
    school, own = rng.integers(count, size=count * size), rng.normal(size=count)
    X = pd.DataFrame(rng.normal(size=(count, 6))[school]).add_prefix("about ")
    X["hours"], X["noise"] = rng.normal(size=(2, len(X)))
    X["school"] = [f"s{number}" for number in school]
    return X, (X["hours"] + X["about 0"] + own[school]).to_numpy(), rng


@pytest.fixture(scope="module")
def fitted():
    X, f, rng = pupils()
    y = pd.Series(50 + 10 * (f + rng.normal(0, 0.5, len(f))), name="score")
    return DropoutRegressor(random_effects=["school"]).fit(X, y), X, y


def test_noise_about_the_clusters_is_not_selected_and_the_spread_is_given(fitted):
    model = fitted[0]
    assert model.select() == ["about 0", "hours"]
    row = model.summary().loc["school"]
    assert row["spread"] == pytest.approx(10, rel=0.2) and "60 clusters" in row["note"]


def test_without_the_option_numbered_clusters_are_found(fitted):
    _, X, y = fitted
    numbered = X.assign(school=X["school"].str[1:].astype(int))
    for effects in ("linear", "auto"):
        model = DropoutRegressor(effects=effects).fit(numbered, y)
        assert model.structure_["columns"].tolist() == [["school"]]
        assert model.select() == ["about 0", "hours"]


def test_a_count_that_is_mostly_zero_is_not_taken_for_clusters(rng):
    count = rng.integers(1, 20, 2000) * (rng.random(2000) < 0.3)
    y = rng.normal(size=20)[count] + rng.normal(size=2000)
    model = DropoutRegressor().fit(count[:, None], y + 3 * (count > 0))
    assert model.structure_["part"].tolist() == ["curve"]


def test_a_new_cluster_gets_the_populations_prediction_and_a_wider_interval(fitted):
    model, X, _ = fitted
    plain = X.drop(columns="school")
    population = plain @ model.coef_[:-1] + model.intercept_
    for new in (X.assign(school="other"), X.assign(school=None), plain):
        assert_allclose(model.predict(new), population)
    known, new = (np.diff(model.predict_interval(rows), axis=0) for rows in (X, plain))
    assert known.mean() == pytest.approx(3.29 * 5.25, rel=0.1)
    assert new.mean() == pytest.approx(3.29 * 11.3, rel=0.15)
    assert_allclose(model.contributions(X).sum(axis=1), model.predict(X))


def test_the_predictive_is_that_of_the_joint_gaussian():
    X, f, rng = pupils(count=8, size=5)
    X, y = X[["hours", "about 0", "school"]], f + rng.normal(size=len(f))
    model = DropoutRegressor(random_effects="school", always_keep=["hours", "about 0"]).fit(X, y)
    fit, spread = model._fit_record, model.summary()["spread"]["school"]
    noise = fit.mixture.members[0].noise[0].item() * y.std()
    terms = np.c_[np.ones(len(X)), X.iloc[:, :2], pd.get_dummies(X["school"])].astype(float)
    cov = np.linalg.inv(terms.T @ terms / noise**2 + np.diag([0] * 3 + [spread**-2] * 8))
    scale = (noise**2 + (terms @ cov * terms).sum(1)) ** 0.5
    exact = stats.norm(terms @ cov @ terms.T @ y / noise**2, scale)
    assert_allclose(model.predict_interval(X), exact.interval(0.9), atol=0.06)


def test_saving_arviz_compare_and_the_report(fitted, tmp_path):
    model, X, y = fitted
    model.save(tmp_path / "model.pdo")
    again = load(tmp_path / "model.pdo")
    assert_allclose(again.log_density(X, y), model.log_density(X, y))
    pd.testing.assert_frame_equal(again.summary(), model.summary())
    data = again.to_arviz(X, y, num_samples=400)
    drawn = data["posterior"]["random_school"].mean(["chain", "draw"]).to_series()
    assert_allclose(drawn[X["school"]], model.contributions(X)["school"], atol=0.7)
    assert_allclose(data["posterior_predictive"]["y"].std(["chain", "draw"]).mean(), 5.25, rtol=0.1)
    without = DropoutRegressor(random_effects=["about 5"], guide="for")
    table = compare({"with": model, "alike": without}, X, y, cv=2, groups=X["school"])
    assert np.isfinite(table["elpd"]).all()
    model.report(X, y, tmp_path / "r.html", cv=2, groups=X["school"])
    assert (
        "Added to the model. Rows with the same 'school'" in Page(tmp_path / "r.html")["findings"]
    )


def test_nested_clusters_may_repeat_their_labels():
    X, f, rng = pupils(count=40, size=24)
    X["class"] = rng.choice(list("ABCD"), len(X))
    own = rng.normal(0, 2, 160)[pd.factorize(X["school"] + X["class"])[0]]
    model = DropoutRegressor(random_effects=["school", ("school", "class")])
    spreads = model.fit(X, f + own + rng.normal(size=len(X))).summary()["spread"].dropna()
    assert_allclose(spreads[["school", "class"]], [1, 2], atol=0.45)


OUTCOMES = {
    "classes": (DropoutClassifier(), lambda f, rng: rng.random(len(f)) < expit(f)),
    "three": (
        DropoutClassifier(),
        lambda f, rng: (np.c_[f, -f, 0 * f] + rng.gumbel(size=(len(f), 3))).argmax(1),
    ),
    "ordinal": (
        DropoutClassifier(likelihood="ordinal"),
        lambda f, rng: np.digitize(f + rng.logistic(size=len(f)), [-1, 0, 2]),
    ),
    "counts": (DropoutRegressor(likelihood="poisson"), lambda f, rng: rng.poisson(np.exp(f))),
    "skew": (
        DropoutRegressor(likelihood="lognormal", noise="input"),
        lambda f, rng: rng.lognormal(f),
    ),
    "outliers": (
        DropoutRegressor(likelihood="student_t"),
        lambda f, rng: f + rng.standard_t(3, len(f)),
    ),
    "times": (
        DropoutSurvival(),
        lambda f, rng: np.c_[(t := rng.exponential(np.exp(-f))).clip(max=3), t < 3],
    ),
}


@pytest.mark.parametrize("kind", OUTCOMES)
def test_every_outcome_takes_clusters_and_curves(kind, tmp_path):
    (model, draw), (X, f, rng) = OUTCOMES[kind], pupils(size=15)
    y = draw(f + 1.5 * np.cos(2 * X["noise"].to_numpy()), rng)
    model.set_params(random_effects=["school"], effects="curves").fit(X, y)
    assert model.select(fdr=0.02) == ["about 0", "hours", "noise"]
    summary = model.summary()
    assert set(summary.index[summary["curve_prob"] > 0.9]) == {"noise"}
    assert summary["spread"].max() == pytest.approx(1, abs=0.3)
    model.save(tmp_path / "model.pdo")
    assert_allclose(load(tmp_path / "model.pdo").log_density(X, y), model.log_density(X, y))
    assert "random_school" in model.to_arviz(X, y, num_samples=16)["posterior"]


def test_order_labels_and_arrays_do_not_matter(fitted):
    model, X, y = fitted
    array = X.assign(school=-X["school"].str[1:].astype(int)).to_numpy()
    other = DropoutRegressor(random_effects=[8]).fit(array[::-1], y[::-1])
    assert_allclose(other.predict(array), model.predict(X), atol=0.05)


def test_rows_with_no_cluster_stand_alone(fitted):
    _, X, y = fitted
    model = DropoutRegressor(random_effects=["school"])
    model.fit(X.assign(school=X["school"].mask(X.index < 7)), y)
    assert "Missing in 7 of the rows" in model.summary()["note"]["school"]


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, lambda X: X.assign(school="one"), "only one level, 'one'"),
        ({}, lambda X: X.assign(school=range(len(X))), "No level of 'school' repeats"),
        ({}, lambda X: X.drop(columns="school"), "'school', which is not a column"),
        ({"random_effects": [0]}, lambda X: Stream(X.iloc[:, :3].to_numpy()), "not a Stream"),
        ({"random_effects": {"school": ["k"]}}, lambda X: X.assign(k=1), "'k' is neither"),
        ({"random_effects": {"school": ["school"]}}, lambda X: X, "cannot have a slope"),
        ({"hidden_layer_sizes": 5}, lambda X: X, "no hidden layers"),
    ],
)
def test_bad_clusters_are_named(fitted, options, change, message):
    with pytest.raises(ValueError, match=message):
        DropoutRegressor(**{"random_effects": ["school"], **options}).fit(
            change(fitted[1]), fitted[2]
        )


@pytest.mark.parametrize("has_slope", [False, True])
def test_random_effects_leave_to_the_inputs_what_those_explain(has_slope, rng):
    cluster, own = rng.integers(20, size=400), 0.3 * rng.normal(size=20)
    x = rng.normal(size=(400, 3)) if has_slope else rng.normal(size=(20, 3))[cluster]
    y = x @ ([2, 0, 0] if has_slope else [1, 1, 1]) + rng.normal(size=400)
    y += own[cluster] * (x[:, 0] if has_slope else 1) + has_slope * rng.normal(size=20)[cluster]
    X = pd.DataFrame(x, columns=list("abc")).assign(g=cluster)
    peer = MixedLM.from_formula(
        "y ~ a + b + c", X.assign(y=y), "~a" if has_slope else "~1", groups="g"
    ).fit()
    model = DropoutRegressor(random_effects={"g": ["a"] * has_slope}, random_state=0).fit(X, y)
    table = model.summary()
    assert table["effect"].iloc[0] == pytest.approx(peer.params["a"], abs=peer.bse["a"] / 2)
    spread = peer.cov_re.iloc[-1, -1] ** 0.5
    assert table["spread"].dropna().iloc[-1] == pytest.approx(spread, abs=0.08)


@pytest.mark.parametrize("varies", ["by row", "by patient"])
@pytest.mark.parametrize("is_flag", [False, True])
def test_an_input_that_all_but_separates_the_classes_is_kept_beside_clusters(varies, is_flag):
    for rng in map(np.random.default_rng, range(3)):
        patient, X = np.arange(300) // 5, pd.DataFrame(rng.normal(size=(300, 3))).add_prefix("x")
        x = rng.normal(size=300)[patient if varies == "by patient" else slice(None)]
        X = X.assign(x0=np.sign(x) if is_flag else x, patient=patient)
        y = 30 * X["x0"] + rng.logistic(size=60)[patient] > 0
        model = DropoutClassifier(random_effects=["patient"]).fit(X, y)
        assert model.keep_prob_[0] > 0.99
        assert model.predict_proba(X)[np.arange(300), 1 * y].mean() > 0.9


def test_facts_about_few_schools_do_not_hide_them():
    false = 0
    for rng in map(np.random.default_rng, range(8)):
        school = rng.permutation(300) % 12
        X = np.c_[rng.normal(size=(300, 2)), rng.normal(size=(12, 8))[school]]
        y = X[:, :2].sum(1) / 2 + 0.7 * rng.normal(size=12)[school] + rng.normal(size=300)
        model = DropoutRegressor().fit(X, y)
        assert "clusters" in model.structure_["part"].tolist()
        false += sum(j > 1 for j in model.select(0.1))
    assert false <= 8  # Without the clusters, about half of the 64 are selected.
