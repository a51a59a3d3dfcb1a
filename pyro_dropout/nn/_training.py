"""The training of a `MaskedModule`: first prune, then finish.

The full bound drops so much that it predicts worse than the plain network. A lighter one chooses
the units, and a much lighter one fits their weights. Dropped units seldom return, since by
then their weights are near zero.
"""

import math
from collections.abc import Iterator, Mapping, Sized
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from pyro_dropout._core.checks import check_count
from pyro_dropout._core.notices import warn
from pyro_dropout._core.progress import advance, shown
from pyro_dropout._core.runtime import isolated
from pyro_dropout._variational.adam import BETAS, MAX_LOGIT, cosine
from pyro_dropout.nn._losses import made_up_loss
from pyro_dropout.nn._nests import Inputs, apply, as_inputs, map_tensors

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

#: The curvature is measured on at least this many batches, with a random loss for each.
CALIBRATION_STEPS = 48


def calibrate(masked: Any, loader: Any, reloadable: bool, progress: bool | None) -> None:
    """Take the steps of `MaskedModule.calibrate`."""
    length, budget = _length(loader), None
    steps = length * math.ceil(CALIBRATION_STEPS / length)
    with isolated(0), torch.inference_mode(False), shown("Calibrating", progress):
        for step, batch in _batches(loader, steps // length):
            inputs = _split(batch, masked, needs_y=False)[0]
            budget = budget or masked._plan(inputs, torch.ones_like(masked._keep()), reloadable)
            mask = budget.mask.detach().requires_grad_()
            output = apply(partial(masked._run, mask, "mean"), inputs)
            (slope,) = torch.autograd.grad(_checked(made_up_loss(output), step), mask)
            budget.step(slope, (step + 1) / steps, inputs, masked._predict)
            advance(f"step {step + 1:,} of {steps:,}")
    masked._settle(budget.mask)  # type: ignore[union-attr]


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
    logits = [logit for logit in masked.rates.parameters() if logit.requires_grad]
    own = [*masked.net.parameters(), *(loss.parameters() if isinstance(loss, nn.Module) else ())]
    own = [p for p in own if p.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": own},
        {"params": masked.law.parameters()},
        {"params": logits, "betas": LOGIT_BETAS},
    ]
    fused = all(p.is_floating_point() and p.device.type in ("cpu", "cuda") for p in own)
    adam = torch.optim.Adam(groups, betas=BETAS, fused=fused)
    steps, rows, budget = epochs * length, 0, None
    masked.train()
    with torch.inference_mode(False), shown("Fitting", progress):
        for step, batch in _batches(loader, epochs):
            inputs, y = _split(batch, masked)
            sizes = _step_sizes(step, steps, lr, masked._chooses, masked._say**0.5)
            for group, size in zip(adam.param_groups, sizes, strict=True):
                group["lr"] = size
            if masked.budget is not None:
                budget = budget or masked._plan(inputs, masked._keep())
                mask = budget.mask.detach().requires_grad_()
            run = partial(masked._run, mask, "weights") if budget else masked
            misfit = _checked(loss(apply(run, inputs), y), step)
            adam.zero_grad()
            (misfit + masked.penalty(progress=step / steps)).backward()
            for p in own:
                if p.grad is not None and p.grad.is_sparse:
                    p.grad = p.grad.to_dense()
            adam.step()
            torch.clear_autocast_cache()  # It holds the weights as they were.
            if budget:
                budget.step(mask.grad, (step + 1) / (CHOSEN * steps), inputs, masked._predict)
                masked._settle(budget.mask)
            with torch.no_grad():
                for logit in logits:
                    logit.clamp_(-MAX_LOGIT, MAX_LOGIT)
            rows += len(y) if isinstance(y, Tensor) and y.dim() else 0
            if step + 1 == length and rows and not 0.5 <= rows / masked.n_rows <= 2:
                warn(
                    f"n_rows is {masked.n_rows:,}, but the loader gave {rows:,} rows in an epoch. "
                    "It sets the weight of the penalty, and should be the size of the training set."
                )
            advance(f"step {step + 1:,} of {steps:,}, loss {misfit.item():.4g}")
    adam.zero_grad()
    return inputs, y


def _batches(loader: Any, epochs: int) -> Iterator[tuple[int, Any]]:
    length = len(loader)
    for epoch in range(epochs):
        taken = 0
        for taken, batch in enumerate(islice(loader, length), 1):
            yield epoch * length + taken - 1, batch
        if taken < length:
            raise ValueError(f"The loader's length is {length}, but it gave {taken} batches.")


def _length(loader: Any) -> int:
    if isinstance(loader, Mapping):
        raise TypeError("The loader is one batch. Give a list of batches, such as [batch].")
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


def _split(batch: Any, masked: Any, needs_y: bool = True) -> tuple[Inputs, Any]:
    batch = map_tensors(lambda tensor: tensor.to(masked.law.start.device), batch)
    if isinstance(batch, Mapping) and "labels" in batch:
        x, y = {key: batch[key] for key in batch if key != "labels"}, batch["labels"]
        shifted = getattr(masked.net, "prepare_decoder_input_ids_from_labels", None)
        if shifted and not {"decoder_input_ids", "decoder_inputs_embeds"} & x.keys():
            x["decoder_input_ids"] = shifted(y)  # Else BART would decode its own input.
        batch = x, y
    if isinstance(batch, (list, tuple)) and len(batch) > 1:
        return as_inputs(tuple(batch[:-1]), masked.net), batch[-1]
    if not needs_y:
        return as_inputs(tuple(batch) if isinstance(batch, list) else batch, masked.net), None
    size = f" of length {len(batch)}" if isinstance(batch, Sized) else ""
    raise ValueError(
        'Each batch must be (x, y), (*inputs, y), or a mapping with "labels"; got a '
        f"{type(batch).__name__}{size}. Give the DataLoader a collate_fn that returns one."
    )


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
    first, second = (weight * _warmth(progress) for weight in CHOOSING)
    return (first, second) if progress < CHOSEN else (FINISHING, FINISHING)


def push(keep_prob: Tensor) -> Tensor:
    """Return zero, with a gradient that moves each logit outwards at one rate until it is sharp.

    The gradient's norm is at most 1, so that clipping leaves the other parameters their steps.
    """
    doubt = (keep_prob * (1 - keep_prob) / _SHARP).log1p().sum() / len(keep_prob) ** 0.5
    return doubt - doubt.detach()


def _step_sizes(
    step: int, steps: int, lr: float, pushed: bool, pace: float
) -> tuple[float, float, float]:
    """Return those of the network's own parameters, of the log scales, and of the logits."""
    chosen = int(CHOSEN * steps)
    decay = cosine(max(step - chosen, 0), steps - chosen)
    warmth, size = _warmth((step + 1) / steps), min(max(TRAVEL / steps, SLOWEST), FASTEST)
    of_scales = pace * decay * warmth * min(size, FASTEST_SCALE)
    if pushed and step >= CHOSEN * steps:  # However short the run, the push must arrive.
        size = max(size, -math.log(_SHARP) / (steps - chosen))
    return decay * lr, of_scales, warmth * size


def _warmth(progress: float) -> float:
    return min(progress / WARM, 1.0)
