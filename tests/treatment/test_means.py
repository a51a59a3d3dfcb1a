"""Intervals for a mean and for a contrast, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from pyro_dropout import DropoutClassifier, DropoutRegressor, load
from pyro_dropout.plots import plot_contributions, plot_curve, plot_pair


@pytest.mark.parametrize("kind", ["normal", "poisson", "bernoulli"])
def test_with_all_kept_they_are_a_glms(kind, rng, tmp_path):
    X = rng.normal(size=(500, 2))
    f, families = X @ [0.8, -0.4], sm.families
    y, family = {
        "normal": (50 + 10 * (f + rng.normal(size=500)), families.Gaussian()),
        "poisson": (rng.poisson(np.exp(f)), families.Poisson()),
        "bernoulli": (1 * (f + rng.logistic(size=500) > 0), families.Binomial()),
    }[kind]
    model = (DropoutClassifier if kind == "bernoulli" else DropoutRegressor)(likelihood=kind)
    model.set_params(always_keep=[0, 1], effects="linear").fit(X, y).save(tmp_path / "m.pdo")
    model, theirs = load(tmp_path / "m.pdo"), sm.GLM(y, sm.add_constant(X), family).fit()
    ends = theirs.get_prediction().conf_int(alpha=0.1).T
    ours = np.reshape(model.mean_interval(X, 0.9), (2, 500, -1))[..., -1]
    assert abs((ours - ends) / np.ptp(ends, axis=0)).max() < 0.15
    drawn = rng.multivariate_normal(theirs.params, theirs.cov_params(), 2000).T
    moved = X + np.array([0.3, 0.2])
    gaps = np.subtract(*(family.link.inverse(sm.add_constant(own) @ drawn) for own in (moved, X)))
    expected = np.quantile(gaps.mean(0), [0.5, 0.025, 0.975])
    assert_allclose(model.contrast(moved, X), expected, atol=0.08 * np.ptp(expected))
    assert (model.contrast(X, X) == 0).all()


@pytest.mark.parametrize("likelihood", ["categorical", "ordinal"])
def test_classes_get_a_row_each_and_the_columns_of_predict_proba(likelihood, rng):
    X = rng.normal(size=(300, 3))
    codes = np.digitize(2 * X[:, 0] + rng.logistic(size=300), [-1, 1])
    y = pd.Categorical.from_codes(codes, ["low", "mid", "high"], ordered=True)
    model = DropoutClassifier(likelihood=likelihood).fit(X, y)
    (lower, upper), prob = model.mean_interval(X), model.predict_proba(X)
    assert ((lower < prob + 1e-3) & (prob < upper + 1e-3)).all() and (upper - lower).mean() < 0.2
    table = model.contrast(X + np.array([0.5, 0, 0]), X)
    assert table["upper"]["low"] < 0 < table["lower"]["high"]
    assert table["effect"].sum() == pytest.approx(0, abs=1e-9)


def test_curves_and_clusters_are_covered_and_a_new_cluster_is_wider(rng):
    X = pd.DataFrame({"a": rng.uniform(-2, 2, 900), "school": rng.integers(30, size=900)})
    mean = np.sin(2 * X["a"]) + rng.normal(size=30)[X["school"]]
    model = DropoutRegressor(random_effects=["school"]).fit(X, mean + rng.normal(size=900))
    lower, upper = model.mean_interval(X, 0.9)
    assert 0.8 < mean.between(lower, upper).mean() < 0.99
    new = X.assign(school=np.nan)
    assert np.ptp(model.mean_interval(new, 0.9), axis=0).mean() > 3 * (upper - lower).mean()
    rise = model.contrast(new.assign(a=0.8), new.assign(a=-0.8))
    assert 1.5 < rise["lower"] < 2 * np.sin(1.6) < rise["upper"] < 2.5


def test_several_targets_networks_and_refusals(rng):
    X = rng.normal(size=(200, 4))
    y = 2 * X[:, 0] + rng.normal(size=200)
    several = DropoutRegressor().fit(X, np.c_[y, -y + X[:, 1]])
    assert several.contrast(X / 2, X).shape == (2, 3)
    assert several.mean_interval(X)[0].shape == (len(X), 2)
    with pytest.raises(ValueError, match="same rows; got 5 and 200"):
        several.contrast(X[:5], X)
    network = DropoutRegressor(hidden_layer_sizes=5, guide="for", max_steps=100).fit(X, y)
    lower, upper = network.mean_interval(X)
    assert ((lower <= network.predict(X)) & (network.predict(X) <= upper)).mean() > 0.95
    with pytest.raises(ValueError, match="no evidence"):
        DropoutRegressor(occam=False).fit(X, y).mean_interval(X)


def test_a_date_is_drawn_as_dates_and_a_row_is_explained(rng, tmp_path):
    days = rng.integers(700, size=500)
    X = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    X["a"] = rng.normal(size=500)
    y = abs(days - 366) / 50 + X["a"] * days / 200 + rng.normal(0, 0.3, 500)
    DropoutRegressor(drift=None).fit(X, y).save(tmp_path / "m.pdo")
    curve = (model := load(tmp_path / "m.pdo")).effect_curve("day")
    assert abs(curve["value"][curve["effect"].idxmin()] - pd.Timestamp("2021-01-01")).days < 30
    for ax in plot_curve(curve, X["day"]), plot_pair(model.effect_curve(("day", "a")), X):
        assert "2021" in [tick.get_text() for tick in ax.get_xticklabels()]
    model.report(X, y, tmp_path / "r.html", cv=2)
    assert "falls until about 202" in (tmp_path / "r.html").read_text()
    last = plot_contributions(model.contributions(X).iloc[0], top=1).patches[-1]
    assert last.get_x() + last.get_width() == pytest.approx(model.predict(X)[0])
