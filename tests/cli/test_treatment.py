"""A treatment's effect, reference levels and explanations, from the command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyro_dropout import load, treatment_effect
from tests.report.reading import Page

FIT = "fit", "trial.csv", "--target=y"


@pytest.fixture
def trial(run, rng):
    X = pd.DataFrame({"age": rng.normal(size=400).round(4), "site": rng.choice(["a", "b"], 400)})
    X["arm"] = np.where(X["age"] + rng.logistic(size=400) > -0.5, "drug", "placebo")
    y = (X["age"] + 2 * (X["arm"] == "drug") + rng.normal(size=400)).round(4)
    X.assign(y=y).to_csv("trial.csv", index=False)
    return X, y


def test_the_effect_is_pythons_and_leads_the_output_and_the_report(run, trial):
    X, y = trial
    options = "--treatment=Arm", "--by=site", "--folds=2"
    lines = run(*FIT, *options, "--report=r.html").stdout.splitlines()
    assert lines[0] == "The effect of 'arm' on 'y', against 'placebo':"
    for line, among in zip(lines[2:4], ["all", "treated"], strict=True):
        expected = treatment_effect(X, y, "arm", among=among).iloc[0]
        assert float(line.split()[3]) == pytest.approx(expected["effect"], abs=0.02)
    assert all("rows with site = " in line for line in lines[4:6]) and "never measured" in lines[6]
    assert "arm = drug in place of placebo raises y by" in Page(Path("r.html"))["findings"]


def test_the_reference_is_the_commonest_unless_named(run, trial):
    assert "arm = placebo" in run(*FIT).stdout
    assert "arm = drug" in run(*FIT, "--reference=arm=Placebo").stdout
    assert "has no level 'none'" in run.error(*FIT, "--reference=arm=none")
    assert "as in arm=placebo" in run.error(*FIT, "--reference=placebo")
    assert "needs --treatment" in run.error(*FIT, "--by=site")


@pytest.mark.parametrize("target", ["y", "arm"])
def test_each_row_is_explained(run, trial, target):
    run("fit", "trial.csv", f"--target={target}", "--out=m.pdo")
    table = run.table("predict", "m.pdo", "trial.csv", "--explain")
    parts = table.filter(like="contribution_")
    assert {"contribution_age", "contribution_intercept"} < set(parts)
    model, rows = load("m.pdo"), pd.read_csv("trial.csv")
    np.testing.assert_allclose(parts, model.contributions(rows), atol=1e-5)
    if target == "y":
        np.testing.assert_allclose(parts.sum(axis=1), table["prediction"], atol=1e-4)
