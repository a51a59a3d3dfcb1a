"""From runs of series to the record of their fit."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._core.means import trace_with_means
from pyro_dropout._core.notices import Notices, held_back
from pyro_dropout._core.runtime import isolated
from pyro_dropout._models.var import VAR
from pyro_dropout._models.var.seasonal import SeasonalVAR
from pyro_dropout._series import notices as about
from pyro_dropout._series.equation import Drift
from pyro_dropout._series.equations import Equations
from pyro_dropout._series.findings import summarise, term_probabilities
from pyro_dropout._series.fitted import PLOTTED_ROWS, SeriesFit
from pyro_dropout._series.forms import choose_forms
from pyro_dropout._series.mixture import Mixture
from pyro_dropout._series.reading import Columns, Run, long_enough, lowest
from pyro_dropout._series.sampled import with_the_engines_floor
from pyro_dropout._series.seasons import Terms, choose_lags, choose_terms, clock, usual_seasons
from pyro_dropout._series.shocks import correlate, lean, together
from pyro_dropout._series.system import System
from pyro_dropout._series.training import Rows, make_guide, train
from pyro_dropout._series.transforms import AUTO, Transforms, asked_kinds
from pyro_dropout._series.units import Units
from pyro_dropout._variational.posterior import Posterior
from pyro_dropout.guides import FixedGuide, MaskGuide, UORGuide

#: The share of the sampler's effort for a form that only forecasts.
_FOR_FORECASTS = 0.25

#: The prior probability that a differenced series drifts, unless its levels have shown a trend.
#: What is kept by the month, the quarter or the year mostly does.
_DRIFT_PRIOR, _SLOW_DRIFT_PRIOR = 0.5, 0.95


@dataclass(frozen=True)
class Fitter:
    """How to fit runs with these columns. `arguments` are those of `VAR`, and `options` `fit`'s."""

    names: Columns
    inputs: Columns
    transform: Any
    seasonal: Any
    guide: Any
    device: str
    arguments: dict[str, Any]
    options: dict[str, Any]

    def fit(self, runs: list[Run], notices: Notices) -> tuple[SeriesFit, Any, Any]:
        """Return the record, and the Pyro model and guide behind its findings."""
        if self.arguments["lags"] == AUTO:
            lags = choose_lags(self.seasonal, runs[-1].calendar, [run.levels for run in runs])
            return replace(self, arguments=self.arguments | {"lags": lags}).fit(runs, notices)
        lags, seed = self.arguments["lags"], self.options["seed"]
        asked = asked_kinds(self.transform, self.names)
        terms = choose_terms(self.seasonal, runs, notices)
        forms = Counter(choose_forms(asked, runs, self.names, terms, lags, notices))
        first, *others = (Transforms(k, self.names, terms.period if terms else 1) for k in forms)
        runs = long_enough(runs, lags, first.depth, notices)
        is_slow = isinstance(runs[-1].calendar.spacing, int)
        drifts = np.full(len(self.names), _SLOW_DRIFT_PRIOR if is_slow else _DRIFT_PRIOR)
        with held_back() as held:
            system, posterior, rows = self._fit_form(runs, first, terms, notices, drifts)
            later = terms, Notices(), np.fmax(drifts, term_probabilities(system)[0]), _FOR_FORECASTS
            rest = [self._fit_form(runs, transforms, *later)[0] for transforms in others]
        mixture, units = Mixture([system, *rest], list(forms.values())), system.units

        findings, errors = summarise(system, rows.x, seed), _errors(system, rows)
        standard, free = [units.standard(run) for run in runs], np.isin(asked, ["none", "log"])
        instability = about.instability(findings["unstable_share"], standard, units, free)
        about.odd_columns(runs, units, errors, rows.places, notices)
        notices.caution(about.wilder_of_late(errors, self.names))
        about.forms(mixture.shares(), self.names, notices)
        about.seasons(units, term_probabilities(system)[1:], notices)
        about.empty_places(runs, units, notices)
        for length in usual_seasons(runs[-1].calendar)[:1] if self.seasonal is None else ():
            times = np.concatenate([clock(run)[first.depth :] for run in runs])[rows.places]
            notices.caution(about.missed_season(errors, times, round(length), self.names))
        about.fitting(held, system, notices)
        notices.caution(instability)
        model, guide = posterior.model, posterior.guide
        refusal = _refusal(system.model, guide)
        if shared := about.shared_masks(system.model.mask, len(self.names)):
            notices.note(shared)
        elif len(self.names) > 1 and not (system.sampled or refusal):
            notices.note(about.UNSAMPLED)
        findings |= {"losses": np.array(posterior.losses), "converged": posterior.converged}
        findings["notices"] = notices.texts()
        end = runs[-1].rows(slice(-max(mixture.rows_needed(runs[-1]), PLOTTED_ROWS), None))
        shocks = together(system.model.likelihood, errors)
        limits = refusal, instability, np.equal(asked, AUTO) & (lowest(runs) == 0)
        return SeriesFit(mixture, findings, shocks, end, seed, *limits), model, guide

    def _fit_form(
        self,
        runs: list[Run],
        transforms: Transforms,
        terms: Terms | None,
        notices: Notices,
        drift_prior: np.ndarray,
        effort: float = 1.0,
    ) -> tuple[System, Posterior, Rows]:
        """Fit one model, with each series in one form."""
        runs = long_enough(runs, self.arguments["lags"], transforms.depth, notices)
        form = runs, self.inputs, transforms, self.arguments["fit_intercept"], terms
        units = Units.fit(*form)
        arguments, posterior, rows = self._train(runs, units, notices)
        # A pattern that the masks drop was chance, and taking it out of the lags only added noise.
        kept = posterior.keep_prob().get("z_terms", torch.zeros(0)).cpu().numpy() > 0.5
        if units.pattern and (pattern := units.pattern.only(kept)):
            units = Units.fit(*form, pattern)
            arguments, posterior, rows = self._train(runs, units, notices)
        with isolated(self.options["seed"]), torch.no_grad():
            model, guide = cast(VAR, posterior.model), posterior.guide
            drifts = list(map(Drift, units.standstill, drift_prior))
            solved = self._solve(model, guide, rows, drifts, effort)
            system = System.freeze(model, arguments, guide, units, **solved)
        return system, posterior, rows

    def _is_sampled(self, model: VAR) -> bool:
        is_free = self.guide == "for" and model.mask == "edge" and not model.linear.prior.keeps_all
        return is_free and model.occam and not model.layers

    def _solve(
        self, model: VAR, guide: Any, rows: Rows, drifts: list[Drift], effort: float
    ) -> dict[str, Any]:
        """Hand a linear fit to the engine, and then correlate the model's shocks, in place."""
        x, y = rows.x, rows.y
        f = trace_with_means(model, guide, (x,), {})[0].nodes["y"]["fn"].f
        solved: dict[str, Any] = {"n_rows": len(x), "sampled": None, "joint": {}}
        shift = lean(model.likelihood, y, f)
        if self._is_sampled(model):
            equations = Equations.of(model, guide, x, y, f).shifted(shift)
            sampled = equations.sampled(drifts, self.options["seed"], effort)
            solved["sampled"], f = vars(sampled), sampled.predictor(model, x)
        elif model.occam and not model.layers:
            solved["joint"] = Equations.of(model, guide, x, y, f).joint()
        if model.linear.bias is not None:
            model.linear.bias[: model.n_series] += shift
        spent = None if model.occam else _spent(model, guide.keep_prob())
        model.likelihood = correlate(model.likelihood, y, f, spent)
        return solved

    def _train(
        self, runs: list[Run], units: Units, notices: Notices
    ) -> tuple[dict[str, Any], Posterior, Rows]:
        arguments = dict(self.arguments)
        lags, occam = arguments["lags"], arguments["occam"]
        standard = [units.standard(run) for run in runs]
        notices.caution(about.few_rows(standard, units, lags, occam))
        about.what_was_done(runs, standard, units, notices)
        if arguments["likelihood"] == "auto":
            still = self.names.listed(about.mostly_still(runs, units))
            arguments["likelihood"] = "student_t" if occam and not still else "normal"
            if occam and still:
                notices.note(f"Shocks are taken to be Normal, because {still} seldom moved.")
        with isolated(self.options["seed"]):
            model = units.model({**arguments, "correlated": False})
            if self._is_sampled(model):
                with_the_engines_floor(model)
            # Networks take many steps, none of which needs the last digits.
            model.to(self.device, torch.float32 if model.layers else torch.float64)
            guide = make_guide(self.guide, model, arguments["prior_keep"])
            if not isinstance(guide, MaskGuide):
                raise ValueError(f"guide must return a MaskGuide; got {type(guide).__name__}.")
            return arguments, *train(model, guide, standard, units.series.varies, **self.options)


def _spent(model: VAR, keep: dict[str, Tensor]) -> Tensor:
    """Count each equation's coefficients."""
    layer = model.linear
    kept = layer.mask_per_input(keep["z"]).expand_as(layer.weight)[:, : model.n_series]
    spent = kept.sum(0) + (layer.bias is not None)
    if isinstance(model, SeasonalVAR):
        return spent + model.terms.mask_per_input(keep["z_terms"]).sum(0)
    return spent


def _errors(system: System, rows: Rows) -> np.ndarray:
    """Return the one-step errors in the fitted rows."""
    x, y = (part.cpu().double() for part in rows[:2])
    return (y - system.mean().step(x)[0]).numpy()


def _refusal(model: VAR, guide: Any) -> str | None:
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
