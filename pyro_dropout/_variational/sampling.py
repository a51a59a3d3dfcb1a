"""The sampler for Pyro users: the exact posterior that a GLM's guide approximates."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_dropout._core.checks import check_count
from pyro_dropout._core.notices import warn
from pyro_dropout._core.runtime import isolated
from pyro_dropout._gaussian.sampled import Sampled
from pyro_dropout._gaussian.sampler import sample
from pyro_dropout._gaussian.screen import screening_notice
from pyro_dropout._models.glm import GLM
from pyro_dropout._variational.draws import Draws
from pyro_dropout._variational.export import to_inference_data
from pyro_dropout._variational.outcome import around

#: One who asks for the exact answer will wait so many times longer than an estimator does.
_EFFORT = 20


class MaskDraws:
    """What `sample_masks` returns."""

    def __init__(self, sampled: Sampled, has_bias: bool) -> None:
        self._sampled, self._has_bias = sampled, has_bias

    def keep_prob(self) -> dict[str, Tensor]:
        """Return P(z = 1 | y) for every mask, by site, as `Posterior.keep_prob` does."""
        return {"z": torch.tensor(self._sampled.keep_prob)}

    def keep_prob_se(self) -> dict[str, Tensor]:
        """Return the Monte Carlo errors of `keep_prob`: NaN for a mask that was not sampled."""
        return {"z": torch.tensor(self._sampled.keep_prob_se)}

    def to_arviz(
        self,
        *,
        coords: Mapping[str, Any] | None = None,
        dims: Mapping[str, Sequence[str]] | None = None,
    ) -> Any:
        """Return the chains: "z", the masked weights "coef", and the "intercept".

        `coords` and `dims` are as for `Posterior.to_arviz`.
        """
        sampled = self._sampled
        z, *drawn = sampled.draw(np.arange(len(sampled.bias)), np.random.default_rng(0))
        coef, bias = (part if part.shape[-1] > 1 else part[..., 0] for part in drawn)
        latent = {"z": z, "coef": coef, **({"intercept": bias} if self._has_bias else {})}
        labels: Any = {"chains": len(sampled.z), "coords": coords, "dims": dims}
        return to_inference_data(Draws(latent, {}), Draws({}, {}), [], held_out=False, **labels)


def sample_masks(
    posterior: Any,
    x: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    chains: int = 4,
    seed: int | None = 0,
    **per_row: Any,
) -> MaskDraws:
    """Sample the masks of a fitted `GLM`, with its weights and its intercept integrated out.

    The noise, tau and pi stay at their fitted values. For a Normal the answer is then exact, up to
    Monte Carlo error; other likelihoods enter to second order in the predictor. The chains stop
    when every standard error is under 0.004 or their budget is spent, and warn if they disagree.

    Parameters
    ----------
    posterior : Posterior
        Of a `GLM` with the Occam factor, under any guide.
    x, y, sample_weight, offset, **per_row
        As they were given to the model in training.
    chains : int
        The first starts from the masks that the guide favours, and the others from its draws.
    seed : int or None
        None draws from torch's global generator.

    Returns
    -------
    object with ``keep_prob()``, ``keep_prob_se()`` and ``to_arviz()``

    Examples
    --------
    >>> import torch
    >>> from pyro_dropout import GLM, fit, sample_masks
    >>> from pyro_dropout.guides import FORGuide
    >>> x, model = torch.randn(200, 4), GLM(4, "normal")
    >>> y = x[:, 0] + torch.randn(200)
    >>> draws = sample_masks(fit(model, FORGuide(model), x, y), x, y)
    >>> bool(draws.keep_prob()["z"][0] > 0.99)
    True
    """
    check_count("chains", chains)
    model = _sampled_model(posterior)
    (x, y), rows = model.prepare(x, y, sample_weight=sample_weight, offset=offset, **per_row)
    if y is None:
        raise ValueError("The sampler needs y.")
    if model.n_rows not in (None, len(x)):
        raise ValueError(f"The sampler needs all the model's {model.n_rows} rows; got {len(x)}.")
    given = rows.pop("sample_weight")
    weight = (y.new_ones(len(x)) if given is None else given).double()
    with isolated(seed):
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
    expansion, blocks = around(posterior, x, y, weight, **rows)
    sampled = sample(expansion, blocks, rng, chains, _EFFORT).sampled
    if notice := screening_notice(len(sampled.masks), len(sampled.keep_prob)):
        warn(notice)
    return MaskDraws(sampled, expansion.has_bias)


def compare_with_guide(posterior: Any, draws: MaskDraws) -> pd.DataFrame:
    """Return the table of `Posterior.check`."""
    guide = posterior.keep_prob()["z"].double().cpu().numpy()
    se = draws.keep_prob_se()["z"].numpy()
    sampler = np.where(np.isnan(se), np.nan, draws.keep_prob()["z"].numpy())
    table = {"guide": guide, "sampler": sampler, "gap": guide - sampler, "se": se}
    return pd.DataFrame(table).rename_axis("mask")


def _sampled_model(posterior: Any) -> GLM:
    if not hasattr(posterior, "replay"):
        raise TypeError(
            f"The sampler takes a Posterior, as fit returns; got {type(posterior).__name__}. "
            "After an SVI loop of your own, pass Posterior(model, guide)."
        )
    model = posterior.model
    if not isinstance(model, GLM):
        raise ValueError(
            "The sampler integrates the weights out, which it can do only for a GLM; "
            f"got {getattr(model, '__name__', type(model).__name__)}."
        )
    if not model.occam or model.linear.ridge:
        raise ValueError(
            "The sampler integrates the weights out under their prior, so it needs occam=True and "
            "no ridge."
        )
    if "z" not in posterior.keep_prob():
        raise ValueError("The sampler starts from the guide's keep probabilities; it states none.")
    return model
