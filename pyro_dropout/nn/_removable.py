"""What a budget may drop. Each proposal is cut out on trial, and must equal its masked form."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import nn

from pyro_dropout._core.runtime import isolated
from pyro_dropout.nn._blocks import residual, skipping, without_blocks
from pyro_dropout.nn._copying import twin
from pyro_dropout.nn._cutting import Cut, checker, hollowed, sound, staying, without
from pyro_dropout.nn._groups import Family
from pyro_dropout.nn._nests import Inputs
from pyro_dropout.nn._probes import agree, outputs_of, probes_like
from pyro_dropout.nn._reloading import states_blocks


def narrowable(net: nn.Module, inputs: Inputs, families: Sequence[Family]) -> list[Family]:
    """Return those that can lose some of their units."""
    with isolated(0):  # A regular cut might suit units that can only go in pairs.
        trials = [[(g, torch.randperm(g.n) >= g.n // 2) for g in family] for family in families]

    def holds(cuts: list[Cut]) -> bool:
        return checker(_masked(net, cuts), [inputs])(partial(without, net, cuts))

    return [[group for group, _ in cut] for cut in sound(trials, holds, [])]


def are_branches(net: nn.Module, inputs: Inputs, families: Sequence[Family]) -> list[bool]:
    """Return whether each can lose all its units, while every output still follows the input."""

    def holds(cuts: list[Cut]) -> bool:
        hollow = partial(hollowed, net, [group for cut in cuts for group, _ in cut])
        if not checker(_masked(net, cuts), [inputs])(hollow):
            return False
        small = hollow()
        probed = [outputs_of(small, [probe]) for probe in probes_like(small, inputs)]
        return all(
            any(not agree([first], [other]) for other in others)
            for first, *others in zip(*probed, strict=True)
            if first.is_floating_point() and first.dim()
        )

    trials = [[(group, torch.zeros(group.n).bool()) for group in family] for family in families]
    taken = set(map(id, sound(trials, holds, [])))
    return [id(trial) in taken for trial in trials]


def skippable(
    net: nn.Module, inputs: Inputs, reloadable: bool, members: dict[str, slice]
) -> list[str]:
    """Return the blocks among `members`. None lies within another, and a mere stack is none."""
    found = [a for a in residual(net, members, inputs) if _can_skip(net, inputs, reloadable, [a])]

    def masks(*names: str) -> set[int]:
        return {place for name in names for place in range(members[name].start, members[name].stop)}

    found = [a for a in found if masks(a) > masks(*(b for b in found if b.startswith(f"{a}.")))]
    return [a for a in found if not any(a.startswith(f"{b}.") for b in found)]


def in_turn(net: nn.Module, inputs: Inputs, reloadable: bool, blocks: Sequence[str]) -> list[str]:
    """Return those that can go together, taken in this order. Each list keeps a member."""
    taken: list[str] = []
    for name in blocks:
        with suppress(Exception):  # Some configs will not say which part decodes.
            has_room = _fits_cache(without_blocks(net, trial := [*taken, name]))
            if has_room and _can_skip(net, inputs, reloadable, trial):
                taken = trial
    return taken


def _can_skip(net: nn.Module, inputs: Inputs, reloadable: bool, blocks: list[str]) -> bool:
    lists = [name.rpartition(".")[0] for name in blocks]
    if any(lists.count(name) >= len(list(net.get_submodule(name).children())) for name in lists):
        return False
    with suppress(Exception):  # Whatever the user's code raises.
        small = without_blocks(net, blocks)
        with skipping(net, blocks):
            is_intact = checker(net, [inputs])
        return is_intact(lambda: small) and (not reloadable or states_blocks(small))
    return False


def _fits_cache(net: Any) -> bool:
    """``generate`` sizes its cache by the config, and for T5 by the encoder's depth."""
    for model in net.modules():
        if getattr(model, "can_generate", bool)():
            config = model.config.get_text_config(decoder=True)
            last = max(vars(part).get("layer_idx") or 0 for part in model.get_decoder().modules())
            if last >= getattr(config, "num_hidden_layers", last + 1):
                return False
    return True


def _masked(net: nn.Module, cuts: list[Cut]) -> nn.Module:
    masked = twin(net)
    entries = staying((group.readers, kept) for cut in cuts for group, kept in cut)
    for (name, dim), stays in entries.items():
        weight = masked.get_parameter(name)
        weight.data = weight.data.index_fill(dim, (~stays).nonzero()[:, 0].to(weight.device), 0)
    return masked
