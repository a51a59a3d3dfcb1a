"""Pyro's own inference gets the right answer from the library's models, or is refused."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC, NUTS, SVI, TraceGraph_ELBO

from pyro_dropout import GLM, MLP, MaskedLinear, Posterior, fit
from pyro_dropout.guides import FORGuide
from pyro_dropout.likelihoods import Bernoulli

TRUE = [True, True, False, False, False, False]


def bends():
    x = torch.randn(300, 6)
    y = x[:, 0].abs() + torch.sin(2 * x[:, 1]) + 0.3 * torch.randn(300)
    return x, (y - y.mean()) / y.std()


def test_a_network_learns_under_svi_from_its_default_start():
    (x, y), model = bends(), MLP(6, (8,), "normal")
    guide = FORGuide(model)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.03}), TraceGraph_ELBO())
    for _ in range(500):
        svi.step(x, y)
    assert (guide.keep_prob()["z"] > 0.5).tolist() == TRUE
    assert (Posterior(model, guide).predict(x) - y).square().mean() < 0.3


@pytest.mark.parametrize("seed", [1, 2])
def test_a_warm_up_lets_no_noise_in(seed):
    pyro.set_rng_seed(seed)
    (x, y), model = bends(), MLP(6, (8,), "normal")
    posterior = fit(model, FORGuide(model), x, y, warm_start=True, warmup=1000)
    assert (posterior.keep_prob()["z"] > 0.5).tolist() == TRUE


@pytest.mark.parametrize("model", [GLM(6, "normal"), MLP(6, 2, "normal")])
@pytest.mark.parametrize(("name", "factors"), [("x", (300, 1)), ("y", (1, 40)), ("x", (1e-4, 1))])
def test_svi_is_refused_data_far_off_the_scale(model, name, factors):
    x, y = (factor * values for factor, values in zip(factors, bends(), strict=True))
    svi = SVI(model, FORGuide(model), pyro.optim.Adam({}), TraceGraph_ELBO())
    with pytest.raises(ValueError, match=f"{name} has a column of size.*Standardise"):
        svi.step(x, y)


@pytest.mark.parametrize("way", ["rsample", "sample", "quadrature"])
def test_mcmc_gets_a_fixed_potential_or_is_refused(way):
    layer, x = MaskedLinear("z", 2, 1), torch.randn(9, 2)
    likelihood = Bernoulli(expectation="sample" if way == "rsample" else way)

    def model():
        f = layer(x) + pyro.sample("shift", dist.Normal(0.0, 1.0))
        if way == "rsample":
            pyro.sample("y", dist.Laplace(f.rsample(), 1.0).to_event(2), obs=x[:, :1])
        else:
            likelihood(f, (x[:, 0] > 0).float())

    kernel = NUTS(pyro.condition(model, {"z": torch.ones(2)}), max_tree_depth=1)
    mcmc = MCMC(kernel, 2, 0, disable_progbar=True)
    if way == "quadrature":
        mcmc.run()
        assert mcmc.get_samples()["shift"].isfinite().all()
    else:
        with pytest.raises(NotImplementedError, match="random potential"):
            mcmc.run()
