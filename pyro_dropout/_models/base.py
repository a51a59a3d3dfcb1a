"""What the models of tables share: their arguments, and the checks on them."""

from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.checks import check_count
from pyro_dropout._core.masks import MaskSite
from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import ParamModule
from pyro_dropout._data.design import Design, as_design, as_tensor
from pyro_dropout._layers.linear import MaskedLinear
from pyro_dropout.likelihoods import Likelihood

#: Steps of a usual size cannot reach the weights that data need whose size is off 1 by this factor.
OFF_SCALE = 10.0


class TableModel(ParamModule):
    """A model called as ``model(x, y=None, *, sample_weight=None, offset=None)``.

    Its `initialize` and `curvature` take a prepared call, whose keywords they know as `rows`.
    Further keywords are what the likelihood `takes`, such as a binomial's ``trials``.
    """

    likelihood: Likelihood
    n_features: int

    @property
    def n_rows(self) -> int | None:
        """The size of the whole data set, or None when each call brings all of it."""
        return self.likelihood.n_rows

    @n_rows.setter
    def n_rows(self, n_rows: int | None) -> None:
        if n_rows is not None:
            check_count("n_rows", n_rows)
        for part in self.modules():
            if isinstance(part, (MaskedLinear, Likelihood)):
                part.n_rows = n_rows

    def predictor(self, x: Design, sample_weight: Tensor | None) -> Moments:
        """Sample the masks and return the linear predictor."""
        raise NotImplementedError

    def mask_sites(self) -> list[MaskSite]:
        """Declare the masks, so that a guide is ready before it has seen any data."""
        return [part.mask_site() for part in self.modules() if isinstance(part, MaskedLinear)]

    def prepare(
        self, x: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, **given: Any
    ) -> tuple[tuple[Design, Tensor | None], dict[str, Tensor | None]]:
        """Check the arguments and convert them, so that many calls can share the work."""
        like = next(self.parameters())
        design = self._check_inputs(x).to(like.device)
        if y is not None:
            y = self.likelihood.check(y, len(design)).to(like)
        if sample_weight is not None:
            sample_weight = _finite("sample_weight", sample_weight, [(len(design),)]).to(like)
            if (sample_weight < 0).any():
                raise ValueError("sample_weight must not be negative.")
        if offset is not None:
            offset = self._check_offset(offset, len(design)).to(like)
        given = self.likelihood.read_given(y, len(design), given)
        given = {name: values.to(like) for name, values in given.items()}
        return (design, y), {"sample_weight": sample_weight, "offset": offset, **given}

    def forward(
        self, x: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, **given: Any
    ) -> Tensor:
        if not isinstance(x, Design) or x.device != next(self.parameters()).device:
            (x, y), given = self.prepare(x, y, sample_weight=sample_weight, offset=offset, **given)
            sample_weight, offset = given.pop("sample_weight"), given.pop("offset")
            if y is not None and torch.is_grad_enabled() and self._is_new():
                self._check_scale(x, y)
        f = self.predictor(x, sample_weight)
        if offset is not None:
            f = self.likelihood.shift(f, offset.reshape(len(offset), -1))
        return self.likelihood(f, y, sample_weight=sample_weight, **given)

    def initial_intercept(
        self,
        y: Tensor,
        sample_weight: Tensor | None = None,
        offset: Tensor | None = None,
        **given: Any,
    ) -> Tensor:
        """Start the likelihood as if no input mattered, and return its intercepts."""
        weight = torch.ones(len(y)).to(y) if sample_weight is None else sample_weight
        if not weight.any():
            raise ValueError("sample_weight is zero in every row.")
        return self.likelihood._start(
            y.reshape(len(y), -1),
            (weight / weight.sum())[:, None],
            None if offset is None else offset.reshape(len(y), -1),
            **given,
        )

    def _sums(self, x: Design, sample_weight: Tensor | None) -> tuple[Tensor, float]:
        """Return each column's sum of squares, and the rows' weight, scaled up to all rows."""
        whole = (self.n_rows or len(x)) / len(x)
        total = len(x) if sample_weight is None else float(sample_weight.sum())
        return x.column_squares(sample_weight) * whole, total * whole

    def _check_inputs(self, x: Any) -> Design:
        try:
            design = as_design(x)
        except TypeError:
            raise ValueError(
                "x must hold numbers only. DropoutClassifier and DropoutRegressor take tables "
                "with text and missing cells."
            ) from None
        if len(design.shape) != 2 or design.shape[1] != self.n_features or not len(design):
            raise ValueError(f"x must be shaped (n_rows, {self.n_features}); got {design.shape}.")
        if (cell := design.first_bad_cell()) is not None:
            raise ValueError(f"x has a NaN or an infinity in row {cell[0]}, column {cell[1]}.")
        return design

    def _is_new(self) -> bool:
        """Whether neither a step nor `initialize` has moved the parameters."""
        return False

    def _check_scale(self, x: Design, y: Tensor) -> None:
        sizes = {"x": float((x.column_squares().max() / len(x)).sqrt())}
        if self.likelihood.link == "identity":
            sizes["y"] = float(y.square().mean().sqrt())
        for name, size in sizes.items():
            if size > OFF_SCALE or (0 < size < OFF_SCALE**-2 and len(x) > 1):
                raise ValueError(
                    f"{name} has a column of size {size:.3g}, and SVI's steps would stop far from "
                    "the answer. Standardise x and a continuous y, or use pyro_dropout.fit."
                )

    def _check_offset(self, offset: Any, n_rows: int) -> Tensor:
        shapes: list[tuple[int, ...]] = [(n_rows, self.likelihood.n_outputs)]
        if not self.likelihood.joint:  # Softmax ignores a common shift.
            shapes.insert(0, (n_rows,))
        return _finite("offset", offset, shapes)


def _finite(name: str, values: Any, shapes: list[tuple[int, ...]]) -> Tensor:
    tensor = as_tensor(values)
    if tensor.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"{name} must be shaped {wanted}; got {tuple(tensor.shape)}.")
    if not tensor.isfinite().all():
        row = int((~tensor.isfinite()).nonzero()[0, 0])
        raise ValueError(f"{name} has a NaN or an infinity in row {row}.")
    return tensor
