"""What all estimators share: one record of their fit, which is saved and loaded."""

import os
from importlib import import_module
from typing import Any, ClassVar, Generic, Self, TypeVar

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pyro_dropout._core import archive
from pyro_dropout._core.runtime import isolated
from pyro_dropout._estimators.migrations import migrate

Record = TypeVar("Record")


class Estimator(BaseEstimator, Generic[Record]):
    #: The name under which `load` finds the class. A user's subclass comes back as its parent.
    _kind: ClassVar[str]
    _record: Record

    @property
    def _fit_record(self) -> Record:
        check_is_fitted(self)
        return self._record

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `load` opens, in this release and in later ones.

        The file holds no pickle. If the write fails, an earlier file at `path` stays whole.
        """
        check_is_fitted(self)
        archive.write(path, self._kind, self._get_state())

    def _get_state(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        raise NotImplementedError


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
    kind, state = archive.read(path, migrate)
    estimator: Any = getattr(import_module("pyro_dropout"), kind, None)
    if getattr(estimator, "_kind", None) != kind:
        raise ValueError(
            f"{os.fspath(path)} holds a {kind!r}, which this release does not know: "
            "upgrade pyro-dropout."
        )
    try:
        with isolated(0):
            return estimator._from_state(state)
    except ImportError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from error
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{os.fspath(path)} does not hold a whole {kind}.") from error
