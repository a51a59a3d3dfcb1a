"""The classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from pyro_dropout._encoding.targets import class_labels
from pyro_dropout._estimators.table import ATTRIBUTES, PARAMETERS, TableEstimator
from pyro_dropout._regression import means


class DropoutClassifier(ClassifierMixin, TableEstimator):
    """Logistic or softmax regression, or a network, that says which columns matter.

    It takes arrays, sparse matrices and DataFrames with categories and missing cells, and centres
    and scales them itself. Nothing needs tuning.

    Parameters
    ----------
    likelihood : "auto", "bernoulli", "categorical", "ordinal" or Likelihood
        By default Bernoulli for two classes, and else categorical. "ordinal" takes the order of an
        ordered Categorical or of numbers.
    {parameters}

    Attributes
    ----------
    classes_ : array
        Sorted, as scikit-learn expects. The columns of `predict_proba` follow it.
    class_order_ : array
        Ordered classes from the lowest to the highest, and else `classes_`.
    coef_ : array, shape (1, n_terms) for two or ordered classes, and else (n_classes, n_terms)
        The average of the ensemble's fits, in the user's units. Linear models only.
    intercept_ : array, shape (1,) or (n_classes,)
    cut_points_ : array, shape (n_classes - 1,)
        For ordered classes: P(y <= class_order_[c]) is sigmoid(cut_points_[c] - predictor).
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from pyro_dropout import DropoutClassifier
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 10))
    >>> y = 2 * X[:, 3] + rng.logistic(size=200) > 0
    >>> model = DropoutClassifier().fit(X, y)
    >>> int(model.keep_prob_.argmax()), 3 in model.select(fdr=0.1)
    (3, True)
    """

    __doc__ = (__doc__ or "").format(parameters=PARAMETERS, attributes=ATTRIBUTES)
    _kind = "DropoutClassifier"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to labels of any kind. A weight of 2 counts as the row twice."""
        return self._fit(X, y, sample_weight, None, "auto")

    @property
    def class_order_(self) -> Any:
        return self._fit_record.encoding.target.classes

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities ``(n_rows, n_classes)``, averaged over masks and weights."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`."""
        return self._fit_record.class_log_prob(X)[:, np.argsort(self.class_order_)]

    def mean_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of the central interval for each probability, like `predict_proba`."""
        ends = means.mean_interval(self._fit_record, X, level, None)
        lower, upper = ends[..., np.argsort(self.class_order_)]
        return lower, upper

    def contrast(self, X1: Any, X0: Any, level: float = 0.95) -> Any:
        """Return by how much a class is likelier in X1 than in X0, two versions of the same rows.

        Returns
        -------
        Series for the second of two classes, or a DataFrame with a row for each of several
            ``effect``, the mean change in probability, and its interval ``lower`` to ``upper``.
        """
        return means.contrast(self._fit_record, X1, X0, level, None)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log-odds of the second class, or for more classes their log-probabilities."""
        log_prob = self.predict_log_proba(X)
        return log_prob[:, 1] - log_prob[:, 0] if len(self.classes_) == 2 else log_prob

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the rows whose class is predicted."""
        return super().score(X, class_labels(y, len(np.asarray(y)), False), sample_weight)

    def log_density(self, X: Any, y: Any) -> np.ndarray:
        """Return the log-probability of each row's label, shaped ``(n_rows,)``."""
        log_prob = self._fit_record.class_log_prob(X)
        numbers = self._fit_record.encoding.target.read(y, len(log_prob)).astype(int)
        return np.take_along_axis(log_prob, numbers, axis=1)[:, 0]
