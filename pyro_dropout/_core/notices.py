"""What the user is told about their data, and the one way to warn them."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from pyro_dropout._core.progress import make_way

_HELD: ContextVar[list[Warning] | None] = ContextVar("held", default=None)


class Notice(NamedTuple):
    """A sentence, the position of the input that it is about, and whether it is also a warning."""

    text: str
    about: int | None = None
    warns: bool = False


class Notices:
    """Notices in the order in which they arose, each once."""

    def __init__(self, notices: Iterable[Notice] = ()) -> None:
        self.all = dict.fromkeys(notices)

    def note(self, text: str | None, about: int | None = None) -> None:
        """Record what was done, if anything. It needs no attention."""
        if text is not None:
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


@contextmanager
def held_back() -> Iterator[list[Warning]]:
    """Collect what this thread would `warn` of, in place of warning."""
    held: list[Warning] = []
    token = _HELD.set(held)
    try:
        yield held
    finally:
        _HELD.reset(token)


def warn(text: str | None, category: type[Warning] = UserWarning) -> None:
    """Warn, if there is anything to say, at the user's line that led here."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("pyro_dropout.", "contextlib")):
        frame, level = frame.f_back, level + 1
    if text is not None and (held := _HELD.get()) is not None:
        held.append(category(text))
    elif text is not None:
        make_way()
        warnings.warn(text, category, stacklevel=level)
