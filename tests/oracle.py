"""Exact answers for tiny problems, by visiting every mask.

Nothing here calls the library's mathematics. All of it is double-precision torch, so autograd
gives the exact gradient of a bound too. `groups` means what it does in ``MaskedLinear``.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch.distributions import Bernoulli, MultivariateNormal, Normal, kl_divergence


def double(values):
    return torch.as_tensor(values, dtype=torch.float64)


def all_masks(n_masks):
    """Return all masks, shaped (2**n_masks, n_masks)."""
    return double(list(itertools.product([0.0, 1.0], repeat=n_masks)))


def mask_probs(masks, keep):
    """Return each mask's probability under independent Bernoullis."""
    keep = double(keep)
    return (masks * keep + (1 - masks) * (1 - keep)).prod(-1)


def column_masks(n_columns, groups=None):
    """Return all masks, and for each which columns it keeps."""
    index = torch.arange(n_columns) if groups is None else torch.as_tensor(groups)
    masks = all_masks(int(index.max()) + 1)
    return masks, torch.where(index < 0, 1.0, masks[:, index])


@dataclass
class Enumeration:
    """log p(y, z) for every mask z."""

    masks: torch.Tensor
    log_joint: torch.Tensor

    @property
    def log_evidence(self):
        return self.log_joint.logsumexp(0)

    @property
    def posterior(self):
        """p(z | y) for every mask."""
        return self.log_joint.softmax(0)

    @property
    def keep_prob(self):
        """p(z_j = 1 | y)."""
        return self.posterior @ self.masks

    def bound(self, keep):
        """E_q[log p(y, z) - log q(z)] for the factorised q with these keep probabilities."""
        q = mask_probs(self.masks, keep)
        return q @ (self.log_joint - q.clamp(min=1e-300).log())

    def kl_to_posterior(self, keep=None, q=None):
        """From keep probabilities, or from the probability `q` of every mask."""
        q = mask_probs(self.masks, keep) if q is None else q
        return (torch.xlogy(q, q) - q * self.log_joint.log_softmax(0)).sum()


def bernoulli(y, f):
    return Bernoulli(logits=f).log_prob(y)


def normal(sigma):
    return lambda y, f: Normal(f, double(sigma)).log_prob(y)


def enumerate_masks(
    x, y, log_prob, theta, *, bias=0.0, prior_keep=0.5, groups=None, scale=None, tau=None
):
    """Enumerate the paper's model, in which theta is a point; `log_prob(y, f)` is one row's.

    Given `scale` (s) and `tau`, each mask's term is instead the bound over its kept weights,
    which are N(theta, s^2) under the prior N(0, tau^2). Then ``.bound(keep)`` is F with the
    Occam factor, but ``.log_evidence`` is no evidence: `enumerate_slab` has that.
    """
    x, y, theta = double(x), double(y), double(theta)
    masks, kept = column_masks(x.shape[1], groups)
    f = (kept * theta) @ x.T + bias
    if scale is None:
        terms = log_prob(y, f).sum(-1)
    else:
        points, weights = map(double, np.polynomial.hermite_e.hermegauss(60))
        spread = ((kept * double(scale) ** 2) @ (x**2).T + 1e-300).sqrt()
        rows = log_prob(y, f + points[:, None, None] * spread).sum(-1)
        cost = kl_divergence(Normal(theta, double(scale)), Normal(double(0.0), double(tau)))
        terms = weights @ rows / math.sqrt(2 * math.pi) - kept @ cost
    return Enumeration(masks, terms + mask_probs(masks, prior_keep).log())


def enumerate_slab(x, y, sigma, tau, *, bias=0.0, prior_keep=0.5, groups=None):
    """Enumerate the spike-and-slab regression: y | z ~ N(b, sigma^2 I + X_z tau^2 X_z').

    `tau` is one number, or one for each column.
    """
    x, y = double(x), double(y)
    masks, kept = column_masks(x.shape[1], groups)
    scaled = x * (kept * double(tau))[:, None, :]
    covariance = scaled @ scaled.mT + double(sigma) ** 2 * torch.eye(len(y))
    terms = MultivariateNormal(torch.zeros_like(y), covariance).log_prob(y - bias)
    return Enumeration(masks, terms + mask_probs(masks, prior_keep).log())
