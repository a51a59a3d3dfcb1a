"""The recordable score-function gradient, against the sum over all masks."""

import itertools

import pytest
import torch
from pyro import poutine

from pyro_dropout import MLP, fit
from pyro_dropout._core.params import flatten
from pyro_dropout._variational.elbo import ScalePrior
from pyro_dropout._variational.score import score_loss, uniforms
from pyro_dropout.guides import BlockGuide, FORGuide
from tests.cases import make_glm, simulate


@pytest.mark.parametrize("prior_weight", [1.0, 0.3])
@pytest.mark.parametrize("kind", ["glm", "network", "block", "no baseline"])
def test_its_mean_over_all_pairs_of_draws_is_the_exact_gradient(kind, prior_weight):
    x, y = simulate("bernoulli", 10, 1 if kind == "network" else 2)
    model = MLP(1, 1).double() if kind == "network" else make_glm("bernoulli", 2)
    guide = FORGuide(model, baseline=kind != "no baseline")
    guide = BlockGuide(model, [[0, 1]]) if kind == "block" else guide
    params = [*model.parameters(), *guide.parameters()]
    for p in params:
        p.data += 0.5 * torch.randn_like(p)
    model.n_rows = 30
    scaled = ScalePrior(prior_weight)(model)
    sizes = {name: site.shape[0] for name, site in guide.masks.items()}
    masks, probs, losses = [], [], []
    for bits in itertools.product([0.0, 1.0], repeat=2):
        parts = torch.tensor(bits).double().split(list(sizes.values()))
        masks.append(dict(zip(sizes, parts, strict=True)))
        q, p = (
            poutine.trace(poutine.condition(f, masks[-1])).get_trace(x, y) for f in (guide, model)
        )
        data = p.nodes["y"]["scale"] * p.nodes["y"]["fn"].log_prob(y).sum()
        probs.append(q.log_prob_sum().exp())
        losses.append(prior_weight * (q.log_prob_sum() - p.log_prob_sum() + data) - data)
    exact = torch.stack(probs) @ torch.stack(losses)

    # For each mask, some uniform numbers that give it.
    numbers = uniforms(guide.masks, 2000)
    drawn = torch.cat([law.draw(numbers[name]) for name, law in guide._laws().items()], -1)
    places = [(drawn[:, 0] == torch.cat(list(z.values()))).all(1).nonzero()[0, 0] for z in masks]
    mean = 0
    for a, b in itertools.product(range(4), repeat=2):
        noise = {name: numbers[name][[int(places[a]), int(places[b])]] for name in sizes}
        loss = score_loss(scaled, guide, ((x, y), {}), noise, prior_weight)
        mean = mean + (probs[a] * probs[b]).detach() * loss
    torch.testing.assert_close(mean, exact)
    torch.testing.assert_close(*(flatten(torch.autograd.grad(f, params)) for f in (mean, exact)))


def test_a_default_fit_stops_at_the_exact_optimum():
    x, y = simulate("normal")
    model = make_glm("normal", 6)
    exact, sampled = (fit(model, FORGuide(model), x, y, method=m) for m in ("fast", "score"))
    assert sampled.converged
    assert sampled.elbo == pytest.approx(exact.elbo, abs=0.5)
    torch.testing.assert_close(sampled.keep_prob(), exact.keep_prob(), rtol=0, atol=0.06)
