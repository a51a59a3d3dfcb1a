"""Selection from z-scores and correlations, as geneticists hold their data."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._core.checks import check_fraction
from pyro_dropout._core.notices import warn
from pyro_dropout._core.runtime import seed_of
from pyro_dropout._core.words import listing
from pyro_dropout._gaussian.agreement import (
    check_agreement,
    likeliest_slack,
    refuse_slips,
    refuse_squares,
)
from pyro_dropout._gaussian.chains import flag_disagreement
from pyro_dropout._gaussian.findings import Signal, control_fdr, credible_sets, find_signals
from pyro_dropout._gaussian.mismatch import Summaries
from pyro_dropout._gaussian.signs import price_of_flips, with_signs

#: More flipped signs than this share, or any if all z have one, may be a slip with the whole table.
_MOST_FLIPPED = 0.1


class SummarySelection:
    """What `select_from_summary` returns. Its methods are as the estimators' are."""

    def __init__(
        self, names: list[Any], keep_prob: np.ndarray, signals: list[Signal], left_out: list[Any]
    ) -> None:
        self.keep_prob_, self.left_out_ = keep_prob, left_out
        self._names, self._signals = names, signals

    def select(self, fdr: float = 0.1) -> list[Any]:
        """Return the columns that matter, with an expected share of false ones of at most `fdr`."""
        check_fraction("fdr", fdr)
        return [self._names[j] for j in np.sort(control_fdr(self.keep_prob_, fdr))]

    def credible_sets(self, level: float = 0.95) -> pd.DataFrame:
        """Return the ``members``, ``coverage`` and ``purity`` of each set that holds an effect."""
        check_fraction("level", level)
        return credible_sets(self._signals, level, lambda masks: [self._names[j] for j in masks])


def select_from_summary(z: Any, corr: Any, n: float, *, random_state: Any = 0) -> SummarySelection:
    """Find the columns that matter from each one's z-score alone, and their correlations.

    The model, the prior and the sampler are those of `DropoutRegressor`. Where `corr` fits `z`
    only roughly, as when it is from other people, the model allows for that, and a warning says so.
    Columns whose z disagrees with their neighbours' are named in a warning. Those that would agree
    with the other sign, as when alleles are swapped, are left out, with a probability of 0, unless
    they then probably hold an effect.
    Statistics that cannot have come from `corr` and `n` are refused, with the likely cause.

    Parameters
    ----------
    z : array or Series, shape (p,)
        Each column's slope over its standard error, in a regression on that column alone.
    corr : array or DataFrame, shape (p, p)
        Signed correlations, not their squares. If both have labels, they are matched by label.
    n : number
        The rows behind `z`.
    random_state : int, RandomState or None

    Returns
    -------
    object with ``keep_prob_``, ``left_out_``, ``select(fdr)`` and ``credible_sets(level)``

    Examples
    --------
    >>> from pyro_dropout import select_from_summary
    >>> corr = [[1, 0.6, 0], [0.6, 1, 0], [0, 0, 1]]
    >>> select_from_summary([9.0, 5.6, 0.3], corr, 5000).select()
    [0]
    """
    names, z, corr = _read(z, corr)
    if isinstance(n, bool) or not isinstance(n, Real) or not 5 <= n < np.inf:
        raise ValueError(f"n must be the number of rows behind z, at least 5; got {n!r}.")
    refuse_squares(z, corr)
    z = z * ((n - 1) / (z**2 + n - 2)) ** 0.5  # Now the correlation with y, times sqrt(n - 1).
    masks = np.argsort(-abs(z), kind="stable")  # So that the order given changes no draw.
    z, corr = z[masks], corr[masks[:, None], masks]
    spectrum, rng = _spectrum(corr), np.random.default_rng(seed_of(random_state))
    found, model = check_agreement(z, *spectrum), Summaries(z, *spectrum, n)
    slack = likeliest_slack(z, *spectrum)
    settled, is_flipped, is_odd = model.settled(slack, rng), found.flipped, found.odd
    if is_flipped.any():
        # Opposite effects on neighbours look like flipped signs. The evidence tells them apart.
        signs, other = with_signs(z, *spectrum, n, is_flipped, rng)
        if other.loss + price_of_flips(signs.sum(), len(z)) < settled.loss:
            settled, is_flipped, is_odd = other, signs, is_odd & ~signs
        else:
            is_odd = (is_odd | is_flipped) & settled.noise.is_mismatch
            is_flipped = is_flipped & False
    _, noise, starts, guess = settled
    has_both_signs = z.min() < 0 < z.max()
    if noise.is_mismatch or is_flipped.mean() > _MOST_FLIPPED * has_both_signs:
        refuse_slips(z, corr, slack)
    # With correlations from other rows, each column may add 1 by chance. But n = p is a known slip.
    chance = (2 * len(z)) ** 0.5
    if found.explained > n - 1 + (2 * chance if n == len(z) else len(z) + 4 * chance):
        raise ValueError(
            f"z cannot have come from n = {n:,.0f} rows: the columns would explain more than all "
            "of the outcome. n counts the people or rows behind z, and not the variants, nor the "
            "people behind corr."
        )
    # Were a column with an effect left out, its neighbours would make a false set.
    is_out = is_flipped & (guess < 0.5)
    marked = is_out, is_flipped & ~is_out, is_odd
    left_out, turned, odd = ([names[j] for j in np.sort(masks[c])] for c in marked)
    _flag(left_out, turned, odd, noise.is_mismatch)
    if is_flipped.any():
        kept, z = ~is_out, np.where(is_flipped, -z, z)
        masks, starts, corr = masks[kept], starts[:, kept], corr[kept][:, kept]
        model = Summaries(z[kept], *_spectrum(corr), n)
    chains = model.sample(noise, starts, rng)
    flag_disagreement(chains)
    keep_prob = np.zeros(len(z))
    keep_prob[masks] = chains.keep_prob
    signals = find_signals(keep_prob, masks, chains.masks.reshape(-1, len(masks)), abs(corr))
    return SummarySelection(names, keep_prob, signals, left_out)


def _spectrum(corr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(corr)
    if values[0] < -0.1 * values[-1]:
        raise ValueError(
            f"corr is far from any correlation matrix: it has the eigenvalue {values[0]:.3g}."
        )
    return values.clip(min=0), vectors


def _flag(left_out: list[Any], turned: list[Any], odd: list[Any], is_mismatched: bool) -> None:
    for flipped, fate in [
        (left_out, "are left out, with probability 0, so a set near them may lack its cause"),
        (turned, "probably hold an effect, so they stay in, with the other sign"),
    ]:
        if flipped:
            warn(
                f"z disagrees with corr for {listing(flipped, 20, repr)}, and would agree with the "
                f"sign flipped. Check which allele or direction each counts. These columns {fate}."
            )
    if odd:
        warn(
            f"z disagrees with corr for {listing(odd, 20, repr)}. Check them before trusting any "
            "set near them."
        )
    if is_mismatched:
        warn(
            "There is a mismatch between z and corr, as when the correlations come from other "
            "people. The model allows for it, so weak effects may be missed and sets are wider. "
            "Correlations from the rows behind z give the most."
        )


def _read(z: Any, corr: Any) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """Return the columns' names, and both as checked arrays in one order."""
    names = _labels(z.index) if isinstance(z, pd.Series) else None
    # 0, 1, 2, ... are labels too, where the other side has the same ones in another order.
    if isinstance(z, pd.Series) and isinstance(corr, pd.DataFrame):
        are_alike = z.index.is_unique and set(z.index) == set(corr.index) == set(corr.columns)
        corr = corr.loc[z.index, z.index] if are_alike else corr
    if isinstance(corr, pd.DataFrame) and (columns := _labels(corr.columns)):
        names, rows = names or columns, _labels(corr.index) or columns
        for others in (columns, rows):
            if strays := [*set(names).symmetric_difference(others)]:
                strays.sort(key=str)
                raise ValueError(f"z and corr's rows and columns differ in {listing(strays, 10)}.")
        corr = corr.set_axis(rows).loc[names, names]
    try:
        z, corr = (np.array(part, dtype=float) for part in (z, corr))
    except (TypeError, ValueError) as error:
        raise ValueError(f"z and corr must hold numbers only: {error}") from None
    if z.ndim != 1 or not len(z) or corr.shape != (len(z), len(z)):
        raise ValueError(f"z must be shaped (p,) and corr (p, p); got {z.shape} and {corr.shape}.")
    names = names or list(range(len(z)))
    gaps = ~np.isfinite(corr)
    faults = {
        "z is missing or infinite": ~np.isfinite(z),
        "corr is missing or infinite": gaps.diagonal() if gaps.diagonal().any() else gaps.any(1),
        "corr's diagonal is not 1": abs(corr.diagonal() - 1) > 1e-3,
        "corr is beyond -1 to 1": (abs(corr) > 1 + 1e-3).any(1),
        "corr is not symmetric": (abs(corr - corr.T) > 1e-3).any(1),
    }
    for fault, where in faults.items():
        if where.any():
            raise ValueError(f"{fault} for {listing([names[j] for j in where.nonzero()[0]], 10)}.")
    return names, z, (corr + corr.T) / 2


def _labels(index: pd.Index) -> list[Any] | None:
    if index.has_duplicates:
        raise ValueError(f"The label {index[index.duplicated()][0]!r} appears twice.")
    return None if index.equals(pd.RangeIndex(len(index))) else index.tolist()
