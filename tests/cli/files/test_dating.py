"""Dates in several columns, in digits, long ago and across a change of the clocks."""

import numpy as np
import pandas as pd
import pytest

from pyro_dropout._cli.files.examples import for_fit
from pyro_dropout._cli.files.series import for_forecast
from pyro_dropout._data.dates import on_the_clock
from tests.cli.files.test_typed import excel

HOURS = pd.date_range("2020-03-13", periods=60, freq="h")
DAYS = pd.date_range("2023-12-10", periods=60)
MONTHS = pd.date_range("2019-01-01", periods=60, freq="MS")
QUARTERS = pd.date_range("2000-01-01", periods=60, freq="QS")
WEEKS = pd.date_range("2020-06-01", periods=60, freq="W-MON")
ORIGIN = pd.Timestamp("1899-12-30")


@pytest.fixture
def dates(table):
    """The dates that are read from these columns, which are saved newest first."""

    def read(columns, save=lambda frame: frame, **options):
        frame = pd.DataFrame(columns)
        frame["a"] = values = np.sin(np.arange(len(frame))).round(3) + 0.0005
        found = for_forecast(table(save(frame[::-1])), **options)
        assert list(found) == ["a"] and found["a"].tolist() == pytest.approx(values)
        return found.index

    return read


def written(moments, **forms):
    return {name: moments.strftime(form) for name, form in forms.items()}


@pytest.mark.parametrize(
    ("moments", "forms"),
    [
        (HOURS, {"Date": "%d/%m/%Y", "Time": "%H:%M:%S"}),
        (HOURS, {"Date": "%d/%m/%Y", "Time": "%H.%M.%S"}),
        (HOURS, {"Time": "%I:%M %p", "Date": "%m/%d/%Y"}),
        (HOURS, {"Datum": "%d.%m.%Y", "Uhrzeit": "%H:%M"}),
        (HOURS, {"date": "%Y%m%d", "time": "%H%M"}),
        (HOURS, {"dteday": "%Y-%m-%d", "hr": "%H"}),
        (HOURS, {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H"}),
        (HOURS, {"date": "%Y%m%d%H"}),
        (HOURS, {"MESS_DATUM": "%Y%m%d%H%M"}),
        (DAYS, {"Year": "%Y", "Month": "%B", "Day": "%d"}),
        (DAYS, {"date": "%Y%j"}),
        (DAYS, {"when": "%Y%m%d"}),
        (MONTHS, {"Year": "%Y", "Month": "%b"}),
        (MONTHS, {"Year": "%Y", "Period": "M%m"}),
        (MONTHS, {"yyyymm": "%Y%m"}),
        (MONTHS, {"Date": "%Y.%m"}),
        (MONTHS, {"Date": "%Y:%m"}),
        (WEEKS, {"week": "%G%V"}),
        (WEEKS, {"year": "%G", "week": "%V"}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_spellings(dates, moments, forms):
    assert list(on_the_clock(dates(written(moments, **forms)))) == list(moments)


@pytest.mark.parametrize(
    "forms",
    [{"quarter": "%Y%q"}, {"yyyyq": "%Y%q"}, {"date": "%Y.%q"}, {"date": "%Y0%q"},
     {"year": "%Y", "quarter": "Q%q"}],
    ids=str,
)  # fmt: skip
def test_quarters_in_digits(dates, forms):
    assert dates(written(QUARTERS.to_period(), **forms)).equals(QUARTERS.to_period())


@pytest.mark.parametrize("save", [excel, pd.DataFrame.to_parquet])
def test_typed_days_and_times(dates, save):
    assert list(dates({"Date": HOURS.date, "Time": HOURS.time}, save)) == list(HOURS)


def test_hours_that_end_at_24(dates):
    columns = {"Date": HOURS.date, "Hour": HOURS.hour + 1}
    assert list(dates(columns)) == list(HOURS + pd.Timedelta(hours=1))


def test_columns_with_other_names_can_be_named(dates):
    columns = written(HOURS, d="%Y-%m-%d", h="%H")
    with pytest.raises(ValueError, match="--date Day,Hour"):
        dates(columns)
    assert list(dates(columns, date="d,h")) == list(HOURS)
    columns = written(DAYS, y="%Y", m="%m", d="%d")
    assert list(dates(columns, date="y,m,d", date_format="%Y %m %d")) == list(DAYS)


def test_counts_of_days_and_seconds(dates, table):
    days, seconds = (HOURS - ORIGIN) / pd.Timedelta(days=1), HOURS.as_unit("s").asi8
    assert list(dates({"observation_date": days})) == list(HOURS)
    assert list(dates({"t": days}, date_format="spreadsheet")) == list(HOURS)
    assert list(dates({"timestamp": seconds}, date_format="unix")) == list(HOURS)
    assert list(dates({"t": seconds * 1000}, date_format="unix-ms")) == list(HOURS)
    for name, column, option in [
        ("time", days, "spreadsheet"),
        ("when", (DAYS - ORIGIN).days, "spreadsheet"),
        ("timestamp", seconds, "unix"),
        ("ts", seconds * 1000, "unix-ms"),
    ]:
        read = table(pd.DataFrame({name: column, "a": np.sin(np.arange(60))}))
        for_forecast(read)
        assert f"--date-format {option}" in " ".join(read.notices.texts())


def test_day_numbers_among_a_fits_inputs(table):
    days, y = 45_000 + np.arange(40) ** 2 % 301, np.sin(np.arange(40))
    read = table(pd.DataFrame({"start_date": days, "joined": days, "y": y}))
    X = for_fit(read, "y").X
    assert X["start_date"][0] == pd.Timestamp("2023-03-15") and X["joined"][0] == 45_000
    said = " ".join(read.notices.texts())
    assert "Read 'start_date' as dates" in said
    assert "45000 is 2023-03-15), write them as dates" in said


@pytest.mark.parametrize("form", ["{}", "{}-01", "{}-01-01", "01.01.{}", "1 Jan {}", "{}0101"])
@pytest.mark.parametrize("first", [1500, 1660])
def test_years_before_1677(dates, form, first):
    years = list(range(first, first + 40))
    assert dates({"date": list(map(form.format, years))}).year.tolist() == years


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S%z", "%d/%m/%Y %H:%M %z", "%Y-%m-%d %H:%M %Z"])
@pytest.mark.parametrize("freq", ["D", "B", "W", "MS"])
def test_local_days_with_two_offsets_stay_days(dates, form, freq):
    days = pd.date_range(end="2024-04-20", periods=40, freq=freq)
    assert list(dates(written(days.tz_localize("Europe/Paris"), date=form))) == list(days)


def test_an_hour_that_the_clocks_repeat_is_named(dates):
    hours = pd.date_range("2024-10-26", periods=60, freq="h", tz="Europe/Paris")
    with pytest.raises(ValueError, match=r"2024-10-27 02:00.*clocks went back"):
        dates(written(hours, date="%Y-%m-%d %H:%M"))
    assert list(dates(written(hours, date="%Y-%m-%d %H:%M%z"))) == list(hours)


@pytest.mark.parametrize(
    ("column", "following"),
    [
        (pd.date_range(end="2024-04-20", periods=60, tz="Europe/Paris"), "2024-04-21"),
        ([f"{year}-01-01" for year in range(1560, 1620)], "1620-01-01"),
        ([f"{year}-{month:02}" for year in range(1659, 1664) for month in range(1, 13)], "1664-01"),
        (QUARTERS.to_period().strftime("%Y%q"), "2015Q1"),
    ],
)
def test_the_forecast_has_the_next_date(run, no_pictures, column, following):
    frame = pd.DataFrame({"date": column, "a": np.random.default_rng(0).normal(size=60)})
    frame.to_csv("s.csv", index=False)
    rows = run.table("forecast", "s.csv", "--lags=1", "--steps=1", "--report=r.html")
    assert rows["date"].tolist() == [following]


@pytest.mark.parametrize("part", ["quarter", "month"])
def test_parts_may_be_written_as_floats(part, dates):
    moments = QUARTERS if part == "quarter" else MONTHS
    found = dates({"year": 1.0 * moments.year, part: 1.0 * getattr(moments, part)})
    assert on_the_clock(found).tolist() == moments.tolist()
