"""The Pyro model."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pyro_dropout._core.checks import check_choice, check_count
from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._core.protocols import Curvature, CurvatureAt
from pyro_dropout._data.design import DenseDesign, Design, as_tensor
from pyro_dropout._layers.activations import activate
from pyro_dropout._layers.linear import MaskedLinear
from pyro_dropout._models.base import TableModel
from pyro_dropout._models.mlp import layer_sizes
from pyro_dropout._models.var.layer import LagDesign, LagLinear, UnitDesign
from pyro_dropout.likelihoods._shocks import HEAVY_TAILS, Shocks


class VAR(TableModel):
    """A vector autoregression under one global mask (Maeda, section 7.2).

    ::

        z ~ Bernoulli(pi)                                                   site "z"
        y_t = b + sum_k (z_k * A_k) @ y_{t-k} + B @ exog_t + shock_t        site "y"

    Call it as ``model(x, y=None)``, with the rows that `lagged` makes. NaN in y is integrated
    out. It expects centred series whose shocks have a scale near 1; `DropoutVAR` sees to that.

    With the Occam factor, pi and the prior scale tau of a kept weight are learned as profiles
    over the lags, apart for a series' own past and for the others'.

    Parameters
    ----------
    n_series, lags : int
    mask : {"target", "source", "edge"}
        "target" is the paper's A_k = Z_k A~_k, and "source" is A~_k Z_k; z is then
        ``(lags, n_series)``. With "edge" it is ``(lags, target, source)``.
    occam : bool
        False gives the paper's bound (eq. 2) exactly.
    n_exog : int
        The number of exogenous inputs. They have no mask.
    hidden_layer_sizes : sequence of int
        Adds a ReLU network to each equation, behind the same z. The later layers have a mask on
        each weight, at the sites "z_1", "z_2", ...
    likelihood : {"normal", "student_t"}
        The multivariate distribution of the shocks.
    correlated : bool
        Whether the shocks are correlated across series.
    fit_intercept : bool
    prior_keep : float or array shaped like z, optional
        pi. By default it is learned, or 0.5 with ``occam=False``.
    n_rows : int, optional
        The number of all rows, for scripts that pass minibatches.

    Examples
    --------
    >>> import torch
    >>> from pyro_dropout import VAR, fit
    >>> from pyro_dropout.guides import VARGuide
    >>> model = VAR(3, lags=2)
    >>> x, y = model.lagged(torch.randn(100, 3))
    >>> fit(model, VARGuide(model, tie="lag"), x, y).keep_prob()["z"].shape
    torch.Size([2, 3])
    """

    likelihood: Shocks

    def __init__(
        self,
        n_series: int,
        lags: int,
        mask: str = "target",
        occam: bool = True,
        *,
        n_exog: int = 0,
        hidden_layer_sizes: int | Sequence[int] = (),
        likelihood: str = "normal",
        correlated: bool = True,
        fit_intercept: bool = True,
        prior_keep: Any = None,
        n_rows: int | None = None,
    ) -> None:
        super().__init__("var")
        check_count("n_series", n_series)
        check_count("lags", lags)
        check_count("n_exog", n_exog, minimum=0)
        check_choice("mask", mask, ("target", "source", "edge"))
        check_choice("likelihood", likelihood, HEAVY_TAILS)
        self.n_series, self.lags, self.n_exog = n_series, lags, n_exog
        self.mask, self.occam, self.n_features = mask, occam, lags * n_series + n_exog
        linear = isinstance(hidden_layer_sizes, (tuple, list)) and not hidden_layer_sizes
        widths = self.hidden_layer_sizes = () if linear else layer_sizes(hidden_layer_sizes)
        self.likelihood = Shocks(
            n_series, correlated=correlated, heavy_tails=HEAVY_TAILS[likelihood]
        )
        self.linear = LagLinear(
            n_series,
            lags,
            mask,
            occam,
            n_exog=n_exog,
            n_hidden=widths[0] if widths else 0,
            bias=fit_intercept,
            prior_keep=prior_keep,
        )
        self.layers: Any = nn.ModuleList(
            MaskedLinear(
                f"z_{k}", n_in, n_out * n_series, occam, bias=k < len(widths), per_weight=True
            )
            for k, (n_in, n_out) in enumerate(pairwise((*widths, 1)), start=1)
        )
        if n_rows is not None:
            self.n_rows = n_rows
        assign(self.linear.weight[:, :n_series], 0.0)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        assign(self.linear.weight[:, : self.n_series], 0.0)

    def lagged(self, series: Any, exog: Any = None) -> tuple[Tensor, Tensor]:
        """Return x and y for one run. For several runs, concatenate the rows of each.

        Parameters
        ----------
        series : array, shape (time, n_series)
            Oldest row first.
        exog : array, shape (time, n_exog), optional

        Returns
        -------
        x : Tensor, shape (time - lags, lags * n_series + n_exog)
            All series at lag 1, then at lag 2 and so on, and then the same period's `exog`.
        y : Tensor, shape (time - lags, n_series)
        """
        series = as_tensor(series).to(self.linear.weight)
        if series.dim() != 2 or series.shape[1] != self.n_series or len(series) <= self.lags:
            raise ValueError(
                f"series must have {self.n_series} columns, and more rows than the {self.lags} "
                f"lags; got the shape {tuple(series.shape)}."
            )
        length = len(series)
        exog = series[:, :0] if exog is None else as_tensor(exog).to(series)
        if exog.shape != (shape := (length, self.n_features - self.lags * self.n_series)):
            raise ValueError(f"exog must be shaped {shape}; got {tuple(exog.shape)}.")
        past = [series[self.lags - lag : length - lag] for lag in range(1, self.lags + 1)]
        return torch.cat([*past, exog[self.lags :]], dim=-1), series[self.lags :]

    def predictor(self, x: Design, sample_weight: Tensor | None) -> Moments:
        size, noise = self.n_series, self.likelihood.scales()
        if type(x) is DenseDesign and self.mask == "target":
            x = LagDesign(x.values)
        joint = self.likelihood.correlated and not self.layers
        f = self.linear(x, noise_scale=noise, sample_weight=sample_weight, covariance=joint)
        later = [partial(layer, noise_scale=noise.mean()) for layer in self.layers]
        return with_networks(f, later, size)

    @torch.no_grad()
    def initialize(self, x: Design, y: Tensor, **rows: Any) -> None:
        """Start from each series' own AR(1), so that no near copy of its last value stands in."""
        size, layer = self.n_series, self.linear
        y = y.reshape(len(y), size)
        last = x.columns(torch.arange(size, device=x.device)).to(y) * ~y.isnan()
        slope = (last * y).nansum(0) / (last.square().sum(0) + 1e-8)
        weight = layer.weight.clone()
        weight[:size, :size] = slope.diag()
        if self.layers:
            # Units start at a size of about 1, and with little say.
            weight[:, size:] /= (x.column_squares() / len(x)).clamp(min=1).sqrt()
            assign(self.layers[-1].weight, 0.3 * self.layers[-1].weight)
        assign(layer.weight, weight)
        error = y - x.times(weight[:, :size])
        intercept = self.initial_intercept(error, **rows)
        if layer.bias is not None:
            assign(layer.bias[:size], intercept)
        if self.occam:
            n_rows = self.n_rows or len(x)
            precision = self._sums(x, rows.get("sample_weight"))[0] * self._information()
            precision = precision + 1 / layer.slab_variance(self.likelihood.scales(), n_rows)[0]
            assign(layer.log_scale, -0.5 * precision.log())

    def curvature(self, x: Design, y: Tensor, **rows: Any) -> CurvatureAt:
        """Return a function from the keep probabilities to the loss's diagonal curvature."""
        squares, total = self._sums(x, rows.get("sample_weight"))

        def at(keep_prob: Mapping[str, Tensor]) -> Curvature:
            curvature = self.linear.curvature(keep_prob["z"], squares, total, self._information())
            for layer in self.layers:
                curvature |= layer.curvature(keep_prob[layer.name], squares.mean(), total, 1.0)
            return {**curvature, **self.likelihood.curvature(total)}

        return at

    def _information(self) -> Tensor:
        return self.likelihood.information().tile(1 + self.linear.n_hidden)


def with_networks(f: Moments, layers: Sequence[Callable[[Any], Moments]], size: int) -> Moments:
    """Return the first layer's linear part, plus what the later `layers` make of its units."""
    if not layers:
        return f
    h = Moments(f.mean[..., size:], None if f.var is None else f.var[..., size:])
    for layer in layers:
        h = activate(h)
        units: Any = [v if v is None else UnitDesign(v, size) for v in (h.mean, h.var)]
        h = layer(Moments(*units))
    var = h.var if f.var is None else f.var[..., :size] + h.variance()
    return Moments(f.mean[..., :size] + h.mean, var)
