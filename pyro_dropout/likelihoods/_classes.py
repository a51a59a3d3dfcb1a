"""Likelihoods for class labels."""

import math

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from pyro_dropout._core.checks import check_count
from pyro_dropout._core.moments import Moments
from pyro_dropout.likelihoods._base import PREDICTION_POINTS, Likelihood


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


class Categorical(Likelihood):
    """y ~ Categorical(softmax(f)), with labels counting from 0. See `Likelihood`.

    The expectation over the logits takes fixed Sobol points, and uses the logits' covariance
    where the layer supplies it.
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
        return f.log_softmax(-1).gather(-1, y.long().expand(*f.shape[:-1], 1))

    def points(self, f: Moments, count: int) -> tuple[Tensor, Tensor]:
        points = f.joint_points(2 * count)
        return points, points.new_full((len(points),), 1 / len(points))

    def predictive_mean(self, f: Moments, *noise: Tensor) -> Tensor:
        return self.points(f, PREDICTION_POINTS)[0].softmax(-1).mean(0)

    def allows(self, y: Tensor) -> Tensor:
        return (y == y.round()) & (y >= 0) & (y < self.n_outputs)

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        shares = torch.bincount(y[:, 0].long(), weight[:, 0], self.n_outputs)
        logits = shares.clamp(min=1e-6).log()
        return logits - logits.mean()

    def information(self) -> float:
        return (1 - 1 / self.n_outputs) / self.n_outputs
