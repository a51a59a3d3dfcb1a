"""Reading the present values off a model and a guide: parameters and keep probabilities."""

from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor

from pyro_dropout._core.masks import JointMask, bernoulli_probs, is_drawn
from pyro_dropout._core.params import ParamModule, parts_of
from pyro_dropout._core.protocols import Call, HasRates
from pyro_dropout._core.runtime import isolated
from pyro_dropout._variational.user_code import is_ours
from pyro_dropout.likelihoods import Likelihood

#: Runs of a guide whose keep probabilities may depend on its other draws.
KEEP_DRAWS = 500


def current_values(model: Any, guide: Any) -> dict[str, Tensor]:
    """Return a copy of every ``pyro.param`` that the pair may use, without running it.

    Which of the store's entries a user's code reads is unknown until it runs, so all are taken.
    """
    values = {}
    if not (is_ours(model) and is_ours(guide)):
        values = dict(pyro.get_param_store().items())
    for part in (*parts_of(model), *parts_of(guide)):
        if isinstance(part, ParamModule):
            own = part.named_parameters(recurse=isinstance(part, Likelihood))
            values |= {part.site_name(attribute): value for attribute, value in own}
    return {name: value.detach().clone() for name, value in values.items()}


def has_rates(guide: Any) -> bool:
    return any(isinstance(part, HasRates) for part in parts_of(guide))


@torch.no_grad()
def drawn_keep_prob(guide: Any, call: Call) -> dict[str, Tensor]:
    """Read q(z = 1) off a guide's Bernoulli sites; if it draws several sites, on average."""

    def once() -> dict[str, Tensor]:
        trace: Any = poutine.trace(guide).get_trace(*call[0], **call[1])
        found = {
            name: fn.mean if isinstance(fn := site["fn"], JointMask) else bernoulli_probs(fn)
            for name, site in trace.iter_stochastic_nodes()
            if not site["infer"].get("is_auxiliary")
        }
        counts.append(sum(map(is_drawn, trace.nodes.values())))
        return {name: keep.clone() for name, keep in found.items() if keep is not None}

    counts: list[int] = []
    with isolated(0):
        runs = [once()]
        while runs[0] and counts[0] > 1 and len(runs) < KEEP_DRAWS:
            runs.append(once())
    stacks = {name: torch.stack([run[name] for run in runs]) for name in runs[0]}
    return {name: keep[0] + (keep - keep[0]).mean(0) for name, keep in stacks.items()}
