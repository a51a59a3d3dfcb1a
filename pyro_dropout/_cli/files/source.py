"""A file's bytes, and its kind, which is judged by content and never by extension."""

import io
import lzma
import os
import sys
import zipfile
import zlib
from contextlib import suppress
from importlib.util import find_spec
from typing import IO, Literal

from pandas.io.common import get_handle

from pyro_dropout._cli.files import options
from pyro_dropout._core.checks import check_expansion

Row = tuple[int, list[str]]  # its line in the file, and its cells

_COMPRESSED = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\xfd7zXZ": "xz"}
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected Office file",
    b"%PDF": "a PDF",
    b"ARROW1": "an Arrow file",
    b"\x93NUMPY": "a NumPy file",
    b"SQLite format": "a database",
}
_ADVICE = "Save the table as CSV, .xlsx or Parquet."


def load(path: str, name: str) -> tuple[bytes, Literal["text", "excel", "parquet"]]:
    if path == "-":
        data = _bounded(sys.stdin.buffer, name)
    else:
        options.check_bytes(os.path.getsize(path), name)
        with open(path, "rb") as file:
            data = _bounded(file, name)
    packed = len(data)
    try:
        for magic, method in _COMPRESSED.items():
            if data.startswith(magic):
                # A stream, where pandas' readers would expand it all before any limit applied.
                opened = get_handle(io.BytesIO(data), "rb", compression=method, is_text=False)
                data = _bounded(opened.handle, name, packed)
        if data.startswith(b"PK\x03\x04"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            options.check_bytes(_unpacked_size(archive), name, packed)
            if "xl/workbook.xml" in archive.namelist():
                return data, "excel"
            data = _only_member(archive, name)
    except (EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as e:
        raise ValueError(f"{name} is truncated, damaged or encrypted: {e}") from e
    for magic, kind in _OTHER_FORMATS.items():
        if data.startswith(magic):
            raise ValueError(f"{name} is {kind}. {_ADVICE}")
    parquet = data.startswith(b"PAR1") and not data[4:5].decode("latin-1").isprintable()
    return data, "parquet" if parquet else "text"


def require(module: str, extra: str, name: str) -> None:
    if find_spec(module) is None:
        raise ValueError(f"Reading {name} needs {module}: pip install 'pyro-dropout[{extra}]'")


def check_model(path: str) -> None:
    """Hold a model file to the limits of a table. Whether it is a model is for `load` to say."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        check_expansion(path, _unpacked_size(archive), os.path.getsize(path), "Load it in Python.")


def _unpacked_size(archive: zipfile.ZipFile) -> int:
    return sum(member.file_size for member in archive.infolist())


def _bounded(file: IO[bytes], name: str, packed: int = options.MAX_BYTES) -> bytes:
    data = io.BytesIO()
    while block := file.read(1 << 20):
        options.check_bytes(data.tell() + len(block), name, packed)
        data.write(block)
    return data.getvalue()


def _only_member(archive: zipfile.ZipFile, name: str) -> bytes:
    members = [m for m in archive.namelist() if not m.endswith("/") and "__MACOSX" not in m]
    if members[:1] == ["manifest.json"]:
        raise ValueError(f"{name} is a saved model, where a table was expected.")
    if len(members) != 1:
        raise ValueError(f"{name} is a zip of {len(members)} files, and no workbook. {_ADVICE}")
    return _bounded(archive.open(members[0]), name)
