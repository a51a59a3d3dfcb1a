"""What the classifier and the regressor share: their arguments, and methods on their record."""

import os
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import is_classifier
from torch import nn

from pyro_dropout._core.checks import (
    check_choice,
    check_count,
    check_flag,
    check_fraction,
    check_optional_counts,
)
from pyro_dropout._core.notices import warn
from pyro_dropout._core.progress import advance, shown
from pyro_dropout._core.runtime import check_device, isolated, seed_of
from pyro_dropout._data.workers import Workers
from pyro_dropout._encoding.checkpoints import with_checkpoints
from pyro_dropout._encoding.encoder import Encoder
from pyro_dropout._encoding.layout import is_auto
from pyro_dropout._encoding.task import Task
from pyro_dropout._estimators.base import Estimator
from pyro_dropout._evaluation.comparison import Part, clone_for_fold
from pyro_dropout._evaluation.table_draws import UserData, to_arviz
from pyro_dropout._regression import findings, plain
from pyro_dropout._regression.curves import reading
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.linear import GUIDES
from pyro_dropout._regression.network_start import Architecture
from pyro_dropout._regression.storage import table_from_state, table_state
from pyro_dropout._regression.structure.words import structure
from pyro_dropout._regression.table import Plan
from pyro_dropout._treatment.effects import Effects
from pyro_dropout._treatment.trial import Trial
from pyro_dropout.likelihoods import Likelihood
from pyro_dropout.likelihoods._registry import named

PARAMETERS = """effects : {"auto", "linear", "curves", "interactions"}
        A line for each input; a curve too; or also a joint effect for pairs of inputs. Each curve
        and pair has a mask of its own. With them, `coef_` holds average slopes. "auto" is
        "interactions" where the residuals bend, and else "linear".
    random_effects : "auto", None, list of columns, or dict from a column to a list of others
        Columns that name clusters, such as schools. Each cluster gets an intercept, and in a dict a
        slope for each listed column. A tuple of columns names clusters by their combination.
        "auto" gives intercepts to the clusters that any column reveals.
    drift : "auto", None or a column of times
        A level that drifts in time, and for dates any seasons. "auto" adds them where the evidence
        calls for it, along a date index, a date column or else the rows' order.
    guide : {"ensemble", "for", "uor", "fixed"} or callable
        "ensemble" averages the sampled posterior and a ridge, by how well they predict left-out
        rows. Else one fit of that family predicts. A callable takes the model and returns a guide.
    method : {"fast", "score"}
        The Gaussian approximation, or sampled masks, which are far slower.
    occam : bool
        False gives the paper's bound, which overfits. "ensemble" then means one "for" fit.
    hidden_layer_sizes : tuple of int
        Empty for a linear model. A network starts from these widths and drops what it can spare.
    fit_intercept : bool
    feature_groups : list of lists, dict of lists, or one label for each column, optional
        Columns that share a mask, and so are kept or dropped together.
    always_keep : list of columns, optional
        A treatment or confounders. They have no mask, and a prior too wide to shrink them.
    prior_keep : float, one for each column, or dict by column, optional
        The prior keep probability. By default it is learned.
    activation, prune, per_weight
        For networks: "relu", "sigmoid" or "tanh"; whether to favour few units; and whether to
        mask each weight in place of each unit.
    batch_size, max_steps, progress
        As for `fit`. The defaults suit most tables.
    device : str
    distributed : bool
        Share the rows among the workers that ``torchrun`` started. Each passes the same X and y.
    checkpoint : path, optional
        A folder in which the fit is saved as it runs, and from which a killed one resumes.
    random_state : int, RandomState or None"""

ATTRIBUTES = """keep_prob_ : array, shape (n_features_in_,)
        The probability that each column matters. `feature_importances_` is the same. To select on
        it, use ``SelectFromModel(model, importance_getter="keep_prob_", threshold=0.5)``.
    term_names_ : list of str
        What the columns of `coef_` belong to: the inputs in order, with each category spread over
        its levels but the baseline, and then a flag for each input that had missing cells.
    dense_weight_ : float
        The share of the predictions that comes from fits that keep every column.
    structure_ : DataFrame
        What the fit added to straight lines: its ``part``, ``columns``, ``size`` and ``reason``.
    notices_ : list of str
        The warnings about the fit, and what was done to the data.
    model_, guide_
        The Pyro objects, which take standardised terms.
    n_iter_ : int
    converged_ : bool"""


@dataclass(kw_only=True, repr=False, eq=False)
class TableEstimator(Estimator[TableFit]):
    """The base of the classifier, the regressor and `DropoutSurvival`."""

    likelihood: str | Likelihood = "auto"
    effects: str = "auto"
    random_effects: Any = "auto"
    drift: Any = "auto"
    guide: Any = "ensemble"
    method: str = "fast"
    occam: bool = True
    hidden_layer_sizes: Any = ()
    fit_intercept: bool = True
    feature_groups: Any = None
    always_keep: Any = None
    prior_keep: Any = None
    activation: str = "relu"
    prune: bool = False
    per_weight: bool = False
    batch_size: int | None = None
    max_steps: int | None = None
    progress: bool | None = None
    device: str = "cpu"
    distributed: bool = False
    checkpoint: Any = None
    random_state: Any = 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        noise: str,
        trials: Any = None,
        strata: Any = None,
    ) -> Self:
        is_network, is_sampled = self._check_parameters(noise)
        workers = Workers.join() if self.distributed else Workers()
        roles = self.feature_groups, self.always_keep, self.prior_keep
        kind = self.likelihood, is_classifier(self), self.fit_intercept
        encoder = Encoder(
            *kind,
            *roles,
            self.device,
            workers,
            self.random_effects,
            self.drift,
            is_network,
            is_sampled,
            strata,
        )
        with shown("Fitting", self.progress if workers.rank == 0 else False):
            encoding, task = encoder.encode(X, y, sample_weight, offset, trials)
            plan, task = self._planned(task, workers, noise, is_network, is_sampled)
            # Even building a model goes through Pyro's handlers, which another thread may have set.
            with isolated(task.seed):
                return self._adopt(plan.fit(encoding, task))

    def _planned(
        self, task: Task, workers: Workers, noise: str, is_network: bool, is_sampled: bool
    ) -> tuple[Plan, Task]:
        names = ("method", "batch_size", "max_steps", "progress", "distributed")
        options = {name: getattr(self, name) for name in names}
        seed = int(workers.first(torch.tensor(seed_of(self.random_state))))
        task = replace(task, occam=self.occam, seed=seed, options=options)
        if self.checkpoint is not None:
            task = with_checkpoints(task, self.checkpoint, self.get_params(deep=False), workers)
        shape = self.hidden_layer_sizes, self.activation, self.prune, self.per_weight
        network = Architecture(*shape) if is_network else None
        return Plan(type(self).__name__, self.guide, self.effects, noise, network, is_sampled), task

    def _check_parameters(self, noise: str) -> tuple[bool, bool]:
        """Return whether they ask for a network, and whether for the sampler's whole model."""
        sizes = self.hidden_layer_sizes
        is_network = sizes is not None and not _is_empty(sizes)
        if not callable(self.guide):
            check_choice("guide", self.guide, ("ensemble", *GUIDES))
        for name in ("occam", "fit_intercept", "prune", "per_weight", "distributed"):
            check_flag(name, value := getattr(self, name))
            if value and name in ("prune", "per_weight") and not is_network:
                raise ValueError(f"{name}=True is for networks: set hidden_layer_sizes too.")
        check_choice("effects", self.effects, ("auto", "linear", "curves", "interactions"))
        if self.effects in ("curves", "interactions") and (
            is_network or not (self.occam and self.fit_intercept)
        ):
            raise ValueError(
                f"effects={self.effects!r} needs an intercept, occam=True and no hidden layers. "
                "A network finds its own curves."
            )
        check_choice("noise", noise, ("auto", "constant", "input"))
        is_sampled = self.guide in ("ensemble", "for") and self.occam and self.fit_intercept
        is_sampled = bool(is_sampled and not is_network)
        for name in () if is_sampled else ("random_effects", "drift"):
            if not ((value := getattr(self, name)) is None or is_auto(value) or _is_empty(value)):
                raise ValueError(
                    f"{name} needs an intercept, occam=True, guide='ensemble' or 'for', and no "
                    "hidden layers."
                )
        check_optional_counts(self, "batch_size", "max_steps")
        check_device(self.device)
        return is_network, is_sampled

    def _adopt(self, fit: TableFit) -> Self:
        """Set every fitted attribute, after a fit or a load."""
        self._record, columns, target = fit, fit.encoding.columns, fit.encoding.target
        self.columns_, self.n_features_in_, self.target_names_ = columns, columns.size, target.names
        for stale in ("feature_names_in_", "coef_", "intercept_", "cut_points_"):
            self.__dict__.pop(stale, None)
        if columns.labels and all(isinstance(label, str) for label in columns.labels):
            self.feature_names_in_ = np.array(columns.labels, dtype=object)
        self.keep_prob_ = self.feature_importances_ = fit.keep_prob
        self.dense_weight_, self.converged_ = fit.dense_weight, fit.converged
        self.model_, self.guide_ = fit.lead.model, fit.lead.posterior.guide
        self.n_iter_ = fit.n_iter
        if target.classes is not None:
            self.classes_ = np.sort(target.classes)
        if fit.mixture.is_linear:
            which = 0 if target.classes is None and len(target.names) == 1 else slice(None)
            self.coef_, self.intercept_ = (part[which] for part in fit.coefficients())
        if target.likelihood.ordered:
            cuts = [member.noise[0].tolist() for member in fit.mixture.members]
            self.cut_points_ = fit.mixture.weights @ np.array(cuts)
        return self

    @property
    def term_names_(self) -> list[str]:
        return self._fit_record.encoding.columns.term_names()

    @property
    def structure_(self) -> pd.DataFrame:
        return structure(self._fit_record)

    @property
    def notices_(self) -> list[str]:
        fit = self._fit_record
        return [*fit.cautions, *findings.notices(fit), *filter(None, [findings.dense_notice(fit)])]

    @property
    def unit_keep_prob_(self) -> list[np.ndarray]:
        """The keep probabilities of the units of `model_`: an array for each hidden layer."""
        lead = self._fit_record.lead
        if lead.is_linear:
            raise AttributeError("A linear model has no units: fit with hidden_layer_sizes.")
        layers = lead.model.unit_keep_prob(lead.posterior.keep_prob())
        return [keep.double().cpu().numpy() for keep in layers]

    def select(self, fdr: float = 0.1) -> list[Any]:
        """Return the inputs that matter, with an expected share of false ones of at most `fdr`.

        They come in the table's order: names for a DataFrame, and else positions. Each is likelier
        to matter than not, and a group counts as one finding. `always_keep` columns are in the
        list, but do not count towards `fdr`.
        """
        return findings.select(self._fit_record, fdr)

    def credible_sets(self, level: float = 0.95) -> pd.DataFrame:
        """Return a row for each finding of the form "one of these inputs matters".

        Returns
        -------
        DataFrame
            ``members``, a list with the likeliest first; ``coverage``, the probability that the
            set holds the effect, at least `level`; and ``purity``, the least absolute correlation
            between two members. No input is in two sets, and no purity is under 0.5.
        """
        return self._named(findings.sets(self._fit_record, level))

    def top_models(self, count: int = 10) -> pd.DataFrame:
        """Return the likeliest sets of inputs, each as a whole model: these matter, and no others.

        Returns
        -------
        DataFrame
            ``members``, a list in the table's order, and ``probability``, its share of about a
            thousand draws. With many inputs every model is rare: see `credible_sets` and `prob`.
        """
        return self._named(findings.top_models(self._fit_record, count))

    def prob(self, *, any_of: Any = None, all_of: Any = None) -> float:
        """Return the probability that at least one of `any_of` matters, and each of `all_of` does.

        Inputs go by name for a DataFrame, and else by position. For one input it is `keep_prob_`.

        Examples
        --------
        >>> import numpy as np
        >>> from pyro_dropout import DropoutRegressor
        >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 100))
        >>> model = DropoutRegressor().fit(np.c_[a, a, b], a + noise)
        >>> model.prob(any_of=[0, 1]), model.prob(all_of=[0, 1]) < 0.5
        (1.0, True)
        """
        return findings.probability(self._fit_record, any_of, all_of)

    def _named(self, table: pd.DataFrame) -> pd.DataFrame:
        members = [findings.names(self._fit_record, positions) for positions in table["members"]]
        return table.assign(members=pd.Series(members, dtype=object))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return each input's keep probability, and its effect if it is kept.

        Returns
        -------
        DataFrame
            Indexed by input, in the table's order: ``keep_prob``; ``effect``, per unit of the
            input, with the interval ``lower`` to ``upper``; their exponentials, such as
            ``odds_ratio``, where those apply; ``keep_prob_se``, the sampler's standard error;
            with curves ``curve_prob``, the probability that a line is not enough, and then an
            effect is an average slope; with random effects their ``spread``, a standard deviation
            among clusters; and ``note``, on what was done to the input. Effects are shrunk towards
            0 by their prior, but for `always_keep`. An input with levels or missing cells has a row
            for each ``term``, and there is a row for each ``class`` or ``target`` where there are
            several. A class's effect is against the average of all classes. Networks have no
            effects, and fits that `select` refuses have no intervals.
        """
        return findings.summary(self._fit_record, level)

    def interactions(self) -> pd.DataFrame:
        """Return the pairs of inputs whose joint effect is more than the sum of their own.

        Returns
        -------
        DataFrame
            ``first`` and ``second``; ``probability``; and ``size``, the standard deviation that the
            pair gives to the predictor. Those likelier than not come first, the largest in the
            lead. A pair that is not listed has a probability of about 0.01 or less.
        """
        if self.effects == "linear" and not self._fit_record.refusal:
            raise ValueError("This model is linear. Fit with effects='auto' or 'interactions'.")
        table = reading.interactions(self._fit_record)
        sides = {
            side: findings.names(self._fit_record, table[side]) for side in ("first", "second")
        }
        return table.assign(**{side: pd.Series(own) for side, own in sides.items()})

    def effect_curve(self, column: Any, level: float = 0.95) -> pd.DataFrame:
        """Return what an input adds to the predictor along its range, or a pair on a grid.

        The effect averages 0 over the training rows, and allows for the chance that there is none.
        A pair's is what it adds to its two inputs' own.

        Returns
        -------
        DataFrame
            ``value``, or for a pair ``first`` and ``second``; ``class`` or ``target`` where there
            are several; and ``effect``, with the band ``lower`` to ``upper``, which holds it with
            probability `level` at each point.

        Examples
        --------
        >>> import numpy as np
        >>> from pyro_dropout import DropoutRegressor
        >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 300))
        >>> model = DropoutRegressor(effects="curves").fit(np.c_[a, b], (a - 1) ** 2 + noise)
        >>> curve = model.effect_curve(0)
        >>> round(curve["value"][curve["effect"].idxmin()])
        1
        """
        fit = self._fit_record
        return reading.effect_curve(fit, reading.positions(fit, column), level)

    def contributions(self, X: Any) -> pd.DataFrame:
        """Return what each input and each pair, named "a * b", adds to each row's predictor.

        With the last column, "intercept", a row sums to its mean predictor before any offset: the
        prediction itself, or under a link its logarithm or log-odds. For several classes or targets
        the columns have those as a first level.
        """
        return reading.contributions(self._fit_record, X)

    def to_sequential(
        self, *, threshold: float = 0.2, dtype: torch.dtype = torch.float32
    ) -> nn.Sequential:
        """Return `model_` under the mean mask (Maeda, eq. 1) as a plain, smaller torch network.

        `predict` averages over draws, and unless ``prune=True`` over several networks, so it
        differs somewhat from this one.

        Parameters
        ----------
        threshold : float
            A unit is left out if its keep probability is under this share of the highest in its
            layer. With 0 all units stay.
        dtype : torch.dtype

        Returns
        -------
        Sequential of Linear layers and activations, on the CPU
            It takes `term_names_` in the user's units: for a table of numbers with no missing
            cells, the columns as they are. It returns ``(n_rows, k)``: the mean in the target's
            units, its logarithm for counts, or logits (one column for two classes), before any
            offset.

        Examples
        --------
        >>> import numpy as np
        >>> from pyro_dropout import DropoutRegressor
        >>> X = np.random.default_rng(0).normal(size=(200, 3))
        >>> model = DropoutRegressor(hidden_layer_sizes=20, prune=True, guide="for")
        >>> plain = model.set_params(max_steps=300).fit(X, abs(X[:, 0])).to_sequential()
        >>> plain[0].in_features, plain[0].out_features < 20
        (3, True)
        """
        return plain.to_sequential(self._fit_record, threshold, dtype)

    def to_arviz(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
        num_samples: int = 1000,
        held_out: bool = False,
    ) -> Any:
        """Return the posterior, the prior, both predictives and the data for ArviZ.

        The variables are "z", by input, whose mean is `keep_prob_`; for linear models "coef", by
        term, and "intercept"; "z_curve" and "z_pair", where there are any; and "y", by row. All are
        in the user's units, but a class is given by its place in `class_order_`. Where `select`
        works, they are the sampler's joint draws, in four chains. `coef_` and `predict` also
        average in the dense fit, by `dense_weight_`.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As for `fit`. A weight multiplies its row's log-likelihood.
        num_samples : int
            The result holds three numbers for each draw and row, and four for each draw and
            input. More than 8 GB is refused.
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
        (4, 250, 3)
        """
        check_count("num_samples", num_samples)
        data = UserData.read(self._fit_record, X, y, sample_weight, offset, trials)
        return to_arviz(self._fit_record, data, num_samples, held_out, seed_of(self.random_state))

    def report(
        self,
        X: Any,
        y: Any,
        path: str | os.PathLike[str],
        *,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
        cv: Any = 5,
        groups: Any = None,
        fdr: float = 0.1,
        notes: Sequence[str] = (),
        treatment: Any = None,
        by: Any = None,
    ) -> None:
        """Write one self-contained HTML page: the findings in words, and then the evidence.

        Accuracy, calibration and the stability of the selection come from one refit for each fold.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As given to `fit`.
        path : str or path
        cv, groups
            The folds, as for `compare`.
        fdr : float
            As for `select`.
        notes : sequence of str
            More sentences on what was done to the data.
        treatment, by
            As for `treatment_effect`. The page then leads with its effect, overlap and balance.
        """
        # Importing matplotlib and the templates takes a second.
        from pyro_dropout._evaluation.refits import Refitter
        from pyro_dropout._evaluation.report.table import write_table_report
        from pyro_dropout._evaluation.table_page import page_results

        fit, notes = self._fit_record, [notes] if isinstance(notes, str) else notes
        check_fraction("fdr", fdr)
        if not os.path.isdir(folder := os.path.dirname(os.path.abspath(path))):
            raise FileNotFoundError(f"There is no folder {folder} for the report.")
        data = UserData.read(fit, X, y, sample_weight, offset, trials)
        refitter = Refitter(self._refit, cv, groups, seed_of(self.random_state))
        if not (treatment is None or isinstance(treatment, Effects)):
            treatment = self._effects_of(X, y, treatment, by, sample_weight, offset)
        with shown("Reporting", self.progress):
            results = page_results(fit, data, refitter, fdr, notes)
            advance("drawing", title="Reporting")
            write_table_report(replace(results, treatment=treatment), path)

    def _effects_of(
        self, X: Any, y: Any, treatment: Any, by: Any, sample_weight: Any = None, offset: Any = None
    ) -> Effects:
        if getattr(named().get(str(self.likelihood), self.likelihood), "takes", None):
            raise ValueError("A treatment's effect on times or on successes takes always_keep.")
        from pyro_dropout._estimators.treatment import all_effects  # It makes estimators.

        return all_effects(Trial.read(X, y, treatment, by, sample_weight, offset), self)

    def _refit(self, rows: Part) -> TableFit:
        return clone_for_fold(self).fit(rows.X, rows.y, **rows.extra)._fit_record

    def _get_state(self) -> dict[str, Any]:
        where_it_ran = {"device": "cpu", "distributed": False, "checkpoint": None}
        parameters = {**self.get_params(deep=False), **where_it_ran}
        if callable(self.guide):
            warn(
                "A function cannot be saved. The loaded model predicts the same, "
                "but its guide parameter is 'for': set it again before any new fit."
            )
            parameters["guide"] = "for"
        for name in ("random_state", "likelihood"):  # The record has the latter.
            if isinstance(parameters.get(name), (np.random.RandomState, Likelihood)):
                parameters[name] = None
        saved = {name: _plain(value) for name, value in parameters.items()}
        return {"parameters": saved, **table_state(self._fit_record)}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        self = cls(**{name: _restored(value) for name, value in state["parameters"].items()})
        fit = table_from_state(cls.__name__, state)
        if self.likelihood is None:
            self.likelihood = fit.encoding.target.likelihood
        return self._adopt(fit)


def _is_empty(value: Any) -> bool:
    return isinstance(value, Sized) and len(value) == 0


def _plain(value: Any) -> Any:
    """Turn an argument into lists and arrays. A mapping's keys need not be text, so it is pairs."""
    if isinstance(value, pd.Series) and isinstance(value.index, pd.RangeIndex):
        value = value.tolist()
    if isinstance(value, (Mapping, pd.Series)):
        return {"pairs": [(key, _plain(item)) for key, item in value.items()]}
    if isinstance(value, (np.ndarray, str)) or not np.iterable(value):
        return value
    items = map(_plain, value.tolist() if hasattr(value, "tolist") else value)
    return tuple(items) if isinstance(value, tuple) else list(items)


def _restored(value: Any) -> Any:
    return dict(value["pairs"]) if isinstance(value, dict) else value
