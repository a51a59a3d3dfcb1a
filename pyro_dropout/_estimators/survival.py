"""The estimator for censored times."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from pyro_dropout._core.checks import check_fraction
from pyro_dropout._data.survival import concordance
from pyro_dropout._encoding.rows import read_weights
from pyro_dropout._estimators.table import ATTRIBUTES, PARAMETERS, TableEstimator
from pyro_dropout._regression.survival import risk, survival_curves
from pyro_dropout.likelihoods import Likelihood
from pyro_dropout.likelihoods._hazard import Hazard

_UNFITTED = Hazard()


@dataclass(kw_only=True, repr=False, eq=False)
class DropoutSurvival(TableEstimator):
    """Proportional hazards for right-censored times, which says which columns matter.

    X is as for `DropoutRegressor`. y has the columns time and event (1 if it was seen, 0 if the
    row was censored), or is scikit-survival's structured array. With a third column, start, a row
    is at risk only after that time: for late entry, inputs that change, and repeated events.
    `summary` gives hazard ratios. Unless `effects` is "linear", effects may change with time.

    Parameters
    ----------
    strata : list of columns, optional
        Each combination of their values has a baseline hazard of its own. They are no inputs.
    {parameters}

    Attributes
    ----------
    coef_ : array, shape (n_terms,)
        The posterior mean of the logarithms of the hazard ratios. Linear models only.
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from pyro_dropout import DropoutSurvival
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 10))
    >>> time = rng.exponential(np.exp(-X[:, 3]))
    >>> model = DropoutSurvival().fit(X, np.c_[time.clip(max=2), time < 2])
    >>> model.select(fdr=0.1), model.predict_survival(X, [0.5, 1]).shape
    ([3], (200, 2))
    """

    __doc__ = (__doc__ or "").format(parameters=PARAMETERS, attributes=ATTRIBUTES)
    _kind = "DropoutSurvival"

    likelihood: str | Likelihood = field(default=_UNFITTED, init=False)
    strata: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit. A weight of 2 counts as the row twice."""
        return self._fit(X, y, sample_weight, None, "auto", strata=self.strata)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's risk: the logarithm of its hazard, against the average row's."""
        return risk(self._fit_record, X)

    def predict_survival(self, X: Any, times: Any) -> np.ndarray:
        """Return the probability of no event up to each time, shaped ``(n_rows, n_times)``."""
        return survival_curves(self._fit_record, X, times)[0]

    def survival_band(
        self, X: Any, times: Any, level: float = 0.95
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of a pointwise band around `predict_survival`, each shaped like it."""
        check_fraction("level", level)
        _, lower, upper = survival_curves(self._fit_record, X, times, level)
        return lower, upper

    def log_density(self, X: Any, y: Any) -> np.ndarray:
        """Return the log-density of each event's time, or the log-chance of lasting so long."""
        return self._fit_record.log_density(X, y, None)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return Harrell's concordance: 0.5 by chance, and 1 if higher risks always end first."""
        risks = self.predict(X)
        times = (encoding := self._fit_record.encoding).target.read(y, len(risks))
        weight, given = read_weights(sample_weight, len(risks)), encoding.given(X, y, times, None)
        return concordance(times[:, 0], risks, weight, **given)
