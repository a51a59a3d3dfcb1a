"""How the penalty's weight and the step sizes change over a run: first prune, then finish.

The full bound drops so much that it predicts worse than the plain network. A lighter one chooses
the units, and with those fixed a much lighter one fits their weights.
"""

from pyro_dropout._inference.adam import cosine

#: The shares of a run at which the warm-up ends, and at which the units are chosen.
WARM, CHOSEN = 0.2, 0.6

#: The weight of the KL terms while the units are chosen, and after.
CHOOSING, FINISHING = 0.3, 0.02

#: The step size of log s and of the slabs.
SCALE_STEP = 0.01

#: The sum of a logit's step sizes over a run, so that a short run can still drop a unit.
TRAVEL = 100.0


def penalty_weight(progress: float) -> float:
    return CHOOSING * min(progress / WARM, 1.0) if progress < CHOSEN else FINISHING


SCALE_TRAVEL, CAP = 30, 0.2


def step_sizes(step: int, steps: int, lr: float) -> tuple[float, float, float]:
    """Return those of the network's parameters, of the scales, and of the keep probabilities."""
    chosen = round(CHOSEN * steps)
    scale = min(max(SCALE_TRAVEL / steps, SCALE_STEP), 0.2)
    if step < chosen:
        return lr, scale, min(max(TRAVEL / steps, SCALE_STEP), CAP)
    decay = cosine(step - chosen, steps - chosen)
    return decay * lr, decay * scale, 0.0
