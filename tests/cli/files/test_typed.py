"""What a workbook or Parquet stores as a number or a date is never parsed."""

import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from pyro_dropout._cli.files import numbers, options
from pyro_dropout._cli.files.examples import for_fit, for_predict
from pyro_dropout._cli.files.series import for_forecast
from pyro_dropout._data import date_text


def excel(frame):
    out = io.BytesIO()
    frame.to_excel(out, index=False)
    return out.getvalue()


KINDS = pytest.mark.parametrize("save", [excel, pd.DataFrame.to_parquet])


@KINDS
def test_numbers_ignore_the_decimal_mark_and_obey_missing(table, save):
    frame = pd.DataFrame({"a": [1.234, -999, 2.5], "b": [1, 2, -999]})
    read = table(save(frame), decimal=",", missing=("-999",))
    np.testing.assert_array_equal(read.numbers("a"), [1.234, np.nan, 2.5])
    np.testing.assert_array_equal(read.numbers("b"), [1, 2, np.nan])
    assert not read.thousands_points


@KINDS
def test_no_value_comes_from_its_text(table, save, monkeypatch):
    days = pd.date_range("2024-01-01", periods=3)
    read = table(save(pd.DataFrame({"when": days, "a": [0.25, None, 7], "b": [4, 9, 2]})))
    monkeypatch.setattr(numbers, "write_number", lambda value: "0")
    monkeypatch.setattr(date_text, "readings", None)
    frame = for_forecast(read)
    assert list(frame.index) == list(days)
    np.testing.assert_array_equal(frame, [[0.25, 4], [np.nan, 9], [7, 2]])


def test_text_among_a_sheets_numbers_is_read_or_named(table):
    cells = {"a": [1.234, "2,5", "NA", 0.5], "b": [1, 2, "many", 3], "c": [0.1, 0.2, 0.3, "4%"]}
    read = table(excel(pd.DataFrame(cells)))
    np.testing.assert_array_equal(read.numbers("a"), [1.234, 2.5, np.nan, 0.5])
    with pytest.raises(ValueError, match="row 4: 'many'"):
        read.numbers("b")
    with pytest.raises(ValueError, match="row 5: '4%'"):
        read.numbers("c")


def test_a_long_id_keeps_its_digits_beside_a_gap(table):
    frame = pd.DataFrame({"id": pd.array([2**62 + 1, None], dtype="Int64")})
    assert table(frame.to_parquet()).cells("id") == [str(2**62 + 1), ""]


def test_parquet_keeps_its_time_zone(table):
    days = pd.date_range("2024-03-29", periods=5, tz="Europe/Paris")
    frame = for_forecast(table(pd.DataFrame({"date": days, "a": 0.5}).to_parquet()))
    assert frame.index.equals(days)


def test_a_small_sheet_with_far_cells_is_refused_before_it_is_filled(table, monkeypatch):
    monkeypatch.setattr(options, "MAX_CELLS", 10**5)
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["a", "b"])
    for row in range(2, 500):
        book.active.cell(row, 1, row)
        book.active.cell(row, 16_000, 1)
    book.save(out)
    with pytest.raises(ValueError, match="limit of 100,000 cells"):
        table(out.getvalue())


def with_formulas(cell=lambda line: f"=A{line}/2"):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["a", "half", "empty", "y"])
    for line in range(2, 32):
        book.active.append([line**2 % 17, cell(line), None, line**3 % 23 / 4])
    book.save(out)
    return out.getvalue()


def test_formulas_that_were_never_calculated_are_named(table):
    read = table(with_formulas())
    assert list(for_fit(read, "y").X) == ["a"] and list(for_forecast(read)) == ["a", "y"]
    said = " ".join(read.notices.texts())
    assert "'half': it holds formulas that were never calculated" in said
    assert "'half': formulas" in said and "'empty': it is empty" in said
    for use in (lambda: for_fit(read, "half"), lambda: for_predict(read, ["half"], {})):
        with pytest.raises(ValueError, match="'half' holds formulas that were never calculated"):
            use()


def test_a_few_such_formulas_are_missing_and_counted(table):
    read = table(with_formulas(lambda line: "=1+1" if line in (5, 9) else line / 2))
    assert np.isnan(read.numbers("half")).nonzero()[0].tolist() == [3, 7]
    assert "2 cells of 'half' as missing, the first on row 5: formulas" in read.notices.texts()[0]


def with_main_part(data, part):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out := io.BytesIO(), "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b"workbook.xml", part.encode())
            new.writestr(name.replace("workbook.xml", part), content)
    return out.getvalue()


@pytest.mark.parametrize("part", ["workbook.xml", "workbook2.xml"])
@pytest.mark.parametrize(("result", "named"), [(lambda i: 0, True), (lambda i: i % 3, False)])
def test_a_writers_placeholder_of_zero_is_no_result(table, result, named, part):
    with xlsxwriter.Workbook(out := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "rest"])
        for i in range(1, 20):
            sheet.write(i, 0, i)
            sheet.write_formula(i, 1, f"=MOD(A{i + 1},3)", value=result(i))
    read = table(with_main_part(out.getvalue(), part))
    assert ("rest" in read.uncalculated) == named
    assert named or read.numbers("rest").tolist() == list(map(result, range(1, 20)))


def test_the_types_that_pandas_records_in_parquet(table):
    codes = np.arange(40) ** 2 % 7
    frame = pd.DataFrame(
        {
            "shop": pd.Categorical(codes),
            "size": pd.Categorical(codes / 2),
            "digits": codes.astype(str),
            "region": np.where(codes > 1, "NA", "EU"),
            "band": pd.IntervalIndex.from_arrays(codes, codes + 1),
            "count": pd.array(codes, "Int64"),
            "month": pd.period_range("2020-01", periods=40, freq="M"),
            "y": np.sin(np.arange(40)),
        },
        pd.Index(np.arange(40) ** 3 / 7, name="weight"),
    )
    read = table(frame.to_parquet())
    X = for_fit(read, "y").X
    assert X.nunique().to_dict() == dict.fromkeys(frame.columns[:6], 4) | {"region": 2, "month": 40}
    assert list(X.select_dtypes("number")) == ["count"]


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2020-01", periods=9, freq="M"),
        pd.period_range("2020-01", periods=9, freq="Q-MAR", name="when"),
        pd.period_range("2020-01", periods=9, freq="W"),
        pd.date_range("2020-01-01", periods=9),
    ],
)
def test_a_saved_frames_index_gives_the_dates(table, index):
    frame = pd.DataFrame({"a": np.sin(np.arange(9))}, index)
    assert for_forecast(table(frame[::-1].to_parquet())).index.equals(index)


@pytest.mark.parametrize("columns", [["a"], pd.CategoricalIndex(["a"])], ids=["plain", "pivoted"])
def test_an_index_of_years_is_noted_and_not_stored(table, columns):
    frame = pd.DataFrame(np.sin(np.arange(9)), pd.RangeIndex(2008, 1999, -1, name="year"), columns)
    assert for_forecast(table(frame.to_parquet())).index.year.tolist() == list(range(2000, 2009))
