"""What stands in for many points, where the predictor varies little."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from pyro_dropout import DropoutClassifier, Moments, load
from pyro_dropout.likelihoods import Categorical, NegativeBinomial, Poisson, StudentT


def logits(size, variance):
    """Return moments, with variances up to this, and draws from them."""
    generator = torch.Generator().manual_seed(size)
    mean, noise = (
        torch.randn(*shape, size, generator=generator, dtype=torch.float64)
        for shape in [(12,), (10_000, 12)]
    )
    f = Moments(2 * mean, variance * torch.rand(12, size, generator=generator).double())
    return f, f.perturb(torch.cat([noise, -noise]))


@pytest.mark.parametrize("size", [3, 14, 40])
@pytest.mark.parametrize(("variance", "gap"), [(0.05, 0.001), (0.3, 0.01), (4, 0.7)])
def test_the_softmaxs_closed_form_is_a_bound_and_tight_for_small_variances(size, variance, gap):
    (f, draws), y = logits(size, variance), torch.ones(12, 1)
    bound = Categorical(size, expectation="closed_form").expected_log_prob(y, f)[:, 0]
    exact = draws.log_softmax(-1)[..., 1].mean(0)
    assert (bound < exact + 0.01 * variance).all()
    assert (exact - bound).mean() < gap


@pytest.mark.parametrize("size", [3, 14, 40])
@pytest.mark.parametrize(("variance", "gap"), [(0.2, 0.003), (4, 0.03)])
def test_its_predictions_are_the_expected_softmax(size, variance, gap):
    (f, draws), quick = logits(size, variance), Categorical(size, expectation="closed_form")
    prob = quick.predictive_mean(f)
    assert_allclose(prob, draws.softmax(-1).mean(0), atol=gap)
    assert_allclose(quick.predictive_log_density(torch.ones(12, 1), f)[:, 0], prob[:, 1].log())


def test_a_long_table_of_many_classes_takes_it_and_loses_nothing(rng, tmp_path):
    X = rng.normal(size=(4000, 6))
    y = (X[:, :2] @ rng.normal(size=(2, 12)) + rng.gumbel(size=(4000, 12))).argmax(1)
    model = DropoutClassifier().fit(X[:1000], y[:1000])
    assert model.model_.likelihood.expectation == "closed_form"
    assert sorted(model.select()) == [0, 1]
    prob = model.predict_proba(X[1000:])
    oracle = LogisticRegression().fit(X[:1000, :2], y[:1000]).predict_proba(X[1000:, :2])
    assert log_loss(y[1000:], prob) < 1.005 * log_loss(y[1000:], oracle)
    model.save(tmp_path / "model.pdo")
    assert_allclose(load(tmp_path / "model.pdo").predict_proba(X[1000:]), prob)


@pytest.mark.parametrize("seed", range(5))
def test_rows_far_out_in_a_skewed_column_do_not_inflate_its_effects(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(900, 2))
    y = (X @ rng.normal(size=(2, 12)) + rng.gumbel(size=(900, 12))).argmax(1)
    model = DropoutClassifier(effects="linear").fit(X := np.exp(1.5 * X), y)
    assert model.model_.likelihood.expectation == "closed_form"
    unshrunk = LogisticRegression(C=1e4, solver="newton-cholesky").fit(X, y).coef_
    ours, theirs = (abs(coef - coef.mean(0)).max() for coef in (model.coef_, unshrunk))
    assert 0.6 * theirs < ours < 1.1 * theirs


@pytest.mark.parametrize("kind", [StudentT, Poisson, NegativeBinomial])
def test_a_cdf_is_as_accurate_at_every_spread(kind, rng):
    likelihood = kind().double()
    noise = [part.detach() for part in likelihood.noise()]
    mean, std = rng.uniform(0, 4, (300, 1)), np.geomspace(0.003, 0.6, 300)[:, None]
    y = (
        np.exp(mean + rng.normal(0, 0.4, mean.shape)).round()
        if kind.discrete
        else mean[::-1].copy()
    )
    grid = np.linspace(-8, 8, 2001)[:, None, None]
    weights = np.exp(-0.5 * grid**2) / np.exp(-0.5 * grid**2).sum()
    exact = likelihood.conditional_cdf(y, mean + std * grid, *map(np.asarray, noise)) * weights
    found = likelihood.predictive_cdf(y, Moments(torch.tensor(mean), torch.tensor(std**2)), *noise)
    assert_allclose(found, exact.sum(0), atol=2e-5)
