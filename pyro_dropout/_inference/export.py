"""The one module that imports ArviZ, whose 0.x and 1.x lines take different arguments."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pyro_dropout._core.params import parts_of
from pyro_dropout._inference.draws import Draws


def to_inference_data(
    posterior: Draws,
    prior: Draws,
    models: Iterable[Any],
    *,
    held_out: bool,
    chains: int = 1,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
) -> Any:
    """Put draws into an ``InferenceData`` on ArviZ 0.x, and into a ``DataTree`` on 1.x.

    The draws are those of so many `chains`, end to end; a guide's are independent, and one chain.
    LOO cannot see that `models` fitted their weights as points, and would just repeat the training
    fit, so such models export a log-likelihood only for rows that were `held_out`.
    """
    parts = (part for model in models for part in parts_of(model))
    is_honest = held_out or all(getattr(part, "occam", True) for part in parts)
    sampled = {
        "posterior": posterior.latent,
        "prior": prior.latent,
        "posterior_predictive": posterior.predicted,
        "prior_predictive": prior.predicted,
        "log_likelihood": posterior.log_likelihood if is_honest else {},
    }
    groups = {
        group: {name: _numeric(v).reshape(chains, -1, *v.shape[1:]) for name, v in arrays.items()}
        for group, arrays in sampled.items()
        if arrays
    }
    if posterior.observed:
        groups["observed_data"] = {name: _numeric(y) for name, y in posterior.observed.items()}
    labels = {
        "dims": {name: list(axes) for name, axes in (dims or {}).items()},
        "coords": {axis: np.asarray(values) for axis, values in (coords or {}).items()},
    }
    arviz = _import_arviz()
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, **labels)
    # Given here, so that the user's rcParams cannot change what the first two axes mean.
    return arviz.from_dict(groups, sample_dims=["chain", "draw"], **labels)


def _numeric(values: Any) -> NDArray[Any]:
    """ArviZ 1.x cannot summarise booleans, and LOO's sums over rows want double precision."""
    array = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
    if array.dtype == bool:
        return array.astype(np.int64)
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


def _import_arviz() -> Any:
    """Import on first use: it takes seconds, and 0.23 announces its successor once a day."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
        import arviz
    return arviz
