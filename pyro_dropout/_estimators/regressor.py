"""The regressor."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from pyro_dropout._core.checks import check_fraction
from pyro_dropout._estimators.table import ATTRIBUTES, PARAMETERS, TableEstimator
from pyro_dropout._regression import means
from pyro_dropout.likelihoods import Likelihood
from pyro_dropout.likelihoods._registry import named


@dataclass(kw_only=True, repr=False, eq=False)
class DropoutRegressor(RegressorMixin, TableEstimator):
    """Regression on measurements or counts, linear or by a network, that says which columns matter.

    It takes arrays, sparse matrices and DataFrames with categories and missing cells, and centres
    and scales them itself. Several targets, as ``y`` shaped ``(n_rows, k)``, share their masks.

    Parameters
    ----------
    likelihood : str or Likelihood
        "normal"; "student_t" for outliers; "lognormal" for prices; "tweedie" for amounts with
        zeros; "beta" for shares; "poisson" or "negative_binomial" for counts; or "binomial" for
        successes out of `trials`. Each fit makes its own copy of a `Likelihood`.
    noise : {{"auto", "constant", "input"}}
        "auto" lets the noise vary with the inputs, lean, have heavy tails or be shared by the
        targets, and Poisson counts be overdispersed. "input" asks for a size that varies.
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
        tags.target_tags.positive_only = getattr(kind, "link", None) in ("log", "logit")
        return tags

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None
    ) -> Self:
        """Fit. A weight of 2 counts as the row twice; the scale of survey weights does not matter.

        `offset` is added to each row's linear predictor. For counts it is the logarithm of the
        exposure. A model fitted with one needs one in every prediction. For a binomial, y counts
        the successes out of `trials`.
        """
        return self._fit(X, y, sample_weight, offset, self.noise, trials)

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Return E[y], shaped ``(n_rows,)``, or ``(n_rows, k)`` for several targets.

        For a binomial it is the probability of a success.
        """
        return self._fit_record.encoding.target.squeeze(self._fit_record.mean(X, offset))

    def predict_interval(
        self, X: Any, level: float = 0.9, *, offset: Any = None, trials: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of the central interval for a new y, noise included, each like `predict`.

        For counts the ends are counts and belong to the interval, which so covers at least `level`.
        A binomial's is for the successes out of `trials`, or without those for a row's own chance.
        """
        check_fraction("level", level)
        ends = self._fit_record.interval(X, level, offset, trials)
        lower, upper = self._fit_record.encoding.target.squeeze(ends)
        return lower, upper

    def mean_interval(
        self, X: Any, level: float = 0.95, *, offset: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of the central interval for E[y], without the noise, like `predict`."""
        ends = means.mean_interval(self._fit_record, X, level, offset)
        lower, upper = self._fit_record.encoding.target.squeeze(ends)
        return lower, upper

    def contrast(self, X1: Any, X0: Any, level: float = 0.95, *, offset: Any = None) -> Any:
        """Return by how much E[y] is higher in X1 than in X0, two versions of the same rows.

        Returns
        -------
        Series, or a DataFrame with a row for each of several targets
            ``effect``, the mean over the rows, and its interval ``lower`` to ``upper``.
        """
        return means.contrast(self._fit_record, X1, X0, level, offset)

    def log_density(self, X: Any, y: Any, *, offset: Any = None, trials: Any = None) -> np.ndarray:
        """Return each row's predictive log-density, in the user's units, shaped ``(n_rows,)``."""
        return self._fit_record.log_density(X, y, offset, trials)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None
    ) -> float:
        """Return R squared."""
        fit = self._fit_record
        given = fit.encoding.target.given(y, np.asarray(y, dtype=float), trials)
        return float(r2_score(y, fit.mean(X, offset, **given), sample_weight=sample_weight))
