"""What every family must do, on the library's models and on hand-written ones."""

import copy
import pickle

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO, TraceGraph_ELBO
from pyro.infer.autoguide import AutoGuide, AutoGuideList, AutoNormal

from pyro_dropout import GLM, FastELBO, fit
from pyro_dropout.guides import FORGuide, VARGuide
from tests import cases, oracle

every = pytest.mark.parametrize("family", cases.FAMILIES)
learned = pytest.mark.parametrize("family", cases.LEARNED)
THETA = torch.tensor([1.0, -0.5, 0.8, 0.3])


def as_event(x, y=None):
    z = pyro.sample("z", dist.Bernoulli(0.3).expand([4]).to_event(1))
    with pyro.plate("rows", len(x), dim=-1):
        pyro.sample("y", dist.Normal((x * z * THETA).sum(-1), 1.0), obs=y)


def in_a_plate(x, y=None):
    with pyro.plate("inputs", 4, dim=-1):
        z = pyro.sample("z", dist.Bernoulli(logits=torch.tensor(0.3).logit()))
    with pyro.plate("rows", len(x), dim=-1):
        pyro.sample("y", dist.Normal((z * THETA) @ x.T, 1.0), obs=y)


def data(n_rows=100):
    x, y = cases.simulate("normal", n_rows, 4)
    return x.float(), y.float()


@every
def test_it_is_ready_at_once_and_draws_at_its_keep_probabilities(family):
    guide = cases.make_guide(family, GLM(4), (4,))
    assert isinstance(guide, AutoGuide)
    assert guide.keep_prob()["z"].tolist() == pytest.approx([0.5] * 4)
    cases.scatter(guide, spread=1.5)
    keep = guide.keep_prob()["z"]
    with pyro.plate("draws", 5000):
        z = guide()["z"]
    assert z.unique().tolist() == [0, 1]
    assert cases.standard_errors_off(z, keep) < 4.5
    assert guide.median()["z"].tolist() == (keep > 0.5).tolist()


@pytest.mark.parametrize(
    "elbo",
    [
        FastELBO,
        lambda: FastELBO(3, vectorize_particles=True),
        Trace_ELBO,
        TraceGraph_ELBO,
        lambda: TraceGraph_ELBO(4, vectorize_particles=True),
    ],
)
@every
def test_stock_svi_trains_it(family, elbo):
    x, y = data()
    model = GLM(4, "normal")
    guide = cases.make_guide(family, model, (4,))
    before = FastELBO().loss(model, guide, x, y)
    cases.train(model, guide, elbo(), x, y, steps=25)
    assert FastELBO().loss(model, guide, x, y) < before - 30
    assert (guide.keep_prob()["z"] != 0.5).all() == (family in cases.LEARNED)


def gradient_error(model, guide):
    x, y = data(5)
    guide(x, y)
    cases.scatter(guide)
    rates = list(guide.parameters())
    exact = oracle.enumerate_masks(x, y, oracle.normal(1.0), THETA, prior_keep=0.3)
    truth = cases.exact_gradient(cases.bound_of(guide, exact), rates)
    elbo = TraceGraph_ELBO(500, max_plate_nesting=1, vectorize_particles=True)
    draws = [cases.gradient(elbo, model, guide, rates, x, y) for _ in range(30)]
    return cases.standard_errors_off(torch.stack(draws), truth)


@pytest.mark.parametrize("model", [as_event, in_a_plate])
@learned
def test_its_gradient_is_unbiased_on_a_hand_written_model(family, model):
    guide = cases.make_guide(family, model, (4,))
    if family == "BlockGuide" and model is in_a_plate:
        with pytest.raises(ValueError, match="to_event"):
            guide(*data())
    else:
        assert gradient_error(model, guide) < 4.5


def needs_draws(x, y=None):
    z = pyro.sample("z", dist.Bernoulli(0.3).expand([4]).to_event(1))
    if not ((z == 0) | (z == 1)).all():
        raise ValueError("No mask.")
    with pyro.plate("rows", len(x), dim=-1):
        pyro.sample("y", dist.Normal((x * z * THETA).sum(-1), 1.0), obs=y)


def test_a_model_that_cannot_take_a_mean_gets_a_running_baseline():
    with torch.random.fork_rng():  # The rows that gradient_error is about to draw.
        guide, (x, y) = FORGuide(needs_draws), data(5)
    assert gradient_error(needs_draws, guide) < 4.5
    entropy = guide._laws()["z"].entropy()
    bound = -TraceGraph_ELBO(20_000, 1, vectorize_particles=True).loss(needs_draws, guide, x, y)
    assert (guide._steering.levels["z"] + entropy).item() == pytest.approx(bound, abs=0.2)


@pytest.mark.parametrize("model", [as_event, in_a_plate])
def test_the_control_variate_cuts_the_noise_on_a_hand_written_model(model):
    (x, y), variances = data(), []
    for guide in (FORGuide(model), FORGuide(model, baseline=False)):
        guide(x, y)
        rates = list(guide.parameters())
        draws = [cases.gradient(TraceGraph_ELBO(), model, guide, rates, x, y) for _ in range(25)]
        variances.append(torch.stack(draws[5:]).var(0).sum())
    assert variances[0] < variances[1] / 100


def by_lag(x, y=None):
    z = pyro.sample("z", dist.Bernoulli(0.3).expand([2, 2]).to_event(2))
    with pyro.plate("rows", len(x), dim=-1):
        pyro.sample("y", dist.Normal((x * z.flatten(-2) * THETA).sum(-1), 1.0), obs=y)


@pytest.mark.parametrize("tie", ["lag", "series", "product"])
def test_the_gradient_is_unbiased_for_rates_tied_by_lag_and_series(tie):
    assert gradient_error(by_lag, VARGuide(by_lag, tie)) < 4.5


def with_latent_weights(x, y=None):
    z = pyro.sample("z", dist.Bernoulli(0.3).expand([4]).to_event(1))
    w = pyro.sample("w", dist.Normal(0.0, 1.0).expand([4]).to_event(1))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal((x * z * w).sum(-1), 1.0), obs=y)


@pytest.mark.parametrize("blocked", [False, True])
@every
def test_it_joins_other_guides_in_a_list(family, blocked):
    x, y = data()
    model = with_latent_weights
    masks = cases.make_guide(family, poutine.block(model, expose=["z"]) if blocked else model, (4,))
    guide = AutoGuideList(model)
    guide.append(masks)
    guide.append(AutoNormal(poutine.block(model, expose=["w"])))
    cases.train(model, guide, TraceGraph_ELBO(), x, y, steps=60, lr=0.1)
    assert guide.median()["w"][0] == pytest.approx(2, abs=0.6)
    assert (masks.keep_prob()["z"][0] > 0.6) == (family in cases.LEARNED)
    draws = Predictive(model, guide=guide, num_samples=3)(x[:7])
    assert draws["y"].shape == (3, 7)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda both: pickle.loads(pickle.dumps(both))])
@every
def test_a_copy_trains_apart_from_the_original(family, clone):
    x, y = data()
    model = GLM(4, "normal")
    guide = cases.make_guide(family, model, (4,))
    cases.train(model, guide, TraceGraph_ELBO(), x, y, steps=3)
    loss = FastELBO().loss(model, guide, x, y)
    other_model, other_guide = clone((model, guide))
    assert guide.model is model
    assert other_guide.model is other_model
    assert FastELBO().loss(other_model, other_guide, x, y) == loss
    assert cases.train(other_model, other_guide, FastELBO(), x, y, steps=3)[-1] < loss
    assert FastELBO().loss(model, guide, x, y) == loss


@every
def test_it_follows_to_another_precision_and_device(family):
    guide = cases.make_guide(family, GLM(4), (4,)).double()
    guide.reset_parameters()
    assert guide()["z"].dtype == torch.float64
    guide.to("meta")
    assert guide.masks["z"].device.type == "meta"
    assert cases.keep_of(guide).device.type == "meta"


@every
def test_state_dict_is_a_checkpoint(family):
    x, y = data()
    model, fresh = GLM(4, "normal"), GLM(4, "normal")
    guide, fresh_guide = (cases.make_guide(family, m, (4,)) for m in (model, fresh))
    fit(model, guide, x, y)
    fresh.load_state_dict(model.state_dict())
    fresh_guide.load_state_dict(guide.state_dict())
    assert FastELBO().loss(fresh, fresh_guide, x, y) == FastELBO().loss(model, guide, x, y)


@learned
def test_the_number_of_particles_may_change(family):
    x, y = data()
    model = GLM(4, "normal")
    guide = cases.make_guide(family, model, (4,))
    for particles in (1, 4, 7, 1):
        elbo = TraceGraph_ELBO(particles, vectorize_particles=True)
        SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), elbo).step(x, y)
    assert (guide.keep_prob()["z"] - 0.5).abs().max() < 0.11


@learned
def test_rates_stepped_as_probabilities_stay_inside_the_unit_interval(family):
    x, y = data()
    model = GLM(4, "normal", occam=False)
    guide = cases.make_guide(family, model, (4,), logits=False)
    cases.train(model, guide, FastELBO(), x, y, steps=15, lr=0.3)
    keep = guide.keep_prob()["z"]
    if family == "BlockGuide":  # Its rates belong to states, and a mask's probability is a sum.
        keep = torch.cat([rates.detach().flatten() for rates in guide.parameters()])
        keep = torch.maximum(keep, 1 - keep)
    assert keep.max() == pytest.approx(0.999)
    assert keep.min() >= 0.00099
