"""A user's own likelihood reaches the estimators, the report and the command."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from click.testing import CliRunner
from numpy.testing import assert_allclose
from pyro import distributions as dist
from sklearn.base import clone

from pyro_dropout import DropoutClassifier, DropoutRegressor, load
from pyro_dropout._cli import main
from pyro_dropout._evaluation.report import page
from pyro_dropout.likelihoods import Bernoulli, Categorical, Heteroscedastic, Likelihood, Normal
from pyro_dropout.likelihoods._base import CLASSES
from tests.report.reading import Page

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 3)), columns=["load", "heat", "age"])
WAIT = pd.Series(rng.gamma(2, np.exp(1 + 0.6 * X["load"]) / 2), name="wait")


@pytest.fixture
def erlang():
    class Erlang(Likelihood):
        key, link, ratio = "erlang_wait", "log", "mean"
        title, effect = "Erlang regression", "the logarithm of the mean {target}"
        support = "positive numbers"

        def __init__(self, n_outputs=1, *, stages=2, **options):
            self.stages = stages
            super().__init__(n_outputs, **options)

        def distribution(self, f):
            return dist.Gamma(float(self.stages), self.stages * (-f).exp(), validate_args=False)

        def allows(self, y):
            return y > 0

        def predictive_mean(self, f):
            return (f.mean + f.variance() / 2).exp()

        def conditional_cdf(self, y, f):
            return self.distribution(torch.tensor(f)).cdf(torch.tensor(y).clamp(min=0)).numpy()

        def initialize(self, y, weight, offset=None):
            return (weight * y).sum(0).log()

        def information(self):
            return float(self.stages)

    yield Erlang
    CLASSES.pop(Erlang.key, None)


def test_the_regressor_takes_it_and_agrees_with_statsmodels(erlang):
    model = DropoutRegressor(likelihood=erlang()).fit(X, WAIT)
    family = sm.families.Gamma(sm.families.links.Log())
    theirs = sm.GLM(WAIT, sm.add_constant(X["load"]), family).fit(scale=0.5)
    row = model.summary().loc["load"]
    assert model.select() == ["load"]
    assert_allclose([row["lower"], row["upper"]], theirs.conf_int().loc["load"], atol=0.01)
    assert row["mean_ratio"] == pytest.approx(np.exp(row["effect"]))
    lower, upper = model.predict_interval(X)
    assert WAIT.between(lower, upper).mean() == pytest.approx(0.9, abs=0.045)  # 3 standard errors
    with pytest.raises(ValueError, match=r"is -1 in row 3.* erlang_wait likelihood takes posi"):
        model.fit(X, WAIT.mask(WAIT.index == 3, -1))


def test_its_arguments_survive_cloning_and_saving(erlang, tmp_path):
    given = erlang(stages=9)
    model = clone(DropoutRegressor(likelihood=given, guide="for")).fit(X, WAIT)
    model.save(tmp_path / "model.pdo")
    loaded = load(tmp_path / "model.pdo")
    assert loaded.likelihood.stages == loaded.model_.likelihood.stages == 9
    assert_allclose(loaded.predict_interval(X[:5]), model.predict_interval(X[:5]))
    del CLASSES["erlang_wait"]
    with pytest.raises(ValueError, match="'erlang_wait' is unknown: import its class"):
        load(tmp_path / "model.pdo")


def test_the_command_and_the_report_speak_its_words(erlang, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(page, "picture", lambda *arguments, **options: "data:,")
    X.assign(wait=WAIT).to_csv("data.csv", index=False)
    command = ["fit", "data.csv", "--target=wait", "--folds=2", "--report=r.html"]
    assert "on log-mean" in CliRunner().invoke(main, [*command, "--likelihood=erlang-wait"]).stdout
    report = Page(tmp_path / "r.html")
    assert "times the mean" in report["findings"]
    assert "the logarithm of the mean wait" in report["effects"]
    assert "erlang-wait" in CliRunner().invoke(main, [*command, "--likelihood=other"]).stderr


def test_an_instance_gives_the_fit_of_its_name_and_is_left_as_it_was():
    given, Y = Normal(), np.column_stack([WAIT, X["heat"] + rng.normal(size=400)])
    by_instance, by_name = (
        DropoutRegressor(likelihood=kind).fit(X, Y) for kind in (given, "normal")
    )
    assert_allclose(by_instance.coef_, by_name.coef_)
    assert given.log_scale.tolist() == [0]


def test_the_classifier_takes_either_kind_of_likelihood():
    y = WAIT > 3
    plain = DropoutClassifier().fit(X, y).predict_proba(X)
    for likelihood in (Bernoulli(expectation="closed_form"), Categorical(2)):
        model = DropoutClassifier(likelihood=likelihood).fit(X, y)
        assert model.model_.likelihood.expectation == likelihood.expectation
        assert_allclose(model.predict_proba(X), plain, atol=0.04)


def test_a_likelihood_that_does_not_suit_is_refused():
    frozen = Normal().requires_grad_(False)
    for model, y, message in [
        (DropoutRegressor(likelihood=Bernoulli()), WAIT, "outcome is not 'class'"),
        (DropoutRegressor(likelihood=Heteroscedastic()), WAIT, "one predictor to an output"),
        (DropoutRegressor(likelihood=frozen), WAIT, "frozen parameter"),
        (DropoutClassifier(likelihood=Normal()), WAIT > 3, "outcome is 'class'"),
        (DropoutClassifier(likelihood=Bernoulli()), np.arange(400) % 3, "y has 3 classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, y)
    with pytest.raises(ValueError, match="belongs to Normal"):
        type("Other", (Likelihood,), {"key": "normal"})
