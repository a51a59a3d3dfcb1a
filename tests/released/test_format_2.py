"""Files of format 2 open, and answer as they did when they were written."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pyro_dropout import load
from tests.released.answers import answers as every_answer
from tests.released.answers import as_rows

DATA = Path(__file__).parent.parent / "data"


def answers(model, rows):
    return {
        "predicted": [
            model.predict(rows).tolist(),
            *(e.tolist() for e in model.predict_interval(rows)),
        ],
        "summary": model.summary()[["keep_prob", "upper", "keep_prob_se"]].to_numpy().tolist(),
        "coverage": model.credible_sets()["coverage"].tolist(),
        "models": model.top_models(3)["probability"].tolist(),
        "both": model.prob(all_of=["a", "b"]),
    }


@pytest.mark.filterwarnings("ignore:The evidence favours many")
@pytest.mark.parametrize("name", ["sampled", "blocks"])
def test_a_file_of_format_2_answers_the_same(name):
    record = json.loads((DATA / "tables_format_2.json").read_text())
    found = answers(load(DATA / f"{name}_format_2.pdo"), pd.DataFrame(record["rows"]))
    for key, expected in record[name].items():
        assert_allclose(found[key], expected, rtol=1e-6, err_msg=key)


KINDS = {
    "curves": lambda model, rows: np.c_[model.predict(rows), *model.predict_interval(rows)],
    "ordinal": lambda model, rows: model.predict_proba(rows),
    "survival": lambda model, rows: np.c_[model.predict(rows), *model.survival_band(rows, 1)],
}


@pytest.mark.parametrize("name", KINDS)
def test_curves_clusters_noise_order_and_hazards_predict_the_same(name):
    record = json.loads((DATA / "tables_format_2.json").read_text())["outcomes"]
    found = KINDS[name](load(DATA / f"{name}_format_2.pdo"), pd.DataFrame(record["rows"]))
    assert_allclose(found, record[name], rtol=1e-6)


MORE = json.loads((DATA / "kinds_format_2.json").read_text())


@pytest.mark.filterwarnings("ignore:The evidence favours many")
@pytest.mark.parametrize("name", MORE)
def test_each_kind_of_model_gives_the_numbers_that_it_gave(name, tmp_path):
    model, rows = load(DATA / f"{name}_format_2.pdo"), as_rows(MORE[name]["rows"])
    model.save(tmp_path / "again.pdo")
    for found in (every_answer(own, rows) for own in (model, load(tmp_path / "again.pdo"))):
        for key, expected in MORE[name]["answers"].items():
            # A forecast is simulated, and torch does not promise the same draws for ever.
            limits = {"atol": 0.5} if (name, key) == ("seasons", "mean") else {"atol": 1e-9}
            assert_allclose(np.asarray(found[key], float), expected, 1e-6, err_msg=key, **limits)
