"""A fitted VAR's draws, in the user's units and under the user's names, for ArviZ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_dropout._core.runtime import isolated
from pyro_dropout._data.dates import is_dated
from pyro_dropout._series.dynamics import Dynamics
from pyro_dropout._series.findings import season_draws
from pyro_dropout._series.reading import Run
from pyro_dropout._series.sampled import CHAINS
from pyro_dropout._series.seasons import places
from pyro_dropout._series.system import System
from pyro_dropout._series.training import fill, training_rows
from pyro_dropout._variational.draws import CELLS_PER_PASS, Draws, draw_in_passes, join
from pyro_dropout._variational.export import to_inference_data

_MASK_AXES = {"edge": ["target", "source"], "target": ["target"], "source": ["source"]}
_SEASONS = {"season": "place", "long_season": "long_place"}


def to_arviz(system: System, runs: Sequence[Run], count: int, held_out: bool, seed: int) -> Any:
    model, units, scaling = system.model, system.units, system.units.series
    standard = [units.standard(run) for run in runs]
    with isolated(seed), torch.no_grad():
        filled = fill(system.mean(), standard)
        x, y, at = training_rows(model, standard, filled, scaling.varies)
        posterior = _predicted(system, system.sites(count), x, y)
        prior = join(draw_in_passes(model, None, ["y"], model.prepare(x, y), count, True))
    # The density of the user's values, by the change of variables.
    log_scale = ~np.isnan(y.numpy()) @ np.log(np.where(scaling.varies, scaling.scale, 1.0))
    observed = np.concatenate([units.transforms.apply(run) for run in runs])[at]
    names = list(map(str, units.names.labels))
    pointwise = {"y_row": posterior.log_likelihood["y"].numpy() - log_scale}
    inputs = x[:, model.lags * model.n_series :].numpy()
    fitted, unfitted = (
        (
            _parameters(system, d, runs[-1]),
            {"y": units.transformed(d.predicted["y"].reshape(-1, *y.shape).numpy(), inputs)},
        )
        for d in (posterior, prior)
    )
    dims = {"z": ["lag", *_MASK_AXES[model.mask]], "y": ["time", "series"], "y_row": ["time"]}
    dims |= {"coefs": ["lag", "target", "source"], "coefs_exog": ["target", "exog"]}
    coords = {
        "lag": np.arange(1, model.lags + 1),
        **dict.fromkeys(["target", "source", "series"], names),
        "exog": list(map(str, units.inputs.labels)),
        "time": _times(runs, at + units.transforms.depth),
    }
    if units.pattern is not None:
        dims["z_terms"] = ["term", "series"]
        coords["term"] = ["trend", *_SEASONS][: 1 + len(units.seasons)]
    for (name, axis), length in zip(_SEASONS.items(), units.seasons, strict=False):
        dims[name], coords[axis] = [axis, "series"], places(runs[-1], length).index
    draws = Draws(*fitted, pointwise, {"y": observed}), Draws(*unfitted)
    labels: Any = {"dims": dims, "coords": coords}
    labels["chains"] = CHAINS if system.sampled and count >= CHAINS**2 and not count % CHAINS else 1
    return to_inference_data(*draws, [model, system.guide], held_out=held_out, **labels)


def _predicted(system: System, sites: dict[str, Tensor], x: Tensor, y: Tensor) -> Draws:
    """Return the draws with their predictions and log-likelihoods, one step ahead."""
    shocks, predicted, pointwise = system.model.likelihood, [], []
    at_once = max(CELLS_PER_PASS // (len(x) * system.model.linear.n_out), 1)
    for part in torch.arange(len(sites["z"])).split(at_once):
        some = {name: site[part] for name, site in sites.items()}
        f = Dynamics.at(system.model, some, system.varies).step(x)
        predicted.append(shocks.distribution(f, *shocks.noise()).sample())
        pointwise.append(shocks.log_prob(y, f, *shocks.noise())[..., 0])
    return Draws(sites, {"y": torch.cat(predicted)}, {"y": torch.cat(pointwise)})


def _parameters(system: System, draws: Draws, run: Run) -> dict[str, np.ndarray]:
    model, z = system.model, draws.latent["z"]
    found = {"z": z.numpy()}
    if (pattern := system.units.pattern) is not None:
        found["z_terms"] = draws.latent["z_terms"].numpy() * pattern.offered
    for name, (_, added) in zip(_SEASONS, season_draws(system, draws.latent, run), strict=False):
        found[name] = added
    if model.layers:  # A network's weights mean nothing one by one.
        return found
    weights = model.linear.mask_per_input(z) * draws.latent.get("z_weight", model.linear.weight)
    coefs, exog = system.units.weights(weights.detach().numpy(), model.lags)
    return {**found, "coefs": coefs, **({"coefs_exog": exog} if model.n_exog else {})}


def _times(runs: Sequence[Run], at: np.ndarray) -> Any:
    index = runs[0].index
    if len(runs) > 1:
        return np.arange(len(at))
    if not is_dated(index):
        return at
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        index = index.tz_convert(None)
    return index[at]
