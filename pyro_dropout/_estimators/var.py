"""The estimator for several time series."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from pyro_dropout._core.checks import check_choice, check_count
from pyro_dropout._core.notices import Notices, warn
from pyro_dropout._core.runtime import check_device, isolated, seed_of
from pyro_dropout._estimators.var_reporting import SeriesReporting
from pyro_dropout._models.var import VAR
from pyro_dropout._series.findings import edge_table, summarise
from pyro_dropout._series.notices import (
    about_columns,
    about_data,
    about_mask,
    about_rows,
    about_stability,
    mostly_still,
)
from pyro_dropout._series.reading import Columns, Run, long_enough, read_runs, split_runs
from pyro_dropout._series.system import System, Units
from pyro_dropout._series.training import GUIDES, make_guide, train
from pyro_dropout._series.transforms import Transforms
from pyro_dropout.guides import FixedGuide, MaskGuide, UORGuide


class DropoutVAR(SeriesReporting):
    """A vector autoregression that learns which series predicts which, and at which lags.

    ::

        y_t = intercept + sum_k (z_k * A_k) @ y_{t-k} + B @ exog_t + shock_t

    The masks z have learned keep probabilities (Maeda, section 7.2), so offer more lags than you
    expect to need. Edges are predictive (Granger), not causal.

    Parameters
    ----------
    lags : int
    mask : {"edge", "target", "source"}
        One mask for each (lag, target, source), each (lag, target) or each (lag, source).
    transform : str, list or dict by series, optional
        "log", "diff", "log_diff", "diff2" or "log_diff2". Forecasts come back in levels; all else
        is about the transformed series.
    guide : {"for", "lag", "series", "product", "uor", "fixed"} or callable
        A rate for each mask, a tie of `VARGuide`, one rate for all, or `prior_keep` itself. A
        callable takes the model and returns a `MaskGuide`.
    occam : bool
        Whether kept weights are uncertain and pay for themselves. ``occam=False, prior_keep=1``
        is least squares.
    prior_keep : float or array in the mask's shape, optional
        The prior keep probability; learned by default.
    likelihood : {"auto", "normal", "student_t"}
        The shocks. "auto" is a t with learned tails, but Normal with ``occam=False`` or where a
        series seldom moves.
    hidden_layer_sizes : sequence of int
        Adds a network to each equation, for nonlinear dynamics.
    fit_intercept : bool
    method : {"fast", "score"}
        As for `fit`.
    max_steps : int, optional
        The limit on each fit. A network takes exactly so many, by default 1,200.
    device : str
        Where to train. Forecasts run on the CPU.
    progress : bool, optional
        Show a progress bar. By default it appears on a terminal.
    random_state : int, RandomState or None

    Attributes
    ----------
    names_ : list
        The series, or their positions.
    edge_prob_ : ndarray, shape (target, source)
        The probability that the past of the source helps to predict the target, at any lag.
    keep_prob_ : ndarray, shape (lags, target, source)
        The same, lag by lag.
    lag_prob_ : ndarray, shape (lags,)
        The probability that a lag matters to any series.
    coefs_ : ndarray, shape (lags, target, source)
        Posterior means in the user's units. For a network, its average slopes.
    coefs_exog_ : ndarray, shape (target, n_exog)
    intercept_ : ndarray, shape (target,)
    sigma_u_ : ndarray, shape (series, series)
        The covariance of the shocks.
    unstable_share_ : float
        The share of posterior draws whose paths explode.
    notices_ : list of str
        What was done to the data, and what to beware of.
    model_, guide_ : VAR, MaskGuide
        The Pyro objects, in standardised units.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from pyro_dropout import DropoutVAR
    >>> shocks = np.random.default_rng(0).normal(size=(201, 2))
    >>> series = pd.DataFrame({"orders": shocks[1:, 0], "sales": shocks[:-1, 0] + shocks[1:, 1]})
    >>> var = DropoutVAR(lags=4).fit(series)
    >>> var.edges()[["source", "target", "lag"]]
       source target  lag
    0  orders  sales    1
    >>> var.forecast(8).mean.shape
    (8, 2)
    """

    def __init__(
        self,
        lags: int = 4,
        mask: str = "edge",
        *,
        transform: str | Sequence[str | None] | Mapping[Any, str | None] | None = None,
        guide: Any = "for",
        occam: bool = True,
        prior_keep: Any = None,
        likelihood: str = "auto",
        hidden_layer_sizes: int | Sequence[int] = (),
        fit_intercept: bool = True,
        method: str = "fast",
        max_steps: int | None = None,
        device: str = "cpu",
        progress: bool | None = None,
        random_state: Any = 0,
    ) -> None:
        self.lags, self.mask, self.transform, self.guide = lags, mask, transform, guide
        self.occam, self.prior_keep, self.likelihood = occam, prior_keep, likelihood
        self.hidden_layer_sizes, self.fit_intercept = hidden_layer_sizes, fit_intercept
        self.method, self.max_steps, self.device = method, max_steps, device
        self.progress, self.random_state = progress, random_state

    def fit(self, series: Any, exog: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        series : array or DataFrame, shape (time, series), or a list of such runs
            Dates, as the index or a column, sort the rows; else the oldest comes first. NaN marks
            a missing value. No lag reaches from one run into another.
        exog : array or DataFrame, shape (time, n_exog), or a list of those, optional
            Inputs that act in their own period and are known ahead. They are never dropped.
        """
        pairs, notices = split_runs(series, exog), Notices()
        names = Columns.of(pairs[0][0], "series")
        inputs = Columns.of(pairs[0][1], "exog", beside=pairs[0][0])
        runs = read_runs(pairs, names, inputs, notices)
        self._fit_runs(runs, names, inputs, notices)
        notices.caution(self._instability)
        notices.warn()
        return self

    def _fit_runs(self, runs: list[Run], names: Columns, inputs: Columns, notices: Notices) -> Self:
        arguments = self._model_arguments(len(names), len(inputs))
        transforms = Transforms(self.transform, names)
        runs = long_enough(runs, self.lags, transforms.depth, notices)
        units = Units.fit(runs, inputs, transforms, self.fit_intercept)
        standard = [units.standard(run) for run in runs]
        notices.caution(about_rows(standard, units, self.lags, self.occam))
        for text in about_columns(runs, standard, units):
            notices.caution(text)
        for text in about_data(runs, standard, units):
            notices.note(text)
        still = mostly_still(standard, units)
        if self.likelihood == "auto" and self.occam and still.any():
            arguments["likelihood"] = "normal"
            about = f"Shocks are taken to be Normal, because {names.listed(still)} seldom moved."
            notices.note(about)
        seed = seed_of(self.random_state, 64)
        with isolated(seed):
            model = VAR(**arguments, correlated=False)
            # Networks take many steps, none of which needs the last digits.
            model.to(self.device, torch.float32 if model.layers else torch.float64)
            guide = make_guide(self.guide, model, self.prior_keep)
            if not isinstance(guide, MaskGuide):
                raise ValueError(f"guide must return a MaskGuide; got {type(guide).__name__}.")
            options = {"method": self.method, "seed": seed, "progress": self.progress}
            options["max_steps"] = self.max_steps
            posterior, x, _ = train(model, guide, standard, units.series.varies, **options)
            system = System.freeze(model, arguments, guide, units, len(x))
        findings = summarise(system, x, seed)
        instability = about_stability(findings["unstable_share"], standard, units)
        findings["notices"] = [
            *notices.texts(),
            *filter(None, [about_mask(self.mask, len(names)), instability]),
        ]
        findings |= {"losses": np.array(posterior.losses), "converged": posterior.converged}
        self._adopt(system, findings, runs[-1], seed, _refusal(model, guide), instability)
        self.model_, self.guide_ = model, guide
        return self

    def _model_arguments(self, n_series: int, n_exog: int) -> dict[str, Any]:
        check_count("lags", self.lags)
        check_choice("likelihood", self.likelihood, ("auto", "normal", "student_t"))
        for name in ("occam", "fit_intercept"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False; got {value!r}.")
        if self.max_steps is not None:
            check_count("max_steps", self.max_steps)
        check_choice("method", self.method, ("fast", "score"))
        check_device(self.device)
        if not callable(self.guide):
            check_choice("guide", self.guide, GUIDES)
        default = "student_t" if self.occam else "normal"
        sizes, prior = self.hidden_layer_sizes, self.prior_keep
        return {
            "n_series": n_series,
            "lags": int(self.lags),
            "mask": self.mask,
            "occam": bool(self.occam),
            "n_exog": n_exog,
            "hidden_layer_sizes": [] if sizes is None else np.atleast_1d(sizes).tolist(),
            "likelihood": default if self.likelihood == "auto" else self.likelihood,
            "fit_intercept": bool(self.fit_intercept),
            "prior_keep": None if prior is None else np.array(prior, dtype=float),
        }

    def edges(self, min_prob: float = 0.5) -> pd.DataFrame:
        """Return the edges between different series that are at least this likely.

        Returns
        -------
        DataFrame
            The likeliest first: "source", "target", "probability", the likeliest "lag", and the
            "effect" of one unit of the source, summed over the lags.
        """
        if not (isinstance(min_prob, Real) and 0 <= float(min_prob) <= 1):
            raise ValueError(f"min_prob must lie between 0 and 1; got {min_prob!r}.")
        table = self._edge_table()
        warn(self._shared_masks())
        listed = (table["source"] != table["target"]) & (table["probability"] >= min_prob)
        return table[listed].reset_index(drop=True)

    def drivers(self, name: Any) -> pd.DataFrame:
        """Return every source of one series, its own past included, as `edges` lists them."""
        table = self._edge_table()
        warn(self._shared_masks())
        targets = table.index // len(self.names_)
        rows = table[targets == self._system.units.names.position(name)]
        return rows.drop(columns="target").set_index("source")

    def plot_edges(self, *, ax: Any = None) -> Any:
        """Draw `edge_prob_` as a matrix."""
        from pyro_dropout.plots import plot_edges  # Importing matplotlib takes a second.

        self._check_selects()
        warn(self._shared_masks())
        return plot_edges(self.edge_prob_, names=self.names_, ax=ax)

    def _edge_table(self) -> pd.DataFrame:
        self._check_selects()
        return edge_table(self._system.units.names, self.keep_prob_, self.coefs_)

    def _shared_masks(self) -> str | None:
        return about_mask(self._system.model.mask, len(self.names_))

    def _check_selects(self) -> None:
        check_is_fitted(self)
        if self._refusal:
            raise ValueError(self._refusal)


def _refusal(model: VAR, guide: MaskGuide) -> str | None:
    """Say why the keep probabilities do not tell which edges matter, if they do not."""
    if not model.occam:
        return (
            "With occam=False a useless edge costs almost nothing, so its probability says little."
        )
    if isinstance(guide, FixedGuide):
        return "The keep probabilities were fixed, so they do not say which edges matter."
    if isinstance(guide, UORGuide) or getattr(guide, "tie", None) == "lag":
        return "This guide gives all series the same keep probability. Use guide='for'."
    return None
