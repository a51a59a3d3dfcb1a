"""The generalised linear model under a mask."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pyro_dropout._core.masks import penalise
from pyro_dropout._core.moments import Moments
from pyro_dropout._core.params import assign
from pyro_dropout._core.protocols import Curvature, CurvatureAt
from pyro_dropout._data.design import Design
from pyro_dropout._layers.linear import MaskedLinear
from pyro_dropout._models.base import TableModel
from pyro_dropout.likelihoods import Likelihood
from pyro_dropout.likelihoods._registry import resolve

#: The logits' covariance costs classes^2 / 2 passes over x; beyond this it is left out.
MAX_JOINT_CLASSES = 16


def has_covariance(likelihood: Likelihood) -> bool:
    """Whether the outputs' covariance is worth its cost."""
    is_quick = likelihood.expectation == "closed_form"
    return likelihood.joint and not is_quick and likelihood.n_outputs <= MAX_JOINT_CLASSES


class GLM(TableModel):
    """A generalised linear model whose inputs pass through one global mask (Maeda, eq. 8).

    ::

        z_j ~ Bernoulli(pi)                    site "z", one draw for the whole data set
        w_j ~ N(0, tau^2)                      with the Occam factor; else w_j = theta_j
        y_t ~ likelihood(b + sum_j z_j w_j x_tj + offset_t)                     site "y"

    z is the only latent site in training. With the Occam factor, a kept weight has the
    posterior N(theta_j, s_j^2), and theta, s, tau, pi and b are ``pyro.param``s.

    Call it as ``model(x, y=None, *, sample_weight=None, offset=None)``, where x is a tensor, an
    array or a SciPy sparse matrix shaped ``(n_rows, n_features)``. It expects standardised inputs.

    Parameters
    ----------
    n_features : int
    likelihood : str or Likelihood
        "bernoulli", "categorical", "normal", "student_t", "poisson", "negative_binomial",
        "lognormal", "heteroscedastic", "tweedie", "beta", or "binomial", for which each call also
        takes ``trials=``.
    occam : bool
        False gives the paper's bound (eq. 2) exactly, which overfits when run to convergence.
    n_outputs : int
        The number of targets or classes, for a likelihood given by name. They share the mask.
    fit_intercept : bool
    groups, prior_keep, ridge
        As for `MaskedLinear`.
    n_rows : int, optional
        The size of the whole data set, for scripts that pass minibatches.

    Examples
    --------
    >>> import torch
    >>> from pyro.infer import SVI, TraceGraph_ELBO
    >>> from pyro.optim import Adam
    >>> from pyro_dropout import GLM
    >>> from pyro_dropout.guides import FORGuide
    >>> x = torch.randn(100, 5)
    >>> model = GLM(5)
    >>> svi = SVI(model, FORGuide(model), Adam({"lr": 0.03}), TraceGraph_ELBO())
    >>> loss = svi.step(x, x[:, 0] > 0)
    """

    predict_method = "gaussian"

    #: Whether the intercept is integrated out of the bound, as in restricted maximum likelihood.
    #: With more columns than rows a fitted intercept makes one residual exactly zero, and the bound
    #: would grow without limit as the noise shrinks.
    restricted = False

    def __init__(
        self,
        n_features: int,
        likelihood: str | Likelihood = "bernoulli",
        occam: bool = True,
        *,
        n_outputs: int = 1,
        fit_intercept: bool = True,
        groups: Any = None,
        prior_keep: Any = None,
        ridge: float = 0.0,
        n_rows: int | None = None,
    ) -> None:
        super().__init__("glm")
        self.n_features, self.occam = n_features, occam
        self.likelihood = resolve(likelihood, n_outputs)
        self.linear = MaskedLinear(
            "z",
            n_features,
            self.likelihood.n_predictors,
            occam,
            bias=fit_intercept,
            groups=groups,
            prior_keep=prior_keep,
            ridge=ridge,
        )
        if n_rows is not None:
            self.n_rows = n_rows
        assign(self.linear.weight, 0.0)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        assign(self.linear.weight, 0.0)

    def predictor(self, x: Design, sample_weight: Tensor | None) -> Moments:
        if self.restricted:
            penalise("intercept", 0.5 * torch.as_tensor(self.likelihood.information()).log().sum())
        return self.linear(
            x,
            noise_scale=self.likelihood.noise_scale(),
            sample_weight=sample_weight,
            covariance=has_covariance(self.likelihood),
        )

    def _is_new(self) -> bool:
        return not self.linear.weight.any()

    @torch.no_grad()
    def initialize(
        self,
        x: Design,
        y: Tensor,
        *,
        sample_weight: Tensor | None = None,
        offset: Tensor | None = None,
        keep_prob: float = 0.5,
        **given: Any,
    ) -> None:
        """Start from the data's scales, expecting this share of the inputs to matter."""
        intercept = self.initial_intercept(y, sample_weight, offset, **given)
        if self.linear.bias is not None:
            assign(self.linear.bias, intercept)
        self.linear.prior.start_at(min(keep_prob, 0.5))
        if self.occam:
            noise = self.likelihood.noise_scale()
            spread = keep_prob * self.n_features * max(x.mean_square(sample_weight), 1e-12)
            mean_weight = 1.0 if sample_weight is None else float(sample_weight.mean())
            # The kept inputs together start as strong as the noise, or as a unit change in f.
            strength = 1.0 if self.likelihood.discrete else float(noise)
            self.linear.slab.start_at(strength * (mean_weight / spread) ** 0.5)
            prior_var = self.linear.prior_variance(x, noise, sample_weight)
            squares = self._sums(x, sample_weight)[0]
            precision = squares * self.likelihood.information() + 1 / prior_var
            assign(self.linear.log_scale, -0.5 * precision.log())

    def curvature(self, x: Design, y: Tensor, **rows: Any) -> CurvatureAt:
        """Return a function from the keep probabilities to the loss's diagonal curvature."""
        squares, total = self._sums(x, rows.get("sample_weight"))

        def at(keep_prob: Mapping[str, Tensor]) -> Curvature:
            information = self.likelihood.information()
            layer = self.linear.curvature(keep_prob["z"], squares, total, information)
            return {**layer, **self.likelihood.curvature(total)}

        return at
