"""The fits behind a treatment's effect: for the clusters, for the arm, and for each arm's y."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object
from sklearn.base import clone

from pyro_dropout._core.runtime import seed_of
from pyro_dropout._data.cells import is_plain_number
from pyro_dropout._data.scaling import dense
from pyro_dropout._encoding.encoding import ALWAYS, CLUSTER, NEVER
from pyro_dropout._encoding.groupings import Grouping
from pyro_dropout._evaluation.comparison import make_folds
from pyro_dropout._treatment.trial import Trial
from pyro_dropout._treatment.units import find_units, with_units_as_labels
from pyro_dropout._treatment.weighting import FEWEST_UNITS

#: An arm of more rows than this is fitted in two folds, and else in five.
_MANY_ROWS = 2000

#: So many terms at most are balanced.
_MOST_TERMS = 300


class Models:
    """`outcome` and `assignment` are unfitted estimators, of y and of the arm.

    Attributes
    ----------
    clusters : DataFrame
        A column of codes for each way in which rows are clustered.
    units : array
        What got the treatment as one: the clusters in which it never varies, or else the rows, with
        any copies of them.
    chance : array, shape (n_rows, n_arms)
    terms : DataFrame
        The inputs as numbers, with a column for each level, the likeliest confounders first.
    """

    def __init__(self, trial: Trial, outcome: Any, assignment: Any) -> None:
        self.trial, self.seed, name = trial, seed_of(outcome.random_state), trial.arm.name
        X = with_units_as_labels(trial.X, trial.codes)
        table = pd.concat([X, trial.arm], axis=1)
        scout = clone(outcome).set_params(effects="linear", always_keep=[name])
        fit = scout.fit(table, trial.y, **trial.keywords(slice(None)))._fit_record
        encoding, masks = fit.encoding, fit.encoding.input_mask[:-1]
        groupings = [own for own in encoding.shared if isinstance(own, Grouping)]
        self.clusters = pd.DataFrame(index=table.index)
        for own in groupings:
            codes = own.codes(table, encoding.columns)
            label = f"({own.name(encoding.columns)})"
            self.clusters[label] = np.where(codes < 0, own.count + table.index, codes)
        self.units = table.index.to_numpy()
        inputs = hash_pandas_object(table, False).to_numpy()
        is_copied = any(own.part == "weights" for own in fit.additions) and not np.ptp(trial.weight)
        if is_copied and (trial.y.groupby(inputs).transform("nunique") > 1).mean() < 0.1:
            self.units = trial.y.groupby([inputs, trial.y], sort=False).ngroup().to_numpy()
        for _, codes in self.clusters.items():
            if trial.arm.groupby(codes).nunique().max() == 1:
                self.units = pd.factorize(codes)[0]
        if not self.is_by_cluster and (found := find_units(X, self.clusters, trial.codes)):
            self.clusters[found[0]] = self.units = found[1]
        self.X = X.loc[:, ~np.isin(masks, [NEVER, CLUSTER])]
        self.outcome = clone(outcome).set_params(random_effects=list(self.clusters) or None)
        self.chance, claims = self._assigned(assignment)

        columns, plain = encoding.columns, encoding.plain.index
        owners = columns.terms.input[plain]
        claims = np.maximum(fit.keep_prob, claims.reindex(table.columns, fill_value=0).to_numpy())
        order = np.argsort(-claims[owners], kind="stable")
        used = plain[order[encoding.input_mask[owners[order]] != ALWAYS][:_MOST_TERMS]]
        values = dense(columns.expand(columns.numbers(table))[:, used])
        self.terms = pd.DataFrame(values, columns=np.array(columns.term_names())[used])

    @property
    def is_by_cluster(self) -> bool:
        return bool(self.units.max() + 1 < len(self.units))

    def _assigned(self, model: Any) -> tuple[np.ndarray, pd.Series]:
        """Return each row's chance of each arm, and the probability that each input bears on it."""
        trial, X, units = self.trial, self.X, self.units
        weight, arm = np.bincount(units, trial.weight) / np.bincount(units), trial.codes
        if self.is_by_cluster:
            how = {
                name: "mean" if is_plain_number(own.dtype) else "first" for name, own in X.items()
            }
            X = X.groupby(units).agg(how) if how else X.groupby(units).first()
            arm = pd.Series(arm).groupby(units).first().to_numpy()
            if (fewest := np.bincount(arm).min()) < FEWEST_UNITS:
                raise ValueError(
                    f"{trial.arm.name!r} was given to whole clusters, and one of its levels to "
                    f"only {fewest}. Its effect cannot be told from the clusters' own differences."
                )
        varies = [
            name
            for name, own in self.clusters.items()
            if trial.arm.groupby(own).nunique().max() > 1
        ]
        X = pd.concat([X, self.clusters[varies].groupby(units).first()], axis=1)
        if not X.shape[1]:
            shares = np.bincount(arm, weight) / weight.sum()
            return np.tile(shares, (len(units), 1)), pd.Series(dtype=float)
        model = clone(model).set_params(random_effects=varies or None).fit(X, arm, weight)
        return model.predict_proba(X)[units].clip(min=1e-12), pd.Series(model.keep_prob_, X.columns)

    def expected(self, fitted: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Return E[y] in the `wanted` rows, from the `fitted` ones. None sees its own y."""
        X = pd.concat([self.X, self.clusters], axis=1)
        rows, units = np.flatnonzero(fitted), self.units[fitted]
        count = min(2 if len(rows) > _MANY_ROWS else 5, len(np.unique(units)))
        folds = make_folds(len(rows), count, None, units, self.seed)
        mean, others = np.zeros(len(X)), np.flatnonzero(wanted & ~fitted)
        for train, test in ((rows[train], rows[test]) for train, test in folds):
            predicted = self._predicted(X, train, np.append(test, others))
            mean[test] = predicted[: len(test)]
            mean[others] += predicted[len(test) :] / len(folds)
        return mean

    def _predicted(self, X: pd.DataFrame, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        trial, y = self.trial, self.trial.y.iloc[train]
        if y.nunique() == 1 or not X.shape[1]:
            return np.full(len(test), np.average(y, weights=trial.weight[train]))
        sizes = self.clusters.iloc[train].nunique()
        repeated = sizes.index[(sizes > 1) & (sizes < len(train))].tolist()
        X = X.assign(**dict.fromkeys(sizes.index.difference(repeated), 0.0))
        model = clone(self.outcome).set_params(random_effects=repeated or None)
        model.fit(X.iloc[train], y, **trial.keywords(train))
        if trial.event is not None:
            return model.predict_proba(X.iloc[test])[:, 1]
        return model.predict(X.iloc[test], offset=trial.keywords(test).get("offset"))
