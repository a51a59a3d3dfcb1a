"""Run a function once, and from then on only the tensor operations that it led to.

On a small table nine tenths of an evaluation go to handlers, distributions and autograd's graph.
The operations are the same every time, so they are recorded from the Pyro model itself, backward
pass included, and no formula is written twice. Pyro's ``JitTrace_ELBO`` records the forward pass
only and freezes branches; ``torch.compile`` needs a compiler, and longer than the whole fit.

This folder alone leans on private names of torch, and loads them on first use. Where one is
missing, or with ``PYRO_DROPOUT_REPLAY=0`` in the environment, the function just runs.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from pyro.poutine.runtime import am_i_wrapped
from torch import Tensor, nn

#: A function whose branches keep changing is better run as it is.
MAX_RECORDINGS = 4

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class Recorded:
    """A function from tensors to a list of tensors, which gets faster from its third call on.

    The results may depend on the arguments and on the `watched` tensors, which may change in
    place. Everything else is taken for a constant. They are read-only and outside autograd.

    Where the function turns a tensor into a Python value, as in ``if``, each replay checks that
    value, and on a change the function is recorded again. The first replay is compared with the
    function's own result. Whatever fails that, or cannot be recorded, just runs as it is.
    """

    def __init__(
        self, function: Callable[..., Sequence[Tensor]], watched: Sequence[Tensor], *, enabled: bool
    ) -> None:
        self.function, self.watched = function, list(watched)
        self.program: Callable[..., list[Tensor] | None] | None = None
        is_on = enabled and os.environ.get("PYRO_DROPOUT_REPLAY") != "0"
        self.recordings_left = MAX_RECORDINGS if is_on else 0
        self.forms: list[Any] = []
        self.is_checked = False

    def __call__(self, *args: Tensor) -> list[Tensor]:
        forms = [(arg.shape, arg.dtype) for arg in args]
        if self.program is not None and forms == self.forms:
            try:
                with torch.inference_mode():
                    results = self.program(*args, *self.watched)
            except (RuntimeError, TypeError, ValueError):
                if self.is_checked:
                    raise
                self._reject()  # NumPy and torch disagree on a layout or an argument.
            else:
                if results is not None:
                    return results if self.is_checked else self._check(results, self._run(args))
                self.program = None  # A branch has changed.
        if self.program is not None or not self.recordings_left:
            return self._run(args)
        try:
            return self._record(args, forms)
        except (ImportError, AttributeError):  # The function's own errors come again.
            self.recordings_left = 0
            return self._run(args)

    def _record(self, args: Sequence[Tensor], forms: list[Any]) -> list[Tensor]:
        from pyro_dropout._variational.recording.program import compile_program
        from pyro_dropout._variational.recording.recorder import Recorder

        with Recorder([*args, *self.watched]) as recorder:
            results = self._run(args)
        outputs = recorder.refer(results)
        self.recordings_left = 0 if recorder.failed else self.recordings_left - 1
        if not recorder.failed:
            self.program = compile_program(recorder.operations, recorder.inputs, outputs)
            self.forms, self.is_checked = forms, False
        return results

    def _run(self, args: Sequence[Tensor]) -> list[Tensor]:
        return [result.detach() for result in self.function(*args)]

    def _check(self, found: list[Tensor], expected: list[Tensor]) -> list[Tensor]:
        if all(result.isfinite().all() for result in expected):
            self.is_checked = True
            if not all(map(_agree, found, expected)):
                self._reject()
        return expected

    def _reject(self) -> None:
        self.program, self.recordings_left = None, 0


def is_intercepted(*modules: nn.Module) -> bool:
    """Whether a Pyro handler, a hook or a replaced method runs along, which a replay would skip.

    torch's tables of hooks are private. Where one is missing, it is taken to hold a hook.
    """
    home = nn.modules.module
    if am_i_wrapped() or any(getattr(home, f"_global{name}", True) for name in _HOOKS):
        return True
    return any(
        any(getattr(part, name, True) for name in _HOOKS)
        or any(getattr(p, "_backward_hooks", True) for p in part.parameters(recurse=False))
        or any(callable(value) and hasattr(type(part), key) for key, value in vars(part).items())
        for module in modules
        for part in module.modules()
    )


def _agree(found: Tensor, expected: Tensor) -> bool:
    """Whether the two differ by no more than the rounding of long sums in single precision."""
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    return bool((found - expected).norm() <= 1e-4 * expected.norm() + 1e-3)
