"""A fitted model and guide, frozen at the values that the fit ended with."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from pyro_dropout._core.checks import check_choice, check_count
from pyro_dropout._core.masks import JointMask, bernoulli_probs, is_data, is_drawn
from pyro_dropout._core.means import DropVariance, Outputs, trace_with_means
from pyro_dropout._core.params import ParamModule, ReplayParams, parts_of
from pyro_dropout._core.protocols import Call, DeclaresMasks, HasRates, prepared
from pyro_dropout._core.runtime import isolated
from pyro_dropout._data.design import Stream
from pyro_dropout._models.base import TableModel
from pyro_dropout._variational.draws import (
    AllRows,
    Draws,
    draw_in_passes,
    join,
    log_density,
    outcome_mean,
)
from pyro_dropout._variational.export import to_inference_data
from pyro_dropout._variational.user_code import check_pair, is_ours, with_plain_arguments
from pyro_dropout.likelihoods import Likelihood

#: Runs of a guide whose keep probabilities may depend on its other draws.
KEEP_DRAWS = 500


class Posterior:
    """A model and its guide, frozen at their present values. Later training does not change it.

    `fit` returns one. After an ``SVI`` loop of your own, make one yourself. Its methods take the
    model's own arguments, and a `seed` for their draws: None draws from torch's global generator.

    Parameters
    ----------
    model, guide : callable
    losses, elbo, converged : optional
        A record of the training, which is only kept.

    Attributes
    ----------
    model, guide : callable
        The objects that were fitted.
    params : dict of str to Tensor
        The fitted value of every ``pyro.param``.
    losses : list of float
        The loss after each step.
    elbo : float
        The bound F on the training data, without the prior on pi.
    converged : bool
        Whether a stopping rule was met.

    Examples
    --------
    >>> import torch
    >>> from pyro.infer import SVI, TraceGraph_ELBO
    >>> from pyro.optim import Adam
    >>> from pyro_dropout import GLM, Posterior
    >>> from pyro_dropout.guides import FORGuide
    >>> x, model = torch.randn(100, 3), GLM(3)
    >>> guide = FORGuide(model)
    >>> svi = SVI(model, guide, Adam({"lr": 0.03}), TraceGraph_ELBO())
    >>> losses = [svi.step(x, x[:, 0] > 0) for _ in range(5)]
    >>> Posterior(model, guide).predict(x).shape
    torch.Size([100])
    """

    def __init__(
        self,
        model: Callable[..., Any],
        guide: Callable[..., Any],
        *,
        losses: Sequence[float] = (),
        elbo: float = float("nan"),
        converged: bool = False,
    ) -> None:
        check_pair(model, guide)
        self.model, self.guide = model, guide
        with isolated(None):
            self.params = _current_values(model, guide)
        self.losses, self.elbo, self.converged = list(losses), elbo, converged
        # What a call would tell, and a model of ours says at once.
        self._outcomes = [model.likelihood.name] if isinstance(model, TableModel) else []
        self._keep_prob: dict[str, Tensor] | None = None
        self._scales: list[np.ndarray] = []

    def __repr__(self) -> str:
        return (
            f"Posterior(elbo={self.elbo:.6g}, steps={len(self.losses)}, converged={self.converged})"
        )

    @contextmanager
    def replay(self, seed: int | None = 0) -> Iterator[None]:
        """Within this context the model and the guide run with the fitted values."""
        with isolated(seed), torch.no_grad(), ReplayParams(self.params):
            yield

    def keep_prob(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Return q(z = 1) for every mask, by site.

        A guide that is a plain function must be run for this. Pass its arguments if it reads them.
        """
        with self.replay():
            if has_rates(self.guide):
                parts = (part for part in parts_of(self.guide) if isinstance(part, HasRates))
                return {name: keep for part in parts for name, keep in part.keep_prob().items()}
            if args or kwargs:
                return drawn_keep_prob(self.guide, (args, kwargs))
            if self._keep_prob is not None:
                return {name: keep.clone() for name, keep in self._keep_prob.items()}
            try:
                arguments = inspect.signature(self.guide).parameters.values()
                needed = (p for p in arguments if p.default is p.empty and "VAR" not in p.kind.name)
                return drawn_keep_prob(self.guide, (tuple(None for _ in needed), {}))
            except (AttributeError, TypeError) as error:
                raise TypeError("This guide reads its arguments: call keep_prob(x, y).") from error

    def predict(
        self,
        *args: Any,
        method: str | None = None,
        num_samples: int = 500,
        seed: int | None = 0,
        **kwargs: Any,
    ) -> Tensor:
        """Return E[y]: for labels, their probabilities.

        Parameters
        ----------
        method : {"gaussian", "mean_mask", "sample"}, optional
            "gaussian" integrates over a Gaussian predictor (Maeda, eq. 9), "mean_mask" puts each
            mask at its mean (eq. 1), and "sample" averages over `num_samples` draws (eq. 5). The
            default is "gaussian" for linear models and "sample" for all others. Latent sites other
            than masks are always averaged over by draws.

        Returns
        -------
        Tensor
            Shaped like y, or ``(n_rows, n_classes)`` for a categorical y.
        """
        method = method or getattr(self.model, "predict_method", "sample")
        check_choice("method", method, ("gaussian", "mean_mask", "sample"))
        check_count("num_samples", num_samples)
        name = self._outcome(args, kwargs)
        with self.replay(seed), DropVariance() if method == "mean_mask" else nullcontext():
            if method == "sample":
                passes = draw(self, args, kwargs, num_samples)
                return reduce(add, (draws.mean[name].sum(0) for draws in passes)) / num_samples
            means = [
                outcome_mean(site, num_samples)
                for site in outcome_sites(self, args, kwargs, num_samples)
            ]
        return torch.stack(means).mean(0)

    def log_density(
        self, *args: Any, num_samples: int = 500, seed: int | None = 0, **kwargs: Any
    ) -> Tensor:
        """Return the predictive log-density of each observed row, shaped ``(n_rows,)``.

        It is log E[p(y | x, z, w)], by the default method of `predict`. Row weights play no part.
        """
        check_count("num_samples", num_samples)
        name = self._outcome(args, kwargs)
        with self.replay(seed):
            if getattr(self.model, "predict_method", None) == "gaussian":
                site = next(outcome_sites(self, args, kwargs))
                if site["is_observed"]:
                    return log_density(site["fn"], site["value"])
            elif sums := [
                draws.log_likelihood[name].logsumexp(0)
                for draws in draw(self, args, kwargs, num_samples)
                if name in draws.log_likelihood
            ]:
                return torch.stack(sums).logsumexp(0) - math.log(num_samples)
        raise ValueError(f"log_density needs the observed values of {name!r}: pass y too.")

    def prior_predictive(
        self, *args: Any, num_samples: int = 500, seed: int | None = 0, **kwargs: Any
    ) -> dict[str, Tensor]:
        """Return the prior's masks, weights and outcomes by site, each ``(num_samples, ...)``.

        What is a ``pyro.param`` keeps its value: the intercept, the noise, pi and tau, and with
        ``occam=False`` the weights too.
        """
        check_count("num_samples", num_samples)
        with self.replay(seed):
            draws = join(draw(self, args, kwargs, num_samples, prior=True))
        return draws.latent | draws.predicted

    def to_arviz(
        self,
        *args: Any,
        num_samples: int = 1000,
        held_out: bool = False,
        coords: Mapping[str, Any] | None = None,
        dims: Mapping[str, Sequence[str]] | None = None,
        seed: int | None = 0,
        **kwargs: Any,
    ) -> Any:
        """Return the posterior, the prior, both predictives and the data for ArviZ.

        As in `log_density`, row weights play no part.

        Parameters
        ----------
        held_out : bool
            Whether these rows took no part in the fit. LOO is wrong with ``occam=False`` and
            under a `FixedGuide`, so those export a pointwise log-likelihood only for such rows.
        coords, dims : dict, optional
            Labels, as ArviZ takes them: ``coords={"input": names}, dims={"z": ["input"]}``.
        """
        check_count("num_samples", num_samples)
        with self.replay(seed):
            fitted = join(draw(self, args, kwargs, num_samples))
            prior = join(draw(self, args, kwargs, num_samples, prior=True))
        pair = [self.model, self.guide]
        return to_inference_data(fitted, prior, pair, held_out=held_out, dims=dims, coords=coords)

    def check(self, x: Any, y: Any, **options: Any) -> Any:
        """Set a `GLM`'s guide beside `sample_masks`, which takes the same arguments.

        Returns
        -------
        DataFrame
            A row for each mask: its keep probability under the ``guide`` and under the ``sampler``,
            the ``gap`` by which the first is higher, and the sampler's standard error ``se``.
        """
        from pyro_dropout._variational import sampling  # Most posteriors never need the engine.

        return sampling.compare_with_guide(self, sampling.sample_masks(self, x, y, **options))

    def _outcome_names(self, args: Any, kwargs: Any) -> list[str]:
        """Return the observed sites; in a call without y, those that the guide does not draw."""
        if self._outcomes:
            return self._outcomes
        with self.replay():
            guided = poutine.trace(self.guide).get_trace(*args, **kwargs)
            trace = poutine.trace(poutine.replay(self.model, guided)).get_trace(*args, **kwargs)
        self._outcomes = [name for name, site in trace.nodes.items() if is_data(site)]
        latent = prune_subsample_sites(trace).stochastic_nodes
        return self._outcomes or [name for name in latent if name not in guided]

    def _outcome(self, args: Any, kwargs: Any) -> str:
        if len(names := self._outcome_names(args, kwargs)) != 1:
            raise ValueError(
                f"This needs a model with one observed site, and this one has {names}. "
                "Use Predictive inside `with posterior.replay():`."
            )
        return names[0]

    def _check_scales(self, args: Any, kwargs: Any) -> None:
        """A stream that is standardised by its own rows would shift every prediction."""
        for found in stream_scales(args, kwargs) if self._scales else ():
            alike = [own for own in self._scales if own.shape == found.shape]
            if alike and not any((abs(found - own) <= 1e-6 * own[1]).all() for own in alike):
                raise ValueError(
                    "This Stream is centred and scaled by its own rows, not by those of the fit. "
                    "Give it the training stream: Stream(..., scale_like=X)."
                )


def draw(
    posterior: Posterior, args: Any, kwargs: Any, num_samples: int, *, prior: bool = False
) -> Iterator[Draws]:
    """Yield draws, some at a time. Use them up within `replay`."""
    posterior._check_scales(args, kwargs)
    vectorised = isinstance(posterior.model, DeclaresMasks)
    # Predictive's trial run hides from outer handlers, and would see the live parameters.
    pair = posterior.model, with_plain_arguments(posterior.model, posterior.guide)
    model, guide = (ReplayParams(posterior.params)(part) for part in pair)
    call = prepared(posterior.model, args, kwargs)
    outcomes = posterior._outcome_names(args, kwargs)
    return draw_in_passes(model, None if prior else guide, outcomes, call, num_samples, vectorised)


def outcome_sites(
    posterior: Posterior, args: Any, kwargs: Any, num_samples: int = 1
) -> Iterator[Any]:
    """Yield the outcome's site with the masks at their means, for each draw of the rest."""
    name = posterior._outcome(args, kwargs)
    posterior._check_scales(args, kwargs)
    for _ in range(num_samples):
        with AllRows(), Outputs() as outputs:
            trace, guide_trace = trace_with_means(posterior.model, posterior.guide, args, kwargs)
        yield trace.nodes[name]
        if not (outputs.were_drawn or any(map(is_drawn, guide_trace.nodes.values()))):
            return


def stream_scales(args: Any, kwargs: Any) -> list[np.ndarray]:
    """Return the centres and scales of each `Stream` in a call, shaped ``(2, n_columns)``."""
    streams = (x for x in (*args, *kwargs.values()) if isinstance(x, Stream))
    return [np.stack([x.centre, x.scale]) for x in streams]


def _current_values(model: Any, guide: Any) -> dict[str, Tensor]:
    """Return a copy of every ``pyro.param`` that the pair may use, without running it.

    Which of the store's entries a user's code reads is unknown until it runs, so all are taken.
    """
    values = {}
    if not (is_ours(model) and is_ours(guide)):
        values = dict(pyro.get_param_store().items())
    for part in (*parts_of(model), *parts_of(guide)):
        if isinstance(part, ParamModule):
            own = part.named_parameters(recurse=isinstance(part, Likelihood))
            values |= {part.site_name(attribute): value for attribute, value in own}
    return {name: value.detach().clone() for name, value in values.items()}


def has_rates(guide: Any) -> bool:
    return any(isinstance(part, HasRates) for part in parts_of(guide))


@torch.no_grad()
def drawn_keep_prob(guide: Any, call: Call) -> dict[str, Tensor]:
    """Read q(z = 1) off a guide's Bernoulli sites; if it draws several sites, on average."""

    def once() -> dict[str, Tensor]:
        trace: Any = poutine.trace(guide).get_trace(*call[0], **call[1])
        found = {
            name: fn.mean if isinstance(fn := site["fn"], JointMask) else bernoulli_probs(fn)
            for name, site in trace.iter_stochastic_nodes()
            if not site["infer"].get("is_auxiliary")
        }
        counts.append(sum(map(is_drawn, trace.nodes.values())))
        return {name: keep.clone() for name, keep in found.items() if keep is not None}

    counts: list[int] = []
    with isolated(0):
        runs = [once()]
        while runs[0] and counts[0] > 1 and len(runs) < KEEP_DRAWS:
            runs.append(once())
    stacks = {name: torch.stack([run[name] for run in runs]) for name in runs[0]}
    return {name: keep[0] + (keep - keep[0]).mean(0) for name, keep in stacks.items()}
