"""`to_arviz` and `report`, against the estimators' own predictions and against refits by hand."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import special, stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from pyro_dropout import DropoutClassifier, DropoutRegressor, compare, load
from pyro_dropout._evaluation import table_draws
from pyro_dropout._evaluation.refits import Refitter, refit
from pyro_dropout._evaluation.report import page
from pyro_dropout._evaluation.report.scores import LEVELS
from pyro_dropout._evaluation.table_draws import UserData
from tests.arviz_versions import az, loo_elpd, predictive_plot
from tests.report.reading import Page

RNG, N = np.random.default_rng(0), 240
DOSE, AGE, NOISE = RNG.normal(size=(3, N))
X = pd.DataFrame(
    {
        "dose": 50 + 10 * DOSE,
        "age": np.where(np.arange(N) < 5, np.nan, AGE),
        "ward": RNG.choice(["east", "north", "west"], N, p=[0.5, 0.25, 0.25]),
    },
    index=[f"p{row}" for row in range(N)],
)
SCORE = 1.5 * DOSE + (X["ward"].to_numpy() == "west")
STAY = pd.Series(1000 + 100 * (SCORE + NOISE), X.index, name="stay")
OFFSET, WEIGHT = RNG.normal(size=N), RNG.integers(0, 3, N)
CASES = {
    "values": (DropoutRegressor(), STAY, {}),
    "two classes": (
        DropoutClassifier(),
        np.where(SCORE + RNG.logistic(size=N) > 0, "up", "no"),
        {},
    ),
    "three classes": (DropoutClassifier(guide="for"), np.digitize(SCORE + NOISE, [-1, 1]) * 10, {}),
    "counts": (
        DropoutRegressor(likelihood="poisson"),
        RNG.poisson(np.exp(SCORE / 2 + OFFSET)),
        {"offset": OFFSET},
    ),
    "two targets": (DropoutRegressor(), STAY.to_frame().assign(cost=RNG.normal(-DOSE)), {}),
    "network": (DropoutRegressor(hidden_layer_sizes=(4,), max_steps=150), STAY, {}),
}


@pytest.fixture(scope="module")
def fitted():
    """Each case's estimator, fitted when first asked for, with its y and keywords."""
    models = {}

    def get(case):
        estimator, y, extra = CASES[case]
        if case not in models:
            models[case] = clone(estimator).fit(X, y, **extra)
        return models[case], y, extra

    return get


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "picture", lambda *arguments, **options: "data:,")

    def write_and_read(model, X, y, cv=2, **options):
        model.report(X, y, tmp_path / "report.html", cv=cv, **options)
        return Page(tmp_path / "report.html")

    return write_and_read


def end_to_end(chains):
    return np.concatenate(chains.values)


def assert_mean(draws, expected):
    """Within five standard errors, as there are hundreds of cells, and 2% for rare events."""
    error = draws.std(0) / len(draws) ** 0.5
    assert (abs(draws.mean(0) - expected) <= 5 * error + 0.02 * np.ptp(expected)).all()


@pytest.mark.parametrize("case", CASES)
def test_draws_agree_with_the_estimator_and_arviz_takes_them(case, fitted):
    model, y, extra = fitted(case)
    data = model.to_arviz(X, y, num_samples=400, **extra)
    if (fit := model._fit_record).selection.sampled:  # The export is that member alone.
        alone = [replace(fit.lead, weight=0), replace(fit.members[1], weight=1)]
        model = clone(model)._adopt(replace(fit, members=alone))
    posterior, predicted = data["posterior"], end_to_end(data["posterior_predictive"]["y"])
    (log_likelihood,) = map(end_to_end, data["log_likelihood"].data_vars.values())
    density = special.logsumexp(log_likelihood, 0) - np.log(400)
    assert density.mean() == pytest.approx(model.log_density(X, y, **extra).mean(), abs=0.01)
    if hasattr(model, "classes_"):
        assert list(model.class_order_[data["observed_data"]["y"].values]) == list(y)
        assert_mean(np.eye(len(model.classes_))[predicted], model.predict_proba(X))
    else:
        np.testing.assert_array_equal(data["observed_data"]["y"], y)
        assert_mean(predicted, model.predict(X, **extra))
    assert_mean(end_to_end(posterior["z"]), model.keep_prob_)
    if case != "network":
        assert_mean(end_to_end(posterior["coef"]), model.coef_.T.squeeze())
        assert_mean(end_to_end(posterior["intercept"]), np.squeeze(model.intercept_))
    assert data["prior_predictive"]["y"].std("draw").mean() > predicted.std(0).mean()
    assert list(data["observed_data"]["row"]) == list(X.index)

    assert "z[dose]" in az.summary(data, kind="stats").index
    # The gap is the effective number of parameters. LOO is not to be trusted for networks.
    assert 0 < density.sum() - loo_elpd(data) < (np.inf if case == "network" else 20)
    assert predictive_plot(data, binary=case == "two classes")


def test_each_log_likelihood_belongs_to_the_coefficients_of_its_draw(fitted):
    model, y, _ = fitted("counts")
    data = model.to_arviz(X[5:], y[5:], offset=OFFSET[5:], num_samples=20)
    terms = pd.get_dummies(X[5:], prefix_sep=" = ", dtype=float).assign(**{"age is missing": 0})
    posterior = data["posterior"].isel(chain=0)
    slopes = posterior["coef"].values @ terms[posterior["term"].values].to_numpy().T
    rate = np.exp(slopes + posterior["intercept"].values[:, None] + OFFSET[5:])
    expected = stats.poisson.logpmf(y[5:], rate)
    np.testing.assert_allclose(data["log_likelihood"]["y"][0], expected, atol=1e-6)


def test_loo_is_near_refitting_and_ranks_models(fitted, tmp_path):
    model, y, _ = fitted("values")
    model.save(tmp_path / "model.pdo")
    data = load(tmp_path / "model.pdo").to_arviz(X, y)
    refitted = compare({"a": DropoutRegressor(guide="for")}, X, y)["elpd_per_row"].item()
    assert loo_elpd(data) / N == pytest.approx(refitted, abs=0.04)
    blind = DropoutRegressor(guide="for").fit(X[["age"]], y).to_arviz(X[["age"]], y)
    assert list(az.compare({"blind": blind, "all": data}).index) == ["all", "blind"]
    assert predictive_plot(data, "prior")
    data.to_netcdf(tmp_path / "draws.nc")
    assert list(az.from_netcdf(tmp_path / "draws.nc")["posterior"]["input"]) == list(X)


def test_a_model_with_no_input_has_the_intercept_and_the_loo_of_a_mean():
    constant = np.zeros((N, 1))
    data = DropoutRegressor().fit(constant, STAY).to_arviz(constant, STAY)
    assert float(data["posterior"]["intercept"].std()) == pytest.approx(STAY.sem(), rel=0.1)
    others = (STAY.sum() - STAY) / (N - 1)
    exact = stats.norm.logpdf(STAY, others, STAY.std() * (N / (N - 1)) ** 0.5).sum()
    assert loo_elpd(data) == pytest.approx(exact, abs=0.3)


def test_weights_multiply_the_log_likelihood_and_drop_rows(fitted):
    model, y, _ = fitted("values")
    used, options = WEIGHT > 0, {"num_samples": 10, "held_out": True}
    weighted = model.to_arviz(X, y, sample_weight=WEIGHT, **options)["log_likelihood"]["y"]
    plain = model.to_arviz(X[used], y[used], **options)["log_likelihood"]["y"]
    np.testing.assert_allclose(weighted, plain * WEIGHT[used])


def test_point_estimates_give_loo_only_on_held_out_rows_and_select_nothing(report):
    x = scipy.sparse.csr_array(np.column_stack([DOSE, AGE]))
    model = DropoutRegressor(occam=False, guide="fixed").fit(x, STAY)
    assert not hasattr(model.to_arviz(x, STAY, num_samples=10), "log_likelihood")
    assert hasattr(model.to_arviz(x, STAY, num_samples=10, held_out=True), "log_likelihood")
    assert "does not say which inputs matter" in report(model, x, STAY)["findings"]


@pytest.mark.parametrize(
    ("case", "sentence"),
    [
        ("values", f"with dose and ward = west. A rise of {10 * DOSE.std():.3g} (one standard"),
        ("two classes", "the chance of y = up rises with dose"),
        ("three classes", "for always naming the commonest class"),
        ("counts", "times the expected count"),
        ("two targets", "For cost, the model predicts better"),
        ("network", "does not say which inputs matter"),
    ],
)
def test_the_report_finds_the_signal(case, sentence, fitted, report):
    model, y, extra = fitted(case)
    read = report(model, X, y, **extra)
    assert sentence in read["findings"]
    assert "predicts better than a naive guess" in read["findings"]
    assert "age: Missing in 5" in read["data"]
    assert not any("n/a" in read[part] for part in ("findings", "effects", "accuracy", "checks"))


@pytest.mark.parametrize("case", ["counts", "two targets"])
def test_held_out_forecasts_equal_those_of_refits_by_hand(case, fitted):
    model, y, extra = fitted(case)
    halves = [np.arange(N) % 2 == half for half in (0, 1)]
    data = UserData.read(model._fit_record, X, y, WEIGHT, extra.get("offset"))
    held = refit(model._fit_record, data, Refitter(model._refit, [halves], None, 0), 0.1)
    seen, unseen = (half & (WEIGHT > 0) for half in halves)
    before, after = (dict.fromkeys(extra, OFFSET[rows]) for rows in (seen, unseen))
    by_hand = clone(model).fit(X[seen], y[seen], sample_weight=WEIGHT[seen], **before)
    forecasts, truth = held.held_out[-1], np.asarray(y[unseen])

    def last(values):
        return np.reshape(values, (len(truth), -1))[:, -1]

    np.testing.assert_allclose(forecasts.mean, last(by_hand.predict(X[unseen], **after)))
    for level, inside in list(zip(LEVELS, forecasts.inside, strict=True))[::3]:
        lower, upper = by_hand.predict_interval(X[unseen], level, **after)
        np.testing.assert_array_equal(inside, last((lower <= truth) & (truth <= upper)))
    exposure = np.exp(extra.get("offset", np.zeros(N)))
    total = np.reshape(WEIGHT[seen] @ np.asarray(y[seen]), -1)[-1]
    rate = total / (WEIGHT[seen] @ exposure[seen])
    np.testing.assert_allclose(forecasts.naive_mean, rate * exposure[unseen])


def test_pure_noise_is_reported_as_such(report):
    findings = report(DropoutRegressor().fit(X, NOISE), X, NOISE)["findings"]
    assert "No input stands out" in findings
    assert "predicts no better" in findings


def test_a_class_of_one_row_and_few_groups_still_give_a_report(report):
    y = np.where(np.arange(N) == 0, "lone", CASES["two classes"][1])
    model = DropoutClassifier(guide="for").fit(X, y)
    accuracy = report(model, X, y, cv=5, groups=np.arange(N) % 2)["accuracy"]
    assert "refitted 2 times" in accuracy
    assert "lone 0 n/a" in accuracy


def test_a_handful_of_rows_give_a_report_with_no_test(report):
    model = DropoutRegressor(guide="for").fit(X[:6], STAY[:6])
    assert "too few rows" in report(model, X[:6], STAY[:6])["findings"]


def test_mistakes_are_named_before_any_refit(fitted, tmp_path):
    model, y, _ = fitted("counts")
    with pytest.raises(NotFittedError):
        DropoutRegressor().to_arviz(X, y)
    with pytest.raises(ValueError, match="pass offset="):
        model.report(X, y, tmp_path / "report.html")
    with pytest.raises(ValueError, match="must have 240 rows"):
        model.to_arviz(X, y[1:], offset=OFFSET)
    with pytest.raises(ValueError, match="groups is missing in row 1"):
        model.report(X, y, tmp_path / "r.html", offset=OFFSET, groups=["a", None, "b"] * (N // 3))
    with pytest.raises(FileNotFoundError, match="no folder"):
        model.report(X, y, tmp_path / "absent" / "report.html", offset=OFFSET)


def test_too_many_draws_are_refused_before_any_is_made(rng):
    X, y = rng.normal(size=(100, 2)), rng.normal(size=100)
    with pytest.raises(ValueError, match=r"would take 24.6 GB.* num_samples=3246753 or less"):
        DropoutRegressor().fit(X, y).to_arviz(X, y, num_samples=10**7)


def test_the_number_of_draws_that_a_refusal_names_fits_the_limit(rng, monkeypatch):
    monkeypatch.setattr(table_draws, "MOST_BYTES", 10**6)
    X, y = np.c_[rng.normal(size=300), np.arange(300) // 2], rng.integers(4, size=300)
    model = DropoutClassifier(random_effects=[1], guide="for").fit(X, y)
    with pytest.raises(ValueError, match="num_samples=") as refusal:
        model.to_arviz(X, y)
    data = model.to_arviz(X, y, num_samples=int(re.search(r"=(\d+)", str(refusal.value))[1]))
    drawn = "posterior", "prior", "posterior_predictive", "prior_predictive", "log_likelihood"
    assert sum(data[group].nbytes for group in drawn) == pytest.approx(10**6, rel=0.05)
