"""Bayesian dropout in Pyro: which inputs, units or lags matter, with nothing to tune."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyro_dropout._core.masks import MaskSite as MaskSite
    from pyro_dropout._core.moments import Moments as Moments
    from pyro_dropout._data.design import Stream as Stream
    from pyro_dropout._estimators.base import load as load
    from pyro_dropout._estimators.classifier import DropoutClassifier as DropoutClassifier
    from pyro_dropout._estimators.regressor import DropoutRegressor as DropoutRegressor
    from pyro_dropout._estimators.survival import DropoutSurvival as DropoutSurvival
    from pyro_dropout._estimators.treatment import treatment_effect as treatment_effect
    from pyro_dropout._estimators.var import DropoutVAR as DropoutVAR
    from pyro_dropout._evaluation.comparison import compare as compare
    from pyro_dropout._gaussian.summaries import select_from_summary as select_from_summary
    from pyro_dropout._layers.activations import activate as activate
    from pyro_dropout._layers.linear import MaskedLinear as MaskedLinear
    from pyro_dropout._models.glm import GLM as GLM
    from pyro_dropout._models.mlp import MLP as MLP
    from pyro_dropout._models.var import VAR as VAR
    from pyro_dropout._variational.elbo import FastELBO as FastELBO
    from pyro_dropout._variational.loop import fit as fit
    from pyro_dropout._variational.posterior import Posterior as Posterior
    from pyro_dropout._variational.sampling import sample_masks as sample_masks

# Names load on first use, so that the command can answer --help without importing torch.
_HOMES = {
    "DropoutClassifier": "_estimators.classifier",
    "DropoutRegressor": "_estimators.regressor",
    "DropoutSurvival": "_estimators.survival",
    "DropoutVAR": "_estimators.var",
    "FastELBO": "_variational.elbo",
    "GLM": "_models.glm",
    "MLP": "_models.mlp",
    "MaskSite": "_core.masks",
    "MaskedLinear": "_layers.linear",
    "Moments": "_core.moments",
    "Posterior": "_variational.posterior",
    "Stream": "_data.design",
    "VAR": "_models.var",
    "activate": "_layers.activations",
    "compare": "_evaluation.comparison",
    "fit": "_variational.loop",
    "load": "_estimators.base",
    "sample_masks": "_variational.sampling",
    "select_from_summary": "_gaussian.summaries",
    "treatment_effect": "_estimators.treatment",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
