"""The estimators on streams and with checkpoints. For workers, see test_workers.py."""

from dataclasses import asdict
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from pyro_dropout import DropoutClassifier, DropoutRegressor, DropoutSurvival, Stream, compare, load
from pyro_dropout._data.design import split
from pyro_dropout._encoding import encoder, survey
from pyro_dropout._variational.problem import Problem


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(split, "PART_CELLS", 1000)


def numbers(n_rows=400):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(n_rows, 5))
    y = 2 * x[:, 0] + generator.normal(size=n_rows)
    x[:, 3], x[:, 4] = 7, x[:, 4] > 1
    return x * [1e3, 1, 1e-3, 1, 1] + [1e5, 0, 0, 0, 0], y


def awkward():
    x, y = numbers()
    frame = pd.DataFrame(x[:, :2], columns=["a", "b"])
    frame["id"] = [f"row {row}" for row in range(400)]
    frame["town"] = ["north"] * 301 + ["south"] * 98 + ["rare"]
    frame.loc[[351, 353], "b"] = np.nan
    return frame.assign(y=y + 2 * (frame["town"] == "south"))


def bent(n_rows=600):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(n_rows, 4))
    noise = np.exp(x[:, 3] / 2) * generator.normal(size=n_rows)
    return x, 2 * np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + noise


def test_a_stream_gets_the_defaults_curves_and_noise():
    x, y = bent()
    streamed, whole = (DropoutRegressor().fit(X, y) for X in (Stream(x), x))
    assert {"curve", "pair", "noise"} <= set(streamed.structure_["part"])
    assert_allclose(streamed.predict_interval(x), whole.predict_interval(x), atol=0.05)


@pytest.mark.parametrize("is_held", [True, False])
@pytest.mark.parametrize("estimator", [DropoutRegressor, DropoutClassifier, DropoutSurvival])
def test_a_table_too_long_to_square_or_to_hold_gets_the_same_fit(monkeypatch, estimator, is_held):
    x, y = bent()
    times = np.column_stack([np.exp(-y / 2), np.arange(len(y)) % 4 > 0])
    y = {DropoutRegressor: y, DropoutClassifier: y > 0, DropoutSurvival: times}[estimator]
    whole = estimator().fit(x, y)
    monkeypatch.setattr(split, "MOST_SQUARED", 1)
    if not is_held:
        monkeypatch.setattr(encoder, "_SHAPED_CELLS", (1, 1))
        monkeypatch.setattr(encoder, "_FEWEST_DENSE", encoder.MOST_SHAPED)
    parted = estimator().fit(x, y)
    assert_allclose(parted.keep_prob_, whole.keep_prob_, atol=0.05)
    assert_allclose(parted.log_density(x, y), whole.log_density(x, y), atol=0.1)
    assert_allclose(parted.contributions(x), whole.contributions(x), atol=0.1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("options", [{"batch_size": 500}, {"hidden_layer_sizes": 4}])
def test_a_long_table_gives_long_minibatches(monkeypatch, options):
    x, y = bent()
    model = DropoutRegressor(effects="linear", max_steps=10, **options)
    expected = model.fit(x, y).predict(x)
    monkeypatch.setattr(split, "MOST_SQUARED", 1)
    assert_allclose(model.fit(x, y).predict(x), expected, atol=0.05)


def test_the_number_of_threads_changes_no_result():
    x, y = bent()
    one = DropoutRegressor().fit(x, y)
    torch.set_num_threads(3)
    try:
        three = DropoutRegressor().fit(x, y)
    finally:
        torch.set_num_threads(1)
    assert_allclose(three.keep_prob_, one.keep_prob_, atol=1e-6)
    assert_allclose(three.predict(x), one.predict(x), atol=1e-6)


def test_the_default_on_a_stream_is_the_default_in_memory(tmp_path):
    x, y = numbers()
    np.save(tmp_path / "x.npy", x)
    weight, labels = np.arange(400) % 3, np.where(y > 0, "yes", "no")
    labels[0] = "odd"  # In a row of weight 0.
    stream = Stream(tmp_path / "x.npy")
    a, b = (DropoutClassifier().fit(X, labels, sample_weight=weight) for X in (stream, x))
    assert_allclose(a.keep_prob_, b.keep_prob_, atol=0.01)
    assert_allclose(a.predict_proba(stream), b.predict_proba(x), atol=0.005)
    assert (a.notices_, list(a.select())) == (b.notices_, list(b.select()))
    ours, theirs = (asdict(model._fit_record.encoding.used) for model in (a, b))
    for name, value in (theirs.pop("scaling") | theirs).items():
        assert_allclose((ours["scaling"] | ours)[name], value, rtol=1e-6)


@pytest.mark.parametrize("sample_cells", [10**6, 200])
def test_parquet_may_hold_categories_gaps_and_identifiers(tmp_path, monkeypatch, sample_cells):
    monkeypatch.setattr(survey, "SAMPLE_CELLS", sample_cells)
    frame = awkward()
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=150)
    stream = Stream(tmp_path / "t.parquet", exclude="y")
    a = DropoutRegressor(guide="for").fit(stream, stream.read("y"))
    b = DropoutRegressor(guide="for").fit(frame.drop(columns="y"), frame["y"])
    assert (a.term_names_, a.target_names_) == (b.term_names_, ["y"])
    assert list(a.select()) == ["a", "town"]
    assert "b: Missing in 2 of the rows" in " ".join(a.notices_)
    a.save(tmp_path / "model.pdo")
    predicted = load(tmp_path / "model.pdo").predict(Stream(tmp_path / "t.parquet"))
    assert_allclose(predicted, b.predict(frame), atol=0.01)


def test_counts_with_an_offset_and_a_redundant_column():
    x, y = numbers()
    x[:, 2] = 2 * x[:, 1]
    offset = np.linspace(0, 1, 400)
    counts = np.random.default_rng(0).poisson(np.exp(y / 4 + offset))
    options = {"likelihood": "poisson", "guide": "for", "always_keep": [1, 2]}
    with pytest.warns(UserWarning, match="'x2' is redundant"):
        a = DropoutRegressor(**options).fit(Stream(x), counts, offset=offset)
    with pytest.warns(UserWarning, match="'x2' is redundant"):
        b = DropoutRegressor(**options).fit(x, counts, offset=offset)
    assert_allclose(a.predict(x, offset=offset), b.predict(x, offset=offset), rtol=0.01)


def test_an_infinity_is_named_with_its_row_in_the_file():
    x, y = numbers()
    x[333, 1] = np.inf
    with pytest.raises(ValueError, match="Column 1 has an infinity in row 333"):
        DropoutRegressor().fit(Stream(x), y)


def test_a_fit_that_is_interrupted_in_its_sampler_resumes(tmp_path, monkeypatch):
    x, y = numbers()
    evaluate, calls = Problem.evaluate, []
    monkeypatch.setattr(Problem, "evaluate", lambda *args: calls.append(None) or evaluate(*args))
    whole, total = DropoutRegressor().fit(x, y), len(calls)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pyro_dropout._regression.linear.sample", Mock(side_effect=KeyboardInterrupt))
        DropoutRegressor(checkpoint=tmp_path / "run").fit(x, y)
    calls.clear()
    resumed = DropoutRegressor(checkpoint=tmp_path / "run").fit(x, y)
    assert len(calls) < total / 2
    assert_allclose(resumed.predict(x), whole.predict(x), atol=1e-4)
    resumed.save(tmp_path / "model.pdo")
    assert_allclose(load(tmp_path / "model.pdo").predict(x), resumed.predict(x))


def test_a_folder_belongs_to_one_fit(tmp_path):
    x, y = numbers()
    options = {"guide": "for", "checkpoint": tmp_path, "random_state": None}
    first, again = (DropoutRegressor(**options).fit(x, y) for _ in range(2))
    assert_allclose(again.coef_, first.coef_, rtol=1e-12)
    with pytest.raises(ValueError, match="guide='for', not 'uor'"):
        DropoutRegressor(**{**options, "guide": "uor"}).fit(x, y)
    with pytest.raises(ValueError, match="other data"):
        DropoutRegressor(**options).fit(x, y[::-1])
    with pytest.raises(ValueError, match="must name a folder"):
        DropoutRegressor(checkpoint=tmp_path / "fit-0.ckpt").fit(x, y)


def test_what_needs_rows_in_memory_says_so():
    x, y = numbers()
    regressor = DropoutRegressor(guide="for").fit(x, y)
    with pytest.raises(TypeError, match="needs rows in memory"):
        regressor.to_arviz(Stream(x), y)
    with pytest.raises(TypeError, match="needs rows in memory"):
        compare({"for": regressor}, Stream(x), y)
