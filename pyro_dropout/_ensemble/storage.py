"""Members as plain values and arrays, for a model file."""

from typing import Any

import numpy as np
import torch

from pyro_dropout._ensemble.components import Components
from pyro_dropout._ensemble.member import Member
from pyro_dropout._ensemble.models import RestrictedGLM, TableGLM
from pyro_dropout._inference.posterior import Posterior
from pyro_dropout._models.mlp import MLP
from pyro_dropout.guides import FixedGuide
from pyro_dropout.likelihoods import _BY_NAME

_MODELS: dict[str, Any] = {"glm": TableGLM, "restricted_glm": RestrictedGLM, "mlp": MLP}


def member_state(member: Member) -> dict[str, Any]:
    model, posterior = member.model, member.posterior
    components = member.components and {k: _array(v) for k, v in vars(member.components).items()}
    return {
        "kind": member.kind,
        "weight": member.weight,
        "model": _name(_MODELS, model),
        "arguments": _linear_settings(model) if member.is_linear else _network_settings(model),
        "parameters": {name: _array(value) for name, value in model.state_dict().items()},
        "keep_prob": {site: _array(keep) for site, keep in posterior.keep_prob().items()},
        "components": components,
        "losses": np.array(posterior.losses),
        "elbo": float(posterior.elbo),
        "converged": bool(posterior.converged),
    }


def member_from_state(state: dict[str, Any]) -> Member:
    """Rebuild a member. Whatever its guide was, a `FixedGuide` now holds the same distribution."""
    parameters = {name: torch.from_numpy(value) for name, value in state["parameters"].items()}
    model = _MODELS[state["model"]](**state["arguments"])
    model.to(next(iter(parameters.values())).dtype).load_state_dict(parameters)
    keep = {site: torch.from_numpy(value) for site, value in state["keep_prob"].items()}
    record = {key: state[key] for key in ("elbo", "converged")}
    posterior = Posterior(
        model, FixedGuide(model, keep), {}, ["y"], losses=state["losses"].tolist(), **record
    )
    components = state["components"] and Components(
        **{name: torch.from_numpy(value) for name, value in state["components"].items()}
    )
    return Member(posterior, state["kind"], state["weight"], components)


def _shared_settings(model: Any, layer: Any) -> dict[str, Any]:
    return {
        "n_features": model.n_features,
        "likelihood": _name(_BY_NAME, model.likelihood),
        "occam": model.occam,
        "n_outputs": model.likelihood.n_outputs,
        "groups": _array(layer.groups.index),
        "prior_keep": None if layer.prior.given is None else _array(layer.prior.given),
    }


def _linear_settings(model: TableGLM) -> dict[str, Any]:
    layer = model.linear
    own = {"fit_intercept": layer.bias is not None, "ridge": layer.ridge}
    return {**_shared_settings(model, layer), **own, "group_slab": model.group_slab}


def _network_settings(model: MLP) -> dict[str, Any]:
    first = model.layers[0]
    own = ("hidden_layer_sizes", "activation", "unit_prior_keep")
    settings = {name: getattr(model, name) for name in own}
    return {**_shared_settings(model, first), **settings, "per_weight": first.per_weight}


def _name(classes: dict[str, Any], instance: Any) -> str | None:
    return next((name for name, cls in classes.items() if type(instance) is cls), None)


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()
