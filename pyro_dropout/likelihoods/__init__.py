"""Likelihoods over a Gaussian linear predictor: the Gaussian approximation of fast dropout."""

import importlib
import pkgutil

from pyro_dropout.likelihoods._base import Likelihood
from pyro_dropout.likelihoods._beta import Beta
from pyro_dropout.likelihoods._binomial import Binomial
from pyro_dropout.likelihoods._classes import Bernoulli, Categorical
from pyro_dropout.likelihoods._continuous import Normal, StudentT
from pyro_dropout.likelihoods._counts import NegativeBinomial, Poisson
from pyro_dropout.likelihoods._heteroscedastic import Heteroscedastic
from pyro_dropout.likelihoods._lognormal import LogNormal
from pyro_dropout.likelihoods._ordinal import Ordinal
from pyro_dropout.likelihoods._tweedie import Tweedie

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Heteroscedastic",
    "Likelihood",
    "LogNormal",
    "NegativeBinomial",
    "Normal",
    "Ordinal",
    "Poisson",
    "StudentT",
    "Tweedie",
]

# Defining a likelihood makes its key known, so a new file here needs no other edit.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
