"""Likelihoods for class labels."""

import math

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from pyro_dropout._core.checks import check_count
from pyro_dropout._core.moments import Moments
from pyro_dropout.likelihoods._base import PREDICTION_POINTS, Likelihood

#: Up to this variance of the logits, the tilted softmax is within 0.002 of the expected one.
_SMALL_VARIANCE = 0.2


def _probit_width(f: Moments) -> Tensor:
    return (1 + math.pi / 8 * f.variance()).sqrt()


class Bernoulli(Likelihood):
    """y ~ Bernoulli(sigmoid(f)). See `Likelihood` for the parameters.

    Predictions use E[sigmoid(f)] = sigmoid(mean / sqrt(1 + pi var / 8)) (Maeda, eq. 9).
    ``expectation="closed_form"`` trains on its counterpart for E[log sigmoid(f)] (Wang & Manning,
    section 2.4), which is cheaper than quadrature and a few percent less accurate.
    """

    key, outcome, link, ratio = "bernoulli", "class", "logit", "odds"
    title, effect = "logistic regression", "the log-odds of {target} = {event}"
    support = "the labels 0 and 1"

    def distribution(self, f: Tensor, *noise: Tensor) -> dist.Bernoulli:
        return dist.Bernoulli(logits=f, validate_args=False)

    def log_prob(self, y: Tensor, f: Tensor, *noise: Tensor) -> Tensor:
        return logsigmoid((2 * y - 1) * f)

    def expected_log_prob(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        is_logistic = type(self).log_prob is Bernoulli.log_prob
        if not is_logistic or self.expectation not in ("auto", "quadrature"):
            return super().expected_log_prob(y, f, *noise)
        # The points are symmetric, so the label's sign can go on the mean, once for all of them.
        return Moments((2 * y - 1) * f.mean, f.var).expect(logsigmoid, self.n_points)

    def closed_form(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        return _probit_width(f) * self.predictive_log_density(y, f)

    def predictive_log_density(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        return self.log_prob(y, f.mean / _probit_width(f))

    def predictive_mean(self, f: Moments, *noise: Tensor) -> Tensor:
        return self.predictive_log_density(f.mean.new_ones(()), f).exp()

    def allows(self, y: Tensor) -> Tensor:
        return (y == 0) | (y == 1)

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        return (weight * y).sum(0).logit(1e-6)

    def information(self) -> float:
        return 0.25


def _softmax(logits: Tensor) -> Tensor:
    """Over a short last axis, torch's own is several times slower."""
    odds = (logits - logits.detach().amax(-1, keepdim=True)).exp()
    return odds / odds.sum(-1, keepdim=True)


def _own(y: Tensor, values: Tensor) -> Tensor:
    return values.gather(-1, y.long().expand(*values.shape[:-1], 1))


def _tilted(f: Moments) -> tuple[Tensor, Tensor]:
    """Return logits and a number, such that E[logsumexp(f)] <= logsumexp(logits) + that number.

    It is Jensen's inequality for f less its average under softmax(mean) (Knowles & Minka 2011).
    To first order in the variance the two sides are equal, and softmax(logits) is E[softmax(f)].
    """
    prob, var = _softmax(f.mean), f.variance()
    leaning = prob * var if f.cov is None else (f.cov @ prob[..., None])[..., 0]
    return f.mean + 0.5 * var - leaning, 0.5 * (prob * leaning).sum(-1, keepdim=True)


class Categorical(Likelihood):
    """y ~ Categorical(softmax(f)), with labels counting from 0. See `Likelihood`.

    The expectation over the logits takes fixed Sobol points, and uses the logits' covariance
    where the layer supplies it. ``expectation="closed_form"`` takes a lower bound that costs one
    point's work, and is tight where the logits' variance is small.
    """

    key, outcome, link, ratio = "categorical", "class", "logit", "odds"
    title = "multinomial logistic regression"
    effect = "the log-odds of a class against the average class"
    support = "class numbers from 0 to n_outputs - 1"
    joint = True

    def build(self) -> None:
        check_count("n_outputs, the number of classes,", self.n_outputs, minimum=2)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    def distribution(self, f: Tensor, *noise: Tensor) -> dist.Categorical:
        return dist.Categorical(logits=f, validate_args=False)

    def log_prob(self, y: Tensor, f: Tensor, *noise: Tensor) -> Tensor:
        return _own(y, f) - f.logsumexp(-1, keepdim=True)

    def closed_form(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        logits, penalty = _tilted(f)
        return _own(y, f.mean) - logits.logsumexp(-1, keepdim=True) - penalty

    def points(self, f: Moments, count: int) -> tuple[Tensor, Tensor]:
        return f.joint_points(2 * count)

    def predictive_log_density(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        if self.expectation != "closed_form":
            return super().predictive_log_density(y, f, *noise)
        return _own(y, self.predictive_mean(f)).clamp(min=torch.finfo(f.mean.dtype).tiny).log()

    def predictive_mean(self, f: Moments, *noise: Tensor) -> Tensor:
        if self.expectation != "closed_form" or f.var is None or f.cov is not None:
            return self._averaged(f)
        prob = _softmax(_tilted(f)[0])
        # A rare class's variance does no harm: the tilt gives its lognormal mean.
        if (wide := (prob * f.var**2).sum(-1) > _SMALL_VARIANCE**2).any():
            prob[wide] = self._averaged(Moments(f.mean[wide], f.var.expand_as(prob)[wide]))
        return prob

    def _averaged(self, f: Moments) -> Tensor:
        return _softmax(self.points(f, PREDICTION_POINTS)[0]).mean(0)

    def allows(self, y: Tensor) -> Tensor:
        return (y == y.round()) & (y >= 0) & (y < self.n_outputs)

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        shares = torch.bincount(y[:, 0].long(), weight[:, 0], self.n_outputs)
        logits = shares.clamp(min=1e-6).log()
        return logits - logits.mean()

    def information(self) -> float:
        return (1 - 1 / self.n_outputs) / self.n_outputs
