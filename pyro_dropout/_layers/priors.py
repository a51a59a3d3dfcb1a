"""The priors of a masked layer: on its masks, and on the weights that they keep."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from pyro_dropout._core.masks import penalise
from pyro_dropout._core.params import ParamModule, Restarting, assign
from pyro_dropout._core.protocols import Curvature

#: Under complete separation tau would grow without end. In standardised units, 5 is ample.
MAX_SLAB_SCALE = 5.0

#: The prior standard deviation of a weight that has no mask: wide enough not to shrink it.
UNMASKED_SCALE = 20.0


class KeepPrior(Restarting):
    """The prior keep probability pi: given, or else learned under the weak prior pi^0.5 (1 - pi).

    Without that prior, pi is not identified when there is no signal.
    """

    given: Tensor | None

    def __init__(self, name: str, shape: tuple[int, ...], prior_keep: Any = None) -> None:
        super().__init__(name)
        self.shape = shape
        given = None
        if prior_keep is None:
            self.prior_logit = nn.Parameter(torch.zeros(()))
        else:
            given = torch.as_tensor(prior_keep, dtype=torch.get_default_dtype()).clone()
            if given.dim() and given.shape != shape:
                raise ValueError(
                    f"prior_keep must be a number or have the mask's shape {shape}; "
                    f"got {tuple(given.shape)}."
                )
            if not ((given > 0) & (given <= 1)).all():
                raise ValueError("prior_keep must be above 0 and at most 1.")
        self.register_buffer("given", given)

    @property
    def keeps_all(self) -> bool:
        return self.given is not None and bool((self.given == 1).all())

    def start_at(self, keep_prob: float) -> None:
        if self.given is None:
            assign(self.prior_logit, math.log(keep_prob / (1 - keep_prob)))

    def probability(self) -> Tensor:
        """Return pi, as one number or in the mask's shape."""
        return self.param("prior_logit").sigmoid() if self.given is None else self.given

    def forward(self) -> Tensor:
        """Return pi in the mask's shape, and charge the bound for its prior."""
        keep = self.probability()
        if self.given is None:
            cost = -0.5 * keep.log() - (1 - keep).clamp(min=1e-12).log()
            penalise(f"{self.name}_hyperprior", cost, hyperprior=True)
        return keep.expand(self.shape)

    def curvature(self) -> Curvature:
        if self.given is not None:
            return {}
        keep = self.prior_logit.sigmoid()
        return {self.prior_logit: (math.prod(self.shape) + 1.5) * keep * (1 - keep)}


class Slab(ParamModule):
    """The prior N(0, tau^2) of a kept weight, with tau^2 = floor^2 + free^2 and free learned."""

    members: Tensor
    given: Tensor | None

    def __init__(self, name: str, start: float, shape: tuple[int, ...] = ()) -> None:
        super().__init__(name)
        self.start = start
        self.raw_slab_scale = nn.Parameter(torch.empty(shape))
        self.of_groups: Slab | None = None
        self.register_buffer("given", None, persistent=False)
        self.reset_parameters()

    def divide(self, slabs: Tensor) -> None:
        """Give the inputs numbered 1, 2, ... a tau for each number. Those numbered 0 keep this one.

        A group pays the Occam factor once for each column. Under a slab set by one strong number,
        a category with clear but smaller effects could never afford it.
        """
        if count := int(slabs.max()):
            self.of_groups = Slab(f"{self.name}_groups", self.start, (count,) if count > 1 else ())
            members = slabs[:, None] == torch.arange(1, count + 1, device=slabs.device)
            self.register_buffer("members", members.to(self.raw_slab_scale), persistent=False)

    def fix(self, variance: Tensor) -> None:
        """Give the inputs these prior variances, where they are above 0, and not a learned one."""
        self.given = variance[:, None]

    def reset_parameters(self) -> None:
        self.start_at(self.start)

    def start_at(self, scale: Tensor | float) -> None:
        share = (torch.as_tensor(scale, dtype=torch.float64) / MAX_SLAB_SCALE).clamp(1e-8, 0.5)
        assign(self.raw_slab_scale, (share / (1 - share)).log())
        if self.of_groups is not None:
            # A slab that starts too wide drops its groups, and then has nothing to learn from.
            self.of_groups.start_at(scale / 5)

    def variance(self, floor: Tensor | float) -> Tensor:
        """Return tau^2: one number, or ``(n_in, 1)`` for a divided slab."""
        common = floor**2 + (MAX_SLAB_SCALE * self.param("raw_slab_scale").sigmoid()) ** 2
        if self.of_groups is not None:
            own = self.members @ self.of_groups.variance(floor).reshape(-1, 1)
            common = torch.where(self.members.any(1, keepdim=True), own, common)
        return common if self.given is None else torch.where(self.given > 0, self.given, common)

    def curvature(self, keep: Tensor) -> Curvature:
        """`keep` is each weight's keep probability."""
        keep = keep if self.given is None else keep * (self.given == 0)
        curvature: Curvature = {self.raw_slab_scale: 2 * keep.sum() + 1}
        if self.of_groups is not None:
            own = self.of_groups.raw_slab_scale
            curvature[own] = 2 * (keep.sum(1) @ self.members).view_as(own) + 1e-6
        return curvature


def slab_floor(noise_scale: Tensor | float, n_rows: float, mean_square: float) -> Tensor | float:
    """Return two standard errors of one coefficient.

    Below that, a kept weight cannot be told from a dropped one, and with no signal every keep
    probability would drift to 0.5.
    """
    return 2 * noise_scale / math.sqrt(max(n_rows * mean_square, 1.0))


def occam_cost(weight: Tensor, log_scale: Tensor, slab_variance: Tensor) -> Tensor:
    """Return KL(N(theta, s^2) || N(0, tau^2)) for each weight."""
    return moment_cost(weight * weight + (2 * log_scale).exp(), log_scale, slab_variance)


def moment_cost(second_moment: Tensor, log_scale: Tensor, slab_variance: Tensor) -> Tensor:
    """Return that KL from theta^2 + s^2 and log s. It is linear in both, so they may be means."""
    return second_moment * (0.5 / slab_variance) + (0.5 * slab_variance.log() - 0.5) - log_scale
