"""The options that the commands share."""

import os
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import click

from pyro_dropout._cli.messages import BadInput, working_on

if TYPE_CHECKING:
    from pyro_dropout._cli.files.table import Table

Command = TypeVar("Command", bound=Callable[..., Any])

MAX_WEIGHTS = 10_000_000

TABLE = click.Path(exists=True, dir_okay=False, allow_dash=True)
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def columns(flag: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag, multiple=True, metavar="COLUMNS", help=help)


def output(flag: str, help: str) -> Callable[[Command], Command]:
    kind = click.Path(dir_okay=False, writable=True, readable=False)
    return click.option(flag, type=kind, metavar="FILE", help=help)


def _share(context: click.Context, option: click.Parameter, value: float) -> float:
    if not 0 < value < 1:  # click.FloatRange lets NaN through
        raise click.BadParameter(f"{value:g} is not between 0 and 1; write 10% as 0.1.")
    return value


def share(flag: str, default: float, help: str) -> Callable[[Command], Command]:
    return click.option(
        flag, default=default, show_default=True, callback=_share, metavar="P", help=help
    )


def _widths(context: click.Context, option: click.Parameter, value: str | None) -> tuple[int, ...]:
    width = click.IntRange(1, 10_000)
    widths = tuple(width(part, option, context) for part in value.split(",")) if value else ()
    check_network(widths)
    return widths


def check_network(hidden: tuple[int, ...], n_inputs: int = 1, n_networks: int = 1) -> None:
    weights = n_networks * sum(a * b for a, b in pairwise((n_inputs, *hidden)))
    if weights > MAX_WEIGHTS:
        raise BadInput(
            f"--hidden needs {weights:,} weights or more, which is over the limit of "
            f"{MAX_WEIGHTS:,}. Choose fewer units."
        )


def _separator(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    value = value and _SEPARATORS.get(value.lower(), value)
    if value is not None and (len(value) != 1 or value in '"\r\n'):
        raise click.BadParameter("give one character, or 'tab' or 'space'.")
    return value


hidden = click.option(
    "--hidden",
    callback=_widths,
    metavar="UNITS",
    help="Fit a network with these hidden layers, such as 50 or 50,20.",
)
level = share("--level", 0.9, "The probability that an interval holds the true value.")
seed = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="Seed of the random draws; 0 unless given.",
)
_READING = [
    click.option("--missing", multiple=True, metavar="TEXT", help="Also read TEXT as missing."),
    click.option(
        "--not-missing", multiple=True, metavar="TEXT", help="Read TEXT, such as NA, as a level."
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="The decimal mark, where 1.234 or 1,234 could be read either way.",
    ),
    click.option(
        "--separator", callback=_separator, metavar="CHAR", help="Between cells; else inferred."
    ),
    click.option("--encoding", metavar="NAME", help="Such as cp1251 or shift_jis; else inferred."),
    click.option(
        "--header",
        type=click.IntRange(1),
        metavar="LINE",
        help="The line with the column names; else inferred.",
    ),
    click.option("--sheet", metavar="NAME", help="A workbook's sheet; else its first table."),
]


def reading(command: Command) -> Command:
    """Add the options that :func:`read` takes."""
    for option in reversed(_READING):
        command = option(command)
    return command


def read(path: str, decimal: str | None, **given: Any) -> "Table":
    from pyro_dropout._cli.files.layout import read_table
    from pyro_dropout._cli.files.options import ReadOptions

    working_on(path)
    mark = decimal and {"point": ".", "comma": ","}[decimal]
    return read_table(path, ReadOptions(decimal=mark, **given))


def check_outputs(inputs: list[str], **outputs: str | None) -> None:
    """Refuse before the fit a path that cannot be written, or that would overwrite an input."""
    taken = dict.fromkeys(inputs, "an input")
    for option, path in outputs.items():
        if path is None or (os.path.exists(path) and not os.path.isfile(path)):
            continue
        if path == "-" or not os.path.basename(path):
            raise BadInput(f"--{option} needs the name of a file.")
        folder = os.path.dirname(os.path.realpath(path))
        if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
            raise BadInput(f"--{option} {path}: the folder is missing or cannot be written to.")
        for other, role in taken.items():
            if _same_file(path, other):
                raise BadInput(f"--{option} {path} would overwrite {role}. Choose another name.")
        taken[path] = f"the file of --{option}"


def _same_file(a: str, b: str) -> bool:
    if os.path.exists(a) and os.path.exists(b):
        return os.path.samefile(a, b)
    return os.path.realpath(a) == os.path.realpath(b)
