"""A fitted VAR in the user's units: what forecasts and responses need, and what is saved."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._core.params import to_arrays, to_tensors
from pyro_dropout._core.runtime import isolated
from pyro_dropout._data.scaling import Scaling
from pyro_dropout._models.var import VAR
from pyro_dropout._series.dynamics import Dynamics
from pyro_dropout._series.reading import Columns, Run
from pyro_dropout._series.responses import orthogonal_impulses, responses
from pyro_dropout._series.training import Standard
from pyro_dropout._series.transforms import Transforms, by_shock, by_spread
from pyro_dropout.guides._fixed import restored, saved_origin

#: The most numbers that draws of the weights may take up. Beyond it, more paths share a draw.
MOST_CELLS = 8_000_000
FEWEST_DRAWS = 40


@dataclass(frozen=True)
class Units:
    """The way from the user's tables to the model's numbers."""

    names: Columns
    inputs: Columns
    transforms: Transforms
    series: Scaling
    exog: Scaling

    @classmethod
    def fit(
        cls, runs: Sequence[Run], inputs: Columns, transforms: Transforms, centred: bool
    ) -> "Units":
        names, parts = transforms.names, [transforms.apply(run) for run in runs]
        values = np.concatenate(parts)
        if (scarce := (~np.isnan(values)).sum(0) < 2).any():
            raise ValueError(
                f"Too few values of {names.listed(scarce)}: a series needs at least 2."
                + " A difference needs values in consecutive rows."
                * bool(transforms.order[scarce].any())
            )
        size = np.nanmax(np.abs(np.concatenate([transforms.logs(run) for run in runs])), 0)
        series = by_shock(by_spread(values, size, centred), parts)
        given = np.concatenate([run.exog for run in runs])
        exog = by_spread(given, np.nanmax(np.abs(given), 0), centred)
        if not centred:  # Without an intercept, a constant input plays its part.
            exog = Scaling(0 * exog.centre, np.where(exog.varies, exog.scale, np.abs(exog.centre)))
        return cls(names, inputs, transforms, series, exog)

    def standard(self, run: Run) -> Standard:
        exog = self.exog.apply(run.exog[self.transforms.depth :])
        return Standard(self.series.apply(self.transforms.apply(run)), exog)

    def weights(self, weights: np.ndarray, lags: int) -> tuple[np.ndarray, np.ndarray]:
        """Split ``(..., n_in, series)`` into ``[lag, target, source]`` and ``[target, input]``."""
        size = len(self.names)
        per_input = np.concatenate([np.tile(self.series.inverse, lags), self.exog.inverse])
        weights = weights * per_input[:, None] * self.series.scale
        lagged = weights[..., : lags * size, :].reshape(*weights.shape[:-2], lags, size, size)
        return lagged.swapaxes(-1, -2), weights[..., lags * size :, :].swapaxes(-1, -2)

    def state(self) -> dict[str, Any]:
        labels = {"names": self.names, "inputs": self.inputs}
        scalings = {"series": self.series, "exog": self.exog}
        return {
            **{key: {"labels": c.labels, "named": c.named} for key, c in labels.items()},
            **{key: {"center": s.centre, "scale": s.scale} for key, s in scalings.items()},
            "transforms": self.transforms.kinds,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Units":
        names, inputs = (
            Columns(state[k]["labels"], state[k]["named"]) for k in ("names", "inputs")
        )
        scalings = (Scaling(state[k]["center"], state[k]["scale"]) for k in ("series", "exog"))
        return cls(names, inputs, Transforms(state["transforms"], names), *scalings)


class System:
    """The fitted model, frozen on the CPU in double precision. `state` makes it again."""

    def __init__(self, state: dict[str, Any]) -> None:
        self.state, self.n_rows = state, state["n_rows"]
        self.units = Units.from_state(state["units"])
        self.model = VAR(**state["model"]).double()
        self.model.load_state_dict(to_tensors(state["parameters"]))
        for name, value in to_tensors(state["joint"]).items():
            setattr(self.model.linear, name, value)
        self.guide = restored(self.model, to_tensors(state["keep_prob"]), state)
        self.varies = torch.tensor(self.units.series.varies)

    @classmethod
    def freeze(
        cls, model: VAR, arguments: dict[str, Any], guide: Any, units: Units, n_rows: int
    ) -> "System":
        joint = {name: getattr(model.linear, name) for name in ("joint_index", "joint_factor")}
        state = {
            "model": arguments,
            "parameters": to_arrays(model.state_dict()),
            "joint": to_arrays({name: value for name, value in joint.items() if value is not None}),
            **saved_origin(guide),
            "keep_prob": to_arrays(guide.keep_prob()),
            "units": units.state(),
            "n_rows": n_rows,
        }
        return cls(state)

    def __reduce__(self) -> tuple[Any, ...]:
        return System, (self.state,)

    @contextmanager
    def draws(self, count: int, seed: int, *, cells: int = 0) -> Iterator[Dynamics]:
        """Draw the weights: `count` times if memory allows, with `cells` numbers to come of each.

        Within the context, further draws follow from the same seed.
        """
        cells = max(cells // 2, self.model.linear.weight.numel())
        count = min(count, max(MOST_CELLS // cells, FEWEST_DRAWS))
        with isolated(seed), torch.no_grad():
            yield Dynamics.draw(self.model, self.guide, self.varies, self.n_rows, count)

    def mean(self) -> Dynamics:
        with isolated(0), torch.no_grad():
            return Dynamics.at_mean(self.model, self.guide.keep_prob(), self.varies)

    def rows_needed(self, run: Run) -> int:
        """Count back to the last `lags` whole rows of a run, or as far as still matters."""
        lags, transforms = self.model.lags, self.units.transforms
        known = ~np.isnan(transforms.apply(run))
        whole = np.lib.stride_tricks.sliding_window_view(known.all(1), lags).all(1)
        # A simulation forgets its start, but must pass through every series' last value.
        earliest_end = len(known) - 1 - known[::-1].argmax(0).max()
        start = max(*np.flatnonzero(whole)[-1:], earliest_end - 4 * lags - 12, 0)
        return len(run.levels) - int(start)

    def recent(self, run: Run) -> Run:
        """Return the end of a run, from which a forecast is simulated."""
        needed = self.model.lags + self.units.transforms.depth
        if len(run.levels) < needed:
            raise ValueError(f"history needs at least {needed} rows; got {len(run.levels)}.")
        if (absent := np.isnan(self.units.transforms.apply(run)).all(0)).any():
            names = self.units.names.listed(absent)
            raise ValueError(f"The history has too few values of {names} to forecast from.")
        return run.rows(slice(-self.rows_needed(run), None))

    def paths(self, dynamics: Dynamics, recent: Run, exog: np.ndarray, count: int) -> np.ndarray:
        """Return `count` futures in levels, one step for each row of `exog`."""
        units, steps = self.units, len(exog)
        past = units.standard(recent)
        values = np.concatenate([past.values, np.full((steps, len(units.names)), np.nan)])
        exog = np.concatenate([past.exog, units.exog.apply(exog)])
        pairs = math.ceil(count / 2 / len(dynamics))
        paths = dynamics.simulate(torch.tensor(values), torch.tensor(exog), pairs)
        # Pair by pair, so that the surplus is taken evenly from the draws.
        paths = paths.unflatten(0, (-1, 2, pairs)).permute(2, 0, 1, 3, 4).flatten(0, 2)[:count]
        return units.transforms.undo(units.series.undo(paths.numpy()), recent)[:, -steps:].copy()

    def responses(
        self, run: Run, steps: int, order: list[int] | None, count: int, seed: int
    ) -> Tensor:
        """Return responses to unit impulses, or with an `order` to orthogonal ones."""
        scaling = self.units.series
        past = self.units.standard(run.rows(slice(-self.rows_needed(run), None)))
        filled = self.mean().simulate(torch.tensor(past.values), torch.tensor(past.exog), 0)
        start = filled[0, -self.model.lags :], torch.tensor(past.exog[-1]).nan_to_num()
        unit = torch.eye(len(self.varies), dtype=torch.float64)
        with self.draws(count, seed, cells=(steps + 1) * len(unit) ** 2) as dynamics:
            impulses = unit * self.varies if order is None else orthogonal_impulses(dynamics, order)
            paths = responses(dynamics, impulses, *start, steps)
        paths *= torch.tensor(scaling.scale)[:, None]
        if order is None:
            paths *= torch.tensor(scaling.inverse)
            paths[:, 0] = unit
        return paths
