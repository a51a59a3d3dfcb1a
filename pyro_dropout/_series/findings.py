"""What a fitted VAR says: coefficients, the probabilities of edges and lags, and stability."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from torch import Tensor

from pyro_dropout._core.runtime import isolated
from pyro_dropout._models.var.seasonal import SEASON, TREND, SeasonalVAR
from pyro_dropout._series.dynamics import masked_weights
from pyro_dropout._series.reading import Columns
from pyro_dropout._series.system import System
from pyro_dropout._series.units import Pattern

STABILITY_DRAWS = 400


def summarise(system: System, x: Tensor, seed: int) -> dict[str, Any]:
    """Return the estimator's fitted attributes, without their underscores."""
    model, scaling, x = system.model, system.units.series, x.cpu().double()
    live = scaling.varies[:, None] & scaling.varies
    with isolated(0), torch.no_grad():
        layer = model.linear
        prior = layer.prior.probability().expand(layer.prior.shape).numpy()
        keep = system.guide.keep_prob()["z"].numpy()
        by_edge = layer.by_edge(torch.tensor(keep)).numpy() * live
    covariance = system.mean().covariance()[0].numpy()
    with system.draws(STABILITY_DRAWS, seed) as dynamics:
        unstable = float(dynamics.unstable(x).double().mean())
    masks = live if model.mask == "edge" else scaling.varies
    return {
        **_coefficients(system, x),
        "sigma_u": covariance * scaling.scale[:, None] * scaling.scale,
        "keep_prob": by_edge,
        "edge_prob": any_kept(by_edge, 0),
        "lag_prob": lag_probability(keep[:, masks], prior[:, masks]),
        "unstable_share": unstable,
    }


def _coefficients(system: System, x: Tensor) -> dict[str, np.ndarray]:
    """For a network: its slopes, averaged over the rows."""
    mean, units = system.mean(), system.units
    if system.model.layers:
        with torch.enable_grad():
            average = lambda shift: mean.step(x + shift)[0].mean(0)  # noqa: E731
            slopes = torch.autograd.functional.jacobian(average, x.new_zeros(x.shape[1])).T
    else:
        slopes = mean.weights[0][0]
    intercept = (mean.step(x)[0] - x @ slopes).mean(0).numpy()
    lagged, exog = units.weights(slopes.numpy(), system.model.lags)
    through = lagged.sum(0) @ units.series.centre + exog @ units.exog.centre
    return {
        "coefs": lagged,
        "coefs_exog": exog,
        "intercept": units.series.undo(intercept) - through,
    }


def term_probabilities(system: System) -> tuple[np.ndarray, np.ndarray]:
    """Return each series' probability of a trend and of a season, or NaN if none was offered."""
    found = np.full((2, system.model.n_series), np.nan)
    if (pattern := system.units.pattern) is not None:
        keep = system.guide.keep_prob()["z_terms"].numpy()
        found[: len(keep)] = np.where(pattern.offered, keep, np.nan)
    return found[TREND], found[SEASON]


def season_draws(system: System, sites: Mapping[str, Tensor]) -> np.ndarray:
    """Return what the season adds to the levels, or to their logs: ``(draws, place, series)``."""
    units, model = system.units, cast(SeasonalVAR, system.model)
    terms = cast(Pattern, units.pattern).terms
    weights = masked_weights(model.terms, sites).detach().numpy() * units.series.scale
    added = terms.at(np.arange(terms.period))[:, 1:] @ weights[:, 1:]
    for done in range(units.transforms.order.max()):
        summed = added.cumsum(1)
        added = np.where(units.transforms.order > done, summed - summed.mean(1)[:, None], added)
    return added


def any_kept(keep: np.ndarray, axis: int) -> np.ndarray:
    """Return the probability that at least one of these independent masks is kept."""
    with np.errstate(divide="ignore"):
        return 0.0 - np.expm1(np.log1p(-keep).sum(axis))


def lag_probability(keep: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the probability that lag k matters at all, from prior odds of 1 to k.

    Among hundreds of masks, the prior alone all but ensures that one is kept. So the odds of
    "some" against "none" are divided by the prior's, which leaves their Bayes factor.
    """

    def log_odds(probs: np.ndarray) -> np.ndarray:
        log_none = np.log1p(-probs.clip(1e-300, 1 - 1e-16)).sum(1)
        return np.log(-np.expm1(log_none)) - log_none

    if not keep.size:
        return np.zeros(len(keep))
    evidence = expit(log_odds(keep) - log_odds(prior) - np.log(np.arange(1, len(keep) + 1)))
    return np.where((prior == 1).any(1), any_kept(keep, 1), evidence)


def edge_table(names: Columns, keep: np.ndarray, coefs: np.ndarray) -> pd.DataFrame:
    """Return a row for every (target, source), own pasts included, the likeliest first."""
    target, source = np.indices(keep.shape[1:]).reshape(2, -1)
    labels = np.fromiter(names.labels, dtype=object)
    # Among lags that are all but certain, the strongest is the one to name.
    lag = np.lexsort((np.abs(coefs), keep.round(3)), axis=0)[-1] + 1
    table = pd.DataFrame(
        {
            "source": labels[source],
            "target": labels[target],
            "probability": any_kept(keep, 0).ravel(),
            "lag": lag.ravel(),
            "effect": coefs.sum(0).ravel(),
        }
    )
    return table.infer_objects().sort_values("probability", ascending=False, kind="stable")
