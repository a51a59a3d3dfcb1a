"""Guide families: each says which masks share a keep probability."""

from pyro_dropout.guides._base import MaskGuide
from pyro_dropout.guides._block import BlockGuide
from pyro_dropout.guides._feature_wise import FORGuide
from pyro_dropout.guides._fixed import FixedGuide
from pyro_dropout.guides._group import GroupGuide
from pyro_dropout.guides._uniform import UORGuide
from pyro_dropout.guides._var import VARGuide

__all__ = [
    "BlockGuide",
    "FORGuide",
    "FixedGuide",
    "GroupGuide",
    "MaskGuide",
    "UORGuide",
    "VARGuide",
]
