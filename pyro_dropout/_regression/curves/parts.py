"""A candidate curve or pair, its family of priors, and the evidence for it."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from pyro_dropout._encoding.shapes import Basis, Shape
from pyro_dropout._gaussian.prior import slab_prior

#: A function's prior variance is proportional to (roughness + shift) ** -power, as in a Matérn
#: process: from a random walk, which follows steps, to a slow wave.
_POWERS, _SHIFTS = (1, 1.5, 2, 3), (0, 6)

#: A pair's functions: so many of each input, and of their products the smoothest so many.
SIDE, _MOST_PRODUCTS = 32, 400

_STEP = 0.8

#: A function is left out if its prior variance is under a share s of its squared standard error.
#: That costs each of n rows about s^2 / n, so s may rise with them, between these limits.
_LEAST_SIGNAL, _PER_ROOT_ROW = (0.1, 1.0), 0.002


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
    spread = variance[..., None] * information
    spread += 1
    cost = np.log(spread).reshape(*spread.shape[:-2], -1).sum(-1)
    shrunk = np.divide(variance[..., None], spread, out=spread)
    return (np.einsum("...dk,...dk->...", shrunk, score**2) - cost) / 2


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
    narrow : float
        How much of it comes from a few rows alone, or from their noise.
    evidence : float
        What is left, given the other parts.
    """

    inputs: tuple[int, ...]
    bases: list[Basis]
    functions: np.ndarray
    spectra: np.ndarray
    variance: np.ndarray = field(default_factory=lambda: np.zeros(0))
    averaging: float = 0.0
    narrow: float = 0.0
    evidence: float = 0.0
    prior_log_odds: float = 0.0

    @property
    def log_odds(self) -> float:
        return self.evidence + self.prior_log_odds

    def tune(
        self, score: np.ndarray, information: np.ndarray, grid: np.ndarray, log_prior: np.ndarray
    ) -> None:
        """Move towards the likeliest prior, given each function's score with all others in.

        Summing their evidence is rough, but has the true evidence's gradient at the present prior.
        """
        spectra, total, *seen = (
            own.astype(np.float32) for own in (self.spectra, grid, score, information)
        )
        weighed = log_factor(spectra[:, None] * total[:, None], *seen) + log_prior
        shares = np.exp(weighed - weighed.max())
        self.evidence = float(weighed.max() + np.log(shares.sum() / len(shares)))
        logs = shares.sum(1) @ np.log(self.spectra) + shares.sum(0) @ np.log(grid)
        best = np.exp(logs / shares.sum())
        # All parts move at once, and two that overlap would otherwise both give way.
        self.variance = (best**2 * self.variance) ** (1 / 3) if len(self.variance) else best
        self.averaging = min(self.evidence - float(log_factor(best, score, information)), 0)

    def shape(self, used: np.ndarray) -> Shape:
        return Shape.of(self.inputs, self.bases, self.functions[used], self.variance[used])


def choose_functions(
    parts: list[Part], room: int, error_var: float, n_rows: float
) -> dict[Part, np.ndarray]:
    """Return the functions of each part that the data can bear on, as far as there is room."""
    signals = [part.variance / error_var for part in parts]
    ranked = np.sort(np.concatenate([[0], *signals]))[::-1]
    least = np.clip(_PER_ROOT_ROW * n_rows**0.5, *_LEAST_SIGNAL)
    least = max(least, ranked[min(max(room - len(parts), 0), len(ranked) - 1)])
    chosen = (np.flatnonzero((own > least) | (own == own.max())) for own in signals)
    return dict(zip(parts, chosen, strict=True))
