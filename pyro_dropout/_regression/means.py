"""Intervals for E[y], and for its change between two versions of the rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch

from pyro_dropout._core.checks import check_fraction
from pyro_dropout._core.moments import Moments
from pyro_dropout._data.design import Design
from pyro_dropout._data.workers import cut
from pyro_dropout._gaussian.expansion import array
from pyro_dropout._gaussian.sampled import Sampled
from pyro_dropout._regression.added import Added, Offset
from pyro_dropout._regression.draws import predictors
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.member import Solved, observed
from pyro_dropout.likelihoods._observation import Observation

_DRAWS, _CELLS_PER_PASS = 1000, 4_000_000


def mean_interval(fit: TableFit, X: Any, level: float, offset: Any) -> np.ndarray:
    """Return the ends, ``(2, n_rows, k)``. For classes, k is their number."""
    return np.concatenate([_ends(own, level) for own in _means(fit, *fit.rows(X, offset))], axis=1)


def contrast(fit: TableFit, X1: Any, X0: Any, level: float, offset: Any) -> Any:
    """Return a Series, or a table with a row for each of several targets or classes."""
    target, rows = fit.encoding.target, [fit.rows(X, offset) for X in (X1, X0)]
    if (n_rows := len(rows[0][0])) != len(rows[1][0]):
        raise ValueError(
            f"X1 and X0 must be two versions of the same rows; got {n_rows} and {len(rows[1][0])}."
        )
    passes = zip(*(_means(fit, *own) for own in rows), strict=True)
    lower, upper = _ends(sum((one - zero).sum(1) for one, zero in passes) / n_rows, level)
    if target.classes is None:
        one, zero = (fit.mean(X, offset) for X in (X1, X0))
    else:
        one, zero = (np.exp(fit.class_log_prob(X)) for X in (X1, X0))
    effect, names = (one - zero).mean(0), target.names if target.classes is None else target.classes
    # Where nearly all draws are 0, the mean lies outside their quantiles.
    ends = {
        "effect": effect,
        "lower": np.minimum(lower, effect),
        "upper": np.maximum(upper, effect),
    }
    table = pd.DataFrame(ends, pd.Index(names, name=target.axis))
    return table.iloc[-1] if len(table) == 1 + (target.classes is not None) else table


def _ends(draws: Any, level: float) -> np.ndarray:
    check_fraction("level", level)
    return np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)


def _means(fit: TableFit, x: Design, offset: Offset) -> Iterator[np.ndarray]:
    """Yield draws of E[y] for runs of rows, ``(draws, n_rows, k)``, the same in each call."""
    target, is_linear = fit.encoding.target, fit.mixture.is_linear
    if is_linear and fit.selection.sampled is None:
        raise ValueError(fit.refusal or fit.lacks)
    width = len(target.names if target.classes is None else target.classes)
    for rows in cut(slice(0, len(x)), max(_CELLS_PER_PASS // _DRAWS // width, 1)):
        part = x.rows(rows), None if offset is None else offset[rows]
        with torch.no_grad():
            found = _linear(fit, *part) if is_linear else _networks(fit, *part)
            draws = np.concatenate([array(_expected(fn, target.classes)) for fn in found])
        yield np.maximum(target.units.undo(draws), fit.floor) if target.classes is None else draws


def _expected(fn: Observation, classes: Any) -> torch.Tensor:
    likelihood, f = fn.likelihood, fn.f.mean
    if classes is None or likelihood.joint:
        return likelihood.predictive_mean(Moments(f), *fn.noise)
    labels = (f.new_full(f.shape[-2:], label) for label in range(len(classes)))
    return torch.cat([likelihood.log_prob(y, f, *fn.noise).exp() for y in labels], -1)


def _networks(fit: TableFit, x: Design, offset: Offset) -> Iterator[Observation]:
    for member, share in zip(fit.mixture.members, fit.mixture.weights, strict=True):
        fn = member.observation(x, offset)
        count = max(round(len(fn.f.mean) * share / fit.mixture.weights[0]), 1)
        yield fn.at(Moments(fn.f.mean[:count]))


def _linear(fit: TableFit, x: Design, offset: Offset) -> Iterator[Observation]:
    """Draw from the engine's members, about the mean of all members.

    An always-kept effect has its adjusted size and doubt.
    """
    sampled, rng = cast(Sampled, fit.selection.sampled), np.random.default_rng(0)
    members = [own for own in fit.mixture.members if isinstance(own, Solved)]
    members = members or [replace(cast(Solved, fit.members[1]), weight=1)]
    shares = np.array([own.weight for own in members]) / sum(own.weight for own in members)
    whole = np.vstack([part.numpy() for part in fit.mixture.coefficients()])
    moved = whole - np.tensordot(shares, [own.weights.mean for own in members], 1)
    kept = np.flatnonzero(sampled.groups < 0)
    columns, doubt = x.columns(torch.from_numpy(kept).to(x.device)).double(), sampled.adjustment
    var = columns.new_zeros(len(x), whole.shape[1])
    if isinstance(offset, Added):
        offset, var = replace(offset, var=var), offset.var
    # A new cluster's own level and the doubt beyond the range. Under a link they must average out.
    n_noises = 1 if fit.encoding.target.likelihood.link == "identity" else len(x)
    for member, share in zip(members, shares, strict=True):
        moved[kept] = whole[kept] - member.weights.mean[kept]
        centre = x.times(var.new_tensor(moved[:-1])) + var.new_tensor(moved[-1])
        at = np.linspace(0, len(sampled.bias) - 1, max(round(share * _DRAWS), 1)).astype(int)
        for f, _ in predictors(member, x, offset, at, rng):
            errors = (rng.normal(size=(len(f), n, f.shape[2])) for n in (len(kept), n_noises))
            f += centre + columns @ f.new_tensor(doubt * next(errors))
            yield observed(member, Moments(f + var.sqrt() * f.new_tensor(next(errors))), offset)
