"""Argument guards, so that each kind of mistake has one wording."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

#: A file may unpack to this many bytes, or else to so many times its own size.
FREE_BYTES, MAX_EXPANSION = 100_000_000, 100


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        options = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {options}; got {value!r}.")


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number, {minimum} or more; got {value!r}.")


def check_optional_counts(owner: Any, *names: str) -> None:
    for name in names:
        if getattr(owner, name) is not None:
            check_count(name, getattr(owner, name))


def check_fraction(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1; got {value!r}.")


def check_share(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{name} must lie between 0 and 1; got {value!r}.")


def check_amount(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and float(value) >= 0):
        raise ValueError(f"{name} must be a number from 0; got {value!r}.")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, (bool, np.bool_)):
        raise ValueError(f"{name} must be True or False; got {value!r}.")


def check_expansion(name: str, size: int, packed: int, advice: str = "") -> None:
    if size > max(FREE_BYTES, MAX_EXPANSION * packed):
        raise ValueError(
            f"{name} expands beyond the limit of {FREE_BYTES // 10**6} MB, or {MAX_EXPANSION} "
            f"times its own size. {advice}".strip()
        )
