"""Fitting a `VAR` to runs of standardised series that may have gaps."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_dropout._models.var import VAR
from pyro_dropout._models.var.seasonal import SeasonalVAR
from pyro_dropout._series.dynamics import Dynamics
from pyro_dropout._series.transforms import first_order
from pyro_dropout._series.units import Standard
from pyro_dropout._variational.adam import STEP_SIZE, Recipe, tenfold
from pyro_dropout._variational.loop import fit
from pyro_dropout._variational.posterior import Posterior
from pyro_dropout.guides import FixedGuide, FORGuide, UORGuide, VARGuide

GUIDES = ("for", "uor", "fixed", "lag", "series", "product")

NETWORK_STEPS = 1200


class Rows(NamedTuple):
    """x and y, and where they stand among the rows of all runs."""

    x: Tensor
    y: Tensor
    places: np.ndarray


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
) -> tuple[Posterior, Rows]:
    """Fit the equations with independent shocks, in place.

    Missing inputs are replaced by their forecasts, first by each series' AR(1) and then by the
    model. Interpolating would let a later value into its own prediction.
    """
    rows = training_rows(model, runs, _fill_apart(runs), varies)
    posterior = _fit(model, guide, rows.x, rows.y, **options)
    if any(np.isnan(run.values[:-1, varies]).any() for run in runs):
        with torch.no_grad():
            mean = Dynamics.at_mean(model, guide.keep_prob(), rows.x.new_tensor(varies))
            rows = training_rows(model, runs, fill(mean, runs), varies)
        posterior = _fit(model, guide, rows.x, rows.y, warm_start=True, **options)
    return posterior, rows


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
) -> Rows:
    """Return the rows to fit, with inputs from the `filled` values.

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
    season = np.concatenate([run.place[lags:] for run in runs])
    lost, seen = (
        pd.DataFrame(cells).groupby(season).transform("sum").to_numpy()
        for cells in (after_gap, ~np.isnan(y))
    )
    y[after_gap & (2 * lost <= seen)] = np.nan
    places = np.concatenate([np.arange(a + lags, b) for a, b in pairwise(starts)])
    used = ~np.isnan(y).all(1) | ~varies.any()
    return Rows(x[torch.as_tensor(used, device=x.device)], x.new_tensor(y[used]), places[used])


def fill(mean: Dynamics, runs: Sequence[Standard]) -> list[np.ndarray]:
    """Replace each missing cell by what the model expects of it, given what came before."""
    like = mean.factor
    return [
        mean.simulate(like.new_tensor(run.values), like.new_tensor(run.exog), 0)[0].cpu().numpy()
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
