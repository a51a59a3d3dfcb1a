"""The ``to_arviz`` and ``report`` methods of the classifier and the regressor."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from pyro_dropout._core.checks import check_count, check_fraction
from pyro_dropout._estimators.reporting_draws import Rows, inference_groups
from pyro_dropout._inference.export import to_inference_data


class Reporting:
    """A fitted table estimator's way out to ArviZ and to a page."""

    def to_arviz(
        self: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        num_samples: int = 1000,
        held_out: bool = False,
    ) -> Any:
        """Return the posterior, the prior, both predictives and the data for ArviZ.

        The variables are "z", by input, whose mean is `keep_prob_`; for linear models "coef", by
        term, and "intercept", whose means are `coef_` and `intercept_`; and "y", by row. All are
        in the user's units, but a class is given by its position in `classes_`.

        Parameters
        ----------
        X, y, sample_weight, offset
            As for `fit`. A weight multiplies its row's log-likelihood.
        num_samples : int
            The result holds three numbers for each draw and row.
        held_out : bool
            Whether these rows took no part in the fit. LOO cannot see that weights were fitted as
            points, as with ``occam=False``, so such a model exports its pointwise log-likelihood
            only for held-out rows.

        Returns
        -------
        arviz.InferenceData on ArviZ 0.x, xarray.DataTree on ArviZ 1.x

        Examples
        --------
        >>> import numpy as np
        >>> from pyro_dropout import DropoutRegressor
        >>> X, noise = np.split(np.random.default_rng(0).normal(size=(100, 4)), [3], axis=1)
        >>> y = X[:, 0] + noise[:, 0]
        >>> DropoutRegressor().fit(X, y).to_arviz(X, y)["posterior"]["coef"].shape
        (1, 1000, 3)
        """
        check_is_fitted(self)
        check_count("num_samples", num_samples)
        data = Rows.read(self, X, y, sample_weight, offset)
        groups = inference_groups(self, data, num_samples, held_out)
        if not (held_out or all(member.model.occam for member in self._mixture.members)):
            del groups["log_likelihood"]
        return to_inference_data(**groups)

    def report(
        self: Any,
        X: Any,
        y: Any,
        path: str | os.PathLike[str],
        *,
        sample_weight: Any = None,
        offset: Any = None,
        cv: Any = 5,
        groups: Any = None,
        fdr: float = 0.1,
        notes: Sequence[str] = (),
    ) -> None:
        """Write one self-contained HTML page: the findings in words, and then the evidence.

        Accuracy, calibration and the stability of the selection come from one refit for each fold.

        Parameters
        ----------
        X, y, sample_weight, offset
            As given to `fit`.
        path : str or path
        cv, groups
            The folds, as for `compare`.
        fdr : float
            As for `select`.
        notes : sequence of str
            More sentences on what was done to the data.
        """
        # Importing matplotlib and the templates takes a second.
        from pyro_dropout._estimators.reporting_page import page_results
        from pyro_dropout._evaluation.report import write_table_report

        check_is_fitted(self)
        check_fraction("fdr", fdr)
        if not os.path.isdir(folder := os.path.dirname(os.path.abspath(path))):
            raise FileNotFoundError(f"There is no folder {folder} for the report.")
        data = Rows.read(self, X, y, sample_weight, offset)
        if groups is not None and np.shape(groups) != data.weight.shape:
            raise ValueError(f"groups must be shaped {data.weight.shape}; got {np.shape(groups)}.")
        notes = [notes] if isinstance(notes, str) else notes
        write_table_report(page_results(self, data, cv, groups, fdr, notes), path)
