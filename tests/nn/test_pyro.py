"""A wrapped network inside a Pyro model."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, TraceGraph_ELBO
from pyro.infer.autoguide import AutoGuideList, AutoNormal
from pyro.optim import Adam
from torch import nn

from pyro_dropout import FastELBO, Posterior, fit
from pyro_dropout.guides import FORGuide
from pyro_dropout.nn import MaskedModule
from tests.nn.setting import masked_with


def problem(**options):
    x = torch.randn(200, 4)
    net = nn.Sequential(nn.Linear(4, 1), nn.Flatten(0))
    masked = MaskedModule(net, n_rows=200, **options)

    def model(x, y=None):
        mean = masked(x)
        with pyro.plate("rows", len(x)):
            return pyro.sample("y", dist.Normal(mean, 0.5), obs=y)

    return masked, model, x, 2 * x[:, 0] + 1 + 0.5 * torch.randn(200)


@pytest.mark.parametrize("elbo", [FastELBO, TraceGraph_ELBO])
def test_stock_svi_trains_the_module_itself(elbo):
    masked, model, x, y = problem()
    guide = masked.guide(model)
    svi = SVI(model, guide, Adam({"lr": 0.05, "betas": (0.9, 0.9)}), elbo())
    for _ in range(250):
        svi.step(x, y)
    assert (masked.keep_prob()["0"] > 0.5).tolist() == [True, False, False, False]
    assert (masked.eval()(x) - y).std() < 0.6
    assert masked.net[0].bias.item() == pytest.approx(1, abs=0.2)
    draws = Predictive(model, guide=guide, num_samples=30)(x)
    assert draws["y"].shape == (30, 200) and (draws["y"].mean(0) - y).std() < 0.6


def test_fit_and_posterior_take_such_a_model():
    masked, model, x, y = problem()
    posterior = fit(model, masked.guide(model), x, y, max_steps=500, tol=0)
    assert (posterior.keep_prob()["net.0"] > 0.5).tolist() == [True, False, False, False]
    frozen = Posterior(model, masked.guide(model))
    with torch.no_grad():
        masked.net[0].weight.zero_()
    assert (frozen.predict(x) - y).std() < 0.6


def test_other_latents_and_modules_stand_beside_it():
    first, second = (MaskedModule(nn.Linear(2, 1), n_rows=9, name=name) for name in "ab")

    def model(x, y):
        scale = pyro.sample("scale", dist.LogNormal(0.0, 1.0))
        pyro.sample("y", dist.Normal(first(x) + second(x), scale).to_event(2), obs=y)

    guide = AutoGuideList(model)
    guide.extend([first.guide(model), second.guide(model)])
    guide.append(AutoNormal(poutine.block(model, expose=["scale"])))
    before = [p.clone() for module in (first, second) for p in module.parameters()]
    svi = SVI(model, guide, Adam({"lr": 0.1}), FastELBO())
    for _ in range(2):
        svi.step(torch.randn(9, 2), torch.randn(9, 1))
    after = [p for module in (first, second) for p in module.parameters()]
    assert not any(map(torch.equal, before, after))


def test_the_output_follows_the_mask_at_its_site():
    masked = masked_with(nn.Sequential(nn.Linear(2, 1, bias=False)))
    blind = poutine.condition(masked, {"net.0": torch.tensor([1.0, 0.0])})
    x = torch.tensor([[0.0, 1.0], [1.0, 0.0]])
    with poutine.mask(mask=False):
        output = blind(x)
    assert output[0].abs() < 1e-12 and output[1].abs() > 1e-3


def test_rates_learned_by_another_guide_are_not_taken_for_its_own():
    masked, model, x, y = problem()
    SVI(model, FORGuide(model), Adam({"lr": 0.05}), FastELBO()).step(x, y)
    with pytest.warns(UserWarning, match=r"masked\.guide\(model\)"):
        masked.keep_prob()


def test_vectorised_particles_are_refused():
    masked, model, x, y = problem()
    elbo = FastELBO(num_particles=200, vectorize_particles=True, max_plate_nesting=1)
    with pytest.raises(NotImplementedError, match="one draw"):
        elbo.loss(model, masked.guide(model), x, y)
