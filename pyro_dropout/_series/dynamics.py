"""Draws of a fitted VAR's weights, and the paths and responses that they produce."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._layers.linear import MaskedLinear
from pyro_dropout._models.var import VAR
from pyro_dropout._models.var.model import with_networks
from pyro_dropout._models.var.seasonal import SeasonalVAR

#: A t has no mean once a log is undone, so no shock is drawn wider than this many scales.
WIDEST_SHOCK = 6.0

#: Beyond this size of the companion matrix, growth is measured by iterating it.
MOST_EIGENVALUES = 40
LONG_RUN, _STRIDE = 80, 8


@dataclass(frozen=True)
class Dynamics:
    """Draws of the map from a period's inputs to its mean, in the model's standardised units."""

    lags: int
    weights: list[Tensor]  # for each layer (draws, n_in, n_out), masks applied
    biases: list[Tensor]  # for each layer (draws or 1, 1, n_out)
    factor: Tensor  # (draws, series, series): a square root of the shocks' scale matrix
    df: float | None  # of Student t shocks
    varies: Tensor  # (series,): 0 for a constant, else 1

    @classmethod
    def at(cls, model: VAR, sites: Mapping[str, Tensor], varies: Tensor) -> "Dynamics":
        """Take draws of the masks, or their means, and of any weights and "bias" in `sites`."""
        layers = [model.linear, *model.layers]
        weights = [masked_weights(layer, sites) for layer in layers]
        if isinstance(model, SeasonalVAR):  # The terms are inputs that reach no hidden unit.
            terms = masked_weights(model.terms, sites) - model.terms.removed
            terms = torch.nn.functional.pad(terms, (0, model.linear.n_out - model.n_series))
            weights[0] = torch.cat([weights[0], terms], dim=-2)
        biases = [
            layer.weight.new_zeros(layer.n_out) if layer.bias is None else layer.bias.detach()
            for layer in layers
        ]
        biases[0] = sites.get("bias", biases[0])
        df = model.likelihood.noise()[1:]
        return cls(
            model.lags,
            weights,
            [bias.reshape(-1, 1, bias.shape[-1]) for bias in biases],
            model.likelihood.factor().expand(len(weights[0]), -1, -1),
            float(df[0]) if df else None,
            varies.to(weights[0]),
        )

    @classmethod
    def at_mean(cls, model: VAR, keep_prob: Mapping[str, Tensor], varies: Tensor) -> "Dynamics":
        return cls.at(model, {name: keep[None] for name, keep in keep_prob.items()}, varies)

    def with_doubt(self, n_rows: int, of_intercepts: bool) -> "Dynamics":
        """Spread the scale matrix, and perhaps the intercepts, which the model holds as points.

        They get their textbook posteriors given the weights: a Normal, and an inverse Wishart
        (by Bartlett's decomposition) whose mean is the point.
        """
        count, size, _ = self.factor.shape
        degrees = (n_rows + size + 1 - torch.arange(size)).to(self.factor)
        diagonal = torch.distributions.Chi2(degrees).sample((count,)).sqrt()
        bartlett = torch.randn_like(self.factor).tril(-1) + diagonal.diag_embed()
        factor = torch.linalg.solve_triangular(bartlett.mT, self.factor, upper=True, left=False)
        bias = self.biases[0].expand(count, 1, -1).clone()
        if of_intercepts:
            bias[..., :size] += torch.randn_like(bias[..., :size]) @ factor.mT
        return replace(self, biases=[bias, *self.biases[1:]], factor=factor * n_rows**0.5)

    def __len__(self) -> int:
        return len(self.weights[0])

    @property
    def n_series(self) -> int:
        return len(self.varies)

    def covariance(self) -> Tensor:
        """Return the covariance of the shocks, ``(draws, series, series)``."""
        return self.factor @ self.factor.mT * (1 if self.df is None else self.df / (self.df - 2))

    def step(self, x: Tensor) -> Tensor:
        """Return the mean, ``(draws, rows, series)``, at inputs ``([draws,] rows, n_in)``."""
        first, *later = (
            partial(_drawn, w, b) for w, b in zip(self.weights, self.biases, strict=True)
        )
        return with_networks(first(Moments(x)), later, self.n_series).mean * self.varies

    def advance(self, state: Tensor, exog: Tensor) -> Tensor:
        """Return the mean that follows lagged values ``(draws, paths, lags * series)``."""
        if len(exog):
            state = torch.cat([state, exog.expand(*state.shape[:-1], -1)], dim=-1)
        return self.step(state)

    def push(self, state: Tensor, row: Tensor) -> Tensor:
        """Make `row` the first lag."""
        return torch.cat([row, state[..., : -self.n_series]], dim=-1)

    def start(self, values: Tensor, paths: int) -> Tensor:
        """Return the state after these `lags` rows, for each draw and path."""
        return values.flip(0).flatten().nan_to_num().expand(len(self), paths, -1)

    def shocks(self, pairs: int) -> Tensor:
        """Draw shocks in opposite pairs, so that they cancel in a linear model's mean forecast."""
        noise = self.factor.new_empty(len(self), pairs, self.n_series).normal_()
        noise = noise * self.widths(noise.new_zeros(len(self), pairs, 1), 0)
        return torch.cat([noise, -noise], dim=1) @ self.factor.mT

    def widths(self, squares: Tensor, count: int) -> Tensor:
        """Draw the scales that make Normal shocks a t, given `count` shocks' sum of squares."""
        if self.df is None:
            return torch.ones_like(squares)
        precision = torch.distributions.Gamma((self.df + count) / 2, (self.df + squares) / 2)
        return precision.sample().rsqrt().clamp(max=WIDEST_SHOCK)

    def simulate(self, values: Tensor, exog: Tensor, pairs: int, calm: int = 0) -> Tensor:
        """Fill the NaN of a run ``(time, series)``, giving ``(draws * paths, time, series)``.

        Each draw has `pairs` pairs of paths, or with 0 one path of expected values. The shocks of
        a row's missing cells are conditioned on those of the cells that are seen. Gaps in the
        first `lags` rows are filled with the mean, and the last `calm` rows have no shocks.
        """
        paths = max(2 * pairs, 1)
        state = self.start(values[: self.lags], paths)
        rows = [row.expand(len(self), paths, -1) for row in values[: self.lags].nan_to_num()]
        matrix = self.factor @ self.factor.mT
        for known, inputs in zip(values[self.lags :], exog[self.lags :].nan_to_num(), strict=True):
            row, missing = known.expand(len(self), paths, -1), known.isnan() & (self.varies > 0)
            if missing.any():
                shaken = pairs and len(rows) < len(values) - calm
                row = self.advance(state, inputs) + (self.shocks(pairs) if shaken else 0)
                if (seen := ~known.isnan() & (self.varies > 0)).any():
                    gain = torch.linalg.solve(matrix[:, seen][..., seen], matrix[:, seen])
                    row = row + (known[seen] - row[..., seen]) @ gain
            rows.append(torch.where(missing, row, known.nan_to_num()))
            state = self.push(state, rows[-1])
        return torch.stack(rows, dim=-2).flatten(0, 1)

    def orthogonal_impulses(self, order: list[int]) -> Tensor:
        """Return the Cholesky factor of the shocks' covariance, with the series in this order.

        It is indexed ``[draw, response, impulse]`` in the series' own order.
        """
        back = torch.tensor(order).argsort()
        varies = self.varies
        covariance = self.covariance() * (varies[:, None] * varies) + (1 - varies).diag()
        return torch.linalg.cholesky(covariance[:, order][..., order])[:, back][..., back] * varies

    def responses(self, impulses: Tensor, recent: Tensor, exog: Tensor, steps: int) -> Tensor:
        """Return ``[draw, step, response, impulse]``, from the moment of the impulse on.

        A response is the gap between two paths without further shocks, one with the impulse and one
        without. For a linear model that is the moving-average matrix times `impulses`, and only a
        network's depends on `recent`, the last `lags` rows, and on the `exog` that it is held at.
        """
        state = self.start(recent, 1 + self.n_series)
        kick = torch.nn.functional.pad(impulses.mT.expand(len(self), -1, -1), (0, 0, 1, 0))
        gaps = []
        for step in range(steps + 1):
            row = self.advance(state, exog) + (0 if step else kick)
            gaps.append((row[:, 1:] - row[:, :1]).mT)
            state = self.push(state, row)
        return torch.stack(gaps, dim=1)

    def growth(self) -> Tensor:
        """Return each linear draw's factor of growth a step: the largest modulus of its roots."""
        width = self.lags * self.n_series
        lagged = self.weights[0][:, :width] * self.varies
        if width > MOST_EIGENVALUES:
            draw, column, target = lagged.nonzero().T.numpy()
            cells = draw, target, column, lagged[lagged != 0].numpy()
            return torch.tensor(long_run_growth(*cells, (self.lags, len(self), self.n_series)))
        basis = torch.eye(width).to(lagged).expand(len(self), -1, -1)
        return torch.linalg.eigvals(self.push(basis, lagged)).abs().amax(-1)

    def unstable(self, x: Tensor) -> Tensor:
        """Return which draws explode. A network has no roots, so it is run on from the rows x."""
        if len(self.weights) == 1:
            return self.growth() > 1 - 1e-9  # A unit root, up to rounding, does not die away.
        width = self.lags * self.n_series
        state = x[-1, :width].expand(len(self), 1, -1)
        for _ in range(LONG_RUN):
            state = self.push(state, self.advance(state, x[-1, width:]) + self.shocks(1)[:, :1])
        return ~(state.abs().amax((1, 2)) <= 10 * x.abs().max())


def long_run_growth(
    draw: np.ndarray, target: np.ndarray, column: np.ndarray, weight: np.ndarray, shape: Any
) -> np.ndarray:
    """Measure growth by iterating the lags' weights. `shape` is ``(lags, draws, series)``."""
    _, draws, size = shape
    cells = draw * size + target, np.ravel_multi_index((column // size, draw, column % size), shape)
    step = sparse.csr_array((weight, cells), (draws * size, np.prod(shape)))
    state, logs = np.random.default_rng(0).normal(size=shape), []
    for _ in range(3 * LONG_RUN // _STRIDE):
        for _ in range(_STRIDE):
            state = np.concatenate([(step @ state.ravel()).reshape(1, draws, size), state[:-1]])
        norm = np.sqrt((state**2).sum((0, 2))).clip(min=1e-300)
        state /= norm[:, None]
        logs.append(np.log(norm) / _STRIDE)
    return np.exp(np.mean(logs[LONG_RUN // _STRIDE :], 0))


def masked_weights(layer: MaskedLinear, sites: Mapping[str, Tensor]) -> Tensor:
    """Return a layer's weights, as drawn if they are in `sites`, times its masks there."""
    weight = sites.get(f"{layer.name}_weight", layer.weight.detach())
    return layer.mask_per_input(sites[layer.name].to(layer.weight)) * weight


def variance_shares(orthogonal: Tensor) -> Tensor:
    """Turn orthogonalised responses into shares, ``[draw, response, step, impulse]``.

    A constant series has no error to share out, and is given to itself.
    """
    parts = orthogonal.square().cumsum(1)
    total = parts.sum(-1, keepdim=True)
    itself = torch.eye(parts.shape[-1]).to(parts)
    return torch.where(total > 0, parts / total, itself).transpose(1, 2)


def _drawn(weight: Tensor, bias: Tensor, x: Any) -> Moments:
    """Apply one layer with its weights as drawn."""
    return Moments((x.mean @ weight if isinstance(x.mean, Tensor) else x.mean.times(weight)) + bias)
