"""Changes to the likelihood that leave effects in their units: dispersion, and shared noise."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import special

from pyro_dropout._data.design import as_tensor
from pyro_dropout._encoding.task import Task
from pyro_dropout._gaussian.expansion import array
from pyro_dropout._gaussian.left_out import divided
from pyro_dropout._gaussian.sampled import Sampled
from pyro_dropout._regression.linear import Found, expanded
from pyro_dropout._regression.member import Guided, Solved
from pyro_dropout._regression.noise import Form
from pyro_dropout._regression.structure.signs import FEWEST_ROWS, LEVEL

#: No combination of the targets is taken to have less than this share of their noise's variance.
_LEAST_VARIANCE = 1e-3


def is_overdispersed(task: Task, lead: Guided) -> bool:
    """Whether counts, each left out, vary more than a Poisson's do (Dean & Lawless 1989)."""
    linear = expanded(lead, task)[0]
    y, weight = array(task.y).reshape(linear.fitted.shape), array(task.weight)
    mean = np.exp(divided(linear.outcome, linear.point, 0 * y).mean.clip(max=40))
    excess = weight @ ((y - mean) ** 2 - y) / (2 * weight @ mean**2 + 1e-300) ** 0.5
    return bool(excess.max() > -special.ndtri(LEVEL / 2 / len(excess)))


def shared_noise(given: Task, task: Task, lead: Guided, before: Any) -> np.ndarray | None:
    """If the targets' noise is correlated, return what makes it so from independent noise.

    The fit is to a `task` that may have more terms than the `given` one, and be turned `before`.
    """
    weight, k = array(task.weight), task.likelihood.n_outputs
    if weight.sum() < max(FEWEST_ROWS, 2 * k):
        return None
    errors = array(task.y) - expanded(lead, task)[0].point.mean
    errors = errors if before is None else errors @ before
    covariance = errors.T * weight @ errors / weight.sum()
    size = covariance.diagonal().clip(min=1e-16) ** 0.5
    values, vectors = np.linalg.eigh(covariance / size / size[:, None])
    values = values.clip(min=_LEAST_VARIANCE)
    if special.chdtrc(k * (k - 1) / 2, -(weight.sum() - k) * np.log(values).sum()) > LEVEL:
        return None
    back = vectors * values**0.5 @ vectors.T * size
    turned = array(given.y) @ np.linalg.inv(back)
    return back * np.maximum(np.average(turned**2, 0, weight) ** 0.5, 1)[:, None]


def turned(task: Task, back: np.ndarray) -> Task:
    """Return the regression of the targets whose noise is independent."""
    turn = task.y.new_tensor(np.linalg.inv(back))
    offset = None if task.offset is None else task.offset @ turn
    effects = None if task.effects is None else task.effects @ array(turn)
    return replace(task, y=task.y @ turn, offset=offset, effects=effects)


def turned_back(found: Found, form: Form | None, back: np.ndarray) -> tuple[Found, Form]:
    """Return a fit of `turned` targets, and its noise's form, for the targets themselves.

    Draws keep their joint law. Where only variances are held, so are only those of the targets.
    """
    squares, own = back**2, found.selection.sampled
    assert own is not None
    linear = {name: getattr(own, name) @ back for name in ("effect", "mean", "weights", "bias")}
    scale = (own.effect_scale**2 @ squares) ** 0.5
    sampled = replace(own, **linear, effect_scale=scale, noise=own.noise**0)
    selection = replace(found.selection, effect=sampled.effect, effect_scale=scale, sampled=sampled)

    def member(old: Any) -> Solved:
        weights, noise = old.weights, array(old.noise[0])
        if isinstance(weights, Sampled):
            weights = sampled
        else:
            changes = {"var": weights.var @ squares, "rest": weights.rest @ squares}
            weights = replace(weights, mean=weights.mean @ back, noise=noise**0, **changes)
        with torch.no_grad():
            old.likelihood.log_scale.copy_(as_tensor(np.log(noise**2 @ squares) / 2))
        return replace(old, weights=weights)

    mixing = array(found.members[1].noise[0])[:, None] * back
    mixing /= np.linalg.norm(mixing, axis=0)
    shares, means, spread = form or Form(np.ones(1), 0 * back[:1], np.eye(len(back))[None])
    random = found.random
    if random is not None:
        covariance, doubt = (
            [np.tensordot(squares, part, (0, 0)) for part in parts]
            for parts in (random.covariance, random.doubt)
        )
        lean = (
            None
            if random.lean is None
            else np.tensordot(squares / squares.sum(0), random.lean, (0, 0))
        )
        random = replace(
            random, covariance=covariance, mean=random.mean @ back, doubt=doubt, lean=lean
        )
    members = [found.members[0], *map(member, found.members[1:])]
    shift = None if found.shift is None else found.shift @ back
    found = found._replace(members=members, selection=selection, shift=shift, random=random)
    return found, Form(shares, means @ mixing, mixing.T @ spread @ mixing)
