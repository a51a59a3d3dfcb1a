"""Write a file whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pyro_dropout._core.signals import before_ending


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of ``path`` once the block ends without error.

    Until then an earlier file is untouched. It keeps its permissions, and a link to it stays a
    link.
    """
    name = os.fspath(path)
    # A pipe or a device must not be replaced by a file; a folder raises on opening.
    is_stream = os.path.exists(name) and not os.path.isfile(name)
    with writing(name), open(name, "wb") if is_stream else _replacing(name) as file:
        yield file


@contextmanager
def writing(name: str) -> Iterator[None]:
    """Make any failure name what was being written, which a full disk's error does not."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, name) from None
    except BaseException as error:
        error.add_note(f"{name} was not written.")
        raise


@contextmanager
def _replacing(name: str) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(name))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    # Not tempfile: its files are private to their owner, whatever the umask says.
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.tmp")

    def discard(*_: object) -> None:
        if os.path.lexists(draft):
            draft.unlink()

    with before_ending(discard):
        try:
            with open(draft, "xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            discard()
