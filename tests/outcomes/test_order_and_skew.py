"""Ordered classes, skew and uneven noise, and the warnings that lead to them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import get_scorer

from pyro_dropout import DropoutClassifier, DropoutRegressor, load
from tests.report.reading import Page

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(800, 5)), columns=list("abcde"))
F, E = (X["a"] - X["b"]).to_numpy(), rng.normal(size=800)
RANK = np.digitize(1.5 * F + rng.logistic(size=800), [-2.5, -1, 1, 2.5])
NAMES = ["poor", "fair", "good", "great", "superb"]
RATING = pd.Series(pd.Categorical.from_codes(RANK, NAMES, ordered=True), name="rating")


@pytest.mark.parametrize("levels", [["low", "high"], ["low", "mid", "high"], [3, 2, 1]])
def test_scikit_learn_scores_ordered_classes_as_it_scores_their_ranks(levels):
    rank = RANK * len(levels) // 5
    y = pd.Series(pd.Categorical.from_codes(rank, levels, ordered=True))
    named, ranked = (DropoutClassifier(likelihood="ordinal").fit(X, own) for own in (y, rank))
    assert list(named.classes_) == sorted(levels) and list(named.class_order_) == levels
    for name in ("neg_log_loss", "accuracy", "roc_auc" if len(levels) == 2 else "roc_auc_ovr"):
        scorer = get_scorer(name)
        assert scorer(named, X, y) == pytest.approx(scorer(ranked, X, rank))
    assert_allclose(named.log_density(X, y), ranked.log_density(X, rank))


def test_the_order_is_a_categoricals_or_that_of_numbers(tmp_path):
    named, halves = (DropoutClassifier(likelihood="ordinal").fit(X, y) for y in (RATING, RANK / 2))
    assert list(named.class_order_) == NAMES and named.select() == ["a", "b"]
    assert_allclose(named.predict_proba(X), halves.predict_proba(X)[:, np.argsort(NAMES)])
    assert named.score(X, RATING) > 0.4
    named.save(tmp_path / "model.pdo")
    assert_allclose(
        load(tmp_path / "model.pdo").log_density(X, RATING), named.log_density(X, RATING)
    )
    assert named.to_arviz(X, RATING, num_samples=16)["posterior_predictive"]["y"].max() == 4
    named.report(X, RATING, tmp_path / "r.html", cv=2)
    assert "odds of a higher class" in Page(tmp_path / "r.html")["findings"]
    with pytest.raises(ValueError, match="need an order"):
        DropoutClassifier(likelihood="ordinal").fit(X, RATING.astype(str))


def test_the_lognormal_takes_only_positive_values():
    with pytest.raises(ValueError, match=r"is 0 in row 3.*above 0"):
        DropoutRegressor(likelihood="lognormal").fit(X, np.exp(F) * (X.index != 3))


def test_uneven_noise_is_covered_at_both_ends_saved_and_drawn(tmp_path):
    y = F + np.exp(F / 2) * E
    model = DropoutRegressor(noise="input").fit(X[:500], y[:500])
    model.save(tmp_path / "model.pdo")
    lower, upper = load(tmp_path / "model.pdo").predict_interval(X)
    assert_allclose([lower, upper], model.predict_interval(X))
    inside = (lower <= y) & (y <= upper)
    assert_allclose([inside[F < -1].mean(), inside[F > 1].mean()], 0.9, atol=0.06)
    drawn = model.to_arviz(X, y, num_samples=400)["posterior_predictive"]["y"].std(
        ["chain", "draw"]
    )
    assert_allclose(drawn, (upper - lower) / 3.29, rtol=0.2)
    assert np.isfinite(model.predict_interval(X * 1e6)).all()
    with pytest.raises(ValueError, match="needs likelihood='normal' or"):
        DropoutRegressor(noise="input", likelihood="poisson").fit(X, RANK)


@pytest.mark.filterwarnings("ignore:The residuals bend")
def test_the_tail_of_a_skewed_column_does_not_inflate_the_noise_and_so_the_mean():
    skewed = X.assign(c=np.exp(X["c"]))
    scale = 0.3 * np.exp(skewed["c"].clip(upper=4) / 3)
    model = DropoutRegressor(likelihood="lognormal", noise="input")
    predicted = model.fit(skewed, np.exp(F + scale * E)).predict(skewed)
    assert abs(np.log(predicted) - F - scale**2 / 2).max() < np.log(10)


def test_a_rare_flag_keeps_its_own_noise():
    flagged = pd.concat([X, -X], ignore_index=True).assign(e=np.arange(1600) < 14)
    y = flagged["a"] + np.where(flagged["e"], 10, 1) * np.r_[E, E[::-1]]
    lower, upper = DropoutRegressor(noise="input").fit(flagged, y).predict_interval(flagged)
    assert_allclose((upper - lower)[:14].mean() / 3.29, 10, rtol=0.4)


@pytest.mark.parametrize("y", [RATING, RANK])
def test_a_misfit_warns_once_reaches_the_report_and_ends_with_its_option(y, tmp_path):
    model, name, value = DropoutClassifier(), "likelihood", "ordinal"
    with pytest.warns(UserWarning) as caught:
        model.fit(X, y)
    assert sum(f"{name}={value!r}" in str(one.message) for one in caught) == 1
    model.save(tmp_path / "model.pdo")
    load(tmp_path / "model.pdo").report(X, y, tmp_path / "r.html", cv=2)
    page = Page(tmp_path / "r.html")
    assert f"{name}={value!r}" in page["findings"] and "no error rate" in page["findings"]
    assert "10%" not in page["inputs"] and "by chance" not in page["findings"]
    with warnings.catch_warnings(action="error"):
        model.set_params(likelihood=value).fit(X, y)
