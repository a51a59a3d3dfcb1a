"""A candidate curve or pair, its family of priors, and the evidence for it."""

import itertools
from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp

from pyro_dropout._encoding.shapes import Basis, Shape
from pyro_dropout._gaussian.prior import slab_prior

#: A function's prior variance is proportional to (roughness + shift) ** -power, as in a Matérn
#: process: from a random walk, which follows steps, to a slow wave.
_POWERS, _SHIFTS = (1, 1.5, 2, 3), (0, 6)

#: A pair's functions: so many of each input, and of their products the smoothest so many.
SIDE, _MOST_PRODUCTS = 32, 400

_STEP = 0.8

#: A function is left out if its prior variance is under this share of its squared standard error.
_LEAST_SIGNAL = 0.1


def curve_spectra(roughness: np.ndarray) -> np.ndarray:
    return _shares([(roughness + s) ** -p for p, s in itertools.product(_POWERS, _SHIFTS)])


def pair_spectra(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of functions, ``(n, 2)``, and their spectra, given each side's roughness.

    A pair may be rougher in one input than in the other, or alike in all directions, as a map is.
    """
    order = np.argsort(np.outer(first, second).ravel(), kind="stable")[:_MOST_PRODUCTS]
    functions = np.column_stack(np.divmod(order, len(second)))
    a, b = first[functions[:, 0]], second[functions[:, 1]]
    apart = [a**-p * b**-q for p, q in itertools.product((0.75, 1.5, 3), repeat=2)]
    alike = [(a + b + shift) ** -power for power in (1.5, 2.5) for shift in (0, 10)]
    return functions, _shares([*apart, *alike])


def _shares(spectra: list[np.ndarray]) -> np.ndarray:
    return np.array([spectrum / spectrum.sum() for spectrum in spectra])


def sizes(error_var: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of total variances and their log-prior, which are those of a line's slab."""
    grid, chances = slab_prior(error_var, _STEP, is_linked=True)
    return grid, np.log(chances)


def log_factor(variance: np.ndarray, score: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Return the log Bayes factor of functions ``(..., d)`` with scores ``(..., d, k)``."""
    signal = variance[..., None] * information
    return 0.5 * (score**2 * variance[..., None] / (1 + signal) - np.log1p(signal)).sum((-2, -1))


@dataclass(eq=False)
class Part:
    """A curve or a pair in the search.

    Attributes
    ----------
    functions : array of int, shape (d, n_inputs)
    spectra : array, shape (n_spectra, d)
        The ways to share a total variance among the functions.
    variance : array, shape (d,)
        The present choice.
    averaging : float
        What the log Bayes factor loses when averaged over all choices.
    evidence : float
        That average, given the other parts.
    """

    inputs: tuple[int, ...]
    bases: list[Basis]
    functions: np.ndarray
    spectra: np.ndarray
    variance: np.ndarray = field(default_factory=lambda: np.zeros(0))
    averaging: float = 0.0
    evidence: float = 0.0
    prior_log_odds: float = 0.0

    @property
    def log_odds(self) -> float:
        return self.evidence + self.prior_log_odds

    def tune(self, score: np.ndarray, information: np.ndarray, error_var: float) -> None:
        """Move towards the likeliest prior, given each function's score with all others in.

        Summing their evidence is rough, but has the true evidence's gradient at the present prior.
        """
        grid, log_prior = sizes(error_var)
        choices = self.spectra[:, None] * grid[:, None]
        single = (part.astype(np.float32) for part in (choices, score, information))
        factors = log_factor(*single).astype(float)
        weighed = factors + log_prior - np.log(len(choices))
        self.evidence = float(logsumexp(weighed))
        best = np.exp(np.tensordot(np.exp(weighed - self.evidence), np.log(choices), 2))
        # All parts move at once, and two that overlap would otherwise both give way.
        self.variance = (best**2 * self.variance) ** (1 / 3) if len(self.variance) else best
        self.averaging = min(self.evidence - float(log_factor(best, score, information)), 0)

    def shape(self, used: np.ndarray) -> Shape:
        return Shape.of(self.inputs, self.bases, self.functions[used], self.variance[used])


def choose_functions(parts: list[Part], room: int, error_var: float) -> dict[Part, np.ndarray]:
    """Return the functions of each part that the data can bear on, as far as there is room."""
    signals = [part.variance / error_var for part in parts]
    ranked = np.sort(np.concatenate([[0], *signals]))[::-1]
    least = max(_LEAST_SIGNAL, ranked[min(max(room - len(parts), 0), len(ranked) - 1)])
    chosen = (np.flatnonzero((own > least) | (own == own.max())) for own in signals)
    return dict(zip(parts, chosen, strict=True))
