"""The way from the user's tables to the model's numbers, and back."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from pyro_dropout._data.scaling import Scaling, varies
from pyro_dropout._models.var import VAR
from pyro_dropout._models.var.seasonal import SeasonalVAR
from pyro_dropout._series.reading import Columns, Run
from pyro_dropout._series.screen import SHORT_LAGS, Screen
from pyro_dropout._series.seasons import Terms, clock, fewest_values
from pyro_dropout._series.transforms import Transforms, first_order


@dataclass(frozen=True)
class Standard:
    """One run in the model's units."""

    values: np.ndarray  # (time, series), with NaN where missing
    exog: np.ndarray  # (time, inputs), followed by any terms
    place: np.ndarray  # (time,): in the first season, or 0


@dataclass(frozen=True)
class Pattern:
    """The trend and the seasons that are taken out of each transformed series."""

    terms: Terms
    offered: np.ndarray  # (1 + seasons, series): whether it may have a trend, and each season
    removed: np.ndarray  # (terms, series)

    def only(self, kept: np.ndarray) -> "Pattern | None":
        """Return it without the trends and seasons that are not `kept`, if that changes it."""
        removed = self.removed * kept[self.terms.layout[0]]
        return None if np.array_equal(removed, self.removed) else replace(self, removed=removed)


@dataclass(frozen=True)
class Units:
    """Transforms, then centres and scales, and the pattern if the model has terms."""

    names: Columns
    inputs: Columns
    transforms: Transforms
    series: Scaling
    exog: Scaling
    pattern: Pattern | None = None

    @classmethod
    def fit(
        cls,
        runs: Sequence[Run],
        inputs: Columns,
        transforms: Transforms,
        centred: bool,
        terms: Terms | None,
        pattern: Pattern | None = None,
    ) -> "Units":
        """Without a `pattern`, that of any `terms` is estimated."""
        names = transforms.names
        values = np.concatenate([transforms.apply(run) for run in runs])
        if (scarce := (~np.isnan(values)).sum(0) < 2).any():
            raise ValueError(
                f"Too few values of {names.listed(scarce)}: a series needs at least 2."
                + " A difference needs values in consecutive rows."
                * bool(transforms.order[scarce].any())
            )
        size = np.nanmax(np.abs(np.concatenate([transforms.logs(run) for run in runs])), 0)
        given = np.concatenate([run.exog for run in runs])
        exog = by_spread(given, np.nanmax(np.abs(given), 0), centred)
        if not centred:  # Without an intercept, a constant input plays its part.
            exog = Scaling(0 * exog.centre, np.where(exog.varies, exog.scale, np.abs(exog.centre)))
        units = cls(names, inputs, transforms, by_spread(values, size, centred), exog)
        if terms is not None:
            units = replace(units, pattern=pattern or units._pattern(runs, terms))
        standard = [units.standard(run).values for run in runs]
        return replace(units, series=by_shock(units.series, standard))

    def _pattern(self, runs: Sequence[Run], terms: Terms) -> Pattern:
        standard, depth = [self.standard(run) for run in runs], self.transforms.depth
        exog = np.concatenate([run.exog for run in standard])
        columns = terms.at(np.concatenate([clock(run)[depth:] for run in runs]))
        offered = offered_terms(runs, self.transforms, terms) & self.series.varies
        groups, removed = terms.layout[0], np.zeros((columns.shape[1], len(self.names)))
        # Too few lags to stand in for the season.
        lags = max(terms.period // 3, 1) if terms.period > 1 else SHORT_LAGS
        for i in np.flatnonzero(offered.any(0)):
            values, own = [run.values[:, i] for run in standard], columns * offered[groups, i]
            removed[:, i] = Screen.of(values, exog, own, groups, lags).pattern()
        return Pattern(terms, offered, removed * self.series.scale)

    @property
    def seasons(self) -> list[float]:
        """The number of rows in each season."""
        return self.pattern.terms.lengths if self.pattern else []

    @property
    def standstill(self) -> np.ndarray:
        """The model's value for a difference of zero, or NaN for a series in levels."""
        return np.where(
            self.transforms.order > 0, -self.series.centre * self.series.inverse, np.nan
        )

    def model(self, arguments: dict[str, Any]) -> VAR:
        """Return a fresh model for values in these units."""
        if self.pattern is None:
            return VAR(**arguments)
        removed = self.pattern.removed * self.series.inverse
        return SeasonalVAR(removed, self.pattern.offered, self.pattern.terms.layout, **arguments)

    def standard(self, run: Run, future: np.ndarray | None = None) -> Standard:
        """Convert a run. Each row of `future` inputs adds a row of unknown values."""
        depth, future = self.transforms.depth, run.exog[:0] if future is None else future
        unknown = np.full((len(future), len(self.names)), np.nan)
        values = np.concatenate([self.transforms.apply(run), unknown])
        exog = self.exog.apply(np.concatenate([run.exog[depth:], future]))
        place = np.zeros(len(values))
        if self.pattern is not None:
            times = clock(run, len(future))[depth:]
            terms, place = (
                self.pattern.terms.at(times) * run.placed,
                times % self.pattern.terms.period,
            )
            values, exog = values - terms @ self.pattern.removed, np.hstack([exog, terms])
        return Standard(self.series.apply(values), exog, place)

    def transformed(self, values: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the model's values as transformed series. `x` is as `Standard.exog`."""
        values, pattern = self.series.undo(values), self.pattern
        return values + (0 if pattern is None else x[:, len(self.inputs) :] @ pattern.removed)

    def weights(self, weights: np.ndarray, lags: int) -> tuple[np.ndarray, np.ndarray]:
        """Split ``(..., n_in, series)`` into ``[lag, target, source]`` and ``[target, input]``."""
        size = len(self.names)
        per_input = np.concatenate([np.tile(self.series.inverse, lags), self.exog.inverse])
        weights = weights[..., : len(per_input), :] * per_input[:, None] * self.series.scale
        lagged = weights[..., : lags * size, :].reshape(*weights.shape[:-2], lags, size, size)
        return lagged.swapaxes(-1, -2), weights[..., lags * size :, :].swapaxes(-1, -2)

    def state(self) -> dict[str, Any]:
        labels = {"names": self.names, "inputs": self.inputs}
        scalings = {"series": self.series, "exog": self.exog}
        return {
            **{key: {"labels": c.labels, "named": c.named} for key, c in labels.items()},
            **{key: {"center": s.centre, "scale": s.scale} for key, s in scalings.items()},
            "transforms": self.transforms.kinds,
            "pattern": self.pattern and asdict(self.pattern),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Units":
        names, inputs = (
            Columns(state[k]["labels"], state[k]["named"]) for k in ("names", "inputs")
        )
        series, exog = (Scaling(state[k]["center"], state[k]["scale"]) for k in ("series", "exog"))
        saved = state["pattern"]
        pattern = saved and Pattern(Terms(**saved["terms"]), saved["offered"], saved["removed"])
        transforms = Transforms(state["transforms"], names, pattern.terms.period if pattern else 1)
        return cls(names, inputs, transforms, series, exog, pattern)


def offered_terms(runs: Sequence[Run], transforms: Transforms, terms: Terms) -> np.ndarray:
    """Return which series may have a trend, and which each season.

    A difference makes the trend an intercept, and a seasonal one removes the first season too.
    """
    count = sum((~np.isnan(run.levels)).sum(0) for run in runs)
    offered = np.array([transforms.order == 0, *(count >= fewest_values(n) for n in terms.lengths)])
    offered[1:2] &= ~transforms.seasonal
    return offered


def by_spread(values: np.ndarray, size: np.ndarray, centred: bool) -> Scaling:
    """Standardise what varies by more than the rounding in levels of this size."""
    # Logs and second differences add up the rounding of several levels.
    moves = varies(np.nanmin(values, 0), np.nanmax(values, 0), 16 * size)
    centre = np.where(moves, np.nanmean(values, 0) * centred, np.nanmedian(values, 0))
    return Scaling(centre, np.nanstd(values, 0) * moves)


def by_shock(scaling: Scaling, runs: Sequence[np.ndarray]) -> Scaling:
    """Rescale standardised runs by the error of each series' AR(1), so one prior suits them all."""
    error = np.ma.masked_invalid(first_order(runs)[1])
    return Scaling(scaling.centre, scaling.scale * error.std(0).filled(1.0).clip(min=1e-3))
