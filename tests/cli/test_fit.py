"""`fit` and `predict`, from a file to a file."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyro_dropout import DropoutClassifier, DropoutRegressor, load
from pyro_dropout._regression import network_start
from pyro_dropout._regression.network_start import recipe_for
from tests.report.reading import Page

FIT = ("fit", "data.csv", "--target", "Status")
RNG = np.random.default_rng(1)
X = pd.DataFrame(RNG.normal(size=(200, 3)).round(3), columns=["a", "b", "c"])


def test_a_table_goes_to_findings_a_model_a_report_and_predictions(run, customers, no_pictures):
    result = run(*FIT, "--out=m.pdo", "--report=r.html", "--summary=s.csv", "--folds=2")
    assert "Task: classification (inferred" in result.stderr
    starred = [line.split()[1] for line in result.stdout.splitlines() if line.startswith("* ")]
    assert set(starred) == {"age", "town"}
    assert "log-odds of 'stayed'" in result.stdout
    report = Page(Path("r.html"))
    assert "2 of the 3 inputs" in report["findings"]
    assert re.search(r"chance of Status = stayed [^.]*falls with [^.]*age", report["findings"])
    assert "Left out 'customer_id'" in report["data"]
    assert "income" in report["data"]
    assert {"age", "income"} <= set(pd.read_csv("s.csv").iloc[:, 0])

    customers.iloc[:, ::-1].drop(columns="Status").to_csv("new.csv", index=False, sep=";")
    table = run.table("predict", "m.pdo", "new.csv")
    assert list(table) == ["customer_id", "prediction", "prob_left", "prob_stayed"]
    assert table["customer_id"].equals(customers["customer_id"])
    inputs = customers[["age", "income", "town"]]
    in_python = DropoutClassifier().fit(inputs, customers["Status"])
    np.testing.assert_allclose(table.iloc[:, 2:], in_python.predict_proba(inputs), atol=1e-6)
    assert list(table["prediction"]) == list(in_python.predict(inputs))


def test_numbers_get_intervals_at_the_level_asked_for(run):
    y = 2 * X["a"] + RNG.normal(size=200)
    piped = X.assign(y=y).to_csv(index=False)
    assert "Task: regression" in run("fit", "-", "--target=y", "--out=m.pdo", input=piped).stderr
    table = run.table("predict", "m.pdo", "-", "--level=0.5", "--keep=y", input=piped)
    assert list(table) == ["y", "prediction", "lower", "upper"]
    assert table["y"].between(table["lower"], table["upper"]).mean() == pytest.approx(0.5, abs=0.1)


def test_counts_scale_with_their_exposure_and_missing_codes_are_remembered(run):
    years = RNG.uniform(0.5, 4, 200)
    data = X.assign(years=years, claims=RNG.poisson(years * np.exp(X["a"] - 1)))
    data.loc[0, "b"] = -999
    data.to_csv("data.csv", index=False)
    run("fit", "data.csv", "--target=claims", "--exposure=years", "--missing=-999", "--out=m.pdo")
    Path("new.csv").write_text("a,b,c,years\n1,,0,1\n1,-999,0,10\n")
    one, ten = run.table("predict", "m.pdo", "new.csv")["prediction"]
    assert ten == pytest.approx(10 * one, rel=1e-4)
    assert one == pytest.approx(1, rel=0.3)
    X.to_csv("new.csv", index=False)
    assert "no column 'years'" in run.error("predict", "m.pdo", "new.csv")


def test_counts_are_inferred_and_never_predicted_below_zero(run):
    X.assign(visits=RNG.poisson(np.exp(X["a"]))).to_csv("data.csv", index=False)
    assert "as counts" in run("fit", "data.csv", "--target=visits", "--out=m.pdo").stderr
    assert run.table("predict", "m.pdo", "data.csv")["lower"].min() == 0


def test_weights_and_kept_columns_reach_the_fit(run):
    data = X.assign(y=X["a"] + RNG.normal(size=200), n=RNG.integers(0, 3, 200))
    data.to_csv("data.csv", index=False)
    run("fit", "data.csv", "--target=y", "--weight=N", "--always-keep=C", "--out=m.pdo")
    in_python = DropoutRegressor(always_keep=["c"])
    in_python.fit(X, data["y"], sample_weight=data["n"])
    np.testing.assert_allclose(load("m.pdo").coef_, in_python.coef_, atol=1e-5)


def test_a_network_is_fitted_on_request(run, monkeypatch):
    monkeypatch.setattr(
        network_start, "recipe_for", lambda n_rows, *_: recipe_for(n_rows, 20, None)
    )
    X.assign(y=X["a"] ** 2).to_csv("data.csv", index=False)
    assert "Fitted 3" in run("fit", "data.csv", "--target=y", "--hidden=4,3", "--out=m").stdout
    assert load("m").model_.hidden_layer_sizes == (4, 3)
    assert run.table("predict", "m", "data.csv").notna().all(axis=None)


def test_a_model_from_python_with_two_targets_predicts_both(run):
    targets = pd.DataFrame({"u": X["a"], "v": 100 - X["b"]}) + RNG.normal(size=(200, 2))
    model = DropoutRegressor(guide="for").fit(X, targets)
    model.save("m.pdo")
    X.to_csv("new.csv", index=False)
    table = run.table("predict", "m.pdo", "new.csv")
    np.testing.assert_allclose(table[["u_prediction", "v_prediction"]], model.predict(X), 1e-6)
    assert (table["v_lower"] > table["u_upper"]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--report=data.csv"], "would overwrite an input"),
        (["--out=a", "--report=a"], "would overwrite the file of --out"),
        (["--out=nowhere/m.pdo"], "the folder is missing"),
        (["--fdr=10"], "write 10% as 0.1"),
        (["--hidden=wide"], "'wide' is not a valid integer"),
        (["--task=regression"], "line 2: 'stayed'"),
        (["--task=classification", "--likelihood=poisson"], "is for regression"),
        (["--always-keep=customer_id"], "which is not an input"),
        (["--weight=income"], "line 5: 'income' is empty, and must be a number"),
        (["--group=income"], "line 5: 'income' is empty"),
        (["--weight=Status"], "disagree about 'Status'"),
        (["--ignore=age,income,town"], "no input column"),
        (["--reprot=r.html"], "--report"),
    ],
)
def test_mistakes_get_one_line(run, customers, arguments, message):
    assert message in run.error(*FIT, *arguments)


def test_a_count_that_is_none_is_named_with_its_line(run):
    Path("data.csv").write_text("x,n\n0.1,1\n0.7,2.5\n0.3,0\n")
    message = run.error("fit", "data.csv", "--target=n", "--likelihood=poisson")
    assert "line 3: 'n' is '2.5', and must be a count" in message


@pytest.mark.parametrize("option", [[], ["--effects", "linear"]])
def test_curves_are_the_default_and_a_linear_fit_is_obeyed(run, option):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(20, 80, 400), "other": rng.normal(size=400)})
    table["pay"] = table["age"].clip(upper=45) + rng.normal(size=400)
    table.to_csv("pay.csv", index=False)
    result = run("fit", "pay.csv", "--target", "pay", *option)
    found = re.search(r"age: rises until about 4[456], then levels off", result.stdout)
    assert bool(found) != bool(option)


def test_python_and_the_command_fit_the_same_model_to_a_dated_panel(run):
    rng = np.random.default_rng(0)
    shop, week = np.divmod(np.arange(900), 30)
    table = pd.DataFrame(rng.normal(size=(900, 2)), columns=["price", "other"]).assign(
        receipt_id=rng.permutation(900),
        shop=[f"s{number}" for number in shop],
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * week, "D"),
    )
    level = rng.normal(size=30)[shop] + rng.normal(0, 0.7, 30).cumsum()[week]
    y = level - table["price"] + rng.normal(0, 0.5, 900)
    table.assign(y=y).to_csv("shops.csv", index=False)
    result = run("fit", "shops.csv", "--target=y", "--out=m.pdo")
    model = DropoutRegressor().fit(table, y)
    assert {"clusters", "drift"} <= set(model.structure_["part"])
    assert all(reason in result.stdout for reason in model.structure_["reason"])
    predicted = run.table("predict", "m.pdo", "shops.csv")["prediction"]
    np.testing.assert_allclose(predicted, model.predict(table), atol=0.02)
    run("fit", "shops.csv", "--target=y", "--out=m.pdo", "--drift=none", "--random=none")
    assert {"clusters", "drift"}.isdisjoint(load("m.pdo").structure_["part"])
