"""Describe everything that a program can rely on: names, arguments, defaults and flags.

``python -m tests.released.surface > tests/released/<commit>.json`` pins a release.
"""

import inspect
import json
from importlib import import_module

import numpy as np
import torch

import pyro_dropout
from pyro_dropout._cli import main
from pyro_dropout.guides import FORGuide

MODULES = ["", ".guides", ".likelihoods", ".plots", ".datasets"]


def arguments(function):
    """Return each argument's name, kind and default, in order."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("pyro_dropout")


def members(cls):
    """Return the arguments of the public methods that the library defines, and its properties."""
    names = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    found = {name: getattr(cls, name) for name in names if not name.startswith(("_", "set_"))}
    return {name: arguments(v) if inspect.isfunction(v) else [] for name, v in found.items()}


def results():
    """Return the objects that only a fit gives."""
    x = np.random.default_rng(0).normal(size=(60, 2))
    y, model = x[:, 0] + x[::-1, 1], pyro_dropout.GLM(2, "normal")
    var = pyro_dropout.DropoutVAR(lags=1).fit(x)
    return {
        "fitted classifier": pyro_dropout.DropoutClassifier(guide="for").fit(x, y > 0),
        "fitted regressor": pyro_dropout.DropoutRegressor(guide="for").fit(x, y),
        "fitted var": var,
        "forecast": var.forecast(2, num_samples=4),
        "irf": var.irf(2, num_samples=4),
        "fevd": var.fevd(2, num_samples=4),
        "posterior": pyro_dropout.fit(model, FORGuide(model), x, y),
        "moments": pyro_dropout.MaskedLinear("z", 2, 1)(torch.zeros(1, 2)),
        "mask site": model.mask_sites()[0],
    }


def flags(command):
    """Return each option's spellings and default. Arguments are positional."""
    return [
        [
            " ".join(p.opts) + "..." * p.multiple,
            "POSITIONAL_ONLY" if p.param_type_name == "argument" else "KEYWORD_ONLY",
            None if p.required else repr(p.default if type(p.default) in (int, float) else None),
        ]
        for p in command.params
    ]


def surface():
    found = {f"command {name}": flags(command) for name, command in main.commands.items()}
    found["command"] = flags(main)
    for suffix in MODULES:
        module = import_module(f"pyro_dropout{suffix}")
        for name in module.__all__:
            value, path = getattr(module, name), f"pyro_dropout{suffix}.{name}"
            found[path] = arguments(value)
            if inspect.isclass(value):
                found |= {f"{path}.{member}": args for member, args in members(value).items()}
    for label, result in results().items():
        attributes = {name: [] for name in vars(result) if not name.startswith("_")}
        both = attributes | members(type(result))
        found |= {f"{label}: {member}": args for member, args in both.items()}
    return dict(sorted(found.items()))


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(args)}" for name, args in surface().items())
    print("{\n" + ",\n".join(lines) + "\n}")
