"""A likelihood and a fitted `GLM`, as the engine takes them."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyro
import torch
from pyro import poutine
from scipy.special import logsumexp
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._data.design import Design, as_tensor
from pyro_dropout._data.workers import cut
from pyro_dropout._gaussian.expansion import Expansion, Point, array
from pyro_dropout._gaussian.prior import Blocks
from pyro_dropout.likelihoods._continuous import MIN_SCALE
from pyro_dropout.likelihoods._derived import maximise

#: Quadrature takes a kilobyte for each row, which for a streamed file would be too much at once.
_ROWS_PER_BLOCK = 16_384

_MOST_TOTAL = 1.25


@dataclass(frozen=True)
class Observed:
    """The engine's `Outcome`. It has a likelihood of its own, on the CPU, and y as columns."""

    likelihood: Any
    noise: tuple[Tensor, ...]
    y: Tensor
    weight: np.ndarray
    given: tuple[Tensor, ...] = ()

    @classmethod
    def of(cls, likelihood: Any, y: Tensor, weight: np.ndarray, **given: Any) -> Self:
        """Take a copy of a likelihood, with its parameters as any handlers have them."""
        values = {name: likelihood.param(name) for name, _ in likelihood.named_parameters()}
        own = copy.deepcopy(likelihood).to("cpu", torch.float64)
        own.load_state_dict(values, strict=False)
        taken = [given[name] for name in own.takes if given]
        y, *taken = (part.reshape(len(y), -1).double().cpu() for part in (y, *taken))
        return cls(own, noise_of(own), y, weight, tuple(taken))

    @property
    def noise_scale(self) -> float:
        with poutine.block(), torch.no_grad():
            return float(self.likelihood.noise_scale())

    @property
    def least_noise(self) -> np.ndarray | None:
        is_normal = self.likelihood.additive and self.likelihood.exact
        return (MIN_SCALE / array(self.noise[0])) ** 2 if is_normal else None

    @property
    def is_additive(self) -> bool:
        return self.likelihood.additive

    @property
    def is_logit(self) -> bool:
        return self.likelihood.link == "logit" and self.likelihood.outcome == "class"

    @property
    def is_softmax(self) -> bool:
        return self.likelihood.joint

    def rows(self, index: Any) -> Self:
        given = tuple(own[index] for own in self.given)
        return replace(self, y=self.y[index], weight=self.weight[index], given=given)

    def scaled(self, noise: np.ndarray) -> Self:
        return replace(self, noise=(self.noise[0] * as_tensor(noise),))

    def with_noise(self, noise: np.ndarray) -> Self:
        likelihood = copy.deepcopy(self.likelihood)
        scale = (self.noise[0] * as_tensor(noise) - MIN_SCALE).clamp(min=1e-6 * MIN_SCALE)
        assign(likelihood.log_scale, scale.log())
        return replace(self, likelihood=likelihood, noise=noise_of(likelihood))

    def _blocks(self, point: Point) -> list[tuple[Tensor, Moments, tuple[Tensor, ...]]]:
        """Return y, the predictor, and the noise with what is given, for runs of rows."""
        mean, var = map(as_tensor, point)
        runs = cut(slice(0, len(var)), max(_ROWS_PER_BLOCK // var.shape[1], 256))
        return [
            (
                self.y[at],
                Moments(mean[..., at, :], var[at]),
                (*self.noise, *(own[at] for own in self.given)),
            )
            for at in runs
        ]

    @torch.no_grad()
    def expected(self, point: Point) -> float:
        terms = [
            self.likelihood.expected_log_prob(y, f, *noise) for y, f, noise in self._blocks(point)
        ]
        return float(self.weight @ array(torch.cat(terms).sum(1)))

    @torch.no_grad()
    def log_density(self, point: Point) -> np.ndarray:
        density, blocks = self.likelihood.predictive_log_density, self._blocks(point)
        terms = [
            density(y, f if f.variance().any() else Moments(f.mean), *noise)
            for y, f, noise in blocks
        ]
        return array(torch.cat(terms, -2).sum(-1))

    @torch.enable_grad()
    def plug_in(self, mean: np.ndarray) -> tuple[float, np.ndarray]:
        f = torch.tensor(mean, requires_grad=True)
        total = self.likelihood.log_prob(self.y, f, *self.noise, *self.given).sum(1) @ as_tensor(
            self.weight
        )
        return total.item(), array(torch.autograd.grad(total, f)[0])

    @torch.no_grad()
    def derivatives(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        likelihood = self.likelihood
        if self.least_noise is not None:  # The same, without autograd's overhead.
            curvature = np.zeros_like(point.mean) + array(self.noise[0]) ** -2
            return (array(likelihood.linked(self.y)) - point.mean) * curvature, curvature
        of_rows = _of_softmax if likelihood.joint else _by_autograd
        parts = [of_rows(likelihood, *own) for own in self._blocks(point)]
        slope, curvature = (array(torch.cat(own)) for own in zip(*parts, strict=True))
        usual = likelihood.row_information(as_tensor(point.mean), *self.noise, *self.given)
        if usual is not None:  # Outliers curve a heavy tail the wrong way: take the average.
            curvature = array(usual) * (self.weight @ curvature) / (self.weight @ array(usual))
        return slope, curvature.clip(min=1e-12)

    def entangled(self, point: Point) -> tuple[np.ndarray, ...]:
        if not self.likelihood.entangled:
            return ()
        noise, found = self.noise[0].clone().requires_grad_(), []
        blocks = self._blocks(point)
        for (y, f, (_, *given)), weight in zip(
            blocks, as_tensor(self.weight).split(len(blocks[0][0])), strict=True
        ):
            mean = f.mean.clone().requires_grad_()
            with torch.enable_grad():
                terms = self.likelihood.expected_log_prob(y, Moments(mean, f.var), noise, *given)
                (slope,) = torch.autograd.grad(terms[:, 0] @ weight, noise, create_graph=True)
                seconds = [
                    torch.autograd.grad(-one, (mean, noise), retain_graph=True) for one in slope
                ]
            cross, own = zip(*seconds, strict=True)
            found.append([array(part) for part in (torch.cat(cross, 1), torch.stack(own), slope)])
        crosses, curvatures, slopes = zip(*found, strict=True)
        return np.concatenate(crosses), np.sum(curvatures, axis=0), np.sum(slopes, axis=0)

    @property
    def _most_log_total(self) -> Any:
        """With few events the log rate's posterior is skewed, and a Gaussian's upper tail would
        make up nearly all of E[y]. So the predicted total may not be far above the observed one."""
        if self.likelihood.link != "log" or self.least_noise is not None:
            return np.inf
        return np.log(_MOST_TOTAL * (self.weight @ array(self.y)).clip(min=1e-300))

    def bounded(self, point: Point) -> Point:
        most = self._most_log_total - np.log(self.weight.clip(min=1e-300))[:, None]
        mean = point.mean.clip(max=most)
        return Point(mean, point.var.clip(max=2 * (most - mean)))

    def overshoot(self, mean: np.ndarray) -> np.ndarray:
        if np.isinf(most := self._most_log_total).all():
            return np.zeros(mean.shape[1])
        return (logsumexp(mean, 0, self.weight[:, None]) - most).clip(min=0)

    def most_doubt(self, point: Point) -> float:
        share = 1.0
        while share and self.overshoot(point.mean + share * point.var / 2).any():
            share = 0.8 * share if share * point.var.max() > 0.01 else 0.0
        return share

    def refitted(self, point: Point, *, left_out: bool = False) -> Self:
        if not list(self.likelihood.parameters()):
            return self
        if self.least_noise is not None and not left_out:
            squares = (array(self.likelihood.linked(self.y)) - point.mean) ** 2 + point.var
            return self.with_noise(
                np.average(squares, 0, self.weight) ** 0.5 / array(self.noise[0])
            )
        likelihood, f = copy.deepcopy(self.likelihood), Moments(*map(as_tensor, point))
        shares = as_tensor(self.weight / self.weight.sum())
        score = likelihood.predictive_log_density if left_out else likelihood.expected_log_prob

        def gain(unused: Tensor) -> Tensor:
            return (
                score(self.y, f.shift(0 * unused), *likelihood.noise(), *self.given).sum(1) @ shares
            )

        with poutine.block(), pyro.validation_enabled(False), torch.inference_mode(False):
            maximise(gain, f.mean.new_zeros(1, 1), list(likelihood.parameters()))
        return replace(self, likelihood=likelihood, noise=noise_of(likelihood))


def noise_of(likelihood: Any) -> tuple[Tensor, ...]:
    """Return a likelihood's `noise` from its own parameters, whatever handlers are set."""
    with poutine.block():
        return tuple(part.detach().clone() for part in likelihood.noise())


def _by_autograd(likelihood: Any, y: Tensor, f: Moments, noise: Any) -> tuple[Tensor, Tensor]:
    leaves = [values.clone().requires_grad_() for values in (f.mean, f.variance())]
    with torch.enable_grad():
        total = likelihood.expected_log_prob(y, Moments(*leaves), *noise).sum()
        slope, by_var = torch.autograd.grad(total, leaves, materialize_grads=True)
    return slope, -2 * by_var  # Price's theorem.


def _of_softmax(likelihood: Any, y: Tensor, f: Moments, noise: Any) -> tuple[Tensor, Tensor]:
    """The curvature is the diagonal that acts as the Hessian does on logits that sum to zero."""
    size = f.mean.shape[1]
    observed = (y == torch.arange(size)).to(f.mean)
    # The closed form's own slope is wild in doubtful rows.
    prob = likelihood.predictive_mean(f if f.variance().any() else Moments(f.mean), *noise)
    return observed - prob, prob * (1 - prob) * size / (size - 1)


def around(
    posterior: Any, x: Design, y: Tensor, weight: Tensor, offset: Tensor | None, **given: Any
) -> tuple[Expansion, Blocks]:
    """Return the expansion at a `GLM`'s posterior, and its masks with the priors that it has."""
    model, keep = posterior.model, posterior.keep_prob()["z"]
    with posterior.replay():
        layer, outcome = model.linear, Observed.of(model.likelihood, y, array(weight), **given)
        variance = layer.prior_variance(x, model.likelihood.noise_scale(), weight)
        log_odds = layer.prior.probability().double().logit(1e-15).expand(keep.shape)
        mask, theta = layer.mask_per_input(keep).double(), layer.param("weight").double()
        var = mask * ((1 - mask) * theta**2 + (2 * layer.param("log_scale")).exp())
        bias = theta.new_zeros(layer.n_out) if layer.bias is None else layer.param("bias")
        fitted = x.times(mask * theta) + bias
        fitted = array(fitted if offset is None else fitted + offset.reshape(len(x), -1))
        weights, variance = torch.vstack([mask * theta, bias]), variance.expand(layer.n_in, 1)[:, 0]
    expansion = Expansion(x, outcome, array(weights), array(var), fitted, layer.bias is not None)
    blocks = Blocks(layer.groups.index.cpu().numpy(), array(keep), array(log_odds), array(variance))
    return expansion.at(Point(fitted, expansion.variance_without(np.zeros(0, int)))), blocks
