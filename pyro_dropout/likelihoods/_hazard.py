"""Times to an event, some of which are censored, under proportional hazards."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor, nn

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._core.protocols import Curvature
from pyro_dropout._data.scaling import weighted_quantile
from pyro_dropout._data.survival import INSTANT
from pyro_dropout.likelihoods._base import Likelihood

_MOST_PIECES, _MAX_LOG = 24, 40.0


class Hazard(Likelihood):
    """The hazard at time t is h(t) exp(f), with h constant between `knots`, and learned.

    y is the time of the event, or minus the time at which the row was censored. A row's
    log-likelihood is ``event * (f + log h(time)) - H(time) exp(f)``, with H the integral of h.
    `events` is the number in each piece.
    """

    key, outcome, ratio = "survival.piecewise", "time", "hazard"
    title, effect = "proportional hazards", "the logarithm of the hazard"
    exact = entangled = True

    def __init__(
        self, *, knots: Sequence[float] = (), events: Sequence[float] = (1.0,), **options: Any
    ) -> None:
        self.knots, self.events = tuple(knots), tuple(events)
        super().__init__(**options)

    def settings_for(self, y: np.ndarray, weight: np.ndarray) -> dict[str, Any]:
        times, weight = y[y > 0], weight[y > 0]
        count = int(np.clip(weight.sum() ** 0.5, 1, _MOST_PIECES))
        knots = np.unique(weighted_quantile(times, weight, np.arange(1, count) / count))
        knots = knots[(knots > INSTANT) & (knots < times.max())]
        events = np.bincount(np.searchsorted(knots, times), weight)
        return {"knots": knots.tolist(), "events": events.tolist()}

    def build(self) -> None:
        self.log_hazard = nn.Parameter(torch.zeros(len(self.events)))
        self.register_buffer("event_share", torch.ones(()))

    def _edges(self, like: Tensor) -> tuple[Tensor, Tensor]:
        edges = like.new_tensor([0, *self.knots, 1 / INSTANT])
        return edges[:-1], edges[1:]

    def exposure(self, time: Tensor) -> Tensor:
        """Return the time spent in each piece, on a new last axis."""
        start, end = self._edges(time)
        return (torch.minimum(time[..., None], end) - start).clamp(min=0)

    def _is_event_in(self, y: Tensor) -> Tensor:
        start, end = self._edges(y)
        return ((y[..., None] > start) & (y[..., None] <= end)).to(y)

    def noise(self) -> tuple[Tensor, ...]:
        return (self.param("log_hazard"),)

    def distribution(self, f: Tensor, *noise: Tensor) -> "_Waiting":
        return _Waiting(self, f.clamp(-_MAX_LOG, _MAX_LOG), noise[0])

    def log_prob(self, y: Tensor, f: Tensor, *noise: Tensor) -> Tensor:
        return self.closed_form(y, Moments(f), *noise)

    def closed_form(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        risk = (f.mean + f.variance() / 2).clamp(max=_MAX_LOG).exp()
        at_event = (y > 0) * f.mean + self._is_event_in(y) @ noise[0]
        return at_event - self.exposure(y.abs()) @ noise[0].exp() * risk

    def allows(self, y: Tensor) -> Tensor:
        return y.isfinite() & (y != 0)

    def fault(self, y: np.ndarray) -> str | None:
        if not (y > 0).any():
            return "has no events: every row is censored. The event is 1 or True where it was seen."
        return None if abs(y).max() > INSTANT else "is 0 in every row."

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        events = (weight * self._is_event_in(y[:, 0])).sum(0).clamp(min=1e-9)
        risk = weight if offset is None else weight * offset.exp()
        exposure = (risk * self.exposure(y[:, 0].abs())).sum(0).clamp(min=INSTANT)
        assign(self.log_hazard, (events / exposure).log())
        assign(self.get_buffer("event_share"), events.sum())
        return y.new_zeros(1)

    def information(self) -> Tensor:
        return self.get_buffer("event_share")

    def curvature(self, n_rows: float) -> Curvature:
        events = self.log_hazard.new_tensor(self.events)
        return {self.log_hazard: 2 * n_rows * self.information() * events / events.sum() + 1}


class _Waiting(TorchDistribution):
    """The time of the event, were nothing censored."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.positive

    def __init__(self, hazard: Hazard, f: Tensor, log_hazard: Tensor) -> None:
        self.hazard, self.risk, self.rates = hazard, f.exp(), log_hazard.exp()
        self.starts = hazard._edges(f)[0]
        self.before = hazard.exposure(self.starts) @ self.rates
        super().__init__(f.shape, validate_args=False)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.risk * (self.hazard.exposure(value) @ self.rates)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        total = -(-value).log1p() / self.risk
        piece = torch.searchsorted(self.before, total, right=True) - 1
        return self.starts[piece] + (total - self.before[piece]) / self.rates[piece]

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(self.risk.new_empty(self.shape(torch.Size(sample_shape))).uniform_())

    @property
    def mean(self) -> Tensor:
        alive = (-self.risk[..., None] * self.before).exp()
        dying = alive - nn.functional.pad(alive[..., 1:], (0, 1))
        return dying @ self.rates.reciprocal() / self.risk
