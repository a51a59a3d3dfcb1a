"""The masks over the columns, and the one prior on their number and on their weights' sizes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import betaln

from pyro_dropout._gaussian.state import Regression

#: A learned slab is at least this many standard errors of one weight wide. At 2, a column of pure
#: noise in a small table has a keep probability near 0.4.
FLOOR = 4.0

#: A slab's variance is at most so many squared standard errors, and a mask's own so many. Beyond
#: the first, rounding would decide among many columns that depend on each other.
CEILING, WIDEST = 1e6, 1e9

#: Under separation a slab would widen without end. In standardised units, this variance is ample.
_MOST_LINKED = 25.0

#: The chance that a mask has a width of its own, and that any share of the masks may be kept.
_OWN, _MANY = 0.02, 0.05

#: An effect moves in one step only between masks of up to so many columns.
_MOVED_SIZE = 8


@dataclass(frozen=True)
class Hints:
    """About the last masks, which are those of curves and pairs, and whose priors are given.

    Attributes
    ----------
    parents : list of arrays
        For each of them, the masks of its inputs.
    certain, movable, hopeless : arrays
        Those that no chain would drop, that may trade places, and that no chain would keep.
    of_unmasked : array
        Those of an input that is always kept.
    """

    parents: Sequence[np.ndarray] = ()
    certain: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    movable: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    hopeless: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    of_unmasked: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))


@dataclass(frozen=True)
class Blocks:
    """The masks over p columns.

    Attributes
    ----------
    groups : array, shape (p,)
        Each column's mask, or -1 for none.
    keep_prob : array, shape (n_masks,)
        A guess, which screens the masks and starts the chains. Those screened out keep it.
    log_odds, variance : arrays, shapes (n_masks,) and (p,)
        The priors of the masks and of the weights, or where these are learned, their starts.
    slabs : array, shape (p,), or None
        Each column's slab, if widths and Normal noise are learned.
    learns_sparsity : bool
    """

    groups: np.ndarray
    keep_prob: np.ndarray
    log_odds: np.ndarray
    variance: np.ndarray
    slabs: np.ndarray | None = None
    learns_sparsity: bool = False
    hints: Hints = field(default_factory=Hints)

    @property
    def n_lines(self) -> int:
        """The number of masks before those of the `hints`."""
        return len(self.keep_prob) - len(self.hints.parents)

    @property
    def width(self) -> int:
        """The number of columns before theirs."""
        return int((self.groups < self.n_lines).sum())

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each mask's number of columns."""
        return np.bincount(self.groups + 1, minlength=len(self.keep_prob) + 1)[1:]

    @cached_property
    def units(self) -> np.ndarray:
        """Each weight's unit under its slab. Many small weights together can be told from none.

        In a group of m, a variance of FLOOR^2 / m^(3/4) squared standard errors is about as easy to
        tell from zero as `FLOOR` makes it for one.
        """
        sizes = np.append(self.sizes, 1)[self.groups]
        return sizes ** (-3 / 8 * (0 if self.slabs is None else self.slabs > 0))

    def columns(self, masks: Iterable[int] = ()) -> np.ndarray:
        """Return the columns that have no mask or one of these, rising."""
        is_chosen = np.zeros(len(self.keep_prob) + 1, dtype=bool)
        is_chosen[[*masks, -1]] = True
        return np.flatnonzero(is_chosen[self.groups])


def sparsity_odds(n_masks: Any, n_kept: Any, many: float = _MANY, shape: float = 1.0) -> Any:
    """Return the prior log-odds of a mask, where so many of the others are kept.

    Their common keep probability is Beta(`shape`, masks / 4), or with the chance `many`
    Beta(`shape`, 2), and is integrated out. Among near-copies the data cannot tell one effect from
    several, and the prior must lean to few. The second part lets the data overrule that.
    """

    def log_prior(kept: Any) -> Any:
        few, any_share = (
            np.log(max(share, 1e-300))
            + betaln(shape + kept, lean + n_masks - kept)
            - betaln(shape, lean)
            for share, lean in [(1 - many, max(2, n_masks / 4)), (many, 2)]
        )
        return np.logaddexp(few, any_share) if many else few

    return log_prior(n_kept + 1) - log_prior(n_kept)


def slab_prior(error_var: float, step: float, is_linked: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return a slab's variances and their chances, under a density that falls as variance^-1.5.

    `error_var` is the squared standard error of a weight that stands alone.
    """
    floor, top = FLOOR**2 * error_var, CEILING * error_var
    top = min(top, max(_MOST_LINKED, floor)) if is_linked else top
    grid = floor * np.exp(np.arange(0, np.log(top / floor) + step / 2, step))
    return grid, grid**-0.5 / (grid**-0.5).sum()


def fixed(
    information: np.ndarray, score: np.ndarray, starts: np.ndarray, log_odds: Any
) -> Regression:
    """Return the regression with known noise, in which nothing but masks and weights is sampled."""
    none = np.zeros(len(score)), 0.0, starts, np.ascontiguousarray(log_odds, dtype=float)
    no = np.zeros(len(starts) - 1, dtype=bool)
    masks = no, np.zeros(1), np.diff(starts) <= _MOVED_SIZE, no
    return Regression(information, score, *none, *masks, np.full(len(no), -1), np.ones((3, 1)), 1)


def with_slabs(regression: Regression, slab: np.ndarray, error_var: float) -> Regression:
    """Sample each slab's variance. A few of its masks have their own, of any order of size.

    Columns that cancel each other need that, and one huge effect then does not hide small ones.
    """
    grid, chances = slab_prior(error_var, 0.3, is_linked=not regression.dof)
    own = error_var * np.geomspace(FLOOR**2, WIDEST, 13)
    variances = np.append(grid, own)
    widths = [variances, np.log(variances), np.append(chances, np.full(len(own), _OWN / len(own)))]
    return regression._replace(slab=slab, widths=np.array(widths), n_shared=len(grid))


def with_sparsity(regression: Regression, outside: np.ndarray, counted: Any = True) -> Regression:
    """Integrate over the keep probability. Masks that are not `counted` keep their own odds.

    Those that are not sampled count by their keep probabilities, `outside`. The chains then have no
    room for all masks, and must not be led towards that.
    """
    counted = regression.counted | counted
    kept, many = np.arange(counted.sum()) + outside.sum(), _MANY * (not len(outside))
    odds = sparsity_odds(counted.sum() + len(outside), kept, many)
    log_odds = regression.log_odds * ~counted
    return regression._replace(log_odds=log_odds, counted=counted, count_odds=odds)


def with_noise(regression: Regression, total: np.ndarray, dof: float) -> Regression:
    """Integrate over the noise, under the prior 1 / variance, if the rows can tell its variance."""
    return regression._replace(total=total, dof=float(dof)) if dof > 3 else regression
