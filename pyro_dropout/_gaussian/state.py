"""What the compiled sweeps read and write. It loads without Numba."""

from typing import NamedTuple

import numpy as np


class Regression(NamedTuple):
    """For each of k outputs, the log-likelihood ``w' score - w' information w / 2``, and a prior.

    With `dof` above 0 that is to be divided by an unknown noise variance, which is integrated
    out, and the weights' prior variances are in units of it.
    """

    information: np.ndarray  # (k, c, c)
    score: np.ndarray  # (k, c)
    total: np.ndarray  # (k,): the sum of squares of y, for an unknown noise
    dof: float
    #: Mask j covers the columns from starts[j] to starts[j + 1]. Those before have no mask.
    starts: np.ndarray
    #: A mask's prior log-odds are its entry here plus, if it is `counted`, those in `count_odds`
    #: at the number of other counted masks that are kept.
    log_odds: np.ndarray
    counted: np.ndarray
    count_odds: np.ndarray
    #: The masks between which an effect may move in one step.
    movable: np.ndarray
    #: Masks of one column, whose weights are drawn and not integrated out. They are not movable.
    loose: np.ndarray
    #: Each mask's slab, or -1 where its weights' variances are given.
    slab: np.ndarray
    #: (3, g): variances, their logarithms and their chances. A slab's variance is one of the first
    #: `n_shared`. Each of its masks takes one of the others, by its chance, or else the slab's.
    widths: np.ndarray
    n_shared: int
    #: The power of the determinant in a Bayes factor. Under Zellner's prior it is 0.
    occam: float = 1.0


class State(NamedTuple):
    """One chain. Slot i of `inverse` and `weights` belongs to the column ``kept[i]``.

    Loose columns take no slot. All else is given their `drawn` weights.
    """

    z: np.ndarray  # (masks,)
    variance: np.ndarray  # (c,): each weight's prior variance
    #: (3,): the slots in use, or -1 if they are stale; the operations so far; the loose masks kept.
    size: np.ndarray
    kept: np.ndarray  # (room,)
    slot: np.ndarray  # (c,)
    inverse: np.ndarray  # (k, room, room): the kept weights' covariance
    weights: np.ndarray  # (k, room): their mean
    left: np.ndarray  # (k, c): each column's information, given the kept ones
    pull: np.ndarray  # (k, c): its score, likewise
    error: np.ndarray  # (k,): what is left of `total`
    drawn: np.ndarray  # (k, c): the weights as last drawn
    noise: np.ndarray  # (k,): the noise's variance as last drawn
    #: (3, k, c): each weight's mean and variance if kept, as last computed, and a row to work in.
    scratch: np.ndarray
    #: To work in: three rows, as long as any list here, and a square for the kept or for one mask.
    rows: np.ndarray
    square: np.ndarray


class Totals(NamedTuple):
    """Sums over sweeps."""

    prob: np.ndarray  # (masks,): of P(z = 1 | the other masks)
    moments: np.ndarray  # (2, k, c): of that times E[w] and E[w^2] if kept
    mean: np.ndarray  # (k, c): of E[w | z]
    noise: np.ndarray  # (k,): of E[noise variance | z]
