"""Describe the library's names, with their arguments, and the command's flags.

``python -m tests.released.surface > tests/released/<commit>.json`` pins those that the manual
shows. It goes by words, so then strike out members that only share a name with something shown
there, and those that a public base class pins already.
"""

import inspect
import json
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

import pyro_dropout
from pyro_dropout._cli import main
from pyro_dropout.guides import FORGuide

MODULES = ["", ".guides", ".likelihoods", ".nn", ".plots", ".datasets"]


def arguments(function):
    """Return each argument's name, its kind and whether it is required, in order."""
    return [
        [p.name, p.kind.name, p.default is p.empty and not p.kind.name.startswith("VAR")]
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]


def members(cls):
    """Return the arguments of the public methods that the library defines, and its properties."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("pyro_dropout")]
    names = {name for base in ours for name in vars(base) if not name.startswith(("_", "set_"))}
    found = {name: getattr(cls, name) for name in names}
    return {name: arguments(v) if inspect.isfunction(v) else [] for name, v in found.items()}


def results():
    """Return the objects that only a fit gives."""
    x = np.random.default_rng(0).normal(size=(60, 2))
    y, model = x[:, 0] + x[::-1, 1], pyro_dropout.GLM(2, "normal")
    var = pyro_dropout.DropoutVAR(lags=1).fit(x)
    return [
        pyro_dropout.DropoutClassifier(guide="for").fit(x, y > 0),
        pyro_dropout.DropoutRegressor(guide="for").fit(x, y),
        var,
        var.forecast(2, num_samples=4),
        var.irf(2, num_samples=4),
        var.fevd(2, num_samples=4),
        pyro_dropout.fit(model, FORGuide(model), x, y),
        pyro_dropout.MaskedLinear("z", 2, 1)(torch.zeros(1, 2)),
        model.mask_sites()[0],
    ]


def flags(command):
    """Describe a command's arguments and options as a function's."""
    kinds = {"argument": "POSITIONAL_ONLY", "option": "KEYWORD_ONLY"}
    return [[p.opts[0], kinds[p.param_type_name], p.required] for p in command.params]


def surface():
    found = {f"pyro-dropout {name}": flags(command) for name, command in main.commands.items()}
    for suffix in MODULES:
        module = import_module(f"pyro_dropout{suffix}")
        for name in module.__all__:
            value, path = getattr(module, name), f"{suffix}.{name}"[1:]
            found[path] = arguments(value)
            if inspect.isclass(value):
                found |= {f"{path}.{member}": args for member, args in members(value).items()}
    for result in results():
        both = {name: [] for name in vars(result) if name[0] != "_"} | members(type(result))
        found |= {f"{type(result).__name__}.{member}": args for member, args in both.items()}
    return dict(sorted(found.items()))


def shown():
    """Return the names that the manual has as code, alone or after a dot, and its flags."""
    root = Path(pyro_dropout.__file__).parent.parent
    pages = [root / "README.md", *(root / "docs").glob("*.md")]
    text = "\n".join(page.read_text("utf-8") for page in pages if page.stem != "architecture")
    words = set(re.findall(r"(?:[`.]|def |pyro-dropout )(\w+)", text))
    words |= set(re.findall(r"--[\w-]+", text))
    return {
        name: [arg for arg in args if arg[0] in words or not arg[0].startswith("--")]
        for name, args in surface().items()
        if re.split(r"[. ]", name)[-1] in words
    }


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(args)}" for name, args in shown().items())
    print("{\n" + ",\n".join(lines) + "\n}")
