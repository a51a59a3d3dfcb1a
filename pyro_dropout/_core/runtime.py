"""Running Pyro code without disturbing other threads or the global random generators."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import torch

from pyro_dropout._core.checks import check_count
from pyro_dropout._core.threads import one_thread

# Pyro keeps one handler stack and one param store for the whole process.
_PYRO_LOCK = threading.RLock()


@contextmanager
def isolated(seed: int | None) -> Iterator[None]:
    """Take Pyro for this thread, and draw from `seed` while the global generators stand still.

    With ``seed=None`` the draws come from torch's global generators, and advance them.
    """
    if seed is not None:
        check_count("seed", seed, minimum=0)
        seed = int(seed)
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with _PYRO_LOCK, one_thread(), torch.random.fork_rng(devices, enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
            for device in devices:
                torch.cuda.default_generators[device].manual_seed(seed)
        yield


def check_device(device: Any) -> None:
    try:
        torch.empty(0, device=device)
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(f"device={device!r} is not available: {error}") from error


def seed_of(random_state: Any, bits: int = 32) -> int:
    """Read an estimator's `random_state`. None gives a new seed, and leaves NumPy's state alone."""
    if random_state is None:
        return secrets.randbits(31)
    if isinstance(random_state, np.random.RandomState) or random_state is np.random:
        return int(random_state.randint(2**31))
    if not (isinstance(random_state, Integral) and 0 <= int(random_state) < 2**bits):
        raise ValueError(
            f"random_state must be from 0 to 2**{bits} - 1, a RandomState or None; "
            f"got {random_state!r}."
        )
    return int(random_state)
