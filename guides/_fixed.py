"""Standard dropout."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.masks import MaskLaw, MaskSite
from pyro_dropout._core.params import parts_of
from pyro_dropout.guides._base import MaskGuide, as_keep_prob
from pyro_dropout.guides._block import with_blocks


class FixedGuide(MaskGuide):
    """q(z_j = 1) is a constant (Maeda, section 2).

    With ``occam=False``, 0.5 is standard dropout and 1.0 is maximum likelihood.

    Parameters
    ----------
    model : callable
    keep_prob : float, array in the mask's shape, or dict of those by site
    **options
        As for `MaskGuide`.

    Examples
    --------
    >>> from pyro_dropout import GLM
    >>> FixedGuide(GLM(2), keep_prob=0.8).keep_prob()
    {'z': tensor([0.8000, 0.8000])}
    """

    #: Whether these probabilities are a copy of some that were learned.
    _were_learned = False

    def __init__(self, model: Callable[..., Any], keep_prob: Any = 0.5, **options: Any) -> None:
        super().__init__(model, init_keep_prob=keep_prob, **options)

    #: The tables of a saved `BlockGuide`, by site.
    _blocks: Any = None

    def _law(self, site: MaskSite) -> MaskLaw:
        saved = (self._blocks or {}).get(site.name, ())
        tables: Any = tuple(tuple(torch.as_tensor(a, device=site.device) for a in t) for t in saved)
        return with_blocks(super()._law(site).keep, tables)

    def site_keep_prob(self, site: MaskSite) -> Tensor:
        return as_keep_prob("keep_prob", self.init_keep_prob, site, site.shape)


def is_set_by_hand(guide: Any) -> bool:
    """Whether a guide drops at random, at some rate that the data had no say in."""
    fixed = (part for part in parts_of(guide) if isinstance(part, FixedGuide))
    rates = (q for part in fixed if not part._were_learned for q in part.keep_prob().values())
    return any(bool(((q > 0) & (q < 1)).any()) for q in rates)


def saved_origin(guide: Any) -> dict[str, Any]:
    """Return what `restored` needs beyond the keep probabilities."""
    saved: dict[str, Any] = {"set_by_hand": is_set_by_hand(guide), "blocks": {}}
    for part in parts_of(guide):
        for name, law in part._laws().items() if isinstance(part, MaskGuide) else ():
            for table in getattr(law, "tables", ()):
                arrays = [tensor.detach().cpu().numpy() for tensor in table]
                saved["blocks"].setdefault(name, []).append(arrays)
    return saved


def restored(model: Callable[..., Any], keep_prob: Any, saved: Mapping[str, Any]) -> FixedGuide:
    """Return a guide that stands for a saved one, of whatever family."""
    guide = FixedGuide(model, keep_prob)
    guide._were_learned, guide._blocks = not saved["set_by_hand"], saved["blocks"]
    return guide
