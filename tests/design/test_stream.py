"""Data on disk gives the numbers and the fits that it gives in memory."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyro_dropout import GLM, FastELBO, Stream, fit
from pyro_dropout._data.design import sources, split, streamed
from pyro_dropout._data.scaling import ColumnStatistics
from pyro_dropout.guides import FORGuide
from tests.cases import make_glm, simulate


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(split, "PART_CELLS", 1)  # 64 rows
    monkeypatch.setattr(sources, "BATCH_CELLS", 1)  # 256 rows


def standardise(x):
    return (x - x.mean(0)) / x.std(0)


def store(form, folder, x, y):
    """Write a table, and return its inputs and its target."""
    if form == "npy":
        np.save(folder / "table.npy", np.column_stack([x, y]))
        stream = Stream(folder / "table.npy", exclude=x.shape[1])
        return stream, stream.read(x.shape[1])
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y).sample(frac=1, random_state=0).sort_index()
    frame[:70].to_parquet(folder / "part-0.parquet", row_group_size=30)
    frame[:0].to_parquet(folder / "part-1.parquet")
    frame[70:][frame.columns[::-1]].to_parquet(folder / "part-2.parquet")
    (folder / "_temporary.parquet").write_text("")
    stream = Stream(folder, exclude="y")
    return stream, stream.read("y")


@pytest.mark.parametrize(("form", "likelihood"), [("npy", "poisson"), ("parquet", "bernoulli")])
def test_a_streamed_fit_is_the_fit_in_memory(tmp_path, form, likelihood):
    x, y = (values.numpy() for values in simulate(likelihood, 400))
    stream, stored = store(form, tmp_path, 1e6 + x * np.logspace(-2, 3, 6), y)
    model = make_glm(likelihood, 6, groups=[0, 1, 1, 2, 3, -1])
    rows = {"sample_weight": torch.rand(400), "offset": torch.rand(400), "tol": 1e-10}
    streaming = fit(model, FORGuide(model), stream, stored, **rows)
    in_memory = fit(model, FORGuide(model), standardise(x), y, **rows)
    assert streaming.elbo == pytest.approx(in_memory.elbo, abs=1e-3)
    torch.testing.assert_close(streaming.keep_prob(), in_memory.keep_prob(), rtol=0, atol=1e-3)
    expected = in_memory.predict(standardise(x))
    torch.testing.assert_close(streaming.predict(stream), expected, rtol=1e-3, atol=1e-4)
    assert model.n_rows is None


def test_minibatches_from_a_sorted_file_reach_the_same_optimum(monkeypatch):
    monkeypatch.setattr(streamed, "POOL_CELLS", 6 * 300)
    x, y = (values.numpy() for values in simulate("bernoulli", 1000))
    x, y = x[y.argsort()], np.sort(y)
    model = make_glm("bernoulli", 6)
    best = fit(model, FORGuide(model), standardise(x), y).elbo
    x = Stream(x)
    x.source.stretches = lambda span: sources.cut(span, 20)  # As in a file far larger.
    assert fit(model, FORGuide(model), x, y, batch_size=100).elbo == pytest.approx(best, abs=0.5)


@pytest.mark.parametrize("form", ["npy", "parquet"])
def test_a_pass_of_minibatches_holds_each_row_once(tmp_path, form):
    x = np.random.default_rng(0).normal(size=(400, 3))
    batches = store(form, tmp_path, x, x[:, 0])[0].minibatches(50)
    numbers, parts = zip(*(next(batches) for _ in range(8)), strict=True)
    order = torch.cat(numbers).numpy()
    assert sorted(order) == list(range(400)) != order.tolist()
    np.testing.assert_allclose(torch.cat([part.values for part in parts]), standardise(x)[order])


def test_parquet_rows_can_be_read_in_any_order(tmp_path):
    x = np.arange(2700.0).reshape(900, 3)
    source = pickle.loads(pickle.dumps(store("parquet", tmp_path, x, x[:, 0])[0])).source

    @given(st.integers(0, 899), st.integers(1, 400))
    def check(start, size):
        span = slice(start, min(start + size, 900))
        np.testing.assert_array_equal(source.read(span), x[span])

    check()


@given(
    st.lists(st.integers(0, 50), max_size=5),
    st.sampled_from([0, 1e9]),
    st.sampled_from([1, 1e-200, 1e200]),
)
def test_statistics_do_not_depend_on_the_blocks(cuts, offset, unit):
    generator = np.random.default_rng(0)
    x, weight = unit * (offset + generator.normal(size=(50, 3))), generator.integers(3, size=50)
    statistics = ColumnStatistics(3)
    for rows in np.split(np.arange(50), sorted(cuts)):
        statistics.add(x[rows], weight[rows])
    repeated = x.repeat(weight, axis=0)
    np.testing.assert_allclose(statistics.mean, repeated.mean(0))
    np.testing.assert_allclose(statistics.deviation / unit, (repeated / unit).std(0), rtol=1e-6)
    np.testing.assert_allclose(statistics.size, abs(repeated).mean(0), rtol=1e-6)
    np.testing.assert_array_equal(statistics.high - statistics.low, np.ptp(repeated, axis=0))


def test_the_statistics_take_one_pass_and_each_evaluation_one(monkeypatch):
    x, y = simulate("normal", 256)
    stream, spans = Stream(x.numpy()), []
    read = stream.source.read
    stream.source.read = lambda span: spans.append(span) or read(span)
    model = make_glm("normal", 6)
    fit(model, FORGuide(model), stream, y, max_steps=1, tol=0)
    assert max(span.stop - span.start for span in spans) == 64
    assert spans.count(slice(192, 256)) == 3  # The statistics, the evaluation and the bound.


@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
def test_a_constant_column_becomes_zero(dtype):
    x = np.column_stack([np.full(100, 14.62), np.arange(100) % 2]).astype(dtype)
    values = Stream(x).columns(torch.arange(2))
    assert values.dtype == torch.float32
    assert values.tolist() == [[0, -1], [0, 1]] * 50


def test_new_rows_take_the_training_scales():
    x = np.random.default_rng(0).normal(5, 2, size=(100, 2))
    new = Stream(x[:3], scale_like=Stream(x))
    np.testing.assert_allclose(new.columns(torch.arange(2)), standardise(x)[:3])
    with pytest.raises(ValueError, match="same columns"):
        Stream(x, columns=[0], scale_like=Stream(x))
    with pytest.raises(ValueError, match="Column 0 has a NaN"):
        GLM(2).prepare(Stream(x * np.nan, scale_like=Stream(x)))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([0.5] * 150 + [None] * 50, "'b' has a NaN or an infinity in row 150"),
        (["yes", "no"] * 100, "'b' does not hold plain numbers"),
    ],
)
def test_a_bad_cell_is_named_before_the_fit(tmp_path, column, message):
    pd.DataFrame({"a": np.arange(200), "b": column}).to_parquet(tmp_path / "t.parquet")
    model = GLM(2, "normal")
    with pytest.raises(ValueError, match=message):
        fit(model, FORGuide(model), Stream(tmp_path / "t.parquet"), np.zeros(200))


def test_files_that_cannot_be_streamed_are_named(tmp_path):
    with pytest.raises(ValueError, match=r"no \.parquet files"):
        Stream(tmp_path)
    with pytest.raises(FileNotFoundError):
        Stream(tmp_path / "absent.parquet")
    with pytest.raises(TypeError, match="got DataFrame"):
        Stream(pd.DataFrame({"a": [1]}))
    pd.DataFrame({"a": [1], "b": [2]}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "2.parquet")
    with pytest.raises(ValueError, match=r"2\.parquet has no column 'b'"):
        Stream(tmp_path)
    with pytest.raises(ValueError, match="no column 'c'"):
        Stream(tmp_path / "1.parquet", exclude="c")
    np.save(tmp_path / "x.npy", np.zeros((100, 2)))
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    for name in ("x.npy", "1.parquet"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    for name in ("x.npy", "objects.npy", "1.parquet"):
        with pytest.raises(ValueError, match=name):
            Stream(tmp_path / name)


def test_a_hand_written_loop_is_not_left_to_run_out_of_memory():
    x, y = simulate("normal")
    model = make_glm("normal", 6)
    with pytest.raises(ValueError, match=r"only by fit\(\)"):
        FastELBO().differentiable_loss(model, FORGuide(model), Stream(x.numpy()), y)


@pytest.mark.parametrize("keys", [["region"], ["year", "region"], ["y"]])
def test_a_partitioned_folder_is_read_as_pandas_reads_it(tmp_path, keys):
    rng = np.random.default_rng(0)
    levels = {"region": ["north", "São Paulo/SP"], "year": [2023, 2024], "y": ["no", "yes"]}
    table = pd.DataFrame({name: rng.choice(own, 60) for name, own in levels.items()})
    table.assign(x=rng.normal(size=60)).to_parquet(tmp_path / "a=b", partition_cols=keys)
    whole = pd.read_parquet(tmp_path / "a=b")
    for source in (tmp_path / "a=b", sorted(tmp_path.rglob("*.parquet"))):
        X = pickle.loads(pickle.dumps(Stream(source, exclude="y")))
        assert X.source.read(slice(0, 60)).to_dict("list") == whole.drop(columns="y").to_dict(
            "list"
        )
        assert list(X.read("y")) == list(whole["y"])


def test_parts_that_pandas_would_order_otherwise_are_warned_of(tmp_path):
    for part in (2, 10):
        pd.DataFrame({"x": [part]}).to_parquet(tmp_path / f"part.{part}.parquet")
    with pytest.warns(UserWarning, match="counting order"):
        assert list(Stream(tmp_path).read("x")) == [2, 10]
