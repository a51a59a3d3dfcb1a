"""The saved-model container: a zip of one JSON manifest and ``.npy`` arrays, with no pickle.

In the manifest, ``null``, booleans, integers, finite floats, strings and lists stand for
themselves. Every JSON object is a tagged value, ``{"type": ..., "value": ...}``, so that a user's
key can never be mistaken for a tag.
"""

import datetime
import decimal
import io
import json
import math
import os
import sys
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from pyro_dropout._core.atomic import atomic_write
from pyro_dropout._core.checks import check_expansion

FORMAT = "pyro-dropout"
VERSION = 3
_MANIFEST = "manifest.json"
# What zipfile, json and numpy raise on bytes that are not what they claim to be.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def write(path: str | os.PathLike[str], kind: str, state: dict[str, Any]) -> None:
    """Save ``state`` atomically. A value that cannot come back as it was is a ``TypeError``."""
    arrays: dict[str, np.ndarray] = {}
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "kind": kind,
        "state": _encode(state, arrays, "state"),
    }
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_member(_MANIFEST), json.dumps(manifest, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(_member(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(
    path: str | os.PathLike[str], migrate: Callable[[str, int, Any], None] | None = None
) -> tuple[str, dict[str, Any]]:
    """Return the kind and the state that :func:`write` saved.

    `migrate` takes the kind, the version and the state of an earlier format, and changes the state.
    """
    name = os.fspath(path)
    foreign = f"{name} is not a pyro-dropout model file."
    damaged = f"{name} is truncated or damaged: copy or save the model again."
    with open(path, "rb") as file:
        # The manifest is the first member, so its name survives at the start of a cut file.
        ours = file.read(30 + len(_MANIFEST))[30:] == _MANIFEST.encode()
        try:
            archive = zipfile.ZipFile(file)
            entry = archive.getinfo(_MANIFEST)
        except _DAMAGE as error:
            raise ValueError(damaged if ours else foreign) from error
        check_expansion(name, entry.file_size, entry.compress_size)
        try:
            manifest = json.loads(archive.read(_MANIFEST))
        except _DAMAGE as error:
            raise ValueError(damaged if ours else foreign) from error
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise ValueError(foreign)
        version = manifest.get("version")
        if type(version) is not int or version < 1:
            raise ValueError(damaged)
        if version > VERSION:
            raise ValueError(
                f"{name} has format version {version}, and this release reads up to version "
                f"{VERSION}: upgrade pyro-dropout."
            )
        try:
            kind, state = manifest["kind"], _decode(manifest["state"], archive)
            if migrate and version < VERSION:
                migrate(kind, version, state)
        except _DAMAGE as error:
            raise ValueError(damaged) from error
    if not isinstance(kind, str) or not isinstance(state, dict):
        raise ValueError(damaged)
    return kind, state


def _member(name: str) -> zipfile.ZipInfo:
    # ZipInfo's fixed default date makes equal states give equal bytes.
    info = zipfile.ZipInfo(name)
    info.compress_type = zipfile.ZIP_DEFLATED
    info.external_attr = 0o644 << 16
    return info


def _encode(value: Any, arrays: dict[str, np.ndarray], where: str) -> Any:
    def items(values: Any) -> list[Any]:
        return [_encode(item, arrays, f"{where}[{i}]") for i, item in enumerate(values)]

    def stored(array: np.ndarray) -> str:
        name = f"arrays/{len(arrays)}.npy"
        arrays[name] = array
        return name

    # Exact types throughout: a subclass would come back as its parent.
    cls = type(value)
    if value is None or cls in (bool, int, str):
        return value
    if cls is float:
        return value if math.isfinite(value) else {"type": "float", "value": repr(value)}
    if cls is list:
        return items(value)
    if cls is tuple:
        return {"type": "tuple", "value": items(value)}
    if cls is dict:
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"Cannot save {where}: its key {key!r} is not a string.")
        fields = {key: _encode(item, arrays, f"{where}[{key!r}]") for key, item in value.items()}
        return {"type": "dict", "value": fields}
    if cls is np.ndarray and value.dtype == object:
        return {"type": "objects", "value": items(value.flat), "shape": list(value.shape)}
    if cls is np.ndarray and not value.dtype.hasobject:
        return {"type": "array", "value": stored(value)}
    if isinstance(value, np.generic) and not value.dtype.hasobject:
        return {"type": "scalar", "value": stored(np.asarray(value))}
    if cls is datetime.date:
        return {"type": "date", "value": value.isoformat()}
    if cls is datetime.datetime and value.tzinfo is None:
        return {"type": "datetime", "value": value.isoformat()}
    if cls is datetime.time and value.tzinfo is None:
        return {"type": "time", "value": value.isoformat()}
    if cls is datetime.timedelta:
        return {"type": "timedelta", "value": [value.days, value.seconds, value.microseconds]}
    if cls is decimal.Decimal:
        return {"type": "decimal", "value": str(value)}
    # Whoever holds one of pandas' values has imported it already.
    if pd := sys.modules.get("pandas"):
        if cls is pd.Timestamp:
            zone = getattr(value.tz, "key", None) or getattr(value.tz, "zone", None)
            text = value.isoformat()
            return {"type": "timestamp", "value": text, "unit": value.unit, "zone": zone}
        if cls is pd.Period:
            return {"type": "period", "value": [value.ordinal, value.freqstr]}
        if cls is pd.Interval:
            return {"type": "interval", "value": items([value.left, value.right, value.closed])}
        if cls is pd.Timedelta:
            return {"type": "duration", "value": items([value.to_timedelta64()])}
    raise TypeError(
        f"Cannot save {where}: a model file holds numbers, text, dates and arrays, "
        f"not {cls.__module__}.{cls.__qualname__}."
    )


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(node, list):
        return [_decode(item, archive) for item in node]
    if not isinstance(node, dict):
        return node
    value = node["value"]
    match node["type"]:
        case "float":
            return float(value)
        case "tuple":
            return tuple(_decode(value, archive))
        case "dict":
            return {key: _decode(item, archive) for key, item in value.items()}
        case "objects":
            # fromiter keeps a tuple as one element, where np.array would add an axis.
            return np.fromiter(_decode(value, archive), dtype=object).reshape(node["shape"])
        case "array" | "scalar":
            # Reading the member to its end is what makes zipfile check its CRC.
            array = np.lib.format.read_array(io.BytesIO(archive.read(value)), allow_pickle=False)
            return array if node["type"] == "array" else array[()]
        case "date":
            return datetime.date.fromisoformat(value)
        case "datetime":
            return datetime.datetime.fromisoformat(value)
        case "time":
            return datetime.time.fromisoformat(value)
        case "timedelta":
            return datetime.timedelta(*value)
        case "decimal":
            return decimal.Decimal(value)

    import pandas as pd

    match node["type"]:
        case "timestamp":
            stamp = pd.Timestamp(value).as_unit(node["unit"])
            return stamp.tz_convert(node["zone"]) if node["zone"] else stamp
        case "period":
            return pd.Period(ordinal=value[0], freq=value[1])
        case "interval":
            return pd.Interval(*_decode(value, archive))
        case "duration":
            return pd.Timedelta(*_decode(value, archive))
    raise ValueError(f"unknown type {node['type']!r}")
