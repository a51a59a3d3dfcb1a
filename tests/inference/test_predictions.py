"""The three predictions (Maeda, eqs. 1, 5 and 9), and ``Predictive``, against enumeration."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive
from pyro.infer.autoguide import AutoGuideList, AutoNormal
from scipy import stats
from torch import nn

from pyro_dropout import MaskedLinear, fit, likelihoods
from pyro_dropout._variational import draws
from pyro_dropout._variational.posterior import Posterior
from pyro_dropout.guides import FixedGuide, FORGuide
from tests import cases, oracle

KEEP = oracle.double([0.9, 0.5, 0.3, 0.7])


def frozen(likelihood, occam, n_rows=6, **options):
    """Return a posterior with random parameters and uncertain masks, and some data."""
    x, y = cases.simulate(likelihood, n_rows, 4, n_outputs=options.get("n_outputs", 1))
    model = cases.make_glm(likelihood, 4, occam, **options)
    cases.scatter(model, spread=0.4)
    return Posterior(model, FixedGuide(model, KEEP)), x, y


@torch.no_grad()
def over_masks(posterior, likelihood, x):
    """Return p(y | z) for every mask z of the paper's model, and each mask's probability."""
    masks, model = oracle.all_masks(4), posterior.model
    f = x @ (masks[..., None] * model.linear.weight) + model.linear.bias
    exact = cases.reference(likelihood, f.squeeze(-1), *model.likelihood.noise())
    return exact, oracle.mask_probs(masks, KEEP)


@torch.no_grad()
def test_the_mean_mask_is_equation_1_and_the_gaussian_is_equation_9():
    posterior, x, y = frozen("bernoulli", occam=False)
    theta, bias = posterior.model.linear.weight[:, 0], posterior.model.linear.bias
    mean, var = x @ (KEEP * theta) + bias, x**2 @ (KEEP * (1 - KEEP) * theta**2)
    gaussian = (mean / (1 + torch.pi * var / 8).sqrt()).sigmoid()
    torch.testing.assert_close(posterior.predict(x, method="mean_mask"), mean.sigmoid())
    torch.testing.assert_close(posterior.predict(x, method="gaussian"), gaussian)
    torch.testing.assert_close(posterior.predict(x), gaussian)
    torch.testing.assert_close(posterior.log_density(x, y), dist.Bernoulli(gaussian).log_prob(y))


@pytest.mark.parametrize("likelihood", cases.LIKELIHOODS)
def test_sampling_is_equation_5_and_the_gaussian_comes_close(likelihood, monkeypatch):
    monkeypatch.setattr(draws, "CELLS_PER_PASS", 20_000)  # Several passes, the last one short.
    posterior, x, y = frozen(likelihood, occam=False)
    exact, q = over_masks(posterior, likelihood, x)
    means = exact.probs if likelihood == "categorical" else exact.mean
    truth = torch.tensordot(q, means, dims=1)
    error = (torch.tensordot(q, (means - truth) ** 2, dims=1) / 8000).sqrt()
    sampled = posterior.predict(x, method="sample", num_samples=8000)
    assert ((sampled - truth).abs() < 4.5 * error).all()
    torch.testing.assert_close(posterior.predict(x), truth, rtol=0.05, atol=0.01)

    posterior.model.predict_method = "sample"
    densities = exact.log_prob(y).exp()
    error = (q @ (densities - q @ densities) ** 2 / 8000).sqrt()
    sampled = posterior.log_density(x, y, num_samples=8000, sample_weight=torch.arange(6)).exp()
    assert ((sampled - q @ densities).abs() < 4.5 * error).all()


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_carries_the_uncertainty_of_masks_weights_and_noise(parallel):
    posterior, x, _ = frozen("normal", occam=True)
    model, layer = posterior.model, posterior.model.linear
    layer.log_scale.data.fill_(-0.3)
    size = 20_000 if parallel else 800
    y = Predictive(model, guide=posterior.guide, num_samples=size, parallel=parallel)(x)["y"]
    with torch.no_grad():
        theta, s = layer.weight[:, 0], layer.log_scale[:, 0].exp()
        mean = x @ (KEEP * theta) + layer.bias
        var = x**2 @ (KEEP * ((1 - KEEP) * theta**2 + s**2)) + model.likelihood.scale() ** 2
    assert y.shape == (size, 6)
    assert cases.standard_errors_off(y, mean) < 4.5
    assert cases.standard_errors_off((y - mean) ** 2, var) < 4.5


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("n_outputs", [1, 4])
def test_as_many_draws_as_rows_and_columns_are_not_confused(parallel, size, n_outputs):
    posterior, x, _ = frozen("normal", occam=True, n_rows=size, n_outputs=n_outputs)
    model = posterior.model
    model.likelihood.log_scale.data.fill_(-20)
    sites = ["z", "z_weight", "y"]
    predictive = Predictive(
        model, guide=posterior.guide, num_samples=size, parallel=parallel, return_sites=sites
    )
    drawn = predictive(x)
    z, w = drawn["z"].reshape(size, 4, 1), drawn["z_weight"].reshape(size, 4, n_outputs)
    expected = (x @ (z * w) + model.linear.bias).squeeze(-1)
    torch.testing.assert_close(drawn["y"], expected.detach(), atol=1e-3, rtol=0)


def test_predictions_are_seeded():
    posterior, x, _ = frozen("bernoulli", occam=True)
    first, again, other = (posterior.predict(x, method="sample", seed=s) for s in (3, 3, 4))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert not torch.equal(*(posterior.predict(x, method="sample", seed=None) for _ in range(2)))


def test_bad_requests_are_explained():
    posterior, x, _ = frozen("bernoulli", occam=True)
    with pytest.raises(ValueError, match="method must be one of"):
        posterior.predict(x, method="mean")
    with pytest.raises(ValueError, match="num_samples must be a whole number"):
        posterior.predict(x, num_samples=0)
    with pytest.raises(ValueError, match="seed must be a whole number"):
        posterior.predict(x, seed=0.5)
    with pytest.raises(ValueError, match=r"x must be shaped \(n_rows, 4\)"):
        posterior.predict(x[:, :3])
    for posterior.model.predict_method in ("gaussian", "sample"):
        with pytest.raises(ValueError, match="pass y too"):
            posterior.log_density(x)


def subsampled_classes(x, y=None, size=None):
    z = pyro.sample("z", dist.Bernoulli(0.5).expand([6]).to_event(1))
    theta = pyro.param("theta", torch.zeros(6, 3, dtype=x.dtype))
    with pyro.plate("rows", len(x), subsample_size=size) as rows:
        fn = dist.Categorical(logits=(x[rows] * z) @ theta)
        pyro.sample("y", fn, obs=None if y is None else y[rows])


def test_a_hand_written_model_predicts_every_row_in_order_from_frozen_values():
    x, y = cases.simulate("categorical", 60)
    guide = FixedGuide(subsampled_classes, 1.0)
    options = {"method": "score", "num_particles": 1, "max_steps": 10, "tol": 0}
    posterior = fit(subsampled_classes, guide, x, y, size=20, **options)
    expected = (x @ pyro.param("theta")).softmax(-1).detach()
    pyro.clear_param_store()
    torch.testing.assert_close(posterior.predict(x, num_samples=3), expected)
    torch.testing.assert_close(posterior.predict(x, method="mean_mask"), expected)
    density = posterior.log_density(x, y, num_samples=3)
    torch.testing.assert_close(density, dist.Categorical(expected).log_prob(y))
    with pytest.raises(ValueError, match="not built for the fast path"):
        posterior.predict(x, method="gaussian")
    for method in ("sample", "mean_mask"):
        with pytest.raises(ValueError, match="'rows' subsamples"):
            posterior.predict(x, size=20, method=method)


def test_an_outcome_with_no_formula_for_its_mean_is_averaged_over_draws():
    def model(y=None):
        z = pyro.sample("z", dist.Bernoulli(0.5))
        squashed = dist.TransformedDistribution(
            dist.Normal(z, 0.01), dist.transforms.SigmoidTransform()
        )
        pyro.sample("y", squashed, obs=y)

    posterior = Posterior(model, FixedGuide(model, 1.0))
    assert posterior.predict(num_samples=20) == pytest.approx(stats.logistic.cdf(1), abs=0.005)


class RandomIntercept(nn.Module):
    """A user's own model: the library's layer and likelihood, and a latent site beside them."""

    def __init__(self):
        super().__init__()
        self.layer, self.likelihood = MaskedLinear("z", 6, 1), likelihoods.Normal()

    def forward(self, x, group, y=None):
        effect = pyro.sample("effect", dist.Normal(0.0, 3.0).expand([2]).to_event(1))
        return self.likelihood(self.layer(x).shift(effect[group, None]), y)


def test_the_fast_path_serves_a_model_with_other_latent_sites():
    group = torch.arange(200) % 2
    x, y = (values.float() for values in cases.simulate("normal", offset=3.0 * group))
    model = RandomIntercept()
    guide = AutoGuideList(model)
    guide.append(FORGuide(model))
    guide.append(AutoNormal(poutine.block(model, expose=["effect"])))
    posterior = fit(model, guide, x, group, y, max_steps=300, tol=0)
    assert (posterior.keep_prob()["z"] > 0.5).tolist() == [True] + [False] * 5
    truth = (2 * x[:, 0] + 3 * group)[:20]
    for method in ("gaussian", "mean_mask", "sample"):
        first, second = (
            posterior.predict(x[:20], group[:20], method=method, num_samples=50, seed=seed)
            for seed in (0, 1)
        )
        assert (first - truth).abs().mean() < 0.3
        assert (first - second).abs().mean() < 0.06
