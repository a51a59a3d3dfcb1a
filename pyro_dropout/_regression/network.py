"""Which networks to fit, and which of them to average.

The start decides the result. A network that starts with its inputs half dropped sheds useless
ones, but can lose weak or collinear ones too. One that starts with them all kept never lets go of
any, and memorises noise if there is much of it. So both are fitted, and their bounds say how to
go on. Bounds are compared by their *gain* over a model with no inputs, which has no units.
"""

from typing import Any

import torch
from sklearn.exceptions import ConvergenceWarning

from pyro_dropout._core.notices import warn
from pyro_dropout._encoding.task import Task
from pyro_dropout._regression.member import Guided
from pyro_dropout._regression.network_start import Architecture, Fitted, Starts

#: The inputs' keep probabilities at the start.
CAUTIOUS, EAGER, LEFT_OUT = 0.5, 0.95, 1e-4

#: A set of inputs stays in play if it reaches this share of the other set's gain.
RIVAL_SHARE = 0.85

#: A network joins the average if it reaches this share of the best gain.
MEMBER_SHARE = 2 / 3

#: A member's weight falls by a factor of e for so many nats of bound per row. Weights by the bound
#: itself would leave one member, and the optima of networks differ too much to rely on one.
TEMPERATURE = 0.2

#: A predictor with less spread than this, in standardised units, says much the same of every row.
FLAT = 0.15

#: The nats by which such a network must beat an empty one. A few come free, as its rates can rest
#: at their priors.
EMPTY_MARGIN = 3.0


def fit_networks(task: Task, guide: Any, shape: Architecture, noise: str) -> list[Guided]:
    """Return networks to be averaged. The first one says which inputs and units matter."""
    if not task.fit_intercept:
        raise ValueError("A network always has intercepts: leave fit_intercept=True.")
    if shape.prune and guide in ("uor", "fixed"):
        raise ValueError(
            f"prune=True needs a keep probability for each unit, and guide={guide!r} has none. "
            'Use guide="ensemble" or "for".'
        )
    starts = Starts(task, guide, shape)
    likelihoods = _likelihoods(task, noise)
    if guide == "ensemble" and task.occam:
        fits = _search(starts, likelihoods)
    else:
        fits = _by_gain([starts.fit(name, CAUTIOUS) for name in likelihoods])[:1]
    if not fits:
        raise FloatingPointError(
            "The network diverged from every start. Look for extreme values in the inputs or the "
            "target and transform them, or try fewer layers, activation='tanh' or a larger "
            "batch_size."
        )
    fits = fits[: 1 if shape.prune else None]
    collapsed = fits[0].spread(task.x) < FLAT
    if collapsed and starts.selects and starts.recipe.is_long_enough:
        # With no signal nothing holds the keep probabilities down, and they can end near 1.
        empty = starts.fit_empty()
        collapsed = empty is not None and fits[0].gain < empty.gain + EMPTY_MARGIN
        fits = _by_gain([empty]) if collapsed else fits
    elif fits[0].gain > 0:
        collapsed = False
    _warn_of_trouble(fits[0], collapsed, starts)
    gains = torch.tensor([fit.gain for fit in fits], dtype=torch.float64)
    weights = (gains / (TEMPERATURE * float(task.weight.sum()))).softmax(0).tolist()
    return [Guided(fit.posterior, w) for fit, w in zip(fits, weights, strict=True)]


def _likelihoods(task: Task, noise: str) -> list[Any]:
    varying = task.likelihood.varying()
    if noise == "input":
        if varying is None:
            raise ValueError("In a network, noise='input' needs likelihood='normal'.")
        return [varying]
    # Without the Occam factor the bound would always favour the larger model.
    tries_both = noise == "auto" and varying and task.occam
    return [task.likelihood, varying] if tries_both else [task.likelihood]


def _search(starts: Starts, likelihoods: list[Any]) -> list[Fitted]:
    """Fit a selecting and a full network, then start afresh on the inputs that did well."""
    scout, full = (starts.fit(likelihoods[0], keep) for keep in (CAUTIOUS, EAGER))
    selecting = [scout] if scout and _rivals(scout, full) else []
    keeping = [full] if full and _rivals(full, scout) else []

    def add(likelihood: Any, on_all: bool) -> None:
        if on_all or scout is None:
            keeping.extend(_by_gain([starts.fit(likelihood, EAGER)]))
        else:
            keep = torch.where(scout.input_keep_prob() > 0.5, EAGER, LEFT_OUT)
            selecting.extend(_by_gain([starts.fit(likelihood, keep)]))

    if not (selecting or keeping):
        return []
    add(likelihoods[-1], on_all=not selecting)
    if len(likelihoods) > 1:
        add(_by_gain(selecting + keeping)[0].model.likelihood, on_all=bool(keeping))
    # A full network's keep probabilities say little, so it leads only where selection failed.
    fits = _by_gain(selecting) + _by_gain(keeping)
    least = MEMBER_SHARE * max(fit.gain for fit in fits)
    return [fit for fit in fits if fit.gain >= least > 0] or fits[:1]


def _rivals(fit: Fitted, other: Fitted | None) -> bool:
    return other is None or fit.gain >= min(other.gain, RIVAL_SHARE * other.gain)


def _by_gain(fits: Any) -> list[Fitted]:
    return sorted((fit for fit in fits if fit is not None), key=lambda fit: -fit.gain)


def _warn_of_trouble(best: Fitted, collapsed: bool, starts: Starts) -> None:
    if not starts.recipe.is_long_enough:
        return starts.recipe.warn_if_short()
    if collapsed:
        message = (
            "The network collapsed: no unit earned its keep, so it predicts about the "
            "same for every row. The inputs may hold no signal, or too little for so few rows. "
            "Try a linear model (hidden_layer_sizes=()), fewer layers or inputs, or a larger "
            "max_steps" + (", or turn prune off." if starts.prune else ".")
        )
    elif best.gain <= 0 and starts.selects:
        message = (
            "By its bound the network is no better than a constant, so its predictions and "
            "keep_prob_ may be fitted to noise. With so few rows, try a linear model "
            "(hidden_layer_sizes=()) or fewer inputs."
        )
    else:
        return None
    return warn(message, ConvergenceWarning)
