"""Opening a saved estimator."""

import os
from importlib import import_module
from typing import Any

from pyro_dropout._core import archive
from pyro_dropout._core.runtime import isolated

_MODULES = {
    "DropoutClassifier": "classifier",
    "DropoutRegressor": "regressor",
    "DropoutVAR": "var",
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open an estimator that its ``save`` method wrote. No code from the file is run.

    The model comes back on the CPU. A damaged, foreign or newer file is a ``ValueError``.

    Examples
    --------
    >>> import tempfile
    >>> from pyro_dropout import DropoutRegressor, load
    >>> model = DropoutRegressor().fit([[0], [1], [2], [3]], [0.1, 0.9, 2.1, 2.9])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(f"{folder}/model.pdo")
    ...     load(f"{folder}/model.pdo").n_features_in_
    1
    """
    kind, state = archive.read(path)
    if kind not in _MODULES:
        raise ValueError(
            f"{os.fspath(path)} holds a {kind!r}, which this release does not know: "
            "upgrade pyro-dropout."
        )
    estimator = getattr(import_module(f"{__package__}.{_MODULES[kind]}"), kind)
    try:
        with isolated(0):
            return estimator._from_state(state)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{os.fspath(path)} does not hold a whole {kind}.") from error
