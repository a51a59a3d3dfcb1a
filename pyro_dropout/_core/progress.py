"""One line on standard error that says what long work is doing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from tqdm import tqdm


class _Shown(NamedTuple):
    bar: Any
    progress: bool | None


_SHOWN: ContextVar[_Shown | None] = ContextVar("shown", default=None)


@contextmanager
def shown(title: str, progress: bool | None = None) -> Iterator[None]:
    """Show the work within, by default on a terminal after two seconds. The outermost call does."""
    if _SHOWN.get():
        yield
        return
    with tqdm(
        desc=title,
        bar_format="{desc}: {elapsed}{postfix}",
        disable=None if progress is None else not progress,
        delay=0 if progress else 2,
        miniters=1,
        leave=False,
    ) as bar:
        token = _SHOWN.set(_Shown(bar, progress))
        try:
            yield
        finally:
            _SHOWN.reset(token)


def advance(doing: str | None = None, *, title: str | None = None) -> None:
    """Move the clock on, and say what is being done if that has changed."""
    if (now := _SHOWN.get()) and not now.bar.disable:
        now.bar.desc, now.bar.postfix = title or now.bar.desc, doing or now.bar.postfix
        now.bar.update()


def make_way() -> None:
    """Wipe the line before other output. The next step draws it again."""
    if now := _SHOWN.get():
        now.bar.clear()


def announce(text: str) -> None:
    """Explain a wait, on a terminal or not, unless the work is to be quiet."""
    if sys.stderr and not ((now := _SHOWN.get()) and now.progress is False):
        tqdm.write(text, sys.stderr)
