"""The one module that imports ArviZ, whose 0.x and 1.x lines take different arguments."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Group = Mapping[str, ArrayLike]


def to_inference_data(
    *,
    posterior: Group,
    prior: Group | None = None,
    posterior_predictive: Group | None = None,
    prior_predictive: Group | None = None,
    log_likelihood: Group | None = None,
    observed_data: Group | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
) -> Any:
    """Put arrays of draws into the container of the installed ArviZ.

    Parameters
    ----------
    posterior, prior, posterior_predictive, prior_predictive, log_likelihood
        Arrays by variable name, each shaped ``(draws, ...)``. Draws from a guide are independent,
        so they become one chain. A group that is None or empty is left out.
    observed_data
        Arrays by variable name, with no axis for draws.
    dims
        For each variable, the names of its axes after the draws.
    coords
        For each of those names, the labels along it.

    Returns
    -------
    arviz.InferenceData on ArviZ 0.x, xarray.DataTree on ArviZ 1.x
    """
    sampled = {
        "posterior": posterior,
        "prior": prior,
        "posterior_predictive": posterior_predictive,
        "prior_predictive": prior_predictive,
        "log_likelihood": log_likelihood,
    }
    groups = {
        group: {name: _numeric(draws)[np.newaxis] for name, draws in arrays.items()}
        for group, arrays in sampled.items()
        if arrays
    }
    if observed_data:
        groups["observed_data"] = {name: _numeric(data) for name, data in observed_data.items()}
    labels = {
        "dims": {name: list(axes) for name, axes in (dims or {}).items()},
        "coords": {axis: np.asarray(values) for axis, values in (coords or {}).items()},
    }
    arviz = _import_arviz()
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, **labels)
    # Given here, so that the user's rcParams cannot change what the first two axes mean.
    return arviz.from_dict(groups, sample_dims=["chain", "draw"], **labels)


def _numeric(values: ArrayLike) -> NDArray[Any]:
    """ArviZ 1.x cannot summarise booleans, and LOO's sums over rows want double precision."""
    array = np.asarray(values)
    if array.dtype == bool:
        return array.astype(np.int64)
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


def _import_arviz() -> Any:
    """Import on first use: it takes seconds, and 0.23 announces its successor once a day."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
        import arviz
    return arviz
