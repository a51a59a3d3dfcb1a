"""Take steps until the fit is done, with a progress bar and checkpoints."""

import math

from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from pyro_dropout._core.notices import warn
from pyro_dropout._variational.checkpoint import Checkpoint
from pyro_dropout._variational.gradient_steps import GradientSteps
from pyro_dropout._variational.lbfgs import LBFGS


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
            self._step(max_steps, progress)
            self._save()
        if self.tol and not self.converged:
            warn(
                f"The loss was still falling after {max_steps} steps. "
                "Raise max_steps, or tol if the fit is good enough.",
                ConvergenceWarning,
            )

    def _step(self, max_steps: int, progress: bool | None) -> None:
        with tqdm(
            desc="Fitting",
            unit=" steps",
            initial=len(self.losses),
            disable=None if progress is None else not progress,
            delay=0 if progress else 2,
            leave=False,
        ) as bar:
            for loss in self.stepper.steps(len(self.losses)):
                check_finite(loss, len(self.losses))
                self.losses.append(loss)
                if not bar.disable:
                    bar.set_postfix_str(f"loss {loss:.6g}", refresh=False)
                    bar.update()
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


def check_finite(loss: float, step: int) -> None:
    if not math.isfinite(loss):
        raise FloatingPointError(
            f"The fit diverged: the loss is not finite at step {step}. "
            "Standardise the inputs and the target, or lower the step size."
        )
