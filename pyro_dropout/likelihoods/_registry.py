"""Likelihoods by name, and as plain values from which an estimator or a file makes them anew."""

import inspect
from typing import Any

from pyro_dropout._core.checks import check_choice
from pyro_dropout.likelihoods._base import CLASSES, Likelihood


def named() -> dict[str, type[Likelihood]]:
    """Return the classes that state a `key` of their own."""
    return {key: cls for key, cls in CLASSES.items() if "." not in key}


def suits_tables(cls: type[Likelihood], classifies: bool) -> bool:
    """Whether the classifier, or else the regressor, can fit it: one predictor to an output."""
    return (cls.outcome == "class") == classifies and cls.n_predictors is Likelihood.n_predictors


def resolve(likelihood: str | Likelihood, n_outputs: int) -> Likelihood:
    """Turn a model's `likelihood` argument into a module."""
    if isinstance(likelihood, Likelihood):
        return likelihood
    check_choice("likelihood", likelihood, named())
    return CLASSES[likelihood](n_outputs)


def fresh(likelihood: str | Likelihood, n_outputs: int, **changes: Any) -> Likelihood:
    """Return an unfitted likelihood of the same kind and settings, for one model."""
    if not isinstance(likelihood, Likelihood):
        return resolve(likelihood, n_outputs)
    if not all(parameter.requires_grad for parameter in likelihood.parameters()):
        raise ValueError(
            "An estimator makes its likelihoods afresh, so it cannot hold a frozen parameter. "
            "Make that value an argument of the likelihood, or use GLM and fit."
        )
    return _make(type(likelihood), _settings(likelihood) | changes, n_outputs)


def describe(likelihood: Likelihood) -> str | dict[str, Any]:
    """Return the key, with the arguments that differ from their defaults if there are any."""
    settings = _settings(likelihood)
    return {"key": likelihood.key, "settings": settings} if settings else likelihood.key


def rebuild(description: str | dict[str, Any], n_outputs: int) -> Likelihood:
    """Undo `describe`. Nothing is imported, so a user's class must be defined already."""
    key, settings = (description, {}) if isinstance(description, str) else description.values()
    if key not in CLASSES:
        raise ImportError(f"The likelihood {key!r} is unknown: import its class, and load again.")
    return _make(CLASSES[key], settings, n_outputs)


def _make(cls: type[Likelihood], settings: Any, n_outputs: int) -> Likelihood:
    takes_size = n_outputs > 1 or "n_outputs" in _arguments(cls)
    return cls(**({**settings, "n_outputs": n_outputs} if takes_size else settings))


def _arguments(cls: type[Likelihood]) -> dict[str, Any]:
    """Return the constructor's defaults, and the base's too where keywords are passed on."""
    given = inspect.signature(cls).parameters.values()
    own = {p.name: p.default for p in given if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    passes_on = any(p.kind is p.VAR_KEYWORD for p in given)
    return {**_arguments(cls.__mro__[1]), **own} if passes_on else own


def _settings(likelihood: Likelihood) -> dict[str, Any]:
    settings = {}
    for name, default in _arguments(type(likelihood)).items():
        if not hasattr(likelihood, name):
            raise ValueError(
                f"{type(likelihood).__name__} must keep its argument {name!r} as self.{name}, "
                "so that an estimator can make it afresh."
            )
        value = getattr(likelihood, name)
        if name not in ("n_outputs", "name", "n_rows") and repr(value) != repr(default):
            settings[name] = value
    return settings
