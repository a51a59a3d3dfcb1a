"""What the base derives from `distribution` alone, against SciPy and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from numpy.testing import assert_allclose
from pyro import distributions as dist
from scipy import stats

from pyro_dropout import GLM, DropoutRegressor, Moments, fit, load
from pyro_dropout._evaluation.report import page
from pyro_dropout.guides import FORGuide
from pyro_dropout.likelihoods import Likelihood

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 3)), columns=["load", "heat", "age"])
Y = rng.gamma(5, np.exp(3 + 0.6 * X["load"]) / 5)


class Gamma(Likelihood):
    link = "log"

    def build(self):
        self.log_shape = torch.nn.Parameter(torch.zeros(self.n_outputs))

    def noise(self):
        return (self.log_shape.exp(),)

    def distribution(self, f, shape):
        return dist.Gamma(shape, shape / f.exp(), validate_args=False)


class Terse(Likelihood):
    def __init__(self):
        super().__init__()
        self.log_shape = torch.nn.Parameter(torch.zeros(1))

    def distribution(self, f):
        return dist.Gamma(self.log_shape.exp(), (self.log_shape - f).exp())


@pytest.mark.parametrize("kind", [Gamma, Terse])
def test_a_plain_parameter_is_trained_reset_and_frozen(kind):
    model, x = GLM(3, kind()), X.to_numpy()
    posterior = fit(model, FORGuide(model), x, Y)
    assert model.likelihood.log_shape.exp().item() == pytest.approx(5, abs=1.1)  # 3 errors.
    assert_allclose(posterior.predict(x), np.exp(3 + 0.6 * X["load"]), rtol=0.2)
    density = posterior.log_density(x, Y)
    model.reset_parameters()
    assert model.likelihood.log_shape.item() == 0
    assert posterior.log_density(x, Y).equal(density)


def test_the_regressor_takes_it(tmp_path, monkeypatch):
    model = DropoutRegressor(likelihood=Gamma()).fit(X, Y)
    theirs = sm.GLM(Y, sm.add_constant(X["load"]), sm.families.Gamma(sm.families.links.Log())).fit()
    row = model.summary().loc["load"]
    assert_allclose([row["lower"], row["upper"]], theirs.conf_int().loc["load"], atol=0.01)
    lower, upper = model.predict_interval(X)
    assert ((lower < Y) & (upper > Y)).mean() == pytest.approx(0.9, abs=0.045)  # 3 errors.
    model.save(tmp_path / "model.pdo")
    assert_allclose(load(tmp_path / "model.pdo").predict_interval(X), (lower, upper))
    monkeypatch.setattr(page, "picture", lambda *arguments, **options: "data:,")
    model.report(X, Y, tmp_path / "report.html", cv=2)
    for bad in (0, -1):
        with pytest.raises(ValueError, match=f"is {bad} in row 3"):
            model.fit(X, np.where(np.arange(400) == 3, bad, Y))


@pytest.mark.parametrize(
    ("outcome", "ours", "theirs"),
    [
        ("measurement", lambda f: dist.StudentT(5.0, f, 0.3), lambda f: stats.t(5, f, 0.3)),
        (
            "measurement",
            lambda f: dist.Beta(8 * f.sigmoid(), 8 * (-f).sigmoid()),
            lambda f: stats.beta(8 / (1 + np.exp(-f)), 8 / (1 + np.exp(f))),
        ),
        (
            "measurement",
            lambda f: dist.TransformedDistribution(
                dist.Normal(f, 0.5), dist.transforms.ExpTransform()
            ),
            lambda f: stats.lognorm(0.5, scale=np.exp(f)),
        ),
        ("count", lambda f: dist.Poisson(f.exp()), lambda f: stats.poisson(np.exp(f))),
    ],
)
def test_the_mean_and_the_cdf(outcome, ours, theirs):
    members = {"outcome": outcome, "distribution": lambda self, f: ours(f)}
    likelihood, f = type("Own", (Likelihood,), members)(), np.array([[-0.7], [0.2], [1.0]])
    for y in (0, 1, 3) if outcome == "count" else (-1, 0, 0.3, 0.9, 4):
        found = likelihood.conditional_cdf(np.full_like(f, y), f)
        assert_allclose(found, theirs(f).cdf(y), atol=1e-4)
    draws = f + 0.5 * rng.normal(size=(20_000, 3, 1))
    means = theirs(draws).mean()
    found = likelihood.predictive_mean(Moments(torch.tensor(f), torch.full((3, 1), 0.25).double()))
    assert (abs(found.numpy() - means.mean(0)) < 4.5 * stats.sem(means)).all()


def test_the_start_is_maximum_likelihood_and_the_information_is_fishers():
    likelihood, (shape, _, scale) = Gamma().double(), stats.gamma.fit(Y, floc=0)
    y, weight = torch.tensor(Y)[:, None], torch.full((400, 1), 1 / 400).double()
    assert likelihood._start(y, weight, None).exp().item() == pytest.approx(shape * scale, rel=1e-3)
    assert likelihood.information().item() == pytest.approx(shape, rel=2e-3)
