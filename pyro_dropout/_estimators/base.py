"""What the classifier and the regressor share: their arguments, the fit, and its record."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from pyro_dropout._core.checks import check_choice, check_count
from pyro_dropout._core.runtime import check_device, isolated, seed_of
from pyro_dropout._data.design import Design
from pyro_dropout._ensemble.ensemble import fit_ensemble
from pyro_dropout._ensemble.linear import GUIDES, fit_single
from pyro_dropout._ensemble.member import Member
from pyro_dropout._ensemble.mixture import NEGLIGIBLE, Mixture
from pyro_dropout._ensemble.network import fit_networks
from pyro_dropout._ensemble.task import Task
from pyro_dropout._estimators import streaming
from pyro_dropout._estimators.cautions import flag_correlated_targets
from pyro_dropout._estimators.encoding import NEVER, Encoding
from pyro_dropout._estimators.findings import Findings
from pyro_dropout._estimators.network import Networks
from pyro_dropout._estimators.reporting import Reporting
from pyro_dropout._estimators.table_state import TableState
from pyro_dropout._selection import Selection, analyse
from pyro_dropout._tables import Target
from pyro_dropout.guides import FORGuide

PARAMETERS = """guide : {"ensemble", "for", "uor", "fixed"} or callable
        "ensemble" averages several sparse fits and a dense one by their evidence. The others are
        one fit of that family, and a callable takes the Pyro model and returns its guide.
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
    notices_ : list of str
        What was done to the data.
    model_, guide_
        The Pyro objects, which take standardised terms; for an ensemble, its best sparse fit.
    n_iter_ : int
    converged_ : bool"""


class TableEstimator(Findings, Networks, Reporting, TableState, BaseEstimator):
    """The base of `DropoutClassifier` and `DropoutRegressor`."""

    _members: list[Member]

    def __init__(
        self,
        *,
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
        self.guide, self.method, self.occam = guide, method, occam
        self.hidden_layer_sizes, self.fit_intercept = hidden_layer_sizes, fit_intercept
        self.feature_groups, self.always_keep = feature_groups, always_keep
        self.prior_keep = prior_keep
        self.activation, self.prune, self.per_weight = activation, prune, per_weight
        self.batch_size, self.max_steps, self.progress = batch_size, max_steps, progress
        self.device, self.random_state = device, random_state
        self.distributed, self.checkpoint = distributed, checkpoint

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _read_target(self, y: Any, weight: np.ndarray) -> tuple[Target, np.ndarray]:
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Self:
        self._check_parameters()
        encoding, task = streaming.learn(self, X, y, sample_weight, offset)
        # Even building a model goes through Pyro's handlers, which another thread may have set.
        with isolated(task.seed):
            return self._fit_task(encoding, task)

    def _fit_task(self, encoding: Encoding, task: Task) -> Self:
        members = self._fit_members(task)
        refusal = self._reason_to_refuse(members[0])
        if refusal is None:
            sparse = [member.posterior for member in members if member.kind == "sparse"]
            selection = analyse(sparse, task.x, task.y, task.weight, task.offset, encoding.groups)
            flag_correlated_targets(Mixture(members), task)
        else:
            selection = _as_fitted(members[0])
        members[1:] = [member for member in members[1:] if member.weight >= NEGLIGIBLE]
        self._adopt(encoding, members, selection, refusal)
        self._extras: dict[str, Any] = {}
        return self

    def _fit_members(self, task: Task) -> list[Member]:
        """Return the fits. The first is the one that `model_` and `guide_` show."""
        if self._is_network():
            names = ("hidden_layer_sizes", "activation", "prune", "per_weight", "noise")
            options = {name: getattr(self, name) for name in names if hasattr(self, name)}
            return fit_networks(task, self.guide, **options)
        if self.guide != "ensemble" or not self.occam:
            return [fit_single(task, "for" if self.guide == "ensemble" else self.guide)]
        return sorted(fit_ensemble(task), key=lambda m: (m.kind != "sparse", -m.posterior.elbo))

    def _reason_to_refuse(self, lead: Member) -> str | None:
        if not lead.is_linear:
            return self._network_refusal
        if not self.occam:
            return (
                "With occam=False keeping an input costs nothing, so its keep probability is no "
                "evidence that it matters. Fit with occam=True."
            )
        if not isinstance(lead.posterior.guide, FORGuide):
            return (
                "This guide fixes the keep probabilities or ties them together, so they say "
                "nothing about which input matters. Fit with guide='ensemble' or 'for'."
            )
        return None

    def _adopt(
        self, encoding: Encoding, members: list[Member], selection: Selection, refusal: str | None
    ) -> None:
        """Set every fitted attribute, after a fit or a load."""
        self._encoding, self._members, self._mixture = encoding, members, Mixture(members)
        self._selection, self._refusal = selection, refusal
        self.columns_, self.n_features_in_ = encoding.columns, encoding.columns.size
        self.target_names_ = encoding.target.names
        for stale in ("feature_names_in_", "coef_", "intercept_"):
            self.__dict__.pop(stale, None)
        labels = encoding.columns.labels
        if labels and all(isinstance(label, str) for label in labels):
            self.feature_names_in_ = np.array(labels, dtype=object)
        self.keep_prob_ = self.feature_importances_ = encoding.by_input(selection.keep_prob)
        self.dense_weight_ = float(sum(m.weight for m in members if m.kind in ("dense", "dropout")))
        self.model_, self.guide_ = members[0].model, members[0].posterior.guide
        self.n_iter_ = max(len(member.posterior.losses) for member in members)
        self.converged_ = all(member.posterior.converged for member in members)
        if self._mixture.is_linear:
            weights, bias = (part.cpu().numpy() for part in self._mixture.coefficients())
            slopes = encoding.slopes(weights)
            self.coef_, self.intercept_ = slopes.T, encoding.intercepts(slopes, bias)

    @property
    def term_names_(self) -> list[str]:
        check_is_fitted(self)
        return self.columns_.term_names()

    @property
    def notices_(self) -> list[str]:
        check_is_fitted(self)
        columns = self.columns_
        notices = [f"{columns.names[j]}: {text}" for j, text in sorted(columns.notes.items())]
        never = np.flatnonzero(self._encoding.input_mask == NEVER).tolist()
        if constant := [str(columns.names[j]) for j in never if j not in columns.notes]:
            more = f" and {len(constant) - 10:,} more" if len(constant) > 10 else ""
            notices.append(f"Constant, and so given no effect: {', '.join(constant[:10])}{more}.")
        return notices

    def _new_rows(self, X: Any, offset: Any = None) -> tuple[Design, Tensor | None]:
        """Return rows and their offset as the members take them."""
        check_is_fitted(self)
        device = next(self.model_.parameters()).device
        x = streaming.design(self._encoding, X, type(self).__name__, device)
        return x, self._encoding.offset(offset, len(x), device)

    def _is_network(self) -> bool:
        sizes = self.hidden_layer_sizes
        return sizes is not None and not (hasattr(sizes, "__len__") and len(sizes) == 0)

    def _check_parameters(self) -> None:
        if not callable(self.guide):
            check_choice("guide", self.guide, ("ensemble", *GUIDES))
        check_choice("method", self.method, ("fast", "score"))
        for name in ("occam", "fit_intercept", "prune", "per_weight", "distributed"):
            if not isinstance(value := getattr(self, name), (bool, np.bool_)):
                raise ValueError(f"{name} must be True or False; got {value!r}.")
            if value and name in ("prune", "per_weight") and not self._is_network():
                raise ValueError(f"{name}=True is for networks: set hidden_layer_sizes too.")
        for name in ("batch_size", "max_steps"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_device(self.device)

    def _seed(self) -> int:
        return seed_of(self.random_state)

    def _fit_options(self) -> dict[str, Any]:
        """Return the keywords of `fit` that the user set."""
        options = {name: getattr(self, name) for name in ("batch_size", "max_steps", "progress")}
        return {name: value for name, value in options.items() if value is not None}


def _as_fitted(member: Member) -> Selection:
    """Return a fit's own keep probabilities and weights, with no intervals and no sets."""
    keep = member.posterior.keep_prob()
    if member.is_linear:
        prob, effect = keep["z"], member.model.linear.weight.detach().cpu().numpy().copy()
    else:
        prob, effect = member.model.input_keep_prob(keep), np.zeros((0, 0))
    return Selection(prob.double().cpu().numpy(), effect, np.full_like(effect, np.nan), [])
