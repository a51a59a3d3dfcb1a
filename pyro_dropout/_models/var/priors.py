"""Priors over lags. A series' own past has its own, and both tend to fall as the lag grows."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from pyro_dropout._core.masks import penalise
from pyro_dropout._core.params import Restarting
from pyro_dropout._core.protocols import Curvature
from pyro_dropout._layers.priors import MAX_SLAB_SCALE

#: The prior precision of the log of the power by which a profile falls.
POWER_PRECISION = 4.0

#: Where nothing is going on, the data cannot tell a tiny edge from none, and pi would drift up.
#: So the prior counts as this many more absent edges between different series.
ABSENT_EDGES = 5.0


class Profiles(Restarting):
    """Rows of ``level - power * log(lag) + offset[lag]``, all learned.

    The power has a log-normal prior around 1. The offsets, by which a season can stand out, are
    N(0, spread^2).
    """

    def __init__(self, name: str, starts: list[float], lags: int, spread: float) -> None:
        super().__init__(name)
        self.spread = spread
        self.level = nn.Parameter(torch.tensor(starts)[:, None])
        self.log_power = nn.Parameter(torch.zeros(len(starts), 1))
        self.offset = nn.Parameter(torch.zeros(len(starts), lags))

    def forward(self) -> tuple[Tensor, Tensor]:
        """Return the profiles, shaped ``(rows, lags)``, and minus the log of their prior."""
        log_power, offset = self.param("log_power"), self.param("offset")
        cost = POWER_PRECISION * log_power.square().sum() + offset.square().sum() / self.spread**2
        return self.param("level") - self._fall(log_power) + offset, 0.5 * cost

    def curvature(self, information: Tensor) -> Curvature:
        """`information` is the loss's curvature in each entry of the profiles."""
        of_power = (information * self._fall(self.log_power) ** 2).sum(-1, keepdim=True)
        return {
            self.level: information.sum(-1, keepdim=True) + 0.5,
            self.log_power: of_power + POWER_PRECISION,
            self.offset: information + self.spread**-2,
        }

    def _fall(self, log_power: Tensor) -> Tensor:
        lags = torch.arange(1, self.offset.shape[-1] + 1).to(log_power)
        return log_power.exp() * lags.log()


class LagKeepPrior(Restarting):
    """The prior keep probability pi, whose log-odds follow a profile over the lags.

    Edge masks, ``(lags, target, source)``, have one profile on the diagonal and one off it. There
    each source also has a N(0, 1) effect, since a series that leads some others is likelier to
    lead one more. The levels have the weak prior pi^0.5 (1 - pi), as in `KeepPrior`.
    """

    keeps_all = False

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        super().__init__(name)
        self.shape, by_edge = shape, len(shape) == 3
        self.odds = Profiles(f"{name}_odds", [0.0, -2.0] if by_edge else [0.0], shape[0], 1.0)
        self.source_effect = nn.Parameter(torch.zeros(shape[-1])) if by_edge else None

    def forward(self) -> Tensor:
        """Return pi in the mask's shape, and charge the bound for the priors of its parts."""
        keep, cost = self._keep_and_cost()
        penalise(f"{self.name}_hyperprior", cost, hyperprior=True)
        return keep

    def probability(self) -> Tensor:
        """Return pi in the mask's shape."""
        return self._keep_and_cost()[0]

    def curvature(self) -> Curvature:
        keep = self.probability()
        information = keep * (1 - keep)
        if self.source_effect is None:
            return self.odds.curvature(information.sum(-1)[None])
        own = information.diagonal(dim1=-2, dim2=-1)
        cross = information.sum(-2) - own
        by_lag = torch.stack([own.sum(-1), cross.sum(-1)])
        return {self.source_effect: cross.sum(0) + 1, **self.odds.curvature(by_lag)}

    def _keep_and_cost(self) -> tuple[Tensor, Tensor]:
        logits, cost = self.odds()
        level = self.odds.param("level")
        cost = cost - (0.5 * logsigmoid(level) + logsigmoid(-level)).sum()
        if self.source_effect is None:
            return logits.T.sigmoid().expand(self.shape), cost
        effect, (own, cross) = self.param("source_effect"), logits[..., None, None]
        diagonal = torch.eye(self.shape[-1], dtype=torch.bool, device=own.device)
        keep = torch.where(diagonal, own.sigmoid(), (cross + effect).sigmoid())
        return keep, cost + 0.5 * effect.square().sum() - ABSENT_EDGES * logsigmoid(-level[1, 0])


class LagSlab(Profiles):
    """The free part of a kept weight's prior variance tau^2: rows for own and for other series."""

    def __init__(self, name: str, lags: int) -> None:
        super().__init__(name, [math.log(tau / MAX_SLAB_SCALE) for tau in (0.5, 0.1)], lags, 0.5)

    def forward(self) -> tuple[Tensor, Tensor]:
        logits, cost = super().forward()
        return (MAX_SLAB_SCALE * logits.sigmoid()) ** 2, cost
