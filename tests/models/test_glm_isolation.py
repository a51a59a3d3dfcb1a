"""Fits do not disturb each other, the user's parameters or the global generators."""

import copy
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyro
import pytest
import torch

from pyro_dropout import GLM, FastELBO, fit
from pyro_dropout.guides import FORGuide
from tests import cases

METHODS = [{}, {"method": "score", "max_steps": 10, "tol": 0}]


def fitted(x, y, **options):
    model = GLM(x.shape[1], "normal")
    return fit(model, FORGuide(model), x, y, **options)


@pytest.mark.parametrize("options", METHODS)
def test_guides_fitted_in_any_order_give_the_same_posteriors(options):
    x, y = cases.simulate("normal")
    model = cases.make_glm("normal", 6)
    guides = [cases.make_guide(family, model, (6,)) for family in cases.FAMILIES]
    forward = [fit(model, guide, x, y, **options) for guide in guides]
    at_once = forward[-1].predict(x)
    backward = [fit(model, guide, x, y, **options) for guide in reversed(guides)]
    assert torch.equal(forward[-1].predict(x), at_once)
    for first, second in zip(forward, reversed(backward), strict=True):
        assert first.losses == second.losses
        assert torch.equal(first.predict(x), second.predict(x))
    assert len({posterior.elbo for posterior in forward}) == len(guides)


@pytest.mark.parametrize("likelihood", cases.LIKELIHOODS)
def test_a_posterior_outlives_a_refit_on_other_data(likelihood):
    x, y = cases.simulate(likelihood, 60)
    model = cases.make_glm(likelihood, 6)
    guide = FORGuide(model)
    first = fit(model, guide, x, y)

    def results():
        sampled = first.predict(x, method="sample", num_samples=5)
        return first.keep_prob()["z"], first.log_density(x, y), sampled

    before = results()
    fit(model, guide, x.flip(1), y.flip(0))
    assert all(map(torch.equal, before, results()))


def test_two_models_under_stock_svi_and_a_parameter_of_the_users():
    pyro.param("weight", torch.ones(2))
    problems = []
    for n_features in (5, 8):
        model = cases.make_glm("normal", n_features)
        problems.append((model, FORGuide(model), *cases.simulate("normal", 50, n_features)))
    alone = [
        cases.train(model, guide, FastELBO(), x, y, steps=5)
        for model, guide, x, y in copy.deepcopy(problems)
    ]
    optim = pyro.optim.Adam({"lr": 0.05})
    runs = [(pyro.infer.SVI(m, g, optim, FastELBO()), x, y) for m, g, x, y in problems]
    in_turns = [[svi.step(x, y) for svi, x, y in runs] for _ in range(5)]
    assert np.array_equal(np.transpose(in_turns), alone)
    fit(*problems[0])
    assert pyro.param("weight").tolist() == [1, 1]


@pytest.mark.parametrize("options", METHODS)
def test_the_global_generators_stand_still(options):
    def states():
        return pickle.dumps(
            (random.getstate(), np.random.get_bit_generator().state)
        ), torch.get_rng_state()

    x, y = cases.simulate("normal")
    before = states()
    posterior = fitted(x, y, seed=np.int64(3), **options)
    posterior.predict(x, method="sample")
    posterior.log_density(x, y)
    assert states()[0] == before[0]
    assert torch.equal(states()[1], before[1])


def test_fits_in_threads_equal_fits_in_turn():
    def job(task):
        x, y, options = task
        posterior = fitted(x, y, **options)
        keep = [FORGuide(GLM(2), init_keep_prob=0.25).keep_prob()["z"] for _ in range(20)]
        sampled = posterior.predict(x, method="sample")
        return torch.cat([*keep, posterior.guide.keep_prob()["z"], sampled]).tolist()

    tasks = [(*cases.simulate("normal", 50, size), way) for size in (3, 4, 5) for way in METHODS]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(job, tasks)) == list(map(job, tasks))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("options", METHODS)
def test_a_copied_posterior_predicts_the_same(clone, options):
    x, y = cases.simulate("normal")
    posterior = fitted(x, y, **options)
    other = clone(posterior)
    pyro.clear_param_store()
    for method in ("gaussian", "sample"):
        assert torch.equal(other.predict(x, method=method), posterior.predict(x, method=method))


def test_a_reset_forgets_parameters_that_were_assigned_from_a_state_dict():
    model = GLM(3, "student_t")
    for part in (model, FORGuide(model)):
        part.reset_parameters()
        fresh = copy.deepcopy(part.state_dict())
        part.load_state_dict({key: value + 1 for key, value in fresh.items()}, assign=True)
        part.reset_parameters()
        torch.testing.assert_close(part.state_dict(), fresh)
