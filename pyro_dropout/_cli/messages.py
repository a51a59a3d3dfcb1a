"""Notices, warnings and errors: one plain line each, on standard error."""

import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import click

from pyro_dropout._core.atomic import writing
from pyro_dropout._core.signals import before_ending

# How torch, C++ and the loader of libraries say it.
_NO_MEMORY = re.compile(
    r"(can't|cannot|failed to) allocate memory|(not enough|out of) memory|bad_alloc"
    r"|failed to map segment",
    re.IGNORECASE,
)
_FILE = f"{__name__}.file"


class BadInput(click.ClickException):
    exit_code = 2

    def __init__(self, message: str) -> None:
        super().__init__(one_line(message))


class Stopped(BaseException):
    """A signal to end, raised so that unfinished files are removed on the way out."""


class PlainGroup(click.Group):
    """A group whose failures are one line, with no usage text and no traceback."""

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _plain_errors():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A column's name must not stop the run on a console that lacks its letters.
            sys.stdout.reconfigure(errors="backslashreplace")
        with _plain_errors(ctx), _plain_warnings(), before_ending(_stop):
            return super().invoke(ctx)


def one_line(text: object) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())


def say(lines: Sequence[str], most: int = 30) -> None:
    """Print each line that this run has not yet printed, as a notice or as a warning."""
    said = click.get_current_context().meta.setdefault(__name__, set())
    if len(lines) > most + 1:
        lines = [*lines[:most], f"({len(lines) - most:,} more notices; a report lists them.)"]
    for line in map(one_line, lines):
        if (text := line.removeprefix("Warning: ")) not in said:
            said.add(text)
            click.echo(line, err=True)


def show(text: str | bytes) -> None:
    """Write results to standard output."""
    try:
        with writing("standard output"):
            click.echo(text, nl=False)
    except OSError:
        # Python would try again on exit, and print a complaint of its own.
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        raise


def working_on(path: str) -> None:
    """Remember the file to name if the run is cut short."""
    click.get_current_context().meta[_FILE] = "standard input" if path == "-" else path


@contextmanager
def _plain_errors(context: click.Context | None = None) -> Iterator[None]:
    try:
        yield
    except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise  # click shows the help, or ends quietly as `| head` expects
    except click.UsageError as error:
        hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        raise BadInput(error.format_message() + hint) from error
    except (Exception, Stopped) as error:
        if (message := _message(error, context.meta.get(_FILE) if context else None)) is None:
            raise
        raise BadInput(message) from error


def _message(error: BaseException, file: str | None) -> str | None:
    """Say what went wrong, unless it is a fault of the program's."""
    where = f" while working on {file}." if file else "."
    where = " ".join([where, *getattr(error, "__notes__", ())])
    if isinstance(error, Stopped):
        return f"Stopped by {error}{where}"
    says_so = isinstance(error, RuntimeError | ImportError | OSError) and _NO_MEMORY.search(
        str(error)
    )
    if isinstance(error, MemoryError) or says_so:
        return f"Out of memory{where} Use fewer rows, columns, units or steps."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else error.strerror + where
    return str(error) if isinstance(error, OSError | ValueError | FloatingPointError) else None


def _stop(number: signal.Signals) -> None:
    raise Stopped(number.name)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    def plainly(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        # Deprecations are for programmers.
        if not issubclass(category, DeprecationWarning | FutureWarning | ImportWarning):
            say([f"Warning: {message}"])

    with warnings.catch_warnings():
        warnings.showwarning = plainly
        yield
