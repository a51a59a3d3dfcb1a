"""The options of `fit` that shape the path that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyro_dropout._core.checks import check_amount, check_choice, check_count, check_optional_counts


@dataclass
class Options:
    """See `fit`. A checkpoint resumes only under the same values."""

    method: str
    optim: Any
    rate_optim: Any
    batch_size: int | None
    num_particles: int | None
    delta: float | str | None
    alternate: Sequence[int] | None
    warmup: int

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("fast", "score"))
        check_optional_counts(self, "batch_size", "num_particles")
        check_count("warmup", self.warmup, minimum=0)
        if self.delta not in (None, "1/t"):
            check_amount("delta, if not '1/t',", self.delta)
        if self.alternate is not None:
            if not isinstance(self.alternate, Sequence) or len(self.alternate) != 2:
                raise ValueError(
                    f"alternate must be a pair of step counts; got {self.alternate!r}."
                )
            for steps in self.alternate:
                check_count("Each entry of alternate", steps)
        for name in ("optim", "rate_optim"):
            optim = getattr(self, name)
            if optim is not None and (isinstance(optim, type) or not callable(optim)):
                raise TypeError(
                    f"{name} must be a Pyro optimiser, such as pyro.optim.Adam({{'lr': 0.01}}); "
                    f"got {optim if isinstance(optim, type) else type(optim).__name__}."
                )

    @property
    def is_stepwise(self) -> bool:
        """Whether any option asks for first-order steps."""
        given = (self.optim, self.rate_optim, self.batch_size, self.alternate)
        return self.delta == "1/t" or self.warmup > 0 or any(value is not None for value in given)

    def prior_weight(self, step: int, n_rows: int) -> float:
        """Return the weight of the KL terms in -F, which is delta * T."""
        ramp = min((step + 1) / (self.warmup or 1), 1.0)
        if self.delta is None:
            return ramp
        if not n_rows:
            raise ValueError("delta needs the number of rows: pass the data to fit as tensors.")
        if self.delta == "1/t":
            return ramp * n_rows / ((step + 1) * (self.batch_size or n_rows))
        return ramp * float(self.delta) * n_rows

    def for_checkpoint(self) -> dict[str, Any]:
        optimisers = {
            name: _describe(name, getattr(self, name)) for name in ("optim", "rate_optim")
        }
        return {**vars(self), **optimisers, "alternate": self.alternate and tuple(self.alternate)}


def _describe(name: str, optim: Any) -> Any:
    if optim is None:
        return None
    if not (hasattr(optim, "get_state") and hasattr(optim, "set_state")):
        raise TypeError(f"For a checkpoint, {name} needs get_state and set_state, as Pyro's have.")
    constructor = getattr(optim, "pt_optim_constructor", type(optim))
    arguments = getattr(optim, "pt_optim_args", None)
    return getattr(constructor, "__name__", ""), None if callable(arguments) else arguments
