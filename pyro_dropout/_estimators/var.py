"""The estimator for several time series."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from pyro_dropout._core.checks import (
    check_choice,
    check_count,
    check_flag,
    check_fraction,
    check_optional_counts,
    check_share,
)
from pyro_dropout._core.notices import Notices, warn
from pyro_dropout._core.progress import shown
from pyro_dropout._core.runtime import check_device, seed_of
from pyro_dropout._estimators.base import Estimator
from pyro_dropout._evaluation.series_draws import to_arviz
from pyro_dropout._series.dynamics import variance_shares
from pyro_dropout._series.findings import (
    edge_strength,
    edge_table,
    selected_edges,
    term_probabilities,
)
from pyro_dropout._series.fitted import NUM_PATHS, SeriesFit
from pyro_dropout._series.fitter import Fitter
from pyro_dropout._series.notices import shared_masks
from pyro_dropout._series.reading import Columns, read_runs, split_runs
from pyro_dropout._series.results import Forecast, Responses, Simulation
from pyro_dropout._series.seasons import check_seasonal
from pyro_dropout._series.system import System
from pyro_dropout._series.training import GUIDES
from pyro_dropout._series.transforms import AUTO, asked_kinds
from pyro_dropout.likelihoods._shocks import HEAVY_TAILS


class DropoutVAR(Estimator[SeriesFit]):
    """A vector autoregression that learns which series predicts which, and at which lags.

    ::

        y_t = intercept + sum_k (z_k * A_k) @ y_{t-k} + B @ exog_t + shock_t

    Each equation's masks z and weights are sampled from their posterior (Maeda, section 7.2, has
    the model). Lags that do not help are dropped. Edges are predictive (Granger), not causal.

    Parameters
    ----------
    lags : int or "auto"
        "auto" offers a season and one more where the rows allow, and else up to 4.
    mask : {"edge", "target", "source"}
        One mask for each (lag, target, source), each (lag, target) or each (lag, source).
    transform : str, list or dict by series, or None
        "auto" weighs logs and differences for each series, and forecasts from a mixture of the
        forms that are not ruled out. Else None or "none", "log", "diff", "log_diff", "diff2" or
        "log_diff2". Series that a dict leaves out get "auto". Forecasts come back in levels; all
        else is about the transformed series.
    seasonal : "auto", int or None
        Each series is offered a trend and seasons, under masks. "auto" takes up to two seasons
        from the dates. A number is the rows in one season: 1 offers the trend alone, None nothing.
    guide : {"for", "lag", "series", "product", "uor", "fixed"} or callable
        A rate for each mask, a tie of `VARGuide`, one rate for all, or `prior_keep` itself. A
        callable takes the model and returns a `MaskGuide`. Only linear edge masks under "for" are
        sampled: elsewhere the guide is the posterior.
    occam : bool
        Whether kept weights are uncertain and pay for themselves. ``occam=False, prior_keep=1``
        is least squares. With False nothing can be weighed, and "auto" means no transform and no
        season.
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
        As for `fit`.
    random_state : int, RandomState or None

    Attributes
    ----------
    names_ : list
        The series, or their positions.
    edge_prob_ : ndarray, shape (target, source)
        The probability that the past of the source helps to predict the target, at any lag.
    keep_prob_ : ndarray, shape (lags, target, source)
        The same, lag by lag.
    edge_strength_ : ndarray, shape (target, source)
        The variance that the source's shocks pass straight on to the target, summed over the lags,
        as a multiple of the variance of the target's own shocks.
    lag_prob_ : ndarray, shape (lags,)
        The probability that a lag matters to any series.
    periods_, period_ : list of float; int or None
        The rows in each season that was offered, and in the first as a whole number.
    season_prob_, trend_prob_ : ndarray, shape (series,)
        The probability of the likelier season, and of a trend; NaN if not offered. The trend of a
        differenced series is its intercept.
    transforms_ : dict
        For each series, its forms and their shares of a forecast's paths. The other attributes
        describe the first form.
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
        The Pyro objects of the variational fit, in standardised units.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from pyro_dropout import DropoutVAR
    >>> shocks = np.random.default_rng(0).normal(size=(201, 2))
    >>> series = pd.DataFrame({"orders": shocks[1:, 0], "sales": shocks[:-1, 0] + shocks[1:, 1]})
    >>> var = DropoutVAR().fit(series)
    >>> var.select(fdr=0.1)[["source", "target", "lag"]]
       source target  lag
    0  orders  sales    1
    >>> var.forecast(8).mean.shape
    (8, 2)
    """

    _kind = "DropoutVAR"

    def __init__(
        self,
        lags: int | str = AUTO,
        mask: str = "edge",
        *,
        transform: str | Sequence[str | None] | Mapping[Any, str | None] | None = AUTO,
        seasonal: int | str | None = AUTO,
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
        self.seasonal, self.progress, self.random_state = seasonal, progress, random_state

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing. A pipeline calls this on any step with an attribute named `transform`."""
        return self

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
        if not callable(self.guide):
            check_choice("guide", self.guide, GUIDES)
        fitter = self._fitter(names, inputs, seed_of(self.random_state, 64))
        with shown("Fitting", self.progress):
            self._adopt(*fitter.fit(runs, notices))
        notices.warn()
        return self

    def _fitter(self, names: Columns, inputs: Columns, seed: int) -> Fitter:
        if not (is_auto := isinstance(self.lags, str) and self.lags == AUTO):
            check_count("lags", self.lags)
        check_choice("likelihood", self.likelihood, ("auto", *HEAVY_TAILS))
        check_seasonal(self.seasonal)
        check_flag("occam", self.occam)
        check_flag("fit_intercept", self.fit_intercept)
        check_optional_counts(self, "max_steps")
        check_device(self.device)
        sizes, prior = self.hidden_layer_sizes, self.prior_keep
        arguments = {
            "n_series": len(names),
            "lags": AUTO if is_auto else int(self.lags),
            "mask": self.mask,
            "occam": bool(self.occam),
            "n_exog": len(inputs),
            "hidden_layer_sizes": [] if sizes is None else np.atleast_1d(sizes).tolist(),
            "likelihood": self.likelihood,
            "fit_intercept": bool(self.fit_intercept),
            "prior_keep": None if prior is None else np.array(prior, dtype=float),
        }
        options = {name: getattr(self, name) for name in ("method", "progress", "max_steps")}
        options["seed"] = seed
        form: tuple[Any, Any] = self.transform, self.seasonal
        if not self.occam:  # Nothing then pays for itself, so nothing can be weighed.
            kinds = ["none" if kind == AUTO else kind for kind in asked_kinds(form[0], names)]
            form = kinds, None if self.seasonal == AUTO else self.seasonal
        return Fitter(names, inputs, *form, self.guide, self.device, arguments, options)

    def _adopt(self, fit: SeriesFit, model: Any, guide: Any) -> Self:
        self._record, self.model_, self.guide_ = fit, model, guide
        self.names_ = list(fit.system.units.names.labels)
        self.periods_, terms = list(fit.system.units.seasons), term_probabilities(fit.system)
        self.period_ = round(self.periods_[0]) if self.periods_ else None
        self.trend_prob_, self.season_prob_ = terms[0], np.fmax.reduce(terms[1:], initial=np.nan)
        self.edge_strength_ = edge_strength(fit.findings)
        self.transforms_ = dict(zip(self.names_, fit.mixture.shares(), strict=True))
        self.__dict__.update({f"{name}_": value for name, value in fit.findings.items()})
        return self

    def edges(self, min_prob: float = 0.5) -> pd.DataFrame:
        """Return the edges between different series that are at least this likely.

        Returns
        -------
        DataFrame
            The likeliest first: "source", "target", "probability", the likeliest "lag", the
            "effect" of one unit of the source, summed over the lags, and the "strength", which
            orders the probabilities above 0.99.
        """
        check_share("min_prob", min_prob)
        table = self._edge_table()
        listed = (table["source"] != table["target"]) & (table["probability"] >= min_prob)
        return table[listed].reset_index(drop=True)

    def select(self, fdr: float = 0.1) -> pd.DataFrame:
        """Return the rows of `edges` among which the expected share of false ones is at most `fdr`.

        Each is also likelier to be real than not.
        """
        check_fraction("fdr", fdr)
        table = self._edge_table()
        is_chosen = selected_edges(self._fit_record.findings["edge_prob"], fdr).ravel()
        return table[is_chosen[table.index]].reset_index(drop=True)

    def links(self, min_prob: float = 0.5) -> pd.DataFrame:
        """Return the pairs of series that are at least this likely to move together in a period.

        An effect that acts faster than the rows are spaced shows here, and has no direction.

        Returns
        -------
        DataFrame
            The likeliest first: "first", "second", the "partial_correlation" of their shocks given
            those of all other series, and the "probability" that it is not zero.
        """
        check_share("min_prob", min_prob)
        table = self._fit_record.together.table(self._fit_record.system.units.names)
        return table[table["probability"] >= min_prob].reset_index(drop=True)

    def drivers(self, name: Any) -> pd.DataFrame:
        """Return every source of one series, its own past included, as `edges` lists them."""
        table = self._edge_table()
        targets = table.index // len(self.names_)
        rows = table[targets == self._fit_record.system.units.names.position(name)]
        return rows.drop(columns="target").set_index("source")

    def plot_edges(self, *, ax: Any = None) -> Any:
        """Draw `edge_prob_` as a matrix."""
        from pyro_dropout.plots import plot_edges  # Importing matplotlib takes a second.

        return plot_edges(self._selecting().findings["edge_prob"], names=self.names_, ax=ax)

    def _edge_table(self) -> pd.DataFrame:
        fit = self._selecting()
        return edge_table(fit.system.units.names, fit.findings)

    def _selecting(self) -> SeriesFit:
        """Return the fit, unless it cannot say which edges matter."""
        if self._fit_record.refusal:
            raise ValueError(self._fit_record.refusal)
        warn(shared_masks(self._fit_record.system.model.mask, len(self.names_)))
        return self._fit_record

    def forecast(
        self,
        steps: int,
        history: Any = None,
        exog_future: Any = None,
        *,
        given: Any = None,
        exog_history: Any = None,
        num_samples: int = NUM_PATHS,
        random_state: Any = None,
    ) -> Forecast:
        """Simulate futures, with doubt about the masks, the weights and the shocks to come.

        Parameters
        ----------
        steps : int
        history : array or DataFrame, shape (time, series), optional
            Levels to go on from; by default the last run of the fit. Where its last rows have
            gaps, those are simulated too, given the cells that are known.
        exog_future : array or DataFrame, shape (steps, n_exog), optional
            Columns are matched by name, and rows by label if theirs are of the kind of the fit's.
        given : dict or DataFrame, optional
            Future levels of some series, by name: step by step, or by label as for `exog_future`.
            NaN, or a shorter list, leaves a step free. The paths are those in which these values
            come about by the usual shocks: this conditions, and does not intervene.
        exog_history : array or DataFrame, shape (time, n_exog), optional
            The inputs that go with `history`. They are needed only where it ends with gaps.
        num_samples : int
        random_state : int, optional
            By default the estimator's, so that a second call gives the same paths.

        Returns
        -------
        Forecast
            With ``mean``, ``median`` and ``interval(level)``, shaped ``(steps, series)``, and with
            ``paths``, ``index`` and ``plot(name)``.
        """
        fit, notices = self._fit_record, Notices()
        seed = self._seed_of_call(steps, num_samples, random_state)
        run = fit.history(history, exog_history, notices)
        forecast = fit.forecast(run, steps, exog_future, given, num_samples, seed, notices)
        notices.warn()
        return forecast

    def irf(
        self,
        steps: int,
        orth: bool = False,
        order: Sequence[Any] | None = None,
        *,
        cumulative: bool = False,
        num_samples: int = 1000,
        random_state: Any = None,
    ) -> Responses:
        """Return the impulse responses of the transformed series.

        A network's are those to a shock of the usual size, at the end of the data.

        Parameters
        ----------
        steps : int
        orth : bool
            False gives the response to one unit in one series alone. True gives that to one
            standard deviation of a shock made orthogonal by Cholesky's method.
        order : sequence of names, optional
            For `orth`: a series moves at once only with those before it. By default the columns'.
        cumulative : bool
            Sum over the steps, which gives the response of a differenced series' level.
        num_samples : int
            Large models return fewer, to bound the memory.
        random_state : int, optional

        Returns
        -------
        Responses
            With ``mean``, ``median`` and ``interval(level)``, shaped
            ``(steps + 1, response, impulse)``, and with ``paths`` and ``plot(response, impulse)``.
        """
        fit, seed = self._fit_record, self._seed_of_call(steps, num_samples, random_state)
        if order is not None and not orth:
            raise ValueError("order applies only to orthogonalised responses: pass orth=True.")
        positions = fit.ordered(order) if orth else None
        paths = fit.system.responses(fit.run, steps, positions, num_samples, seed)
        warn(fit.instability)
        return Responses((paths.cumsum(1) if cumulative else paths).numpy(), fit.system.units.names)

    def fevd(
        self,
        steps: int,
        order: Sequence[Any] | None = None,
        *,
        num_samples: int = 1000,
        random_state: Any = None,
    ) -> Simulation:
        """Return the share of each forecast error's variance that each orthogonal shock causes.

        The parameters are those of `irf`.

        Returns
        -------
        Simulation
            With ``mean``, ``median`` and ``interval(level)``, shaped ``(response, steps, impulse)``
            like statsmodels' ``decomp``, and with ``paths``.
        """
        fit, seed = self._fit_record, self._seed_of_call(steps, num_samples, random_state)
        paths = fit.system.responses(fit.run, steps - 1, fit.ordered(order), num_samples, seed)
        warn(fit.instability)
        return Simulation(variance_shares(paths).numpy(), fit.system.units.names)

    def _seed_of_call(self, steps: int, num_samples: int, random_state: Any) -> int:
        """Check what all three simulations take."""
        check_count("steps", steps)
        check_count("num_samples", num_samples)
        return self._fit_record.seed if random_state is None else seed_of(random_state, 64)

    def to_arviz(
        self, series: Any, exog: Any = None, *, num_samples: int = 1000, held_out: bool = False
    ) -> Any:
        """Return the posterior, the prior, both predictives and the data for ArviZ.

        The variables are "z" and "coefs", by lag, target and source, and "y", the transformed
        series by time. `seasonal` adds the masks "z_terms", the "season" and any "long_season".
        Predictions and log-likelihoods are one step ahead, given the real past, and of the first
        of `transforms_`.

        Parameters
        ----------
        series, exog
            As for `fit`.
        num_samples : int
        held_out : bool
            Whether these rows took no part in the fit. With ``occam=False`` the pointwise
            log-likelihood is exported only then, since LOO cannot see that the weights were fitted.
        """
        check_count("num_samples", num_samples)
        fit = self._fit_record
        return to_arviz(fit.system, fit.read(series, exog), num_samples, held_out, fit.seed)

    def report(
        self,
        series: Any,
        path: str | os.PathLike[str],
        *,
        exog: Any = None,
        exog_future: Any = None,
        given: Any = None,
        steps: int = 8,
        fdr: float = 0.1,
        notes: Sequence[str] = (),
    ) -> None:
        """Write a self-contained HTML page of edges, links, seasons, forecasts and their accuracy.

        The accuracy comes from one refit, without the last periods.

        Parameters
        ----------
        series, exog
            As given to `fit`.
        path : str or path
        exog_future : array or DataFrame, optional
            As for `forecast`. A model with exog has no forecasts on the page without it.
        given : dict or DataFrame, optional
            As for `forecast`.
        steps : int
        fdr : float
            As for `select`.
        notes : sequence of str
            More sentences on what was done to the data.
        """
        # Importing matplotlib and the templates takes a second.
        from pyro_dropout._evaluation.report.series import write_series_report
        from pyro_dropout._evaluation.series_page import page_results

        check_count("steps", steps)
        check_fraction("fdr", fdr)
        fit, notes = self._fit_record, [notes] if isinstance(notes, str) else notes
        fitter = self._fitter(fit.system.units.names, fit.system.units.inputs, fit.seed)
        runs = fit.read(series, exog)
        results = page_results(fit, runs, fitter, exog_future, given, steps, fdr, notes)
        write_series_report(results, path)

    def _get_state(self) -> dict[str, Any]:
        fit, params = self._fit_record, self.get_params()
        if isinstance(given := params["transform"], Mapping | np.ndarray | pd.Series):
            # A file's keys are text, which the names of series need not be.
            textual = isinstance(given, Mapping) and all(type(name) is str for name in given)
            names = fit.system.units.names
            params["transform"] = dict(given) if textual else asked_kinds(given, names)
        params |= {
            # A function cannot be saved, and a fitted model no longer needs it.
            "guide": "custom" if callable(self.guide) else self.guide,
            "prior_keep": np.asarray(self.prior_keep).tolist(),
            "device": "cpu",
            "random_state": fit.seed,
        }
        return {"params": params, **fit.state()}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        fit = SeriesFit.from_state(state, state["params"]["random_state"])
        own = System(state["systems"][0])  # A second copy, which the user is free to train.
        return cls(**state["params"])._adopt(fit, own.model, own.guide)
