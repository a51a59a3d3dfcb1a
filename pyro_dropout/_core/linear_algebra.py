"""What NumPy's linear algebra lacks."""

import numpy as np
import scipy.linalg


def inverse_root(precision: np.ndarray) -> np.ndarray:
    """Return the inverse R of Cholesky's factor, so that R' R is the covariance.

    >>> inverse_root(np.diag([4.0, 25.0])).diagonal()
    array([0.5, 0.2])
    """
    root = np.linalg.cholesky(precision)
    return scipy.linalg.lapack.dtrtri(root, lower=1)[0] if len(root) else root


def is_positive_definite(symmetric: np.ndarray) -> bool:
    """Return whether Cholesky's factor exists. The matrix is overwritten."""
    return not scipy.linalg.lapack.dpotrf(symmetric.T, clean=0, overwrite_a=1)[1]
