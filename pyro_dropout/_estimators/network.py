"""What the table estimators offer only when they have hidden layers."""

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from pyro_dropout._core.notices import warn
from pyro_dropout._ensemble.member import Member
from pyro_dropout._estimators.encoding import Encoding
from pyro_dropout._models.mlp import plain_linear


class Networks:
    """`unit_keep_prob_` and `to_sequential`."""

    _encoding: Encoding
    _members: list[Member]

    _network_refusal = (
        "A network's keep probabilities describe one of many local optima. They end near 0 or 1 "
        "whatever the evidence, and keep one of several correlated inputs by chance, so no error "
        "rate or coverage can be promised. keep_prob_ > 0.5 gives the inputs that it uses; for "
        "select and credible_sets, fit a linear model (hidden_layer_sizes=())."
    )

    @property
    def unit_keep_prob_(self) -> list[np.ndarray]:
        """The keep probabilities of the units of `model_`: an array for each hidden layer."""
        check_is_fitted(self)
        lead = self._members[0]
        if lead.is_linear:
            raise AttributeError("A linear model has no units: fit with hidden_layer_sizes.")
        layers = lead.model.unit_keep_prob(lead.posterior.keep_prob())
        return [keep.double().cpu().numpy() for keep in layers]

    def to_sequential(
        self, *, threshold: float = 0.2, dtype: torch.dtype = torch.float32
    ) -> nn.Sequential:
        """Return `model_` under the mean mask (Maeda, eq. 1) as a plain, smaller torch network.

        `predict` averages over draws, and unless ``prune=True`` over several networks, so it
        differs somewhat from this one.

        Parameters
        ----------
        threshold : float
            A unit is left out if its keep probability is under this share of the highest in its
            layer. With 0 all units stay.
        dtype : torch.dtype

        Returns
        -------
        Sequential of Linear layers and activations, on the CPU
            It takes `term_names_` in the user's units: for a table of numbers with no missing
            cells, the columns as they are. It returns ``(n_rows, k)``: the mean in the target's
            units, its logarithm for counts, or logits (one column for two classes), before any
            offset.

        Examples
        --------
        >>> import numpy as np
        >>> from pyro_dropout import DropoutRegressor
        >>> X = np.random.default_rng(0).normal(size=(200, 3))
        >>> model = DropoutRegressor(hidden_layer_sizes=20, prune=True, guide="for")
        >>> plain = model.set_params(max_steps=300).fit(X, abs(X[:, 0])).to_sequential()
        >>> plain[0].in_features, plain[0].out_features < 20
        (3, True)
        """
        check_is_fitted(self)
        lead, encoding = self._members[0], self._encoding
        if lead.is_linear:
            raise ValueError(
                "to_sequential is for networks. A linear model is its coef_ and intercept_."
            )
        if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise ValueError(f"dtype must be a floating-point torch.dtype; got {dtype!r}.")
        net = lead.model.to_sequential(lead.posterior.keep_prob(), threshold=threshold)
        net = net.to("cpu", torch.float64).requires_grad_(False)
        scaling, target = encoding.scaling, encoding.target

        weight = np.zeros((net[0].out_features, len(encoding.columns.term_input)))
        weight[:, scaling.used] = net[0].weight.numpy()[:, : len(scaling.used)] / scaling.scale
        shifts = weight[:, scaling.used] * scaling.centre
        net[0] = _linear(weight, net[0].bias.numpy() - shifts.sum(1))
        if abs(shifts).max(initial=0) * torch.finfo(dtype).eps > 1e-3:
            warn(
                f"Some inputs lie too far from 0, for their spread, to be centred in {dtype}. "
                "Pass dtype=torch.float64."
            )

        means = slice(lead.model.likelihood.n_outputs)  # Further columns are the noise's.
        weight, bias = net[-1].weight.numpy()[means], net[-1].bias.numpy()[means]
        net[-1] = _linear((weight.T * target.scale).T, target.to_user(bias))
        return net.to(dtype).requires_grad_().eval()


def _linear(weight: np.ndarray, bias: np.ndarray) -> nn.Linear:
    return plain_linear(torch.from_numpy(weight), torch.from_numpy(bias))
