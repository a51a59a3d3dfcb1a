"""Whether z-scores can have come from columns with these correlations.

With effects of variance g, z ~ N(0, corr + g corr^2). A panel of other people is allowed for as
(1 - s) corr + s I in the first term. With s and g at their likeliest, each z is set against what
the others predict (after Zou et al. 2022).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

#: An effect of its own can set a column apart from its neighbours too. So one is judged only if
#: they explain two thirds of it, and is odd only if that effect would be twice the largest z.
_LEAST_PRECISION, _IMPLAUSIBLE = 3.0, 2.0

_MOST_FLIPS = 50

#: A column is called flipped only if no other's flip would gain this share of what its own does.
_TIE = 0.75

#: The logarithm of the slack that rounding calls for, and twice the nats that more must gain.
_LEAST, _EVIDENCE = -12.0, 20.0


class Agreement(NamedTuple):
    slack: float  # s
    flipped: list[int]  # Columns that disagree, and would agree with the other sign.
    odd: list[int]  # Others that disagree.
    explained: float  # z' corr^-1 z, with the slack.


class _Fit(NamedTuple):
    loss: float  # Minus twice the log-likelihood.
    slack: float
    effect: np.ndarray  # Each z's gap from its prediction, times `precision`.
    precision: np.ndarray


def check_agreement(z: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> Agreement:
    """Take the correlations by their eigenvalues, which are at least 0, and their vectors."""
    given, limit = z, max(-ndtri(0.005 / len(z)), 4)
    fit, suspects = _fit(z, values, vectors), np.zeros(0, dtype=int)
    for _ in range(_MOST_FLIPS):
        # A flip inflates the slack, which would hide it. So the slack is fitted again.
        gains = z * (fit.effect - z * fit.precision)
        best = gains.argmax()
        other = np.where(np.arange(len(z)) == best, -z, z)
        trial = _fit(other, values, vectors)
        precision = trial.precision[best]
        agrees = precision > _LEAST_PRECISION and trial.effect[best] ** 2 < limit**2 * precision
        if not (agrees and trial.loss < fit.loss - limit**2):
            break
        if len(tied := np.flatnonzero(gains > _TIE * gains[best])) > 1:
            suspects = tied  # Either may be flipped, or they have opposite effects.
            break
        z, fit = other, trial
    least = np.maximum(limit * fit.precision**0.5, _IMPLAUSIBLE * abs(z).max())
    is_odd = (abs(fit.effect) > least) & (fit.precision > _LEAST_PRECISION) & (z == given)
    is_odd[suspects] = True
    slack = min(fit.slack, _fit(_without_effects(z, values, vectors, limit), values, vectors).slack)
    explained = ((z @ vectors) ** 2 / ((1 - slack) * values + slack)).sum()
    flipped, odd = (np.flatnonzero(which).tolist() for which in (z != given, is_odd))
    return Agreement(float(slack), flipped, odd, float(explained))


def _without_effects(
    z: np.ndarray, values: np.ndarray, vectors: np.ndarray, limit: float
) -> np.ndarray:
    """Take out what a few clear columns of the joint regression explain, if they are few.

    Opposite effects on correlated columns would otherwise pass for slack.
    """
    precisions = 1 / (values + np.exp(_LEAST))
    effect, precision = vectors @ (precisions * (z @ vectors)), vectors**2 @ precisions
    clear = np.flatnonzero(effect**2 > limit**2 * precision)
    if not 0 < len(clear) <= max(4, len(z) / 10):
        return z
    rows = vectors[clear] * values @ vectors.T
    return z - np.linalg.lstsq(rows[:, clear], z[clear], rcond=None)[0] @ rows


def _fit(z: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> _Fit:
    rotated = z @ vectors
    slacks, spreads = np.exp(np.linspace(_LEAST, 0, 49)), np.exp(np.linspace(-8, 12, 41))
    variances = (values + slacks[:, None] * (1 - values))[:, None] + spreads[:, None] * values**2
    losses = (np.log(variances) + rotated**2 / variances).sum(-1)
    losses[1:] += _EVIDENCE
    best = np.unravel_index(losses.argmin(), losses.shape)
    effect, precision = vectors @ (rotated / variances[best]), vectors**2 @ (1 / variances[best])
    return _Fit(float(losses[best]), float(slacks[best[0]]), effect, precision)
