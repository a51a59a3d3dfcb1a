import numpy as np
import pandas as pd
import pytest

from pyro_dropout._cli.files.series import for_forecast

MONTHS = pd.date_range("2020-01-01", periods=16, freq="MS")
VALUES = np.sin(np.arange(16.0))


def frame(dates=MONTHS, name="date"):
    return pd.DataFrame({name: dates, "gdp": VALUES})


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y",
     "%d-%b-%y", "%Y%m%d", "%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M", "%Y-%m", "%YM%m",
     "%Y%m", "%b-%y", "%m/%Y"],
)  # fmt: skip
def test_each_way_to_write_a_date(table, form):
    index = for_forecast(table(frame(MONTHS.strftime(form)))).index
    assert list(index if "%d" in form else index.to_timestamp()) == list(MONTHS)


@pytest.mark.parametrize(("freq", "form"), [("Q", "%YQ%q"), ("Q", "Q%q %Y"), ("Y", "%Y")])
def test_quarters_and_years_are_periods(table, freq, form):
    periods = pd.period_range("1990", periods=16, freq=freq)
    assert for_forecast(table(frame(periods.strftime(form), "period"))).index.equals(periods)


@pytest.mark.parametrize("form", ["%m/%d/%y", "%d-%b-%y"])
def test_two_digit_years_stay_in_one_run(table, form):
    years = pd.date_range("1959-12-31", periods=16, freq="YE")
    assert list(for_forecast(table(frame(years.strftime(form)))).index) == list(years)


def test_spreadsheet_day_numbers(table):
    read = table(frame((MONTHS - pd.Timestamp("1899-12-30")).days))
    assert list(for_forecast(read).index) == list(MONTHS)
    assert "43831 is 2020-01-01" in read.notices.texts()[0]


def test_a_change_of_the_clocks_keeps_hours_even(table):
    hours = pd.date_range("2024-03-30 20:00", periods=16, freq="h", tz="Europe/Paris")
    assert list(for_forecast(table(frame(hours))).index) == list(hours)


def test_day_or_month_first_is_never_guessed(table):
    year = frame(MONTHS.strftime("%d/%m/%Y"))[:12]
    with pytest.raises(ValueError, match=r"line 3: '01/02/2020'.*--date-format %d/%m/%Y"):
        for_forecast(table(year))
    assert list(for_forecast(table(year), date_format="%d/%m/%Y").index) == list(MONTHS[:12])


def test_newest_first_is_sorted_and_other_columns_are_left_out(table):
    read = table(frame().assign(country="FI", year=MONTHS.year)[::-1])
    assert for_forecast(read).to_dict("list") == {"gdp": list(VALUES)}
    assert "Left out 'country', 'year'" in read.notices.texts()[0]
    assert "Sorted" in read.notices.texts()[1]


def test_gaps_stay_in_place_and_series_can_be_chosen(table):
    read = table(frame().assign(late=[np.nan] * 3 + list(VALUES[3:])))
    assert list(for_forecast(read)["late"].dropna().index) == list(MONTHS[3:])
    assert list(for_forecast(read, series=["GDP"])) == ["gdp"]


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("date", "2020-02-30", "line 7: cannot read '2020-02-30'"),
        ("date", "2020-13-01", "line 7: cannot read"),
        ("date", "", "line 7: cannot read ''"),
        ("date", "2020-01-01", "line 7: '2020-01-01' in 'date' repeats line 2"),
        ("gdp", "soon", "line 7: 'soon'"),
    ],
)
def test_a_bad_cell_is_named(table, column, cell, message):
    data = frame().astype(str)
    data.loc[5, column] = cell
    with pytest.raises(ValueError, match=message):
        for_forecast(table(data))


@pytest.mark.parametrize(
    "legend",
    [["Transform:,5,2"], ["factors,1,0", "transform,5,2"], ["tcode,5,2", "Units:,USD,%"]],
)
def test_rows_of_codes_under_the_header_are_skipped(table, legend):
    months = pd.date_range("1959-01-01", periods=40, freq="MS")
    rows = [f"{day.month}/1/{day.year},{100 + i}.25,{i % 7}.5" for i, day in enumerate(months)]
    read = table("\n".join(["sasdate,RPI,UNRATE", *legend, *rows, ",,"]))
    found = for_forecast(read)
    assert list(found.index) == list(months) and found["RPI"].min() == 100.25
    for line in range(len(legend)):
        assert read.notices.texts()[line].startswith(f"Skipped line {line + 2}")


@pytest.mark.parametrize("first", ["unknown,101.5,3.5", "NA,5,2"])
def test_a_first_row_of_data_with_no_date_is_not_taken_for_codes(table, first):
    rows = [f"{day:%Y-%m-%d},{100 + i}.25,{i % 7}.5" for i, day in enumerate(MONTHS)]
    with pytest.raises(ValueError, match="line 2: cannot read"):
        for_forecast(table("\n".join(["date,a,b", first, *rows])))


@pytest.mark.parametrize("series", [(), ("a",)])
@pytest.mark.parametrize(
    "cells", [["<1", "0", "<1", "2"], ["< 1", "0", "\u22641", "2"], ["<=1", "0", "<= 1", "2"]]
)
def test_cells_below_a_limit_are_half_of_it(table, cells, series):
    months = pd.date_range("2020-01-01", periods=24, freq="MS")
    read = table(pd.DataFrame({"month": months, "a": cells * 6, "band": ["<5", "5+"] * 12}))
    assert for_forecast(read, series=series).to_dict("list") == {"a": [0.5, 0, 0.5, 2] * 6}
    assert "'a' as half of a limit" in " ".join(read.notices.texts())


@pytest.mark.parametrize("word", ["trace", ">9"])
def test_words_among_a_few_distinct_numbers_do_not_lose_the_series(table, word):
    months = pd.date_range("2020-01-01", periods=24, freq="MS")
    read = table(pd.DataFrame({"month": months, "a": [0, word, 1, 2] * 6, "b": 1.5}))
    with pytest.raises(ValueError, match=f"line 3: '{word}'"):
        for_forecast(read)


@pytest.mark.parametrize("limit", ["<LOD", ">9"])
def test_a_series_that_is_mostly_beyond_a_limit_is_not_lost(table, limit):
    months = pd.date_range("2020-01-01", periods=24, freq="MS")
    read = table(pd.DataFrame({"month": months, "a": [2, limit, limit] * 8, "b": 1.5}))
    with pytest.raises(ValueError, match=f"line 3: '{limit}'"):
        for_forecast(read)
