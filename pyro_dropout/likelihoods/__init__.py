"""Likelihoods over a Gaussian linear predictor: the Gaussian approximation of fast dropout."""

from pyro_dropout._core.checks import check_choice
from pyro_dropout.likelihoods._base import Likelihood
from pyro_dropout.likelihoods._classes import Bernoulli, Categorical
from pyro_dropout.likelihoods._continuous import Normal, StudentT
from pyro_dropout.likelihoods._counts import NegativeBinomial, Poisson
from pyro_dropout.likelihoods._heteroscedastic import Heteroscedastic

__all__ = [
    "Bernoulli",
    "Categorical",
    "Heteroscedastic",
    "Likelihood",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "StudentT",
]

_BY_NAME: dict[str, type[Likelihood]] = {
    "bernoulli": Bernoulli,
    "categorical": Categorical,
    "normal": Normal,
    "student_t": StudentT,
    "heteroscedastic": Heteroscedastic,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
}


def _resolve(likelihood: str | Likelihood, n_outputs: int) -> Likelihood:
    """Turn a model's `likelihood` argument into a module."""
    if isinstance(likelihood, Likelihood):
        return likelihood
    check_choice("likelihood", likelihood, _BY_NAME)
    return _BY_NAME[likelihood](n_outputs)
