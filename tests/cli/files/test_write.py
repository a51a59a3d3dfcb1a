import csv

import pandas as pd

from pyro_dropout._cli.files.write import write_csv


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    labels = ["=1+1", "@x", "+a", "-2+3", " =1", "\t=1", "-1", "<script>", "é"]
    frame = pd.DataFrame({"=name": labels, "kind": pd.Categorical(labels), "p": -0.5})
    write_csv(frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "kind", "p"]
    expected = ["'" + label for label in labels[:6]] + labels[6:]
    assert rows == [[label, label, "-0.5"] for label in expected]


def test_small_differences_between_large_numbers_survive(tmp_path):
    values = [1.7e12 - 0.25, 1.7e12 + 0.25]
    write_csv(pd.DataFrame({"time": values}), tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["time"].tolist() == values
