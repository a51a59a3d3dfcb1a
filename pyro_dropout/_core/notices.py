"""What the user is told about their data, and the one way to warn them."""

import inspect
import warnings
from collections.abc import Iterable
from typing import NamedTuple


class Notice(NamedTuple):
    """A sentence, the position of the input that it is about, and whether it is also a warning."""

    text: str
    about: int | None = None
    warns: bool = False


class Notices:
    """Notices in the order in which they arose, each once."""

    def __init__(self, notices: Iterable[Notice] = ()) -> None:
        self.all = dict.fromkeys(notices)

    def note(self, text: str, about: int | None = None) -> None:
        """Record what was done. It needs no attention."""
        self.all[Notice(text, about)] = None

    def caution(self, text: str | None, about: int | None = None) -> None:
        """Record what may mislead, if anything, for `warn`."""
        if text is not None:
            self.all[Notice(text, about, warns=True)] = None

    def texts(self) -> list[str]:
        return [notice.text for notice in self.all]

    def by_input(self) -> dict[int, str]:
        """Return all that was said about each input."""
        said: dict[int, str] = {}
        for text, about, _ in self.all:
            if about is not None:
                said[about] = f"{said.get(about, '')} {text}".strip()
        return said

    def warn(self) -> None:
        for notice in self.all:
            if notice.warns:
                warn(notice.text)


def warn(text: str | None, category: type[Warning] = UserWarning) -> None:
    """Warn, if there is anything to say, at the user's line that led here."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("pyro_dropout."):
        frame, level = frame.f_back, level + 1
    if text is not None:
        warnings.warn(text, category, stacklevel=level)
