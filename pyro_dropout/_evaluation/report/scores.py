"""Score held-out predictions beside a naive baseline, and say only what the rows can support."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_fscore_support, r2_score, roc_auc_score

from pyro_dropout._data.survival import concordance, kaplan_meier

Array = NDArray[Any]
Verdict = Literal["better", "same", "worse"]
Confidence = Literal["over", "fair", "under"]

LEVELS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95)
QUOTED_LEVEL = 0.9
# On very many rows any gap is significant; one smaller than this is not worth a reader's worry.
NOTABLE_GAP = 0.02


@dataclass(frozen=True)
class ClassForecasts:
    """Held-out classes ``y`` (rows,) as positions, and probabilities (rows, classes)."""

    y: Array
    prob: Array
    naive_prob: Array
    weight: Array


@dataclass(frozen=True)
class ValueForecasts:
    """Held-out values ``y`` (rows,), with the model's forecasts and the naive ones.

    ``inside`` (len(LEVELS), rows) says which intervals held y. ``width`` (rows,) is that of the
    interval at QUOTED_LEVEL, or NaN where it was not measured.
    """

    y: Array
    mean: Array
    inside: Array
    width: Array
    naive_mean: Array
    naive_inside: Array
    naive_width: Array
    weight: Array


@dataclass(frozen=True)
class SurvivalForecasts:
    """Held-out signed times ``y``, their ``risk``, and curves ``alive`` (rows, len(times)).

    ``gain`` is each row's log-density over that of a fit with no inputs.
    """

    y: Array
    risk: Array
    gain: Array
    times: Array
    alive: Array
    weight: Array
    start: Array
    stratum: Array


def verdict(loss: Array, naive_loss: Array, weight: Array) -> Verdict:
    """Whether the loss per row differs from the baseline's by two standard errors."""
    gains, share = naive_loss - loss, weight / weight.sum()
    gain, overlap = gains @ share, share @ share
    if overlap > 0.999 or abs(gain) <= 2 * np.sqrt((gains - gain) ** 2 @ share**2 / (1 - overlap)):
        return "same"
    return "better" if gain > 0 else "worse"


def confidence(right: Array, promised: Array | float, weight: Array) -> Confidence:
    """Whether things came true notably less often, or more often, than promised."""
    promised, share = np.broadcast_to(promised, right.shape), weight / weight.sum()
    error = np.sqrt((promised * (1 - promised)) @ share**2)
    gap = (right - promised) @ share
    if abs(gap) <= max(2 * error, NOTABLE_GAP):
        return "fair"
    return "over" if gap < 0 else "under"


def score_classes(held: ClassForecasts) -> dict[str, Any]:
    """Each measure as a pair, model then baseline, with the verdicts."""
    rows, both = np.arange(len(held.y)), (held.prob, held.naive_prob)
    truth = np.eye(held.prob.shape[1])[held.y]
    losses = [-np.log(prob[rows, held.y].clip(1e-15)) for prob in both]
    right = [prob.argmax(1) == held.y for prob in both]
    rankable = held.prob.shape[1] == 2 and len(set(held.y)) == 2
    share = held.weight / held.weight.sum()
    auc = roc_auc_score(held.y, held.prob[:, 1], sample_weight=share) if rankable else None
    labels, named = np.arange(held.prob.shape[1]), held.prob.argmax(1)
    precision, recall, *_ = precision_recall_fscore_support(
        held.y, named, labels=labels, sample_weight=share, zero_division=np.nan
    )
    return {
        "classes": np.column_stack([labels, truth.sum(0), recall, precision]),
        "accuracy": [np.average(hits, weights=held.weight) for hits in right],
        "log_loss": [loss @ share for loss in losses],
        "brier": [((prob - truth) ** 2).sum(1) @ share / 2 for prob in both],
        "auc": [auc, 0.5] if rankable else None,
        "promised": held.prob.max(1) @ share,
        "verdict": verdict(losses[0], losses[1], share),
        "confidence": confidence(right[0], held.prob.max(1), share),
    }


def score_survival(held: SurvivalForecasts) -> dict[str, Any]:
    """Concordance, and by thirds of risk the predicted and the observed share at a middle time."""
    middle, thirds = len(held.times) // 2, []
    for rows in np.array_split(np.argsort(held.risk, kind="stable"), 3):
        y, weight = held.y[rows], held.weight[rows]
        predicted = np.average(held.alive[rows, middle], weights=weight)
        seen = kaplan_meier(y, held.times[[middle]], weight, held.start[rows])[0]
        known = weight @ ((y > 0) | (abs(y) >= held.times[middle]))
        error = (predicted * (1 - predicted) / max(known, 1)) ** 0.5
        thirds.append((predicted, seen, abs(seen - predicted) > max(2.5 * error, NOTABLE_GAP)))
    return {
        "concordance": concordance(held.y, held.risk, held.weight, held.start, held.stratum),
        "verdict": verdict(-held.gain, 0 * held.gain, held.weight),
        "time": held.times[middle],
        "thirds": thirds,
        "missed": any(is_off for *_, is_off in thirds),
        "y": np.column_stack([abs(held.y), held.y > 0, held.start]),
    }


def score_values(held: ValueForecasts) -> dict[str, Any]:
    """Each measure as a pair, model then baseline, with the verdicts."""
    means = held.mean, held.naive_mean
    errors = [np.abs(mean - held.y) for mean in means]
    inside, quoted = (held.inside, held.naive_inside), LEVELS.index(QUOTED_LEVEL)
    known = ~np.isnan(held.width)
    widths = held.width[known], held.naive_width[known]
    share = held.weight / held.weight.sum()
    squared, absolute = (verdict(errors[0] ** n, errors[1] ** n, share) for n in (2, 1))
    coverage = [np.average(hits, axis=1, weights=held.weight) for hits in inside]
    # A few outliers can drown a clear gain in squared error; absolute error still shows it.
    robust = squared == "same" and absolute == "better"
    return {
        "rmse": [np.sqrt(error**2 @ share) for error in errors],
        "r2": [r2_score(held.y, mean, sample_weight=share) for mean in means],
        "mae": [error @ share for error in errors],
        "covered": [covered[quoted] for covered in coverage],
        "width": [np.average(width, weights=share[known]) for width in widths],
        "coverage": coverage[0],
        "quoted": "mae" if robust else "rmse",
        "verdict": absolute if robust else squared,
        "confidence": confidence(inside[0][quoted], QUOTED_LEVEL, share),
    }


def check_statistics(y: Array, draws: Array) -> Sequence[dict[str, Any]]:
    """Statistics of ``y`` (rows,) against those of simulated data sets (draws, rows)."""
    both = np.vstack([y, draws]).astype(float)
    values = {
        "mean": both.mean(1),
        "standard deviation": both.std(1),
        "smallest value": both.min(1),
        "largest value": both.max(1),
    }
    if (y == 0).sum() > max(1, 0.01 * len(y)):
        values["share of zeros"] = (both == 0).mean(1)
    return [_against_draws(name, value[0], value[1:]) for name, value in values.items()]


def _against_draws(name: str, observed: float, simulated: Array) -> dict[str, Any]:
    lower, upper = np.quantile(simulated, [0.05, 0.95])
    # Several statistics are checked at once, so only one beyond every draw counts as missed.
    missed = not simulated.min() <= observed <= simulated.max()
    return {"name": name, "observed": observed, "lower": lower, "upper": upper, "missed": missed}
