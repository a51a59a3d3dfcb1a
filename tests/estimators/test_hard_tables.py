"""Tables on which one slab, one start or one optimum would mislead."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from pyro_dropout import DropoutClassifier, DropoutRegressor, DropoutSurvival, Stream, load

pytestmark = pytest.mark.filterwarnings("ignore:The evidence favours")


@pytest.mark.parametrize("strength", [2, 10])
def test_a_category_is_found_beside_a_strong_number(rng, tmp_path, strength):
    level, useless = rng.integers(10, size=(2, 500))
    X = pd.DataFrame(rng.normal(size=(500, 3))).assign(
        level=pd.Categorical(level), useless=pd.Categorical(useless)
    )
    model = DropoutRegressor().fit(X, strength * X[0] + 1.2 * (level == 3) + rng.normal(size=500))
    assert model.select() == [0, "level"]
    model.save(tmp_path / "model.pdo")
    assert_array_equal(load(tmp_path / "model.pdo").predict(X), model.predict(X))


@pytest.mark.parametrize("gap", [1, 0.2])
def test_a_treatments_interval_allows_for_its_confounder(rng, gap):
    X = rng.normal(size=(500, 2)) @ [[1, 1], [0, gap]]
    y = 0.2 / gap * X[:, 1] + rng.normal(size=500)
    table = DropoutRegressor(always_keep=[0]).fit(X, y).summary()
    classical = sm.OLS(y, sm.add_constant(X)).fit()
    assert_allclose(
        table.loc[0, ["lower", "upper"]].astype(float),
        classical.conf_int()[1],
        atol=0.25 * classical.bse[1],
    )


@pytest.mark.parametrize("gap", [0.2, 0.05])
def test_an_effect_in_the_difference_of_two_columns(rng, gap):
    X, change = rng.normal(size=(600, 7)), rng.normal(size=600)
    X[:, 1], y = X[:, 0] + gap * change, change + rng.normal(size=600)
    model = DropoutRegressor().fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.35
    assert model.select() == [0, 1]


def test_counts_that_are_all_or_nearly_all_zero(data):
    X, y = data[0], np.zeros(200)
    assert DropoutRegressor(likelihood="poisson").fit(X, y).predict(X).max() < 0.05
    with pytest.raises(ValueError, match="zero in every row"):
        DropoutRegressor(likelihood="negative_binomial").fit(X, y)
    y[:2] = 1, 30
    model = DropoutRegressor(likelihood="negative_binomial").fit(X, y)
    assert model.select() == []
    assert_array_equal(model.predict_interval(X, level=0.9), 0)
    # 198 of the 200 counts are zero. The standard error of that share is 0.007.
    assert np.exp(model.log_density(X, np.zeros(200))).mean() == pytest.approx(0.99, abs=0.003)
    assert np.median(model.predict(X)) == pytest.approx(y.mean(), rel=0.5)


@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("events", [[1], [2, 1, 1], [40, 3, 1, 1, 1, 2, 7, 1]])
def test_a_handful_of_events_gives_about_their_mean(events, likelihood, data):
    y = np.pad(events, (0, 200 - len(events)))
    predicted = DropoutRegressor(likelihood=likelihood).fit(data[0], y).predict(data[0])
    assert predicted.mean() == pytest.approx(y.mean(), rel=0.5)


@pytest.mark.parametrize("cells", [[99999], [-999] * 20, [999, 9999, -1e300]])
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, Stream, scipy.sparse.csr_array])
def test_extreme_cells_are_named_and_hide_nothing(rng, cells, form, tmp_path):
    clean = 50 + 10 * rng.normal(size=(500, 4))
    y, X = clean[:, 2] / 5 + rng.logistic(size=500) > 10, clean.copy()
    X[: len(cells), 2] = cells
    with pytest.warns(UserWarning, match=f"Column 2 has an extreme value, .*{cells[0]}"):
        model = DropoutClassifier().fit(form(X), y)
    assert model.select() == [2] and str(cells[0]) in model.notices_[0]
    assert_allclose(model.coef_, DropoutClassifier().fit(clean, y).coef_, atol=0.02)
    model.save(tmp_path / "model.pdo")
    with pytest.warns(UserWarning, match="the median stands in"):
        assert abs(load(tmp_path / "model.pdo").predict_proba(form(X))[0, 1] - 0.5) < 0.3


def test_a_far_value_that_y_follows_and_a_long_tail_stay(rng):
    X = np.c_[rng.normal(size=300), rng.lognormal(0, 2, (300, 20))]
    X[0, 0] = 500
    model = DropoutRegressor().fit(X, 2 * X[:, 0] + rng.normal(size=300))
    assert not model.notices_ and model.predict(X)[0] == pytest.approx(1000, abs=5)


@pytest.mark.parametrize("seed", range(4, 7))
def test_skewed_noise_columns_do_not_blow_counts_up(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 20))
    mean, X[:, 2:] = np.exp(0.5 * X[:, 0] + 0.25 * X[:, 1]), np.exp(1.5 * X[:, 2:])
    y = rng.poisson(mean * rng.gamma(2, 0.5, 1500))
    model = DropoutRegressor(likelihood="negative_binomial").fit(X[:500], y[:500])
    with pytest.warns(UserWarning, match="far outside its training range"):
        assert abs(np.log(model.predict(X[500:]) / mean[500:])).max() < np.log(2.5)


@pytest.mark.parametrize("width", [3, 400])
@pytest.mark.parametrize("guide", ["ensemble", "for"])
@pytest.mark.parametrize("kind", ["year", "copies"])
def test_columns_that_matter_only_together_are_found(rng, kind, guide, width, tmp_path):
    X, year = rng.normal(size=(500, width)), rng.uniform(1990, 2020, 500)
    f = 0.03 * (year - 2005) ** 2 - 2 if kind == "year" else 2 * X[:, 1]
    X[:, :2] = np.c_[year, year**2 if kind == "year" else year + 0.01 * X[:, 1]]
    y, exog = f + X[:, 2] + rng.logistic(size=500), sm.add_constant(X[:, :3])
    for model, target, theirs in [
        (DropoutRegressor(guide=guide), y, sm.OLS(y, exog).fit()),
        (DropoutClassifier(guide=guide), y > 0, sm.GLM(y > 0, exog, sm.families.Binomial()).fit()),
    ]:
        model.fit(X, target).save(tmp_path / "model.pdo")
        model = load(tmp_path / "model.pdo")
        table = model.summary()[:2]
        assert model.select(0.01) == [0, 1, 2]
        assert_allclose(np.ravel(model.coef_)[:2], theirs.params[1:3], rtol=0.1)
        assert_allclose((table["upper"] - table["lower"]) / 3.92, theirs.bse[1:3], rtol=0.25)


@pytest.mark.parametrize("model", [DropoutRegressor(), DropoutClassifier()])
def test_a_year_and_its_square_are_found_among_5000_columns(model, rng):
    X, year = rng.normal(size=(800, 5002)), rng.integers(1990, 2021, 800)
    X[:, [700, 4100]] = year[:, None] ** [1, 2]
    f = 0.03 * (year - 2005) ** 2 - 2.4
    y = f + rng.logistic(size=800)
    model.fit(X[:400], (y > 0 if hasattr(model, "predict_proba") else y)[:400])
    assert model.select(0.01) == [700, 4100]
    assert np.std(X[400:] @ np.ravel(model.coef_) - f[400:]) < 0.25 * f.std()


def test_items_and_their_rounded_total_are_found_together(rng):
    X, change = rng.normal(size=(1000, 300)), rng.normal(size=1000)
    X[:, 0] = X[:, 1:5].sum(1) + 0.02 * change
    assert DropoutRegressor().fit(X, change + rng.normal(size=1000)).select(0.01) == [*range(5)]


@pytest.mark.parametrize("step", [1e-3, 1e-5])
def test_a_year_is_predicted_from_others_that_are_all_but_the_same(step):
    for rng in map(np.random.default_rng, range(3)):
        growth = 1 + step * rng.normal(size=(600, 18)).cumsum(1).cumsum(1)
        years = rng.lognormal(0, 3, (600, 1)) * growth
        X, y = np.delete(years, 11, 1), years[:, 11]
        model = DropoutRegressor(effects="linear", noise="constant").fit(X, y)
        assert np.std(model.predict(X) - y) < 1e-3 * y.std()


@pytest.mark.parametrize("noise", [1e-4, 0.1])
def test_smooth_spectra_are_fitted_however_small_the_noise(noise):
    waves = np.cos(np.outer(range(20), np.linspace(0, np.pi, 100))) * 0.5 ** np.arange(20)[:, None]
    for rng in map(np.random.default_rng, range(3)):
        X = rng.normal(size=(200, 20)) @ waves
        y = X[:, [10, 40, 45]] @ [1, 8, -8] + noise * rng.normal(size=200)
        model = DropoutRegressor().fit(X[:150], y[:150])
        assert np.std(model.predict(X[150:]) - y[150:]) < 1.5 * noise + 0.01


def test_a_huge_effect_does_not_hide_small_ones(rng):
    X, noise = rng.normal(size=(400, 50)), rng.normal(size=400)
    y = X[:, 1:9].sum(1) / 5 + noise
    alone, beside = (
        DropoutRegressor().fit(X, y + size * X[:, 0]).keep_prob_ for size in (0.3, 300)
    )
    assert_allclose(beside, alone, atol=0.1)


def test_survey_weights_leave_an_identifier_out_and_bins_are_classes(data, rng):
    X = pd.DataFrame({"id": [f"row {row}" for row in range(200)], "x": data[0][:, 0]})
    model = DropoutClassifier(guide="for").fit(X, pd.cut(data[1], 2), rng.exponential(size=200))
    assert model.term_names_ == ["id", "x"] and len(model.classes_) == 2


@pytest.mark.parametrize("count", [28, 150])
def test_a_frequent_code_counts_as_missing(count, rng, tmp_path):
    X = rng.normal(size=(400, 3))
    y = 2 * X[:, 0] + rng.normal(size=400)
    coded, blank = X.copy(), X.copy()
    coded[:count, 0], blank[:count, 0] = 99999, np.nan
    with pytest.warns(UserWarning, match=f"extreme value, 99999, in {count} rows"):
        DropoutRegressor(random_state=0).fit(coded, y).save(tmp_path / "m.pdo")
        found = load(tmp_path / "m.pdo").predict(coded)
    expected = DropoutRegressor(random_state=0).fit(blank, y).predict(blank)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("count", [2, 100])
def test_a_code_in_the_target_is_named_and_left_out(count, rng):
    X, y = rng.normal(size=(400, 3)), np.r_[[99999] * count, rng.normal(size=400 - count)]
    with pytest.warns(UserWarning, match=f"extreme value, 99999, in {count} rows.*left out"):
        assert abs(DropoutRegressor().fit(X, y).predict(X)).max() < 1


def ranks_or_times(kind, effect, rng):
    if kind == "ordinal":
        ranks = (effect + rng.normal(size=len(effect))).argsort().argsort()
        return DropoutClassifier(likelihood="ordinal"), 3 * ranks // len(effect)
    time = rng.exponential(np.exp(-effect))
    return DropoutSurvival(), pd.DataFrame({"time": time.clip(max=2), "event": time < 2})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["ordinal", "survival"])
@pytest.mark.parametrize("seed", range(3))
def test_twenty_rows_of_ranks_or_times_give_a_sane_fit(kind, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(20, 60))
    model, y = ranks_or_times(kind, X[:, 0] + 0.5 * X[:, 1], rng)
    model.set_params(always_keep=[0]).fit(X, y, sample_weight=rng.integers(0, 4, 20))
    assert np.median(model.log_density(X, y)) > -2 and 0 < np.ravel(model.coef_)[0] < 100


@pytest.mark.parametrize("kind", ["ordinal", "survival"])
@pytest.mark.parametrize("seed", range(3))
def test_ranks_and_times_need_no_intercept(kind, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, 6))
    model, y = ranks_or_times(kind, X[:, 0], rng)
    assert model.set_params(fit_intercept=False).fit(X, y).keep_prob_[0] > 0.99
