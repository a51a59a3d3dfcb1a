"""Tables that could be misread in silence."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyro_dropout import DropoutVAR, load
from pyro_dropout._core.notices import Notices
from pyro_dropout._data.dates import with_dates
from pyro_dropout._data.spacing import arrange
from pyro_dropout._series.reading import Columns, find_codes, read_run
from tests.series.made_up import SHOP, noise, promoted, shop
from tests.series.test_dates_and_transforms import CALENDARS

MONTHS = pd.date_range("2000", periods=5, freq="MS")


def read(table):
    notices = Notices()
    names = Columns.of(table, "series")
    return read_run(table, None, names, Columns([], False), notices), names, notices.texts()


def test_a_trend_called_time_stays_an_input():
    series = shop().assign(rain=lambda frame: frame["rain"] + 0.1 * np.arange(160))
    var = DropoutVAR(2).fit(series, pd.DataFrame({"time": np.arange(160)}))
    forecast = var.forecast(20, exog_future=pd.DataFrame({"time": np.arange(160, 180)}))
    assert forecast.mean["rain"].iloc[-1] == pytest.approx(50 + 17.9, abs=0.6)


def test_a_year_that_dates_both_tables_is_no_input():
    table = pd.DataFrame({"year": [2000, 2001, 2002], "value": [1.0, 3.0, 2.0]})
    assert Columns.of(table, "exog", beside=table).labels == ["value"]


@pytest.mark.parametrize(
    "index",
    [
        MONTHS.astype("timestamp[us][pyarrow]"),
        pd.Index(MONTHS.date, dtype="date32[pyarrow]"),
        pd.MultiIndex.from_product([["north"], MONTHS]),
        pd.to_timedelta(np.arange(5), "s"),
    ],
    ids=["timestamp", "date", "levels", "spans"],
)
def test_other_kinds_of_dates_sort_the_rows(index):
    run = read(pd.DataFrame({"value": np.arange(5.0)}, index)[::-1])[0]
    assert run.levels[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_a_column_of_decimal_years_dates_the_rows():
    frame = with_dates(pd.DataFrame({"year": 2000 + np.arange(6) / 4, "value": 1.0}))
    assert arrange(frame.index, Notices())[2].after(1)[0] == 2001.5


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (MONTHS.strftime("%m/%d/%Y"), "'01/01/2000', which is not read as dates"),
        (MONTHS.strftime("%b %Y"), "'Jan 2000', which is not read as dates"),
        (pd.MultiIndex.from_product([["north", "south"], MONTHS]), "separate runs as a list"),
    ],
)
def test_an_index_that_is_not_read_is_noted(index, message):
    assert message in read(pd.DataFrame({"value": 1.0}, index))[2][0]


@pytest.mark.filterwarnings("ignore:.*unstable")
def test_parts_of_a_date_among_the_series_are_named():
    series = shop(60)
    parts = series.assign(year=series.index.year, month=series.index.month).reset_index(drop=True)
    with pytest.warns(UserWarning, match="Modelled as series: 'year', 'month'"):
        DropoutVAR(1).fit(parts)


def test_other_tables_keep_their_names_and_gaps():
    columns = {"b": [1.0, 2.0], "a": [3.0, 4.0]}
    for table in (columns, pa.table(columns)):
        assert Columns(["a", "b"], True).take(table, "series").to_numpy()[0].tolist() == [3, 1]
        assert read(table)[1] == Columns(["b", "a"], True)
    assert_array_equal(read(np.ma.masked_equal([1, -99, 3], -99))[0].levels[:, 0], [1, np.nan, 3])


@pytest.mark.parametrize("whole", CALENDARS, ids=lambda index: f"{index[1]}")
def test_a_few_rows_go_on_with_the_spacing_of_the_fit(whole):
    fitted = arrange(whole, Notices())[2]
    for rows in ([2], [1, 2], [2, 3], [1, 3], [1, 2, 3]):
        notices = Notices()
        places, _, calendar = arrange(whole[rows], notices, fitted)
        assert places.tolist() == [row - rows[0] for row in rows]
        assert list(calendar.after(5)) == list(whole[rows[-1] + 1 :][:5])
        assert len(notices.all) == (rows == [1, 3])


def test_a_history_with_another_spacing_is_warned_of(shop_var):
    daily = shop().set_axis(pd.date_range("2020", periods=160))
    with pytest.warns(UserWarning, match="not spaced like the fit's"):
        shop_var.forecast(1, daily)
    month_ends, notices = pd.date_range("2000", periods=5, freq="ME"), Notices()
    arrange(month_ends, notices, arrange(MONTHS, Notices())[2])
    assert not notices.all


def test_gaps_with_no_rows_before_them_are_warned_of(shop_var):
    history = shop()[-4:].copy()
    history.iloc[-1, 0] = np.nan
    with pytest.warns(UserWarning, match="too short to simulate its gaps in 'orders'"):
        shop_var.forecast(1, history)


def test_undated_future_inputs_that_hold_the_past_are_warned_of(promoted_var):
    with pytest.warns(UserWarning, match="124 rows.*first 4 are used"):
        promoted_var.forecast(4, exog_future=promoted(124)[1].to_numpy())


def test_a_gap_before_the_last_value_does_not_throw_the_slope_off():
    levels = noise(400, 1).cumsum(0).cumsum(0)
    var = DropoutVAR(1, transform="diff2").fit(levels)
    levels[-9:-1] = np.nan
    # The last slope is the sum of nine unit shocks, of which one weighted sum is known.
    weights = np.arange(1, 10)
    variance = 1 + 9 - weights.sum() ** 2 / (weights**2).sum()
    assert var.forecast(1, levels).paths.var() == pytest.approx(variance, rel=0.2)


def test_one_extreme_value_is_named_and_the_advice_works():
    series = shop()
    series.iloc[100, 0] *= 20
    with pytest.warns(UserWarning, match="'orders' has an extreme value, 1013.7.* as missing"):
        assert_allclose(DropoutVAR(2).fit(series).coefs_, SHOP, atol=0.25)
    series.iloc[100, 0] /= 5
    with pytest.warns(UserWarning, match="'orders' has an extreme value for 2008-05, 202.7"):
        DropoutVAR(2).fit(series)
    series.iloc[100, 0] = np.nan
    assert_allclose(DropoutVAR(2).fit(series).coefs_, SHOP, atol=0.25)


@pytest.mark.parametrize("codes", [[99999] * 2, [-999] * 5, [99999, -88888, 1e7]])
def test_codes_are_named_and_give_the_fit_that_gaps_give(codes):
    coded, gaps, rows = shop(), shop(), [-1, 40, 100, 41, 150][: len(codes)]
    coded.iloc[rows, 0], gaps.iloc[rows, 0] = codes, np.nan
    with pytest.warns(UserWarning, match=f"'orders' has an extreme value, .*{codes[0]}.* missing"):
        var = DropoutVAR(2).fit(coded)
    clean = DropoutVAR(2).fit(gaps)
    assert_allclose(var.coefs_, clean.coefs_)
    assert_allclose(var.coefs_, SHOP, atol=0.25)
    with pytest.warns(UserWarning, match="taken as missing"):
        assert_allclose(var.forecast(2, coded).paths, clean.forecast(2, gaps).paths)


def test_codes_do_not_hide_an_exogenous_input():
    rng = np.random.default_rng(0)
    price = pd.DataFrame({"price": rng.normal(size=200)})
    sales = (2 * price["price"] + rng.normal(size=200)).rename("sales")
    price.iloc[[20, 90]] = 99999
    with pytest.warns(UserWarning, match="'price' has an extreme value, 99999, in 2 rows"):
        var = DropoutVAR(1).fit(sales, exog=price)
    ends = [var.forecast(1, exog_future=[[at]]).paths.mean() for at in (0, 1)]
    assert ends[1] - ends[0] == pytest.approx(2, abs=0.2)


def test_a_real_spike_in_an_input_stays():
    rng = np.random.default_rng(0)
    spend = np.where(rng.random(200) < 0.05, 5000, rng.uniform(0, 10, 200))
    var = DropoutVAR().fit(100 + 0.01 * spend + rng.normal(size=200), spend)
    assert var.forecast(1, exog_future=[5000]).mean.item() == pytest.approx(150, abs=1.5)


def test_a_real_shock_that_dies_away_is_kept():
    values = np.random.default_rng(0).normal(size=(200, 1))
    values[100:103, 0] += [4000, 2000, 1000]
    assert not find_codes(values, values[:, :0]).any()


@pytest.mark.parametrize("mask", ["target", "source"])
def test_shared_masks_say_that_they_cannot_tell_edges_apart(mask):
    var = DropoutVAR(2, mask).fit(shop(60))
    assert "mask='edge'" in var.notices_[-1]
    for call in (var.edges, lambda: var.drivers("sales")):
        with pytest.warns(UserWarning, match="share one probability"):
            call()


@pytest.mark.parametrize(
    "transform", [pd.Series({"sales": "log", "rain": "none"}), np.array(["none", "log"])]
)
def test_transforms_from_a_table_are_applied_and_saved(transform, tmp_path):
    DropoutVAR(1, transform=transform).fit(shop(60)[["rain", "sales"]]).save(tmp_path / "var.pdo")
    assert load(tmp_path / "var.pdo").transform == ["none", "log"]


def test_differences_of_a_rarer_series_say_what_they_need():
    series = shop(60)
    series.iloc[::2, 2] = np.nan
    with pytest.raises(ValueError, match=r"'rain'.*consecutive rows"):
        DropoutVAR(1, transform="diff").fit(series)
