"""The findings say what the numbers show, and the pages stand alone."""

import subprocess
import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from pyro_dropout._evaluation.report import page, scores
from pyro_dropout._evaluation.report.page import Training
from pyro_dropout._evaluation.report.series import SeriesResults, write_series_report
from pyro_dropout._evaluation.report.table import Choice, write_table_report
from tests.report import made_up
from tests.report.reading import Page

NO_SETS = pd.DataFrame(columns=["members", "coverage", "purity"])


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The page for some results, without the pictures, which take most of the time."""
    monkeypatch.setattr(page, "picture", lambda *arguments, **options: "data:,")

    def write_and_read(results):
        write = write_series_report if isinstance(results, SeriesResults) else write_table_report
        write(results, tmp_path / "report.html")
        return Page(tmp_path / "report.html")

    return write_and_read


def test_findings_name_the_inputs_their_direction_and_the_near_copies(read):
    findings = read(made_up.table())["findings"]
    assert "The evidence points to 2 of the 5 inputs: dose and age." in findings
    assert "recovery rises with dose, and falls with age." in findings
    assert "At least one of height and arm span matters" in findings
    assert "The model predicts better than a naive guess." in findings
    assert "Its intervals are about the right width" in findings
    assert "chosen again in all 5 refits" in findings
    assert "shoe size" not in findings
    assert "misses" not in findings


@pytest.mark.parametrize(
    ("changes", "sentence"),
    [
        ({"selection": Choice(0.1, [], 0.95, NO_SETS)}, "No input stands out."),
        ({"selection": Choice(0.1, [], 0.95, NO_SETS, dense=True)}, "many small effects"),
        ({"selection": Choice(0.1, [1], 0.95, NO_SETS, [0])}, "of clusters or strata: dose."),
        ({"selection": "Its guide is fixed."}, "which inputs matter. Its guide is fixed."),
        ({"held_out": [made_up.value_forecasts(signal=0.01)]}, "predicts no better"),
        ({"held_out": [made_up.value_forecasts(claimed_noise=0.5)]}, "intervals are too narrow"),
        ({"binary": True, "held_out": made_up.class_forecasts(boldness=3)}, "too confident"),
        ({"binary": True, "held_out": made_up.class_forecasts(boldness=-1)}, "predicts worse"),
        ({"binary": True}, "the chance of recovery = fast rises with dose"),
        ({"fold_selected": np.eye(5, dtype=bool)}, "depends on which rows are used"),
        ({"observed": np.arange(400.0)[:, None]}, "never matched the real mean"),
        ({"training": Training([[3.0, 2.0]], False)}, "stopped before it had settled"),
        (
            {"held_out": "Too few rows.", "fold_keep_prob": None, "fold_selected": None},
            "not tested on held-out rows. Too few rows.",
        ),
    ],
)
def test_findings_follow_the_results(changes, sentence, read):
    assert sentence in read(made_up.table(**changes))["findings"]


def test_a_wide_table_lists_the_likeliest_and_counts_the_rest(read):
    inputs = read(made_up.table(5000))["inputs"]
    assert inputs.count("gene_") <= 500
    assert "dose >0.99 5 of 5 age 0.97" in inputs
    assert "Not listed: 4,500 less likely inputs" in inputs


def test_series_findings_point_from_source_to_target(read):
    findings = read(made_up.series())["findings"]
    assert "1 of the 6 possible edges" in findings
    assert "The past of wages helps to predict prices." in findings
    assert "up to 2 periods back, of the 4 offered" in findings
    assert "By 2021Q4" in findings
    assert "beat a naive forecast for 3 of 3 series" in findings


def test_a_constant_series_is_left_out_of_the_backtest(read):
    history = made_up.series().history
    y, last = history[-16:].to_numpy(copy=True), history[-17:-1].to_numpy(copy=True)
    y[:, 2] = last[:, 2] = 7.0
    y[3, 0] = np.nan
    report = read(made_up.series(backtest=made_up.backtest(list(history), y, last)))
    assert "for 2 of 2 series" in report["findings"]
    assert "n/a" not in report["accuracy"]


def test_class_scores_equal_scikit_learns():
    held = made_up.class_forecasts()
    score = scores.score_classes(held)
    assert score["log_loss"][0] == pytest.approx(metrics.log_loss(held.y, held.prob))
    assert score["log_loss"][1] == pytest.approx(metrics.log_loss(held.y, held.naive_prob))
    assert score["brier"][0] == pytest.approx(metrics.brier_score_loss(held.y, held.prob[:, 1]))


@pytest.mark.parametrize("binary", [True, False])
def test_a_weight_of_two_scores_as_a_repeated_row(binary):
    held = made_up.class_forecasts() if binary else made_up.value_forecasts()
    score, weight = scores.score_classes if binary else scores.score_values, 1 + (held.y > 0)
    rows, axis = np.repeat(np.arange(400), weight), 0 if binary else -1
    fields = {name: part.take(rows, axis) for name, part in vars(held).items()}
    repeated, weighted = score(replace(held, **fields)), score(replace(held, weight=weight))
    for measure in weighted.keys() - {"verdict", "confidence", "quoted", "classes"}:
        np.testing.assert_allclose(weighted[measure], repeated[measure])


def test_chance_alone_is_seldom_called_a_difference():
    rng = np.random.default_rng(0)
    verdicts = [scores.verdict(*rng.normal(size=(2, 100)), np.ones(100)) for _ in range(400)]
    sure = [scores.confidence(rng.random(200) < 0.9, 0.9, np.ones(200)) for _ in range(400)]
    # Both rules allow two standard errors: 95%, itself measured here to about 1%.
    assert verdicts.count("same") / 400 == pytest.approx(0.95, abs=0.035)
    assert sure.count("fair") / 400 == pytest.approx(0.95, abs=0.035)


@given(st.floats(-1e300, 1e300))
def test_a_printed_number_reads_back_to_three_digits(value):
    text = page.number(value).replace("\N{MINUS SIGN}", "-").replace(",", "")
    assert float(text) == pytest.approx(value, rel=0.0051, abs=1e-320)


def test_the_users_matplotlib_settings_neither_change_the_page_nor_are_changed():
    plain = page.picture("plot_lags", [0.5])
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        before = dict(matplotlib.rcParams.copy())
        assert page.picture("plot_lags", [0.5]) == plain
        assert dict(matplotlib.rcParams.copy()) == before


def test_a_page_needs_neither_pyplot_nor_torch(tmp_path, pytestconfig):
    code = (
        "import sys; from tests.report import made_up;"
        "from pyro_dropout._evaluation.report.table import write_table_report;"
        "write_table_report(made_up.table(), sys.argv[1]);"
        "assert not {'matplotlib.pyplot', 'torch', 'arviz'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", code, tmp_path / "report.html"]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath)
    assert sum(tag == "img" for tag, _ in Page(tmp_path / "report.html").tags) == 5


def test_a_failure_leaves_the_earlier_report_whole(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("earlier")
    with pytest.raises(ValueError, match="between 0 and 1"):
        write_series_report(made_up.series(edge_prob=np.full((3, 3), np.nan)), path)
    assert path.read_text() == "earlier"
