"""The regressor."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from pyro_dropout._core.checks import check_fraction
from pyro_dropout._estimators.table import ATTRIBUTES, PARAMETERS, TableEstimator
from pyro_dropout.likelihoods import Likelihood
from pyro_dropout.likelihoods._registry import named


@dataclass(kw_only=True, repr=False, eq=False)
class DropoutRegressor(RegressorMixin, TableEstimator):
    """Regression on measurements or counts, linear or by a network, that says which columns matter.

    It takes arrays, sparse matrices and DataFrames with categories and missing cells, and centres
    and scales them itself. Several targets, as ``y`` shaped ``(n_rows, k)``, share their masks.

    Parameters
    ----------
    likelihood : {{"normal", "student_t", "lognormal", "poisson", "negative_binomial"}}
        "student_t" resists outliers, and "lognormal" suits prices. The last two take counts, with
        the log link. Each fit makes its own copy of a `Likelihood`, from the same arguments.
    noise : {{"auto", "constant", "input"}}
        Whether the size of Normal noise depends on the inputs. Only a network finds out by itself.
    {parameters}

    Attributes
    ----------
    coef_ : array, shape (n_terms,), or (k, n_terms) for several targets
        The posterior mean, in the user's units. Linear models only.
    intercept_ : float, or array of shape (k,)
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from pyro_dropout import DropoutRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 10))
    >>> model = DropoutRegressor().fit(X, 2 * X[:, 3] + rng.normal(size=200))
    >>> model.select(fdr=0.1)
    [3]
    >>> lower, upper = model.predict_interval(X, level=0.9)
    """

    __doc__ = (__doc__ or "").format(parameters=PARAMETERS, attributes=ATTRIBUTES)
    _kind = "DropoutRegressor"

    likelihood: str | Likelihood = "normal"
    noise: str = "auto"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        kind = named().get(self.likelihood) if isinstance(self.likelihood, str) else self.likelihood
        tags.target_tags.positive_only = getattr(kind, "link", None) == "log"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit. A weight of 2 counts as the row twice.

        `offset` is added to each row's linear predictor. For counts it is the logarithm of the
        exposure. A model fitted with one needs one in every prediction.
        """
        return self._fit(X, y, sample_weight, offset, self.noise)

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Return E[y], shaped ``(n_rows,)``, or ``(n_rows, k)`` for several targets."""
        return self._fit_record.encoding.target.squeeze(self._fit_record.mean(X, offset))

    def predict_interval(
        self, X: Any, level: float = 0.9, *, offset: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of the central interval for a new y, noise included, each like `predict`.

        For counts the ends are counts and belong to the interval, which so covers at least `level`.
        """
        check_fraction("level", level)
        lower, upper = self._fit_record.encoding.target.squeeze(
            self._fit_record.interval(X, level, offset)
        )
        return lower, upper

    def log_density(self, X: Any, y: Any, *, offset: Any = None) -> np.ndarray:
        """Return each row's predictive log-density, in the user's units, shaped ``(n_rows,)``."""
        return self._fit_record.log_density(X, y, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return R squared."""
        return float(r2_score(y, self.predict(X, offset=offset), sample_weight=sample_weight))
