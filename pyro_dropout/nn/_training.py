"""The training of a `MaskedModule`: first prune, then finish.

The full bound drops so much that it predicts worse than the plain network. A lighter one chooses
the units, and a much lighter one fits their weights. Dropped units seldom return, since by
then their weights are near zero.
"""

import math
from collections.abc import Sized
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from pyro_dropout._core.checks import check_count
from pyro_dropout._core.notices import warn
from pyro_dropout._variational.adam import BETAS, MAX_LOGIT, cosine
from pyro_dropout.nn._nests import Inputs, map_tensors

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


def train(
    masked: Any, loader: Any, loss: Any, epochs: int, lr: float, progress: bool | None
) -> tuple[Inputs, Any]:
    """Take the steps of `MaskedModule.fit`, and return the last batch."""
    check_count("epochs", epochs)
    if not (isinstance(lr, (int, float)) and 0 < lr < math.inf):
        raise ValueError(f"lr must be a number above 0; got {lr!r}.")
    if getattr(loss, "reduction", "mean") != "mean":
        raise ValueError(f"loss must be the mean over the batch; got reduction={loss.reduction!r}.")
    length = _length(loader)
    logits = list(masked.rates.parameters())
    own = [*masked.net.parameters(), *(loss.parameters() if isinstance(loss, nn.Module) else ())]
    groups: list[dict[str, Any]] = [
        {"params": own},
        {"params": masked.law.parameters()},
        {"params": logits, "betas": LOGIT_BETAS},
    ]
    device, steps = logits[0].device, epochs * length
    adam = torch.optim.Adam(groups, betas=BETAS, fused=device.type in ("cpu", "cuda"))
    masked.train()
    disable = None if progress is None else not progress
    with tqdm(total=steps, desc="Fitting", unit=" steps", disable=disable, leave=False) as bar:
        for epoch in range(epochs):
            rows = taken = 0
            for step, batch in enumerate(islice(loader, length), epoch * length):
                inputs, y = _split(batch, device)
                sizes = _step_sizes(step, steps, lr, masked._chooses)
                for group, size in zip(adam.param_groups, sizes, strict=True):
                    group["lr"] = size
                misfit = _checked(loss(masked(*inputs), y), step)
                adam.zero_grad()
                (misfit + masked.penalty(progress=step / steps)).backward()
                adam.step()
                with torch.no_grad():
                    for logit in logits:
                        logit.clamp_(-MAX_LOGIT, MAX_LOGIT)
                rows, taken = rows + (len(y) if isinstance(y, Tensor) and y.dim() else 0), taken + 1
                bar.set_postfix_str(f"loss {misfit.item():.4g}", refresh=False)
                bar.update()
            if taken < length:
                raise ValueError(f"The loader's length is {length}, but it gave {taken} batches.")
            if epoch == 0 and rows and not 0.5 <= rows / masked.n_rows <= 2:
                warn(
                    f"n_rows is {masked.n_rows:,}, but the loader gave {rows:,} rows in an epoch. "
                    "It sets the weight of the penalty, and should be the size of the training set."
                )
    adam.zero_grad()
    return inputs, y


def _length(loader: Any) -> int:
    try:
        length = len(loader)
    except TypeError:
        raise TypeError(
            "The loader needs a length, by which the warm-up is planned. For a stream, write a "
            "loop with penalty(progress=)."
        ) from None
    if not length:
        raise ValueError("The loader has no batches.")
    return length


def _split(batch: Any, device: torch.device) -> tuple[Inputs, Any]:
    if not isinstance(batch, (list, tuple)) or len(batch) < 2:
        size = f" of length {len(batch)}" if isinstance(batch, Sized) else ""
        raise ValueError(
            f"Each batch must be (x, y), or (*inputs, y); got a {type(batch).__name__}{size}. "
            "x and y may be dicts. Give the DataLoader a collate_fn that returns the two."
        )
    *inputs, y = map_tensors(lambda tensor: tensor.to(device), batch)
    return tuple(inputs), y


def _checked(misfit: Any, step: int) -> Tensor:
    if not isinstance(misfit, Tensor) or misfit.dim() or not misfit.requires_grad:
        raise ValueError("loss must return one differentiable number, the mean over the batch.")
    if not misfit.isfinite():
        raise FloatingPointError(
            f"The loss is {misfit.item()} at step {step}. Look for NaN or huge values in the data, "
            "or lower lr."
        )
    return misfit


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


def _step_sizes(step: int, steps: int, lr: float, pushed: bool) -> tuple[float, float, float]:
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
