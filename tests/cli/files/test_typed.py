"""What a workbook or Parquet stores as a number or a date is never parsed."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from pyro_dropout._cli.files import for_forecast, numbers, options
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
