"""Classes in an order, such as ratings."""

from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from pyro_dropout._core.checks import check_count
from pyro_dropout._core.params import assign
from pyro_dropout._core.protocols import Curvature
from pyro_dropout.likelihoods._base import Likelihood

#: Stands for the cut points below the first class and above the last.
_FAR = 1e9


class _Ranks(dist.OrderedLogistic):
    @property
    def mean(self) -> Tensor:
        return self.probs @ torch.arange(self.probs.shape[-1]).to(self.probs)


class Ordinal(Likelihood):
    """P(y <= c) = sigmoid(cut_c - f), with labels counting from 0 and the cut points learned.

    Parameters
    ----------
    n_classes : int
        An estimator takes it from y. See `Likelihood` for the other parameters.

    Examples
    --------
    >>> from pyro_dropout import GLM
    >>> GLM(4, Ordinal(n_classes=5)).likelihood.noise()[0].shape
    torch.Size([4])
    """

    key, outcome, ratio = "ordinal", "class", "odds"
    title, effect = "ordinal logistic regression", "the log-odds of a higher {target}"
    support = "class numbers from 0 to n_classes - 1"
    ordered = entangled = True
    shares: Tensor

    def __init__(self, n_outputs: int = 1, *, n_classes: int = 3, **options: Any) -> None:
        check_count("n_classes", n_classes, minimum=2)
        self.n_classes = n_classes
        super().__init__(n_outputs, **options)

    def settings_for(self, y: np.ndarray, weight: np.ndarray) -> dict[str, Any]:
        return {"n_classes": int(y.max()) + 1}

    def build(self) -> None:
        # The first cut point, and then the logarithms of the gaps.
        self.steps = nn.Parameter(torch.zeros(self.n_classes - 1))
        self.register_buffer("shares", torch.full((self.n_classes,), 1 / self.n_classes))

    def noise(self) -> tuple[Tensor, ...]:
        steps = self.param("steps")
        return (torch.cat([steps[:1], steps[1:].exp() + 1e-6]).cumsum(0),)

    def distribution(self, f: Tensor, *noise: Tensor) -> _Ranks:
        return _Ranks(f, noise[0], validate_args=False)

    def log_prob(self, y: Tensor, f: Tensor, *noise: Tensor) -> Tensor:
        lower = pad(noise[0], (1, 0), value=-_FAR)[y.long()]
        upper = pad(noise[0], (0, 1), value=_FAR)[y.long()]
        return logsigmoid(upper - f) + logsigmoid(f - lower) + (-(lower - upper).expm1()).log()

    def allows(self, y: Tensor) -> Tensor:
        return (y == y.round()) & (y >= 0) & (y < self.n_classes)

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        counts = torch.bincount(y.flatten().long(), weight.expand_as(y).flatten(), self.n_classes)
        assign(self.shares, (counts + 1e-6) / (counts + 1e-6).sum())
        cuts = self.shares.cumsum(0)[:-1].logit()
        assign(self.steps, torch.cat([cuts[:1], cuts.diff().log()]))
        return y.new_zeros(self.n_outputs) - (0 if offset is None else (weight * offset).sum(0))

    def information(self) -> Tensor:
        return (1 - (self.shares**3).sum()).clamp(min=0.75) / 3

    def curvature(self, n_rows: float) -> Curvature:
        shares = torch.cat([self.information()[None], self.shares[1:-1]])
        return {self.steps: 2 * n_rows * shares + 1}
