"""The library's parts inside a user's own Pyro code: right, or refused with a reason."""

import gc
import warnings
import weakref

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import SVI, JitTrace_ELBO, TraceGraph_ELBO
from sklearn.exceptions import ConvergenceWarning

from pyro_dropout import GLM, MLP, FastELBO, MaskedLinear, Moments, Posterior, fit, likelihoods
from pyro_dropout.guides import FORGuide
from tests import cases

FEW = {"max_steps": 5, "tol": 0}


def data(n_rows=100):
    return [values.float() for values in cases.simulate("normal", n_rows, 3)]


class Own(torch.nn.Module):
    def __init__(self, read):
        super().__init__()
        self.layer, self.read = MaskedLinear("z", 3, 1), read

    def forward(self, x, y=None):
        f = self.read(self.layer(x, noise_scale=1.0) + 0.0)[..., 0]
        with pyro.plate("rows", len(x)):
            pyro.sample("y", dist.Normal(f, 1.0), obs=y)


@pytest.mark.parametrize("elbo", [None, FastELBO, TraceGraph_ELBO])
def test_a_dropped_variance_is_named(elbo):
    def run(read):
        model = Own(read)
        if elbo is None:
            return fit(model, FORGuide(model), *data(), **FEW)
        return cases.train(model, FORGuide(model), elbo(), *data(), steps=1)

    with pytest.warns(UserWarning, match=r"drops its variance.*rsample\(\)"):
        run(lambda f: f.mean)
    with warnings.catch_warnings(action="error"):
        run(Moments.rsample)


def test_draws_of_the_output_give_the_exact_bound_and_fit_knows_that_they_are_random():
    (x, y), own, glm = data(), Own(Moments.rsample), GLM(3, "normal")
    glm.likelihood.log_scale.requires_grad_(False)
    cases.scatter(own.layer)
    glm.linear.load_state_dict(own.layer.state_dict())
    losses = torch.tensor([FastELBO().loss(own, FORGuide(own), x, y) for _ in range(60)])
    assert cases.standard_errors_off(losses, FastELBO().loss(glm, FORGuide(glm), x, y)) < 4.5
    posterior = fit(own, FORGuide(own), x, y, max_steps=150, tol=0)
    assert len(posterior.losses) == 150  # L-BFGS would have given up.
    assert posterior.keep_prob()["z"].argmax() == 0
    means = [posterior.predict(x, method="gaussian", num_samples=100, seed=s) for s in (0, 1)]
    assert (means[0] - means[1]).std() < 0.15


def test_sums_and_draws_of_moments_agree_with_monte_carlo():
    root = torch.randn(2, 2).double()
    cov = (root @ root.T).expand(20_000, 2, 2)
    first = Moments(torch.ones(20_000, 2).double(), cov.diagonal(dim1=1, dim2=2), cov)
    second = Moments(torch.tensor([[0.0, 2]]).double(), torch.tensor([[1.0, 3]]).double())
    draws = (torch.ones(2) + first + second + 1).rsample()
    centred = draws - torch.tensor([3.0, 5])
    assert cases.standard_errors_off(centred, 0.0) < 4.5
    products = centred[:, None] * centred[..., None]
    assert cases.standard_errors_off(products, cov[0] + second.var[0].diag()) < 4.5
    assert cases.standard_errors_off(products, cov[0]) > 9
    with pytest.raises(ValueError, match=r"unsqueeze\(-1\)"):
        Moments(torch.zeros(5, 1)) + torch.zeros(5)


def plain_guide(x, y=None):
    keep = pyro.param("keep", lambda: x.new_zeros(3)).sigmoid()
    pyro.sample("z", dist.Bernoulli(keep).to_event(1))


def test_a_plain_function_is_a_guide():
    (x, y), model = data(), GLM(3, "normal")
    posterior = fit(model, plain_guide, x, y)
    keep = posterior.keep_prob()["z"]
    assert keep.equal(pyro.param("keep").sigmoid())
    assert keep.round().tolist() == [1, 0, 0]
    own = Posterior(model, plain_guide)
    pyro.param("keep").data.zero_()
    assert own.keep_prob()["z"].equal(keep)
    assert own.to_arviz(x, y, num_samples=5)["posterior"]["z"].shape == (1, 5, 3)


@pytest.mark.parametrize("message", ["no mask of the model", "depends on the mask"])
def test_the_fast_path_refuses_masks_that_depend_on_other_masks(message):
    model = MLP(3, 2, "normal")

    def guide(x, y=None):
        keep = pyro.param("logit", torch.zeros(())).sigmoid()
        if message == "no mask of the model":
            keep = pyro.sample("a", dist.Bernoulli(keep), infer={"is_auxiliary": True}) / 2
        z = pyro.sample("z", dist.Bernoulli(keep).expand([3]).to_event(1))
        pyro.sample("z_1", dist.Bernoulli(0.1 + 0.8 * z[:2]).to_event(1))

    with pytest.raises(ValueError, match=message):
        FastELBO().loss_and_grads(model, guide, *data())
    with pytest.raises(ValueError, match=message):
        fit(model, guide, *data())


def test_a_hand_written_model_reaches_arviz_and_its_prior():
    (x, y), model = data(), Own(Moments.rsample)
    guide = FORGuide(model)
    cases.train(model, guide, FastELBO(), x, y, steps=40, lr=0.1)
    assert Posterior(model, guide).predict(x, num_samples=3).shape == (100,)
    posterior = Posterior(model, guide)
    assert posterior.to_arviz(x, y, num_samples=3)["log_likelihood"]["y"].shape == (1, 3, 100)
    prior = posterior.prior_predictive(x, num_samples=100)
    assert prior["y"].shape == (100, 100)
    assert cases.standard_errors_off(prior["z_weight"], 0.0) < 4.5
    assert model.layer.weight[0] > 1


def test_a_network_fits_by_default_and_a_collapse_is_named():
    x = torch.randn(300, 6)
    y = x[:, 0].abs() + torch.sin(2 * x[:, 1]) + 0.1 * torch.randn(300)
    model = MLP(6, (16,), "normal")
    with warnings.catch_warnings(action="error"):
        posterior = fit(model, FORGuide(model), x, y, max_steps=1000, tol=0)
    assert (posterior.predict(x) - y).var() < 0.1 * y.var()
    model.reset_parameters()
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        fit(model, FORGuide(model), x, torch.randn(300), warm_start=True)


def test_module_local_params_give_the_same_fit():
    (x, y), model = data(), GLM(3, "normal")
    guide = FORGuide(model)
    expected = fit(model, guide, x, y).predict(x)
    with pyro.settings.context(module_local_params=True):
        for one in (guide, FORGuide(model)):
            assert fit(model, one, x, y).predict(x).equal(expected)
            cases.train(model, one, TraceGraph_ELBO(), x, y, steps=2)


def test_an_optimiser_keeps_its_names_after_another_fit_and_nothing_leaks():
    (x, y), model, optimiser = data(), GLM(3, "normal"), pyro.optim.Adam({"lr": 0.1})
    SVI(model, FORGuide(model), optimiser, FastELBO()).step(x, y)
    names, weight = set(optimiser.get_state()), weakref.ref(model.linear.weight)
    other = GLM(3, "normal")
    fit(other, FORGuide(other), x, y).predict(x)
    assert set(optimiser.get_state()) == names
    del model, optimiser
    gc.collect()
    assert weight() is None


def test_a_fit_under_inference_mode():
    model = GLM(3, "normal")
    guide = FORGuide(model)
    with torch.inference_mode():
        x, y = data()
        assert fit(model, guide, x, y).predict(x).shape == (100,)
        inside = GLM(3, "normal")
        with pytest.raises(ValueError, match="built under torch"):
            fit(inside, FORGuide(inside), x, y)


def test_numpy_outcomes_are_split_into_batches():
    class Linear(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.likelihood = MaskedLinear("z", 3, 1), likelihoods.Normal()

        def forward(self, x, y=None):
            return self.likelihood(self.layer(x), y)

    (x, y), model = data(), Linear()
    pair = (fit(model, FORGuide(model), x, v, batch_size=1, **FEW) for v in (y, y.numpy()))
    assert np.array_equal(*(posterior.losses for posterior in pair))


@pytest.mark.filterwarnings("ignore")
def test_the_jit_and_a_guide_of_another_width_are_explained():
    model = GLM(3, "normal")
    with pytest.raises(NotImplementedError, match="JIT"):
        cases.train(model, FORGuide(model), JitTrace_ELBO(), *data(), steps=1)
    for elbo in (FastELBO, TraceGraph_ELBO):
        with pytest.raises(ValueError, match="Build the guide on this model"):
            cases.train(model, FORGuide(GLM(5, "normal")), elbo(), *data(), steps=1)
