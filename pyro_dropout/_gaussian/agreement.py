"""Whether z-scores can have come from columns with these correlations, and if not, why.

With effects of variance g, z ~ N(0, corr + g corr^2 + s I), where the slack s is noise that knows
nothing of the correlations. With s and g at their likeliest, each z is set against what the others
predict (after Zou et al. 2022).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

#: An effect of its own can set a column apart from its neighbours too. So one is judged only if
#: they explain 60% of it, and is odd only if that effect would be twice the largest z.
_LEAST_PRECISION, _IMPLAUSIBLE = 2.5, 2.0

_MOST_FLIPS = 50

#: A column is called flipped only if no other's flip would do this share of its work.
_TIE = 0.75

#: The slack that rounding calls for, and twice the nats that more must gain.
LEAST_SLACK, _EVIDENCE = 1e-6, 20.0

#: The slack's share of z's variance. A panel of 100 people seldom leaves the first, and no panel
#: the second.
_MUCH, _MOST = 0.2, 0.7

_SQUARED = (
    "No correlation is negative. corr must hold signed r, not r squared or its root, and count the "
    "same allele of each variant as z does."
)
_UNSIGNED = (
    "All z have one sign, as if made from p-values or squared. Give each its effect's sign: z is "
    "the slope over its standard error."
)
_UNALIGNED = (
    "Their sizes agree and their signs do not, so the alleles are probably not aligned. z and "
    "corr must count the same allele of each variant, and list them in the same order."
)
_MISORDERED = (
    "Not even their sizes agree, so they are probably in different orders, or of different "
    "columns. A Series and a DataFrame are matched by label."
)


class Agreement(NamedTuple):
    flipped: np.ndarray  # Whether each column disagrees, and would agree with the other sign.
    odd: np.ndarray  # Whether it disagrees otherwise.
    explained: float  # z' corr^-1 z, with the signs put right


class _Fit(NamedTuple):
    loss: float  # Minus twice the log-likelihood.
    slack: float
    effect: np.ndarray  # Each z's gap from its prediction, times `precision`.
    precision: np.ndarray


def check_agreement(z: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> Agreement:
    """Take the correlations by their eigenvalues, which are at least 0, and their vectors."""
    given, limit = z, max(-ndtri(0.005 / len(z)), 4)
    fit = _fit(z, values, vectors)
    is_tied = np.zeros(len(z), dtype=bool)
    for _ in range(_MOST_FLIPS):
        # A flip inflates the slack, which would hide it. So the slack is fitted again.
        best = (gains := _gains(z, fit)).argmax()
        other = np.where(np.arange(len(z)) == best, -z, z)
        trial = _fit(other, values, vectors)
        if trial.loss > fit.loss - limit**2:
            break
        # Either of two may be flipped, or they have opposite effects.
        rivals = (gains > _TIE * gains[best]) & (_gains(other, trial) < 0)
        is_tied |= rivals & (rivals.sum() > 1)
        z, fit = other, trial
    is_judged = vectors**2 @ (1 / (values + LEAST_SLACK)) > _LEAST_PRECISION
    agrees = fit.effect**2 < limit**2 * fit.precision
    is_flipped = (z != given) & is_judged & agrees & ~is_tied
    is_odd = is_tied | (z != given) | (~agrees & (abs(fit.effect) > _IMPLAUSIBLE * abs(z).max()))
    is_odd &= is_judged & ~is_flipped
    explained = ((z @ vectors) ** 2 / (values + fit.slack)).sum()
    return Agreement(is_flipped, is_odd, float(explained))


def likeliest_slack(z: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> float:
    return _fit(z, values, vectors).slack


def refuse_squares(z: np.ndarray, corr: np.ndarray) -> None:
    """Measured correlations that come down to 0 also cross it, and their roots are no correlations.

    Those from a formula may do neither. Then z says whether they or their roots are the true ones.
    """
    values, vectors = np.linalg.eigh(np.sign(corr) * abs(corr) ** 0.5)
    if values[0] < -0.1 and corr.min() >= 0 and ((corr > 0) & (corr <= 0.01)).sum() > 20:
        raise ValueError(_SQUARED)
    if values[0] < -0.01 * values[-1]:
        return
    given, axes = np.linalg.eigh(corr)
    if (
        _fit(z, values.clip(min=0), vectors).loss
        < _fit(z, given.clip(min=0), axes).loss - _EVIDENCE
    ):
        raise ValueError(
            "z fits the roots of these correlations far better than themselves. corr must hold r, "
            "and not r squared, even with its sign."
        )


def refuse_slips(z: np.ndarray, corr: np.ndarray, slack: float) -> None:
    """Given that they do not fit, name any cause that is worse than a small panel."""
    if (share := slack / max(z @ z / len(z), 1)) < _MUCH:
        return
    impossible = "z cannot have come from columns with these correlations. "
    if z.min() * z.max() >= 0 and abs(z).min() < 0.5:
        raise ValueError(impossible + _UNSIGNED)
    # Twice the log-odds that a sign is right, by the middle one of the three nearest columns.
    others = corr - np.eye(len(z))
    nearest = np.argsort(-abs(others), axis=1)[:, :3]
    r = np.take_along_axis(others, nearest, axis=1)
    odds = np.median(4 * z[:, None] * r * z[nearest] / (1.1 - r**2), axis=1)
    if share < _MOST and (odds < -10).sum() < max(3, (abs(odds) > 10).sum() / 10):
        return
    sizes = abs(z) - abs(z).mean()
    if sizes @ sizes[nearest[:, 0]] < r[:, 0] ** 2 @ sizes**2 / 2:
        raise ValueError(impossible + _MISORDERED)
    raise ValueError(impossible + (_SQUARED if corr.min() >= 0 else _UNALIGNED))


def _gains(z: np.ndarray, fit: _Fit) -> np.ndarray:
    return z * (fit.effect - z * fit.precision)


def _fit(z: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> _Fit:
    rotated = z @ vectors
    slacks = np.geomspace(LEAST_SLACK, max(z @ z / len(z), 1), 61)
    spreads = np.exp(np.linspace(-8, 12, 41))
    variances = (values + slacks[:, None])[:, None] + spreads[:, None] * values**2
    losses = (np.log(variances) + rotated**2 / variances).sum(-1)
    losses[1:] += _EVIDENCE
    best = np.unravel_index(losses.argmin(), losses.shape)
    effect, precision = vectors @ (rotated / variances[best]), vectors**2 @ (1 / variances[best])
    return _Fit(float(losses[best]), float(slacks[best[0]]), effect, precision)
