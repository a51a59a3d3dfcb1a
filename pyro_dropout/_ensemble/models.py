"""The GLM as the estimators fit it, with two refinements for real tables."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.masks import penalise
from pyro_dropout._core.moments import Moments
from pyro_dropout._core.protocols import Curvature
from pyro_dropout._data.design import Design
from pyro_dropout._layers.priors import Slab
from pyro_dropout._models.glm import GLM

#: Smaller groups, such as a number with its flag for missing cells, keep the common slab.
MIN_GROUP_SIZE = 3


def in_large_group(groups: Tensor) -> Tensor:
    return (torch.bincount(groups + 1)[groups + 1] >= MIN_GROUP_SIZE) & (groups >= 0)


class _TwoSlabs(Slab):
    """One tau for the columns of large groups, and one for the others."""

    is_grouped: Tensor

    def __init__(self, name: str, start: float, is_grouped: Tensor) -> None:
        super().__init__(name, start)
        self.of_groups = Slab(f"{name}_groups", start)
        self.register_buffer("is_grouped", is_grouped[:, None], persistent=False)

    def start_at(self, scale: float) -> None:
        super().start_at(scale)
        if hasattr(self, "of_groups"):
            # A slab that starts too wide drops its groups, and then has nothing to learn from.
            self.of_groups.start_at(scale / 5)

    def variance(self, floor: Tensor | float) -> Tensor:
        return torch.where(self.is_grouped, self.of_groups.variance(floor), super().variance(floor))


class TableGLM(GLM):
    """A GLM whose large groups may have a slab of their own.

    A group pays the Occam factor once for each column. Under a slab set by one strong number, a
    category with clear but smaller effects could never afford it.
    """

    def __init__(self, *args: Any, group_slab: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.group_slab, layer = group_slab, self.linear
        if group_slab:
            layer.slab = _TwoSlabs("z", layer.slab.start, in_large_group(layer.groups.index))

    def curvature(self, *args: Any, **kwargs: Any) -> Callable[[Mapping[str, Tensor]], Curvature]:
        common = super().curvature(*args, **kwargs)
        layer: Any = self.linear

        def at(keep_prob: Mapping[str, Tensor]) -> Curvature:
            kept = (layer.mask_per_input(keep_prob["z"]) * layer.slab.is_grouped).sum()
            own = {layer.slab.of_groups.raw_slab_scale: 2 * layer.n_out * kept + 1e-6}
            return {**common(keep_prob), **own}

        return at if self.group_slab else common


class RestrictedGLM(TableGLM):
    """A GLM whose intercept is integrated out of the bound, as in restricted maximum likelihood.

    With more columns than rows a fitted intercept makes one residual exactly zero, and the bound
    would grow without limit as the noise shrinks.
    """

    def predictor(self, x: Design, sample_weight: Tensor | None) -> Moments:
        information = torch.as_tensor(self.likelihood.information())
        penalise("intercept", 0.5 * information.log().sum())
        return super().predictor(x, sample_weight)
