"""Joint draws of weights and outcomes from an average of fits, in the model's units."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_dropout._core.masks import sample_global
from pyro_dropout._core.moments import Moments
from pyro_dropout._core.runtime import isolated
from pyro_dropout._data.design import Design
from pyro_dropout._gaussian.sampled import Sampled
from pyro_dropout._regression.added import Added, Offset
from pyro_dropout._regression.member import Guided, Member, Solved, observed
from pyro_dropout._regression.mixture import Mixture
from pyro_dropout._variational.posterior import draw

_CELLS_PER_PASS = 1_000_000


def draw_mixture(
    mixture: Mixture,
    rows: tuple[Design, Tensor, Offset],
    num_samples: int,
    rng: np.random.Generator,
    *,
    prior: bool = False,
    n_fitted: float | None = None,
    salt: int = 0,
) -> dict[str, np.ndarray]:
    """Draw from each member in proportion to its weight, given ``rows = (x, y, offset)``.

    Given `n_fitted`, the weight of the training rows, a linear member's intercept is drawn too.
    Another `salt` gives the engine's members the same weights, and other outcomes.

    Returns
    -------
    dict of arrays, with the draws on the first axis
        "y" ``(draws, n_rows, k)``; unless `prior`, "log_likelihood" ``(draws, n_rows)``; and for
        linear members, the masked "weights" ``(draws, p, k)`` and the "bias" ``(draws, k)``.
        Only a sampled member fills in its masks, "z", and any "random" effects, and its draws keep
        the chains' order.
    """
    ends = np.rint(num_samples * np.cumsum(mixture.weights)[:-1]).astype(int)
    shares = np.split(rng.permutation(num_samples), ends)
    result: dict[str, np.ndarray] = {}
    done: dict[str, int] = defaultdict(int)
    for member, places in zip(mixture.members, shares, strict=True):
        done.clear()
        seed = int(rng.integers(2**31))
        if isinstance(member, Guided):
            passes = _passes(member, rows, len(places), prior)
            context = member.posterior.replay(seed)
        else:
            own, context = member.weights, isolated(seed + salt)
            at = own.evenly(num_samples)[1][places] if isinstance(own, Sampled) else places
            passes = _solved_passes(member, rows, at, rng)
        with context, _uncertain_intercept(member, n_fitted):
            for name, values in passes if len(places) else ():
                if name not in result:
                    kind = bool if name == "z" else float
                    result[name] = np.empty((num_samples, *values.shape[1:]), kind)
                result[name][places[done[name] :][: len(values)]] = values.detach().cpu().numpy()
                done[name] += len(values)
    return result


def prior_masks(member: Guided, x: Design, num_samples: int, seed: int) -> np.ndarray:
    """Draw the masks of the inputs from the prior, shaped ``(num_samples, n_masks)``."""
    with member.posterior.replay(seed):
        passes = draw(member.posterior, (x.rows(slice(1)),), {}, num_samples, prior=True)
        masks = torch.cat([draws.latent["z"].bool() for draws in passes])
    return (masks.any(-1) if masks.dim() > 2 else masks).cpu().numpy()


def _uncertain_intercept(member: Member, n_fitted: float | None) -> AbstractContextManager[Any]:
    """Shift the predictor by an error of the intercept, from Laplace's approximation.

    The intercept is fitted as a point. Left so, a model that keeps no input has the same
    log-likelihood in every draw, and LOO fails on it.
    """
    is_point = isinstance(member, Guided) and member.is_linear
    if not (
        n_fitted and is_point and (model := cast(Guided, member).model).linear.bias is not None
    ):
        return nullcontext()
    bias, likelihood = model.linear.bias, model.likelihood
    scale = torch.ones_like(bias) * (n_fitted * likelihood.information()) ** -0.5

    def shift(_: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
        error = sample_global("bias_error", dist.Normal(0 * scale, scale).to_event(1))
        return args[0].shift(error.unsqueeze(-2)), *args[1:]

    return likelihood.register_forward_pre_hook(shift)


def predictors(
    member: Solved, x: Design, offset: Offset, at: np.ndarray, rng: Any
) -> Iterator[tuple[Tensor, dict[str, Tensor]]]:
    """Yield runs of draws of the predictor before its offset, and of what it is made from."""
    sampled = member.weights
    step = max(_CELLS_PER_PASS // (max(x.shape) * sampled.mean.shape[1]), 1)
    for start in range(0, len(at), step):
        drawn = sampled.draw(at[start : start + step], rng)
        weights, bias = (torch.from_numpy(part).to(x.device) for part in drawn[1:])
        f, parts = x.times(weights) + bias[:, None], {"weights": weights, "bias": bias}
        if isinstance(sampled, Sampled):
            parts["z"] = torch.from_numpy(drawn[0])
        if isinstance(sampled, Sampled) and isinstance(offset, Added) and offset.random is not None:
            moved = np.concatenate([drawn[1], drawn[2][:, None]], 1) - sampled.mean
            effects = offset.random.draw(moved[:, [*sampled.varying, -1]], rng)
            f = f + f.new_tensor(np.stack([offset.z @ own for own in effects]))
            parts["random"] = f.new_tensor(offset.random.mean + effects)
        yield f, parts


def _solved_passes(
    member: Solved, rows: tuple[Design, Tensor, Offset], at: np.ndarray, rng: Any
) -> Iterator[tuple[str, Tensor]]:
    x, y, offset = rows
    for f, parts in predictors(member, x, offset, at, rng):
        fn = observed(member, Moments(f), offset)
        yield "y", fn.sample().reshape(len(f), len(x), -1)
        yield from {"log_likelihood": fn.log_density(y), **parts}.items()


def _passes(
    member: Guided, rows: tuple[Design, Tensor, Offset], count: int, prior: bool
) -> Iterator[tuple[str, Tensor]]:
    x, y, offset = rows
    call = (member.inputs(x), y), {"offset": offset.mean if isinstance(offset, Added) else offset}
    if isinstance(offset, Added):
        call[1].update(zip(member.likelihood.takes, offset.given, strict=False))
    for draws in draw(member.posterior, *call, count, prior=prior):
        outcomes = draws.predicted["y"]
        size = len(outcomes)
        density = None if prior else draws.log_likelihood["y"]
        if member.is_linear:
            layer = member.model.linear
            kept = draws.latent.get("z_weight", layer.weight)
            weights = member.to_columns(layer.mask_per_input(draws.latent["z"]) * kept)
            bias = kept.new_zeros(layer.n_out) if layer.bias is None else layer.bias
            bias = (bias + draws.latent.get("bias_error", 0)).expand(size, -1)
            yield from {"weights": weights, "bias": bias}.items()
            if isinstance(offset, Added):  # The Pyro model takes only its mean.
                fn = observed(member, Moments(x.times(weights) + bias[:, None]), offset)
                outcomes, density = fn.sample(), None if prior else fn.log_density(y)
        yield "y", outcomes.reshape(size, len(x), -1)
        if density is not None:
            yield "log_likelihood", density
