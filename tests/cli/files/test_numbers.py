import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyro_dropout._cli.files.numbers import parse_number, write_number


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_float_reads_back_in_each_convention(x):
    grouped = f"{x:,}"
    assert parse_number(grouped, ".") == (x, "")
    assert parse_number(grouped.translate(str.maketrans(".,", ",.")), ",") == (x, "")
    assert parse_number(write_number(x), ".") == (x, "")


@pytest.mark.parametrize(
    ("cell", "value"),
    [("12-", -12), ("(1,200.5)", -1200.5), ("-$3", -3), ("4 €", 4), ("1'234.5", 1234.5),
     ("12,34,567", 1234567), ("\uff11\uff12", 12), ("50 %", 0.5), (".5", 0.5)],
)  # fmt: skip
def test_spellings(cell, value):
    assert parse_number(cell, ".")[0] == value


@pytest.mark.parametrize("cell", ["1_000", "10²", "1,23", "1.2.3", "(3", "-3-", "1-2", "e5", "$"])
def test_look_alikes_are_not_numbers(cell):
    assert parse_number(cell, ".") is None


@pytest.mark.parametrize("content", ['a,b\n"1,234",1\n"2,500",2\n', "a;b\n1.234;1\n2.500;2\n"])
def test_a_mark_that_could_be_either_is_refused_until_named(table, content):
    with pytest.raises(ValueError, match=r"line 2: '1.234' in 'a'.*--decimal"):
        table(content).numbers("a")
    firsts = {table(content, decimal=mark).numbers("a")[0] for mark in ".,"}
    assert firsts == {1.234, 1234}


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("a,b\n1.234,1\n2.500,2\n", 1.234),
        ("a;b\n1.234;0,5\n2.500;2\n", 1234),
        ("a;b\n1,234;0,5\n2,500;2\n", 1.234),
        ("a;b\n1,234;0.5\n2,500;2\n", 1234),
        ("a;b\n1,234;1\n0,500;2\n", 1.234),
    ],
)
def test_the_rest_of_the_file_settles_a_mark(table, content, first):
    assert table(content).numbers("a")[0] == first


def test_one_mistyped_comma_is_a_stray_and_rescales_nothing(table):
    with pytest.raises(ValueError, match="line 4: '2,5'"):
        table(pd.DataFrame({"a": ["1.234", "2.345", "2,5", "3.456"], "b": 1})).numbers("a")


@pytest.mark.parametrize("marker", ["", "NA", "n/a", "?", "NaN", "null", "-", "#DIV/0!", "-999"])
def test_missing_markers(table, marker):
    values = table(f"a,b\n1.5,1\n{marker},2\n3,3\n", missing=("-999",)).numbers("a")
    np.testing.assert_array_equal(values, [1.5, np.nan, 3])


@pytest.mark.parametrize("cells", [["5%", "6%", "7"], ["$5", "$6", "€7"], ["5", "6", "-inf"]])
def test_mixed_units_and_infinity_are_named(table, cells):
    with pytest.raises(ValueError, match=r"line 4: .*'a'"):
        table(pd.DataFrame({"a": cells, "b": 1})).numbers("a")
