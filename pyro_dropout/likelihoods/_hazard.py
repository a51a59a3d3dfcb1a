"""Times to an event, some of which are censored, under proportional hazards."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor, nn

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._core.protocols import Curvature
from pyro_dropout._data.baseline import learn_baseline
from pyro_dropout._data.survival import INSTANT
from pyro_dropout.likelihoods._base import Likelihood

_MAX_LOG, _POINTS, _MEAN_POINTS = 40.0, 5, 12

#: A period in which all who are left have their event would have an infinite hazard. So an event
#: also counts as lasting through this share of its period.
_LASTING = 1e-3


class Hazard(Likelihood):
    """The hazard at time t is h(t) exp(f), with h constant on segments, and learned.

    y is the time of the event, or minus the time at which the row was censored. A row is at risk
    after its ``start``, and has the h of its ``stratum``. An event came within a `period` before
    its time, and its density is the chance of that over the period. If all events' times are
    whole periods, so that it `is_lattice`, other times count up to their last whole one.

    The segments begin at the `origin` and the `knots`, a stratum at a time. Each has its number in
    `strata`, and the hazard of one of the `pieces` times its `paces`. `events` is the number in
    each piece. Effects may change at the `cuts`.
    """

    key, outcome, ratio = "survival.piecewise", "time", "hazard"
    title, effect = "proportional hazards", "the logarithm of the hazard"
    exact = entangled = True
    takes = ("start", "stratum")

    def __init__(
        self,
        *,
        knots: Sequence[float] = (),
        events: Sequence[float] = (1.0,),
        strata: Sequence[int] = (),
        pieces: Sequence[int] = (),
        paces: Sequence[float] = (),
        cuts: Sequence[float] = (),
        period: float = 0.0,
        origin: float = 0.0,
        is_lattice: bool = False,
        **options: Any,
    ) -> None:
        self.knots, self.events, self.cuts = tuple(knots), tuple(events), tuple(cuts)
        self.strata, self.pieces, self.paces = tuple(strata), tuple(pieces), tuple(paces)
        self.period, self.origin, self.is_lattice = period, origin, is_lattice
        self.begins = begins = np.array([origin, *knots])
        self.owners = owners = np.array(strata or [0] * len(begins))
        self._pieces, self.slowing = (
            np.array(pieces or range(len(begins))),
            np.array(paces or [1.0]),
        )
        self._widths, self._edges = np.diff(begins) * (np.diff(owners) == 0), np.unique(begins)
        # For each stratum, the segment that holds a time which lies beyond so many edges.
        own = (np.flatnonzero(owners == number) for number in range(owners[-1] + 1))
        after = np.append(origin, self._edges)
        self._table = np.stack([at[np.searchsorted(begins[at], after, "right") - 1] for at in own])
        super().__init__(**options)

    def settings_for(self, y: np.ndarray, weight: np.ndarray, **given: Any) -> dict[str, Any]:
        return learn_baseline(y, weight, **given)

    def build(self) -> None:
        self.log_hazard = nn.Parameter(torch.zeros(len(self.events)))
        self.register_buffer("event_share", torch.ones(()))

    def noise(self) -> tuple[Tensor, ...]:
        return (self.param("log_hazard"),)

    def rates(self, log_hazard: Tensor) -> tuple[Tensor, Tensor]:
        """Return each segment's h, and the integral of h before it, up to a stratum's constant."""
        rates = log_hazard.exp()[..., _like(log_hazard, self._pieces)]
        rates = rates * log_hazard.new_tensor(self.slowing)
        totals = (rates[..., :-1] * rates.new_tensor(self._widths)).cumsum(-1)
        return rates, nn.functional.pad(totals, (1, 0))

    def between(
        self, time: Tensor, log_hazard: Tensor, start: Any = None, stratum: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the integral of h from the start to the time, h there, and the time between."""
        zeros, (rates, before) = torch.zeros_like(time), self.rates(log_hazard)
        start, stratum = (zeros if own is None else zeros + own for own in (start, stratum))
        ends = torch.stack([torch.where(start > 0, start, self.origin), time])
        beyond = torch.searchsorted(ends.new_tensor(self._edges), ends)
        at = _like(ends, self._table)[stratum.long(), beyond]
        totals = before[at] + rates[at] * (ends - ends.new_tensor(self.begins)[at])
        return totals[1] - totals[0], rates[at[1]], ends[1] - ends[0]

    def _spell(
        self, y: Tensor, log_hazard: Tensor, start: Any = None, stratum: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        def whole(time: Tensor) -> Tensor:
            last = (time / self.period + 1e-5).floor() * self.period
            return last.clamp(min=INSTANT).minimum(time)

        if not self.is_lattice:
            return self.between(y.abs(), log_hazard, start, stratum)
        start = None if start is None else whole(start)
        return self.between(torch.where(y > 0, y, whole(-y)), log_hazard, start, stratum)

    def distribution(self, f: Tensor, *noise: Tensor) -> "_Waiting":
        return _Waiting(self, f.clamp(-_MAX_LOG, _MAX_LOG), *noise)

    def log_prob(self, y: Tensor, f: Tensor, *noise: Tensor) -> Tensor:
        return self.closed_form(y, Moments(f), *noise)

    def closed_form(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        total, rate, length = self._spell(y, *noise)
        at_event = f.mean + rate.log()
        if self.period:
            last = (y > 0) * rate * length.clamp(max=self.period)
            points, weights = self.points(f, _POINTS)
            chance = (last * points.clamp(max=_MAX_LOG).exp()).clamp(min=1e-6)
            at_event = at_event + torch.tensordot(weights, (-(-chance).expm1() / chance).log(), 1)
            total = total - (1 - _LASTING) * last
        return (y > 0) * at_event - total * (f.mean + f.variance() / 2).clamp(max=_MAX_LOG).exp()

    def split(self, y: np.ndarray, start: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield y and the start within each period between the `cuts`. A row that is not at risk
        in one is censored at its start."""
        for low, high in pairwise([0, *self.cuts, np.inf]):
            begin, time = np.maximum(start, low), abs(y)
            is_seen = (y > begin) & (time <= high)
            yield np.where(is_seen, y, -np.maximum(time.clip(max=high), begin)), begin

    def allows(self, y: Tensor) -> Tensor:
        return y.isfinite() & (y != 0)

    def fault(self, y: np.ndarray) -> str | None:
        if not (y > 0).any():
            return "has no events: every row is censored. The event is 1 or True where it was seen."
        return None if abs(y).max() > INSTANT else "is 0 in every row."

    def initialize(
        self, y: Tensor, weight: Tensor, offset: Tensor | None = None, **given: Tensor
    ) -> Tensor:
        with torch.enable_grad():
            flat = y.new_zeros(len(self.events), requires_grad=True)
            total, rate, length = self._spell(y, flat, **given)
            total = total - (y > 0) * rate * length.clamp(max=self.period) / 2
            sums = (weight * (y > 0) * rate.log()).sum(), weight * total
            risk = 1 if offset is None else offset.exp()
            (events,) = torch.autograd.grad(sums[0], flat, retain_graph=True)
            (exposure,) = torch.autograd.grad((risk * sums[1]).sum(), flat)
        assign(self.log_hazard, (events.clamp(min=1e-9) / exposure.clamp(min=INSTANT)).log())
        assign(self.get_buffer("event_share"), events.sum())
        return y.new_zeros(1)

    def information(self) -> Tensor:
        return self.get_buffer("event_share")

    def curvature(self, n_rows: float) -> Curvature:
        events = self.log_hazard.new_tensor(self.events)
        return {self.log_hazard: 2 * n_rows * self.information() * events / events.sum() + 1}


def _like(tensor: Tensor, places: np.ndarray) -> Tensor:
    return tensor.new_tensor(places, dtype=torch.long)


class _Waiting(TorchDistribution):
    """The time of the event, were nothing censored, at the end of its period."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.nonnegative

    def __init__(self, hazard: Hazard, f: Tensor, *noise: Tensor) -> None:
        self.hazard, self.risk, self.noise = hazard, f.exp(), noise
        super().__init__(f.shape, validate_args=False)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.risk * self.hazard.between(value, *self.noise)[0].clamp(min=0)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self._at(-(-value).log1p())

    def _at(self, total: Any) -> Tensor:
        """Return the time by which a row's hazard has added up to so much."""
        hazard, (log_hazard, *given), value = self.hazard, self.noise, total / self.risk
        start, stratum = given or torch.zeros(2, 1).to(value)
        (rates, before), table = hazard.rates(log_hazard), _like(value, hazard._table)
        first, last = table[stratum.long(), 0], table[stratum.long(), -1]
        passed = (start > 0) * hazard.between(start, log_hazard, None, stratum)[0]
        total = before[first] + passed + value
        at = (torch.searchsorted(before, total.contiguous(), right=True) - 1).clamp(first, last)
        return total.new_tensor(hazard.begins)[at] + (total - before[at]) / rates[at]

    def sample(self, sample_shape: Any = ()) -> Tensor:
        time = self.icdf(self.risk.new_empty(self.shape(torch.Size(sample_shape))).uniform_())
        return (time / period).ceil().abs() * period if (period := self.hazard.period) else time

    @property
    def mean(self) -> Tensor:
        totals, weights = np.polynomial.laguerre.laggauss(_MEAN_POINTS)
        each = (weight * self._at(total) for total, weight in zip(totals, weights, strict=True))
        return sum(each, 0 * self.risk)
