"""A file's bytes, and its kind, which is judged by content and never by extension."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import tarfile
import zipfile
import zlib
from contextlib import suppress
from importlib.util import find_spec
from typing import IO, Any, Literal

from pyro_dropout._cli.files import options
from pyro_dropout._core.checks import check_expansion

Row = tuple[int, list[str]]  # its line in the file, and its cells

_COMPRESSED: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip,
    rb"BZh[1-9](1AY|\x17rE)": bz2,
    rb"\xfd7zXZ": lzma,
}
_DAMAGE = zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected Office file",
    b"\x28\xb5\x2f\xfd": "packed by Zstandard",
    b"\x04\x22\x4d\x18": "packed by LZ4",
    b"7z\xbc\xaf": "packed by 7-Zip",
    b"Rar!\x1a": "packed by RAR",
    b"%PDF": "a PDF",
    b"ARROW1": "an Arrow file",
    b"\x93NUMPY": "a NumPy file",
    b"SQLite format": "a database",
}
_MOST_LAYERS = 3  # as of a workbook in a .tar.gz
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
        for _ in range(_MOST_LAYERS):
            packing, inside = io.BytesIO(data), None
            if data.startswith(b"PK\x03\x04"):
                archive = zipfile.ZipFile(packing)
                options.check_bytes(_unpacked_size(archive), name, packed)
                if workbook_parts(archive):
                    return data, "excel"
                inside = archive.open(_only_file(archive.namelist(), name))
            elif codec := next((c for m, c in _COMPRESSED.items() if re.match(m, data)), None):
                inside = codec.open(packing)
            elif tarfile.is_tarfile(io.BytesIO(data)):
                tar = tarfile.TarFile(fileobj=packing)
                inside = tar.extractfile(_only_file([m.name for m in tar if m.isfile()], name))
            if inside is None:
                break
            data = _bounded(inside, name, packed)
    except (EOFError, OSError, RuntimeError, *_DAMAGE) as e:
        raise ValueError(f"{name} is truncated, damaged or encrypted: {e}") from e
    for magic, kind in _OTHER_FORMATS.items():
        if data.startswith(magic):
            raise ValueError(f"{name} is {kind}. {_ADVICE}")
    parquet = data.startswith(b"PAR1") and not data[4:5].decode("latin-1").isprintable()
    return data, "parquet" if parquet else "text"


def workbook_parts(archive: zipfile.ZipFile) -> list[str]:
    """The parts that may hold a workbook's settings, whose name need not be workbook.xml."""
    return [part for part in archive.namelist() if re.fullmatch(r"xl/(?!shared)[^/]+\.xml", part)]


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


def _only_file(members: list[str], name: str) -> str:
    """macOS packs a hidden file of attributes beside each file."""
    files = [member for member in members if not re.search(r"/$|__MACOSX|(^|/)\._", member)]
    if files[:1] == ["manifest.json"]:
        raise ValueError(f"{name} is a saved model, where a table was expected.")
    if len(files) != 1:
        raise ValueError(f"{name} is an archive of {len(files)} files, and no workbook. {_ADVICE}")
    return files[0]
