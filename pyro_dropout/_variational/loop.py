"""`fit`: set a problem up, step until the stopping rule is met, and freeze the result."""

import math
import os
from collections.abc import Callable
from typing import Any

import pyro
import torch
from sklearn.exceptions import ConvergenceWarning

from pyro_dropout._core.checks import check_amount, check_count
from pyro_dropout._core.notices import warn
from pyro_dropout._core.progress import advance, shown
from pyro_dropout._core.protocols import WarmsUp
from pyro_dropout._core.runtime import isolated
from pyro_dropout._variational.adam import Adam
from pyro_dropout._variational.checkpoint import Checkpoint
from pyro_dropout._variational.gradient_steps import GradientSteps
from pyro_dropout._variational.lbfgs import LBFGS
from pyro_dropout._variational.options import Options
from pyro_dropout._variational.posterior import Posterior, drawn_keep_prob, has_rates, stream_scales
from pyro_dropout._variational.problem import Problem
from pyro_dropout._variational.rows import check_same_rows, place, whole_size
from pyro_dropout._variational.user_code import check_pair
from pyro_dropout.guides import MaskGuide


def fit(
    model: Callable[..., Any],
    guide: Callable[..., Any],
    *args: Any,
    method: str = "fast",
    optim: Any = None,
    rate_optim: Any = None,
    batch_size: int | None = None,
    num_particles: int | None = None,
    delta: float | str | None = None,
    alternate: tuple[int, int] | None = None,
    warmup: int = 0,
    max_steps: int | None = None,
    tol: float = 1e-6,
    warm_start: bool = False,
    seed: int | None = 0,
    progress: bool | None = None,
    device: str | torch.device | None = None,
    distributed: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float = 60.0,
    **kwargs: Any,
) -> Posterior:
    """Maximise the bound F (Maeda, eq. 2), training the model and the guide in place.

    An exact full-batch loss is minimised by L-BFGS. Anything else takes `optim`, or by default
    Adam, whose step size is cut whenever the loss levels off.

    Parameters
    ----------
    model, guide : callable
    *args, **kwargs
        The model's arguments, such as ``x, y``. For data larger than memory, x is a `Stream`.
    method : {"fast", "score"}
        The Gaussian approximation (`FastELBO`), or sampled masks with the score-function gradient
        that the guides give ``TraceGraph_ELBO``.
    optim, rate_optim : Pyro optimisers or schedulers, optional
        `rate_optim` takes over the guide's parameters. Schedulers advance once a step. The loss
        is -F for all T rows, so the paper's step size eta is a learning rate of eta / T.
    batch_size : int, optional
        Rows per step. The model must have an ``n_rows``, which is set during the fit.
    num_particles : int, optional
        Draws per step: by default 16 for "score", and 1 for "fast".
    delta : float or "1/t", optional
        Eq. 7's weight on the KL term against one row: 1/T by default, and "1/t" for one over the
        number of rows seen so far.
    alternate : (int, int), optional
        EM-like training: so many steps on the model's parameters, then so many on the guide's.
    warmup : int
        Raise the weight of the KL terms from 0 over this many steps. With 0, a fresh fit of an
        `MLP` by the default optimiser takes 1,000, or half of `max_steps`.
    max_steps : int, optional
        Reaching it gives a ``ConvergenceWarning``. By default 2,000 for L-BFGS, and else 20,000.
    tol : float
        Stop when the loss falls by less than ``tol * max(abs(loss), 1000)``. With 0, take
        `max_steps` steps and do not warn.
    warm_start : bool
        Go on from the current parameters. Otherwise they are reset first.
    seed : int or None
        The fit leaves the global generators alone, unless this is None.
    progress : bool, optional
        Show what the fit is doing. By default that appears on a terminal, after two seconds.
    device : str or torch.device, optional
        Move the model, the guide and the data there. By default the data go where the model is.
    distributed : bool
        Share the rows among the workers that ``torchrun`` started. Each passes the same whole
        data set, multiplies only its own rows, and gets the same posterior.
    checkpoint : path, optional
        Save the fit to this file as it runs, and resume from the file if it exists. A file from
        other data or settings is refused; `max_steps`, `tol` and the workers may change.
    checkpoint_every : float
        Seconds between checkpoints.

    Returns
    -------
    Posterior

    Examples
    --------
    >>> import torch
    >>> from pyro_dropout import GLM, fit
    >>> from pyro_dropout.guides import FORGuide
    >>> x = torch.randn(200, 5)
    >>> model = GLM(5, "normal")
    >>> posterior = fit(model, FORGuide(model), x, 2 * x[:, 0] + torch.randn(200))
    >>> int(posterior.keep_prob()["z"].argmax())
    0
    """
    check_pair(model, guide)
    options = Options(
        method, optim, rate_optim, batch_size, num_particles, delta, alternate, warmup
    )
    check_amount("tol", tol)
    check_amount("checkpoint_every", checkpoint_every)
    if max_steps is not None:
        check_count("max_steps", max_steps)
    if isinstance(model, WarmsUp) and not (warm_start or warmup or optim or rate_optim):
        options.warmup = min(model.warmup_steps, (max_steps or GradientSteps.max_steps) // 2)
    with torch.inference_mode(False):
        rows = place(model, guide, (args, kwargs), device, distributed)
    if batch_size is not None and batch_size >= rows.n_rows > 0:
        options.batch_size = None
    if options.batch_size is not None:
        rows.part_size = rows.part_size or max(options.batch_size, 10_000)
    with (
        isolated(seed),
        torch.inference_mode(False),
        torch.enable_grad(),
        whole_size(model, rows, rows.is_split),
    ):
        check_same_rows(rows)
        # A guide's first call may draw numbers, which must not shift the fit's own draws.
        with isolated(0):
            problem = Problem(model, guide, rows, method, num_particles)
        if isinstance(model, WarmsUp) and delta is None and not isinstance(optim, Adam):
            problem.early = model.warmed_early  # The estimators also want starts that keep all.
        with pyro.validation_enabled(False):
            file = None
            if checkpoint is not None:
                settings = {**options.for_checkpoint(), "seed": seed}
                file = Checkpoint(checkpoint, checkpoint_every, problem, settings)
            run = Run(_stepper(problem, options), tol, file)
            if not run.resume() and not warm_start:
                problem.restart()
            problem.synchronise()
            run.finish(max_steps, progress if rows.workers.rank == 0 else False)
            problem.synchronise()
            elbo, values = problem.results()
            keep_prob = (
                None if has_rates(guide) else drawn_keep_prob(problem.pair[1], problem.example)
            )
            if not isinstance(optim, Adam):  # The estimators judge their own starts.
                problem.warn_if_collapsed()
            problem.release()
        _check_finite(elbo, len(run.losses))
    posterior = Posterior(model, guide, losses=run.losses, elbo=elbo, converged=run.converged)
    posterior.params = {name: value.detach().clone() for name, value in values.items()}
    posterior._outcomes = problem.outcomes
    posterior._keep_prob = keep_prob
    posterior._scales = stream_scales(args, kwargs)
    return posterior


def _stepper(problem: Problem, o: Options) -> LBFGS | GradientSteps:
    first = o.prior_weight(0, problem.rows.n_rows)
    if problem.is_random or o.is_stepwise:
        return GradientSteps(problem, o)
    bounded = problem.rates if isinstance(problem.guide, MaskGuide) else []
    return LBFGS(problem.params, lambda: problem.evaluate(None, first), problem.curvature, bounded)


class Run:
    """The losses so far, and whether the stopping rule has been met."""

    def __init__(
        self, stepper: LBFGS | GradientSteps, tol: float, checkpoint: Checkpoint | None
    ) -> None:
        self.stepper, self.tol, self.checkpoint = stepper, tol, checkpoint
        self.losses: list[float] = []
        self.converged = False

    def resume(self) -> bool:
        """Go to where the checkpoint is, if there is one."""
        saved = self.checkpoint and self.checkpoint.read()
        if saved:
            self.stepper.set_state(saved["stepper"])
            self.losses = saved["losses"]
            self.converged = saved["converged"] and saved["tol"] <= self.tol
        return bool(saved)

    def finish(self, max_steps: int | None, progress: bool | None) -> None:
        max_steps = max_steps or self.stepper.max_steps
        if not self.converged and len(self.losses) < max_steps:
            with shown("Fitting", progress):
                self._step(max_steps)
            self._save()
        if self.tol and not self.converged:
            warn(
                f"The loss was still falling after {max_steps} steps. "
                "Raise max_steps, or tol if the fit is good enough.",
                ConvergenceWarning,
            )

    def _step(self, max_steps: int) -> None:
        for loss in self.stepper.steps(len(self.losses)):
            _check_finite(loss, len(self.losses))
            self.losses.append(loss)
            advance(f"step {len(self.losses):,}, loss {loss:.6g}")
            self.converged = bool(self.tol) and self.stepper.is_done(self.losses, self.tol)
            if self.converged or len(self.losses) >= max_steps:
                return
            if self.checkpoint and self.checkpoint.is_due:
                self._save()
        self.converged = True  # No step lowers the loss.

    def _save(self) -> None:
        if self.checkpoint:
            progress = {"losses": self.losses, "converged": self.converged, "tol": float(self.tol)}
            self.checkpoint.write({**progress, "stepper": self.stepper.get_state()})


def _check_finite(loss: float, step: int) -> None:
    if not math.isfinite(loss):
        raise FloatingPointError(
            f"The fit diverged: the loss is not finite at step {step}. "
            "Standardise the inputs and the target, or lower the step size."
        )
