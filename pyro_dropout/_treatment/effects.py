"""Doubly robust effects (Robins, Rotnitzky & Zhao 1994), with what a reader needs to judge them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from pyro_dropout._core.notices import held_back
from pyro_dropout._core.words import listing, short
from pyro_dropout._data.cells import plain_label
from pyro_dropout._treatment.models import Models
from pyro_dropout._treatment.trial import Trial
from pyro_dropout._treatment.weighting import Comparison, balanced, compared

UNMEASURED = "Confounders that were never measured remain in it."

_MOST_NAMED, _BY_CHANCE = 3, 0.001


@dataclass(frozen=True)
class Effect:
    """One level against the reference, `among` "all" rows or the "treated", in any `subgroup`.

    Attributes
    ----------
    n : int
        The rows that it is about. With none, the arms do not overlap.
    left_out : list
        The labels of those that were asked about, and have no counterparts.
    caution : str or None
        Which rows those are, in words.
    balance : DataFrame or None
        By term, the gap between the arms in standard deviations, `before` and `after` weighting.
    """

    among: str
    level: Any
    subgroup: Any
    effect: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    n: int = 0
    left_out: Sequence[Any] = ()
    caution: str | None = None
    balance: Any = None


@dataclass(frozen=True)
class Effects:
    """`chance` is each row's of each arm, and `notes` say how the data were read."""

    trial: Trial
    chance: np.ndarray
    level: float
    effects: list[Effect]
    notes: list[str]

    @property
    def reference(self) -> Any:
        return self.trial.arm.cat.categories.tolist()[0]

    @property
    def by(self) -> Any:
        return None if self.trial.subgroup is None else self.trial.subgroup.name

    @property
    def overall(self) -> list[Effect]:
        """Those among all rows, where they are known."""
        return [own for own in self.effects if (own.among, own.subgroup) == ("all", None) and own.n]

    @property
    def worst_gaps(self) -> list[float]:
        """The largest in any of their `balance`, before and after weighting."""
        tables = [own.balance for own in self.overall if len(own.balance)]
        return abs(pd.concat(tables)).max().tolist() if tables else []

    def among(self, effect: Effect) -> str:
        """Say which rows an effect is about."""
        rows = "all rows" if effect.among == "all" else "the treated"
        rows = (
            rows
            if effect.subgroup is None
            else f"rows with {self.by} = {plain_label(effect.subgroup)}"
        )
        return f"{rows.removeprefix('all ')} that overlap" if effect.left_out else rows


def estimate(
    trial: Trial, outcome: Any, assignment: Any, asked: Sequence[tuple[str, bool]], level: float
) -> Effects:
    """`asked` holds pairs of "all" or "treated", and whether by subgroup."""
    with held_back() as warned:
        models = Models(trial, outcome, assignment)
    notes = [str(own) for own in warned if "left out" in str(own) or "extreme" in str(own)]
    arm, levels = trial.codes, trial.arm.cat.categories.tolist()
    plans = {
        (among, levels[own], label): None
        if _are_parted(models, own)
        else compared(own, among, arm, models.chance, trial.weight * rows, models.units)
        for among, is_split in asked
        for own in range(1, len(levels))
        for label, rows in _subgroups(trial.subgroup if is_split else None)
    }
    found = [plan for plan in plans.values() if plan]
    if not found:
        raise ValueError(_no_overlap(trial, models))
    wanted = np.sum([plan.target + sum(plan.weights) for plan in found], axis=0) > 0
    counted = sum(sum(plan.weights) for plan in found) > 0
    with held_back():  # Each fold would warn of the others' levels and ranges.
        means = {
            own: models.expected(counted & (arm == own), wanted) for own in np.unique(arm[counted])
        }
    effects = [_effect(key, plan, models, means, level) for key, plan in plans.items()]
    if names := [name[1:-1] for name in models.clusters]:
        notes.append(f"The intervals allow for rows with the same {listing(names)} being alike.")
    return Effects(trial, models.chance, level, effects, notes)


def _are_parted(models: Models, level: int) -> bool:
    """Whether a threshold on one term parts two arms. Priors keep the chances from showing it."""
    arms = [models.trial.codes == own for own in (level, 0)]
    one, other = (models.terms[rows] for rows in arms)
    counts = [len(np.unique(models.units[rows])) for rows in arms]
    by_chance = 2 * one.shape[1] / special.comb(sum(counts), counts[0])
    is_parted = (one.min() > other.max()) | (one.max() < other.min())
    return bool(is_parted.any() and by_chance < _BY_CHANCE)


def _subgroups(column: pd.Series | None) -> list[tuple[Any, Any]]:
    if column is None:
        return [(None, True)]
    groups = column.groupby(column, observed=True, dropna=False).ngroup().to_numpy()
    labels = column.iloc[np.unique(groups, return_index=True)[1]].tolist()
    labels = ["missing" if pd.isna(label) else label for label in labels]
    return [(label, groups == number) for number, label in enumerate(labels)]


def _effect(
    key: tuple[str, Any, Any], plan: Comparison | None, models: Models, means: Any, level: float
) -> Effect:
    trial, place = models.trial, "" if key[2] is None else f" in the subgroup {key[2]!r}"
    subject = f"The effect of {trial.arm.name} = {key[1]}{place}"
    if plan is None:
        return Effect(*key, caution=f"{subject} is unknown: too few rows or clusters overlap.")
    log_odds = np.log(models.chance[:, plan.level] / models.chance[:, 0])
    terms, y = np.column_stack([log_odds, models.terms]), trial.y.to_numpy()
    gaps, noise, weights = np.zeros(len(y)), np.zeros(len(y)), []
    effect = 0.0
    for sign, own, weight in zip((1, -1), (plan.level, 0), plan.weights, strict=True):
        errors = y - means[own]
        weight, fitted, residuals = balanced(weight, plan.target, terms, errors, models.units)
        effect += sign * (plan.target @ means[own] + weight @ errors)
        gaps += sign * (means[own] + fitted)
        noise += sign * weight * residuals
        weights.append(weight)
    shares = noise + plan.target * (gaps - plan.target @ gaps)
    margin = _margin(shares, weights, models, level)
    caution, count = None, int(np.count_nonzero(plan.target))
    if plan.left_out.any():
        caution = (
            f"{subject} is about {count:,} of the {count + plan.left_out.sum():,} "
            f"{'treated ' * (key[0] == 'treated')}rows: the others have too few counterparts in "
            f"another arm.{_differences(models.terms, plan.target > 0, plan.left_out)}"
        )
    left_out = trial.places[plan.left_out].unique().tolist()
    ends = effect, effect - margin, effect + margin
    return Effect(*key, *ends, count, left_out, caution, _balance(models, plan, weights))


def _margin(shares: np.ndarray, weights: list[np.ndarray], models: Models, level: float) -> float:
    """Return half the interval, from each row's share in the error: a sandwich, by the clusters
    that make it widest, with Satterthwaite's degrees of freedom.

    Each arm also gets one row that leaves y's commonest value (Agresti & Caffo 2000). An arm with
    no events would else have no doubt.
    """
    margins, apart = [], (y := models.trial.y) - y.mode()[0]
    unseen = (apart**2).sum() / max(np.count_nonzero(apart), 1)
    unseen *= sum((own @ own) ** 2 for own in weights)
    for codes in [pd.factorize(own)[0] for _, own in models.clusters.items()] or [models.units]:
        sizes = np.bincount(codes, sum(weights)) ** 2
        count = np.count_nonzero(sizes)
        variance = (np.bincount(codes, shares) ** 2).sum() * count / max(count - 1, 1)
        dof = max(sizes.sum() ** 2 / (sizes @ sizes) - 1, 1)
        margins.append(stats.t.ppf((1 + level) / 2, dof) * (variance + unseen) ** 0.5)
    return float(max(margins))


def _balance(models: Models, plan: Comparison, weights: list[np.ndarray]) -> pd.DataFrame:
    trial, terms = models.trial, models.terms
    plain = [trial.weight * (trial.codes == own) for own in (plan.level, 0)]
    plain = [own / own.sum() for own in plain]
    size = (sum(own @ (terms - own @ terms) ** 2 for own in plain) / 2) ** 0.5
    gaps = {"before": plain, "after": weights}
    table = pd.DataFrame(
        {name: (a - b) @ terms / size for name, (a, b) in gaps.items()}, terms.columns
    )
    return table[size > 0].sort_values("before", key=abs, ascending=False, kind="stable")


def _differences(terms: pd.DataFrame, kept: np.ndarray, others: np.ndarray) -> str:
    inside, outside = terms[kept].mean(), terms[others].mean()
    gaps = (abs(inside - outside) / terms[kept | others].std()).nlargest(_MOST_NAMED)
    names = gaps.index[gaps > gaps.max() / 3]
    texts = [
        f"{name} averages {short(inside[name])} against {short(outside[name])}" for name in names
    ]
    return f" In the rows that count, {'; '.join(texts)}." * bool(texts)


def _no_overlap(trial: Trial, models: Models) -> str:
    terms = models.terms
    apart = (terms.groupby(trial.codes).mean().std() / terms.std()).nlargest(1).index
    advice = "leave it out if it follows from the treatment, or make it a category if it is a name"
    cause = "".join(f" They differ most in {name!r}: {advice}." for name in apart)
    return (
        f"The arms of {trial.arm.name!r} do not overlap: the other inputs tell which arm a row is "
        f"in, so no row has a counterpart.{cause}"
    )
