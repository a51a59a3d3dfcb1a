"""Awkward files, through the whole command. tests/files has the many forms of each."""

import gzip
import json
import os
import pickle
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from pyro_dropout import DropoutClassifier
from pyro_dropout._cli.files import options
from pyro_dropout._core import atomic
from tests.report.reading import Page

FIT = ("fit", "data.csv", "--target", "Status")


def test_a_spreadsheets_export_gives_the_same_model_as_the_clean_file(run, customers):
    run(*FIT, "--out=clean.pdo")
    german = customers.to_csv(sep=";", decimal=",", na_rep="n/a", lineterminator="\r\n")
    padded = customers.to_csv(sep="\t", index=False, quoting=1, na_rep="?").replace("\t", " \t")
    for content in (
        ("Customers\r\n\r\n" + german + ";;;;;\r\n").encode("cp1252"),
        gzip.compress(padded.encode("utf-16")),
    ):
        Path("data.csv").write_bytes(content)
        run("fit", "data.csv", "--target=STATUS", "--out=other.pdo")
        assert Path("other.pdo").read_bytes() == Path("clean.pdo").read_bytes()


def test_an_ambiguous_number_is_named_with_the_option_that_settles_it(run):
    Path("data.csv").write_text("x;Status\n1.234;a\n2.345;b\n")
    assert "--decimal point or --decimal comma" in run.error(*FIT)


def test_a_stray_word_is_named_with_its_line(run, customers):
    customers.astype({"age": object}).replace({"age": {customers["age"][0]: "old"}}).to_csv(
        "data.csv", index=False
    )
    assert "line 2: 'old'" in run.error(*FIT)


def test_what_is_left_out_is_said(run, customers):
    customers["remark"] = [f"Called about order {i}" for i in range(200)]
    customers.loc[[5, 6], "Status"] = None
    customers.to_csv("data.csv")
    result = run(*FIT)
    for notice in ("2 rows with no 'Status'", "'column 1'", "'customer_id'", "'remark'"):
        assert f"Left out {notice}" in result.stderr
    assert "198 rows" in result.stdout


def test_a_misspelt_target_gets_the_nearest_name(run, customers):
    assert "Did you mean 'Status'?" in run.error("fit", "data.csv", "--target=Statis")


def test_names_and_labels_stay_text(run, customers, no_pictures):
    awkward = customers.replace({"left": "=1+1"}).rename(columns={"age": "<script>"})
    awkward.rename(columns={"town": "@town"}).to_csv("data.csv", index=False)
    run(*FIT, "--out=m.pdo", "--report=r.html", "--summary=s.csv", "--folds=2")
    report = Page(Path("r.html"))
    assert "<script>" in report["findings"]
    assert "script" not in dict(report.tags)
    assert not pd.read_csv("s.csv").astype(str).stack().str.startswith("@").any()
    assert set(run.table("predict", "m.pdo", "data.csv")["prediction"]) == {"'=1+1", "stayed"}


class Planted:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_bad_model_file_is_refused_and_never_run(run, customers):
    DropoutClassifier(guide="for").fit(customers[["age"]], customers["Status"]).save("m.pdo")
    Path("cut.pdo").write_bytes(Path("m.pdo").read_bytes()[:-200])
    Path("pickle.pdo").write_bytes(pickle.dumps(Planted()))
    with zipfile.ZipFile("new.pdo", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": "pyro-dropout", "version": 99}))
    assert "truncated" in run.error("predict", "cut.pdo", "data.csv")
    assert "not a pyro-dropout model" in run.error("predict", "pickle.pdo", "data.csv")
    assert "upgrade" in run.error("predict", "new.pdo", "data.csv")
    assert "not a pyro-dropout model" in run.error("predict", "data.csv", "m.pdo")
    assert not Path("ran").exists()


def test_a_failed_write_leaves_the_earlier_file_whole(run, customers, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    DropoutClassifier(guide="for").fit(customers[["age"]], customers["Status"]).save("m.pdo")
    Path("p.csv").write_text("earlier")
    monkeypatch.setattr(atomic.os, "fsync", full)
    assert "No space left" in run.error("predict", "m.pdo", "data.csv", "--out=p.csv")
    assert Path("p.csv").read_text() == "earlier"


@pytest.mark.parametrize(("limit", "value"), [("MAX_CELLS", 900), ("MAX_LEVELS", 2)])
def test_a_table_over_a_limit_is_refused_before_the_fit(run, customers, monkeypatch, limit, value):
    monkeypatch.setattr(options, limit, value)
    assert f"over the limit of {value}" in run.error(*FIT)
