"""How the penalty's weight and the step sizes change over a run: first prune, then finish.

The full bound drops so much that it predicts worse than the plain network. A lighter one chooses
the units, and a much lighter one fits their weights. Dropped units seldom return, since by
then their weights are near zero.
"""

import math

from torch import Tensor

from pyro_dropout._variational.adam import cosine

#: The shares of a run at which the warm-up ends, and at which the units are chosen.
WARM, CHOSEN = 0.2, 0.6

#: The weights of the weights' and of the masks' KL terms while the units are chosen, and after.
CHOOSING, FINISHING = (0.1, 0.7), 0.005

#: A lighter penalty sharpens the masks' optimum, but near 0 and 1 their gradients are mostly noise,
#: and batch normalisation hides what a dropped channel costs. Left at 0.98, a hundred units spoil
#: most draws. So once they are chosen, each is pushed outwards until its variance is about this.
_SHARP = 1e-5

#: The step size of the logits and log scales is this over the number of steps, within limits.
#: Any faster, and a short run drops units whose weights have had no time to learn.
TRAVEL, SLOWEST, FASTEST = 160.0, 0.01, 0.05

#: A scale that outruns the weights lets noise, through a nonlinearity, do their work.
FASTEST_SCALE = 0.02

#: A falling logit's gradient vanishes exponentially. With a longer memory Adam would stall.
LOGIT_BETAS = (0.9, 0.9)


def penalty_weights(progress: float) -> tuple[float, float]:
    """Return those of the weights' KL terms and of the masks'."""
    if progress >= CHOSEN:
        return FINISHING, FINISHING
    return CHOOSING[0] * _warmth(progress), CHOOSING[1] * _warmth(progress)


def push(keep_prob: Tensor) -> Tensor:
    """Return zero, with a gradient that moves each logit outwards at one rate until it is sharp.

    The gradient's norm is at most 1, so that clipping leaves the other parameters their steps.
    """
    doubt = (keep_prob * (1 - keep_prob) / _SHARP).log1p().sum() / len(keep_prob) ** 0.5
    return doubt - doubt.detach()


def step_sizes(step: int, steps: int, lr: float, pushed: bool) -> tuple[float, float, float]:
    """Return those of the network's own parameters, of the log scales, and of the logits."""
    chosen = int(CHOSEN * steps)
    decay = cosine(max(step - chosen, 0), steps - chosen)
    warmth, size = _warmth((step + 1) / steps), min(max(TRAVEL / steps, SLOWEST), FASTEST)
    of_scales = decay * warmth * min(size, FASTEST_SCALE)
    if pushed and step >= CHOSEN * steps:  # However short the run, the push must arrive.
        size = max(size, -math.log(_SHARP) / (steps - chosen))
    return decay * lr, of_scales, warmth * size


def _warmth(progress: float) -> float:
    return min(progress / WARM, 1.0)
