"""An estimator's findings agree with each other, and with what is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyro_dropout import DropoutClassifier, DropoutRegressor, load
from pyro_dropout._gaussian import screen
from pyro_dropout.guides import BlockGuide


@pytest.fixture(scope="module")
def found():
    a, b, c, d, e, noise = np.random.default_rng(0).normal(size=(6, 300))
    X = pd.DataFrame({"a": a, "b": 0.6 * a + 0.8 * b, "c": c, "d": c + 0.05 * d, "e": e, "one": 1})
    y = a + 0.5 * c + noise - X.to_numpy() @ np.linalg.lstsq(X, noise, rcond=None)[0]
    return DropoutRegressor().fit(X, y), X, y


@pytest.mark.parametrize("guide", ["ensemble", "for"])
def test_a_useless_neighbour_gets_no_effect(found, guide):
    model = DropoutRegressor(guide=guide).fit(*found[1:])
    row = model.summary().loc["b"]
    assert row["lower"] < 0 < row["upper"] and row["keep_prob"] < 0.3
    assert list(map(sorted, model.credible_sets()["members"])) == [["a"], ["c", "d"]]


def test_sets_probabilities_and_models_tell_one_story(found):
    model, X, _ = found
    assert_allclose([model.prob(any_of=name) for name in X], model.keep_prob_, atol=1e-12)
    assert_allclose([model.prob(all_of=[name]) for name in X], model.keep_prob_, atol=1e-12)
    for members, coverage, _ in model.credible_sets().to_numpy():
        assert model.prob(any_of=members) == pytest.approx(coverage)
    assert model.prob(all_of=["c", "d"]) < 0.5 < model.prob(any_of=["c", "d"], all_of="a")
    assert sorted(model.top_models(2)["members"]) == [["a", "c"], ["a", "d"]]
    assert model.top_models(1000)["probability"].sum() == pytest.approx(1)
    assert model.summary()["keep_prob_se"].between(0, 0.02).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [({}, "needs any_of"), ({"any_of": []}, "empty"), ({"all_of": "z"}, "'z'")],
)
def test_a_bad_question_names_its_fault(found, given, message):
    with pytest.raises(ValueError, match=message):
        found[0].prob(**given)


def test_arviz_has_joint_draws_in_chains(found):
    model, X, y = found
    posterior = model.to_arviz(X, y)["posterior"]
    z, coef = posterior["z"].values, posterior["coef"].values
    assert z.shape == (4, 250, 6) and z[..., 2:4].any(-1).all()
    assert_array_equal(coef != 0, z)
    assert_allclose(coef.mean((0, 1)), model.summary()["effect"] * model.keep_prob_, atol=0.03)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"always_keep": ["b"]},
        {"guide": "for"},
        {"guide": lambda model: BlockGuide(model, [[2, 3]])},
    ],
)
@pytest.mark.filterwarnings("ignore:A function cannot be saved")
def test_a_saved_model_keeps_its_draws(found, options, tmp_path):
    _, X, y = found
    model = DropoutRegressor(**options).fit(X, y)
    model.save(tmp_path / "m.pdo")
    again = load(tmp_path / "m.pdo")
    for table in ("summary", "top_models", "credible_sets"):
        pd.testing.assert_frame_equal(getattr(again, table)(), getattr(model, table)())
    assert_allclose(again.predict_interval(X), model.predict_interval(X), rtol=1e-9)


def test_a_screened_fit_says_so_and_finds_the_same(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 80))
    X[:, 70] = X[:, 0] + 0.03 * rng.normal(size=200)
    y = X[:, 0] + X[:, 1] + rng.normal(size=200)
    whole = DropoutRegressor().fit(X, y)
    monkeypatch.setattr(screen, "MOST_COLUMNS", 20)
    model = DropoutRegressor().fit(X, y)
    assert not whole.notices_ and "screened set of 20 of the 80" in model.notices_[0]
    assert model.summary()["keep_prob_se"].isna().sum() == 60
    assert_allclose(model.keep_prob_, whole.keep_prob_, atol=0.05)
    assert_allclose(model.predict_interval(X), whole.predict_interval(X), atol=0.05)


@pytest.mark.parametrize("guide", ["ensemble", "for"])
def test_a_treatment_has_one_effect_which_is_that_of_least_squares(guide):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 8))
    X[:, 0] = X[:, 1] + X[:, 2] + rng.normal(size=300) > 0
    y = X[:, :4] @ [1, 0.1, 0.1, 1] + rng.normal(size=300)
    model = DropoutRegressor(always_keep=[0], guide=guide).fit(X, y)
    row, step = model.summary().iloc[0], np.eye(8)[0]
    assert model.coef_[0] == pytest.approx(row["effect"])
    assert_allclose(model.predict(X + step) - model.predict(X), row["effect"])
    assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_)
    draws = model.to_arviz(X, y)["posterior"]["coef"].values[..., 0]
    assert_allclose(np.quantile(draws, [0.025, 0.975]), [row["lower"], row["upper"]], atol=0.04)
    inputs = np.c_[X[:, :4], np.ones(300)]
    weights, (squares,), *_ = np.linalg.lstsq(inputs, y, rcond=None)
    error = (squares / 295 * np.linalg.inv(inputs.T @ inputs)[0, 0]) ** 0.5
    assert_allclose(
        row[["lower", "upper"]].astype(float),
        weights[0] + np.array([-1.96, 1.96]) * error,
        atol=0.03,
    )


def test_a_treatment_that_separates_has_the_right_sign_and_a_note():
    rng, treated = np.random.default_rng(0), np.arange(300) < 30
    X = np.c_[treated, rng.normal(size=(300, 2))]
    cured = DropoutClassifier(always_keep=[0]).fit(X, (rng.random(300) < 0.5) | treated)
    counts = DropoutRegressor(likelihood="poisson", always_keep=[0])
    counts.fit(X, rng.poisson(2, 300) * ~treated)
    assert cured.summary()["lower"][0] > 0 > counts.summary()["upper"][0]
    assert "separate" in cured.summary()["note"][0] and "separate" in counts.notices_[0]


def test_collinear_columns_that_are_always_kept_get_their_exact_slopes():
    powers = np.arange(21.0)[:, None] ** np.arange(1, 6)
    model = DropoutRegressor(always_keep=list(range(5))).fit(powers, 1 + powers.sum(1))
    assert_allclose([model.coef_, model.summary()["effect"]], 1, atol=0.05)


def test_the_report_leads_with_what_moves_predictions(tmp_path):
    rng = np.random.default_rng(0)
    roof = np.where(np.arange(300) < 1, "clay", rng.choice(["tile", "slate"], 300))
    X = pd.DataFrame({"roof": roof, "area": rng.normal(size=300)})
    y = 2 * X["area"] - 12 * (roof == "clay") + rng.normal(size=300)
    DropoutRegressor().fit(X, y).report(X, y, tmp_path / "page.html", cv=2)
    page = (tmp_path / "page.html").read_text()
    findings = page[page.index("The evidence points to") :]
    assert findings.index("area") < findings.index("roof")
    assert "(one standard deviation) in" in findings and "(1 row)" in page
    assert "likeliest whole models" in page


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("guide", ["ensemble", "for"])
@pytest.mark.parametrize("shape", [(12, 30), (8, 8), (300, 5)])
def test_no_noise_and_dependent_columns_survive_rounding(guide, shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape).repeat(2, axis=0)
    X = np.c_[X, X[:, 0], X[:, 0] - X[:, 1], X[:, 1] + 1e-7 * X[:, 2]]
    for y in (X[:, 0] + X[:, 1], rng.normal(size=shape[0]).repeat(2) * (shape[0] < 99) + X[:, 0]):
        model = DropoutRegressor(guide=guide).fit(X, y)
        assert np.isfinite(model.summary()[["keep_prob", "lower", "upper"]]).all(axis=None)
        assert abs(model.summary()["effect"]).max() < 100
    model.fit(X, y := X[:, 0] + X[:, 1])
    assert guide == "for" or shape == (8, 8) or model.score(X, y) > 0.99


def test_a_class_is_set_against_the_average_of_all():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 2)), rng.choice(3, 600, p=[0.49, 0.49, 0.02])
    model = DropoutClassifier(always_keep=[0], guide="for").fit(X, y)
    effects = model.summary()["effect"].to_numpy().reshape(2, 3)
    assert_allclose(effects.sum(1), 0, atol=1e-9)
    assert_allclose(model.coef_[:, 0], effects[0])


def test_one_exact_effect_is_not_taken_for_many():
    X = np.random.default_rng(0).normal(size=(80, 3))
    assert DropoutRegressor().fit(X, 2 * X[:, 0]).dense_weight_ < 0.1


def test_rare_columns_that_separate_their_rows_are_found():
    """All 25 rows of each are events, against half: a likelihood ratio of 3e7."""
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.permuted(np.tile(np.arange(1000), (150, 1)), axis=1).T < 25)
    model = DropoutClassifier().fit(X, (rng.random(1000) < 0.5) | X[:, :5].any(1))
    assert model.keep_prob_[:5].min() > 0.95 and model.select() == [0, 1, 2, 3, 4]
