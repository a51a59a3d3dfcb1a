"""Average effects, against the truth of simulations and against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

from pyro_dropout import DropoutClassifier, DropoutRegressor, treatment_effect
from pyro_dropout._treatment.units import find_units
from tests.report.reading import Page


def study(n_rows, rng, strength=1.0):
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["age", "income", "noise"])
    return X.assign(treated=1 * (strength * X["age"] + rng.logistic(size=n_rows) > 0))


def holds(table, truth):
    return bool(((table["lower"] < truth) & (truth < table["upper"])).all())


def error(table):
    return ((table["upper"] - table["lower"]) / 3.92).to_numpy()


@pytest.mark.parametrize("among", ["all", "treated"])
def test_an_effect_that_varies_is_averaged_over_the_rows_asked_for(among, rng):
    X = study(1200, rng)
    gain = 1 + 2 * X["age"]
    y = X["age"] ** 2 + X["treated"] * gain + rng.normal(size=1200)
    found = treatment_effect(X, y, "treated", among=among, level=0.99)
    rows = X["treated"] >= (among == "treated")
    assert holds(found, gain[rows].mean()) and error(found) < 0.2
    assert found["n"].tolist() == [rows.sum()] and found.attrs["left_out"] == []
    assert list(found) == ["effect", "lower", "upper", "n"] and found.index.tolist() == [1]


def test_it_is_right_if_only_the_treatments_model_is(rng):
    X = study(3000, rng)
    y = 2 * np.exp(X["age"] / 2) * abs(X["income"]) + X["treated"] + rng.normal(size=3000)
    assert holds(treatment_effect(X, y, "treated", effects="linear", level=0.99), 1)


def test_a_small_noisy_arm_gets_the_sandwichs_interval(rng):
    X = study(600, rng).assign(treated=1 * (rng.random(600) < 0.15))
    y = X["age"] + 0.5 * X["treated"] + (1 + 2 * X["treated"]) * rng.normal(size=600)
    theirs = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC3")
    kept = DropoutRegressor(always_keep=["treated"]).fit(X, y).summary().loc[["treated"]]
    for found in (treatment_effect(X, y, "treated"), kept):
        assert_allclose(found["effect"], theirs.params["treated"], atol=theirs.bse["treated"] / 2)
        assert_allclose(error(found), theirs.bse["treated"], rtol=0.2)


def test_many_weak_confounders_are_all_allowed_for(rng):
    X = rng.normal(size=(500, 50))
    treated = 0.4 * X[:, :25].sum(1) + rng.logistic(size=500) > 0
    X, y = np.c_[treated, X], 0.5 * treated + 0.08 * X[:, :25].sum(1) + rng.normal(size=500)
    model, theirs = DropoutRegressor(always_keep=[0]).fit(X, y), sm.OLS(y, sm.add_constant(X)).fit()
    changed = model.contrast(*(np.c_[np.full(500, arm), X[:, 1:]] for arm in (1, 0)))
    for found in (model.summary()[:1], changed.to_frame().T):
        assert_allclose(found["effect"], theirs.params[1], atol=theirs.bse[1] / 4)
        assert_allclose(error(found), theirs.bse[1], rtol=0.15)
    assert abs(treatment_effect(X, y, 0)["effect"].iloc[0] - theirs.params[1]) < 1.5 * theirs.bse[1]


def test_rows_without_counterparts_are_named_and_not_extrapolated_to(rng):
    X = study(1200, rng).assign(age=np.r_[rng.uniform(20, 40, 400), rng.uniform(45, 90, 800)])
    X["treated"] = 1 * (X["age"] < 40) * (rng.random(1200) < 0.5)
    y = X["age"] / 9 + X["treated"] * (2 + (30 - X["age"]) / 3) + rng.normal(size=1200)
    with pytest.warns(UserWarning, match=r"is about \d+ of the 1,200 rows.*age averages"):
        found = treatment_effect(X.set_axis(X.index + 5000), y, "treated")
    rows = ~(X.index + 5000).isin(found.attrs["left_out"])
    assert X["age"][rows].max() < 46 and found["n"].iloc[0] == rows.sum() > 300
    assert holds(found, 2 + (30 - X["age"][rows].mean()) / 3)
    model = DropoutRegressor(always_keep=["treated"], drift=None).fit(X, y)
    assert ["age", "treated"] in model.structure_["columns"].map(sorted).tolist()
    assert model.summary().loc["treated", "effect"] == pytest.approx(2, abs=0.5)


def test_levels_are_set_against_the_first_in_each_subgroup(rng):
    levels, X = ["placebo", "low", "high"], study(900, rng).drop(columns="treated")
    X["arm"] = pd.Categorical(rng.choice(levels, 900, p=[0.2, 0.4, 0.4]), levels)
    X["sex"] = rng.choice(["f", "m"], 900)
    y = X["age"] + X["arm"].cat.codes * np.where(X["sex"] == "f", 2, -1) + rng.normal(size=900)
    found = treatment_effect(X, y, "arm", by="sex", level=0.99)
    assert found.index.names == ["arm", "sex"] and found.index[1] == ("low", "m")
    assert holds(found, np.array([2, -1, 4, -2]))
    model = DropoutRegressor(always_keep=["arm"], effects="linear").fit(X, y)
    assert model.summary().loc["arm", "term"].tolist() == ["arm = low", "arm = high"]
    commonest = X["arm"].mode()[0]
    with pytest.warns(UserWarning, match=f"commonest, '{commonest}'"):
        assert_allclose(*(model.predict(X.assign(arm=own)) for own in ("new", commonest)))


def test_yes_or_no_and_counts_with_an_exposure(rng):
    X, years = study(1500, rng), rng.uniform(0.5, 2, 1500)
    cured = np.where(rng.random(1500) < expit(X["age"] + X["treated"]), "yes", "no")
    truth = (expit(X["age"] + 1) - expit(X["age"])).mean()
    assert holds(found := treatment_effect(X, cured, "treated", level=0.99), truth)
    rate = years * np.exp(X["age"] / 2)
    visits = rng.poisson(rate * (1 + X["treated"]))
    counts = treatment_effect(X, visits, "treated", offset=np.log(years), level=0.99)
    assert holds(counts, rate.mean()) and error(found) < 0.05 and error(counts) < 0.2


@pytest.mark.parametrize("is_by_school", [True, False])
def test_clusters_are_found_and_allowed_for(is_by_school, rng):
    X, school, own = study(800, rng), rng.integers(40, size=800), rng.normal(size=40)
    X["treated"] = 1 * (school % 2 if is_by_school else own[school] + rng.logistic(size=800) > 0)
    y = X["age"] + X["treated"] + own[school] + rng.normal(size=800)
    found = treatment_effect(X.assign(school=[f"s{one}" for one in school]), y, "treated")
    exog = sm.add_constant(X) if is_by_school else X.join(1.0 * pd.get_dummies(school))
    theirs = sm.OLS(y, exog).fit(cov_type="cluster", cov_kwds={"groups": school})
    assert_allclose(found["effect"], theirs.params["treated"], atol=1.5 * theirs.bse["treated"])
    assert 0.85 < error(found) / theirs.bse["treated"] < 1.5


def test_weights_and_copies_invent_no_evidence(rng):
    X = study(300, rng)
    y = X["age"] + X["treated"] + rng.normal(size=300)
    plain, twice = treatment_effect(X, y, "treated"), X.index.repeat(3)
    for found in (
        treatment_effect(X, y, "treated", sample_weight=np.full(300, 2500)),
        treatment_effect(X.loc[twice], y[twice], "treated"),
    ):
        assert_allclose(found.iloc[:, :3], plain.iloc[:, :3], atol=0.3 * error(plain)[0])


def test_a_table_of_frequencies_gives_the_standardised_difference():
    X = pd.DataFrame({"large": [0, 0, 0, 0, 1, 1, 1, 1], "open": [1, 1, 0, 0] * 2})
    counts = np.array([81, 6, 234, 36, 192, 71, 55, 25])
    found = treatment_effect(X, [1, 0] * 4, "open", sample_weight=counts)
    truth = (357 * (81 / 87 - 234 / 270) + 343 * (192 / 263 - 55 / 80)) / 700
    assert found["effect"].iloc[0] == pytest.approx(truth, abs=0.006) and found["n"].iloc[0] == 700


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.assign(treated=X["income"]), "has 200: .* For a dose"),
        (lambda X: X.assign(treated=1), "'treated' has 1"),
        (lambda X: X.assign(treated=X.index < 3), "True in 3 of the rows"),
        (lambda X: X.assign(treated=X["treated"].mask(X.index == 7)), "missing in row 7"),
        (lambda X: X.assign(dose=5 * X["treated"]), "do not overlap.*'dose'"),
        (lambda X: X.drop(columns="treated"), "treated"),
        (lambda X: X[1:], "for 199 rows"),
    ],
)
def test_faults_are_named(change, message, rng):
    with pytest.raises(ValueError, match=message):
        treatment_effect(change(study(200, rng)), rng.normal(size=200), "treated")


def test_the_report_leads_with_the_effect_and_gives_kept_effects_in_points(rng, tmp_path):
    X = study(500, rng).assign(smoker=rng.integers(2, size=500))
    y = pd.Series(rng.random(500) < expit(X["age"] + X["treated"] - X["smoker"]), name="cured")
    model = DropoutClassifier(always_keep=["treated", "smoker"]).fit(X, y)
    model.report(X, y, tmp_path / "r.html", cv=2, treatment="treated", by="smoker")
    page, effect = Page(tmp_path / "r.html"), treatment_effect(X, y, "treated")["effect"].iloc[0]
    assert page["findings"].startswith(
        "Findings Among all rows, treated = 1 in place of 0 raises the chance of cured = True "
        f"by {100 * effect:.1f} points"
    )
    assert "balances the arms" in page["findings"] and "smoker = 1" in page["treatment"]
    assert page["findings"].count("never measured") == 1
    points = float(page["findings"].partition("in smoker goes with")[2].split()[5])
    change = model.contrast(X.assign(smoker=0), X.assign(smoker=1))
    assert points == pytest.approx(100 * change["effect"], rel=0.06)


@pytest.mark.parametrize("whole", [False, True])
def test_survey_weights_on_a_few_kinds_of_row(whole, rng):
    X = pd.DataFrame({"old": rng.integers(2, size=800)})
    X["treated"] = 1 * (rng.random(800) < 0.25 + 0.5 * X["old"])
    y = pd.Categorical.from_codes(1 * (rng.random(800) > 0.2 * X.sum(axis=1) + 0.15), ["yes", "no"])
    weight = rng.integers(20, 60, 800) + 0.5 * (not whole)
    found = treatment_effect(X, y, "treated", sample_weight=weight)
    assert holds(found, 0.2) and 0.03 < error(found) < 0.05 and found["n"].iloc[0] == 800
    assert found.attrs["event"] == "yes"


@pytest.mark.parametrize("offset", [None, 0.0])
def test_an_arm_with_no_events_is_no_finding(offset, rng):
    X = study(400, rng).assign(treated=np.arange(400) < 40)
    y = 1 * (rng.random(400) < 0.03) * ~X["treated"]
    assert holds(treatment_effect(X, y, "treated", offset=offset), 0)


def test_a_subgroup_with_one_cluster_in_each_arm_has_no_effect(rng):
    school = np.arange(400) // 20
    X = pd.DataFrame({"school": school, "treated": school % 2, "is_north": school < 2})
    y = rng.normal(size=20)[school] + 0.3 * rng.normal(size=400)
    with pytest.warns(UserWarning, match="subgroup True is unknown"):
        found = treatment_effect(X, y, "treated", by="is_north", random_effects=["school"])
    assert found["effect"].isna().tolist() == [False, True]


@pytest.mark.parametrize("is_by_site", [False, True])
def test_groups_that_were_treated_as_one_are_the_units(is_by_site, rng):
    """Subjects that are numbered arm by arm, or classes that only a site and a number name."""
    unit = np.arange(720) // 12
    X = pd.DataFrame({"age": rng.normal(size=720), "treated": 1 * (unit >= 30)})
    spread = 0.6 if is_by_site else 0.0
    y = X["treated"] + spread * rng.normal(size=60)[unit] + rng.normal(size=720)
    if is_by_site:
        X["site"], X["class"] = [f"s{own % 15}" for own in unit], (unit // 15 + unit % 15) % 4
        y += 2 * rng.normal(size=15)[unit % 15]
        label, codes = find_units(
            X[["age", "class"]], pd.DataFrame({"(site)": unit % 15}), 1 * (unit >= 30)
        )
        assert label == "(site / class)" and (codes == unit).all()
    else:
        X["subject"] = unit
    found = treatment_effect(X, y, "treated")
    right = ((spread**2 + 1 / 12) * 4 / 60) ** 0.5
    assert found["n"].item() == 720 and 0.7 < error(found) / right < 2
    assert abs(found["effect"].item() - 1) < 3 * error(found)


def test_an_arm_set_by_a_threshold_is_refused(rng):
    X = pd.DataFrame({"age": rng.integers(50, 80, 600)})
    X["treated"] = X["age"] >= 65
    with pytest.raises(ValueError, match=r"do not overlap.*'age'"):
        treatment_effect(X, X["age"] / 5 + rng.normal(size=600), "treated")
