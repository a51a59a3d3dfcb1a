"""Keep probabilities by enumerating every mask, with none of the product's code."""

import itertools

import numpy as np
from scipy.special import expit, logsumexp, softmax


def all_masks(size: int) -> np.ndarray:
    return np.array(list(itertools.product([False, True], repeat=size)))


def normal_evidence(X: np.ndarray, y: np.ndarray, noise: float, slab_var: float) -> float:
    """Return the log evidence, up to a constant, under a flat prior on the intercept."""
    X = X - X.mean(0)
    precision, score = X.T @ X / noise**2 + np.eye(X.shape[1]) / slab_var, X.T @ y / noise**2
    fit = score @ np.linalg.solve(precision, score)
    return float(fit - np.linalg.slogdet(slab_var * precision)[1]) / 2


def glm_evidence(X: np.ndarray, y: np.ndarray, kind: str, slab_var: float) -> float:
    """The same for "bernoulli" or "poisson", by importance sampling from a t at the mode."""
    mean, cumulant = (
        (np.exp, np.exp) if kind == "poisson" else (expit, lambda f: np.logaddexp(0, f))
    )
    X = np.column_stack([X, np.ones(len(X))])
    size = X.shape[1]
    prior, w = np.append(np.full(size - 1, 1 / slab_var), 0), np.zeros(size)
    for _ in range(100):
        mu = mean(X @ w)
        hessian = X.T * (mu if kind == "poisson" else mu * (1 - mu)) @ X + np.diag(prior)
        step = np.linalg.solve(hessian, X.T @ (y - mu) - prior * w)
        w += step / max(1, abs(step).max())
        if abs(step).max() < 1e-4:
            break
    rng, df = np.random.default_rng(0), 20
    t = rng.normal(size=(150, size)) / (rng.chisquare(df, (150, 1)) / df) ** 0.5
    t, root = np.vstack([t, -t]), np.linalg.cholesky(np.linalg.inv(hessian))
    draws = w + t @ root.T
    f = draws @ X.T
    joint = f @ y - cumulant(f).sum(1) - draws**2 @ prior / 2 - (size - 1) * np.log(slab_var) / 2
    squares = (t**2).sum(1)
    proposal = -(df + size) / 2 * np.log1p(squares / df)
    # The same points integrate a standard normal, which cancels most of their error.
    unit = logsumexp(-squares / 2 - proposal)
    return float(logsumexp(joint - proposal) - unit + np.log(root.diagonal()).sum())


def keep_prob(
    X: np.ndarray, y: np.ndarray, kind: str, noise: float, slab_var: float, log_odds: float
) -> np.ndarray:
    masks = all_masks(X.shape[1])
    evidence = [
        normal_evidence(X[:, z], y, noise, slab_var)
        if kind == "normal"
        else glm_evidence(X[:, z], y, kind, slab_var)
        for z in masks
    ]
    return softmax(evidence + masks.sum(1) * log_odds) @ masks
