"""Small problems that the contract tests and the proofs share."""

import pyro
import torch
from torch import distributions

from pyro_dropout import GLM, guides
from pyro_dropout._data.design import as_design
from pyro_dropout.likelihoods._registry import named, suits_tables
from tests import oracle

#: Every named likelihood with one predictor to an output. A new file is tested as it is added.
LIKELIHOODS = [key for key, cls in named().items() if suits_tables(cls, cls.outcome == "class")]

#: Every exported family that suits any mask. A new one is tested as soon as it is exported.
FAMILIES = [name for name in guides.__all__ if name not in ("MaskGuide", "VARGuide")]
LEARNED = [name for name in FAMILIES if name != "FixedGuide"]


def make_guide(family, model, shape, **options):
    """Build a family for a mask of this shape."""
    if family == "GroupGuide":
        options["groups"] = torch.arange(torch.Size(shape).numel()).reshape(shape) % 2
    if family == "BlockGuide":
        options.setdefault("blocks", [[2, 0, 1] if torch.Size(shape).numel() > 3 else [1, 0]])
    return getattr(guides, family)(model, **options)


def make_glm(likelihood, n_features, occam=True, **options):
    """Build a GLM in double precision; classes come in threes."""
    if likelihood == "categorical":
        options.setdefault("n_outputs", 3)
    return GLM(n_features, likelihood, occam, **options).double()


def reference(likelihood, f, *noise):
    """Return p(y | f) as torch states it; for a likelihood not listed here, as that states it."""
    match likelihood:
        case "bernoulli":
            return distributions.Bernoulli(logits=f)
        case "categorical":
            return distributions.Categorical(logits=f)
        case "normal":
            return distributions.Normal(f, *noise)
        case "student_t":
            return distributions.StudentT(noise[1], f, noise[0])
        case "poisson":
            return distributions.Poisson(f.exp())
        case "negative_binomial":
            return distributions.NegativeBinomial(noise[0], probs=f.exp() / (f.exp() + noise[0]))
    return named()[likelihood]().to(f.dtype).distribution(f, *noise)


def simulate(likelihood, n_rows=200, n_features=6, *, n_outputs=1, offset=0.0, effect=None):
    """Draw x and y, where only the first input matters."""
    x = torch.randn(n_rows, n_features, dtype=torch.float64)
    if effect is None:
        effect = 0.8 if named()[likelihood].link == "log" else 2.0
    f = effect * x[:, 0] + offset
    if likelihood == "categorical":
        f = torch.stack([f, 0 * f, -f], -1)
    elif n_outputs > 1:
        f = f[:, None] * torch.linspace(1, -1, n_outputs)
    noise = {"normal": [1.0], "student_t": [1.0, 4.0], "negative_binomial": [5.0]}
    if likelihood not in noise and likelihood != "categorical":
        noise[likelihood] = [part.detach().double() for part in named()[likelihood]().noise()]
    return x, reference(likelihood, f, *noise.get(likelihood, [])).sample().double()


def scatter(*modules, spread=0.5):
    """Move every parameter to a random place, so that no term vanishes by symmetry."""
    with torch.no_grad():
        for module in modules:
            for parameter in module.parameters():
                parameter.add_(spread * torch.randn_like(parameter))


def keep_of(guide, site="z"):
    """Return the keep probabilities as a differentiable function of the guide's parameters."""
    return guide.site_keep_prob(guide.masks[site]).expand(guide.masks[site].shape)


def log_q(guide, exact):
    """Return log q of each enumerated mask; for a factorised guide, by the oracle's own formula."""
    if not isinstance(guide, guides.BlockGuide):
        return oracle.mask_probs(exact.masks, keep_of(guide).flatten()).log()
    site = guide.masks["z"]
    terms = guide._law(site).log_probs(exact.masks.reshape(-1, *site.shape).to(site.dtype))
    found = terms.flatten(1).sum(1).double()
    assert abs(found.exp().sum() - 1) < 1e-5
    return found


def bound_of(guide, exact):
    """Return the bound of an enumeration under any guide, dependent masks included."""
    log_probs = log_q(guide, exact)
    return log_probs.exp() @ (exact.log_joint - log_probs)


def slab_scale(model, x):
    """Return tau for each column."""
    variance = model.linear.prior_variance(as_design(x), model.likelihood.noise_scale(), None)
    return variance.sqrt().reshape(-1).expand(x.shape[1])


def enumerate_glm(model, likelihood, x, y, groups=None):
    """Hand a one-output GLM's current parameters to the oracle."""
    layer, noise = model.linear, model.likelihood.noise()
    slab = {}
    if model.occam:
        slab = {"scale": layer.log_scale[:, 0].exp(), "tau": slab_scale(model, x)}
    return oracle.enumerate_masks(
        x,
        y,
        lambda y, f: reference(likelihood, f, *noise).log_prob(y),
        layer.weight[:, 0],
        bias=layer.bias,
        prior_keep=layer.prior.probability(),
        groups=groups,
        **slab,
    )


def gradient(elbo, model, guide, parameters, *args):
    """Return one estimate of the gradient of F, flattened."""
    for parameter in parameters:
        parameter.grad = None
    elbo.loss_and_grads(model, guide, *args)
    return -torch.cat([parameter.grad.flatten() for parameter in parameters])


def exact_gradient(value, parameters):
    return torch.cat([part.flatten() for part in torch.autograd.grad(value, parameters)])


def standard_errors_off(draws, truth):
    """Return the largest distance of the draws' mean from the truth, in standard errors."""
    draws = draws.double()
    error = draws.std(0) / len(draws) ** 0.5 + 1e-9
    return float(((draws.mean(0) - truth).abs() / error).max())


def train(model, guide, elbo, *args, steps, lr=0.05):
    """Run stock SVI, and return its losses."""
    svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": lr}), elbo)
    return [svi.step(*args) for _ in range(steps)]
