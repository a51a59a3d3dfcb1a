"""Dates in any type or spelling put the rows in order, and go on into the forecast."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pyro_dropout import DropoutVAR, load
from pyro_dropout._core.notices import Notices
from pyro_dropout._data.dates import on_the_clock
from pyro_dropout._series.reading import Columns, read_run

DAYS = pd.date_range("2024-03-20", periods=21)
TEXT = DAYS.strftime("%Y-%m-%d")
PARIS = DAYS.tz_localize("Europe/Paris")


def arrow(values, kind):
    return pd.arrays.ArrowExtensionArray(pa.array(values).cast(kind))


def read(table):
    names, notices = Columns.of(table, "series"), Notices()
    run = read_run(table, None, names, Columns([], False), notices)
    assert names.labels == ["a"]
    assert run.levels[:, 0].tolist() == list(range(len(table)))
    assert notices.texts() == ["The rows were sorted by date."]
    return run


def newest_first(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(a=np.arange(len(frame), dtype=float))[:-1][::-1]


SPELLINGS = {
    "arrow text": arrow(TEXT, pa.string()),
    "arrow long text": arrow(TEXT, pa.large_string()),
    "arrow dictionary": pd.arrays.ArrowExtensionArray(pa.array(list(TEXT)).dictionary_encode()),
    "arrow dates": arrow(DAYS.date, pa.date32()),
    "arrow stamps": arrow(DAYS, pa.timestamp("s")),
    "arrow zoned": arrow(PARIS, pa.timestamp("s", "Europe/Paris")),
    "string": TEXT.astype("string"),
    "category of text": pd.Categorical(TEXT),
    "category of dates": pd.Categorical(DAYS),
    "category of periods": pd.Categorical(DAYS.to_period()),
    "periods as objects": DAYS.to_period().astype(object),
    "intervals": pd.IntervalIndex.from_arrays(DAYS, DAYS + pd.Timedelta(days=1), "left"),
    "digits": DAYS.strftime("%Y%m%d"),
    "nullable digits": DAYS.strftime("%Y%m%d").astype(int).astype("Int64"),
    "day numbers": (DAYS - pd.Timestamp("1899-12-30")).days,
    "two offsets": PARIS.astype(str),
    "two offsets, as objects": [pd.Timestamp(text) for text in PARIS.astype(str)],
}


@pytest.mark.parametrize("as_index", [False, True])
@pytest.mark.parametrize("name", SPELLINGS)
def test_days(name, as_index):
    frame = newest_first(date=SPELLINGS[name])
    run = read(frame.set_index("date") if as_index else frame)
    assert list(on_the_clock(run.calendar.after(1))) == [DAYS[-1]]


@pytest.mark.parametrize("dates", [list(TEXT), DAYS, PARIS, DAYS.date])
def test_polars(dates):
    run = read(pl.from_pandas(newest_first(when=dates)))
    assert list(on_the_clock(run.calendar.after(1))) == [DAYS[-1]]


@pytest.mark.parametrize("kind", ["Int64", "int32[pyarrow]", "category", str])
def test_years(kind):
    frame = newest_first(year=pd.Series(range(1990, 2011)).astype(kind))
    assert list(read(frame).calendar.after(1)) == [2010]
    assert list(read(frame.set_index("year")).calendar.after(1)) == [2010]


def test_months_in_digits_go_on_past_december_and_a_count_of_months_is_a_count():
    months = pd.period_range("2022-05", "2024-01", freq="M")
    run = read(newest_first(month=months.strftime("%Y%m").astype(int)))
    assert list(run.calendar.after(1)) == [months[-1]]
    assert list(read(newest_first(month=range(24_000, 24_021))).calendar.after(1)) == [24_020]


def test_years_before_1677():
    run = read(newest_first(date=[f"{year}-01-01" for year in range(1600, 1621)]))
    assert run.calendar.after(1).year.tolist() == [1620]


@pytest.mark.parametrize("clock", [lambda hours: hours.time, lambda hours: hours.strftime("%H:%M")])
def test_a_column_of_days_and_one_of_times(clock):
    hours = pd.date_range("2024-01-01", periods=50, freq="h")
    run = read(newest_first(day=hours.date, hour=clock(hours)))
    assert list(run.calendar.after(1)) == [hours[-1]]


@pytest.mark.parametrize(
    ("zone", "last", "following"),
    [
        ("Europe/Paris", "2024-03-30", ["2024-03-31 00:00", "2024-04-01 00:00"]),
        ("Europe/Paris", "2024-10-26 02:30", ["2024-10-27 02:30", "2024-10-28 02:30"]),
        ("America/Sao_Paulo", "2018-11-03", ["2018-11-04 01:00", "2018-11-05 00:00"]),
    ],
)
def test_local_days_stay_days_in_the_forecast(zone, last, following):
    days = pd.date_range(end=last, periods=20, tz=zone)
    run = read(pd.DataFrame({"a": np.arange(20.0)}, days)[::-1])
    assert list(run.calendar.after(2).strftime("%Y-%m-%d %H:%M")) == following


@pytest.mark.parametrize("end", ["2018-11-04", "2018-11-10"])
def test_a_day_with_no_midnight_is_a_day(end):
    days = pd.date_range(end=end, periods=20)
    local = days.tz_localize("America/Sao_Paulo", nonexistent="shift_forward")
    run = read(pd.DataFrame({"a": np.arange(20.0)}, local)[::-1])
    assert list(run.calendar.after(1).date) == [(days[-1] + pd.Timedelta(days=1)).date()]


@pytest.mark.parametrize("zone", ["Europe/Paris", "Europe/London"])
@pytest.mark.parametrize("freq", ["D", "W", "MS"])
def test_local_days_that_were_converted_to_utc_go_on(zone, freq):
    days = pd.date_range(end="2024-05-10", periods=60, freq=freq, tz=zone).tz_convert("UTC")
    assert list(read(newest_first(date=days)).calendar.after(1)) == [days[-1]]


def test_hours_with_two_offsets_stay_hours():
    hours = pd.date_range("2024-10-26 20:00", periods=21, freq="h", tz="Europe/Paris")
    assert list(read(newest_first(date=hours.astype(str))).calendar.after(1)) == [hours[-1]]


def test_a_whole_fit_with_inputs_across_a_change_of_the_clocks(tmp_path):
    days = pd.date_range(end="2024-04-02", periods=200, tz="Europe/Paris")
    values = np.random.default_rng(0).normal(size=(200, 3))
    values[1:, 1] += 0.9 * values[:-1, 0]
    plain = pd.DataFrame(values, days.tz_localize(None), ["cause", "effect", "offer"])
    boxed = plain.assign(date=days.astype(str))[::-1].convert_dtypes(dtype_backend="pyarrow")
    boxed = boxed.set_index("date")
    right = DropoutVAR(1).fit(plain.iloc[:-4, :2], plain[["offer"]])
    DropoutVAR(1).fit(boxed.iloc[4:, :2], boxed[["offer"]]).save(tmp_path / "m.pdo")
    got = load(tmp_path / "m.pdo")
    assert got.edges()[["source", "target"]].values.tolist() == [["cause", "effect"]]
    ahead = got.forecast(4, exog_future=boxed[["offer"]]).mean
    assert_allclose(ahead, right.forecast(4, exog_future=plain[["offer"]]).mean)
    assert list(ahead.index.date) == list(days[-4:].date)


@pytest.mark.parametrize("labels", [pd.period_range("2020", periods=2), pd.interval_range(0, 2)])
def test_series_named_by_periods_or_intervals_are_saved(labels, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=labels)
    DropoutVAR(1, transform={labels[0]: "diff"}).fit(frame).save(tmp_path / "m.pdo")
    assert list(load(tmp_path / "m.pdo").forecast(1).mean.columns) == list(labels)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("transform", [None, "diff"])
def test_the_argument_transform_is_not_taken_for_a_method(transform, routing):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(StandardScaler(), DropoutVAR(1, transform=transform))
        pipeline = clone(pipeline.set_output(transform="pandas")).fit(frame)
        assert pipeline[-1].transform == transform and "DropoutVAR" in pipeline._repr_html_()
    assert list(pipeline[-1].forecast(1).mean.columns) == ["a", "b"]
