"""What a fitted VAR says: coefficients, the probabilities of edges and lags, and stability."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from torch import Tensor

from pyro_dropout._core.runtime import isolated
from pyro_dropout._gaussian.findings import control_fdr
from pyro_dropout._models.var.seasonal import SeasonalVAR
from pyro_dropout._series.dynamics import masked_weights
from pyro_dropout._series.reading import Columns, Run
from pyro_dropout._series.seasons import places
from pyro_dropout._series.system import System
from pyro_dropout._series.units import Pattern

STABILITY_DRAWS = 400

#: Above this, the order of two probabilities is mostly Monte Carlo error.
CERTAIN = 0.99


def summarise(system: System, x: Tensor, seed: int) -> dict[str, Any]:
    """Return the estimator's fitted attributes, without their underscores."""
    model, scaling, x = system.model, system.units.series, x.cpu().double()
    live = scaling.varies[:, None] & scaling.varies
    with isolated(0), torch.no_grad():
        layer = model.linear
        prior = layer.prior.probability().expand(layer.prior.shape).numpy()
        keep = system.keep_prob()["z"].numpy()
        by_edge = layer.by_edge(torch.tensor(keep)).numpy() * live
    covariance = system.mean().covariance()[0].numpy()
    with system.draws(STABILITY_DRAWS, seed) as dynamics:
        unstable = float(dynamics.unstable(x).double().mean())
    edge_prob = system.sampled.edges(model.lags)[0] if system.sampled else any_kept(by_edge, 0)
    masks = live if model.mask == "edge" else scaling.varies
    return {
        **_coefficients(system, x),
        "sigma_u": covariance * scaling.scale[:, None] * scaling.scale,
        "keep_prob": by_edge,
        "edge_prob": edge_prob,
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


def term_probabilities(system: System) -> np.ndarray:
    """Return each series' probability of a trend and of each season: NaN if it was not offered."""
    if (pattern := system.units.pattern) is None:
        return np.full((1, system.model.n_series), np.nan)
    return np.where(pattern.offered, system.keep_prob()["z_terms"].numpy(), np.nan)


def season_draws(
    system: System, sites: Mapping[str, Tensor], run: Run
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield each season's places and what it adds to levels or logs, ``(draws, place, series)``."""
    units, model = system.units, cast(SeasonalVAR, system.model)
    for season, length in enumerate(units.seasons, 1):
        terms, times = cast(Pattern, units.pattern).terms, places(run, length)
        weights = masked_weights(model.terms, sites).detach().numpy() * units.series.scale
        added = (terms.at(times.to_numpy()) * (terms.layout[0] == season)) @ weights
        for done in range(units.transforms.order.max()):
            summed = added.cumsum(1)
            added = np.where(units.transforms.order > done, summed - summed.mean(1)[:, None], added)
        yield list(times.index), added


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


def edge_strength(findings: Mapping[str, Any]) -> np.ndarray:
    """Return the variance that each source's shocks pass straight on, over the target's own."""
    variance = findings["sigma_u"].diagonal()
    passed = (findings["coefs"] ** 2).sum(0) * variance
    return np.divide(passed, variance[:, None], out=0 * passed, where=variance[:, None] > 0)


def selected_edges(edge_prob: np.ndarray, fdr: float) -> np.ndarray:
    """Mark the edges between different series, of which this share is expected to be false."""
    between = np.flatnonzero(~np.eye(len(edge_prob), dtype=bool))
    is_chosen = np.zeros(edge_prob.shape, bool)
    is_chosen.flat[between[control_fdr(edge_prob.flat[between], fdr)]] = True
    return is_chosen


def edge_table(names: Columns, findings: Mapping[str, Any]) -> pd.DataFrame:
    """Return a row for every (target, source), own pasts included, the likeliest first."""
    keep, coefs = findings["keep_prob"], findings["coefs"]
    target, source = np.indices(keep.shape[1:]).reshape(2, -1)
    labels = np.fromiter(names.labels, dtype=object)
    # Among lags that are all but certain, the strongest is the one to name.
    lag = np.lexsort((np.abs(coefs), keep.round(3)), axis=0)[-1] + 1
    table = pd.DataFrame(
        {
            "source": labels[source],
            "target": labels[target],
            "probability": findings["edge_prob"].ravel(),
            "lag": lag.ravel(),
            "effect": coefs.sum(0).ravel(),
            "strength": edge_strength(findings).ravel(),
        }
    )
    order = np.lexsort((-table["strength"], -table["probability"].clip(upper=CERTAIN)))
    return table.infer_objects().iloc[order]
