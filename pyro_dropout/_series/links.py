"""Series whose shocks move together within a period, given those of all the others."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from pyro_dropout._gaussian.prior import slab_prior, sparsity_odds
from pyro_dropout._series.reading import Columns

#: Rounds between the links' probabilities and the share of pairs that have one.
_ROUNDS = 30


class Together(NamedTuple):
    """The shocks' correlations, and the number of rows behind each."""

    correlation: np.ndarray
    rows: np.ndarray

    def table(self, names: Columns) -> pd.DataFrame:
        """Return a row for each pair, the likeliest first.

        Fisher's z of a partial correlation is a standard Normal where there is no link. Where
        there is one, it has the engine's slab, and the number of links has the engine's prior.
        """
        size, typical = len(names), max(np.median(self.rows.diagonal()), 1)
        # Copies, or about as many series as rows, would leave no inverse.
        ridge = np.clip((size / typical) ** 2, 1e-6, 0.5)
        precision = np.linalg.inv((1 - ridge) * self.correlation + ridge * np.eye(size))
        first, second = np.triu_indices(size, 1)
        diagonal, rows = precision.diagonal(), self.rows[first, second]
        partial = 0 - precision[first, second] / (diagonal[first] * diagonal[second]) ** 0.5
        squares = np.arctanh(partial) ** 2 * np.maximum(rows - size - 1, rows / 4)
        slabs, chances = slab_prior(1.0, 0.5, is_linked=False)
        gains = squares[:, None] * slabs / (1 + slabs) - np.log1p(slabs)
        evidence, prob = logsumexp(gains / 2, 1, chances), np.zeros(len(rows))
        for _ in range(_ROUNDS):
            prob = expit(evidence + sparsity_odds(len(prob), prob.sum() - prob)) * (rows > 0)
        labels = np.fromiter(names.labels, dtype=object)
        table = pd.DataFrame({"first": labels[first], "second": labels[second]})
        table = table.assign(partial_correlation=partial, probability=prob).infer_objects()
        return table.iloc[np.lexsort((-abs(partial), -prob))]
