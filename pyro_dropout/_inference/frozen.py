"""The values of a model's and a guide's parameters at one moment."""

from typing import Any

import pyro
from torch import Tensor

from pyro_dropout._core.params import ParamModule, parts_of
from pyro_dropout._inference.user_code import is_ours


def current_values(model: Any, guide: Any) -> dict[str, Tensor]:
    """Return a copy of every ``pyro.param`` that the pair may use, without running it.

    Which of the store's entries a user's code reads is unknown until it runs, so all are taken.
    """
    values = {}
    if not (is_ours(model) and is_ours(guide)):
        values = dict(pyro.get_param_store().items())
    for part in (*parts_of(model), *parts_of(guide)):
        if isinstance(part, ParamModule):
            own = part.named_parameters(recurse=False)
            values |= {part.site_name(attribute): value for attribute, value in own}
    return {name: value.detach().clone() for name, value in values.items()}
