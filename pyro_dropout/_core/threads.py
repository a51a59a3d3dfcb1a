"""How many threads NumPy's and SciPy's linear algebra may use.

Each has a pool of its own, whose idle threads spin. Over many small products the two pools get in
each other's way, and a fit on two cores would take twice as long as on one.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  Its library must be loaded before the search for them.
import torch
from threadpoolctl import ThreadpoolController

#: So many operations are worth waking a pool for.
_LARGE = 1e9


@cache
def _pools() -> Any:
    return ThreadpoolController().select(internal_api="openblas")


def one_thread() -> AbstractContextManager[Any]:
    return _pools().limit(limits=1)


def threads_for(operations: float) -> AbstractContextManager[Any]:
    """Give a large product as many threads as torch has."""
    is_large = operations > _LARGE
    return _pools().limit(limits=torch.get_num_threads()) if is_large else nullcontext()
