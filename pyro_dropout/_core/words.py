"""The user's names and values within a message."""

from collections.abc import Callable, Iterable
from typing import Any


def quote(text: object) -> str:
    """A user's text for a message: short, on one line, and inert on a terminal."""
    shown = str(text)
    return repr(shown if len(shown) <= 60 else shown[:57] + "...")


def listing(items: Iterable[Any], most: int = 5, show: Callable[[Any], str] = quote) -> str:
    items = list(items)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(show, items[:most])) + more


def count(n: int, noun: str, plural: str | None = None) -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def short(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"
