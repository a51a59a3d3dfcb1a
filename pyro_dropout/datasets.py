"""Simulated data sets."""

from typing import NamedTuple

import numpy as np

from pyro_dropout._core.checks import check_count

__all__ = ["make_maeda"]


class _Task(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    informative: np.ndarray


def make_maeda(
    n_rows: int = 2000,
    *,
    n_features: int = 1000,
    n_informative: int = 100,
    shift: float = 0.1,
    seed: int = 0,
) -> _Task:
    """Draw the binary task of Maeda (2014, section 6.1).

    y ~ Bernoulli(0.5). The first `n_informative` inputs are N(-shift, 1) in class 0 and
    N(shift, 1) in class 1, and the others N(0, 1). No classifier can be more accurate than
    Phi(shift * sqrt(n_informative)), which is 84.1% at the defaults.

    Returns
    -------
    x : float32 array, shape (n_rows, n_features)
    y : integer array, shape (n_rows,)
    informative : boolean array, shape (n_features,)

    Examples
    --------
    >>> x, y, informative = make_maeda(50, seed=1)
    >>> x.shape, int(informative.sum())
    ((50, 1000), 100)
    """
    check_count("n_rows", n_rows)
    check_count("n_informative", n_informative, minimum=0)
    check_count("n_features", n_features, minimum=max(n_informative, 1))
    generator = np.random.default_rng(seed)
    y = generator.integers(2, size=n_rows)
    x = generator.standard_normal((n_rows, n_features), dtype=np.float32)
    x[:, :n_informative] += shift * (2 * y[:, None] - 1)
    return _Task(x, y, np.arange(n_features) < n_informative)
