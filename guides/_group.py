"""Rates tied within subsets."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyro_dropout._core.masks import MaskSite
from pyro_dropout.guides._base import MaskGuide


class GroupGuide(MaskGuide):
    """q(z_j = 1) = lambda_g for j in subset g (Maeda, section 5).

    The masks of a subset stay independent and only share their rate. For one mask over several
    inputs, give the model ``groups=``.

    Parameters
    ----------
    model : callable
    groups : array of labels in the mask's shape, or dict of those by site
        Elements of a site with equal labels, numbers or strings, share a rate.
    **options
        As for `MaskGuide`. An array `init_keep_prob` follows the sorted labels.

    Examples
    --------
    >>> from pyro_dropout import GLM
    >>> GroupGuide(GLM(3), ["a", "b", "a"], init_keep_prob=[0.9, 0.2]).keep_prob()
    {'z': tensor([0.9000, 0.2000, 0.9000])}
    """

    def __init__(self, model: Callable[..., Any], groups: Any, **options: Any) -> None:
        self.groups = groups
        self._numbers: dict[str, Tensor] = {}
        super().__init__(model, **options)

    def site_keep_prob(self, site: MaskSite) -> Tensor:
        if site.name not in self._numbers:
            self._numbers[site.name] = self._number(site)
        numbers = self._numbers[site.name]
        return self.rate(site, (int(numbers.max()) + 1,))[numbers.to(site.device)]

    def _number(self, site: MaskSite) -> Tensor:
        labels = self.groups.get(site.name) if isinstance(self.groups, dict) else self.groups
        labels = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels, dtype=object)
        if labels.shape != site.shape or any(np.ndim(label) for label in labels.flat):
            raise ValueError(
                f"groups must give one label to each element of the mask {site.name!r}, "
                f"which is shaped {site.shape}; got the shape {labels.shape}."
            )
        if any(map(_is_missing, labels.flat)):
            raise ValueError(f"groups has a missing label for the mask {site.name!r}.")
        numbers = np.unique(np.array(labels.tolist()), return_inverse=True)[1]
        return torch.as_tensor(numbers.reshape(site.shape))


def _is_missing(label: Any) -> bool:
    # NaN differs from itself, and pandas' NA does not say.
    return label is None or not isinstance(same := label == label, (bool, np.bool_)) or not same
