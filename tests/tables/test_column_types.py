"""However a column's values are boxed, the fit sees what it sees of plain types."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_equal

from pyro_dropout import GLM, DropoutClassifier, DropoutRegressor, Stream, compare, fit, load
from pyro_dropout._encoding.columns import Columns, as_table
from pyro_dropout.guides import FORGuide

N = 60
RNG = np.random.default_rng(0)
CODES = RNG.integers(3, size=N)
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(900, size=N), "D")
PLAIN = pd.DataFrame(
    {
        "float": RNG.integers(400, size=N) / 4,
        "int": RNG.integers(100, size=N).astype(float),
        "bool": (CODES == 1).astype(float),
        "text": pd.Series(np.array(["a", "b", "c"])[CODES], dtype=object),
        "coded": pd.Categorical(CODES),
        "date": DAYS,
        "zoned": DAYS.tz_localize("Europe/Paris"),
        "span": DAYS - DAYS[0],
    }
).mask(np.broadcast_to(np.arange(N)[:, None] == 3, (N, 8)))
Y = 3.0 * (CODES == 1) + RNG.normal(size=N)


def arrow(kind):
    def convert(column):
        return pd.arrays.ArrowExtensionArray(pa.array(column, from_pandas=True).cast(kind))

    return convert


BOXES = [
    *(("float", kind) for kind in ("Float64", "Float32", "float64[pyarrow]", "Sparse[float]")),
    *(("int", kind) for kind in ("Int64", "UInt8", "int16[pyarrow]", object)),
    *(("bool", kind) for kind in ("boolean", arrow(pa.bool_()))),
    *(("text", kind) for kind in ("string[python]", "string[pyarrow]", "category", "Sparse[O]")),
    *(("text", arrow(kind)) for kind in (pa.string(), pa.large_string())),
    *(("date", arrow(kind)) for kind in (pa.date32(), pa.date64(), pa.timestamp("s"))),
    ("float", arrow(pa.decimal128(9, 2))),
    ("float", lambda column: [Decimal(value) if value == value else None for value in column]),
    ("text", lambda column: arrow(pa.dictionary(pa.int8(), pa.string()))(pd.Categorical(column))),
    ("coded", arrow(pa.dictionary(pa.int8(), pa.int64()))),
    ("date", "datetime64[s]"),
    ("date", lambda column: column.dt.to_period("D")),
    ("date", lambda column: column.dt.date),
    ("zoned", arrow(pa.timestamp("us", "Europe/Paris"))),
    ("span", arrow(pa.duration("s"))),
]


def seen(X):
    """The names of the terms, and a number for each cell, whichever level is the baseline."""
    columns, numbers = Columns.learn(as_table(X), np.ones(len(X)))
    for j, levels in columns.categories.items():
        ranks = np.append(np.argsort(np.argsort(levels)), np.nan)
        numbers[:, j] = ranks[np.nan_to_num(numbers[:, j], nan=-1).astype(int)]
        levels.sort()
    return columns.term_names(), numbers


@pytest.mark.parametrize(("name", "box"), BOXES)
def test_pandas_types(name, box):
    plain = PLAIN[[name]].set_axis(np.arange(N) // 2)
    values = box(plain[name]) if callable(box) and box is not object else plain[name].astype(box)
    boxed = plain.assign(**{name: values})
    assert_equal(seen(boxed), seen(plain))


def test_arrow_and_polars_tables():
    plain = PLAIN.drop(columns="coded")
    polars = pl.from_pandas(plain)
    cast = {"int": pl.Int32, "bool": pl.Boolean, "date": pl.Date, "float": pl.Decimal(9, 2)}
    for table in (
        pa.Table.from_pandas(plain),
        plain.convert_dtypes(dtype_backend="pyarrow"),
        polars,
        polars.cast(cast),
        polars.cast({"int": pl.Int128}),
        polars.cast({"text": pl.Categorical}),
        polars.cast({"text": pl.Enum(["a", "b", "c"])}),
    ):
        assert_equal(seen(table), seen(plain))


def test_dates_before_1677_count_in_days():
    days = np.datetime64("1500-01-01") + np.arange(N)
    for column in (days.astype("M8[s]"), days.tolist(), pd.period_range("1500-01-01", periods=N)):
        assert_equal(seen(pd.DataFrame({"day": column})), (["day"], days.astype(float)[:, None]))


@pytest.mark.parametrize("estimator", [DropoutClassifier, DropoutRegressor])
def test_targets_weights_and_groups_are_unboxed_too(estimator):
    y = pd.Series(Y if estimator is DropoutRegressor else np.where(Y > 1, "hi", "lo"), name="y")
    X, weight = PLAIN[["float", "text"]], pd.Series(1 + CODES)
    groups = pd.Series(list("uvwxyz" * 10))

    def answers(X, y, weight, groups):
        model = estimator(guide="for").fit(X, y, sample_weight=weight)
        elpd = compare({"m": estimator(guide="for")}, X, y, cv=2, groups=groups).elpd.iloc[0]
        return [*model.log_density(X, y), model.score(X, y), elpd]

    right = answers(X, y, weight, groups)
    for box in (pl.from_pandas, lambda data: data.convert_dtypes(dtype_backend="pyarrow")):
        assert_allclose(answers(*map(box, (X, y, weight, groups))), right)


def test_the_pyro_models_take_them_too():
    X, y = PLAIN[["float", "int"]].fillna(0) / 30, pd.Series(Y)

    def predictions(X, y):
        model = GLM(2, "normal")
        return fit(model, FORGuide(model), X, y).predict(X)

    for box in (pl.from_pandas, lambda data: data.convert_dtypes(dtype_backend="pyarrow")):
        assert_allclose(predictions(box(X), box(y)), predictions(X, y), rtol=1e-5)


WITHOUT_ARROW = """
import datetime, sys
sys.modules["pyarrow"] = None
import numpy as np, polars as pl
from pyro_dropout import DropoutClassifier, DropoutVAR
a, b = np.random.default_rng(0).normal(size=(2, 80))
days = [datetime.date(2020, 1, 1) + datetime.timedelta(i) for i in range(80)]
X = pl.DataFrame({"day": days, "a": a, "town": pl.Series(["u", None] * 40, dtype=pl.Categorical)})
print(DropoutClassifier(guide="for").fit(X, pl.Series(np.where(a > b / 3, "x", "y"))).select())
series = X.drop("town").with_columns(b=np.roll(a, 1) + b / 3).reverse()
print(DropoutVAR(1).fit(series).edges()[["source", "target"]].values.tolist())
"""


def test_polars_needs_no_pyarrow(pytestconfig):
    command = [sys.executable, "-c", WITHOUT_ARROW]
    done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert done.stdout.splitlines() == ["['a']", "[['a', 'b']]"], done.stderr


RECORDED = PLAIN.assign(
    ordered=pd.Categorical(CODES * 10, [20, 0, 10, 30], ordered=True),
    halves=pd.Categorical(CODES / 2),
    bins=pd.cut(PLAIN["float"], [-1, 30, 60, 100]).astype("interval[float64]"),
    month=DAYS.to_period("M"),
    day=DAYS.date,
    nullable=PLAIN["int"].astype("Int64"),
    flag=PLAIN["bool"].astype("boolean"),
    digits=CODES.astype(str),
)


@pytest.mark.parametrize("name", RECORDED)
def test_a_stream_gives_the_fit_of_the_frame_that_was_saved(name, tmp_path):
    frame = RECORDED[[name]].assign(x=Y[::-1]).set_axis(pd.Index(np.arange(N) ** 2, name="key"))
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=7)
    stream = Stream(tmp_path / "rows.parquet")
    right, got = (DropoutRegressor(guide="for").fit(X, Y) for X in (frame, stream))
    # Parquet keeps no order for a category of numbers, so the baselines may differ.
    levels = [{name: set(own) for name, own in m.columns_.levels.items()} for m in (got, right)]
    assert levels[0] == levels[1] and len(got.term_names_) == len(right.term_names_)
    assert_allclose(got.predict(stream), right.predict(frame), atol=1e-3)
    assert_allclose(got.predict(frame), right.predict(frame), atol=1e-3)


LABELS = [
    pd.period_range("2020", periods=3, freq="Q-MAR"),
    pd.interval_range(0.0, 1.5, 3),
    pd.interval_range(pd.Timestamp("2020-01-01"), periods=3, closed="left"),
    pd.timedelta_range("1h", periods=3),
    pd.date_range("2020", periods=3, tz="Europe/Paris"),
    pd.MultiIndex.from_product([["a"], pd.period_range("2020", periods=3, freq="M")]),
]


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: str(labels[0]))
def test_labels_of_any_type_are_saved(labels, tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(N, 3)), columns=labels)
    X.isetitem(2, pd.Categorical(labels.to_flat_index()[CODES]))
    model = DropoutRegressor(guide="for", always_keep=[labels[0]]).fit(X, Y)
    model.save(tmp_path / "m.pdo")
    loaded = load(tmp_path / "m.pdo")
    assert loaded.select() == model.select() and labels[2] in model.select()
    assert_allclose(loaded.predict(X.iloc[:, ::-1]), model.predict(X))


@pytest.mark.parametrize("labels", LABELS[:3], ids=lambda labels: str(labels[0]))
def test_classes_of_any_type_are_saved(labels, tmp_path):
    X, y = (CODES + Y / 100)[:, None], pd.Series(labels[CODES])
    DropoutClassifier(guide="for").fit(X, y).save(tmp_path / "m.pdo")
    loaded = load(tmp_path / "m.pdo")
    assert list(map(str, loaded.predict(X))) == list(map(str, y))
    assert loaded.score(X, y) == 1
