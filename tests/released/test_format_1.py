"""Files of a released format open, and answer as they did when they were written."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pyro_dropout import load

DATA = Path(__file__).parent.parent / "data"
RECORD = json.loads((DATA / "tables_format_1.json").read_text())
MORE = json.loads((DATA / "more_tables_format_1.json").read_text())


@pytest.mark.parametrize("name", ["classifier", "regressor", "counts"])
def test_a_file_of_format_1_answers_the_same(name):
    model, rows, expected = (
        load(DATA / f"{name}_format_1.pdo"),
        pd.DataFrame(RECORD["rows"]),
        RECORD[name],
    )
    if name == "classifier":
        predicted = model.predict_proba(rows)
    else:
        extra = {"offset": 0} if name == "counts" else {}
        predicted = [model.predict(rows, **extra), *model.predict_interval(rows, **extra)]
    assert_allclose(predicted, expected["predicted"], rtol=1e-6)
    assert_allclose(model.keep_prob_, expected["keep_prob"])
    assert_allclose(model.summary()["upper"], expected["upper"])
    assert model.credible_sets()["members"].tolist() == expected["sets"]


@pytest.mark.filterwarnings("ignore:The evidence favours many")
@pytest.mark.parametrize("name", ["group_slab", "student_t", "exposure", "words"])
def test_each_kind_of_member_in_format_1_answers_the_same(name):
    model, expected = load(DATA / f"{name}_format_1.pdo"), MORE[name]
    if name == "words":
        rows = [np.isin(np.arange(model.n_features_in_), words) for words in expected["rows"]]
        predicted = model.predict_proba(rows)
    else:
        rows, extra = pd.DataFrame(expected["rows"]), expected["keywords"]
        predicted = [model.predict(rows, **extra), *model.predict_interval(rows, **extra)]
    assert_allclose(predicted, expected["predicted"], rtol=1e-6)
    assert_allclose(model.keep_prob_, expected["keep_prob"])
    assert_allclose(model.summary()["upper"], expected["upper"])
    assert model.credible_sets()["members"].tolist() == expected["sets"]
    notices = [text for text in model.notices_ if "many small effects" not in text]
    assert (notices, model.term_names_[:12]) == (expected["notices"], expected["terms"])


def test_an_old_file_is_saved_in_the_present_format_and_answers_the_same(tmp_path):
    model, rows = load(DATA / "regressor_format_1.pdo"), pd.DataFrame(RECORD["rows"])
    model.save(tmp_path / "again.pdo")
    again = load(tmp_path / "again.pdo")
    assert_allclose(again.predict_interval(rows), model.predict_interval(rows))
    assert again.summary().equals(model.summary()) and again.n_iter_ == model.n_iter_
    draws = again.to_arviz(rows, again.predict(rows), num_samples=2000)["posterior"]["coef"]
    error = draws.std(("chain", "draw")).values / 2000**0.5
    assert (abs(draws.mean(("chain", "draw")).values - again.coef_.T) <= 5 * error + 1e-3).all()


def test_format_1_has_no_joint_draws_and_says_so():
    with pytest.raises(ValueError, match=r"no joint draws\. Fit again"):
        load(DATA / "regressor_format_1.pdo").top_models()
    with pytest.raises(ValueError, match="no ranges"):
        load(DATA / "regressor_format_1.pdo").effect_curve(0)
