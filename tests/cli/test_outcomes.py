"""Clusters, censored times, order and skew, from a file to a file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyro_dropout import Stream, load
from tests.report.reading import Page

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 2)).round(3), columns=["a", "b"])
E, SCHOOL = rng.normal(size=300), rng.integers(30, size=300)
FIT = ("fit", "data.csv", "--target=y", "--out=m.pdo")


def write(**columns):
    X.assign(**columns).to_csv("data.csv", index=False)


@pytest.mark.parametrize("flags", [(), ("--random=school",)])
@pytest.mark.parametrize(("old", "new"), [("{:03}", "{}"), ("{}", "{}.0"), ("No {}", "NO {}")])
def test_clusters_are_known_after_a_spreadsheet_has_respelt_them(run, flags, old, new):
    write(school=list(map(old.format, SCHOOL)), y=X["a"] + 3 * np.sin(SCHOOL**2) + E)
    run(*FIT, *flags)
    expected = run.table("predict", "m.pdo", "data.csv")
    assert expected["prediction"].std() > 2
    write(school=list(map(new.format, SCHOOL)))
    assert run.table("predict", "m.pdo", "data.csv").equals(expected)


@pytest.mark.parametrize("flag", ["--random", "--group"])
def test_clusters_get_intercepts_and_a_table_without_them_predicts(run, flag):
    write(school=SCHOOL, y=X["a"] + 3 * rng.normal(size=30)[SCHOOL] + E)
    result = run(*FIT, flag, "school")
    assert "Selected 1 (*) of 2 inputs" in result.stdout and "same 'school'" in result.stdout
    assert ("also gives each 'school' a random" in result.stderr) == (flag == "--group")
    X.to_csv("new.csv", index=False)
    assert "new clusters" in run("predict", "m.pdo", "new.csv").stderr
    known, new = (run.table("predict", "m.pdo", name) for name in ("data.csv", "new.csv"))
    assert (new["upper"] - new["lower"] > 2 * (known["upper"] - known["lower"])).all()
    assert np.allclose(known["prediction"], load("m.pdo").predict(X.assign(school=SCHOOL)))


def test_an_event_makes_a_survival_model(run, no_pictures):
    wait = rng.exponential(np.exp(-X["a"]))
    write(y=wait.clip(max=1.5), died=np.where(wait < 1.5, "Yes", "no"))
    assert "on log-hazard" in run(*FIT, "--event=died", "--report=r.html", "--folds=2").stdout
    assert "Kaplan-Meier" in Page(Path("r.html"))["accuracy"]
    table = run.table("predict", "m.pdo", "data.csv", "--times=0.5,1")
    assert abs(table["survival_1"] - np.exp(-np.exp(X["a"]))).mean() < 0.05
    assert table.shape == (300, 7) and run.table("predict", "m.pdo", "data.csv").shape == (300, 10)
    write(y=wait, died=1 + (wait < 1))
    assert "must be 1 for an event" in run.error(*FIT, "--event=died")
    write(y=wait - 1, died=1)
    assert "must be a time, 0 or more" in run.error(*FIT, "--event=died")


def test_ordered_classes_in_words_or_numbers(run):
    rank = np.digitize(X["a"] + E, [-1, 0, 1])
    write(y=np.array(["low", "fair", "good", "Top"])[rank])
    assert "--order low,middle,high" in run.error(*FIT, "--likelihood=ordinal")
    assert "levels in --order" in run.error(*FIT, "--order=low,fair,good")
    run(*FIT, "--order=low, fair, good, top")
    words = run.table("predict", "m.pdo", "data.csv")
    assert list(words)[1:] == ["prob_low", "prob_fair", "prob_good", "prob_Top"]
    write(y=9 + rank / 2)
    run(*FIT, "--likelihood=ordinal")
    assert np.allclose(run.table("predict", "m.pdo", "data.csv").iloc[:, 1:], words.iloc[:, 1:])


def test_prices_and_uneven_noise(run):
    write(y=1000 * np.exp(X["a"] / 4 + E * np.exp(X["b"] / 2)))
    assert "The noise varies with" in run(*FIT).stdout
    run(*FIT, "--likelihood=lognormal", "--noise=input")
    table = run.table("predict", "m.pdo", "data.csv")
    assert np.corrcoef(np.log(np.log(table["upper"] / table["lower"])), X["b"])[0, 1] > 0.9
    assert "is for regression" in run.error(*FIT, "--noise=input", "--likelihood=ordinal")


def test_a_flag_named_for_censoring_is_warned_of(run):
    write(y=np.exp(E), CNSR=SCHOOL % 2)
    assert "If its 1 means censored" in run(*FIT, "--event=CNSR", "--effects=linear").stderr


def test_parquet_gives_the_order_of_its_levels(run):
    levels = ["poor", "fair", "good"]
    X.assign(y=pd.cut(X["a"] + E, [-9, -1, 1, 9], labels=levels)).to_parquet("data.parquet")
    run("fit", "data.parquet", *FIT[2:], "--likelihood=ordinal", "--effects=linear")
    assert list(load("m.pdo").class_order_) == levels
    y = Stream("data.parquet").read("y")
    assert y.cat.ordered and list(y.cat.categories) == levels


@pytest.mark.parametrize("form", ["signs", "piled", "asked"])
def test_percentages_stay_within_their_bounds(run, form):
    share = (80 + 12 * X["a"] + 8 * E).clip(1, 100 if form != "asked" else 99).round(1)
    write(y=share.astype(str) + "%" if form == "signs" else share)
    result = run(*FIT, *["--likelihood=beta"] * (form == "asked"))
    assert ("as a share" in result.stderr) == (form != "asked")
    table = run.table("predict", "m.pdo", "data.csv") * (100 if form == "signs" else 1)
    assert 98 < table["upper"].max() <= 100 and abs(table["prediction"] - share).mean() < 7


def test_successes_and_amounts(run):
    trials = 1 + np.arange(len(X)) % 30
    write(n=trials, y=np.random.default_rng(0).binomial(trials, 1 / (1 + np.exp(-X["a"]))))
    assert "log-odds" in run(*FIT, "--trials=n", "--report=r.html", "--folds=2").stdout
    chance = run.table("predict", "m.pdo", "data.csv")["prediction"]
    assert abs(chance - 1 / (1 + np.exp(-X["a"]))).max() < 0.05
    assert "go together" in run.error(*FIT, "--likelihood=binomial")
    write(n=trials, y=trials * np.exp(X["a"]) * E.clip(min=0))
    assert "at most the row's 'n'" in run.error(*FIT, "--trials=n")
    run(*FIT, "--likelihood=tweedie", "--exposure=n")
    assert run.table("predict", "m.pdo", "data.csv")["lower"].min() == 0


def test_spells_and_strata(run):
    start, site = np.arange(len(X)) % 4 / 4, np.where(SCHOOL % 2, "north", "south")
    wait = np.random.default_rng(0).exponential(np.exp(-X["a"]) * np.where(SCHOOL % 2, 1, 5))
    write(y=start + wait, entered=start, died=1, site=site)
    run(*FIT, "--event=died", "--start=entered", "--strata=site")
    assert load("m.pdo").coef_[0] == pytest.approx(1, abs=0.15)
    alive = run.table("predict", "m.pdo", "data.csv", "--times=1")["survival_1"]
    assert alive[site == "south"].mean() > alive[site == "north"].mean() + 0.25
    assert "need --event" in run.error(*FIT, "--strata=site")


@pytest.mark.parametrize(
    ("codes", "level"), [([1, 2, 3], "2"), (["alive", "Dead", "lost"], "dead")]
)
def test_the_events_code_may_be_given(run, codes, level):
    wait, which = np.exp(E - X["a"]), np.arange(300) % 3
    write(y=wait, status=1 * (which == 1))
    expected = run(*FIT, "--event=status").stdout
    write(y=wait, status=np.take(codes, which))
    assert "--event status=CODE" in run.error(*FIT, "--event=status")
    assert run(*FIT, f"--event=status={level}").stdout == expected
    assert "has no level '7'" in run.error(*FIT, "--event=status=7")
