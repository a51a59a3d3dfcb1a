"""The one module that imports ArviZ, whose 0.x and 1.x lines take different arguments."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pyro_dropout._core.notices import warn
from pyro_dropout._core.params import parts_of
from pyro_dropout._variational.draws import Draws
from pyro_dropout.guides._fixed import is_set_by_hand


def to_inference_data(
    posterior: Draws,
    prior: Draws,
    fitted: Iterable[Any],
    *,
    held_out: bool,
    chains: int = 1,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
) -> Any:
    """Put draws into an ``InferenceData`` on ArviZ 0.x, and into a ``DataTree`` on 1.x.

    The draws are those of so many `chains`, end to end; a guide's are independent, and one chain.
    `fitted` holds the models and the guides behind them. Where those would make LOO wrong, the
    log-likelihood is exported only for rows that were `held_out`, and the posterior's attribute
    "log_likelihood_withheld" says why.
    """
    refusal = None if held_out or not posterior.log_likelihood else _refuse_loo(list(fitted))
    sampled = {
        "posterior": posterior.latent,
        "prior": prior.latent,
        "posterior_predictive": posterior.predicted,
        "prior_predictive": prior.predicted,
        "log_likelihood": {} if refusal else posterior.log_likelihood,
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
        data = arviz.from_dict(**groups, **labels)
    else:  # The sample_dims are given, so that the user's rcParams cannot change them.
        data = arviz.from_dict(groups, sample_dims=["chain", "draw"], **labels)
    if refusal and "posterior" in groups:
        data["posterior"].attrs["log_likelihood_withheld"] = refusal
    return data


def _refuse_loo(fitted: list[Any]) -> str | None:
    """LOO reweights the draws as if they came from the posterior. Say why these do not."""
    advice = "Use pyro_dropout.compare, which refits, or pass held-out rows with held_out=True."
    if not all(getattr(part, "occam", True) for owner in fitted for part in parts_of(owner)):
        return f"LOO cannot see weights that were fitted as points, as with occam=False. {advice}"
    if any(map(is_set_by_hand, fitted)):
        reason = (
            "The log-likelihood is left out: masks at fixed keep probabilities are no posterior, "
            f"and LOO would be far too low. {advice}"
        )
        warn(reason)
        return reason
    return None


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
