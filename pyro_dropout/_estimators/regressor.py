"""The regressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from pyro_dropout._core.checks import check_choice, check_fraction
from pyro_dropout._data.design import as_tensor
from pyro_dropout._estimators.base import ATTRIBUTES, PARAMETERS, TableEstimator
from pyro_dropout._tables import Target

LIKELIHOODS = ("normal", "student_t", "poisson", "negative_binomial")


class DropoutRegressor(RegressorMixin, TableEstimator):
    """Regression on measurements or counts, linear or by a network, that says which columns matter.

    It takes arrays, sparse matrices and DataFrames with categories and missing cells, and centres
    and scales them itself. Several targets, as ``y`` shaped ``(n_rows, k)``, share their masks.

    Parameters
    ----------
    likelihood : {{"normal", "student_t", "poisson", "negative_binomial"}}
        "student_t" resists outliers. The last two take counts, with the log link.
    noise : {{"auto", "constant", "input"}}
        Whether the size of a network's Normal noise depends on the inputs.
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

    def __init__(
        self,
        *,
        likelihood: str = "normal",
        noise: str = "auto",
        guide: Any = "ensemble",
        method: str = "fast",
        occam: bool = True,
        hidden_layer_sizes: Any = (),
        fit_intercept: bool = True,
        feature_groups: Any = None,
        always_keep: Any = None,
        prior_keep: Any = None,
        activation: str = "relu",
        prune: bool = False,
        per_weight: bool = False,
        batch_size: int | None = None,
        max_steps: int | None = None,
        progress: bool | None = None,
        device: str = "cpu",
        distributed: bool = False,
        checkpoint: Any = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            guide=guide,
            method=method,
            occam=occam,
            hidden_layer_sizes=hidden_layer_sizes,
            fit_intercept=fit_intercept,
            feature_groups=feature_groups,
            always_keep=always_keep,
            prior_keep=prior_keep,
            activation=activation,
            prune=prune,
            per_weight=per_weight,
            batch_size=batch_size,
            max_steps=max_steps,
            progress=progress,
            device=device,
            distributed=distributed,
            checkpoint=checkpoint,
            random_state=random_state,
        )
        self.likelihood, self.noise = likelihood, noise

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.likelihood in LIKELIHOODS[2:]
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit. A weight of 2 counts as the row twice.

        `offset` is added to each row's linear predictor. For counts it is the logarithm of the
        exposure. A model fitted with one needs one in every prediction.
        """
        return self._fit(X, y, sample_weight, offset)

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Return E[y], shaped ``(n_rows,)``, or ``(n_rows, k)`` for several targets."""
        rows = self._new_rows(X, offset)
        target = self._encoding.target
        return target.squeeze(target.to_user(self._mixture.mean(*rows).cpu().numpy()))

    def predict_interval(
        self, X: Any, level: float = 0.9, *, offset: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of the central interval for a new y, noise included, each like `predict`.

        For counts the ends are counts and belong to the interval, which so covers at least `level`.
        """
        check_fraction("level", level)
        lower, upper = self._quantiles(X, [(1 - level) / 2, (1 + level) / 2], offset)
        return lower, upper

    def log_density(self, X: Any, y: Any, *, offset: Any = None) -> np.ndarray:
        """Return each row's predictive log-density, in the user's units, shaped ``(n_rows,)``."""
        x, offset = self._new_rows(X, offset)
        target = self._encoding.target
        outcomes = as_tensor(target.to_model(target.read(y, len(x)))).to(x.device)
        density = self._mixture.log_density(x, outcomes, offset)
        return density.cpu().numpy() - np.log(target.scale).sum()

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return R squared."""
        return float(r2_score(y, self.predict(X, offset=offset), sample_weight=sample_weight))

    def _quantiles(self, X: Any, probs: list[float], offset: Any = None) -> np.ndarray:
        x, offset = self._new_rows(X, offset)
        target = self._encoding.target
        return target.squeeze(target.to_user(self._mixture.quantiles(x, probs, offset)))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("likelihood", self.likelihood, LIKELIHOODS)
        check_choice("noise", self.noise, ("auto", "constant", "input"))
        if self.noise == "input" and not (self._is_network() and self.likelihood == "normal"):
            raise ValueError("noise='input' needs hidden_layer_sizes and likelihood='normal'.")

    def _read_target(self, y: Any, weight: np.ndarray) -> tuple[Target, np.ndarray]:
        return Target.for_values(y, len(weight), self.likelihood)

    def _adopt(self, *fitted: Any) -> None:
        super()._adopt(*fitted)
        if hasattr(self, "coef_") and len(self.coef_) == 1:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
