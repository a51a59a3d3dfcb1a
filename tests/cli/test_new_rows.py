"""New rows that are written otherwise than the fit's are never misread in silence."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def predict(run):
    """Fit y = share + size / 1000 on a file with percentages and decimal commas."""
    rng = np.random.default_rng(0)
    share, size = rng.integers(1, 99, 40), rng.integers(1000, 9000, 40)
    y = share + size / 1000 + rng.normal(size=40) / 10
    rows = (
        f"{a}%;{b // 1000}.{b % 1000:03};" + f"{c:.2f}".replace(".", ",")
        for a, b, c in zip(share, size, y, strict=True)
    )
    Path("data.csv").write_text("share;size;y\n" + "\n".join(rows))
    run("fit", "data.csv", "--target", "y", "--out", "m.pdo")

    def predict(rows, *options):
        result = run("predict", "m.pdo", "-", *options, input="share,size\n" + rows)
        return pd.read_csv(io.StringIO(result.stdout))["prediction"].tolist(), result.stderr

    return predict


def test_percentages_that_lost_their_signs_bring_a_warning(predict):
    assert "50 is read as 5000%" in predict("50,5000\n")[1]
    for share in ("50%", "0.5"):
        values, notices = predict(f"{share},5000\n")
        assert values == pytest.approx([55], abs=0.2)
        assert "Warning" not in notices


def test_a_point_that_marked_thousands_in_the_fit_is_not_taken_for_a_decimal(run, predict):
    Path("new.csv").write_text("share,size\n50%,5.000\n")
    assert "--decimal" in run.error("predict", "m.pdo", "new.csv")
    assert predict("50%,5.000\n", "--decimal", "comma")[0] == pytest.approx([55], abs=0.2)


def test_the_output_lines_up_with_the_input(predict):
    values, notices = predict(",\n50%,5000\n\nshare,size\n60%,5000\n,\n\n")
    gap = np.nan
    assert values == pytest.approx([gap, 55, gap, gap, 65, gap], abs=0.2, nan_ok=True)
    assert "4 rows with no data, the first on line 2" in notices
    values, notices = predict("50%,5000\n\n\n")
    assert len(values) == 1 and "no data" not in notices


def test_blank_rows_of_a_sheet_or_of_one_column_keep_their_places(run):
    x = np.random.default_rng(0).normal(size=60)
    pd.DataFrame({"x": x, "y": (x > 0).astype(int)}).to_csv("data.csv", index=False)
    run("fit", "data.csv", "--target", "y", "--out", "m.pdo")
    pd.DataFrame({"x": [2, None, -2]}).to_excel("new.xlsx", index=False, startrow=2)
    Path("new.csv").write_text("x\n2\n\n-2\n")
    for name in ("new.xlsx", "new.csv"):
        lines = run("predict", "m.pdo", name).stdout.splitlines()
        assert [line.split(",")[0] for line in lines] == ["prediction", "1", "", "0"]


def test_a_level_spelt_na_can_be_kept_and_is_remembered(run):
    rng = np.random.default_rng(0)
    region = rng.choice(["EU", "NA", "AS", ""], 120)
    frame = pd.DataFrame({"region": region, "y": 5 * (region == "NA") + rng.normal(size=120) / 5})
    frame.to_csv("data.csv", index=False)
    frame.replace("", None).to_parquet("data.parquet")
    assert "--not-missing NA" in run("fit", "data.csv", "--target", "y").stderr
    for arguments in (["data.csv", "--not-missing", "NA"], ["data.parquet"]):
        run("fit", *arguments, "--target", "y", "--out", "m.pdo")
        rows = run.table("predict", "m.pdo", "-", input="id,region\n1,NA\n2,EU\n3,\n")
        assert rows["prediction"].tolist() == pytest.approx([5, 0, 0], abs=0.3)


def test_a_class_spelt_na_can_be_kept(run):
    x = np.random.default_rng(0).normal(size=90)
    y = np.array(["AS", "EU", "NA"])[np.digitize(x, [-0.5, 0.5])]
    pd.DataFrame({"x": x, "y": y}).to_csv("data.csv", index=False)
    assert "--not-missing NA" in run("fit", "data.csv", "--target", "y").stderr
    run("fit", "data.csv", "--target", "y", "--not-missing", "NA", "--out", "m.pdo")
    assert run("predict", "m.pdo", "-", input="x\n2\n").stdout.splitlines()[1].startswith("NA,")


@pytest.mark.parametrize("units", ["m,s,kg", ",,kg", "m,,", "%,1,kg"])
def test_a_row_of_units_is_neither_fitted_nor_predicted(run, units):
    x, w, e = np.random.default_rng(0).normal(size=(3, 40))
    rows = pd.DataFrame([x, w, x + e]).T.to_csv(index=False, header=False)
    clean, labelled = f"x,w,y\n{rows}", f"x,w,y\n{units}\n{rows}"
    fit, predict = ("fit", "-", "--target=y", "--out=m.pdo"), ("predict", "m.pdo", "-")
    assert run(*fit, input=labelled).stdout == run(*fit, input=clean).stdout
    header, *expected = run(*predict, input=clean).stdout.splitlines()
    assert run(*predict, input=labelled).stdout.splitlines() == [header, ",,", *expected]


def test_dates_may_come_and_go_as_numbers(run):
    days, rng = pd.date_range("2024-01-01", periods=80), np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=80), "y": rng.normal(size=80).cumsum()})
    forms = days, (days - pd.Timestamp("1899-12-30")).days, days.strftime("%Y%m%d")
    files = [frame.assign(date=form).to_csv(index=False) for form in forms]
    found = set()
    for file, new in zip(files, [*files[1:], files[0]], strict=True):
        findings = run("fit", "-", "--target=y", "--out=m.pdo", input=file).stdout
        found.add((findings, run("predict", "m.pdo", "-", input=new).stdout))
    assert len(found) == 1 and "near in 'date'" in findings


@pytest.mark.parametrize("name", ["date", None])
def test_dates_in_a_parquet_index_count_as_they_do_in_csv(run, name):
    days, rng = pd.date_range("2024-01-01", periods=80, name=name), np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=80), "y": rng.normal(size=80).cumsum()}, days)
    frame, found = frame.sample(frac=1, random_state=0), []
    for file in frame.to_csv(), frame.to_parquet():
        assert "near in" in run("fit", "-", "--target=y", "--out=m.pdo", input=file).stdout
        found.append(run.table("predict", "m.pdo", "-", input=file))
    pd.testing.assert_frame_equal(*found, atol=0.02)
