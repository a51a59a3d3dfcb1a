from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pyro_dropout._core import archive
from pyro_dropout._core.notices import Notices
from pyro_dropout._data.dates import Calendar, with_dates
from pyro_dropout._data.spacing import arrange
from pyro_dropout._series.reading import Columns, read_run
from pyro_dropout._series.transforms import FORMS, Transforms

FREQUENCIES = ["YS", "YE", "QS", "QE", "QS-FEB", "MS", "ME", "W", "2W-WED", "D", "B", "h", "15min"]
CALENDARS = [
    *(pd.date_range("2019-03-20", periods=24, freq=freq) for freq in FREQUENCIES),
    *(
        pd.date_range("2019-03-30", periods=24, freq=f, tz="Europe/Berlin")
        for f in ("D", "2h", "MS")
    ),
    *(pd.period_range("2019-03", periods=24, freq=freq) for freq in ("Y", "Q", "Q-MAR", "M", "W")),
    pd.period_range("2019-03", periods=72, freq="M")[::3],
    pd.Index(range(1900, 2020, 5), name="year"),
]


@pytest.mark.parametrize("whole", CALENDARS, ids=lambda index: f"{index[1]}")
def test_shuffled_dates_with_a_gap_are_placed_and_continued(whole, tmp_path):
    rows, notices = np.random.default_rng(0).permutation(np.delete(np.arange(20), 7)), Notices()
    places, index, calendar = arrange(whole[rows], notices)
    assert places.tolist() == rows.tolist() and list(index) == list(whole[:20])
    assert whole[[7]].astype(str)[0] in notices.texts()[1]
    archive.write(tmp_path / "calendar", "test", asdict(calendar))
    calendar = Calendar(**archive.read(tmp_path / "calendar")[1])
    assert list(calendar.after(4)) == list(whole[20:])
    assert list(calendar.until(20)) == list(index)


@pytest.mark.parametrize(
    ("name", "column", "following"),
    [
        ("when", ["1999Q3", "1999-Q4", "2000 q1"], "2000Q2"),
        ("when", ["1999-11", "1999-12", "2000-01"], "2000-02-01"),
        ("when", ["1999-11-15", "1999-12-15", "2000-01-15"], "2000-02"),
        ("when", pd.date_range("2000-01-30", periods=3).date, "2000-02-02"),
        ("Year", [1999, 1998, 2000], "2001"),
    ],
)
def test_a_column_of_dates_becomes_the_index(name, column, following):
    frame = with_dates(pd.DataFrame({"value": [1.0, 2.0, 3.0], name: column}))
    assert list(frame.columns) == ["value"]
    assert arrange(frame.index, Notices())[2].after(1).astype(str)[0] == following


def test_a_measurement_called_time_stays_a_series():
    assert list(with_dates(pd.DataFrame({"time": [3.2, 1.5, 4.8]})).columns) == ["time"]


def test_unnamed_numbers_never_reorder_the_rows():
    assert arrange(pd.RangeIndex(5)[::-1], Notices())[0].tolist() == [0, 1, 2, 3, 4]


def test_uneven_dates_are_sorted_numbered_and_noted():
    notices = Notices()
    dates = pd.to_datetime(["2020-03-09", "2020-01-01", "2020-01-04", "2020-01-30"])
    places, _, calendar = arrange(dates, notices)
    assert places.tolist() == [3, 0, 1, 2] and list(calendar.after(2)) == [4, 5]
    assert "not evenly spaced" in notices.texts()[1]


@given(st.lists(st.sampled_from(list(FORMS)), min_size=1, max_size=4), st.integers(3, 9))
def test_undoing_a_transform_gives_the_levels_back(kinds, known):
    levels = np.exp(np.random.default_rng(known).normal(size=(10, len(kinds))))
    names = Columns.of(levels, "series")
    run, transforms = (
        read_run(levels, None, names, Columns([], False), Notices()),
        Transforms(kinds, names, 3),
    )
    found = transforms.summed(transforms.apply(run)[None], transforms.logs(run)[:known])
    assert_allclose(transforms.unlog(found)[0], levels[transforms.depth :])
