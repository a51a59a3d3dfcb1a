"""Weights and repeats are as much evidence as the rows behind them, and no more."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.utils.class_weight import compute_sample_weight

from pyro_dropout import DropoutClassifier, DropoutRegressor


def errors(model):
    table = model.summary()
    return ((table["upper"] - table["lower"]) / 3.92).to_numpy()


@pytest.mark.parametrize("scale", [1e-6, 1, 3000])
@pytest.mark.parametrize("whole", [False, True])
def test_survey_weights_of_any_scale_give_the_sandwichs_errors(scale, whole, rng):
    X, weight = rng.normal(size=(800, 3)), rng.lognormal(0, 0.6, 800)
    y = X[:, 0] + rng.normal(size=800)
    weight = scale * (np.ceil(10 * weight) if whole else weight)
    model = DropoutRegressor(always_keep=[0, 1, 2]).fit(X, y, weight)
    theirs = sm.WLS(y, sm.add_constant(X), weight).fit(cov_type="HC1")
    assert_allclose(errors(model), theirs.bse[1:], rtol=0.2)
    assert model.structure_["size"].tolist() == pytest.approx(
        [weight.sum() ** 2 / (weight @ weight)]
    )


@pytest.mark.parametrize("values", ["normal", "binary"])
def test_balanced_class_weights_select_no_noise(values):
    rng, chosen = np.random.default_rng(0), []
    for _ in range(4):
        X = rng.normal(size=(1500, 8)) if values == "normal" else rng.choice([-1, 1], (1500, 8))
        y = X[:, 0] - 3.3 > rng.logistic(size=1500)
        chosen += DropoutClassifier().fit(X, y, compute_sample_weight("balanced", y)).select(0.1)
    assert chosen.count(0) == 4 and len(chosen) <= 5


@pytest.mark.parametrize("shape", [(200, 8), (40, 100)])
def test_copied_rows_are_one_row(shape, rng):
    X = rng.normal(size=shape)
    y = X[:, 0] + rng.normal(size=len(X))
    once, often = (DropoutRegressor().fit(X.repeat(n, 0), y.repeat(n)) for n in (1, 5))
    assert_allclose(often.keep_prob_, once.keep_prob_, atol=1e-6)
    assert often.structure_["part"].tolist() == [*once.structure_["part"], "weights"]


def test_copies_of_rows_with_few_values_add_little(rng):
    X = rng.integers(2, size=(400, 7))
    y = X[:, 0] - 0.5 > rng.logistic(size=400)
    once, often = (DropoutClassifier(always_keep=[0]).fit(X, y, np.full(400, n)) for n in (1, 20))
    assert often.select(0.1) == [0]
    assert errors(often)[0] == pytest.approx(errors(once)[0], rel=0.2)


@pytest.mark.parametrize("width", [1, 3, 6])
def test_a_table_of_frequencies_keeps_its_evidence(width, rng):
    X = rng.integers(2, size=(5000, width))
    y = 0.3 * X[:, 0] > rng.logistic(size=5000)
    table = pd.DataFrame(np.c_[X, y]).value_counts().reset_index().to_numpy()
    model = DropoutClassifier(always_keep=[0]).fit(table[:, :-2], table[:, -2], table[:, -1])
    assert errors(model)[0] == pytest.approx(
        sm.Logit(y, sm.add_constant(X)).fit(disp=0).bse[1], rel=0.05
    )
    assert model.structure_.empty
    assert_allclose(DropoutClassifier(always_keep=[0]).fit(X, y).coef_, model.coef_)


def test_a_rule_over_few_values_keeps_its_evidence(rng):
    X = rng.integers(2, size=(300, 3))
    with pytest.warns(UserWarning, match="'x0' all but gives the target away"):
        assert DropoutClassifier().fit(X, X[:, 0]).log_density(X, X[:, 0]).min() > -0.05
