"""What every likelihood must get right, against torch's distributions and plain integration."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from scipy import stats

from pyro_dropout import likelihoods
from pyro_dropout._core.moments import Moments
from pyro_dropout.likelihoods._registry import named
from tests import cases

every = pytest.mark.parametrize("name", cases.LIKELIHOODS)
NUMERIC = [name for name in cases.LIKELIHOODS if named()[name].outcome != "class"]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def setting(name, n_outputs=1, **options):
    """Return a likelihood, a predictor for five rows, outcomes, and p(y | f) at draws of f."""
    width = 3 if name == "categorical" else n_outputs
    likelihood = named()[name](width, **options).double()
    cases.scatter(likelihood, spread=0.3)
    f = Moments(torch.randn(5, width).double(), torch.rand(5, width).double() / 2)
    draws = f.mean + f.var.sqrt() * torch.randn(20_000, 5, width)
    exact = cases.reference(name, draws.squeeze(-1), *likelihood.noise())
    return likelihood, f, exact.sample()[0].double(), exact


def site(likelihood, *args, **kwargs):
    return poutine.trace(likelihood).get_trace(*args, **kwargs).nodes["y"]


@every
def test_a_certain_predictor_gives_the_plain_distribution(name):
    likelihood, f, y, _ = setting(name)
    fn = site(likelihood, Moments(f.mean), y)["fn"]
    exact = cases.reference(name, f.mean.squeeze(-1), *likelihood.noise())
    torch.testing.assert_close(fn.log_prob(y), exact.log_prob(y))
    torch.testing.assert_close(fn.log_density(y), exact.log_prob(y))
    torch.testing.assert_close(fn.mean, exact.probs if name == "categorical" else exact.mean)


@pytest.mark.parametrize("expectation", ["auto", "quadrature"])
@every
def test_log_prob_is_the_expected_log_likelihood(name, expectation):
    likelihood, f, y, exact = setting(name, expectation=expectation, n_points=64)
    expected = site(likelihood, f, y)["fn"].log_prob(y)
    assert cases.standard_errors_off(exact.log_prob(y), expected) < 4.5


@every
def test_sampling_from_the_gaussian_is_unbiased(name):
    likelihood, f, y, _ = setting(name, expectation="sample", n_points=50)
    fn = site(likelihood, f, y)["fn"]
    draws = torch.stack([fn.log_prob(y) for _ in range(50)])
    likelihood.expectation, likelihood.n_points = "quadrature", 100
    assert cases.standard_errors_off(draws, fn.log_prob(y)) < 4.5
    assert draws.std(0).min() > 0


def test_bernoullis_closed_form_is_within_a_few_percent():
    likelihood, f, y, exact = setting("bernoulli", expectation="closed_form")
    closed = site(likelihood, f, y)["fn"].log_prob(y)
    torch.testing.assert_close(closed, exact.log_prob(y).mean(0), rtol=0.06, atol=0)


@every
def test_the_predictive_density_and_mean_average_over_the_predictor(name):
    likelihood, f, y, exact = setting(name)
    fn = site(likelihood, f, y)["fn"]
    mean = exact.probs if name == "categorical" else exact.mean
    for draws, ours in [(exact.log_prob(y).exp(), fn.log_density(y).exp()), (mean, fn.mean)]:
        if name in NUMERIC:
            assert cases.standard_errors_off(draws, ours) < 4.5
        else:  # Eq. 9 and the Sobol points are approximations.
            torch.testing.assert_close(ours, draws.mean(0), atol=0.01, rtol=0)


@every
def test_draws_follow_the_predictive_distribution(name):
    likelihood, f, y, exact = setting(name)
    ours, theirs = site(likelihood, f)["fn"].sample((20_000,)), exact.sample()
    assert ours.shape == (20_000, 5)
    assert cases.standard_errors_off((ours <= y).double() - (theirs <= y).double(), 0.0) < 4.5


@pytest.mark.parametrize("name", ["bernoulli", *NUMERIC])
def test_several_outputs_add_up_and_weights_multiply(name):
    likelihood, f, y, exact = setting(name, n_outputs=2)
    weight = torch.tensor([0.0, 1, 2, 0.5, 3]).double()
    fn = site(likelihood, f, y, sample_weight=weight)["fn"]
    assert fn.sample((7,)).shape == (7, 5, 2)
    assert cases.standard_errors_off(exact.log_prob(y).sum(-1) * weight, fn.log_prob(y)) < 4.5


def test_correlated_logits_use_their_covariance():
    root = torch.tensor([[2.0, 0, 0], [1.9, 0.3, 0], [1.5, 0, 0.5]])
    cov, mean, y = (root @ root.T)[None], torch.tensor([[0.5, 0, -0.5]]), torch.zeros(1)
    truth = (mean + torch.randn(200_000, 3) @ root.T).log_softmax(-1)[:, 0].mean()
    joint, independent = (
        site(likelihoods.Categorical(3), Moments(mean, cov[0].diag()[None], c), y)["fn"].log_prob(y)
        for c in (cov, None)
    )
    assert float(joint) == pytest.approx(float(truth), rel=0.03)
    assert float(independent) != pytest.approx(float(truth), rel=0.15)


def by_scipy(name, f, noise):
    match name:
        case "normal":
            return stats.norm(f, *noise)
        case "student_t":
            return stats.t(noise[1], f, noise[0])
        case "poisson":
            return stats.poisson(np.exp(f))
        case "negative_binomial":
            return stats.nbinom(noise[0], noise[0] / (noise[0] + np.exp(f)))
    likelihood, arrays = named()[name](), [f, *map(np.array, noise)]
    fn = cases.reference(name, *map(torch.tensor, arrays))

    def density(y):
        return fn.log_prob(torch.tensor(y)).exp().numpy()

    def cdf(y):
        return likelihood.conditional_cdf(np.array(y), *arrays)

    return SimpleNamespace(pmf=density, pdf=density, cdf=cdf)


@pytest.mark.parametrize("name", NUMERIC)
@given(st.floats(-2, 9), st.floats(0.01, 1.5), st.floats(-2.5, 2.5), st.floats(-4, 0.5))
def test_density_and_cdf_hold_however_wide_the_predictor(name, mean, std, place, log_noise):
    """Large counts and small noise make p(y | f) far narrower than the Gaussian over f."""
    likelihood = named()[name]().double()
    for parameter in likelihood.parameters():
        parameter.fill_(log_noise)
    noise = likelihood.noise()
    y = mean + place * std
    y = {"log": np.exp, "logit": stats.logistic.cdf}.get(likelihood.link, float)(y)
    y = np.round(y) if likelihood.discrete else y
    grid = np.linspace(-9, 9, 20_001)
    weight = stats.norm.pdf(grid) * (grid[1] - grid[0])
    given_f = by_scipy(name, mean + std * grid, [float(value) for value in noise])
    density = weight @ (given_f.pmf(y) if likelihood.discrete else given_f.pdf(y))
    f, y = Moments(*torch.tensor([[[mean]], [[std**2]]], dtype=torch.float64)), np.array([[y]])
    ours = likelihood.predictive_log_density(torch.tensor(y), f, *noise)
    assert ours.item() == pytest.approx(np.log(density), abs=2e-3)
    cdf = likelihood.predictive_cdf(y, f, *noise)
    assert cdf.item() == pytest.approx(weight @ given_f.cdf(y.item()), abs=2e-4)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("count", [0.0, 3.0, 1e6])
def test_counts_keep_their_digits_in_single_precision(name, count):
    likelihood = named()[name]()
    for parameter in likelihood.parameters():
        parameter.fill_(-12.0 if count < 10 else -3.0)
    f, y = torch.tensor([[count + 1]]).log(), torch.tensor([count])
    exact = by_scipy(name, f.item(), [float(value) for value in likelihood.noise()])
    ours = site(likelihood, Moments(f), y)["fn"].log_prob(y)
    assert ours.item() == pytest.approx(exact.logpmf(count), abs=2e-3)


@every
def test_extreme_and_certain_predictors_have_finite_gradients(name):
    likelihood, f, y, _ = setting(name)
    mean = (f.mean.sign() * torch.tensor([[0.0], [1], [30], [1e3], [1e6]])).requires_grad_()
    var = (f.var * torch.tensor([[0.0], [0], [1], [1e6], [0]])).requires_grad_()
    with torch.enable_grad():
        fn = site(likelihood, Moments(mean, var), y)["fn"]
        gradients = torch.autograd.grad(fn.log_prob(y).sum(), [mean, var])
    for values in (*gradients, fn.mean, fn.sample(), fn.log_density(y)):
        assert values.isfinite().all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, bad) for name in cases.LIKELIHOODS for bad in (np.nan, np.inf)],
        *[("bernoulli", bad) for bad in (-1, 2, 0.5)],
        *[("categorical", bad) for bad in (-1, 3, 0.5)],
        *[(name, bad) for name in ("poisson", "negative_binomial") for bad in (-1, 2.5)],
    ],
)
def test_a_value_outside_the_support_is_named_with_its_row(name, value):
    likelihood, f, y, _ = setting(name)
    y[3] = value
    with pytest.raises(ValueError, match=f"y is {value:g} in row 3"):
        likelihood(f, y)


def test_misuse_is_explained():
    f = Moments(torch.zeros(2, 1))
    with pytest.raises(TypeError, match="whole output"):
        likelihoods.Normal()(f.mean, torch.zeros(2))
    with pytest.raises(ValueError, match="needs 3 outputs"):
        likelihoods.Categorical(3)(f, torch.zeros(2))
    with pytest.raises(ValueError, match="number of classes"):
        likelihoods.Categorical()
    with pytest.raises(ValueError, match="expectation must be one of"):
        likelihoods.StudentT(expectation="closed_form")
    with pytest.raises(ValueError, match="holds text"):
        likelihoods.Bernoulli()(f, ["yes", "no"])
