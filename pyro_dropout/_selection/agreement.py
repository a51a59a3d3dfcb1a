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
    fit = _fit(z, values, vectors)
    for _ in range(_MOST_FLIPS):
        # A flip inflates the slack, which would hide it. So the slack is fitted again.
        best = np.argmax(z * (fit.effect - z * fit.precision))
        other = np.where(np.arange(len(z)) == best, -z, z)
        trial = _fit(other, values, vectors)
        precision = trial.precision[best]
        agrees = precision > _LEAST_PRECISION and trial.effect[best] ** 2 < limit**2 * precision
        if not (agrees and trial.loss < fit.loss - limit**2):
            break
        z, fit = other, trial
    least = np.maximum(limit * fit.precision**0.5, _IMPLAUSIBLE * abs(z).max())
    is_odd = (abs(fit.effect) > least) & (fit.precision > _LEAST_PRECISION) & (z == given)
    explained = ((z @ vectors) ** 2 / ((1 - fit.slack) * values + fit.slack)).sum()
    flipped, odd = (np.flatnonzero(which).tolist() for which in (z != given, is_odd))
    return Agreement(fit.slack, flipped, odd, float(explained))


def _fit(z: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> _Fit:
    rotated = z @ vectors
    slacks, spreads = np.exp(np.linspace(_LEAST, 0, 49)), np.exp(np.linspace(-8, 12, 41))
    variances = (values + slacks[:, None] * (1 - values))[:, None] + spreads[:, None] * values**2
    losses = (np.log(variances) + rotated**2 / variances).sum(-1)
    losses[1:] += _EVIDENCE
    best = np.unravel_index(losses.argmin(), losses.shape)
    effect, precision = vectors @ (rotated / variances[best]), vectors**2 @ (1 / variances[best])
    return _Fit(losses[best], slacks[best[0]], effect, precision)
