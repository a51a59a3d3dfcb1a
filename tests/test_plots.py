"""Each plot draws the numbers it was given, on the axes it was given."""

import io
import re
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve

from pyro_dropout import plots

RNG = np.random.default_rng(0)
PATHS = RNG.normal(size=(400, 3))
ARGUMENTS = {
    "plot_calibration": ([0, 1], [0.2, 0.7]),
    "plot_contributions": (pd.Series({"dose": 1.0, "intercept": 2.0}),),
    "plot_convergence": ([3.0, 2.0],),
    "plot_coverage": ([0.9], [0.8]),
    "plot_curve": (pd.DataFrame({"value": [0, 1], "effect": 0, "lower": -1, "upper": 1}),),
    "plot_pair": (pd.DataFrame({"first": [0, 0, 1, 1], "second": [0, 1, 0, 1], "effect": 1}),),
    "plot_survival": ([1.0], [[0.5], [0.7]], [[2.0, 1], [3.0, 0]]),
    "plot_edges": ([[1.0]],),
    "plot_effects": ([1.0], [0.5], [1.5]),
    "plot_forecast": ([1.0], PATHS),
    "plot_keep_prob": ([0.3],),
    "plot_lags": ([0.3],),
    "plot_predictive_check": ([0.5, 0.5, 0.5], PATHS),
    "plot_responses": (PATHS,),
    "plot_top_models": (pd.DataFrame({"members": [["a"], []], "probability": [0.6, 0.3]}),),
    "plot_stability": ([[0.3], [0.4]],),
}


@pytest.fixture
def ax():
    return Figure().subplots()


def row_names(ax):
    return [tick.get_text() for tick in ax.get_yticklabels()]


def printed(ax):
    """The text that a reader sees, after matplotlib has interpreted it."""
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    return [node.text for node in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")]


@pytest.mark.parametrize("name", plots.__all__)
def test_draws_on_the_given_axes_or_else_on_a_new_figure(name, ax):
    plt.close("all")
    assert getattr(plots, name)(*ARGUMENTS[name], ax=ax) is ax
    assert ax.has_data()
    assert plt.get_fignums() == []
    assert getattr(plots, name)(*ARGUMENTS[name]).figure is plt.gcf()
    plt.close("all")


def test_few_inputs_are_sorted_bars(ax):
    plots.plot_keep_prob(pd.Series({"age": 0.1, "dose": 0.99, "weight": 0.6}), ax=ax)
    bars = dict(zip(row_names(ax), [bar.get_width() for bar in ax.patches], strict=True))
    assert list(bars.items()) == [("dose", 0.99), ("weight", 0.6), ("age", 0.1)]


def test_among_5000_inputs_only_the_likely_are_named(ax):
    prob = pd.Series(0.02, index=[f"gene{i}" for i in range(5000)])
    prob[["gene4000", "gene7"]] = 1.0, 0.8
    plots.plot_keep_prob(prob, ax=ax)
    assert [text for text in printed(ax) if "gene" in text] == ["gene7", "gene4000"]
    assert list(ax.lines[0].get_xdata()) == [7, 4000]


@pytest.mark.parametrize("name", ["$x$", r"$\frac$", "cost ($) in $k", r"a\$b", "_a", "<b>&"])
def test_names_are_printed_as_given(name):
    for draw in (
        lambda ax: plots.plot_keep_prob([0.9], names=[name], ax=ax),
        lambda ax: plots.plot_edges([[0.9]], names=[name], ax=ax),
        lambda ax: plots.plot_forecast(pd.Series([1.0], name=name), PATHS, ax=ax),
    ):
        assert name in printed(draw(Figure().subplots()))


@pytest.mark.filterwarnings("ignore:Glyph")
@given(st.text(st.sampled_from("$\\{}^_<&a \n\x00\x1b東"), max_size=60))
def test_any_name_gives_a_valid_picture(name):
    assert "Keep probability" in printed(
        plots.plot_keep_prob([0.9], names=[name], ax=Figure().subplots())
    )


def test_effects_and_their_intervals_keep_their_order(ax):
    plots.plot_effects(pd.Series({"b": -1.0, "a": 2.0}), [-3, 1], [0.5, 2.5], ax=ax)
    assert row_names(ax) == ["b", "a"]
    assert [list(line[:, 0]) for line in ax.collections[0].get_segments()] == [[-3, 0.5], [1, 2.5]]


def test_stability_spans_the_folds_of_the_likeliest_inputs(ax):
    folds = pd.DataFrame({"never": [0, 0.1], "wavers": [0.2, 0.9], "always": [1, 0.95]})
    plots.plot_stability(folds, top=2, ax=ax)
    assert row_names(ax) == ["always", "wavers"]
    assert list(ax.collections[0].get_segments()[1][:, 0]) == [0.2, 0.9]


def test_calibration_equals_scikit_learns_curve(ax):
    prob = RNG.random(500)
    y = RNG.random(500) < prob**2
    share, centre = calibration_curve(y, prob, n_bins=10)
    points = plots.plot_calibration(y, prob, ax=ax).lines[-1]
    np.testing.assert_allclose(points.get_xydata(), np.column_stack([centre, share]))


def test_calibration_bars_are_wilson_intervals_and_weights_count(ax):
    y = np.arange(20) < 7
    bars = plots.plot_calibration(y, np.full(20, 0.45), ax=ax).collections[-1].get_segments()
    np.testing.assert_allclose(bars[0][:, 1], binomtest(7, 20).proportion_ci(0.9, "wilson"))
    weighted = plots.plot_calibration([1, 0, 0], [0.5, 0.5, 0.9], sample_weight=[3, 1, 0], ax=ax)
    np.testing.assert_allclose(weighted.lines[-1].get_xydata(), [[0.5, 0.75]])


def test_calibration_of_many_classes_scores_the_likeliest(ax):
    points = plots.plot_calibration([2, 2, 2, 0], [[0.1, 0.25, 0.65]] * 4, ax=ax).lines[-1]
    np.testing.assert_allclose(points.get_xydata(), [[0.65, 0.75]])


@pytest.mark.parametrize("rate", [0.2, 40, 1e9])
def test_count_bins_hold_every_row_and_equally_many_whole_numbers(rate, ax):
    plots.plot_predictive_check(RNG.poisson(rate, 200), RNG.poisson(rate, (50, 200)), ax=ax)
    counts, edges, _ = ax.patches[-1].get_data()
    assert counts.sum() == 200
    assert set(edges % 1) == {0.5}
    assert len(set(np.diff(edges))) == 1
    assert len(counts) <= 30


def test_a_wild_draw_does_not_flatten_the_predictive_check(ax):
    draws = RNG.normal(size=(50, 100))
    draws[0, 0] = 1e12
    assert plots.plot_predictive_check(RNG.normal(size=100), draws, ax=ax).get_xlim()[1] < 5


def test_convergence_is_measured_from_the_lowest_finite_loss(ax):
    plots.plot_convergence([-5.0, np.inf, -9.0, -8.0], ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [4, np.nan, 0, 1])


def test_the_fan_holds_the_paths_quantiles(ax):
    plots.plot_forecast([5.0, 6.0], PATHS, levels=[0.8], ax=ax)
    corners = ax.collections[0].get_paths()[0].vertices
    last = np.unique(corners[corners[:, 0] == 4, 1])
    np.testing.assert_allclose(last, np.quantile(PATHS[:, -1], [0.1, 0.9]))


@pytest.mark.parametrize(
    ("index", "end"),
    [
        (pd.period_range("2020Q1", periods=4, freq="Q"), np.datetime64("2021-07-01")),
        (pd.date_range("2020-01-01", periods=4, tz="Asia/Tokyo"), np.datetime64("2020-01-07")),
        (pd.Index([1990, 1995, 2000, 2005]), 2020),
        (pd.to_datetime(["2020-01-01", "2020-01-02", "2020-02-09", "2020-05-01"]), 6),
        (pd.Index(list("abcd")), 6),
    ],
)
def test_a_regular_index_is_continued_and_any_other_gives_positions(index, end, ax):
    plots.plot_forecast(pd.Series(1.0, index), PATHS, ax=ax)
    assert ax.lines[1].get_xdata()[-1] == end


def test_edges_have_targets_in_rows(ax):
    plots.plot_edges([[1.0, 0.9], [0.02, 1.0]], names=["prices", "wages"], ax=ax)
    assert {text.get_position(): text.get_text() for text in ax.texts}[1, 0] == "0.90"
    assert ax.get_ylabel().startswith("Target")


@pytest.mark.parametrize(
    ("name", "arguments", "options", "message"),
    [
        ("plot_keep_prob", ([0.1, np.nan],), {}, "between 0 and 1, but holds nan"),
        ("plot_keep_prob", ([],), {}, "not be empty"),
        ("plot_keep_prob", ([0.1],), {"names": "ab"}, "names has 2 entries"),
        ("plot_effects", ([1, 2], [0], [3, 4]), {}, "lower must be shaped (2,)"),
        ("plot_calibration", (["no", "yes"], [0.1, 0.2]), {}, "class positions, 0 to 1"),
        ("plot_edges", (np.ones((2, 3)),), {}, "shaped (2, 2)"),
        ("plot_forecast", ([1.0], np.ones((9, 2, 2))), {}, "shaped (draws, steps)"),
        ("plot_forecast", ([1.0], PATHS), {"levels": [90]}, "strictly between 0 and 1"),
        ("plot_forecast", ([1.0], PATHS), {"index": [1]}, "paths has 3 steps"),
    ],
)
def test_bad_input_is_named(name, arguments, options, message, ax):
    with pytest.raises(ValueError, match=re.escape(message)):
        getattr(plots, name)(*arguments, **options, ax=ax)


def test_each_top_model_is_a_column_of_its_inputs(ax):
    models = pd.DataFrame({"members": [["a", "$b$"], ["$b$"], []], "probability": [0.5, 0.3, 0.1]})
    plots.plot_top_models(models, ax=ax)
    assert ax.collections[0].get_offsets().tolist() == [[0, 0], [1, 0], [0, 1]]
    assert {"$b$", "a", "0.5", "0.3", "0.1"} <= set(printed(ax))
