"""How each family ties its rates, and how a guide finds and refuses masks."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import TraceGraph_ELBO

from pyro_dropout import GLM, FastELBO, fit
from pyro_dropout.guides import FixedGuide, FORGuide, GroupGuide, MaskGuide, UORGuide
from tests import cases


def two_masks(y=None):
    first = pyro.sample("first", dist.Bernoulli(0.5).expand([3]).to_event(1))
    second = pyro.sample("layer.second", dist.Bernoulli(0.5).expand([2, 2]).to_event(2))
    pyro.sample("y", dist.Bernoulli(logits=first.sum(-1) - second.sum((-2, -1))), obs=y)


@pytest.mark.parametrize(
    ("make", "n_rates"),
    [
        (FixedGuide, 0),
        (UORGuide, 1),
        (lambda model: UORGuide(model, per_site=True), 2),
        (FORGuide, 7),
        (lambda model: GroupGuide(model, {"first": [0, 1, 0], "layer.second": np.eye(2)}), 4),
    ],
)
def test_the_number_of_rates(make, n_rates):
    guide = make(two_masks)
    guide(torch.ones(()))
    cases.scatter(guide)
    keep = guide.keep_prob()
    assert {name: p.shape for name, p in keep.items()} == {"first": (3,), "layer.second": (2, 2)}
    assert sum(rate.numel() for rate in guide.parameters()) == n_rates
    assert len(torch.cat([p.flatten() for p in keep.values()]).unique()) == max(n_rates, 1)


@pytest.mark.parametrize("wrap", [list, np.array, pd.Series, pd.Categorical, tuple])
def test_group_labels_come_in_any_container(wrap):
    guide = GroupGuide(GLM(3), wrap(["b", "a", "b"]), init_keep_prob=[0.25, 0.75])
    assert guide.keep_prob()["z"].tolist() == pytest.approx([0.75, 0.25, 0.75])


def test_richer_families_reach_higher_bounds():
    x, y = cases.simulate("normal")
    model = cases.make_glm("normal", 6)
    guides = [FixedGuide(model), UORGuide(model), GroupGuide(model, [0, 0, 1, 1, 1, 1])]
    bounds = [fit(model, guide, x, y).elbo for guide in [*guides, FORGuide(model)]]
    assert np.diff(bounds).min() > 1


def test_a_new_family_needs_one_method():
    class Decaying(MaskGuide):
        def site_keep_prob(self, site):
            return self.rate(site, ()) ** torch.linspace(0.1, 5, site.shape[0])

    x, y = cases.simulate("normal")
    model = cases.make_glm("normal", 6)
    keep = fit(model, Decaying(model), x, y).keep_prob()["z"]
    assert keep[0] > 0.9
    assert (keep.diff() < 0).all()


@pytest.mark.parametrize("elbo", [FastELBO, TraceGraph_ELBO])
def test_certain_masks_give_finite_losses(elbo):
    x, y = cases.simulate("bernoulli", n_features=3)
    model = cases.make_glm("bernoulli", 3)
    losses = cases.train(model, FixedGuide(model, [1.0, 0.0, 1.0]), elbo(), x, y, steps=5)
    assert losses[-1] < losses[0]
    assert model.linear.weight[1] == 0


def test_two_guides_that_take_turns_keep_their_own_baselines():
    def run(interrupted):
        pyro.set_rng_seed(1)
        x, y = cases.simulate("normal", 30, 3)
        models = [cases.make_glm("normal", 3) for _ in range(2)]
        guides = [FORGuide(model) for model in models]
        for step in range(4):
            pyro.set_rng_seed(step)
            loss = cases.gradient(
                TraceGraph_ELBO(), models[0], guides[0], list(guides[0].parameters()), x, y
            )
            if interrupted:
                cases.train(models[1], guides[1], TraceGraph_ELBO(), x, 3 * y, steps=1)
        return loss

    assert torch.equal(run(True), run(False))


def test_sites_chooses_among_the_bernoulli_sites():
    guide = FORGuide(two_masks, sites=["first"])
    assert list(guide()) == ["first"]


def test_masks_in_a_sequential_plate():
    def model():
        total = sum(pyro.sample(f"z{i}", dist.Bernoulli(0.5)) for i in pyro.plate("units", 2))
        pyro.sample("y", dist.Normal(total, 0.3), obs=torch.tensor(2.0))

    guide = FORGuide(model)
    cases.train(model, guide, TraceGraph_ELBO(), steps=60, lr=0.2)
    assert min(guide.keep_prob().values()) > 0.8


def test_an_outcome_mistaken_for_a_mask_is_refused():
    guide = FORGuide(two_masks)
    guide()
    with pytest.raises(ValueError, match=r"'y' was latent on the first call.*sites="):
        guide(torch.ones(()))


def test_a_subsampled_mask_is_refused():
    def model():
        with pyro.plate("rows", 10, subsample_size=3):
            pyro.sample("z", dist.Bernoulli(0.5))

    with pytest.raises(ValueError, match="subsampled plate 'rows'"):
        FORGuide(model)()


def test_the_fast_path_refuses_a_mask_that_would_lose_its_variance():
    with pytest.raises(ValueError, match="'first' was not built for the fast path"):
        FastELBO().loss(two_masks, FORGuide(two_masks), torch.ones(()))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda model: FixedGuide(model, 1.5), "keep_prob must lie between 0 and 1"),
        (lambda model: FixedGuide(model, np.nan), "keep_prob must lie between 0 and 1"),
        (lambda model: FixedGuide(model, "half"), "keep_prob must be a number"),
        (lambda model: FixedGuide(model, [0.5, 0.5]), r"shaped \(3,\); got \(2,\)"),
        (lambda model: FixedGuide(model, {"mask": 0.5}), "no entry for the mask 'z'"),
        (lambda model: FORGuide(model, init_keep_prob=1.0), "strictly between"),
        (lambda model: FORGuide(model, sites=["w"]), r"'w' is not a latent Bernoulli.*\['z'\]"),
        (lambda model: GroupGuide(model, [0, 1]), "one label to each element"),
        (lambda model: GroupGuide(model, [[0], [1, 2], [3]]), "one label to each element"),
        (lambda model: GroupGuide(model, [0, None, 1]), "missing label"),
        (lambda model: GroupGuide(model, pd.array(["a", None, "b"])), "missing label"),
        (lambda model: FORGuide(lambda: pyro.sample("w", dist.Normal(0, 1)))(), "no latent Bern"),
    ],
)
def test_bad_arguments_are_explained(make, message):
    with pytest.raises(ValueError, match=message):
        make(GLM(3))


def test_keep_prob_before_the_first_call_says_what_to_do():
    with pytest.raises(RuntimeError, match="first call"):
        FORGuide(two_masks).keep_prob()
