"""Noise that varies with the inputs, leans, has heavy tails, or is shared between targets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_dropout._core.moments import Moments
from pyro_dropout._data.design import Design, as_tensor
from pyro_dropout._gaussian.expansion import array
from pyro_dropout.likelihoods import Normal


@dataclass(frozen=True)
class Size:
    """The logarithm of a factor on the noise: a sum of broken lines, held within `limits`.

    Attributes
    ----------
    features : array of int
        What each line runs along: a column of the model, or from -k to -1 an output's mean.
    knots, values : lists of arrays, shapes (m,) and (m, k)
        Beyond its knots a line is level.
    limits : array, shape (2, k)
    is_whole : bool
        Whether a mean is the whole predictor, or only what the terms add to it.
    """

    features: np.ndarray
    knots: list[np.ndarray]
    values: list[np.ndarray]
    limits: np.ndarray
    is_whole: bool = True

    def of(self, x: Design | Callable[[np.ndarray], np.ndarray], mean: np.ndarray) -> np.ndarray:
        """Return the factor for each row and target. `x` may be a function that gives columns."""
        is_column = self.features >= 0
        along = np.empty((len(mean), len(self.features)))
        if len(index := self.features[is_column]):
            along[:, is_column] = (
                x(index)
                if callable(x)
                else array(
                    x.stack(lambda part: part.columns(as_tensor(index).to(x.device)), len(index))
                )
            )
        along[:, ~is_column] = mean[:, self.features[~is_column]]
        total = np.zeros((len(mean), self.limits.shape[1]))
        for own, knots, values in zip(along.T, self.knots, self.values, strict=True):
            total += np.column_stack([np.interp(own, knots, line) for line in values.T])
        return np.exp(total.clip(*self.limits))


class Form(NamedTuple):
    """A mixture of c Normals over k targets, in units of the noise's scale."""

    shares: np.ndarray  # (c,)
    means: np.ndarray  # (c, k)
    covariances: np.ndarray  # (c, k, k)

    def over(self, scale: np.ndarray) -> "Form":
        return Form(self.shares, self.means / scale, self.covariances / scale / scale[:, None])


class Formed(Normal):
    """y = f + scale * noise, where the noise has a `Form`. It is for predictions only."""

    def __init__(self, form: Form) -> None:
        super().__init__(form.means.shape[1])
        self.form = form

    def _parts(self, f: Moments, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each part's share, and y's mean and covariance in it, on a last batch axis."""
        shares, means, covariances = (f.mean.new_tensor(part) for part in self.form)
        scale = scale.expand_as(f.mean)[..., None, :]
        doubt = f.variance().expand_as(f.mean).diag_embed()[..., None, :, :]
        spread = covariances * scale[..., None] * scale[..., None, :]
        return shares, f.mean[..., None, :] + scale * means, spread + doubt

    def _mixture(self, f: Moments, scale: Tensor) -> Any:
        shares, mean, covariance = self._parts(f, scale)
        root = covariance.sqrt() if self.n_outputs == 1 else torch.linalg.cholesky(covariance)
        parts = dist.MultivariateNormal(mean, scale_tril=root, validate_args=False)
        return dist.MixtureSameFamily(dist.Categorical(shares.expand(mean.shape[:-1])), parts)

    def distribution(self, f: Tensor, *noise: Tensor) -> Any:
        return self._mixture(Moments(f), *noise)

    def predictive_log_density(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        """The targets' joint density, as one column."""
        return self._mixture(f, *noise).log_prob(y)[..., None]

    def predictive_cdf(self, y: np.ndarray, f: Moments, *noise: Tensor) -> np.ndarray:
        shares, mean, covariance = self._parts(f, *noise)
        standard = (mean.new_tensor(y)[..., None, :] - mean) / covariance.diagonal(0, -2, -1).sqrt()
        return array(shares @ torch.special.ndtr(standard))
