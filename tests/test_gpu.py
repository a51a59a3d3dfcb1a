"""Each way of fitting gives on a GPU what it gives on the CPU.

Without one these are skipped, and `test_simulated_device` runs them in a process of its own.
"""

import copy
import os
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose
from pyro.infer import SVI, TraceGraph_ELBO
from pyro.optim import Adam
from torch import nn

from pyro_dropout import (
    MLP,
    DropoutClassifier,
    DropoutRegressor,
    DropoutSurvival,
    DropoutVAR,
    Stream,
    fit,
    load,
    sample_masks,
)
from pyro_dropout._data.workers import Workers
from pyro_dropout._variational.rows import place
from pyro_dropout.guides import FORGuide
from tests.cases import FAMILIES, LIKELIHOODS, make_glm, make_guide, simulate
from tests.nn.setting import convolutional, masked_with

if os.environ.get("SIMULATE_DEVICE"):
    from tests.simulated_device import install

    GPU = install().type
else:
    GPU = "cuda" if torch.cuda.is_available() else None

pytestmark = pytest.mark.skipif(GPU is None, reason="There is no CUDA device.")

DEVICES = "cpu", GPU

FORMS = {"dense": lambda x: x, "sparse": scipy.sparse.csr_array, "stream": Stream}


def three(f):
    return np.digitize(f, [-1, 1])


TABLES = {
    "two classes": (DropoutClassifier, {"always_keep": ["b"]}, lambda f: f > 0),
    "three classes": (DropoutClassifier, {"guide": "for"}, three),
    "ordinal": (DropoutClassifier, {"likelihood": "ordinal"}, three),
    "values": (DropoutRegressor, {"prior_keep": 0.3}, lambda f: f),
    "two targets": (DropoutRegressor, {"guide": "uor"}, lambda f: np.c_[f, f[::-1]]),
    "heavy tails": (DropoutRegressor, {"likelihood": "student_t"}, lambda f: f),
    "uneven noise": (DropoutRegressor, {"noise": "input"}, lambda f: f),
    "counts": (DropoutRegressor, {"likelihood": "poisson"}, lambda f: np.exp(f / 2).round()),
    "curves": (DropoutRegressor, {"effects": "interactions"}, np.abs),
    "clusters": (DropoutRegressor, {"random_effects": ["school"]}, lambda f: f),
    "clustered classes": (DropoutClassifier, {"random_effects": ["school"]}, lambda f: f > 0),
    "survival": (DropoutSurvival, {}, lambda f: np.c_[np.exp(f.clip(max=1)), f < 1]),
}


def table(rng):
    X = pd.DataFrame(rng.normal(size=(300, 3)), columns=list("abc"))
    X = X.assign(kind=[*"uvw"] * 100, school=[*range(20)] * 15)
    return X, (2 * X["a"] + X["b"]).to_numpy() + rng.normal(size=300)


def check_uses(model, X, y, folder):
    """It exports, and comes back the same from a file and from a pickle."""
    assert model.to_arviz(X, y, num_samples=20).posterior["z"].sizes["draw"]
    model.save(folder / "model.pdo")
    for other in (load(folder / "model.pdo"), pickle.loads(pickle.dumps(model))):
        assert_allclose(other.predict(X).astype(float), model.predict(X).astype(float), 0.02, 0.02)


@pytest.mark.parametrize("case", TABLES)
def test_table_estimators(case, rng, tmp_path):
    kind, options, outcome = TABLES[case]
    X, f = table(rng)
    y, weight = outcome(f), 1 + np.arange(300) % 2
    here, there = (kind(device=device, **options).fit(X, y, weight) for device in DEVICES)
    assert_allclose(there.keep_prob_, here.keep_prob_, atol=0.05)
    assert_allclose(there.log_density(X, y), here.log_density(X, y), atol=0.1)
    assert_allclose(there.contributions(X), here.contributions(X), atol=0.1)
    check_uses(there, X, y, tmp_path)


@pytest.mark.parametrize("kind", ["words", "wide", "stream", "collinear"])
def test_kinds_of_table(kind, rng):
    X = rng.normal(size=(300, 400 if kind in ("words", "wide") else 4))
    if kind == "words":
        X = 1.0 * (np.append(0, np.full(399, 2)) < X)
    y = 3 * X[:, 0] + rng.normal(size=300)
    if kind == "collinear":
        X[:, 1] = X[:, 2] + 0.01 * X[:, 0]
        X = X[:, 1:]
    X = Stream(X) if kind == "stream" else X
    model, y = (DropoutClassifier, y > 1.5) if kind == "words" else (DropoutRegressor, y)
    here, there = (model(device=device).fit(X, y) for device in DEVICES)
    assert_allclose(there.keep_prob_, here.keep_prob_, atol=0.05)
    assert_allclose(there.log_density(X, y), here.log_density(X, y), atol=0.1)


def test_the_report(rng, tmp_path):
    X, y = table(rng)
    DropoutRegressor(guide="for", device=GPU).fit(X, y).report(X, y, tmp_path / "fit.html", cv=2)
    assert "school" in (tmp_path / "fit.html").read_text(encoding="utf-8")


def test_a_network(rng, tmp_path):
    X = rng.normal(size=(300, 4))
    y = abs(X[:, 0]) + 0.1 * rng.normal(size=300)
    options = {"hidden_layer_sizes": (8,), "prune": True, "max_steps": 100}
    here, there = (DropoutRegressor(**options, device=device).fit(X, y) for device in DEVICES)
    assert there.score(X, y) == pytest.approx(here.score(X, y), abs=0.03)
    check_uses(there, X, y, tmp_path)


@pytest.mark.parametrize("options", [{}, {"mask": "source", "seasonal": 4, "transform": "auto"}])
def test_series(options, rng, tmp_path):
    series, exog = rng.normal(size=(200, 3)), rng.normal(size=(203, 1))
    series[1:, 1] += 0.8 * series[:-1, 0]
    here, there = (DropoutVAR(2, **options, device=d).fit(series, exog[:200]) for d in DEVICES)
    assert_allclose(there.coefs_, here.coefs_, atol=0.01)
    there.save(tmp_path / "model.pdo")
    models = here, there, load(tmp_path / "model.pdo")
    first, *others = (model.forecast(3, exog_future=exog[200:]).paths.mean(0) for model in models)
    assert_allclose(others, [first] * 2, atol=0.2)
    assert there.to_arviz(series, exog[:200], num_samples=20).posterior["z"].sizes["draw"]
    there.report(series, tmp_path / "report.html", exog=exog[:200], exog_future=exog[200:], steps=3)


def both(make, *data, family="FORGuide", **options):
    """Fit on each device."""
    models = make(), make()
    guides = [make_guide(family, model, [6]) for model in models]
    return [
        fit(model, guide, *data, device=device, **options)
        for model, guide, device in zip(models, guides, DEVICES, strict=True)
    ]


def check_same(here, there, x, y, nats=0.05, gap=0.02):
    assert there.elbo == pytest.approx(here.elbo, abs=nats)
    assert_allclose(there.keep_prob()["z"].cpu(), here.keep_prob()["z"], atol=gap)
    assert there.predict(x, num_samples=2).device.type == GPU
    assert abs(there.log_density(x, y).mean().cpu() - here.log_density(x, y).mean()) < gap


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_each_likelihood(likelihood):
    data = simulate(likelihood, 200)
    here, there = both(lambda: make_glm(likelihood, 6), *data)
    check_same(here, there, *data)
    assert there.to_arviz(*data, num_samples=20).posterior["z"].sizes["draw"]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(family):
    data = simulate("normal", 200)
    check_same(*both(lambda: make_glm("normal", 6), *data, family=family), *data)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_input(form):
    x, y = simulate("normal", 200)
    x = FORMS[form](x.numpy())

    def make():
        return make_glm("normal", 6, groups=[0, 1, 1, 2, 3, -1])

    check_same(*both(make, x, y), x, y)
    noisy = {"batch_size": 100, "method": "score", "max_steps": 100, "tol": 0}
    check_same(*both(make, x, y, **noisy), x, y, nats=15, gap=0.3)


def test_a_hand_written_models_parameters_and_data_are_moved():
    model, guide = nn.Linear(2, 1), FORGuide(make_glm("normal", 2))
    rows = place(model, guide, ((torch.ones(3, 2),), {"y": torch.ones(3)}), GPU, False)
    moved = [*model.parameters(), *guide.parameters(), rows.call[0][0], rows.call[1]["y"]]
    assert all(tensor.device.type == GPU for tensor in moved)


@pytest.mark.parametrize("mistake", [lambda x: x + torch.ones(3), np.asarray, torch.ones(3).dot])
def test_the_device_refuses_a_mistake(mistake):
    with pytest.raises((RuntimeError, TypeError), match=r"same device|Tensor\.cpu"):
        mistake(torch.ones(3, device=GPU))


def test_a_checkpoint(tmp_path):
    data, model = simulate("normal", 200), make_glm("normal", 6)
    options = {"device": GPU, "tol": 0, "checkpoint": tmp_path / "fit", "checkpoint_every": 0}
    first, second = (fit(model, FORGuide(model), *data, max_steps=n, **options) for n in (3, 6))
    assert list(second.losses[:3]) == list(first.losses[:3]) and second.elbo > first.elbo


def test_the_sampler():
    data = simulate("bernoulli", 200)
    here, there = (sample_masks(p, *data) for p in both(lambda: make_glm("bernoulli", 6), *data))
    assert_allclose(there.keep_prob()["z"].cpu(), here.keep_prob()["z"], atol=0.05)


@pytest.mark.skipif(GPU != "cuda", reason="Pyro cannot track the provenance of a subclass.")
def test_stock_svi():
    model = MLP(6, 3).double().to(GPU)
    data = [part.to(GPU) for part in simulate("bernoulli", 100)]
    svi = SVI(model, FORGuide(model).to(GPU), Adam({"lr": 0.05}), TraceGraph_ELBO())
    losses = [svi.step(*data) for _ in range(40)]
    assert np.mean(losses[-10:]) < np.mean(losses[:10])


def test_a_wrapped_network():
    masked = masked_with(convolutional().double(), {"4": [0.9] * 8 + [0.0] * 8}).eval()
    x, moved = torch.randn(8, 2, 4, 4).double(), copy.deepcopy(masked).to(GPU)
    results = [
        [module(rows), module.penalty(), module.keep_prob(), module.pruned(rows)(rows)]
        for module, rows in ((masked, x), (moved, x.to(GPU)))
    ]
    torch.testing.assert_close(*results, check_device=False)
    draws = [masked.sample(x, 100), moved.sample(x.to(GPU), 100).cpu()]
    error = ((draws[0].var(0) + draws[1].var(0)) / 100).sqrt()
    assert ((draws[0].mean(0) - draws[1].mean(0)).abs() < 4.5 * error).all()
    moved.fit([(x, torch.arange(8) % 3)] * 10, nn.CrossEntropyLoss(), epochs=1)
    assert all(p.device.type == GPU and p.isfinite().all() for p in moved.parameters())


def test_a_group_with_no_cpu_backend_exchanges_on_the_gpu(monkeypatch):
    def all_reduce(tensor):
        if tensor.is_cpu:
            raise RuntimeError("No backend type associated with device type cpu")
        tensor.mul_(2)

    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda: f"{GPU}:nccl")
    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
    own = torch.arange(3.0)
    assert Workers(0, 2).sum(own) is own
    assert own.tolist() == [0, 2, 4]
