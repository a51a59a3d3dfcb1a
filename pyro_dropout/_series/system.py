"""A fitted VAR in the user's units: what forecasts and responses need, and what is saved."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._core.params import to_arrays, to_tensors
from pyro_dropout._core.runtime import isolated
from pyro_dropout._models.var import VAR
from pyro_dropout._series.conditions import MOST_CONDITIONS, departures
from pyro_dropout._series.dynamics import Dynamics
from pyro_dropout._series.reading import Run
from pyro_dropout._series.sampled import SampledVAR, with_the_engines_floor
from pyro_dropout._series.transforms import WINDOW
from pyro_dropout._series.units import Units
from pyro_dropout._variational.draws import draw_in_passes, join
from pyro_dropout.guides._fixed import restored, saved_origin

#: The most numbers that draws of the weights may take up. Beyond it, more paths share a draw.
MOST_CELLS = 8_000_000
FEWEST_DRAWS = 40


class System:
    """The fitted model, frozen on the CPU in double precision. `state` makes it again."""

    def __init__(self, state: dict[str, Any]) -> None:
        self.state, self.n_rows = state, state["n_rows"]
        self.units = Units.from_state(state["units"])
        self.model = self.units.model(state["model"]).double()
        self.model.load_state_dict(to_tensors(state["parameters"]))
        self.sampled = state["sampled"] and SampledVAR(**state["sampled"])
        if self.sampled:
            with_the_engines_floor(self.model)
        self.guide = restored(self.model, to_tensors(state["keep_prob"]), state)
        self.varies = torch.tensor(self.units.series.varies)

    @classmethod
    def freeze(
        cls, model: VAR, arguments: dict[str, Any], guide: Any, units: Units, **rest: Any
    ) -> "System":
        """The `rest` are ``n_rows``, and what `Equations` gave as ``sampled`` or ``joint``."""
        state = {
            "model": arguments,
            "parameters": to_arrays(model.state_dict()),
            **saved_origin(guide),
            "keep_prob": to_arrays(guide.keep_prob()),
            "units": units.state(),
        }
        return cls(state | rest)

    def __reduce__(self) -> tuple[Any, ...]:
        return System, (self.state,)

    @contextmanager
    def draws(self, count: int, seed: int, *, cells: int = 0) -> Iterator[Dynamics]:
        """Draw the weights: `count` times if memory allows, with `cells` numbers to come of each.

        Within the context, further draws follow from the same seed.
        """
        model = self.model
        cells = max(cells // 2, model.linear.weight.numel())
        count = min(count, max(MOST_CELLS // cells, FEWEST_DRAWS))
        with isolated(seed), torch.no_grad():
            drawn = Dynamics.at(model, self.sites(count), self.varies)
            has_points = model.linear.bias is not None and not self.sampled
            yield drawn.with_doubt(self.n_rows, has_points) if model.occam else drawn

    def sites(self, count: int) -> dict[str, Tensor]:
        """Draw the masks and the weights: from the chains if there are any, else from the guide."""
        model, layer = self.model, self.model.linear
        if self.sampled:
            return self.sampled.sites(model, count)
        call = model.prepare(layer.weight.new_zeros(1, model.n_features))
        sites = join(draw_in_passes(model, self.guide, ["y"], call, count, True)).latent
        if joint := to_tensors(self.state["joint"]):
            index = joint["joint_index"].T.expand(count, -1, -1)
            noise = (sites["z_weight"] - layer.weight) / layer.log_scale.exp()
            moved = torch.einsum("tij,djt->dit", joint["joint_factor"], noise.gather(1, index))
            sites["z_weight"].scatter_(1, index, layer.weight.gather(0, index[0]) + moved)
        return sites

    def keep_prob(self) -> dict[str, Tensor]:
        return self.sampled.keep_prob(self.model) if self.sampled else self.guide.keep_prob()

    def mean(self) -> Dynamics:
        with isolated(0), torch.no_grad():
            if self.sampled:
                return Dynamics.at(self.model, self.sampled.mean_sites(self.model), self.varies)
            return Dynamics.at_mean(self.model, self.guide.keep_prob(), self.varies)

    def rows_needed(self, run: Run) -> int:
        """Count back to the last `lags` whole rows of a run, or as far as still matters."""
        lags, transforms = self.model.lags, self.units.transforms
        known = ~np.isnan(transforms.apply(run))
        whole = np.lib.stride_tricks.sliding_window_view(known.all(1), lags).all(1)
        # A simulation forgets its start, but must pass through every series' last value.
        earliest_end = len(known) - 1 - known[::-1].argmax(0).max()
        start = max(*np.flatnonzero(whole)[-1:], earliest_end - 4 * lags - 12, 0)
        # A seasonal difference builds on the last level that is known at each place in the season.
        for column in np.flatnonzero(transforms.seasonal):
            seen = np.flatnonzero(~np.isnan(run.levels[:, column]))[::-1]
            latest = seen[np.unique(seen % transforms.span[column], return_index=True)[1]]
            start = latest.min(initial=start)
        return len(run.levels) - int(start) + WINDOW * bool(len(transforms.smoothed))

    def recent(self, run: Run) -> Run:
        """Return the end of a run, from which a forecast is simulated."""
        needed = self.model.lags + self.units.transforms.depth
        if len(run.levels) < needed:
            raise ValueError(f"history needs at least {needed} rows; got {len(run.levels)}.")
        if (absent := np.isnan(self.units.transforms.apply(run)).all(0)).any():
            names = self.units.names.listed(absent)
            raise ValueError(f"The history has too few values of {names} to forecast from.")
        return run.rows(slice(-self.rows_needed(run), None))

    def paths(
        self, dynamics: Dynamics, run: Run, exog: np.ndarray, given: np.ndarray | None, count: int
    ) -> np.ndarray:
        """Return `count` futures of a run in levels, one step for each row of `exog`.

        They pass through the cells of `given`, ``(steps, series)``, that are not NaN.
        """
        units, wanted, transforms = self.units, len(exog), self.units.transforms
        if given is not None and (ragged := self._ragged_rows(run, given)):
            # What is given also tells of the cells that are missing just before it.
            given = np.concatenate([run.levels[-ragged:], given])
            exog = np.concatenate([run.exog[-ragged:], exog])
            run = run.rows(slice(-ragged))
        recent, steps = self.recent(run), len(exog)
        rows = units.standard(recent, exog)
        pairs = math.ceil(count / 2 / len(dynamics))
        calm = 0 if given is None else steps
        drawn = dynamics.simulate(torch.tensor(rows.values), torch.tensor(rows.exog), pairs, calm)
        paths = units.transformed(drawn.numpy(), rows.exog)
        paths = transforms.summed(paths, transforms.logs(recent))[:, -steps:]
        if given is not None:
            paths += departures(dynamics, units, paths, given)
        # Pair by pair, so that the surplus is taken evenly from the draws.
        paths = paths.reshape(-1, 2, pairs, *paths.shape[1:]).transpose(2, 0, 1, 3, 4)
        paths = transforms.unlog(paths.reshape(-1, *paths.shape[3:])[:count, -wanted:].copy())
        if given is not None:  # Rounding would give a known value a band.
            np.copyto(paths, given[-wanted:], where=~np.isnan(given[-wanted:]))
        return paths

    def _ragged_rows(self, run: Run, given: np.ndarray) -> int:
        """Count the rows after the last whole one, if they can all be made conditions."""
        known = ~np.isnan(run.levels)
        count = int(known.all(1)[::-1].argmax())
        before, cells = len(known) - count, known[len(known) - count :].sum()
        is_short = before < self.model.lags + self.units.transforms.depth
        return 0 if is_short or cells + (~np.isnan(given)).sum() > MOST_CONDITIONS else count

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
            impulses = unit * self.varies if order is None else dynamics.orthogonal_impulses(order)
            paths = dynamics.responses(impulses, *start, steps)
        paths *= torch.tensor(scaling.scale)[:, None]
        if order is None:
            paths *= torch.tensor(scaling.inverse)
            paths[:, 0] = unit
        return paths
