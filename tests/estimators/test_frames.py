"""DataFrames as they come."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyro_dropout import DropoutClassifier, DropoutRegressor

pytestmark = pytest.mark.filterwarnings("ignore:The evidence favours")


@pytest.fixture
def table(rng):
    X = pd.DataFrame(
        {
            "dose": rng.normal(size=300),
            "site": rng.choice(["north", "south", "west"], 300, p=[0.25, 0.5, 0.25]),
            "smoker": rng.random(300) < 0.4,
            "batch": pd.Categorical(rng.integers(20, size=300)),
            "age": pd.array(rng.integers(20, 80, 300), dtype="Int64"),
        }
    )
    return X, 2 * X["dose"] + 3 * (X["site"] == "west") - X["smoker"] + rng.normal(size=300)


def test_categories_share_a_mask_and_have_an_effect_for_each_level(table):
    model = DropoutRegressor(random_effects=None).fit(*table)
    assert model.select() == DropoutRegressor().fit(*table).select() == ["dose", "site", "smoker"]
    assert model.keep_prob_.shape == (5,) and model.keep_prob_[3] < 0.01
    site = model.summary().loc["site"].set_index("term")
    assert_allclose(site["effect"][["site = north", "site = west"]], [0, 3], atol=0.35)
    assert "'south'" in site["note"].iloc[0]
    assert len(model.term_names_) == len(model.coef_) == 1 + 2 + 1 + 19 + 1


@pytest.mark.parametrize("column", ["dose", "age", "site", "smoker"])
def test_missing_cells_are_flagged_under_their_columns_mask(table, column):
    X, y = table
    X = X.convert_dtypes()
    X.loc[:59, column] = pd.NA
    y[:60] += 5
    model = DropoutRegressor().fit(X, y)
    rows = model.summary().loc[column].set_index("term")
    assert column in model.select()
    assert rows["effect"][f"{column} is missing"] == pytest.approx(5, abs=1.2)
    assert "Missing in 60 of the rows" in rows["note"].iloc[0]
    assert np.isfinite(model.predict(X)).all()


def test_nan_in_an_array_is_filled_and_flagged(data):
    X, y = data
    X[:10, 0] = np.nan
    before = X.copy()
    model = DropoutRegressor().fit(X, y)
    assert model.term_names_[-1] == "x0 is missing" and model.select() == [0]
    assert_array_equal(X, before)
    with pytest.warns(UserWarning, match="none in training"):
        assert np.isfinite(model.predict(np.full((1, 10), np.nan)))


def test_columns_are_matched_by_name(table):
    X, y = table
    model = DropoutRegressor().fit(X, y)
    assert_array_equal(model.predict(X[X.columns[::-1]].assign(extra="?")), model.predict(X))
    with pytest.raises(ValueError, match=r"lacks columns .* 'site'"):
        model.predict(X.drop(columns="site"))
    with pytest.raises(ValueError, match="needs one"):
        model.predict(np.zeros((1, 5)))


def test_matching_by_position_is_never_silent(data):
    X, y = data
    frame = pd.DataFrame(X, columns=list("abcdefghij"))
    for fitted, asked in ((frame, X), (X, frame)):
        with pytest.warns(UserWarning, match="by position"):
            DropoutRegressor(guide="for").fit(fitted, y).predict(asked)


def test_an_unseen_level_counts_as_the_commonest_with_a_warning(table):
    X, y = table
    model = DropoutRegressor().fit(X, y)
    with pytest.warns(UserWarning, match=r"'east'.* commonest, 'south'"):
        unseen = model.predict(X.assign(site="east"))
    assert_allclose(unseen, model.predict(X.assign(site="south")))


def test_identifiers_dates_and_binned_numbers(data):
    X, y = data
    frame = pd.DataFrame(
        {
            "id": [f"row {row}" for row in range(200)],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(10 * X[:, 0], unit="D"),
            "bin": pd.cut(X[:, 1], 3),
        }
    )
    model = DropoutRegressor().fit(frame, y)
    assert model.select() == ["day"] and model.keep_prob_[0] == 0
    assert model.summary().loc["day", "effect"] == pytest.approx(0.2, abs=0.02)
    assert "identifier" in model.notices_[0]
    assert_array_equal(model.predict(frame.drop(columns="id")), model.predict(frame))


def test_faulty_columns_are_named(data):
    X, y = data
    stray = pd.DataFrame({"weight": X[:, 0]}, dtype=object)
    stray.iloc[7, 0] = "heavy"
    with pytest.raises(ValueError, match="'weight' holds numbers, but row 7 is 'heavy'"):
        DropoutRegressor().fit(stray, y)
    with pytest.raises(ValueError, match="'weight' has an infinity in row 0"):
        DropoutRegressor().fit(pd.DataFrame({"weight": np.r_[np.inf, X[1:, 0]]}), y)
    with pytest.raises(ValueError, match="two columns named 'a'"):
        DropoutRegressor().fit(pd.DataFrame(X[:, :2], columns=["a", "a"]), y)
    many = pd.DataFrame({"town": [f"t{row // 2}" for row in range(2400)]})
    with pytest.raises(ValueError, match="'town' has 1,200 levels, and the limit is 1,000"):
        DropoutRegressor(random_effects=None).fit(many, np.zeros(2400))
    assert DropoutRegressor().fit(many, np.zeros(2400)).select() == []


@pytest.mark.parametrize("dtype", ["boolean", "category", "string"])
def test_pandas_labels(table, dtype):
    X, y = table
    labels = (y > 0).astype(dtype).rename("high")
    model = DropoutClassifier(guide="for").fit(X, labels)
    assert model.score(X, np.array(labels.tolist())) > 0.8
    assert model.target_names_ == ["high"]


@pytest.mark.parametrize("kind", [int, str])
def test_whole_numbers_with_a_stray_word_are_never_a_category(rng, kind):
    age = rng.integers(18, 80, 600)
    X = pd.DataFrame({"age": list(map(kind, age))}, dtype=object)
    assert DropoutRegressor(guide="for").fit(X, age).term_names_ == ["age"]
    X.loc[9, "age"] = "unknown"
    with pytest.raises(ValueError, match="row 9 is 'unknown'"):
        DropoutRegressor().fit(X, age)


def test_a_weighted_row_for_each_level_is_no_identifier(rng):
    X = pd.DataFrame({"region": [f"r{number}" for number in range(25)]})
    y, weight = rng.normal(size=25), np.full(25, 2)
    assert len(DropoutRegressor(random_effects=None).fit(X, y, weight).term_names_) == 24
    assert np.isfinite(DropoutRegressor().fit(X, y, weight).predict(X)).all()


def test_times_stay_times_at_prediction(rng):
    months = pd.period_range("2020-01", periods=40, freq="M")
    X = pd.DataFrame({"month": months, "x": rng.normal(size=40)})
    model = DropoutRegressor(guide="for").fit(X, np.arange(40) + rng.normal(size=40))
    for same in (months.to_timestamp(), months.strftime("%Y-%m-01"), months.to_timestamp().date):
        assert_allclose(model.predict(X.assign(month=same)), model.predict(X))
    with pytest.raises(ValueError, match="'month' must hold dates"):
        model.predict(X.assign(month=2020))
    with pytest.raises(ValueError, match="'x' held numbers"):
        model.predict(X.assign(x=months.to_timestamp()))


@pytest.mark.parametrize("name", ["pid", "seqno", "caseid"])
def test_patients_numbered_by_their_outcome_do_not_give_it_away(name, data):
    X, y = data
    frame = pd.DataFrame({name: y.argsort().argsort(), "a": X[:, 0]})
    assert DropoutRegressor().fit(frame, y).select() == ["a"]
