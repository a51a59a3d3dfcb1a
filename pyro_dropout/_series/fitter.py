"""From runs of series to the record of their fit."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._core.notices import Notices
from pyro_dropout._core.runtime import isolated
from pyro_dropout._models.var import VAR
from pyro_dropout._series import notices as about
from pyro_dropout._series.findings import summarise, term_probabilities
from pyro_dropout._series.fitted import PLOTTED_ROWS, SeriesFit
from pyro_dropout._series.forms import choose_forms
from pyro_dropout._series.mixture import Mixture
from pyro_dropout._series.reading import Columns, Run, long_enough
from pyro_dropout._series.seasons import Terms, choose_period, clock, usual_period
from pyro_dropout._series.system import System
from pyro_dropout._series.training import make_guide, train, training_rows
from pyro_dropout._series.transforms import Transforms, asked_kinds
from pyro_dropout._series.units import Units
from pyro_dropout._variational.posterior import Posterior
from pyro_dropout.guides import FixedGuide, MaskGuide, UORGuide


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
        lags, seed = self.arguments["lags"], self.options["seed"]
        asked = asked_kinds(self.transform, self.names)
        terms = Terms.fit(runs, choose_period(self.seasonal, runs, notices))
        forms = Counter(choose_forms(asked, runs, self.names, terms, lags, notices))
        first, *others = (Transforms(k, self.names, terms.period if terms else 1) for k in forms)
        runs = long_enough(runs, lags, first.depth, notices)
        system, posterior, x = self._fit_form(runs, first, terms, notices)
        systems = [system, *(self._fit_form(runs, t, terms, Notices())[0] for t in others)]
        mixture = Mixture(systems, list(forms.values()))

        findings = summarise(system, x, seed)
        standard = [system.units.standard(run) for run in runs]
        instability = about.instability(findings["unstable_share"], standard, system.units)
        if shared := about.shared_masks(system.model.mask, len(self.names)):
            notices.note(shared)
        notices.caution(instability)
        about.forms(mixture.shares(), self.names, notices)
        about.seasons(system.units, term_probabilities(system)[1], notices)
        if terms is None and (period := usual_period(runs[-1].calendar)):
            notices.caution(about.missed_season(*_errors(system, runs, x), period, self.names))
        findings |= {"losses": np.array(posterior.losses), "converged": posterior.converged}
        findings["notices"] = notices.texts()
        end = runs[-1].rows(slice(-max(mixture.rows_needed(runs[-1]), PLOTTED_ROWS), None))
        model, guide = posterior.model, posterior.guide
        refusal = _refusal(system.model, guide)
        return SeriesFit(mixture, findings, end, seed, refusal, instability), model, guide

    def _fit_form(
        self, runs: list[Run], transforms: Transforms, terms: Terms | None, notices: Notices
    ) -> tuple[System, Posterior, Tensor]:
        """Fit one model, with each series in one form. The tensor holds its inputs."""
        runs = long_enough(runs, self.arguments["lags"], transforms.depth, notices)
        form = runs, self.inputs, transforms, self.arguments["fit_intercept"], terms
        units = Units.fit(*form)
        fitted = self._train(runs, units, notices)
        # A pattern that the masks drop was chance, and taking it out of the lags only added noise.
        kept = np.array(term_probabilities(fitted[0])) > 0.5
        if units.pattern and (pattern := units.pattern.only(kept)):
            return self._train(runs, Units.fit(*form, pattern), notices)
        return fitted

    def _train(
        self, runs: list[Run], units: Units, notices: Notices
    ) -> tuple[System, Posterior, Tensor]:
        arguments = dict(self.arguments)
        lags, occam = arguments["lags"], arguments["occam"]
        standard = [units.standard(run) for run in runs]
        notices.caution(about.few_rows(standard, units, lags, occam))
        about.odd_columns(runs, standard, units, notices)
        about.what_was_done(runs, standard, units, notices)
        if arguments["likelihood"] == "auto":
            still = self.names.listed(about.mostly_still(runs, units))
            arguments["likelihood"] = "student_t" if occam and not still else "normal"
            if occam and still:
                notices.note(f"Shocks are taken to be Normal, because {still} seldom moved.")
        with isolated(self.options["seed"]):
            model = units.model({**arguments, "correlated": False})
            # Networks take many steps, none of which needs the last digits.
            model.to(self.device, torch.float32 if model.layers else torch.float64)
            guide = make_guide(self.guide, model, arguments["prior_keep"])
            if not isinstance(guide, MaskGuide):
                raise ValueError(f"guide must return a MaskGuide; got {type(guide).__name__}.")
            posterior, x = train(model, guide, standard, units.series.varies, **self.options)
            return System.freeze(model, arguments, guide, units, len(x)), posterior, x


def _errors(system: System, runs: list[Run], x: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return the one-step errors at the fitted inputs x, and the time of each."""
    units = system.units
    standard = [units.standard(run) for run in runs]
    values = [np.nan_to_num(run.values) for run in standard]
    _, y, places = training_rows(system.model, standard, values, units.series.varies)
    times = np.concatenate([clock(run)[units.transforms.depth :] for run in runs])
    return (y - system.mean().step(x.to(y))[0]).numpy(), times[places]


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
