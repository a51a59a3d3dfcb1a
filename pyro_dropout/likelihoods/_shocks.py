"""The shocks of a vector autoregression: correlated across series, with cells missing."""

import math
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_dropout._core.masks import penalise
from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._core.protocols import Curvature
from pyro_dropout.likelihoods._base import Likelihood
from pyro_dropout.likelihoods._continuous import MIN_SCALE

#: The range of a t's degrees of freedom. Forecast errors need a variance that settles.
MIN_DF, MAX_DF = 3.0, 300.0

#: Whether each kind of shock has heavy tails.
HEAVY_TAILS = {"normal": False, "student_t": True}


class Shocks(Likelihood):
    """A row of y is f plus a multivariate Normal or Student t. NaN in y is integrated out.

    The inverse of the scale matrix is R'R with R = (I + L) / sigma, where L is strictly lower
    triangular, and zero for independent shocks. A t is a Normal whose variance varies from row to
    row, so turbulent periods count for less. Its expected log-likelihood is replaced by the lower
    bound from Jensen's inequality.
    """

    support = "finite numbers or NaN"
    exact = True

    def __init__(self, n_series: int, *, correlated: bool, heavy_tails: bool) -> None:
        self.correlated, self.heavy_tails = correlated, heavy_tails
        super().__init__(n_series)

    def build(self) -> None:
        self.log_scale = nn.Parameter(torch.zeros(self.n_outputs))
        if self.correlated:
            self.lower = nn.Parameter(torch.zeros(self.n_outputs, self.n_outputs))
        if self.heavy_tails:
            self.raw_df = nn.Parameter(torch.tensor(-3.0))

    def allows(self, y: Tensor) -> Tensor:
        return ~y.isinf()

    def root(self) -> Tensor:
        """Return R, or only its diagonal for independent shocks."""
        inverse = 1 / (MIN_SCALE + self.param("log_scale").exp())
        if not self.correlated:
            return inverse
        return self.param("lower").tril(-1) * inverse + inverse.diag()

    def noise(self) -> tuple[Tensor, ...]:
        """Return R, and for a t its degrees of freedom."""
        if not self.heavy_tails:
            return (self.root(),)
        return self.root(), MIN_DF + (MAX_DF - MIN_DF) * self.param("raw_df").sigmoid()

    def scales(self) -> Tensor:
        """Return the scale of each series' shock, given the others'."""
        return self.information() ** -0.5

    def factor(self) -> Tensor:
        """Return the Cholesky factor of the scale matrix."""
        return _factor(self.root())

    def set_matrix(self, matrix: Tensor) -> None:
        """Give correlated shocks this scale matrix, plus the least noise that they may have."""
        floor = (2 * MIN_SCALE) ** 2 + 1e3 * torch.finfo(matrix.dtype).eps * matrix.diag()
        root = _factor(torch.linalg.cholesky(matrix + floor.diag()))
        assign(self.log_scale, (1 / root.diag() - MIN_SCALE).log())
        assign(self.lower, (root / root.diag()).tril(-1))

    def forward(
        self, f: Moments, y: Any = None, *, sample_weight: Tensor | None = None, **_: Tensor
    ) -> Tensor:
        if self.correlated:
            # With more series than rows, or one that repeats another, L would grow without end.
            cost = 0.5 * self.param("lower").square().sum()
            penalise(f"{self.name}_hyperprior", cost, hyperprior=True)
        return super().forward(f, y, sample_weight=sample_weight)

    def distribution(self, f: Tensor, *noise: Tensor) -> Any:
        factor = _factor(noise[0])
        if self.heavy_tails:
            return dist.MultivariateStudentT(noise[1], f, factor, validate_args=False)
        return dist.MultivariateNormal(f, scale_tril=factor, validate_args=False)

    def log_prob(self, y: Tensor, f: Tensor, *noise: Tensor) -> Tensor:
        return self.closed_form(y, Moments(f), *noise)

    def closed_form(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        distance, count, log_root = self.distances(y, f, noise[0])
        if self.heavy_tails:
            return (log_root + log_t_kernel(distance, count, noise[1]))[..., None]
        return (log_root - 0.5 * (distance + count * math.log(2 * math.pi)))[..., None]

    def distances(self, y: Tensor, f: Moments, root: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return E[|R (y - f)|^2], the number of cells and log det R, over a row's seen cells."""
        seen = (~y.isnan()).to(root)
        error = (y.nan_to_num() - f.mean) * seen
        if self.correlated:
            distance, log_root = _marginal_terms(error, f, root, seen)
        else:
            squares = error.square() if f.var is None else error.square() + f.var * seen
            distance, log_root = squares @ root.square(), seen @ root.log()
        return distance, seen.sum(-1), log_root

    def row_weights(self, y: Tensor, f: Moments) -> Tensor:
        """Return how much each row counts: the posterior mean of a t's precision, or else 1."""
        root, *df = self.noise()
        distance, count, _ = self.distances(y, f, root)
        return (df[0] + count) / (df[0] + distance) if df else torch.ones_like(distance)

    def predictive_mean(self, f: Moments, *noise: Tensor) -> Tensor:
        return f.mean

    def points(self, f: Moments, count: int) -> tuple[Tensor, Tensor]:
        return f.joint_points(count)

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        y = y if offset is None else y - offset
        weight = weight * ~y.isnan()
        share = weight / weight.sum(0).clamp(min=1e-12)
        mean = (share * y).nansum(0)
        spread = (share * (y - mean) ** 2).nansum(0).sqrt().clamp(min=MIN_SCALE)
        assign(self.log_scale, spread.log() * weight.any(0))
        return mean

    def information(self) -> Tensor:
        root = self.root()
        return root.square().sum(0) if self.correlated else root.square()

    def curvature(self, n_rows: float) -> Curvature:
        curvature: Curvature = dict.fromkeys(self.parameters(), 2.0 * n_rows)
        if self.heavy_tails:
            # The information in log(df) falls with its square once df passes the number of series.
            df, size = self.noise()[1], self.n_outputs
            slope = (1 - self.raw_df.sigmoid()) * (1 - MIN_DF / df)
            curvature[self.raw_df] = 0.5 * n_rows * (slope * size / (size + df)) ** 2 + 0.1
        return curvature


def log_t_kernel(distance: Tensor, count: Tensor, df: Tensor) -> Tensor:
    """Return the log-density of a standard t in `count` dimensions at this squared distance."""
    half = (df + count) / 2
    constant = half.lgamma() - (df / 2).lgamma() - 0.5 * count * (df * math.pi).log()
    return constant - half * (distance / df).log1p()


def _factor(root: Tensor) -> Tensor:
    """Invert a lower triangle, or a diagonal given as a vector."""
    if root.dim() == 1:
        return (1 / root).diag()
    return torch.linalg.solve_triangular(root, torch.eye(len(root)).to(root), upper=False)


def _marginal_terms(error: Tensor, f: Moments, root: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's expected squared distance and log det R, over the cells that are seen."""
    if seen.all():
        precision, log_root = root.T @ root, root.diagonal().log().sum()
        distance = (error @ root.T).square().sum(-1)
    else:
        patterns, which = seen.unique(dim=-2, return_inverse=True)
        both, whole = patterns[:, :, None] * patterns[:, None, :], _factor(root)
        factors = torch.linalg.cholesky(whole @ whole.T * both + (1 - patterns).diag_embed())
        precision = (torch.cholesky_inverse(factors) * both)[which]
        log_root = -factors.diagonal(dim1=-2, dim2=-1).log().sum(-1)[which]
        distance = (torch.einsum("...ni,nij->...nj", error, precision) * error).sum(-1)
    if f.cov is not None:
        return distance + (f.cov * precision).sum((-2, -1)), log_root
    return distance + (f.variance() * precision.diagonal(dim1=-2, dim2=-1)).sum(-1), log_root
