"""The GLM under every likelihood: equivalent statements of one problem give one fit."""

import pytest
import scipy.sparse
import torch

from pyro_dropout import GLM, FastELBO, fit
from pyro_dropout.guides import FORGuide
from tests import cases

every = pytest.mark.parametrize("likelihood", cases.LIKELIHOODS)
FIRST = [True] + [False] * 5


def fitted(likelihood, x, y, rows=None, **options):
    model = cases.make_glm(likelihood, x.shape[1], **options)
    return fit(model, FORGuide(model), x, y, tol=1e-10, **(rows or {}))


def assert_same(first, second, x, other_x=None):
    close = {"atol": 2e-3, "rtol": 2e-3}
    assert first.elbo == pytest.approx(second.elbo, abs=2e-3)
    torch.testing.assert_close(first.keep_prob()["z"], second.keep_prob()["z"], **close)
    expected = second.predict(x if other_x is None else other_x)
    torch.testing.assert_close(first.predict(x), expected, **close)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@every
def test_it_finds_the_input_that_matters(likelihood, dtype):
    x, y = cases.simulate(likelihood, 150)
    # Each row has a twin with the other inputs negated, so that none goes with y by chance.
    x, y = torch.cat([x, x * (2 * torch.tensor(FIRST) - 1)]), torch.cat([y, y])
    model = cases.make_glm(likelihood, 6).to(dtype)
    posterior = fit(model, FORGuide(model), x.to(dtype), y)
    assert posterior.converged
    assert (posterior.keep_prob()["z"] > 0.5).tolist() == FIRST
    effect = 0.8 if model.likelihood.link == "log" else 2.0
    theta, s = model.linear.weight[0, 0], model.linear.log_scale[0, 0].exp()
    assert abs(theta - effect) < 5 * s
    assert posterior.predict(x).dtype == dtype


@every
def test_a_weight_is_a_number_of_copies(likelihood):
    x, y = cases.simulate(likelihood, 100)
    counts = torch.arange(100) % 4
    copies = fitted(likelihood, x.repeat_interleave(counts, 0), y.repeat_interleave(counts, 0))
    assert_same(fitted(likelihood, x, y, {"sample_weight": counts}), copies, x)


@pytest.mark.parametrize("groups", [None, [0, 1, 0, -1, 1, 2]])
@every
def test_sparse_inputs_fit_as_dense_ones(likelihood, groups):
    x, y = cases.simulate(likelihood, 100)
    x = x * (x.abs() > 0.7)
    sparse = scipy.sparse.csr_matrix(x.numpy())
    dense_fit = fitted(likelihood, x, y, groups=groups)
    assert_same(fitted(likelihood, sparse, y, groups=groups), dense_fit, sparse, x)


@every
def test_the_columns_of_a_shared_mask_need_not_be_adjacent(likelihood):
    x, y = cases.simulate(likelihood, 100, 4)
    order = [0, 2, 1, 3]
    apart = fitted(likelihood, x, y, groups=[0, 1, 0, 1])
    assert_same(apart, fitted(likelihood, x[:, order], y, groups=[0, 0, 1, 1]), x, x[:, order])
    assert (apart.keep_prob()["z"] > 0.5).tolist() == [True, False]


@every
def test_an_offset_is_an_input_with_a_known_weight(likelihood):
    x, y = cases.simulate(likelihood, 50)
    model = cases.make_glm(likelihood, 6, False, groups=[-1, 0, 1, 2, 3, 4])
    guide = FORGuide(model)
    cases.scatter(model, guide, spread=0.3)
    expected = FastELBO().loss(model, guide, x, y)
    offset = (x[:, :1] * model.linear.weight[0]).detach().squeeze(-1)
    model.linear.weight.data[0] = 0
    assert FastELBO().loss(model, guide, x, y, offset=offset) == pytest.approx(expected)


@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial"])
def test_the_unit_of_exposure_does_not_matter(likelihood):
    offset = torch.randn(200, dtype=torch.float64)
    x, y = cases.simulate(likelihood, offset=offset)
    days, seconds = (fitted(likelihood, x, y, {"offset": offset + shift}) for shift in (0, 11.4))
    expected = days.predict(x, offset=offset)
    torch.testing.assert_close(
        seconds.predict(x, offset=offset + 11.4), expected, rtol=1e-3, atol=0
    )
    assert expected.mean() == pytest.approx(y.mean().item(), rel=0.1)


@pytest.mark.parametrize(
    "likelihood", [name for name in cases.LIKELIHOODS if name != "categorical"]
)
def test_several_targets_share_the_mask(likelihood):
    x, y = cases.simulate(likelihood, 400, n_outputs=2)
    posterior = fitted(likelihood, x, y, {"offset": torch.zeros(400)}, n_outputs=2)
    assert (posterior.keep_prob()["z"] > 0.5).tolist() == FIRST
    assert posterior.model.linear.weight[0].sign().tolist() == [1, -1]
    for method in ("gaussian", "mean_mask", "sample"):
        assert posterior.predict(x[:3], method=method).shape == (3, 2)
    assert posterior.log_density(x, y).shape == (400,)


@every
def test_minibatch_losses_average_to_the_whole_loss(likelihood):
    x, y = cases.simulate(likelihood, 60)
    x = x.sign()  # So that every batch has the whole's mean square, which sets the floor of tau.
    model = cases.make_glm(likelihood, 6, n_rows=60)
    guide = FORGuide(model)
    cases.scatter(model, guide, spread=0.3)
    parts = [FastELBO().loss(model, guide, x[i::3], y[i::3]) for i in range(3)]
    assert sum(parts) / 3 == pytest.approx(FastELBO().loss(model, guide, x, y))


@pytest.mark.parametrize("likelihood", ["normal", "bernoulli"])
def test_minibatches_reach_the_full_batchs_optimum(likelihood):
    x, y = cases.simulate(likelihood)
    model = GLM(6, likelihood)
    guide = FORGuide(model)
    batches = fit(model, guide, x, y, batch_size=50)
    assert model.n_rows is None
    whole = fit(model, guide, x, y)
    assert batches.elbo == pytest.approx(whole.elbo, abs=0.1)
    torch.testing.assert_close(batches.keep_prob()["z"], whole.keep_prob()["z"], atol=0.05, rtol=0)


def test_sampled_masks_reach_the_same_optimum():
    x, y = cases.simulate("normal")
    model = GLM(6, "normal")
    guide = FORGuide(model)
    sampled = fit(model, guide, x, y, method="score")
    reached = FastELBO().loss(model, guide, x, y)
    whole = fit(model, guide, x, y)
    assert reached == pytest.approx(whole.losses[-1], abs=0.3)
    torch.testing.assert_close(sampled.keep_prob()["z"], whole.keep_prob()["z"], atol=0.1, rtol=0)
