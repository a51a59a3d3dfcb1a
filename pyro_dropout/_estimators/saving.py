"""The ``save`` method that all estimators share."""

import os
from typing import Any, ClassVar, Self

from sklearn.utils.validation import check_is_fitted

from pyro_dropout._core import archive


class Saving:
    """An estimator that can state itself as plain values and arrays, and be rebuilt from them."""

    #: The name under which `load` finds the class. A user's subclass comes back as its parent.
    _kind: ClassVar[str]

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
