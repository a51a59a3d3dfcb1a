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
