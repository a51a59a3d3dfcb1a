"""Each way of fitting gives on a GPU what it gives on the CPU."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from pyro_dropout import (
    DropoutClassifier,
    DropoutRegressor,
    DropoutSurvival,
    DropoutVAR,
    fit,
    load,
    sample_masks,
)
from pyro_dropout.guides import FORGuide
from tests.cases import LIKELIHOODS, make_glm, simulate

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device.")

DEVICES = "cpu", "cuda"

TABLES = {
    "two classes": (DropoutClassifier, {}, lambda f: f > 0),
    "three classes": (DropoutClassifier, {}, lambda f: np.digitize(f, [-1, 1])),
    "ordinal": (DropoutClassifier, {"likelihood": "ordinal"}, lambda f: np.digitize(f, [-1, 1])),
    "values": (DropoutRegressor, {}, lambda f: f),
    "counts": (DropoutRegressor, {"likelihood": "poisson"}, lambda f: np.exp(f / 2).round()),
    "curves": (DropoutRegressor, {"effects": "interactions"}, np.abs),
    "clusters": (DropoutRegressor, {"random_effects": ["school"]}, lambda f: f),
    "survival": (DropoutSurvival, {}, lambda f: np.c_[np.exp(f.clip(max=1)), f < 1]),
}


@pytest.mark.parametrize("case", TABLES)
def test_table_estimators(case, rng, tmp_path):
    kind, options, outcome = TABLES[case]
    X = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("abcd")).assign(
        school=[*range(20)] * 15
    )
    y = outcome((2 * X["a"] + X["b"]).to_numpy() + rng.normal(size=300))
    here, there = (kind(device=device, **options).fit(X, y) for device in DEVICES)
    assert_allclose(there.keep_prob_, here.keep_prob_, atol=0.05)
    assert_allclose(there.log_density(X, y), here.log_density(X, y), atol=0.1)
    there.save(tmp_path / "model.pdo")
    assert_allclose(load(tmp_path / "model.pdo").log_density(X, y), there.log_density(X, y), 1e-4)


def test_a_network(rng):
    X = rng.normal(size=(300, 4))
    y = abs(X[:, 0]) + 0.1 * rng.normal(size=300)
    here, there = (DropoutRegressor(hidden_layer_sizes=(8,), device=d).fit(X, y) for d in DEVICES)
    assert there.score(X, y) == pytest.approx(here.score(X, y), abs=0.03)


def test_series(rng):
    series = rng.normal(size=(200, 3))
    series[1:, 1] += 0.8 * series[:-1, 0]
    here, there = (DropoutVAR(2, device=device).fit(series) for device in DEVICES)
    assert_allclose(there.coefs_, here.coefs_, atol=0.01)
    assert_allclose(there.forecast(3).paths.mean(0), here.forecast(3).paths.mean(0), atol=0.2)


def fitted(likelihood, data, device):
    model = make_glm(likelihood, 6)
    return fit(model, FORGuide(model), *data, device=device)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_fit(likelihood):
    data = simulate(likelihood, 200)
    here, there = (fitted(likelihood, data, device) for device in DEVICES)
    assert there.elbo == pytest.approx(here.elbo, abs=0.05)
    assert_allclose(there.keep_prob()["z"].cpu(), here.keep_prob()["z"], atol=0.02)


def test_the_sampler():
    data = simulate("normal", 200)
    here, there = (sample_masks(fitted("normal", data, device), *data) for device in DEVICES)
    assert_allclose(there.keep_prob()["z"].cpu(), here.keep_prob()["z"], atol=0.05)
