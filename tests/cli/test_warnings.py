"""A warning about a fit stays with the model, leads the report, and ends the promise of a rate."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyro_dropout import DropoutRegressor, load
from pyro_dropout._gaussian import chains
from tests.report.reading import Page

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(100, 3)), columns=list("abc"))
Y = X["a"] + X["b"] + rng.normal(size=100)
FIT = ("fit", "data.csv", "--target=y", "--out=m.pdo", "--report=r.html", "--folds=2")


def promises_a_rate(page):
    promises = "at most 10%" in page["findings"], "false discoveries to 10%" in page["inputs"]
    assert promises[0] == promises[1] != ("no error rate" in page["findings"])
    return promises[0]


@pytest.mark.parametrize("disagree", [False, True])
def test_chains_that_disagree(run, no_pictures, monkeypatch, disagree):
    if disagree:
        monkeypatch.setattr(chains, "DISAGREEMENT", -1)
    X.assign(y=Y).to_csv("data.csv", index=False)
    result, page = run(*FIT), Page(Path("r.html"))
    for place in (result.stderr, page["findings"], " ".join(load("m.pdo").notices_)):
        assert ("chains disagree" in place) == disagree
    assert promises_a_rate(page) == ("discovery rate of 0.1" in result.stdout) != disagree
    assert "Markov" not in page["convergence"]


def test_a_fit_that_is_cut_short(tmp_path, no_pictures):
    with pytest.warns(Warning, match="max_steps") as heard:
        model = DropoutRegressor(max_steps=2).fit(X, Y)
    model.report(X, Y, tmp_path / "r.html", cv=2)
    page = Page(tmp_path / "r.html")
    for warning in heard:
        assert str(warning.message) in model.notices_ and str(warning.message) in page["findings"]
    assert not promises_a_rate(page)


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        (X.assign(a=X["a"].mask(X.index < 3, -999)), {}, "an extreme value, -999"),
        (X.assign(k=1), {"fit_intercept": False}, "implies an intercept"),
        (X.assign(k=X["c"]), {"always_keep": ["c", "k"]}, "redundant"),
    ],
)
def test_what_was_mended_is_told_and_leaves_the_promise(
    tmp_path, no_pictures, rows, options, words
):
    with pytest.warns(UserWarning, match=words):
        model = DropoutRegressor(**options).fit(rows, Y)
        model.report(rows, Y, tmp_path / "r.html", cv=2)
    page = Page(tmp_path / "r.html")
    assert words in " ".join(model.notices_) and words in page["data"]
    assert promises_a_rate(page)
