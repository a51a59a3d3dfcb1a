"""CSV that a spreadsheet opens without running any of it."""

import re

import pandas as pd

from pyro_dropout._cli.messages import show
from pyro_dropout._core.atomic import atomic_write

_FORMULA = re.compile(r"\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_csv(frame: pd.DataFrame, path: str | None = None) -> None:
    """Write UTF-8 to ``path`` atomically, or to standard output. The index is not written."""
    safe = frame.copy()
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(_as_text))
    header = [_as_text(str(name)) for name in frame.columns]
    text = safe.to_csv(index=False, header=header, lineterminator="\n", float_format="%.15g")
    if path is None or path == "-":
        show(text.encode())
        return
    with atomic_write(path) as file:
        # Without a byte-order mark, Excel garbles everything beyond ASCII.
        file.write(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def _as_text(value: object) -> object:
    if not isinstance(value, str):
        return value
    # A bare carriage return is left unquoted by some versions of the csv module.
    text = re.sub(r"\r\n?", "\n", value)
    return "'" + text if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else text
