"""Curves and pairs as users meet them."""

import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import expit

from pyro_dropout import DropoutClassifier, DropoutRegressor, Stream, load
from pyro_dropout._evaluation.table_curves import likely_shapes
from pyro_dropout.plots import plot_curve, plot_pair

pytestmark = pytest.mark.filterwarnings("ignore:The evidence favours many")


def table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=["age", "dose", "a", "b", "noise"])
    X["age"] = rng.uniform(20, 80, n_rows)
    X["site"] = rng.choice(["north", "south", "west"], n_rows, p=[0.5, 0.3, 0.2])
    f = X["age"].clip(upper=45) / 8 + X["a"] * X["b"] + X["dose"] * (0.5 + (X["site"] == "west"))
    return X, f - f.mean(), rng


@pytest.fixture(scope="module")
def fitted():
    X, f, rng = table(700)
    y = pd.Series(100 + 10 * (f + rng.normal(0, 0.5, len(f))), name="price")
    X.loc[::30, "age"] = np.nan
    return DropoutRegressor(effects="interactions").fit(X, y), X, y


def test_it_finds_the_inputs_the_bend_and_the_pairs(fitted):
    model = fitted[0]
    assert model.select() == ["age", "dose", "a", "b", "site"]
    assert model.top_models(1)["members"][0] == model.select()
    assert model.prob(all_of=["a", "b"]) > 0.99
    bends = model.summary()["curve_prob"].groupby(level=0).first()
    assert list(bends.index[bends > 0.5]) == ["age"]
    pairs = model.interactions().query("probability > 0.5")
    assert pairs[["first", "second"]].to_numpy().tolist() == [["a", "b"], ["dose", "site"]]
    assert_allclose(pairs["size"], [10, 4], rtol=0.2)
    assert model.coef_.shape == (len(model.term_names_),) == (8,)
    assert model.coef_[1] == pytest.approx(7, abs=0.7)


def test_curves_and_grids_follow_the_truth_and_their_bands_hold_it(fitted):
    model, X, _ = fitted
    curve = model.effect_curve("age")
    truth = 10 * (curve["value"].clip(upper=45) - X["age"].clip(upper=45).mean()) / 8
    assert abs(curve["effect"] - truth).mean() < 1
    assert truth.between(curve["lower"], curve["upper"]).mean() > 0.8
    narrow = model.effect_curve("age", level=0.5)
    assert (narrow["upper"] < curve["upper"]).all()
    grid = model.effect_curve(("b", "a")).query("abs(first) < 1.5 and abs(second) < 1.5")
    assert abs(grid["effect"] - 10 * grid["first"] * grid["second"]).mean() < 1.5
    assert list(model.effect_curve("site")["value"]) == ["north", "south", "west"]
    assert abs(model.effect_curve(["noise", "site"])["effect"]).max() < 1


def test_contributions_sum_to_predictions_and_lie_on_the_curves(fitted):
    model, X, _ = fitted
    parts = model.contributions(X)
    assert list(parts)[:6] == list(X) and list(parts)[-1] == "intercept" and "a * b" in parts
    assert_allclose(parts.sum(axis=1), model.predict(X))
    assert_allclose(parts.iloc[:, :-1].mean(), 0, atol=1e-6)
    curve, known = model.effect_curve("age"), X["age"].notna()
    along = np.interp(X["age"][known], curve["value"], curve["effect"])
    assert_allclose(parts["age"][known], along, atol=1e-6)


def test_beyond_the_range_predictions_stay_bounded_and_intervals_widen(fitted):
    model, X, _ = fitted
    rows = pd.concat([X.iloc[[1]]] * 4).assign(dose=[1.0, 5.0, 7.0, 1e9])
    mean, (lower, upper) = model.predict(rows), model.predict_interval(rows)
    assert mean[2] == pytest.approx(mean[3]) and mean[3] < mean[0] + 80
    assert (np.diff(upper - lower) > 0).all() and (upper - lower)[3] > 3 * (upper - lower)[0]


def test_a_saved_model_is_whole(fitted, tmp_path):
    model, X, y = fitted
    model.save(tmp_path / "model.pdo")
    again, far = load(tmp_path / "model.pdo"), X.assign(dose=3 * X["dose"])
    assert_allclose(again.log_density(far, y), model.log_density(far, y))
    for method, *given in [
        ("summary",),
        ("interactions",),
        ("effect_curve", "age"),
        ("top_models",),
    ]:
        pd.testing.assert_frame_equal(
            getattr(again, method)(*given), getattr(model, method)(*given)
        )
    draws = [m.to_arviz(X, y, num_samples=16)["prior"]["coef"] for m in (again, model)]
    assert_allclose(*draws)


def test_arviz_has_the_masks_of_inputs_curves_and_pairs(fitted):
    model, X, y = fitted
    data = model.to_arviz(X, y, num_samples=400)
    posterior = data["posterior"]
    assert_allclose(posterior["z"].mean(["chain", "draw"]), model.keep_prob_, atol=0.06)
    assert (
        posterior["z_curve"].sel(curve="age").all() and posterior["z_pair"].sel(pair="a * b").all()
    )
    assert_allclose(
        data["posterior_predictive"]["y"].mean(["chain", "draw"]), model.predict(X), atol=2.5
    )


def test_the_report_says_what_each_does(fitted, tmp_path):
    model, X, y = fitted
    model.report(X, y, tmp_path / "report.html", cv=2)
    page = " ".join((tmp_path / "report.html").read_text().split())
    assert "rises until about 4" in page and "then levels off" in page
    assert "act together" in page and "west" in page


def test_the_plots_draw_the_tables(fitted):
    model, X, _ = fitted
    curve = model.effect_curve("age")
    ax = plot_curve(curve, X["age"])
    assert ax.get_xlabel() == "age" and (ax.lines[-1].get_ydata() == curve["effect"]).all()
    ax = plot_pair(model.effect_curve(["dose", "site"]), X[["dose", "site"]])
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["north", "south", "west"]


def test_a_linear_fit_is_obeyed():
    X, f, rng = table(700)
    model = DropoutRegressor(effects="linear").fit(X, f + rng.normal(0, 0.5, 700))
    assert not model.structure_["part"].isin(["curve", "pair"]).any()
    assert_allclose(model.contributions(X).sum(axis=1), model.predict(X))
    with pytest.raises(ValueError, match="This model is linear"):
        model.interactions()


@pytest.mark.parametrize("size", [12, 30])
@pytest.mark.parametrize("seed", range(2))
def test_a_small_noisy_group_gets_its_noise_and_no_pair(size, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=(600, 5)), rng.permutation(600) < size]
    model = DropoutRegressor().fit(X, X[:, 0] + (1 + 5 * X[:, 5]) * rng.normal(size=600))
    assert model.select() == [0] and model.structure_["part"].tolist() == ["noise"]


def test_a_linear_truth_gets_no_curve():
    X, _, rng = table(400)
    model = DropoutRegressor(effects="interactions").fit(X, X["dose"] + rng.normal(size=400))
    assert model.select() == ["dose"] and model.summary()["curve_prob"].max() < 0.5
    assert not (model.interactions()["probability"] > 0.5).any()


OUTCOMES = {
    "bernoulli": lambda f, rng: rng.random(len(f)) < expit(3 * f),
    "categorical": lambda f, rng: (
        np.c_[3 * f, -3 * f, 0 * f] + rng.gumbel(size=(len(f), 3))
    ).argmax(1),
    "poisson": lambda f, rng: rng.poisson(3 * np.exp(f)),
    "negative_binomial": lambda f, rng: rng.poisson(np.exp(f) * rng.gamma(5, 1, len(f))),
    "student_t": lambda f, rng: f + 0.3 * rng.standard_t(2, len(f)),
    "normal": lambda f, rng: np.c_[f, -2 * f] + rng.normal(size=(len(f), 2)),
}


@pytest.mark.parametrize("likelihood", OUTCOMES)
def test_every_likelihood_finds_a_wave_and_a_product(likelihood):
    rng = np.random.default_rng(1)
    X = rng.uniform(-1.7, 1.7, size=(600, 5))
    y = OUTCOMES[likelihood](0.8 * np.cos(2 * X[:, 0]) + 0.6 * X[:, 1] * X[:, 2], rng)
    kind = DropoutClassifier if likelihood in ("bernoulli", "categorical") else DropoutRegressor
    model = kind(likelihood=likelihood, effects="interactions").fit(X, y)
    assert model.select() == [0, 1, 2] and "noise" not in set(model.structure_["part"])
    assert model.interactions().query("probability > 0.5").to_numpy()[:, :2].tolist() == [[1, 2]]
    curve = model.effect_curve(0)
    curve = curve.iloc[:: len(curve) // curve["value"].nunique()]
    assert np.corrcoef(curve["effect"], np.cos(2 * curve["value"]))[0, 1] > 0.95
    assert len(model.contributions(X)) == 600 and np.isfinite(model.log_density(3 * X, y)).all()


def arrays(n_rows=400, seed=2):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, abs(X[:, 0]) * 2 + X[:, 1] * X[:, 2] + rng.normal(0, 0.5, n_rows), rng


@pytest.mark.parametrize("form", [Stream, scipy.sparse.csr_array, lambda X: 5 - 100 * X[:, ::-1]])
def test_storage_units_and_order_do_not_matter(form):
    X, y, _ = arrays()
    plain, other = (DropoutRegressor(effects="interactions").fit(x, y) for x in (X, form(X)))
    assert_allclose(other.predict(form(X)), plain.predict(X), atol=0.1)


def test_weights_are_repeats_and_an_offset_is_taken_off():
    X, y, rng = arrays()
    times, offset = rng.integers(0, 3, len(y)), 5 * rng.normal(size=len(y))
    weighted = DropoutRegressor(effects="curves").fit(X, y + offset, times, offset=offset)
    repeated = DropoutRegressor(effects="curves").fit(X.repeat(times, 0), y.repeat(times))
    assert_allclose(weighted.predict(X, offset=0), repeated.predict(X), atol=0.05)
    assert weighted.interactions().empty


def test_groups_and_kept_columns_cover_their_curves():
    X, y, _ = arrays()
    roles = {"feature_groups": [[0, 3]], "always_keep": [1]}
    model = DropoutRegressor(effects="interactions", **roles).fit(X, y)
    assert model.select() == [0, 1, 2, 3] and model.keep_prob_[0] == model.keep_prob_[3]
    assert_allclose(model.contributions(X).sum(axis=1), model.predict(X))
    assert model.effect_curve(1).eval("lower <= effect <= upper").all()


@pytest.mark.parametrize("seed", range(12))
def test_two_near_copies_are_never_both_certain(seed):
    X, y, rng = arrays(seed=seed)
    X[:, 3] = X[:, 0] + 1e-3 * rng.normal(size=len(X))
    assert DropoutRegressor().fit(X, y).keep_prob_[[0, 3]].min() < 0.9


def test_near_copies_share_a_curve():
    X, y, rng = arrays()
    X[:, 3] = X[:, 0] + 1e-3 * rng.normal(size=len(X))
    model = DropoutRegressor(effects="interactions").fit(X, y)
    assert [0, 3] in model.credible_sets()["members"].map(sorted).tolist()
    assert model.keep_prob_[[0, 3]].max() < 0.95


def test_a_wide_table_is_screened_and_says_so():
    X, y, rng = arrays()
    X = np.column_stack([rng.normal(size=(len(X), 200)), X])
    model = DropoutRegressor(effects="interactions").fit(X, y)
    assert model.select() == [200, 201, 202] and "60 inputs at a time" in model.notices_[-1]


@pytest.mark.parametrize("guide", ["for", "uor"])
def test_single_guides_predict_with_curves(guide):
    X, y, _ = arrays()
    model = DropoutRegressor(effects="interactions", guide=guide).fit(X, y)
    assert model.score(X, y) > 0.85 and len(model.effect_curve(0)) > 50
    assert model.to_arviz(X, y, num_samples=16)["posterior"]["z"].shape[-1] == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effects": "splines"}, "effects must be"),
        ({"effects": "curves", "hidden_layer_sizes": 5}, "no hidden"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        DropoutRegressor(**options).fit(*arrays()[:2])


@pytest.mark.parametrize(
    ("given", "message"), [("agee", "Did you mean"), (["a", "a"], "two different")]
)
def test_a_bad_column_is_named(fitted, given, message):
    with pytest.raises(ValueError, match=message):
        fitted[0].effect_curve(given)


def test_a_curve_does_not_turn_back_beyond_its_range(rng):
    x = rng.uniform(-3, 2, (300, 1))
    model = DropoutRegressor(effects="curves").fit(x, x[:, 0] ** 2 + rng.normal(0, 0.3, 300))
    assert_allclose(model.predict([[2.0], [3.0], [-4.0]]), [4, 4, 9], atol=0.5)


def test_the_curve_of_a_date_is_told_in_dates(rng):
    days = rng.integers(900, size=300)
    X = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    model = DropoutRegressor(effects="curves").fit(X, rng.normal(days.clip(max=440) / 100, 0.1))
    (shape,) = likely_shapes(model._fit_record, X, 0.9)
    assert re.fullmatch(r"rises until about 2021-0[2-4]-\d\d, then levels off", shape["words"])


@pytest.mark.parametrize("is_coded", [False, True])
def test_a_number_bends_beside_hundreds_of_levels(is_coded, rng):
    X = pd.DataFrame(rng.integers(8, size=(500, 32))).add_prefix("kind").astype("category")
    X = (pd.get_dummies(X) if is_coded else X).assign(area=rng.normal(size=500))
    model = DropoutRegressor().fit(X, X["area"] ** 2 + rng.normal(size=500))
    assert model.structure_["columns"][0] == ["area"]
    assert np.corrcoef(model.predict(X), X["area"] ** 2)[0, 1] > 0.95
