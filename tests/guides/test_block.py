"""Dependent masks: their draws, their variance in a layer, and what they gain."""

import pytest
import torch
from pyro import poutine

from pyro_dropout import GLM, MLP, VAR, FastELBO, fit
from pyro_dropout._core.means import trace_with_means
from pyro_dropout.guides import BlockGuide, FORGuide
from tests import cases, oracle


def test_draws_follow_the_log_probability():
    guide = BlockGuide(GLM(6), [[4, 0], [1, 5, 2]])
    cases.scatter(guide, spread=1.0)
    fn, masks = poutine.trace(guide).get_trace().nodes["z"]["fn"], oracle.all_masks(6).float()
    probs = fn.log_prob(masks).exp().detach()
    hits = (fn.sample((20_000,))[:, None] == masks).all(-1)
    assert ((hits.float().mean(0) - probs).abs() < 4.5 * (probs / 20_000).sqrt() + 1e-4).all()
    torch.testing.assert_close(probs @ masks, guide.keep_prob()["z"])


@pytest.mark.parametrize(
    ("make", "width"),
    [
        (lambda: GLM(4, "categorical", n_outputs=3, groups=[0, 1, 0, -1]), 4),
        (lambda: VAR(2, 1, "edge"), 2),
        (lambda: VAR(2, 2, "target"), 4),
    ],
)
def test_the_covariance_of_the_predictor_is_that_over_all_masks(make, width):
    model, x = make().double(), torch.randn(3, width).double()
    site = model.mask_sites()[0]
    masks = oracle.all_masks(torch.Size(site.shape).numel()).reshape(-1, *site.shape)
    guide = BlockGuide(model, [range(min(masks[0].numel(), 3))])
    cases.scatter(model, guide, spread=1.0)
    probs = poutine.trace(guide).get_trace().nodes["z"]["fn"].log_prob(masks).exp()
    traces = (poutine.trace(poutine.condition(model, {"z": z})).get_trace(x) for z in masks)
    each = [trace.nodes["y"]["fn"].f for trace in traces]
    mean = sum(p * f.mean for p, f in zip(probs, each, strict=True))
    cov = sum(
        p * (f.variance().diag_embed() + (f.mean - mean)[..., None] * (f.mean - mean)[:, None])
        for p, f in zip(probs, each, strict=True)
    )
    ours = trace_with_means(model, guide, (x,), {})[0].nodes["y"]["fn"].f
    torch.testing.assert_close((ours.mean, ours.cov), (mean, cov))
    torch.testing.assert_close(ours.var, cov.diagonal(dim1=-2, dim2=-1))


def test_it_says_one_of_two_copies_where_a_factorised_guide_picks_one():
    x, y = cases.simulate("normal", 200, 4, effect=1.0)
    x[:, 1] = x[:, 0] + 0.02 * x[:, 1]
    model = cases.make_glm("normal", 4)
    factorised = fit(model, FORGuide(model), x, y)
    joint = fit(model, BlockGuide(model, [[0, 1]]), x, y)
    layer, tau = model.linear, cases.slab_scale(model, x)
    exact = oracle.enumerate_slab(
        x, y, model.likelihood.scale(), tau, bias=layer.bias, prior_keep=layer.prior.probability()
    )
    assert joint.elbo > factorised.elbo + 0.3
    assert joint.elbo < exact.log_evidence
    assert joint.to_arviz(x, y, num_samples=200)["posterior"]["z"][..., :2].sum(axis=-1).min() >= 1
    assert (joint.keep_prob()["z"] - exact.keep_prob).abs().max() < 0.25


def test_blocks_by_site_reach_a_hidden_layer():
    model, (x, y) = MLP(3, 4, "normal").double(), cases.simulate("normal", 20, 3)
    guide = BlockGuide(model, {"z_1": [[0, 3]]})
    losses = cases.train(model, guide, FastELBO(2, vectorize_particles=True), x, y, steps=5)
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    "blocks", [[0, 1], [[0, 1], [1, 2]], [[0, 12]], [[-1, 0]], [[0.5, 1]], "ab", {"w": [[0, 1]]}]
)
def test_bad_blocks_are_explained(blocks):
    with pytest.raises(ValueError, match="blocks "):
        BlockGuide(GLM(12), blocks)
    with pytest.raises(ValueError, match="at most 10"):
        BlockGuide(GLM(12), [range(11)])
