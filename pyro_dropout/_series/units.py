"""The way from the user's tables to the model's numbers, and back."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from pyro_dropout._data.scaling import Scaling, varies
from pyro_dropout._models.var import VAR
from pyro_dropout._models.var.seasonal import SeasonalVAR, harmonics
from pyro_dropout._series.reading import Columns, Run
from pyro_dropout._series.screen import SHORT_LAGS, Screen
from pyro_dropout._series.seasons import FEWEST_CYCLES, Terms, clock
from pyro_dropout._series.transforms import Transforms, first_order


@dataclass(frozen=True)
class Standard:
    """One run in the model's units."""

    values: np.ndarray  # (time, series), with NaN where missing
    exog: np.ndarray  # (time, inputs), followed by any terms


@dataclass(frozen=True)
class Pattern:
    """The trend and the season that are taken out of each transformed series."""

    terms: Terms
    offered: np.ndarray  # (1 or 2, series): whether it may have a trend, and a season
    removed: np.ndarray  # (terms, series)

    def only(self, kept: np.ndarray) -> "Pattern | None":
        """Return it without the trends and seasons that are not `kept`, if that changes it."""
        removed = offered_columns(self.removed.T, kept.T).T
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
        offered = offered_terms(runs, self.transforms, terms.period) & self.series.varies
        removed = np.zeros((terms.period, len(self.names)))
        # Too few lags to stand in for the season.
        lags = max(terms.period // 3, 1) if terms.period > 1 else SHORT_LAGS
        for i in np.flatnonzero(offered.any(0)):
            own = offered_columns(columns, offered[:, i])
            screen = Screen.of([run.values[:, i] for run in standard], exog, own, lags)
            removed[:, i] = screen.pattern()
        return Pattern(terms, offered, removed * self.series.scale)

    @property
    def period(self) -> int:
        """The number of rows in a season, or 1."""
        return self.pattern.terms.period if self.pattern else 1

    def model(self, arguments: dict[str, Any]) -> VAR:
        """Return a fresh model for values in these units."""
        if self.pattern is None:
            return VAR(**arguments)
        removed = self.pattern.removed * self.series.inverse
        return SeasonalVAR(removed, self.pattern.offered, **arguments)

    def standard(self, run: Run, future: np.ndarray | None = None) -> Standard:
        """Convert a run. Each row of `future` inputs adds a row of unknown values."""
        depth, future = self.transforms.depth, run.exog[:0] if future is None else future
        unknown = np.full((len(future), len(self.names)), np.nan)
        values = np.concatenate([self.transforms.apply(run), unknown])
        exog = self.exog.apply(np.concatenate([run.exog[depth:], future]))
        if self.pattern is not None:
            terms = self.pattern.terms.at(clock(run, len(future))[depth:])
            values, exog = values - terms @ self.pattern.removed, np.hstack([exog, terms])
        return Standard(self.series.apply(values), exog)

    def transformed(self, values: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the model's values as transformed series. The rows of `x` end with any terms."""
        values, pattern = self.series.undo(values), self.pattern
        return values + (0 if pattern is None else x[:, -self.period :] @ pattern.removed)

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


def offered_terms(runs: Sequence[Run], transforms: Transforms, period: int) -> np.ndarray:
    """Return which series may have a trend, and unless the period is 1, which a season.

    A difference makes the trend an intercept, and a seasonal one removes the season too.
    """
    count = sum((~np.isnan(run.levels)).sum(0) for run in runs)
    season = ~transforms.seasonal & (count >= FEWEST_CYCLES * period)
    return np.array([transforms.order == 0, season][:period])


def offered_columns(columns: np.ndarray, offered: np.ndarray) -> np.ndarray:
    """Zero the columns, one for each term, of a trend or a season that is not `offered`."""
    return columns * offered[..., harmonics(columns.shape[1]).clip(max=1)]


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
