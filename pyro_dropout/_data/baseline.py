"""Where a baseline hazard may change, by what the events show."""

from typing import Any

import numpy as np

from pyro_dropout._data.scaling import weighted_quantile
from pyro_dropout._data.survival import INSTANT

#: A stratum has at most so many pieces between quantiles, and all strata so many together.
#: Pieces of only a few events bring the effects near to Cox's.
_MOST_PIECES, _MOST_IN_ALL, _PER_PIECE = 24, 200, 5

#: An effect may change between at most so many periods.
_MOST_PERIODS = 8

#: A stretch with no events must be so many nats beyond chance. It is then left so many events.
_CLEAR, _LEFT = 3.0, 0.25

#: The pace before any row has entered. Curves are for those who last until then.
_BEFORE_ENTRY = 1e-6


def learn_baseline(
    y: np.ndarray, weight: np.ndarray, start: np.ndarray, stratum: np.ndarray
) -> dict[str, Any]:
    """Return the arguments of `Hazard`, for signed times."""
    times, is_event = abs(y), y > 0
    is_tied = len(np.unique(y[is_event])) < is_event.sum() or weight[is_event].max() >= 2
    steps = np.diff(np.unique(np.append(0, y[is_event])))
    least = 1e-6 * times.max()
    period = float(steps[steps > least].min(initial=times.max())) * bool(is_tied or INSTANT in y)
    origin = -period if INSTANT in times else 0.0
    is_lattice = bool(period) and abs((y[is_event] / period + 0.5) % 1 - 0.5).max() < 1e-6
    start = np.where(start > 0, start, origin)

    total, n_strata = weight[is_event].sum(), int(stratum.max()) + 1
    periods = int(np.clip(total**0.5 / 4, 2, _MOST_PERIODS))
    cuts = _quantiles(times[is_event], weight[is_event], periods)
    found: list[tuple[float, int, int, float]] = []
    events: list[float] = []
    for number in range(n_strata):
        rows = stratum == number
        own = y[rows], weight[rows], start[rows]
        seen = weight[rows & is_event].sum()
        count = min(max(seen**0.5, seen / _PER_PIECE), _MOST_PIECES, _MOST_IN_ALL / n_strata)
        count = periods * round(count / periods) if count >= periods else max(int(count), 1)
        if is_event[rows].any():
            segments, counts = _segments(*own, origin, period, count)
        else:
            expected = total * (weight @ ((times - start) * rows)) / (weight @ (times - start))
            segments, counts = [(origin, -len(events), _LEFT / max(expected, _LEFT))], []
        found += [(begin, number, len(events) + piece, pace) for begin, piece, pace in segments]
        events += counts
    begins, strata, pieces, paces = map(list, zip(*found, strict=True))
    settings: dict[str, Any] = {
        "knots": begins[1:],
        "strata": strata,
        "pieces": pieces,
        "paces": paces,
    }
    settings["is_lattice"] = bool(is_lattice)
    return settings | {"events": events, "period": period, "origin": origin, "cuts": cuts.tolist()}


def _quantiles(times: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    inner = np.unique(weighted_quantile(times, weight, np.arange(1, count) / count))
    return inner[inner < times.max()]


def _segments(
    y: np.ndarray, weight: np.ndarray, start: np.ndarray, origin: float, period: float, count: int
) -> tuple[list[tuple[float, int, float]], list[float]]:
    """Return where each of a stratum's segments begins, its piece and its pace; and the events.

    Pieces end at quantiles, and about a time that has many events. Within one, the hazard all but
    stops in stretches that are too long to be empty by chance.
    """
    times, which = np.unique(y[y > 0], return_inverse=True)
    events, before = np.bincount(which, weight[y > 0]), np.append(start.min(), times[:-1])
    is_heap = events > max(events.sum() / count / 2, 4)
    is_last = np.isin(times, _quantiles(times, events, count)) | is_heap | np.append(is_heap[1:], 1)
    piece = np.append(0, np.cumsum(is_last[:-1] > 0))
    gaps = times - before
    # An event needs some time at risk before it. The rest of its gap is a stretch, as is the tail.
    leads = np.maximum(np.minimum(gaps, np.append(gaps[1:], np.inf)) / events.clip(min=1), period)
    begins, piece = np.append(before, times[-1]), np.append(piece, piece[-1])
    ends = np.append(np.maximum(times - leads, before), abs(y).max())
    empty, whole = (
        _time_at_risk(own, y, weight, start) - _time_at_risk(begins, y, weight, start)
        for own in (ends, np.append(times, ends[-1]))
    )
    counts, segments = np.bincount(piece[:-1], events), {origin: (0, _BEFORE_ENTRY)}
    for number, seen in enumerate(counts):
        own = np.flatnonzero(piece == number)
        segments[begins[own[0]]] = number, 1.0
        own = own[np.argsort(-empty[own], kind="stable")]
        left = (whole[own].sum() - np.append(0, np.cumsum(empty[own]))).clip(min=1e-300)
        best = (
            -seen * np.log(left) - np.arange(len(left)) * (np.log(len(times)) + _CLEAR)
        ).argmax()
        for stretch in own[:best]:
            segments[begins[stretch]] = number, min(_LEFT * left[best] / seen / empty[stretch], 1.0)
            if stretch < len(times):
                segments[ends[stretch]] = number, 1.0
    return [
        (float(at), own, float(pace)) for at, (own, pace) in sorted(segments.items())
    ], counts.tolist()


def _time_at_risk(at: np.ndarray, y: np.ndarray, weight: np.ndarray, start: np.ndarray) -> Any:
    """Return the rows' total up to each of these times."""
    edges, which = np.unique(np.append(start, abs(y)), return_inverse=True)
    at_risk = np.cumsum(np.bincount(which, np.append(weight, -weight)))[:-1]
    return np.interp(at, edges, np.append(0, np.cumsum(at_risk * np.diff(edges))))
