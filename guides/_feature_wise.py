"""Feature-wise optimised rates."""

from torch import Tensor

from pyro_dropout._core.masks import MaskSite
from pyro_dropout.guides._base import MaskGuide


class FORGuide(MaskGuide):
    """q(z_j = 1) = lambda_j, one learned rate for each mask element (Maeda, section 5).

    It takes the parameters of `MaskGuide`.

    Examples
    --------
    >>> from pyro_dropout import GLM
    >>> FORGuide(GLM(3), init_keep_prob=0.5).keep_prob()
    {'z': tensor([0.5000, 0.5000, 0.5000])}
    """

    def site_keep_prob(self, site: MaskSite) -> Tensor:
        return self.rate(site, site.shape)
