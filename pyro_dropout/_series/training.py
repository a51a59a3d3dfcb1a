"""Fitting a `VAR` to runs of standardised series that may have gaps."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_dropout._core.means import trace_with_means
from pyro_dropout._core.params import assign
from pyro_dropout._models.var import VAR
from pyro_dropout._models.var.seasonal import SeasonalVAR
from pyro_dropout._series.dynamics import Dynamics
from pyro_dropout._series.shocks import correlate
from pyro_dropout._series.starts import start_from_selection
from pyro_dropout._series.transforms import first_order
from pyro_dropout._series.units import Standard
from pyro_dropout._variational.adam import STEP_SIZE, Recipe, tenfold
from pyro_dropout._variational.loop import fit
from pyro_dropout._variational.posterior import Posterior
from pyro_dropout._variational.recording import sharing
from pyro_dropout.guides import FixedGuide, FORGuide, UORGuide, VARGuide

GUIDES = ("for", "uor", "fixed", "lag", "series", "product")

NETWORK_STEPS = 1200


def make_guide(kind: str | Callable[[VAR], Any], model: VAR, prior_keep: Any) -> Any:
    if callable(kind):
        return kind(model)
    if kind == "fixed" or model.linear.prior.keeps_all:
        rates: dict[str, Any] = {
            layer.name: 0.5 if kind == "fixed" else 1.0 for layer in model.layers
        }
        return FixedGuide(
            model, {**rates, "z_terms": 1.0, "z": 0.5 if prior_keep is None else prior_keep}
        )
    if kind == "uor":
        return UORGuide(model, per_site=True)
    terms = {}
    if isinstance(model, SeasonalVAR):  # Doubt about a large term would cost enough to undo it.
        terms["z_terms"] = 1 - 1 / (2 + 1e3 * model.terms.removed_squares()).clamp(max=1e6)
    if kind != "for":
        rates = {site.name: 0.9 for site in model.mask_sites()}
        return VARGuide(model, kind, init_keep_prob=rates | terms)
    # A series' own last value starts kept, as in the AR(1) that the weights start from.
    start = np.full(model.linear.prior.shape, 0.2 if model.layers else 0.1)
    if model.mask == "edge":
        np.fill_diagonal(start[0], 0.99)
    else:
        start[0], start[1:] = 0.99, 0.5
    rates = {layer.name: 0.95 for layer in model.layers}
    return FORGuide(model, init_keep_prob={**rates, **terms, "z": start})


def train(
    model: VAR, guide: Any, runs: Sequence[Standard], varies: np.ndarray, **options: Any
) -> tuple[Posterior, Tensor]:
    """Fit the equations with independent shocks, and then correlate the shocks, all in place.

    Return the posterior of the first stage, and its inputs x. Missing inputs are replaced by
    their forecasts, first by each series' AR(1) and then by the model. Interpolating would let a
    later value into its own prediction.
    """
    x, y, _ = training_rows(model, runs, _fill_apart(runs), varies)
    with sharing({}):
        posterior = _fit(model, guide, x, y, **options)
        selects = type(guide) is FORGuide and model.mask == "edge" and model.occam
        if selects and options["method"] == "fast" and not model.layers:
            posterior = _second_start(posterior, x, y, options)
    if any(np.isnan(run.values[:-1, varies]).any() for run in runs):
        x, y, _ = training_rows(model, runs, fill(model, guide, runs, varies), varies)
        posterior = _fit(model, guide, x, y, warm_start=True, **options)
    with torch.no_grad():
        keep, layer, apart = guide.keep_prob()["z"], model.linear, model.likelihood
        f = trace_with_means(model, guide, (x,), {})[0].nodes["y"]["fn"].f
        spent = None
        if not model.occam:
            kept = layer.mask_per_input(keep).expand_as(layer.weight)[:, : model.n_series]
            spent = kept.sum(0) + (layer.bias is not None)
            if isinstance(model, SeasonalVAR):
                spent = spent + model.terms.mask_per_input(guide.keep_prob()["z_terms"]).sum(0)
        elif not model.layers:
            information = apart.row_weights(y, f)[:, None] * ~y.isnan() * apart.information()
            layer.correlate_draws(x[:, : layer.n_in], information, keep, apart.scales())
        model.likelihood = correlate(apart, y, f, spent)
    return posterior, x


def _second_start(first: Posterior, x: Tensor, y: Tensor, options: dict[str, Any]) -> Posterior:
    """Fit again from forward selection, and leave the model and guide at the better of the two."""
    model, guide = cast(VAR, first.model), cast(FORGuide, first.guide)
    parameters = [*model.parameters(), *guide.parameters()]
    before = [parameter.detach().clone() for parameter in parameters]
    keep = start_from_selection(model, x[:, : model.linear.n_in], y)
    assign(next(guide.parameters()), keep.logit() if guide.rates.logits else keep)
    second = fit(model, guide, x, y, warm_start=True, **options)
    if second.losses[-1] < first.losses[-1]:
        return second
    for parameter, value in zip(parameters, before, strict=True):
        assign(parameter, value)
    return first


def _fit(
    model: VAR, guide: Any, x: Tensor, y: Tensor, max_steps: int | None, **options: Any
) -> Posterior:
    run = partial(fit, model, guide, x, y, **options)
    if model.layers:
        steps, is_warm = max_steps or NETWORK_STEPS, options.get("warm_start")
        recipe = Recipe(steps, 0 if is_warm else steps // 3, STEP_SIZE, tenfold)
        if not is_warm:
            recipe.warn_if_short()
        return recipe.train(run)
    # Point estimates are compared with least squares' digits, and no Monte Carlo error hides them.
    is_exact = not model.occam and options["method"] == "fast"
    return run(max_steps=max_steps, tol=1e-12 if is_exact else 1e-6)


def training_rows(
    model: VAR, runs: Sequence[Standard], filled: Sequence[np.ndarray], varies: np.ndarray
) -> tuple[Tensor, Tensor, np.ndarray]:
    """Return x, y, and where those rows stand among the rows of all runs.

    NaN in y marks the cells that teach nothing: those of a constant, those that are missing, and
    those whose own last value is, since their error would pass for a shock.
    """
    lags, starts = model.lags, np.cumsum([0, *(len(run.values) for run in runs)])
    pairs = zip(filled, runs, strict=True)
    x = torch.cat([model.lagged(values, np.nan_to_num(run.exog))[0] for values, run in pairs])
    y = np.where(varies, np.concatenate([run.values[lags:] for run in runs]), np.nan)
    last = np.concatenate([run.values[lags - 1 : -1] for run in runs])
    after_gap = np.isnan(last) & ~np.isnan(y)
    # A series that is seen only now and then has no other cells. Nor has Monday, without Sundays.
    waves = (
        x[:, x.shape[1] + 1 - model.terms.n_in :] if isinstance(model, SeasonalVAR) else x[:, :0]
    )
    season = np.unique(waves.cpu().numpy().round(4), axis=0, return_inverse=True)[1].ravel()
    lost, seen = (
        pd.DataFrame(cells).groupby(season).transform("sum").to_numpy()
        for cells in (after_gap, ~np.isnan(y))
    )
    y[after_gap & (2 * lost <= seen)] = np.nan
    places = np.concatenate([np.arange(a + lags, b) for a, b in pairwise(starts)])
    used = ~np.isnan(y).all(1) | ~varies.any()
    return x[torch.as_tensor(used, device=x.device)], x.new_tensor(y[used]), places[used]


@torch.no_grad()
def fill(model: VAR, guide: Any, runs: Sequence[Standard], varies: np.ndarray) -> list[np.ndarray]:
    """Replace each missing cell by what the model expects of it, given what came before."""
    like = model.linear.weight
    dynamics = Dynamics.at_mean(model, guide.keep_prob(), like.new_tensor(varies))
    return [
        dynamics.simulate(like.new_tensor(run.values), like.new_tensor(run.exog), 0)[0]
        .cpu()
        .numpy()
        for run in runs
    ]


def _fill_apart(runs: Sequence[Standard]) -> list[np.ndarray]:
    filled = [run.values.copy() for run in runs]
    slope = first_order(filled)[0].clip(-1, 1)
    for values in filled:
        for row in np.flatnonzero(np.isnan(values).any(1)):
            guess = slope * values[row - 1] if row else 0.0
            values[row] = np.where(np.isnan(values[row]), guess, values[row])
    return filled
