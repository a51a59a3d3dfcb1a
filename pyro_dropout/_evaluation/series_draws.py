"""A fitted VAR's draws, in the user's units and under the user's names, for ArviZ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyro_dropout._core.runtime import isolated
from pyro_dropout._data.dates import is_dated
from pyro_dropout._series.findings import season_draws
from pyro_dropout._series.reading import Run
from pyro_dropout._series.seasons import place_names
from pyro_dropout._series.system import System
from pyro_dropout._series.training import fill, training_rows
from pyro_dropout._variational.draws import Draws, draw_in_passes, join
from pyro_dropout._variational.export import to_inference_data

_MASK_AXES = {"edge": ["target", "source"], "target": ["target"], "source": ["source"]}


def to_arviz(system: System, runs: Sequence[Run], count: int, held_out: bool, seed: int) -> Any:
    model, units, scaling = system.model, system.units, system.units.series
    standard = [units.standard(run) for run in runs]
    with isolated(seed), torch.no_grad():
        filled = fill(model, system.guide, standard, scaling.varies)
        x, y, places = training_rows(model, standard, filled, scaling.varies)
        call = model.prepare(x, y)
        posterior, prior = (
            join(draw_in_passes(model, guide, ["y"], call, count, True))
            for guide in (system.guide, None)
        )
    # The density of the user's values, by the change of variables.
    log_scale = ~np.isnan(y.numpy()) @ np.log(np.where(scaling.varies, scaling.scale, 1.0))
    observed = np.concatenate([units.transforms.apply(run) for run in runs])[places]
    names = list(map(str, units.names.labels))
    pointwise = {"y_row": posterior.log_likelihood["y"].numpy() - log_scale}
    fitted, unfitted = (
        (
            _parameters(system, d),
            {"y": units.transformed(d.predicted["y"].reshape(-1, *y.shape).numpy(), x.numpy())},
        )
        for d in (posterior, prior)
    )
    dims = {"z": ["lag", *_MASK_AXES[model.mask]], "y": ["time", "series"], "y_row": ["time"]}
    dims |= {"coefs": ["lag", "target", "source"], "coefs_exog": ["target", "exog"]}
    coords = {
        "lag": np.arange(1, model.lags + 1),
        **dict.fromkeys(["target", "source", "series"], names),
        "exog": list(map(str, units.inputs.labels)),
        "time": _times(runs, places + units.transforms.depth),
    }
    if units.pattern is not None:
        dims["z_terms"], coords["term"] = ["term", "series"], ["trend", "season"][: units.period]
    if units.period > 1:
        dims["season"], coords["place"] = ["place", "series"], place_names(runs[-1], units.period)
    draws = Draws(*fitted, pointwise, {"y": observed}), Draws(*unfitted)
    pair = [model, system.guide]
    return to_inference_data(*draws, pair, held_out=held_out, dims=dims, coords=coords)


def _parameters(system: System, draws: Draws) -> dict[str, np.ndarray]:
    model, z = system.model, draws.latent["z"]
    found = {"z": z.numpy()}
    if (pattern := system.units.pattern) is not None:
        found["z_terms"] = draws.latent["z_terms"].numpy() * pattern.offered
    if system.units.period > 1:
        found["season"] = season_draws(system, draws.latent)
    if model.layers:  # A network's weights mean nothing one by one.
        return found
    weights = model.linear.mask_per_input(z) * draws.latent.get("z_weight", model.linear.weight)
    coefs, exog = system.units.weights(weights.detach().numpy(), model.lags)
    return {**found, "coefs": coefs, **({"coefs_exog": exog} if model.n_exog else {})}


def _times(runs: Sequence[Run], places: np.ndarray) -> Any:
    index = runs[0].index
    if len(runs) > 1:
        return np.arange(len(places))
    if not is_dated(index):
        return places
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        index = index.tz_convert(None)
    return index[places]
